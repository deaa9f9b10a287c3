"""The parts of one image that its samples show, which decide how small a piece of an object is kept."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array
from cropctl.labels.box import SLACK, Box
from cropctl.labels.cutting import Cutter

if TYPE_CHECKING:
    from cropctl.plan.samples import SamplePlan


class SampleWindows:
    """All the samples of one source, as boxes in its pixels. Nothing is computed until an object is cut."""

    def __init__(self, samples: Sequence["SamplePlan"], keeps_largest: bool = True) -> None:
        self._samples = samples
        self._keeps_largest = keeps_largest  # not if the user has said how much of an object must show

    @cached_attribute
    def _edges(self) -> Array:
        """Four rows: the left, top, right and bottom edge of each window."""
        windows = []
        for sample in self._samples:
            if not sample.dropped:
                y, x = sorted(sample.provenance.placement)
                (top, bottom), (left, right) = y.source_interval, x.source_interval
                windows.append((left, top, right, bottom))
        return np.array(windows, float).reshape(-1, 4).round(9).T.copy()

    @cached_attribute
    def _largest(self) -> tuple[float, float]:
        left, top, right, bottom = self._edges
        return float((right - left).max(initial=0)), float((bottom - top).max(initial=0))

    def least_share(self, cutter: Cutter, extent: Box, min_visible: float) -> float:
        """The share of an object that a sample must show to keep it: `min_visible`, or less.

        An object that cannot fit in a sample keeps every piece. Any other keeps its largest, unless the
        samples show too little of it even together, as when a crop has cut most of it away.
        """
        width, height = self._largest
        if extent.width > width + SLACK or extent.height > height + SLACK:
            return 0
        if not self._keeps_largest:
            return min_visible
        windows = self._meeting(extent)
        if not windows or any(window.holds(extent) for window in windows):
            return min_visible
        windows.sort(key=lambda window: window.intersection(extent).area, reverse=True)
        shares = []
        for window in windows:
            shares.append(_share(cutter, window))
            if shares[-1] >= min_visible:
                return min_visible
        # The sum counts overlaps twice, and the bounds include the gaps between windows.
        together = min(sum(shares), _share(cutter, Box.around(windows)))
        if together < min_visible:
            return min_visible
        return max(shares)

    def _meeting(self, extent: Box) -> list[Box]:
        left, top, right, bottom = self._edges
        meets = (left < extent.x1) & (right > extent.x0) & (top < extent.y1) & (bottom > extent.y0)
        return [Box(*edges) for edges in self._edges[:, meets].T.tolist()]


def _share(cutter: Cutter, window: Box) -> float:
    piece = cutter.cut(window)
    return piece.visible if piece else 0
