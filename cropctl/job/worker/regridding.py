"""Pictures that are brought onto another's grid as they load: bands, masks and pairs."""

import io
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cropctl.core.dtypes import round_to
from cropctl.core.extras import require
from cropctl.core.types import Array, DType, Shape
from cropctl.errors import AmbiguousInput, InputError
from cropctl.geometry.provenance import Fill
from cropctl.images.blocks import BlockRaster
from cropctl.images.header import UINT8
from cropctl.images.info import PictureInfo
from cropctl.job.worker.pictures import Loader, Picture, Pixels, WrappedPicture, whole_if_small, window_of
from cropctl.plan.nodata import mark_nodata, valid_values
from cropctl.sources.picture_files import WHOLE_BYTES, NamedErrors

if TYPE_CHECKING:
    from cropctl.images.warping import Warp, Window

_BYTES_FOR_A_BLOCK = 128 << 20  # while it is warped


# --- By a whole factor ---


class Enlarged(WrappedPicture):
    """A picture with each pixel repeated, to fill a finer grid."""

    def __init__(self, picture: Picture, grid: PictureInfo, factor: int) -> None:
        super().__init__(picture)
        self.info = picture.info._replace(shape=(*grid.shape[:2], picture.info.shape[2]))
        self._factor = factor

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        return _EnlargedRaster(self.inner.load(loader), self.info.shape, self._factor)

    def load_validity(self, loader: Loader) -> Pixels | None:
        mask = self.inner.load_validity(loader)
        return None if mask is None else _EnlargedRaster(mask, (*self.info.shape[:2], 1), self._factor)

    def bytes_needed(self, loader: Loader) -> int:
        return self.inner.bytes_needed(loader)


class _EnlargedRaster:
    def __init__(self, pixels: Pixels, shape: Shape, factor: int) -> None:
        self.shape = shape
        self.dtype: DType = pixels.dtype
        self._pixels = pixels
        self._factor = factor

    def read(self, *region: slice) -> Array:
        rows, columns = region
        factor = self._factor
        coarse = [slice(side.start // factor, -(-side.stop // factor)) for side in (rows, columns)]
        enlarged = window_of(self._pixels, *coarse).repeat(factor, axis=1).repeat(factor, axis=0)
        top = rows.start % factor
        left = columns.start % factor
        return enlarged[top : top + rows.stop - rows.start, left : left + columns.stop - columns.start]


# --- By their georeferences ---


def find_warp(picture: PictureInfo, name: str, grid: PictureInfo, grid_name: str) -> "Warp":
    """Raises an `InputError` if the picture has no ground in common with the grid."""
    require("geo", f"warping {name} onto the grid of {grid_name}")
    from cropctl.images.warping import Warp

    assert picture.geo and grid.geo
    with NamedErrors(f"{name}, which belongs to {grid_name},"):
        warp = Warp(picture.shape[:2], picture.geo, grid.shape[:2], grid.geo)
    if warp.misses_target:
        cause = f"{grid_name} and {name} do not overlap, by their georeferences"
        if picture.shape[:2] == grid.shape[:2]:
            raise AmbiguousInput(
                cause, "to lay one on the other pixel for pixel, add `--ignore georeference`"
            )
        raise InputError(cause, "check that they belong together, and that each has the right CRS")
    return warp


class Warped(WrappedPicture):
    """A picture on another grid. Where it has no data, it holds `gap`."""

    def __init__(self, picture: Picture, warp: "Warp", grid: PictureInfo, gap: Fill, *, blends: bool) -> None:
        super().__init__(picture)
        picture.read_by_window()  # it may cover far more ground than the grid
        self._warp = warp
        self._gap = gap
        self._blends = blends  # it is interpolated, and not taken from the nearest pixel
        shape = (*grid.shape[:2], picture.info.shape[2])
        info = picture.info._replace(shape=shape, scale=grid.scale, geo=None, has_validity=False, levels=())
        self.info = info._replace(windowed=grid.windowed or info.nbytes > WHOLE_BYTES)

    @classmethod
    def with_gaps_marked(cls, picture: Picture, warp: "Warp", grid: PictureInfo, *, blends: bool) -> "Warped":
        """Warps a picture of measured values. Gaps hold its NoData, or else 0 and are marked as invalid."""
        nodata = picture.info.nodata
        warped = cls(picture, warp, grid, (nodata or 0,), blends=blends)
        if nodata is None and (picture.info.has_validity or not warp.covers_target):
            warped.info = warped.info._replace(has_validity=True)
        return warped

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        make = self._blended if self._blends else self._nearest
        make_block = partial(make, self.inner.load(loader), self._inner_validity(loader))
        return self._in_blocks(make_block, self.info, self._gap, loader)

    def load_validity(self, loader: Loader) -> Pixels | None:
        if not self.info.has_validity:
            return None
        info = self.info._replace(shape=(*self.info.shape[:2], 1), dtype=UINT8)
        return self._in_blocks(partial(self._covered, self._inner_validity(loader)), info, (0,), loader)

    def bytes_needed(self, loader: Loader) -> int:
        return self.inner.bytes_needed(loader) + super().bytes_needed(loader) + _BYTES_FOR_A_BLOCK

    def _inner_validity(self, loader: Loader) -> Pixels | None:
        return self.inner.load_validity(loader) if self.inner.info.has_validity else None

    def _in_blocks(
        self, make_block: Callable[["Window", "Window"], Array], info: PictureInfo, gap: Fill, loader: Loader
    ) -> Pixels:
        """Fixed blocks make each pixel the same, whichever sample asks for it."""
        height, width, channels = info.shape
        block_height, block_width = self._warp.block_size()

        def read_block(_: object, top: int, left: int) -> Array:
            rows = slice(top, min(top + block_height, height))
            columns = slice(left, min(left + block_width, width))
            source_window = self._warp.source_window((rows, columns))
            if any(side.start == side.stop for side in source_window):
                return np.full((rows.stop - top, columns.stop - left, channels), gap, info.dtype)
            return make_block(source_window, (rows, columns))

        cache_bytes = loader.cache_bytes(info) if info.windowed else 0
        block_size = block_height, block_width
        raster = BlockRaster(info.shape, info.dtype, block_size, read_block, io.BytesIO, cache_bytes)
        return whole_if_small(raster, info)

    def _nearest(self, pixels: Pixels, validity: Pixels | None, source: "Window", window: "Window") -> Array:
        positions = self._warp.nearest_positions(source, window)
        warped = _taken(window_of(pixels, *source), positions)
        has_data = _has_data(positions, validity, source)
        if self.inner.info.nodata is not None:
            has_data &= valid_values(warped, self.inner.info.nodata).any(axis=2)
        warped[~has_data] = self._gap
        return warped

    def _covered(self, validity: Pixels | None, source: "Window", window: "Window") -> Array:
        has_data = _has_data(self._warp.nearest_positions(source, window), validity, source)
        return has_data[..., None] * np.uint8(255)

    def _blended(self, pixels: Pixels, validity: Pixels | None, source: "Window", window: "Window") -> Array:
        values = window_of(pixels, *source)
        is_valid = valid_values(values, self.info.nodata)
        if validity is not None:
            is_valid &= window_of(validity, *source) != 0
        floats = np.where(is_valid, values.astype(np.result_type(values.dtype, np.float32)), np.nan)
        channels = [np.ascontiguousarray(channel) for channel in np.moveaxis(floats, 2, 0)]
        blended = np.stack([self._warp.bilinear(channel, source, window) for channel in channels], axis=2)
        is_gap = np.isnan(blended)
        warped = round_to(np.where(is_gap, 0, blended), self.info.dtype)
        if self.info.nodata is not None:
            mark_nodata(warped, ~is_gap, self.info.nodata)
        return warped


def _taken(pixels: Array, positions: Array) -> Array:
    return np.asarray(pixels.reshape(-1, pixels.shape[2])[positions])


def _has_data(positions: Array, validity: Pixels | None, source: "Window") -> Array:
    has_data = positions >= 0
    if validity is not None:
        has_data &= _taken(window_of(validity, *source), positions)[..., 0] != 0
    return has_data
