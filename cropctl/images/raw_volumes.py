"""Reads a volume whose voxels lie one after another in its file, as in NIfTI and .npy."""

import math

import numpy as np

from cropctl import kernels
from cropctl.core.types import Array, DType, Size
from cropctl.images.blocks import VOLUME_BLOCK_BYTES, rows_per_block
from cropctl.images.header import Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, Reader
from cropctl.images.stacks import Stack

_SLICES_IN_A_BLOCK = 8


class RawVolumeReader(Reader):
    """Gives the volume, or else some of its planes as the channels of a flat image, as a TIFF stack does.

    A subclass reads the file's header, sets the three attributes below, and calls `_describe`.
    """

    _source: ByteSource
    _voxels_start: int
    _stored_dtype: DType

    def _describe(self, format: str, stack: Stack, size: Size, dtype: DType, options: ReadOptions) -> None:
        """Sets the header. The stack's axes are `Z` or `CZ`."""
        depth, height, width = size
        self._size = size
        self._samples = stack.samples
        self._planar_channels = stack.planes // max(depth, 1)

        self._planes: list[int] = []  # those of a flat image
        if options.planes and not options.as_volume:
            self._planes = [number for number, _ in options.planes]
        elif (options.all_pages or options.stack_pages) and not options.as_volume:
            self._planes = list(range(stack.planes))

        row_bytes = width * stack.samples * self._planar_channels * dtype.itemsize
        if self._planes:
            info = PictureInfo((height, width, len(self._planes) * stack.samples), dtype, stack=stack)
            self.block_size = (rows_per_block(width * info.shape[-1] * dtype.itemsize), width)
        else:
            info = PictureInfo((*size, self._planar_channels * stack.samples), dtype, stack=stack)
            self.block_size = (_SLICES_IN_A_BLOCK, rows_per_block(row_bytes, VOLUME_BLOCK_BYTES), width)
        planes = tuple((number, 0) for number in self._planes)
        self.header = Header(format, info, has_blocks=True, planes=planes, is_converted=bool(planes))

    @property
    def _voxels_end(self) -> int:
        count = math.prod(self._size) * self._samples * self._planar_channels
        return self._voxels_start + count * self._stored_dtype.itemsize

    def pixels(self) -> Array:
        source = self._source if self.header.has_blocks else ByteSource(self.unpacked())
        depth, height, _ = self._size
        if self._planes:
            return self._read_planes(source, slice(0, height))
        return self.read_slices(source, slice(0, depth), slice(0, height))

    def unpacked(self) -> bytes:
        return self._source.whole()

    def read_block(self, source: ByteSource, *corner: int) -> Array:
        parts = []
        for start, length, side in zip(corner, self.block_size, self.header.info.shape, strict=False):
            parts.append(slice(start, min(start + length, side)))
        if self._planes:
            return self._read_planes(source, parts[0])
        return self.read_slices(source, parts[0], parts[1])

    def read_slices(self, source: ByteSource, slices: slice, rows: slice) -> Array:
        channels = []
        for channel in range(self._planar_channels):
            channels.append(self._stored(source, channel, slices, rows))
        return self._interleaved(channels)

    def _read_planes(self, source: ByteSource, rows: slice) -> Array:
        planes = []
        for number in self._planes:
            channel, z = divmod(number, self._size[0])
            planes.append(self._stored(source, channel, slice(z, z + 1), rows)[0])
        return self._interleaved(planes)

    def _interleaved(self, channels: list[Array]) -> Array:
        if len(channels) > 1:
            return self._values(kernels.interleave(channels))
        dtype = self._stored_dtype.newbyteorder("=")
        return self._values(np.require(channels[0], dtype, ["C_CONTIGUOUS", "ALIGNED"]))

    def _values(self, stored: Array) -> Array:
        """Turns stored numbers into the values that they stand for."""
        return stored

    def _stored(self, source: ByteSource, channel: int, slices: slice, rows: slice) -> Array:
        """Returns some rows of some slices of one planar channel, as (depth, height, width, samples)."""
        depth, height, width = self._size
        row_bytes = width * self._samples * self._stored_dtype.itemsize
        slice_bytes = height * row_bytes
        start = self._voxels_start + (channel * depth + slices.start) * slice_bytes
        slice_count = slices.stop - slices.start
        row_count = rows.stop - rows.start
        if row_count == height:
            data = source.view(start, slice_count * slice_bytes)
        else:
            start += rows.start * row_bytes
            parts = [source.view(start + z * slice_bytes, row_count * row_bytes) for z in range(slice_count)]
            data = memoryview(b"".join(parts))
        return np.frombuffer(data, self._stored_dtype).reshape(slice_count, row_count, width, self._samples)
