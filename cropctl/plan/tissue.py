"""Finds a slide's tissue on a reduced copy, by its saturation: glass is white or gray, and stains are not."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array, Level, Size
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.plan import recipes
from cropctl.plan.nodata import valid_values
from cropctl.plan.render import Recipe, Renderer, bands_of

LEAST_SATURATION = 8 / 255  # as CLAM's
LEAST_BRIGHTNESS = 16 / 255  # the saturation of black is noise
_MOST_PIXELS, _USUAL_REDUCTION, _LEAST_SIDE = 1 << 22, 4, 128
_BAND_ROWS = 64  # of the reduced copy, at a time


class TissueMap:
    """Where the tissue of one RGB image lies. Making it reads the coarsest level that is fine enough."""

    def __init__(self, renderer: Renderer, recipe: Recipe, levels: Sequence[Level]) -> None:
        height, width, _ = recipe.shape
        usual = min(height / _LEAST_SIDE, width / _LEAST_SIDE, _USUAL_REDUCTION)
        finest_level = max(levels[0].factors) if levels else 1  # so that the full size is not decoded
        factor = max(usual, finest_level, math.sqrt(height * width / _MOST_PIXELS))
        size = max(int(height / factor), 1), max(int(width / factor), 1)
        from_level = recipes.resized_from_level(recipe, size, "box", levels)
        small = from_level or recipes.resized(recipe, size, "box")
        self._cell = height / size[0], width / size[1]
        bands = (renderer.render(small, rows) for rows in bands_of(slice(0, size[0]), _BAND_ROWS))
        self._stained = _despeckled(np.concatenate([_is_stained(band, small) for band in bands]))

    def share_in(self, placement: Placement, size: Size) -> float:
        """The share of a sample that is tissue. Its padding is none."""
        (rows, down), (columns, across) = map(self._cells_under, sorted(placement))
        cells = float(down @ self._stained[rows, columns] @ across)
        area = math.prod(n * abs(axis.scale) for n, axis in zip(size, placement, strict=True))
        return round(cells * math.prod(self._cell) / area, 9)

    def _cells_under(self, axis: AxisPlacement) -> tuple[slice, Array]:
        cell, count = self._cell[axis.source_axis], self._stained.shape[axis.source_axis]
        return _overlaps(*(min(max(end / cell, 0), count) for end in axis.source_interval))


@lru_cache(4096)  # the tiles of a row or a column share one
def _overlaps(low: float, high: float) -> tuple[slice, Array]:
    """The cells that an interval touches, and how much of each it covers."""
    edges = np.arange(math.floor(low), math.ceil(high) + 1)
    return slice(edges[0], edges[-1]), np.diff(edges.clip(low, high))


def _is_stained(pixels: Array, recipe: Recipe) -> Array:
    red, green, blue = (pixels[..., band].astype(np.float32) for band in range(3))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained: Array = most - least > LEAST_SATURATION * most
    if recipe.nodata is not None:
        stained &= valid_values(pixels[..., :3], recipe.nodata).any(axis=2)
    if pixels.dtype == np.uint8:  # deeper images seldom use their whole range
        stained &= most > LEAST_BRIGHTNESS * opaque(pixels.dtype)
    return stained if recipe.alpha_channel is None else stained & (pixels[..., recipe.alpha_channel] != 0)


def _despeckled(mask: Array) -> Array:
    """The median of each 3 x 3."""
    padded = np.pad(mask, 1, "edge").astype(np.uint8)
    down = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(down[:, :-2] + down[:, 1:-1] + down[:, 2:] > 4)
