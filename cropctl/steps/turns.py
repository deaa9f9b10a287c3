"""Flips, rotations and EXIF orientation: together, the eight ways to turn or mirror a picture."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from cropctl.core import values
from cropctl.core.models import choice_of, parsed_by
from cropctl.errors import ParameterError
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import Move

FlipAxis = Literal["horizontal", "vertical"]


def turn(size: Sequence[int], orientation: int) -> Move:
    """The move that sets upright a picture with this EXIF orientation."""
    transposed = orientation > 4
    height, width = (size[1], size[0]) if transposed else (size[0], size[1])
    rows = Window.reversed(height) if orientation in (3, 4, 7, 8) else Window(0, height)
    columns = Window.reversed(width) if orientation in (2, 3, 6, 7) else Window(0, width)
    return Move((rows, columns), transposed=transposed)


def _quarter_turns(value: Any) -> int:
    degrees = values.whole(value)
    if degrees % 90:
        raise ParameterError(f"{degrees} must be a multiple of 90")
    return degrees % 360


class Flip(Step):
    """Mirrors the image."""

    tag = "flip"
    example = "{axis: horizontal}"

    axis: Annotated[FlipAxis, choice_of(FlipAxis)]
    """`horizontal` swaps left and right; `vertical` swaps top and bottom."""

    @property
    def mirrors(self) -> bool:
        return True

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(turn(sample.shape, 2 if self.axis == "horizontal" else 4))


class Rotate(Step):
    """Turns the image."""

    tag = "rotate"
    example = "{degrees: 90}"

    degrees: Annotated[int, parsed_by(_quarter_turns, {"type": "integer", "multipleOf": 90})]
    """A multiple of 90, counter-clockwise."""

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(turn(sample.shape, {0: 1, 90: 8, 180: 3, 270: 6}[self.degrees]))
