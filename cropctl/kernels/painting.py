"""Fills outlines, by the even-odd rule at the pixels' centres."""

import math

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper


def paint(
    edges: Array, starts: Array, bounds: Array, values: Array, parts: Array, top: int, left: int, out: Array
) -> None:
    """Paints the listed `parts`, in order, into the window `out`, whose corner is at `top` and `left`.

    Part n has the value `values[n]`, lies within `bounds[n]`, and has `edges[starts[n] : starts[n + 1]]`.
    The arithmetic is in the whole image's coordinates, so a pixel does not depend on its window.
    """
    if len(parts):
        crossings = np.zeros((out.shape[0], out.shape[1] + 1), np.uint8)
        _paint(out.dtype.name, edges, starts, bounds, values, parts, int(top), int(left), crossings, out)


@helper
def _first_pixel_from(edge: float, origin: int, length: int) -> int:
    """The window's first pixel whose centre is at or past the edge."""
    return min(max(math.ceil(edge - 0.5) - origin, 0), length)


@Kernel
def _paint(
    edges: Array, starts: Array, bounds: Array, values: Array, parts: Array,
    top: int, left: int, crossings: Array, out: Array,
) -> None:  # fmt: skip
    height, width = out.shape
    for part in parts:
        first = _first_pixel_from(bounds[part, 0], left, width)
        stop = _first_pixel_from(bounds[part, 2], left, width)
        for edge in range(starts[part], starts[part + 1]):
            x0, y0, x1, y1 = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
            if y1 < y0:  # two parts that share an edge must round it alike
                x0, y0, x1, y1 = x1, y1, x0, y0
            for y in range(_first_pixel_from(y0, top, height), _first_pixel_from(y1, top, height)):
                x = _first_pixel_from(x0 + (x1 - x0) * (y + top + 0.5 - y0) / (y1 - y0), left, width)
                crossings[y, min(max(x, first), stop)] ^= 1
        value = values[part]
        for y in range(
            _first_pixel_from(bounds[part, 1], top, height), _first_pixel_from(bounds[part, 3], top, height)
        ):
            inside = 0
            for x in range(first, stop):
                inside ^= crossings[y, x]
                crossings[y, x] = 0
                if inside:
                    out[y, x] = value
            crossings[y, stop] = 0
