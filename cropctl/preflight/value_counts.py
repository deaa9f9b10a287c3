"""The percentiles of each channel over a whole set, for choosing a `stretch`."""

import threading

import numpy as np

from cropctl.core.percentiles import from_keys, leading_bits, leading_counts
from cropctl.core.types import Array, Record
from cropctl.plan.nodata import valid_by_band, valid_values

PERCENTS = (1, 2, 50, 98, 99)


class ValueHistograms:
    """One for each dtype and number of channels. Threads may add to it at once.

    It is exact for up to 16 bits. Wider values are counted by their first 16, which for float32 is within 1%.
    """

    def __init__(self) -> None:
        self._counts: dict[tuple[str, int], Array] = {}
        self._lock = threading.Lock()

    def add(self, pixels: Array, nodata: float | None) -> None:
        with np.errstate(over="ignore"):  # the first bits of a wide integer or a float64 say too little
            values = pixels.astype(np.float32) if pixels.dtype.itemsize > 2 else pixels
        counts = leading_counts(valid_by_band(values, valid_values(pixels, nodata)))
        with self._lock:
            kind = pixels.dtype.name, pixels.shape[2]
            self._counts[kind] = self._counts.get(kind, 0) + counts

    def percentiles(self, dtype: str, channels: int) -> Record:
        """By `p1`, `p2` and so on, a value for each channel, or None where it has no data."""
        counted = np.dtype(dtype) if np.dtype(dtype).itemsize <= 2 else np.dtype(np.float32)
        ends = self._counts[dtype, channels].cumsum(axis=1)
        shift = 8 * counted.itemsize - leading_bits(counted)

        def value_at(own: Array, percent: int) -> float | None:
            digit = int(np.searchsorted(own, round((own[-1] - 1) * percent / 100), "right"))
            value = float(from_keys(np.array([digit << shift | (1 << shift >> 1)]), counted)[0])
            return (float(f"{value:.3g}") if shift else value) if own[-1] and np.isfinite(value) else None

        return {f"p{percent}": [value_at(own, percent) for own in ends] for percent in PERCENTS}
