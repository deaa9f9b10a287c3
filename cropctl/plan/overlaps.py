"""Where the tiles of an image meet, and how their maps of ids compare there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from cropctl.core.types import Array
from cropctl.geometry.provenance import Spot
from cropctl.plan.join_stages import Piece


class Rectangle(NamedTuple):
    """A rectangle of an image's pixels."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def is_empty(self) -> bool:
        return min(self.shape) <= 0

    def shared_with(self, other: "Rectangle") -> "Rectangle":
        top = max(self.top, other.top)
        left = max(self.left, other.left)
        return Rectangle(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def within(self, outer: "Rectangle") -> tuple[slice, slice]:
        """Returns its rows and columns in an array of the `outer` area."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)


class Contact(NamedTuple):
    """What is compared of two tiles: their overlap, or else the line of pixels on each side of their seam."""

    first: int
    second: int
    in_first: tuple[slice, slice]
    in_second: tuple[slice, slice]


class TileLayout:
    """The places of an image's tiles. A tile is known by its number: its position among the `pieces`."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self.areas = [Rectangle(y.start, x.start, y.stop, x.stop) for _, y, x in pieces]
        self._tree = shapely.STRtree(shapely.box(*np.reshape(self.areas, (-1, 4)).T))

    def near(self, area: Rectangle) -> list[int]:
        """Returns the tiles that overlap or touch an area, in order."""
        return sorted(self._tree.query(shapely.box(*area)).tolist())

    def contacts(self, number: int) -> list[Contact]:
        """Returns where a tile meets those that come after it."""
        area = self.areas[number]
        near = self.near(area)
        contacts = []
        for other in near[near.index(number) + 1 :]:
            other_area = self.areas[other]
            compared = area.shared_with(other_area)
            if compared.shape == (0, 0):  # they touch at a corner
                continue
            if compared.is_empty:
                compared = _around_seam(compared)
                if any(compared.shared_with(self.areas[third]) == compared for third in near):
                    continue  # a third tile shows both sides of the seam, which leaves nothing to guess
            in_first = compared.shared_with(area).within(area)
            in_second = compared.shared_with(other_area).within(other_area)
            contacts.append(Contact(number, other, in_first, in_second))
        return contacts

    def core(self, number: int, area: Rectangle) -> Array:
        """Returns where, in a part of a tile, no other tile's centre is nearer. Ties go to the earlier."""
        piece = self._pieces[number]
        is_core = np.ones(area.shape, bool)
        for other in self.near(area):
            shared = area.shared_with(self.areas[other])
            if other == number or shared.is_empty:
                continue
            lead_down = _lead(piece.y, self._pieces[other].y, shared.top, shared.bottom)
            lead_across = _lead(piece.x, self._pieces[other].x, shared.left, shared.right)
            least_lead = 0 if number < other else 1
            is_core[shared.within(area)] &= lead_down[:, None] >= least_lead - lead_across
        return is_core


def _around_seam(seam: Rectangle) -> Rectangle:
    """Widens a seam, which has no height or no width, by a pixel on each side."""
    if seam.top == seam.bottom:
        return seam._replace(top=seam.top - 1, bottom=seam.bottom + 1)
    return seam._replace(left=seam.left - 1, right=seam.right + 1)


def _lead(tile: Spot, rival: Spot, start: int, stop: int) -> Array:
    """Returns, for each pixel of one axis, how much less its squared distance is from `tile`'s centre."""
    pixels = 2 * np.arange(start, stop, dtype=np.int64) + 1  # doubled, so that all centres are whole
    from_tile = pixels - (2 * tile.tile_start + tile.tile_length)
    from_rival = pixels - (2 * rival.tile_start + rival.tile_length)
    return from_rival**2 - from_tile**2


# --- Maps of ids ---


class Numbered(NamedTuple):
    """A tile whose objects are numbered from 1 without a gap. 0 is the background."""

    numbers: Array  # (height, width)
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


def count_regions(numbers: Array) -> int:
    """Estimates how many separate regions the objects have, by the Euler number: regions less holes."""
    solid = _shrunk(numbers)  # so that the specks along a ragged outline do not count
    across = (solid[:, 1:] > 0) & (solid[:, 1:] == solid[:, :-1])
    down = (solid[1:] > 0) & (solid[1:] == solid[:-1])
    joints = np.count_nonzero(across) + np.count_nonzero(down)
    return int(np.count_nonzero(solid) - joints + np.count_nonzero(_shrunk(solid)))


def _shrunk(numbers: Array) -> Array:
    """Returns the number of each square of 2 x 2 pixels that lies within one object, and otherwise 0."""
    corner = numbers[:-1, :-1]
    is_inside = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:]) & (corner == numbers[1:, 1:])
    return np.asarray(corner * is_inside)
