"""`JoinedBands`: an image whose channels lie in several files."""

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from cropctl.core.types import Array, DType, Role, Shape, is_volume, shown_size
from cropctl.errors import InputError
from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.header import UINT8
from cropctl.images.info import PictureInfo
from cropctl.job.worker.file_checks import check_same_voxels
from cropctl.job.worker.pictures import Loader, Picture, Pixels, UserPicture, whole_if_small, window_of
from cropctl.job.worker.regridding import Enlarged, Warped, find_warp
from cropctl.plan.nodata import valid_values
from cropctl.sources.grids import can_be_warped, finest_grid, whole_factor
from cropctl.sources.picture_files import WHOLE_BYTES
from cropctl.sources.source import BandFile

if TYPE_CHECKING:
    from cropctl.job.worker.open_source import OpenSource


class JoinedBands(Picture):
    """The files' channels in turn, on the finest of their grids, in a dtype that holds all their values."""

    def __init__(self, opened: "OpenSource", role: Role, files: Sequence[BandFile]) -> None:
        pictures: list[UserPicture] = []
        volume = None
        for band in files:
            pictures.append(UserPicture(opened, "image", band.as_source(opened.source), None, volume))
            if is_volume(pictures[0].info.shape):
                volume = pictures[0].info
        finest = pictures[0]
        if not any(is_volume(picture.info.shape) for picture in pictures):
            finest = pictures[finest_grid([picture.info for picture in pictures])]
        self._bands = [_on_grid_of(finest, picture, opened) for picture in pictures]
        joined = _joined_info(finest.info, [band.info for band in self._bands], files, opened)
        self.info = joined._replace(role=role)
        if self.info.nbytes > WHOLE_BYTES or any(picture.info.windowed for picture in pictures):
            self.info = self.info._replace(windowed=True)
            for picture in pictures:
                picture.read_by_window()

    def load(self, loader: Loader, shrink: int = 1) -> Pixels:
        bands = [(band.info, band.load(loader)) for band in self._bands]
        return whole_if_small(_JoinedRaster(self.info, bands), self.info)

    def load_validity(self, loader: Loader) -> Pixels | None:
        masks = [band.load_validity(loader) for band in self._bands if band.info.has_validity]
        known = [mask for mask in masks if mask is not None]
        return whole_if_small(_SharedValidity(known), self.info) if known else None

    def bytes_needed(self, loader: Loader) -> int:
        total = sum(band.bytes_needed(loader) for band in self._bands)
        return total if self.info.windowed else total + self.info.nbytes


def _on_grid_of(finest: UserPicture, band: UserPicture, opened: "OpenSource") -> Picture:
    """Takes each pixel from the nearest, so that no value is made up, and a band of classes stays one."""
    grid = finest.info
    if is_volume(grid.shape) or is_volume(band.info.shape):
        _check_same_volume(finest, band, opened)
        return band
    factor = whole_factor(band.info, grid)
    if factor == 1:
        return band
    opened.choose("bands on other grids are brought to the finest, by nearest neighbour")
    if factor:
        return Enlarged(band, grid, factor)
    if can_be_warped(band.info, grid):
        warp = find_warp(band.info, band.file.name, grid, finest.file.name)
        return Warped.with_gaps_marked(band, warp, grid, blends=False)
    height, width = band.info.upright_size
    grid_height, grid_width = grid.upright_size
    raise InputError(
        f"{band.file.name} is {width}x{height}, which does not fit the {grid_width}x{grid_height} of "
        f"{finest.file.name}",
        "bands need one size, a whole multiple of it, or georeferences; choose those that fit with --bands",
    )


def _check_same_volume(first: UserPicture, band: UserPicture, opened: "OpenSource") -> None:
    size = band.info.upright_size
    if size != first.info.upright_size:
        raise InputError(
            f"{band.file.name} is {shown_size(size)}, but {first.file.name} is "
            f"{shown_size(first.info.upright_size)}",
            "resample the bands of a volume onto one grid, or choose those that fit with --bands",
        )
    if not opened.job.config.input.ignores("georeference"):
        check_same_voxels(band.info, first.info, None, f"{first.file.name} and {band.file.name}")


def _joined_info(
    grid: PictureInfo, bands: Sequence[PictureInfo], files: Sequence[BandFile], opened: "OpenSource"
) -> PictureInfo:
    dtype = np.result_type(*(band.dtype for band in bands))
    nodata = bands[0].nodata
    if len({repr(band.nodata) for band in bands}) > 1:  # NaN is not equal to itself
        # One band's NoData may be another's data, and an image has only one such value.
        dtype = np.result_type(dtype, np.float32)
        nodata = float("nan")
        opened.choose("bands that differ in their NoData are joined as floats, with NaN for it")
    described = []
    for band, file in zip(bands, files, strict=True):
        if dtype.kind == "f" and band.dtype.kind in "iu" and band.dtype.itemsize == 8:
            raise InputError(
                f"{opened.job.show(file.file)} is {band.dtype}, which no dtype holds beside the other bands",
                "leave it out with --bands",
            )
        described += _channels_of(band, file.name)
    return grid._replace(
        shape=(*grid.shape[:-1], len(described)),
        dtype=dtype,
        channels=ChannelMeta(bands=tuple(described)),
        nodata=nodata,
        has_validity=any(band.has_validity for band in bands),
        levels=(),
        stack=grid.stack if is_volume(grid.shape) else None,
        is_tiff=True,  # in a PNG, a fourth band would pass for alpha
        may_shrink=False,
        declares_alpha=True,
    )


def _channels_of(band: PictureInfo, name: str) -> list[Band]:
    """Names a file's channels for its `{band}`. They keep their scale, offset and unit."""
    count = band.shape[-1]
    channels = []
    for number, channel in enumerate(band.channels.bands or (Band(),) * count, 1):
        channel_name = name if count == 1 else f"{name}_{channel.name or number}"
        channels.append(channel._replace(name=channel_name, color=""))
    return channels


class _JoinedRaster:
    def __init__(self, joined: PictureInfo, bands: Sequence[tuple[PictureInfo, Pixels]]) -> None:
        self.shape: Shape = joined.shape
        self.dtype: DType = joined.dtype
        self._nodata = joined.nodata
        self._bands = bands
        self._directions = cycle((1, -1))

    def read(self, *region: slice) -> Array:
        # Threads with neighbouring tiles need the same blocks. From opposite ends, each decodes a half.
        direction = next(self._directions)
        windows = []
        for info, pixels in self._bands[::direction]:
            window = window_of(pixels, *region)
            if info.nodata is not None and info.nodata != self._nodata:
                window = np.where(valid_values(window, info.nodata), window, self.dtype.type(self._nodata))
            windows.append(window)
        return np.concatenate(windows[::direction], axis=-1, dtype=self.dtype)


class _SharedValidity:
    """The pixels that no band has masked. Under its mask, a band may hold anything."""

    dtype = UINT8

    def __init__(self, masks: Sequence[Pixels]) -> None:
        height, width, _ = masks[0].shape
        self.shape: Shape = (height, width, 1)
        self._masks = masks

    def read(self, *region: slice) -> Array:
        return np.asarray(np.min([window_of(mask, *region) for mask in self._masks], axis=0))
