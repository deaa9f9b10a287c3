"""Raw memory and SIMD for kernels.

Kernels take a caller's pixels by address, so that read-only, strided and sliced arrays all share one
compiled signature. Nothing here checks bounds.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from cropctl.core.types import Array


def address_of(array: Array) -> int:
    return array.ctypes.data


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """`memcpy` between addresses. A constant count compiles to plain moves."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def same_bytes(_: Any, first: Any, second: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.int32_t, [cgutils.voidptr_t, cgutils.voidptr_t, cgutils.intp_t])
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2]]
        order = builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "memcmp"), [*pointers, values[2]]
        )
        return builder.icmp_signed("==", order, cgutils.int32_t(0))

    return types.boolean(types.int64, types.int64, types.int64), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Asks for a cache line ahead of its use. Any address will do: it cannot fault."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read, second_level, data = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), read, second_level, data])

    return types.void(types.int64), build


@intrinsic
def pointer_to(_: Any, address: Any, like: Any) -> Any:
    """A pointer, which can be indexed, to elements of the array `like`'s type."""
    pointer = types.CPointer(like.dtype)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64, like), build


def _mask(picks: Sequence[int]) -> Any:
    return ir.Constant(ir.VectorType(cgutils.int32_t, len(picks)), list(picks))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, count), None), value, cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, _mask([0] * count))


def pixel_shuffle(order: Sequence[int]) -> Any:
    """An intrinsic that reads two equal stretches of pixels, and writes those that `order` picks.

    A pixel is one byte or three. With that and the order fixed, LLVM can choose the processor's own shuffles.
    """

    def emit(builder: Any, target: Any, sources: Any, pixel: int) -> None:
        stretch = ir.VectorType(cgutils.int8_t, (max(order) // 2 + 1) * pixel)
        halves = [builder.load(builder.inttoptr(at, stretch.as_pointer()), align=1) for at in sources]
        picked = builder.shuffle_vector(
            *halves, _mask([i * pixel + byte for i in order for byte in range(pixel)])
        )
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
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


@intrinsic(prefer_literal=True)
def zero_lanes(_: Any, like: Any, count: Any) -> Any:
    """`count` zeros of the array `like`'s type. The count must be a constant."""
    lanes = Lanes(like.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(context.get_value_type(lanes), None)

    return lanes(like, count), build


@intrinsic
def add_weighted(_: Any, total: Any, pointer: Any, index: Any, weight: Any) -> Any:
    """`total + weight * pointer[index : index + lanes]`. Not fused, so every processor rounds alike."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = context.get_value_type(total)
        stored = ir.VectorType(context.get_data_type(pointer.dtype), total.count)
        start = builder.bitcast(builder.gep(values[1], [values[2]]), stored.as_pointer())
        loaded = builder.load(start, align=1)
        if isinstance(pointer.dtype, types.Integer):
            loaded = (builder.sitofp if pointer.dtype.signed else builder.uitofp)(loaded, floats)
        return builder.fadd(values[0], builder.fmul(loaded, _repeated(builder, values[3], total.count)))

    return total(total, pointer, types.int64, total.dtype), build


@intrinsic
def add_weighted_bytes(_: Any, total: Any, first: Any, second: Any, weights: Any) -> Any:
    """Adds to int32 lanes the bytes at two addresses, times the two int16 that one int32 holds.

    This is the form that LLVM turns into one multiply-and-add of pairs.
    """
    count = total.count

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored, wide = ir.VectorType(cgutils.int8_t, count), ir.VectorType(cgutils.int32_t, 2 * count)
        rows = [builder.load(builder.inttoptr(at, stored.as_pointer()), align=1) for at in values[1:3]]
        woven = builder.shuffle_vector(*rows, _mask([i // 2 + i % 2 * count for i in range(2 * count)]))
        pairs = builder.bitcast(
            _repeated(builder, values[3], count), ir.VectorType(ir.IntType(16), 2 * count)
        )
        terms = builder.mul(builder.zext(woven, wide), builder.sext(pairs, wide))
        even, odd = (builder.shuffle_vector(terms, terms, _mask(range(i, 2 * count, 2))) for i in (0, 1))
        return builder.add(values[0], builder.add(even, odd))

    return total(total, types.int64, types.int64, types.int32), build


@intrinsic
def scaled_to_float(_: Any, whole: Any, factor: Any) -> Any:
    lanes = Lanes(factor, whole.count)

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = builder.sitofp(values[0], context.get_value_type(lanes))
        return builder.fmul(floats, _repeated(builder, values[1], whole.count))

    return lanes(whole, factor), build


@intrinsic
def store_lanes(_: Any, pointer: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.gep(values[0], [values[1]])
        builder.store(values[2], builder.bitcast(start, values[2].type.as_pointer()), align=1)

    return types.void(pointer, types.int64, lanes), build
