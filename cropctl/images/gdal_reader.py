"""Reads with GDAL what cropctl's own readers do not: VRT, ERDAS, ENVI, NITF, and rare kinds of TIFF."""

import math
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from cropctl.core.types import Array, Size
from cropctl.errors import InputError
from cropctl.images import gdal
from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.blocks import rows_per_block
from cropctl.images.colors import stretched
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import DiskFile, PathReader
from cropctl.images.tiff.channels import judge_alpha
from cropctl.images.vrt import Vrt, VrtSource

_SAMPLED_SIDE = 128
_SAMPLED_PLACES = (0.5, 0.25, 0.75, 0.0, 1.0)  # along each side


class GdalReader(PathReader):
    """Reads a dataset's bands as channels, or its mask of valid pixels."""

    def __init__(self, file: DiskFile, options: ReadOptions) -> None:
        self._file = file
        self._table: Array | None = None  # a palette's colours, if they take the place of its indices
        self._reads_validity = False
        with self.open() as dataset, gdal.environment():
            self.header = self._header_of(dataset, options)
            if options.judge_alpha and not options.ignore_alpha:
                self._judge_alpha(dataset)
            self._choose_blocks(dataset)
        if options.validity:
            self._reads_validity = True
            height, width, _ = self.header.info.shape
            self.header = self.header._replace(info=PictureInfo((height, width, 1), UINT8))

    def open(self) -> Any:
        with gdal.environment():
            return gdal.open_file(self._file.path)

    def _header_of(self, dataset: Any, options: ReadOptions) -> Header:
        if not dataset.count or dataset.subdatasets:
            raise InputError("holds several images, or none", f"{gdal.TO_GEOTIFF}, with -sds")
        if any(dtype.startswith("complex") for dtype in dataset.dtypes):
            raise InputError("has complex samples", "convert it to integers or floats")
        self._stored_dtype = np.result_type(*dataset.dtypes)
        flags = dataset.mask_flag_enums[0]
        info = PictureInfo(
            (dataset.height, dataset.width, dataset.count),
            self._stored_dtype,
            channels=_channel_meta(dataset),
            nodata=gdal.nodata_of(dataset, self._stored_dtype),
            has_validity=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
            geo=gdal.georeference_of(dataset),
            is_tiff=True,
        )
        if dataset.count == 1 and self._stored_dtype.kind == "u":
            info = self._as_shown(info, dataset, options.as_mask)
        return Header(dataset.driver.lower(), info, has_blocks=True, stands_alone=False)

    def _as_shown(self, info: PictureInfo, dataset: Any, keeps_values: bool) -> PictureInfo:
        """Applies a palette, or scales a TIFF of under 8 bits, as the other readers do."""
        bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8))
        if dataset.colorinterp[0] == ColorInterp.palette:
            table = np.array([color[:3] for color in dataset.colormap(1).values()], UINT8)
            if keeps_values:
                return info._replace(palette=table.tobytes())
        elif dataset.driver == "GTiff" and bits < 8 and not keeps_values:
            table = stretched(np.arange(1 << bits, dtype=UINT8), bits)[:, None]
        else:
            return info
        self._table = table
        # Valid pixels may have NoData's colour too.
        has_validity = info.has_validity or info.nodata is not None
        shape = (*info.shape[:2], table.shape[1])
        return info._replace(
            shape=shape, dtype=UINT8, channels=ChannelMeta(), nodata=None, has_validity=has_validity
        )

    def _judge_alpha(self, dataset: Any) -> None:
        """As for a TIFF, since GDAL passes on the alpha that a TIFF's fourth band has by default."""
        alpha = self.header.info.channels.alpha
        if alpha is None:
            return
        meaning = judge_alpha(alpha, False, self._spread_parts(dataset))
        if meaning == "band":
            self.header = self.header.with_channels(alpha=None)._replace(has_false_alpha=True)
        elif meaning == "coverage":
            self.header = self.header.with_channels(alpha=None).with_info(has_validity=True)

    def _spread_parts(self, dataset: Any) -> Iterator[Array]:
        height = min(dataset.height, _SAMPLED_SIDE)
        width = min(dataset.width, _SAMPLED_SIDE)
        for down in _SAMPLED_PLACES:
            for across in _SAMPLED_PLACES:
                top = int(down * (dataset.height - height))
                left = int(across * (dataset.width - width))
                yield self.read_window(dataset, top, left, height, width)

    def _choose_blocks(self, dataset: Any) -> None:
        """A file that is stored in rows is read in rows, or each would be decoded for every block across."""
        block_height, block_width = dataset.block_shapes[0]
        if block_width >= dataset.width:
            row_bytes = dataset.width * dataset.count * self._stored_dtype.itemsize
            self.block_size = (rows_per_block(row_bytes), dataset.width)
        elif block_height * block_width > math.prod(self.block_size):  # so that each is decoded once
            self.block_size = (block_height, block_width)

    def read_window(self, handle: Any, top: int, left: int, height: int, width: int) -> Array:
        window = Window(left, top, width, height)
        with gdal.environment():
            if self._reads_validity:
                is_valid: Array = handle.read_masks(1, window=window) != 0
                return is_valid[..., None] * np.uint8(255)
            if len(set(handle.dtypes)) == 1:
                bands = handle.read(window=window)
            else:  # rasterio reads such bands only one by one
                bands = np.stack([handle.read(band, window=window) for band in handle.indexes])
        if self._table is not None:
            colors: Array = self._table.take(bands[0], axis=0, mode="clip")
            return colors
        return np.ascontiguousarray(np.moveaxis(bands, 0, 2), self._stored_dtype)


def _channel_meta(dataset: Any) -> ChannelMeta:
    bands = []
    for band, color in zip(gdal.bands_of(dataset), gdal.colors_of(dataset), strict=True):
        bands.append(band._replace(color=color))
    colors = list(dataset.colorinterp)
    alpha = colors.index(ColorInterp.alpha) if ColorInterp.alpha in colors[1:] else None
    return ChannelMeta(alpha, bands=tuple(bands) if set(bands) != {Band()} else ())


class VrtReader(GdalReader):
    """GDAL never sees the user's VRT, but a copy of what has been checked in it."""

    def open(self) -> Any:
        with gdal.environment():
            return gdal.open_unchecked(_checked_xml(self._file), ["VRT"])

    def _header_of(self, dataset: Any, options: ReadOptions) -> Header:
        """Masks the gaps of a mosaic of one band. GDAL gives 0 there, which in a mask is a class."""
        header = super()._header_of(dataset, options)
        self._places: Array | None = None  # of its sources, if only they show where it has data
        if dataset.count == 1 and dataset.nodata is None and not header.info.has_validity:
            self._places = _places_with_gaps(self._file, dataset.shape)
        if self._places is None:
            return header
        return header.with_info(has_validity=True)

    def read_window(self, handle: Any, top: int, left: int, height: int, width: int) -> Array:
        if not self._reads_validity or self._places is None:
            return super().read_window(handle, top, left, height, width)
        validity = np.zeros((height, width, 1), UINT8)
        for x0, y0, x1, y1 in (self._places - (left, top, left, top)).clip(0).tolist():
            validity[y0:y1, x0:x1] = 255
        return validity


@lru_cache(16)
def _places_with_gaps(file: DiskFile, size: Size) -> Array | None:
    """Returns each source's left, top, right and bottom, unless together they cover the VRT."""
    import shapely

    places = [source.place for source in Vrt(file.path).sources]
    if not places or None in places:
        return None
    rounded = np.rint(np.array(places)).astype(np.int64)
    covered = shapely.union_all(shapely.box(*rounded.T))
    return None if covered.covers(shapely.box(0, 0, size[1], size[0])) else rounded


@lru_cache(16)  # a mosaic is opened again for each of its shards, and by each thread
def _checked_xml(file: DiskFile) -> str:
    vrt = Vrt(file.path)
    drivers = {}
    for source in vrt.sources:
        if source.path not in drivers:
            drivers[source.path] = _driver_of(source)
    # This spelling binds a source to its driver. Given a bare path, GDAL would try them all.
    return vrt.to_xml({path: f"vrt://{path}?if={driver}" for path, driver in drivers.items()})


def _driver_of(source: VrtSource) -> str:
    """Opens a source, so that a bad one is an error even where no sample shows it."""
    if not os.path.isfile(source.path):
        raise InputError(f"names {source.name}, which does not exist", "restore it, or build the VRT again")
    try:
        with gdal.environment(), gdal.open_file(source.path) as dataset:
            driver: str = dataset.driver
            size = (dataset.height, dataset.width)
    except InputError as error:
        raise InputError.from_error(error, prefix=f"names {source.name}, which ") from None
    except (ValueError, EOFError) as error:
        detail = str(error).replace(source.path, source.name)
        raise InputError(
            f"names {source.name}, which is damaged or is no plain raster file ({detail})",
            f"copy it again, or {gdal.TO_GEOTIFF}",
        ) from None
    if source.size not in (None, size):  # GDAL would leave the rest of its place blank
        raise InputError(
            f"names {source.name}, whose size has changed to {size[1]}x{size[0]}", "build the VRT again"
        )
    return driver
