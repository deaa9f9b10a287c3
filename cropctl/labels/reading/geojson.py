"""Reads GeoJSON, whose features lie on the ground or, as QuPath's do, in an image's pixels."""

import re
from collections.abc import Iterator
from typing import Any

from cropctl.errors import InputError
from cropctl.labels.ground import LONGITUDE_LATITUDE
from cropctl.labels.reading.features import UNKNOWN, VectorLayer, features_of, implied_crs
from cropctl.labels.reading.json_file import parse_json
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.text import head_of, show

_FEATURE = re.compile(rb'"type"\s*:\s*"Feature(Collection)?"')
_EPSG = re.compile(r"(?:.*[:/])?EPSG[:/](?:[\d.]*[:/])?(\d+)", re.IGNORECASE)
# The horizontal part of a compound CRS, as a URN, a URL, or `EPSG:32633+5773`
_COMPOUND = re.compile(r"(?:urn:ogc:def:crs,crs:|.*/crs-compound\?1=|(?=EPSG:\d+\+))([^,&+]+)", re.IGNORECASE)


def recognises(data: bytes) -> bool:
    return head_of(data).startswith((b"{", b"[")) and bool(_FEATURE.search(data))


def read(source: LabelInput) -> LabelSet:
    from cropctl.labels.reading.vectors import read_vectors  # it loads shapely, which `recognises` must not

    return read_vectors(source, source.files, lambda file, class_field: [_layer(file, class_field)])


def _layer(file: LabelFile, class_field: str | None) -> VectorLayer:
    document = parse_json(file)
    is_object = isinstance(document, dict)
    is_one = is_object and document.keys() & {"geometry", "coordinates", "geometries"}
    records = [document] if is_one else document.get("features") if is_object else document
    if not isinstance(records, list):
        raise InputError(f"{file.where} is not GeoJSON, which has a list of `features`", "export it again")
    features = features_of(_emptying(records), class_field, file.where)
    if is_object and document.get("crs") is not None:  # to GDAL, null is the same as none
        return VectorLayer(file, _stated_crs(document["crs"], file.where), features)
    return VectorLayer(file, implied_crs(features), features)


def _emptying(records: list[Any]) -> Iterator[Any]:
    """Lets go of each record once it is used, since JSON's lists take far more memory than a feature."""
    records.reverse()
    while records:
        yield records.pop()


def _stated_crs(crs: Any, where: str) -> str:
    """Reads the `crs` member of GeoJSON's 2008 edition."""
    name = crs
    if isinstance(crs, dict) and isinstance(properties := crs.get("properties"), dict):
        name = f"EPSG:{properties['code']}" if "code" in properties else properties.get("name")
    if not isinstance(name, str):
        raise InputError(
            f"{where}: its `crs` is {show(crs)}, which names no CRS",
            'give it as {"type": "name", "properties": {"name": "EPSG:32616"}}, with your own code',
        )
    name = name.strip()
    if name.startswith(("LOCAL_CS[", "ENGCRS[")):  # it has no place on the Earth
        return UNKNOWN
    if compound := _COMPOUND.match(name):  # heights make no difference to a pixel
        name = compound[1]
    if match := _EPSG.fullmatch(name):
        return f"EPSG:{match[1]}"
    return LONGITUDE_LATITUDE if name.endswith("CRS84") else name
