"""Cutting an image into tiles: contiguous patches, or interleaved phases."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal

from cropctl.core import values
from cropctl.core.limits import check_sample_count
from cropctl.core.models import FillValue, SizeValue, choice_of
from cropctl.core.types import Size
from cropctl.errors import ParameterError
from cropctl.geometry.window import PadMode, Window
from cropctl.steps.base import Branch, Step, StepInput, Tiling
from cropctl.steps.operations import Move
from cropctl.steps.pads import problem_with_copies
from cropctl.steps.parameters import AmountPerAxis, Paddings, PadModeValue

Edge = Literal["shift", "pad", "drop", "partial"]

SMALLER_THAN_TILE = "smaller than a tile"  # the reason under which such an image is counted


def phase_windows(n: int, block: int, padding: tuple[int, int] | None, mode: PadMode) -> list[Window]:
    before, after = padding or (0, -n % block)
    if (before + n + after) % block:
        raise ParameterError(
            f"{n} pixels padded by [{before}, {after}] do not divide by block {block}",
            "leave `paddings` out to pad the least that is needed",
        )
    return [Window(phase - before, (before + n + after) // block, block, mode) for phase in range(block)]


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
        for axis, size in enumerate(self.size):
            if self.overlap and self._stride(axis) < 1:
                raise ParameterError(f"overlap {self.overlap[axis]} must be smaller than size {size}")
            if self._stride(axis) > size:
                raise ParameterError(
                    f"stride {self._stride(axis)} would leave gaps", f"keep it within size {size}"
                )

    @property
    def multiplies(self) -> bool:
        return True

    @property
    def tile_size(self) -> Size:
        return self.size

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.fill)

    @property
    def gives_mixed_shapes(self) -> bool:
        return self.edge == "partial"

    def cannot_carry(self, *, pairs: bool, labels: bool) -> str | None:
        return problem_with_copies(self.mode, labels)

    @property
    def _keeps_small_images(self) -> bool:
        """Whether the pipeline has said what becomes of a tile that overhangs."""
        return self.edge in ("pad", "partial") or self.mode != "constant" or self.fill is not None

    def _stride(self, axis: int) -> int:
        if self.stride:
            return self.stride[axis]
        overlap = values.in_pixels(self.overlap[axis], self.size[axis]) if self.overlap else 0
        return self.size[axis] - int(overlap)

    def _axis_windows(self, axis: int, n: int) -> list[Window]:
        size, stride = self.size[axis], self._stride(axis)
        origins = range(0, max(n - size, 0) + (1 if self.edge == "drop" else stride), stride)
        if self.edge == "partial":
            return [Window(origin, min(size, n - origin)) for origin in origins]
        last = max(n - size, 0) if self.edge == "shift" else n
        return [Window(min(origin, last), size, 1, self.mode) for origin in origins]

    def grid(self, size: Sequence[int]) -> tuple[list[Window], list[Window]]:
        """The windows of the grid's rows, and of its columns."""
        if self.edge == "drop" and (size[0] < self.size[0] or size[1] < self.size[1]):
            raise ParameterError(
                f"{size[1]}x{size[0]} is smaller than one {self.size[1]}x{self.size[0]} tile, "
                "so `edge: drop` leaves nothing",
                "use `shift` or `pad`",
            )
        return self._axis_windows(0, size[0]), self._axis_windows(1, size[1])

    def lower(self, sample: StepInput) -> list[Branch]:
        is_too_small = sample.shape[0] < self.size[0] or sample.shape[1] < self.size[1]
        if is_too_small and sample.has_made_pair and not self._keeps_small_images:
            return [Branch((), dropped=SMALLER_THAN_TILE)]  # a model would learn to enlarge padding
        rows, columns = self.grid(sample.shape)
        check_sample_count(len(rows) * len(columns))
        return [
            Branch((Move((y, x), self.fill),), f"_y{y.start:05}_x{x.start:05}")
            for y, x in product(rows, columns)
        ]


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
        if pairs or labels:
            return f"{'pairs' if pairs else 'labels'} cannot follow interleaved tiles; use `tile`"
        return None

    def lower(self, sample: StepInput) -> list[Branch]:
        rows, columns = (
            phase_windows(n, self.block[axis], self.paddings[axis] if self.paddings else None, self.mode)
            for axis, n in enumerate(sample.shape[:2])
        )
        return [Branch((Move(phase, self.fill),), f"_b{i}") for i, phase in enumerate(product(rows, columns))]
