"""Writes PNG. The rows are filtered by a kernel, then compressed by libdeflate or by another kernel."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import cast

import imagecodecs
import numpy as np
from isal import isal_zlib

from cropctl.core.types import Array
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
# Without a search it is eight times as fast, so a trial may come out this much larger.
_ALLOWANCE, _ALLOWANCE_IF_FLAT = 1.5, 1.1
_FLAT_RATIO = 16  # masks and drawings shrink by more, and a search is quick in them
_GRAINY_RATIO = 5  # grain shrinks by less
_ZLIB_HEADER = b"\x78\x01"


def encode(pixels: Array, palette: bytes | None, profile: bytes = b"") -> bytes:
    height, width, channels = pixels.shape
    color = PALETTE if palette else _COLOR_TYPES[channels]
    chunks: list[Chunk] = [(b"IHDR", IHDR.pack(width, height, 8 * pixels.itemsize, color, 0, 0, 0))]
    if profile:
        chunks.append((b"iCCP", _profile_chunk(profile)))
    if palette:
        # A mask's fill may lie past its palette, which PNG forbids.
        if len(palette) < 3 * 256 and 3 * int(pixels.max()) >= len(palette):
            palette = palette.ljust(3 * 256, b"\0")
        chunks.append((b"PLTE", palette))
    if pixels.itemsize == 2:
        pixels = pixels.astype(">u2", order="C")
    chunks += [(b"IDAT", part) for part in _compressed(pixels)]
    return assemble(chunks)


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def _profile_chunk(profile: bytes) -> bytes:
    """A name, its terminator, the number of the compression method, and the profile."""
    return b"ICC profile\0\0" + _deflated(np.frombuffer(profile, np.uint8))


def _compressed(pixels: Array) -> Iterable[bytes]:
    """Compresses the pixels with the filter and the method that do best on a few trial rows.

    Photos favour Paeth or Up, and text and drawings often no filter.
    """
    if pixels.nbytes < _TRIAL_BYTES:
        return [_with_matches(pixels, PAETH)]
    trial = partial(filter_rows, pixels, _trial_rows(len(pixels)))
    rows = trial(PAETH)
    unsearched = len(deflate_block(rows, True))
    # In grain, a search can gain much only from repeats of the pixels themselves.
    kinds = [NONE] if unsearched * _GRAINY_RATIO > rows.size else _HANDICAPS
    sizes = {kind: len(_deflated(trial(kind))) for kind in kinds}
    least = min(sizes.values())
    if unsearched <= least * (_ALLOWANCE_IF_FLAT if least * _FLAT_RATIO < rows.size else _ALLOWANCE):
        return _without_search(pixels)
    return [_with_matches(pixels, min(sizes, key=lambda kind: _HANDICAPS[kind] * sizes[kind]))]


@lru_cache(maxsize=64)
def _trial_rows(height: int) -> Array:
    """Picks the trial's rows in short runs, because deflate finds repeats in the rows above."""
    run = max(height // (_TRIAL_SHARE * _TRIAL_PLACES), 2)
    starts = [place * height // (2 * _TRIAL_PLACES) for place in range(1, 2 * _TRIAL_PLACES, 2)]
    return np.array(sorted({min(start + n, height - 1) for start in starts for n in range(run)}), np.int64)


def _with_matches(pixels: Array, kind: int) -> bytes:
    """Filters the rows and compresses them with full deflate, which also finds repeats."""
    return _deflated(filter_rows(pixels, np.arange(len(pixels), dtype=np.int64), kind))


def _without_search(pixels: Array) -> Iterator[bytes]:
    """Filters the rows with Paeth and yields them band by band, as one zlib stream."""
    height = len(pixels)
    band = max(_BAND_BYTES * height // pixels.nbytes, 1)
    start, checksum = _ZLIB_HEADER, isal_zlib.adler32(b"")
    for top in range(0, height, band):
        rows = filter_rows(pixels, np.arange(top, min(top + band, height), dtype=np.int64), PAETH)
        is_last = top + band >= height
        checksum = isal_zlib.adler32(rows.data, checksum)
        yield b"".join([start, deflate_block(rows, is_last), checksum.to_bytes(4) if is_last else b""])
        start = b""


def _deflated(rows: Array) -> bytes:
    # ISA-L is faster than libdeflate, but its bytes can differ from one call to the next.
    return bytes(imagecodecs.deflate_encode(cast(bytes, rows.reshape(-1)), level=1))
