"""Reads and writes NumPy's .npy files."""

import io
import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from cropctl.core.types import Array, DType, Shape, Size
from cropctl.errors import AmbiguousInput, InputError
from cropctl.images.blocks import rows_per_block
from cropctl.images.header import Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.names import VOLUME_LAYOUTS
from cropctl.images.raw_volumes import RawVolumeReader
from cropctl.images.reading import ByteSource, Reader
from cropctl.images.stacks import Stack

_MOST_CHANNELS = 16  # that an axis may have, to be taken for the channels


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: DType
    length: int  # in bytes


def open_npy(source: ByteSource, options: ReadOptions) -> Reader:
    """Reads the header, and returns the reader of an image or of a volume. Nothing is unpickled."""
    length_bytes = 2 if source.at(6, 1) == b"\x01" else 4  # by the format's version
    length = 8 + length_bytes + int.from_bytes(source.at(8, length_bytes), "little")
    header = _NpyHeader(*_parse_header(source.at(0, length)), length)
    dtype = header.dtype
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        content = "pickled objects" if dtype.hasobject else f"{dtype} values"
        raise InputError(f"holds {content}, not pixels", "save an array of integers or floats")

    rank = len(header.shape)
    if rank not in (2, 3, 4):
        raise InputError(f"holds an array of shape {header.shape}", "save each image as (H, W) or (H, W, C)")
    if rank == 4 and options.layout not in ("dhwc", "cdhw"):
        raise AmbiguousInput(
            f"holds an array of shape {header.shape}",
            "save each image as (H, W) or (H, W, C); or for a volume with its channels last or first, add "
            "--set input.layout=dhwc or --set input.layout=cdhw",
        )
    if rank > 2 and (options.as_volume or options.layout in VOLUME_LAYOUTS):
        return NpyVolumeReader(source, header, options)
    return NpyReader(source, header, options)


class NpyVolumeReader(RawVolumeReader):
    """Reads (D, H, W), (D, H, W, C) or (C, D, H, W)."""

    def __init__(self, source: ByteSource, header: _NpyHeader, options: ReadOptions) -> None:
        self._source = source
        self._voxels_start = header.length
        self._stored_dtype = header.dtype
        self._npy_header = header
        shape = header.shape
        if min(shape) < 1:
            raise InputError(f"has no pixels (it has the shape {shape})", "remove it")
        if len(shape) == 3:
            stack = Stack("Z", shape[:1], kind="dhw")
        elif options.layout == "cdhw":
            stack = Stack("CZ", shape[:2], kind="cdhw")
        else:
            stack = Stack("Z", shape[:1], samples=shape[3], kind="dhwc")
        self._is_planar = stack.kind == "cdhw"
        source.require(header.length + math.prod(shape) * header.dtype.itemsize)
        size = shape[1:] if self._is_planar else shape[:3]
        self._describe("npy", stack, size, header.dtype.newbyteorder("="), options)
        self.header = self.header._replace(has_blocks=not header.is_column_major)

    def _stored(self, source: ByteSource, channel: int, slices: slice, rows: slice) -> Array:
        if not self._npy_header.is_column_major:
            return super()._stored(source, channel, slices, rows)
        data = source.view(self._voxels_start, self._voxels_end - self._voxels_start)
        voxels = np.frombuffer(data, self._stored_dtype).reshape(self._npy_header.shape, order="F")
        if self._is_planar:
            voxels = voxels[channel]
        if voxels.ndim == 3:
            voxels = voxels[..., None]
        return voxels[slices, rows]


class NpyReader(Reader):
    """Reads (H, W), (H, W, C) or (C, H, W), whole or in blocks of rows."""

    def __init__(self, source: ByteSource, header: _NpyHeader, options: ReadOptions) -> None:
        self._source = source
        shape, self._is_column_major, dtype, self._pixels_start = header
        self._stored_dtype = dtype
        self._is_planar = len(shape) == 3 and (options.layout or layout_of(shape)) == "chw"
        if len(shape) == 2:
            height, width = shape
            channels = 1
        elif self._is_planar:
            channels, height, width = shape
        else:
            height, width, channels = shape

        self._row_bytes = width * channels * dtype.itemsize
        source.require(self._pixels_start + height * self._row_bytes)
        self.block_size = (rows_per_block(self._row_bytes), width)
        self.header = Header(
            "npy",
            PictureInfo((height, width, channels), dtype.newbyteorder("=")),
            is_converted=self._is_planar,
            has_blocks=not self._is_column_major,
        )

    def pixels(self) -> Array:
        info = self.header.info
        height, width, channels = info.shape
        count = math.prod(info.shape)
        values = np.frombuffer(self._source.whole(), self._stored_dtype, count, self._pixels_start)
        order: Literal["F", "C"] = "F" if self._is_column_major else "C"
        if self._is_planar:
            pixels = np.moveaxis(values.reshape((channels, height, width), order=order), 0, 2)
        else:
            pixels = values.reshape(info.shape, order=order)
        return np.require(pixels, info.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def read_block(self, source: ByteSource, *corner: int) -> Array:
        top, _ = corner
        info = self.header.info
        height, width, channels = info.shape
        rows = min(self.block_size[0], height - top)
        planes = channels if self._is_planar else 1
        row_bytes = self._row_bytes // planes
        parts = []
        for plane in range(planes):
            data = source.at(self._pixels_start + (plane * height + top) * row_bytes, rows * row_bytes)
            parts.append(np.frombuffer(data, self._stored_dtype).reshape(rows, width, -1))
        pixels = parts[0] if planes == 1 else np.concatenate(parts, axis=2)
        return pixels.astype(info.dtype, copy=False)


@lru_cache(maxsize=16)  # the tiles of a folder share one header, and NumPy is slow to parse it
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, DType]:
    """Returns the shape, whether the array is column-major, and the dtype."""
    file = io.BytesIO(re.sub(rb"(?<=\d)L", b" ", header))  # NumPy warns of Python 2's long integers
    major, _ = npy_format.read_magic(file)
    if major == 1:
        return npy_format.read_array_header_1_0(file)
    # Version 3 differs from 2 only in how the names of fields are encoded, and pixels have no fields.
    return npy_format.read_array_header_2_0(file)


def layout_of(shape: tuple[int, ...]) -> Literal["hwc", "chw"] | None:
    """Takes a short last axis for the channels, or else a short first one. None if neither stands out."""
    if len(shape) != 3:
        return "hwc"
    first, middle, last = shape
    if first <= 4 and middle > 4 and middle == last:  # a small square image, such as (3, 16, 16)
        return "chw"
    if last <= _MOST_CHANNELS:
        return "hwc"
    if first <= _MOST_CHANNELS and first < middle:
        return "chw"
    return None


def looks_channels_first(shape: tuple[int, ...]) -> bool:
    """True if the last two axes look more like the sides of an image than the first two do."""
    if len(shape) != 3:
        return False
    first, middle, last = shape
    if last < _MOST_CHANNELS:
        return False
    if middle == last and first != middle:
        return True
    shorter_side = min(middle, last)
    return first < shorter_side and (first <= _MOST_CHANNELS or 4 * first <= shorter_side)


def encode(pixels: Array) -> bytes:
    return b"".join([_encoded_header(pixels.shape, pixels.dtype), np.ascontiguousarray(pixels).data])


def write_bands(file: BinaryIO, shape: Shape, dtype: DType, bands: Iterable[Array]) -> None:
    """Writes one array from its bands of rows, holding one band at a time."""
    file.write(_encoded_header(shape, dtype))
    for band in bands:
        file.write(np.ascontiguousarray(band).data)


def shape_of_stack(stack: Stack, size: Size) -> Shape:
    """Returns the shape of the array that holds a stack's planes, which have this height and width."""
    if stack.kind == "cdhw":
        return stack.planes // stack.pages, stack.pages, *size
    if stack.kind == "dhwc":
        return stack.pages, *size, stack.samples
    return stack.pages, *size


def _encoded_header(shape: tuple[int, ...], dtype: DType) -> bytes:
    file = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    npy_format.write_array_header_1_0(file, description)
    return file.getvalue()
