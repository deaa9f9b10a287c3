"""Pixels, whole or read by window."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Size = tuple[int, int]  # height, width
Shape = tuple[int, int, int]  # height, width, channels


class Raster(Protocol):
    """An image that need not fit in memory. Any number of threads may read it at once."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def read(self, rows: slice, columns: slice) -> Array:
        """A window, as (height, width, channels). The slices have a start, a stop and no step."""
        ...
