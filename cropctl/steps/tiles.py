"""The steps that cut an image into tiles: contiguous patches, or interleaved phases."""

from itertools import product
from math import prod
from typing import Annotated, Literal

from cropctl.core import values
from cropctl.core.limits import check_sample_count
from cropctl.core.models import FillValue, SizeValue, choice_of
from cropctl.core.types import Size, shown_size
from cropctl.errors import ParameterError
from cropctl.geometry.placement import AXIS_NAMES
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
    keys_per_axis = ("size", "overlap", "stride")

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
    """The value for `constant`, or one a channel. By default NoData, a volume's lowest value, or 0."""

    def check(self) -> None:
        self.one_of("overlap", "stride", required=False)
        step = self.with_depth() if self.axes == 3 else self
        for axis, length in enumerate(step.size):
            stride = step.stride_along(axis)
            if step.overlap and stride < 1:
                raise ParameterError(f"overlap {step.overlap[axis]} must be smaller than size {length}")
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
        if sample.has_made_pair and self._is_larger_than(sample.size) and not self._keeps_small_images:
            return [Branch((), dropped=SMALLER_THAN_TILE)]  # a model would learn to enlarge padding

        grid = self.grid(sample.size)
        check_sample_count(prod(map(len, grid)))
        suffixes = []
        for letter, windows in zip(AXIS_NAMES[-len(grid) :], grid, strict=True):
            suffixes.append([f"_{letter}{window.start:05}" for window in windows])
        branches = []
        for tile_windows, suffix_parts in zip(product(*grid), product(*suffixes), strict=True):
            move = Move(tile_windows, self.fill)
            branches.append(Branch((move,), "".join(suffix_parts)))
        return branches

    def grid(self, size: Size) -> list[list[Window]]:
        """Returns the tiles' windows on each axis, for an image or a volume of `size`."""
        if self.edge == "drop" and self._is_larger_than(size):
            raise ParameterError(
                f"{shown_size(size)} is smaller than one {shown_size(self.size)} tile, "
                "so `edge: drop` leaves nothing",
                "use `shift` or `pad`",
            )
        return [self._windows_along(axis, side) for axis, side in enumerate(size)]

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

    def _is_larger_than(self, image_size: Size) -> bool:
        """True if a tile is longer than the image on any axis."""
        return any(length > side for length, side in zip(self.size, image_size, strict=True))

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
    keys_per_axis = ("block", "paddings")

    block: SizeValue
    """The block's size."""
    paddings: Paddings | None = None
    """`[before, after]` for each axis, as in `pad`. By default the least that is needed, at the ends."""
    mode: PadModeValue = "constant"
    """What the padding shows, as in `pad`."""
    fill: FillValue | None = None
    """The value for `constant`, or one a channel. By default NoData, a volume's lowest value, or 0."""

    def check(self) -> None:
        check_sample_count(prod(self.block))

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
        phases_by_axis = []
        for axis, side in enumerate(sample.size):
            padding = self.paddings[axis] if self.paddings else None
            phases_by_axis.append(phase_windows(side, self.block[axis], padding, self.mode))
        branches = []
        for number, windows in enumerate(product(*phases_by_axis)):
            move = Move(windows, self.fill)
            branches.append(Branch((move,), f"_b{number}"))
        return branches
