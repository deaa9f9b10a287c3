"""Bounds the work of a merge, since n detections on one spot make about n²/2 pairs."""

import numpy as np

from cropctl.core.limits import most_box_pairs, most_outline_pairs
from cropctl.core.types import Array
from cropctl.merging.detections import Detections


class TooManyPairs(ValueError):
    """A merge past the limit. The caller adds where its detections come from."""


class PairBudget:
    """Counts the pairs that the merge of one image compares, and raises `TooManyPairs` past a limit."""

    def __init__(self, found: Detections, way_out: str) -> None:
        self._has_outline, self._way_out = found.has_outline, way_out
        self._detections = len(found.objects)
        self._box_pairs = 0
        self._outline_pairs = 0

    def count_boxes(self, pairs: int) -> None:
        self._box_pairs += pairs
        self._check(self._box_pairs, most_box_pairs(self._detections), "boxes")

    def count_outlines(self, first: Array, second: Array) -> None:
        """Counts those of the pairs in which both detections have an outline."""
        self._outline_pairs += int(np.count_nonzero(self._has_outline[first] & self._has_outline[second]))
        self._check(self._outline_pairs, most_outline_pairs(self._detections), "outlines")

    def _check(self, pairs: int, limit: int, shapes: str) -> None:
        if pairs > limit:
            raise TooManyPairs(
                f"{self._detections:,} detections make more than {limit:,} pairs of overlapping {shapes}, "
                f"the limit for their number; drop the doubtful ones with `min_score` (--min-score), "
                f"or {self._way_out}"
            )
