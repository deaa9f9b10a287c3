"""WebP, BMP, GIF, AVIF, HEIC and .npy, and orientation in every format."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from cropctl.errors import InputError
from cropctl.images.writing import encode
from tests.support.image_files import (
    by_numpy,
    by_pillow,
    decode,
    noise,
    photo,
    pillow_pixels,
    read,
    same_bits,
    upright,
)


def with_palette(indices, palette):
    image = Image.fromarray(indices[..., 0])
    image.putpalette(palette)
    return image


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientation_is_reported_and_not_applied(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = by_pillow(photo(16, 24), format, exif=exif)
    header, pixels = read(data)
    assert (header.info.orientation, header.info.shape) == (orientation, (16, 24, 3))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_allclose(upright(pixels, orientation), expected.astype(int), atol=2)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0", 6),
        (b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x09\0\0\0", 1),
        (b"II*\0\x08\0\0\0\x05\0\x10", 1),
        (b"", 1),
    ],
)
def test_damaged_exif_means_upright(block, expected):
    assert read(by_pillow(photo(), "JPEG", exif=b"Exif\0\0" + block))[0].info.orientation == expected


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("frames", [1, 2])
def test_webp_equals_pillow(channels, lossless, frames):
    pixels = photo(channels=channels)
    more = [Image.fromarray(~pixels)] * (frames - 1)
    data = by_pillow(pixels, "WEBP", lossless=lossless, save_all=True, append_images=more)
    assert same_bits(read(data)[1], pillow_pixels(data))


@pytest.mark.parametrize("alpha", [0, 255])
def test_webp_keeps_opaque_alpha_and_colours_under_transparency(alpha):
    pixels = photo(channels=4)
    pixels[..., 3] = alpha
    lossless, lossy = encode(pixels, "webp", quality=100), encode(pixels, "webp", quality=90)
    for reader in pillow_pixels, lambda data: read(data)[1]:
        assert same_bits(reader(lossless), pixels)
        np.testing.assert_allclose(reader(lossy), pixels.astype(int), atol=20)


@pytest.mark.parametrize("format", ["BMP", "GIF"])
def test_palettes_give_colours_or_indices(format):
    indices, colors = noise((9, 11, 1)) % 16, noise((16, 3), seed=1)
    data = by_pillow(with_palette(indices, colors.tobytes()), format, optimize=False)
    assert same_bits(read(data)[1], colors[indices[..., 0]])
    header, mask = read(data, as_mask=True)
    assert same_bits(mask, indices)
    assert header.info.palette == colors.tobytes()


def test_gif_transparency_is_alpha_but_not_in_a_mask():
    indices = noise((9, 11, 1)) % 4
    image = with_palette(indices, noise((4, 3)).tobytes())
    data = by_pillow(image, "GIF", transparency=2, optimize=False)
    assert same_bits(read(data)[1], pillow_pixels(data, "RGBA"))
    assert same_bits(read(data, as_mask=True)[1], indices)


@pytest.mark.parametrize("channels", [1, 3])
def test_bmp_keeps_gray_and_rgb(channels):
    pixels = noise((9, 11, channels))
    assert same_bits(read(by_pillow(pixels, "BMP"))[1], pixels)


@pytest.mark.parametrize("bits", [1, 8])
def test_black_and_white_bmp_at_either_depth(bits):
    indices = noise((9, 11, 1)) % 2
    image = indices.astype(bool) if bits == 1 else with_palette(indices, [0, 0, 0, 255, 255, 255])
    data = by_pillow(image, "BMP")
    assert data[28] == bits
    assert same_bits(read(data, as_mask=True)[1], indices)
    assert (read(data)[1] == indices * 255).all()


def test_rle4_bmp_with_a_literal_run_of_odd_length(monkeypatch):
    palette = bytes(level * 16 for level in range(16) for _ in range(4))
    runs = b"\0\x03\x12\x30" + b"\x02\x45" + b"\0\0\0\x01"
    description = struct.pack("<IiiHH6I", 40, 5, 1, 1, 4, 2, len(runs), 0, 0, 16, 0)
    data = b"BM" + struct.pack("<III", 118 + len(runs), 0, 118) + description + palette + runs
    assert read(data, as_mask=True)[1].ravel().tolist() == [1, 2, 3, 4, 5]
    monkeypatch.setattr("PIL.__version__", "12.3.0")
    with pytest.raises(InputError, match="upgrade Pillow"):
        read(data)


def test_four_bit_bmp_whose_palette_counts_up():
    palette = bytes(level for level in range(16) for _ in range(4))
    description = struct.pack("<IiiHH6I", 40, 4, 1, 1, 4, 0, 4, 0, 0, 16, 0)
    data = b"BM" + struct.pack("<III", 122, 0, 118) + description + palette + b"\x12\x3f\0\0"
    assert read(data, as_mask=True)[1].ravel().tolist() == [1, 2, 3, 15]


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_avif_keeps_depth_and_channels(channels, bits):
    stored = noise((8, 12, channels)) if bits == 8 else noise((8, 12, channels), np.uint16) >> (16 - bits)
    data = imagecodecs.avif_encode(stored.squeeze(), level=100, bitspersample=bits, speed=10)
    assert same_bits(read(data, as_mask=True)[1], stored)
    scale = np.iinfo(stored.dtype).max / (2**bits - 1)
    np.testing.assert_allclose(read(data)[1], stored * scale, atol=0.5)


def test_an_avif_sequence_gives_its_first_frame():
    data = by_pillow(photo(channels=4), "AVIF", save_all=True, append_images=[Image.new("RGBA", (64, 48))])
    np.testing.assert_allclose(read(data)[1], pillow_pixels(data).astype(int), atol=2)


def heic_file(pixels, mode, **options):
    file = io.BytesIO()
    heif = pytest.importorskip("pillow_heif").from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heif.save(file, quality=-1, chroma=444, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "channels"), [("L", 1), ("RGB", 3), ("RGBA", 4), ("RGB;16", 3), ("I;16", 1)]
)
def test_heic_keeps_depth_and_channels(mode, channels):
    scale = np.uint16(257) if "16" in mode else np.uint8(1)
    pixels = photo(channels=channels) * scale
    data = heic_file(pixels, mode)
    header, decoded = read(data)
    assert (header.format, header.info.dtype) == ("heic", pixels.dtype)
    np.testing.assert_allclose(decoded, pixels.astype(int), atol=3 * int(scale))
    for cut in 40, len(data) // 2, len(data) - 1:
        with pytest.raises(InputError, match="HEIC"):
            decode(data[:cut])


def test_heic_comes_upright():
    exif = Image.Exif()
    exif[274] = 6
    header, pixels = read(heic_file(photo(), "RGB", exif=exif.tobytes()))
    np.testing.assert_allclose(
        upright(pixels, header.info.orientation), upright(photo(), 6).astype(int), atol=3
    )


def test_heic_without_the_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"pip install '\.\[heic\]'"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["?", "u1", ">u2", "<i8", ">f4", "f2"])
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 9)])
def test_npy_comes_in_native_order(shape, dtype, order):
    array = np.asarray(noise(shape) % 2 * 100, dtype, order)
    header, pixels = read(by_numpy(array))
    assert same_bits(pixels, np.atleast_3d(array).astype(array.dtype.newbyteorder("=")))
    assert pixels.flags.c_contiguous
    assert header.has_blocks == (order == "C")


@pytest.mark.filterwarnings("error")
def test_npy_of_every_version():
    pixels = noise((5, 7, 2))
    for version in (2, 0), (3, 0):
        file = io.BytesIO()
        np.lib.format.write_array(file, pixels, version)
        assert same_bits(read(file.getvalue())[1], pixels)
    assert same_bits(read(by_numpy(pixels).replace(b"(5, 7, 2)", b"(5L,7L,2)"))[1], pixels)  # by Python 2


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]]), "pickled objects"),
        (np.zeros((2, 2), complex), "complex128"),
        (np.zeros(4), r"shape \(4,\)"),
        (np.zeros((1, 2, 2, 3)), r"\(H, W, C\)"),
        (np.zeros((0, 3)), "no pixels"),
    ],
)
def test_npy_that_is_no_image(array, message):
    with pytest.raises(InputError, match=message):
        decode(by_numpy(array))
