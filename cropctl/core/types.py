"""The types that every layer shares."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Size = tuple[int, int]  # height, width
Shape = tuple[int, int, int]  # height, width, channels
Record = dict[str, Any]  # plain JSON, as receipts and reports hold it
DatasetFiles = Iterator[tuple[str, Iterable[bytes]]]  # each file's name in an output, and its bytes in chunks

Role = Literal["image", "mask", "pair"]  # the pictures that a sample can have
ROLES: tuple[Role, ...] = ("image", "mask", "pair")


class Raster(Protocol):
    """An image that need not fit in memory. Any number of threads may read it at once."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def read(self, rows: slice, columns: slice) -> Array:
        """Returns a window, as (height, width, channels). The slices have a start, a stop and no step."""
        ...


PixelSize = tuple[float, float]  # a pixel's height and width, in metres
# For each TIFF page, its offset and a shift of its pixels' offsets: ImageJ keeps many planes behind one page.
Planes = tuple[tuple[int, int], ...]


class Level(NamedTuple):
    """A reduced copy that a file holds of its image."""

    size: Size
    factors: tuple[float, float]  # how many of the image's rows and columns one of its pixels spans
    planes: Planes
