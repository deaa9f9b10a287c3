"""`untile` as a NumPy function."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl import kernels
from cropctl.array_tiles import Grid
from cropctl.arrays import Layout, pixel_array
from cropctl.core import values
from cropctl.core.dtypes import fill_values
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Blend, Spot
from cropctl.plan.joining import automatic_blend, looks_like_ids
from cropctl.plan.stages import Held


def untile(
    tiles: ArrayLike | Iterable[ArrayLike], grid: Grid, *, blend: Blend = "auto", layout: Layout = "NHWC"
) -> Array:
    """Puts tiles, or a model's outputs for them, back together. Unchanged tiles give the image bit for bit.

    `tiles` may be any iterable, in which an item with four axes is a batch. Of a generator's, one row is
    held at a time. The result takes its channels, dtype and scale from the tiles, and has their `layout`.

    >>> from cropctl import tile
    >>> _, grid = tile(np.zeros((1, 3)), [1, 2], overlap=[0, 1])
    >>> untile(np.array([[[0, 0]], [[2, 2]]]), grid, blend="mean").tolist()
    [[0, 1, 2]]
    """
    blend = values.named("blend", values.choice, blend, Blend)
    is_planar = values.named("layout", values.choice, layout, Layout) == "NCHW"
    if not isinstance(grid, Grid):
        raise ParameterError(f"grid must be the second result of `tile`, not a {type(grid).__name__}")
    # A lazy source may use its buffer again, so what it gives is copied, and blended as soon as it can be.
    is_lazy = isinstance(tiles, Iterable) and not (isinstance(tiles, Sequence) or hasattr(tiles, "__array__"))
    items: Any = tiles if is_lazy or isinstance(tiles, Sequence) else np.atleast_1d(np.asarray(tiles))
    stream = _counted(items, len(grid))
    if not is_lazy:
        stream = iter(list(stream))  # so that a wrong count is told first
    first = pixel_array(next(stream))
    if first.ndim not in (2, 3) or first.size == 0:
        raise ParameterError(
            "a tile must be HW, HWC or CHW, and not empty", f"the first has shape {first.shape}"
        )
    canvas = _Canvas(grid, first, is_planar and first.ndim == 3, blend)
    for number, pixels in enumerate(chain([first], stream)):
        canvas.add(number, pixels, is_lazy)
    out = canvas.out if first.ndim == 3 else canvas.out[..., 0]
    return out if len(grid.shape) == 4 else out[0]


def _counted(items: Iterable[ArrayLike], count: int) -> Iterator[Array]:
    """Yields each tile, also those of a batch."""
    given = 0
    for item in map(np.asarray, items):
        for pixels in item if item.ndim == 4 else (item,):
            if (given := given + 1) <= count:
                yield pixels
            elif isinstance(items, Iterator):  # it may never end
                raise ParameterError(f"the grid has {count} tiles, but more were given")
    if given != count:
        raise ParameterError(f"the grid has {count} tiles, but {given} were given")


class _Canvas:
    """The images that tiles are blended into, in the grid's order."""

    def __init__(self, grid: Grid, first: Array, is_planar: bool, blend: Blend) -> None:
        self._is_planar, self._rank = is_planar, first.ndim
        height, _, channels = self._channels_last(first).shape
        scale = max(height // grid._rows[0].length, 1)
        self._rows, self._columns = (
            [
                Spot(w.start * scale, min(w.start + w.length, n) * scale, w.start * scale, w.length * scale)
                for w in windows
            ]
            for windows, n in zip((grid._rows, grid._columns), grid._size, strict=True)
        )
        try:
            self._fill = fill_values(grid._fill, first.dtype, channels)
        except ParameterError:  # predictions need not have the image's channels or dtype
            self._fill = np.zeros(1, first.dtype)
        self._rule = automatic_blend(looks_like_ids(channels, first.dtype)) if blend == "auto" else blend
        count, size = len(grid) // (len(self._rows) * len(self._columns)), [n * scale for n in grid._size]
        self._channels = channels
        self.out = np.empty((count, channels, *size) if is_planar else (count, *size, channels), first.dtype)
        self._held: list[Held] = []
        self._done = 0  # the rows of the current image that are blended

    def _channels_last(self, pixels: Array) -> Array:
        return pixels.transpose(1, 2, 0) if self._is_planar else np.atleast_3d(pixels)

    def add(self, number: int, pixels: Array, is_lazy: bool) -> None:
        image, place = divmod(number, len(self._rows) * len(self._columns))
        row, column = divmod(place, len(self._columns))
        y, x = self._rows[row], self._columns[column]
        self._check(number, pixels, y, x)
        real = self._channels_last(pixels)[: y.stop - y.start, : x.stop - x.start]
        self._held.append((real.copy("K") if is_lazy else real, y, x))
        if column < len(self._columns) - 1:
            return
        if row == len(self._rows) - 1:
            self._blend(self._channels_last(self.out[image]), None)
        elif is_lazy:
            self._blend(self._channels_last(self.out[image]), self._rows[row + 1].start)

    def _check(self, number: int, pixels: Array, y: Spot, x: Spot) -> None:
        size, channels = (y.tile_length, x.tile_length), (self._channels,) * (self._rank == 3)
        expected = (*channels, *size) if self._is_planar else (*size, *channels)
        if (pixels.shape, pixels.dtype) != (expected, self.out.dtype):
            order = "first" if self._is_planar else 'last (or pass layout="NCHW")'
            raise ParameterError(
                f"tile {number} is {pixels.dtype} of shape {pixels.shape}, but must be {self.out.dtype} of "
                f"shape {expected}: channels {order}, at one whole multiple of the grid's tile size"
            )

    def _blend(self, image: Array, stop: int | None) -> None:
        """Finishes the rows up to `stop`, which no later tile reaches, or else the image."""
        part, top = image[self._done : stop], self._done
        if not self._is_planar:
            kernels.blend(self._held, self._rule, self._fill, part, top, 0)
        elif self._rule == "vote":  # whole pixels vote
            kernels.blend(self._held, self._rule, self._fill, mixed := np.empty_like(part, order="C"), top, 0)
            part[...] = mixed
        else:
            for n, fill in enumerate(np.broadcast_to(self._fill, self._channels)):
                planes = [(pixels[..., n, None], y, x) for pixels, y, x in self._held]
                kernels.blend(planes, self._rule, np.atleast_1d(fill), part[..., n, None], top, 0)
        self._done = stop or 0
        self._held = [
            (pixels[stop - y.start :].copy("K"), y._replace(start=stop), x)
            for pixels, y, x in self._held
            if stop and y.stop > stop
        ]
