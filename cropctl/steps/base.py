"""What a step is, and the few operations that every step is lowered to."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

from cropctl.core.models import Model, choice_of
from cropctl.core.types import Shape, Size
from cropctl.geometry.filters import Filter
from cropctl.geometry.provenance import Fill
from cropctl.geometry.window import PadMode, Window
from cropctl.steps.conversion import Conversion

PadModeValue = Annotated[PadMode, choice_of(PadMode)]
DTypeName = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]


class Move(NamedTuple):
    """A window on the rows and one on the columns, after a transpose if there is one."""

    windows: tuple[Window, Window]
    fill: Fill | None = None  # None is the image's NoData, or else 0
    transposed: bool = False


class PickChannels(NamedTuple):
    window: Window


class Widen(NamedTuple):
    """A change of dtype that the gather kernel makes on its way."""

    dtype: str


class Resample(NamedTuple):
    size: Size
    filter: Filter


Operation = Move | PickChannels | Widen | Resample | Conversion


class Branch(NamedTuple):
    """One of a step's results."""

    operations: tuple[Operation, ...]
    suffix: str = ""
    class_id: int | None = None


class CropBox(NamedTuple):
    corners: tuple[float, float, float, float]  # y0, x0, y1, x1
    class_id: int | None = None


class StepInput(NamedTuple):
    """What a step may know of the sample that it is applied to."""

    shape: Shape
    key: str
    seed: int
    boxes: Callable[[], Sequence[CropBox]]  # from a CSV file or the labels


class Step(Model):
    multiplies: ClassVar[bool] = False  # whether one sample may become any number

    @property
    def depends_on_sample(self) -> bool:
        """Whether two samples of one shape may be treated differently."""
        return False

    def lower(self, sample: StepInput) -> list[Branch]:
        raise NotImplementedError


def only(*operations: Operation) -> list[Branch]:
    return [Branch(operations)]
