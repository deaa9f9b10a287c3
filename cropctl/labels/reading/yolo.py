"""Reads YOLO: one text file for each image, one row for each object, in fractions of the image."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle
from operator import mul

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category, Task
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.model import Annotation, Keypoint, Object
from cropctl.labels.reading.class_files import (
    MOST_CLASSES,
    ClassFile,
    nearest_class_file,
)
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.reading.other_tools import refuse_known_format
from cropctl.labels.reading.yolo_names import reconcile_class_list
from cropctl.labels.text import (
    first_numeric_row,
    is_digits,
    is_number,
    lines,
    numbers,
    split_row,
    whole_number,
)

_BOX, _CORNERS = 4, 8  # the numbers after the class

_PREDICTION = (
    "ends in a confidence or a track id, as a detector's output does; "
    "remove those columns, or predict without `save_conf` and tracking"
)


def recognises(data: bytes) -> bool:
    fields = first_numeric_row(data)
    return len(fields) >= 2 and is_number(fields[0])


def read(source: LabelInput) -> LabelSet:
    declared = nearest_class_file(source.class_files)
    survey = _survey(source.files, declared.scored)
    ids = survey.ids
    if survey.lengths - {_BOX} and not declared.scored:
        refuse_known_format(next((file for file in source.files if file.data.strip()), source.files[0]))
    matched = source.match_files()
    all_ids = set[int]().union(*ids.values())
    declared = reconcile_class_list(declared, all_ids, source.classes)
    own = declared.names or source.classes
    if own is None:
        own = [str(i) for i in range(max(all_ids, default=-1) + 1)]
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
    task, shape = _task(declared, survey), declared.keypoint_shape
    catalog = Catalog(source.format, categories, task, shape[0] if shape else 0)
    if not (declared.task or shape):
        catalog = replace(catalog, shape_counts=_shape_counts(survey, own, task))
    fault = "" if shape else _why_not_outlines(declared, survey)
    parser = _YoloParser(indices, task, shape, fault, declared.scored)
    meaning: dict[str, object] = {"indices": indices, "task": task, "keypoint_shape": shape}
    meaning |= {key: value for key, value in (("fault", fault), ("scored", declared.scored)) if value}
    labels = source.label_set(catalog, matched, parser, shapes=None, **meaning)
    return replace(
        labels, channels=declared.channels, layout=declared.layout, missing_file_is_background=True
    )


@dataclass
class _Survey:
    """What the rows of a whole set are like. A long row is one with more than a box."""

    ids: dict[str, set[int]] = field(default_factory=dict)  # the classes in each file
    lengths: set[int] = field(default_factory=set)  # not counting the class
    rows: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by class as written, and if long
    all_like_keypoints: bool = True  # of the long rows
    all_like_tracks: bool = True  # of the long rows that could be outlines
    has_second_track: bool = False  # a track id of 1 could be a coordinate, and one of 2 could not


def _survey(files: Sequence[LabelFile], scored: bool) -> _Survey:
    """Looks through all rows. A bad one is passed over here, and fails later with its image."""
    survey = _Survey()
    for file in files:
        firsts, ids = set(), survey.ids.setdefault(file.name, set())
        with suppress(InputError):
            for _, line in lines(file.data, file.where):
                first, *rest = split_row(line)
                firsts.add(first)
                del rest[len(rest) - scored :]
                survey.lengths.add(len(rest))
                survey.rows[first, len(rest) > _BOX] += 1
                if len(rest) > _BOX:
                    survey.all_like_keypoints = survey.all_like_keypoints and _is_like_keypoints(rest)
                    if survey.all_like_tracks and len(rest) % 2 == 0:
                        survey.all_like_tracks = _is_like_track(rest)
                        survey.has_second_track |= survey.all_like_tracks and rest[-1] != "1"
        for first in firsts:
            with suppress(ValueError):
                if (class_id := whole_number(first, "the class")) < MOST_CLASSES:
                    ids.add(class_id)
    return survey


def _shape_counts(survey: _Survey, names: Sequence[str], long_rows: Task) -> Counter[tuple[str, Task]]:
    counts = Counter[tuple[str, Task]]()
    for (first, is_long), count in survey.rows.items():
        with suppress(ValueError, IndexError):  # it fails its own image, later
            counts[names[whole_number(first, "the class")], long_rows if is_long else "detect"] += count
    return counts


def _is_like_keypoints(fields: Sequence[str]) -> bool:
    """Whether the numbers after the class could be a box, and then x, y and a visibility for each point."""
    visibilities = fields[_BOX + 2 :: 3]
    return (len(fields) - _BOX) % 3 == 0 and all(is_number(v) and float(v) in (0, 1, 2) for v in visibilities)


def _is_like_track(fields: Sequence[str]) -> bool:
    """Whether the numbers after the class end as Ultralytics' tracker ends them: a confidence, and an id."""
    confidence, id = fields[-2:]
    has_id = len(fields) != _CORNERS and is_digits(id) and int(id) > 0
    return has_id and is_number(confidence) and 0 < float(confidence) < 1


def _task(declared: ClassFile, survey: _Survey) -> Task:
    """Works out the kind of row. Four points are oriented boxes, unless other rows have other lengths."""
    if declared.keypoint_shape:
        return "pose"
    if declared.task and declared.task != "pose":
        return declared.task
    outlines = {length for length in survey.lengths if length > _BOX and length % 2 == 0}
    return "detect" if not outlines else "obb" if outlines == {_CORNERS} else "segment"


def _why_not_outlines(declared: ClassFile, survey: _Survey) -> str:
    """Says what a set's long rows are, if they are not the outlines that they would be taken for."""
    long = {length for length in survey.lengths if length > _BOX}
    may_be_outlines = declared.task in ("segment", "obb")
    if long and (declared.task == "pose" or (survey.all_like_keypoints and not may_be_outlines)):
        way_out = "" if declared.task else ", or `task: segment` if it is a polygon"
        return f"holds keypoints; give data.yaml a `kpt_shape` of [the number of keypoints, 2 or 3]{way_out}"
    even = {length for length in long if length % 2 == 0}
    if even and survey.all_like_tracks:
        if survey.has_second_track:
            return _PREDICTION
        if even <= {_BOX + 2, _CORNERS + 2} and not may_be_outlines:
            return f"{_PREDICTION}. If it is a polygon, give data.yaml `task: segment`"
    return ""


@dataclass(frozen=True)
class _YoloParser:
    indices: tuple[int, ...]  # each class id's place in the class table
    task: Task
    keypoint_shape: tuple[int, int] | None
    fault: str  # of every row with more than a box
    scored: bool

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for line_number, line in lines(file.data, file.where):
            try:
                fields = split_row(line)
                extra = {"score": numbers([fields.pop()])[0]} if self.scored and fields[1:] else None
                obj = self._object(fields, size)
                objects.append(obj._replace(extra=extra) if extra else obj)
            except ValueError as error:
                raise InputError.from_error(error, prefix=f"{file.where}:{line_number}: ") from None
        return ParsedLabels(Annotation(tuple(objects)))

    def _object(self, fields: list[str], size: Size) -> Object:
        class_id, values = whole_number(fields[0], "the class"), numbers(fields[1:])
        if self.keypoint_shape or len(values) != _BOX:
            self._check_row(fields[1:])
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

    def _check_row(self, fields: list[str]) -> None:
        """Raises unless the numbers after the class are a row of this set's task."""
        length = len(fields)
        if self.fault and length > _BOX:
            raise ValueError(f"this row {self.fault}")
        if self.keypoint_shape:
            count, each = self.keypoint_shape
            surplus = length - _BOX - count * each
            expected = f"`kpt_shape` calls for {1 + _BOX + count * each}: the class, a box and the keypoints"
        elif self.task == "obb":
            surplus = length - (_CORNERS if length >= _CORNERS else _BOX)
            expected = "an oriented box has 9: the class, and x y for each corner"
        elif length > _BOX and length % 2 == 0:
            is_sure = (self.task == "detect" and length == _BOX + 2) or fields[-1] != "1"
            surplus, expected = (
                2 * (is_sure and _is_like_track(fields) and not _is_like_keypoints(fields)),
                "",
            )
        else:
            surplus = 1 if length > _BOX else length - _BOX
            expected = "a row is `class cx cy w h`, or a class and x y pairs"
        if surplus == 2 and _is_like_track(fields):
            raise ValueError(f"this row {_PREDICTION}")
        if surplus:
            hint = f". Perhaps it {_PREDICTION}" if surplus in (1, 2) else ""
            raise ValueError(f"this row has {length + 1} values, but {expected}{hint}")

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
