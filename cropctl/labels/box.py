"""Upright boxes, oriented boxes and rings, in continuous pixels: pixel i covers [i, i + 1)."""

from collections.abc import Iterable, Sequence
from itertools import chain, combinations
from math import cos, dist, sin
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array

Ring = tuple[float, ...]  # x, y, x, y, ...; the last point joins the first
Point = tuple[float, float]

SLACK = 0.02  # pixels; label files round their numbers, so a smaller overlap or overhang means nothing
_FEW_BOXES = 32  # up to so many, a loop is quicker than NumPy's calls


class Box(NamedTuple):
    """An upright box, by its left, top, right and bottom edges."""

    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def around(cls, rings: Sequence[Sequence[float]]) -> "Box":
        """Returns the smallest box around all the points of these rings."""
        coordinates = rings[0] if len(rings) == 1 else list(chain.from_iterable(rings))
        xs, ys = coordinates[::2], coordinates[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys))

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        return (self.x1 - self.x0) * (self.y1 - self.y0)

    @property
    def centre(self) -> Point:
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2

    @property
    def empty(self) -> bool:
        """True if the box is too thin to count as having an area."""
        return self.x1 - self.x0 <= SLACK or self.y1 - self.y0 <= SLACK

    @property
    def corners(self) -> Ring:
        """The four corners, clockwise from the top left."""
        x0, y0, x1, y1 = self
        return x0, y0, x1, y0, x1, y1, x0, y1

    def holds(self, other: "Box", slack: float = SLACK) -> bool:
        """True if `other` lies inside this box, give or take `slack` pixels."""
        x0, y0, x1, y1 = other
        return max(self.x0 - x0, self.y0 - y0, x1 - self.x1, y1 - self.y1) <= slack

    def clamp(self, ring: Ring) -> Ring:
        """Moves each point of a ring to the nearest place in this box."""
        x0, y0, x1, y1 = self
        return ring_of((min(max(x, x0), x1), min(max(y, y0), y1)) for x, y in points_of(ring))

    def intersection(self, other: "Box") -> "Box":
        """Returns the part that both boxes cover. If they do not meet, the result is `empty`."""
        x0, y0, x1, y1 = other
        return Box(max(self.x0, x0), max(self.y0, y0), min(self.x1, x1), min(self.y1, y1))


def points_of(ring: Ring) -> list[Point]:
    return list(zip(ring[::2], ring[1::2], strict=True))


def ring_of(points: Iterable[Point]) -> Ring:
    return tuple(chain.from_iterable(points))


def signed_area(ring: Ring) -> float:
    """Returns a ring's area, which is positive if the ring runs clockwise on a screen (y points down)."""
    doubled = 0.0
    for i in range(0, len(ring), 2):
        doubled += ring[i - 2] * ring[i + 1] - ring[i] * ring[i - 1]
    return doubled / 2


def turned_ring(centre: Point, offsets: Iterable[Point], radians: float) -> Ring:
    """Returns the points at these offsets from a centre, turned clockwise about the centre."""
    x, y = centre
    cosine, sine = cos(radians), sin(radians)
    points = []
    for dx, dy in offsets:
        points.append((round(x + cosine * dx - sine * dy, 6), round(y + sine * dx + cosine * dy, 6)))
    return ring_of(points)


def rotated_corners(box: Box, radians: float) -> Ring:
    """Returns the corners of a box that is turned clockwise about its centre, as in CVAT and roLabelImg."""
    centre_x, centre_y = box.centre
    offsets = [(x - centre_x, y - centre_y) for x, y in points_of(box.corners)]
    return turned_ring(box.centre, offsets, radians)


def unmirror(corners: Ring) -> Ring:
    """Reorders mirrored corners, so that they run in their old direction and the same edge is first."""
    a, b, c, d = points_of(corners)
    return *b, *a, *d, *c


def four_corners(convex: Ring, like: Ring) -> Ring:
    """Fits four corners to a convex ring as closely as possible, within the ring's bounds.

    An oriented box must keep four corners, although a cut leaves it three to eight.
    """
    points = points_of(convex)
    if len(points) == 3:
        longest_side = max(range(3), key=lambda i: dist(points[i - 1], points[i]))
        xa, ya = points[longest_side - 1]
        xb, yb = points[longest_side]
        points.insert(longest_side, ((xa + xb) / 2, (ya + yb) / 2))
    inner = max(map(ring_of, combinations(points, 4)), key=lambda ring: abs(signed_area(ring)))
    outer = Box.around([convex])
    area = abs(signed_area(convex))
    if abs(signed_area(inner)) / area >= area / outer.area:
        return ordered_corners(inner, like)
    return ordered_corners(outer.corners, like)


def ordered_corners(ring: Ring, like: Ring) -> Ring:
    """Makes four corners run in the direction of `like`, and start nearest to its first corner.

    In DOTA, the first corner marks the object's front.
    """
    corners = points_of(ring)
    if (signed_area(ring) < 0) != (signed_area(like) < 0):
        corners.reverse()
    first = min(range(4), key=lambda i: dist(corners[i], like[:2]))
    return ring_of(corners[first:] + corners[:first])


class BoxIndex:
    """Finds the boxes that meet a window. They are sorted by their tops, so only a band of them is tried.

    A band reaches as far above the window as its tallest box could, so boxes are grouped by height: one large
    object must not widen the search for all the small ones. Each index serves one image, and shapely's
    STRtree loses more time in building than it wins in queries.
    """

    def __init__(self, boxes: Array) -> None:
        """`boxes` has a row for each."""
        self._few_boxes: list[Box] = []
        self._groups: list[tuple[Array, Array, float]] = []  # indices, four rows of edges, greatest height
        if len(boxes) <= _FEW_BOXES:
            self._few_boxes = list(map(Box._make, boxes.tolist()))
            return
        heights = boxes[:, 3] - boxes[:, 1]
        ranks = np.log2(heights.clip(min=128)) // 3
        for rank in set(ranks.tolist()):
            members = np.flatnonzero(ranks == rank)
            members = members[boxes[members, 1].argsort()]
            self._groups.append((members, boxes[members].T.copy(), heights[members].max()))

    def meeting(self, window: Box) -> list[int]:
        """Returns the indices of the boxes that overlap the window, in ascending order."""
        left, right = window.x0 + SLACK, window.x1 - SLACK
        top, bottom = window.y0 + SLACK, window.y1 - SLACK
        indices = []
        for index, box in enumerate(self._few_boxes):
            if box.x0 < right and box.x1 > left and box.y0 < bottom and box.y1 > top:
                indices.append(index)
        for members, edges, tallest in self._groups:
            band = slice(*edges[1].searchsorted((window.y0 - tallest, bottom)))
            x0, _, x1, y1 = edges[:, band]
            meets = (x0 < right) & (x1 > left) & (y1 > top)
            indices += members[band][meets].tolist()
        return sorted(indices)
