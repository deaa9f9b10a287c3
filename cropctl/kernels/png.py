"""PNG's row filters, which store each byte as its difference from a prediction, and their inverses."""

from typing import Any

import numpy as np

from cropctl.kernels.compiling import Kernel, helper
from cropctl.kernels.memory import address_of, copy_bytes, pointer_to
from cropctl.raster import Array

NONE, SUB, UP, AVERAGE, PAETH = range(5)


def filter_rows(pixels: Array, kind: int) -> Array:
    """Each row as its filter's number and its filtered bytes. The bytes within a row must be adjacent."""
    height, width, channels = pixels.shape
    pixel_bytes = channels * pixels.itemsize
    filtered = np.empty((height, 1 + width * pixel_bytes), np.uint8)
    _filter("bytes", address_of(pixels), pixels.strides[0], pixel_bytes, kind, filtered.ravel(), height)
    return filtered


def unfilter_rows(filtered: bytes, height: int, pixel_bytes: int) -> Array:
    """The inverse, as (height, bytes of a row)."""
    rows = np.empty((height, len(filtered) // height - 1), np.uint8)
    if not _unfilter(
        "bytes", address_of(np.frombuffer(filtered, np.uint8)), pixel_bytes, rows.ravel(), height
    ):
        raise ValueError("a row has an unknown filter")
    return rows


@helper
def _paeth(left: Any, above: Any, corner: Any) -> Any:
    # Each step is narrowed to int16, or Numba widens it to int64 and a quarter as many fit in a register.
    across, down = np.int16(np.int16(above) - np.int16(corner)), np.int16(np.int16(left) - np.int16(corner))
    to_left, to_above, to_corner = np.abs(across), np.abs(down), np.abs(np.int16(across + down))
    other = above if to_above <= to_corner else corner
    return left if to_left <= min(to_above, to_corner) else other


@Kernel
def _filter(source: int, stride: int, step: int, kind: int, filtered: Array, height: int) -> None:
    count = len(filtered) // height - 1
    zeros = np.zeros(count, np.uint8)
    for y in range(height):
        filtered[y * (count + 1)] = kind
        target = np.int64(filtered.ctypes.data) + y * (count + 1) + 1
        out, row = pointer_to(target, filtered), pointer_to(source + y * stride, filtered)
        above = pointer_to(source + (y - 1) * stride if y else np.int64(zeros.ctypes.data), zeros)
        if kind == NONE:
            copy_bytes(target, source + y * stride, count)
        elif kind == SUB:
            for i in range(step):
                out[i] = row[i]
            for i in range(step, count):
                out[i] = row[i] - row[i - step]
        elif kind == UP:
            for i in range(count):
                out[i] = row[i] - above[i]
        else:
            for i in range(step):
                out[i] = row[i] - above[i]
            for i in range(step, count):
                out[i] = row[i] - _paeth(row[i - step], above[i], above[i - step])


@Kernel
def _unfilter(source: int, step: int, rows: Array, height: int) -> bool:
    count = len(rows) // height
    zeros = np.zeros(count, np.uint8)
    for y in range(height):
        kind = pointer_to(source, rows)[y * (count + 1)]
        target = np.int64(rows.ctypes.data) + y * count
        row, out = pointer_to(source + y * (count + 1) + 1, rows), pointer_to(target, rows)
        above = pointer_to(target - count if y else np.int64(zeros.ctypes.data), zeros)
        for i in range(count):
            left = out[i - step] if i >= step else np.uint8(0)
            if kind == NONE:
                out[i] = row[i]
            elif kind == SUB:
                out[i] = row[i] + left
            elif kind == UP:
                out[i] = row[i] + above[i]
            elif kind == AVERAGE:
                out[i] = row[i] + ((left + above[i]) >> 1)
            elif kind == PAETH:
                out[i] = row[i] + _paeth(left, above[i], above[i - step] if i >= step else np.uint8(0))
            else:
                return False
    return True
