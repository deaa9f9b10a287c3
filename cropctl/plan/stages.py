"""The stages that compute one picture from another.

Each can render any window of itself, so no image need fit in memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple, Protocol, cast

import numpy as np

from cropctl import kernels
from cropctl.core.dtypes import black_and_white, opaque, precise_enough, round_to
from cropctl.core.percentiles import percentiles
from cropctl.core.types import Array, Region, as_one_image, is_volume, whole_region
from cropctl.geometry.filters import Filter, Taps, taps_for
from cropctl.geometry.placement import Placement
from cropctl.plan.calls import Called
from cropctl.plan.nodata import (
    ValidPixels,
    is_valid,
    mark_nodata,
    pixels_with_data,
    real_pixels,
    valid_by_band,
    valid_values,
)
from cropctl.plan.render import Loaded, Recipe, Renderer, Stage, bands_of, length_of
from cropctl.steps.operations import PixelFunction

MOST_ROWS_FOR_ONE = 256  # up to so many input rows for one row of a resize are always read together


@dataclass(eq=False)
class Derived(Stage):
    """A stage that is made from one other."""

    input: Recipe

    @property
    def nearest_call(self) -> Called | None:
        return self.input.stage.nearest_call


## Resizing


class AxisScaling(NamedTuple):
    """Output coordinate u lies at `offset + scale * u` of the input."""

    offset: float
    scale: float


@dataclass(eq=False)
class Resampled(Derived):
    """The input, resized with a filter. Gaps and transparent pixels do not bleed into their neighbours."""

    filter: Filter
    scalings: Sequence[AxisScaling]
    validity: Recipe | None = None  # the input's internal mask

    def shrink_on_load(self) -> int:
        return self.input.stage.shrink_on_load()

    def render(self, renderer: Renderer, region: Region) -> Array:
        """Works in bands along the first axis: of rows, or of a volume's slices."""
        all_taps = []
        for axis, scaling in enumerate(self.scalings):
            all_taps.append(taps_for(self.input.shape[axis], self.shape[axis], self.filter, *scaling))
        if region == whole_region(self.shape[:-1]) and self.input.nbytes <= renderer.window_bytes:
            return self._resample(renderer, (), all_taps)

        rows, *across = region
        row_taps = all_taps[0]
        input_across = []  # on each further axis, the part of the input that the region needs
        taps_across = []
        for taps, part in zip(all_taps[1:], across, strict=True):
            input_part, taps_of_part = taps.part(part)
            input_across.append(input_part)
            taps_across.append(taps_of_part)
        row_bytes = prod(map(length_of, input_across)) * self.shape[-1] * self.dtype.itemsize
        input_rows_at_once = renderer.window_bytes / row_bytes
        bands = []
        if is_volume(self.shape) or row_taps.counts.max() <= max(input_rows_at_once, MOST_ROWS_FOR_ONE):
            for band in bands_of(rows, int(input_rows_at_once * self.shape[0] / self.input.shape[0])):
                input_rows, band_taps = row_taps.part(band)
                bands.append(self._resample(renderer, (input_rows, *input_across), (band_taps, *taps_across)))
        else:
            for row in bands_of(rows, 1):
                input_rows, band_taps = row_taps.part(row)
                pieces = bands_of(input_rows, int(input_rows_at_once / 8))  # room for their copies as floats
                bands.append(self._add_up_row(renderer, pieces, input_across[0], band_taps, taps_across[0]))
        return bands[0] if len(bands) == 1 else np.concatenate(bands)

    def _resample(self, renderer: Renderer, region: Region, taps: Sequence[Taps]) -> Array:
        """Reads a region of the input, and resizes it. An empty region is all of it."""
        pixels, cover = self._read(renderer, region)
        if cover is None:
            out = kernels.resample(pixels, taps)
            if self.input.nodata is not None:
                mark_nodata(out, None, self.input.nodata)
            return out

        pixels = np.where(cover != 0, pixels, pixels.dtype.type(0))
        totals = kernels.resample(pixels * cover, taps)
        weights = kernels.resample(cover, taps)
        # A pixel far from any gap must come out as it does from a window that has none.
        out = kernels.resample(pixels, taps)
        is_fully_covered = np.abs(weights - 1) <= 32 * np.finfo(cover.dtype).eps
        return self._average_into(out, totals, weights, is_final=is_fully_covered)

    def _add_up_row(
        self, renderer: Renderer, pieces: Iterator[slice], columns: slice, row_taps: Taps, column_taps: Taps
    ) -> Array:
        """Makes one row of the result from more rows of the input than fit in memory, piece by piece."""
        totals = np.zeros((1, len(column_taps.starts), self.shape[2]))
        weights = np.zeros_like(totals)
        first_tap = 0
        for rows in pieces:
            pixels, cover = self._read(renderer, (rows, columns))
            count = len(pixels)
            row_weights = row_taps.weights[:, first_tap : first_tap + count].copy()
            first_tap += count
            piece_taps = Taps(
                starts=row_taps.starts,
                counts=np.array([count]),
                weights=row_weights,
                reach=count,
                weights32=row_weights.astype(np.float32),
            )
            taps = piece_taps, column_taps
            if cover is None:
                totals += kernels.resample(pixels.astype(precise_enough(pixels.dtype)), taps)
                weights += row_weights.sum()
            else:
                totals += kernels.resample(np.where(cover != 0, pixels, 0) * cover, taps)
                weights += kernels.resample(cover, taps)
        out = np.zeros(totals.shape, self.dtype)
        return self._average_into(out, totals, weights, is_final=np.zeros(totals.shape, bool))

    def _read(self, renderer: Renderer, region: Region) -> tuple[Array, Array | None]:
        """Returns a window of the input, and its cover: how much each value counts. None if all count fully.

        A value's cover is 0 if it is NoData, NaN or masked, and otherwise its alpha, from 0 to 1.
        """
        pixels = renderer.render(self.input, *region)
        valid = None
        if self.input.nodata is not None:
            valid = is_valid(pixels, self.input.nodata)
        if pixels.dtype.kind == "f" and np.isnan(pixels.min()):  # `min` makes no array, and keeps a NaN
            valid = _both(valid, ~np.isnan(pixels))
        if self.validity:
            valid = _both(valid, renderer.render(self.validity, *region) != 0)

        alpha = self.input.alpha_channel
        shows_through = alpha is not None and (pixels[..., alpha] != opaque(pixels.dtype)).any()
        if not shows_through and (valid is None or valid.all()):
            return pixels, None

        cover = np.ones(pixels.shape, precise_enough(pixels.dtype))
        if shows_through:
            cover *= pixels[..., alpha, None] / cover.dtype.type(opaque(pixels.dtype))
            cover[..., alpha] = 1
        if valid is not None:
            cover = np.where(valid, cover, 0)
        return pixels, cover

    def _average_into(self, out: Array, totals: Array, weights: Array, is_final: Array) -> Array:
        """Divides the totals by their weights into `out`, except where that `is_final` already.

        A value with no weight becomes NoData, NaN or 0.
        """
        # Negative lobes can cancel the rest, and dividing by what is left would amplify noise.
        least_weight = 1e-3 if self.filter in ("bicubic", "lanczos") else 0
        has_weight = weights > least_weight
        averaged = has_weight & ~is_final
        out[averaged] = round_to(totals[averaged] / weights[averaged], out.dtype)
        if out.dtype.kind == "f" and self.input.alpha_channel is None:
            out[~has_weight] = np.nan
        else:
            out[~has_weight] = 0
        if self.input.nodata is not None:
            mark_nodata(out, has_weight, self.input.nodata)
        return out


def _both(valid: Array | None, also_valid: Array) -> Array:
    """Returns where both are true. None is true everywhere."""
    return also_valid if valid is None else valid & also_valid


## Changing values


@dataclass(eq=False)
class Computed(Derived):
    """The input, with a function applied to each pixel."""

    function: PixelFunction
    nodata: float | None  # of the result

    def render(self, renderer: Renderer, region: Region) -> Array:
        pixels = renderer.render(self.input, *region)
        result = self.function.apply(as_one_image(pixels)).reshape(*pixels.shape[:-1], -1)
        if self.nodata is None:
            return result

        if self.function.result_nodata() is None and self.input.nodata is not None:
            valid = is_valid(pixels, self.input.nodata)
        else:  # NaN too, or it would become a valid integer
            valid = valid_values(pixels, self.input.nodata)
        if result.shape != pixels.shape:  # the bands were mixed, so a pixel is valid if any of them was
            valid = np.asarray(valid.any(axis=-1, keepdims=True))
        if np.may_share_memory(result, pixels):
            result = result.copy()
        return mark_nodata(result, valid, self.nodata)


@dataclass(eq=False)
class Stretched(Stage):
    """An image in which each band's two percentiles go to the ends of the dtype's range, 0 to 1 for floats.

    It reads the whole image before it can give any window.
    """

    valid_pixels: ValidPixels  # the input
    percents: tuple[float, float]
    nodata: float | None  # of the result

    @property
    def nearest_call(self) -> Called | None:
        return self.valid_pixels.recipe.stage.nearest_call

    def render(self, renderer: Renderer, region: Region) -> Array:
        source = self.valid_pixels.recipe
        ends = renderer.memo.get(self, partial(self._measure_percentiles, renderer))
        pixels = renderer.render(source, *region)
        if source.dtype.kind == "u" and source.dtype.itemsize <= 2:  # a table of all values is faster
            tables = renderer.memo.get((self, "table"), partial(self._lookup_tables, ends))
            result = np.stack([table.take(pixels[..., band]) for band, table in enumerate(tables)], axis=-1)
        else:
            result = self._stretch(pixels, ends)
        if self.nodata is None:
            return result
        return mark_nodata(result, valid_values(pixels, source.nodata), self.nodata)

    def _measure_percentiles(self, renderer: Renderer) -> Array:
        """Returns the low and the high percentile of each band's valid values, as a (bands, 2) array."""
        source = self.valid_pixels.recipe

        def values() -> Iterator[list[Array]]:
            for pixels, valid in self.valid_pixels.bands(renderer):
                yield valid_by_band(pixels, valid)

        return percentiles(values, source.shape[-1], source.dtype, self.percents)

    def _lookup_tables(self, ends: Array) -> Array:
        """Returns a row for each band, with the result for every value that the input can have."""
        dtype = self.valid_pixels.recipe.dtype
        values = np.arange(256**dtype.itemsize, dtype=dtype)
        values_in_all_bands = values[:, None].repeat(len(ends), axis=1)
        return self._stretch(values_in_all_bands, ends).T.copy()

    def _stretch(self, pixels: Array, ends: Array) -> Array:
        low, high = ends.T
        black, white = black_and_white(self.dtype)
        with np.errstate(all="ignore"):  # a flat band has no range, and NoData may overflow
            shares = np.where(high > low, (pixels - low) / (high - low), pixels > low).clip(0, 1)
        result = round_to(black + shares * (white - black), self.dtype)
        alpha = self.valid_pixels.recipe.alpha_channel
        if alpha is not None:  # it is only converted to the new range
            result[..., alpha] = round_to(pixels[..., alpha] / opaque(pixels.dtype) * white, self.dtype)
        return result


## Masks that are painted from labels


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

    def render(self, renderer: Renderer, region: Region) -> Array:
        outlines = cast(Outlines, renderer.load(self.outlines))
        painted = outlines.read_placed(self.placement, *region)
        is_real = real_pixels(self.placement, *region)
        if is_real.all():
            return painted
        return np.where(is_real, painted, renderer.render(self.nearest, *region))


@dataclass(eq=False)
class IgnoredOnNodata(Stage):
    """A mask with the ignore value wherever its image holds no data. Its padding stays as it is."""

    mask: Recipe
    image: ValidPixels
    ignore_value: int

    def render(self, renderer: Renderer, region: Region) -> Array:
        mask = renderer.render(self.mask, *region)
        rows, columns = region
        is_gap = ~pixels_with_data(self.image, renderer, rows, columns)[..., None]
        is_gap &= real_pixels(self.image.placement, *region)
        return np.where(is_gap, self.dtype.type(self.ignore_value), mask)
