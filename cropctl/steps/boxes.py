"""Crops that are given as boxes."""

import math
import os
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from cropctl.core import values
from cropctl.core.limits import MAX_SIDE
from cropctl.core.models import NUMBER, FillValue, SizeValue, any_of, list_of, parsed_by
from cropctl.core.types import DType
from cropctl.errors import ParameterError
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, CropBox, Step, StepInput
from cropctl.steps.operations import Move, Operation, Resample, Widen
from cropctl.steps.parameters import Amount, DTypeName

Corners = tuple[float, float, float, float]
_FARTHEST_BOX = 10  # a box may reach past its image, but a number beyond this is in pixels


def box_list(boxes: Any) -> tuple[Corners, ...]:
    if not values.is_list(boxes) or not all(values.is_list(box) and len(box) == 4 for box in boxes):
        raise ParameterError("must be a list of [y0, x0, y1, x1], such as [[0, 0, 0.5, 0.5]]")
    return tuple((y0, x0, y1, x1) for y0, x0, y1, x1 in (map(values.finite, box) for box in boxes))


def box_windows(corners: Corners, size: Sequence[int]) -> tuple[Window, Window]:
    """The pixels of a normalised box. Both ends are included, and an end before its start flips."""
    # float32 throughout: at .5 ties float64 picks the other pixel
    with np.errstate(over="ignore", invalid="ignore"):
        last = np.array([size[0] - 1, size[1] - 1] * 2, np.float32)
        pixels = np.floor(np.array(corners, np.float32) * last + np.float32(0.5))
    if not (np.abs(pixels) <= MAX_SIDE).all():
        raise ParameterError(
            f"box {list(corners)} lies far outside", "coordinates run from 0 to 1, not in pixels"
        )
    y0, x0, y1, x1 = map(int, pixels)
    rows, columns = (Window(a, abs(b - a) + 1, 1 if b >= a else -1) for a, b in ((y0, y1), (x0, x1)))
    return rows, columns


def check_widening(old: DType, new: DType) -> None:
    if not (np.can_cast(old, new) or new == np.float32):
        raise ParameterError(
            f"dtype {new} cannot hold {old}", "use float32, or a `convert` step with `scale`"
        )


def _boxes_or_their_source(value: Any) -> tuple[Corners, ...] | str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if not (boxes := box_list(value)):
        raise ParameterError("is empty", "give at least one [y0, x0, y1, x1]")
    return boxes


class BoxCrop(Step):
    """Makes one sample for each box. A box may reach past the image, and its ends may be swapped to flip."""

    tag = "box_crop"
    example = "{boxes: [[0, 0, 0.5, 0.5]]}"

    boxes: Annotated[
        tuple[Corners, ...] | str,
        parsed_by(_boxes_or_their_source, any_of(list_of(list_of(NUMBER, 4)), {"type": "string"})),
    ]
    """A list of `[y0, x0, y1, x1]` from 0 to 1, a CSV file of them, or `labels` for each labelled object."""
    fill: FillValue | None = None
    """The value past the image's edge, or one a channel. By default the image's NoData, or else 0."""
    size: SizeValue | None = None
    """Resizes each crop to this size, as `resize` does."""
    dtype: DTypeName | None = None
    """Converts in the same pass, to `float32` or any dtype that holds the image's."""
    margin: Amount = 0
    """Pixels, or a percentage of the box, added on every side."""

    @property
    def multiplies(self) -> bool:
        return True

    @property
    def depends_on_sample(self) -> bool:
        return isinstance(self.boxes, str)

    @property
    def gives_mixed_shapes(self) -> bool:
        return not self.size

    @property
    def box_source(self) -> str | None:
        return self.boxes if isinstance(self.boxes, str) else None

    def paths(self) -> dict[str, str]:
        return {"boxes": self.box_source} if self.box_source and self.box_source != "labels" else {}

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        if isinstance(self.boxes, str):
            taken = any(step.box_source for step in earlier)
            return "only one step can take its boxes from a file or from labels" if taken else None
        for box in self.boxes:
            if max(map(abs, box)) > _FARTHEST_BOX:
                return f"the box {list(box)} looks like pixels; give fractions of the image, 0 to 1"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        boxes = sample.boxes() if isinstance(self.boxes, str) else [CropBox(box) for box in self.boxes]
        branches = []
        for number, box in enumerate(boxes):
            operations: list[Operation] = [Widen(self.dtype)] if self.dtype else []
            operations.append(Move(self._windows(box.corners, sample.shape), self.fill))
            if self.size:
                operations.append(Resample(self.size, "bilinear"))
            branches.append(Branch(tuple(operations), f"_c{number}", box.class_id))
        return branches

    def _windows(self, corners: Corners, size: Sequence[int]) -> tuple[Window, Window]:
        if self.boxes == "labels":
            y0, x0, y1, x1 = corners
            return self._around(y0, y1), self._around(x0, x1)
        rows, columns = map(self._widened, box_windows(corners, size))
        return rows, columns

    def _around(self, low: float, high: float) -> Window:
        margin = float(values.in_pixels(self.margin, high - low))
        # Rounded first: a normalised 0.1 of 100 pixels comes back as 10.000000000000002.
        start, stop = math.floor(round(low - margin, 6)), math.ceil(round(high + margin, 6))
        return Window(start, max(stop - start, 1))

    def _widened(self, window: Window) -> Window:
        margin = math.ceil(values.in_pixels(self.margin, window.length))
        return Window(window.start - margin * window.step, window.length + 2 * margin, window.step)
