"""The one way into GDAL, through rasterio: opening a dataset safely, and describing it in cropctl's terms.

Left to itself, GDAL opens whatever a file names, with drivers that fetch URLs. Here it gets only the drivers
of plain files, and no file that has not been looked at.
"""

import math
import os
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile

from cropctl.core.system import hold_during_forks
from cropctl.core.types import DType
from cropctl.errors import InputError
from cropctl.images.bands import Band
from cropctl.images.geo import Geo, held_by
from cropctl.images.header import ReadOptions
from cropctl.images.names import TIFF
from cropctl.images.parts import DATASETS_BESIDE
from cropctl.images.reading import ByteSource, reader_class

TO_GEOTIFF = "make a GeoTIFF with `gdal_translate FILE OUT.tif`"

# None of these formats can name a file in another place.
_DRIVERS = "GTiff HFA NITF JP2OpenJPEG PNG JPEG WEBP BMP GIF AAIGrid DTED SRTMHGT ENVI EHdr".split()  # noqa: SIM905

_SETTINGS = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # so a neighbour counts only under the names that are checked
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a JPEG that is cut short would end in gray
    "VRT_SHARED_SOURCE": "0",  # a dataset passes from thread to thread
    "VRT_NUM_THREADS": "1",  # the job's own threads fill the cores
}
_CACHE_BYTES = 64 << 20  # `BlockRaster` is the cache that `--memory` counts

_ERDAS_SIGNATURE = b"EHFA_HEADER_TAG\0"
_USUAL_COLORS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha)

_warnings_lock = threading.RLock()  # the filters of warnings belong to the whole process
hold_during_forks(_warnings_lock)


# Opening


@contextmanager
def environment() -> Iterator[None]:
    """A context for every call to GDAL. A failure is raised as a `ValueError` with GDAL's first words."""
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, **_SETTINGS):
            yield
    except RasterioError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ValueError(str(cause)) from error


@contextmanager
def without_warning() -> Iterator[None]:
    """A context for the calls in which rasterio warns of a dataset with no transform, or hides that."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def open_unchecked(name: str, drivers: list[str]) -> Any:
    """Opens a dataset that names no other, or whose names the caller has checked."""
    with without_warning():
        return DatasetReader(name, driver=drivers, sharing=False)


def open_file(path: str) -> Any:
    """Opens a plain raster on a disk. The messages of errors follow the file's name."""
    _check_datasets_beside(path)
    dataset = open_unchecked(path, _DRIVERS)
    try:
        if dataset.tags(ns="OVERVIEWS"):
            raise InputError("names another dataset as its overviews, which may be a URL", TO_GEOTIFF)
        if dataset.driver == "ENVI":
            _check_envi_length(dataset, path)
    except BaseException:
        dataset.close()
        raise
    return dataset


def _check_datasets_beside(path: str) -> None:
    """GDAL opens a file's overviews and mask with any driver, so they must be what their names say."""
    stem = os.path.splitext(path)[0]
    candidates = [path + ending for ending in (*DATASETS_BESIDE, ".aux", ".AUX")]
    for neighbour in (*candidates, f"{stem}.aux", f"{stem}.AUX"):
        if neighbour == path or not os.path.lexists(neighbour):
            continue
        with open(neighbour, "rb") as file:
            start = file.read(len(_ERDAS_SIGNATURE))
        if not (TIFF.signature.match(start) or start == _ERDAS_SIGNATURE):
            raise InputError(
                f"has {os.path.basename(neighbour)} beside it, which is no TIFF or ERDAS file", "remove that"
            )
        if not neighbour.lower().endswith(".aux"):  # which is no dataset by itself
            open_file(neighbour).close()


def _check_envi_length(dataset: Any, path: str) -> None:
    """GDAL takes a short ENVI file for a sparse one, and reads zeros."""
    header = dataset.tags(ns="ENVI")
    needed = dataset.height * dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    needed += int(header.get("header_offset", 0))
    size = os.path.getsize(path)
    if size < needed and header.get("file_compression", "0") == "0":
        raise EOFError(f"it ends after {size:,} of {needed:,} bytes")


@contextmanager
def in_memory(files: Mapping[str, bytes], driver: str) -> Iterator[Any]:
    """Opens the first of these files, with the others beside it. They are given by their names."""
    folder = uuid.uuid4().hex
    with environment(), ExitStack() as stack:
        paths = []
        for name, content in files.items():
            paths.append(stack.enter_context(MemoryFile(content, dirname=folder, filename=name)).name)
        yield stack.enter_context(open_unchecked(paths[0], [driver]))


# Describing


def georeference_of(dataset: Any) -> Geo | None:
    """Returns a dataset's transform or control points, its CRS and its RPCs."""
    points, points_crs = dataset.gcps
    if not dataset.transform.is_identity:  # which is what GDAL gives for none
        return _as_geotiff_holds(dataset.crs, transform=dataset.transform, rpcs=dataset.rpcs)
    if points:
        return _as_geotiff_holds(points_crs or CRS(), gcps=points, rpcs=dataset.rpcs)
    if dataset.crs or dataset.rpcs:
        return _as_geotiff_holds(dataset.crs, rpcs=dataset.rpcs)
    return None


def crs_from_wkt(wkt: str) -> Geo | None:
    """Returns a georeference that has only a CRS."""
    with environment():
        return _as_geotiff_holds(CRS.from_wkt(wkt))


def _as_geotiff_holds(crs: Any, **place: Any) -> Geo | None:
    """Has GDAL write a GeoTIFF of one pixel, and reads its tags."""
    code = _epsg_code(crs.to_wkt()) if crs else None
    if code:
        crs = CRS.from_epsg(code)
    with MemoryFile() as file:
        with without_warning():
            file.open("GTiff", 1, 1, 1, crs=crs, dtype="uint8", **place).close()
        geotiff = file.read()
    geo = reader_class(TIFF.reader)(ByteSource(geotiff), ReadOptions()).header.info.geo
    if crs and not (geo and geo.keys):
        raise InputError(
            "has a CRS that a GeoTIFF cannot hold", "warp it, as `gdalwarp -t_srs EPSG:CODE` does"
        )
    return geo


@lru_cache(64)
def _epsg_code(wkt: str) -> int | None:
    """ESRI's files describe a CRS, and leave out its code. With less confidence, PROJ would guess a datum."""
    code: int | None = CRS.from_wkt(wkt).to_epsg(confidence_threshold=90)
    return code


def nodata_of(dataset: Any, dtype: DType) -> float | None:
    """Returns the NoData value, which all bands but alpha must share."""
    values = {}
    for value, color in zip(dataset.nodatavals, dataset.colorinterp, strict=True):
        if color != ColorInterp.alpha:
            held = None if value is None else held_by(dtype, value)
            values[repr(held)] = held  # NaN is not equal to itself
    if len(values) > 1:
        raise InputError(
            f"has bands that differ in their NoData value ({', '.join(values)})",
            "give them one, as `gdalwarp -dstnodata VALUE FILE OUT.tif` does",
        )
    return next(iter(values.values()), None)


def bands_of(dataset: Any) -> list[Band]:
    """Returns each band's name, scale, offset and unit."""
    bands = []
    for name, scale, offset, unit in zip(
        dataset.descriptions, dataset.scales, dataset.offsets, dataset.units, strict=True
    ):
        if not (math.isfinite(scale) and math.isfinite(offset)):
            scale, offset = 1.0, 0.0
        bands.append(Band(name or "", "", scale, offset, unit or ""))
    return bands


def colors_of(dataset: Any) -> list[str]:
    """Returns each band's colour, or nothing if a TIFF with so many channels has those colours anyway."""
    colors = dataset.colorinterp
    if dataset.count < 3 or tuple(colors) in (_USUAL_COLORS[:3], _USUAL_COLORS):
        return [""] * dataset.count
    return [color.name.capitalize() for color in colors]
