"""Separable resizing, four output rows at a time.

The vertical pass comes first, because it runs along whole rows and so fills the widest registers; for uint8
it is in integers. The horizontal pass then keeps a pixel's channels in one register, and four rows in flight.
"""

from functools import cache

import numpy as np

from cropctl.core.dtypes import computable, limits, precise_enough, round_to
from cropctl.core.types import Array, DType
from cropctl.geometry.filters import Taps
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, helper
from cropctl.kernels.loops import CACHE_LINE, store_rounded
from cropctl.kernels.memory import (
    add_weighted,
    add_weighted_bytes,
    address_of,
    pointer_to,
    prefetch,
    scaled_to_float,
    store_lanes,
    zero_lanes,
)

ROW_LANES = 64
PIXEL_LANES = 4


def resample(source: Array, rows: Taps, columns: Taps, out: Array | None = None) -> Array:
    """Resizes an (H, W, C) array. A crop of a larger array is read in place."""
    height, width, channels = source.shape
    if rows.reach > height or columns.reach > width:  # kernels check no bounds
        raise IndexError(f"taps reach past an array of shape {source.shape}")
    shape, work = (len(rows.starts), len(columns.starts), channels), computable(source.dtype)
    out = np.empty(shape, source.dtype) if out is None else out
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (shape, source.dtype, True)
    if width * channels < ROW_LANES:  # the kernel reads whole registers
        narrow, source = source, np.zeros((height, -(-ROW_LANES // channels), channels), work)
        source[:, :width], width = narrow, source.shape[1]
    elif work != source.dtype or not source[0].flags.c_contiguous:
        source = np.ascontiguousarray(source, work)
    exact = precise_enough(work)
    result = out if work == out.dtype else np.empty(shape, work)
    _RESAMPLE(
        work.str[1:], len(out), max(source.nbytes, out.nbytes),
        address_of(source), source.strides[0], width,
        rows.starts, rows.counts, rows.weights_as(exact),
        columns.starts, columns.counts, columns.weights_as(exact),
        _bounds(out.dtype, exact), result,
    )  # fmt: skip
    if result is not out:
        out[...] = round_to(result, out.dtype)
    return out


@cache
def _bounds(dtype: DType, exact: DType) -> Array:
    return np.array(limits(dtype), exact)


@helper
def _weigh_rows(source: int, stride: int, like: Array, weights: Array, line: Array, length: int) -> None:
    """The vertical pass: writes the weighted sum of some source rows into `line`."""
    target = pointer_to(line.ctypes.data, line)
    for start in range(0, length, ROW_LANES):
        at = min(start, length - ROW_LANES)  # the last lanes overlap, so as not to read past the row
        total = zero_lanes(line, ROW_LANES)
        for tap in range(len(weights)):
            total = add_weighted(total, pointer_to(source + tap * stride, like), at, weights[tap])
        store_lanes(target, at, total)


@helper
def _quantise(weights: Array, pairs: Array) -> int:
    """Packs the weights in pairs of int16, scaled up as far as no sum can overflow. Returns their sum."""
    largest = magnitude = 0.0
    for tap in range(len(weights)):
        largest, magnitude = max(largest, abs(weights[tap])), magnitude + abs(weights[tap])
    scale, total = min(32767 / largest, 2**22 / magnitude), 0
    for tap in range(len(weights)):
        whole = int(np.rint(weights[tap] * scale))
        pairs[tap >> 1] = pairs[tap >> 1] | whole << 16 if tap & 1 else whole & 0xFFFF
        total += whole
    return total


@helper
def _weigh_byte_rows(
    source: int, stride: int, seen: int, pairs: Array, weights: Array, line: Array, length: int
) -> None:
    """The vertical pass for uint8, in integers and two rows at a time. The first `seen` rows are cached."""
    target, last = pointer_to(line.ctypes.data, line), len(weights) - 1
    factor = np.float32(1 / _quantise(weights, pairs))
    for start in range(0, length, ROW_LANES):
        at = min(start, length - ROW_LANES)
        for tap in range(seen, len(weights)):  # more new rows than the processor can follow by itself
            prefetch(source + at + tap * stride + 8 * CACHE_LINE)
        total = zero_lanes(pairs, ROW_LANES)
        for pair in range(last // 2 + 1):
            upper, lower = 2 * pair * stride, min(2 * pair + 1, last) * stride
            total = add_weighted_bytes(total, source + at + upper, source + at + lower, pairs[pair])
        store_lanes(target, at, scaled_to_float(total, factor))


@helper
def _weigh_columns(
    lines: Array, channels: int, starts: Indices, counts: Indices, weights: Array, results: Array
) -> None:
    """The horizontal pass: resizes four `lines` at once into `results`."""
    source, stride = pointer_to(lines.ctypes.data, lines), lines.shape[1]
    target, pitch = pointer_to(results.ctypes.data, results), results.shape[1]
    for x in range(len(starts)):
        # Spare lanes spill into the next pixel, which is written later.
        for channel in range(0, channels, PIXEL_LANES):
            a = b = c = d = zero_lanes(lines, PIXEL_LANES)
            at = starts[x] * channels + channel
            for tap in range(counts[x]):
                weight = weights[x, tap]
                a = add_weighted(a, source, at, weight)
                b = add_weighted(b, source, at + stride, weight)
                c = add_weighted(c, source, at + 2 * stride, weight)
                d = add_weighted(d, source, at + 3 * stride, weight)
                at += channels
            at = x * channels + channel
            store_lanes(target, at, a)
            store_lanes(target, at + pitch, b)
            store_lanes(target, at + 2 * pitch, c)
            store_lanes(target, at + 3 * pitch, d)


def _resample_rows(
    first: int, stop: int, source: int, stride: int, width: int,
    y_starts: Indices, y_counts: Indices, y_weights: Array,
    x_starts: Indices, x_counts: Indices, x_weights: Array, bounds: Array, out: Array,
) -> None:  # fmt: skip
    channels = out.shape[2]
    length = out.shape[1] * channels
    lines = np.zeros((4, width * channels + PIXEL_LANES), bounds.dtype)
    results = np.empty((4, length + PIXEL_LANES), bounds.dtype)
    pairs = np.empty(y_weights.shape[1], np.int32)
    for top in range(first, stop, 4):
        bottom = min(top + 4, stop)
        for y in range(top, bottom):
            start, weights = source + y_starts[y] * stride, y_weights[y, : y_counts[y]]
            if out.itemsize == 1 and bounds[0] == 0:
                seen = max(y_starts[y - 1] + y_counts[y - 1] - y_starts[y], 0) if y else 0
                _weigh_byte_rows(start, stride, seen, pairs, weights, lines[y - top], width * channels)
            else:
                _weigh_rows(start, stride, out, weights, lines[y - top], width * channels)
        _weigh_columns(lines, channels, x_starts, x_counts, x_weights, results)
        for y in range(top, bottom):
            values = pointer_to(results[y - top].ctypes.data, results)
            store_rounded(values, pointer_to(out[y].ctypes.data, out), length, bounds, out)


_RESAMPLE = RowKernel(_resample_rows)
