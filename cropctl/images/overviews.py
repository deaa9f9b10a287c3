"""Makes the overviews by which a GIS shows a large map quickly."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.images.names import BAND_ROWS
from cropctl.storage.streams import TemporaryBytes

_SMALLEST_SIDE = 256


class Overviews:
    """Takes every second, fourth and so on pixel of the bands that pass, so no value is made up.

    They wait in temporary files until the image itself is written.
    """

    def __init__(self, shape: Shape, dtype: DType) -> None:
        count = (-(-max(shape[:2]) // _SMALLEST_SIDE) - 1).bit_length()
        self._shape, self._dtype = shape, dtype
        self._files = {2**n: TemporaryBytes() for n in range(1, count + 1)}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.clear()  # which frees their space

    def watching(self, bands: Iterable[Array]) -> Iterator[Array]:
        for number, band in enumerate(bands):
            for factor, file in self._files.items():
                file.append(band[-number * BAND_ROWS % factor :: factor, ::factor].tobytes())
            yield band

    def levels(self) -> Iterator[tuple[Shape, Iterator[Array]]]:
        """Yields each overview's shape and bands, the finest first."""
        for factor in self._files:
            shape = -(-self._shape[0] // factor), -(-self._shape[1] // factor), self._shape[2]
            yield shape, self._bands(factor, shape)

    def _bands(self, factor: int, shape: Shape) -> Iterator[Array]:
        file, band_bytes = self._files[factor], BAND_ROWS * shape[1] * shape[2] * self._dtype.itemsize
        for offset in range(0, file.size, band_bytes):
            data = file.read(offset, band_bytes)
            yield np.frombuffer(data, self._dtype).reshape(-1, *shape[1:])
