"""`tile` and `untile` as NumPy functions, and the `Grid` that passes from one to the other."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl import kernels
from cropctl.api.arrays import FillLike, ImageBatch, Layout, SizeLike, parse_arguments, pixel_array
from cropctl.core import values
from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import PadMode, Window
from cropctl.images.npy import looks_channels_first
from cropctl.steps.tiles import Edge, Tile


@dataclass(frozen=True)
class Grid:
    """Where `tile` took its tiles from. `shape` is the image's, and `len` is the number of tiles."""

    shape: tuple[int, ...]
    _rows: tuple[Window, ...]
    _columns: tuple[Window, ...]
    _fill: tuple[int | float, ...]
    _is_planar: bool = False  # true if `shape` has its channels first

    @property
    def origins(self) -> list[tuple[int, int]]:
        """The (y, x) of each tile of one image, in row-major order."""
        return [(rows.start, columns.start) for rows, columns in product(self._rows, self._columns)]

    @property
    def _image_size(self) -> tuple[int, ...]:
        if self._is_planar or len(self.shape) == 2:
            return self.shape[-2:]
        return self.shape[-3:-1]

    def __len__(self) -> int:
        image_count = self.shape[0] if len(self.shape) == 4 else 1
        return image_count * len(self._rows) * len(self._columns)

    def __repr__(self) -> str:
        return f"<Grid of {len(self._rows)} x {len(self._columns)} tiles on shape {self.shape}>"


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
    fill: FillLike = 0,
    layout: Layout = "NHWC",
) -> tuple[Array | list[Array], Grid]:
    """Cuts an HW or HWC image, or each of an NHWC batch, into patches in row-major order.

    The tiles are one stacked array, or a list with `edge="partial"`, where they differ in size. For CHW
    or NCHW, pass `layout="NCHW"`; without that, a shape such as (3, 512, 768) gives a warning.

    >>> tiles, grid = tile(np.arange(5).reshape(1, 5), [1, 4], edge="pad", mode="reflect")
    >>> tiles.tolist(), grid.origins
    ([[[0, 1, 2, 3]], [[4, 3, 2, 1]]], [(0, 0), (0, 4)])
    """
    array = pixel_array(image)
    if array.ndim not in (2, 3, 4) or array.size == 0:
        raise ParameterError(
            f"an image must be HW, HWC or NHWC, and not empty; this one has shape {array.shape}"
        )
    images = ImageBatch.of(array, layout)
    is_planar = images.is_planar
    if not is_planar and looks_channels_first(array.shape[-3:]):
        warnings.warn(
            f"an array of shape {array.shape} looks channels-first, but `tile` reads it as "
            f'{array.shape[-3]} rows of {array.shape[-1]} channels; pass layout="NCHW"',
            stacklevel=2,
        )
    step = parse_arguments(Tile, size=size, overlap=overlap, edge=edge, mode=mode, fill=fill)
    check_size(*step.size)
    fill_pixel = fill_values(fill, array.dtype, images.batch.shape[images.channel_axis])
    rows, columns = step.grid(images.size)
    grid = Grid(array.shape, tuple(rows), tuple(columns), tuple(fill_pixel.tolist()), is_planar)

    if edge == "partial":
        return _cut_one_by_one(images, rows, columns), grid
    tiles = _cut_all_at_once(images, rows, columns, fill)
    if array.ndim == 2:
        return tiles.reshape(len(grid), *step.size), grid
    return tiles.reshape(len(grid), *tiles.shape[3:]), grid


def _cut_one_by_one(images: ImageBatch, rows: Sequence[Window], columns: Sequence[Window]) -> list[Array]:
    tiles = []
    for image_index in range(len(images.batch)):
        for windows in product(rows, columns):
            tiles.append(images.lone_image(images.take(windows, image_index=image_index)))
    return tiles


def _cut_all_at_once(
    images: ImageBatch, rows: Sequence[Window], columns: Sequence[Window], fill: FillLike
) -> Array:
    """Returns tiles of one size. The axes are the image, the grid's row and column, and a tile's three."""
    height, width = images.size
    last_row = rows[-1]
    last_column = columns[-1]
    batch = images.batch
    if last_row.overhangs(height) or last_column.overhangs(width):
        padded_rows = Window(0, last_row.start + last_row.length, 1, last_row.mode)
        padded_columns = Window(0, last_column.start + last_column.length, 1, last_column.mode)
        batch = images.take((padded_rows, padded_columns), fill)

    # One gather makes all tiles: a tile's origin and a position within it are offsets on the same axis.
    row_axis = images.row_axis
    column_axis = row_axis + 1
    batch_axes = View.of(batch.shape).axes
    grid_axes = (
        batch_axes[0],
        Axis((row_axis,), np.array([window.start for window in rows], np.int64)),
        Axis((column_axis,), np.array([window.start for window in columns], np.int64)),
    )
    tile_rows = Axis((row_axis,), range(last_row.length))
    tile_columns = Axis((column_axis,), range(last_column.length))
    channels = batch_axes[images.channel_axis]
    if images.is_planar:
        view = View((*grid_axes, channels, tile_rows, tile_columns), channel_axis=3)
    else:
        view = View((*grid_axes, tile_rows, tile_columns, channels), channel_axis=5)
    return kernels.gather(batch, view)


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
    layout = values.named("layout", values.choice, layout, Layout)
    check_grid(grid)

    items: Any = tiles
    is_lazy = False
    if not isinstance(tiles, Sequence):
        if isinstance(tiles, Iterable) and not hasattr(tiles, "__array__"):
            is_lazy = True
        else:
            items = np.atleast_1d(np.asarray(tiles))
    stream = _each_tile(items, len(grid))
    if not is_lazy:
        stream = iter(list(stream))  # so that a wrong count is the first error to be raised

    first_tile = pixel_array(next(stream))
    if first_tile.ndim not in (2, 3) or first_tile.size == 0:
        raise ParameterError(
            f"a tile must be HW, HWC or CHW, and not empty; the first has shape {first_tile.shape}"
        )
    is_planar = layout == "NCHW" and first_tile.ndim == 3
    canvas = _Canvas(grid, first_tile, blend, is_planar=is_planar, is_lazy=is_lazy)
    canvas.add(0, first_tile)
    for number, pixels in enumerate(stream, start=1):
        canvas.add(number, pixels)

    images = canvas.images if first_tile.ndim == 3 else canvas.images[..., 0]
    return images if len(grid.shape) == 4 else images[0]


def _each_tile(items: Iterable[ArrayLike], expected_count: int) -> Iterator[Array]:
    """Yields the tiles of items that are tiles or batches, and raises unless there are `expected_count`."""
    count = 0
    for item in map(np.asarray, items):
        batch = item if item.ndim == 4 else (item,)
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
    blended after each row of the grid. Other tiles are blended after each image.
    """

    def __init__(self, grid: Grid, first_tile: Array, blend: Blend, is_planar: bool, is_lazy: bool) -> None:
        # Imported late, so that `tile` starts without the planner.
        from cropctl.plan.joins import automatic_blend, looks_like_ids

        self._is_planar = is_planar
        self._is_lazy = is_lazy
        self._has_channel_axis = first_tile.ndim == 3
        tile_height, _, channels = self._channels_last(first_tile).shape
        dtype = first_tile.dtype
        self._channels = channels
        self._blend = automatic_blend(looks_like_ids(channels, dtype)) if blend == "auto" else blend
        try:
            self._fill = fill_values(grid._fill, dtype, channels)
        except ParameterError:  # predictions need not have the image's channels or dtype
            self._fill = np.zeros(1, dtype)

        scale = max(tile_height // grid._rows[0].length, 1)
        height, width = grid._image_size
        self._rows = _spots_along(grid._rows, height, scale)
        self._columns = _spots_along(grid._columns, width, scale)
        self._tiles_per_image = len(self._rows) * len(self._columns)

        image_count = len(grid) // self._tiles_per_image
        if is_planar:
            self.images = np.empty((image_count, channels, height * scale, width * scale), dtype)
        else:
            self.images = np.empty((image_count, height * scale, width * scale, channels), dtype)
        self._pieces: list[tuple[Array, Spot, Spot]] = []  # the parts of tiles that are not blended yet
        self._finished_rows = 0  # of the current image's pixels

    def add(self, number: int, pixels: Array) -> None:
        """Takes the next tile, and blends what it completes."""
        image_index, number_in_image = divmod(number, self._tiles_per_image)
        row, column = divmod(number_in_image, len(self._columns))
        y = self._rows[row]
        x = self._columns[column]
        self._check_tile(number, pixels, y, x)
        unpadded = self._channels_last(pixels)[: y.stop - y.start, : x.stop - x.start]
        if self._is_lazy:
            unpadded = unpadded.copy("K")
        self._pieces.append((unpadded, y, x))

        if column < len(self._columns) - 1:
            return
        if row == len(self._rows) - 1:
            self._blend_rows(image_index, stop=None)
            self._pieces = []
            self._finished_rows = 0
        elif self._is_lazy:
            next_row_start = self._rows[row + 1].start  # no later tile reaches above this
            self._blend_rows(image_index, stop=next_row_start)
            self._keep_pieces_below(next_row_start)
            self._finished_rows = next_row_start

    def _channels_last(self, pixels: Array) -> Array:
        return pixels.transpose(1, 2, 0) if self._is_planar else np.atleast_3d(pixels)

    def _check_tile(self, number: int, pixels: Array, y: Spot, x: Spot) -> None:
        shape: tuple[int, ...]
        if self._is_planar:
            shape = (self._channels, y.tile_length, x.tile_length)
        elif self._has_channel_axis:
            shape = (y.tile_length, x.tile_length, self._channels)
        else:
            shape = (y.tile_length, x.tile_length)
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
        if not self._is_planar:
            kernels.blend(self._pieces, self._blend, self._fill, out, top, 0)
        elif self._blend == "vote":  # whole pixels vote, so the planes cannot be blended one by one
            interleaved = np.empty_like(out, order="C")
            kernels.blend(self._pieces, self._blend, self._fill, interleaved, top, 0)
            out[...] = interleaved
        else:
            for channel, fill in enumerate(np.broadcast_to(self._fill, self._channels)):
                planes = [(pixels[..., channel, None], y, x) for pixels, y, x in self._pieces]
                kernels.blend(planes, self._blend, np.atleast_1d(fill), out[..., channel, None], top, 0)

    def _keep_pieces_below(self, top: int) -> None:
        """Trims the pieces to the rows from `top` on, which frees the rest."""
        remaining = []
        for pixels, y, x in self._pieces:
            if y.stop > top:
                remaining.append((pixels[top - y.start :].copy("K"), y._replace(start=top), x))
        self._pieces = remaining
