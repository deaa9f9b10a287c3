"""What kernels share: raw memory access and SIMD, through `numba.extending`, and loops along one row.

Kernels take a caller's pixels by address, so that read-only, strided and sliced arrays all share one compiled
signature. Nothing here checks bounds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from cropctl.core.types import Array
from cropctl.kernels.compiling import helper

CACHE_LINE = 64  # bytes

_BYTE = ir.IntType(8)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_POINTER = _BYTE.as_pointer()

## Addresses


def address_of(array: Array) -> int:
    return array.ctypes.data


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Emits a call to a function of LLVM's or of the C library."""
    function = builder.module.globals.get(name)
    if function is None:
        function_type = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = ir.Function(builder.module, function_type, name)
    return builder.call(function, arguments)


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copies between addresses, by `memcpy`. A constant count compiles to plain moves."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [builder.inttoptr(address, _POINTER) for address in values[:2]]
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [_POINTER, _POINTER, _INT64])
        builder.call(memcpy, [*pointers, values[2], ir.IntType(1)(0)])  # not volatile

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def same_bytes(_: Any, first: Any, second: Any, count: Any) -> Any:
    """Returns whether the `count` bytes at two addresses are equal."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = [builder.inttoptr(address, _POINTER) for address in values[:2]]
        order = _call(builder, "memcmp", _INT32, *pointers, values[2])
        return builder.icmp_signed("==", order, _INT32(0))

    return types.boolean(types.int64, types.int64, types.int64), build


@intrinsic
def word_at(_: Any, address: Any) -> Any:
    """Loads the eight bytes at any address, the first one lowest."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _INT64.as_pointer()), align=1)

    return types.uint64(types.int64), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Asks for a cache line ahead of its use. Any address will do: it cannot fault."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], _POINTER)
        read = _INT32(0)
        second_level = _INT32(2)
        data = _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, second_level, data)

    return types.void(types.int64), build


@intrinsic
def pointer_to(_: Any, address: Any, like: Any) -> Any:
    """Turns an address into a pointer that can be indexed, with the dtype of the array `like`."""
    pointer = types.CPointer(like.dtype)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64, like), build


## SIMD


def _mask(picks: Sequence[int]) -> Any:
    """Returns the mask of a shuffle that picks these lanes."""
    return ir.Constant(ir.VectorType(_INT32, len(picks)), list(picks))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    """Emits a vector that has the value in each of `count` lanes."""
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, count), None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _mask([0] * count))


def pixel_shuffle(order: Sequence[int]) -> Any:
    """Makes an intrinsic that reads two equal stretches of pixels, and writes those that `order` picks.

    A pixel must be one byte or three. With its size and the order fixed, LLVM can use the processor's own
    shuffles.
    """

    def emit(builder: Any, target: Any, sources: Any, pixel: int) -> None:
        stretch = ir.VectorType(_BYTE, (max(order) // 2 + 1) * pixel)
        halves = [builder.load(builder.inttoptr(at, stretch.as_pointer()), align=1) for at in sources]
        byte_order: list[int] = []
        for index in order:
            byte_order += range(index * pixel, (index + 1) * pixel)
        picked = builder.shuffle_vector(*halves, _mask(byte_order))
        builder.store(picked, builder.inttoptr(target, picked.type.as_pointer()), align=1)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, *sources, pixel = values
        with builder.if_else(builder.icmp_signed("==", pixel, pixel.type(1))) as (one, three):
            with one:
                emit(builder, target, sources, 1)
            with three:
                emit(builder, target, sources, 3)

    def shuffle(_: Any, target: Any, first: Any, second: Any, pixel: Any) -> Any:
        return types.void(types.int64, types.int64, types.int64, types.int64), build

    return intrinsic(shuffle)


class Lanes(types.Type):
    """Several numbers in SIMD registers. LLVM maps them to whatever the processor has."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = {types.int32: _INT32, types.float32: ir.FloatType(), types.float64: ir.DoubleType()}
        super().__init__(manager, lanes, ir.VectorType(element[lanes.dtype], lanes.count))


@intrinsic(prefer_literal=True)
def zero_lanes(_: Any, like: Any, count: Any) -> Any:
    """Returns `count` lanes of zero, in the dtype of the array `like`. The count must be a constant."""
    lanes = Lanes(like.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(context.get_value_type(lanes), None)

    return lanes(like, count), build


@intrinsic
def add_weighted(_: Any, total: Any, pointer: Any, index: Any, weight: Any) -> Any:
    """Returns `total + weight * pointer[index : index + lanes]`.

    The multiplication and the addition are not fused, so that every processor rounds alike.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = context.get_value_type(total)
        stored = ir.VectorType(context.get_value_type(pointer.dtype), total.count)
        start = builder.bitcast(builder.gep(values[1], [values[2]]), stored.as_pointer())
        loaded = builder.load(start, align=1)
        if isinstance(pointer.dtype, types.Integer):
            to_floats = builder.sitofp if pointer.dtype.signed else builder.uitofp
            loaded = to_floats(loaded, floats)
        weighted = builder.fmul(loaded, _repeated(builder, values[3], total.count))
        return builder.fadd(values[0], weighted)

    return total(total, pointer, types.int64, total.dtype), build


@intrinsic
def add_weighted_bytes(_: Any, total: Any, first: Any, second: Any, weights: Any) -> Any:
    """Returns `total` plus the weighted bytes of two rows, at the addresses `first` and `second`.

    `weights` is an int32 that holds each row's weight as an int16. LLVM turns this form into one instruction.
    """
    count = total.count

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(_BYTE, count)
        wide = ir.VectorType(_INT32, 2 * count)
        rows = [builder.load(builder.inttoptr(at, stored.as_pointer()), align=1) for at in values[1:3]]
        woven = builder.shuffle_vector(*rows, _mask([i // 2 + i % 2 * count for i in range(2 * count)]))
        halves = ir.VectorType(ir.IntType(16), 2 * count)
        pairs = builder.bitcast(_repeated(builder, values[3], count), halves)
        terms = builder.mul(builder.zext(woven, wide), builder.sext(pairs, wide))
        even = builder.shuffle_vector(terms, terms, _mask(range(0, 2 * count, 2)))
        odd = builder.shuffle_vector(terms, terms, _mask(range(1, 2 * count, 2)))
        return builder.add(values[0], builder.add(even, odd))

    return total(total, types.int64, types.int64, types.int32), build


@intrinsic
def scaled_to_float(_: Any, whole: Any, factor: Any) -> Any:
    """Converts integer lanes to floats, and multiplies them by `factor`."""
    lanes = Lanes(factor, whole.count)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = builder.sitofp(values[0], context.get_value_type(lanes))
        return builder.fmul(floats, _repeated(builder, values[1], whole.count))

    return lanes(whole, factor), build


@intrinsic
def store_lanes(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    """Stores the lanes at `pointer[index]` and onward."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.gep(values[0], [values[1]])
        builder.store(values[2], builder.bitcast(start, values[2].type.as_pointer()), align=1)

    return types.void(pointer, types.int64, lanes), build


## Loops along one row


@helper
def fetch(source: int, size: int) -> None:
    """Asks the processor to bring `size` bytes into its cache."""
    for at in range(0, size, CACHE_LINE):
        prefetch(source + at)


@helper
def copy_ahead(target: int, source: int, size: int, ahead: int) -> None:
    """Copies bytes, and prefetches those that lie `ahead` of them, which are usually the next row's.

    The processor does not foresee the jump to the next row by itself.
    """
    lines = size // CACHE_LINE * CACHE_LINE
    for at in range(0, lines, CACHE_LINE):
        prefetch(source + ahead + at)
        prefetch(target + at + 32 * CACHE_LINE)
        copy_bytes(target + at, source + at, CACHE_LINE)
    prefetch(source + ahead + lines)
    copy_bytes(target + lines, source + lines, size - lines)


@helper
def store_rounded(values: Any, target: Any, length: int, bounds: Array, like: Array) -> None:
    """Stores floats in the dtype of `like`. If `bounds` are finite, they are clipped and rounded first."""
    low, high = bounds[0], bounds[1]
    if high == np.inf:
        for i in range(length):
            target[i] = values[i]
    elif like.itemsize <= 2:
        for i in range(length):
            target[i] = np.int32(np.rint(min(max(values[i], low), high)))  # by int32, which vectorises
    else:
        for i in range(length):
            target[i] = np.rint(min(max(values[i], low), high))
