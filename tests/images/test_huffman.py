"""The Huffman-only deflate, judged by zlib, libdeflate, ISA-L and Pillow."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from isal import isal_zlib
from PIL import Image

from cropctl.images import png_writing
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
    data[::31] = 0
    assert len(data) < check(data) < len(data) * 14 // 8


def test_it_is_about_as_small_as_zlibs_huffman_codes():
    data = np.random.default_rng(0).laplace(0, 5, 800_000).round().astype(np.int8).view(np.uint8)
    peer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    assert check(data) < 1.02 * len(peer.compress(data) + peer.flush())


@pytest.mark.parametrize("shape", [(900, 700, 1), (700, 600, 3), (3, 9000, 4), (1, 40_000, 2)])
def test_grainy_pictures_take_it_and_other_readers_agree(shape, monkeypatch):
    monkeypatch.setattr(png_writing, "_with_matches", None)
    steps = np.random.default_rng(0).integers(-6, 7, shape)
    pixels = steps.cumsum(axis=1).astype(np.uint8)
    data = encode(pixels, "png")
    for read in (
        np.asarray(Image.open(io.BytesIO(data))),
        imagecodecs.png_decode(data),
        ImageFile(data).pixels(),
    ):
        assert np.array_equal(read.reshape(shape), pixels)
