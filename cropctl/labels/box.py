"""Upright boxes and flat lists of points, in continuous pixels: pixel i covers [i, i + 1)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

Ring = tuple[float, ...]  # x, y, x, y, ...; the last point joins the first

SLACK = 0.02  # pixels; label files round their numbers, so a smaller overlap or overhang means nothing


class Box(NamedTuple):
    """An upright box, by its left, top, right and bottom edges."""

    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def around(cls, rings: Sequence[Sequence[float]]) -> "Box":
        """The smallest box around all the points of these rings."""
        points = rings[0] if len(rings) == 1 else [value for ring in rings for value in ring]
        xs, ys = points[::2], points[1::2]
        return cls(min(xs), min(ys), max(xs), max(ys))

    @property
    def width(self) -> float:
        return self.x1 - self.x0

    @property
    def height(self) -> float:
        return self.y1 - self.y0

    @property
    def area(self) -> float:
        return self.width * self.height

    @property
    def empty(self) -> bool:
        """Whether the box is too thin to count as having an area."""
        return self.x1 - self.x0 <= SLACK or self.y1 - self.y0 <= SLACK

    @property
    def corners(self) -> Ring:
        """The four corners, clockwise from the top left."""
        x0, y0, x1, y1 = self
        return x0, y0, x1, y0, x1, y1, x0, y1

    def holds(self, other: "Box", slack: float = SLACK) -> bool:
        """Whether `other` lies inside this box, give or take `slack` pixels."""
        x0, y0, x1, y1 = other
        return max(self.x0 - x0, self.y0 - y0, x1 - self.x1, y1 - self.y1) <= slack

    def clamp(self, points: Iterable[float]) -> Ring:
        """Moves each point to the nearest place in this box."""
        return tuple(min(max(value, self[i % 2]), self[i % 2 + 2]) for i, value in enumerate(points))

    def intersection(self, other: "Box") -> "Box":
        """The part that both boxes cover. If they do not meet, the result is `empty`."""
        x0, y0, x1, y1 = other
        return Box(max(self.x0, x0), max(self.y0, y0), min(self.x1, x1), min(self.y1, y1))


def points_of(ring: Ring) -> list[tuple[float, float]]:
    return list(zip(ring[::2], ring[1::2], strict=True))


def ring_of(points: Iterable[tuple[float, float]]) -> Ring:
    return tuple(value for point in points for value in point)


def signed_area(ring: Ring) -> float:
    """A ring's area, which is positive if it runs clockwise on the screen, where y points down."""
    return sum(ring[i - 2] * ring[i + 1] - ring[i] * ring[i - 1] for i in range(0, len(ring), 2)) / 2
