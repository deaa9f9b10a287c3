"""Cuts objects to windows of their own image, and decides how small a piece of one is worth keeping."""

from collections.abc import Sequence
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array
from cropctl.labels.arrays import as_array, as_boxes, bounds_of
from cropctl.labels.box import SLACK, Box, four_corners
from cropctl.labels.model import Object
from cropctl.labels.rle import Patch

if TYPE_CHECKING:
    from cropctl.labels.polygons import Region
    from cropctl.plan.samples import SamplePlan


class CutObject(NamedTuple):
    """What a window leaves of an object."""

    visible: float  # the share of the object that is left
    object: Object


class Cutter:
    """Cuts the objects of one image to any number of windows, and decodes the geometry of each only once.

    Objects are known by their index. Threads that race here only do the same work twice.
    """

    def __init__(self, objects: Sequence[Object]) -> None:
        self._objects = objects
        self._patches: dict[int, Patch] = {}
        self._regions: dict[int, Region] = {}

    def patch(self, index: int) -> Patch:
        if index not in self._patches:
            rle = self._objects[index].rle
            assert rle
            self._patches[index] = rle.decode()
        return self._patches[index]

    def cut(self, indices: Sequence[int], windows: Array) -> list[CutObject | None]:
        """Returns the part of each object that is inside its window, or None where there is none.

        Keypoints and RLE masks are left whole here. A `Placer` cuts them as it moves them.
        """
        pieces: list[CutObject | None] = [None] * len(indices)
        outlined = []
        for place, (index, window) in enumerate(zip(indices, as_boxes(windows), strict=True)):
            obj = self._objects[index]
            if obj.rle:
                pieces[place] = _cut_mask(obj, obj.rle.area, self.patch(index), window)
            elif obj.rings:
                outlined.append(place)
            else:
                pieces[place] = _cut_box(obj, window)
        if outlined:
            cut_outlines = self._cut_outlines([indices[place] for place in outlined], windows[outlined])
            for place, piece in zip(outlined, cut_outlines, strict=True):
                pieces[place] = piece
        return pieces

    def visible_share(self, index: int, window: Box) -> float:
        piece = self.cut([index], as_array([window]))[0]
        return piece.visible if piece else 0

    def _cut_outlines(self, indices: Sequence[int], windows: Array) -> list[CutObject | None]:
        from cropctl.labels.polygons import areas_of, clip_each, hulls_of, rings_of_each

        regions = self._regions_of(indices)
        insides = clip_each(regions, windows)
        outlines = rings_of_each(insides)
        areas = areas_of(insides)
        whole_areas = areas_of(regions)
        with_area = [place for place, rings in enumerate(outlines) if rings]
        boxes = as_boxes(bounds_of([outlines[place] for place in with_area]))
        oriented = [place for place in with_area if self._objects[indices[place]].corners]
        hulls = dict(zip(oriented, hulls_of([outlines[place] for place in oriented]), strict=True))

        pieces: list[CutObject | None] = [None] * len(indices)
        for place, box in zip(with_area, boxes, strict=True):
            if box.empty:
                continue
            obj = self._objects[indices[place]]
            area = areas[place]
            if obj.corners:
                obj = obj._replace(box=box, area=area, corners=four_corners(hulls[place], like=obj.corners))
            else:
                obj = obj._replace(box=box, area=area, polygons=outlines[place])
            pieces[place] = CutObject(area / whole_areas[place], obj)
        return pieces

    def _regions_of(self, indices: Sequence[int]) -> Array:
        from cropctl.labels.polygons import regions_of

        new = [index for index in set(indices) if index not in self._regions]
        self._regions.update(zip(new, regions_of([self._objects[index].rings for index in new]), strict=True))
        return np.fromiter(map(self._regions.__getitem__, indices), object)


def _cut_box(obj: Object, window: Box) -> CutObject | None:
    box = window.intersection(obj.box)
    if box.empty:
        return None
    visible = box.area / obj.box.area
    area = obj.area * visible if obj.area else obj.area
    return CutObject(visible, obj._replace(box=box, area=area))


def _cut_mask(obj: Object, whole_area: int, patch: Patch, window: Box) -> CutObject | None:
    top, left, pixels = patch
    rows, heights = _coverage(window.y0 - top, window.y1 - top, pixels.shape[0])
    columns, widths = _coverage(window.x0 - left, window.x1 - left, pixels.shape[1])
    area = float(np.einsum("yx,y,x->", pixels[rows, columns], heights, widths))
    if not area:
        return None
    return CutObject(area / whole_area, obj._replace(area=area))


def _coverage(low: float, high: float, length: int) -> tuple[slice, Array]:
    """Returns the pixels that an interval meets, and the share of each. After a resize it can end in one."""
    first = max(floor(low), 0)
    stop = min(max(ceil(high), 0), length)
    starts = np.arange(first, stop)
    return slice(first, stop), np.minimum(starts + 1, high) - np.maximum(starts, low)


class SampleWindows:
    """All the samples of one source, as boxes in its pixels. Nothing is computed until an object is cut."""

    def __init__(self, samples: Sequence["SamplePlan"], keeps_largest: bool = True) -> None:
        self._samples = samples
        self._keeps_largest = keeps_largest  # not if the user has said how much of an object must show

    @cached_attribute
    def _edges(self) -> Array:
        """Four rows: the left, top, right and bottom edge of each window."""
        windows = []
        for sample in self._samples:
            if not sample.dropped:
                y, x = sorted(sample.provenance.placement)
                top, bottom = y.source_interval
                left, right = x.source_interval
                windows.append((left, top, right, bottom))
        return np.array(windows, float).reshape(-1, 4).round(9).T.copy()

    @cached_attribute
    def _largest_sides(self) -> tuple[float, float]:
        left, top, right, bottom = self._edges
        return float((right - left).max(initial=0)), float((bottom - top).max(initial=0))

    def least_share(self, cutter: Cutter, index: int, extent: Box, min_visible: float) -> float:
        """Returns the share of an object that a sample must show to keep it: `min_visible`, or less.

        An object that cannot fit in a sample keeps every piece. Any other keeps its largest, unless the
        samples show too little of it even together, as when a crop has cut most of it away.
        """
        width, height = self._largest_sides
        if extent.width > width + SLACK or extent.height > height + SLACK:
            return 0
        if not self._keeps_largest:
            return min_visible
        windows = self._meeting(extent)
        if not windows or any(window.holds(extent) for window in windows):
            return min_visible
        windows.sort(key=lambda window: window.intersection(extent).area, reverse=True)
        shares = []
        for window in windows:
            share = cutter.visible_share(index, window)
            if share >= min_visible:
                return min_visible
            shares.append(share)
        # The sum counts overlaps twice, and the bounds include the gaps between windows.
        together = min(sum(shares), cutter.visible_share(index, Box.around(windows)))
        if together < min_visible:
            return min_visible
        return max(shares)

    def _meeting(self, extent: Box) -> list[Box]:
        left, top, right, bottom = self._edges
        meets = (left < extent.x1) & (right > extent.x0) & (top < extent.y1) & (bottom > extent.y0)
        return as_boxes(self._edges[:, meets].T)
