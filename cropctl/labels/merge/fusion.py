"""Makes one object of each group of detections.

A member is *whole* if its tile shows all that the group covers. The object is taken from the whole members
if there are any, and is otherwise the union of the pieces. It has the group's highest score.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import shapely

from cropctl.core.types import Array
from cropctl.labels.arrays import as_boxes
from cropctl.labels.box import SLACK, Box, Ring, four_corners
from cropctl.labels.merge.detections import Detections
from cropctl.labels.model import UNLABELLED, Keypoint, Object
from cropctl.labels.polygons import Region, outline_of, region_of, rings_of
from cropctl.labels.rle import Rle

_LEAST_WEIGHT = 1e-6  # a score may be 0
_WIDEST_GAP = 4  # pixels; masks are often predicted at a quarter of the tile's size
_OUTWARDS = (-1, -1, 1, 1)  # from a box's left, top, right and bottom edge


def fuse_groups(detections: Detections, groups: Array) -> list[Object]:
    """Returns an object for each group, by falling score."""
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    starts = counts.cumsum() - counts
    by_score = np.lexsort((-detections.scores, groups))
    best_members = by_score[starts]
    boxes = detections.boxes[by_score]
    unions = np.hstack([np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)])
    is_whole = ((unions[groups] - detections.windows) * _OUTWARDS <= SLACK).all(axis=1)

    # A group's box is the mean of its whole members by their scores, or else the union of its pieces.
    weights = (is_whole * detections.scores.clip(min=_LEAST_WEIGHT))[by_score, None]
    totals = np.add.reduceat(weights, starts)
    weighted_sums = np.add.reduceat(boxes * weights, starts)
    group_boxes = np.divide(weighted_sums, totals, out=unions, where=totals > 0).round(6)

    # In a group, the whole members come first, then the surer ones, and then those seen at a finer scale.
    by_trust = np.lexsort((detections.pixels, -detections.scores, ~is_whole, groups))
    trusted = by_trust[starts]
    has_outline = np.logical_or.reduceat(detections.has_outline[by_score], starts)

    objects = detections.objects
    merged = [objects[i] for i in best_members.tolist()]
    several = np.flatnonzero(counts > 1)
    columns = several, starts[several], counts[several], has_outline[several], is_whole[trusted[several]]
    in_order = by_trust.tolist()
    for box, group, start, count, is_outlined, has_whole in zip(
        as_boxes(group_boxes[several]), *(column.tolist() for column in columns), strict=True
    ):
        chosen = in_order[start : start + count]
        members = [objects[i] for i in chosen]
        obj = members[0]
        area = None
        if is_outlined:  # its box and its area are then those of the outline
            if not has_whole:
                obj = _union(members, detections.windows[chosen], box)
            box = obj.box
            area = obj.area
        # `_replace` would be plainer, but is slow for a million objects.
        merged[group] = Object(
            obj.category, box, obj.polygons, obj.corners, obj.rle, _keypoints(members), area,
            obj.crowd, obj.difficulty, False, merged[group].extra,
        )  # fmt: skip
    return [merged[group] for group in detections.best_first(best_members).tolist()]


def _union(pieces: Sequence[Object], windows: Array, box: Box) -> Object:
    first = pieces[0]
    masks = [piece.rle for piece in pieces if piece.rle]
    if len(masks) == len(pieces):
        return first._replace(box=box, rle=Rle.union(masks), area=None)
    regions = []
    for piece, window in zip(pieces, windows.tolist(), strict=True):
        regions.append(_stretched_to_seams(piece, Box(*window), box))
    region = shapely.union_all(regions)
    if all(piece.corners for piece in pieces):
        corners = _oriented_box(region, like=first.corners)
        return first._replace(box=Box.around([corners]), corners=corners, area=None)
    return first._replace(box=box, polygons=rings_of(region), corners=(), rle=None, area=region.area)


def _stretched_to_seams(piece: Object, window: Box, whole: Box) -> Region:
    """Returns the piece's outline, stretched to the edges that cut it, so that it meets the next piece.

    A detector's outline runs through the centres of pixels, and so stops short of its tile's edge.
    """
    if not piece.polygons:
        return outline_of(piece)
    rings = [np.reshape(ring, (-1, 2)) for ring in piece.polygons]
    extent = piece.extent
    for side, outwards in enumerate(_OUTWARDS):
        gap = (window[side] - extent[side]) * outwards
        goes_on_past_edge = (whole[side] - window[side]) * outwards > SLACK
        if goes_on_past_edge and 0 < gap <= _WIDEST_GAP:
            axis = side % 2
            for ring in rings:
                ring[abs(ring[:, axis] - extent[side]) <= SLACK, axis] = window[side]
    return region_of([tuple(ring.ravel().tolist()) for ring in rings])


def _oriented_box(region: Region, like: Ring) -> Ring:
    corners = shapely.get_coordinates(shapely.oriented_envelope(region))[:4]
    return four_corners(tuple(corners.round(6).ravel().tolist()), like)


def _keypoints(members: Sequence[Object]) -> tuple[Keypoint, ...]:
    """Takes each keypoint from the member that is surest of it."""
    all_keypoints = [member.keypoints for member in members]
    if not any(all_keypoints):
        return ()
    versions = zip_longest(*all_keypoints, fillvalue=UNLABELLED)
    return tuple(max(points, key=lambda point: point.visibility) for points in versions)
