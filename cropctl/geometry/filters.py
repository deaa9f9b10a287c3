"""Works out the source pixels and weights behind each pixel of a resized axis, as Pillow does."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.window import Indices

Filter = Literal["nearest", "box", "bilinear", "bicubic", "lanczos"]


def _box(x: Array) -> Array:
    return ((x > -0.5) & (x <= 0.5)).astype(float)


def _bilinear(x: Array) -> Array:
    return np.maximum(1 - np.abs(x), 0)  # type: ignore[no-any-return]


def _bicubic(x: Array) -> Array:
    """Keys' cubic with a = -0.5."""
    x = np.abs(x)
    near = (1.5 * x - 2.5) * x * x + 1
    far = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.where(x < 1, near, np.where(x < 2, far, 0))


def _lanczos(x: Array) -> Array:
    """Lanczos with three lobes. It is exactly zero at whole pixels, where `sinc` has rounding errors."""
    is_in_a_lobe = (np.abs(x) < 3) & ((x != np.rint(x)) | (x == 0))
    return np.where(is_in_a_lobe, np.sinc(x) * np.sinc(x / 3), 0)


# Each filter's reach, in pixels, and its curve.
_CURVES: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "box": (0.5, _box),
    "bilinear": (1, _bilinear),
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
    weights32: Array  # `weights` as float32

    def part(self, wanted: slice) -> tuple[slice, "Taps"]:
        """Returns the slice of the source that the `wanted` outputs read, and their taps within it."""
        starts = self.starts[wanted]
        counts = self.counts[wanted]
        needed = slice(int(starts.min()), int((starts + counts).max()))
        return needed, Taps(
            starts=starts - needed.start,
            counts=counts,
            weights=self.weights[wanted],
            reach=needed.stop - needed.start,
            weights32=self.weights32[wanted],
        )


@lru_cache(maxsize=1024)
def taps_for(n: int, m: int, filter: Filter, offset: float = 0.0, scale: float | None = None) -> Taps:
    """Returns the taps that resize an axis from `n` to `m` pixels.

    Output coordinate u lies at `offset + scale * u` in the source. By default the whole axis is resized.
    """
    reach, curve = _CURVES[filter]
    if scale is None:
        scale = n / m
    stretch = max(scale, 1.0)  # widening the curve antialiases a reduction
    centres = offset + (np.arange(m) + 0.5) * scale
    starts = np.minimum(np.maximum((centres - reach * stretch + 0.5).astype(np.int64), 0), n - 1)
    stops = np.minimum(np.maximum((centres + reach * stretch + 0.5).astype(np.int64), starts + 1), n)
    positions = starts[:, None] + np.arange((stops - starts).max())
    distances = (positions - centres[:, None] + 0.5) * (1 / stretch)
    weights = curve(distances) * (positions < stops[:, None])
    weights[weights.sum(axis=1) == 0, 0] = 1  # a box whose edge falls exactly on the only pixel

    # Zero weights at either end cost time, and would spread a NaN.
    used = weights != 0
    most_taps = used.shape[1]
    leading_zeros = used.argmax(axis=1)
    trailing_zeros = used[:, ::-1].argmax(axis=1)
    counts = most_taps - trailing_zeros - leading_zeros
    if leading_zeros.any():
        shifted = (leading_zeros[:, None] + np.arange(most_taps)) % most_taps
        weights = np.take_along_axis(weights, shifted, axis=1)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return Taps(starts + leading_zeros, counts, weights, n, weights.astype(np.float32))
