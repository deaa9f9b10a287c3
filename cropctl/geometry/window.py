"""Windows, which describe what a crop, flip, pad or tile does to one axis."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cropctl.errors import ParameterError

Indices = NDArray[np.int64]
PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


class Window(NamedTuple):
    """Reads `length` positions of an axis: `start`, `start + step` and so on.

    Positions past the ends of the axis are padding, of the kind that `mode` names. Every crop, flip, pad,
    tile and space-to-batch phase is a window.
    """

    start: int
    length: int
    step: int = 1
    mode: PadMode = "constant"

    @classmethod
    def reversed(cls, n: int) -> "Window":
        """Returns the window that flips an axis of `n` pixels."""
        return cls(n - 1, n, -1)

    @classmethod
    def centred(cls, n: int, length: int, mode: PadMode = "constant") -> "Window":
        """Crops or pads an axis of `n` to `length`. Either way, the odd pixel is at the end."""
        if length <= n:
            return cls((n - length) // 2, length, 1, mode)
        padding_before = (length - n) // 2
        return cls(-padding_before, length, 1, mode)

    def within(self, low: int, high: int) -> tuple[int, int]:
        """Returns the start and stop of this window's positions that read indices in `range(low, high)`."""
        near, far = low, high - 1  # the first and the last of those indices, in the window's direction
        if self.step < 0:
            near, far = far, near
        first = -((self.start - near) // self.step)  # rounded up
        first = min(max(first, 0), self.length)
        stop = min((far - self.start) // self.step + 1, self.length)
        return first, max(first, stop)

    def overhangs(self, n: int) -> bool:
        """True if the window reaches past either end of an axis of `n` pixels."""
        last = self.start + self.step * (self.length - 1)
        return self.length > 0 and not (0 <= self.start < n and 0 <= last < n)

    def needs_fill(self, n: int) -> bool:
        """True if the window has constant padding on an axis of `n` pixels."""
        return self.mode == "constant" and self.overhangs(n)

    def indices(self, n: int) -> Indices:
        """Returns the index that each position reads on an axis of `n`, or -1 where it takes a fill."""
        wanted = np.arange(self.start, self.start + self.step * self.length, self.step, dtype=np.int64)
        if not self.overhangs(n):
            return wanted
        if self.mode == "constant":
            return np.where((wanted >= 0) & (wanted < n), wanted, -1)
        if n == 0:
            raise ParameterError(f"an empty axis has nothing to pad with in mode {self.mode}", "use constant")
        if self.mode == "edge":
            return wanted.clip(0, n - 1)
        if self.mode == "wrap":
            return wanted % n
        if self.mode == "symmetric":
            phase = wanted % (2 * n)
            return np.minimum(phase, 2 * n - 1 - phase)
        period = max(2 * n - 2, 1)  # reflect
        phase = wanted % period
        return np.minimum(phase, period - phase)

    def magnified(self, scale: int) -> "Window":
        """Returns the same window on an axis with `scale` times the resolution. The step must be 1 or -1."""
        first = self.start * scale
        if self.step < 0:
            first += scale - 1
        return Window(first, self.length * scale, self.step, self.mode)


_length = attrgetter("length")


def size_of(windows: Iterable[Window]) -> tuple[int, ...]:
    """Returns the size of what these windows read."""
    return tuple(map(_length, windows))


def nearest_indices(n: int, m: int) -> Indices:
    """Returns the indices that resize an axis from `n` to `m` pixels by nearest neighbour.

    They are floor((i + 0.5) * n / m), worked out in integers so that ties are exact.
    """
    return (2 * np.arange(m, dtype=np.int64) + 1) * n // (2 * m)
