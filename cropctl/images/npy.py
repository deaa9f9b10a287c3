"""Reads and writes NumPy's .npy files."""

import io
import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import BinaryIO, Literal

import numpy as np
from numpy.lib import format as npy_format

from cropctl.core.types import Array, DType, Shape
from cropctl.errors import InputError
from cropctl.images.blocks import rows_per_block
from cropctl.images.header import Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, Reader

_MOST_CHANNELS = 16  # that an axis may have, to be taken for the channels


class NpyReader(Reader):
    """Reads (H, W), (H, W, C) or (C, H, W), whole or in blocks of rows. Nothing is unpickled."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        length_bytes = 2 if source.at(6, 1) == b"\x01" else 4  # by the format's version
        header_length = int.from_bytes(source.at(8, length_bytes), "little")
        self._pixels_start = 8 + length_bytes + header_length
        shape, self._is_column_major, dtype = _parse_header(source.at(0, self._pixels_start))
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            content = "pickled objects" if dtype.hasobject else f"{dtype} values"
            raise InputError(f"holds {content}, not pixels", "save an array of integers or floats")
        if len(shape) not in (2, 3):
            raise InputError(f"holds an array of shape {shape}", "save each image as (H, W) or (H, W, C)")
        self._stored_dtype = dtype

        if options.channels_first is None:
            self._is_planar = layout_of(shape) == "chw"
        else:
            self._is_planar = options.channels_first and len(shape) == 3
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

    def read_block(self, source: ByteSource, top: int, left: int) -> Array:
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


def _encoded_header(shape: tuple[int, ...], dtype: DType) -> bytes:
    file = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    npy_format.write_array_header_1_0(file, description)
    return file.getvalue()
