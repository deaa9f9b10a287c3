"""What is known of an image before its pixels are decoded."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.images.geo import Geo

UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)


@dataclass(frozen=True)
class Header:
    """`shape` and `dtype` are those of the decoded array, which is as stored: not yet turned upright."""

    format: str
    shape: Shape
    dtype: DType
    orientation: int = 1  # as in EXIF, 1 to 8
    palette: bytes | None = None  # RGB triples, for a palette image that is read as a mask
    geo: Geo | None = None
    nodata: float | None = None
    windowed: bool = False  # whether `open_raster` can read it in bounded memory


class Reader(Protocol):
    """Each format's module has one. It is made from a `Source` and `as_mask`, and reads only the header."""

    header: Header

    def pixels(self) -> Array: ...
