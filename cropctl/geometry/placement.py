"""Maps between a sample's coordinates and its source's. Labels and georeferences are moved by this.

Coordinates are continuous: pixel i covers [i, i + 1). A `View` could not do this job, because it cannot tell
a real pixel from its mirrored copy in the padding.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from cropctl.core.types import PixelSize, Size
from cropctl.geometry.window import Window


class AxisPlacement(NamedTuple):
    """Where one axis of a sample lies in its source.

    Sample coordinate u lies at `offset + scale * u` on `source_axis` (0 is y, 1 is x). A negative scale is a
    flip. Only `start <= u <= stop` holds real pixels; the rest is padding.
    """

    source_axis: int
    offset: float
    scale: float
    start: float
    stop: float

    def to_source(self, u: float) -> float:
        return self.offset + self.scale * u

    def from_source(self, s: float) -> float:
        return (s - self.offset) / self.scale

    @property
    def source_interval(self) -> tuple[float, float]:
        """The stretch of the source that the real pixels cover, low end first."""
        ends = self.to_source(self.start), self.to_source(self.stop)
        return min(ends), max(ends)

    def then(self, inner: "AxisPlacement") -> "AxisPlacement":
        """Given an axis that `inner` places on this one, returns its placement in the source."""
        low, high = sorted((inner.from_source(self.start), inner.from_source(self.stop)))
        start = min(max(low, inner.start), inner.stop)
        stop = max(min(high, inner.stop), start)
        offset = self.to_source(inner.offset)
        return AxisPlacement(self.source_axis, offset, self.scale * inner.scale, start, stop)


_fields_in = itemgetter(*AxisPlacement._fields)


@lru_cache(4096)  # the tiles of a row or a column share one
def _axis(source_axis: int, *numbers: float) -> AxisPlacement:
    return AxisPlacement(source_axis, *(n + 0.0 for n in numbers))  # the cache takes -0.0 for 0.0


class Placement(NamedTuple):
    """Where a sample lies in its source: one `AxisPlacement` for its rows, and one for its columns."""

    y: AxisPlacement
    x: AxisPlacement

    @classmethod
    def whole(cls, size: Size) -> "Placement":
        """The placement of an unchanged image."""
        return cls(
            AxisPlacement(0, 0.0, 1.0, 0.0, float(size[0])), AxisPlacement(1, 0.0, 1.0, 0.0, float(size[1]))
        )

    @classmethod
    def resized(cls, old: Size, new: Size) -> "Placement":
        return cls(*(AxisPlacement(a, 0.0, old[a] / new[a], 0.0, float(new[a])) for a in (0, 1)))

    @classmethod
    def windowed(cls, size: Size, windows: Sequence[Window], transposed: bool = False) -> "Placement":
        """The placement of the sample that two windows cut from an image of `size`, after any transpose."""
        axes = []
        for source_axis, window in zip((1, 0) if transposed else (0, 1), windows, strict=True):
            start, stop = window.within(0, size[source_axis])
            offset = window.start + 0.5 - window.step / 2  # pixel centres land on pixel centres
            axes.append(AxisPlacement(source_axis, offset, float(window.step), float(start), float(stop)))
        return cls(*axes)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Placement":
        return cls(_axis(*_fields_in(record["y"])), _axis(*_fields_in(record["x"])))

    def to_record(self) -> dict[str, Any]:
        return {"y": self.y._asdict(), "x": self.x._asdict()}

    def then(self, inner: "Placement") -> "Placement":
        """Given a sample that `inner` places in this one, returns its placement in the source."""
        return Placement(self[inner.y.source_axis].then(inner.y), self[inner.x.source_axis].then(inner.x))

    def inverse(self, source_size: Size) -> "Placement":
        """Where the source lies in this sample. Only what the sample shows of it counts as real."""
        axes = {}
        for own, axis in enumerate(self):
            low, high = (
                min(max(round(end, 6), 0), source_size[axis.source_axis]) for end in axis.source_interval
            )
            axes[axis.source_axis] = AxisPlacement(
                own, axis.from_source(0), 1 / axis.scale, float(low), float(high)
            )
        return Placement(axes[0], axes[1])

    def magnified(self, scale: int) -> "Placement":
        """The same placement for a sample and a source that both have `scale` times the resolution."""
        return Placement(
            *(a._replace(offset=a.offset * scale, start=a.start * scale, stop=a.stop * scale) for a in self)
        )

    def pixel_size(self, of_source: PixelSize) -> PixelSize:
        """The size of the sample's pixels, given that of the source's."""
        height, width = (of_source[axis.source_axis] * abs(axis.scale) for axis in self)
        return height, width

    @property
    def transposed(self) -> bool:
        return self.y.source_axis == 1

    @property
    def mirrored(self) -> bool:
        """Whether the sample is a mirror image of its source, which no rotation could undo."""
        return (self.y.scale * self.x.scale < 0) != self.transposed
