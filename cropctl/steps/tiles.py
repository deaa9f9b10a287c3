"""The steps that cut an image into tiles: contiguous patches, or interleaved phases."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal

from cropctl.core import values
from cropctl.core.limits import check_sample_count
from cropctl.core.models import FillValue, SizeValue, choice_of
from cropctl.errors import ParameterError
from cropctl.geometry.window import PadMode, Window
from cropctl.steps.base import Branch, Step, StepInput, Tiling
from cropctl.steps.moves import problem_with_copies
from cropctl.steps.operations import Move
from cropctl.steps.parameters import AmountPerAxis, Paddings, PadModeValue

Edge = Literal["shift", "pad", "drop", "partial"]

SMALLER_THAN_TILE = "smaller than a tile"  # the reason under which such an image is counted as dropped


class Tile(Step):
    """Cuts the image into patches, in row-major order."""

    tag = "tile"
    example = "{size: 256, overlap: 32}"

    size: SizeValue
    """The size of a tile."""
    overlap: AmountPerAxis | None = None
    """Pixels shared by neighbours, or a percentage of the tile, rounded down. By default 0."""
    stride: SizeValue | None = None
    """The distance between origins, instead."""
    edge: Annotated[Edge, choice_of(Edge)] = "shift"
    """The last tile is moved back to end at the edge, padded, left out, or cut short."""
    mode: PadModeValue = "constant"
    """How a tile that overhangs is padded. Mirrors show the whole image, not the leftover piece."""
    fill: FillValue | None = None
    """The value for `constant`, or one a channel. By default the image's NoData, or else 0."""

    def check(self) -> None:
        self.one_of("overlap", "stride", required=False)
        for axis, length in enumerate(self.size):
            stride = self.stride_along(axis)
            if self.overlap and stride < 1:
                raise ParameterError(f"overlap {self.overlap[axis]} must be smaller than size {length}")
            if stride > length:
                raise ParameterError(f"stride {stride} would leave gaps", f"keep it within size {length}")

    @property
    def multiplies(self) -> bool:
        return True

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.fill, self.size)

    @property
    def gives_mixed_shapes(self) -> bool:
        return self.edge == "partial"

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        return problem_with_copies(self.mode, labels)

    def lower(self, sample: StepInput) -> list[Branch]:
        if sample.has_made_pair and self._is_larger_than(sample.shape) and not self._keeps_small_images:
            return [Branch((), dropped=SMALLER_THAN_TILE)]  # a model would learn to enlarge padding

        row_windows, column_windows = self.grid(sample.shape)
        check_sample_count(len(row_windows) * len(column_windows))
        branches = []
        for rows, columns in product(row_windows, column_windows):
            move = Move((rows, columns), self.fill)
            branches.append(Branch((move,), f"_y{rows.start:05}_x{columns.start:05}"))
        return branches

    def grid(self, size: Sequence[int]) -> tuple[list[Window], list[Window]]:
        """Returns the windows of the grid's rows, and those of its columns, for an image of `size`."""
        height, width = size[:2]
        if self.edge == "drop" and self._is_larger_than(size):
            raise ParameterError(
                f"{width}x{height} is smaller than one {self.size[1]}x{self.size[0]} tile, "
                "so `edge: drop` leaves nothing",
                "use `shift` or `pad`",
            )
        return self._windows_along(0, height), self._windows_along(1, width)

    def _windows_along(self, axis: int, side: int) -> list[Window]:
        length = self.size[axis]
        stride = self.stride_along(axis)
        last_origin_inside = max(side - length, 0)  # a tile that starts later overhangs the image
        if self.edge == "drop":
            origins = range(0, last_origin_inside + 1, stride)
        else:
            origins = range(0, last_origin_inside + stride, stride)

        if self.edge == "partial":
            return [Window(origin, min(length, side - origin)) for origin in origins]
        if self.edge == "shift":
            return [Window(min(origin, last_origin_inside), length, 1, self.mode) for origin in origins]
        return [Window(origin, length, 1, self.mode) for origin in origins]

    def stride_along(self, axis: int) -> int:
        if self.stride:
            return self.stride[axis]
        length = self.size[axis]
        if self.overlap:
            return length - int(values.in_pixels(self.overlap[axis], length))
        return length

    def _is_larger_than(self, image_size: Sequence[int]) -> bool:
        """True if a tile is taller or wider than the image."""
        return self.size[0] > image_size[0] or self.size[1] > image_size[1]

    @property
    def _keeps_small_images(self) -> bool:
        """True if the pipeline has said what becomes of a tile that overhangs."""
        return self.edge in ("pad", "partial") or self.mode != "constant" or self.fill is not None


def phase_windows(side: int, block: int, padding: tuple[int, int] | None, mode: PadMode) -> list[Window]:
    """Returns the `block` interleaved windows of an axis. With no `padding`, its end is padded as needed."""
    before, after = padding or (0, -side % block)
    padded_side = before + side + after
    if padded_side % block:
        raise ParameterError(
            f"{side} pixels padded by [{before}, {after}] do not divide by block {block}",
            "leave `paddings` out to pad the least that is needed",
        )
    return [Window(phase - before, padded_side // block, block, mode) for phase in range(block)]


class SpaceToBatch(Step):
    """Makes interleaved tiles: phase (i, j) is `padded[i::height, j::width]`, as in TensorFlow."""

    tag = "space_to_batch"
    example = "{block: 2}"

    block: SizeValue
    """The block's size."""
    paddings: Paddings | None = None
    """`[[top, bottom], [left, right]]`. By default the least that is needed, at the bottom and right."""
    mode: PadModeValue = "constant"
    """What the padding shows, as in `pad`."""
    fill: FillValue | None = None
    """The value for `constant`, or one a channel. By default the image's NoData, or else 0."""

    def check(self) -> None:
        check_sample_count(self.block[0] * self.block[1])

    @property
    def multiplies(self) -> bool:
        return True

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.fill)

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        if pairs:
            return "pairs cannot follow interleaved tiles; use `tile`"
        if labels:
            return "labels cannot follow interleaved tiles; use `tile`"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        height, width, _ = sample.shape
        row_padding, column_padding = self.paddings or (None, None)
        row_windows = phase_windows(height, self.block[0], row_padding, self.mode)
        column_windows = phase_windows(width, self.block[1], column_padding, self.mode)
        branches = []
        for number, windows in enumerate(product(row_windows, column_windows)):
            move = Move(windows, self.fill)
            branches.append(Branch((move,), f"_b{number}"))
        return branches
