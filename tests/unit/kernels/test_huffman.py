"""The deflate kernel, judged by zlib, libdeflate, ISA-L and Pillow."""

import io
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isal import isal_zlib
from PIL import Image

from cropctl.images import png_writer
from cropctl.images.reading import ImageFile
from cropctl.images.writing import encode
from cropctl.kernels.huffman import deflate_block


def check(*blocks):
    stream = b"".join(deflate_block(block, block is blocks[-1]) for block in blocks)
    expected = b"".join(map(bytes, blocks))
    reader = zlib.decompressobj(-15)
    assert (reader.decompress(stream), reader.eof, reader.unused_data) == (expected, True, b"")
    assert isal_zlib.decompress(stream, -15) == expected
    assert bytes(imagecodecs.deflate_decode(stream, raw=True, out=len(expected) + 1)) == expected
    return len(stream)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(0, 9) | st.integers(0, 300_000), st.floats(0.001, 1)), min_size=1, max_size=3
    )
)
def test_blocks_of_any_size_and_skew_read_back(blocks):
    check(*(np.random.default_rng(size).geometric(skew, size).astype(np.uint8) for size, skew in blocks))


def test_counts_that_make_the_deepest_tree_read_back():
    fibonacci = [300, 500]
    while sum(fibonacci) < 100_000:
        fibonacci.append(sum(fibonacci[-2:]))
    check(np.repeat(np.arange(len(fibonacci), dtype=np.uint8), fibonacci))


def test_bytes_that_the_count_passes_over_fit_with_the_longest_codes():
    data = np.random.default_rng(0).integers(1, 256, 1 << 20, np.uint8)
    stride = len(data) // 64
    for span in range(64):
        data[span * stride + span * 7919 % (stride - 255) :][:256] = np.arange(256) % 4
    assert len(data) < check(data) < len(data) * 14 // 8


def test_runs_of_zeros_of_every_length_read_back():
    check(np.concatenate([np.arange(-length, 2).clip(0).astype(np.uint8) for length in range(800)]))
    for length in range(540):
        check(np.zeros(length, np.uint8))
    assert check(np.zeros(1 << 20, np.uint8)) < 2000


def masks_and_photos():
    rng = np.random.default_rng(0)
    for number in range(60):
        height, width = rng.integers(90, 330, 2)
        cells = rng.integers(0, 2 + number, (1 + number // 3, 2 + number // 2), np.uint8)
        mask = np.asarray(Image.fromarray(cells).resize((width, height), Image.Resampling.NEAREST))[..., None]
        yield mask
        yield mask * 3 + (rng.random((height, width, 3)) < number / 60).astype(np.uint8)


def test_the_bytes_depend_on_neither_the_buffer_nor_the_thread():
    def at_offset(pixels, offset):
        moved = np.full(pixels.size + 80, offset, np.uint8)[offset:][: pixels.size].reshape(pixels.shape)
        moved[...] = pixels
        return encode(moved, "png")

    with ThreadPoolExecutor(4) as threads:
        for pixels in masks_and_photos():
            (data,) = set(threads.map(partial(at_offset, pixels), (0, 1, 3, 8, 17, 32, 63)))
            assert np.array_equal(np.atleast_3d(Image.open(io.BytesIO(data))), pixels)


def test_masks_stay_small():
    masks = list(masks_and_photos())[::2]
    by_zlib = sum(len(imagecodecs.png_encode(mask[..., 0].copy(), level=1)) for mask in masks)
    assert sum(len(encode(mask, "png")) for mask in masks) < 1.1 * by_zlib


def test_it_is_about_as_small_as_zlibs_huffman_codes():
    data = np.random.default_rng(0).laplace(0, 5, 800_000).round().astype(np.int8).view(np.uint8)
    peer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    assert check(data) < 1.02 * len(peer.compress(data) + peer.flush())


@pytest.mark.parametrize("shape", [(900, 700, 1), (700, 600, 3), (3, 9000, 4), (1, 40_000, 2)])
def test_grainy_pictures_take_it_and_other_readers_agree(shape, monkeypatch):
    monkeypatch.setattr(png_writer, "_with_search", None)
    steps = np.random.default_rng(0).integers(-6, 7, shape)
    pixels = steps.cumsum(axis=1).astype(np.uint8)
    data = encode(pixels, "png")
    for read in (
        np.asarray(Image.open(io.BytesIO(data))),
        imagecodecs.png_decode(data),
        ImageFile(data).pixels(),
    ):
        assert np.array_equal(read.reshape(shape), pixels)
