"""The few operations that every step is lowered to. Masks, pairs, labels and georeferences follow them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.types import Array, DType, Size
from cropctl.geometry.filters import Filter
from cropctl.geometry.provenance import Fill
from cropctl.geometry.window import Window


class Move(NamedTuple):
    """Crops, pads or flips: a window on each axis of the size, after any transpose of rows and columns."""

    windows: tuple[Window, ...]
    fill: Fill | None = None  # None is a volume's lowest value, an image's NoData, or else 0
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
    """Computes each pixel from that pixel's channels alone. Subclass it for a new kind of arithmetic.

    A subclass needs only `apply`, and `result` if it changes the channels or the dtype.
    """

    @abstractmethod
    def apply(self, pixels: Array) -> Array:
        """Returns new pixels for any (height, width, channels) window of an image."""

    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        """Returns the result's channels and dtype. Raises a `ParameterError` for an unsuitable image."""
        return channels, dtype

    def result_nodata(self) -> float | None:
        """Returns the NoData value that the result must have, or None to use what the input's becomes."""
        return None

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        """Returns the result's alpha channel, given the input's. By default the result has none."""
        return None

    def keeps_channels(self, channels: int) -> bool:
        """True if each channel of the result comes from the same input channel, and so keeps its name."""
        return False

    def keeps_units(self) -> bool:
        """True if the kept channels also keep their values, so that a band's scale and offset still apply."""
        return False

    def keeps_profile(self) -> bool:
        """True if the values still mean the colours that their ICC profile gives them."""
        return False

    def reads_alpha(self, channels: int) -> bool:
        """True if the function treats the last channel as alpha, in an image with this many channels."""
        return False

    def changes(self, channels: int, dtype: DType) -> bool:
        """True if the function can change such an image at all. If not, the function is not run."""
        return True


class BatchFunction(ABC):
    """An operation on whole images, several at a time. It may read their pairs, but changes only images."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The most images that one call of `apply_to_batch` takes."""

    @abstractmethod
    def result(self, channels: int, dtype: DType) -> tuple[int, DType]:
        """Returns the result's channels and dtype."""

    @abstractmethod
    def takes_pair(self) -> bool:
        """True if it reads each image's pair. Finding out runs the user's file, so no plan may ask."""

    @abstractmethod
    def apply_to_batch(self, images: Array, pairs: Array | None, keys: Sequence[str]) -> list[Array]:
        """Returns a new array for each image or volume of a batch. It may overwrite both batches."""


class PixelTest(NamedTuple):
    """A measure of a sample's image that must reach `least`, or the sample is dropped.

    `plan/pixel_tests.py` takes the measures.
    """

    key: str  # the key of `filter` that names the measure, under which the report counts the drops
    least: float


# Operations on values, and not on positions. Masks skip them.
ValueOperation = (
    PickChannels | PickBands | AssumeNodata | LayOnWhite | PercentileStretch | Widen | PixelFunction
)
Operation = Move | Resample | ReduceToPair | BatchFunction | ValueOperation
