"""Runs the tests of `filter` that need pixels: sharpness, the share of valid pixels, and that of tissue."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array, Level, Size
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.plan import recipes
from cropctl.plan.nodata import valid_values
from cropctl.plan.render import Memo, Recipe, Renderer, bands_of
from cropctl.plan.samples import PendingTest, SamplePlan
from cropctl.steps.filters import sharpness


class Judge:
    """Runs each test of one source once, however many samples descend from the one that is tested."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._verdicts = Memo()

    def failed_test(self, sample: SamplePlan) -> PendingTest | None:
        """Returns the first test that the sample fails, or None if it passes all."""
        return self._first_failure(sample.tests)

    def fails_before_calls(self, sample: SamplePlan) -> bool:
        """True if the sample fails a test that needs no user's function, and so is not worth calling one."""
        early_tests = []
        for pending in sample.tests:
            if not pending.sample.layers[0].recipe.stage.nearest_call:
                early_tests.append(pending)
        return self._first_failure(early_tests) is not None

    def _first_failure(self, tests: Iterable[PendingTest]) -> PendingTest | None:
        for pending in tests:
            if not self._verdicts.get(pending, partial(self._passes, pending)):
                return pending
        return None

    def _passes(self, pending: PendingTest) -> bool:
        measure = _MEASURES[pending.test.key]
        return measure(self._renderer, pending.sample) >= pending.test.least


## The measures


def _sharpness(renderer: Renderer, sample: SamplePlan) -> float:
    read_rows = partial(renderer.render, sample.layers[0].recipe)
    return sharpness(read_rows, sample.shape[:2])


def _valid_share(renderer: Renderer, sample: SamplePlan) -> float:
    """Returns the share of valid pixels. A sample with a pair is only as good as the emptier of the two."""
    shares = []
    for layer in sample.layers:
        if layer.info.role != "mask":
            shares.append(sample.valid_pixels_of(layer).valid_share(renderer))
    return min(shares)


def _tissue_share(renderer: Renderer, sample: SamplePlan) -> float:
    """Returns the share of the sample that is tissue, from one map of its whole source."""
    size = sample.shape[:2]
    source = sample.root
    if not source:  # it was joined from tiles, so there are only its own pixels to look at
        tissue = TissueMap(renderer, sample.layers[0].recipe, levels=())
        return tissue.share_in(Placement.whole(size), size)

    find_tissue = partial(TissueMap, renderer, source.recipe, source.info.levels)
    tissue = renderer.memo.get(("tissue", source.recipe.stage), find_tissue)
    share = tissue.share_in(sample.provenance.placement, size)
    if share and sample.validity:  # a reduced level may show tissue where the full size has no data
        return min(share, _valid_share(renderer, sample))
    return share


_MEASURES = {"min_sharpness": _sharpness, "min_valid": _valid_share, "min_tissue": _tissue_share}


## Tissue is found by its saturation: glass is white or gray, and stains are not.

LEAST_SATURATION = 8 / 255  # as CLAM's
LEAST_BRIGHTNESS = 16 / 255  # the saturation of black is noise

_USUAL_REDUCTION = 4
_LEAST_MAP_SIDE = 128
_MOST_MAP_CELLS = 1 << 22
_MAP_ROWS_AT_ONCE = 64


class TissueMap:
    """Where the tissue of one RGB image lies. Each cell of the map is a pixel of a reduced copy.

    Making the map reads the coarsest of the file's levels that is fine enough.
    """

    def __init__(self, renderer: Renderer, recipe: Recipe, levels: Sequence[Level]) -> None:
        height, width, _ = recipe.shape
        size = _map_size(height, width, levels)
        self._cell_size = height / size[0], width / size[1]
        reduced = recipes.resized_from_level(recipe, size, "box", levels)
        if not reduced:
            reduced = recipes.resized(recipe, size, "box")
        bands = []
        for rows in bands_of(slice(0, size[0]), _MAP_ROWS_AT_ONCE):
            bands.append(_is_stained(renderer.render(reduced, rows), reduced))
        self._stained = _despeckled(np.concatenate(bands))

    def share_in(self, placement: Placement, size: Size) -> float:
        """Returns the share of a sample that is tissue. Padding is no tissue."""
        y, x = sorted(placement)  # in the order of the source's axes
        rows, row_overlaps = self._cells_under(y)
        columns, column_overlaps = self._cells_under(x)
        stained_cells = float(row_overlaps @ self._stained[rows, columns] @ column_overlaps)
        # Both areas are in the source's pixels.
        stained_area = stained_cells * math.prod(self._cell_size)
        sample_area = (size[0] * abs(placement.y.scale)) * (size[1] * abs(placement.x.scale))
        return round(stained_area / sample_area, 9)

    def _cells_under(self, axis: AxisPlacement) -> tuple[slice, Array]:
        cell_side = self._cell_size[axis.source_axis]
        cells = self._stained.shape[axis.source_axis]
        low, high = axis.source_interval
        return _overlaps(min(max(low / cell_side, 0), cells), min(max(high / cell_side, 0), cells))


def _map_size(height: int, width: int, levels: Sequence[Level]) -> Size:
    """Returns how many cells the map of an image has, down and across."""
    usual = min(height / _LEAST_MAP_SIDE, width / _LEAST_MAP_SIDE, _USUAL_REDUCTION)
    finest_level = max(levels[0].factors) if levels else 1  # so that the full size is not decoded
    reduction = max(usual, finest_level, math.sqrt(height * width / _MOST_MAP_CELLS))
    return max(int(height / reduction), 1), max(int(width / reduction), 1)


@lru_cache(4096)  # the tiles of a row or a column share one
def _overlaps(low: float, high: float) -> tuple[slice, Array]:
    """Returns the cells that an interval touches, and how much of each it covers."""
    edges = np.arange(math.floor(low), math.ceil(high) + 1)
    return slice(edges[0], edges[-1]), np.diff(edges.clip(low, high))


def _is_stained(pixels: Array, recipe: Recipe) -> Array:
    """Returns which of the pixels, which were rendered from `recipe`, have colour enough to be tissue."""
    red, green, blue = (pixels[..., band].astype(np.float32) for band in range(3))
    brightest = np.maximum(np.maximum(red, green), blue)
    darkest = np.minimum(np.minimum(red, green), blue)
    stained: Array = brightest - darkest > LEAST_SATURATION * brightest
    if recipe.nodata is not None:
        stained &= valid_values(pixels[..., :3], recipe.nodata).any(axis=2)
    if pixels.dtype == np.uint8:  # deeper images seldom use their whole range
        stained &= brightest > LEAST_BRIGHTNESS * opaque(pixels.dtype)
    if recipe.alpha_channel is not None:
        stained &= pixels[..., recipe.alpha_channel] != 0
    return stained


def _despeckled(mask: Array) -> Array:
    """Returns the median of the 3 x 3 booleans around each."""
    padded = np.pad(mask, 1, "edge").astype(np.uint8)
    sums_of_three = padded[:-2] + padded[1:-1] + padded[2:]
    sums_of_nine = sums_of_three[:, :-2] + sums_of_three[:, 1:-1] + sums_of_three[:, 2:]
    return np.asarray(sums_of_nine > 4)
