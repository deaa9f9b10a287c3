"""Any chain of pixel moves, as one table of source indices an axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from cropctl.geometry.window import Indices, Window
from cropctl.raster import Array


@dataclass(frozen=True, eq=False)
class Axis:
    """One output axis. An entry of `table` is a source index, or -k for the view's k-th fill.

    With several `sources`, the index counts through them in row-major order, which interleaves them.
    """

    sources: tuple[int, ...]
    table: Indices
    # Tiles of one row or column share their axis, so a 100 x 100 grid needs 200 tables.
    _memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    def pick(self, indices: Indices, fill_number: int = 0) -> "Axis":
        """The axis that reads these positions of this one; -1 takes the fill."""
        return Axis(self.sources, np.append(self.table, -fill_number)[indices])

    def take(self, window: Window, fill_number: int) -> "Axis":
        key = (window, fill_number)
        if key not in self._memo:
            self._memo[key] = self.pick(window.indices(len(self.table)), fill_number)
        taken: Axis = self._memo[key]
        return taken

    @cached_property
    def span(self) -> slice:
        """The least stretch of the source that holds every index read."""
        real = self.table[self.table >= 0]
        return slice(int(real.min()), int(real.max()) + 1) if len(real) else slice(0, 0)

    @cached_property
    def is_slice(self) -> bool:
        whole_span = np.arange(self.span.start, self.span.stop)
        return len(self.sources) == 1 and np.array_equal(self.table, whole_span)

    @cached_property
    def from_span(self) -> "Axis":
        """The same axis, for a source that was cut down to `span`."""
        return Axis(self.sources, np.where(self.table < 0, self.table, self.table - self.span.start))

    def byte_offsets(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, Indices]:
        """The lowest offset read, and the table as offsets from it. Fills stay negative."""
        key = tuple((shape[source], strides[source]) for source in self.sources)
        if key not in self._memo:
            if self.span.stop > prod(n for n, _ in key):  # kernels check no bounds
                raise IndexError(f"a view reads index {self.span.stop - 1} of an array of shape {shape}")
            offsets, rest = np.zeros_like(self.table), np.maximum(self.table, 0)
            for n, stride in reversed(key):
                rest, index = np.divmod(rest, max(n, 1))
                offsets += index * stride
            lowest = int(offsets.min())
            self._memo[key] = lowest, np.where(self.table < 0, self.table, offsets - lowest)
        result: tuple[int, Indices] = self._memo[key]
        return result


@dataclass(frozen=True, eq=False)
class View:
    """Where each output element comes from. Adding a step composes tables and reads no pixel.

    Each fill is one value, or one for each position of `channel_axis`. Where two axes name different
    fills, the later one wins, as it would step by step.
    """

    axes: tuple[Axis, ...]
    channel_axis: int
    fills: tuple[Array, ...] = ()

    @classmethod
    def of(cls, shape: Sequence[int], channel_axis: int = -1) -> "View":
        """The view that changes nothing."""
        return cls.merging(shape, [(axis,) for axis in range(len(shape))], channel_axis)

    @classmethod
    def merging(
        cls, shape: Sequence[int], groups: Sequence[tuple[int, ...]], channel_axis: int = -1
    ) -> "View":
        """A transpose and a reshape in one: each group of source axes becomes one output axis."""
        axes = (Axis(group, np.arange(prod(shape[a] for a in group), dtype=np.int64)) for group in groups)
        return cls(tuple(axes), channel_axis % max(len(groups), 1))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.table) for axis in self.axes)

    def take(self, windows: Mapping[int, Window], fill: Array | None = None) -> "View":
        """Applies a window to each of the given axes."""
        axes, fills = list(self.axes), self.fills
        if channels := windows.get(self.channel_axis):
            kept = channels.indices(self.shape[self.channel_axis])
            fills = tuple(old[kept] if len(old) > 1 else old for old in fills)
        needs_fill = False
        for axis, window in windows.items():
            padded = window.mode == "constant" and window.overhangs(self.shape[axis])
            axes[axis] = axes[axis].take(window, len(fills) + 1 if padded else 0)
            needs_fill |= padded
        if needs_fill:
            assert fill is not None
            fills += (fill,)
        return View(tuple(axes), self.channel_axis, fills)

    def pick(self, indices: Mapping[int, Indices]) -> "View":
        """Reads the given positions of spatial axes, none of them outside."""
        axes = (axis.pick(indices[a]) if a in indices else axis for a, axis in enumerate(self.axes))
        return View(tuple(axes), self.channel_axis, self.fills)

    def swap(self, first: int, second: int) -> "View":
        """Transposes two spatial axes."""
        axes = list(self.axes)
        axes[first], axes[second] = axes[second], axes[first]
        return View(tuple(axes), self.channel_axis, self.fills)

    @cached_property
    def is_crop(self) -> bool:
        """Whether the view is a plain box of the source."""
        return all(axis.sources == (a,) and axis.is_slice for a, axis in enumerate(self.axes))

    @cached_property
    def from_spans(self) -> "View":
        """The same view, for a source that was cut down to the spans of its spatial axes."""
        axes = (axis if a == self.channel_axis else axis.from_span for a, axis in enumerate(self.axes))
        return View(tuple(axes), self.channel_axis, self.fills)
