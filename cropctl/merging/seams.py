"""Decides which detections are one object, from where their tiles lie.

Two detections of one tile are two objects. Two of different tiles are compared only where both tiles could
see them: in the tiles' overlap, or along their seam if they have none. Pairs are then joined, best first,
into groups that have at most one detection from each tile, so pieces chain across any number of seams.
"""

from collections.abc import Iterator

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.model import Object
from cropctl.merging.detections import Detections, chunks, intersections, ratio, sides
from cropctl.merging.fusing import fused
from cropctl.merging.neighbours import pairs_across_tiles
from cropctl.merging.outlines import bounds_within, outline_ious

DEFAULT_IOU = 0.3

# A detector stops a little short of the edge that cuts an object: by some pixels, and a share of its length.
_SHORT_BY_PIXELS, _SHORT_BY_SHARE = 0.5, 0.025
# An object is as high as its box only somewhere, perhaps outside the area that is compared. So where a box
# reaches beyond that area, what it has more than the other box counts against the pair only by this share.
_LOOSE = 0.5
# To keep four corners, a cut oriented box may give up most of its stretch of a seam. So one stretch that
# merely lies inside the other agrees by this much.
_INSIDE = 0.75
# Of pairs that agree about equally, the surer ones are joined first.
_SCORE_POWER = 0.25


def merge(found: Detections, iou: float) -> list[Object]:
    slack = _SHORT_BY_PIXELS * found.pixels[:, None] + _SHORT_BY_SHARE * sides(found.boxes)
    first, second = pairs_across_tiles(found, reach=slack.max(axis=1))
    merits = np.empty(len(first))
    is_match = np.empty(len(first), bool)
    for chunk in chunks(len(first)):
        a, b = first[chunk], second[chunk]
        agreement = _agreement(found, a, b, slack[a] + slack[b])
        sureness = (found.scores[a] * found.scores[b]).clip(min=1e-9) ** _SCORE_POWER
        merits[chunk] = agreement * sureness
        is_match[chunk] = agreement > iou
    first, second, merits = first[is_match], second[is_match], merits[is_match]
    order = np.argsort(-merits, kind="stable")
    return fused(found, _groups(found.tiles, first[order], second[order]))


def _agreement(found: Detections, first: Array, second: Array, slack: Array) -> Array:
    """How well each pair fits together as one object, from 0 to 1."""
    shared = intersections(found.windows[first], found.windows[second])
    thin = sides(shared) < 2 * slack  # on each axis; the pieces may not even reach into so thin an overlap
    agreement = np.zeros(len(first))
    overlap, seam = ~thin.any(axis=1), thin[:, 0] != thin[:, 1]
    agreement[overlap] = _in_overlap(found, first[overlap], second[overlap], shared[overlap])
    agreement[seam] = _along_seam(found, first[seam], second[seam], thin[seam], slack[seam])
    return agreement


def _in_overlap(found: Detections, first: Array, second: Array, shared: Array) -> Array:
    """Compares what each pair has in the `shared` part of its tiles: boxes axis by axis, outlines by IoU."""
    a, b = found.boxes[first], found.boxes[second]
    common = sides(intersections(a, b)).clip(min=0)
    union = common.copy()
    for box in (a, b):
        inside = sides(intersections(box, shared)).clip(min=0)
        union += (inside - common) * (_LOOSE + (1 - _LOOSE) * ratio(inside, sides(box))[:, ::-1])
    agreement: Array = ratio(common, union).prod(axis=1)
    outlined = found.has_outline[first] & found.has_outline[second] & (agreement > 0)
    agreement[outlined] = outline_ious(found, first[outlined], second[outlined], shared[outlined])
    return agreement


def _along_seam(found: Detections, first: Array, second: Array, across: Array, slack: Array) -> Array:
    """Compares the stretches of the seam that each pair touches. `across` marks the axis that crosses it."""
    a, b = found.boxes[first], found.boxes[second]
    common = intersections(a, b)
    gaps = -sides(common)[across].clip(max=0) / slack[across]
    outlined = found.has_outline[first] & found.has_outline[second] & (gaps < 1)
    # The gap is an inverted box. Turned round and widened, it takes a slice off the end of both outlines.
    depth = np.where(across, found.pixels[first, None], 1e12)
    band = np.hstack(
        [np.minimum(common[:, :2], common[:, 2:]) - depth, np.maximum(common[:, :2], common[:, 2:]) + depth]
    )
    for boxes, chosen in ((a, first), (b, second)):
        boxes[outlined] = bounds_within(found, chosen[outlined], band[outlined])
    length, length_a, length_b = (sides(boxes)[~across] for boxes in (intersections(a, b), a, b))
    length = length.clip(min=0)
    union = length + (length_a + length_b - 2 * length) * np.where(outlined, 1, _LOOSE)
    oriented = found.is_oriented[first] & found.is_oriented[second]
    inside = oriented * _INSIDE * ratio(length, np.minimum(length_a, length_b))
    agreement: Array = np.maximum(ratio(length, union), inside) * np.where(gaps < 1, 1 - gaps / 4, 0)
    return agreement


def _groups(tiles: Array, first: Array, second: Array) -> Array:
    """Joins the pairs in their order. Returns each detection's group, named by one of its members."""
    tile_of, group_of = tiles.tolist(), list(range(len(tiles)))
    members: dict[int, dict[int, int]] = {}  # of each group of several, by their tiles
    for a, b in _one_by_one(first, second):
        a, b = group_of[a], group_of[b]
        of_a, of_b = members.get(a) or {tile_of[a]: a}, members.get(b) or {tile_of[b]: b}
        if of_a.keys().isdisjoint(of_b.keys()):
            if len(of_a) < len(of_b):
                a, b, of_a, of_b = b, a, of_b, of_a
            of_a.update(of_b)
            members[a] = of_a
            members.pop(b, None)
            for member in of_b.values():
                group_of[member] = a
    return np.array(group_of)


def _one_by_one(first: Array, second: Array) -> Iterator[tuple[int, int]]:
    for chunk in chunks(len(first)):  # as Python's numbers, all the pairs would take much memory
        yield from zip(first[chunk].tolist(), second[chunk].tolist(), strict=True)
