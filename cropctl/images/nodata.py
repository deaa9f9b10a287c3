"""GDAL's NoData value, which a TIFF holds as text."""

import math

import numpy as np

from cropctl.core.types import DType

NODATA = 42113


def parse_nodata(text: str, dtype: DType) -> float | None:
    """The value as pixels of `dtype` hold it, or None if none can."""
    text = text.strip().replace(",", ".")  # some writers follow their locale
    try:
        value = int(text) if text.lstrip("+-").isdecimal() else float(text)  # a float rounds 64-bit integers
        return held_by(dtype, value)
    except (ValueError, OverflowError):
        return None


def held_by(dtype: DType, value: float) -> float | None:
    if dtype.kind == "f":
        with np.errstate(over="ignore", under="ignore"):
            rounded = float(dtype.type(value))
        return None if math.isinf(rounded) and math.isfinite(value) else rounded
    limits = np.iinfo(dtype)
    return int(value) if limits.min <= value <= limits.max and value == int(value) else None
