"""Resizing."""

from fractions import Fraction
from typing import Annotated

from cropctl.core.models import Number, Positive, SizeValue, choice_of
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import Resample


class Resize(Step):
    """Resizes as Pillow does: half-pixel centres, antialiased when shrinking."""

    tag = "resize"
    example = "{size: 224}"

    size: SizeValue | None = None
    """The new size, whatever the aspect ratio."""
    shorter: Positive | None = None
    """The new length of the shorter side. The other keeps the ratio, to the nearest pixel."""
    longer: Positive | None = None
    """The new length of the longer side."""
    scale: Number | None = None
    """A factor for both sides."""
    filter: Annotated[Filter, choice_of(Filter)] = "bilinear"
    """Masks always take `nearest`."""

    def check(self) -> None:
        self.one_of("size", "shorter", "longer", "scale")
        if self.scale is not None and self.scale <= 0:
            raise ParameterError(f"scale {self.scale:g} must be above 0")

    def lower(self, sample: StepInput) -> list[Branch]:
        if self.size:
            return only(Resample(self.size, self.filter))
        sides = sample.shape[:2]
        if self.shorter:
            new, old = self.shorter, min(sides)
        elif self.longer:
            new, old = self.longer, max(sides)
        else:
            new, old = Fraction(str(self.scale)).as_integer_ratio()  # as typed, so that halves are exact
        height, width = (max((2 * side * new + old) // (2 * old), 1) for side in sides)
        return only(Resample((height, width), self.filter))
