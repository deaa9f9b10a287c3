import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from cropctl.errors import ParameterError
from cropctl.images.geo import Geo
from cropctl.images.names import BAND_ROWS, CODEC_EXTENSIONS, EXTENSIONS
from cropctl.images.writing import choose_codec, encode, write_large
from tests.support.image_files import noise, photo, read, same_bits

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
CODECS = ["png", "jpeg", "webp", "tiff", "npy"]


def choose(requested, shape=(8, 8, 3), dtype="u1", in_shard=False, from_tiff=False, is_mask=False):
    return choose_codec(
        requested, shape, np.dtype(dtype), in_shard=in_shard, from_tiff=from_tiff, is_mask=is_mask
    )


@pytest.mark.parametrize(
    ("requested", "case", "expected"),
    [
        ("auto", {}, "png"),
        ("auto", {"dtype": "u2"}, "png"),
        ("auto", {"from_tiff": True}, "tiff"),
        ("auto", {"dtype": "f4"}, "tiff"),
        ("auto", {"shape": (8, 8, 5)}, "tiff"),
        ("auto", {"shape": (8, 2_000_000, 1)}, "tiff"),
        ("auto", {"dtype": "?"}, "npy"),
        ("auto", {"in_shard": True, "from_tiff": True}, "png"),
        ("auto", {"in_shard": True, "dtype": "u2"}, "npy"),
        ("auto", {"in_shard": True, "shape": (8, 8, 5)}, "npy"),
        ("jpeg", {}, "jpeg"),
        ("jpeg", {"is_mask": True}, "png"),
        ("webp", {"is_mask": True, "dtype": "i4"}, "tiff"),
        ("npy", {"is_mask": True}, "npy"),
    ],
)
def test_the_choice_of_codec(requested, case, expected):
    assert choose(requested, **case) == expected


@pytest.mark.parametrize(
    ("requested", "case", "message"),
    [
        (
            "jpeg",
            {"shape": (8, 8, 4)},
            "has 4 channels, which JPEG cannot hold; add the step `convert: {color: rgb}`",
        ),
        ("webp", {"shape": (8, 8, 1)}, "has 1 channel, which WebP cannot hold"),
        ("png", {"shape": (8, 8, 6)}, "has 6 channels, which PNG cannot hold; add the step `crop"),
        ("png", {"dtype": "f4"}, "has float32 pixels, which PNG cannot hold; add the step `convert: {scale"),
        ("tiff", {"dtype": "?"}, "has bool pixels"),
        ("webp", {"shape": (8, 16_384, 3)}, "is 16384x8, but WebP holds 1 to 16,383 pixels a side"),
    ],
)
def test_a_codec_that_cannot_hold_the_pixels_says_how_to_go_on(requested, case, message):
    with pytest.raises(ParameterError) as caught:
        choose(requested, **case)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=25)
@given(st.tuples(st.integers(1, 6), st.integers(1, 6), st.integers(1, 6)), st.booleans(), st.booleans())
def test_auto_loses_nothing(dtype, shape, in_shard, from_tiff):
    pixels = noise(shape, dtype)
    codec = choose("auto", shape, dtype, in_shard, from_tiff)
    header, decoded = read(encode(pixels, codec))
    assert header.format == codec
    assert same_bits(decoded, pixels)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("part", [np.s_[3:140, 5:150], np.s_[::-1, ::2], np.s_[:, :, ::-1], np.s_[4:5, 7:8]])
def test_bytes_depend_on_the_pixels_alone(codec, part):
    pixels = photo(160, 200)[part]
    pixels.flags.writeable = False
    with ThreadPoolExecutor(3) as pool:
        files = set(pool.map(lambda array: encode(array, codec), [pixels, pixels.copy()] * 3))
    assert len(files) == 1


@pytest.mark.parametrize("codec", ["png", "tiff"])
@pytest.mark.parametrize("palette", [None, bytes(range(18))])
def test_masks_give_the_same_bytes_whatever_was_encoded_before(codec, palette):
    """Flat regions have many equally good matches, so a compressor that keeps state would vary on them."""
    rng = np.random.default_rng(0)
    cells = [(rng.integers(0, 6, (side, side, 1), np.uint8), 256 // side) for side in (2, 5, 16, 40) * 5]
    masks = [cell.repeat(scale, 0).repeat(scale, 1) for cell, scale in cells]
    first = [encode(mask, codec, palette=palette) for mask in masks]
    order = rng.integers(len(masks), size=200)
    with ThreadPoolExecutor(3) as pool:
        again = list(pool.map(lambda index: encode(masks[index].copy(), codec, palette=palette), order))
    assert again == [first[index] for index in order]


@pytest.mark.parametrize("codec", ["png", "jpeg", "tiff", "npy"])
@pytest.mark.parametrize("part", [np.s_[3:40, 5:50, None], np.s_[3:40, 5:6, None], np.s_[3:4, 5:50, None]])
def test_gray_may_be_a_slice_with_a_new_axis(codec, part):
    pixels = photo(channels=1)[:, :, 0][part]
    assert encode(pixels, codec) == encode(pixels.copy(), codec)


def test_npy_is_what_numpy_writes():
    pixels, file = noise((5, 7, 2), "f4"), io.BytesIO()
    np.save(file, pixels)
    assert encode(pixels, "npy") == file.getvalue()


def test_tiff_names_no_software_and_no_date():
    tags = tifffile.TiffFile(io.BytesIO(encode(photo(), "tiff"))).pages.first.tags
    assert not {"Software", "DateTime", "ImageDescription"} & {tag.name for tag in tags}


def test_what_is_written_is_listed():
    assert [CODEC_EXTENSIONS[codec] for codec in CODECS] == [".png", ".jpg", ".webp", ".tif", ".npy"]
    assert {CODEC_EXTENSIONS[codec] for codec in CODECS} <= EXTENSIONS


def bands_of(pixels):
    """One buffer serves for all bands, as it may for a caller."""
    buffer = np.empty_like(pixels[:BAND_ROWS])
    for top in range(0, len(pixels), BAND_ROWS):
        band = pixels[top : top + BAND_ROWS]
        buffer[: len(band)] = band
        yield buffer[: len(band)]


@pytest.mark.parametrize("codec", ["tiff", "npy"])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((1100, 600, 3), "u1"), ((512, 30, 1), "f4"), ((3, 513, 5), "i8")]
)
def test_bands_stream_into_one_file(codec, shape, dtype, tmp_path):
    pixels, path = noise(shape, dtype), tmp_path / "large"
    with path.open("wb") as file, ThreadPoolExecutor(2) as pool:
        write_large(file, shape, pixels.dtype, bands_of(pixels), codec, map=pool.map)
    assert same_bits((np.load if codec == "npy" else tifffile.imread)(path).reshape(shape), pixels)
    assert read(path.read_bytes())[0].has_blocks


def test_a_large_tiff_is_a_tiled_bigtiff_with_its_tags():
    pixels, file = noise((600, 20, 1)), io.BytesIO()
    geo = Geo(matrix=(2.0, 0, 0, 100.0, 0, -2.0, 0, 200.0, 0, 0, 0, 0, 0, 0, 0, 1.0))
    palette = noise((256, 3)).tobytes()
    write_large(
        file, pixels.shape, pixels.dtype, bands_of(pixels), "tiff", palette=palette, geo=geo, nodata=7
    )
    header, _ = read(file.getvalue(), as_mask=True)
    assert (header.info.palette, header.info.geo, header.info.nodata) == (palette, geo, 7)
    tiff = tifffile.TiffFile(io.BytesIO(file.getvalue()))
    assert tiff.is_bigtiff
    assert tiff.pages.first.is_tiled


@pytest.mark.parametrize("codec", ["tiff", "npy"])
@pytest.mark.parametrize("rows", [500, 512, 1024 + 512])
def test_bands_that_do_not_add_up_are_refused(codec, rows):
    with pytest.raises(ValueError, match=r"band|zip"):
        write_large(io.BytesIO(), (1024, 4, 1), np.dtype("u1"), bands_of(noise((rows, 4, 1))), codec)
