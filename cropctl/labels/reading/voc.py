"""Reads Pascal VOC: one XML file for each image. Its boxes count from 1 and include both ends."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import radians
from typing import Any

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.model import Annotation, Object
from cropctl.labels.oriented import rotated
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.reading.named_classes import categories_of
from cropctl.labels.reading.shapes import ShapeSurvey, finest_task
from cropctl.labels.reading.voc_outlines import outline_elements, ring_in
from cropctl.labels.reading.xml_tree import Element, parse_xml
from cropctl.labels.text import class_name, head_of, is_number, numbers, whole_number

IMAGE_TAGS = {"folder", "filename", "path", "size", "segmented", "object"}
OBJECT_TAGS = {"name", "bndbox", "difficult"}
# These hold coordinates. Copied as extra fields, they would point at nothing.
UNMOVABLE_TAGS = {"part", "point", "polygon", "robndbox", "segmentation"}
EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's <robndbox>; the angle is in clockwise radians
_SAYING_NOTHING = {("pose", "Unspecified"), ("truncated", "0"), ("database", "Unknown"), ("type", "robndbox")}


def recognises(data: bytes) -> bool:
    head = head_of(data)
    return head.startswith(b"<") and bool(re.search(rb"<annotation[\s/>]", head))


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    names: dict[str, set[str]] = {file.name: set() for file in source.files}
    fractional = False
    shape_counts = Counter[tuple[str, Task]]()
    shapes = ShapeSurvey()
    for file in source.files:
        with suppress(InputError):  # it fails its own image, later
            objects = _root(file).find_all("object")
            names[file.name] = {class_name(name) for obj in objects if (name := obj.text_of("name"))}
            edges = (edge.text for obj in objects if (box := obj.find("bndbox")) for edge in box.children)
            fractional = fractional or any(is_number(edge) and float(edge) % 1 for edge in edges)
            shape_counts.update((class_name(obj.text_of("name")), _task_of(obj)) for obj in objects)
            for outline in (outline for obj in objects for outline in outline_elements(obj)):
                if not ring_in(outline):
                    shapes.add_unread(f"{file.where}:{outline.line}", f"a <{outline.tag}> of another form")
    categories = categories_of(source, names, matched.values())
    task = finest_task({task for _, task in shape_counts})
    catalog = Catalog(source.format, categories, task, fractional=fractional, shape_counts=shape_counts)
    indices = {name: i for i, name in enumerate(catalog.names)}
    return source.label_set(catalog, matched, _VocParser(indices), shapes=shapes, indices=indices)


def _task_of(obj: Element) -> Task:
    if any(map(ring_in, outline_elements(obj))):
        return "segment"
    return "obb" if _rotated_box(obj) or _rotation(obj) else "detect"


@dataclass(frozen=True)
class _VocParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        root = _root(file)
        elements, objects = root.find_all("object"), []
        at = root.find("size") or root
        try:
            height, width = (whole_number(at.text_of(tag) or 0, f"<{tag}>") for tag in ("height", "width"))
            for at in elements:
                objects.append(self._object(at))
        except ValueError as error:
            raise InputError.from_error(error, prefix=f"{file.where}:{at.line}: ") from None
        unread = [
            f"<{child.tag}>"
            for element in elements
            for child in element.children
            if child.tag in ("part", "point", "robndbox") and child is not _rotated_box(element)
        ]
        recorded = (height, width) if height and width else None  # labelImg writes 0 when it does not know
        annotation = Annotation(tuple(objects), _fields(root, IMAGE_TAGS))
        return ParsedLabels(annotation, recorded, unread)

    def _object(self, element: Element) -> Object:
        if not (name := class_name(element.text_of("name"))):
            raise ValueError("this <object> has no <name>; add one or remove it")
        polygons = tuple(filter(None, map(ring_in, outline_elements(element))))
        if polygons and not (element.find("bndbox") or element.find("robndbox")):
            box, angle = Box.around(polygons), None
        else:
            box, angle = _box_and_angle(element)
        corners = () if angle is None else rotated(box, angle)
        if corners and (attributes := element.find("attributes")):  # or the next reader would turn it again
            attributes.children = [child for child in attributes.children if child is not _rotation(element)]
        return Object(
            self.indices[name],
            Box.around([corners]) if corners else box,
            polygons=() if corners else polygons,
            corners=corners,
            difficulty=whole_number(element.text_of("difficult") or 0, "<difficult>"),
            extra=_fields(element, OBJECT_TAGS | UNMOVABLE_TAGS),
        )


def _box_and_angle(element: Element) -> tuple[Box, float | None]:
    """An object's box, and the clockwise radians by which it is turned if it is an oriented one."""
    if box := _rotated_box(element):
        x, y, width, height, angle = _numbers_in(box, _ROTATED)
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2), angle
    if (box := element.find("bndbox")) is None:
        raise ValueError("this <object> has no <bndbox>; add one or remove it")
    rotation = _rotation(element)
    return _box(*_numbers_in(box, EDGES)), radians(float(rotation.text_of("value"))) if rotation else None


def _numbers_in(box: Element, tags: tuple[str, ...]) -> tuple[float, ...]:
    if missing := [tag for tag in tags if not box.text_of(tag)]:
        raise ValueError(f"this object's <{box.tag}> has no <{missing[0]}>; add it, or remove the object")
    return numbers([box.text_of(tag) for tag in tags])


def _rotated_box(element: Element) -> Element | None:
    """An object's <robndbox>, unless that is not roLabelImg's and there is a <bndbox> to read instead."""
    box = element.find("robndbox")
    return box if box and (all(map(box.text_of, _ROTATED)) or not element.find("bndbox")) else None


def _rotation(element: Element) -> Element | None:
    """The <attribute> in which CVAT gives an object's angle, in degrees, unless that is 0."""
    for child in attributes.children if (attributes := element.find("attributes")) else ():
        if child.text_of("name") == "rotation" and is_number(value := child.text_of("value")):
            return child if float(value) % 360 else None
    return None


def _box(xmin: float, ymin: float, xmax: float, ymax: float) -> Box:
    if xmin == xmax and ymin == ymax:  # one pixel by the rule, but it is how tools save a stray click
        return Box(xmin, ymin, xmax, ymax)
    # The lower end loses 1. Ends in the wrong order stay so, for the repair to count.
    x0, x1 = (xmin - 1, xmax) if xmin - 1 <= xmax else (xmin, xmax - 1)
    y0, y1 = (ymin - 1, ymax) if ymin - 1 <= ymax else (ymin, ymax - 1)
    return Box(x0, y0, x1, y1)


def _root(file: LabelFile) -> Element:
    root = parse_xml(file.data, file.where)
    if root.tag != "annotation":
        raise InputError(f"{file.where}:{root.line}: VOC starts with <annotation>, not <{root.tag}>")
    for child in root.children:
        if child.tag != "object" and (nested := child.find("object")) and nested.children:
            raise InputError(
                f"{file.where}:{nested.line}: this <object> is inside <{child.tag}>, where VOC has none",
                "convert the labels to plain VOC, or to COCO",
            )
    return root


def _fields(element: Element, known: Collection[str] = ()) -> dict[str, Any]:
    """Converts the children that are not `known` to JSON. Repeated tags become lists."""
    by_tag: dict[str, list[Any]] = {}
    for child in element.children:
        if child.tag in known or (child.tag, child.text) in _SAYING_NOTHING:
            continue
        if value := _fields(child) if child.children else child.text:
            by_tag.setdefault(child.tag, []).append(value)
    return {tag: values[0] if len(values) == 1 else values for tag, values in by_tag.items()}
