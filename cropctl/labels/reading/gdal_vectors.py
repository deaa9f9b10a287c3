"""Reads Shapefile and GeoPackage, by pyogrio."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import shapely

from cropctl.core.extras import require
from cropctl.core.names import stem_of
from cropctl.errors import InputError, no_temporary_space
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.features import VectorLayer, features_of, implied_crs
from cropctl.labels.reading.json_file import Record
from cropctl.labels.reading.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.reading.vectors import read_vectors
from cropctl.labels.text import suffix_of

# GDAL goes by content, and some of its other formats can lead it to any file or address.
_SIGNATURES = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3\0"}
_NAME = "labels"  # of the copies that GDAL is given


def recognises(data: bytes) -> bool:
    return data.startswith(tuple(_SIGNATURES.values()))


def read(source: LabelInput) -> LabelSet:
    suffix = LABEL_FORMATS[source.format].suffix
    files = [file for file in source.files if suffix_of(file.name) == suffix]
    require("geo", f"reading {files[0].where}")
    parts: dict[str, dict[str, LabelFile]] = defaultdict(dict)
    for file in source.files:
        parts[stem_of(file.name)][suffix_of(file.name)] = file

    def layers_of(file: LabelFile, class_field: str | None) -> list[VectorLayer]:
        return _layers(file, parts[stem_of(file.name)], replace(source, class_field=class_field))

    return read_vectors(source, files, layers_of)


def _layers(file: LabelFile, parts: dict[str, LabelFile], source: LabelInput) -> list[VectorLayer]:
    """`parts` are the file and its sidecars, by suffix. They are copied, since they may be in a bucket."""
    from pyogrio.errors import DataLayerError, DataSourceError

    suffix = suffix_of(file.name)
    if fault := next((part.fault for part in parts.values() if part.fault), ""):
        raise InputError(fault)
    if not file.data.startswith(_SIGNATURES[suffix]):
        raise InputError(f"{file.where} is not a {source.format}, whatever its name says", "export it again")
    if suffix == ".shp":
        _check_shapefile(file, parts)
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # GDAL's remarks, as on the direction of a ring
        try:
            for own, part in parts.items():
                Path(scratch, _NAME + own).write_bytes(part.data)
        except OSError as error:
            raise no_temporary_space(error) from None
        try:
            return list(_read_layers(Path(scratch, _NAME + suffix), file, source.class_field))
        except (DataSourceError, DataLayerError, UnicodeError, shapely.errors.ShapelyError) as error:
            cause = str(error).replace(str(Path(scratch, _NAME)), stem_of(file.short)).rstrip(".")
            raise InputError(f"{file.where} cannot be read: {cause}", "export it again") from None


def _check_shapefile(file: LabelFile, parts: dict[str, LabelFile]) -> None:
    """Without a word, GDAL would read such a file as features with no shape or no class."""
    for suffix in ".shx", ".dbf":
        if suffix not in parts or not parts[suffix].data:
            raise InputError(f"{file.where} has no {suffix} file beside it", "copy all the Shapefile's files")
    if len(file.data) < 2 * int.from_bytes(file.data[24:28]):  # its length, in words of 16 bits
        raise InputError(f"{file.where} is cut short", "copy it again")


def _read_layers(path: Path, file: LabelFile, class_field: str | None) -> Iterator[VectorLayer]:
    import pyogrio

    titles = [title for title, geometry in pyogrio.list_layers(path) if geometry]
    if not titles:
        raise InputError(f"{file.where} has no layer of features", "give a file that has one")
    for title in titles:
        meta, _, shapes, columns = pyogrio.raw.read(path, layer=title, force_2d=True, datetime_as_string=True)
        shown = title if len(titles) > 1 else ""
        where = f"{file.where}: {shown}" if shown else file.where
        features = features_of(
            _records(shapes, dict(zip(meta["fields"], columns, strict=True))), class_field, where
        )
        # A GeoPackage without a CRS has one that is called `Undefined ...`
        is_named = meta["crs"] and '["Undefined' not in meta["crs"][:20]
        yield VectorLayer(file, meta["crs"] if is_named else implied_crs(features), features, shown)


def _records(shapes: Any, columns: dict[str, Any]) -> Iterator[Record]:
    """Yields the features in GeoJSON's form."""
    values = {name: column.tolist() for name, column in columns.items()}
    for row, text in enumerate(shapely.to_geojson(shapely.from_wkb(shapes, on_invalid="fix"))):
        properties = {name: _plain(column[row]) for name, column in values.items()}
        yield {"geometry": text and json.loads(text), "properties": properties}


def _plain(value: Any) -> Any:
    """A field's value as JSON can hold it. pyogrio gives NaN for a number that is not set."""
    if isinstance(value, float):
        return value if np.isfinite(value) else None
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return value.hex()
    return value if isinstance(value, str | int | None) else str(value)
