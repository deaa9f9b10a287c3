"""The features of a vector file, taken from records of GeoJSON's form."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cropctl.errors import InputError
from cropctl.labels.box import Box, Ring
from cropctl.labels.ground import LONGITUDE_LATITUDE
from cropctl.labels.reading.json_file import Record
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.reading.planes import FIRST_PLANE, Plane, plane_in
from cropctl.labels.text import class_name, flat_points, show

# What a layer has in place of a CRS, if it names none
PIXELS = "pixels"
DEGREES_OR_PIXELS = "degrees or pixels"  # degrees on an image with a georeference
UNKNOWN = ""  # the image's own CRS if the features then lie on it, or else pixels

_CLASS_FIELDS = ("class", "classification")  # the second is QuPath's
_QUPATH_TYPES = ("annotation", "detection", "cell", "tile", "tmaCore")
_QUPATH_IDS = ("PathAnnotationObject", "PathDetectionObject", "PathCellObject")  # of its version 0.2
_EARTH = Box(-180, -90, 180, 90)
_TOO_SMALL_FOR_PIXELS = 0.5
_WITHOUT_AREA = {"Point", "MultiPoint", "LineString", "MultiLineString"}

Polygon = tuple[Ring, ...]  # its outline, and then its holes


class Feature(NamedTuple):
    """A feature, in its file's coordinates."""

    number: int  # in its layer, from 1
    name: str  # of its class, if it has one
    polygons: tuple[Polygon, ...]
    fields: Record  # its other properties
    without_area: int = 0  # how many points and lines it has; 1 if it has no geometry
    has_nucleus: bool = False  # as a second outline, which QuPath gives a cell
    plane: Plane | None = None  # of a stack. Without one, it lies on them all

    @property
    def box(self) -> Box:
        return Box.around([polygon[0] for polygon in self.polygons])


class VectorLayer(NamedTuple):
    """The features of a file, or of one table of a GeoPackage."""

    file: LabelFile
    crs: str
    features: list[Feature]
    title: str = ""  # if the file has several layers

    def show(self, feature: Feature, path: str) -> str:
        return f"{path}: feature {feature.number}" + (f" of {self.title}" if self.title else "")


def features_of(records: Iterable[Any], class_field: str | None, where: str) -> list[Feature]:
    features: list[Feature] = []
    try:
        for record in _with_children(records):
            features.append(_feature(len(features) + 1, record, class_field))
    except ValueError as error:
        raise InputError(f"{where}: feature {len(features) + 1}: {error}", "correct or remove it") from None
    return features


def implied_crs(features: list[Feature]) -> str:
    """For a file that names none. GeoJSON is then in degrees, but many programs write other units too."""
    if any(_is_qupaths(feature.fields) for feature in features):
        return PIXELS
    boxes = [feature.box for feature in features if feature.polygons]
    if not all(map(_EARTH.holds, boxes)):
        return UNKNOWN
    is_small = all(max(box.width, box.height) < _TOO_SMALL_FOR_PIXELS for box in boxes)
    return LONGITUDE_LATITUDE if is_small else DEGREES_OR_PIXELS


def _is_qupaths(fields: Record) -> bool:
    return fields.get("objectType", fields.get("object_type")) in _QUPATH_TYPES


def _with_children(records: Iterable[Any]) -> Iterator[Record]:
    """QuPath can nest the objects that lie inside another in its properties."""
    for record in records:
        if not isinstance(record, dict):
            raise ValueError(f"it is {show(record)}, not a JSON object")
        if "coordinates" in record or "geometries" in record:
            record = {"geometry": record}
        if not isinstance(properties := record.get("properties") or {}, dict):
            raise ValueError(f"its `properties` are {show(properties)}, not a JSON object")
        children = properties.pop("childObjects") if isinstance(properties.get("childObjects"), list) else ()
        yield record
        if children:
            yield from _with_children(children)


def _feature(number: int, record: Record, class_field: str | None) -> Feature:
    properties = record.get("properties") or {}
    fields = {key: value for key, value in properties.items() if value is not None and value != ""}
    names = [
        _name(fields.pop(key), key)
        for key in ((class_field,) if class_field else _CLASS_FIELDS)
        if key in fields
    ]
    if names[1:] not in ([], names[:1]):  # beside `class`, it is a property like any other
        fields[_CLASS_FIELDS[1]] = properties[_CLASS_FIELDS[1]]
    if record.get("id") is not None:
        fields.setdefault("feature_id", record["id"])
    parts = list(_parts(record.get("geometry")))
    polygons = tuple(filter(None, parts))
    without_area = len(parts) - len(polygons) if parts else 1
    plane = plane_in(record.get("geometry"))
    if plane is None and (_is_qupaths(fields) or record.get("id") in _QUPATH_IDS):
        plane = FIRST_PLANE  # QuPath leaves that one out
    name = names[0] if names else ""
    return Feature(number, name, polygons, fields, without_area, "nucleusGeometry" in record, plane)


def _name(value: Any, key: str) -> str:
    if isinstance(value, dict):  # QuPath shows a derived class as `Tumor: Positive`
        names = value.get("names")
        value = ": ".join(map(str, names)) if isinstance(names, list) else value.get("name")
    if value is None:
        return ""
    if not isinstance(value, str | int | float):
        raise ValueError(f"its `{key}` is {show(value)}, which is not the name of one class")
    return class_name(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _parts(geometry: Any) -> Iterator[Polygon]:
    """Yields a geometry's polygons, and an empty one for each part that has no area."""
    if geometry is None:
        return
    kind = geometry.get("type") if isinstance(geometry, dict) else None
    if kind == "Polygon":
        yield _polygon(geometry.get("coordinates"))
    elif kind == "MultiPolygon":
        yield from map(_polygon, _listed(geometry.get("coordinates")))
    elif kind == "GeometryCollection":
        for part in _listed(geometry.get("geometries")):
            yield from _parts(part)
    elif isinstance(kind, str) and kind in _WITHOUT_AREA:
        yield ()
    else:
        raise ValueError(f"its geometry is {show(kind or geometry)}, which is no type of GeoJSON's")


def _polygon(coordinates: Any) -> Polygon:
    rings = tuple(map(_ring, _listed(coordinates)))
    return tuple(filter(None, rings)) if rings and rings[0] else ()


def _ring(points: Any) -> Ring:
    """Leaves out the last point, where that repeats the first."""
    ring = flat_points(points)
    ring = ring[:-2] if ring[:2] == ring[-2:] else ring
    return ring if len(ring) >= 6 else ()


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"its geometry has {show(value)} in place of a list")
    return value
