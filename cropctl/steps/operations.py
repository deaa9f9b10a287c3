"""The few operations that every step is lowered to. Masks, pairs, labels and georeferences follow them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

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


class ReduceToPair(NamedTuple):
    """Keeps the image as the sample's pair, and divides the sides of the sample by `scale`."""

    scale: int
    filter: Filter


class PickChannels(NamedTuple):
    """Keeps some of the channels."""

    window: Window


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

    def alpha_after(self, alpha_channel: int | None) -> int | None:
        """Which channel of the result is alpha, given which one of the input is. By default none."""
        return None

    def keeps_channels(self, channels: int) -> bool:
        """Whether each channel of the result comes from the same one of the input, and keeps its name."""
        return False

    def keeps_units(self) -> bool:
        """Whether those channels also keep their values, so that a band's scale and offset still apply."""
        return False

    def reads_alpha(self, channels: int) -> bool:
        """Whether it takes the last of so many channels for alpha."""
        return False

    def changes(self, channels: int, dtype: DType) -> bool:
        """Whether such an image can change at all. If not, the function is not run."""
        return True


class PixelTest(Protocol):
    """A test that a sample's image must pass, or the sample is dropped."""

    @property
    def reason(self) -> str:
        """What the report counts the dropped samples under."""

    def passes(self, read_rows: Callable[[slice], Array], size: Size) -> bool:
        """The image may be larger than memory, so it is read in bands."""


Operation = Move | Resample | ReduceToPair | PickChannels | Widen | PixelFunction
