"""Cuts an object to a window of its own image."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cropctl.labels.box import Box
from cropctl.labels.model import Object
from cropctl.labels.oriented import four_corners
from cropctl.labels.rle import Patch

if TYPE_CHECKING:
    from cropctl.labels.polygons import Region


class Piece(NamedTuple):
    visible: float  # the share of the object that is left
    object: Object


class Cutter:
    """Holds an object's decoded geometry from one window to the next."""

    def __init__(self, obj: Object) -> None:
        self._object = obj

    @cached_property
    def patch(self) -> Patch:
        assert self._object.rle
        return self._object.rle.decode()

    @cached_property
    def _region(self) -> "Region":
        from cropctl.labels.polygons import region_of

        return region_of(self._object.rings)

    def cut(self, window: Box) -> Piece | None:
        """None where nothing is left. Keypoints and RLE stay whole: they are cut as they are moved."""
        if self._object.rle:
            return self._cut_mask(window)
        return self._cut_rings(window) if self._object.rings else self._cut_box(window)

    def _cut_box(self, window: Box) -> Piece | None:
        obj = self._object
        box = window.intersection(obj.box)
        if box.empty:
            return None
        visible = box.area / obj.box.area
        return Piece(visible, obj._replace(box=box, area=obj.area and obj.area * visible))

    def _cut_rings(self, window: Box) -> Piece | None:
        from cropctl.labels.polygons import clip, hull, rings_of

        obj = self._object
        left = clip(self._region, window)
        rings = rings_of(left)
        if not rings or (box := Box.around(rings)).empty:
            return None
        if obj.corners:
            obj = obj._replace(box=box, area=left.area, corners=four_corners(hull(rings), like=obj.corners))
        else:
            obj = obj._replace(box=box, area=left.area, polygons=rings)
        return Piece(left.area / self._region.area, obj)

    def _cut_mask(self, window: Box) -> Piece | None:
        obj, (top, left, pixels) = self._object, self.patch
        assert obj.rle
        x0, x1 = (max(round(x) - left, 0) for x in (window.x0, window.x1))
        y0, y1 = (max(round(y) - top, 0) for y in (window.y0, window.y1))
        area = int(pixels[y0:y1, x0:x1].sum())
        if not area:
            return None
        return Piece(area / obj.rle.area, obj._replace(area=area))
