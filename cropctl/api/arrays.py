"""The operators as NumPy functions.

Inputs may be read-only, strided or big-endian, and are never changed. Results are new C-contiguous arrays.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cropctl import kernels
from cropctl.core import values
from cropctl.core.dtypes import check_dtype, fill_values
from cropctl.core.limits import MAX_PIXELS_IN_STEP, check_sample_count, check_size
from cropctl.core.models import Model, validated
from cropctl.core.types import Array, DType, Size
from cropctl.core.values import named
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter, taps_for
from cropctl.geometry.view import Axis, View
from cropctl.geometry.window import PadMode, Window, nearest_indices, size_of
from cropctl.steps.crops import (
    box_windows,
    central_window,
    check_widening,
    check_windows_fit,
    crop_lengths,
    crop_windows,
    parse_boxes,
    parse_crop_size,
)
from cropctl.steps.moves import pad_window
from cropctl.steps.tiles import phase_windows

Layout = Literal["NHWC", "NCHW"]
SizeLike = int | Sequence[int] | str
FillLike = float | Sequence[float]
Sides = int | Sequence[Sequence[int]]

ModelT = TypeVar("ModelT", bound=Model)


# --- Arguments ---


def pixel_array(x: ArrayLike) -> Array:
    """Returns `x` as an array, or raises `ParameterError` if its dtype cannot hold pixels."""
    array = np.asarray(x)
    check_dtype(array.dtype)
    return array


def parse_arguments(model: type[ModelT], **arguments: Any) -> ModelT:
    """Parses a function's arguments as the keys of `model`, by the same rules as in a pipeline file."""
    return validated(lambda: model.model_validate(arguments), lambda _: "", ParameterError)


class ImageBatch(NamedTuple):
    """An HW, HWC, NHWC, CHW or NCHW array, seen as a batch with four axes; or volumes, with five."""

    batch: Array
    first_axis: int  # of the size; the others follow it
    channel_axis: int
    has_channel_axis: bool  # the caller's array has one
    is_batch: bool  # the caller's array is one
    size: Size

    @classmethod
    def of(cls, x: ArrayLike, layout: Layout, axes: int = 2) -> "ImageBatch":
        """`axes` is how many the size has: 2 for images, and 3 for volumes."""
        array = pixel_array(x)
        layout = named("layout", values.choice, layout, Layout)
        if not axes <= array.ndim <= axes + 2:
            raise ParameterError(f"an image must have 2, 3 or 4 axes; this one has shape {array.shape}")
        has_channel_axis = array.ndim > axes
        is_batch = array.ndim == axes + 2
        batch = array if has_channel_axis else array[..., None]
        if not is_batch:
            batch = batch[None]
        if layout == "NCHW" and has_channel_axis:
            channel_axis = 1
            first_axis = 2
        else:
            first_axis = 1
            channel_axis = first_axis + axes
        size = batch.shape[first_axis : first_axis + axes]
        return cls(batch, first_axis, channel_axis, has_channel_axis, is_batch, size)

    @property
    def is_planar(self) -> bool:
        """True if the channels come before the rows."""
        return self.channel_axis == 1

    def take(
        self,
        windows: Sequence[Window],
        fill: FillLike = 0,
        dtype: DType | None = None,
        image_index: int | None = None,
    ) -> Array:
        """Copies a window on each axis of the size from every image, or from the one at `image_index`."""
        check_size(*size_of(windows))
        batch = self.batch
        if image_index is not None:
            batch = batch[image_index : image_index + 1]
        fill_pixel = fill_values(fill, dtype or batch.dtype, batch.shape[self.channel_axis])
        windows_by_axis = dict(enumerate(windows, self.first_axis))
        view = View.of(batch.shape, self.channel_axis).take(windows_by_axis, fill_pixel)
        return kernels.gather(batch, view, dtype)

    def shape_at(self, size: Sequence[int]) -> tuple[int, ...]:
        """Returns the shape that the batch would have if its images had this size."""
        shape = self.batch.shape
        return (*shape[: self.first_axis], *size, *shape[self.first_axis + len(size) :])

    def without_added_axes(self, batch: Array) -> Array:
        """Removes from a result the axes that the caller's array did not have."""
        return batch if self.is_batch else self.lone_image(batch)

    def lone_image(self, batch: Array) -> Array:
        """Returns the image of a batch of one, with no axis of channels if the caller's array had none."""
        return batch[0, ...] if self.has_channel_axis else batch[0, ..., 0]


# --- Crops and pads ---


def central_crop(x: ArrayLike, fraction: float, *, layout: Layout = "NHWC") -> Array:
    """Keeps the middle `fraction` of the rows and columns, as eager TensorFlow does.

    >>> central_crop(np.arange(16).reshape(4, 4), 0.5).tolist()
    [[5, 6], [9, 10]]
    """
    images = ImageBatch.of(x, layout)
    fraction = named("fraction", values.finite, fraction)
    height, width = images.size
    windows = central_window(height, fraction), central_window(width, fraction)
    return images.without_added_axes(images.take(windows))


def uncrop(x: ArrayLike, size: SizeLike, *, fill: FillLike = 0, layout: Layout = "NHWC") -> Array:
    """Puts `x` in the middle of an image of `size`, with `fill` around it: the adjoint of `central_crop`.

    It takes the original size, because the fraction cannot tell it: 98 and 100 both crop to 50 at 0.5.

    >>> uncrop(np.array([[7]]), [1, 3]).tolist()
    [[0, 7, 0]]
    """
    images = ImageBatch.of(x, layout)
    height, width = images.size
    new_height, new_width = named("size", values.flat_size, size)
    if new_height < height or new_width < width:
        raise ParameterError(f"size {[new_height, new_width]} must be at least the crop's {[height, width]}")
    windows = Window.centred(height, new_height), Window.centred(width, new_width)
    return images.without_added_axes(images.take(windows, fill))


def crop(x: ArrayLike, size: SizeLike, offset: int | Sequence[int] = 0, *, axis: int = 0) -> Array:
    """Crops an array of any rank. `size` and `offset` give one number for each axis, starting at `axis`.

    With `axis=0`, a single number as `size` means a square.

    >>> crop(np.arange(12).reshape(3, 4), [2], 1, axis=-1).tolist()
    [[1, 2], [5, 6], [9, 10]]
    """
    array = pixel_array(x)
    offsets = named("offset", values.several, offset, values.whole)
    lengths = crop_lengths(named("size", parse_crop_size, size))
    axis = named("axis", values.whole, axis)
    windows = crop_windows(array.ndim, lengths, offsets, axis)
    check_windows_fit(windows, array.shape)
    return kernels.gather(array, View.of(array.shape).take(windows))


def pad(x: ArrayLike, paddings: Sides, mode: PadMode = "constant", *, fill: FillLike = 0) -> Array:
    """Pads each axis by `[before, after]`, in the modes of `numpy.pad`. A negative amount crops.

    `fill` may hold one value for each position of the last axis.

    >>> pad(np.arange(4), [[2, -1]], "reflect").tolist()
    [2, 1, 0, 1, 2]
    """
    array = pixel_array(x)
    mode = named("mode", values.choice, mode, PadMode)
    sides = named("paddings", values.before_and_after, paddings, array.ndim)
    windows = {}
    for axis, (before, after) in enumerate(sides):
        windows[axis] = pad_window(array.shape[axis], before, after, mode)
    padded_shape = [window.length for window in windows.values()]
    _check_padded_shape(padded_shape)

    channels = padded_shape[-1] if padded_shape else 1
    fill_pixel = fill_values(fill, array.dtype, channels)
    array = np.atleast_1d(array)  # a view needs at least one axis
    view = View.of(array.shape).take(windows, fill_pixel)
    return kernels.gather(array, view).reshape(padded_shape)


def _check_padded_shape(shape: Sequence[int]) -> None:
    if prod(max(length, 1) for length in shape) > MAX_PIXELS_IN_STEP:
        raise ParameterError(
            f"shape {list(shape)} is past the limit of {MAX_PIXELS_IN_STEP:,} elements", "pad less"
        )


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
    images = ImageBatch.of(x, layout)
    corners = named("boxes", parse_boxes, boxes)
    image_indices = _parse_box_indices(box_indices, len(corners), len(images.batch))
    result_dtype = images.batch.dtype if dtype is None else _parse_dtype(dtype)
    check_widening(images.batch.dtype, result_dtype)

    # A generator, so that only one crop is held at its full size while the crops are resized.
    crops = (
        images.take(box_windows(box, images.size), fill, result_dtype, image_index)
        for box, image_index in zip(corners, image_indices, strict=True)
    )
    if size is None:
        return [images.lone_image(cropped) for cropped in crops]

    new_size = named("size", values.flat_size, size)
    check_size(*new_size)
    stack = np.empty((len(corners), *images.shape_at(new_size)[1:]), result_dtype)
    crop_layout: Layout = "NCHW" if images.is_planar else "NHWC"
    for number, cropped in enumerate(crops):
        stack[number] = resize(cropped, size, layout=crop_layout)[0]
    return stack if images.has_channel_axis else stack[..., 0]


def _parse_box_indices(box_indices: ArrayLike | None, box_count: int, image_count: int) -> tuple[int, ...]:
    """Returns the index of each box's image."""
    if box_indices is None:
        indices = (0,) * box_count
    else:
        indices = named("box_indices", values.several, box_indices, values.whole)
    if len(indices) != box_count or not all(0 <= index < image_count for index in indices):
        raise ParameterError(
            f"box_indices {list(indices)} must name one of {image_count} images for each of {box_count} boxes"
        )
    return indices


def _parse_dtype(dtype: DTypeLike) -> DType:
    try:
        parsed: DType = np.dtype(dtype)
    except TypeError:
        raise ParameterError(f"dtype {dtype!r} is unknown", "use float32, or leave it out") from None
    check_dtype(parsed)
    return parsed


# --- Resizing ---


def resize(x: ArrayLike, size: SizeLike, *, filter: Filter = "bilinear", layout: Layout = "NHWC") -> Array:
    """Resizes as Pillow does, at any channel count and dtype. Integers are rounded and clipped.

    >>> resize(np.array([[0, 1, 2, 3]]), [1, 2], filter="nearest").tolist()
    [[1, 3]]
    """
    images = ImageBatch.of(x, layout)
    new_size = named("size", values.flat_size, size)
    filter = named("filter", values.choice, filter, Filter)
    check_size(*new_size)
    if 0 in images.size:
        raise ParameterError(f"an image of size {list(images.size)} has no pixels to resize")

    batch = images.batch
    height, width = images.size
    new_height, new_width = new_size
    if filter == "nearest" or new_size == images.size or batch.size == 0:
        indices_by_axis = {
            images.first_axis: nearest_indices(height, new_height),
            images.first_axis + 1: nearest_indices(width, new_width),
        }
        view = View.of(batch.shape, images.channel_axis).pick(indices_by_axis)
        return images.without_added_axes(kernels.gather(batch, view))

    row_taps = taps_for(height, new_height, filter)
    column_taps = taps_for(width, new_width, filter)
    out = np.empty(images.shape_at(new_size), batch.dtype)
    leading_axes = batch.shape[: images.first_axis]
    for index in product(*map(range, leading_axes)):  # each image, or each plane of each image
        kernels.resample(np.atleast_3d(batch[index]), (row_taps, column_taps), np.atleast_3d(out[index]))
    return images.without_added_axes(out)


# --- Space to batch, and back ---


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
    blocks = _block_by_axis(array, block, layout)
    sides: Sequence[tuple[int, int] | None] = [None] * len(blocks)
    if paddings is not None:
        sides = named("paddings", values.before_and_after, paddings, len(blocks), 0)
    check_sample_count(prod(blocks.values()))

    phases_of_axes = []
    padded_lengths = []
    is_padded = False
    for (axis, block_length), padding in zip(blocks.items(), sides, strict=True):
        phases = phase_windows(array.shape[axis], block_length, padding, "constant")
        padded_length = block_length * phases[0].length
        if padded_length != array.shape[axis]:
            is_padded = True
        phases_of_axes.append(phases)
        padded_lengths.append(padded_length)
    _check_padded_shape(padded_lengths)
    if not is_padded:
        return _gather_unpadded_phases(array, blocks)

    whole = View.of(array.shape)
    zero = np.zeros(1, array.dtype)
    views = []
    for windows in product(*phases_of_axes):
        windows_by_axis = dict(zip(blocks, windows, strict=True))
        views.append(whole.take(windows_by_axis, zero))
    out = np.empty((len(views), *views[0].shape), array.dtype)
    for view, phase_out in zip(views, out, strict=True):
        kernels.gather(array, view, out=phase_out)
    return out.reshape(len(views) * len(array), *out.shape[2:])


def _gather_unpadded_phases(array: Array, blocks: dict[int, int]) -> Array:
    """Makes all phases in one gather, which reads the source once.

    Each blocked axis is read by two output axes, the phase and the position, whose offsets add up.
    """
    axes = []
    for axis, block_length in blocks.items():
        axes.append(Axis((axis,), range(block_length)))
    for axis, length in enumerate(array.shape):
        axes.append(Axis((axis,), range(0, length, blocks.get(axis, 1))))
    out = kernels.gather(array, View(tuple(axes), len(axes) - 1))

    batch_axes = len(blocks) + 1  # the phases and the input's batch, which become one axis
    return out.reshape(prod(out.shape[:batch_axes]), *out.shape[batch_axes:])


def batch_to_space(
    x: ArrayLike, block: int | Sequence[int], crops: Sides | None = None, *, layout: Layout = "NHWC"
) -> Array:
    """The inverse of `space_to_batch`. Each blocked axis becomes `block * n - before - after` long.

    >>> batch_to_space(np.array([[0, 2, 4], [1, 3, 5]]), [2], [[0, 1]]).tolist()
    [[0, 1, 2, 3, 4]]
    """
    array = pixel_array(x)
    blocks = _block_by_axis(array, block, layout)
    phase_count = prod(blocks.values())
    if len(array) % phase_count:
        raise ParameterError(f"a batch of {len(array)} does not divide by the block's {phase_count} phases")
    sides = named("crops", values.before_and_after, 0 if crops is None else crops, len(blocks), 0)
    windows = {}
    for (axis, block_length), (before, after) in zip(blocks.items(), sides, strict=True):
        windows[axis] = pad_window(array.shape[axis] * block_length, -before, -after, "constant")

    # Splitting one axis never copies. The batch becomes a phase axis for each blocked axis, and the images.
    split = array.reshape(*blocks.values(), len(array) // phase_count, *array.shape[1:])
    # Each axis of the result reads one axis of `split`. A blocked axis also counts through its phase axis.
    source_axes: list[tuple[int, ...]] = [(len(blocks) + axis,) for axis in range(array.ndim)]
    for phase_axis, axis in enumerate(blocks):
        source_axes[axis] += (phase_axis,)
    return kernels.gather(split, View.merging(split.shape, source_axes).take(windows))


def _block_by_axis(array: Array, block: int | Sequence[int], layout: Layout) -> dict[int, int]:
    """Returns the block's length on each axis that it covers, by axis."""
    layout = named("layout", values.choice, layout, Layout)
    first_axis = 2 if layout == "NCHW" else 1
    if not values.is_list(block):
        if array.ndim != 4:
            raise ParameterError(
                f"one number as block needs 4 axes, not shape {array.shape}", "give one for each axis"
            )
        block = values.flat_size(block)
    lengths = named("block", values.several, block, values.positive)
    if first_axis + len(lengths) > array.ndim:
        raise ParameterError(
            f"block {list(lengths)} needs {first_axis + len(lengths)} axes, not shape {array.shape}"
        )
    return dict(enumerate(lengths, first_axis))
