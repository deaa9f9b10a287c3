"""The percentile stretch, which needs the whole image before it can give any window."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from cropctl.core.dtypes import holds, limits, opaque, round_to
from cropctl.core.percentiles import percentiles
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.plan.calling import Called
from cropctl.plan.nodata import mark_nodata, valid_by_band, valid_values
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.plan.valid_pixels import ValidPixels
from cropctl.steps.operations import PercentileStretch


@dataclass(eq=False)
class Stretched(Stage):
    """Each band's two percentiles go to the ends of the dtype's range, which for floats is 0 to 1."""

    valid_pixels: ValidPixels
    percents: tuple[float, float]
    nodata: float | None  # of the result

    @property
    def nearest_call(self) -> Called | None:
        return self.valid_pixels.recipe.stage.nearest_call

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        source = self.valid_pixels.recipe
        ends = renderer.memo.get(self, partial(self._ends, renderer))
        pixels = renderer.render(source, rows, columns)
        if source.dtype.kind == "u" and source.dtype.itemsize <= 2:  # a table of all values is faster
            table = renderer.memo.get((self, "table"), partial(self._table, ends))
            result = np.dstack([own.take(pixels[..., band]) for band, own in enumerate(table)])
        else:
            result = self._stretch(pixels, ends)
        if self.nodata is None:
            return result
        return mark_nodata(result, valid_values(pixels, source.nodata), self.nodata)

    def _table(self, ends: Array) -> Array:
        dtype = self.valid_pixels.recipe.dtype
        values = np.arange(1 << 8 * dtype.itemsize, dtype=dtype)
        return self._stretch(values[:, None].repeat(len(ends), axis=1), ends).T.copy()

    def _stretch(self, pixels: Array, ends: Array) -> Array:
        (low, high), (least, most) = ends.T, (0.0, 1.0) if self.dtype.kind == "f" else limits(self.dtype)
        with np.errstate(all="ignore"):  # a flat band has no range, and NoData may overflow
            shares = np.where(high > low, (pixels - low) / (high - low), pixels > low).clip(0, 1)
        result = round_to(least + shares * (most - least), self.dtype)
        if (alpha := self.valid_pixels.recipe.alpha_channel) is not None:
            result[..., alpha] = round_to(pixels[..., alpha] / opaque(pixels.dtype) * most, self.dtype)
        return result

    def _ends(self, renderer: Renderer) -> Array:
        source = self.valid_pixels.recipe

        def values() -> Iterator[list[Array]]:
            for pixels, valid in self.valid_pixels.bands(renderer):
                yield valid_by_band(pixels, valid)

        return percentiles(values, source.shape[2], source.dtype, self.percents)


def stretched(valid_pixels: ValidPixels, stretch: PercentileStretch, can_mark_nodata: bool) -> Recipe:
    source, nodata = valid_pixels.recipe, stretch.nodata
    dtype = np.dtype(stretch.dtype or source.dtype)
    if nodata is None and source.nodata is not None:
        is_kept = holds(dtype, source.nodata) and (can_mark_nodata or dtype.kind != "f")
        nodata = source.nodata if is_kept else 0
    elif nodata is not None and not holds(dtype, nodata):
        raise ParameterError(f"nodata {nodata} does not fit in {dtype}", "choose a value that does")
    stage = Stretched(source.shape, dtype, valid_pixels, stretch.percents, nodata)
    return Recipe.of(stage, nodata, source.alpha_channel)
