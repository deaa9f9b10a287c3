"""Reads VisDrone: one text file for each image. A row is a box in pixels, a score, a class and two flags."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.text import first_numeric_row, is_number, lines, numbers, split_row, whole_number

# By their ids, from 1. The last is not scored, and is in the class table only if a row says that it counts.
_CLASSES = (
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor",
    "others",
)  # fmt: skip
_COLUMNS = "left,top,width,height,score,class,truncation,occlusion"
_DETECTED = [-1, -1]  # a detector's truncation and occlusion


class _VisDroneRow(NamedTuple):
    box: Box
    name: str  # empty for a region that the benchmark ignores
    truncation: int
    occlusion: int


def recognises(data: bytes) -> bool:
    fields = first_numeric_row(data)
    if len(fields) != 8 or not all(map(is_number, fields)):
        return False
    _, top, width, height, score, id, *flags = map(float, fields)
    is_label = score in (0, 1) and all(flag in range(10) for flag in flags)
    is_in_pixels = max(top, width, height) > 1  # a YOLO row has fractions there
    return is_in_pixels and id.is_integer() and (is_label or flags == _DETECTED)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    names: dict[str, set[str]] = {file.name: set() for file in source.files}
    for file in source.files:
        with suppress(InputError):  # it fails its own image, later
            names[file.name] = {row.name for row in _rows(file) if row.name}
    own = _CLASSES if any(_CLASSES[-1] in used for used in names.values()) else _CLASSES[:-1]
    table = source.class_table(own, {name: f.where for f in matched.values() for name in names[f.name]})
    catalog = Catalog(source.format, tuple(Category(name, i) for i, name in enumerate(table, 1)))
    indices = {name: i for i, name in enumerate(table)}
    return source.label_set(catalog, matched, _VisDroneParser(indices), indices=indices)


@dataclass(frozen=True)
class _VisDroneParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        rows = list(_rows(file))
        objects = tuple(
            Object(self.indices[r.name], r.box, extra={"truncation": r.truncation, "occlusion": r.occlusion})
            for r in rows
            if r.name
        )
        regions = tuple(Object(0, row.box) for row in rows if not row.name)
        return ParsedLabels(Annotation(objects, ignored_regions=regions))


def _rows(file: LabelFile) -> Iterator[_VisDroneRow]:
    for line_number, line in lines(file.data, file.where):
        try:
            yield _row(split_row(line))
        except ValueError as error:
            raise InputError.from_error(error, prefix=f"{file.where}:{line_number}: ") from None


def _row(fields: list[str]) -> _VisDroneRow:
    if len(fields) != 8:
        raise ValueError(f"a VisDrone row is {_COLUMNS}; correct or remove it")
    left, top, width, height, score, *flags = numbers(fields)
    if score not in (0, 1) or flags[1:] == _DETECTED:
        raise ValueError("this row is a detector's result, with a confidence; give the dataset's own labels")
    id, truncation, occlusion = map(whole_number, fields[5:], ("the class", "truncation", "occlusion"))
    if id > len(_CLASSES):
        raise ValueError(f"the class is {id}, but VisDrone's go up to {len(_CLASSES)}; correct or remove it")
    name = _CLASSES[id - 1] if id and score else ""
    return _VisDroneRow(Box(left, top, left + width, top + height), name, truncation, occlusion)
