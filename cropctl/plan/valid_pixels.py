"""Which of a sample's pixels are valid: not NoData, transparent, masked or padding."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.core.types import Array
from cropctl.geometry.placement import Placement
from cropctl.plan.nodata import valid_values
from cropctl.plan.render import Recipe, Renderer, bands_of, length_of

BAND_BYTES = 16 << 20


class ValidPixels(NamedTuple):
    """An image, with what else tells its valid pixels."""

    recipe: Recipe
    placement: Placement
    validity: Recipe | None  # the file's internal mask, after the same steps

    @property
    def real(self) -> tuple[slice, slice]:
        """The rows and columns that are not padding, judged by their centres."""
        rows, columns = (
            slice(math.ceil(axis.start - 0.5), math.ceil(axis.stop - 0.5)) for axis in self.placement
        )
        return rows, columns

    def valid_share(self, renderer: Renderer) -> float:
        recipe, (rows, columns) = self.recipe, self.real
        count = length_of(rows) * length_of(columns)
        if self.validity or recipe.dtype.kind == "f" or (recipe.nodata, recipe.alpha_channel) != (None, None):
            colors = [n for n in range(recipe.shape[2]) if n != recipe.alpha_channel] or [0]
            count = sum(int(valid[..., colors].any(axis=2).sum()) for _, valid in self.bands(renderer))
        return count / (recipe.shape[0] * recipe.shape[1])

    def bands(self, renderer: Renderer) -> Iterator[tuple[Array, Array]]:
        """Yields the real pixels band by band, each with which of its values are valid."""
        recipe, (rows, columns) = self.recipe, self.real
        band_rows = BAND_BYTES * recipe.shape[0] // recipe.nbytes
        for part in bands_of(rows, band_rows) if length_of(columns) else ():
            pixels = renderer.render(recipe, part, columns)
            valid = valid_values(pixels, recipe.nodata)
            if recipe.alpha_channel is not None:
                valid &= pixels[..., recipe.alpha_channel, None] != 0
            if self.validity:
                valid &= renderer.render(self.validity, part, columns) != 0
            yield pixels, valid
