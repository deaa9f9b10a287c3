"""Reads the stack in a TIFF file as one volume."""

from itertools import product

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta, with_band_names
from cropctl.images.blocks import VOLUME_BLOCK_BYTES
from cropctl.images.header import ReadOptions
from cropctl.images.reading import ByteSource, Reader
from cropctl.images.stacks import Stack
from cropctl.images.tiff.reader import TiffReader


def open_tiff(source: ByteSource, options: ReadOptions) -> Reader:
    if options.as_volume:
        return TiffVolumeReader(source, options)
    return TiffReader(source, options)


class TiffVolumeReader(TiffReader):
    """Opens all the planes, as for an image that has a channel for each, and deals them into slices."""

    _block_bytes = VOLUME_BLOCK_BYTES

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        super().__init__(
            source,
            ReadOptions(as_mask=True, all_pages=True, planes=options.planes, file_starts=options.file_starts),
        )
        if self._libtiff_page is not None:
            raise InputError("has YCbCr or CIELAB pages", "save it as RGB")
        flat = self.header.info
        height, width, all_channels = flat.shape
        stack = options.stack or flat.stack or Stack("", (), all_channels)
        if stack.depth_axis is None and stack.pages > 1:
            raise InputError(
                f"has pages of the shape {stack.shape}, and does not say which axis is the depth",
                'save it with its axes, as tifffile does with `metadata={"axes": "ZCYX"}`',
            )
        self._planes_by_slice = stack.planes_by_slice().tolist()
        depth = len(self._planes_by_slice)
        channels = all_channels // depth
        info = flat._replace(
            shape=(depth, height, width, channels),
            orientation=1,
            channels=ChannelMeta(bands=with_band_names((), stack.channel_names, channels)),
            nodata=None,
            has_validity=False,
            levels=(),
            stack=stack,
        )
        self.header = self.header._replace(info=info, profile=b"", is_converted=bool(options.planes))
        self.block_size = (1, *self.block_size)

    def pixels(self) -> Array:
        info = self.header.info
        voxels = np.empty(info.shape, info.dtype)
        _, rows, columns = self.block_size
        depth, height, width, _ = info.shape
        for z, top, left in product(range(depth), range(0, height, rows), range(0, width, columns)):
            voxels[z, top : top + rows, left : left + columns] = self.read_block(self._source, z, top, left)
        return voxels

    def read_block(self, source: ByteSource, *corner: int) -> Array:
        z, top, left = corner
        _, height, width, _ = self.header.info.shape
        _, rows, columns = self.block_size
        size = min(rows, height - top), min(columns, width - left)
        planes = [
            self._segments[number].read(source, top, left, *size) for number in self._planes_by_slice[z]
        ]
        samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        return self._colors(samples)[None]
