"""The one kernel that moves pixels. It copies bytes, so it serves every dtype and layout."""

from math import prod

import numpy as np
from numba import prange

from cropctl.geometry.view import View
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, body, helper
from cropctl.kernels.memory import address_of, copy_bytes, pointer_to
from cropctl.raster import Array, DType

LARGEST_PIXEL = 64  # bytes; a longer last axis is better copied as a row
SHORTEST_COPY = 16  # pixels; a shorter stretch is not worth a call of memcpy
COPY, LOOK_UP = 0, 1  # kinds of run; a negative kind is a fill, as in a view's table

_BYTES = np.empty(0, np.uint8)
_NO_FILLS = np.empty((0, 1, 0), np.uint8)


def gather(source: Array, view: View, dtype: DType | None = None, out: Array | None = None) -> Array:
    """The pixels that `view` reads from `source`, converted to `dtype` in the same pass.

    The view's fills have the result's dtype. `out`, if given, is C-contiguous.
    """
    dtype = source.dtype if dtype is None else dtype
    if out is None:
        out = np.empty(view.shape, dtype)
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (view.shape, dtype, True)
    if out.size == 0:
        return out
    if dtype != source.dtype and not (_numba_has(source.dtype) and _numba_has(dtype)):
        source = source.astype(dtype)

    lowest, tables = zip(
        *(axis.byte_offsets(source.shape, source.strides) for axis in view.axes), strict=True
    )
    elements = 1  # in a pixel: the last axis, where it is short and contiguous
    if len(tables) > 1 and view.axes[-1].is_slice and view.shape[-1] * source.itemsize <= LARGEST_PIXEL:
        step = source.strides[view.axes[-1].sources[0]]
        if step == source.itemsize or view.shape[-1] == 1:
            elements, tables = view.shape[-1], tables[:-1]
    row_axes = len(tables) - 1
    while row_axes > 1 and prod(view.shape[row_axes : len(tables)]) < SHORTEST_COPY:
        row_axes -= 1
    rows, columns = _flatten(tables[:row_axes]), _flatten(tables[row_axes:])

    converts = dtype != source.dtype
    if not converts:
        variant, elements, likes = "bytes", elements * dtype.itemsize, (_BYTES, _BYTES)
    else:
        variant, likes = f"{source.dtype}_{dtype}", (np.empty(0, source.dtype), np.empty(0, dtype))
    start = address_of(source) + sum(lowest)
    fills = _fill_rows(view, row_axes, dtype)
    rows_a_channel = prod(view.shape[view.channel_axis + 1 : row_axes])
    arguments = (start, rows, columns, elements, fills, rows_a_channel, address_of(out), converts, *likes)
    _GATHER(variant, len(rows), out.nbytes, *arguments)
    return out


def _numba_has(dtype: DType) -> bool:
    return dtype.isnative and dtype != np.float16


def _flatten(tables: tuple[Indices, ...]) -> Indices:
    """Several axes as one. The lowest negative entry is the latest fill, which wins."""
    flat = tables[0] if tables else np.zeros(1, np.int64)
    for table in tables[1:]:
        latest = np.minimum.outer(flat, table)
        flat = np.where(latest < 0, latest, np.add.outer(flat, table)).ravel()
    return flat


def _fill_rows(view: View, row_axes: int, dtype: DType) -> Array:
    """A whole output row of each fill, as bytes: one a channel, where a row lies in one channel."""
    if not view.fills:
        return _NO_FILLS
    channel_axis = view.channel_axis
    planes = view.shape[channel_axis] if channel_axis < row_axes else 1
    rows = np.empty((len(view.fills), planes, *view.shape[row_axes:]), dtype)
    later_axes = rows.ndim - 2 if channel_axis < row_axes else len(view.shape) - 1 - channel_axis
    for row, fill in zip(rows, view.fills, strict=True):
        row[...] = fill.reshape(-1, *[1] * later_axes)
    return rows.reshape(len(view.fills), planes, -1).view(np.uint8)


@helper
def _find_runs(columns: Indices, pixel: int) -> Indices:
    """Splits a row into runs of one kind, as (stop, kind)."""
    runs = np.empty((len(columns), 2), np.int64)
    count = start = 0
    while start < len(columns):
        first, stop = columns[start], start + 1
        step = 0 if first < 0 else pixel
        while stop < len(columns) and columns[stop] == first + (stop - start) * step:
            stop += 1
        kind = first if first < 0 else COPY if stop - start >= SHORTEST_COPY else LOOK_UP
        if not (kind == LOOK_UP and count and runs[count - 1, 1] == LOOK_UP):
            count += 1
        runs[count - 1, 0], runs[count - 1, 1] = stop, kind
        start = stop
    return runs[:count]


@helper
def _copy_pixels(target: int, source: int, offsets: Indices, pixel: int) -> None:
    for i in range(len(offsets)):
        copy_bytes(target + i * pixel, source + offsets[i], pixel)


@helper
def _look_up(target: int, source: int, offsets: Indices, pixel: int) -> None:
    # A constant size turns each memcpy into a move or two.
    if pixel == 1:
        _copy_pixels(target, source, offsets, 1)
    elif pixel == 2:
        _copy_pixels(target, source, offsets, 2)
    elif pixel == 3:
        _copy_pixels(target, source, offsets, 3)
    elif pixel == 4:
        _copy_pixels(target, source, offsets, 4)
    elif pixel == 6:
        _copy_pixels(target, source, offsets, 6)
    elif pixel == 8:
        _copy_pixels(target, source, offsets, 8)
    elif pixel == 12:
        _copy_pixels(target, source, offsets, 12)
    else:
        _copy_pixels(target, source, offsets, pixel)


@helper
def _convert(target: int, source: int, count: int, source_like: Array, out_like: Array) -> None:
    written, read = pointer_to(target, out_like), pointer_to(source, source_like)
    for i in range(count):
        written[i] = read[i]


@body
def _gather_rows(
    first: int, stop: int, source: int, rows: Indices, columns: Indices, elements: int,
    fills: Array, rows_a_channel: int, out: int, converts: bool, source_like: Array, out_like: Array,
) -> None:  # fmt: skip
    pixel = elements * out_like.itemsize
    runs = _find_runs(columns, elements * source_like.itemsize)
    for y in range(first, stop):
        row, start = source + rows[y], 0
        for run in range(len(runs)):
            end, kind = runs[run, 0], runs[run, 1]
            target, count = out + (y * len(columns) + start) * pixel, end - start
            fill = min(rows[y], kind)
            if fill < 0:
                filled = fills[-fill - 1, y // rows_a_channel % fills.shape[1]]
                copy_bytes(target, filled.ctypes.data + start * pixel, count * pixel)
            elif converts and kind == COPY:
                _convert(target, row + columns[start], count * elements, source_like, out_like)
            elif converts:
                for i in range(count):
                    _convert(target + i * pixel, row + columns[start + i], elements, source_like, out_like)
            elif kind == COPY:
                copy_bytes(target, row + columns[start], count * pixel)
            else:
                _look_up(target, row, columns[start:end], pixel)
            start = end


def _gather_spread(
    chunks: int, count: int, source: int, rows: Indices, columns: Indices, elements: int,
    fills: Array, rows_a_channel: int, out: int, converts: bool, source_like: Array, out_like: Array,
) -> None:  # fmt: skip
    for chunk in prange(chunks):
        first, stop = np.int64(chunk) * count // chunks, (np.int64(chunk) + 1) * count // chunks
        _gather_rows(
            first, stop, source, rows, columns, elements,
            fills, rows_a_channel, out, converts, source_like, out_like,
        )  # fmt: skip


_GATHER = RowKernel(_gather_rows, _gather_spread)
