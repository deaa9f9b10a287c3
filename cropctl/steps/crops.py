"""The steps that crop: at the centre, at a fixed place, at random, and around boxes.

The functions that work out their windows also serve the array functions.
"""

import math
import os
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np

from cropctl.core import values
from cropctl.core.limits import MAX_SIDE, check_sample_count
from cropctl.core.models import (
    NUMBER,
    POSITIVE,
    WIDTH_BY_HEIGHT,
    WIDTH_BY_HEIGHT_BY_DEPTH,
    FillValue,
    FlatSizeValue,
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
from cropctl.core.types import DType, Size, shown_size
from cropctl.errors import ParameterError
from cropctl.geometry.window import Window
from cropctl.steps.base import Branch, CropBox, Step, StepInput, only
from cropctl.steps.operations import Move, Operation, PickChannels, Resample, Widen
from cropctl.steps.parameters import Amount, DTypeName

Corners = tuple[float, float, float, float]  # y0, x0, y1, x1

_FARTHEST_COORDINATE = 10  # a box may reach past its image, but a number beyond this is in pixels


def central_window(side: int, fraction: float) -> Window:
    """Returns the middle `fraction` of an axis of `side` pixels."""
    if not 0 < fraction <= 1:
        raise ParameterError(f"fraction {fraction} must be above 0 and at most 1")
    margin = int((side - side * fraction) / 2)  # float64: in float32, 25 at 0.6 would start at 4
    if side <= 2 * margin:
        raise ParameterError(f"fraction {fraction} leaves nothing of {side} pixels", "raise it")
    return Window(margin, side - 2 * margin)


class CentralCrop(Step):
    """Keeps the middle of the image."""

    tag = "central_crop"
    example = "{fraction: 0.875}"
    keys_per_axis = ("size",)

    fraction: Share | None = None
    """The share of each side to keep. The margin is `int((n - n * fraction) / 2)` on both sides."""
    size: SizeValue | None = None
    """The size to keep, instead. A smaller image is padded."""
    fill: FillValue | None = None
    """The padding's value, or one a channel. By default NoData, a volume's lowest value, or 0."""

    def check(self) -> None:
        self.one_of("fraction", "size")
        if self.fraction == 0:
            raise ParameterError("fraction 0 must be above 0 and at most 1")

    def lower(self, sample: StepInput) -> list[Branch]:
        if self.size:
            windows = tuple(map(Window.centred, sample.size, self.size))
        else:
            assert self.fraction is not None
            windows = tuple(central_window(side, self.fraction) for side in sample.size)
        return only(Move(windows, self.fill))


def parse_crop_size(size: Any) -> int | tuple[int, ...] | str:
    """Parses the `size` of `crop`: a list of lengths, `WIDTHxHEIGHT`, or one number, which stays a number.

    `WIDTHxHEIGHTxDEPTH` stays text, since a list of three may also end in the channels of a flat image.
    """
    if values.is_list(size):
        return values.several(size, lambda length: values.whole(length, 0))
    sides = values.size(size)
    if isinstance(sides, values.SameOnEachAxis):
        return int(sides[0])
    return shown_size(sides) if len(sides) == 3 else sides


def crop_lengths(size: int | tuple[int, ...] | str) -> int | tuple[int, ...]:
    """Returns what `parse_crop_size` gave, in numbers."""
    return values.size(size) if isinstance(size, str) else size


_LENGTHS_SCHEMA = any_of(POSITIVE, list_of(POSITIVE), WIDTH_BY_HEIGHT, WIDTH_BY_HEIGHT_BY_DEPTH)
Lengths = Annotated[int | tuple[int, ...] | str, parsed_by(parse_crop_size, _LENGTHS_SCHEMA)]


def crop_windows(
    rank: int, size: int | tuple[int, ...], offset: tuple[int, ...], axis: int
) -> dict[int, Window]:
    """Returns the window of each axis that `crop` cuts, by axis, for an array with `rank` axes."""
    if not -rank <= axis < rank:
        raise ParameterError(f"axis {axis} is not one of {rank} axes")
    if isinstance(size, int):
        is_square = axis == 0 and rank > 1
        size = (size, size) if is_square else (size,)

    first_axis = axis % rank
    if first_axis + len(size) > rank:
        raise ParameterError(
            f"size {list(size)} has too many numbers for the {rank - first_axis} axes from {first_axis} on"
        )
    if len(offset) not in (1, len(size)):
        raise ParameterError(
            f"offset {list(offset)} must be one number, or one for each of {len(size)} sizes"
        )
    if min(offset, default=0) < 0:
        raise ParameterError(f"offset {min(offset)} must be at least 0")

    starts = offset * len(size) if len(offset) == 1 else offset
    windows = {}
    for number, length in enumerate(size):
        windows[first_axis + number] = Window(starts[number], length)
    return windows


def check_windows_fit(windows: dict[int, Window], shape: tuple[int, ...]) -> None:
    """Raises if a window of `crop` reaches past the end of its axis."""
    for axis, window in windows.items():
        if window.start + window.length > shape[axis]:
            raise ParameterError(
                f"offset {window.start} plus size {window.length} is past the {shape[axis]} of axis {axis}",
                "crop less, or pad first",
            )


def trim_to_multiple(size: Size, multiple: Size) -> Move:
    """Returns the move that trims the end of each axis, until the sides divide by `multiple`."""
    windows = []
    for side, divisor in zip(size, multiple, strict=True):
        if side < divisor:
            raise ParameterError(
                f"{shown_size(size)} is smaller than {shown_size(multiple)}, so nothing would be left",
                f"drop such images first, with `filter: {{min_size: {max(multiple)}}}`",
            )
        windows.append(Window(0, side - side % divisor))
    return Move(tuple(windows))


class Crop(Step):
    """Keeps a fixed part of the rows, columns or channels, or of a volume's slices."""

    tag = "crop"
    example = "{size: [480, 640], offset: [0, 16]}"
    keeps_values = False
    keys_per_axis = ("multiple_of",)

    size: Lengths | None = None
    """The length of each axis from `axis` on. With `axis: 0`, one number is a square."""
    offset: Wholes = (0,)
    """Where the part starts: one number, or one for each of those axes."""
    axis: Whole = 0
    """The first axis to crop: 0 height, 1 width, 2 or -1 channels. A volume has its depth before those."""
    multiple_of: SizeValue | None = None
    """Instead of all those: trims the bottom and the right, until the sides are multiples of this."""

    def check(self) -> None:
        self.one_of("size", "multiple_of")
        if self.size is None:
            if self.settings().keys() != {"multiple_of"}:
                raise ParameterError(
                    "`multiple_of` trims the bottom and right", "leave out `offset` and `axis`"
                )
            return
        if any(window.length == 0 for window in self._windows(rank=4).values()):
            raise ParameterError("size 0 leaves nothing", "raise it")

    @property
    def axes(self) -> int | None:
        if self.size is None:
            return super().axes
        cropped_axes = self._windows(rank=4).keys()
        if isinstance(self.size, str) or (self.axis >= 0 and 3 in cropped_axes):
            return 3
        return 2 if cropped_axes == {0, 1} else None

    def needs_depth(self, channels: int) -> bool:
        if self.axes or self.axis != 0:
            return self.axes == 3
        third = self._windows(rank=4).get(2)
        return third is not None and third.start + third.length > channels

    def with_depth(self) -> Self:
        if self.size is None or self.axes != 2:
            return super().with_depth()
        if isinstance(self.size, int):
            return self.model_copy(update={"size": (self.size,) * 3})
        raise ParameterError("`size` is for two axes, but volumes have three", "add the depth")

    def lower(self, sample: StepInput) -> list[Branch]:
        if self.multiple_of:
            return only(trim_to_multiple(sample.size, self.multiple_of))

        windows = self._windows(rank=len(sample.shape))
        check_windows_fit(windows, sample.shape)
        move = Move(tuple(windows.get(axis, Window(0, side)) for axis, side in enumerate(sample.size)))
        if channels := windows.get(len(sample.size)):
            return only(move, PickChannels(channels))
        return only(move)

    def _windows(self, rank: int) -> dict[int, Window]:
        assert self.size is not None
        return crop_windows(rank, crop_lengths(self.size), self.offset, self.axis)


class RandomCrop(Step):
    """Takes crops at uniform origins, which depend only on `seed` and the sample's key."""

    tag = "random_crop"
    example = "{size: 224, count: 4}"
    keys_per_axis = ("size",)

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
        branches = []
        for number in range(self.count):
            windows = tuple(self._draw_window(sample, number, axis) for axis in range(len(self.size)))
            move = Move(windows, self.fill)
            branches.append(Branch((move,), f"_c{number}"))
        return branches

    def _draw_window(self, sample: StepInput, crop_number: int, axis: int) -> Window:
        side = sample.shape[axis]
        length = self.size[axis]
        if length >= side:
            return Window.centred(side, length)
        drawn = draw("random_crop", sample.seed, f"{sample.key}\0{crop_number}\0{axis}")
        return Window(drawn % (side - length + 1), length)


def parse_boxes(boxes: Any) -> tuple[Corners, ...]:
    """Parses a list of `[y0, x0, y1, x1]`."""
    if not values.is_list(boxes) or not all(values.is_list(box) and len(box) == 4 for box in boxes):
        raise ParameterError("must be a list of [y0, x0, y1, x1], such as [[0, 0, 0.5, 0.5]]")
    parsed = []
    for box in boxes:
        y0, x0, y1, x1 = map(values.finite, box)
        parsed.append((y0, x0, y1, x1))
    return tuple(parsed)


def _parse_boxes_or_source(value: Any) -> tuple[Corners, ...] | str:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    boxes = parse_boxes(value)
    if not boxes:
        raise ParameterError("is empty", "give at least one [y0, x0, y1, x1]")
    return boxes


def box_windows(corners: Corners, size: Sequence[int]) -> tuple[Window, Window]:
    """Returns the rows and the columns of a normalised box."""
    # float32 throughout: at .5 ties float64 picks the other pixel
    with np.errstate(over="ignore", invalid="ignore"):
        last_pixel = np.array([size[0] - 1, size[1] - 1] * 2, np.float32)
        pixels = np.floor(np.array(corners, np.float32) * last_pixel + np.float32(0.5))
    if not (np.abs(pixels) <= MAX_SIDE).all():
        raise ParameterError(
            f"box {list(corners)} lies far outside", "coordinates run from 0 to 1, not in pixels"
        )
    y0, x0, y1, x1 = map(int, pixels)
    return _window_between(y0, y1), _window_between(x0, x1)


def _window_between(first: int, last: int) -> Window:
    """Returns the window that includes both pixels. It flips the axis if `last` lies before `first`."""
    step = 1 if last >= first else -1
    return Window(first, abs(last - first) + 1, step)


def check_widening(old: DType, new: DType) -> None:
    """Raises unless `box_crop` may convert to the `new` dtype."""
    if not (np.can_cast(old, new) or new == np.float32):
        raise ParameterError(
            f"dtype {new} cannot hold {old}", "use float32, or a `convert` step with `scale`"
        )


class BoxCrop(Step):
    """Makes one sample for each box. A box may reach past the image, and its ends may be swapped to flip."""

    tag = "box_crop"
    example = "{boxes: [[0, 0, 0.5, 0.5]]}"

    boxes: Annotated[
        tuple[Corners, ...] | str,
        parsed_by(_parse_boxes_or_source, any_of(list_of(list_of(NUMBER, 4)), {"type": "string"})),
    ]
    """A list of `[y0, x0, y1, x1]` from 0 to 1, a CSV file of them, or `labels` for each labelled object."""
    fill: FillValue | None = None
    """The value past the image's edge, or one a channel. By default the image's NoData, or else 0."""
    size: FlatSizeValue | None = None
    """Resizes each crop to this size, as `resize` does."""
    dtype: DTypeName | None = None
    """Converts in the same pass, to `float32` or any dtype that holds the image's."""
    margin: Amount = 0
    """Pixels, or a percentage of the box, added on every side."""

    @property
    def is_only_for_flat_images(self) -> bool:
        return True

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
        if self.box_source and self.box_source != "labels":
            return {"boxes": self.box_source}
        return {}

    def problem_after(self, earlier: Sequence[Step]) -> str | None:
        if isinstance(self.boxes, str):
            if any(step.box_source for step in earlier):
                return "only one step can take its boxes from a file or from labels"
            return None
        for box in self.boxes:
            if max(map(abs, box)) > _FARTHEST_COORDINATE:
                return f"the box {list(box)} looks like pixels; give fractions of the image, 0 to 1"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        boxes = sample.boxes() if isinstance(self.boxes, str) else [CropBox(box) for box in self.boxes]
        branches = []
        for number, box in enumerate(boxes):
            operations: list[Operation] = []
            if self.dtype:
                operations.append(Widen(self.dtype))
            operations.append(Move(self._windows(box.corners, sample.shape), self.fill))
            if self.size:
                operations.append(Resample(self.size, "bilinear"))
            branches.append(Branch(tuple(operations), f"_c{number}", box.class_id))
        return branches

    def _windows(self, corners: Corners, size: Sequence[int]) -> tuple[Window, Window]:
        if self.boxes == "labels":  # an object's corners are in pixels, and all others are normalised
            y0, x0, y1, x1 = corners
            return self._window_around(y0, y1), self._window_around(x0, x1)
        rows, columns = box_windows(corners, size)
        return self._with_margin(rows), self._with_margin(columns)

    def _window_around(self, low: float, high: float) -> Window:
        """Returns the whole pixels that cover an object and its margin, on one axis."""
        margin = float(values.in_pixels(self.margin, high - low))
        # Rounded first: a normalised 0.1 of 100 pixels comes back as 10.000000000000002.
        start = math.floor(round(low - margin, 6))
        stop = math.ceil(round(high + margin, 6))
        return Window(start, max(stop - start, 1))

    def _with_margin(self, window: Window) -> Window:
        margin = math.ceil(values.in_pixels(self.margin, window.length))
        return Window(window.start - margin * window.step, window.length + 2 * margin, window.step)
