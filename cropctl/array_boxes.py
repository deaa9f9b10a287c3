"""Takes the boxes that are given to a `Pipeline` through its steps, by the rules that labels follow."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cropctl import labels
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.labels.box import Box
from cropctl.labels.sample_windows import SampleWindows
from cropctl.plan.samples import SamplePlan
from cropctl.steps.base import CropBox
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE


class GivenBoxes:
    def __init__(self, boxes: ArrayLike) -> None:
        try:
            corners = np.asarray(boxes).astype(np.float64)
        except (TypeError, ValueError):
            corners = np.zeros(1)
        corners = corners.reshape(-1, 4) if corners.size == 0 else corners
        if corners.shape[1:] != (4,) or not np.isfinite(corners).all():
            raise ParameterError("`boxes` must be N rows of four numbers: x0, y0, x1, y1 in pixels")
        if (backwards := np.flatnonzero((corners[:, 2:] < corners[:, :2]).any(axis=1))).size:
            raise ParameterError(
                f"box {backwards[0]} ends before it starts",
                "give x0, y0, x1, y1, and not a width and a height",
            )
        objects = tuple(labels.Object(0, Box(*row)) for row in corners.tolist())
        catalog = labels.Catalog("coco", (labels.Category("object", 1),))
        self._placer = labels.Placer(labels.Annotation(objects), catalog, DEFAULT_MIN_VISIBLE)
        self._windows: SampleWindows | None = None

    def set_samples(self, samples: Sequence[SamplePlan]) -> None:
        self._windows = SampleWindows(samples)

    def placed_in(self, sample: SamplePlan) -> tuple[Array, Array]:
        """The boxes that a sample shows enough of, in its pixels, and their rows."""
        placed = self._placer.place(sample.provenance.placement, sample.shape[:2], self._windows)
        boxes = np.array([own.box for own in placed.annotation.objects], np.float32).reshape(-1, 4)
        return boxes, np.array(placed.kept, np.int64)

    def chips(self, sample: SamplePlan) -> Sequence[CropBox]:
        """For `boxes: labels`."""
        placed = self._placer.place(sample.provenance.placement, sample.shape[:2])
        return [CropBox((o.box.y0, o.box.x0, o.box.y1, o.box.x1)) for o in placed.annotation.objects]
