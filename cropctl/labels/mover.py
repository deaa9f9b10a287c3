"""Converts points, boxes, rings and masks from a source's pixels to those of its samples."""

from collections.abc import Sequence

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.labels.arrays import Rings
from cropctl.labels.box import Box, Ring
from cropctl.labels.model import Keypoint
from cropctl.labels.rle import Patch

_PLACES = 6  # results are rounded, so that 376.97 - 256 is written as 120.97


def window_of(placement: Placement) -> Box:
    """Returns what a sample shows of its source."""
    source_y, source_x = sorted(placement)
    y0, y1 = source_y.source_interval
    x0, x1 = source_x.source_interval
    return Box(round(x0, 9), round(y0, 9), round(x1, 9), round(y1, 9))


class Mover:
    """Moves geometry into several samples at once. `targets` gives the sample of each thing, by number."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        axes = np.array([(placement.x, placement.y) for placement in placements], float)
        # Each of these has a row for each sample, with a column for x and one for y.
        source_axes, self._offsets, self._scales, self._starts, self._stops = axes.transpose(2, 0, 1)
        self._is_transposed = source_axes[:, 0] < source_axes[:, 1]

    def points(self, points: Array, targets: Array) -> Array:
        """Moves rows of x and y. A point outside its sample goes to the nearest edge."""
        if self._is_transposed.any():
            points = np.where(self._is_transposed[targets, None], points[:, ::-1], points)
        moved = (points - self._offsets.take(targets, axis=0)) / self._scales.take(targets, axis=0)
        moved = np.maximum(moved, self._starts.take(targets, axis=0))
        moved = np.minimum(moved, self._stops.take(targets, axis=0))
        return np.asarray(moved.round(_PLACES) + 0.0)  # adding 0.0 clears a -0.0

    def boxes(self, boxes: Array, targets: Array) -> Array:
        corners = self.points(boxes.reshape(-1, 2), targets.repeat(2))
        first, second = corners[::2], corners[1::2]  # a flip makes them change places
        return np.concatenate([np.minimum(first, second), np.maximum(first, second)], axis=1)

    def rings(self, rings: Sequence[Ring], targets: Array) -> list[Ring]:
        if not rings:
            return []
        points, sizes = Rings.of(rings)
        return Rings(self.points(points, targets.repeat(sizes)), sizes).to_tuples()

    def keypoints(self, keypoints: Sequence[Keypoint], target: int) -> tuple[Keypoint, ...]:
        """Moves the keypoints of one object. Those that are unlabelled stay at 0, 0."""
        points = np.array([point[:2] for point in keypoints], float)
        moved = []
        for point, (x, y) in zip(keypoints, self.points(points, np.array([target])).tolist(), strict=True):
            moved.append(Keypoint(x, y, point.visibility) if point.visibility else point)
        return tuple(moved)


def moved_patch(patch: Patch, placement: Placement) -> Patch:
    """Resamples a mask. Each pixel of the sample takes the source pixel under its centre."""
    if placement.transposed:
        patch = Patch(patch.left, patch.top, patch.pixels.T)
    top, rows = _nearest_pixels(placement.y, patch.top, patch.pixels.shape[0])
    left, columns = _nearest_pixels(placement.x, patch.left, patch.pixels.shape[1])
    return Patch(top, left, patch.pixels[np.ix_(rows, columns)])


def _nearest_pixels(axis: AxisPlacement, first: int, length: int) -> tuple[int, Array]:
    """Returns the first sample pixel that reads a stretch of the source, and the index that each reads."""
    pixels = np.arange(round(axis.start), round(axis.stop))
    nudge = 1e-7  # a centre that falls on the line between two pixels reads the later one
    indices = np.floor(axis.offset + axis.scale * (pixels + 0.5) + nudge).astype(np.int64) - first
    inside = (indices >= 0) & (indices < length)
    first_pixel = int(pixels[inside][0]) if inside.any() else 0
    return first_pixel, indices[inside]
