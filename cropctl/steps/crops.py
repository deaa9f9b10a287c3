"""Crops that are placed by rule."""

from typing import Annotated, Any

from cropctl.core import values
from cropctl.core.limits import check_sample_count
from cropctl.core.models import (
    POSITIVE,
    WIDTH_BY_HEIGHT,
    FillValue,
    Positive,
    Share,
    SizeValue,
    Whole,
    Wholes,
    any_of,
    list_of,
    parsed_by,
)
from cropctl.core.seeded import draw
from cropctl.core.types import Size
from cropctl.errors import ParameterError
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, Step, StepInput, only
from cropctl.steps.operations import Move, PickChannels


def central_window(n: int, fraction: float) -> Window:
    if not 0 < fraction <= 1:
        raise ParameterError(f"fraction {fraction} must be above 0 and at most 1")
    start = int((n - n * fraction) / 2)  # float64: in float32, 25 at 0.6 would start at 4
    if n <= 2 * start:
        raise ParameterError(f"fraction {fraction} leaves nothing of {n} pixels", "raise it")
    return Window(start, n - 2 * start)


def crop_lengths(size: Any) -> int | tuple[int, ...]:
    if values.is_list(size):
        return values.several(size, lambda length: values.whole(length, 0))
    height, width = values.size(size)
    return (height, width) if isinstance(size, str) and not size.strip().isdigit() else height


Lengths = Annotated[
    int | tuple[int, ...], parsed_by(crop_lengths, any_of(POSITIVE, list_of(POSITIVE), WIDTH_BY_HEIGHT))
]


def crop_spans(
    rank: int, size: int | tuple[int, ...], offset: tuple[int, ...], axis: int
) -> dict[int, Window]:
    """The window of each axis that `crop` cuts, by axis."""
    if not -rank <= axis < rank:
        raise ParameterError(f"axis {axis} is not one of {rank} axes")
    if isinstance(size, int):
        size = (size, size) if axis == 0 and rank > 1 else (size,)
    axis %= rank
    if axis + len(size) > rank:
        raise ParameterError(
            f"size {list(size)} has too many numbers for the {rank - axis} axes from {axis} on"
        )
    if len(offset) not in (1, len(size)):
        raise ParameterError(
            f"offset {list(offset)} must be one number, or one for each of {len(size)} sizes"
        )
    if min(offset, default=0) < 0:
        raise ParameterError(f"offset {min(offset)} must be at least 0")
    return {axis + i: Window(offset[i % len(offset)], length) for i, length in enumerate(size)}


def check_inside(windows: dict[int, Window], shape: tuple[int, ...]) -> None:
    for axis, (start, length, *_) in windows.items():
        if start + length > shape[axis]:
            raise ParameterError(
                f"offset {start} plus size {length} is past the {shape[axis]} of axis {axis}",
                "crop less, or pad first",
            )


def trimmed_to_multiple(size: Size, multiple: Size) -> Move:
    """Takes the remainder from the bottom and the right."""
    if size[0] < multiple[0] or size[1] < multiple[1]:
        raise ParameterError(
            f"{size[1]}x{size[0]} is smaller than {multiple[1]}x{multiple[0]}, so nothing would be left",
            f"drop such images first, with `filter: {{min_size: {max(multiple)}}}`",
        )
    rows, columns = (Window(0, n - n % step) for n, step in zip(size, multiple, strict=True))
    return Move((rows, columns))


class CentralCrop(Step):
    """Keeps the middle of the image."""

    tag = "central_crop"
    example = "{fraction: 0.875}"

    fraction: Share | None = None
    """The share of each side to keep. The margin is `int((n - n * fraction) / 2)` on both sides."""
    size: SizeValue | None = None
    """The size to keep, instead. A smaller image is padded."""
    fill: FillValue | None = None
    """The padding's value, or one a channel. By default the image's NoData, or else 0."""

    def check(self) -> None:
        self.one_of("fraction", "size")
        if self.fraction == 0:
            raise ParameterError("fraction 0 must be above 0 and at most 1")

    def lower(self, sample: StepInput) -> list[Branch]:
        rows, columns = (
            Window.centred(n, self.size[axis]) if self.size else central_window(n, self.fraction or 0)
            for axis, n in enumerate(sample.shape[:2])
        )
        return only(Move((rows, columns), self.fill))


class Crop(Step):
    """Keeps a fixed part of the rows, columns or channels."""

    tag = "crop"
    example = "{size: [480, 640], offset: [0, 16]}"
    keeps_values = False

    size: Lengths | None = None
    """The length of each axis from `axis` on. With `axis: 0`, one number is a square."""
    offset: Wholes = (0,)
    """Where the part starts: one number, or one for each of those axes."""
    axis: Whole = 0
    """The first axis to crop: 0 height, 1 width, 2 or -1 channels."""
    multiple_of: SizeValue | None = None
    """Instead of all those: trims the bottom and the right, until the sides are multiples of this."""

    def check(self) -> None:
        self.one_of("size", "multiple_of")
        if self.size is None:
            if self.settings().keys() != {"multiple_of"}:
                raise ParameterError(
                    "`multiple_of` trims the bottom and right", "leave out `offset` and `axis`"
                )
        elif any(window.length == 0 for window in crop_spans(3, self.size, self.offset, self.axis).values()):
            raise ParameterError("size 0 leaves nothing", "raise it")

    def lower(self, sample: StepInput) -> list[Branch]:
        if self.size is None:
            return only(trimmed_to_multiple(sample.shape[:2], self.multiple_of or (1, 1)))
        windows = crop_spans(3, self.size, self.offset, self.axis)
        check_inside(windows, sample.shape)
        rows, columns = (windows.get(axis, Window(0, sample.shape[axis])) for axis in (0, 1))
        return only(Move((rows, columns)), *([PickChannels(windows[2])] if 2 in windows else []))


class RandomCrop(Step):
    """Takes crops at uniform origins, which depend only on `seed` and the sample's key."""

    tag = "random_crop"
    example = "{size: 224, count: 4}"

    size: SizeValue
    """The size of each crop. A smaller image is padded as `central_crop` pads it."""
    count: Positive = 1
    """How many crops to take."""
    fill: FillValue | None = None
    """The padding's value, as in `central_crop`."""

    def check(self) -> None:
        check_sample_count(self.count)

    @property
    def multiplies(self) -> bool:
        return True

    @property
    def depends_on_sample(self) -> bool:
        return True

    def lower(self, sample: StepInput) -> list[Branch]:
        def window(number: int, axis: int) -> Window:
            n, length = sample.shape[axis], self.size[axis]
            if length >= n:
                return Window.centred(n, length)
            drawn = draw("random_crop", sample.seed, f"{sample.key}\0{number}\0{axis}")
            return Window(drawn % (n - length + 1), length)

        return [Branch((Move((window(i, 0), window(i, 1)), self.fill),), f"_c{i}") for i in range(self.count)]
