"""One model of an object, whatever format it came from. A detection is an object with a score."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cropctl.core.types import Record
from cropctl.labels.box import Box, Ring, signed_area
from cropctl.labels.rle import Rle

Fields = Mapping[str, Any]  # JSON values that cropctl carries along and never changes


class Keypoint(NamedTuple):
    """A landmark of an object, such as an eye."""

    x: float
    y: float
    visibility: float  # 0 unlabelled, 1 hidden, 2 visible

    @classmethod
    def of(cls, x: float, y: float, visibility: float) -> "Keypoint":
        """Makes a keypoint from a file's numbers. All unlabelled ones become (0, 0, 0)."""
        if visibility <= 0:
            return UNLABELLED
        return cls(x, y, visibility if visibility % 1 else int(visibility))


UNLABELLED = Keypoint(0, 0, 0)


class Object(NamedTuple):
    """A labelled object: a class, a box, and at most one of `polygons`, `corners` and `rle`."""

    category: int  # an index into the catalog's class table
    box: Box
    polygons: tuple[Ring, ...] = ()  # the object is their union
    corners: Ring = ()  # an oriented box: four points
    rle: Rle | None = None
    keypoints: tuple[Keypoint, ...] = ()
    area: float | None = None  # as the source states it, or as cutting left it
    crowd: bool = False
    difficulty: int = 0
    cut: bool = False  # whether the sample shows only a part of the object
    extra: Fields = {}  # noqa: RUF012

    @property
    def rings(self) -> tuple[Ring, ...]:
        """The object's outlines, whether they are polygons or an oriented box."""
        return (self.corners,) if self.corners else self.polygons

    @property
    def is_crowd_or_ignored(self) -> bool:
        """True for a region that a trainer should pass over. Some sets say so with `ignore: 1`."""
        return self.crowd or self.extra.get("ignore") == 1

    @property
    def extent(self) -> Box:
        """The bounds of the mask or outlines, or else the box. A file's own box may differ from them."""
        if self.rle:
            return self.rle.box
        if self.rings:
            return Box.around(self.rings)
        return self.box

    @property
    def labelled_keypoint_count(self) -> int:
        return sum(point.visibility > 0 for point in self.keypoints)

    def measure_area(self) -> float:
        if self.rle:
            return self.rle.area
        if self.rings:
            return sum(abs(signed_area(ring)) for ring in self.rings)
        return self.box.area

    def keypoints_within(self, window: Box) -> tuple[Keypoint, ...]:
        """Returns the keypoints, with those outside the window made unlabelled.

        One on the right or bottom edge belongs to the next pixel, unless the object's box ends there too.
        """
        x0, y0, x1, y1 = window
        keypoints = []
        for point in self.keypoints:
            x_is_inside = x0 <= point.x < x1 or point.x == x1 >= self.box.x1
            y_is_inside = y0 <= point.y < y1 or point.y == y1 >= self.box.y1
            if point.visibility and x_is_inside and y_is_inside:
                keypoints.append(point)
            else:
                keypoints.append(UNLABELLED)
        return tuple(keypoints)

    def to_record(self) -> Record:
        """Returns the object as JSON, without the keys that have no value. `box` is [x0, y0, x1, y1]."""
        record: Record = {"category": self.category, "box": list(self.box)}
        if self.polygons:
            record["polygons"] = list(map(list, self.polygons))
        if self.corners:
            record["corners"] = list(self.corners)
        if self.rle:
            record["rle"] = self.rle.to_record()
        if self.keypoints:
            record["keypoints"] = [list(keypoint) for keypoint in self.keypoints]
        if self.area:
            record["area"] = self.area
        if self.crowd:
            record["crowd"] = self.crowd
        if self.difficulty:
            record["difficulty"] = self.difficulty
        if self.cut:
            record["cut"] = self.cut
        if self.extra:
            record["extra"] = dict(self.extra)
        return record

    @classmethod
    def from_record(cls, record: Record) -> "Object":
        return cls(
            record["category"],
            Box(*record["box"]),
            tuple(map(tuple, record.get("polygons", ()))),
            tuple(record.get("corners", ())),
            Rle.from_record(record["rle"]) if "rle" in record else None,
            tuple(Keypoint(*keypoint) for keypoint in record.get("keypoints", ())),
            record.get("area"),
            record.get("crowd", False),
            record.get("difficulty", 0),
            record.get("cut", False),
            record.get("extra", {}),
        )


def score_of(obj: Object) -> float:
    """Returns a detection's score. Labels that people drew have none, and count as certain."""
    score: float = obj.extra.get("score", 1.0)
    return score


class Annotation(NamedTuple):
    """The labels of one image or sample."""

    objects: tuple[Object, ...] = ()
    extra: Fields = {}  # noqa: RUF012
    source_id: int | str | None = None  # of the source image in a COCO dataset, for scoring against that
    # Where objects of any class may lack labels. Only readers give these, and their `category` means nothing.
    ignored_regions: tuple[Object, ...] = ()
    is_unlabelled: bool = False  # nobody has said what the image shows, so it is not background

    def to_record(self) -> Record:
        record: Record = {"objects": [obj.to_record() for obj in self.objects]}
        if self.source_id is not None:
            record["source_id"] = self.source_id
        if self.is_unlabelled:
            record["unlabelled"] = True
        if self.extra:
            record["extra"] = dict(self.extra)
        return record

    @classmethod
    def from_record(cls, record: Record) -> "Annotation":
        objects = tuple(map(Object.from_record, record["objects"]))
        return cls(
            objects, record.get("extra", {}), record.get("source_id"), is_unlabelled="unlabelled" in record
        )


class Wanted(NamedTuple):
    """The objects in the label files that a job will use: those that `keep` and `crowds` leave."""

    categories: frozenset[int] | None = None  # as the files have them; None stands for all
    crowds: bool = True

    def among(self, objects: Sequence[Object]) -> Sequence[Object]:
        if self.categories is not None:
            objects = [obj for obj in objects if obj.category in self.categories]
        if not self.crowds:
            objects = [obj for obj in objects if not obj.is_crowd_or_ignored]
        return objects


EVERYTHING = Wanted()
