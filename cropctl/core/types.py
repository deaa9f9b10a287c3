"""The types that every layer shares."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import repeat
from math import prod
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Size = tuple[int, ...]  # height and width; a volume has its depth before them
Shape = tuple[int, ...]  # a size, and then the channels
Region = tuple[slice, ...]  # a part of each axis of a size. The slices have a start, a stop and no step
Record = dict[str, Any]  # plain JSON, as receipts and reports hold it
DatasetFiles = Iterator[tuple[str, Iterable[bytes]]]  # each file's name in an output, and its bytes in chunks
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]  # `map`, or a pool's

Role = Literal["image", "mask", "pair"]  # the pictures that a sample can have
ROLES: tuple[Role, ...] = ("image", "mask", "pair")


def is_volume(shape: Shape) -> bool:
    return len(shape) == 4


def as_one_image(pixels: Array) -> Array:
    """Returns a volume's slices one below the other, for work on each pixel. An image stays as it is."""
    return pixels.reshape(prod(pixels.shape[:-2]), *pixels.shape[-2:])


def shown_size(size: Size) -> str:
    """Returns a size as users type it: WIDTHxHEIGHT, or WIDTHxHEIGHTxDEPTH."""
    return "x".join(map(str, reversed(size)))


@lru_cache(256)  # it is asked for each photo
def whole_region(size: Size) -> Region:
    """Returns the region that is all of a picture."""
    return tuple(map(slice, repeat(0), size))


class Raster(Protocol):
    """An image that need not fit in memory. Any number of threads may read it at once."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def read(self, *region: slice) -> Array:
        """Returns the pixels of a `Region`, with their channels last."""
        ...


PixelSize = tuple[float, ...]  # in metres, along each axis of a size
# For each TIFF page, its offset and a shift of its pixels' offsets: ImageJ keeps many planes behind one page.
Planes = tuple[tuple[int, int], ...]


class Level(NamedTuple):
    """A reduced copy that a file holds of its image."""

    size: Size
    factors: tuple[float, float]  # how many of the image's rows and columns one of its pixels spans
    planes: Planes
