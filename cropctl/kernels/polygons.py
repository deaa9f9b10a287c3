"""Paints polygons into a mask, and traces a mask's regions back into polygons."""

import math

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper

## Painting, by the even-odd rule at the pixels' centres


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
    """Returns the window's first pixel whose centre is at or past the edge."""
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
        first_row = _first_pixel_from(bounds[part, 1], top, height)
        stop_row = _first_pixel_from(bounds[part, 3], top, height)
        for y in range(first_row, stop_row):
            inside = 0
            for x in range(first, stop):
                inside ^= crossings[y, x]
                crossings[y, x] = 0
                if inside:
                    out[y, x] = value
            crossings[y, stop] = 0


## Tracing. It works on runs, so the mask need not be in memory.
# A run is a stretch of one row that has one value. Arrays of runs have the columns y, x0 and x1.


def connect(runs: Array, values: Array, *, diagonally: bool) -> Array:
    """Returns, for each run, the first run of its region. The runs must be in reading order."""
    firsts = np.arange(len(runs), dtype=np.int64)
    _connect("runs", runs, values, int(diagonally), firsts)
    return firsts


def outlines(runs: Array, parts: Array) -> tuple[Array, Array, Array]:
    """Returns the corners of all rings, as x and y; where each ring's corners start; and each ring's part.

    A part is a region whose pixels touch by their sides. The runs must be sorted by their `parts`, and then
    in reading order. A part's first ring is its outside and the others are holes. No ring touches itself.
    """
    following = np.empty(2 * len(runs), np.int64)
    turns = _link("runs", runs, parts, following)
    corners = np.empty((2 * turns, 2), np.int32)
    starts, owners = np.zeros((2, turns // 2 + 1), np.int64)
    rings = _walk("runs", runs, parts, following, corners, starts, owners)
    return corners, starts[: rings + 1].copy(), owners[:rings].copy()


@helper
def _root(firsts: Array, run: int) -> int:
    while firsts[run] != run:
        firsts[run] = firsts[firsts[run]]
        run = firsts[run]
    return run


@Kernel
def _connect(runs: Array, values: Array, reach: int, firsts: Array) -> None:
    above = 0  # the first run that may touch this one, or a later one
    for run in range(len(runs)):
        y, x0, x1 = runs[run, 0], runs[run, 1], runs[run, 2]
        while runs[above, 0] < y - 1 or (runs[above, 0] == y - 1 and runs[above, 2] + reach <= x0):
            above += 1
        other = above
        while runs[other, 0] == y - 1 and runs[other, 1] < x1 + reach:
            if values[other] == values[run]:
                root = _root(firsts, run)
                other_root = _root(firsts, other)
                firsts[max(root, other_root)] = min(root, other_root)
            other += 1
    for run in range(len(runs)):
        firsts[run] = firsts[firsts[run]]


# Side 2n is the left of run n, which an outline goes up. Side 2n + 1 is its right, which it goes down.
@helper
def _x_of(runs: Array, side: int) -> int:
    return runs[side >> 1, 1 + (side & 1)]  # type: ignore[no-any-return]


@helper
def _link_rows(
    runs: Array, following: Array, upper: int, upper_stop: int, lower: int, lower_stop: int
) -> int:
    """Joins the sides that end on the line between two rows. Returns how many joins are not straight.

    From left to right, the outline leaves the line at every second side. Where two pixels touch by a corner,
    the left side is taken first, which keeps the outline beside one piece of background.
    """
    turns = 0
    waiting = -1
    while upper < upper_stop or lower < lower_stop:
        is_upper = lower == lower_stop or (
            upper < upper_stop
            and 2 * _x_of(runs, upper) + (upper & 1) <= 2 * _x_of(runs, lower) + (lower & 1)
        )
        side = upper if is_upper else lower
        upper = upper + is_upper
        lower = lower + (not is_upper)
        if waiting < 0:
            waiting = side
            continue
        if is_upper == bool(side & 1):  # the outline comes to the line by this side
            following[side] = waiting
        else:
            following[waiting] = side
        turns += _x_of(runs, side) != _x_of(runs, waiting)
        waiting = -1
    return turns


@Kernel
def _link(runs: Array, parts: Array, following: Array) -> int:
    """Sets the side that follows each side on its outline. Returns how many joins are not straight."""
    turns = above = start = 0
    while start < len(runs):
        stop = start + 1
        while stop < len(runs) and parts[stop] == parts[start] and runs[stop, 0] == runs[start, 0]:
            stop += 1
        turns += _link_rows(runs, following, 2 * above, 2 * start, 2 * start, 2 * stop)
        above = start
        start = stop
        if stop == len(runs) or parts[stop] != parts[above]:  # the part's last row
            turns += _link_rows(runs, following, 2 * above, 2 * stop, 2 * stop, 2 * stop)
            above = stop
    return turns


@Kernel
def _walk(runs: Array, parts: Array, following: Array, corners: Array, starts: Array, owners: Array) -> int:
    """Follows each ring, and writes its corners. Returns how many rings there are."""
    rings = count = 0
    for first in range(len(following)):
        if following[first] < 0:
            continue
        side = first
        while following[side] >= 0:
            after = following[side]
            following[side] = -1
            if _x_of(runs, side) != _x_of(runs, after):
                corners[count, 0] = _x_of(runs, side)
                corners[count + 1, 0] = _x_of(runs, after)
                corners[count, 1] = corners[count + 1, 1] = runs[side >> 1, 0] + (side & 1)
                count += 2
            side = after
        owners[rings] = parts[first >> 1]
        starts[rings + 1] = count
        rings += 1
    return rings
