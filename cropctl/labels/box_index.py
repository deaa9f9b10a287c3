"""Finds the boxes that meet a window without looking at them all."""

from collections.abc import Sequence

import numpy as np

from cropctl.labels.box import SLACK, Box


class BoxIndex:
    """Boxes sorted by their tops, so that a window need only try a band of them.

    A band reaches as far above the window as its tallest box could, so boxes are grouped by height: one
    large object must not widen the search for all the small ones.
    """

    def __init__(self, boxes: Sequence[Box]) -> None:
        table = np.array(boxes, float).reshape(-1, 4)
        heights = table[:, 3] - table[:, 1]
        ranks = np.log2(heights.clip(min=128)) // 3
        self._groups = []
        for rank in set(ranks.tolist()):
            members = np.flatnonzero(ranks == rank)
            members = members[table[members, 1].argsort()]
            self._groups.append((members, table[members].T.copy(), heights[members].max()))

    def meeting(self, window: Box) -> list[int]:
        """Their indices, in ascending order."""
        found: list[int] = []
        for members, edges, tallest in self._groups:
            band = slice(*edges[1].searchsorted((window.y0 - tallest, window.y1 - SLACK)))
            x0, _, x1, y1 = edges[:, band]
            meets = (x0 < window.x1 - SLACK) & (x1 > window.x0 + SLACK) & (y1 > window.y0 + SLACK)
            found += members[band][meets].tolist()
        return sorted(found)
