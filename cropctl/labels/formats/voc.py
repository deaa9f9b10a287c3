"""Pascal VOC: one XML file for each image. Its boxes count from 1 and include both ends."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from math import floor, radians
from typing import Any

from cropctl.core.types import Record, Shape, Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring, rotated_corners
from cropctl.labels.catalog import Catalog, ShapeCounts, Task, finest_task
from cropctl.labels.formats.documents import Element, parse_xml
from cropctl.labels.formats.drawn_shapes import ShapeSurvey
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet, ParsedLabels
from cropctl.labels.formats.label_writer import LabelWriter, decimal, traits_except
from cropctl.labels.model import Annotation, Fields, Object
from cropctl.labels.text import LabelFault, class_name, head_of, is_number, numbers, whole_number

# The tags that cropctl reads and writes itself. Any others are extra fields.
_IMAGE_TAGS = {"folder", "filename", "path", "size", "segmented", "object"}
# These hold coordinates. Copied as extra fields, they would point at nothing.
_COORDINATE_TAGS = {"part", "point", "polygon", "robndbox", "segmentation"}
_OBJECT_TAGS = {"name", "bndbox", "difficult"} | _COORDINATE_TAGS
_SAYING_NOTHING = {("pose", "Unspecified"), ("truncated", "0"), ("database", "Unknown"), ("type", "robndbox")}

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's <robndbox>; the angle is in clockwise radians
_OUTLINE_TAGS = ("polygon", "segmentation")
_COORDINATE = re.compile(r"([xy])\d*")
_SEPARATORS = re.compile(r"[\s,;()\[\]]+")

# Left as text, since they are slow to compile, and every job with labels imports this module
_TAG = r"[A-Za-z_\u4e00-\u9fa5][A-Za-z0-9_.\-\u4e00-\u9fa5]*"
_FORBIDDEN = "[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"  # by XML 1.0, even escaped


def recognises(data: bytes) -> bool:
    head = head_of(data)
    return head.startswith(b"<") and bool(re.search(rb"<annotation[\s/>]", head))


def read(source: LabelInput) -> LabelSet:
    matched = source.match_files()
    names_by_file: dict[str, set[str]] = {}
    fractional = False
    shape_counts = ShapeCounts()
    shapes = ShapeSurvey()
    for file in source.files:
        names_by_file[file.name] = set()
        with suppress(InputError, ValueError):  # the file fails its own image, later
            for element in _root(file).find_all("object"):
                name = class_name(element.text_of("name"))
                if element.text_of("name"):
                    names_by_file[file.name].add(name)
                if not fractional:
                    fractional = _has_fractional_edge(element)
                shape_counts[name, _task_of(element)] += 1
                for outline in _outline_elements(element):
                    if not _ring_in(outline):
                        shapes.add_unread(
                            f"{file.where}:{outline.line}", f"a <{outline.tag}> of another form"
                        )
    categories = source.named_categories(names_by_file, matched)
    task = finest_task({task for _, task in shape_counts})
    catalog = Catalog(source.format, categories, task, fractional=fractional, shape_counts=shape_counts)
    indices = catalog.indices
    return source.label_set(catalog, matched, _VocParser(indices), {"indices": indices}, shapes)


def _root(file: LabelFile) -> Element:
    root = parse_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file.where}:{root.line}: VOC starts with <annotation>, not <{root.tag}>")
    for child in root.children:
        if child.tag == "object":
            continue
        nested = child.find("object")
        if nested and nested.children:
            raise InputError(
                f"{file.where}:{nested.line}: this <object> is inside <{child.tag}>, where VOC has none",
                "convert the labels to plain VOC, or to COCO",
            )
    return root


def _has_fractional_edge(element: Element) -> bool:
    box = element.find("bndbox")
    if box is None:
        return False
    return any(is_number(edge.text) and float(edge.text) % 1 for edge in box.children)


def _task_of(element: Element) -> Task:
    if _polygons_of(element):
        return "segment"
    if _rotated_box(element) or _rotation(element):
        return "obb"
    return "detect"


@dataclass(frozen=True)
class _VocParser:
    indices: Mapping[str, int]

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        root = _root(file)
        objects = []
        unread = []
        element = root.find("size") or root  # the one that is being read, whose line an error names
        try:
            height = whole_number(element.text_of("height") or 0, "<height>")
            width = whole_number(element.text_of("width") or 0, "<width>")
            for element in root.find_all("object"):
                objects.append(self._object(element))
                unread += _unread_tags(element)
        except ValueError as error:
            raise InputError.from_error(error, prefix=f"{file.where}:{element.line}: ") from None
        return ParsedLabels(Annotation(tuple(objects), _fields(root, _IMAGE_TAGS)), (height, width), unread)

    def _object(self, element: Element) -> Object:
        name = class_name(element.text_of("name"))
        if not name:
            raise LabelFault("this <object> has no <name>", "add one or remove it")
        polygons = _polygons_of(element)
        corners: Ring = ()
        if polygons and not (element.find("bndbox") or element.find("robndbox")):
            box = Box.around(polygons)
        else:
            box, angle = _box_and_angle(element)
            if angle is not None:
                corners = rotated_corners(box, angle)
                box = Box.around([corners])
                polygons = ()
                _remove_rotation(element)  # or the next reader would turn the corners again
        return Object(
            self.indices[name],
            box,
            polygons,
            corners,
            difficulty=whole_number(element.text_of("difficult") or 0, "<difficult>"),
            extra=_fields(element, _OBJECT_TAGS),
        )


def _unread_tags(element: Element) -> list[str]:
    """Returns the tags in an <object> whose coordinates are left out."""
    tags = []
    for child in element.children:
        if child.tag in ("part", "point", "robndbox") and child is not _rotated_box(element):
            tags.append(f"<{child.tag}>")
    return tags


def _box_and_angle(element: Element) -> tuple[Box, float | None]:
    """Returns an object's box, and the clockwise radians by which it is turned if it is an oriented one."""
    rotated_box = _rotated_box(element)
    if rotated_box:
        x, y, width, height, angle = _numbers_in(rotated_box, _ROTATED)
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2), angle
    edges = element.find("bndbox")
    if edges is None:
        raise LabelFault("this <object> has no <bndbox>", "add one or remove it")
    box = _box(*_numbers_in(edges, _EDGES))
    rotation = _rotation(element)
    if rotation:
        return box, radians(float(rotation.text_of("value")))
    return box, None


def _numbers_in(box: Element, tags: tuple[str, ...]) -> tuple[float, ...]:
    texts = [box.text_of(tag) for tag in tags]
    for tag, text in zip(tags, texts, strict=True):
        if not text:
            raise LabelFault(f"this object's <{box.tag}> has no <{tag}>", "add it, or remove the object")
    return numbers(texts)


def _box(xmin: float, ymin: float, xmax: float, ymax: float) -> Box:
    if xmin == xmax and ymin == ymax:  # one pixel by the rule, but it is how tools save a stray click
        return Box(xmin, ymin, xmax, ymax)
    x0, x1 = _continuous_interval(xmin, xmax)
    y0, y1 = _continuous_interval(ymin, ymax)
    return Box(x0, y0, x1, y1)


def _continuous_interval(first: float, last: float) -> tuple[float, float]:
    """Takes 1 from the lower end. Ends in the wrong order stay so, for the repair to count."""
    if first - 1 <= last:
        return first - 1, last
    return first, last - 1


def _rotated_box(element: Element) -> Element | None:
    """Returns an object's <robndbox>, unless that is not roLabelImg's and there is a <bndbox> instead."""
    box = element.find("robndbox")
    if box and (all(map(box.text_of, _ROTATED)) or not element.find("bndbox")):
        return box
    return None


def _rotation(element: Element) -> Element | None:
    """Returns the <attribute> in which CVAT gives an object's angle, in degrees, unless that is 0."""
    attributes = element.find("attributes")
    if attributes is None:
        return None
    for attribute in attributes.children:
        degrees = attribute.text_of("value")
        if attribute.text_of("name") == "rotation" and is_number(degrees):
            return attribute if float(degrees) % 360 else None
    return None


def _remove_rotation(element: Element) -> None:
    rotation = _rotation(element)
    attributes = element.find("attributes")
    if attributes:
        attributes.children = [child for child in attributes.children if child is not rotation]


def _polygons_of(element: Element) -> tuple[Ring, ...]:
    rings = [_ring_in(outline) for outline in _outline_elements(element)]
    return tuple(ring for ring in rings if ring)


def _outline_elements(element: Element) -> list[Element]:
    """Returns an <object>'s outlines, without the empty ones that some tools give every box."""
    return [child for child in element.children if child.tag in _OUTLINE_TAGS and any(_leaves(child))]


def _ring_in(outline: Element) -> Ring | None:
    """Reads an outline, which each tool spells in its own way. Returns None for an unknown spelling.

    It may be `<x1>`, `<y1>` and so on, an element with `<x>` and `<y>` for each point, or numbers in a row.
    """
    leaves = list(_leaves(outline))
    by_axis: dict[str, list[str]] = {"x": [], "y": []}
    for leaf in leaves:
        coordinate = _COORDINATE.fullmatch(leaf.tag)
        if coordinate:
            by_axis[coordinate[1]].append(leaf.text)
    if len(by_axis["x"]) != len(by_axis["y"]):
        return None
    words = []
    if by_axis["x"]:
        for x, y in zip(by_axis["x"], by_axis["y"], strict=True):
            words += [x, y]
    else:
        for leaf in leaves:
            words += [word for word in _SEPARATORS.split(leaf.text) if word]
    if len(words) < 6 or len(words) % 2 or not all(map(is_number, words)):
        return None
    return numbers(words)


def _leaves(element: Element) -> Iterator[Element]:
    if not element.children and _SEPARATORS.sub("", element.text):
        yield element
    for child in element.children:
        yield from _leaves(child)


def _fields(element: Element, known_tags: Collection[str] = ()) -> Record:
    """Converts the children that have none of the `known_tags` to JSON. Repeated tags become lists."""
    by_tag: dict[str, list[Any]] = {}
    for child in element.children:
        if child.tag in known_tags or (child.tag, child.text) in _SAYING_NOTHING:
            continue
        value = _fields(child) if child.children else child.text
        if value:
            by_tag.setdefault(child.tag, []).append(value)
    return {tag: values[0] if len(values) == 1 else values for tag, values in by_tag.items()}


class VocWriter(LabelWriter):
    """Writes one XML file for each sample."""

    folder = "Annotations"

    def __init__(self, format: str, catalog: Catalog) -> None:
        super().__init__(format, catalog)
        self._tag = re.compile(_TAG)
        self._forbidden = re.compile(_FORBIDDEN)
        for name in catalog.names:
            if self._forbidden.search(name):
                raise PipelineError(
                    f"XML cannot hold the class name {name!r}", "rename it, or write another format"
                )

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        height, width, depth = shape
        document = {
            "folder": posixpath.dirname(f"images/{image_name}"),
            "filename": posixpath.basename(image_name),
            **self._writable(annotation.extra, _IMAGE_TAGS),
            "size": {"width": width, "height": height, "depth": depth},
            "segmented": 0,
            "object": [self._object(obj, width, height) for obj in annotation.objects],
        }
        # No declaration, as in VOC itself: lxml refuses one in a string, which is how trainers call it
        return "".join(self._xml_lines("annotation", document, indent="")).encode()

    def as_written(self, obj: Object, size: Size) -> Object:
        return Object(obj.category, obj.box)

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        held = {"crowd flag"}
        if obj.difficulty <= 1:
            held.add("difficulty")
        if self._writable(obj.extra, _OBJECT_TAGS) == obj.extra:
            held.add("extra fields")
        return traits_except(obj, held)

    def _holds_image_fields(self, annotation: Annotation) -> bool:
        return self._writable(annotation.extra, _IMAGE_TAGS) == annotation.extra

    def _object(self, obj: Object, width: int, height: int) -> Record:
        name = self.catalog.categories[obj.category].name
        record: Record = {"name": name, "pose": "Unspecified", "truncated": 0}
        record.update(self._writable(obj.extra, _OBJECT_TAGS))
        if obj.cut:
            record["truncated"] = 1
        record["difficult"] = int(obj.difficulty > 0 or obj.is_crowd_or_ignored)
        xmin, xmax = self._first_and_last(obj.box.x0, obj.box.x1, width)
        ymin, ymax = self._first_and_last(obj.box.y0, obj.box.y1, height)
        record["bndbox"] = {"xmin": xmin, "ymin": ymin, "xmax": xmax, "ymax": ymax}
        return record

    def _first_and_last(self, low: float, high: float, length: int) -> tuple[str, str]:
        """Returns the first and last pixel of an interval, from 1. Many readers need whole numbers."""
        if not self.catalog.fractional:
            low = min(floor(low + 0.5), length - 1)
            high = max(floor(high + 0.5), low + 1)
        return decimal(low + 1, 6), decimal(high, 6)

    def _writable(self, fields: Fields, taken_tags: Collection[str]) -> Record:
        """Returns the extra fields that XML can hold beside VOC's own tags."""
        writable = {}
        for key, value in fields.items():
            if key not in taken_tags and self._fits_xml({key: value}):
                writable[key] = value
        return writable

    def _fits_xml(self, value: Any) -> bool:
        if isinstance(value, dict):
            return all(self._tag.fullmatch(key) and self._fits_xml(item) for key, item in value.items())
        if isinstance(value, list):
            return all(not isinstance(item, list) and self._fits_xml(item) for item in value)
        return not self._forbidden.search(str(value))

    def _xml_lines(self, tag: str, value: Any, indent: str) -> Iterator[str]:
        if isinstance(value, list):
            for item in value:
                yield from self._xml_lines(tag, item, indent)
        elif isinstance(value, dict):
            yield f"{indent}<{tag}>\n"
            for key, item in value.items():
                yield from self._xml_lines(key, item, indent + "\t")
            yield f"{indent}</{tag}>\n"
        else:
            yield f"{indent}<{tag}>{self._xml_text(value)}</{tag}>\n"

    def _xml_text(self, value: object) -> str:
        if value is None:
            return ""
        if isinstance(value, bool):
            return str(int(value))
        return escape(self._forbidden.sub("_", str(value)), quote=False)
