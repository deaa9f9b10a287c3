"""GeoJSON, whose features lie on the ground or, as QuPath's do, in an image's pixels.

Every job with labels imports this module to call `recognises`, so whatever loads shapely is imported late.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import ceil, hypot, log10
from typing import Any

import numpy as np

from cropctl.core.quick_json import encode
from cropctl.core.types import Array, Record, Shape
from cropctl.errors import InputError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo
from cropctl.labels.arrays import Rings, rounded
from cropctl.labels.box import Ring
from cropctl.labels.formats.documents import parse_json
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.formats.label_writer import LabelWriter
from cropctl.labels.formats.vector_features import (
    LONGITUDE_LATITUDE,
    UNKNOWN_CRS,
    VectorLayer,
    features_of,
    implied_crs,
)
from cropctl.labels.model import Annotation, Object
from cropctl.labels.text import head_of, show

# An extra field of an object that was traced in a stack. It is written as its geometry's `plane`.
QUPATH_PLANE = "qupath_plane"

_FEATURE = re.compile(rb'"type"\s*:\s*"Feature(Collection)?"')
_EPSG = re.compile(r"(?:.*[:/])?EPSG[:/](?:[\d.]*[:/])?(\d+)", re.IGNORECASE)
# The horizontal part of a compound CRS, as a URN, a URL, or `EPSG:32633+5773`
_COMPOUND = re.compile(r"(?:urn:ogc:def:crs,crs:|.*/crs-compound\?1=|(?=EPSG:\d+\+))([^,&+]+)", re.IGNORECASE)
# GDAL takes a `crs` that is null or absent for degrees, and this for coordinates with no known CRS.
_NO_CRS = 'LOCAL_CS["Undefined",UNIT["unknown",1]]'
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)  # the transform of a sample that stays in pixels


def recognises(data: bytes) -> bool:
    return head_of(data).startswith((b"{", b"[")) and bool(_FEATURE.search(data))


def read(source: LabelInput) -> LabelSet:
    from cropctl.labels.formats.vectors import read_vectors

    return read_vectors(source, source.files, _layers_of)


def _layers_of(file: LabelFile, class_field: str | None) -> list[VectorLayer]:
    document = parse_json(file)
    records = document
    crs = None  # to GDAL, null is the same as none
    if isinstance(document, dict):
        is_one_feature = document.keys() & {"geometry", "coordinates", "geometries"}
        records = [document] if is_one_feature else document.get("features")
        crs = document.get("crs")
    if not isinstance(records, list):
        raise InputError(f"{file.where} is not GeoJSON, which has a list of `features`", "export it again")
    features = features_of(_drain(records), class_field, file.where)
    if crs is None:
        return [VectorLayer(file, implied_crs(features), features)]
    return [VectorLayer(file, _stated_crs(crs, file.where), features)]


def _drain(records: list[Any]) -> Iterator[Any]:
    """Lets go of each record once it is used, since JSON's lists take far more memory than a feature."""
    records.reverse()
    while records:
        yield records.pop()


def _stated_crs(crs: Any, where: str) -> str:
    """Reads the `crs` member of GeoJSON's 2008 edition."""
    name = crs
    if isinstance(crs, dict) and isinstance(crs.get("properties"), dict):
        properties = crs["properties"]
        name = f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")
    if not isinstance(name, str):
        raise InputError(
            f"{where}: its `crs` is {show(crs)}, which names no CRS",
            'give it as {"type": "name", "properties": {"name": "EPSG:32616"}}, with your own code',
        )
    name = name.strip()
    if name.startswith(("LOCAL_CS[", "ENGCRS[")):  # it has no place on the Earth
        return UNKNOWN_CRS
    if compound := _COMPOUND.match(name):  # heights make no difference to a pixel
        name = compound[1]
    if epsg := _EPSG.fullmatch(name):
        return f"EPSG:{epsg[1]}"
    return LONGITUDE_LATITUDE if name.endswith("CRS84") else name


class GeoJsonWriter(LabelWriter):
    """Writes a file for each sample: on the ground if the sample has a georeference, or else in pixels.

    Each object is one feature. In pixels, it also has the properties by which QuPath knows its class.
    """

    folder = "labels"
    holds_outlines = True

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        affine = geo.affine if geo else ()
        crs = b'"crs":%b,' % encode(_crs_member(geo)) if geo and affine else b""
        geometries = _geometries(list(map(_polygons, annotation.objects)), affine or _IDENTITY)
        features = []
        for obj, geometry in zip(annotation.objects, geometries, strict=True):
            if QUPATH_PLANE in obj.extra:
                geometry["plane"] = obj.extra[QUPATH_PLANE]
            feature = {
                "type": "Feature",
                "properties": self._properties(obj, for_qupath=not affine),
                "geometry": geometry,
            }
            features.append(encode(feature))
        return b'{"type":"FeatureCollection",%b"features":[\n%b\n]}\n' % (crs, b",\n".join(features))

    def _properties(self, obj: Object, for_qupath: bool) -> Record:
        name = self.catalog.categories[obj.category].name
        properties: Record = {"class": name}
        written_keys = {"class", QUPATH_PLANE}
        if for_qupath:
            properties["objectType"] = "annotation"
            properties["classification"] = {"name": name}
            written_keys.add("classification")
        for key, value in obj.extra.items():
            if value is not None and key not in written_keys:  # QuPath fails on a `name` that is null
                properties[key] = value
        if obj.crowd:
            properties["iscrowd"] = 1
        if obj.difficulty:
            properties["difficulty"] = obj.difficulty
        return properties

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        lost = []
        if obj.keypoints and obj.labelled_keypoint_count:
            lost.append("keypoints")
        if "class" in obj.extra or "classification" in obj.extra:
            lost.append("extra fields")
        return lost


def _crs_member(geo: Geo) -> Record:
    """Returns the `crs` member: a code as GDAL writes it, or else WKT, which GDAL reads there too."""
    try:
        name = crs_of(geo) or _NO_CRS
    except InputError:  # the coordinates are still right on their image, which has the CRS
        name = _NO_CRS
    if name == LONGITUDE_LATITUDE:
        name = "urn:ogc:def:crs:OGC:1.3:CRS84"
    elif name.startswith("EPSG:"):
        name = f"urn:ogc:def:crs:EPSG::{geo.epsg}"
    return {"type": "name", "properties": {"name": name}}


def _polygons(obj: Object) -> list[list[Ring]]:
    """Returns each part's outline and holes. Rings that were split through a hole become one part again."""
    if not obj.rle and len(obj.rings) <= 1:
        return [[obj.rings[0] if obj.rings else obj.box.corners]]
    from cropctl.labels.polygons import region_of, rings_with_holes, trace

    region = trace(obj.rle.decode()) if obj.rle else region_of(obj.rings).simplify(0)
    return rings_with_holes(region) or [[obj.box.corners]]


def _geometries(shapes: Sequence[list[list[Ring]]], affine: Sequence[float]) -> list[Record]:
    """Returns a geometry for each shape, which is a list of parts as `_polygons` gives it."""
    parts = [part for shape in shapes for part in shape]
    is_hole = np.array([number > 0 for part in parts for number in range(len(part))], bool)
    positions = iter(_positions(Rings.of([ring for part in parts for ring in part]), is_hole, affine))
    geometries: list[Record] = []
    for shape in shapes:
        coordinates = [list(islice(positions, len(part))) for part in shape]
        if len(coordinates) == 1:
            geometries.append({"type": "Polygon", "coordinates": coordinates[0]})
        else:
            geometries.append({"type": "MultiPolygon", "coordinates": coordinates})
    return geometries


def _positions(rings: Rings, is_hole: Array, affine: Sequence[float]) -> Iterator[list[list[float]]]:
    """Yields each ring as GeoJSON has it: on the ground, closed, and in the right direction."""
    a, b, c, d, e, f = affine
    places = 5 + max(ceil(-log10(hypot(a, d))), 0)  # coarse enough to hide the noise of the way to pixels
    x, y = rings.points.T
    all_points = rounded(np.column_stack([a * x + b * y + c, d * x + e * y + f]), places).tolist()
    # By the standard, an outline runs anticlockwise on the map, and a hole the other way
    is_clockwise = rings.signed_areas() * (a * e - b * d) < 0
    start = 0
    for size, is_backwards in zip(rings.sizes.tolist(), (is_clockwise != is_hole).tolist(), strict=True):
        points = all_points[start : start + size]
        points.append(points[0])
        if is_backwards:
            points.reverse()
        yield points
        start += size
