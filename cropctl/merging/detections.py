"""The detections of one image as arrays, so that millions of them can be compared at once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.box import Box
from cropctl.labels.model import Object

CHUNK = 20_000  # shapely's geometries are large, so only this many are alive at a time


class Seen(NamedTuple):
    """What was found in one tile, in the pixels of its image."""

    objects: Sequence[Object]
    window: Box  # what the tile shows
    pixel: float  # the side of one of the tile's pixels


def score_of(obj: Object) -> float:
    """Labels that people drew have no score, and count as certain."""
    score: float = obj.extra.get("score", 1.0)
    return score


class Detections:
    """Every array has a row for each of `objects`. A box is x0, y0, x1, y1."""

    def __init__(self, tiles: Iterable[Seen]) -> None:
        seen = list(tiles)
        self.objects = objects = [obj for tile in seen for obj in tile.objects]
        self.tiles = np.repeat(np.arange(len(seen)), [len(tile.objects) for tile in seen])
        self.windows = _as_array(tile.window for tile in seen)[self.tiles]
        self.pixels = np.array([tile.pixel for tile in seen])[self.tiles]
        self.is_oriented = np.array([bool(obj.corners) for obj in objects], bool)
        self.has_outline = self.is_oriented | np.array([bool(o.polygons or o.rle) for o in objects], bool)
        self.boxes = _as_array(
            obj.extent if self.has_outline[i] else obj.box for i, obj in enumerate(objects)
        )
        self.scores = np.fromiter(map(score_of, objects), float)
        self._kinds = np.array([2 * obj.category + obj.crowd for obj in objects])

    def by_class(self) -> list[Array]:
        """The detections of each class, in their order."""
        return split_by(self._kinds)

    def best_first(self, chosen: Array) -> Array:
        """The order of these detections by falling score."""
        return np.lexsort((chosen, -self.scores[chosen]))


def _as_array(boxes: Iterable[Box]) -> Array:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def split_by(keys: Array) -> list[Array]:
    """The indices that have each key, in ascending order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def intersections(boxes: Array, others: Array) -> Array:
    """The part that each pair of boxes shares. Where they do not meet, its width or height is negative."""
    return np.hstack([np.maximum(boxes[:, :2], others[:, :2]), np.minimum(boxes[:, 2:], others[:, 2:])])


def sides(boxes: Array) -> Array:
    """The width and height of each box."""
    lengths: Array = boxes[:, 2:] - boxes[:, :2]
    return lengths


def ratio(parts: Array, wholes: Array) -> Array:
    """Divides, and gives 0 where there is nothing to divide by."""
    shares: Array = np.divide(parts, wholes, out=np.zeros_like(parts), where=wholes > 0)
    return shares
