"""Finds the boxes that meet a window without looking at them all."""

from collections.abc import Sequence

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.box import SLACK, Box

_FEW = 32  # up to so many, a loop is quicker than NumPy's calls


class BoxIndex:
    """An index of boxes. They are sorted by their tops, so that a window need only try a band of them.

    A band reaches as far above the window as its tallest box could, so boxes are grouped by height: one large
    object must not widen the search for all the small ones. Each index serves one image, and shapely's
    STRtree loses more time in building than it wins in queries.
    """

    def __init__(self, boxes: Sequence[Box] | Array) -> None:
        self._few = list(map(Box._make, boxes)) if len(boxes) <= _FEW else []
        self._groups: list[tuple[Array, Array, float]] = []
        if self._few:
            return
        table = np.array(boxes, float).reshape(-1, 4)
        heights = table[:, 3] - table[:, 1]
        ranks = np.log2(heights.clip(min=128)) // 3
        for rank in set(ranks.tolist()):
            members = np.flatnonzero(ranks == rank)
            members = members[table[members, 1].argsort()]
            self._groups.append((members, table[members].T.copy(), heights[members].max()))

    def meeting(self, window: Box) -> list[int]:
        """The indices of the boxes that overlap the window, in ascending order."""
        left, top, right, bottom = window.x0 + SLACK, window.y0 + SLACK, window.x1 - SLACK, window.y1 - SLACK
        found = [
            i
            for i, b in enumerate(self._few)
            if b.x0 < right and b.x1 > left and b.y0 < bottom and b.y1 > top
        ]
        for members, edges, tallest in self._groups:
            band = slice(*edges[1].searchsorted((window.y0 - tallest, bottom)))
            x0, _, x1, y1 = edges[:, band]
            meets = (x0 < right) & (x1 > left) & (y1 > top)
            found += members[band][meets].tolist()
        return sorted(found)
