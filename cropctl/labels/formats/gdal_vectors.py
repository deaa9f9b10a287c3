"""Reads Shapefile and GeoPackage, by pyogrio."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import shapely

from cropctl.core.extras import require
from cropctl.core.names import stem_of
from cropctl.core.types import Record
from cropctl.errors import InputError, no_temporary_space
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.formats.vector_features import VectorLayer, features_of, implied_crs
from cropctl.labels.formats.vectors import read_vectors
from cropctl.labels.text import suffix_of

# GDAL goes by content, and some of its other formats can lead it to any file or address.
_SIGNATURES = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}
_COPY_STEM = "labels"  # of the copies that GDAL is given

FileParts = dict[str, LabelFile]  # a file and its sidecars, by suffix


def recognises(data: bytes) -> bool:
    return data.startswith(tuple(_SIGNATURES.values()))


def read(source: LabelInput) -> LabelSet:
    suffix = LABEL_FORMATS[source.format].suffix
    files = [file for file in source.files if suffix_of(file.name) == suffix]
    require("geo", f"reading {files[0].where}")
    parts_by_stem: dict[str, FileParts] = defaultdict(dict)
    for file in source.files:
        parts_by_stem[stem_of(file.name)][suffix_of(file.name)] = file

    def layers_of(file: LabelFile, class_field: str | None) -> list[VectorLayer]:
        parts = parts_by_stem[stem_of(file.name)]
        _check_parts(file, parts, source.format)
        return _read_copy(file, parts, class_field)

    return read_vectors(source, files, layers_of)


def _check_parts(file: LabelFile, parts: FileParts, format: str) -> None:
    for part in parts.values():
        part.check_was_read()
    if not file.data.startswith(_SIGNATURES[suffix_of(file.name)]):
        raise InputError(f"{file.where} is not a {format}, whatever its name says", "export it again")
    if suffix_of(file.name) != ".shp":
        return
    # Without a word, GDAL would read such a Shapefile as features with no shape or no class.
    for suffix in ".shx", ".dbf":
        if suffix not in parts or not parts[suffix].data:
            raise InputError(f"{file.where} has no {suffix} file beside it", "copy all the Shapefile's files")
    if len(file.data) < 2 * int.from_bytes(file.data[24:28]):  # its length, in words of 16 bits
        raise InputError(f"{file.where} is cut short", "copy it again")


def _read_copy(file: LabelFile, parts: FileParts, class_field: str | None) -> list[VectorLayer]:
    """Reads a file's layers from a copy on this disk, since the file may be in a bucket."""
    from pyogrio.errors import DataLayerError, DataSourceError

    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # GDAL's remarks, as on the direction of a ring
        stem = str(Path(scratch, _COPY_STEM))
        try:
            for suffix, part in parts.items():
                Path(stem + suffix).write_bytes(part.data)
        except OSError as error:
            raise no_temporary_space(error) from None
        try:
            return list(_read_layers(Path(stem + suffix_of(file.name)), file, class_field))
        except (DataSourceError, DataLayerError, UnicodeError, shapely.errors.ShapelyError) as error:
            cause = str(error).replace(stem, stem_of(file.short)).rstrip(".")
            raise InputError(f"{file.where} cannot be read: {cause}", "export it again") from None


def _read_layers(path: Path, file: LabelFile, class_field: str | None) -> Iterator[VectorLayer]:
    import pyogrio

    titles = [title for title, geometry in pyogrio.list_layers(path) if geometry]
    if not titles:
        raise InputError(f"{file.where} has no layer of features", "give a file that has one")
    for title in titles:
        meta, _, shapes, columns = pyogrio.raw.read(path, layer=title, force_2d=True, datetime_as_string=True)
        shown_title = title if len(titles) > 1 else ""
        where = f"{file.where}: {shown_title}" if shown_title else file.where
        records = _records(shapes, dict(zip(meta["fields"], columns, strict=True)))
        features = features_of(records, class_field, where)
        crs = meta["crs"]
        # A GeoPackage without a CRS has one that is called `Undefined ...`
        if not crs or '["Undefined' in crs[:20]:
            crs = implied_crs(features)
        yield VectorLayer(file, crs, features, shown_title)


def _records(shapes: Any, columns: dict[str, Any]) -> Iterator[Record]:
    """Yields the features in GeoJSON's form."""
    values = {name: column.tolist() for name, column in columns.items()}
    for row, text in enumerate(shapely.to_geojson(shapely.from_wkb(shapes, on_invalid="fix"))):
        properties = {name: _as_json(column[row]) for name, column in values.items()}
        yield {"geometry": json.loads(text) if text else None, "properties": properties}


def _as_json(value: Any) -> Any:
    """Returns a field's value as JSON can hold it. pyogrio gives NaN for a number that is not set."""
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, str | int | None):
        return value
    return str(value)
