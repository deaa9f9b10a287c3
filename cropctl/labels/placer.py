"""Gives each sample the objects that it shows, cut to its edges and moved to its pixels."""

from math import isclose
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box_index import BoxIndex
from cropctl.labels.catalog import Catalog
from cropctl.labels.cutting import Cutter
from cropctl.labels.keypoints import keypoints_within
from cropctl.labels.model import Annotation, Fields, Keypoint, Object
from cropctl.labels.moving import Mover
from cropctl.labels.oriented import unmirror
from cropctl.labels.rle import Rle
from cropctl.labels.sample_windows import SampleWindows
from cropctl.labels.text import is_number

_ROUNDING = 1e-9  # a share that is exactly enough may come out a hair short


class Placed(NamedTuple):
    """The labels of one sample."""

    annotation: Annotation  # in the sample's pixels
    kept: tuple[int, ...]  # each of its objects' index in the source
    cut: int  # how many of them were cut
    too_little: tuple[int, ...] = ()  # the source's objects that it shows too little of to keep


class Placer:
    """Places the objects of one image in its samples. Any number of threads may share it."""

    def __init__(self, annotation: Annotation, catalog: Catalog, min_visible: float) -> None:
        self._annotation, self._catalog = annotation, catalog
        self._min_visible = min_visible
        self._extents = [obj.extent for obj in annotation.objects]
        self._index = BoxIndex(self._extents)
        self._cutters: dict[int, Cutter] = {}  # threads that race here only do the same work twice
        self._least_shares: dict[int, float] = {}

    def place(self, placement: Placement, size: Size, windows: SampleWindows | None = None) -> Placed:
        """Returns the labels of the sample that has this placement and size.

        `windows` are all the image's samples. With them, no object is lost to the cuts between samples.
        """
        extra = _rescaled(self._annotation.extra, placement)
        if not self._annotation.objects:
            return Placed(self._annotation._replace(extra=extra), (), 0)
        mover = Mover(placement, size)
        window, unmoved = mover.window, placement == Placement.whole(size)
        objects, kept, too_little, cut = [], [], [], 0
        for index in () if window.empty else self._index.meeting(window):
            obj = self._annotation.objects[index]
            whole = window.holds(self._extents[index])
            if not whole:
                piece = self._cutter(index).cut(window)
                if piece is None or not self._is_enough(index, piece.visible, windows):
                    too_little += [index] if piece else []
                    continue
                obj = piece.object._replace(cut=True)
            moved = obj if unmoved and _fits(obj, mover) else self._moved(index, obj, whole, mover)
            if whole or moved.rle or not obj.rle:  # a resize may leave no pixel of a mask's cut edge
                objects.append(moved)
                kept.append(index)
                cut += not whole
        annotation = self._annotation._replace(objects=tuple(objects), extra=extra, ignored_regions=())
        return Placed(annotation, tuple(kept), cut, tuple(too_little))

    def _is_enough(self, index: int, visible: float, windows: SampleWindows | None) -> bool:
        visible += _ROUNDING
        if visible >= self._min_visible:
            return True
        if not windows or self._min_visible >= 1:  # only whole objects are wanted
            return False
        if self._annotation.objects[index].is_crowd_or_ignored:  # or its piece would pass for background
            return True
        if index not in self._least_shares:
            cutter, extent = self._cutter(index), self._extents[index]
            self._least_shares[index] = windows.least_share(cutter, extent, self._min_visible - _ROUNDING)
        return visible >= self._least_shares[index]

    def _cutter(self, index: int) -> Cutter:
        if index not in self._cutters:
            self._cutters[index] = Cutter(self._annotation.objects[index])
        return self._cutters[index]

    def _moved(self, index: int, obj: Object, whole: bool, mover: Mover) -> Object:
        # A file's box may lie apart from its polygon or mask, and so outside the sample that shows those
        box = mover.box(self._extents[index] if mover.window.intersection(obj.box).empty else obj.box)
        area = obj.area and round(obj.area * mover.area_scale, 6)
        corners = obj.corners and mover.ring(obj.corners)
        if corners and mover.placement.mirrored:
            corners = unmirror(corners)
        rle = None
        if obj.rle and (patch := mover.patch(self._cutter(index).patch)).pixels.any():
            rle = Rle.from_patch(patch, mover.size, obj.rle.compressed)
            if not whole:
                box, area = rle.box, rle.area
        polygons = tuple(map(mover.ring, obj.polygons))
        keypoints = obj.keypoints and self._moved_keypoints(self._annotation.objects[index], mover)
        return obj._replace(
            box=box, polygons=polygons, corners=corners, rle=rle, keypoints=keypoints, area=area
        )

    def _moved_keypoints(self, obj: Object, mover: Mover) -> tuple[Keypoint, ...]:
        moved = tuple(map(mover.keypoint, keypoints_within(mover.window, obj.keypoints, obj.box)))
        flip = self._catalog.categories[obj.category].flip
        return tuple(moved[i] for i in flip) if flip and mover.placement.mirrored else moved


def _fits(obj: Object, mover: Mover) -> bool:
    """Whether an object can stay exactly as it is, in a sample that starts where its source does."""
    return (
        not obj.cut
        and mover.window.holds(obj.box, slack=0)
        and (obj.rle.size == mover.size if obj.rle else mover.window.holds(obj.extent, slack=0))
        and obj.keypoints == keypoints_within(mover.window, obj.keypoints, obj.box)
    )


def _rescaled(extra: Fields, placement: Placement) -> Fields:
    """Updates DOTA's `gsd`, in metres a pixel, for a resize. `null` is DOTA's word for unknown."""
    y, x = abs(placement.y.scale), abs(placement.x.scale)
    if y == x == 1 or not is_number(extra.get("gsd")):
        return extra
    gsd = float(extra["gsd"]) * (y + x) / 2
    return {**extra, "gsd": f"{gsd:.12g}" if isclose(y, x, rel_tol=0.01) else "null"}
