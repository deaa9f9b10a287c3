"""Plain non-maximum suppression, class by class. It is blind to the tiles, and changes no detection."""

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.arrays import intersections, sides
from cropctl.labels.merge.detections import Detections, PairBudget, chunks, ratio
from cropctl.labels.model import Object
from cropctl.labels.polygons import meeting_pairs

DEFAULT_IOU = 0.5

# With no more pairs than this for each detection, it is quickest to compare them all.
_FEW_PAIRS_EACH = 8
_FEW_DETECTIONS = 32


def merge(detections: Detections, iou: float) -> list[Object]:
    suppression = _Suppression(detections, iou)
    kept = []
    for members in detections.by_class():
        kept.append(suppression.survivors(members[detections.best_first(members)]))
    survivors = np.concatenate(kept)
    return [detections.objects[i] for i in survivors[detections.best_first(survivors)].tolist()]


class _Suppression:
    """Suppresses among detections of one class. Its methods take and return them best first."""

    def __init__(self, detections: Detections, iou: float) -> None:
        self._detections = detections
        self._iou = iou
        self._budget = PairBudget(detections, "lower `iou` (--iou)")

    def survivors(self, ranked: Array) -> Array:
        """Returns the detections that no better survivor overlaps by more than the threshold."""
        pairs = self._few_pairs(ranked)
        if pairs is not None:
            return self._compare_all(ranked, *pairs)
        # In a pile, a few detections suppress the rest, and those need not be compared with each other.
        middle = len(ranked) // 2
        better = self.survivors(ranked[:middle])
        worse = self._not_suppressed_by(better, ranked[middle:])
        if not len(worse):
            return better
        return np.concatenate([better, self.survivors(worse)])

    def _few_pairs(self, ranked: Array) -> tuple[Array, Array] | None:
        """Returns the better and the worse rank of each pair whose boxes meet, or None if there are many."""
        boxes = self._detections.boxes[ranked]
        downwards = boxes[:, 1].argsort()  # neighbours then share a chunk, and their outlines are made once
        pairs = []
        count = 0
        for first, worse in meeting_pairs(boxes[downwards], boxes):
            better = downwards[first]
            once = better < worse
            pairs.append(np.stack([better[once], worse[once]]))
            count += int(np.count_nonzero(once))
            if len(ranked) > _FEW_DETECTIONS and count > _FEW_PAIRS_EACH * len(ranked):
                return None
        better, worse = np.hstack(pairs)
        return better, worse

    def _compare_all(self, ranked: Array, better: Array, worse: Array) -> Array:
        are_rivals = np.zeros(len(better), bool)
        for chunk in chunks(len(better)):
            are_rivals[chunk] = self._are_rivals(ranked[better[chunk]], ranked[worse[chunk]])
        better, worse = better[are_rivals], worse[are_rivals]
        order = better.argsort()
        is_kept = [True] * len(ranked)
        for winner, loser in zip(better[order].tolist(), worse[order].tolist(), strict=True):
            if is_kept[winner]:
                is_kept[loser] = False
        return ranked[is_kept]

    def _not_suppressed_by(self, better: Array, worse: Array) -> Array:
        boxes = self._detections.boxes
        better = better[boxes[better, 1].argsort()]  # as in `_few_pairs`
        is_kept = np.ones(len(worse), bool)
        for winners, losers in meeting_pairs(boxes[better], boxes[worse]):
            self._budget.count_boxes(len(winners))
            for chunk in chunks(len(winners)):
                is_open = is_kept[losers[chunk]]
                first, second = winners[chunk][is_open], losers[chunk][is_open]
                is_kept[second[self._are_rivals(better[first], worse[second])]] = False
        return worse[is_kept]

    def _are_rivals(self, first: Array, second: Array) -> Array:
        self._budget.count_outlines(first, second)
        return _ious(self._detections, first, second) > self._iou


def _ious(detections: Detections, first: Array, second: Array) -> Array:
    a, b = detections.boxes[first], detections.boxes[second]
    common = sides(intersections(a, b)).prod(axis=1)
    ious = ratio(common, sides(a).prod(axis=1) + sides(b).prod(axis=1) - common)
    outlined = detections.has_outline[first] & detections.has_outline[second]
    ious[outlined] = detections.outline_ious(first[outlined], second[outlined])
    return ious
