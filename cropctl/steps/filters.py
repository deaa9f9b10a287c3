"""Dropping the samples that are too small, too long or too blurred."""

from collections.abc import Callable
from typing import NamedTuple

from cropctl.core.models import BadKey, Number, Positive
from cropctl.core.types import Array, Size
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput
from cropctl.steps.sharpness import sharpness


class _IsSharp(NamedTuple):
    least: float
    reason: str = "min_sharpness"

    def passes(self, read_rows: Callable[[slice], Array], size: Size) -> bool:
        return sharpness(read_rows, size) >= self.least


class SampleFilter(Step):
    """Drops the samples that fail a test, as they stand at this step. Receipts name each."""

    tag = "filter"
    example = "{min_size: 256, max_aspect: 3}"

    min_size: Positive | None = None
    """The least length of the shorter side. It is read from the header, so nothing is decoded for it."""
    max_aspect: Number | None = None
    """How many times as long as the shorter side the longer may be. It too is read from the header."""
    min_sharpness: Number | None = None
    """The least variance of the Laplacian of the gray image, in 0 to 255. `inspect --deep` shows a set's."""

    def check(self) -> None:
        if not self.settings():
            raise ParameterError("needs one of `min_size`, `max_aspect`, `min_sharpness`")
        if self.max_aspect is not None and self.max_aspect < 1:
            raise BadKey("max_aspect", "`max_aspect` is the longer side over the shorter, so give 1 or more")

    @property
    def drops(self) -> bool:
        return True

    def lower(self, sample: StepInput) -> list[Branch]:
        shorter, longer = sorted(sample.shape[:2])
        if self.min_size and shorter < self.min_size:
            return [Branch((), dropped="min_size")]
        if self.max_aspect and longer / shorter > self.max_aspect:
            return [Branch((), dropped="max_aspect")]
        return [Branch((), tests=(_IsSharp(self.min_sharpness),) if self.min_sharpness else ())]
