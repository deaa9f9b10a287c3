"""Where the tiles of an image meet, and how their maps of ids compare there."""

from collections.abc import Sequence
from itertools import combinations
from operator import add, sub
from typing import NamedTuple

import numpy as np
import shapely

from cropctl.core.types import Array, Region, Size
from cropctl.geometry.provenance import Spot
from cropctl.plan.join_stages import Piece


class Extent(NamedTuple):
    """A rectangle of an image's pixels, or a box of a volume's. Both fields have an item for each axis."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @classmethod
    def of(cls, parts: Sequence[Spot] | Region) -> "Extent":
        return cls(tuple(part.start for part in parts), tuple(part.stop for part in parts))

    @property
    def shape(self) -> Size:
        return tuple(map(sub, self.stops, self.starts))

    @property
    def is_empty(self) -> bool:
        return min(self.shape) <= 0

    @property
    def footprint(self) -> tuple[int, int, int, int]:
        """The top, left, bottom and right."""
        return self.starts[-2], self.starts[-1], self.stops[-2], self.stops[-1]

    def shared_with(self, other: "Extent") -> "Extent":
        return Extent(tuple(map(max, self.starts, other.starts)), tuple(map(min, self.stops, other.stops)))

    def within(self, outer: "Extent") -> Region:
        """Returns its place in an array of the `outer` extent."""
        return tuple(map(slice, map(sub, self.starts, outer.starts), map(sub, self.stops, outer.starts)))


class Contact(NamedTuple):
    """What is compared of two tiles: their overlap, or else the line of pixels on each side of their seam."""

    first: int
    second: int
    in_first: Region
    in_second: Region


class TileLayout:
    """The places of an image's tiles. A tile is known by its number: its position among the `pieces`."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self.areas = [Extent.of(piece.spots) for piece in pieces]
        footprints = np.reshape([area.footprint for area in self.areas], (-1, 4))
        self._tree = shapely.STRtree(shapely.box(*footprints.T))

    def near(self, area: Extent) -> list[int]:
        """Returns the tiles that overlap or touch an area, in order."""
        near = []
        for number in sorted(self._tree.query(shapely.box(*area.footprint)).tolist()):
            other = self.areas[number]
            if other.starts[0] <= area.stops[0] and area.starts[0] <= other.stops[0]:  # the tree has no depth
                near.append(number)
        return near

    def contacts(self, number: int) -> list[Contact]:
        """Returns where a tile meets those that come after it."""
        area = self.areas[number]
        near = self.near(area)
        contacts = []
        for other in near[near.index(number) + 1 :]:
            other_area = self.areas[other]
            compared = area.shared_with(other_area)
            if compared.shape.count(0) > 1:  # they touch at a corner, or along an edge of a patch
                continue
            if compared.is_empty:
                compared = _around_seam(compared)
                if any(compared.shared_with(self.areas[third]) == compared for third in near):
                    continue  # a third tile shows both sides of the seam, which leaves nothing to guess
            in_first = compared.shared_with(area).within(area)
            in_second = compared.shared_with(other_area).within(other_area)
            contacts.append(Contact(number, other, in_first, in_second))
        return contacts

    def core(self, number: int, area: Extent) -> Array:
        """Returns where, in a part of a tile, no other tile's centre is nearer. Ties go to the earlier."""
        spots = self._pieces[number].spots
        is_core = np.ones(area.shape, bool)
        for other in self.near(area):
            shared = area.shared_with(self.areas[other])
            if other == number or shared.is_empty:
                continue
            leads = map(_lead, spots, self._pieces[other].spots, shared.starts, shared.stops)
            *other_leads, lead_across = np.ix_(*leads)
            least_lead = 0 if number < other else 1
            is_core[shared.within(area)] &= sum(other_leads) >= least_lead - lead_across
        return is_core


def _around_seam(seam: Extent) -> Extent:
    """Widens a seam, which has no length on one axis, by a pixel on each side."""
    margins = [1 if length == 0 else 0 for length in seam.shape]
    return Extent(tuple(map(sub, seam.starts, margins)), tuple(map(add, seam.stops, margins)))


def _lead(tile: Spot, rival: Spot, start: int, stop: int) -> Array:
    """Returns, for each pixel of one axis, how much less its squared distance is from `tile`'s centre."""
    pixels = 2 * np.arange(start, stop, dtype=np.int64) + 1  # doubled, so that all centres are whole
    from_tile = pixels - (2 * tile.tile_start + tile.tile_length)
    from_rival = pixels - (2 * rival.tile_start + rival.tile_length)
    return from_rival**2 - from_tile**2


# --- Maps of ids ---


class Numbered(NamedTuple):
    """A tile whose objects are numbered from 1 without a gap. 0 is the background."""

    numbers: Array  # with no axis of channels
    ids: Array  # what the model called the objects 1, 2 and so on


def numbered(pixels: Array) -> Numbered | None:
    """Numbers the values above 0 in a tile of one channel. Returns None if one is not a whole number."""
    values = pixels[..., 0]
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        return None
    is_object = values > 0
    object_values = values[is_object]
    ids = np.unique(object_values)
    numbers = np.zeros(values.shape, np.min_scalar_type(len(ids)))
    numbers[is_object] = ids.searchsorted(object_values) + 1
    return Numbered(numbers, ids)


class Meetings(NamedTuple):
    """The pairs of objects that share pixels in two arrays of numbers. Each field has an item for a pair."""

    first: Array
    second: Array
    shared: Array  # pixels
    first_area: Array
    second_area: Array

    @classmethod
    def between(cls, first: Array, second: Array) -> "Meetings":
        in_both = (first > 0) & (second > 0)
        base = int(second.max()) + 1
        pairs, shared = np.unique(
            first[in_both].astype(np.int64) * base + second[in_both], return_counts=True
        )
        in_first, in_second = np.divmod(pairs, base)
        first_area = np.bincount(first.ravel())[in_first]
        second_area = np.bincount(second.ravel())[in_second]
        return cls(in_first, in_second, shared, first_area, second_area)

    @property
    def iou(self) -> Array:
        return np.asarray(self.shared / (self.first_area + self.second_area - self.shared))


def neighbours(array: Array, axis: int) -> tuple[Array, Array]:
    """Returns each pixel but the last along an axis, and the one after it."""
    whole_axes = (slice(None),) * axis
    return array[(*whole_axes, slice(-1))], array[(*whole_axes, slice(1, None))]


def count_regions(numbers: Array) -> int:
    """Estimates how many separate regions the objects have, by the Euler number: regions less holes."""
    axes = [axis for axis, length in enumerate(numbers.shape) if length > 1]
    solid = _shrunk(numbers, axes)  # so that the specks along a ragged outline do not count
    # The pixels, less the joints between two, plus the squares of four, less the cubes of eight
    total = 0
    for count in range(len(axes) + 1):
        for some_axes in combinations(axes, count):
            total += (-1) ** count * int(np.count_nonzero(_shrunk(solid, some_axes)))
    return total


def _shrunk(numbers: Array, axes: Sequence[int]) -> Array:
    """Returns the number of each block, 2 pixels long on these axes, that lies within one object, or 0."""
    for axis in axes:
        before, after = neighbours(numbers, axis)
        numbers = before * (before == after)
    return numbers
