"""Writes PNG. The rows are filtered by a kernel, then compressed by libdeflate or by another kernel.

The writer is apart from the reader because it imports Numba, which reading a header must not.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from isal import isal_zlib

from cropctl.core.types import Array
from cropctl.images.colors import full_palette
from cropctl.images.deflate import ZLIB_HEADER, deflate_with_search
from cropctl.images.png import GRAY, GRAY_ALPHA, IHDR, PALETTE, RGB, RGBA, Chunk, assemble
from cropctl.kernels.huffman import deflate_block
from cropctl.kernels.png import NONE, PAETH, UP, filter_rows

_COLOR_TYPES = {1: GRAY, 2: GRAY_ALPHA, 3: RGB, 4: RGBA}
_BAND_BYTES = 1 << 20  # filtered rows are deflated while they are still in the processor's cache

_TRIAL_BYTES = 32 << 10  # in a smaller image, a trial costs more than it can save
_TRIAL_PLACES = 4
_TRIAL_SHARE = 64  # one row in this many
# Paeth is the slowest filter to decode and None the fastest, so a slower one must win by a margin.
_HANDICAPS = {NONE: 1.0, UP: 1.01, PAETH: 1.02}
# Deflate is eight times as fast without a search for repeats, so such a trial may come out this much larger.
_ALLOWANCE = 1.5
_ALLOWANCE_IF_FLAT = 1.1
_FLAT_RATIO = 16  # masks and drawings shrink by more, and a search is quick in them
_GRAINY_RATIO = 5  # grain shrinks by less


def encode(pixels: Array, palette: bytes | None, profile: bytes = b"") -> bytes:
    height, width, channels = pixels.shape
    color_type = PALETTE if palette else _COLOR_TYPES[channels]
    chunks: list[Chunk] = [(b"IHDR", IHDR.pack(width, height, 8 * pixels.itemsize, color_type, 0, 0, 0))]
    if profile:
        chunks.append((b"iCCP", _profile_chunk(profile)))
    if palette:
        entries = len(palette) // 3
        # A mask's fill, such as 255, may lie past its palette's end. Strict readers refuse that.
        if entries < 256 and pixels.max() >= entries:
            palette = full_palette(palette)
        chunks.append((b"PLTE", palette))
    if pixels.itemsize == 2:
        pixels = pixels.astype(">u2", order="C")
    for part in _compressed(pixels):
        chunks.append((b"IDAT", part))
    return assemble(chunks)


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def _profile_chunk(profile: bytes) -> bytes:
    """Returns a name, its terminator, the number of the compression method, and the compressed profile."""
    return b"ICC profile\0\0" + deflate_with_search(np.frombuffer(profile, np.uint8))


def _compressed(pixels: Array) -> Iterable[bytes]:
    """Compresses the pixels with the filter and the method that do best on a few trial rows.

    Photos favour Paeth or Up, and text and drawings often no filter.
    """
    if pixels.nbytes < _TRIAL_BYTES:
        return [_with_search(pixels, PAETH)]
    row_numbers = _trial_rows(len(pixels))
    trial = filter_rows(pixels, row_numbers, PAETH)
    size_without_search = len(deflate_block(trial, True))

    # In grain, a search can gain much only from repeats of the pixels themselves.
    is_grainy = size_without_search * _GRAINY_RATIO > trial.size
    row_filters = [NONE] if is_grainy else list(_HANDICAPS)
    sizes = {}
    for row_filter in row_filters:
        sizes[row_filter] = len(deflate_with_search(filter_rows(pixels, row_numbers, row_filter)))
    size_with_search = min(sizes.values())

    is_flat = size_with_search * _FLAT_RATIO < trial.size
    allowance = _ALLOWANCE_IF_FLAT if is_flat else _ALLOWANCE
    if size_without_search <= size_with_search * allowance:
        return _without_search(pixels)
    best_filter = min(sizes, key=lambda row_filter: _HANDICAPS[row_filter] * sizes[row_filter])
    return [_with_search(pixels, best_filter)]


@lru_cache(maxsize=64)
def _trial_rows(height: int) -> Array:
    """Picks the trial's rows in short runs, because deflate finds repeats in the rows above."""
    run_length = max(height // (_TRIAL_SHARE * _TRIAL_PLACES), 2)
    rows: set[int] = set()
    for place in range(_TRIAL_PLACES):
        start = (2 * place + 1) * height // (2 * _TRIAL_PLACES)
        rows.update(range(start, min(start + run_length, height)))
    return np.array(sorted(rows), np.int64)


def _with_search(pixels: Array, row_filter: int) -> bytes:
    """Filters the rows and compresses them with full deflate, which also finds repeats."""
    return deflate_with_search(filter_rows(pixels, np.arange(len(pixels), dtype=np.int64), row_filter))


def _without_search(pixels: Array) -> Iterator[bytes]:
    """Filters the rows with Paeth and yields them band by band, as one zlib stream."""
    height = len(pixels)
    band_rows = max(_BAND_BYTES * height // pixels.nbytes, 1)
    checksum = isal_zlib.adler32(b"")
    for top in range(0, height, band_rows):
        bottom = min(top + band_rows, height)
        is_last = bottom == height
        rows = filter_rows(pixels, np.arange(top, bottom, dtype=np.int64), PAETH)
        checksum = isal_zlib.adler32(rows.data, checksum)
        header = ZLIB_HEADER if top == 0 else b""
        trailer = checksum.to_bytes(4) if is_last else b""
        yield b"".join([header, deflate_block(rows, is_last), trailer])
