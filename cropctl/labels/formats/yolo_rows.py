"""Parses YOLO's rows, which are in fractions of the image, whether they are labels or detections.

After the class comes a box, a polygon, four corners, or a box with keypoints. Then may come a confidence, and
then a track id. Labels are read row by row, and rounded as they are. Detections come by the million, so they
are read as arrays, and rounded only once they are moved to their image.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle
from operator import mul
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.images.geo import Geo
from cropctl.labels.arrays import as_boxes
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Task
from cropctl.labels.formats.class_files import KeypointShape
from cropctl.labels.formats.detection_input import without_doubles
from cropctl.labels.formats.label_set import LabelFile, ParsedLabels
from cropctl.labels.model import UNLABELLED, Annotation, Fields, Keypoint, Object
from cropctl.labels.text import (
    LabelFault,
    is_digits,
    is_number,
    numbered_lines,
    numbers,
    split_row,
    whole_number,
)

BOX, CORNERS = 4, 8  # the numbers after the class

ENDS_LIKE_A_DETECTION = "ends in a confidence or a track id, as a detector's output does"
REMOVE_COLUMNS = "remove those columns, or predict without `save_conf` and tracking"

_FARTHEST_FRACTION = 2  # real files stray a little past 0 and 1
_GEOMETRY = {"detect": "cx cy w h", "obb": "x y for each of four corners", "segment": "x y for each point"}

Values = tuple[float, ...]


class RowShape(NamedTuple):
    """What every row of a set holds."""

    task: Task
    scored: bool = False
    tracked: bool = False
    keypoints: KeypointShape = (0, 0)

    @property
    def length(self) -> int:
        """The numbers of the geometry, unless that is a polygon."""
        if self.task == "obb":
            return CORNERS
        return BOX + self.keypoints[0] * self.keypoints[1]

    def describe(self) -> str:
        parts = ["a class"]
        if self.task == "pose":
            count, numbers_each = self.keypoints
            parts.append(f"cx cy w h, {numbers_each} numbers for each of {count} keypoints")
        else:
            parts.append(_GEOMETRY[self.task])
        if self.scored:
            parts.append("a confidence")
        if self.tracked:
            parts.append("a track id")
        return ", ".join(parts)


def parse_class_id(text: str) -> int:
    if is_digits(text):
        return int(text)
    return whole_number(text, "the class")


def is_track_id(value: float) -> bool:
    return value >= 1 and value.is_integer()


def is_like_keypoints(fields: Sequence[str]) -> bool:
    """True if the fields after the class could be a box, and then x, y and a visibility for each point."""
    if (len(fields) - BOX) % 3:
        return False
    return all(is_number(field) and float(field) in (0, 1, 2) for field in fields[BOX + 2 :: 3])


def is_like_track(fields: Sequence[str]) -> bool:
    """True if the fields after the class end as Ultralytics' tracker ends them: a confidence, and an id."""
    confidence, track_id = fields[-2:]
    has_id = len(fields) != CORNERS and is_digits(track_id) and int(track_id) > 0
    return has_id and is_number(confidence) and 0 < float(confidence) < 1


@dataclass(frozen=True)
class YoloLabelParser:
    """Reads labels. It refuses what looks like a detector's output, which would pass for a polygon."""

    shape: RowShape
    indices: tuple[int, ...]  # each class id's index in the class table
    long_row_fault: tuple[str, str] | None  # the cause and the remedy for every row with more than a box

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        return ParsedLabels(Annotation(tuple(file.parse_rows(partial(self._object, size)))))

    def _object(self, size: Size, line: str) -> Object:
        fields = split_row(line)
        class_id = parse_class_id(fields[0])
        values = numbers(fields[1:])
        extra = {}
        if self.shape.scored and values:
            extra["score"] = values[-1]
            values = values[:-1]
        kind = self._kind_of_row(fields, values)
        category = self._category(class_id)
        if kind == "detect":
            return Object(category, self._box(values, size), extra=extra)
        if kind == "pose":
            points = _each_keypoint(values, self.shape)
            keypoints = tuple(self._keypoint(point, size) for point in points)
            return Object(category, self._box(values[:BOX], size), keypoints=keypoints, extra=extra)
        ring = self._ring(values, size)
        if kind == "obb":
            return Object(category, Box.around([ring]), corners=ring, extra=extra)
        return Object(category, Box.around([ring]), polygons=(ring,), extra=extra)

    def _kind_of_row(self, fields: list[str], values: Values) -> Task:
        """Tells what a row's geometry is, or raises a `ValueError` if the row is faulty."""
        task = self.shape.task
        if task != "pose" and len(values) == BOX:
            _check_fractions(values)
            return "detect"
        self._check_length(fields[1 : 1 + len(values)])
        if task == "pose":
            _check_fractions(values[:BOX])
            return "pose"
        _check_fractions(values)
        return "obb" if task == "obb" else "segment"

    def _check_length(self, fields: list[str]) -> None:
        """Raises unless the fields after the class are a row of this set's task."""
        length = len(fields)
        if self.long_row_fault and length > BOX:
            cause, remedy = self.long_row_fault
            raise LabelFault(f"this row {cause}", remedy)
        if self.shape.task == "pose":
            surplus = length - self.shape.length
            expected = f"`kpt_shape` calls for {1 + self.shape.length}: the class, a box and the keypoints"
        elif self.shape.task == "obb":
            surplus = length - (CORNERS if length >= CORNERS else BOX)
            expected = "an oriented box has 9: the class, and x y for each corner"
        elif length > BOX and length % 2 == 0:
            if self._is_surely_tracked(fields):
                raise LabelFault(f"this row {ENDS_LIKE_A_DETECTION}", REMOVE_COLUMNS)
            return
        else:
            surplus = 1 if length > BOX else length - BOX
            expected = "a row is `class cx cy w h`, or a class and x y pairs"
        if not surplus:
            return
        if surplus == 2 and is_like_track(fields):
            raise LabelFault(f"this row {ENDS_LIKE_A_DETECTION}", REMOVE_COLUMNS)
        cause = f"this row has {length + 1} values, but {expected}"
        if surplus in (1, 2):
            raise LabelFault(f"{cause}. Perhaps it {ENDS_LIKE_A_DETECTION}", REMOVE_COLUMNS)
        raise ValueError(cause)

    def _is_surely_tracked(self, fields: list[str]) -> bool:
        """True if what could be a polygon ends in a confidence and a track id."""
        is_box_with_two_more = self.shape.task == "detect" and len(fields) == BOX + 2
        if fields[-1] == "1" and not is_box_with_two_more:  # it may be a coordinate
            return False
        return is_like_track(fields) and not is_like_keypoints(fields)

    def _category(self, class_id: int) -> int:
        if class_id >= len(self.indices):
            raise LabelFault(
                f"class {class_id} has no name, as the names end at class {len(self.indices) - 1}",
                "correct the row, or add the name to data.yaml, classes.txt or `input.classes`",
            )
        return self.indices[class_id]

    def _box(self, values: Values, size: Size) -> Box:
        x, y, width, height = self._ring(values, size)
        return Box(
            round(x - width / 2, 6),
            round(y - height / 2, 6),
            round(x + width / 2, 6),
            round(y + height / 2, 6),
        )

    def _ring(self, values: Values, size: Size) -> Ring:
        return tuple(round(value * 1e6) / 1e6 for value in map(mul, values, cycle(size[::-1])))

    def _keypoint(self, values: Values, size: Size) -> Keypoint:
        point = values[:2]
        if len(values) == 3:
            visibility = values[2]
        elif min(point) >= 0 and max(point) > 0:
            visibility = 2
        else:
            visibility = 0
        if visibility <= 0:
            return UNLABELLED
        _check_fractions(point)
        x, y = self._ring(point, size)
        return Keypoint.of(x, y, visibility)


def _each_keypoint(values: Values, shape: RowShape) -> list[Values]:
    """Splits the numbers that follow a row's box into those of each keypoint."""
    step = shape.keypoints[1]
    return [values[start : start + step] for start in range(BOX, len(values), step)]


def _check_fractions(values: Values) -> None:
    farthest = max(values, key=abs)
    if abs(farthest) >= _FARTHEST_FRACTION:
        raise LabelFault(
            f"{farthest:g} is not a fraction of the image",
            "divide pixels by its width and height, or give keypoints a `kpt_shape` in data.yaml",
        )


@dataclass(frozen=True)
class YoloDetectionParser:
    """Reads detections. A row is sound if it has the shape of most others."""

    shape: RowShape
    indices: Mapping[int, int]  # each class id's index in the class table

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        lines = [line for _, line in numbered_lines(file.data, file.where)]
        try:
            return without_doubles(self._objects(lines, size))
        except ValueError:
            # Read one by one, the first faulty row raises an error that names its line.
            file.parse_rows(lambda line: self._objects([line], size), adds_remedy=True)
            raise

    def _objects(self, lines: Sequence[str], size: Size) -> list[Object]:
        rows = list(map(split_row, lines))
        positions_by_layout = defaultdict(list)
        for position, fields in enumerate(rows):
            has_track_id = self.shape.tracked and _ends_in_track_id(fields)
            positions_by_layout[len(fields), has_track_id].append(position)
        objects: dict[int, Object] = {}
        for (_, has_track_id), positions in positions_by_layout.items():
            alike = self._alike_objects([rows[position] for position in positions], has_track_id, size)
            objects.update(zip(positions, alike, strict=True))
        return [objects[position] for position in range(len(rows))]

    def _alike_objects(self, rows: list[list[str]], has_track_id: bool, size: Size) -> list[Object]:
        """Turns rows of one length into objects."""
        class_fields, *columns = zip(*rows, strict=True)
        category_of = {field: self.indices[parse_class_id(field)] for field in set(class_fields)}
        categories = [category_of[field] for field in class_fields]
        values = np.reshape(numbers(list(chain.from_iterable(columns))), (len(columns), len(rows))).T

        extras: list[dict[str, float]] = [{} for _ in rows]
        if has_track_id:
            for extra, track_id in zip(extras, values[:, -1].tolist(), strict=True):
                extra["track_id"] = int(track_id)
            values = values[:, :-1]
        scores = np.empty(0)
        if self.shape.scored and values.size:
            values, scores = values[:, :-1], values[:, -1]
            for extra, score in zip(extras, scores.tolist(), strict=True):
                extra["score"] = score

        kind = self._kind_of_rows(values.shape[1], len(rows[0]))
        is_unlikely = (scores < 0) | (scores > 1)
        if is_unlikely.any():
            raise ValueError(f"its confidence is {scores[is_unlikely][0]:g}, not from 0 to 1")
        _check_on_tile(values, kind)
        if kind in ("detect", "pose"):
            return self._with_boxes(categories, values, extras, size)
        return _with_outlines(categories, values, extras, size, is_oriented=kind == "obb")

    def _kind_of_rows(self, length: int, field_count: int) -> Task:
        """Tells what rows hold whose geometry has this length, or raises a `ValueError` if they are odd."""
        shape = self.shape
        kind = shape.task
        if length == BOX and kind != "pose" and (kind == "detect" or not shape.scored):
            return "detect"  # rows without a confidence are labels, which may mix boxes with outlines
        if kind == "segment":
            is_sound = length % 2 == 0 and (shape.scored or length > BOX)
        else:
            is_sound = length == shape.length
        if not is_sound:
            raise ValueError(f"this row has {field_count} values, but the others have {shape.describe()}")
        return kind

    def _with_boxes(
        self, categories: list[int], values: Array, extras: Sequence[Fields], size: Size
    ) -> list[Object]:
        height, width = size
        centres, halves = values[:, :2], values[:, 2:BOX] / 2
        boxes = as_boxes(np.hstack([centres - halves, centres + halves]) * (width, height, width, height))
        all_keypoints: list[tuple[Keypoint, ...]] = [()] * len(boxes)
        if self.shape.task == "pose":
            all_keypoints = [self._keypoints(tuple(row), size) for row in values.tolist()]
        objects = []
        for category, box, keypoints, extra in zip(categories, boxes, all_keypoints, extras, strict=True):
            objects.append(Object(category, box, keypoints=keypoints, extra=extra))
        return objects

    def _keypoints(self, values: Values, size: Size) -> tuple[Keypoint, ...]:
        keypoints = []
        for x, y, *confidence in _each_keypoint(values, self.shape):
            if x == y == 0:  # older versions move a keypoint that they doubt to 0, 0, and keep its confidence
                keypoints.append(UNLABELLED)
            else:
                keypoints.append(Keypoint.of(x * size[1], y * size[0], confidence[0] if confidence else 2))
        return tuple(keypoints)


def _ends_in_track_id(fields: list[str]) -> bool:
    return len(fields) > 1 and is_number(fields[-1]) and is_track_id(float(fields[-1]))


def _check_on_tile(values: Array, kind: Task) -> None:
    fractions = values
    if kind == "pose":
        fractions = values[:, :BOX]
    elif kind == "obb":  # Ultralytics does not cut these to the tile, so only the centre must lie on it
        fractions = values.reshape(-1, 4, 2).mean(axis=1)
    farthest = abs(fractions).max(initial=0)
    if farthest >= _FARTHEST_FRACTION:
        raise ValueError(f"{farthest:g} is not a fraction of the tile's width or height")


def _with_outlines(
    categories: list[int], values: Array, extras: Sequence[Fields], size: Size, is_oriented: bool
) -> list[Object]:
    if not values.size:  # older versions of Ultralytics write a row for an empty mask too
        values = np.zeros((len(values), 2))
    points = values.reshape(len(values), -1, 2) * size[::-1]
    boxes = as_boxes(np.hstack([points.min(axis=1), points.max(axis=1)]))
    rings = map(tuple, points.reshape(len(values), -1).tolist())
    objects = []
    for category, box, ring, extra in zip(categories, boxes, rings, extras, strict=True):
        if is_oriented:
            objects.append(Object(category, box, corners=ring, extra=extra))
        else:
            objects.append(Object(category, box, polygons=(ring,), extra=extra))
    return objects
