"""What each operation does to a recipe."""

import math

import numpy as np

from cropctl.core.dtypes import fill_values, holds
from cropctl.core.types import Array, DType, Size
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Fill
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import Window, nearest_indices
from cropctl.plan.render import Loaded, Recipe
from cropctl.plan.stages import AxisScaling, Computed, Resampled
from cropctl.steps.converts import Convert
from cropctl.steps.operations import PixelFunction

# How much larger than the result a JPEG stays when it shrinks on load, for the filter to work on.
SHRINK_HEADROOM = 1.4
SLACK = 1e-6  # of a pixel: placements are floats


def fill_for(recipe: Recipe, fill: Fill | None) -> Array:
    """The padding's values in the recipe's dtype: `fill`, or else its NoData, or else 0."""
    default = 0 if recipe.nodata is None else recipe.nodata
    return fill_values(fill or default, recipe.dtype, recipe.shape[2])


def moved(
    recipe: Recipe, windows: dict[int, Window], fill: Fill | None = None, transposed: bool = False
) -> Recipe:
    view = recipe.view.swap(0, 1) if transposed else recipe.view
    pads = any(window.needs_fill(view.shape[axis]) for axis, window in windows.items())
    view = view.take(windows, fill_for(recipe, fill) if pads else None)
    return Recipe(recipe.stage, view, recipe.dtype, recipe.nodata, recipe.alpha_channel)


def widened(recipe: Recipe, dtype: DType) -> Recipe:
    if recipe.dtype != recipe.stage.dtype and recipe.dtype.itemsize <= recipe.stage.dtype.itemsize:
        # An earlier change of dtype rounds, so the gather cannot skip it.
        return computed(recipe, Convert.model_construct(dtype=dtype.name))
    with np.errstate(over="ignore"):
        view = View(recipe.view.axes, 2, tuple(fill.astype(dtype) for fill in recipe.view.fills))
    return recipe._replace(view=view, dtype=dtype)


def resized(recipe: Recipe, size: Size, filter: Filter) -> Recipe:
    old = recipe.shape[:2]
    if size == old:
        return recipe
    if filter == "nearest":
        return recipe._replace(view=recipe.view.pick({a: nearest_indices(old[a], size[a]) for a in (0, 1)}))
    return _resampled(recipe, size, filter, [AxisScaling(0.0, old[a] / size[a]) for a in (0, 1)])


def _resampled(recipe: Recipe, size: Size, filter: Filter, scalings: list[AxisScaling]) -> Recipe:
    stage = Resampled((*size, recipe.shape[2]), recipe.dtype, recipe, filter, (scalings[0], scalings[1]))
    return Recipe.of(stage, recipe.nodata, recipe.alpha_channel)


def resized_from_shrunken(recipe: Recipe, size: Size, filter: Filter) -> Recipe | None:
    """Resizes a JPEG that is decoded at a reduced size. Returns None if it must be decoded in full."""
    stage, axes = recipe.stage, recipe.view.axes
    room = min(recipe.shape[a] / size[a] for a in (0, 1)) / SHRINK_HEADROOM
    shrink = next((factor for factor in (8, 4, 2) if factor <= room), None)
    if not shrink or filter == "nearest" or not isinstance(stage, Loaded) or recipe.view.fills:
        return None
    shrunken, scalings = [], []
    for axis, length in zip(axes, size, strict=False):
        low, high = axis.span.start / shrink, axis.span.stop / shrink
        table = range(math.floor(low), math.ceil(high))
        if axis.is_slice:
            shrunken.append(Axis(axis.sources, table))
        elif Axis(axis.sources, axis.indices[::-1]).is_slice:
            shrunken.append(Axis(axis.sources, table[::-1]))
        else:
            return None
        scalings.append(AxisScaling(low % 1 if axis.is_slice else -high % 1, (high - low) / length))
    height, width = (-(-n // shrink) for n in stage.shape[:2])
    loaded = Loaded((height, width, stage.shape[2]), stage.dtype, stage.number, stage.role, False, shrink)
    reduced = recipe._replace(stage=loaded, view=View((*shrunken, axes[2]), 2))
    return _resampled(reduced, size, filter, scalings)


def computed(recipe: Recipe, function: PixelFunction) -> Recipe:
    if not function.changes(recipe.shape[2], recipe.dtype):
        return recipe
    channels, dtype = function.result(recipe.shape[2], recipe.dtype)
    nodata = recipe.nodata
    if nodata is not None:
        # It takes the value that the function gives it. If that differs by channel, it keeps its own.
        results = np.unique(function.apply(np.full((1, 1, recipe.shape[2]), nodata, recipe.dtype)))
        nodata = results.item() if len(results) == 1 else nodata if holds(dtype, nodata) else 0
    stage = Computed((*recipe.shape[:2], channels), dtype, recipe, function, nodata)
    return Recipe.of(stage, nodata, function.alpha_after(recipe.alpha_channel))


def restored(recipe: Recipe, placement: Placement, filter: Filter) -> tuple[Recipe, list[range]] | None:
    """Undoes a placement: returns the sample's real pixels as they lay in its source, and where they lay.

    Returns None for a sample that is all padding.
    """
    covered, windows, scalings = [], {}, []
    for source_axis, axis in enumerate(sorted(placement)):
        first, stop = (math.ceil(end - 0.5 - SLACK) for end in axis.source_interval)
        if stop <= first:
            return None
        low, high = math.floor(axis.start + SLACK), math.ceil(axis.stop - SLACK)
        forward = axis.scale > 0
        windows[source_axis] = Window(low, high - low) if forward else Window(high - 1, high - low, -1)
        offset = (first - axis.to_source(low if forward else high)) / abs(axis.scale)
        scalings.append(AxisScaling(round(offset, 9), 1 / abs(axis.scale)))
        covered.append(range(first, stop))
    recipe = moved(recipe, windows, transposed=placement.transposed)
    size = len(covered[0]), len(covered[1])
    unscaled = all(abs(offset) + abs(scale - 1) < SLACK**2 for offset, scale in scalings)
    if unscaled and size == recipe.shape[:2]:
        return recipe, covered
    if filter != "nearest":
        return _resampled(recipe, size, filter, scalings), covered
    picks = {
        a: (offset + (np.arange(size[a]) + 0.5) * scale + SLACK).astype(np.int64).clip(0, recipe.shape[a] - 1)
        for a, (offset, scale) in enumerate(scalings)
    }
    return recipe._replace(view=recipe.view.pick(picks)), covered
