"""Joins planes into the channels of one array. NumPy takes twice as long along so short an axis."""

from collections.abc import Sequence

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel
from cropctl.kernels.memory import address_of, pointer_to

_PIXELS_AT_ONCE = 256  # so that they stay in the fastest cache


def interleave(planes: Sequence[Array]) -> Array:
    """Joins arrays of one shape along their last axis, in this machine's byte order."""
    *size, samples = planes[0].shape
    dtype = planes[0].dtype.newbyteorder("=")
    packed = [np.require(plane, dtype, ["C_CONTIGUOUS", "ALIGNED"]) for plane in planes]
    addresses: list[int] = []  # of each channel's first value
    for plane in packed:
        if plane.shape != planes[0].shape:  # kernels check no bounds
            raise IndexError(f"planes have the shapes {planes[0].shape} and {plane.shape}")
        start = address_of(plane)
        addresses += range(start, start + samples * dtype.itemsize, dtype.itemsize)
    out = np.empty((*size, len(addresses)), dtype)
    words = out.reshape(-1, len(addresses)).view(f"u{dtype.itemsize}")
    _INTERLEAVE(words.dtype.name, len(words), out.nbytes, np.array(addresses, np.int64), samples, words)
    return out


def _interleave_pixels(first: int, stop: int, addresses: Indices, samples: int, out: Array) -> None:
    channels = len(addresses)
    for start in range(first, stop, _PIXELS_AT_ONCE):
        for channel in range(channels):
            source = pointer_to(addresses[channel], out)
            target = pointer_to(out.ctypes.data + channel * out.itemsize, out)
            for pixel in range(start, min(start + _PIXELS_AT_ONCE, stop)):
                target[pixel * channels] = source[pixel * samples]


_INTERLEAVE = RowKernel(_interleave_pixels)
