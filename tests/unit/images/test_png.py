import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from cropctl.errors import InputError
from cropctl.images.writing import encode
from cropctl.kernels.png import NONE, PAETH, UP, filter_rows
from tests.support.image_files import (
    by_pillow,
    decode,
    noise,
    photo,
    pillow_pixels,
    png_file,
    read,
    same_bits,
)

ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def png_of(samples, bits, interlace=0, **options):
    def packed(row):
        if bits == 16:
            return row.astype(">u2").tobytes()
        return np.packbits(np.unpackbits(row.reshape(-1, 1), axis=1)[:, 8 - bits :]).tobytes()

    passes = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlace else [samples]
    rows = b"".join(b"\0" + packed(row) for part in passes if part.size for row in part)
    return png_file(samples.shape, bits, zlib.compress(rows), interlace=interlace, **options)


shapes = st.tuples(st.integers(1, 9), st.integers(1, 40), st.integers(1, 4))
dtypes = st.sampled_from([np.uint8, np.uint16])


@given(shapes, st.sampled_from([8, 16]), st.integers(0, 99), st.sampled_from([0xFF, 0x83, 0x01]))
def test_any_mix_of_row_filters_is_undone_as_libpng_does(shape, bits, seed, kept_bits):
    rows = noise((shape[0], 1 + shape[1] * shape[2] * bits // 8), seed=seed) & kept_bits  # few values: ties
    rows[:, 0] = noise(shape[:1], seed=seed + 1) % 5
    data = png_file(shape, bits, zlib.compress(rows.tobytes()))
    assert same_bits(read(data)[1], imagecodecs.png_decode(data).reshape(shape))


@given(shapes, dtypes, st.sampled_from([NONE, UP, PAETH]), st.sampled_from([0xFF, 0x83, 0x03]))
def test_each_written_filter_is_undone_by_libpng(shape, dtype, kind, kept_bits):
    pixels = noise(shape, dtype) & kept_bits
    rows = filter_rows(
        pixels.astype(pixels.dtype.newbyteorder(">")), np.arange(shape[0], dtype=np.int64), kind
    )
    data = png_file(shape, 8 * pixels.itemsize, zlib.compress(rows.tobytes()))
    assert same_bits(imagecodecs.png_decode(data).reshape(shape), pixels)


def test_paeth_agrees_with_libpng_on_every_three_neighbours():
    pixels = np.zeros((512, 520, 1), np.uint8)  # blocks of 2 x 2; a row's last bytes take another path
    pixels[::2, 1:512:2, 0] = np.arange(256)  # above
    pixels[1::2, ::2, 0] = np.arange(256)[:, None]  # left
    for corner in range(256):
        pixels[::2, ::2] = corner
        rows = filter_rows(pixels, np.arange(512, dtype=np.int64), PAETH)
        data = png_file(pixels.shape, 8, zlib.compress(rows.tobytes(), 0))
        assert np.array_equal(imagecodecs.png_decode(data), pixels[..., 0])
        assert np.array_equal(read(data)[1], pixels)


@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_few_bits_are_scaled_for_images_and_kept_for_masks(bits, interlace, caplog):
    samples = noise((11, 13, 1)) >> (8 - bits)
    data = png_of(samples, bits, interlace)
    assert same_bits(read(data)[1], samples * np.uint8(255 // (2**bits - 1)))
    assert same_bits(read(data, as_mask=True)[1], samples)
    assert not caplog.records


@pytest.mark.parametrize("interlace", [0, 1])
@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_palette_gives_colours_or_indices(bits, interlace):
    indices, colors = noise((11, 13, 1)) >> (8 - bits), noise((2**bits, 3), seed=1)
    options = {"color": 3, "PLTE": colors.tobytes()}
    assert same_bits(read(png_of(indices, bits, interlace, **options))[1], colors[indices[..., 0]])

    clear = png_of(indices, bits, interlace, **options, tRNS=b"\x07")
    assert np.array_equal(read(clear)[1][..., 3:], np.where(indices == 0, 7, 255))
    header, mask = read(clear, as_mask=True)
    assert same_bits(mask, indices)
    assert header.info.palette == colors.tobytes()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interlace", [0, 1])
def test_a_transparent_colour_is_alpha_at_sixteen_bits_but_not_in_a_mask(channels, interlace):
    samples = np.full((2, 2, channels), 1000, np.uint16)
    samples[0, 0] = 300
    data = png_of(samples, 16, interlace, tRNS=struct.pack(">H", 300) * channels)
    assert same_bits(read(data)[1], np.dstack([samples, np.uint16([[0, 65535], [65535, 65535]])]))
    assert same_bits(read(data, as_mask=True)[1], samples)


def test_transparency_of_the_wrong_length_is_ignored():
    samples = noise((3, 3, 3))
    assert same_bits(read(png_of(samples, 8, tRNS=b"\0\0"))[1], samples)


def test_surplus_rows_are_forgiven_and_missing_ones_are_not():
    assert not read(png_file((4, 3, 1), 8, zlib.compress(bytes(5 * 4))))[1].any()
    with pytest.raises(InputError, match="corrupt PNG"):
        decode(png_file((4, 3, 1), 8, zlib.compress(bytes(3 * 4))))


def test_each_checksum_and_the_filter_number_are_checked():
    stream = zlib.compress(bytes(16), 0)
    good = png_file((4, 3, 1), 8, stream)
    wrong_crc = good[:-13] + bytes([good[-13] ^ 1]) + good[-12:]
    wrong_adler = png_file((4, 3, 1), 8, stream[:-6] + b"\x01" + stream[-5:])
    wrong_filter = png_file((4, 3, 1), 8, zlib.compress(b"\x05" * 16))
    for data, cause in (wrong_crc, "IDAT"), (wrong_adler, "checksum"), (wrong_filter, "filter"):
        with pytest.raises(InputError, match=f"corrupt PNG.*{cause}"):
            decode(data)


def test_a_huge_image_is_refused_from_its_header():
    with pytest.raises(InputError, match=r"is 200000x200000, .*`input\.max_pixels`"):
        decode(png_file((200_000, 200_000, 3), 8, zlib.compress(bytes(99))))


@pytest.mark.parametrize("shape", [(900, 700, 3), (1, 40_000, 1), (3, 400_000, 3), (40_000, 1, 1)])
def test_large_and_thin_images_are_read_by_pillow(shape):
    pixels = photo(*shape)
    assert same_bits(pillow_pixels(encode(pixels, "png")), pixels)


def test_a_palette_grows_to_cover_the_fill():
    indices = np.uint8([[[0], [1], [255]]])
    data = encode(indices, "png", palette=bytes([1, 2, 3, 4, 5, 6]))
    assert same_bits(pillow_pixels(data), indices)
    assert pillow_pixels(data, "RGB").tolist() == [[[1, 2, 3], [4, 5, 6], [0, 0, 0]]]
    assert len(read(data, as_mask=True)[0].info.palette) == 3 * 256


def test_files_stay_near_pillows_size_whatever_the_content():
    screenshot, mask = Image.new("RGB", (512, 512), "white"), Image.new("L", (512, 512))
    for line, (x, y, label) in enumerate(noise((34, 3)).tolist()):
        ImageDraw.Draw(screenshot).text((4, 15 * line), noise((40,), seed=line).tobytes().hex(), "navy")
        ImageDraw.Draw(mask).ellipse((2 * x, 2 * y, 2 * x + 90, 2 * y + 60), label)
    for pixels, allowance in (photo(512, 512), 1.15), (screenshot, 1.15), (mask, 1.6):
        pixels = np.atleast_3d(np.asarray(pixels))
        assert len(encode(pixels, "png")) < allowance * len(by_pillow(pixels, "PNG"))
