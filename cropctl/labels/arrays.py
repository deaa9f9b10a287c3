"""Many boxes or rings as one array, so that a NumPy call does for all what a loop would do for each.

An array of boxes has a row for each: x0, y0, x1, y1.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.box import SLACK, Box, Ring
from cropctl.labels.model import Object

# --- Boxes ---


def as_array(boxes: Iterable[Box]) -> Array:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def as_boxes(boxes: Array) -> list[Box]:
    return list(map(Box, *boxes.T.tolist()))


def sides(boxes: Array) -> Array:
    """Returns the width and height of each box."""
    lengths: Array = boxes[:, 2:] - boxes[:, :2]
    return lengths


def intersections(boxes: Array, others: Array) -> Array:
    """Returns the part that each pair of boxes shares. Where they do not meet, a side is negative."""
    shared: Array = np.maximum(boxes, others)
    shared[:, 2:] = np.minimum(boxes[..., 2:], others[..., 2:])
    return shared


def are_empty(boxes: Array) -> Array:
    """As `Box.empty`, for each box."""
    return np.asarray((sides(boxes) <= SLACK).any(axis=1))


def lie_within(boxes: Array, windows: Array, slack: float = SLACK) -> Array:
    """As `Box.holds`, for each box and its window. One window may stand for all."""
    overhangs = (boxes - windows) * (-1, -1, 1, 1)
    return np.asarray((overhangs <= slack).all(axis=1))


# --- Rings ---


class Rings(NamedTuple):
    """The points of many rings, one ring after another."""

    points: Array  # rows of x and y
    sizes: Array  # how many points each ring has

    @classmethod
    def of(cls, rings: Sequence[Sequence[float]]) -> "Rings":
        points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)
        return cls(points, np.fromiter(map(len, rings), np.intp, len(rings)) // 2)

    @property
    def owners(self) -> Array:
        """The number of each point's ring."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def only(self, is_wanted: Array) -> "Rings":
        return Rings(self.points[is_wanted.repeat(self.sizes)], self.sizes[is_wanted])

    def to_tuples(self) -> list[Ring]:
        coordinates = tuple(self.points.ravel().tolist())
        stops = (2 * self.sizes.cumsum()).tolist()
        return [coordinates[start:stop] for start, stop in pairwise([0, *stops])]

    def bounds(self, counts: Sequence[int]) -> Array:
        """Returns the box around each group of rings, given how many rings each has. It must have a point."""
        if not counts:
            return np.empty((0, 4))
        first_rings = np.cumsum(counts) - counts
        starts = (self.sizes.cumsum() - self.sizes)[first_rings]
        lows = np.minimum.reduceat(self.points, starts)
        highs = np.maximum.reduceat(self.points, starts)
        return np.concatenate([lows, highs], axis=1)

    @np.errstate(over="ignore", invalid="ignore")  # a damaged file may hold any number
    def signed_areas(self) -> Array:
        """As `signed_area`, for each ring."""
        stops = self.sizes.cumsum()[self.sizes > 0]
        previous = np.arange(-1, len(self.points) - 1)
        previous[stops - self.sizes[self.sizes > 0]] = stops - 1
        x, y = self.points.T
        doubled = np.bincount(self.owners, x[previous] * y - x * y[previous], len(self.sizes))
        return doubled / 2


def bounds_of(outlines: Sequence[Sequence[Sequence[float]]]) -> Array:
    """As `Box.around`, for each of these groups of rings."""
    return Rings.of(list(chain.from_iterable(outlines))).bounds(list(map(len, outlines)))


def extents_of(objects: Sequence[Object]) -> Array:
    """Returns each object's `extent`."""
    extents = as_array([obj.rle.box if obj.rle else obj.box for obj in objects])
    outlined = [number for number, obj in enumerate(objects) if obj.polygons or obj.corners]
    if outlined:
        extents[outlined] = bounds_of([objects[number].rings for number in outlined])
    return extents


def rounded(values: Array, places: int) -> Array:
    """Rounds as Python's `round` does. NumPy's scales first, and so may take a near tie for a true one."""
    scaled = values * 10.0**places
    whole = np.rint(scaled)
    result: Array = whole / 10.0**places
    is_doubtful = (abs(scaled - whole) == 0.5) | (abs(scaled) >= 2**52)
    result[is_doubtful] = [round(value, places) for value in values[is_doubtful].tolist()]
    return result
