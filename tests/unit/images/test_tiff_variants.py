"""TIFF files that GDAL writes. Each must be read as GDAL reads it, or be refused."""

import io
from collections import Counter

import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.enums import ColorInterp, MaskFlags

from cropctl.errors import InputError
from cropctl.images.reading import ImageFile, open_raster
from tests.support.image_files import by_rasterio, by_tifffile, decode, noise, photo

COMPRESSIONS = ["none", "lzw", "packbits", "deflate", "zstd", "lzma", "lerc", "lerc_deflate", "lerc_zstd"]
DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64"]
SIZE = (37, 53)


def variant(seed):
    """Draws the pixels, the mask and the creation options of one file."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    compress = pick(*COMPRESSIONS, "jpeg", "jpeg", "webp")
    dtype = "uint8" if compress in ("jpeg", "webp") else pick("uint8", "uint8", "float32", *DTYPES)
    dtype = "int32" if dtype == "int64" and "lerc" in compress else dtype
    count = pick(3, 4) if compress == "webp" else pick(1, 2, 3, 3, 4, 4, 3 if compress == "jpeg" else 6)
    options = {
        "compress": compress,
        "interleave": "pixel" if compress == "webp" else pick("pixel", "band"),
        "photometric": pick("minisblack", "rgb") if count >= 3 else "minisblack",
        "endianness": pick("little", "little", "big"),
        "bigtiff": pick("no", "yes"),
        **pick({}, {"blockysize": 16}, {"tiled": True, "blockxsize": 16, "blockysize": 32}),
    }
    if compress == "jpeg" and (count, options["interleave"]) == (3, "pixel"):
        options["photometric"] = pick("minisblack", "rgb", "ycbcr")
    if compress in ("lzw", "deflate", "zstd"):
        options["predictor"] = pick(1, 2, 3 if "float" in dtype else 2)
    if count in (2, 4, 6):
        options["alpha"] = pick("yes", "yes", "unspecified", "premultiplied")
    pixels = (photo(*SIZE, count) // (2 if dtype == "int8" else 1)).astype(dtype)
    if count in (2, 4) and pick(True, False):
        pixels[..., -1] = np.uint8(255).astype(dtype)
        pixels[:9, :20, -1] = 0
    nodata = pick(None, 0, *[np.nan, np.nan, -9999] * ("float" in dtype))
    if nodata is not None:
        options["nodata"] = pixels[20:, :7] = nodata
        pixels[3, 30:, 0] = pick(nodata, 1)  # the bands differ in what is valid
    return pixels, pick(None, None, noise(SIZE, bool, seed)), options


def compare_with_gdal(data):
    """Returns "equal" or "refused", and fails the test on anything else."""
    try:
        header, pixels = decode(data)
    except InputError:
        return "refused"
    with rasterio.MemoryFile(data) as file, file.open() as gdal:
        expected = np.moveaxis(gdal.read(), 0, 2)
        assert (pixels.shape, pixels.dtype) == (expected.shape, expected.dtype)
        if (
            gdal.profile.get("compress") == "jpeg"
        ):  # GDAL has another libjpeg, which rounds and upsamples otherwise
            assert np.abs(pixels * 1.0 - expected).mean() < (2 if gdal.photometric else 0.1)
        else:
            np.testing.assert_array_equal(pixels, expected)
        np.testing.assert_equal(header.info.nodata, gdal.nodata)
        alphas = [band for band, color in enumerate(gdal.colorinterp) if color == ColorInterp.alpha]
        assert [header.info.channels.alpha] == (alphas or [None])
        assert header.info.has_validity == (gdal.mask_flag_enums[0] == [MaskFlags.per_dataset])
        if header.info.has_validity:
            np.testing.assert_array_equal(ImageFile(data, validity=True).pixels()[..., 0], gdal.read_masks(1))
    window = np.s_[9:35, 11:50]
    np.testing.assert_array_equal(
        open_raster(lambda: io.BytesIO(data), cache_bytes=0).read(*window), pixels[window]
    )
    return "equal"


@pytest.mark.slow
def test_drawn_variants_equal_gdals_reading():
    outcomes = Counter()
    for seed in range(300):
        pixels, valid, options = variant(seed)
        try:
            outcomes[compare_with_gdal(by_rasterio(pixels, valid, **options))] += 1
        except AssertionError as error:
            error.add_note(f"seed {seed}: {pixels.dtype} {pixels.shape} {options}")
            raise
    assert outcomes == {"equal": 300}


@pytest.mark.parametrize("compress", ["lerc", "lerc_zstd"])
@pytest.mark.parametrize("count", [1, 3])
def test_lerc_keeps_nan(compress, count):
    pixels = photo(*SIZE, count).astype(np.float32)
    pixels[:5] = pixels[9, 9:, 0] = np.nan
    data = by_rasterio(pixels, driver="COG", compress=compress, nodata=np.nan)
    np.testing.assert_array_equal(decode(data)[1], pixels)


@pytest.mark.parametrize("count", [2, 4])
def test_lerc_keeps_alpha(count):
    pixels = photo(*SIZE, count)
    pixels[..., -1] = 255
    pixels[:16, :20] = 0
    assert compare_with_gdal(by_rasterio(pixels, compress="lerc", alpha="yes", blockysize=16)) == "equal"


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("photometric", ["minisblack", "rgb"])
def test_jpeg_bands_are_not_taken_for_ycbcr(photometric, interleave):
    data = by_rasterio(photo(), compress="jpeg", photometric=photometric, interleave=interleave)
    assert compare_with_gdal(data) == "equal"


def with_count_halved(data, index):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        counts = list(page.databytecounts)
        counts[index] //= 2
        page.tags["TileByteCounts" if page.is_tiled else "StripByteCounts"].overwrite(counts)
    return file.getvalue()


@pytest.mark.parametrize("layout", [{"blockysize": 16}, {"tiled": True, "blockxsize": 32, "blockysize": 16}])
@pytest.mark.parametrize("compress", [*COMPRESSIONS, "jpeg", "webp"])
def test_a_segment_cut_in_half_is_refused(compress, layout):
    """The second tile is half inside the image, so half of its bytes could pass for a whole narrow tile."""
    data = by_rasterio(photo(48, 48), compress=compress, **layout)
    with pytest.raises(InputError, match="corrupt TIFF"):
        decode(with_count_halved(data, 1))


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib"])
@pytest.mark.parametrize("photometric", ["ycbcr", "cielab"])
def test_a_cut_segment_is_refused_where_libtiff_reads(photometric, compression):
    options = {"subsampling": (1, 1)} if photometric == "ycbcr" else {}
    data = by_tifffile(photo(), photometric=photometric, compression=compression, rowsperstrip=20, **options)
    decode(data)
    with pytest.raises(InputError, match="corrupt TIFF"):
        decode(with_count_halved(data, 1))


@pytest.mark.parametrize("compress", ["none", "packbits", "ccittrle", "ccittfax3", "ccittfax4"])
def test_a_cut_segment_of_bits_is_refused(compress):
    for seed in range(20):
        bits = (noise((48, 50, 1), seed=seed) < 13 * seed + 3).astype(np.uint8)
        data = by_rasterio(bits, compress=compress, nbits=1, blockysize=16)
        np.testing.assert_array_equal(decode(data, as_mask=True)[1], bits)
        with pytest.raises(InputError, match="corrupt TIFF"):
            decode(with_count_halved(data, 1))
