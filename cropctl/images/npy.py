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
from cropctl.images.source import ByteSource

_MOST_CHANNELS = 16  # that an axis may have, to be taken for the channels


class NpyReader:
    """Reads (H, W), (H, W, C) or (C, H, W), whole or in blocks of rows. Nothing is unpickled."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        length_bytes = 2 if source.at(6, 1) == b"\x01" else 4  # by the format's version
        self._start = 8 + length_bytes + int.from_bytes(source.at(8, length_bytes), "little")
        shape, self._column_major, self._stored = _parse(source.at(0, self._start))
        if self._stored.kind not in "biuf" or self._stored.itemsize > 8:
            content = "pickled objects" if self._stored.hasobject else f"{self._stored} values"
            raise InputError(f"holds {content}, not pixels", "save an array of integers or floats")
        if len(shape) not in (2, 3):
            raise InputError(f"holds an array of shape {shape}", "save each image as (H, W) or (H, W, C)")
        self._is_planar = bool(options.channels_first) and len(shape) == 3
        if options.channels_first is None:
            self._is_planar = layout_of(shape) == "chw"
        height, width, channels = (*shape[1:], shape[0]) if self._is_planar else (*shape, 1)[:3]
        self._row_bytes = width * channels * self._stored.itemsize
        source.require(self._start + height * self._row_bytes)
        self.block_size = rows_per_block(self._row_bytes), width
        native = self._stored.newbyteorder("=")
        self.header = Header(
            "npy",
            PictureInfo((height, width, channels), native),
            is_converted=self._is_planar,
            has_blocks=not self._column_major,
        )

    def pixels(self) -> Array:
        shape = self.header.info.shape
        values = np.frombuffer(self._source.whole(), self._stored, math.prod(shape), self._start)
        stored = (shape[2], *shape[:2]) if self._is_planar else shape
        pixels = values.reshape(stored, order="F" if self._column_major else "C")
        pixels = np.moveaxis(pixels, 0, 2) if self._is_planar else pixels
        return np.require(pixels, self.header.info.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def read_block(self, source: ByteSource, top: int, left: int) -> Array:
        height, width, channels = self.header.info.shape
        rows = min(self.block_size[0], height - top)
        planes = channels if self._is_planar else 1
        row_bytes = self._row_bytes // planes
        parts = (
            source.at(self._start + (n * height + top) * row_bytes, rows * row_bytes) for n in range(planes)
        )
        blocks = [np.frombuffer(data, self._stored).reshape(rows, width, -1) for data in parts]
        pixels = blocks[0] if planes == 1 else np.concatenate(blocks, axis=2)
        return pixels.astype(self.header.info.dtype, copy=False)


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
    """Whether the last two axes look more like the sides of an image than the first two do."""
    if len(shape) != 3 or shape[2] < 16:
        return False
    first, middle, last = shape
    return first != middle == last or (
        first < min(middle, last) and (first <= 16 or 4 * first <= min(middle, last))
    )


def encode(pixels: Array) -> bytes:
    return b"".join([_header(pixels.shape, pixels.dtype), np.ascontiguousarray(pixels).data])


def write_bands(file: BinaryIO, shape: Shape, dtype: DType, bands: Iterable[Array]) -> None:
    """Writes one array from its bands of rows, holding one band at a time."""
    file.write(_header(shape, dtype))
    for band in bands:
        file.write(np.ascontiguousarray(band).data)


@lru_cache(maxsize=16)  # the tiles of a folder share one header, and NumPy is slow to parse it
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, DType]:
    file = io.BytesIO(re.sub(rb"(?<=\d)L", b" ", header))  # NumPy warns of Python 2's long integers
    major, _ = npy_format.read_magic(file)
    # Version 3 differs from 2 only in how the names of fields are encoded, and pixels have no fields.
    return (npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0)(file)


def _header(shape: tuple[int, ...], dtype: DType) -> bytes:
    file = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    npy_format.write_array_header_1_0(file, description)
    return file.getvalue()
