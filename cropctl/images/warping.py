"""Moves pixels from one grid on the ground to another, with GDAL. It needs the `geo` extra."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from cropctl.core.types import Array, Size
from cropctl.errors import InputError
from cropctl.images import gdal
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo

Window = tuple[slice, slice]  # rows and columns

_ANY_PLANE = "EPSG:3857"  # for two transforms of which neither has a CRS
_POINTS_ALONG_SIDE = 33  # that are transformed to find where a window lies
_BLOCK_ROWS = 256
_LEAST_BLOCK_SIDE = 16
_MOST_SOURCE_PIXELS = 1 << 23  # for one block


class _PixelGrid(NamedTuple):
    size: Size
    transform: Any
    crs: Any

    @classmethod
    def of(cls, size: Size, geo: Geo, crs: str) -> Self:
        return cls(size, Affine(*geo.affine), CRS.from_user_input(crs))

    def transform_of(self, window: Window) -> Any:
        rows, columns = window
        return self.transform @ Affine.translation(columns.start, rows.start)


class Warp:
    """The way from a source's grid to a target's. Where only one has a CRS, both are taken to be in it."""

    def __init__(self, source_size: Size, source: Geo, target_size: Size, target: Geo) -> None:
        source_crs = crs_of(source)
        target_crs = crs_of(target)
        try:
            self._source = _PixelGrid.of(source_size, source, source_crs or target_crs or _ANY_PLANE)
            self._target = _PixelGrid.of(target_size, target, target_crs or source_crs or _ANY_PLANE)
            columns, rows = self._in_source(_whole(target_size))
        except (CPLE_BaseError, ValueError) as error:
            raise InputError(
                f"cannot be brought into the other's CRS ({error})", "give both one CRS"
            ) from None
        height, width = source_size
        self.misses_target = not (rows.size and _overlaps(rows, height) and _overlaps(columns, width))
        self.covers_target = _lies_within(rows, height) and _lies_within(columns, width)
        self._reduction = self._measure_reduction()

    def _measure_reduction(self) -> float:
        """Returns how many of the source's pixels lie along the target's central one, and at least 1."""
        row, column = (side // 2 for side in self._target.size)
        columns, rows = self._in_source((slice(row, row + 1), slice(column, column + 1)))
        if not rows.size:
            return 1
        diagonal = math.hypot(rows[-1] - rows[0], columns[-1] - columns[0])
        return max(round(diagonal / math.sqrt(2), 3), 1)

    def _in_source(self, window: Window) -> tuple[Array, Array]:
        """Returns the source's columns and rows of points all over a window of the target."""
        rows, columns = (np.linspace(side.start, side.stop, _POINTS_ALONG_SIDE) for side in window)
        xs, ys = self._target.transform @ tuple(axis.ravel() for axis in np.meshgrid(columns, rows))
        with gdal.environment():
            xs, ys = np.array(warp.transform(self._target.crs, self._source.crs, xs, ys))
        is_placed = np.isfinite(xs) & np.isfinite(ys)
        source_columns, source_rows = ~self._source.transform @ (xs[is_placed], ys[is_placed])
        return source_columns, source_rows

    def source_window(self, window: Window) -> Window:
        """Returns the part of the source that a window of the target needs. It may be empty."""
        columns, rows = self._in_source(window)
        height, width = self._source.size
        margin = 2 + 2 * self._reduction  # for the filter
        return _span(rows, margin, height), _span(columns, margin, width)

    def block_size(self) -> Size:
        """Returns the size of the pieces in which the target is best made.

        They span whole rows where memory allows. GDAL interpolates the transform along a row, so only then is
        each pixel the one that a warp of the whole picture gives.
        """
        height = _BLOCK_ROWS
        width = self._target.size[1]
        while width > _LEAST_BLOCK_SIDE and self._source_pixels(height, width) > _MOST_SOURCE_PIXELS:
            if height > _LEAST_BLOCK_SIDE:
                height //= 2
            else:
                width = math.ceil(width / 2)
        return height, width

    def _source_pixels(self, height: int, width: int) -> float:
        columns, rows = self._in_source(_whole((height, width)))
        return float(np.ptp(rows) * np.ptp(columns)) if rows.size else 0

    def nearest_positions(self, source_window: Window, window: Window) -> Array:
        """Returns for each pixel of a window its position in the flattened `source_window`, or -1."""
        size = _size_of(source_window)
        positions = np.arange(math.prod(size), dtype=np.int32).reshape(size)
        return self._reprojected(positions, source_window, window, -1, warp.Resampling.nearest)

    def bilinear(self, channel: Array, source_window: Window, window: Window) -> Array:
        """Interpolates one channel of floats. NaN stands for no data, in the source and in the result."""
        return self._reprojected(channel, source_window, window, math.nan, warp.Resampling.bilinear)

    def _reprojected(
        self, values: Array, source_window: Window, window: Window, gap: float, how: Any
    ) -> Array:
        warped = np.full(_size_of(window), gap, values.dtype)
        # GDAL would size its filter anew for each window, and leave seams.
        scale = 1 / self._reduction
        with gdal.environment(), gdal.without_warning():
            warp.reproject(
                values,
                warped,
                src_transform=self._source.transform_of(source_window),
                src_crs=self._source.crs,
                src_nodata=gap,
                dst_transform=self._target.transform_of(window),
                dst_crs=self._target.crs,
                dst_nodata=gap,
                resampling=how,
                # These two keep GDAL from dividing the rows.
                warp_mem_limit=1024,
                SRC_FILL_RATIO_HEURISTICS="NO",
                XSCALE=scale,
                YSCALE=scale,
            )
        return warped


def _whole(size: Size) -> Window:
    return slice(0, size[0]), slice(0, size[1])


def _size_of(window: Window) -> Size:
    rows, columns = window
    return rows.stop - rows.start, columns.stop - columns.start


def _overlaps(coordinates: Array, length: int) -> bool:
    return bool(coordinates.max() > 0 and coordinates.min() < length)


def _lies_within(coordinates: Array, length: int) -> bool:
    return bool(np.all((coordinates > -0.01) & (coordinates < length + 0.01)))


def _span(coordinates: Array, margin: float, length: int) -> slice:
    if not coordinates.size:
        return slice(0, 0)
    start, stop = np.clip([coordinates.min() - margin, coordinates.max() + margin], 0, length)
    return slice(math.floor(start), math.ceil(stop))
