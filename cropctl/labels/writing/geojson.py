"""Writes GeoJSON, as one file for each sample: on the ground if it has a georeference, or else in pixels."""

from collections.abc import Iterable, Sequence
from math import ceil, hypot, log10
from typing import Any

import shapely

from cropctl.core.quick_json import encode
from cropctl.core.types import Shape
from cropctl.errors import InputError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo
from cropctl.labels.box import Ring, points_of, signed_area
from cropctl.labels.ground import LONGITUDE_LATITUDE
from cropctl.labels.model import Annotation, Object
from cropctl.labels.polygons import region_of, trace
from cropctl.labels.writing.writer import LabelWriter, traits

# GDAL takes a `crs` that is null or absent for degrees, and this for coordinates with no known CRS.
_NO_CRS = 'LOCAL_CS["Undefined",UNIT["unknown",1]]'
_PIXELS = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class GeoJsonWriter(LabelWriter):
    """Each object is one feature. In pixels, it also has the properties by which QuPath knows its class."""

    folder = "labels"
    holds_outlines = True

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        affine = geo.affine if geo else ()
        crs = b'"crs":%b,' % encode(_crs(geo)) if geo and affine else b""
        features = (
            {
                "type": "Feature",
                "properties": self._properties(obj, for_qupath=not affine),
                "geometry": _geometry(_polygons(obj), affine or _PIXELS),
            }
            for obj in annotation.objects
        )
        return b'{"type":"FeatureCollection",%b"features":[\n%b\n]}\n' % (
            crs,
            b",\n".join(map(encode, features)),
        )

    def _properties(self, obj: Object, for_qupath: bool) -> dict[str, Any]:
        name = self.catalog.categories[obj.category].name
        own: dict[str, Any] = {"class": name}
        if for_qupath:
            own |= {"objectType": "annotation", "classification": {"name": name}}
        # QuPath fails on a `name` that is null
        extra = {key: value for key, value in obj.extra.items() if value is not None and key != "class"}
        flags = {"iscrowd": int(obj.crowd), "difficulty": obj.difficulty}
        properties = own | extra | {key: value for key, value in flags.items() if value}
        return properties | {"classification": own["classification"]} if for_qupath else properties

    def _lost(self, obj: Object) -> Iterable[str]:
        held = {"keypoints": False, "extra fields": not obj.extra.keys() & {"class", "classification"}}
        return (trait for trait in traits(obj) if not held.get(trait, True))


def _crs(geo: Geo) -> dict[str, Any]:
    """The `crs` member: a code as GDAL writes it, or else WKT, which GDAL reads there too."""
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
    """Each part's outline and holes. Rings that were split through a hole become one part again."""
    if not obj.rle and len(obj.rings) <= 1:
        return [[obj.rings[0] if obj.rings else obj.box.corners]]
    region = trace(obj.rle.decode()) if obj.rle else region_of(obj.rings).simplify(0)
    parts = (part for part in shapely.get_parts(region) if part.area)
    return [
        [tuple(shapely.get_coordinates(ring)[:-1].ravel().tolist()) for ring in shapely.get_rings(part)]
        for part in parts
    ] or [[obj.box.corners]]


def _geometry(polygons: list[list[Ring]], affine: Sequence[float]) -> dict[str, Any]:
    a, b, c, d, e, f = affine
    places = 5 + max(ceil(-log10(hypot(a, d))), 0)  # coarse enough to hide the noise of the way to pixels

    def positions(ring: Ring, is_hole: bool) -> list[tuple[float, float]]:
        points = [
            (round(a * x + b * y + c, places), round(d * x + e * y + f, places)) for x, y in points_of(ring)
        ]
        points.append(points[0])
        # By the standard, an outline runs anticlockwise on the map, and a hole the other way
        return points[::-1] if (signed_area(ring) * (a * e - b * d) < 0) != is_hole else points

    parts = [[positions(ring, i > 0) for i, ring in enumerate(polygon)] for polygon in polygons]
    if len(parts) == 1:
        return {"type": "Polygon", "coordinates": parts[0]}
    return {"type": "MultiPolygon", "coordinates": parts}
