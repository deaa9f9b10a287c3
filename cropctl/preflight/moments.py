"""Each channel's mean and standard deviation, from sums that can be added in any order."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.plan.nodata import is_valid

PIECE_PIXELS = 1 << 17  # stays in the cache, and its squares of 16-bit values add up exactly in float64


class Moments(NamedTuple):
    """The sums of one channel. They are exact fractions, so their order does not change the result."""

    pixels: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    least: float = math.inf
    most: float = -math.inf

    def plus(self, other: "Moments") -> "Moments":
        return Moments(
            self.pixels + other.pixels,
            self.total + other.total,
            self.squares + other.squares,
            min(self.least, other.least),
            max(self.most, other.most),
        )

    @property
    def mean(self) -> float:
        return float(self.total / self.pixels)

    @property
    def std(self) -> float:
        variance = max(self.squares / self.pixels - (self.total / self.pixels) ** 2, Fraction(0))
        return float((Decimal(variance.numerator) / variance.denominator).sqrt())  # it may not fit a float


def added(first: Sequence[Moments], second: Sequence[Moments]) -> list[Moments]:
    return [a.plus(b) for a, b in zip(first, second, strict=True)] if first else list(second)


def moments_of(pixels: Array, nodata: float | None) -> list[Moments]:
    """Sums each channel, leaving out NoData, NaN and infinity."""
    moments: list[Moments] = []
    for piece in _pieces(pixels):
        moments = added(moments, [_of_channel(piece[..., c], nodata) for c in range(piece.shape[2])])
    return moments


def _pieces(pixels: Array) -> Iterator[Array]:
    rows = max(PIECE_PIXELS // pixels.shape[1], 1)
    return (pixels[top : top + rows] for top in range(0, len(pixels), rows))


def _of_channel(channel: Array, nodata: float | None) -> Moments:
    if nodata is not None:
        channel = channel[is_valid(channel, nodata)]
    if channel.dtype.kind == "f":
        channel = channel[np.isfinite(channel)]
    if not (count := channel.size):
        return Moments()
    values = channel.astype(np.float64).ravel()
    least, most = float(values.min()), float(values.max())
    unit = 1 << 600 if max(-least, most) > 1e140 else 1  # whose squares would overflow
    if unit > 1:
        values /= float(unit)
    # About one of the values, or a large mean would round the spread away.
    pivot = Fraction(values[0])
    values -= values[0]
    total, squares = Fraction(values.sum()), Fraction(float(values @ values))
    squares += (2 * total + count * pivot) * pivot
    return Moments(count, (total + count * pivot) * unit, squares * unit**2, least, most)
