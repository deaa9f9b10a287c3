"""Cuts an object to a window of its own image, and decides how small a piece of it is worth keeping."""

from collections.abc import Sequence
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array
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
    """Cuts one object to any number of windows, and decodes its geometry only once."""

    def __init__(self, obj: Object) -> None:
        self._object = obj

    @cached_attribute
    def patch(self) -> Patch:
        assert self._object.rle
        return self._object.rle.decode()

    @cached_attribute
    def _region(self) -> "Region":
        from cropctl.labels.polygons import region_of

        return region_of(self._object.rings)

    @cached_attribute
    def _area(self) -> float:
        return self._object.rle.area if self._object.rle else self._region.area

    def cut(self, window: Box) -> CutObject | None:
        """Returns the part of the object inside the window, or None if there is none.

        Keypoints and RLE masks are left whole here. A `Placer` cuts them as it moves them.
        """
        if self._object.rle:
            return self._cut_mask(window)
        if self._object.rings:
            return self._cut_rings(window)
        return self._cut_box(window)

    def visible_share(self, window: Box) -> float:
        piece = self.cut(window)
        return piece.visible if piece else 0

    def _cut_box(self, window: Box) -> CutObject | None:
        obj = self._object
        box = window.intersection(obj.box)
        if box.empty:
            return None
        visible = box.area / obj.box.area
        area = obj.area * visible if obj.area else obj.area
        return CutObject(visible, obj._replace(box=box, area=area))

    def _cut_rings(self, window: Box) -> CutObject | None:
        from cropctl.labels.polygons import clip, hull, rings_of

        obj = self._object
        inside = clip(self._region, window)
        rings = rings_of(inside)
        if not rings:
            return None
        box = Box.around(rings)
        if box.empty:
            return None
        area = inside.area
        if obj.corners:
            obj = obj._replace(box=box, area=area, corners=four_corners(hull(rings), like=obj.corners))
        else:
            obj = obj._replace(box=box, area=area, polygons=rings)
        return CutObject(area / self._area, obj)

    def _cut_mask(self, window: Box) -> CutObject | None:
        top, left, pixels = self.patch
        rows, heights = _coverage(window.y0 - top, window.y1 - top, pixels.shape[0])
        columns, widths = _coverage(window.x0 - left, window.x1 - left, pixels.shape[1])
        area = float(np.einsum("yx,y,x->", pixels[rows, columns], heights, widths))
        if not area:
            return None
        return CutObject(area / self._area, self._object._replace(area=area))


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

    def least_share(self, cutter: Cutter, extent: Box, min_visible: float) -> float:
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
            share = cutter.visible_share(window)
            if share >= min_visible:
                return min_visible
            shares.append(share)
        # The sum counts overlaps twice, and the bounds include the gaps between windows.
        together = min(sum(shares), cutter.visible_share(Box.around(windows)))
        if together < min_visible:
            return min_visible
        return max(shares)

    def _meeting(self, extent: Box) -> list[Box]:
        left, top, right, bottom = self._edges
        meets = (left < extent.x1) & (right > extent.x0) & (top < extent.y1) & (bottom > extent.y0)
        return [Box(*edges) for edges in self._edges[:, meets].T.tolist()]
