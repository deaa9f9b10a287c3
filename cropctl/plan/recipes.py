"""What each operation does to a recipe."""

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
from cropctl.plan.render import Loaded, Recipe
from cropctl.plan.stages import AxisScaling, Computed, Resampled
from cropctl.steps.converts import Convert
from cropctl.steps.operations import PixelFunction

# How much larger than the result a JPEG stays when it shrinks on load, for the filter to work on.
SHRINK_HEADROOM = 1.4
LEVEL_TOLERANCE = 1.02  # a level of 0.504 um will do for 0.5 um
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


def weighted(recipe: Recipe, validity: Recipe) -> Recipe:
    """Makes the resize that has just been planned give no weight to pixels that are 0 in `validity`."""
    stage = recipe.stage
    assert isinstance(stage, Resampled)
    of_input = resized(validity, stage.input.shape[:2], "nearest")  # the input may be an overview
    return recipe._replace(stage=replace(stage, validity=of_input))


def resized_from_shrunken(recipe: Recipe, size: Size, filter: Filter) -> Recipe | None:
    """Resizes a JPEG that is decoded at a reduced size. Returns None if it must be decoded in full."""
    room = min(recipe.shape[a] / size[a] for a in (0, 1)) / SHRINK_HEADROOM
    shrink = next((factor for factor in (8, 4, 2) if factor <= room), None)
    if not shrink or not isinstance(stage := recipe.stage, Loaded):
        return None
    height, width = (-(-n // shrink) for n in stage.shape[:2])
    loaded = replace(stage, shape=(height, width, stage.shape[2]), windowed=False, shrink=shrink)
    return _resized_from(loaded, (shrink, shrink), recipe, size, filter)


def resized_from_level(recipe: Recipe, size: Size, filter: Filter, levels: Sequence[Level]) -> Recipe | None:
    """Resizes the coarsest of a file's reduced copies that is fine enough. Returns None if none is."""
    if not isinstance(stage := recipe.stage, Loaded) or stage.level:
        return None
    room = {axis.sources[0]: recipe.shape[a] / size[a] for a, axis in enumerate(recipe.view.axes[:2])}
    fine = [level for level in levels if all(level.factors[a] <= room[a] * LEVEL_TOLERANCE for a in (0, 1))]
    if not fine:
        return None
    loaded = replace(stage, shape=(*fine[-1].size, stage.shape[2]), level=fine[-1])
    return _resized_from(loaded, fine[-1].factors, recipe, size, filter)


def _resized_from(
    loaded: Loaded, factors: Sequence[float], recipe: Recipe, size: Size, filter: Filter
) -> Recipe | None:
    """Resizes the part of a reduced picture that the recipe shows, if that is only cropped and turned."""
    if filter == "nearest" or recipe.view.fills:
        return None
    axes, scalings = [], []
    for axis, length in zip(recipe.view.axes, size, strict=False):
        factor, most = factors[axis.sources[0]], loaded.shape[axis.sources[0]]
        low, high = round(axis.span.start / factor, 9), round(axis.span.stop / factor, 9)
        table = range(min(math.floor(low), most - 1), min(math.ceil(high), most))  # a level may end sooner
        if not (axis.is_slice or Axis(axis.sources, axis.indices[::-1]).is_slice):
            return None
        axes.append(Axis(axis.sources, table if axis.is_slice else table[::-1]))
        scalings.append(
            AxisScaling(low - table.start if axis.is_slice else table.stop - high, (high - low) / length)
        )
    reduced = recipe._replace(stage=loaded, view=View((*axes, recipe.view.axes[2]), 2))
    is_there_already = reduced.shape[:2] == size and scalings == [(0, 1), (0, 1)]
    return reduced if is_there_already and loaded.level else _resampled(reduced, size, filter, scalings)


def enlarged(recipe: Recipe, size: Size, filter: Filter) -> Recipe:
    """Enlarges by a whole factor, though `size` may be a few pixels more or less than that gives."""
    factor = round(max(size) / max(recipe.shape[:2]))
    if filter != "nearest":
        return _resampled(recipe, size, filter, [AxisScaling(0.0, 1 / factor)] * 2)
    picks = {a: np.minimum(np.arange(size[a]) // factor, recipe.shape[a] - 1) for a in (0, 1)}
    return recipe._replace(view=recipe.view.pick(picks))


def computed(recipe: Recipe, function: PixelFunction, can_mark_nodata: bool = True) -> Recipe:
    nodata = function.result_nodata()
    if not function.changes(recipe.shape[2], recipe.dtype) and repr(nodata) in ("None", repr(recipe.nodata)):
        return recipe
    channels, dtype = function.result(recipe.shape[2], recipe.dtype)
    if nodata is not None and not holds(dtype, nodata):
        raise ParameterError(f"nodata {nodata} does not fit in {dtype}", "choose a value that does")
    is_normalised = dtype.kind == "f" and not function.keeps_units()
    if nodata is None and recipe.nodata is not None and is_normalised and not can_mark_nodata:
        nodata = 0.0  # a model would take -9999 or NaN for data
    if nodata is None and (own := recipe.nodata) is not None:
        # It takes the value that the function gives it. If that differs by channel, it keeps its own.
        results = np.unique(function.apply(np.full((1, 1, recipe.shape[2]), own, recipe.dtype)))
        nodata = results.item() if len(results) == 1 else own if holds(dtype, own) else 0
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
