"""Gives each sample the objects that it shows, cut to its edges and moved to its pixels.

What cannot follow the pixels is left out, so that it does not end up in the wrong place.
"""

import re
from collections import Counter
from math import isclose
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.labels.box import Box, BoxIndex, Ring, unmirror
from cropctl.labels.catalog import Catalog, has_unknown_sides
from cropctl.labels.cutter import Cutter, SampleWindows
from cropctl.labels.model import UNLABELLED, Annotation, Fields, Keypoint, Object
from cropctl.labels.rle import Patch, Rle
from cropctl.labels.text import is_number

UNSWAPPABLE = "keypoints that a mirror cannot swap"

_ROUNDING = 1e-9  # a share that is exactly enough may come out a hair short
_GRID = 1e6  # results are rounded to a millionth of a pixel, so that 376.97 - 256 is written as 120.97
# The names of extra fields that hold coordinates, and of those that only look as if they did
_COORDINATES = re.compile(r"box|obb|poly|point|kpts|segment|cent(er|re)", re.IGNORECASE)
_OTHER_NUMBERS = re.compile(r"score|conf|viewpoint|visibility|_ids?$", re.IGNORECASE)


class Placed(NamedTuple):
    """The labels of one sample."""

    annotation: Annotation  # in the sample's pixels
    kept: tuple[int, ...]  # the index in the source of each of the sample's objects
    cut: int  # how many of them were cut
    too_little: tuple[int, ...] = ()  # the source's objects that the sample shows too little of to keep


class Placer:
    """Places the objects of one image in its samples. Any number of threads may share it."""

    def __init__(self, annotation: Annotation, catalog: Catalog, min_visible: float) -> None:
        self._annotation = annotation
        self._catalog = catalog
        self._min_visible = min_visible
        self._extents = [obj.extent for obj in annotation.objects]
        self._index = BoxIndex(self._extents)
        self._cutters: dict[int, Cutter] = {}  # threads that race here only do the same work twice
        self._least_shares: dict[int, float] = {}

    def place(self, placement: Placement, size: Size, windows: SampleWindows | None = None) -> Placed:
        """Returns the labels of the sample that has this placement and size.

        `windows` are all the image's samples. With them, no object is lost to the cuts between samples.
        """
        extra = _with_rescaled_gsd(self._annotation.extra, placement)
        if not self._annotation.objects:
            return Placed(self._annotation._replace(extra=extra), (), 0)
        mover = Mover(placement, size)
        window = mover.window
        is_unmoved = placement == Placement.whole(size)
        candidates = [] if window.empty else self._index.meeting(window)
        objects = []
        kept = []
        too_little = []
        cut_count = 0
        for index in candidates:
            obj = self._annotation.objects[index]
            is_whole = window.holds(self._extents[index])
            if not is_whole:
                piece = self._cutter(index).cut(window)
                if piece is None:
                    continue
                if not self._is_enough(index, piece.visible, windows):
                    too_little.append(index)
                    continue
                obj = piece.object._replace(cut=True)
            stays = is_unmoved and _can_stay(obj, mover)
            moved = obj if stays else self._moved(index, obj, is_whole, mover)
            if not is_whole:
                if obj.rle and not moved.rle:  # a resize may leave no pixel of a mask's cut edge
                    continue
                cut_count += 1
            objects.append(moved)
            kept.append(index)
        annotation = self._annotation._replace(objects=tuple(objects), extra=extra, ignored_regions=())
        return Placed(annotation, tuple(kept), cut_count, tuple(too_little))

    def _is_enough(self, index: int, visible: float, windows: SampleWindows | None) -> bool:
        visible += _ROUNDING
        if visible >= self._min_visible:
            return True
        if not windows or self._min_visible >= 1:  # only whole objects are wanted
            return False
        if self._annotation.objects[index].is_crowd_or_ignored:  # or its piece would pass for background
            return True
        if index not in self._least_shares:
            self._least_shares[index] = windows.least_share(
                self._cutter(index), self._extents[index], self._min_visible - _ROUNDING
            )
        return visible >= self._least_shares[index]

    def _cutter(self, index: int) -> Cutter:
        if index not in self._cutters:
            self._cutters[index] = Cutter(self._annotation.objects[index])
        return self._cutters[index]

    def _moved(self, index: int, obj: Object, is_whole: bool, mover: "Mover") -> Object:
        box = obj.box
        # A file's box may lie apart from its polygon or mask, and so outside the sample that shows those
        if mover.window.intersection(box).empty:
            box = self._extents[index]
        box = mover.box(box)
        area = obj.area
        if area:
            area = round(area * mover.area_scale, 6)
        corners = obj.corners
        if corners:
            corners = mover.ring(corners)
            if mover.placement.mirrored:
                corners = unmirror(corners)
        rle = None
        if obj.rle:
            patch = mover.patch(self._cutter(index).patch)
            if patch.pixels.any():
                rle = Rle.from_patch(patch, mover.size, obj.rle.compressed)
        if rle and not is_whole:
            box = rle.box
            area = rle.area
        keypoints = obj.keypoints
        if keypoints:
            keypoints = self._moved_keypoints(self._annotation.objects[index], mover)
        polygons = tuple(map(mover.ring, obj.polygons))
        return obj._replace(
            box=box, polygons=polygons, corners=corners, rle=rle, keypoints=keypoints, area=area
        )

    def _moved_keypoints(self, obj: Object, mover: "Mover") -> tuple[Keypoint, ...]:
        moved = tuple(map(mover.keypoint, obj.keypoints_within(mover.window)))
        flip = self._catalog.categories[obj.category].flip
        if flip and mover.placement.mirrored:
            return tuple(moved[i] for i in flip)
        return moved


def _can_stay(obj: Object, mover: "Mover") -> bool:
    """True if an object can stay exactly as it is, in a sample that starts where its source does."""
    window = mover.window
    if obj.cut or not window.holds(obj.box, slack=0):
        return False
    if obj.keypoints and obj.keypoints != obj.keypoints_within(window):
        return False
    if obj.rle:
        return obj.rle.size == mover.size
    return window.holds(obj.extent, slack=0)


def _with_rescaled_gsd(extra: Fields, placement: Placement) -> Fields:
    """Updates DOTA's `gsd`, in metres a pixel, for a resize. `null` is DOTA's word for unknown."""
    y_scale, x_scale = abs(placement.y.scale), abs(placement.x.scale)
    if y_scale == x_scale == 1 or not is_number(extra.get("gsd")):
        return extra
    if not isclose(y_scale, x_scale, rel_tol=0.01):
        return {**extra, "gsd": "null"}
    gsd = float(extra["gsd"]) * (y_scale + x_scale) / 2
    return {**extra, "gsd": f"{gsd:.12g}"}


class Mover:
    """Converts points, boxes, rings and masks from a source's pixels to those of one sample."""

    def __init__(self, placement: Placement, size: Size) -> None:
        self.placement = placement
        self.size = size  # of the sample
        y, x = placement
        source_y, source_x = (x, y) if placement.transposed else (y, x)
        y0, y1 = source_y.source_interval
        x0, x1 = source_x.source_interval
        self.window = Box(round(x0, 9), round(y0, 9), round(x1, 9), round(y1, 9))  # what the sample shows
        self.area_scale = 1 / abs(y.scale * x.scale)
        self._offset, self._scale, self._start, self._stop = np.array([x[1:], y[1:]]).T

    def point(self, x: float, y: float) -> tuple[float, float]:
        if self.placement.transposed:
            x, y = y, x
        return _moved_along(self.placement.x, x), _moved_along(self.placement.y, y)

    def box(self, box: Box) -> Box:
        xa, ya = self.point(box.x0, box.y0)
        xb, yb = self.point(box.x1, box.y1)
        return Box(min(xa, xb), min(ya, yb), max(xa, xb), max(ya, yb))

    def keypoint(self, point: Keypoint) -> Keypoint:
        if not point.visibility:
            return point
        return Keypoint(*self.point(point.x, point.y), point.visibility)

    def ring(self, ring: Ring) -> Ring:
        points = np.array(ring).reshape(-1, 2)
        if self.placement.transposed:
            points = points[:, ::-1]
        moved = np.minimum(np.maximum((points - self._offset) / self._scale, self._start), self._stop)
        return tuple((np.rint(moved * _GRID) / _GRID + 0.0).ravel().tolist())  # adding 0.0 clears a -0.0

    def patch(self, patch: Patch) -> Patch:
        """Resamples a mask. Each pixel of the sample takes the source pixel under its centre."""
        if self.placement.transposed:
            patch = Patch(patch.left, patch.top, patch.pixels.T)
        top, rows = _nearest_pixels(self.placement.y, patch.top, patch.pixels.shape[0])
        left, columns = _nearest_pixels(self.placement.x, patch.left, patch.pixels.shape[1])
        return Patch(top, left, patch.pixels[np.ix_(rows, columns)])


def _moved_along(axis: AxisPlacement, source: float) -> float:
    _, offset, scale, start, stop = axis
    return round(min(max((source - offset) / scale, start), stop) * _GRID) / _GRID


def _nearest_pixels(axis: AxisPlacement, first: int, length: int) -> tuple[int, Array]:
    """Returns the first sample pixel that reads a stretch of the source, and the index that each reads."""
    pixels = np.arange(round(axis.start), round(axis.stop))
    nudge = 1e-7  # a centre that falls on the line between two pixels reads the later one
    indices = np.floor(axis.offset + axis.scale * (pixels + 0.5) + nudge).astype(np.int64) - first
    inside = (indices >= 0) & (indices < length)
    first_pixel = int(pixels[inside][0]) if inside.any() else 0
    return first_pixel, indices[inside]


def without_unmovable(
    annotation: Annotation, placement: Placement, catalog: Catalog
) -> tuple[Annotation, Counter[str]]:
    """Returns the labels of a sample whose pixels have moved, and counts what they lose."""
    objects = []
    left_out = Counter[str]()
    is_mirrored = placement.mirrored
    for obj in annotation.objects:
        if obj.extra:
            obj = _without_coordinate_fields(obj, left_out)
        if is_mirrored and cannot_be_mirrored(obj, catalog):
            left_out[UNSWAPPABLE] += obj.labelled_keypoint_count
            obj = without_keypoints(obj)
        objects.append(obj)
    return annotation._replace(objects=tuple(objects)), left_out


def cannot_be_mirrored(obj: Object, catalog: Catalog) -> bool:
    return len(obj.keypoints) > 1 and has_unknown_sides(catalog.categories[obj.category])


def without_keypoints(obj: Object) -> Object:
    return obj._replace(keypoints=(UNLABELLED,) * len(obj.keypoints))


def _without_coordinate_fields(obj: Object, left_out: Counter[str]) -> Object:
    names = [name for name, value in obj.extra.items() if _holds_coordinates(name, value)]
    if not names:
        return obj
    left_out.update(f"`{name}` fields, whose coordinates cannot be moved" for name in names)
    return obj._replace(extra={name: value for name, value in obj.extra.items() if name not in names})


def _holds_coordinates(name: str, value: object) -> bool:
    if not isinstance(value, list) or not value or isinstance(value[0], str):
        return False
    return bool(_COORDINATES.search(name)) and not _OTHER_NUMBERS.search(name)
