"""Reads LabelMe: one JSON file for each image, with the shapes that were drawn on the image.

Shapes of one class that share a `group_id` are one object. Points in their group are its keypoints.
"""

import binascii
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import dist
from typing import Any

from cropctl.core.types import Record, Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring, points_of
from cropctl.labels.buffers import Radius
from cropctl.labels.catalog import Catalog, ShapeCounts, Task, finest_task, flip_by_names
from cropctl.labels.formats.documents import parse_json
from cropctl.labels.formats.drawn_shapes import (
    NO_CLASS,
    ShapeSurvey,
    check_mask_size,
    ellipse_object,
    grouped_object,
    mask_object,
    oriented_object,
    polygon_object,
    widened_object,
)
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.model import UNLABELLED, Annotation, Keypoint, Object
from cropctl.labels.text import class_name, flat_points, head_of, located_fault, show, whole_number

_IGNORED = "__ignore__"  # the class of a region in which objects may lack labels
# The kinds that lines and points get, in a job that widens them
_WIDENED_LINE = "widened line"
_WIDENED_POINTS = "widened points"
# The kinds of shape that become objects
_TASKS: dict[str, Task] = {
    "rectangle": "detect",
    "oriented_rectangle": "obb",
    "rotation": "obb",  # X-AnyLabeling's name for it
    "polygon": "segment",
    "circle": "segment",
    "mask": "segment",
    _WIDENED_LINE: "segment",
    _WIDENED_POINTS: "segment",
}
_WITHOUT_AREA = {
    "point": _WIDENED_POINTS,
    "points": _WIDENED_POINTS,
    "line": _WIDENED_LINE,
    "linestrip": _WIDENED_LINE,
}
_POINT_COUNTS = {
    "rectangle": (2, 4),
    "oriented_rectangle": (4,),
    "rotation": (4,),
    "circle": (2,),
    "mask": (2,),
}
_COLOR_KEYS = {"lineColor", "fillColor", "line_color", "fill_color"}  # in which old versions drew the shapes
_IMAGE_KEYS = {"version", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"} | _COLOR_KEYS
_SHAPE_KEYS = {"label", "points", "shape_type", "mask", "direction"} | _COLOR_KEYS
_SIGNS = (re.compile(rb'"shapes"\s*:\s*\['), re.compile(rb'"(imagePath|shape_type)"\s*:'))


def recognises(data: bytes) -> bool:
    return head_of(data).startswith(b"{") and all(sign.search(data) for sign in _SIGNS)


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    matched_names = {file.name for file in matched.values()}
    names_by_file = {}
    keypoints_by_class = defaultdict[str, set[str]](set)
    shape_counts = ShapeCounts()
    survey = ShapeSurvey()
    for file in source.files:
        with suppress(InputError):  # the file fails its own image, later
            shapes = _document(file)["shapes"]
            if source.widens_lines:
                _mark_as_widened(shapes)
            points_by_owner = _points_by_owner(shapes)
            for owner, points in points_by_owner.items():
                keypoints_by_class[_name_of(shapes[owner])].update(points)
            if file.name in matched_names:
                _count_shapes(survey, file, shapes)
            names_by_file[file.name] = {_name_of(shape) for shape in shapes if _is_object(shape)}
            shape_counts.update(_kinds_of_objects(shapes, points_by_owner))

    categories = []
    for category in source.named_categories(names_by_file, matched):
        keypoints = tuple(sorted(keypoints_by_class[category.name], key=_keypoint_order))
        categories.append(replace(category, keypoints=keypoints, flip=flip_by_names(keypoints)))
    keypoint_count = max((len(category.keypoints) for category in categories), default=0)
    task = finest_task({task for _, task in shape_counts})
    catalog = Catalog(source.format, tuple(categories), task, keypoint_count, shape_counts=shape_counts)
    indices = catalog.indices
    parser = _LabelMeParser(indices, {category.name: category.keypoints for category in categories})
    return source.label_set(catalog, matched, parser, {"indices": indices}, survey)


def _document(file: LabelFile) -> Record:
    document = parse_json(file)
    shapes = document.get("shapes") if isinstance(document, dict) else None
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InputError(f"{file.where} is not a LabelMe file, which has a list of `shapes`", "save it again")
    return dict(document)


def _kind_of(shape: Record) -> str:
    return str(shape.get("shape_type") or "polygon")  # the first versions had no other


def _name_of(shape: Record) -> str:
    if shape.get("label") is None:
        return NO_CLASS
    return class_name(str(shape["label"])) or NO_CLASS


def _is_object(shape: Record) -> bool:
    return _kind_of(shape) in _TASKS and _name_of(shape) != _IGNORED


def _group_id_of(shape: Record) -> str:
    group_id = shape.get("group_id")
    return "" if group_id is None else str(group_id)


def _object_key(shape: Record, position: int) -> object:
    """Returns what the shapes of one object have in common."""
    group_id = _group_id_of(shape)
    return (_name_of(shape), group_id) if group_id else position


def _points_by_owner(shapes: list[Record]) -> dict[int, dict[str, Record]]:
    """Returns the points that are keypoints, by their names, for the position of the shape that owns them.

    The owner is the first shape with an area in their group. A second point labelled `eye` is named `eye 2`.
    """
    points = [shape for shape in shapes if _kind_of(shape) == "point" and _name_of(shape) != _IGNORED]
    if not points:
        return {}
    owners: dict[str, int] = {}
    for position, shape in enumerate(shapes):
        if _is_object(shape) and _group_id_of(shape) and _kind_of(shape) not in _WITHOUT_AREA.values():
            owners.setdefault(_group_id_of(shape), position)
    by_owner = defaultdict[int, dict[str, Record]](dict)
    times_seen = Counter[tuple[int, str]]()
    for point in points:
        owner = owners.get(_group_id_of(point))
        if owner is None:
            continue
        name = _name_of(point)
        times_seen[owner, name] += 1
        if times_seen[owner, name] > 1:
            name = f"{name} {times_seen[owner, name]}"
        by_owner[owner][name] = point
    return by_owner


def _keypoint_order(name: str) -> tuple[str, str]:
    """Sorts keypoints by name, with `2` before `10`. The order of drawing differs from file to file."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def _kinds_of_objects(shapes: list[Record], with_keypoints: Collection[int]) -> Iterable[tuple[str, Task]]:
    """Returns the class and the finest task of each object. `with_keypoints` has the positions of shapes."""
    kinds: dict[object, tuple[str, Task]] = {}
    for position, shape in enumerate(shapes):
        if not _is_object(shape):
            continue
        key = _object_key(shape, position)
        tasks = {_TASKS[_kind_of(shape)]}
        if key in kinds:  # several shapes make an outline
            tasks |= {kinds[key][1], "segment"}
        if position in with_keypoints:
            tasks.add("pose")
        kinds[key] = _name_of(shape), finest_task(tasks)
    return kinds.values()


def _lines_and_points(shapes: list[Record]) -> list[Record]:
    """Returns the shapes that have no area, and are no keypoints."""
    keypoints = {id(point) for points in _points_by_owner(shapes).values() for point in points.values()}
    return [shape for shape in shapes if _kind_of(shape) in _WITHOUT_AREA and id(shape) not in keypoints]


def _mark_as_widened(shapes: list[Record]) -> None:
    """Makes lines and points count as objects."""
    for shape in _lines_and_points(shapes):
        shape["shape_type"] = _WITHOUT_AREA[_kind_of(shape)]


def _count_shapes(survey: ShapeSurvey, file: LabelFile, shapes: list[Record]) -> None:
    survey.areas.update(_name_of(shape) for shape in shapes if _is_object(shape))
    for shape in _lines_and_points(shapes):
        if _name_of(shape) != _IGNORED:
            survey.add_line(file.where, _name_of(shape))


@dataclass(frozen=True)
class _LabelMeParser:
    indices: Mapping[str, int]
    keypoint_names: Mapping[str, tuple[str, ...]]  # by class
    radius: Radius | None = None

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        document = _document(file)
        if self.radius:
            _mark_as_widened(document["shapes"])
        try:
            height = whole_number(document.get("imageHeight") or 0, "`imageHeight`")
            width = whole_number(document.get("imageWidth") or 0, "`imageWidth`")
        except ValueError as error:
            raise located_fault(f"{file.where}: its size", error) from None
        points_by_owner = _points_by_owner(document["shapes"])
        groups = defaultdict(list)
        ignored_regions = []
        for position, shape in enumerate(document["shapes"]):
            if _kind_of(shape) in _WITHOUT_AREA:
                continue
            try:
                if _name_of(shape) == _IGNORED:
                    ignored_regions.append(_geometry(shape, 0, size, self.radius))
                else:
                    obj = self._object(shape, points_by_owner.get(position), size)
                    groups[_object_key(shape, position)].append(obj)
            except ValueError as error:
                raise located_fault(f"{file.where}: shape {position + 1}", error) from None
        annotation = Annotation(
            tuple(map(_one_object, groups.values())),
            _fields(document, _IMAGE_KEYS),
            ignored_regions=tuple(ignored_regions),
        )
        return ParsedLabels(annotation, (height, width))

    def _object(self, shape: Record, points: Mapping[str, Record] | None, size: Size) -> Object:
        name = _name_of(shape)
        category = self.indices.get(name, 0)  # a shape of an unknown kind has none, and is refused next
        obj = _geometry(shape, category, size, self.radius)._replace(extra=_fields(shape, _SHAPE_KEYS))
        if not points:
            return obj
        by_name = {point_name: _keypoint(point) for point_name, point in points.items()}
        keypoints = tuple(by_name.get(point_name, UNLABELLED) for point_name in self.keypoint_names[name])
        return obj._replace(keypoints=keypoints)


def _geometry(shape: Record, category: int, size: Size, radius: Radius | None) -> Object:
    kind = _kind_of(shape)
    if kind not in _TASKS:
        raise ValueError(f"its `shape_type` is {show(kind)}, which LabelMe does not have")
    points = flat_points(shape.get("points"))
    count = len(points) // 2
    if not count or (kind in _POINT_COUNTS and count not in _POINT_COUNTS[kind]):
        raise ValueError(f"it has {count} points, which make no {kind}")
    if kind == "rectangle":
        return Object(category, Box.around([points]))
    if kind == "circle":
        reach = dist(points[:2], points[2:])
        return ellipse_object(category, points[0], points[1], reach, reach)
    if radius and kind == _WIDENED_LINE:
        return widened_object(category, [points], radius)
    if radius and kind == _WIDENED_POINTS:
        return widened_object(category, points_of(points), radius)
    if kind == "mask":
        return _mask(category, points, shape.get("mask"), size)
    if kind == "polygon":
        return polygon_object(category, points)
    return oriented_object(category, points)


def _keypoint(point: Record) -> Keypoint:
    coordinates = flat_points(point.get("points"))
    if len(coordinates) != 2:
        raise ValueError(
            f"its keypoint `{_name_of(point)}` has {len(coordinates) // 2} points in place of one"
        )
    x, y = coordinates
    return Keypoint(x, y, 2)


def _mask(category: int, corners: Ring, text: Any, size: Size) -> Object:
    """Reads a mask, which is a PNG in base64. Its first pixel is at the whole part of the first point."""
    from cropctl.images.reading import ImageFile

    try:
        image = ImageFile(binascii.a2b_base64(text), as_mask=True)
        height, width, _ = image.header.info.shape
        check_mask_size(height, width, size)
        pixels = image.pixels()[:, :, 0] > 0
    except (TypeError, InputError, binascii.Error):
        raise ValueError("its `mask` is not a PNG in base64") from None
    box = Box.around([corners])
    return mask_object(category, int(box.y0), int(box.x0), pixels, size)


def _one_object(parts: list[Object]) -> Object:
    """Joins a group's shapes. A rectangle is a part of the outline, as in LabelMe's own export to COCO."""
    if len(parts) == 1:
        return parts[0]
    outlined = []
    for part in parts:
        if not (part.rings or part.rle):
            part = part._replace(polygons=(part.box.corners,))
        outlined.append(part)
    return grouped_object(outlined)


def _fields(record: Record, known_keys: set[str]) -> Record:
    fields = {}
    for key, value in record.items():
        if key not in known_keys and value not in (None, "", {}, []):
            fields[key] = value
    return fields
