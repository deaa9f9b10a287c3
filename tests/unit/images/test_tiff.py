import io

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.writing import encode
from tests.support.image_files import (
    by_pillow,
    by_tifffile,
    decode,
    noise,
    photo,
    pillow_pixels,
    read,
    same_bits,
)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "f4"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"rowsperstrip": 5, "compression": "lzw", "predictor": True, "byteorder": ">"},
        {"tile": (16, 32), "compression": "zstd", "bigtiff": True},
        {"tile": (64, 64), "byteorder": ">"},
    ],
)
def test_every_layout_gives_height_width_channels(layout, dtype, planar):
    pixels = photo(37, 53, 5).astype(dtype)
    stored, config = (np.moveaxis(pixels, 2, 0), "separate") if planar else (pixels, "contig")
    header, decoded = read(by_tifffile(stored, photometric="minisblack", planarconfig=config, **layout))
    assert same_bits(decoded, pixels)
    assert header.has_blocks


@pytest.mark.parametrize("options", [{}, {"volumetric": True}, {"volumetric": True, "tile": (2, 16, 16)}])
def test_a_stack_gives_its_first_image(options):
    stack = noise((5, 20, 30))
    assert same_bits(read(by_tifffile(stack, photometric="minisblack", **options))[1], stack[0, :, :, None])


@pytest.mark.parametrize("bits", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("white_is_zero", [False, True])
def test_gray_is_scaled_and_inverted_for_images_only(bits, white_is_zero):
    full = 2**bits - 1
    stored = noise((9, 11, 1), np.uint16 if bits == 16 else np.uint8) & full
    with rasterio.MemoryFile() as file:
        options = {"nbits": bits, "photometric": "miniswhite" if white_is_zero else "minisblack"}
        transform = rasterio.Affine.scale(2, -2)
        with file.open(
            "GTiff", 11, 9, 1, dtype=stored.dtype, transform=transform, nodata=1, **options
        ) as out:
            out.write(stored[..., 0], 1)
        data = file.read()

    def shown(value):
        return (full - value if white_is_zero else value) * max(255 // full, 1)

    header, pixels = read(data)
    assert same_bits(pixels, shown(stored))
    assert header.info.nodata == shown(1)
    assert same_bits(read(data, as_mask=True)[1], stored)


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_a_colour_map_gives_colours_or_indices(scale):
    indices, colors = noise((9, 11)), noise((256, 3), seed=1)
    data = by_tifffile(indices, colormap=colors.T.astype(np.uint16) * scale)
    assert same_bits(read(data)[1], colors[indices])
    header, mask = read(data, as_mask=True)
    assert same_bits(mask[..., 0], indices)
    assert header.info.palette == colors.tobytes()


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("CMYK", "raw"), ("CMYK", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("1", "group4")],
)
def test_colours_equal_pillows(mode, compression):
    image = Image.frombytes(mode, (64, 48), photo(channels=len(mode)).tobytes())
    data = by_pillow(image, "TIFF", compression=compression)
    expected = pillow_pixels(data, "L" if mode == "1" else "RGB")
    assert same_bits(read(data)[1], expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_ycbcr_becomes_rgb_as_stored(orientation):
    stored = np.asarray(Image.fromarray(photo()).convert("YCbCr"))
    data = by_tifffile(
        stored, photometric="ycbcr", subsampling=(1, 1), extratags=[(274, "H", 1, orientation)]
    )
    header, pixels = read(data)
    assert (header.info.orientation, header.has_blocks) == (orientation, False)
    np.testing.assert_allclose(pixels, photo().astype(int), atol=3)


def test_lab_becomes_rgb():
    black_white_red = np.uint8([[[0, 0, 0], [255, 0, 0], [138, 81, 70]]])
    pixels = read(by_tifffile(black_white_red, photometric="cielab"))[1]
    assert (pixels > 128).tolist() == [[[False] * 3, [True] * 3, [True, False, False]]]


def with_tag(data, name, value):
    file = io.BytesIO(data)
    with tifffile.TiffFile(file) as tiff:
        tiff.pages.first.tags[name].overwrite(value)
    return file.getvalue()


def test_only_a_strip_with_no_offset_is_left_out():
    data = with_tag(by_tifffile(np.ones((2100, 2100), np.uint8)), "StripByteCounts", 0)
    assert read(data)[1].all()
    assert not read(with_tag(data, "StripOffsets", 0))[1].any()
    with pytest.raises(InputError, match="corrupt TIFF"):
        decode(with_tag(by_tifffile(np.ones((9, 9), np.uint8), compression="zlib"), "StripByteCounts", 0))


def test_left_out_tiles_are_nodata():
    tiles = iter([np.ones((16, 16), np.int16), None])
    data = by_tifffile(tiles, shape=(16, 32), dtype="i2", tile=(16, 16), extratags=[(42113, "s", 0, "-9")])
    assert read(data)[1][0, :, 0].tolist() == [1] * 16 + [-9] * 16


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("u1", "255", 255),
        ("u1", "-9999", None),
        ("u1", "1.5", None),
        ("u1", "nan", None),
        ("u1", "none", None),
        ("i2", "-9999.0", -9999),
        ("u8", "18446744073709551615", 2**64 - 1),
        ("f4", "-3.4e+38", float(np.float32(-3.4e38))),
        ("f4", "-1.7976931348623157e+308", None),
        ("f4", "-inf", -np.inf),
        ("f8", "0,5", 0.5),
    ],
)
def test_nodata_is_what_the_dtype_holds(dtype, text, expected, caplog):
    header, pixels = read(by_tifffile(np.zeros((2, 2), dtype), extratags=[(42113, "s", 0, text)]))
    assert (header.info.nodata, header.info.geo) == (expected, None)
    assert read(encode(pixels, "tiff", nodata=header.info.nodata))[0].info.nodata == expected
    assert not caplog.records


def test_what_cannot_be_decoded_is_named():
    with pytest.raises(InputError, match="complex64"):
        decode(by_tifffile(np.zeros((2, 2), np.complex64)))
    with pytest.raises(InputError, match="compression THUNDERSCAN"):
        decode(with_tag(by_tifffile(np.zeros((2, 2), np.uint8)), "Compression", 32809))


def test_a_palette_is_written_back():
    indices, colors = noise((9, 11, 1)) % 5, noise((5, 3), seed=1)
    data = encode(indices, "tiff", palette=colors.tobytes())
    assert same_bits(pillow_pixels(data), indices)
    assert same_bits(pillow_pixels(data, "RGB"), colors[indices[..., 0]])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pillow_reads_every_channel_of_a_plain_image(channels):
    pixels = noise((700, 600, channels))
    alpha = ChannelMeta(channels - 1 if channels in (2, 4) else None)
    assert same_bits(pillow_pixels(encode(pixels, "tiff", channels=alpha)), pixels)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u8", "f4", "f8"])
def test_gdal_reads_every_dtype(dtype):
    pixels = noise((9, 11, 5), dtype)
    with rasterio.MemoryFile(encode(pixels, "tiff")) as file, file.open() as dataset:
        assert same_bits(np.moveaxis(dataset.read(), 0, 2), pixels)
