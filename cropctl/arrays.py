"""The operators as NumPy functions.

Inputs may be read-only, strided or big-endian, and are never changed. Results are new C-contiguous arrays.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cropctl import kernels
from cropctl.core import values
from cropctl.core.dtypes import check_dtype, fill_values
from cropctl.core.limits import MAX_PIXELS_IN_STEP, check_sample_count, check_size
from cropctl.core.types import Array
from cropctl.core.values import named
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter, taps_for
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import PadMode, Window, nearest_indices
from cropctl.steps.boxes import box_list, box_windows, check_widening
from cropctl.steps.crops import central_window, check_inside, crop_lengths, crop_spans
from cropctl.steps.pads import pad_window
from cropctl.steps.tiles import phase_windows

Layout = Literal["NHWC", "NCHW"]
SizeLike = int | Sequence[int] | str
FillLike = float | Sequence[float]
Sides = int | Sequence[Sequence[int]]


def pixel_array(x: ArrayLike) -> Array:
    """Returns `x` as an array, or raises `ParameterError` if its dtype cannot hold pixels."""
    array = np.asarray(x)
    check_dtype(array.dtype)
    return array


def _check_padded(shape: Sequence[int]) -> None:
    if prod(max(n, 1) for n in shape) > MAX_PIXELS_IN_STEP:
        raise ParameterError(
            f"shape {list(shape)} is past the limit of {MAX_PIXELS_IN_STEP:,} elements", "pad less"
        )


class ImageBatch(NamedTuple):
    """An HW, HWC, NHWC, CHW or NCHW array, seen as a batch with four axes."""

    batch: Array
    y: int  # the axis of rows; columns follow
    channel_axis: int
    rank: int  # how many axes the caller's array has

    @classmethod
    def of(cls, x: ArrayLike, layout: Layout) -> "ImageBatch":
        array = pixel_array(x)
        planar = named("layout", values.choice, layout, Layout) == "NCHW" and array.ndim > 2
        if array.ndim not in (2, 3, 4):
            raise ParameterError("an image must have 2, 3 or 4 axes", f"this one has shape {array.shape}")
        batch = array if array.ndim == 4 else np.atleast_3d(array)[None]
        return cls(batch, 2, 1, array.ndim) if planar else cls(batch, 1, 3, array.ndim)

    @property
    def size(self) -> tuple[int, ...]:
        return self.batch.shape[self.y : self.y + 2]

    def take(
        self, windows: Sequence[Window], fill: FillLike = 0, dtype: Any = None, image: int | None = None
    ) -> Array:
        """Copies the given rows and columns of every image, or of the one numbered `image`."""
        check_size(windows[0].length, windows[1].length)
        batch = self.batch if image is None else self.batch[image : image + 1]
        filled = fill_values(fill, dtype or batch.dtype, batch.shape[self.channel_axis])
        view = View.of(batch.shape, self.channel_axis).take(dict(enumerate(windows, self.y)), filled)
        return kernels.gather(batch, view, dtype)

    def as_given(self, batch: Array) -> Array:
        """Removes from a result the axes that the caller's array did not have."""
        return batch if self.rank == 4 else batch[0] if self.rank == 3 else batch[0, ..., 0]


def central_crop(x: ArrayLike, fraction: float, *, layout: Layout = "NHWC") -> Array:
    """Keeps the middle `fraction` of the rows and columns, as eager TensorFlow does.

    >>> central_crop(np.arange(16).reshape(4, 4), 0.5).tolist()
    [[5, 6], [9, 10]]
    """
    images, fraction = ImageBatch.of(x, layout), named("fraction", values.finite, fraction)
    return images.as_given(images.take([central_window(n, fraction) for n in images.size]))


def uncrop(x: ArrayLike, size: SizeLike, *, fill: FillLike = 0, layout: Layout = "NHWC") -> Array:
    """Puts `x` in the middle of an image of `size`, with `fill` around it: the adjoint of `central_crop`.

    It takes the original size, because the fraction cannot tell it: 98 and 100 both crop to 50 at 0.5.

    >>> uncrop(np.array([[7]]), [1, 3]).tolist()
    [[0, 7, 0]]
    """
    images, original = ImageBatch.of(x, layout), named("size", values.size, size)
    if original[0] < images.size[0] or original[1] < images.size[1]:
        raise ParameterError(f"size {list(original)} must be at least the crop's {list(images.size)}")
    return images.as_given(images.take(list(map(Window.centred, images.size, original)), fill))


def crop(x: ArrayLike, size: SizeLike, offset: int | Sequence[int] = 0, *, axis: int = 0) -> Array:
    """Crops an array of any rank. `size` and `offset` give one number for each axis, starting at `axis`.

    With `axis=0`, a single number as `size` means a square.

    >>> crop(np.arange(12).reshape(3, 4), [2], 1, axis=-1).tolist()
    [[1, 2], [5, 6], [9, 10]]
    """
    array, offsets = pixel_array(x), named("offset", values.several, offset, values.whole)
    windows = crop_spans(
        array.ndim, named("size", crop_lengths, size), offsets, named("axis", values.whole, axis)
    )
    check_inside(windows, array.shape)
    return kernels.gather(array, View.of(array.shape).take(windows))


def pad(x: ArrayLike, paddings: Sides, mode: PadMode = "constant", *, fill: FillLike = 0) -> Array:
    """Pads each axis by `[before, after]`, in the modes of `numpy.pad`. A negative amount crops.

    `fill` may hold one value for each position of the last axis.

    >>> pad(np.arange(4), [[2, -1]], "reflect").tolist()
    [2, 1, 0, 1, 2]
    """
    array, mode = pixel_array(x), named("mode", values.choice, mode, PadMode)
    sides = named("paddings", values.before_and_after, paddings, array.ndim)
    windows = [pad_window(n, *amounts, mode) for n, amounts in zip(array.shape, sides, strict=True)]
    shape = [window.length for window in windows]
    _check_padded(shape)
    filled = fill_values(fill, array.dtype, shape[-1] if shape else 1)
    ranked = np.atleast_1d(array)
    return kernels.gather(ranked, View.of(ranked.shape).take(dict(enumerate(windows)), filled)).reshape(shape)


def box_crop(
    x: ArrayLike,
    boxes: ArrayLike,
    box_indices: ArrayLike | None = None,
    *,
    fill: FillLike = 0,
    size: SizeLike | None = None,
    dtype: DTypeLike | None = None,
    layout: Layout = "NHWC",
) -> list[Array] | Array:
    """Crops normalised `[y0, x0, y1, x1]` boxes, each from its image of the batch (by default the first).

    These are TensorFlow's boxes. Those of a `Sample` are torchvision's: `x0, y0, x1, y1` in pixels.

    A coordinate becomes pixel `floor(c * (n - 1) + 0.5)`. Both ends are included, an end before its start
    flips, and pixels outside take `fill`. Returns a list, or with `size` one stacked array of resized crops.

    >>> box_crop(np.arange(3).reshape(1, 3), [[0, 1.5, 0, 0.5]], fill=9)[0].tolist()
    [[9, 2, 1]]
    """
    images, corners = ImageBatch.of(x, layout), named("boxes", box_list, boxes)
    indices = (
        (0,) * len(corners)
        if box_indices is None
        else named("box_indices", values.several, box_indices, values.whole)
    )
    if len(indices) != len(corners) or not all(0 <= index < len(images.batch) for index in indices):
        raise ParameterError(
            f"box_indices {list(indices)} must name one of {len(images.batch)} images "
            f"for each of {len(corners)} boxes"
        )
    result_dtype = images.batch.dtype if dtype is None else _pixel_dtype(dtype)
    check_widening(images.batch.dtype, result_dtype)
    one = images._replace(rank=min(images.rank, 3))
    crops = (
        images.take(box_windows(box, images.size), fill, result_dtype, index)
        for box, index in zip(corners, indices, strict=True)
    )
    if size is None:
        return [one.as_given(cropped) for cropped in crops]
    shape = list(images.batch.shape)
    shape[0], shape[images.y : images.y + 2] = len(corners), named("size", values.size, size)
    check_size(*shape[images.y : images.y + 2])
    stack = np.empty(shape, result_dtype)
    for slot, cropped in zip(stack, crops, strict=True):
        slot[...] = resize(cropped, size, layout="NCHW" if images.y == 2 else "NHWC")[0]
    return stack[..., 0] if images.rank == 2 else stack


def _pixel_dtype(dtype: DTypeLike) -> Any:
    try:
        parsed = np.dtype(dtype)
    except TypeError:
        raise ParameterError(f"dtype {dtype!r} is unknown", "use float32, or leave it out") from None
    check_dtype(parsed)
    return parsed


def _blocked_axes(array: Array, block: int | Sequence[int], layout: Layout) -> dict[int, int]:
    """Returns the block's length on each axis that it covers, by axis."""
    first = 2 if named("layout", values.choice, layout, Layout) == "NCHW" else 1
    if not values.is_list(block) and array.ndim != 4:
        raise ParameterError(
            f"one number as block needs 4 axes, not shape {array.shape}", "give one for each axis"
        )
    lengths = named(
        "block", values.several, block if values.is_list(block) else values.size(block), values.positive
    )
    if first + len(lengths) > array.ndim:
        raise ParameterError(
            f"block {list(lengths)} needs {first + len(lengths)} axes, not shape {array.shape}"
        )
    return dict(enumerate(lengths, first))


def space_to_batch(
    x: ArrayLike, block: int | Sequence[int], paddings: Sides | None = None, *, layout: Layout = "NHWC"
) -> Array:
    """Splits each image into interleaved sub-images along the batch axis, as TensorFlow does.

    With a block of `[bh, bw]`, batch index `(i * bw + j) * N + n` holds `padded[n, i::bh, j::bw]`. Without
    `paddings`, each axis is padded at its end by the least that is needed.

    >>> space_to_batch(np.arange(6).reshape(1, 6), [2]).tolist()
    [[0, 2, 4], [1, 3, 5]]
    """
    array = pixel_array(x)
    blocks = _blocked_axes(array, block, layout)
    sides = (
        [None] * len(blocks)
        if paddings is None
        else named("paddings", values.before_and_after, paddings, len(blocks), 0)
    )
    check_sample_count(prod(blocks.values()))
    axis_phases = [
        phase_windows(array.shape[axis], length, padding, "constant")
        for (axis, length), padding in zip(blocks.items(), sides, strict=True)
    ]
    _check_padded([len(phases) * phases[0].length for phases in axis_phases])
    if all(
        len(phases) * phases[0].length == array.shape[a]
        for a, phases in zip(blocks, axis_phases, strict=True)
    ):
        return _unpadded_phases(array, blocks)
    whole, zero = View.of(array.shape), np.zeros(1, array.dtype)
    views = [whole.take(dict(zip(blocks, phase, strict=True)), zero) for phase in product(*axis_phases)]
    out = np.empty((len(views), *views[0].shape), array.dtype)
    for view, slot in zip(views, out, strict=True):
        kernels.gather(array, view, out=slot)
    return out.reshape(len(views) * len(array), *out.shape[2:])


def _unpadded_phases(array: Array, blocks: dict[int, int]) -> Array:
    """Makes all phases in one gather, which reads the source once.

    Each blocked axis is read by two output axes, the phase and the position, whose offsets add up.
    """
    phases = [Axis((axis,), range(length)) for axis, length in blocks.items()]
    positions = [Axis((axis,), range(0, n, blocks.get(axis, 1))) for axis, n in enumerate(array.shape)]
    out = kernels.gather(array, View((*phases, *positions), len(blocks) + array.ndim - 1))
    return out.reshape(prod(out.shape[: len(blocks) + 1]), *out.shape[len(blocks) + 1 :])


def batch_to_space(
    x: ArrayLike, block: int | Sequence[int], crops: Sides | None = None, *, layout: Layout = "NHWC"
) -> Array:
    """The inverse of `space_to_batch`. Each blocked axis becomes `block * n - before - after` long.

    >>> batch_to_space(np.array([[0, 2, 4], [1, 3, 5]]), [2], [[0, 1]]).tolist()
    [[0, 1, 2, 3, 4]]
    """
    array = pixel_array(x)
    blocks = _blocked_axes(array, block, layout)
    phases = prod(blocks.values())
    if len(array) % phases:
        raise ParameterError(f"a batch of {len(array)} does not divide by the block's {phases} phases")
    sides = named("crops", values.before_and_after, 0 if crops is None else crops, len(blocks), 0)
    windows = {
        axis: pad_window(array.shape[axis] * length, -before, -after, "constant")
        for (axis, length), (before, after) in zip(blocks.items(), sides, strict=True)
    }
    # Splitting one axis never copies. Each blocked axis then counts through its own phase axis.
    split = array.reshape(*blocks.values(), len(array) // phases, *array.shape[1:])
    groups = [
        (len(blocks) + axis, list(blocks).index(axis)) if axis in blocks else (len(blocks) + axis,)
        for axis in range(array.ndim)
    ]
    return kernels.gather(split, View.merging(split.shape, groups).take(windows))


def resize(x: ArrayLike, size: SizeLike, *, filter: Filter = "bilinear", layout: Layout = "NHWC") -> Array:
    """Resizes as Pillow does, at any channel count and dtype. Integers are rounded and clipped.

    >>> resize(np.array([[0, 1, 2, 3]]), [1, 2], filter="nearest").tolist()
    [[1, 3]]
    """
    images, new = ImageBatch.of(x, layout), named("size", values.size, size)
    filter, batch = named("filter", values.choice, filter, Filter), images.batch
    check_size(*new)
    if 0 in images.size:
        raise ParameterError(f"an image of size {list(images.size)} has no pixels to resize")
    if filter == "nearest" or new == images.size or batch.size == 0:
        picks = dict(enumerate(map(nearest_indices, images.size, new), images.y))
        return images.as_given(kernels.gather(batch, View.of(batch.shape, images.channel_axis).pick(picks)))
    rows, columns = (taps_for(n, m, filter) for n, m in zip(images.size, new, strict=True))
    out = np.empty((*batch.shape[: images.y], *new, *batch.shape[images.y + 2 :]), batch.dtype)
    for index in product(*map(range, batch.shape[: images.y])):  # each image, or each of its planes
        kernels.resample(np.atleast_3d(batch[index]), rows, columns, np.atleast_3d(out[index]))
    return images.as_given(out)
