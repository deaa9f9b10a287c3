"""Makes one object of each group of detections.

A member is *whole* if its tile shows all that the group covers. The object is taken from the whole members
if there are any, and is otherwise the union of the pieces. It has the group's highest score.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import shapely

from cropctl.core.types import Array
from cropctl.labels.box import SLACK, Box, Ring
from cropctl.labels.model import UNLABELLED, Keypoint, Object
from cropctl.labels.oriented import four_corners
from cropctl.labels.polygons import Region, region_of, rings_of
from cropctl.labels.rle import Rle
from cropctl.merging.detections import Detections
from cropctl.merging.outlines import outline_of

_LEAST_WEIGHT = 1e-6  # a score may be 0
_WIDEST_GAP = 4  # pixels; masks are often predicted at a quarter of the tile's size


def fused(found: Detections, groups: Array) -> list[Object]:
    """Returns an object for each group, by falling score."""
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    starts = counts.cumsum() - counts
    by_score = np.lexsort((-found.scores, groups))
    boxes, bests = found.boxes[by_score], by_score[starts]
    unions = np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
    whole = ((unions[groups] - found.windows) * (-1, -1, 1, 1) <= SLACK).all(axis=1)

    weights = (whole * found.scores.clip(min=_LEAST_WEIGHT))[by_score, None]
    totals = np.add.reduceat(weights, starts)
    means = np.divide(np.add.reduceat(boxes * weights, starts), totals, out=unions, where=totals > 0).round(6)

    # In a group, the whole members come first, then the surer ones, and then those seen at a finer scale.
    by_trust = np.lexsort((found.pixels, -found.scores, ~whole, groups))
    merged = [found.objects[i] for i in bests.tolist()]
    for group in np.flatnonzero(counts > 1).tolist():
        chosen = by_trust[starts[group] : starts[group] + counts[group]].tolist()
        members = [found.objects[i] for i in chosen]
        obj = members[0]
        if not any(member.rings or member.rle for member in members):
            obj = obj._replace(box=Box(*means[group].tolist()), area=None)
        elif not whole[chosen[0]]:
            obj = _union(members, found.windows[chosen], Box(*means[group].tolist()))
        merged[group] = obj._replace(keypoints=_keypoints(members), extra=merged[group].extra, cut=False)
    return [merged[group] for group in found.best_first(bests).tolist()]


def _union(pieces: Sequence[Object], windows: Array, box: Box) -> Object:
    first = pieces[0]
    if all(piece.rle for piece in pieces):
        rle = Rle.union([piece.rle for piece in pieces if piece.rle])
        return first._replace(box=box, rle=rle, area=None)
    regions = [
        _to_the_seams(piece, Box(*window), box)
        for piece, window in zip(pieces, windows.tolist(), strict=True)
    ]
    region = shapely.union_all(regions)
    if all(piece.corners for piece in pieces):
        corners = _oriented_box(region, like=first.corners)
        return first._replace(box=Box.around([corners]), corners=corners, area=None)
    return first._replace(box=box, polygons=rings_of(region), corners=(), rle=None, area=region.area)


def _to_the_seams(piece: Object, window: Box, whole: Box) -> Region:
    """The piece's outline, stretched to the edges that cut it, so that it meets the next piece.

    A detector's outline runs through the centres of pixels, and so stops short of its tile's edge.
    """
    if not piece.polygons:
        return outline_of(piece)
    rings = [np.reshape(ring, (-1, 2)) for ring in piece.polygons]
    for side, (edge, end, far_end) in enumerate(zip(window, piece.extent, whole, strict=True)):
        outwards = 1 if side >= 2 else -1
        gap = (edge - end) * outwards
        if (far_end - edge) * outwards > SLACK and 0 < gap <= _WIDEST_GAP:
            for ring in rings:
                ring[abs(ring[:, side % 2] - end) <= SLACK, side % 2] = edge
    return region_of([tuple(ring.ravel().tolist()) for ring in rings])


def _oriented_box(region: Region, like: Ring) -> Ring:
    corners = shapely.get_coordinates(shapely.oriented_envelope(region))[:4]
    return four_corners(tuple(corners.round(6).ravel().tolist()), like)


def _keypoints(members: Sequence[Object]) -> tuple[Keypoint, ...]:
    """Each keypoint as the member that is surest of it has it."""
    if not any(member.keypoints for member in members):
        return ()
    seen = zip_longest(*(member.keypoints for member in members), fillvalue=UNLABELLED)
    return tuple(max(points, key=lambda point: point.visibility) for points in seen)
