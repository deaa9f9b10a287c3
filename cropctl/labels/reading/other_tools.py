"""Knows the label files of tools whose formats cropctl does not read, so that an error can name them."""

import re

from cropctl.errors import InputError
from cropctl.labels.reading.label_set import LabelFile

_CONVERT = "convert it to COCO, YOLO, VOC or DOTA first"
_TO_GEOJSON = "convert it to GeoJSON, as `ogr2ogr OUT.geojson IN` does"
# What it is, a pattern for the start of its content, and the way out
_KNOWN = [
    (
        "Label Studio's own JSON",
        rb'"(from_name|original_width|completed_by)"\s*:',
        "export it as COCO or YOLO",
    ),
    ("VIA's JSON", rb'"(shape_attributes|_via_\w+)"\s*:', "export it as COCO"),
    ("Supervisely's JSON", rb'"classTitle"\s*:', "export it as COCO"),
    ("Datumaro's JSON", rb'"dm_format_version"|"categories"\s*:\s*\{\s*"label"', "export it as COCO"),
    ("Create ML's JSON", rb'"coordinates"\s*:\s*\{', _CONVERT),
    ("Cityscapes' JSON", rb'"imgHeight"\s*:', _CONVERT),
    ("BDD100K's JSON", rb'"(box2d|poly2d)"\s*:', _CONVERT),
    ("Esri's JSON", rb'"geometryType"\s*:\s*"esri', _TO_GEOJSON),
    ("KML", rb"<kml\b", _TO_GEOJSON),
    (
        "a detector's list of results",
        rb'\A\W*\[\s*\{[^}]*"image_id"\s*:',
        "give the labels as a COCO dataset",
    ),
    ("KITTI's text format", rb"\A[A-Za-z_]+( -?[\d.]+){14,15}\s", _CONVERT),
    ("a table of boxes", rb"(?i)\A[^\n{<]*[,;\t]\"?x_?min\b", _CONVERT),
]
_HEAD = 1 << 16


def refuse_known_format(file: LabelFile) -> None:
    """Raises an `InputError` that names the file's format, if it is one of those above."""
    for what, pattern, way_out in _KNOWN:
        if re.search(pattern, file.data[:_HEAD] + b"\n"):
            raise InputError(f"{file.where} is {what}, which cropctl does not read", f"{way_out}")
