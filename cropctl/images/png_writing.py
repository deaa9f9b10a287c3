"""Writes PNG: the row filter kernel, then libdeflate, or for photos Huffman codes alone."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from isal import isal_zlib

from cropctl.core.types import Array
from cropctl.images.deflating import deflated
from cropctl.images.png_chunks import GRAY, GRAY_ALPHA, IHDR, PALETTE, RGB, RGBA, Chunk, assemble
from cropctl.kernels.huffman import deflate_block
from cropctl.kernels.png import NONE, PAETH, UP, filter_rows

_COLOR_TYPES = {1: GRAY, 2: GRAY_ALPHA, 3: RGB, 4: RGBA}
_BAND_BYTES = 1 << 20  # filtered rows are deflated while they are still in the processor's cache

_TRIAL_BYTES = 32 << 10  # in a smaller image, a trial costs more than it can save
_TRIAL_PLACES = 4
_TRIAL_SHARE = 64  # one row in this many
# Up is undone far faster than Paeth, and None faster still, so the slower must be smaller by a margin.
_HANDICAPS = {NONE: 1.0, UP: 1.01, PAETH: 1.02}
_HUFFMAN_ALLOWANCE = 1.08  # it may be so much larger, for being four times as fast
_ZLIB_HEADER = b"\x78\x01"


def encode(pixels: Array, palette: bytes | None) -> bytes:
    height, width, channels = pixels.shape
    color = PALETTE if palette else _COLOR_TYPES[channels]
    chunks: list[Chunk] = [(b"IHDR", IHDR.pack(width, height, 8 * pixels.itemsize, color, 0, 0, 0))]
    if palette:  # a fill may lie past the palette's end, which strict readers refuse
        chunks.append((b"PLTE", palette.ljust(3 * (int(pixels.max()) + 1), b"\0")))
    if pixels.itemsize == 2:
        pixels = pixels.astype(">u2", order="C")
    chunks += [(b"IDAT", part) for part in _compressed(pixels) if part]
    return assemble(chunks)


def _compressed(pixels: Array) -> Iterator[bytes]:
    """Photos do best with Paeth or Up, and text and drawings often with none. A few rows tell which."""
    if pixels.nbytes < _TRIAL_BYTES:
        return _with_matches(pixels, PAETH)
    trials = {kind: filter_rows(pixels, _trial_rows(len(pixels)), kind) for kind in _HANDICAPS}
    sizes = {kind: len(deflated(rows)) for kind, rows in trials.items()}
    if len(deflate_block(trials[PAETH], True)) <= _HUFFMAN_ALLOWANCE * min(sizes.values()):
        return _with_codes_alone(pixels)
    return _with_matches(pixels, min(sizes, key=lambda kind: _HANDICAPS[kind] * sizes[kind]))


@lru_cache(maxsize=64)
def _trial_rows(height: int) -> Array:
    """Short runs of rows, because deflate finds matches in the rows above."""
    run = max(height // (_TRIAL_SHARE * _TRIAL_PLACES), 2)
    starts = np.arange(1, 2 * _TRIAL_PLACES, 2, dtype=np.int64) * height // (2 * _TRIAL_PLACES)
    return np.unique((starts[:, None] + np.arange(run)).clip(max=height - 1))


def _filtered_bands(pixels: Array, kind: int) -> Iterator[tuple[Array, bool]]:
    """Each with whether it is the last."""
    height = len(pixels)
    band = max(_BAND_BYTES * height // pixels.nbytes, 1)
    for top in range(0, height, band):
        yield (
            filter_rows(pixels, np.arange(top, min(top + band, height), dtype=np.int64), kind),
            top + band >= height,
        )


def _with_matches(pixels: Array, kind: int) -> Iterator[bytes]:
    yield deflated(filter_rows(pixels, np.arange(len(pixels), dtype=np.int64), kind))


def _with_codes_alone(pixels: Array) -> Iterator[bytes]:
    start, checksum = _ZLIB_HEADER, isal_zlib.adler32(b"")
    for rows, is_last in _filtered_bands(pixels, PAETH):
        checksum = isal_zlib.adler32(rows.data, checksum)
        yield b"".join([start, deflate_block(rows, is_last), checksum.to_bytes(4) if is_last else b""])
        start = b""
