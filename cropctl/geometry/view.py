"""Composes any chain of crops, pads, flips and transposes into one table of source indices for each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array
from cropctl.geometry.window import Indices, Window


class Axis:
    """What one output axis reads. An entry of `indices` is a source index, or -k for the view's k-th fill.

    `sources` are the source's axes. With several, the index counts through them in row-major order, which
    interleaves them. Crops and flips keep `indices` a `range`, which makes them several times as quick to
    plan.
    """

    def __init__(self, sources: tuple[int, ...], indices: Indices | range) -> None:
        self.sources, self.indices = sources, indices
        # Tiles of one row or column share their axis, so a 100 x 100 grid needs 200 tables.
        self._memo: dict[Any, Any] = {}

    @property
    def table(self) -> Indices:
        """The indices as an array."""
        indices = self.indices
        return _table(indices) if isinstance(indices, range) else indices

    def pick(self, positions: Indices, fill_number: int = 0) -> "Axis":
        """Returns the axis that reads these positions of this one. Position -1 takes the fill."""
        return Axis(self.sources, np.concatenate((self.table, (-fill_number,)))[positions])

    def take(self, window: Window, fill_number: int) -> "Axis":
        """Returns the axis that reads a window of this one. Constant padding takes fill `fill_number`."""
        n, key = len(self.indices), (window, fill_number)
        if window[:3] == (0, n, 1):
            return self
        if key not in self._memo:
            if window.overhangs(n):
                self._memo[key] = self.pick(window.indices(n), fill_number)
            else:
                self._memo[key] = Axis(
                    self.sources, self.indices[window.start :: window.step][: window.length]
                )
        taken: Axis = self._memo[key]
        return taken

    @cached_attribute
    def span(self) -> slice:
        """The shortest slice of the source that holds every index that is read."""
        real = self.indices
        if isinstance(real, range):
            return slice(min(real[0], real[-1]), max(real[0], real[-1]) + 1) if real else slice(0, 0)
        real = real[real >= 0]
        return slice(int(real.min()), int(real.max()) + 1) if len(real) else slice(0, 0)

    @cached_attribute
    def is_slice(self) -> bool:
        """Whether the axis reads consecutive indices, in order and with no fill."""
        indices = self.indices
        if len(self.sources) > 1 or not len(indices) or (first := int(indices[0])) < 0:
            return False
        counting = range(first, first + len(indices))
        if isinstance(indices, range):
            return indices == counting
        return int(indices[-1]) == counting[-1] and indices.tobytes() == _table(counting).tobytes()

    @cached_attribute
    def from_span(self) -> "Axis":
        """The same axis, for a source that was cut down to `span`."""
        indices, first = self.indices, self.span.start
        if isinstance(indices, range):
            return Axis(self.sources, range(indices.start - first, indices.stop - first, indices.step))
        return Axis(self.sources, np.where(indices < 0, indices, indices - first))

    def byte_offsets(self, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, Indices]:
        """Returns the lowest byte offset read, and each index's offset from it. Fills stay negative."""
        key = tuple([(shape[source], strides[source]) for source in self.sources])
        if key not in self._memo:
            if self.span.stop > prod([n for n, _ in key]):  # kernels check no bounds
                raise IndexError(f"a view reads index {self.span.stop - 1} of an array of shape {shape}")
            self._memo[key] = self._offsets(key) if len(key) > 1 else self._offsets_along(key[0][1])
        result: tuple[int, Indices] = self._memo[key]
        return result

    def _offsets_along(self, stride: int) -> tuple[int, Indices]:
        nearest = self.span.start if stride >= 0 else max(self.span.stop - 1, 0)
        table = self.table
        offsets = (table - nearest) * stride
        return nearest * stride, offsets if isinstance(self.indices, range) else np.where(
            table < 0, table, offsets
        )

    def _offsets(self, lengths_and_strides: tuple[tuple[int, int], ...]) -> tuple[int, Indices]:
        table = self.table
        positions, offsets = np.maximum(table, 0), np.zeros_like(table)
        for n, stride in reversed(lengths_and_strides):
            positions, index = np.divmod(positions, max(n, 1))
            offsets += index * stride
        lowest = int(offsets.min())
        return lowest, np.where(table < 0, table, offsets - lowest)


def _table(indices: range) -> Indices:
    return np.arange(indices.start, indices.stop, indices.step, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class View:
    """Says which source element each output element comes from. Adding a step to it reads no pixel.

    A fill is the value of constant padding: one number, or one for each position of `channel_axis`. Where two
    axes name different fills the later one wins, as it would if the steps ran one by one.
    """

    axes: tuple[Axis, ...]
    channel_axis: int
    fills: tuple[Array, ...] = ()

    @classmethod
    def of(cls, shape: Sequence[int], channel_axis: int = -1) -> "View":
        """The view that changes nothing."""
        return cls(
            tuple([Axis((a,), range(n)) for a, n in enumerate(shape)]), channel_axis % max(len(shape), 1)
        )

    @classmethod
    def merging(
        cls, shape: Sequence[int], groups: Sequence[tuple[int, ...]], channel_axis: int = -1
    ) -> "View":
        """A transpose and a reshape in one: each group of source axes becomes one output axis."""
        axes = (Axis(group, range(prod(shape[a] for a in group))) for group in groups)
        return cls(tuple(axes), channel_axis % max(len(groups), 1))

    @cached_attribute
    def shape(self) -> tuple[int, ...]:
        return tuple([len(axis.indices) for axis in self.axes])

    def take(self, windows: Mapping[int, Window], fill: Array | None = None) -> "View":
        """Applies a window to each of the given axes."""
        axes, fills = list(self.axes), self.fills
        if channels := windows.get(self.channel_axis):
            kept = channels.indices(self.shape[self.channel_axis])
            fills = tuple(old[kept] if len(old) > 1 else old for old in fills)
        needs_fill = False
        for axis, window in windows.items():
            padded = window.needs_fill(self.shape[axis])
            axes[axis] = axes[axis].take(window, len(fills) + 1 if padded else 0)
            needs_fill |= padded
        if needs_fill:
            assert fill is not None
            fills += (fill,)
        return View(tuple(axes), self.channel_axis, fills)

    def pick(self, indices: Mapping[int, Indices]) -> "View":
        """Reads the given positions of spatial axes. They must all lie inside the view."""
        axes = (axis.pick(indices[a]) if a in indices else axis for a, axis in enumerate(self.axes))
        return View(tuple(axes), self.channel_axis, self.fills)

    def pick_channels(self, indices: Indices) -> "View":
        axes = (axis.pick(indices) if a == self.channel_axis else axis for a, axis in enumerate(self.axes))
        return View(
            tuple(axes), self.channel_axis, tuple(f[indices] if len(f) > 1 else f for f in self.fills)
        )

    def swap(self, first: int, second: int) -> "View":
        """Transposes two spatial axes."""
        axes = list(self.axes)
        axes[first], axes[second] = axes[second], axes[first]
        return View(tuple(axes), self.channel_axis, self.fills)

    @cached_attribute
    def source_window(self) -> tuple[slice, slice, int]:
        """The rows and columns that are read from an image, and the output axis that steps through rows."""
        down = int(self.axes[0].sources > self.axes[1].sources)
        return self.axes[down].span, self.axes[1 - down].span, down

    @cached_attribute
    def is_crop(self) -> bool:
        """Whether the view is a plain box of the source."""
        return all(axis.sources == (a,) and axis.is_slice for a, axis in enumerate(self.axes))

    @cached_attribute
    def from_spans(self) -> "View":
        """The same view, for a source that was cut down to the spans of its spatial axes."""
        axes = (axis if a == self.channel_axis else axis.from_span for a, axis in enumerate(self.axes))
        return View(tuple(axes), self.channel_axis, self.fills)
