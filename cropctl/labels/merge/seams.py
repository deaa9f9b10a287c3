"""Decides which detections are one object, from where their tiles lie.

Two detections of one tile are two objects. Two of different tiles are compared only where both tiles could
see them: in the tiles' overlap, or along their seam if they have none. Pairs are then joined, best first,
into groups that have at most one detection from each tile, so pieces chain across any number of seams.
"""

from collections.abc import Iterator

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.arrays import intersections, sides
from cropctl.labels.box import SLACK, Box, BoxIndex
from cropctl.labels.merge.detections import Detections, PairBudget, chunks, ratio, split_by
from cropctl.labels.merge.fusion import fuse_groups
from cropctl.labels.model import Object
from cropctl.labels.polygons import meeting_pairs

DEFAULT_IOU = 0.3

# A detector stops a little short of the edge that cuts an object: by some pixels, and a share of its length.
_SHORT_BY_PIXELS = 0.5
_SHORT_BY_SHARE = 0.025
# An object is as high as its box only somewhere, perhaps outside the area that is compared. So where a box
# reaches beyond that area, what it has more than the other box counts against the pair only by this share.
_LOOSE = 0.5
# To keep four corners, a cut oriented box may give up most of its stretch of a seam. So one stretch that
# merely lies inside the other agrees by this much.
_INSIDE = 0.75
# Of pairs that agree about equally, the surer ones are joined first.
_SCORE_POWER = 0.25
_INDEX = np.int32  # halves the memory of the pairs


def merge(detections: Detections, iou: float) -> list[Object]:
    slack = _SHORT_BY_PIXELS * detections.pixels[:, None] + _SHORT_BY_SHARE * sides(detections.boxes)
    first, second = pairs_across_tiles(detections, reach=slack.max(axis=1))
    merits = np.empty(len(first))
    is_match = np.empty(len(first), bool)
    for chunk in chunks(len(first)):
        a, b = first[chunk], second[chunk]
        agreement = _agreement(detections, a, b, slack[a] + slack[b])
        sureness = (detections.scores[a] * detections.scores[b]).clip(min=1e-9) ** _SCORE_POWER
        merits[chunk] = agreement * sureness
        is_match[chunk] = agreement > iou
    first, second, merits = first[is_match], second[is_match], merits[is_match]
    order = np.argsort(-merits, kind="stable")
    return fuse_groups(detections, _groups(detections.tiles, first[order], second[order]))


def pairs_across_tiles(detections: Detections, reach: Array) -> tuple[Array, Array]:
    """Returns, once, each pair of one class and two tiles whose boxes meet if widened by their `reach`.

    The order of the pairs breaks the merge's ties. Raises `TooManyPairs` before any pair is compared.
    """
    budget = PairBudget(detections, "let the detector suppress its duplicates (NMS), or use `merge: nms`")
    widened = detections.boxes + np.multiply.outer(reach, [-1, -1, 1, 1])
    firsts = [np.empty(0, _INDEX)]
    seconds = [np.empty(0, _INDEX)]
    for members in detections.by_class():
        members = members[widened[members, 1].argsort(kind="stable")].astype(_INDEX)
        boxes = widened[members]
        batches = []
        for batch in _pairs_by_tile(boxes, detections.tiles[members]):
            budget.count_boxes(batch.shape[1])
            budget.count_outlines(*members[batch])
            batches.append(np.sort(batch, axis=0).astype(_INDEX))
        if batches:
            upper, lower = np.hstack(batches)
            order = np.lexsort((lower, upper))
            firsts.append(members[upper[order]])
            seconds.append(members[lower[order]])
    return np.concatenate(firsts), np.concatenate(seconds)


def _pairs_by_tile(boxes: Array, tiles: Array) -> Iterator[Array]:
    """Yields batches of pairs, as two rows of indices. The pairs within one tile are never even listed."""
    by_tile = split_by(tiles)
    if len(by_tile) == 1:
        return
    index = BoxIndex(boxes)
    for inside in by_tile:
        near = np.array(index.meeting(_span(boxes[inside])), np.intp)
        neighbours = near[tiles[near] > tiles[inside[0]]]
        if not len(neighbours):
            continue
        for first, second in meeting_pairs(boxes[inside], boxes[neighbours]):
            yield np.stack([inside[first], neighbours[second]])


def _span(boxes: Array) -> Box:
    """Returns a box around all these, with room for the boxes that only touch one."""
    margin = 2 * SLACK
    return Box(*(boxes[:, :2].min(axis=0) - margin), *(boxes[:, 2:].max(axis=0) + margin))


def _agreement(detections: Detections, first: Array, second: Array, slack: Array) -> Array:
    """Returns how well each pair fits together as one object, from 0 to 1."""
    shared = intersections(detections.windows[first], detections.windows[second])
    thin = sides(shared) < 2 * slack  # on each axis; the pieces may not even reach into so thin an overlap
    overlap = ~thin.any(axis=1)
    seam = thin[:, 0] != thin[:, 1]
    agreement = np.zeros(len(first))
    agreement[overlap] = _in_overlap(detections, first[overlap], second[overlap], shared[overlap])
    agreement[seam] = _along_seam(detections, first[seam], second[seam], thin[seam], slack[seam])
    return agreement


def _in_overlap(detections: Detections, first: Array, second: Array, shared: Array) -> Array:
    """Compares what each pair has in the `shared` part of its tiles: boxes axis by axis, outlines by IoU."""
    a, b = detections.boxes[first], detections.boxes[second]
    common = sides(intersections(a, b)).clip(min=0)
    union = common.copy()
    for box in (a, b):
        inside = sides(intersections(box, shared)).clip(min=0)
        union += (inside - common) * (_LOOSE + (1 - _LOOSE) * ratio(inside, sides(box))[:, ::-1])
    agreement: Array = ratio(common, union).prod(axis=1)
    outlined = detections.has_outline[first] & detections.has_outline[second] & (agreement > 0)
    agreement[outlined] = detections.outline_ious(first[outlined], second[outlined], shared[outlined])
    return agreement


def _along_seam(detections: Detections, first: Array, second: Array, across: Array, slack: Array) -> Array:
    """Compares the stretches of the seam that each pair touches. `across` marks the axis that crosses it."""
    a, b = detections.boxes[first], detections.boxes[second]
    common = intersections(a, b)
    gaps = -sides(common)[across].clip(max=0) / slack[across]
    outlined = detections.has_outline[first] & detections.has_outline[second] & (gaps < 1)

    # The gap is an inverted box. Turned round and widened, it takes a slice off the end of both outlines.
    depth = np.where(across, detections.pixels[first, None], 1e12)
    band_starts = np.minimum(common[:, :2], common[:, 2:]) - depth
    band_stops = np.maximum(common[:, :2], common[:, 2:]) + depth
    band = np.hstack([band_starts, band_stops])
    a[outlined] = detections.bounds_within(first[outlined], band[outlined])
    b[outlined] = detections.bounds_within(second[outlined], band[outlined])

    length = sides(intersections(a, b))[~across].clip(min=0)
    length_a, length_b = sides(a)[~across], sides(b)[~across]
    union = length + (length_a + length_b - 2 * length) * np.where(outlined, 1, _LOOSE)
    oriented = detections.is_oriented[first] & detections.is_oriented[second]
    inside = oriented * _INSIDE * ratio(length, np.minimum(length_a, length_b))
    agreement: Array = np.maximum(ratio(length, union), inside) * np.where(gaps < 1, 1 - gaps / 4, 0)
    return agreement


def _groups(tiles: Array, first: Array, second: Array) -> Array:
    """Joins the pairs in their order. Returns each detection's group, named by one of its members."""
    tile_of = tiles.tolist()
    group_of = list(range(len(tiles)))
    members: dict[int, dict[int, int]] = {}  # of each group of several, by their tiles
    for a, b in _one_by_one(first, second):
        a, b = group_of[a], group_of[b]
        members_a = members.get(a) or {tile_of[a]: a}
        members_b = members.get(b) or {tile_of[b]: b}
        if not members_a.keys().isdisjoint(members_b.keys()):
            continue
        if len(members_a) < len(members_b):  # the smaller group joins the larger
            a, b = b, a
            members_a, members_b = members_b, members_a
        members_a.update(members_b)
        members[a] = members_a
        members.pop(b, None)
        for member in members_b.values():
            group_of[member] = a
    return np.array(group_of)


def _one_by_one(first: Array, second: Array) -> Iterator[tuple[int, int]]:
    for chunk in chunks(len(first)):  # as Python's numbers, all the pairs would take much memory
        yield from zip(first[chunk].tolist(), second[chunk].tolist(), strict=True)
