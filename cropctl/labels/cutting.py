"""Cuts an object to a window of its own image."""

from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array
from cropctl.labels.box import Box
from cropctl.labels.model import Object
from cropctl.labels.oriented import four_corners
from cropctl.labels.rle import Patch

if TYPE_CHECKING:
    from cropctl.labels.polygons import Region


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

        Keypoints and RLE masks are left whole here. `Mover` cuts them as it moves them.
        """
        if self._object.rle:
            return self._cut_mask(window)
        return self._cut_rings(window) if self._object.rings else self._cut_box(window)

    def _cut_box(self, window: Box) -> CutObject | None:
        obj = self._object
        box = window.intersection(obj.box)
        if box.empty:
            return None
        visible = box.area / obj.box.area
        return CutObject(visible, obj._replace(box=box, area=obj.area and obj.area * visible))

    def _cut_rings(self, window: Box) -> CutObject | None:
        from cropctl.labels.polygons import clip, hull, rings_of

        obj = self._object
        left = clip(self._region, window)
        rings = rings_of(left)
        if not rings or (box := Box.around(rings)).empty:
            return None
        area = left.area
        if obj.corners:
            obj = obj._replace(box=box, area=area, corners=four_corners(hull(rings), like=obj.corners))
        else:
            obj = obj._replace(box=box, area=area, polygons=rings)
        return CutObject(area / self._area, obj)

    def _cut_mask(self, window: Box) -> CutObject | None:
        obj, (top, left, pixels) = self._object, self.patch
        rows, heights = _coverage(window.y0 - top, window.y1 - top, pixels.shape[0])
        columns, widths = _coverage(window.x0 - left, window.x1 - left, pixels.shape[1])
        area = float(np.einsum("yx,y,x->", pixels[rows, columns], heights, widths))
        return CutObject(area / self._area, obj._replace(area=area)) if area else None


def _coverage(low: float, high: float, length: int) -> tuple[slice, Array]:
    """The pixels that an interval meets, and the share of each: after a resize it can end inside one."""
    first, stop = max(floor(low), 0), min(max(ceil(high), 0), length)
    starts = np.arange(first, stop)
    return slice(first, stop), np.minimum(starts + 1, high) - np.maximum(starts, low)
