"""Separable resizing, four output rows at a time.

The vertical pass comes first, because it runs along whole rows and so fills the widest registers; for uint8
it is in integers. The horizontal pass then keeps a pixel's channels in one register, and four rows in flight.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from cropctl.core.dtypes import computable, limits, precise_enough, round_to
from cropctl.core.types import Array, DType
from cropctl.geometry.filters import Taps, taps_for
from cropctl.geometry.window import Indices
from cropctl.kernels import compiling
from cropctl.kernels.compiling import RowKernel, helper
from cropctl.kernels.memory import (
    CACHE_LINE,
    add_weighted,
    add_weighted_bytes,
    pointer_to,
    prefetch,
    scaled_to_float,
    store_lanes,
    store_rounded,
    zero_lanes,
)

ROW_LANES = 64
PIXEL_LANES = 4


def resample(source: Array, taps: Sequence[Taps], out: Array | None = None) -> Array:
    """Resizes an image or a volume, by the taps of each axis. A crop of a larger array is read in place."""
    if len(taps) == 3:
        assert out is None
        return _resample_volume(source, *taps)
    rows, columns = taps
    height, width, channels = source.shape
    if rows.reach > height or columns.reach > width:  # kernels check no bounds
        raise IndexError(f"taps reach past an array of shape {source.shape}")
    shape = (len(rows.starts), len(columns.starts), channels)
    if out is None:
        out = np.empty(shape, source.dtype)
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (shape, source.dtype, True)

    kernel_dtype = computable(source.dtype)
    if width * channels < ROW_LANES:  # the kernel reads whole registers
        padded = np.zeros((height, math.ceil(ROW_LANES / channels), channels), kernel_dtype)
        padded[:, :width] = source
        source = padded
    elif kernel_dtype != source.dtype or not source[0].flags.c_contiguous:
        source = np.ascontiguousarray(source, kernel_dtype)
    result = out if kernel_dtype == out.dtype else np.empty(shape, kernel_dtype)

    sum_dtype = precise_enough(kernel_dtype)
    row_weights = rows.weights32 if sum_dtype.itemsize == 4 else rows.weights
    column_weights = columns.weights32 if sum_dtype.itemsize == 4 else columns.weights
    address = source.__array_interface__["data"][0]  # `source.ctypes` would run Python code
    arguments = (
        address, source.strides[0], source.shape[1],
        rows.starts, rows.counts, row_weights,
        columns.starts, columns.counts, column_weights,
        _bounds(out.dtype, sum_dtype), result,
    )  # fmt: skip
    variant = kernel_dtype.str[1:]
    work_bytes = max(source.nbytes, out.nbytes)
    if variant in _RESAMPLE.variants and work_bytes < 2 * compiling.BYTES_WORTH_A_THREAD:
        # A short cut for jobs of many small photos: there is nothing to compile, and no work for two threads.
        _RESAMPLE.variants[variant](0, len(out), *arguments)
    else:
        _RESAMPLE(variant, len(out), work_bytes, *arguments)
    if result is not out:
        out[...] = round_to(result, out.dtype)
    return out


def _resample_volume(source: Array, slices: Taps, rows: Taps, columns: Taps) -> Array:
    """Resizes in two passes of the kernel, and rounds only after both."""
    depth, height, width, channels = source.shape
    floats = source.astype(precise_enough(source.dtype), copy=False)
    # The first pass takes the slices for rows, and each row for one pixel of many channels.
    resized_but_width = resample(floats.reshape(depth, height, width * channels), (slices, rows))
    all_rows = resized_but_width.reshape(-1, width, channels)
    unchanged = taps_for(len(all_rows), len(all_rows), "box")
    result = resample(all_rows, (unchanged, columns))
    return round_to(result, source.dtype).reshape(len(slices.starts), len(rows.starts), -1, channels)


@cache
def _bounds(dtype: DType, sum_dtype: DType) -> Array:
    return np.array(limits(dtype), sum_dtype)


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
        largest = max(largest, abs(weights[tap]))
        magnitude = magnitude + abs(weights[tap])
    scale = min(32767 / largest, 2**22 / magnitude)
    total = 0
    for tap in range(len(weights)):
        whole = int(np.rint(weights[tap] * scale))
        pairs[tap >> 1] = (pairs[tap >> 1] | whole << 16) if tap & 1 else (whole & 0xFFFF)
        total += whole
    return total


@helper
def _weigh_byte_rows(
    source: int, stride: int, seen: int, pairs: Array, weights: Array, line: Array, length: int
) -> None:
    """The vertical pass for uint8, in integers and two rows at a time. The first `seen` rows are cached."""
    target = pointer_to(line.ctypes.data, line)
    last = len(weights) - 1
    factor = np.float32(1 / _quantise(weights, pairs))
    for start in range(0, length, ROW_LANES):
        at = min(start, length - ROW_LANES)
        for tap in range(seen, len(weights)):  # more new rows than the processor can follow by itself
            prefetch(source + at + tap * stride + 8 * CACHE_LINE)
        total = zero_lanes(pairs, ROW_LANES)
        for pair in range(last // 2 + 1):
            upper = 2 * pair * stride
            lower = min(2 * pair + 1, last) * stride
            total = add_weighted_bytes(total, source + at + upper, source + at + lower, pairs[pair])
        store_lanes(target, at, scaled_to_float(total, factor))


@helper
def _weigh_columns(
    lines: Array, channels: int, starts: Indices, counts: Indices, weights: Array, results: Array
) -> None:
    """The horizontal pass: resizes four `lines` at once into `results`."""
    source = pointer_to(lines.ctypes.data, lines)
    stride = lines.shape[1]
    target = pointer_to(results.ctypes.data, results)
    pitch = results.shape[1]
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
            start = source + y_starts[y] * stride
            weights = y_weights[y, : y_counts[y]]
            if out.itemsize == 1 and bounds[0] == 0:  # uint8
                seen = max(y_starts[y - 1] + y_counts[y - 1] - y_starts[y], 0) if y else 0
                _weigh_byte_rows(start, stride, seen, pairs, weights, lines[y - top], width * channels)
            else:
                _weigh_rows(start, stride, out, weights, lines[y - top], width * channels)
        _weigh_columns(lines, channels, x_starts, x_counts, x_weights, results)
        for y in range(top, bottom):
            values = pointer_to(results[y - top].ctypes.data, results)
            store_rounded(values, pointer_to(out[y].ctypes.data, out), length, bounds, out)


_RESAMPLE = RowKernel(_resample_rows)
