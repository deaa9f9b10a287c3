"""What each operation does to a recipe. A move only changes the view; a computation adds a stage."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropctl.core.dtypes import fill_values, holds
from cropctl.core.types import Array, DType, Level, Size
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Fill
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import Window, nearest_indices
from cropctl.plan.calls import Called
from cropctl.plan.nodata import ValidPixels
from cropctl.plan.render import Loaded, Recipe
from cropctl.plan.stages import AxisScaling, Computed, Repainted, Resampled, Stretched
from cropctl.steps.converts import Convert
from cropctl.steps.operations import BatchFunction, PercentileStretch, PixelFunction

# How much larger than the result a JPEG stays when it shrinks on load, for the filter to work on.
SHRINK_HEADROOM = 1.4
LEVEL_TOLERANCE = 1.02  # a level of 0.504 um will do for 0.5 um
SLACK = 1e-6  # of a pixel: placements are floats

_JPEG_SHRINKS = (8, 4, 2)
_UNSCALED = AxisScaling(0.0, 1.0)


## Moves


def fill_for(recipe: Recipe, fill: Fill | None) -> Array:
    """Returns the padding's values in the recipe's dtype: `fill`, or else its NoData, or else 0."""
    default = 0 if recipe.nodata is None else recipe.nodata
    return fill_values(fill or default, recipe.dtype, recipe.shape[-1])


def moved(
    recipe: Recipe, windows: dict[int, Window], fill: Fill | None = None, transposed: bool = False
) -> Recipe:
    """Crops, pads or flips by a window for each of the given axes, after any transpose."""
    view = recipe.view.swap(-3, -2) if transposed else recipe.view
    padding = None
    for axis, window in windows.items():
        if window.mode == "constant" and window.overhangs(view.shape[axis]):
            padding = fill_for(recipe, fill)
            break
    view = view.take(windows, padding)
    return Recipe(recipe.stage, view, recipe.dtype, recipe.nodata, recipe.alpha_channel)


## Resizes


def resized(recipe: Recipe, size: Size, filter: Filter) -> Recipe:
    """Resizes the whole image. `nearest` needs no arithmetic, and so only changes the view."""
    old_size = recipe.shape[:-1]
    if size == old_size:
        return recipe
    if filter == "nearest":
        picks = dict(enumerate(map(nearest_indices, old_size, size)))
        return recipe._replace(view=recipe.view.pick(picks))
    scalings = []
    for old_side, side in zip(old_size, size, strict=True):
        scalings.append(AxisScaling(0.0, old_side / side))
    return _resampled(recipe, size, filter, scalings)


def _resampled(recipe: Recipe, size: Size, filter: Filter, scalings: Sequence[AxisScaling]) -> Recipe:
    stage = Resampled((*size, recipe.shape[-1]), recipe.dtype, recipe, filter, scalings)
    return Recipe.of(stage, recipe.nodata, recipe.alpha_channel)


def enlarged(recipe: Recipe, size: Size, filter: Filter) -> Recipe:
    """Enlarges by a whole factor, though `size` may be a few pixels more or less than that gives."""
    factor = round(max(size) / max(recipe.shape[:-1]))
    if filter != "nearest":
        scaling = AxisScaling(0.0, 1 / factor)
        return _resampled(recipe, size, filter, [scaling] * len(size))
    picks = {}
    for axis, side in enumerate(size):
        picks[axis] = np.minimum(np.arange(side) // factor, recipe.shape[axis] - 1)
    return recipe._replace(view=recipe.view.pick(picks))


def weighted(recipe: Recipe, validity: Recipe) -> Recipe:
    """Makes the resize that has just been planned give no weight to pixels that are 0 in `validity`."""
    stage = recipe.stage
    assert isinstance(stage, Resampled)
    input_validity = resized(validity, stage.input.shape[:2], "nearest")  # the input may be an overview
    return recipe._replace(stage=replace(stage, validity=input_validity))


def repainted(recipe: Recipe, size: Size, outlines: Loaded, placement: Placement) -> Recipe:
    """Resizes a mask by painting its `outlines` anew. `placement` is that of the resized sample."""
    nearest = resized(recipe, size, "nearest")
    stage = Repainted(nearest.shape, nearest.dtype, outlines, placement, nearest)
    return Recipe.of(stage, nearest.nodata)


def restored(recipe: Recipe, placement: Placement, filter: Filter) -> tuple[Recipe, list[range]] | None:
    """Undoes a placement: returns the sample's real pixels as they lay in its source, and where they lay.

    The place is a range on each axis of the source. Returns None if all is padding.
    """
    covered = []
    windows = {}
    scalings = []
    for axis in sorted(placement):  # in the order of the source's axes
        low, high = axis.source_interval
        in_source = range(math.ceil(low - 0.5 - SLACK), math.ceil(high - 0.5 - SLACK))  # by pixel centres
        if not in_source:
            return None
        covered.append(in_source)

        start = math.floor(axis.start + SLACK)
        stop = math.ceil(axis.stop - SLACK)
        if axis.scale > 0:
            windows[axis.source_axis] = Window(start, stop - start)
            near_edge = axis.to_source(start)
        else:
            windows[axis.source_axis] = Window(stop - 1, stop - start, -1)
            near_edge = axis.to_source(stop)
        offset = (in_source.start - near_edge) / abs(axis.scale)
        scalings.append(AxisScaling(round(offset, 9), 1 / abs(axis.scale)))

    real_pixels = moved(recipe, windows, transposed=placement.transposed)
    size = tuple(map(len, covered))
    return _scaled(real_pixels, size, filter, scalings), covered


def _scaled(recipe: Recipe, size: Size, filter: Filter, scalings: Sequence[AxisScaling]) -> Recipe:
    """Resizes by any offset and scale on each axis."""
    is_unscaled = all(abs(offset) + abs(scale - 1) < SLACK**2 for offset, scale in scalings)
    if is_unscaled and size == recipe.shape[:-1]:
        return recipe
    if filter != "nearest":
        return _resampled(recipe, size, filter, scalings)
    picks = {}
    for axis, (offset, scale) in enumerate(scalings):
        centres = offset + (np.arange(size[axis]) + 0.5) * scale
        picks[axis] = (centres + SLACK).astype(np.int64).clip(0, recipe.shape[axis] - 1)
    return recipe._replace(view=recipe.view.pick(picks))


## Resizes that start from a reduced copy of the picture


def resized_from_shrunken(recipe: Recipe, size: Size, filter: Filter) -> Recipe | None:
    """Resizes a JPEG that is decoded at a reduced size. Returns None if it must be decoded in full."""
    stage = recipe.stage
    if not isinstance(stage, Loaded):
        return None
    reduction = min(recipe.shape[0] / size[0], recipe.shape[1] / size[1])
    for shrink in _JPEG_SHRINKS:
        if shrink <= reduction / SHRINK_HEADROOM:
            height, width, channels = stage.shape
            shape = math.ceil(height / shrink), math.ceil(width / shrink), channels
            shrunken = replace(stage, shape=shape, windowed=False, shrink=shrink)
            return _resized_from_copy(recipe, size, filter, shrunken, (shrink, shrink))
    return None


def resized_from_level(recipe: Recipe, size: Size, filter: Filter, levels: Sequence[Level]) -> Recipe | None:
    """Resizes the coarsest of a file's reduced copies that is fine enough. Returns None if none is."""
    stage = recipe.stage
    if not isinstance(stage, Loaded) or stage.level or not levels:
        return None
    largest_factors = {}  # by the file's axis, since the view may transpose
    for axis in (0, 1):
        source_axis = recipe.view.axes[axis].sources[0]
        largest_factors[source_axis] = recipe.shape[axis] / size[axis] * LEVEL_TOLERANCE
    for level in reversed(levels):
        if level.factors[0] <= largest_factors[0] and level.factors[1] <= largest_factors[1]:
            copy = replace(stage, shape=(*level.size, stage.shape[2]), level=level)
            return _resized_from_copy(recipe, size, filter, copy, level.factors)
    return None


def _resized_from_copy(
    recipe: Recipe, size: Size, filter: Filter, copy: Loaded, factors: Sequence[float]
) -> Recipe | None:
    """Resizes what the recipe shows, but reads it from a `copy` of the picture that is reduced by `factors`.

    Returns None if the recipe does more than crop and turn the picture.
    """
    if filter == "nearest" or recipe.view.fills:
        return None
    rows, columns, channels = recipe.view.axes
    axes = []
    scalings = []
    for axis, length in zip((rows, columns), size, strict=True):
        is_flipped = not axis.is_slice
        if is_flipped and not Axis(axis.sources, axis.indices[::-1]).is_slice:
            return None
        source_axis = axis.sources[0]
        low = round(axis.span.start / factors[source_axis], 9)
        high = round(axis.span.stop / factors[source_axis], 9)
        side = copy.shape[source_axis]
        indices = range(min(math.floor(low), side - 1), min(math.ceil(high), side))  # a level may end sooner
        scale = (high - low) / length
        if is_flipped:
            axes.append(Axis(axis.sources, indices[::-1]))
            scalings.append(AxisScaling(indices.stop - high, scale))
        else:
            axes.append(Axis(axis.sources, indices))
            scalings.append(AxisScaling(low - indices.start, scale))

    reduced = recipe._replace(stage=copy, view=View((*axes, channels), channel_axis=2))
    if copy.level and reduced.shape[:2] == size and scalings == [_UNSCALED, _UNSCALED]:
        return reduced  # the level has just the pixels that are wanted
    return _resampled(reduced, size, filter, scalings)


## Changes of values


def widened(recipe: Recipe, dtype: DType) -> Recipe:
    """Changes to a dtype that holds every value, if possible in the same pass as the moves."""
    stage_dtype = recipe.stage.dtype
    if recipe.dtype != stage_dtype and recipe.dtype.itemsize <= stage_dtype.itemsize:
        # An earlier change of dtype rounds, so the gather cannot skip it.
        return computed(recipe, Convert.model_construct(dtype=dtype.name))
    with np.errstate(over="ignore"):
        fills = tuple(fill.astype(dtype) for fill in recipe.view.fills)
    return recipe._replace(view=View(recipe.view.axes, recipe.view.channel_axis, fills), dtype=dtype)


def computed(recipe: Recipe, function: PixelFunction, can_mark_nodata: bool = True) -> Recipe:
    """Applies a function to each pixel. `can_mark_nodata` is as in `PictureInfo`."""
    *size, channels = recipe.shape
    nodata = function.result_nodata()
    keeps_nodata = nodata is None or repr(nodata) == repr(recipe.nodata)  # as text, since NaN != NaN
    if keeps_nodata and not function.changes(channels, recipe.dtype):
        return recipe

    new_channels, dtype = function.result(channels, recipe.dtype)
    if nodata is not None:
        _check_nodata_fits(nodata, dtype)
    else:
        nodata = _nodata_after(function, recipe, dtype, can_mark_nodata)
    stage = Computed((*size, new_channels), dtype, recipe, function, nodata)
    return Recipe.of(stage, nodata, function.alpha_after(recipe.alpha_channel))


def _nodata_after(
    function: PixelFunction, recipe: Recipe, dtype: DType, can_mark_nodata: bool
) -> float | None:
    """Returns the NoData of a function's result in `dtype`, if the function itself names none."""
    if recipe.nodata is None:
        return None
    is_normalised = dtype.kind == "f" and not function.keeps_units()
    if is_normalised and not can_mark_nodata:
        return 0.0  # a model would take -9999 or NaN for data
    # NoData takes the value that the function gives it. If that differs by channel, it keeps its own.
    empty_pixel = np.full((1, 1, recipe.shape[-1]), recipe.nodata, recipe.dtype)
    results: list[float] = np.unique(function.apply(empty_pixel)).tolist()
    if len(results) == 1:
        return results[0]
    return recipe.nodata if holds(dtype, recipe.nodata) else 0


def stretched(valid_pixels: ValidPixels, stretch: PercentileStretch, can_mark_nodata: bool) -> Recipe:
    """Stretches an image by the percentiles of its valid pixels."""
    source = valid_pixels.recipe
    dtype = np.dtype(stretch.dtype or source.dtype)
    nodata = stretch.nodata
    if nodata is not None:
        _check_nodata_fits(nodata, dtype)
    elif source.nodata is not None:
        is_kept = holds(dtype, source.nodata) and (can_mark_nodata or dtype.kind != "f")
        nodata = source.nodata if is_kept else 0
    stage = Stretched(source.shape, dtype, valid_pixels, stretch.percents, nodata)
    return Recipe.of(stage, nodata, source.alpha_channel)


def called(recipe: Recipe, pair: Recipe | None, function: BatchFunction, key: str) -> Recipe:
    """Passes the whole image through a user's function. `key` names the sample in messages."""
    *size, channels = recipe.shape
    new_channels, dtype = function.result(channels, recipe.dtype)
    return Recipe.of(Called((*size, new_channels), dtype, recipe, pair, function, key))


def _check_nodata_fits(nodata: float, dtype: DType) -> None:
    if not holds(dtype, nodata):
        raise ParameterError(f"nodata {nodata} does not fit in {dtype}", "choose a value that does")
