"""PNG's row filters, which store each byte as its difference from a prediction, and their inverses."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper
from cropctl.kernels.memory import address_of, copy_bytes, pointer_to

NONE, SUB, UP, AVERAGE, PAETH = range(5)

_LANES = 8  # the bytes of the widest pixel, 16-bit RGBA


def filter_rows(pixels: Array, rows: Array, kind: int) -> Array:
    """Filters the listed rows. Each row of the result is the filter's number, then the filtered bytes.

    `kind` is NONE, UP or PAETH. The bytes within a row of `pixels` must be adjacent.
    """
    _, width, channels = pixels.shape
    pixel_bytes = channels * pixels.itemsize
    filtered = np.empty((len(rows), 1 + width * pixel_bytes), np.uint8)
    zeros = np.zeros(width * pixel_bytes, np.uint8)  # the row above the first
    _filter("bytes", address_of(pixels), pixels.strides[0], pixel_bytes, rows, kind, zeros, filtered)
    return filtered


def unfilter_rows(filtered: bytes, height: int, pixel_bytes: int) -> Array:
    """Undoes the filters of a whole image. The result's shape is (height, bytes in a row)."""
    rows = np.empty((height, len(filtered) // height - 1), np.uint8)
    zeros = np.zeros(rows.shape[1], np.uint8)
    source = address_of(np.frombuffer(filtered, np.uint8))
    if not _unfilter("bytes", source, pixel_bytes, zeros, rows):
        raise ValueError("a row has an unknown filter")
    return rows


@helper
def _distance(a: Any, b: Any) -> Any:
    return np.uint8(max(a, b) - min(a, b))


@helper
def _paeth(left: Any, above: Any, corner: Any) -> Any:
    """Returns the neighbour nearest to `left + above - corner`. It stays in bytes, so many fit a register."""
    to_left = _distance(above, corner)
    to_above = _distance(left, corner)
    # The corner can win only from between the other two.
    to_corner = _distance(to_left, to_above) if (left < corner) != (above < corner) else np.uint8(255)
    side = left if to_left <= to_above else above
    return side if min(to_left, to_above) <= to_corner else corner


@helper
def _predict(kind: int, left: Any, above: Any, corner: Any) -> Any:
    if kind == SUB:
        return left
    if kind == AVERAGE:
        return np.uint8((left + above) >> 1)
    return _paeth(left, above, corner)


@helper
def _address(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@intrinsic(prefer_literal=True)
def _restore_pixels(
    _: Any, kind: Any, target: Any, source: Any, previous: Any, count: Any, pixel: Any
) -> Any:
    """Unfilters the first `count` bytes of a row, a pixel at a time. `kind` must be a constant.

    Each pixel depends on the one to its left, so LLVM cannot vectorise the row, and it turns Paeth's choices
    into branches that mispredict on photos. Here each byte of a pixel is a SIMD lane instead. The spare lanes
    are overwritten by the next pixel.
    """
    narrow = ir.VectorType(ir.IntType(8), _LANES)
    wide = ir.VectorType(ir.IntType(16), _LANES)

    def lanes(value: int) -> Any:
        return ir.Constant(wide, [value] * _LANES)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, target, source, previous, count, pixel = values

        def exceeds(x: Any, y: Any) -> Any:
            return builder.icmp_signed(">", x, y)

        def ordered(x: Any, y: Any) -> tuple[Any, Any]:
            return builder.select(exceeds(x, y), y, x), builder.select(exceeds(x, y), x, y)

        def add_bytes(x: Any, y: Any) -> Any:
            halves = ir.VectorType(ir.IntType(8), 2 * _LANES)  # so that no carry needs masking away
            return builder.bitcast(builder.add(builder.bitcast(x, halves), builder.bitcast(y, halves)), wide)

        def pointer_into(row: Any, offset: Any) -> Any:
            return builder.inttoptr(builder.add(row, offset), narrow.as_pointer())

        def load_wide(pointer: Any) -> Any:
            return builder.zext(builder.load(pointer, align=1), wide)

        def predict(left: Any, above: Any, corner: Any) -> Any:
            if kind.literal_value == SUB:
                return left
            if kind.literal_value == AVERAGE:
                return builder.lshr(builder.add(left, above), lanes(1))
            # Paeth picks `left`, unless it lies between `above` and 3 * corner - 2 * above. There the choice
            # turns at (3 * corner - above) / 2, and `above` wins a tie. No limit has to wait for `left`.
            doubled_turn = builder.sub(builder.mul(corner, lanes(3)), above)
            start, end = ordered(above, builder.sub(doubled_turn, above))
            tie = builder.zext(exceeds(above, corner), wide)
            turn = builder.ashr(builder.sub(doubled_turn, tie), lanes(1))
            low, high = ordered(above, corner)
            between = builder.and_(exceeds(left, start), exceeds(end, left))
            return builder.select(between, builder.select(exceeds(left, turn), high, low), left)

        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            before = builder.block
            loop = builder.append_basic_block()
            after = builder.append_basic_block()
            builder.branch(loop)
            builder.position_at_end(loop)
            offset = builder.phi(count.type)
            left = builder.phi(wide)
            corner = builder.phi(wide)
            out = pointer_into(target, offset)
            difference = load_wide(pointer_into(source, offset))
            above = load_wide(pointer_into(previous, offset))
            restored = add_bytes(difference, predict(left, above, corner))
            builder.store(builder.trunc(restored, narrow), out, align=1)
            onward = builder.add(offset, pixel)
            for variable, following in ((offset, onward), (left, restored), (corner, above)):
                variable.add_incoming(variable.type(None), before)  # each starts at zero
                variable.add_incoming(following, loop)
            builder.cbranch(builder.icmp_signed("<", onward, count), loop, after)
            builder.position_at_end(after)

    return types.void(kind, *[types.int64] * 5), build


@Kernel
def _filter(
    source: int, stride: int, pixel: int, rows: Array, kind: int, zeros: Array, filtered: Array
) -> None:
    count = len(zeros)
    for index, y in enumerate(rows):
        filtered[index, 0] = kind
        start = source + y * stride
        target = _address(filtered) + index * (count + 1) + 1
        previous = start - stride if y else _address(zeros)
        row = pointer_to(start, zeros)
        out = pointer_to(target, zeros)
        above = pointer_to(previous, zeros)
        if kind == NONE:
            copy_bytes(target, start, count)
            continue
        up_bytes = count if kind == UP else pixel  # with nothing on the left, Paeth is Up
        for i in range(up_bytes):
            out[i] = row[i] - above[i]
        if kind == PAETH:
            for i in range(count - pixel):
                out[pixel + i] = row[pixel + i] - _paeth(row[i], above[pixel + i], above[i])


@Kernel
def _unfilter(source: int, pixel: int, zeros: Array, rows: Array) -> bool:
    count = rows.shape[1]
    for y in range(len(rows)):
        start = source + y * (count + 1) + 1
        target = _address(rows) + y * count
        previous = target - count if y else _address(zeros)
        row = pointer_to(start, rows)
        out = pointer_to(target, rows)
        above = pointer_to(previous, rows)
        kind = row[-1]
        if kind == NONE:
            copy_bytes(target, start, count)
        elif kind == UP:
            for i in range(count):
                out[i] = row[i] + above[i]
        elif kind > PAETH:
            return False
        else:
            done = max(count - _LANES + pixel, 0) // pixel * pixel  # so that no lane leaves the row
            if kind == SUB:
                _restore_pixels(SUB, target, start, previous, done, pixel)
            elif kind == AVERAGE:
                _restore_pixels(AVERAGE, target, start, previous, done, pixel)
            else:
                _restore_pixels(PAETH, target, start, previous, done, pixel)
            for i in range(done, pixel):
                out[i] = row[i] + _predict(kind, np.uint8(0), above[i], np.uint8(0))
            for i in range(max(done, pixel), count):
                out[i] = row[i] + _predict(kind, out[i - pixel], above[i], above[i - pixel])
    return True
