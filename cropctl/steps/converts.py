"""Changes of colour, range and dtype."""

from dataclasses import replace
from typing import Annotated

import numpy as np

from cropctl.core.models import Numbers, choice_of
from cropctl.errors import ParameterError
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.conversion import CHANNELS, Color, Conversion
from cropctl.steps.parameters import DTypeName


class Convert(Step):
    """Applies `color`, then `(x * scale - mean) / std` in float32, then `dtype`. Masks are left alone."""

    tag = "convert"
    example = "{color: rgb}"
    keeps_values = False

    color: Annotated[Color, choice_of(Color)] | None = None
    """Gray is `0.299 R + 0.587 G + 0.114 B`. Alpha is dropped, unless there is a `background`."""
    background: Numbers | None = None
    """The gray or `[r, g, b]` to lay transparent images on, in the image's own range."""
    scale: Numbers | None = None
    """One number, or one a channel. A ratio such as `1/255` will do."""
    mean: Numbers | None = None
    """One number, or one a channel."""
    std: Numbers | None = None
    """One number, or one a channel."""
    dtype: DTypeName | None = None
    """By default float32 after arithmetic. Integers are rounded and clipped; a narrower one needs `scale`."""

    def check(self) -> None:
        if self.background and not self.color:
            raise ParameterError("`background` needs a `color`; add `color: rgb`")
        if self.background and len(self.background) not in (1, 3):
            raise ParameterError(f"background {list(self.background)} must be one number or [r, g, b]")
        if self.std and 0 in self.std:
            raise ParameterError("std 0 would divide by zero; give the channels' standard deviations")
        if not self.settings():
            raise ParameterError("needs one of `color`, `scale`, `mean`, `std`, `dtype`")
        if self.color:
            replace(self._conversion, dtype=None).result(CHANNELS[self.color], np.dtype(np.uint8))

    @property
    def _conversion(self) -> Conversion:
        return Conversion(**dict(self))

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(self._conversion)
