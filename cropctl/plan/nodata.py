"""Keeps NoData and valid values apart through arithmetic. As in GDAL, each band is judged on its own."""

import numpy as np

from cropctl.core.dtypes import limits
from cropctl.core.types import Array

# Programs round the ends of a float's range as they write the NoData tag, or write infinity in their place.
_EXTREME = np.float32(3.39e38)


def is_valid(pixels: Array, nodata: float) -> Array:
    if np.isnan(nodata):
        return np.asarray(~np.isnan(pixels))
    if nodata <= -float(_EXTREME):
        return np.asarray(~(pixels <= -_EXTREME))
    if nodata >= float(_EXTREME):
        return np.asarray(~(pixels >= _EXTREME))
    return np.asarray(pixels != nodata)


def valid_values(pixels: Array, nodata: float | None) -> Array:
    """NaN and infinity are never data."""
    valid = np.isfinite(pixels) if pixels.dtype.kind == "f" else np.ones(pixels.shape, bool)
    return valid if nodata is None else valid & is_valid(pixels, nodata)


def valid_by_band(pixels: Array, valid: Array) -> list[Array]:
    bands = range(pixels.shape[2])
    return [pixels[..., n] for n in bands] if valid.all() else [pixels[..., n][valid[..., n]] for n in bands]


def mark_nodata(result: Array, valid: Array | None, nodata: float) -> Array:
    """Changes `result` in place, so that it is NoData exactly where it is not `valid`. None is all valid.

    A valid value that came out as NoData moves to the next value that the dtype has.
    """
    if result.dtype.kind == "f":
        value = result.dtype.type(nodata)
        neighbour = np.nextafter(value, result.dtype.type(0)) if value else np.finfo(result.dtype).tiny
    else:
        neighbour = nodata + (1 if nodata < limits(result.dtype)[1] else -1)
    if (clashes := result == nodata).any():
        result[clashes] = neighbour
    if valid is not None:
        np.copyto(result, result.dtype.type(nodata), where=~valid)
    return result
