"""Gives each sample the objects that it shows, cut to its edges and moved to its pixels.

What cannot follow the pixels is left out, so that it does not end up in the wrong place.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from math import isclose
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.arrays import are_empty, as_array, as_boxes, extents_of, intersections, lie_within
from cropctl.labels.box import Box, BoxIndex, unmirror
from cropctl.labels.catalog import Catalog, has_unknown_sides
from cropctl.labels.cutter import Cutter, SampleWindows
from cropctl.labels.model import UNLABELLED, Annotation, Fields, Keypoint, Object
from cropctl.labels.mover import Mover, moved_patch, window_of
from cropctl.labels.rle import Rle
from cropctl.labels.text import is_number

UNSWAPPABLE = "keypoints that a mirror cannot swap"

_ROUNDING = 1e-9  # a share that is exactly enough may come out a hair short
# The names of extra fields that hold coordinates, and of those that only look as if they did
_COORDINATES = re.compile(r"box|obb|poly|point|kpts|segment|cent(er|re)", re.IGNORECASE)
_OTHER_NUMBERS = re.compile(r"score|conf|viewpoint|visibility|_ids?$", re.IGNORECASE)


class Placed(NamedTuple):
    """The labels of one sample."""

    annotation: Annotation  # in the sample's pixels
    kept: tuple[int, ...]  # the index in the source of each of the sample's objects
    cut: int  # how many of them were cut
    too_little: tuple[int, ...] = ()  # the source's objects that the sample shows too little of to keep


class _Target:
    """A sample, and the objects that it has been given so far."""

    def __init__(self, placement: Placement, size: Size, may_keep_objects: bool) -> None:
        self.placement = placement
        self.size = size
        self.window = window_of(placement)
        self.area_scale = 1 / abs(placement.y.scale * placement.x.scale)
        self.is_mirrored = placement.mirrored
        self.is_unmoved = may_keep_objects and placement == Placement.whole(size)
        self.objects: list[Object] = []
        self.kept: list[int] = []
        self.cut_count = 0
        self.too_little: list[int] = []


class _Pieces(NamedTuple):
    """What some samples show of the objects. Each field has an entry for each pair of sample and object."""

    targets: Array  # the sample's number
    indices: Array  # the object's index in the source
    objects: list[Object]  # cut to the sample, but still in the source's pixels
    is_cut: Array

    def only(self, is_wanted: Array) -> "_Pieces":
        objects = [self.objects[place] for place in np.flatnonzero(is_wanted).tolist()]
        return _Pieces(self.targets[is_wanted], self.indices[is_wanted], objects, self.is_cut[is_wanted])


class Placer:
    """Places the objects of one image in its samples. Any number of threads may share it.

    Coordinates are rounded as they move. A sample that is the whole image keeps them exactly, unless the
    placer `always_rounds`.
    """

    def __init__(
        self, annotation: Annotation, catalog: Catalog, min_visible: float, always_rounds: bool = False
    ) -> None:
        self._annotation = annotation
        self._objects = annotation.objects
        self._catalog = catalog
        self._min_visible = min_visible
        self._always_rounds = always_rounds
        self._extents = extents_of(self._objects)
        self._index = BoxIndex(self._extents)
        self._cutter = Cutter(self._objects)
        self._least_shares: dict[int, float] = {}  # threads that race here only do the same work twice

    def place(self, placement: Placement, size: Size, windows: SampleWindows | None = None) -> Placed:
        """Returns the labels of the sample that has this placement and size.

        `windows` are all the image's samples. With them, no object is lost to the cuts between samples.
        """
        return self.place_all([(placement, size)], windows)[0]

    def place_all(
        self, samples: Sequence[tuple[Placement, Size]], windows: SampleWindows | None = None
    ) -> list[Placed]:
        """As `place`, for several samples. They share the calls of NumPy and shapely, which is quicker."""
        targets = [_Target(placement, size, not self._always_rounds) for placement, size in samples]
        meeting = [
            self._index.meeting(target.window) if not target.window.empty else [] for target in targets
        ]
        if any(meeting):
            self._deal_out(self._pieces(targets, meeting, windows), targets)
        all_placed = []
        for target in targets:
            annotation = self._annotation._replace(
                objects=tuple(target.objects),
                extra=_with_rescaled_gsd(self._annotation.extra, target.placement),
                ignored_regions=(),
            )
            all_placed.append(
                Placed(annotation, tuple(target.kept), target.cut_count, tuple(target.too_little))
            )
        return all_placed

    def _pieces(
        self, targets: Sequence[_Target], meeting: Sequence[list[int]], windows: SampleWindows | None
    ) -> _Pieces:
        """Cuts to each sample the objects that meet it. Pieces that are too small are left out."""
        indices = list(chain.from_iterable(meeting))
        numbers = np.arange(len(targets)).repeat(list(map(len, meeting)))
        window_of_each = as_array(target.window for target in targets)[numbers]
        is_cut = ~lie_within(self._extents[indices], window_of_each)
        objects = [self._objects[index] for index in indices]

        is_kept = ~is_cut
        places = np.flatnonzero(is_cut).tolist()
        pieces = self._cutter.cut([indices[place] for place in places], window_of_each[is_cut])
        for place, piece in zip(places, pieces, strict=True):
            if piece and self._is_enough(indices[place], piece.visible, windows):
                objects[place] = piece.object
                is_kept[place] = True
            elif piece:
                targets[numbers[place]].too_little.append(indices[place])
        return _Pieces(numbers, np.array(indices, np.intp), objects, is_cut).only(is_kept)

    def _is_enough(self, index: int, visible: float, windows: SampleWindows | None) -> bool:
        visible += _ROUNDING
        if visible >= self._min_visible:
            return True
        if not windows or self._min_visible >= 1:  # only whole objects are wanted
            return False
        if self._objects[index].is_crowd_or_ignored:  # or its piece would pass for background
            return True
        if index not in self._least_shares:
            extent = Box(*self._extents[index].tolist())
            min_visible = self._min_visible - _ROUNDING
            self._least_shares[index] = windows.least_share(self._cutter, index, extent, min_visible)
        return visible >= self._least_shares[index]

    def _deal_out(self, pieces: _Pieces, targets: Sequence[_Target]) -> None:
        """Gives each sample its pieces, in its own pixels."""
        mover = Mover([target.placement for target in targets])
        boxes = as_boxes(mover.boxes(self._boxes_to_move(pieces, targets), pieces.targets))
        outlines = [obj.rings for obj in pieces.objects]
        target_of_rings = pieces.targets.repeat([len(rings) for rings in outlines])
        moved_rings = iter(mover.rings([ring for rings in outlines for ring in rings], target_of_rings))

        columns = pieces.targets.tolist(), pieces.indices.tolist(), pieces.is_cut.tolist()
        for obj, box, number, index, is_cut in zip(pieces.objects, boxes, *columns, strict=True):
            target = targets[number]
            polygons = tuple(islice(moved_rings, len(obj.polygons))) if obj.polygons else ()
            corners = next(moved_rings) if obj.corners else ()
            if not (target.is_unmoved and not is_cut and _can_stay(obj, target)):
                if corners and target.is_mirrored:
                    corners = unmirror(corners)
                keypoints = self._moved_keypoints(index, mover, number, target) if obj.keypoints else ()
                area = obj.area and round(obj.area * target.area_scale, 6)
                rle = self._moved_mask(index, target) if obj.rle else None
                if obj.rle and is_cut:
                    if not rle:  # a resize may leave no pixel of a mask's cut edge
                        continue
                    box = rle.box
                    area = rle.area
                # `_replace` would be plainer, but is slow for a million objects.
                obj = Object(
                    obj.category, box, polygons, corners, rle, keypoints, area,
                    obj.crowd, obj.difficulty, obj.cut or is_cut, obj.extra,
                )  # fmt: skip
            target.objects.append(obj)
            target.kept.append(index)
            target.cut_count += is_cut

    def _boxes_to_move(self, pieces: _Pieces, targets: Sequence[_Target]) -> Array:
        boxes = as_array([obj.box for obj in pieces.objects])
        windows = as_array(target.window for target in targets)[pieces.targets]
        # A file's box may lie apart from its polygon or mask, and so outside the sample that shows those
        is_apart = are_empty(intersections(boxes, windows))
        boxes[is_apart] = self._extents[pieces.indices[is_apart]]
        return boxes

    def _moved_mask(self, index: int, target: _Target) -> Rle | None:
        rle = self._objects[index].rle
        assert rle
        patch = moved_patch(self._cutter.patch(index), target.placement)
        return Rle.from_patch(patch, target.size, rle.compressed) if patch.pixels.any() else None

    def _moved_keypoints(
        self, index: int, mover: Mover, number: int, target: _Target
    ) -> tuple[Keypoint, ...]:
        obj = self._objects[index]
        moved = mover.keypoints(obj.keypoints_within(target.window), number)
        flip = self._catalog.categories[obj.category].flip
        if flip and target.is_mirrored:
            return tuple(moved[i] for i in flip)
        return moved


def _can_stay(obj: Object, target: _Target) -> bool:
    """True if an object can stay exactly as it is, in a sample that starts where its source does."""
    window = target.window
    if obj.cut or not window.holds(obj.box, slack=0):
        return False
    if obj.keypoints and obj.keypoints != obj.keypoints_within(window):
        return False
    if obj.rle:
        return obj.rle.size == target.size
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
