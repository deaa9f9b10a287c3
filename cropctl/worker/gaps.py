"""Turns NoData into a mask of valid pixels, since a model's output has no value to spare for it."""

from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, DType, Raster, Shape
from cropctl.dataset.sample import RasterMeta
from cropctl.plan.nodata import valid_values


def has_gaps_in_values(meta: RasterMeta) -> bool:
    """Whether it has NoData or is a map with alpha, and has no internal mask, which would win over those."""
    is_map_with_alpha = meta.geo is not None and meta.channels.alpha is not None
    return (meta.nodata is not None or is_map_with_alpha) and not meta.has_validity


def has_data(pixels: Array, meta: RasterMeta) -> Array:
    """Returns booleans, in one channel."""
    alpha = meta.channels.alpha
    colors = pixels if alpha is None else np.delete(pixels, alpha, axis=2)
    valid = np.asarray(valid_values(colors, meta.nodata).any(axis=2, keepdims=True))
    return valid if alpha is None else valid & (pixels[..., alpha, None] != 0)


def validity_from(image: Array | Raster, meta: RasterMeta) -> Array | Raster:
    """Returns 0 and 255."""
    return has_data(image, meta) * np.uint8(255) if isinstance(image, np.ndarray) else _Validity(image, meta)


class _Validity(NamedTuple):
    image: Raster
    meta: RasterMeta

    @property
    def shape(self) -> Shape:
        return *self.image.shape[:2], 1

    @property
    def dtype(self) -> DType:
        return np.dtype(np.uint8)

    def read(self, rows: slice, columns: slice) -> Array:
        return has_data(self.image.read(rows, columns), self.meta) * np.uint8(255)
