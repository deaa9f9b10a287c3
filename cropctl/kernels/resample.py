"""Separable resizing, four output rows at a time.

The vertical pass comes first, because it runs along whole rows and so fills the widest registers. The
horizontal pass then keeps a pixel's channels in one register, and four rows in flight.
"""

import numpy as np
from numba import prange

from cropctl.dtypes import computable, limits
from cropctl.geometry.filters import Taps
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, body, helper
from cropctl.kernels.memory import add_weighted, address_of, pointer_to, store_lanes, zero_lanes
from cropctl.raster import Array

ROW_LANES = 32
PIXEL_LANES = 4


def resample(source: Array, rows: Taps, columns: Taps) -> Array:
    """Resizes an (H, W, C) array. A crop of a larger array is read in place."""
    height, width, channels = source.shape
    for taps, n in ((rows, height), (columns, width)):
        if (taps.starts + taps.counts).max() > n:
            raise IndexError(f"taps reach past an axis of {n}")
    dtype, work = source.dtype, computable(source.dtype)
    if work != dtype or not source[0].flags.c_contiguous:
        source = np.ascontiguousarray(source, work)
    exact = np.float32 if work.itemsize <= 2 or work == np.float32 else np.float64
    out = np.empty((len(rows.starts), len(columns.starts), channels), work)
    _RESAMPLE(
        work.name, len(out), max(source.nbytes, out.nbytes),
        address_of(source), source.strides[0], width,
        rows.starts, rows.counts, rows.weights.astype(exact),
        columns.starts, columns.counts, columns.weights.astype(exact),
        np.array(limits(dtype), exact), out,
    )  # fmt: skip
    return out.astype(dtype, copy=False)


@helper
def _weigh_rows(source: int, stride: int, like: Array, weights: Array, line: Array, length: int) -> None:
    if length < ROW_LANES:
        line[:length] = 0
        for tap in range(len(weights)):
            for i in range(length):
                line[i] += weights[tap] * pointer_to(source + tap * stride, like)[i]
        return
    target = pointer_to(line.ctypes.data, line)
    for start in range(0, length, ROW_LANES):
        at = min(start, length - ROW_LANES)  # the last lanes overlap, so as not to read past the row
        total = zero_lanes(line, ROW_LANES)
        for tap in range(len(weights)):
            total = add_weighted(total, pointer_to(source + tap * stride, like), at, weights[tap])
        store_lanes(target, at, total)


@helper
def _weigh_columns(
    lines: Array, channels: int, starts: Indices, counts: Indices, weights: Array, results: Array
) -> None:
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


@helper
def _finish(values: Array, bounds: Array, out: Array) -> None:
    low, high = bounds[0], bounds[1]
    if high == np.inf:
        for i in range(len(out)):
            out[i] = values[i]
    elif out.itemsize <= 2:
        for i in range(len(out)):
            out[i] = np.int32(np.rint(min(max(values[i], low), high)))  # by int32, which vectorises
    else:
        for i in range(len(out)):
            out[i] = np.rint(min(max(values[i], low), high))


@body
def _resample_rows(
    first: int, stop: int, source: int, stride: int, width: int,
    y_starts: Indices, y_counts: Indices, y_weights: Array,
    x_starts: Indices, x_counts: Indices, x_weights: Array, bounds: Array, out: Array,
) -> None:  # fmt: skip
    channels = out.shape[2]
    out_rows = out.reshape(len(out), -1)
    lines = np.zeros((4, width * channels + PIXEL_LANES), bounds.dtype)
    results = np.empty((4, out_rows.shape[1] + PIXEL_LANES), bounds.dtype)
    for top in range(first, stop, 4):
        bottom = min(top + 4, stop)
        for y in range(top, bottom):
            start, weights = source + y_starts[y] * stride, y_weights[y, : y_counts[y]]
            _weigh_rows(start, stride, out, weights, lines[y - top], width * channels)
        _weigh_columns(lines, channels, x_starts, x_counts, x_weights, results)
        for y in range(top, bottom):
            _finish(results[y - top], bounds, out_rows[y])


def _resample_spread(
    chunks: int, count: int, source: int, stride: int, width: int,
    y_starts: Indices, y_counts: Indices, y_weights: Array,
    x_starts: Indices, x_counts: Indices, x_weights: Array, bounds: Array, out: Array,
) -> None:  # fmt: skip
    for chunk in prange(chunks):
        first, stop = np.int64(chunk) * count // chunks, (np.int64(chunk) + 1) * count // chunks
        _resample_rows(
            first, stop, source, stride, width,
            y_starts, y_counts, y_weights, x_starts, x_counts, x_weights, bounds, out,
        )  # fmt: skip


_RESAMPLE = RowKernel(_resample_rows, _resample_spread)
