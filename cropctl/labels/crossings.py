"""Refuses outlines that cross too often to be repaired or cut.

Each crossing adds a piece to the result, and n points can cross about n²/2 times.
"""

from collections.abc import Sequence

import numpy as np

from cropctl.core.limits import most_crossings
from cropctl.core.types import Array
from cropctl.labels.box import Ring


class TooManyCrossings(ValueError):
    """An object past the limit. The caller adds the name of its file."""


def check_crossings(rings: Sequence[Ring]) -> None:
    """Raises `TooManyCrossings` if the rings of one object cross themselves or each other too often."""
    points = sum(map(len, rings)) // 2
    limit = most_crossings(points)
    if points * (points - 1) // 2 <= limit:
        return
    rings = [ring for ring in rings if len(ring) >= 6]
    if rings and count_crossings(rings, stop_after=limit) > limit:
        x, y = rings[0][:2]
        raise TooManyCrossings(
            f"the polygon of {points:,} points that starts at x={x:g}, y={y:g} crosses itself more than "
            f"{limit:,} times, the limit for its size; list its points in their order along the outline, "
            "or remove it"
        )


def count_crossings(rings: Sequence[Ring], stop_after: int) -> int:
    """Counts the pairs of edges that cross or touch, except neighbours in a ring.

    The count is complete only up to `stop_after`.
    """
    import shapely

    from cropctl.labels.box_pairs import meeting_pairs

    sizes = [len(ring) // 2 for ring in rings]
    owners = np.repeat(np.arange(len(rings)), sizes)
    points = np.concatenate(rings).reshape(-1, 2)
    outlines = np.asarray(shapely.linearrings(points, indices=owners))
    if shapely.is_simple(shapely.multilinestrings(outlines)):
        return 0
    starts, ends, following = _edges(points, owners)
    boxes = np.hstack([np.minimum(starts, ends), np.maximum(starts, ends)])
    count = 0
    for first, second in meeting_pairs(boxes, boxes):
        counted = (first < second) & (following[first] != second) & (following[second] != first)
        first, second = first[counted], second[counted]
        a, b, c, d = starts[first], ends[first], starts[second], ends[second]
        # In NumPy: a spiky outline has many pairs whose boxes meet, and shapely is slow to rule each out.
        count += int(np.count_nonzero(_straddles(a, b, c, d) & _straddles(c, d, a, b)))
        if count > stop_after:
            break
    return count


def _edges(points: Array, owners: Array) -> tuple[Array, Array, Array]:
    """Returns the start and end of each edge that has a length, and the index of the next in its ring."""
    has_length = (points != points[_following(owners)]).any(axis=1)
    starts = points[has_length]
    following = _following(owners[has_length])
    return starts, starts[following], following


def _following(owners: Array) -> Array:
    """The index of the next point in each point's ring. `owners` are the points' rings, in order."""
    _, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
    following = np.arange(1, len(owners) + 1)
    following[firsts + sizes - 1] = firsts
    return following


@np.errstate(over="ignore", invalid="ignore")  # a damaged file may hold any number
def _straddles(start: Array, end: Array, a: Array, b: Array) -> Array:
    """True unless `a` and `b` lie on the same side of the line through an edge."""
    dx, dy = (end - start).T
    side_of_a = dx * (a[:, 1] - start[:, 1]) - dy * (a[:, 0] - start[:, 0])
    side_of_b = dx * (b[:, 1] - start[:, 1]) - dy * (b[:, 0] - start[:, 0])
    straddles: Array = np.sign(side_of_a) * np.sign(side_of_b) <= 0
    return straddles
