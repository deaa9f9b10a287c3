"""Padding."""

from cropctl.core.models import FillValue, SizeValue
from cropctl.errors import ParameterError
from cropctl.geometry.window import PadMode, Window
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import Move
from cropctl.steps.parameters import PadModeValue, Sides


def pad_window(n: int, before: int, after: int, mode: PadMode, least: int = 0) -> Window:
    if n + before + after < least:
        raise ParameterError(f"padding [{before}, {after}] leaves nothing of {n} pixels", "crop less")
    return Window(-before, n + before + after, 1, mode)


def problem_with_copies(mode: PadMode, has_labels: bool) -> str | None:
    """Labels cannot follow padding that repeats parts of the image."""
    if has_labels and mode in ("reflect", "symmetric", "wrap"):
        return f"`mode: {mode}` would show copies of objects with no labels; use `constant` or `edge`"
    return None


class Pad(Step):
    """Adds a border."""

    tag = "pad"
    example = "{multiple_of: 32, mode: reflect}"

    amount: Sides | None = None
    """Pixels on every side, or `[[top, bottom], [left, right]]`. A negative amount crops."""
    size: SizeValue | None = None
    """The size to pad to, with the image in the centre. A larger image is an error."""
    multiple_of: SizeValue | None = None
    """Pads the bottom and right until each side divides by this."""
    square: bool = False
    """Pads the shorter side, with the image in the centre."""
    mode: PadModeValue = "constant"
    """What the border shows, as in `numpy.pad`."""
    fill: FillValue | None = None
    """The value for `constant`, or one a channel. By default the image's NoData, or else 0."""

    def check(self) -> None:
        self.one_of("amount", "size", "multiple_of", "square")

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        return problem_with_copies(self.mode, labels)

    def lower(self, sample: StepInput) -> list[Branch]:
        height, width, _ = sample.shape
        if self.size and (height > self.size[0] or width > self.size[1]):
            raise ParameterError(
                f"{width}x{height} is larger than size {self.size[1]}x{self.size[0]}",
                "resize first, or use `central_crop`, which both crops and pads",
            )

        def window(axis: int, n: int) -> Window:
            if self.amount:
                return pad_window(n, *self.amount[axis], self.mode, least=1)
            if self.multiple_of:
                return pad_window(n, 0, -n % self.multiple_of[axis], self.mode)
            return Window.centred(n, self.size[axis] if self.size else max(height, width), self.mode)

        return only(Move((window(0, height), window(1, width)), self.fill))
