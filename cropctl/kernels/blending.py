"""Joins overlapping tiles into one image.

The output is cut into cells, which are rectangles that the same tiles cover, and each cell is written once.
So no accumulator the size of the image is needed, and a cell under a single tile is a plain copy. One kernel
chooses among the tiles' pixels, and serves every dtype. The other averages them, and is compiled for each
dtype. A volume is joined slice by slice.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from cropctl.core.dtypes import computable, limits, precise_enough
from cropctl.core.types import Array, DType, Size, is_volume
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.window import Indices
from cropctl.kernels.compiling import RowKernel, helper, subroutine, template
from cropctl.kernels.memory import (
    address_of,
    copy_ahead,
    copy_bytes,
    fetch,
    pointer_to,
    same_bytes,
    store_rounded,
)

# A row of the table of pieces: where its pixels are, its Spot on each axis, and where its weights are.
ADDRESS = 0
SLICE_STRIDE = 1
STRIDE = 2
Z = 3
Y = 7
X = 11
Z_WEIGHTS = 15
Y_WEIGHTS = 16
X_WEIGHTS = 17
FIELDS = 18
START, STOP, TILE_START, TILE_LENGTH = range(4)  # within a Spot
_ONE_SLICE = Spot(0, 1, 0, 1)

STRIP = 32  # rows at a time, so that fresh pages of the output are filled while they are in the cache


# MONAI's floor. Without one, the corners of a patch would weigh e^-24.
_LEAST_GAUSSIAN_WEIGHT_IN_A_VOLUME = 1e-3

PlacedPixels = tuple[Array, tuple[Spot, ...]]  # a tile's pixels, with their place on each axis


def blend(pieces: Sequence[PlacedPixels], rule: Blend, fill: Array, out: Array, corner: Size) -> None:
    """Writes into `out` the part of the joined image or volume that starts at `corner`.

    Where no piece lies, `fill` is written. Ties go to the earlier piece.
    """
    assert rule != "auto" and out.flags.c_contiguous
    averages = rule not in ("center", "vote") and _may_overlap(pieces)
    kernel_dtype = computable(out.dtype) if averages else out.dtype
    sum_dtype = precise_enough(kernel_dtype)
    table = _PieceTable(pieces, rule, kernel_dtype, out.shape[-1], corner)
    fill_row = np.broadcast_to(fill, out.shape[-2:]).astype(kernel_dtype, order="C").view(np.uint8)
    has_floor = rule == "gaussian" and is_volume(out.shape)
    least_weight = _LEAST_GAUSSIAN_WEIGHT_IN_A_VOLUME if has_floor else 0
    bounds = np.array((*limits(out.dtype), least_weight), sum_dtype)

    for z, image in enumerate(out if is_volume(out.shape) else [out]):
        rows = table.in_slice(z)
        if not averages:
            _CHOOSE("bytes", len(image), image.nbytes, rows, fill_row, rule == "vote", image.view(np.uint8))
            continue
        result = image if kernel_dtype == out.dtype else np.empty(image.shape, kernel_dtype)
        _AVERAGE(kernel_dtype.name, len(image), image.nbytes, rows, fill_row, bounds, result)
        if result is not image:
            image[...] = result


class _PieceTable:
    """The table of pieces that the kernels read. A flat tile is a patch of one slice."""

    def __init__(
        self, pieces: Sequence[PlacedPixels], rule: Blend, dtype: DType, channels: int, corner: Size
    ) -> None:
        held: list[Array] = []
        self._held = held  # the table has only addresses, so this keeps new arrays alive
        sum_dtype = precise_enough(dtype)

        @cache
        def address_of_weights(length: int, repeats: int) -> int:
            weights = _weights(rule, length, repeats, sum_dtype)
            held.append(weights)
            return address_of(weights)

        rows = []
        for pixels, spots in pieces:
            expected_shape = (*[spot.stop - spot.start for spot in spots], channels)
            if pixels.shape != expected_shape or not all(map(_in_tile, spots)):
                raise IndexError(f"a piece of shape {pixels.shape} does not fill {spots}")
            if len(spots) == 2:
                pixels = pixels[None]
                spots = (_ONE_SLICE, *spots)
            if pixels.dtype != dtype or not pixels[0, 0].flags.c_contiguous:
                pixels = np.ascontiguousarray(pixels, dtype)
                held.append(pixels)
            z, y, x = spots
            weights = (
                address_of_weights(z.tile_length, 1),
                address_of_weights(y.tile_length, 1),
                address_of_weights(x.tile_length, channels),
            )
            rows.append((address_of(pixels), *pixels.strides[:2], *z, *y, *x, *weights))
        self._rows = np.array(rows, np.int64).reshape(-1, FIELDS)
        for axis, start in zip((Z, Y, X)[-len(corner) :], corner, strict=True):
            self._rows[:, axis : axis + TILE_LENGTH] -= start

    def in_slice(self, z: int) -> Indices:
        """Returns the rows of the pieces that lie in a slice, with that slice as their number 0."""
        rows = self._rows[(self._rows[:, Z + START] <= z) & (z < self._rows[:, Z + STOP])]
        rows[:, Z : Z + TILE_LENGTH] -= z
        rows[:, ADDRESS] -= rows[:, Z + START] * rows[:, SLICE_STRIDE]
        return rows


def _in_tile(spot: Spot) -> bool:
    return spot.tile_start <= spot.start and spot.stop <= spot.tile_start + spot.tile_length


def _may_overlap(pieces: Sequence[PlacedPixels]) -> bool:
    """Returns False for a plain grid, which is then copied without compiling a kernel for its dtype."""
    places = {spots for _, spots in pieces}
    if len(places) < len(pieces):
        return True
    for spots_on_axis in zip(*places, strict=True):
        for earlier, later in pairwise(sorted(set(spots_on_axis))):
            if earlier.stop > later.start:
                return True
    return False


@lru_cache(maxsize=64)
def _weights(rule: Blend, length: int, repeats: int, dtype: DType) -> Array:
    """Returns the weight of each position along a tile's side, each repeated `repeats` times."""
    from_centre = (np.arange(length) + 0.5) / length - 0.5
    weights: Array
    if rule == "hann":
        weights = np.cos(np.pi * from_centre) ** 2
    elif rule == "gaussian":
        weights = np.exp(-32 * from_centre**2)
    else:
        weights = np.ones(length)
    return weights.astype(dtype).repeat(repeats)


@subroutine
def _covering(pieces: Indices, count: int, axis: int, at: int, stop: int, found: Indices) -> tuple[int, int]:
    """Copies into `found` those of the first `count` pieces that cover position `at` of the axis.

    Returns how many they are, and the next position, up to `stop`, where a piece starts or ends.
    """
    covering = 0
    for i in range(count):
        if pieces[i, axis + START] > at:
            stop = min(stop, pieces[i, axis + START])
        elif pieces[i, axis + STOP] > at:
            stop = min(stop, pieces[i, axis + STOP])
            for field in range(FIELDS):
                found[covering, field] = pieces[i, field]
            covering += 1
    return covering, stop


@helper
def _address(pieces: Indices, k: int, y: int, x: int, pixel: int) -> int:
    row = pieces[k, ADDRESS] + (y - pieces[k, Y + START]) * pieces[k, STRIDE]
    address: int = row + (x - pieces[k, X + START]) * pixel
    return address


@subroutine
def _copy_if_agreed(
    cell: Indices, count: int, y: int, left: int, right: int, fill_row: Array, target: int
) -> bool:
    """Writes one row of a cell if no tile covers it or all tiles agree. Returns whether it did."""
    pixel = fill_row.shape[1]
    size = (right - left) * pixel
    if count == 0:
        copy_bytes(target, fill_row.ctypes.data, size)
        return True
    first = _address(cell, np.int64(0), y, left, pixel)
    for k in range(1, count):
        other = _address(cell, k, y, left, pixel)
        fetch(other + cell[k, STRIDE], size)
        if not same_bytes(first, other, size):
            fetch(first + cell[0, STRIDE], size)
            return False
    copy_ahead(target, first, size, cell[0, STRIDE])
    return True


@template
def _walk_cells(
    first: int, stop: int, pieces: Indices, fill_row: Array, out: Array, combine: Any, settings: Any
) -> None:
    """Writes rows `first` to `stop` cell by cell, and calls `combine` for each row where the tiles differ."""
    width, pixel = fill_row.shape
    band = np.empty(pieces.shape, np.int64)
    cell = np.empty(pieces.shape, np.int64)
    top = first
    while top < stop:
        in_band, bottom = _covering(pieces, len(pieces), np.int64(Y), top, min(top + STRIP, stop), band)
        left = np.int64(0)
        while left < width:
            count, right = _covering(band, in_band, np.int64(X), left, width, cell)
            for y in range(top, bottom):
                target = np.int64(out.ctypes.data) + (y * width + left) * pixel
                if not _copy_if_agreed(cell, count, y, left, right, fill_row, target):
                    combine(cell, count, y, left, right, target, settings)
            left = right
        top = bottom


@helper
def _distance(cell: Indices, k: int, y: int, x: int) -> int:
    """Returns the squared distance of (y, x) from the centre of tile `k`, in half pixels."""
    deep = 1 - 2 * cell[k, Z + TILE_START] - cell[k, Z + TILE_LENGTH]
    down = 2 * (y - cell[k, Y + TILE_START]) + 1 - cell[k, Y + TILE_LENGTH]
    across = 2 * (x - cell[k, X + TILE_START]) + 1 - cell[k, X + TILE_LENGTH]
    distance: int = deep * deep + down * down + across * across
    return distance


@subroutine
def _winner(cell: Indices, count: int, y: int, x: int, pixel: int, by_vote: bool) -> int:
    """Returns the tile that has most votes at (y, x), and among those the nearest centre.

    Whole pixels vote, not channels, so that a colour mask gains no new colour.
    """
    best = 0
    most_votes = -1
    least_distance = 0
    for k in range(count):
        votes = 0
        distance = _distance(cell, k, y, x)
        if by_vote:
            for other in range(count):
                votes += same_bytes(_address(cell, k, y, x, pixel), _address(cell, other, y, x, pixel), pixel)
        if votes > most_votes or (votes == most_votes and distance < least_distance):
            best = k
            most_votes = votes
            least_distance = distance
    return best


@helper
def _choose(cell: Indices, count: int, y: int, left: int, right: int, target: int, settings: Any) -> None:
    """Writes one row of a cell, taking each pixel from the tile that wins there."""
    pixel = settings[0]
    by_vote = settings[1] and count > 2  # two tiles that differ can only tie
    row = target - left * pixel
    while left < right:
        winner = _winner(cell, count, y, left, pixel, by_vote)
        stop = left + 1
        # The pixels nearest to one centre are one stretch of the row, so bisection finds its end.
        beyond = stop if by_vote else right
        while stop < beyond:
            middle = (stop + beyond) // 2
            if _winner(cell, count, y, middle, pixel, by_vote) == winner:
                stop = middle + 1
            else:
                beyond = middle
        copy_bytes(row + left * pixel, _address(cell, winner, y, left, pixel), (stop - left) * pixel)
        left = stop


def _choose_rows(first: int, stop: int, pieces: Indices, fill_row: Array, by_vote: bool, out: Array) -> None:
    _walk_cells(first, stop, pieces, fill_row, out, _choose, (fill_row.shape[1], by_vote))


@helper
def _weights_at(cell: Indices, k: int, y: int, element: int, channels: int, like: Array) -> tuple[Any, Any]:
    """Returns a piece's weight for row `y`, and a pointer to its weights along the row from `element` on."""
    across = cell[k, X_WEIGHTS] + (element - cell[k, X + TILE_START] * channels) * like.itemsize
    deep = pointer_to(cell[k, Z_WEIGHTS], like)[-cell[k, Z + TILE_START]]
    down = pointer_to(cell[k, Y_WEIGHTS], like)[y - cell[k, Y + TILE_START]]
    return deep * down, pointer_to(across, like)


@helper
def _average(cell: Indices, count: int, y: int, left: int, right: int, target: int, settings: Any) -> None:
    """Writes one row of a cell as the weighted mean of its tiles."""
    scratch, bounds, out = settings
    least_weight = bounds[2]
    channels = out.shape[2]
    length = (right - left) * channels
    pixel = channels * out.itemsize
    shares = pointer_to(scratch.ctypes.data, scratch)
    means = pointer_to(scratch.ctypes.data + length * scratch.itemsize, scratch)
    differs = pointer_to(scratch.ctypes.data + 2 * length * scratch.itemsize, scratch)
    for i in range(3 * length):
        shares[i] = 0
    for k in range(count):
        down, across = _weights_at(cell, k, y, left * channels, channels, scratch)
        for i in range(length):
            shares[i] += max(down * across[i], least_weight)
    for i in range(length):
        shares[i] = np.float32(1) / shares[i]  # first, so that the largest floats do not overflow
    first = pointer_to(_address(cell, np.int64(0), y, left, pixel), out)
    for k in range(count):
        down, across = _weights_at(cell, k, y, left * channels, channels, scratch)
        values = pointer_to(_address(cell, k, y, left, pixel), out)
        if k > 1:
            fetch(_address(cell, k, y + 1, left, pixel), length * out.itemsize)
        for i in range(length):
            means[i] += max(down * across[i], least_weight) * shares[i] * values[i]
            differs[i] += values[i] != first[i]
    written = pointer_to(target, out)
    store_rounded(means, written, length, bounds, out)
    # Where the tiles agree, their value goes through untouched: that makes round trips exact.
    for i in range(length):
        kept = first[i]
        mean = written[i]
        written[i] = mean if differs[i] else kept


def _average_rows(first: int, stop: int, pieces: Indices, fill_row: Array, bounds: Array, out: Array) -> None:
    scratch = np.empty(3 * len(fill_row) * out.shape[2], bounds.dtype)
    _walk_cells(first, stop, pieces, fill_row, out, _average, (scratch, bounds, out))


_CHOOSE = RowKernel(_choose_rows)
_AVERAGE = RowKernel(_average_rows)
