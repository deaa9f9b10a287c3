"""Moves coordinates and masks from a source image's pixels to a sample's."""

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.labels.box import Box, Ring
from cropctl.labels.model import Keypoint
from cropctl.labels.rle import Patch

_GRID = 1e6  # results are rounded to a millionth of a pixel, so that 376.97 - 256 is written as 120.97


class Mover:
    """Converts points, boxes, rings and masks to the pixels of one sample of the given size."""

    def __init__(self, placement: Placement, size: Size) -> None:
        self.placement, self.size = placement, size
        y, x = placement
        (y0, y1), (x0, x1) = (a.source_interval for a in ((x, y) if placement.transposed else (y, x)))
        self.window = Box(*(round(edge, 9) for edge in (x0, y0, x1, y1)))  # what it shows of the source
        self.area_scale = 1 / abs(y.scale * x.scale)
        self._offset, self._scale, self._start, self._stop = np.array([x[1:], y[1:]]).T

    def point(self, x: float, y: float) -> tuple[float, float]:
        if self.placement.transposed:
            x, y = y, x
        return _along(self.placement.x, x), _along(self.placement.y, y)

    def box(self, box: Box) -> Box:
        (xa, ya), (xb, yb) = self.point(box.x0, box.y0), self.point(box.x1, box.y1)
        return Box(min(xa, xb), min(ya, yb), max(xa, xb), max(ya, yb))

    def keypoint(self, point: Keypoint) -> Keypoint:
        return Keypoint(*self.point(point.x, point.y), point.visibility) if point.visibility else point

    def ring(self, ring: Ring) -> Ring:
        points = np.array(ring).reshape(-1, 2)[:, :: -1 if self.placement.transposed else 1]
        moved = np.minimum(np.maximum((points - self._offset) / self._scale, self._start), self._stop)
        return tuple((np.rint(moved * _GRID) / _GRID + 0.0).ravel().tolist())  # adding 0.0 clears a -0.0

    def patch(self, patch: Patch) -> Patch:
        """Resamples a mask. Each pixel of the sample takes the source pixel under its centre."""
        if self.placement.transposed:
            patch = Patch(patch.left, patch.top, patch.pixels.T)
        top, rows = _nearest(self.placement.y, patch.top, patch.pixels.shape[0])
        left, columns = _nearest(self.placement.x, patch.left, patch.pixels.shape[1])
        return Patch(top, left, patch.pixels[np.ix_(rows, columns)])


def _along(axis: AxisPlacement, source: float) -> float:
    _, offset, scale, start, stop = axis
    return round(min(max((source - offset) / scale, start), stop) * _GRID) / _GRID


def _nearest(axis: AxisPlacement, first: int, length: int) -> tuple[int, Array]:
    """For a stretch of the source, the first sample pixel that reads it, and the index that each reads."""
    real = np.arange(round(axis.start), round(axis.stop))
    nudge = 1e-7  # a centre that falls on the line between two pixels reads the later one
    read = np.floor(axis.offset + axis.scale * (real + 0.5) + nudge).astype(np.int64) - first
    inside = (read >= 0) & (read < length)
    return int(real[inside][0]) if inside.any() else 0, read[inside]
