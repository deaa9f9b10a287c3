"""One model of an object, whatever format it came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
    cut: bool = False  # whether the sample shows only a part of it
    extra: Fields = {}  # noqa: RUF012

    @property
    def rings(self) -> tuple[Ring, ...]:
        """The object's outlines, whether they are polygons or an oriented box."""
        return (self.corners,) if self.corners else self.polygons

    @property
    def is_crowd_or_ignored(self) -> bool:
        """Whether it marks a region that a trainer should pass over. Some sets say so with `ignore: 1`."""
        return self.crowd or self.extra.get("ignore") == 1

    @property
    def extent(self) -> Box:
        """The bounds of the mask or outlines, or else the box. A file's own box may differ from them."""
        if self.rle:
            return self.rle.box
        return Box.around(self.rings) if self.rings else self.box

    def measure_area(self) -> float:
        if self.rle:
            return self.rle.area
        return sum(abs(signed_area(ring)) for ring in self.rings) if self.rings else self.box.area

    def to_record(self) -> dict[str, Any]:
        """The object as JSON, without the keys that it has no value for. `box` is [x0, y0, x1, y1]."""
        optional = {
            "polygons": [list(ring) for ring in self.polygons],
            "corners": list(self.corners),
            "rle": self.rle and self.rle.to_record(),
            "keypoints": [list(keypoint) for keypoint in self.keypoints],
            "area": self.area,
            "crowd": self.crowd,
            "difficulty": self.difficulty,
            "cut": self.cut,
            "extra": dict(self.extra),
        }
        return {"category": self.category, "box": list(self.box)} | {k: v for k, v in optional.items() if v}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Object":
        return cls(
            record["category"],
            Box(*record["box"]),
            tuple(map(tuple, record.get("polygons", ()))),
            tuple(record.get("corners", ())),
            Rle.from_record(record["rle"]) if "rle" in record else None,
            tuple(Keypoint(*keypoint) for keypoint in record.get("keypoints", ())),
            **{key: record[key] for key in ("area", "crowd", "difficulty", "cut", "extra") if key in record},
        )


class Annotation(NamedTuple):
    """The labels of one image or sample."""

    objects: tuple[Object, ...] = ()
    extra: Fields = {}  # noqa: RUF012
    source_id: int | str | None = None  # of the source image in a COCO dataset, for scoring against that
    # Where objects of any class may lack labels. Only readers give these, and their `category` means nothing.
    ignored_regions: tuple[Object, ...] = ()
    is_unlabelled: bool = False  # nobody has said what the image shows, so it is not background

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {"objects": [obj.to_record() for obj in self.objects]}
        if self.source_id is not None:
            record["source_id"] = self.source_id
        if self.is_unlabelled:
            record["unlabelled"] = True
        return record | {"extra": dict(self.extra)} if self.extra else record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Annotation":
        objects = tuple(map(Object.from_record, record["objects"]))
        return cls(
            objects, record.get("extra", {}), record.get("source_id"), is_unlabelled="unlabelled" in record
        )
