"""Finds the objects that lie wholly on NoData, where a sample shows nothing of them."""

import math

import numpy as np

from cropctl import labels
from cropctl.core.types import Array, Role
from cropctl.dataset.sample import RasterMeta
from cropctl.plan.painted import pixels_with_data
from cropctl.plan.render import KEPT_BYTES, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.plan.valid_pixels import ValidPixels


def image_with_gaps(sample: SamplePlan, meta: RasterMeta | None) -> ValidPixels | None:
    """Returns a sample's image if some of its pixels may hold no data, and otherwise None.

    Only a map's transparency counts. Programs also use a photo's alpha for other things, or leave it at 0.
    """
    picture, recipe = sample.layers[0]
    if picture.is_predicted or picture.is_mask:
        return None
    has_alpha = recipe.alpha_channel is not None and meta is not None and meta.geo is not None
    if not (has_alpha or sample.validity or recipe.nodata is not None or recipe.dtype.kind == "f"):
        return None
    image = sample.valid_pixels_of(sample.layers[0])
    if has_alpha:
        return image
    return image._replace(recipe=recipe._replace(alpha_channel=None))


class DataUnderObjects:
    """Judges the objects of one sample. It leaves the image in `rendered`, so that it is not made twice."""

    def __init__(self, image: ValidPixels, renderer: Renderer, rendered: dict[Role, Array]) -> None:
        self._image = image
        self._renderer = renderer
        self._rendered = rendered
        self._whole: Array | None = None

    def has_data(self, obj: "labels.Object") -> bool:
        """True if any pixel of an object, which is in the sample's pixels, holds data."""
        from cropctl.labels.painting import PaintedMask

        height, width, _ = self._image.recipe.shape
        x0, y0, x1, y1 = obj.extent
        rows, columns = _pixels_between(y0, y1, height), _pixels_between(x0, x1, width)
        has_data = self._window(rows, columns)
        if has_data.all() or not has_data.any():
            return bool(has_data.any())
        inside = PaintedMask([obj], [1], (height, width), np.dtype(np.uint8)).read(rows, columns)[..., 0] == 1
        # A thin object may cover no pixel's centre. Its box, which has some data, then speaks for it.
        return bool(has_data[inside].any() or not inside.any())

    def _window(self, rows: slice, columns: slice) -> Array:
        recipe = self._image.recipe
        if recipe.nbytes > KEPT_BYTES:
            return pixels_with_data(self._image, self._renderer, rows, columns)
        if self._whole is None:
            pixels = self._rendered["image"] = self._renderer.render(recipe)
            all_rows, all_columns = slice(0, recipe.shape[0]), slice(0, recipe.shape[1])
            self._whole = pixels_with_data(self._image, self._renderer, all_rows, all_columns, pixels)
        return self._whole[rows, columns]


def _pixels_between(low: float, high: float, length: int) -> slice:
    first = min(max(math.floor(low), 0), length - 1)
    return slice(first, max(min(math.ceil(high), length), first + 1))
