"""The stages of a mask that is painted from labels."""

from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.placement import Placement
from cropctl.plan.nodata import valid_values
from cropctl.plan.render import Loaded, Recipe, Renderer, Stage
from cropctl.plan.valid_pixels import ValidPixels


class Outlines(Protocol):
    """What a painted mask is loaded as."""

    def read_placed(self, placement: Placement, rows: slice, columns: slice) -> Array:
        """Paints a window of the sample that has this placement."""


@dataclass(eq=False)
class Repainted(Stage):
    """A mask after a resize, painted anew: the source's pixels would show as steps along its outlines."""

    outlines: Loaded
    placement: Placement
    nearest: Recipe  # the mask resized as any other is, for its padding

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        outlines = cast(Outlines, renderer.load(self.outlines))
        painted = outlines.read_placed(self.placement, rows, columns)
        is_real = _real_pixels(self.placement, rows, columns)
        if is_real.all():
            return painted
        return np.where(is_real, painted, renderer.render(self.nearest, rows, columns))


def repainted(outlines: Loaded, placement: Placement, nearest: Recipe) -> Recipe:
    return Recipe.of(Repainted(nearest.shape, nearest.dtype, outlines, placement, nearest), nearest.nodata)


@dataclass(eq=False)
class IgnoredOnNodata(Stage):
    """A mask with the ignore value wherever its image holds no data. Its padding stays as it is."""

    mask: Recipe
    image: ValidPixels
    ignore_value: int

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        mask = renderer.render(self.mask, rows, columns)
        is_gap = ~pixels_with_data(self.image, renderer, rows, columns)[..., None]
        is_gap &= _real_pixels(self.image.placement, rows, columns)
        return np.where(is_gap, self.dtype.type(self.ignore_value), mask)


def pixels_with_data(
    image: ValidPixels, renderer: Renderer, rows: slice, columns: slice, pixels: Array | None = None
) -> Array:
    """Returns (height, width) booleans. Pass the window's `pixels` if they have been rendered already."""
    recipe = image.recipe
    if pixels is None:
        pixels = renderer.render(recipe, rows, columns)
    alpha = recipe.alpha_channel
    colors = pixels if alpha is None else np.delete(pixels, alpha, axis=2)
    has_data = np.asarray(valid_values(colors, recipe.nodata).any(axis=2))
    if alpha is not None:
        has_data &= pixels[..., alpha] != 0
    if image.validity:
        has_data &= renderer.render(image.validity, rows, columns)[..., 0] != 0
    return has_data


def _real_pixels(placement: Placement, rows: slice, columns: slice) -> Array:
    """Which pixels of a window are not padding, judged by their centres. It has one channel."""
    along = []
    for axis, part in zip(placement, (rows, columns), strict=True):
        centres = np.arange(part.start, part.stop) + 0.5
        along.append((centres >= axis.start) & (centres < axis.stop))
    return np.outer(along[0], along[1])[..., None]
