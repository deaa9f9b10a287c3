"""Loops along one row, which several kernels share."""

from typing import Any

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import helper
from cropctl.kernels.memory import copy_bytes, prefetch

CACHE_LINE = 64  # bytes


@helper
def fetch(source: int, size: int) -> None:
    """Asks the processor to bring `size` bytes into its cache."""
    for at in range(0, size, CACHE_LINE):
        prefetch(source + at)


@helper
def copy_ahead(target: int, source: int, size: int, ahead: int) -> None:
    """Copies bytes, and prefetches those that lie `ahead` of them, which are usually the next row's.

    The processor does not foresee the jump to the next row by itself.
    """
    lines = size // CACHE_LINE * CACHE_LINE
    for at in range(0, lines, CACHE_LINE):
        prefetch(source + ahead + at)
        prefetch(target + at + 32 * CACHE_LINE)
        copy_bytes(target + at, source + at, CACHE_LINE)
    prefetch(source + ahead + lines)
    copy_bytes(target + lines, source + lines, size - lines)


@helper
def store_rounded(values: Any, target: Any, length: int, bounds: Array, like: Array) -> None:
    """Stores floats in the dtype of `like`. If `bounds` are finite, they are clipped and rounded first."""
    low, high = bounds[0], bounds[1]
    if high == np.inf:
        for i in range(length):
            target[i] = values[i]
    elif like.itemsize <= 2:
        for i in range(length):
            target[i] = np.int32(np.rint(min(max(values[i], low), high)))  # by int32, which vectorises
    else:
        for i in range(length):
            target[i] = np.rint(min(max(values[i], low), high))
