"""Tells data from NoData, from transparent or masked pixels, and from padding.

As in GDAL, each band is judged by itself.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cropctl.core.dtypes import limits
from cropctl.core.types import Array, Raster, Region, whole_region
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Fill
from cropctl.plan.render import Recipe, Renderer, bands_of, size_of_region

BAND_BYTES = 16 << 20  # how much of an image `ValidPixels` reads at a time

# Programs round the ends of a float's range as they write the NoData tag, or write infinity in their place.
_EXTREME = np.float32(3.39e38)


## The values of an array


def is_valid(pixels: Array, nodata: float) -> Array:
    """Returns which values are not NoData."""
    if np.isnan(nodata):
        return np.asarray(~np.isnan(pixels))
    if nodata <= -float(_EXTREME):
        return np.asarray(~(pixels <= -_EXTREME))
    if nodata >= float(_EXTREME):
        return np.asarray(~(pixels >= _EXTREME))
    return np.asarray(pixels != nodata)


def valid_values(pixels: Array, nodata: float | None) -> Array:
    """Returns which values are data. NaN and infinity never are, whatever NoData is."""
    valid = np.isfinite(pixels) if pixels.dtype.kind == "f" else np.ones(pixels.shape, bool)
    if nodata is None:
        return valid
    return valid & is_valid(pixels, nodata)


def valid_by_band(pixels: Array, valid: Array) -> list[Array]:
    """Returns the values of each band that `valid` selects."""
    bands = range(pixels.shape[-1])
    if valid.all():  # nothing need be copied
        return [pixels[..., band] for band in bands]
    return [pixels[..., band][valid[..., band]] for band in bands]


def mark_nodata(result: Array, valid: Array | None, nodata: float) -> Array:
    """Changes `result` in place, so that it is NoData exactly where it is not `valid`. None is all valid.

    A valid value that came out as NoData moves to the next value that the dtype has.
    """
    if result.dtype.kind == "f":
        value = result.dtype.type(nodata)
        neighbour = np.nextafter(value, result.dtype.type(0)) if value else np.finfo(result.dtype).tiny
    else:
        _, highest = limits(result.dtype)
        neighbour = nodata + 1 if nodata < highest else nodata - 1
    clashes = result == nodata
    if clashes.any():
        result[clashes] = neighbour
    if valid is not None:
        np.copyto(result, result.dtype.type(nodata), where=~valid)
    return result


def lowest_value(volume: Array | Raster) -> Fill:
    """Returns the lowest finite value of each channel, or 0 for a channel that has none."""
    depth, *across, channels = volume.shape
    dtype = volume.dtype
    floor, _ = limits(dtype)
    slice_bytes = math.prod(across) * channels * dtype.itemsize
    lowest: list[float] = [math.inf] * channels
    for slices in bands_of(slice(0, depth), BAND_BYTES // slice_bytes):
        region = (slices, *whole_region(tuple(across)))
        slab = volume[region] if isinstance(volume, np.ndarray) else volume.read(*region)
        for channel in range(channels):
            values = slab[..., channel]
            least = values.min()
            if not np.isfinite(least):
                least = values.min(initial=np.inf, where=np.isfinite(values))
            lowest[channel] = min(lowest[channel], least.item())
        if max(lowest) == floor:  # nothing can be lower, as is often so of 0
            break
    number = float if dtype.kind == "f" else int  # a receipt cannot hold a fill of True or False
    return tuple(0 if value == math.inf else number(value) for value in lowest)


## The pixels of a sample


def real_window(placement: Placement) -> Region:
    """Returns the region of a sample that is not padding, judged by the pixels' centres."""
    return tuple(slice(math.ceil(axis.start - 0.5), math.ceil(axis.stop - 0.5)) for axis in placement)


def real_pixels(placement: Placement, rows: slice, columns: slice) -> Array:
    """Returns which pixels of a window are not padding, as (height, width, 1) booleans."""
    real_rows, real_columns = real_window(placement)
    y = np.arange(rows.start, rows.stop)
    x = np.arange(columns.start, columns.stop)
    is_real_row = (y >= real_rows.start) & (y < real_rows.stop)
    is_real_column = (x >= real_columns.start) & (x < real_columns.stop)
    return np.outer(is_real_row, is_real_column)[..., None]


class ValidPixels(NamedTuple):
    """An image, with all that tells which of its pixels are not NoData, transparent, masked or padding."""

    recipe: Recipe
    placement: Placement
    validity: Recipe | None  # the file's internal mask, after the same steps

    def valid_share(self, renderer: Renderer) -> float:
        """Returns the share of the pixels that have a valid value in any channel other than alpha."""
        *size, channels = self.recipe.shape
        if not self._may_have_gaps:
            return math.prod(size_of_region(real_window(self.placement))) / math.prod(size)

        colors = list(range(channels))
        if channels > 1:
            colors = [channel for channel in colors if channel != self.recipe.alpha_channel]
        count = 0
        for _, valid in self.bands(renderer):
            count += int(valid[..., colors].any(axis=-1).sum())
        return count / math.prod(size)

    @property
    def _may_have_gaps(self) -> bool:
        """True if pixels other than the padding can be invalid, so that they must be read to tell."""
        recipe = self.recipe
        if self.validity or recipe.dtype.kind == "f":
            return True
        return recipe.nodata is not None or recipe.alpha_channel is not None

    def bands(self, renderer: Renderer) -> Iterator[tuple[Array, Array]]:
        """Yields the real pixels some rows at a time, each time with which of their values are valid."""
        recipe = self.recipe
        region = real_window(self.placement)
        rows, *across = region
        if 0 in size_of_region(region):
            return
        for band in bands_of(rows, BAND_BYTES * recipe.shape[0] // recipe.nbytes):
            pixels = renderer.render(recipe, band, *across)
            valid = valid_values(pixels, recipe.nodata)
            if recipe.alpha_channel is not None:
                valid &= pixels[..., recipe.alpha_channel, None] != 0
            if self.validity:
                valid &= renderer.render(self.validity, band, *across) != 0
            yield pixels, valid


def pixels_with_data(
    image: ValidPixels, renderer: Renderer, rows: slice, columns: slice, pixels: Array | None = None
) -> Array:
    """Returns which pixels of a window hold data in any colour, as (height, width) booleans.

    Pass the window's `pixels` if they have been rendered already.
    """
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
