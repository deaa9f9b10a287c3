"""Copies the pixels that a view selects. It moves bytes, so one kernel serves every dtype and layout.

The view becomes two tables of byte offsets, one for rows and one for columns. The columns are split into
runs, each of which is copied in the fastest way that its pattern allows.
"""

from math import prod

import numpy as np

from cropctl.core.types import Array, DType
from cropctl.geometry.view import View
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, helper, subroutine
from cropctl.kernels.memory import address_of, copy_ahead, copy_bytes, pixel_shuffle, pointer_to, prefetch

LARGEST_PIXEL = 64  # bytes; a longer last axis is better copied as a row
SHORTEST_RUN = 16  # pixels; a shorter stretch is not worth a call of memcpy
WIDEST_MOVE = 16  # bytes
BLOCK = 64  # pixels each way that a transpose turns at once, within the first-level cache

# Kinds of run: any order, in order, backwards, every second pixel, and two stretches interleaved.
# A negative kind is a fill, as in a view's table.
LOOK_UP, COPY, REVERSED, ALTERNATE, WOVEN = range(5)

SHUFFLED = 32  # pixels in one shuffle; only those of one byte or three gain from shuffling
_reverse = pixel_shuffle(range(SHUFFLED)[::-1])
_alternate = pixel_shuffle(range(0, 2 * SHUFFLED, 2))
_weave = pixel_shuffle([i // 2 + i % 2 * SHUFFLED // 2 for i in range(SHUFFLED)])

_NO_FILLS = np.empty((0, 1, 0), np.uint8)


def gather(source: Array, view: View, dtype: DType | None = None, out: Array | None = None) -> Array:
    """Returns the pixels that `view` reads from `source`, converted to `dtype` in the same pass.

    The view's fills must have the result's dtype. `out`, if given, must be C-contiguous.
    """
    if dtype is None:
        dtype = source.dtype
    if out is None:
        out = np.empty(view.shape, dtype)
    assert (out.shape, out.dtype, out.flags.c_contiguous) == (view.shape, dtype, True)
    if out.size == 0:
        return out
    if dtype != source.dtype and not (_numba_has(source.dtype) and _numba_has(dtype)):
        source = source.astype(dtype)

    address = address_of(source)
    lowest_address = address  # of those that are read. The tables' offsets count from it
    tables = []
    for axis in view.axes:
        lowest_offset, table = axis.byte_offsets(source.shape, source.strides)
        lowest_address += lowest_offset
        tables.append(table)
    elements = 1  # in a pixel; a short and contiguous last axis is moved as one pixel
    if len(tables) > 1 and view.axes[-1].is_slice and view.shape[-1] * source.itemsize <= LARGEST_PIXEL:
        step = source.strides[view.axes[-1].sources[0]]
        if step == source.itemsize or view.shape[-1] == 1:
            elements = view.shape[-1]
            tables.pop()
    row_axes = len(tables) - 1
    while row_axes > 1 and prod(view.shape[row_axes : len(tables)]) < SHORTEST_RUN:
        row_axes -= 1
    rows = _flatten(tables[:row_axes])
    columns = _flatten(tables[row_axes:])

    fills = _fill_rows(view, row_axes, dtype)
    rows_per_channel = prod(view.shape[view.channel_axis + 1 : row_axes])
    pixel = elements * source.itemsize
    arguments = (lowest_address, rows, columns, pixel, fills, rows_per_channel, address_of(out))
    if dtype == source.dtype:
        tops = np.arange(0, len(rows), BLOCK, dtype=np.int64)
        if row_axes > 1:  # in the source's order, so that tiles which share rows find them in the cache
            tops = tops[rows[::BLOCK].argsort(kind="stable")]
        _MOVE("bytes", len(tops), out.nbytes, *arguments, tops, address + _bytes_to_end(source))
    else:
        source_like = np.empty(0, source.dtype)
        out_like = np.empty(0, dtype)
        _WIDEN(f"{source.dtype}_{dtype}", len(rows), out.nbytes, *arguments, source_like, out_like)
    return out


def _bytes_to_end(array: Array) -> int:
    """Returns the distance from the array's first element to the end of its memory."""
    distance = array.itemsize
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride > 0:
            distance += (length - 1) * stride
    return distance


def _numba_has(dtype: DType) -> bool:
    return dtype.isnative and dtype != np.float16


def _flatten(tables: list[Indices]) -> Indices:
    """Merges several axes' offsets into one table. Where two name a fill, the later (more negative) wins."""
    if not tables:
        return np.zeros(1, np.int64)
    flat = tables[0]
    for table in tables[1:]:
        if len(flat) == 1 and flat[0] == 0:
            flat = table
            continue
        latest = np.minimum.outer(flat, table)
        flat = np.where(latest < 0, latest, np.add.outer(flat, table)).ravel()
    return flat


def _fill_rows(view: View, row_axes: int, dtype: DType) -> Array:
    """Returns a whole output row of each fill, as bytes. A channels-first view has one for each channel."""
    if not view.fills:
        return _NO_FILLS
    row_shape = view.shape[row_axes:]
    if view.channel_axis < row_axes:
        planes = view.shape[view.channel_axis]
        axes_after_channels = len(row_shape)
    else:
        planes = 1
        axes_after_channels = len(view.shape) - 1 - view.channel_axis
    rows = np.empty((len(view.fills), planes, *row_shape), dtype)
    for row, fill in zip(rows, view.fills, strict=True):
        row[...] = fill.reshape(-1, *[1] * axes_after_channels)
    return rows.reshape(len(view.fills), planes, -1).view(np.uint8)


@subroutine
def _stretch(columns: Indices, start: int, period: int, step: int) -> int:
    """Returns the end of the run from `start` in which each column is `step` past the one `period` before."""
    for i in range(start, len(columns)):
        if columns[i] < 0 or (i >= start + period and columns[i] != columns[i - period] + step):
            return i
    return len(columns)


@subroutine
def _find_runs(columns: Indices, pixel: int) -> Indices:
    """Splits a row into runs of one kind, as (start, stop, kind)."""
    runs = np.empty((len(columns), 3), np.int64)
    patterns = ((COPY, 1, pixel), (REVERSED, 1, -pixel), (ALTERNATE, 1, 2 * pixel), (WOVEN, 2, pixel))
    count = start = np.int64(0)
    while start < len(columns):
        kind = min(columns[start], LOOK_UP)
        stop = start + 1
        for pattern, period, step in patterns:
            end = _stretch(columns, start, period, step)
            if end - start >= SHORTEST_RUN and (pattern == COPY or pixel == 1 or pixel == 3):
                kind = pattern
                stop = end
                break
        # Neighbouring look-ups, or neighbours of one fill, join the run before them.
        if not (kind <= LOOK_UP and count and runs[count - 1, 2] == kind):
            runs[count, 0] = start
            runs[count, 2] = kind
            count += 1
        runs[count - 1, 1] = stop
        start = stop
    return runs[:count]


@helper
def _fill(target: int, fills: Array, fill: int, channel: int, at: int, count: int) -> None:
    row = (-fill - 1) * fills.shape[1] + channel % fills.shape[1]
    copy_bytes(target, fills.ctypes.data + row * fills.shape[2] + at, count)


@helper
def _move_each(target: int, source: int, offsets: Indices, pixel: int, width: int) -> None:
    for i in range(len(offsets)):
        copy_bytes(target + i * pixel, source + offsets[i], width)


@subroutine
def _look_up(target: int, source: int, offsets: Indices, pixel: int, may_overread: bool) -> None:
    """Copies pixels one by one from their offsets.

    A constant width turns each memcpy into one move. Bytes that spill past a pixel are overwritten by the
    next.
    """
    all_but_last = offsets[:-1]
    # np.int64, or Numba would compile the helper anew for each constant.
    if pixel == 1:
        _move_each(target, source, all_but_last, pixel, np.int64(1))
    elif pixel == 2:
        _move_each(target, source, all_but_last, pixel, np.int64(2))
    elif pixel == 4 or (pixel == 3 and may_overread):
        _move_each(target, source, all_but_last, pixel, np.int64(4))
    elif pixel > WIDEST_MOVE or not may_overread:
        _move_each(target, source, all_but_last, pixel, pixel)
    elif pixel <= 8:
        _move_each(target, source, all_but_last, pixel, np.int64(8))
    else:
        _move_each(target, source, all_but_last, pixel, np.int64(WIDEST_MOVE))
    copy_bytes(target + len(all_but_last) * pixel, source + offsets[-1], pixel)


@helper
def _shuffle(target: int, source: int, offsets: Indices, pixel: int, kind: int, ahead: int) -> int:
    """Moves the start of a run in SIMD registers, and returns how many pixels that was."""
    # One pixel is always left, because ALTERNATE reads the gap after each pixel that it takes.
    count = (len(offsets) - 1) // SHUFFLED * SHUFFLED
    whole = SHUFFLED * pixel
    half = SHUFFLED // 2 * pixel
    first = source + offsets[0]
    second = source + offsets[1]
    for at in range(0, count * pixel, whole):
        if kind == REVERSED:
            low = first + pixel - at - whole
            high = low + half
            _reverse(target + at, low, high, pixel)
        elif kind == ALTERNATE:
            low = first + 2 * at
            high = low + whole
            _alternate(target + at, low, high, pixel)
            prefetch(high + half + ahead)
            prefetch(low + half + ahead)
        else:
            low = first + (at >> 1)
            high = second + (at >> 1)
            _weave(target + at, low, high, pixel)
        prefetch(low + ahead)
        prefetch(high + ahead)
    return count


@helper
def _extent(offsets: Indices) -> tuple[int, int]:
    low = high = offsets[0]
    for offset in offsets:
        low = min(low, offset)
        high = max(high, offset)
    return low, high


@subroutine
def _transpose(target: int, pitch: int, source: int, rows: Indices, columns: Indices, pixel: int) -> None:
    """Copies a band of output rows that are neighbouring columns of the source, as after a rotation.

    It goes through a small buffer, so that both reading and writing use whole cache lines.
    """
    low, high = _extent(rows)
    buffer = np.empty(BLOCK * BLOCK * pixel + WIDEST_MOVE, np.uint8)
    offsets = np.empty(BLOCK, np.int64)
    for left in range(0, len(columns), BLOCK):
        count = min(len(columns) - left, BLOCK)
        for i in range(count):
            offsets[i] = i * BLOCK * pixel
            column = columns[left + i]
            ahead = columns[min(left + i + BLOCK, len(columns) - 1)] - column
            in_buffer = np.int64(buffer.ctypes.data) + offsets[i]
            copy_ahead(in_buffer, source + low + column, high - low + pixel, ahead)
        for y in range(len(rows)):
            row = np.int64(buffer.ctypes.data) + rows[y] - low
            _look_up(target + y * pitch + left * pixel, row, offsets[:count], pixel, np.bool_(True))


def _move_rows(
    first: int, stop: int, source: int, rows: Indices, columns: Indices, pixel: int,
    fills: Array, rows_per_channel: int, out: int, tops: Indices, source_end: int,
) -> None:  # fmt: skip
    """Copies bands of BLOCK rows. `first` and `stop` count bands, and `tops` holds each band's first row."""
    runs = _find_runs(columns, pixel)
    pitch = len(columns) * pixel
    reach = _extent(columns)[1] + WIDEST_MOVE
    for top in tops[first:stop]:
        band = rows[top : top + BLOCK]
        low, high = _extent(band)
        transposed = low >= 0 and 0 < high - low <= (len(band) - 1) * pixel
        for y in range(top, top + len(band)):
            row = source + rows[y]
            ahead = rows[min(y + 1, len(rows) - 1)] - rows[y]
            for run in range(len(runs)):
                start, end, kind = runs[run, 0], runs[run, 1], runs[run, 2]
                target = out + y * pitch + start * pixel
                size = (end - start) * pixel
                if rows[y] < 0 or kind < 0:
                    _fill(target, fills, min(rows[y], kind), y // rows_per_channel, start * pixel, size)
                elif kind == COPY:
                    copy_ahead(target, row + columns[start], size, ahead)
                elif transposed:
                    if y == top:
                        _transpose(target, pitch, source, band, columns[start:end], pixel)
                else:
                    done = 0
                    if kind != LOOK_UP:
                        done = _shuffle(target, row, columns[start:end], pixel, kind, ahead)
                    rest = columns[start + done : end]
                    _look_up(target + done * pixel, row, rest, pixel, row + reach <= source_end)


def _widen_rows(
    first: int, stop: int, source: int, rows: Indices, columns: Indices, pixel: int,
    fills: Array, rows_per_channel: int, out: int, source_like: Array, out_like: Array,
) -> None:  # fmt: skip
    """Copies rows and converts them, from the dtype of `source_like` to that of `out_like`."""
    runs = _find_runs(columns, pixel)
    elements = pixel // source_like.itemsize
    wide = elements * out_like.itemsize
    for y in range(first, stop):
        for run in range(len(runs)):
            start, end, kind = runs[run, 0], runs[run, 1], runs[run, 2]
            target = out + (y * len(columns) + start) * wide
            if rows[y] < 0 or kind < 0:
                size = (end - start) * wide
                _fill(target, fills, min(rows[y], kind), y // rows_per_channel, start * wide, size)
                continue
            together = end - start if kind == COPY else 1
            for x in range(start, end, together):
                written = pointer_to(target + (x - start) * wide, out_like)
                read = pointer_to(source + rows[y] + columns[x], source_like)
                for i in range(together * elements):
                    written[i] = read[i]


_MOVE = RowKernel(_move_rows)
_WIDEN = RowKernel(_widen_rows)
