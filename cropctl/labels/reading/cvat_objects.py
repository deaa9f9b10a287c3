"""Turns one <image> of CVAT's XML into objects."""

import marshal
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import radians
from typing import Any

import numpy as np

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import Task
from cropctl.labels.model import UNLABELLED, Annotation, Keypoint, Object
from cropctl.labels.oriented import rotated
from cropctl.labels.reading.label_set import LabelFile, ParsedLabels
from cropctl.labels.reading.shapes import (
    NO_CLASS,
    check_mask_size,
    ellipse,
    masked,
    merged,
    oriented,
    outlined,
)
from cropctl.labels.reading.xml_tree import Element
from cropctl.labels.text import class_name, is_number, numbers, show, whole_number

TASKS: dict[str, Task] = {
    "box": "detect", "polygon": "segment", "ellipse": "segment", "mask": "segment", "skeleton": "pose",
}  # fmt: skip


def name_of(shape: Element) -> str:
    return class_name(shape.attributes.get("label", "")) or NO_CLASS


def task_of(shape: Element) -> Task:
    degrees = shape.attributes.get("rotation", "0")
    return "obb" if shape.tag == "box" and is_number(degrees) and float(degrees) % 360 else TASKS[shape.tag]


def pack(image: Element) -> bytes:
    """Packs an element into bytes for `CvatParser`, as COCO's records are packed."""
    return marshal.dumps(image.to_tuple(), 2)


@dataclass(frozen=True)
class CvatParser:
    """Reads the bytes from `pack`."""

    classes: Mapping[str, tuple[int, tuple[str, ...]]]  # each one's index, and the names of its keypoints

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        at = image = Element.from_tuple(marshal.loads(file.data))
        groups, tags = defaultdict(list), []
        try:
            height, width = (
                whole_number(image.attributes.get(k) or 0, f"`{k}`") for k in ("height", "width")
            )
            for position, at in enumerate(image.children):
                if at.tag in TASKS:
                    obj = self._object(at, size)._replace(extra=_fields(at))
                    group = obj.extra.get("group_id")
                    groups[(obj.category, group) if group else position].append(obj)
                elif at.tag == "tag":
                    tags.append({"label": name_of(at), **_fields(at)})
        except ValueError as error:
            raise InputError(
                f"{file.where}:{at.line}: {error}", f"correct or remove this <{at.tag}>"
            ) from None
        objects = tuple(obj for parts in groups.values() for obj in _objects_of_group(parts))
        annotation = Annotation(objects, {"tags": tags} if tags else {})
        return ParsedLabels(annotation, (height, width) if height and width else None)

    def _object(self, shape: Element, size: Size) -> Object:
        category, keypoint_names = self.classes[name_of(shape)]
        angle = radians(numbers([shape.attributes.get("rotation") or 0])[0] % 360)
        if shape.tag == "box":
            box = Box(*_numbers_in(shape, "xtl", "ytl", "xbr", "ybr"))
            return oriented(category, rotated(box, angle)) if angle else Object(category, box)
        if shape.tag == "ellipse":
            x, y, x_radius, y_radius = _numbers_in(shape, "cx", "cy", "rx", "ry")
            return outlined(category, ellipse(x, y, x_radius, y_radius, angle))
        if shape.tag == "mask":
            return _masked(category, shape, size)
        if shape.tag == "skeleton":
            return _skeleton(category, shape, keypoint_names)
        return outlined(category, _points(shape))


def _objects_of_group(parts: list[Object]) -> list[Object]:
    """Boxes alone, or several skeletons, are objects that belong together. Any other group is one object."""
    outlines, skeletons = sum(bool(p.polygons or p.rle) for p in parts), sum(bool(p.keypoints) for p in parts)
    return [merged(parts)] if (outlines or skeletons) and skeletons < 2 else parts


def _text_of(shape: Element, key: str) -> str:
    if not (text := shape.attributes.get(key, "").strip()):
        raise ValueError(f"it has no `{key}`")
    return text


def _numbers_in(shape: Element, *keys: str) -> tuple[float, ...]:
    return numbers([_text_of(shape, key) for key in keys])


def _points(shape: Element) -> Ring:
    text = _text_of(shape, "points")
    points = [point.split(",") for point in text.rstrip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise ValueError(f"its `points` are {show(text)}, not x,y;x,y;...")
    return numbers([value for point in points for value in point])


def _masked(category: int, shape: Element, size: Size) -> Object:
    """The runs start with the background, and go along the rows of the mask's own box."""
    left, top = map(int, _numbers_in(shape, "left", "top"))
    height, width = (whole_number(_text_of(shape, key), f"`{key}`") for key in ("height", "width"))
    check_mask_size(height, width, size)
    runs = [whole_number(run, "a run of its `rle`") for run in _text_of(shape, "rle").split(",")]
    if sum(runs) != height * width:
        raise ValueError(f"its `rle` covers {sum(runs)} pixels, but it is {width}x{height}")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return masked(category, top, left, pixels, size)


def _skeleton(category: int, shape: Element, names: tuple[str, ...]) -> Object:
    """Its box is the one around its keypoints."""
    placed = {}
    for point in shape.find_all("points"):
        if not _flag(point, "outside"):
            x, y = _points(point)[:2]
            placed[name_of(point)] = Keypoint(x, y, 1 if _flag(point, "occluded") else 2)
    box = Box.around([point[:2] for point in placed.values()] or [(0, 0)])
    return Object(category, box, keypoints=tuple(placed.get(name, UNLABELLED) for name in names))


def _flag(shape: Element, key: str) -> int:
    return whole_number(shape.attributes.get(key) or 0, f"`{key}`")


def _fields(shape: Element) -> dict[str, Any]:
    """The shape's attributes are under `attributes`, with `occluded`, as in CVAT's own export to COCO."""
    attributes: dict[str, Any] = {
        child.attributes.get("name", ""): {"true": True, "false": False}.get(child.text, child.text)
        for child in shape.find_all("attribute")
    }
    if _flag(shape, "occluded"):
        attributes["occluded"] = True
    z_order = numbers([shape.attributes.get("z_order") or 0])[0]
    fields = {"attributes": attributes, "group_id": _flag(shape, "group_id"), "z_order": int(z_order)}
    return {key: value for key, value in fields.items() if value}
