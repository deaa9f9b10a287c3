"""Reads YOLO: one text file for each image, one row for each object, in fractions of the image."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from operator import mul

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category, Task
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.model import Annotation, Keypoint, Object
from cropctl.labels.reading.class_files import MOST_CLASSES, ClassFile, nearest_class_file
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.text import first_numeric_row, is_number, lines, numbers, split_row, whole_number

_BOX, _CORNERS = 4, 8  # the numbers after the class


def recognises(data: bytes) -> bool:
    fields = first_numeric_row(data)
    return len(fields) >= 2 and is_number(fields[0])


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    declared = nearest_class_file(source.class_files)
    ids, lengths = _survey(source.files)
    own = declared.names or source.classes
    if own is None:
        own = [str(i) for i in range(max((i for used in ids.values() for i in used), default=-1) + 1)]
    used = {own[i]: file.where for file in matched.values() for i in ids[file.name] if i < len(own)}
    names = source.class_table(own, used)

    # A name that comes twice keeps both of its ids, unless the user's list puts the classes in a new order
    place = {name: i for i, name in enumerate(names)}
    indices = tuple(range(len(own)) if names is own else (place.get(name, -1) for name in own))
    keypoint_names = dict(zip(indices, declared.keypoint_names, strict=False))
    categories = tuple(
        Category(name, i, points := keypoint_names.get(i, ()), declared.flip or flip_by_names(points))
        for i, name in enumerate(names)
    )
    task, shape = _task(declared, lengths), declared.keypoint_shape
    catalog = Catalog(source.format, categories, task, shape[0] if shape else 0)
    return source.label_set(
        catalog, matched, _YoloParser(indices, task, shape), indices=indices, task=task, keypoint_shape=shape
    )


def _survey(files: Sequence[LabelFile]) -> tuple[dict[str, set[int]], set[int]]:
    """Collects each file's class ids, and the lengths of all rows. A bad row fails later, with its image."""
    ids: dict[str, set[int]] = {file.name: set() for file in files}
    lengths = set()
    for file in files:
        firsts = set()
        with suppress(InputError):
            for _, line in lines(file.data, file.where):
                first, *rest = split_row(line)
                firsts.add(first)
                lengths.add(len(rest))
        for first in firsts:
            with suppress(ValueError):
                if (class_id := whole_number(first, "the class")) < MOST_CLASSES:
                    ids[file.name].add(class_id)
    return ids, lengths


def _task(declared: ClassFile, lengths: set[int]) -> Task:
    """Works out the kind of row. Four points are oriented boxes, unless other rows have other lengths."""
    if declared.keypoint_shape:
        return "pose"
    outlines = {length for length in lengths if length > _BOX and length % 2 == 0}
    if outlines <= {_CORNERS} and declared.task in ("segment", "obb"):
        return declared.task
    if not outlines:
        return "detect"
    return "obb" if outlines == {_CORNERS} or declared.task == "obb" else "segment"


@dataclass(frozen=True)
class _YoloParser:
    indices: tuple[int, ...]  # each class id's place in the class table
    task: Task
    keypoint_shape: tuple[int, int] | None

    def __call__(self, file: LabelFile, size: Size) -> ParsedLabels:
        objects = []
        for line_number, line in lines(file.data, file.where):
            try:
                objects.append(self._object(split_row(line), size))
            except ValueError as error:
                raise InputError(f"{file.where}:{line_number}: {error}") from None
        return ParsedLabels(Annotation(tuple(objects)))

    def _object(self, fields: list[str], size: Size) -> Object:
        class_id, values = whole_number(fields[0], "the class"), numbers(fields[1:])
        self._check_length(len(values))
        if self.keypoint_shape or len(values) == _BOX:
            x, y, width, height = _in_pixels(values[:_BOX], size)
            box = Box(*(round(v, 6) for v in (x - width / 2, y - height / 2, x + width / 2, y + height / 2)))
            return Object(self._index(class_id), box, keypoints=self._keypoints(values[_BOX:], size))
        ring = _in_pixels(values, size)
        if self.task == "obb":
            return Object(self._index(class_id), Box.around([ring]), corners=ring)
        return Object(self._index(class_id), Box.around([ring]), polygons=(ring,))

    def _index(self, class_id: int) -> int:
        if class_id >= len(self.indices):
            raise ValueError(
                f"class {class_id} has no name, as the names end at class {len(self.indices) - 1}; "
                "correct the row, or add the name to data.yaml, classes.txt or `input.classes`"
            )
        return self.indices[class_id]

    def _check_length(self, length: int) -> None:
        if self.keypoint_shape:
            count, each = self.keypoint_shape
            fits = length == _BOX + count * each
            expected = f"`kpt_shape` calls for {1 + _BOX + count * each}: the class, a box and the keypoints"
        elif self.task == "obb":
            fits = length in (_BOX, _CORNERS)
            expected = "an oriented box has 9: the class, and x y for each corner"
        else:
            fits = length >= _BOX and length % 2 == 0
            expected = "a row is `class cx cy w h`, or a class and x y pairs; keypoints need a `kpt_shape`"
        if not fits:
            raise ValueError(f"this row has {length + 1} values, but {expected}")

    def _keypoints(self, values: Sequence[float], size: Size) -> tuple[Keypoint, ...]:
        if not self.keypoint_shape:
            return ()
        each = self.keypoint_shape[1]
        keypoints = []
        for i in range(0, len(values), each):
            x, y = values[i : i + 2]
            visibility = values[i + 2] if each == 3 else 2 * (min(x, y) >= 0 and max(x, y) > 0)
            if visibility > 0:
                x, y = _in_pixels((x, y), size)
            keypoints.append(Keypoint.of(x, y, visibility))
        return tuple(keypoints)


def _in_pixels(values: Sequence[float], size: Size) -> tuple[float, ...]:
    if (farthest := max(values, key=abs)) >= 2 or farthest <= -2:  # real files stray a little past 0 and 1
        raise ValueError(
            f"{farthest:g} is not a fraction of the image; divide pixels by its width and height, "
            "or give keypoints a `kpt_shape` in data.yaml"
        )
    return tuple(round(value * 1e6) / 1e6 for value in map(mul, values, cycle(size[::-1])))
