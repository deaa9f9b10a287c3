"""`tile` and `untile` as NumPy functions."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl import kernels
from cropctl.arrays import FillLike, SizeLike, pixel_array
from cropctl.core import values
from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.models import validated
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Blend, Spot
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import PadMode, Window
from cropctl.images.npy import looks_channels_first
from cropctl.plan.joining import automatic_blend, looks_like_ids
from cropctl.steps.tiles import Edge, Tile


@dataclass(frozen=True)
class Grid:
    """Where `tile` took its tiles from. `shape` is the image's, and `len` is the number of tiles."""

    shape: tuple[int, ...]
    _rows: tuple[Window, ...]
    _columns: tuple[Window, ...]
    _fill: tuple[int | float, ...]

    @property
    def origins(self) -> list[tuple[int, int]]:
        """The (y, x) of each tile of one image, in row-major order."""
        return [(y.start, x.start) for y, x in product(self._rows, self._columns)]

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns) * (self.shape[0] if len(self.shape) == 4 else 1)

    def __repr__(self) -> str:
        return f"<Grid of {len(self._rows)} x {len(self._columns)} tiles on shape {self.shape}>"


def tile(
    image: ArrayLike,
    size: SizeLike,
    *,
    overlap: SizeLike = 0,
    edge: Edge = "shift",
    mode: PadMode = "constant",
    fill: FillLike = 0,
) -> tuple[Array | list[Array], Grid]:
    """Cuts an HW or HWC image, or each of an NHWC batch, into patches in row-major order.

    The tiles are one stacked array, or a list with `edge="partial"`, where they differ in size. Channels
    must come last, and a shape such as (3, 512, 768) gives a warning.

    >>> tiles, grid = tile(np.arange(5).reshape(1, 5), [1, 4], edge="pad", mode="reflect")
    >>> tiles.tolist(), grid.origins
    ([[[0, 1, 2, 3]], [[4, 3, 2, 1]]], [(0, 0), (0, 4)])
    """
    array = pixel_array(image)
    if array.ndim not in (2, 3, 4) or array.size == 0:
        raise ParameterError(
            f"an image must be HW, HWC or NHWC, and not empty; this one has shape {array.shape}"
        )
    if looks_channels_first(array.shape[-3:]):
        warnings.warn(
            f"an array of shape {array.shape} looks channels-first, but `tile` reads it as "
            f"{array.shape[-3]} rows of {array.shape[-1]} channels; pass np.moveaxis(image, -3, -1)",
            stacklevel=2,
        )
    given = {"size": size, "overlap": overlap, "edge": edge, "mode": mode, "fill": fill}
    step = validated(lambda: Tile.model_validate(given), lambda _: "", ParameterError)
    check_size(*step.size)
    batch = array if array.ndim == 4 else np.atleast_3d(array)[None]
    filled = fill_values(fill, array.dtype, batch.shape[3])
    rows, columns = step.grid(batch.shape[1:3])
    grid = Grid(array.shape, tuple(rows), tuple(columns), tuple(filled.tolist()))
    channels = array.shape[-1:] if array.ndim > 2 else ()

    if edge == "partial":
        whole = View.of(batch.shape[1:])
        views = [whole.take({0: y, 1: x}) for y, x in product(rows, columns)]
        cut = [
            kernels.gather(one, view).reshape(*view.shape[:2], *channels) for one in batch for view in views
        ]
        return cut, grid

    extent = {1: rows[-1], 2: columns[-1]}
    if any(last.overhangs(batch.shape[axis]) for axis, last in extent.items()):
        padded = {axis: Window(0, last.start + last.length, 1, mode) for axis, last in extent.items()}
        batch = kernels.gather(batch, View.of(batch.shape).take(padded, filled))
    # One gather makes all tiles: a tile's origin and a position within it are offsets on the same axis.
    images, _, _, depth = View.of(batch.shape).axes
    origins = (
        Axis((a,), np.array([w.start for w in windows], np.int64)) for a, windows in ((1, rows), (2, columns))
    )
    within = (Axis((a + 1,), range(step.size[a])) for a in (0, 1))
    tiles = kernels.gather(batch, View((images, *origins, *within, depth), 5))
    return tiles.reshape(len(grid), *step.size, *channels), grid


def _as_sequence(tiles: Any, count: int) -> Any:
    if isinstance(tiles, Sequence):
        return tiles
    if not isinstance(tiles, Iterable) or hasattr(tiles, "__array__"):
        return np.atleast_1d(np.asarray(tiles))
    # Each is copied, because a generator may reuse its buffer.
    taken = [np.asarray(one).copy() for one in islice(tiles, count + 1)]
    if len(taken) > count:
        raise ParameterError(f"the grid has {count} tiles, but more were given")
    return taken


def untile(tiles: ArrayLike | Iterable[ArrayLike], grid: Grid, *, blend: Blend = "auto") -> Array:
    """Puts tiles, or a model's outputs for them, back together. Unchanged tiles give the image bit for bit.

    The result takes its channels, dtype and scale from `tiles`. It needs little memory beyond the result,
    except that a generator's tiles are all collected first.

    >>> _, grid = tile(np.zeros((1, 3)), [1, 2], overlap=[0, 1])
    >>> untile(np.array([[[0, 0]], [[2, 2]]]), grid, blend="mean").tolist()
    [[0, 1, 2]]
    """
    blend = values.named("blend", values.choice, blend, Blend)
    if not isinstance(grid, Grid):
        raise ParameterError(f"grid must be the second result of `tile`, not a {type(grid).__name__}")
    stack = _as_sequence(tiles, len(grid))
    if len(stack) != len(grid):
        raise ParameterError(f"the grid has {len(grid)} tiles, but {len(stack)} were given")
    first = pixel_array(stack[0])
    if first.ndim not in (2, 3) or first.size == 0:
        raise ParameterError(f"a tile must be HW or HWC, and not empty; the first has shape {first.shape}")
    scale, channels = max(len(first) // grid._rows[0].length, 1), np.atleast_3d(first).shape[2]
    size = grid.shape[1:3] if len(grid.shape) == 4 else grid.shape[:2]
    rows, columns = (
        [
            Spot(w.start * scale, min(w.start + w.length, n) * scale, w.start * scale, w.length * scale)
            for w in windows
        ]
        for windows, n in zip((grid._rows, grid._columns), size, strict=True)
    )
    spots = list(product(rows, columns))
    pieces = []
    for number, given in enumerate(stack):
        pixels, (y, x) = np.asarray(given), spots[number % len(spots)]
        expected = (y.tile_length, x.tile_length, *first.shape[2:])
        if (pixels.shape, pixels.dtype) != (expected, first.dtype):
            raise ParameterError(
                f"tile {number} is {pixels.dtype} of shape {pixels.shape}, but must be {first.dtype} of "
                f"shape {expected}: channels last, at one whole multiple of the grid's tile size"
            )
        pieces.append((np.atleast_3d(pixels)[: y.stop - y.start, : x.stop - x.start], y, x))

    try:
        fill = fill_values(grid._fill, first.dtype, channels)
    except ParameterError:  # predictions need not have the image's channels or dtype
        fill = np.zeros(1, first.dtype)
    rule = automatic_blend(looks_like_ids(channels, first.dtype)) if blend == "auto" else blend
    out = np.empty((len(pieces) // len(spots), size[0] * scale, size[1] * scale, channels), first.dtype)
    for number, image in enumerate(out):
        kernels.blend(pieces[number * len(spots) : (number + 1) * len(spots)], rule, fill, image, 0, 0)
    out = out.reshape(*out.shape[:3], *first.shape[2:])
    return out if len(grid.shape) == 4 else out[0]
