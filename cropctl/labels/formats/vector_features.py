"""The features of a vector file, taken from records of GeoJSON's form, and the planes that they lie on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.types import Array, Record
from cropctl.images.stacks import Stack
from cropctl.labels.arrays import bounds_of, lie_within, sides
from cropctl.labels.box import Box, Ring
from cropctl.labels.buffers import Line
from cropctl.labels.formats.label_set import LabelFile
from cropctl.labels.text import class_name, flat_points, located_fault, show

LONGITUDE_LATITUDE = "EPSG:4326"  # with the longitude first, as in every file that is read here

# What a layer has in place of a CRS, if it names none
PIXELS = "pixels"
DEGREES_OR_PIXELS = "degrees or pixels"  # degrees on an image with a georeference
UNKNOWN_CRS = ""  # the image's own CRS if the features then lie on the image, or else pixels

_QUPATH_TYPES = ("annotation", "detection", "cell", "tile", "tmaCore")
_QUPATH_IDS = ("PathAnnotationObject", "PathDetectionObject", "PathCellObject")  # of its version 0.2
_EARTH = Box(-180, -90, 180, 90)
_TOO_SMALL_FOR_PIXELS = 0.5

Polygon = tuple[Ring, ...]  # its outline, and then its holes
Plane = tuple[int, int]  # of a stack: the slice and the time point, from 0
_FIRST_PLANE = (0, 0)


class VectorFeature(NamedTuple):
    """A feature, in its file's coordinates."""

    number: int  # in its layer, from 1
    name: str  # of its class, if it has one
    polygons: tuple[Polygon, ...]
    fields: Record  # its other properties
    empty_parts: int = 0  # outlines of too few points; 1 if it has no geometry
    has_nucleus: bool = False  # as a second outline, which QuPath gives a cell
    plane: Plane | None = None  # without one, the feature lies on all the planes of a stack
    lines: tuple[Line, ...] = ()  # and points

    @property
    def rings_and_lines(self) -> tuple[Ring, ...]:
        return tuple(chain(*self.polygons, self.lines))


def boxes_of(features: Sequence[VectorFeature]) -> Array:
    """Returns the box around each feature, which must have a polygon or a line."""
    return bounds_of([feature.rings_and_lines for feature in features])


class VectorLayer(NamedTuple):
    """The features of a file, or of one table of a GeoPackage."""

    file: LabelFile
    crs: str
    features: list[VectorFeature]
    title: str = ""  # if the file has several layers

    def describe(self, feature: VectorFeature) -> str:
        if self.title:
            return f"{self.file.where}: feature {feature.number} of {self.title}"
        return f"{self.file.where}: feature {feature.number}"


class Page(NamedTuple):
    """One page of a stack. Without `stack`, it is the first, and the others are not read."""

    number: int = 0
    stack: Stack | None = None
    has_all_planes: bool = False  # as its channels

    def number_of(self, plane: Plane) -> int | None:
        """Returns the number of the page that shows a plane, or None if there is no such page."""
        if self.has_all_planes:
            return 0
        lengths = self.stack.page_lengths if self.stack else {}
        indices = {"Z": plane[0], "T": plane[1]}
        if len(lengths) == 1 and not all(plane):  # readers differ on whether plain pages are depth or time
            indices = dict.fromkeys(lengths, max(plane))
        if any(index >= lengths.get(axis, 1) for axis, index in indices.items()):
            return None
        number = 0
        for axis, length in lengths.items():
            number = number * length + indices.get(axis, 0)
        return number


def features_of(records: Iterable[Any], class_field: str | None, where: str) -> list[VectorFeature]:
    features: list[VectorFeature] = []
    try:
        for record in _with_children(records):
            features.append(_feature(len(features) + 1, record, class_field))
    except ValueError as error:
        raise located_fault(f"{where}: feature {len(features) + 1}", error) from None
    return features


def implied_crs(features: list[VectorFeature]) -> str:
    """Guesses the CRS of a file that names none. GeoJSON is then in degrees, but many programs differ."""
    if any(_is_from_qupath(feature.fields) for feature in features):
        return PIXELS
    boxes = boxes_of([feature for feature in features if feature.polygons])
    lines = [line for feature in features for line in feature.lines]
    if lines:  # a point has no size, so they are judged by how far they spread
        boxes = np.vstack([boxes, bounds_of([lines])])
    if not lie_within(boxes, np.array(_EARTH)).all():
        return UNKNOWN_CRS
    if (sides(boxes) < _TOO_SMALL_FOR_PIXELS).all():
        return LONGITUDE_LATITUDE
    return DEGREES_OR_PIXELS


def _is_from_qupath(fields: Record) -> bool:
    return fields.get("objectType", fields.get("object_type")) in _QUPATH_TYPES


def _with_children(records: Iterable[Any]) -> Iterator[Record]:
    """Yields each record, and then the objects inside it, which QuPath can nest in its properties."""
    for record in records:
        if not isinstance(record, dict):
            raise ValueError(f"it is {show(record)}, not a JSON object")
        if "coordinates" in record or "geometries" in record:
            record = {"geometry": record}
        properties = record.get("properties") or {}
        if not isinstance(properties, dict):
            raise ValueError(f"its `properties` are {show(properties)}, not a JSON object")
        children = properties.pop("childObjects") if isinstance(properties.get("childObjects"), list) else ()
        yield record
        if children:
            yield from _with_children(children)


def _feature(number: int, record: Record, class_field: str | None) -> VectorFeature:
    properties = record.get("properties") or {}
    fields = {key: value for key, value in properties.items() if value is not None and value != ""}
    name = _pop_class(fields, class_field)
    if record.get("id") is not None:
        fields.setdefault("feature_id", record["id"])
    all_polygons: list[Polygon] = []
    all_lines: list[Line] = []
    _gather_parts(record.get("geometry"), all_polygons, all_lines)
    polygons = tuple(filter(None, all_polygons))
    lines = tuple(filter(None, all_lines))
    empty_parts = len(all_polygons) - len(polygons)
    if not (all_polygons or lines):
        empty_parts = 1
    plane = _plane_in(record.get("geometry"))
    if plane is None and (_is_from_qupath(fields) or record.get("id") in _QUPATH_IDS):
        plane = _FIRST_PLANE  # QuPath leaves that one out
    has_nucleus = "nucleusGeometry" in record
    return VectorFeature(number, name, polygons, fields, empty_parts, has_nucleus, plane, lines)


def _pop_class(fields: Record, class_field: str | None) -> str:
    """Takes the class out of a feature's properties: from `class_field`, `class` or QuPath's property."""
    if class_field:
        return _class_in(fields.pop(class_field, None), class_field)
    if "class" not in fields:
        return _class_in(fields.pop("classification", None), "classification")
    name = _class_in(fields.pop("class"), "class")
    if "classification" in fields:
        classification = fields.pop("classification")
        if _class_in(classification, "classification") != name:  # then it is a property like any other
            fields["classification"] = classification
    return name


def _class_in(value: Any, key: str) -> str:
    if isinstance(value, dict):  # QuPath shows a derived class as `Tumor: Positive`
        names = value.get("names")
        value = ": ".join(map(str, names)) if isinstance(names, list) else value.get("name")
    if value is None:
        return ""
    if not isinstance(value, str | int | float):
        raise ValueError(f"its `{key}` is {show(value)}, which is not the name of one class")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return class_name(str(value))


def _plane_in(geometry: Any) -> Plane | None:
    """Reads the `plane` that QuPath gives a geometry. Its channel, `c`, makes no difference here."""
    if not isinstance(geometry, dict) or geometry.get("plane") is None:
        return None
    plane = geometry["plane"]
    if isinstance(plane, dict):
        z, t = plane.get("z", 0), plane.get("t", 0)
        if type(z) is int and type(t) is int and min(z, t) >= 0:
            return z, t
    raise ValueError(f"its `plane` is {show(plane)}, not whole numbers `z` and `t`")


def _gather_parts(geometry: Any, polygons: list[Polygon], lines: list[Line]) -> None:
    """Adds a geometry's parts to the two lists. A part with too few points is added as an empty tuple."""
    if geometry is None:
        return
    kind = geometry.get("type") if isinstance(geometry, dict) else None
    if kind == "Polygon":
        polygons.append(_polygon(geometry.get("coordinates")))
    elif kind == "MultiPolygon":
        polygons += map(_polygon, _as_list(geometry.get("coordinates")))
    elif kind == "LineString":
        lines.append(flat_points(geometry.get("coordinates")))
    elif kind == "MultiLineString":
        lines += map(flat_points, _as_list(geometry.get("coordinates")))
    elif kind == "Point":
        lines.append(_point(geometry.get("coordinates")))
    elif kind == "MultiPoint":
        lines += map(_point, _as_list(geometry.get("coordinates")))
    elif kind == "GeometryCollection":
        for part in _as_list(geometry.get("geometries")):
            _gather_parts(part, polygons, lines)
    else:
        raise ValueError(f"its geometry is {show(kind or geometry)}, which is no type of GeoJSON's")


def _point(coordinates: Any) -> Line:
    return flat_points([coordinates]) if coordinates else ()


def _polygon(coordinates: Any) -> Polygon:
    rings = list(map(_ring, _as_list(coordinates)))
    if not rings or not rings[0]:
        return ()
    return tuple(filter(None, rings))


def _ring(points: Any) -> Ring:
    """Returns a ring without the last point if that repeats the first, or nothing if too few are left."""
    ring = flat_points(points)
    if ring[:2] == ring[-2:]:
        ring = ring[:-2]
    return ring if len(ring) >= 6 else ()


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"its geometry has {show(value)} in place of a list")
    return value
