"""Composes any chain of crops, pads, flips and transposes into one table of source indices for each axis."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array, Region
from cropctl.geometry.window import Indices, Window


class Axis:
    """What one output axis reads. An entry of `indices` is a source index, or -k for the view's k-th fill.

    `sources` are the source's axes. With several, the index counts through them in row-major order, which
    interleaves them. Crops and flips keep `indices` a `range`, which makes them several times as quick to
    plan.
    """

    def __init__(self, sources: tuple[int, ...], indices: Indices | range) -> None:
        self.sources = sources
        self.indices = indices
        # Tiles of one row or column share their axis, so a 100 x 100 grid needs 200 tables.
        self._memo: dict[Any, Any] = {}  # the results of `take` and `byte_offsets`
        if isinstance(indices, range) and indices.step == 1 and indices and len(sources) == 1:
            # A plain crop, as most axes are, needs neither of these worked out.
            self.span = slice(indices.start, indices.stop)
            self.is_slice = True

    @property
    def table(self) -> Indices:
        """The indices as an array."""
        indices = self.indices
        return _table(indices) if isinstance(indices, range) else indices

    def pick(self, positions: Indices, fill_number: int = 0) -> "Axis":
        """Returns the axis that reads these positions of this one. Position -1 takes the fill."""
        table_and_fill = np.concatenate((self.table, (-fill_number,)))
        return Axis(self.sources, table_and_fill[positions])

    def take(self, window: Window, fill_number: int) -> "Axis":
        """Returns the axis that reads a window of this one. Constant padding takes fill `fill_number`."""
        n = len(self.indices)
        if window.start == 0 and window.length == n and window.step == 1:
            return self
        key = (window, fill_number)
        if key not in self._memo:
            if window.overhangs(n):
                assert fill_number or window.mode != "constant", "constant padding needs a fill"
                self._memo[key] = self.pick(window.indices(n), fill_number)
            else:
                indices = self.indices[window.start :: window.step][: window.length]
                self._memo[key] = Axis(self.sources, indices)
        taken: Axis = self._memo[key]
        return taken

    @cached_attribute
    def span(self) -> slice:
        """The shortest slice of the source that holds every index that is read."""
        indices = self.indices
        if not isinstance(indices, range):
            indices = indices[indices >= 0]  # without the fills
        if len(indices) == 0:
            return slice(0, 0)
        if isinstance(indices, range):
            ends = indices[0], indices[-1]
            return slice(min(ends), max(ends) + 1)
        return slice(int(indices.min()), int(indices.max()) + 1)

    @cached_attribute
    def is_slice(self) -> bool:
        """True if the axis reads consecutive indices, in order and with no fill."""
        indices = self.indices
        if len(self.sources) > 1 or len(indices) == 0:
            return False
        first = int(indices[0])
        if first < 0:
            return False
        consecutive = range(first, first + len(indices))
        if isinstance(indices, range):
            return indices == consecutive
        return int(indices[-1]) == consecutive[-1] and indices.tobytes() == _table(consecutive).tobytes()

    @cached_attribute
    def from_span(self) -> "Axis":
        """The same axis, for a source that was cut down to `span`."""
        indices = self.indices
        first = self.span.start
        if isinstance(indices, range):
            return Axis(self.sources, range(indices.start - first, indices.stop - first, indices.step))
        return Axis(self.sources, np.where(indices < 0, indices, indices - first))

    def byte_offsets(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, Indices]:
        """Returns the lowest byte offset read, and each index's offset from it. Fills stay negative."""
        key = tuple([(shape[source], strides[source]) for source in self.sources])
        if key not in self._memo:
            if self.span.stop > prod([n for n, _ in key]):  # kernels check no bounds
                raise IndexError(f"a view reads index {self.span.stop - 1} of an array of shape {shape}")
            if len(self.sources) == 1:
                self._memo[key] = self._offsets_along(strides[self.sources[0]])
            else:
                self._memo[key] = self._interleaved_offsets(key)
        result: tuple[int, Indices] = self._memo[key]
        return result

    def _offsets_along(self, stride: int) -> tuple[int, Indices]:
        nearest = self.span.start if stride >= 0 else max(self.span.stop - 1, 0)
        table = self.table
        offsets = (table - nearest) * stride
        if not isinstance(self.indices, range):  # a range has no fills
            offsets = np.where(table < 0, table, offsets)
        return nearest * stride, offsets

    def _interleaved_offsets(self, lengths_and_strides: tuple[tuple[int, int], ...]) -> tuple[int, Indices]:
        table = self.table
        positions = np.maximum(table, 0)
        offsets = np.zeros_like(table)
        for n, stride in reversed(lengths_and_strides):
            positions, index = np.divmod(positions, max(n, 1))
            offsets += index * stride
        lowest = int(offsets.min())
        return lowest, np.where(table < 0, table, offsets - lowest)


def _table(indices: range) -> Indices:
    return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)


class View:
    """Says which source element each output element comes from. Adding a step to it reads no pixel.

    A fill is the value of constant padding: one number, or one for each position of `channel_axis`. Where two
    axes name different fills the later one wins, as it would if the steps ran one by one.

    A view never changes once it is made.
    """

    def __init__(self, axes: tuple[Axis, ...], channel_axis: int, fills: tuple[Array, ...] = ()) -> None:
        self.axes = axes
        self.channel_axis = channel_axis
        self.fills = fills
        self.shape: tuple[int, ...] = ()
        self.is_crop = True  # the view is a plain box of the source
        for number, axis in enumerate(axes):
            self.shape += (len(axis.indices),)
            if self.is_crop:
                self.is_crop = axis.sources == (number,) and axis.is_slice

    @classmethod
    def of(cls, shape: Sequence[int], channel_axis: int = -1) -> "View":
        """Returns the view that changes nothing."""
        axes = []
        for number, length in enumerate(shape):
            axes.append(Axis((number,), range(length)))
        return cls(tuple(axes), channel_axis % max(len(axes), 1))

    @classmethod
    def merging(
        cls, shape: Sequence[int], groups: Sequence[tuple[int, ...]], channel_axis: int = -1
    ) -> "View":
        """Returns a transpose and a reshape in one: each group of source axes becomes one output axis."""
        axes = []
        for group in groups:
            length = prod([shape[source] for source in group])
            axes.append(Axis(group, range(length)))
        return cls(tuple(axes), channel_axis % max(len(axes), 1))

    def take(self, windows: Mapping[int, Window], fill: Array | None = None) -> "View":
        """Applies a window to each of the given axes. Constant padding needs a `fill`."""
        fills = self.fills
        if self.channel_axis in windows:
            channels = len(self.axes[self.channel_axis].indices)
            fills = _fills_of_channels(fills, windows[self.channel_axis].indices(channels))
        axes = list(self.axes)
        fills_with_new = fills
        for number, window in windows.items():
            axis = axes[number]
            fill_number = 0
            if fill is not None and window.needs_fill(len(axis.indices)):
                fills_with_new = (*fills, fill)
                fill_number = len(fills_with_new)
            axes[number] = axis.take(window, fill_number)
        return View(tuple(axes), self.channel_axis, fills_with_new)

    def pick(self, indices: Mapping[int, Indices]) -> "View":
        """Reads the given positions of spatial axes. They must all lie inside the view."""
        axes = []
        for number, axis in enumerate(self.axes):
            axes.append(axis.pick(indices[number]) if number in indices else axis)
        return View(tuple(axes), self.channel_axis, self.fills)

    def pick_channels(self, indices: Indices) -> "View":
        """Reads the given channels, in that order."""
        axes = list(self.axes)
        axes[self.channel_axis] = axes[self.channel_axis].pick(indices)
        return View(tuple(axes), self.channel_axis, _fills_of_channels(self.fills, indices))

    def swap(self, first: int, second: int) -> "View":
        """Transposes two spatial axes."""
        axes = list(self.axes)
        axes[first], axes[second] = axes[second], axes[first]
        return View(tuple(axes), self.channel_axis, self.fills)

    @cached_attribute
    def source_region(self) -> tuple[Region, int]:
        """The region that is read from a picture whose channels are last, and how many pixels that is."""
        spans = [slice(0)] * (len(self.axes) - 1)
        pixels = 1
        for axis in self.axes[:-1]:
            spans[axis.sources[0]] = axis.span  # the view may be transposed
            pixels *= axis.span.stop - axis.span.start
        return tuple(spans), pixels

    @cached_attribute
    def from_spans(self) -> "View":
        """The same view, for a source that was cut down to the spans of its spatial axes."""
        axes = []
        for number, axis in enumerate(self.axes):
            axes.append(axis if number == self.channel_axis else axis.from_span)
        return View(tuple(axes), self.channel_axis, self.fills)


def _fills_of_channels(fills: tuple[Array, ...], channels: Indices) -> tuple[Array, ...]:
    """Returns the fills for a choice of channels. A fill of one value serves any channels."""
    return tuple([fill[channels] if len(fill) > 1 else fill for fill in fills])
