"""Reads VisDrone: one text file for each image. A row is a box in pixels, a score, a class and two flags."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.model import Annotation, Object
from cropctl.labels.text import LabelFault, first_numeric_row, is_number, numbers, split_row, whole_number

# By their ids, from 1. The last is not scored, and is in the class table only if a row says that it counts.
_CLASSES = (
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor",
    "others",
)  # fmt: skip
_COLUMNS = "left,top,width,height,score,class,truncation,occlusion"
_DETECTOR_FLAGS = [-1, -1]  # the truncation and occlusion of a detector's results


class _VisDroneRow(NamedTuple):
    box: Box
    name: str  # empty for a region that the benchmark ignores
    truncation: int
    occlusion: int


def recognises(data: bytes) -> bool:
    fields = first_numeric_row(data)
    if len(fields) != 8 or not all(map(is_number, fields)):
        return False
    _, top, width, height, score, class_id, *flags = map(float, fields)
    is_label = score in (0, 1) and all(flag in range(10) for flag in flags)
    is_in_pixels = max(top, width, height) > 1  # a YOLO row has fractions there
    return is_in_pixels and class_id.is_integer() and (is_label or flags == _DETECTOR_FLAGS)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    names_by_file = {}
    for file in source.files:
        with suppress(InputError):  # the file fails its own image, later
            names_by_file[file.name] = {row.name for row in file.parse_rows(_parse_row) if row.name}
    uses_last_class = any(_CLASSES[-1] in names for names in names_by_file.values())
    fixed_names = _CLASSES if uses_last_class else _CLASSES[:-1]
    catalog = Catalog(source.format, source.named_categories(names_by_file, matched, fixed_names))
    return source.label_set(catalog, matched, _VisDroneParser(catalog.indices), {"indices": catalog.indices})


@dataclass(frozen=True)
class _VisDroneParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        ignored_regions = []
        for row in file.parse_rows(_parse_row):
            if row.name:
                extra = {"truncation": row.truncation, "occlusion": row.occlusion}
                objects.append(Object(self.indices[row.name], row.box, extra=extra))
            else:
                ignored_regions.append(Object(0, row.box))
        return ParsedLabels(Annotation(tuple(objects), ignored_regions=tuple(ignored_regions)))


def _parse_row(line: str) -> _VisDroneRow:
    fields = split_row(line)
    if len(fields) != 8:
        raise LabelFault(f"a VisDrone row is {_COLUMNS}", "correct or remove it")
    left, top, width, height, score, _, *flags = numbers(fields)
    if score not in (0, 1) or flags == _DETECTOR_FLAGS:
        raise LabelFault(
            "this row is a detector's result, with a confidence", "give the dataset's own labels"
        )
    class_id = whole_number(fields[5], "the class")
    truncation = whole_number(fields[6], "truncation")
    occlusion = whole_number(fields[7], "occlusion")
    if class_id > len(_CLASSES):
        raise LabelFault(
            f"the class is {class_id}, but VisDrone's go up to {len(_CLASSES)}", "correct or remove it"
        )
    name = _CLASSES[class_id - 1] if class_id and score else ""
    return _VisDroneRow(Box(left, top, left + width, top + height), name, truncation, occlusion)
