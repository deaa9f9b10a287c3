"""The class table of a set of labels, with each class's keypoints, and the task that the set is for."""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from cropctl.core.types import Record
from cropctl.errors import PipelineError
from cropctl.labels.model import Fields

Task = Literal["detect", "segment", "obb", "pose"]  # Ultralytics' names for the kinds of YOLO row
ShapeCounts = Counter[tuple[str, Task]]  # of objects, by their class's name and their kind

MOST_CLASSES = 100_000  # a table has an entry for every id up to the highest, so a stray id must not count

_TASKS_FINEST_FIRST: tuple[Task, ...] = ("pose", "segment", "obb")
_SHAPES_NEEDED = {
    "segment": "polygons or masks",
    "obb": "oriented boxes, or polygons or masks to fit them to",
    "pose": "keypoints",
}
_STRAY_SHARE = 0.05  # of a set's objects: so few of another kind do not decide the set's task

# Left as text, since every job imports this module and few need these compiled
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]"
_SIDE = r"^(left|right|[lr]$)"
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Category:
    """One class of objects."""

    name: str
    id: int | str  # what COCO output calls the class
    keypoints: tuple[str, ...] = ()  # their names
    flip: tuple[int, ...] = ()  # in a mirror, keypoint i takes the place of keypoint flip[i]
    extra: Fields = field(default_factory=dict)
    source_id: int | str | None = None  # its id in the label files, if `keep` has given it another

    def to_record(self) -> Record:
        record = asdict(self)
        record["keypoints"] = list(self.keypoints)
        record["flip"] = list(self.flip)
        if self.source_id is None:
            del record["source_id"]
        return record

    @classmethod
    def from_record(cls, record: Record) -> "Category":
        return cls(
            record["name"],
            record["id"],
            tuple(record["keypoints"]),
            tuple(record["flip"]),
            record["extra"],
            record.get("source_id"),
        )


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
    # How many objects each class has of each kind, if the reader allows a mix. It is not stored.
    shape_counts: Mapping[tuple[str, Task], int] = field(default_factory=dict, compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(category.name for category in self.categories)

    @property
    def indices(self) -> dict[str, int]:
        """Each class's index in the table, by its name."""
        return {category.name: index for index, category in enumerate(self.categories)}

    @property
    def yolo_task(self) -> Task:
        """The kind of the YOLO rows to write."""
        if self.chosen_task:
            return self.chosen_task
        if self.task == "pose" and not self.keypoint_count:  # `keep` has left no class with keypoints
            return "detect"
        return self.task

    def to_record(self) -> Record:
        record = asdict(replace(self, categories=(), shape_counts={}))
        record["categories"] = [category.to_record() for category in self.categories]
        del record["chosen_task"], record["shape_counts"]
        # Stamps hash the record, so a newer key is left out unless it is used.
        if not self.finest_task:
            del record["finest_task"]
        if not self.scored:
            del record["scored"]
        return record

    @classmethod
    def from_record(cls, record: Record) -> "Catalog":
        categories = tuple(map(Category.from_record, record["categories"]))
        return replace(cls(**record), categories=categories)


def numbered_categories(names: Iterable[str], first_id: int = 1) -> tuple[Category, ...]:
    """Makes a class table of plain names, with ids in their order."""
    return tuple(Category(name, class_id) for class_id, name in enumerate(names, first_id))


def flip_by_names(names: Sequence[str]) -> tuple[int, ...]:
    """Gives each keypoint the index of its mirror image, or returns nothing if no names pair up.

    It pairs `left_eye` with `right_eye`, `LWrist` with `RWrist`, and so on.
    """
    spellings = [tuple(map(str.lower, re.findall(_WORD, name))) for name in names]
    indices = {words: index for index, words in enumerate(spellings) if spellings.count(words) == 1}
    flip = list(range(len(names)))
    for words, index in indices.items():
        mirrored = tuple(re.sub(_SIDE, lambda side: _OTHER_SIDE[side[0]], word) for word in words)
        flip[index] = indices.get(mirrored, index)
    if flip == sorted(flip):
        return ()
    return tuple(flip)


def has_unknown_sides(category: Category) -> bool:
    """True if a class's keypoints are only numbered, so that nothing tells a left one from a right one."""
    return not category.flip and all(name[-1:].isdigit() for name in category.keypoints)


def finest_task(tasks: Collection[Task]) -> Task:
    for task in _TASKS_FINEST_FIRST:
        if task in tasks:
            return task
    return "detect"


def with_usual_task(catalog: Catalog, kept: Container[str] | None) -> Catalog:
    """Gives a newly read catalog the finest task that all its objects have, strays apart.

    `kept` has the names, as they were read, of the classes that count. None stands for all.
    """
    counts = Counter[Task]()
    for (name, task), count in catalog.shape_counts.items():
        if kept is None or name in kept:
            counts[task] += count
    catalog = replace(catalog, shape_counts={})
    if not counts:
        return catalog
    usual_task = _usual_task(counts)
    if usual_task == catalog.task:
        return catalog
    return replace(catalog, task=usual_task, finest_task=catalog.task)


def _usual_task(counts: Counter[Task]) -> Task:
    """Chooses a task. Any object can be a `pose` with unlabelled keypoints, or an `obb` that is upright."""
    most_strays = _STRAY_SHARE * counts.total()
    if counts["pose"] > most_strays:
        return "pose"
    if counts["segment"] > most_strays and counts["detect"] <= most_strays:
        return "segment"
    if counts["obb"] > most_strays:
        return "obb"
    return "detect"


def with_task(catalog: Catalog, task: Task | None, format: str) -> Catalog:
    """Returns the catalog for writing this task in this format, or raises a `PipelineError`."""
    if not task:
        return catalog
    if format != "yolo":
        raise PipelineError(
            f"`output.task` chooses the kind of YOLO rows, but the labels are written as {format}",
            "set `output.labels: yolo` (--labels-to yolo), or leave the task out",
        )
    has_only_boxes = (catalog.finest_task or catalog.task) == "detect"
    if task == "pose":
        has_shapes = catalog.keypoint_count > 0
    elif task == "detect":
        has_shapes = True
    else:
        has_shapes = not has_only_boxes
    if not has_shapes:
        shapes = "only upright boxes" if has_only_boxes else "none"
        raise PipelineError(
            f"`output.task: {task}` needs {_SHAPES_NEEDED[task]}, but the labels have {shapes}",
            f"use `{catalog.yolo_task}`, or other labels",
        )
    return replace(catalog, chosen_task=task)
