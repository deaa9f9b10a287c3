"""What a plan is made of: stages that compute pixels, and recipes that read them through a view."""

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from cropctl.core.types import Array, DType, Shape
from cropctl.geometry.filters import Filter
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import View
from cropctl.steps.conversion import Conversion

Role = Literal["image", "mask", "pair"]


@dataclass(eq=False)
class Stage:
    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        self.shared = False  # read by several samples, and so worth keeping while they are made

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Recipe(NamedTuple):
    """An image: a stage, and all the pixel moves since, which one gather will make."""

    stage: Stage
    view: View
    dtype: DType
    nodata: float | None = None

    @classmethod
    def of(cls, stage: Stage, nodata: float | None = None) -> "Recipe":
        return cls(stage, View.of(stage.shape), stage.dtype, nodata)

    @property
    def shape(self) -> Shape:
        height, width, channels = self.view.shape
        return height, width, channels

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Loaded(Stage):
    """One picture of the plan's `number`-th input."""

    number: int
    role: Role
    windowed: bool
    shrink: int = 1


class AxisScaling(NamedTuple):
    """Output coordinate u lies at `offset + scale * u` of the input."""

    offset: float
    scale: float


@dataclass(eq=False)
class Resampled(Stage):
    input: Recipe
    filter: Filter
    scalings: tuple[AxisScaling, AxisScaling]


@dataclass(eq=False)
class Converted(Stage):
    input: Recipe
    conversion: Conversion


class Piece(NamedTuple):
    recipe: Recipe
    y: Spot
    x: Spot


@dataclass(eq=False)
class Blended(Stage):
    pieces: list[Piece]
    rule: Blend
    fill: Array


@dataclass(eq=False)
class Interleaved(Stage):
    """`phases[i, j]` holds pixels `[i::block height, j::block width]`, each `scale` pixels square."""

    phases: dict[tuple[int, int], Recipe]
    block: tuple[int, int]
    scale: int
    fill: Array


@dataclass(eq=False)
class Argmax(Stage):
    input: Recipe
