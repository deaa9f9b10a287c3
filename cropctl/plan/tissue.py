"""Finds a slide's tissue on a reduced copy, by its saturation: glass is white or gray, and stains are not."""

import math
from collections.abc import Sequence

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array, Level, Size
from cropctl.geometry.placement import Placement
from cropctl.plan import recipes
from cropctl.plan.nodata import valid_values
from cropctl.plan.render import Recipe, Renderer

LEAST_SATURATION = 8 / 255  # as CLAM's
LEAST_BRIGHTNESS = 16 / 255  # the saturation of black is noise
_MOST_PIXELS, _USUAL_REDUCTION, _LEAST_SIDE = 1 << 22, 4, 128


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
        self._sums = np.pad(_despeckled(_is_stained(renderer.render(small), small)), ((1, 0), (1, 0)))
        self._sums = self._sums.cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)

    def share_in(self, placement: Placement, size: Size) -> float:
        """The share of a sample that is tissue. Its padding is none."""
        (top, bottom), (left, right) = (
            [end / cell for end in axis.source_interval]
            for axis, cell in zip(sorted(placement), self._cell, strict=True)
        )
        cells = (
            self._sum_to(bottom, right)
            - self._sum_to(top, right)
            - self._sum_to(bottom, left)
            + self._sum_to(top, left)
        )
        area = math.prod(n * abs(axis.scale) for n, axis in zip(size, placement, strict=True))
        return round(cells * math.prod(self._cell) / area, 9)

    def _sum_to(self, y: float, x: float) -> float:
        """The tissue above and left of a point, in cells. A cell counts by the part of it that lies there."""
        y, x = (min(max(at, 0), length - 1) for at, length in zip((y, x), self._sums.shape, strict=True))
        row, column = min(int(y), len(self._sums) - 2), min(int(x), self._sums.shape[1] - 2)
        (a, b), (c, d) = self._sums[row : row + 2, column : column + 2].tolist()
        down, across = y - row, x - column
        return float(a + (c - a) * down + (b - a) * across + (a - b - c + d) * down * across)


def _is_stained(pixels: Array, recipe: Recipe) -> Array:
    red, green, blue = (pixels[..., band].astype(np.float32) for band in range(3))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    stained: Array = most - least > LEAST_SATURATION * most
    stained &= valid_values(pixels[..., :3], recipe.nodata).any(axis=2)
    if pixels.dtype == np.uint8:  # deeper images seldom use their whole range
        stained &= most > LEAST_BRIGHTNESS * opaque(pixels.dtype)
    return stained if recipe.alpha_channel is None else stained & (pixels[..., recipe.alpha_channel] != 0)


def _despeckled(mask: Array) -> Array:
    """The median of each 3 x 3."""
    padded = np.pad(mask, 1, "edge").astype(np.uint8)
    down = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(down[:, :-2] + down[:, 1:-1] + down[:, 2:] > 4)
