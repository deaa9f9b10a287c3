"""Geometry of oriented boxes, which must keep four corners although a cut leaves three to eight."""

from collections.abc import Sequence
from itertools import combinations
from math import cos, dist, sin

import numpy as np

from cropctl.labels.box import Box, Ring, points_of, ring_of, signed_area


def four_corners(convex: Ring, like: Ring) -> Ring:
    """Fits four corners to a convex ring as closely as possible, within the ring's bounds.

    They run in the direction of `like` and start nearest to its first corner, which in DOTA marks the
    object's front.
    """
    points = points_of(convex)
    if len(points) == 3:
        i = max(range(3), key=lambda i: dist(points[i - 1], points[i]))
        (xa, ya), (xb, yb) = points[i - 1], points[i]
        points.insert(i, ((xa + xb) / 2, (ya + yb) / 2))
    inner = max(map(ring_of, combinations(points, 4)), key=lambda ring: abs(signed_area(ring)))
    outer, area = Box.around([convex]), abs(signed_area(convex))
    best = inner if abs(signed_area(inner)) / area >= area / outer.area else outer.corners
    return _ordered(best, like)


def fitted_corners(rings: Sequence[Ring], sample: Box) -> Ring:
    """The corners of the smallest rectangle around the rings, cut to the sample like any oriented box."""
    import shapely

    from cropctl.labels.polygons import clip, hull, rings_of

    rectangle = shapely.LineString(np.concatenate(rings).reshape(-1, 2)).oriented_envelope
    if not (outlines := rings_of(rectangle)):  # a resize can shrink an outline to nothing
        return Box.around(rings).corners
    corners = _ordered(outlines[0], like=rings[0])
    if sample.holds(Box.around([corners])):
        return sample.clamp(corners)
    return sample.clamp(four_corners(hull(rings_of(clip(rectangle, sample))), like=corners))


def _ordered(ring: Ring, like: Ring) -> Ring:
    corners = points_of(ring)
    if (signed_area(ring) < 0) != (signed_area(like) < 0):
        corners.reverse()
    first = min(range(4), key=lambda i: dist(corners[i], like[:2]))
    return ring_of(corners[first:] + corners[:first])


def rotated(box: Box, radians: float) -> Ring:
    """The corners of a box that is turned clockwise about its centre, as CVAT and roLabelImg turn it."""
    x, y, c, s = (box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2, cos(radians), sin(radians)
    offsets = [(px - x, py - y) for px, py in points_of(box.corners)]
    return ring_of((round(x + c * dx - s * dy, 6), round(y + s * dx + c * dy, 6)) for dx, dy in offsets)


def unmirror(corners: Ring) -> Ring:
    """Reorders mirrored corners, so that they run in their old direction and the same edge is first."""
    a, b, c, d = points_of(corners)
    return *b, *a, *d, *c
