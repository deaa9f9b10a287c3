"""Overlapping tiles into one image.

The output is cut into cells that the same tiles cover, and each cell is written once. So there is no
accumulator the size of the image, and a cell under a single tile is a plain copy.
"""

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numba import prange

from cropctl.dtypes import computable, limits
from cropctl.geometry.trace import Blend, Spot
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, body, helper
from cropctl.kernels.memory import address_of, copy_bytes, pointer_to
from cropctl.raster import Array

MEAN, HANN, GAUSSIAN, CENTER, VOTE = (
    get_args(Blend).index(name) for name in ("mean", "hann", "gaussian", "center", "vote")
)
# A row of the table of pieces: where its pixels are, then its Spot on each axis.
ADDRESS, STRIDE, Y, X = 0, 1, 2, 6
START, STOP, TILE_START, TILE_LENGTH = range(4)


def blend(
    pieces: Sequence[tuple[Array, Spot, Spot]], rule: Blend, fill: Array, out: Array, top: int, left: int
) -> None:
    """Writes the part of the image at (`top`, `left`) into `out`. Ties go to the earlier piece."""
    assert rule != "auto" and out.flags.c_contiguous
    work = computable(out.dtype)
    result = out if work == out.dtype else np.empty(out.shape, work)
    table = np.empty((len(pieces), X + 4), np.int64)
    held = []  # the kernel has addresses only
    for row, (pixels, y, x) in zip(table, pieces, strict=True):
        if pixels.shape != (y.stop - y.start, x.stop - x.start, out.shape[2]):
            raise IndexError(f"a piece of shape {pixels.shape} does not fill {y} and {x}")
        if pixels.dtype != work or not pixels[0].flags.c_contiguous:
            pixels = np.ascontiguousarray(pixels, work)
        held.append(pixels)
        row[:] = (address_of(pixels), pixels.strides[0], *y, *x)
    table[:, Y : Y + TILE_LENGTH] -= top
    table[:, X : X + TILE_LENGTH] -= left
    fill_row = np.broadcast_to(fill, out.shape[1:]).astype(work, order="C")
    number, bounds = get_args(Blend).index(rule), np.array(limits(out.dtype))
    _BLEND(work.name, len(out), out.nbytes, table, number, fill_row, bounds, result)
    if result is not out:
        out[...] = result


@helper
def _covering(pieces: Indices, axis: int, at: int, stop: int, found: Indices) -> tuple[int, int]:
    """Copies the pieces that cover `at` into `found`. Returns their count, and where that set changes."""
    count = 0
    for i in range(len(pieces)):
        if pieces[i, axis + START] > at:
            stop = min(stop, pieces[i, axis + START])
        elif pieces[i, axis + STOP] > at:
            stop = min(stop, pieces[i, axis + STOP])
            for field in range(pieces.shape[1]):
                found[count, field] = pieces[i, field]
            count += 1
    return count, stop


@helper
def _address(piece: Indices, y: int, x: int, pixel: int) -> int:
    address: int = piece[ADDRESS] + (y - piece[Y + START]) * piece[STRIDE] + (x - piece[X + START]) * pixel
    return address


@helper
def _from_centre(piece: Indices, axis: int, at: int) -> float:
    distance: float = at + 0.5 - piece[axis + TILE_START] - piece[axis + TILE_LENGTH] / 2
    return distance


@helper
def _weight(piece: Indices, axis: int, at: int, rule: int) -> float:
    share = _from_centre(piece, axis, at) / piece[axis + TILE_LENGTH]
    if rule == HANN:
        return float(np.cos(np.pi * share) ** 2)
    return float(np.exp(-32 * share * share)) if rule == GAUSSIAN else 1.0


@helper
def _differ(a: float, b: float) -> bool:
    return (a != b) & ((a == a) | (b == b))  # two NaNs agree


@helper
def _weigh_cell(
    pieces: Indices, rule: int, top: int, bottom: int, left: int, right: int, bounds: Array, out: Array
) -> None:
    channels = out.shape[2]
    length, pixel = (right - left) * channels, channels * out.itemsize
    across = np.empty((len(pieces), length))
    for k in range(len(pieces)):
        for x in range(right - left):
            across[k, x * channels : (x + 1) * channels] = _weight(pieces[k], X, left + x, rule)
    totals, weights, differs = np.empty(length), np.empty(length), np.empty(length, np.bool_)
    low, high = bounds[0], bounds[1]
    for y in range(top, bottom):
        first = pointer_to(_address(pieces[0], y, left, pixel), out)
        totals[:], weights[:], differs[:] = 0, 0, False
        for k in range(len(pieces)):
            values, down = (
                pointer_to(_address(pieces[k], y, left, pixel), out),
                _weight(pieces[k], Y, y, rule),
            )
            for i in range(length):
                totals[i] += down * across[k, i] * values[i]
                weights[i] += down * across[k, i]
            for i in range(length):
                differs[i] |= _differ(values[i], first[i])
        target = pointer_to(out[y, left].ctypes.data, out)
        for i in range(length):
            mean = totals[i] / weights[i]
            target[i] = mean if high == np.inf else np.rint(min(max(mean, low), high))
        # Where the tiles agree, their value goes through untouched: that makes round trips exact.
        for i in range(length):
            target[i] = target[i] if differs[i] else first[i]


@helper
def _votes_for(pieces: Indices, k: int, y: int, x: int, out: Array) -> int:
    """Whole pixels vote, so that a colour mask gains no new colour."""
    pixel = out.shape[2] * out.itemsize
    mine, votes = pointer_to(_address(pieces[k], y, x, pixel), out), 0
    for other in range(len(pieces)):
        theirs, differs = pointer_to(_address(pieces[other], y, x, pixel), out), False
        for channel in range(out.shape[2]):
            differs |= _differ(mine[channel], theirs[channel])
        votes += not differs
    return votes


@helper
def _choose_cell(
    pieces: Indices, rule: int, top: int, bottom: int, left: int, right: int, out: Array
) -> None:
    pixel = out.shape[2] * out.itemsize
    for y in range(top, bottom):
        for x in range(left, right):
            best, most_votes, least_distance = 0, -1, np.inf
            for k in range(len(pieces)):
                votes = _votes_for(pieces, k, y, x, out) if rule == VOTE else 0
                distance = _from_centre(pieces[k], Y, y) ** 2 + _from_centre(pieces[k], X, x) ** 2
                if votes > most_votes or (votes == most_votes and distance < least_distance):
                    best, most_votes, least_distance = k, votes, distance
            chosen = pointer_to(_address(pieces[best], y, x, pixel), out)
            for channel in range(out.shape[2]):
                out[y, x, channel] = chosen[channel]


@body
def _blend_rows(
    first: int, stop: int, pieces: Indices, rule: int, fill_row: Array, bounds: Array, out: Array
) -> None:
    pixel = out.shape[2] * out.itemsize
    band, cell = np.empty_like(pieces), np.empty_like(pieces)
    top = first
    while top < stop:
        in_band, bottom = _covering(pieces, Y, top, stop, band)
        left = 0
        while left < out.shape[1]:
            in_cell, right = _covering(band[:in_band], X, left, out.shape[1], cell)
            if in_cell <= 1:
                for y in range(top, bottom):
                    source = _address(cell[0], y, left, pixel) if in_cell else np.int64(fill_row.ctypes.data)
                    copy_bytes(out[y, left].ctypes.data, source, (right - left) * pixel)
            elif rule in (CENTER, VOTE):
                _choose_cell(cell[:in_cell], rule, top, bottom, left, right, out)
            else:
                _weigh_cell(cell[:in_cell], rule, top, bottom, left, right, bounds, out)
            left = right
        top = bottom


def _blend_spread(
    chunks: int, count: int, pieces: Indices, rule: int, fill_row: Array, bounds: Array, out: Array
) -> None:
    for chunk in prange(chunks):
        first, stop = np.int64(chunk) * count // chunks, (np.int64(chunk) + 1) * count // chunks
        _blend_rows(first, stop, pieces, rule, fill_row, bounds, out)


_BLEND = RowKernel(_blend_rows, _blend_spread)
