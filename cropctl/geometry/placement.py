"""Maps between a sample's coordinates and its source's. Labels and georeferences are moved by this.

Coordinates are continuous: pixel i covers [i, i + 1). A `View` could not do this job, because it cannot tell
a real pixel from its mirrored copy in the padding.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, cast

from cropctl.core.types import PixelSize, Size
from cropctl.geometry.window import Window


class AxisPlacement(NamedTuple):
    """Where one axis of a sample lies in its source.

    Sample coordinate u lies at `offset + scale * u` on `source_axis`, which counts the axes of the source's
    size from 0. A negative scale is a flip. Only `start <= u <= stop` holds real pixels; the rest is padding.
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
        ends = self.offset + self.scale * self.start, self.offset + self.scale * self.stop
        return min(ends), max(ends)

    def then(self, inner: "AxisPlacement") -> "AxisPlacement":
        """Given an axis that `inner` places on this one, returns its placement in the source."""
        # The ends of this axis's real pixels, in the coordinates of `inner`
        low = (self.start - inner.offset) / inner.scale
        high = (self.stop - inner.offset) / inner.scale
        if high < low:
            low, high = high, low
        start = min(max(low, inner.start), inner.stop)
        stop = max(min(high, inner.stop), start)
        offset = self.offset + self.scale * inner.offset
        return AxisPlacement(self.source_axis, offset, self.scale * inner.scale, start, stop)


_axis_fields = itemgetter(*AxisPlacement._fields)


@lru_cache(4096)  # the tiles of a row or a column share one
def _shared_axis(source_axis: int, offset: float, scale: float, start: float, stop: float) -> AxisPlacement:
    # The cache takes -0.0 for 0.0, and 1 for 1.0. Adding 0.0 makes the result the same whichever came first.
    return AxisPlacement(source_axis, offset + 0.0, scale + 0.0, start + 0.0, stop + 0.0)


AXIS_NAMES = "zyx"  # in keys and records; a flat image has the last two


class Placement(tuple[AxisPlacement, ...]):
    """Where a sample lies in its source: an `AxisPlacement` for its rows and columns, after any depth's."""

    __slots__ = ()

    # This kind of property runs no Python code.
    y = cast(AxisPlacement, property(itemgetter(-2)))
    x = cast(AxisPlacement, property(itemgetter(-1)))

    @classmethod
    def whole(cls, size: Size) -> "Placement":
        """Returns the placement of an unchanged image."""
        return cls.resized(size, size)

    @classmethod
    def resized(cls, old: Size, new: Size) -> "Placement":
        """Returns the placement of an image that was resized from `old` to `new`."""
        axes = []
        for number, length in enumerate(new):
            axes.append(AxisPlacement(number, 0.0, old[number] / length, 0.0, float(length)))
        return cls(axes)

    @classmethod
    def windowed(cls, size: Size, windows: Sequence[Window], transposed: bool = False) -> "Placement":
        """Returns the placement of what the windows cut from an image of `size`, after any transpose."""
        source_axes = list(range(len(size)))
        if transposed:
            source_axes[-2], source_axes[-1] = source_axes[-1], source_axes[-2]
        axes = []
        for source_axis, window in zip(source_axes, windows, strict=True):
            start, stop = window.within(0, size[source_axis])
            offset = window.start + 0.5 - window.step / 2  # pixel centres land on pixel centres
            axes.append(AxisPlacement(source_axis, offset, float(window.step), float(start), float(stop)))
        return cls(axes)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Placement":
        axes = []
        for name in AXIS_NAMES[-len(record) :]:
            axes.append(_shared_axis(*_axis_fields(record[name])))
        return cls(axes)

    def to_record(self) -> dict[str, Any]:
        record = {}
        names = AXIS_NAMES[-len(self) :]  # a flat image has no z
        for name, (source_axis, offset, scale, start, stop) in zip(names, self, strict=True):
            record[name] = {
                "source_axis": source_axis,
                "offset": offset,
                "scale": scale,
                "start": start,
                "stop": stop,
            }
        return record

    def then(self, inner: "Placement") -> "Placement":
        """Given a sample that `inner` places in this one, returns its placement in the source."""
        axes = []
        for axis in inner:
            axes.append(self[axis.source_axis].then(axis))
        return Placement(axes)

    def inverse(self, source_size: Size) -> "Placement":
        """Returns where the source lies in this sample. Only what the sample shows of it counts as real."""
        axes = {}
        for sample_axis, axis in enumerate(self):
            length = source_size[axis.source_axis]
            low, high = axis.source_interval
            axes[axis.source_axis] = AxisPlacement(
                source_axis=sample_axis,
                offset=axis.from_source(0),
                scale=1 / axis.scale,
                start=float(min(max(round(low, 6), 0), length)),
                stop=float(min(max(round(high, 6), 0), length)),
            )
        return Placement(axes[source_axis] for source_axis in sorted(axes))

    def magnified(self, scale: int) -> "Placement":
        """Returns the same placement for a sample and a source that have `scale` times the resolution."""
        axes = []
        for axis in self:
            axes.append(
                axis._replace(offset=axis.offset * scale, start=axis.start * scale, stop=axis.stop * scale)
            )
        return Placement(axes)

    def pixel_size(self, of_source: PixelSize) -> PixelSize:
        """Returns the size of the sample's pixels, given that of the source's. Both may lack the depth."""
        lengths = []
        for axis in self[-len(of_source) :]:
            from_end = axis.source_axis - len(self)  # -1 is x, with or without a depth
            lengths.append(of_source[from_end] * abs(axis.scale))
        return tuple(lengths)

    @property
    def transposed(self) -> bool:
        """True if the rows and the columns have changed places. A volume's depth always stays first."""
        return self.y.source_axis > self.x.source_axis

    @property
    def mirrored(self) -> bool:
        """True if a flat sample is a mirror image of its source, which no rotation could undo."""
        has_one_flip = self.y.scale * self.x.scale < 0
        return has_one_flip != self.transposed
