"""Reads LabelMe: one JSON file for each image, with the shapes that were drawn on it."""

import binascii
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import dist
from typing import Any

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.json_file import Record, parse_json
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.reading.named_classes import categories_of
from cropctl.labels.reading.shapes import (
    NO_CLASS,
    SHAPES_WITHOUT_AREA,
    check_mask_size,
    ellipse,
    finest_task,
    masked,
    merged,
    oriented,
    outlined,
)
from cropctl.labels.text import class_name, flat_points, head_of, show, whole_number

_IGNORED = "__ignore__"
_TASKS: dict[str, Task] = {
    "rectangle": "detect",
    "oriented_rectangle": "obb",
    "rotation": "obb",  # X-AnyLabeling's name for it
    "polygon": "segment",
    "circle": "segment",
    "mask": "segment",
}
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POINTS = {"rectangle": (2, 4), "oriented_rectangle": (4,), "rotation": (4,), "circle": (2,), "mask": (2,)}
_IMAGE_KEYS = {"version", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"}
_SHAPE_KEYS = {"label", "points", "shape_type", "mask", "direction"}
_COLORS = {"lineColor", "fillColor", "line_color", "fill_color"}  # in which old versions drew the shapes
_KEYS = (re.compile(rb'"shapes"\s*:\s*\['), re.compile(rb'"(imagePath|shape_type)"\s*:'))


def recognises(data: bytes) -> bool:
    return head_of(data).startswith(b"{") and all(key.search(data) for key in _KEYS)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    names: dict[str, set[str]] = {file.name: set() for file in source.files}
    tasks: set[Task | None] = set()
    for file in source.files:
        with suppress(InputError):  # it fails its own image, later
            shapes = [s for s in _document(file)["shapes"] if _kind(s) in _TASKS and _name(s) != _IGNORED]
            names[file.name] = set(map(_name, shapes))
            tasks.update(_TASKS[_kind(shape)] for shape in shapes)
            if max(Counter(map(_group, shapes, range(len(shapes)))).values(), default=1) > 1:
                tasks.add("segment")
    catalog = Catalog(source.format, categories_of(source, names, matched.values()), finest_task(tasks))
    indices = {name: i for i, name in enumerate(catalog.names)}
    return source.label_set(catalog, matched, _LabelMeParser(indices), indices=indices)


@dataclass(frozen=True)
class _LabelMeParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        document, groups, ignored, doubts = _document(file), defaultdict(list), [], []
        at = "its size"
        try:
            height, width = (
                whole_number(document.get(k) or 0, f"`{k}`") for k in ("imageHeight", "imageWidth")
            )
            for position, shape in enumerate(document["shapes"]):
                at = f"shape {position + 1}"
                if _name(shape) == _IGNORED:
                    ignored.append("regions to ignore")
                elif _kind(shape) in _WITHOUT_AREA:
                    ignored.append("points and lines")
                    doubts.append(SHAPES_WITHOUT_AREA)
                else:
                    obj = self._object(shape, size)._replace(extra=_fields(shape, _SHAPE_KEYS))
                    groups[_group(shape, position)].append(obj)
        except ValueError as error:
            raise InputError(f"{file.where}: {at}: {error}; correct or remove it") from None
        annotation = Annotation(tuple(map(_one_object, groups.values())), _fields(document, _IMAGE_KEYS))
        return ParsedLabels(annotation, (height, width) if height and width else None, ignored, doubts)

    def _object(self, shape: Record, size: Size) -> Object:
        if (kind := _kind(shape)) not in _TASKS:
            raise ValueError(f"its `shape_type` is {show(kind)}, which LabelMe does not have")
        category, points = self.indices[_name(shape)], flat_points(shape.get("points"))
        if not points or len(points) // 2 not in _POINTS.get(kind, (len(points) // 2,)):
            raise ValueError(f"it has {len(points) // 2} points, which make no {kind}")
        if kind == "rectangle":
            return Object(category, Box.around([points]))
        if kind == "circle":
            radius = dist(points[:2], points[2:])
            return outlined(category, ellipse(points[0], points[1], radius, radius))
        if kind == "mask":
            return _masked(category, points, shape.get("mask"), size)
        return outlined(category, points) if kind == "polygon" else oriented(category, points)


def _masked(category: int, corners: Ring, text: Any, size: Size) -> Object:
    """The mask is a PNG in base64. Its first pixel is at the whole part of the first point."""
    from cropctl.images.reading import ImageFile

    try:
        image = ImageFile(binascii.a2b_base64(text), as_mask=True)
        check_mask_size(*image.header.shape[:2], size)
        pixels = image.pixels()[:, :, 0] > 0
    except (TypeError, InputError, binascii.Error):
        raise ValueError("its `mask` is not a PNG in base64") from None
    left, top = map(int, Box.around([corners])[:2])
    return masked(category, top, left, pixels, size)


def _one_object(parts: list[Object]) -> Object:
    """In a group, a rectangle is a part of the outline, as in LabelMe's own export to COCO."""
    if len(parts) > 1:
        parts = [p if p.rings or p.rle else p._replace(polygons=(p.box.corners,)) for p in parts]
    return merged(parts)


def _document(file: LabelFile) -> Record:
    document = parse_json(file)
    shapes = document.get("shapes") if isinstance(document, dict) else None
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InputError(f"{file.where} is not a LabelMe file, which has a list of `shapes`; save it again")
    return dict(document)


def _kind(shape: Record) -> str:
    return str(shape.get("shape_type") or "polygon")  # the first versions had no other


def _name(shape: Record) -> str:
    return NO_CLASS if shape.get("label") is None else class_name(str(shape["label"])) or NO_CLASS


def _group(shape: Record, position: int) -> object:
    """What the shapes of one object have in common."""
    group = shape.get("group_id")
    return position if group in (None, "") else (_name(shape), str(group))


def _fields(record: Record, known: set[str]) -> Record:
    return {
        k: v for k, v in record.items() if k not in known and k not in _COLORS and v not in (None, "", {}, [])
    }
