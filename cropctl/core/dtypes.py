"""What a dtype can hold, and how values are converted to one."""

import math
from functools import cache
from typing import Any

import numpy as np

from cropctl.core.types import Array, DType
from cropctl.errors import ParameterError


def check_dtype(dtype: DType) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise ParameterError(
            f"dtype {dtype} is not a pixel type", "use bool, an integer type or float16 to 64"
        )


@cache
def limits(dtype: DType) -> tuple[float, float]:
    """Returns the floats between which a value can be converted to `dtype` without overflow."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    low, high = _integer_range(dtype)
    if float(high) != high:  # the highest 64-bit integers round up as floats
        return float(low), float(np.nextafter(float(high), 0))
    return float(low), float(high)


def _integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    info = np.iinfo(dtype)
    return info.min, info.max


def holds(dtype: DType, value: float) -> bool:
    """True if the dtype can store the value."""
    if dtype.kind != "f":
        low, high = _integer_range(dtype)
        return low <= value <= high and value == int(value)
    # By rounding: -3.4028235e38, a common NoData, lies just past the lowest float32.
    try:
        with np.errstate(over="ignore"):
            return math.isinf(value) == math.isinf(dtype.type(value))
    except OverflowError:
        return False


def black_and_white(dtype: DType) -> tuple[float, float]:
    """Returns the ends of an integer dtype's range, and for floats 0 and 1."""
    return (0.0, 1.0) if dtype.kind == "f" else limits(dtype)


def opaque(dtype: DType) -> int:
    """Returns the value of alpha where nothing shows through."""
    if dtype.kind in "fb":
        return 1
    return int(np.iinfo(dtype).max)


@cache
def computable(dtype: DType) -> DType:
    """Returns the dtype in which Numba can do arithmetic on `dtype`'s values."""
    stand_ins = {"bool": "uint8", "float16": "float32"}
    return np.dtype(stand_ins.get(dtype.name, dtype.name))


@cache
def precise_enough(dtype: DType) -> DType:
    """Returns the float type in which weighted sums of `dtype`'s values lose nothing that matters."""
    return np.result_type(dtype, np.float32)


def round_to(values: Array, dtype: DType) -> Array:
    """Converts to `dtype`. Integers are rounded to nearest and clipped, and NaN becomes 0."""
    if values.dtype.kind == "f" and dtype.kind != "f":
        needs_float64 = dtype.itemsize > 2 or values.itemsize > 4
        values = np.rint(values, dtype=np.float64 if needs_float64 else np.float32).clip(*limits(dtype))
        values = np.nan_to_num(values, copy=False)
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def fill_values(fill: Any, dtype: DType, channels: int) -> Array:
    """Returns a fill as an array of one value, or one a channel. Nothing is clipped or wrapped to fit."""
    if type(fill) is int and fill == 0:
        return np.zeros(1, dtype)
    items = np.atleast_1d(np.asarray(fill, dtype=object))  # object: exact for every 64-bit integer
    if items.ndim > 1 or len(items) not in (1, channels):
        raise ParameterError(f"fill {fill} must be one value, or one for each of the {channels} channels")
    values = []
    for item in items:
        value = item.item() if isinstance(item, np.generic) else item
        if not isinstance(value, int | float):
            raise ParameterError(f"fill {value!r} is not a number")
        if not holds(dtype, value):
            raise ParameterError(f"fill {value} does not fit in {dtype.name}", "choose a value that does")
        values.append(float(value) if dtype.kind == "f" else int(value))
    return np.array(values, dtype)
