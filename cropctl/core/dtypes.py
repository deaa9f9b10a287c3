"""What a dtype can hold."""

import math
from contextlib import suppress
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
    """The floats between which a value can be converted to `dtype` without overflow."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return 0.0, 1.0
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return float(low), float(high if float(high) == high else np.nextafter(float(high), 0))


@cache
def computable(dtype: DType) -> DType:
    """The dtype in which Numba can do arithmetic on `dtype`'s values."""
    stand_ins = {"bool": "uint8", "float16": "float32"}
    return np.dtype(stand_ins.get(dtype.name, dtype.name))


@cache
def precise_enough(dtype: DType) -> DType:
    """The float type in which weighted sums of `dtype`'s values lose nothing that matters."""
    return np.result_type(dtype, np.float32)


def round_to(values: Array, dtype: DType) -> Array:
    """Converts to `dtype`. Integers are rounded to nearest and clipped, and NaN becomes 0."""
    if values.dtype.kind == "f" and dtype.kind != "f":
        wide = np.float64 if dtype.itemsize > 2 or values.itemsize > 4 else np.float32
        values = np.nan_to_num(np.rint(values, dtype=wide).clip(*limits(dtype)), copy=False)
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def fill_values(fill: Any, dtype: DType, channels: int) -> Array:
    """A fill as an array of one value, or one a channel. Nothing is clipped or wrapped to fit."""
    if type(fill) is int and fill == 0:
        return np.zeros(1, dtype)
    given = np.atleast_1d(np.asarray(fill, dtype=object))  # object: exact for every 64-bit integer
    if given.ndim > 1 or len(given) not in (1, channels):
        raise ParameterError(f"fill {fill} must be one value, or one for each of the {channels} channels")
    values = [value.item() if isinstance(value, np.generic) else value for value in given]
    for value in values:
        if not isinstance(value, int | float):
            raise ParameterError(f"fill {value!r} is not a number")
        if not holds(dtype, value):
            raise ParameterError(f"fill {value} does not fit in {dtype.name}", "choose a value that does")
    return np.array([float(value) if dtype.kind == "f" else int(value) for value in values], dtype)


def holds(dtype: DType, value: float) -> bool:
    """Whether the dtype can store the value."""
    if dtype.kind == "f":
        # By rounding: -3.4028235e38, a common NoData, lies just past the lowest float32.
        with np.errstate(over="ignore"), suppress(OverflowError):
            return math.isinf(value) == math.isinf(dtype.type(value))
        return False
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value == int(value)


def opaque(dtype: DType) -> int:
    """The value of alpha where nothing shows through."""
    return 1 if dtype.kind in "fb" else int(np.iinfo(dtype).max)
