"""The steps that move the whole image: pads, flips and rotations. Each lowers to one `Move`."""

from typing import Annotated, Any, Literal

from cropctl.core import values
from cropctl.core.models import FillValue, SizeValue, choice_of, parsed_by
from cropctl.core.types import Shape, Size, shown_size
from cropctl.errors import ParameterError
from cropctl.geometry.window import PadMode, Window
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import Move
from cropctl.steps.parameters import PadModeValue, Sides

FlipAxis = Literal["horizontal", "vertical", "depth"]

# EXIF's orientations number the eight ways to turn or mirror an image.
_ORIENTATION_OF_FLIP = {"horizontal": 2, "vertical": 4}
_ORIENTATION_OF_DEGREES = {0: 1, 90: 8, 180: 3, 270: 6}


def pad_window(side: int, before: int, after: int, mode: PadMode, min_length: int = 0) -> Window:
    """Returns the window that pads an axis of `side` pixels. A negative amount crops."""
    length = before + side + after
    if length < min_length:
        raise ParameterError(f"padding [{before}, {after}] leaves nothing of {side} pixels", "crop less")
    return Window(-before, length, 1, mode)


def problem_with_copies(mode: PadMode, has_labels: bool) -> str | None:
    """Returns why labels cannot follow padding in this mode, if the mode repeats parts of the image."""
    if has_labels and mode in ("reflect", "symmetric", "wrap"):
        return f"`mode: {mode}` would show copies of objects with no labels; use `constant` or `edge`"
    return None


class Pad(Step):
    """Adds a border."""

    tag = "pad"
    example = "{multiple_of: 32, mode: reflect}"
    keys_per_axis = ("amount", "size", "multiple_of")

    amount: Sides | None = None
    """Pixels on every side, or `[[top, bottom], [left, right]]`, which for a volume start with `[front,
    back]`. A negative amount crops."""
    size: SizeValue | None = None
    """The size to pad to, with the image in the centre. A larger image is an error."""
    multiple_of: SizeValue | None = None
    """Pads the bottom and right until each side divides by this."""
    square: bool = False
    """Pads the shorter side, with the image in the centre."""
    mode: PadModeValue = "constant"
    """What the border shows, as in `numpy.pad`."""
    fill: FillValue | None = None
    """The value for `constant`, or one a channel. By default NoData, a volume's lowest value, or 0."""

    def check(self) -> None:
        self.one_of("amount", "size", "multiple_of", "square")

    @property
    def is_only_for_flat_images(self) -> bool:
        return self.square

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        return problem_with_copies(self.mode, labels)

    def lower(self, sample: StepInput) -> list[Branch]:
        size = sample.size
        if self.size and any(side > length for side, length in zip(size, self.size, strict=True)):
            raise ParameterError(
                f"{shown_size(size)} is larger than size {shown_size(self.size)}",
                "resize first, or use `central_crop`, which both crops and pads",
            )
        windows = tuple(self._window(size, axis) for axis in range(len(size)))
        return only(Move(windows, self.fill))

    def _window(self, image_size: Size, axis: int) -> Window:
        side = image_size[axis]
        if self.amount:
            before, after = self.amount[axis]
            return pad_window(side, before, after, self.mode, min_length=1)
        if self.multiple_of:
            return pad_window(side, 0, -side % self.multiple_of[axis], self.mode)
        if self.size:
            return Window.centred(side, self.size[axis], self.mode)
        return Window.centred(side, max(image_size), self.mode)


def turn(shape: Shape, orientation: int) -> Move:
    """Returns the move that sets upright a picture with this EXIF orientation, or each slice of a volume."""
    *depth, height, width, _ = shape
    transposed = orientation > 4
    if transposed:
        height, width = width, height
    rows = Window.reversed(height) if orientation in (3, 4, 7, 8) else Window(0, height)
    columns = Window.reversed(width) if orientation in (2, 3, 6, 7) else Window(0, width)
    slices = [Window(0, length) for length in depth]
    return Move((*slices, rows, columns), transposed=transposed)


class Flip(Step):
    """Mirrors the image."""

    tag = "flip"
    example = "{axis: horizontal}"
    mirrors = True

    axis: Annotated[FlipAxis, choice_of(FlipAxis)]
    """`horizontal` swaps left and right, `vertical` top and bottom, and `depth` first and last slice."""

    @property
    def axes(self) -> int | None:
        return 3 if self.axis == "depth" else None

    def lower(self, sample: StepInput) -> list[Branch]:
        if self.axis == "depth":
            depth, height, width = sample.size
            return only(Move((Window.reversed(depth), Window(0, height), Window(0, width))))
        return only(turn(sample.shape, _ORIENTATION_OF_FLIP[self.axis]))


def _parse_degrees(value: Any) -> int:
    degrees = values.whole(value)
    if degrees % 90:
        raise ParameterError(f"{degrees} must be a multiple of 90")
    return degrees % 360


class Rotate(Step):
    """Turns the image, or each slice of a volume."""

    tag = "rotate"
    example = "{degrees: 90}"

    degrees: Annotated[int, parsed_by(_parse_degrees, {"type": "integer", "multipleOf": 90})]
    """A multiple of 90, counter-clockwise."""

    def lower(self, sample: StepInput) -> list[Branch]:
        return only(turn(sample.shape, _ORIENTATION_OF_DEGREES[self.degrees]))
