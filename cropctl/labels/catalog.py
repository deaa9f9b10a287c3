"""The class table of a set of labels, and the other facts that hold for all its images."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from cropctl.labels.model import Fields

Task = Literal["detect", "segment", "obb", "pose"]  # Ultralytics' names for the kinds of YOLO row


@dataclass(frozen=True)
class Category:
    """One class of objects."""

    name: str
    id: int | str  # what COCO output calls it
    keypoints: tuple[str, ...] = ()  # their names
    flip: tuple[int, ...] = ()  # in a mirror, keypoint i takes the place of keypoint flip[i]
    extra: Fields = field(default_factory=dict)
    source_id: int | str | None = None  # its id in the label files, if `keep` has given it another


@dataclass(frozen=True)
class Catalog:
    """Describes a whole set of labels. It is stored in the manifest, so later runs can inherit it."""

    format: str  # the one that the labels were read from
    categories: tuple[Category, ...]
    task: Task = "detect"  # the kind of object in the set
    keypoint_count: int = 0  # the most that an object has
    fractional: bool = False  # whether the source is VOC with decimals, which its readers then accept
    extra: Fields = field(default_factory=dict)  # COCO's `info`, `licenses` and other top-level fields
    scored: bool = False  # whether the objects are detections, each with a `score` among its extra fields
    chosen_task: Task | None = None  # `output.task`. It is not stored: the objects keep all their geometry
    finest_task: Task | None = None  # if some objects are finer than `task`
    # How many objects each class has of each kind, if its reader allows a mix. It is not stored.
    shape_counts: Mapping[tuple[str, Task], int] = field(default_factory=dict, compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(category.name for category in self.categories)

    @property
    def yolo_task(self) -> Task:
        """The kind of the YOLO rows to write. `keep` may have left a `pose` set without keypoints."""
        return self.chosen_task or (
            "detect" if self.task == "pose" and not self.keypoint_count else self.task
        )

    def to_record(self) -> dict[str, Any]:
        record = asdict(self)
        del record["chosen_task"], record["shape_counts"]
        if not self.finest_task:
            del record["finest_task"]
        if not self.scored:  # stamps hash the record, so a newer key is left out unless it is used
            del record["scored"]
        record["categories"] = [
            {key: list(v) if isinstance(v, tuple) else v for key, v in category.items() if v is not None}
            for category in record["categories"]
        ]
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Catalog":
        categories = tuple(
            Category(
                c["name"], c["id"], tuple(c["keypoints"]), tuple(c["flip"]), c["extra"], c.get("source_id")
            )
            for c in record["categories"]
        )
        return replace(cls(**record), categories=categories)
