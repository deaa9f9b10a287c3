"""`tile` and `untile` as NumPy functions, and the `Grid` that passes from one to the other."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl import kernels
from cropctl.api.arrays import FillLike, ImageBatch, Layout, SizeLike, parse_arguments, pixel_array
from cropctl.core import values
from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.types import Array, Size
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import PadMode, Window
from cropctl.images.npy import looks_channels_first
from cropctl.steps.tiles import Edge, Tile

if TYPE_CHECKING:
    from cropctl.kernels.blending import PlacedPixels


@dataclass(frozen=True)
class Grid:
    """Where `tile` took its tiles from. `shape` is the image's, and `len` is the number of tiles."""

    shape: tuple[int, ...]
    _windows: tuple[tuple[Window, ...], ...]  # on each axis of the size
    _image_size: Size
    _fill: tuple[int | float, ...]

    @property
    def origins(self) -> list[tuple[int, ...]]:
        """The (y, x) of each tile of one image, or the (z, y, x) of each patch, in row-major order."""
        return [tuple(window.start for window in windows) for windows in product(*self._windows)]

    @property
    def _is_of_batch(self) -> bool:
        return len(self.shape) == len(self._windows) + 2

    def __len__(self) -> int:
        image_count = self.shape[0] if self._is_of_batch else 1
        return image_count * prod(map(len, self._windows))

    def __repr__(self) -> str:
        counts = " x ".join(str(len(windows)) for windows in self._windows)
        return f"<Grid of {counts} tiles on shape {self.shape}>"


def check_grid(grid: object) -> None:
    if not isinstance(grid, Grid):
        raise ParameterError(f"grid must be the second result of `tile`, not a {type(grid).__name__}")


def tile(
    image: ArrayLike,
    size: SizeLike,
    *,
    overlap: SizeLike = 0,
    edge: Edge = "shift",
    mode: PadMode = "constant",
    fill: FillLike | None = None,
    layout: Layout = "NHWC",
) -> tuple[Array | list[Array], Grid]:
    """Cuts an HW or HWC image, or each of an NHWC batch, into patches in row-major order.

    The tiles are one stacked array, or a list with `edge="partial"`, where they differ in size. For CHW
    or NCHW, pass `layout="NCHW"`; without that, a shape such as (3, 512, 768) gives a warning.

    With a `size` of three numbers, the array is a volume: DHW, DHWC or NDHWC, or CDHW or NCDHW with
    `layout="NCHW"`. By default `fill` is 0 for images, and for volumes the lowest value.

    >>> tiles, grid = tile(np.arange(5).reshape(1, 5), [1, 4], edge="pad", mode="reflect")
    >>> tiles.tolist(), grid.origins
    ([[[0, 1, 2, 3]], [[4, 3, 2, 1]]], [(0, 0), (0, 4)])
    """
    array = pixel_array(image)
    step = parse_arguments(Tile, size=size, overlap=overlap, edge=edge, mode=mode, fill=fill)
    if step.axes == 3:
        step = step.with_depth()
    axes = len(step.size)
    if not axes <= array.ndim <= axes + 2 or array.size == 0:
        kinds = "an image must be HW, HWC or NHWC" if axes == 2 else "a volume must be DHW, DHWC or NDHWC"
        raise ParameterError(f"{kinds}, and not empty; this one has shape {array.shape}")
    images = ImageBatch.of(array, layout, axes)
    if images.has_channel_axis and not images.is_planar:
        _warn_if_channels_first(array.shape, axes)
    check_size(*step.size)
    windows = step.grid(images.size)
    fill_pixel = _fill_for(images, windows, step)
    grid = Grid(array.shape, tuple(map(tuple, windows)), images.size, tuple(fill_pixel.tolist()))

    if edge == "partial":
        return _cut_one_by_one(images, windows), grid
    tiles = _cut_all_at_once(images, windows, grid._fill)
    if not images.has_channel_axis:
        return tiles.reshape(len(grid), *step.size), grid
    return tiles.reshape(len(grid), *tiles.shape[axes + 1 :]), grid


def _warn_if_channels_first(shape: tuple[int, ...], axes: int) -> None:
    first, *_, before_last, last = shape[-axes - 1 :]
    if looks_channels_first((first, before_last, last)):
        warnings.warn(
            f"an array of shape {shape} looks channels-first, but `tile` reads it as {first} "
            f'{"rows" if axes == 2 else "slices"} of {last} channels; pass layout="NCHW"',
            stacklevel=3,
        )


def _fill_for(images: ImageBatch, windows: Sequence[Sequence[Window]], step: Tile) -> Array:
    """Returns the value of padding, and of what `edge="drop"` leaves out."""
    batch = images.batch
    fill = step.fill or (0,)
    reaches_the_ends = all(
        on_axis[-1].start + on_axis[-1].length == side
        for on_axis, side in zip(windows, images.size, strict=True)
    )
    if len(images.size) == 3 and not (step.fill or reaches_the_ends):
        from cropctl.plan.nodata import lowest_value  # late, so that `tile` starts without the planner

        volumes = np.moveaxis(batch, images.channel_axis, -1)
        lowest_of_each = [lowest_value(volume) for volume in volumes]
        fill = tuple(min(in_channel) for in_channel in zip(*lowest_of_each, strict=True))
    return fill_values(fill, batch.dtype, batch.shape[images.channel_axis])


def _cut_one_by_one(images: ImageBatch, grid: Sequence[Sequence[Window]]) -> list[Array]:
    tiles = []
    for image_index in range(len(images.batch)):
        for windows in product(*grid):
            tiles.append(images.lone_image(images.take(windows, image_index=image_index)))
    return tiles


def _cut_all_at_once(images: ImageBatch, grid: Sequence[Sequence[Window]], fill: FillLike) -> Array:
    """Returns tiles of one size. The axes are the image, those of the grid, and then those of a tile."""
    last_windows = [windows[-1] for windows in grid]
    batch = images.batch
    if any(map(Window.overhangs, last_windows, images.size)):
        batch = images.take(
            [Window(0, last.start + last.length, 1, last.mode) for last in last_windows], fill
        )

    # One gather makes all tiles: a tile's origin and a position within it are offsets on the same axis.
    batch_axes = View.of(batch.shape).axes
    grid_axes = [batch_axes[0]]
    tile_axes = []
    for axis, windows in enumerate(grid, images.first_axis):
        grid_axes.append(Axis((axis,), np.array([window.start for window in windows], np.int64)))
        tile_axes.append(Axis((axis,), range(windows[0].length)))
    position_of_channels = 0 if images.is_planar else len(tile_axes)
    tile_axes.insert(position_of_channels, batch_axes[images.channel_axis])
    view = View((*grid_axes, *tile_axes), channel_axis=len(grid_axes) + position_of_channels)
    return kernels.gather(batch, view)


def untile(
    tiles: ArrayLike | Iterable[ArrayLike], grid: Grid, *, blend: Blend = "auto", layout: Layout = "NHWC"
) -> Array:
    """Puts tiles, or a model's outputs for them, back together. Unchanged tiles give the image bit for bit.

    `tiles` may be any iterable, in which an item with four axes is a batch; of patches, one with five. Of a
    generator's, one row is held at a time. The result takes its channels, dtype and scale from the tiles, and
    has their `layout`.

    >>> from cropctl import tile
    >>> _, grid = tile(np.zeros((1, 3)), [1, 2], overlap=[0, 1])
    >>> untile(np.array([[[0, 0]], [[2, 2]]]), grid, blend="mean").tolist()
    [[0, 1, 2]]
    """
    blend = values.named("blend", values.choice, blend, Blend)
    layout = values.named("layout", values.choice, layout, Layout)
    check_grid(grid)

    items: Any = tiles
    is_lazy = False
    if not isinstance(tiles, Sequence):
        if isinstance(tiles, Iterable) and not hasattr(tiles, "__array__"):
            is_lazy = True
        else:
            items = np.atleast_1d(np.asarray(tiles))
    axes = len(grid._windows)
    stream = _each_tile(items, len(grid), batch_rank=axes + 2)
    if not is_lazy:
        stream = iter(list(stream))  # so that a wrong count is the first error to be raised

    first_tile = pixel_array(next(stream))
    if first_tile.ndim not in (axes, axes + 1) or first_tile.size == 0:
        kinds = "a tile must be HW, HWC or CHW" if axes == 2 else "a patch must be DHW, DHWC or CDHW"
        raise ParameterError(f"{kinds}, and not empty; the first has shape {first_tile.shape}")
    is_planar = layout == "NCHW" and first_tile.ndim > axes
    canvas = _Canvas(grid, first_tile, blend, is_planar=is_planar, is_lazy=is_lazy)
    canvas.add(0, first_tile)
    for number, pixels in enumerate(stream, start=1):
        canvas.add(number, pixels)

    return canvas.images if grid._is_of_batch else canvas.images[0]


def _each_tile(items: Iterable[ArrayLike], expected_count: int, batch_rank: int) -> Iterator[Array]:
    """Yields the tiles of items that are tiles or batches, and raises unless there are `expected_count`."""
    count = 0
    for item in map(np.asarray, items):
        batch = item if item.ndim == batch_rank else (item,)
        for pixels in batch:
            count += 1
            if count <= expected_count:
                yield pixels
            elif isinstance(items, Iterator):  # it may never end, so it is not counted further
                raise ParameterError(f"the grid has {expected_count} tiles, but more were given")
    if count != expected_count:
        raise ParameterError(f"the grid has {expected_count} tiles, but {count} were given")


def _spots_along(windows: Sequence[Window], side: int, scale: int) -> list[Spot]:
    """Returns where the tiles lie on one axis of a result that is `scale` times as large as the image."""
    spots = []
    for window in windows:
        start = window.start * scale
        stop = min(window.start + window.length, side) * scale
        spots.append(Spot(start, stop, start, window.length * scale))
    return spots


class _Canvas:
    """The images that tiles are blended into. Tiles are added in the grid's order.

    A lazy source of tiles may use its buffer again. So its tiles are copied, and to save memory they are
    blended after each row of the grid, or each layer of patches. Other tiles are blended after each image.
    """

    def __init__(self, grid: Grid, first_tile: Array, blend: Blend, is_planar: bool, is_lazy: bool) -> None:
        # Imported late, so that `tile` starts without the planner.
        from cropctl.plan.joins import automatic_blend, looks_like_ids

        self._is_planar = is_planar
        self._is_lazy = is_lazy
        self._has_channel_axis = first_tile.ndim > len(grid._windows)
        tile_length, *_, channels = self._channels_last(first_tile).shape
        dtype = first_tile.dtype
        self._channels = channels
        self._blend = automatic_blend(looks_like_ids(channels, dtype)) if blend == "auto" else blend
        try:
            self._fill = fill_values(grid._fill, dtype, channels)
        except ParameterError:  # predictions need not have the image's channels or dtype
            self._fill = np.zeros(1, dtype)

        scale = max(tile_length // grid._windows[0][0].length, 1)
        spots_by_axis = []
        for windows, side in zip(grid._windows, grid._image_size, strict=True):
            spots_by_axis.append(_spots_along(windows, side, scale))
        self._places = list(product(*spots_by_axis))  # of each tile of one image

        image_count = len(grid) // len(self._places)
        size = [side * scale for side in grid._image_size]
        self.images = np.empty((image_count, *self._shape_of(size)), dtype)
        self._pieces: list[PlacedPixels] = []  # the parts of tiles that are not blended yet
        self._finished_rows = 0  # of the current image's pixels

    def add(self, number: int, pixels: Array) -> None:
        """Takes the next tile, and blends what it completes."""
        image_index, number_in_image = divmod(number, len(self._places))
        spots = self._places[number_in_image]
        self._check_tile(number, pixels, spots)
        unpadded = self._channels_last(pixels)[*[slice(spot.stop - spot.start) for spot in spots]]
        if self._is_lazy:
            unpadded = unpadded.copy("K")
        self._pieces.append((unpadded, spots))

        if number_in_image == len(self._places) - 1:
            self._blend_rows(image_index, stop=None)
            self._pieces = []
            self._finished_rows = 0
            return
        next_row_start = self._places[number_in_image + 1][0].start  # no later tile reaches above this
        if self._is_lazy and next_row_start > spots[0].start:
            self._blend_rows(image_index, stop=next_row_start)
            self._keep_pieces_below(next_row_start)
            self._finished_rows = next_row_start

    def _shape_of(self, size: Sequence[int]) -> tuple[int, ...]:
        """Returns the shape of a tile or an image of this size, with its axes as the caller has them."""
        if self._is_planar:
            return self._channels, *size
        return (*size, self._channels) if self._has_channel_axis else tuple(size)

    def _channels_last(self, pixels: Array) -> Array:
        if self._is_planar:
            return pixels.transpose(*range(1, pixels.ndim), 0)
        return pixels if self._has_channel_axis else pixels[..., None]

    def _check_tile(self, number: int, pixels: Array, spots: Sequence[Spot]) -> None:
        shape = self._shape_of([spot.tile_length for spot in spots])
        dtype = self.images.dtype
        if pixels.shape != shape or pixels.dtype != dtype:
            order = "first" if self._is_planar else 'last (or pass layout="NCHW")'
            raise ParameterError(
                f"tile {number} is {pixels.dtype} of shape {pixels.shape}, but must be {dtype} of "
                f"shape {shape}: channels {order}, at one whole multiple of the grid's tile size"
            )

    def _blend_rows(self, image_index: int, stop: int | None) -> None:
        """Blends the pieces into the image's unfinished rows, as far as `stop` or else to the bottom."""
        top = self._finished_rows
        out = self._channels_last(self.images[image_index])[top:stop]
        corner = (top,) + (0,) * (out.ndim - 2)
        if not self._is_planar:
            kernels.blend(self._pieces, self._blend, self._fill, out, corner)
        elif self._blend == "vote":  # whole pixels vote, so the planes cannot be blended one by one
            interleaved = np.empty_like(out, order="C")
            kernels.blend(self._pieces, self._blend, self._fill, interleaved, corner)
            out[...] = interleaved
        else:
            for channel, fill in enumerate(np.broadcast_to(self._fill, self._channels)):
                planes = [(pixels[..., channel, None], spots) for pixels, spots in self._pieces]
                kernels.blend(planes, self._blend, np.atleast_1d(fill), out[..., channel, None], corner)

    def _keep_pieces_below(self, top: int) -> None:
        """Trims the pieces to the rows from `top` on, which frees the rest."""
        remaining = []
        for pixels, (rows, *across) in self._pieces:
            if rows.stop > top:
                remaining.append((pixels[top - rows.start :].copy("K"), (rows._replace(start=top), *across)))
        self._pieces = remaining
