"""The few operations that every step is lowered to. Masks, pairs, labels and georeferences follow them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.types import Array, DType, Size
from cropctl.geometry.filters import Filter
from cropctl.geometry.provenance import Fill
from cropctl.geometry.window import Window


class Move(NamedTuple):
    """Crops, pads or flips: a window on the rows and one on the columns, after an optional transpose."""

    windows: tuple[Window, Window]
    fill: Fill | None = None  # None is the image's NoData, or else 0
    transposed: bool = False


class Resample(NamedTuple):
    """Resizes to `size`. Masks always take the nearest pixel."""

    size: Size
    filter: Filter
    from_levels: bool = False  # whether a reduced copy in the file may stand for the image


class ReduceToPair(NamedTuple):
    """Keeps the image as the sample's pair, and divides the sides of the sample by `scale`."""

    scale: int
    filter: Filter


class PickChannels(NamedTuple):
    """Keeps some of the channels."""

    window: Window


class PickBands(NamedTuple):
    """Keeps these channels, in this order. They lose the colours that their file gave them."""

    bands: tuple[int, ...]


class AssumeNodata(NamedTuple):
    """Gives a NoData value to an image that has none."""

    value: float


class LayOnWhite:
    """Lays an image that has alpha on white, and drops the alpha. Any other image stays as it is."""


class PercentileStretch(NamedTuple):
    """Takes two percentiles of each band to the ends of the dtype's range."""

    percents: tuple[float, float]
    dtype: str | None
    nodata: float | None


class Widen(NamedTuple):
    """Changes to a dtype that holds every value, in the same pass as the moves around it."""

    dtype: str


class PixelFunction(ABC):
    """Computes each pixel from its own channels alone. Subclass it for a new kind of arithmetic."""

    @abstractmethod
    def apply(self, pixels: Array) -> Array:
        """Returns new pixels for any (height, width, channels) window of an image."""

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        """The channels and dtype that come out. Raises a `ParameterError` for an image that does not suit."""
        return channels, dtype

    def result_nodata(self) -> float | None:
        """The NoData value that the result must have. By default it is what becomes of the input's."""
        return None

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        """Which channel of the result is alpha, given which one of the input is. By default none."""
        return None

    def keeps_channels(self, channels: int) -> bool:
        """Whether each channel of the result comes from the same one of the input, and keeps its name."""
        return False

    def keeps_units(self) -> bool:
        """Whether those channels also keep their values, so that a band's scale and offset still apply."""
        return False

    def keeps_profile(self) -> bool:
        """Whether the values still mean the colours that their ICC profile gives them."""
        return False

    def reads_alpha(self, channels: int) -> bool:
        """Whether it takes the last of so many channels for alpha."""
        return False

    def changes(self, channels: int, dtype: DType) -> bool:
        """Whether such an image can change at all. If not, the function is not run."""
        return True


class BatchFunction(ABC):
    """An operation on whole images, several at a time. Only a sample's image takes it."""

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @abstractmethod
    def result(self, channels: int, dtype: DType) -> tuple[int, DType]: ...

    @abstractmethod
    def apply_to_batch(self, images: Array, keys: Sequence[str]) -> list[Array]:
        """Takes (N, H, W, C), which it may change, and returns a new array for each image."""


class PixelTest(NamedTuple):
    """A measure of a sample's image that must reach `least`, or the sample is dropped."""

    key: str  # of `filter`; `plan/judging.py` has the measure, and the report counts the drops under it
    least: float


# Masks take none of these.
ValueOperation = (
    PickChannels | PickBands | AssumeNodata | LayOnWhite | PercentileStretch | Widen | PixelFunction
)
Operation = Move | Resample | ReduceToPair | BatchFunction | ValueOperation
