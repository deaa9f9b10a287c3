"""Reads LabelMe: one JSON file for each image, with the shapes that were drawn on it."""

import binascii
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import dist
from typing import Any

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.model import Annotation, Object
from cropctl.labels.reading.json_file import Record, parse_json
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.reading.labelme_points import Shape, in_keypoint_order, keypoints_of, points_by_owner
from cropctl.labels.reading.named_classes import categories_of
from cropctl.labels.reading.shapes import (
    NO_CLASS,
    ShapeSurvey,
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
    shape_counts = Counter[tuple[str, Task]]()
    keypoints: dict[str, set[str]] = defaultdict(set)  # their names, by class
    survey, used = ShapeSurvey(), {file.name for file in matched.values()}
    for file in source.files:
        with suppress(InputError):  # it fails its own image, later
            drawn = _document(file)["shapes"]
            points = _points_by_owner(drawn)
            for owner, named in points.items():
                keypoints[_name(drawn[owner])].update(named)
            if file.name in used:
                _count_shapes(survey, file, drawn, sum(map(len, points.values())))
            shapes = [s for s in drawn if _kind(s) in _TASKS and _name(s) != _IGNORED]
            names[file.name] = set(map(_name, shapes))
            shape_counts.update(_tasks_of_objects(drawn, points))
    categories = []
    for category in categories_of(source, names, matched.values()):
        in_order = in_keypoint_order(keypoints.get(category.name, ()))
        categories.append(replace(category, keypoints=in_order, flip=flip_by_names(in_order)))
    most = max((len(category.keypoints) for category in categories), default=0)
    task = finest_task({task for _, task in shape_counts})
    catalog = Catalog(source.format, tuple(categories), task, most, shape_counts=shape_counts)
    indices = {name: i for i, name in enumerate(catalog.names)}
    parser = _LabelMeParser(indices, {category.name: category.keypoints for category in categories})
    return source.label_set(catalog, matched, parser, shapes=survey, indices=indices)


def _tasks_of_objects(drawn: list[Record], with_keypoints: Collection[int]) -> Iterable[tuple[str, Task]]:
    """The class and the finest task of each object. `with_keypoints` has the positions of shapes."""
    objects: dict[object, tuple[str, Task]] = {}
    for position, shape in enumerate(drawn):
        if _kind(shape) not in _TASKS or _name(shape) == _IGNORED:
            continue
        group = _group(shape, position)
        tasks: set[Task | None] = {_TASKS[_kind(shape)]}
        if group in objects:  # several shapes make an outline
            tasks |= {objects[group][1], "segment"}
        if position in with_keypoints:
            tasks.add("pose")
        objects[group] = _name(shape), finest_task(tasks)
    return objects.values()


def _points_by_owner(drawn: list[Record]) -> dict[int, dict[str, int]]:
    if not any(_kind(shape) == "point" for shape in drawn):
        return {}
    shapes = []
    for shape in drawn:
        group = None
        if shape.get("group_id") not in (None, "") and _name(shape) != _IGNORED:
            group = str(shape["group_id"])
        shapes.append(Shape(_name(shape), group, _kind(shape) == "point", _kind(shape) in _TASKS))
    return points_by_owner(shapes)


def _count_shapes(survey: ShapeSurvey, file: LabelFile, drawn: list[Record], keypoint_count: int) -> None:
    kinds = [_kind(shape) for shape in drawn if _name(shape) != _IGNORED]
    survey.with_area += sum(kind in _TASKS for kind in kinds)
    survey.add_without_area(file.where, sum(kind in _WITHOUT_AREA for kind in kinds) - keypoint_count)


@dataclass(frozen=True)
class _LabelMeParser:
    indices: Mapping[str, int]
    keypoint_names: Mapping[str, tuple[str, ...]]  # by class

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        document, groups = _document(file), defaultdict(list)
        points = _points_by_owner(document["shapes"])
        regions = []
        at = "its size"
        try:
            height, width = (
                whole_number(document.get(k) or 0, f"`{k}`") for k in ("imageHeight", "imageWidth")
            )
            for position, shape in enumerate(document["shapes"]):
                at = f"shape {position + 1}"
                if _name(shape) == _IGNORED:
                    if _kind(shape) not in _WITHOUT_AREA:
                        regions.append(self._shape(shape, 0, size))
                elif _kind(shape) not in _WITHOUT_AREA:
                    obj = self._shape(shape, self.indices.get(_name(shape), 0), size)._replace(
                        extra=_fields(shape, _SHAPE_KEYS)
                    )
                    if position in points:
                        places = {name: _place(document["shapes"][n]) for name, n in points[position].items()}
                        obj = obj._replace(keypoints=keypoints_of(self.keypoint_names[_name(shape)], places))
                    groups[_group(shape, position)].append(obj)
        except ValueError as error:
            raise InputError(f"{file.where}: {at}: {error}", "correct or remove it") from None
        annotation = Annotation(
            tuple(map(_one_object, groups.values())),
            _fields(document, _IMAGE_KEYS),
            ignored_regions=tuple(regions),
        )
        return ParsedLabels(annotation, (height, width) if height and width else None)

    def _shape(self, shape: Record, category: int, size: Size) -> Object:
        if (kind := _kind(shape)) not in _TASKS:
            raise ValueError(f"its `shape_type` is {show(kind)}, which LabelMe does not have")
        points = flat_points(shape.get("points"))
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


def _place(point: Record) -> Ring:
    place = flat_points(point.get("points"))
    if len(place) != 2:
        raise ValueError(f"its keypoint `{_name(point)}` has {len(place) // 2} points in place of one")
    return place


def _masked(category: int, corners: Ring, text: Any, size: Size) -> Object:
    """The mask is a PNG in base64. Its first pixel is at the whole part of the first point."""
    from cropctl.images.reading import ImageFile

    try:
        image = ImageFile(binascii.a2b_base64(text), as_mask=True)
        check_mask_size(*image.header.info.shape[:2], size)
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
        raise InputError(f"{file.where} is not a LabelMe file, which has a list of `shapes`", "save it again")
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
