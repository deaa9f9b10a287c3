"""Reads CVAT for images 1.1: one XML file, or several that make one set."""

import marshal
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import radians
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Record, Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring, points_of, rotated_corners
from cropctl.labels.buffers import Radius
from cropctl.labels.catalog import Catalog, Category, ShapeCounts, Task, finest_task, flip_by_names
from cropctl.labels.formats.documents import Element, parse_xml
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
from cropctl.labels.formats.label_set import (
    LabelEntry,
    LabelFile,
    LabelInput,
    LabelSet,
    ListedImage,
    ParsedLabels,
)
from cropctl.labels.model import UNLABELLED, Annotation, Keypoint, Object
from cropctl.labels.text import class_name, head_of, is_number, numbers, show, whole_number

_ROOT = re.compile(rb"<annotations\b[^>]*>\s*(<!--.*?-->\s*)*<(version|meta|image|track)\b", re.DOTALL)
_NO_SUBSET = "default"  # what CVAT writes for a task that was given none
# The tags of lines and points, and those that they get in a job that widens them
_WIDENED_TAGS = {"polyline": "widened polyline", "points": "widened points"}
# The shapes that become objects
_TASKS: dict[str, Task] = {
    "box": "detect",
    "polygon": "segment",
    "ellipse": "segment",
    "mask": "segment",
    "skeleton": "pose",
    **dict.fromkeys(_WIDENED_TAGS.values(), "segment"),
}
_BOOLEANS = {"true": True, "false": False}


class _CvatImage(NamedTuple):
    file: LabelFile
    element: Element

    @property
    def name(self) -> str:
        return self.element.attributes["name"]

    @property
    def subset(self) -> str:
        return self.element.attributes.get("subset", "")

    @property
    def path(self) -> str:
        """The image's place under `images/` in an export."""
        return f"{self.subset}/{self.name}" if self.subset else self.name

    @property
    def shapes(self) -> list[Element]:
        """The shapes that become objects."""
        return [shape for shape in self.element.children if shape.tag in _TASKS]


def recognises(data: bytes) -> bool:
    head = head_of(data)
    return head.startswith(b"<") and bool(_ROOT.search(head))


def read(source: LabelInput) -> LabelSet:
    declared_labels: list[Element] = []
    images = []
    for file in source.files:
        root = _root(file)
        declared_labels += _declared_labels(root)
        images += [_CvatImage(file, element) for element in root.find_all("image")]
    if source.widens_lines:
        _mark_as_widened(images, declared_labels)
    listed = []
    for image in images:
        where = f"{image.file.where}:{image.element.line}"
        listed.append(ListedImage(image.file.name, image.name, where, image, image.subset))
    matched, unmatched = source.match_listed(listed, "train*.xml")

    catalog = _catalog(source, declared_labels, images, matched.values())
    classes = {}
    for index, category in enumerate(catalog.categories):
        classes[category.name] = index, category.keypoints
    parser = _CvatParser(classes)
    entries = {}
    subsets = {}
    for name, image in matched.items():
        data = marshal.dumps(image.element.to_tuple(), 2)  # as COCO's records are packed
        entries[name] = LabelEntry(name, image.file._replace(data=data), parser, shares_file=True)
        if image.subset not in ("", _NO_SUBSET):
            subsets[name] = image.subset

    with_objects = {}
    for image in unmatched:
        if image.shapes:
            with_objects[f"{image.file.name}: {image.path}"] = f"{image.file.short}: {image.path}"
    matched_names = (f"{image.file.name}: {image.path}" for image in matched.values())
    return LabelSet(
        catalog,
        entries,
        unmatched=[f"{image.file.where}: {image.path}" for image in unmatched],
        meaning={"classes": classes},
        subsets=subsets,
        strays=source.strays(matched_names, with_objects),
        shapes=_survey_shapes(matched.values()),
    )


def _root(file: LabelFile) -> Element:
    root = parse_xml(file)
    if root.tag != "annotations":
        raise InputError(f"{file.where}:{root.line}: CVAT's XML starts with <annotations>, not <{root.tag}>")
    track = root.find("track")
    if track:
        raise InputError(
            f"{file.where}:{track.line}: this is CVAT for video, whose tracks cropctl does not read",
            "export it as CVAT for images 1.1",
        )
    for image in root.find_all("image"):
        if not image.attributes.get("name"):
            raise InputError(f"{file.where}:{image.line}: this <image> has no `name`", "add it")
    return root


def _declared_labels(root: Element) -> Iterator[Element]:
    """Yields each <label> under <meta>, in its <task>, <project> or <job>."""
    for meta in root.find_all("meta"):
        for owner in meta.children:
            for labels in owner.find_all("labels"):
                yield from labels.children


def _mark_as_widened(images: Iterable[_CvatImage], declared_labels: Iterable[Element]) -> None:
    """Makes lines and points count as objects, and their labels as classes."""
    for image in images:
        for shape in image.element.children:
            shape.tag = _WIDENED_TAGS.get(shape.tag, shape.tag)
    for label in declared_labels:
        for kind in label.find_all("type"):
            kind.text = _WIDENED_TAGS.get(kind.text, kind.text)


def _survey_shapes(images: Iterable[_CvatImage]) -> ShapeSurvey:
    survey = ShapeSurvey()
    for image in images:
        for shape in image.element.children:
            if shape.tag in _TASKS:
                survey.areas[_name_of(shape)] += 1
            elif shape.tag in _WIDENED_TAGS:
                survey.add_line(f"{image.file.where}:{shape.line}", _name_of(shape))
            elif shape.tag != "tag":
                survey.add_unread(f"{image.file.where}:{shape.line}", f"a <{shape.tag}>")
    return survey


def _catalog(
    source: LabelInput, declared: list[Element], images: list[_CvatImage], matched: Iterable[_CvatImage]
) -> Catalog:
    shapes = [shape for image in images for shape in image.shapes]
    keypoints_by_class = _keypoints_by_class(declared, shapes)
    used = {_name_of(shape): image.file.where for image in matched for shape in image.shapes}
    categories = []
    for class_id, name in enumerate(source.class_names(list(keypoints_by_class), used), 1):
        keypoints = keypoints_by_class.get(name, ())
        categories.append(Category(name, class_id, keypoints, flip_by_names(keypoints)))
    task = finest_task(set(map(_task_of, shapes)))
    keypoint_count = max(len(category.keypoints) for category in categories) if task == "pose" else 0
    shape_counts = ShapeCounts()
    for image in images:
        shape_counts.update(_kinds_of_objects(image.shapes))
    return Catalog(source.format, tuple(categories), task, keypoint_count, shape_counts=shape_counts)


def _keypoints_by_class(declared: list[Element], shapes: list[Element]) -> dict[str, tuple[str, ...]]:
    """Returns the classes in the order in which the task declares them, and then any others."""
    keypoints: dict[str, list[str]] = {}
    for label in declared:
        name = class_name(label.text_of("name"))
        skeleton = class_name(label.text_of("parent"))
        if skeleton:
            keypoints.setdefault(skeleton, []).append(name)
        elif name and label.text_of("type") not in ("tag", *_WIDENED_TAGS):
            keypoints.setdefault(name, [])
    for shape in sorted(shapes, key=_name_of):
        keypoints.setdefault(_name_of(shape), []).extend(map(_name_of, shape.find_all("points")))
    return {name: tuple(dict.fromkeys(names)) for name, names in keypoints.items()}


def _kinds_of_objects(shapes: Iterable[Element]) -> Iterator[tuple[str, Task]]:
    """Yields the class and finest task of each object. A box that is grouped with an outline is not one."""
    groups = defaultdict[tuple[str, object], set[Task]](set)
    for position, shape in enumerate(shapes):
        group_id = shape.attributes.get("group_id", "0")
        group = position if group_id in ("", "0") else group_id
        groups[_name_of(shape), group].add(_task_of(shape))
    for (name, _), tasks in groups.items():
        yield name, finest_task(tasks)


def _name_of(shape: Element) -> str:
    return class_name(shape.attributes.get("label", "")) or NO_CLASS


def _task_of(shape: Element) -> Task:
    degrees = shape.attributes.get("rotation", "0")
    if shape.tag == "box" and is_number(degrees) and float(degrees) % 360:
        return "obb"
    return _TASKS[shape.tag]


@dataclass(frozen=True)
class _CvatParser:
    """Turns one packed <image> into objects."""

    classes: Mapping[str, tuple[int, tuple[str, ...]]]  # each one's index, and the names of its keypoints
    radius: Radius = (1, 1)

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        image = Element.from_tuple(marshal.loads(file.data))
        groups = defaultdict[object, list[Object]](list)
        tags = []
        element = image  # the one that is being read, whose line an error names
        try:
            height = _whole_attribute(image, "height")
            width = _whole_attribute(image, "width")
            for position, element in enumerate(image.children):
                if element.tag in _TASKS:
                    obj = self._object(element, size)._replace(extra=_fields(element))
                    group_id = obj.extra.get("group_id")
                    group = (obj.category, group_id) if group_id else position
                    groups[group].append(obj)
                elif element.tag == "tag":
                    tags.append({"label": _name_of(element), **_fields(element)})
        except ValueError as error:
            tag = element.tag.removeprefix("widened ")
            raise InputError(
                f"{file.where}:{element.line}: {error}", f"correct or remove this <{tag}>"
            ) from None
        objects = []
        for parts in groups.values():
            objects += _objects_of_group(parts)
        extra = {"tags": tags} if tags else {}
        return ParsedLabels(Annotation(tuple(objects), extra), (height, width))

    def _object(self, shape: Element, size: Size) -> Object:
        category, keypoint_names = self.classes[_name_of(shape)]
        angle = radians(_number_attribute(shape, "rotation") % 360)
        if shape.tag == "box":
            box = Box(*_numbers_in(shape, "xtl", "ytl", "xbr", "ybr"))
            if angle:
                return oriented_object(category, rotated_corners(box, angle))
            return Object(category, box)
        if shape.tag == "ellipse":
            x, y, x_radius, y_radius = _numbers_in(shape, "cx", "cy", "rx", "ry")
            return ellipse_object(category, x, y, x_radius, y_radius, angle)
        if shape.tag == "mask":
            return _mask(category, shape, size)
        if shape.tag == "skeleton":
            return _skeleton(category, shape, keypoint_names)
        if shape.tag == _WIDENED_TAGS["polyline"]:
            return widened_object(category, [_points(shape)], self.radius)
        if shape.tag == _WIDENED_TAGS["points"]:
            return widened_object(category, points_of(_points(shape)), self.radius)
        return polygon_object(category, _points(shape))


def _objects_of_group(parts: list[Object]) -> list[Object]:
    """Makes one object of a group, unless it is boxes alone or has several skeletons."""
    has_outline = any(part.polygons or part.rle for part in parts)
    skeleton_count = sum(1 for part in parts if part.keypoints)
    if skeleton_count == 1 or (has_outline and not skeleton_count):
        return [grouped_object(parts)]
    return parts


def _required_text(shape: Element, key: str) -> str:
    text = shape.attributes.get(key, "").strip()
    if not text:
        raise ValueError(f"it has no `{key}`")
    return text


def _numbers_in(shape: Element, *keys: str) -> tuple[float, ...]:
    return numbers([_required_text(shape, key) for key in keys])


def _number_attribute(shape: Element, key: str) -> float:
    return numbers([shape.attributes.get(key) or 0])[0]


def _whole_attribute(shape: Element, key: str) -> int:
    return whole_number(shape.attributes.get(key) or 0, f"`{key}`")


def _points(shape: Element) -> Ring:
    text = _required_text(shape, "points")
    points = [point.split(",") for point in text.rstrip(";").split(";")]
    if any(len(point) != 2 for point in points):
        raise ValueError(f"its `points` are {show(text)}, not x,y;x,y;...")
    return numbers([value for point in points for value in point])


def _mask(category: int, shape: Element, size: Size) -> Object:
    """Reads a <mask>, whose runs start with the background, and go along the rows of the mask's own box."""
    left, top = map(int, _numbers_in(shape, "left", "top"))
    height = whole_number(_required_text(shape, "height"), "`height`")
    width = whole_number(_required_text(shape, "width"), "`width`")
    check_mask_size(height, width, size)
    runs = [whole_number(run, "a run of its `rle`") for run in _required_text(shape, "rle").split(",")]
    if sum(runs) != height * width:
        raise ValueError(f"its `rle` covers {sum(runs)} pixels, but it is {width}x{height}")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return mask_object(category, top, left, pixels, size)


def _skeleton(category: int, shape: Element, names: tuple[str, ...]) -> Object:
    """Reads a <skeleton>, whose box is the one around its keypoints."""
    by_name = {}
    for point in shape.find_all("points"):
        if not _whole_attribute(point, "outside"):
            x, y = _points(point)[:2]
            visibility = 1 if _whole_attribute(point, "occluded") else 2
            by_name[_name_of(point)] = Keypoint(x, y, visibility)
    points = [(keypoint.x, keypoint.y) for keypoint in by_name.values()]
    box = Box.around(points or [(0, 0)])
    return Object(category, box, keypoints=tuple(by_name.get(name, UNLABELLED) for name in names))


def _fields(shape: Element) -> Record:
    """Returns a shape's extra fields. As in CVAT's export to COCO, `attributes` has `occluded` too."""
    attributes: Record = {}
    for attribute in shape.find_all("attribute"):
        attributes[attribute.attributes.get("name", "")] = _BOOLEANS.get(attribute.text, attribute.text)
    if _whole_attribute(shape, "occluded"):
        attributes["occluded"] = True
    z_order = int(_number_attribute(shape, "z_order"))
    fields = {"attributes": attributes, "group_id": _whole_attribute(shape, "group_id"), "z_order": z_order}
    return {key: value for key, value in fields.items() if value}
