"""Works out the source pixels and weights behind each pixel of a resized axis, as Pillow does."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from cropctl.core.types import Array, DType
from cropctl.geometry.window import Indices

Filter = Literal["nearest", "box", "bilinear", "bicubic", "lanczos"]


def _bicubic(x: Array) -> Array:
    """Keys' cubic with a = -0.5."""
    x = np.abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


def _lanczos(x: Array) -> Array:
    """Lanczos with three lobes. It is exactly zero at whole pixels, where `sinc` has rounding errors."""
    return np.where((np.abs(x) < 3) & ((x != np.rint(x)) | (x == 0)), np.sinc(x) * np.sinc(x / 3), 0)


# Each filter's reach, in pixels, and its curve.
_CURVES: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "box": (0.5, lambda x: ((x > -0.5) & (x <= 0.5)).astype(float)),
    "bilinear": (1, lambda x: np.maximum(1 - np.abs(x), 0)),
    "bicubic": (2, _bicubic),
    "lanczos": (3, _lanczos),
}


class Taps(NamedTuple):
    """The weights that resize one axis.

    Output pixel i is the sum of `counts[i]` source pixels from `starts[i]` on, each times its entry in
    `weights[i]`.
    """

    starts: Indices
    counts: Indices
    weights: Array
    reach: int  # the least length that the source must have
    weights32: Array

    def weights_as(self, dtype: DType) -> Array:
        return self.weights32 if dtype.itemsize == 4 else self.weights

    def part(self, wanted: slice) -> tuple[slice, "Taps"]:
        """Returns the slice of the source that the `wanted` outputs read, and their taps within it."""
        starts, counts = self.starts[wanted], self.counts[wanted]
        needed = slice(int(starts.min()), int((starts + counts).max()))
        return needed, Taps(
            starts - needed.start,
            counts,
            self.weights[wanted],
            needed.stop - needed.start,
            self.weights32[wanted],
        )


@lru_cache(maxsize=1024)
def taps_for(n: int, m: int, filter: Filter, offset: float = 0.0, scale: float | None = None) -> Taps:
    """Returns the taps that resize an axis from `n` to `m` pixels.

    Output coordinate u lies at `offset + scale * u` in the source. By default the whole axis is resized.
    """
    reach, curve = _CURVES[filter]
    scale = n / m if scale is None else scale
    stretch = max(scale, 1.0)  # widening the curve antialiases a reduction
    centres = offset + (np.arange(m) + 0.5) * scale
    starts = np.minimum(np.maximum((centres - reach * stretch + 0.5).astype(np.int64), 0), n - 1)
    stops = np.minimum(np.maximum((centres + reach * stretch + 0.5).astype(np.int64), starts + 1), n)
    positions = starts[:, None] + np.arange((stops - starts).max())
    weights = curve((positions - centres[:, None] + 0.5) * (1 / stretch)) * (positions < stops[:, None])
    weights[weights.sum(axis=1) == 0, 0] = 1  # a box whose edge falls exactly on the only pixel

    # Zero weights at either end cost time, and would spread a NaN.
    used = weights != 0
    skipped = used.argmax(axis=1)
    counts = used.shape[1] - used[:, ::-1].argmax(axis=1) - skipped
    if skipped.any():
        shifted = (skipped[:, None] + np.arange(used.shape[1])) % used.shape[1]
        weights = np.take_along_axis(weights, shifted, axis=1)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return Taps(starts + skipped, counts, weights, n, weights.astype(np.float32))
