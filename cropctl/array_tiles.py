"""`tile` as a NumPy function."""

import warnings
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from cropctl import kernels
from cropctl.arrays import FillLike, ImageBatch, Layout, SizeLike, pixel_array
from cropctl.core.dtypes import fill_values
from cropctl.core.limits import check_size
from cropctl.core.models import validated
from cropctl.core.types import Array
from cropctl.errors import ParameterError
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
    _is_planar: bool = False  # whether `shape` has its channels first

    @property
    def origins(self) -> list[tuple[int, int]]:
        """The (y, x) of each tile of one image, in row-major order."""
        return [(y.start, x.start) for y, x in product(self._rows, self._columns)]

    @property
    def _size(self) -> tuple[int, ...]:
        return self.shape[-2:] if self._is_planar or len(self.shape) == 2 else self.shape[-3:-1]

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
            "an image must be HW, HWC or NHWC, and not empty", f"this one has shape {array.shape}"
        )
    images = ImageBatch.of(array, layout)
    batch, y, is_planar = images.batch, images.y, images.channel_axis == 1
    if not is_planar and looks_channels_first(array.shape[-3:]):
        warnings.warn(
            f"an array of shape {array.shape} looks channels-first, but `tile` reads it as "
            f'{array.shape[-3]} rows of {array.shape[-1]} channels; pass layout="NCHW"',
            stacklevel=2,
        )
    given = {"size": size, "overlap": overlap, "edge": edge, "mode": mode, "fill": fill}
    step = validated(lambda: Tile.model_validate(given), lambda _: "", ParameterError)
    check_size(*step.size)
    filled = fill_values(fill, array.dtype, batch.shape[images.channel_axis])
    rows, columns = step.grid((images.size[0], images.size[1]))
    grid = Grid(array.shape, tuple(rows), tuple(columns), tuple(filled.tolist()), is_planar)

    if edge == "partial":
        cut = (images.take(own, image=n)[0] for n in range(len(batch)) for own in product(rows, columns))
        return [one[..., 0] if array.ndim == 2 else one for one in cut], grid

    extent = rows[-1], columns[-1]
    if any(last.overhangs(n) for last, n in zip(extent, images.size, strict=True)):
        batch = images.take([Window(0, last.start + last.length, 1, mode) for last in extent], fill)
    # One gather makes all tiles: a tile's origin and a position within it are offsets on the same axis.
    whole = View.of(batch.shape).axes
    origins = (
        Axis((a,), np.array([w.start for w in own], np.int64)) for a, own in enumerate((rows, columns), y)
    )
    within = [Axis((a,), range(n)) for a, n in enumerate(step.size, y)]
    within.insert(0 if is_planar else 2, whole[images.channel_axis])
    tiles = kernels.gather(batch, View((whole[0], *origins, *within), 3 if is_planar else 5))
    return tiles.reshape(len(grid), *tiles.shape[3 : 3 + min(array.ndim, 3)]), grid
