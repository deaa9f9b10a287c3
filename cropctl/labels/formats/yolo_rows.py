"""Parses YOLO's rows, which are in fractions of the image, whether they are labels or detections.

After the class comes a box, a polygon, four corners, or a box with keypoints. Then may come a confidence, and
then a track id. `YoloRowParser` takes a row apart. Its two subclasses say which rows are sound, and how their
numbers become pixels: labels are rounded as they are read, and detections once they are moved to their image.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from operator import mul
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Task
from cropctl.labels.formats.class_files import KeypointShape
from cropctl.labels.formats.detection_input import without_doubles
from cropctl.labels.formats.label_set import LabelFile, ParsedLabels
from cropctl.labels.model import UNLABELLED, Annotation, Keypoint, Object
from cropctl.labels.text import LabelFault, is_digits, is_number, numbers, split_row, whole_number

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
class YoloRowParser(ABC):
    """Turns a row into an object."""

    shape: RowShape

    def _object(self, size: Size, line: str) -> Object:
        fields = split_row(line)
        class_id = parse_class_id(fields[0])
        values = numbers(fields[1:])
        extra: dict[str, float] = {}
        if self.shape.tracked and values and is_track_id(values[-1]):
            extra["track_id"] = int(values[-1])
            values = values[:-1]
        if self.shape.scored and values:
            extra["score"] = values[-1]
            values = values[:-1]
        kind = self._kind_of_row(fields, values, extra)
        category = self._category(class_id)
        if kind == "detect":
            return Object(category, self._box(values, size), extra=extra)
        if kind == "pose":
            keypoints = self._keypoints(values[BOX:], size)
            return Object(category, self._box(values[:BOX], size), keypoints=keypoints, extra=extra)
        ring = self._ring(values, size)
        if kind == "obb":
            return Object(category, Box.around([ring]), corners=ring, extra=extra)
        return Object(category, Box.around([ring]), polygons=(ring,), extra=extra)

    def _keypoints(self, values: Values, size: Size) -> tuple[Keypoint, ...]:
        step = self.shape.keypoints[1]
        return tuple([self._keypoint(values[i : i + step], size) for i in range(0, len(values), step)])

    @abstractmethod
    def _kind_of_row(self, fields: list[str], values: Values, extra: Mapping[str, float]) -> Task:
        """Tells what the `values` of a row's geometry are, or raises a `ValueError` if the row is faulty."""

    @abstractmethod
    def _category(self, class_id: int) -> int: ...

    @abstractmethod
    def _box(self, values: Values, size: Size) -> Box: ...

    @abstractmethod
    def _ring(self, values: Values, size: Size) -> Ring: ...

    @abstractmethod
    def _keypoint(self, values: Values, size: Size) -> Keypoint: ...


@dataclass(frozen=True)
class YoloLabelParser(YoloRowParser):
    """Reads labels. It refuses what looks like a detector's output, which would pass for a polygon."""

    indices: tuple[int, ...]  # each class id's index in the class table
    long_row_fault: tuple[str, str] | None  # the cause and the remedy for every row with more than a box

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        return ParsedLabels(Annotation(tuple(file.parse_rows(partial(self._object, size)))))

    def _kind_of_row(self, fields: list[str], values: Values, extra: Mapping[str, float]) -> Task:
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


def _check_fractions(values: Values) -> None:
    farthest = max(values, key=abs)
    if abs(farthest) >= _FARTHEST_FRACTION:
        raise LabelFault(
            f"{farthest:g} is not a fraction of the image",
            "divide pixels by its width and height, or give keypoints a `kpt_shape` in data.yaml",
        )


@dataclass(frozen=True)
class YoloDetectionParser(YoloRowParser):
    """Reads detections. A row is sound if it has the shape of most others."""

    indices: Mapping[int, int]  # each class id's index in the class table

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        return without_doubles(file.parse_rows(partial(self._object, size), adds_remedy=True))

    def _kind_of_row(self, fields: list[str], values: Values, extra: Mapping[str, float]) -> Task:
        shape = self.shape
        kind = shape.task
        length = len(values)
        if length == BOX and kind != "pose" and (kind == "detect" or not shape.scored):
            kind = "detect"  # rows without a confidence are labels, which may mix boxes with outlines
            is_sound = True
        elif kind == "segment":
            is_sound = length % 2 == 0 and (shape.scored or length > BOX)
        else:
            is_sound = length == shape.length
        if not is_sound:
            raise ValueError(f"this row has {len(fields)} values, but the others have {shape.describe()}")
        if not 0 <= extra.get("score", 0) <= 1:
            raise ValueError(f"its confidence is {extra['score']:g}, not from 0 to 1")

        fractions = values
        if kind == "pose":
            fractions = values[:BOX]
        elif kind == "obb":  # Ultralytics does not cut these to the tile, so only the centre must lie on it
            fractions = sum(values[::2]) / 4, sum(values[1::2]) / 4
        if fractions:
            farthest = max(map(abs, fractions))
            if farthest >= _FARTHEST_FRACTION:
                raise ValueError(f"{farthest:g} is not a fraction of the tile's width or height")
        return kind

    def _category(self, class_id: int) -> int:
        return self.indices[class_id]

    def _box(self, values: Values, size: Size) -> Box:
        height, width = size
        x, y, w, h = values
        return Box((x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height)

    def _ring(self, values: Values, size: Size) -> Ring:
        if not values:  # older versions of Ultralytics write a row for an empty mask too
            return 0.0, 0.0
        return tuple(map(mul, values, cycle(size[::-1])))

    def _keypoint(self, values: Values, size: Size) -> Keypoint:
        x, y = values[:2]
        if x == y == 0:  # older versions move a keypoint that they doubt to 0, 0, and keep its confidence
            return UNLABELLED
        visibility = values[2] if len(values) == 3 else 2
        return Keypoint.of(x * size[1], y * size[0], visibility)
