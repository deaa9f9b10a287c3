"""The NumPy functions that only move pixels."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cropctl
from tests.support import numpy_reference as reference
from tests.support.random_arrays import MODES, arrays, assert_new, assert_same, images, noise

shapes = st.lists(st.integers(1, 5) | st.just(35), min_size=1, max_size=4)


def planar(array):
    return np.moveaxis(array, -1, -3)


@given(shapes.filter(lambda shape: np.prod(shape) < 9000).flatmap(arrays), st.sampled_from(MODES), st.data())
def test_pad_is_numpys_at_any_rank(x, mode, data):
    sides = [[data.draw(st.integers(-(n // 2), 7)) for _ in range(2)] for n in x.shape]
    result = cropctl.pad(x, sides, mode, fill=1)
    assert_same(result, reference.pad(x, sides, mode, 1))
    assert_new(result, x)


def test_pad_of_an_empty_array():
    assert cropctl.pad(np.zeros((0, 2), "u1"), [[1, 0], [0, 1]], fill=7).tolist() == [[7, 7, 7]]
    with pytest.raises(cropctl.ParameterError, match="constant"):
        cropctl.pad(np.zeros((0, 2)), 1, "edge")


def test_a_negative_pad_maps_on_the_original_axis():
    assert cropctl.pad(np.arange(4), [[-3, 3]], "reflect").tolist() == [3, 2, 1, 0]


@given(shapes.filter(lambda shape: np.prod(shape) < 9000).flatmap(arrays), st.data())
def test_crop_is_a_slice(x, data):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    size = [data.draw(st.integers(0, n)) for n in x.shape[axis:]]
    offset = [data.draw(st.integers(0, n - m)) for n, m in zip(x.shape[axis:], size, strict=True)]
    result = cropctl.crop(x, size, offset, axis=axis)
    assert_same(result, x[(..., *(slice(o, o + m) for o, m in zip(offset, size, strict=True)))])
    assert_new(result, x)


@given(images(), st.sampled_from([0.3, 0.6, 0.875, 1]))
def test_uncrop_puts_a_central_crop_back(image, fraction):
    cropped = cropctl.central_crop(image, fraction)
    assert_same(cropped, reference.apply({"central_crop": {"fraction": fraction}}, image)[0])
    assert_new(cropped, image)
    fill = [channel % 2 for channel in range(image.shape[2])]
    expected = reference.centred(cropped, image.shape[:2], fill=fill)
    assert_same(cropctl.uncrop(cropped, image.shape[:2], fill=fill), expected)
    assert_same(cropctl.uncrop(planar(cropped), image.shape[:2], fill=fill, layout="NCHW"), planar(expected))


def test_coordinates_are_rounded_in_the_stated_precision():
    assert cropctl.central_crop(np.arange(25)[None], 0.6)[0, 0] == 5
    assert cropctl.box_crop(np.arange(46)[None], [[0, 0.7, 0, 0.7]])[0].tolist() == [[32]]


@given(images(), st.lists(st.integers(-5, 15).map(lambda n: n / 10), min_size=4, max_size=4))
def test_box_crop_flips_and_fills(image, box):
    batch, expected = np.stack([np.zeros_like(image), image]), reference.box(image, box, 1)
    assert_same(cropctl.box_crop(image, [box], fill=1)[0], expected)
    assert_same(cropctl.box_crop(planar(batch), [box], [1], fill=1, layout="NCHW")[0], planar(expected))


@given(images(["u1", "i2", "f2", ">u2", "?"]))
def test_box_crop_converts_in_the_same_pass(image):
    box = [1.2, 0.9, -0.2, -0.3]
    (result,) = cropctl.box_crop(image, [box], fill=-0.5, dtype="float32")
    assert_same(result, reference.box(image.astype("f4"), box, -0.5))


def test_box_crop_with_a_size_resizes_and_stacks():
    image, boxes = noise((30, 40, 3)), [[0, 0, 0.5, 0.5], [1, 1.2, 0.2, 0.3]]
    expected = [cropctl.resize(reference.box(image, box), [8, 9]) for box in boxes]
    assert_same(cropctl.box_crop(image, boxes, size=[8, 9]), expected)
    assert cropctl.box_crop(image, [], size=4).shape == (0, 4, 4, 3)


@given(images(), st.integers(1, 3), st.integers(1, 3))
def test_space_to_batch_interleaves_and_batch_to_space_undoes_it(image, tall, wide):
    batch, block = np.stack([image, image[::-1]]).astype(image.dtype), [tall, wide]
    expected = np.stack([reference.phases(one, block) for one in batch], axis=1)
    result = cropctl.space_to_batch(batch, block)
    assert_same(result, np.concatenate(expected))
    assert_new(result, batch)
    assert_same(cropctl.space_to_batch(planar(batch), block, layout="NCHW"), planar(result))
    crops = [[0, -n % length] for n, length in zip(image.shape, block, strict=False)]
    assert_same(cropctl.batch_to_space(result, block, crops), batch)
    assert_same(cropctl.batch_to_space(planar(result).copy(), block, crops, layout="NCHW"), planar(batch))


def test_space_to_batch_of_a_volume():
    volume = noise((2, 4, 6, 3, 2))
    phases = [volume[:, i::2, j::3, k::3] for i, j, k in product(range(2), range(3), range(3))]
    assert_same(cropctl.space_to_batch(volume, [2, 3, 3]), np.concatenate(phases))
    assert_same(cropctl.batch_to_space(np.concatenate(phases), [2, 3, 3]), volume)


@given(images(), st.data())
def test_tile_cuts_in_row_major_order(image, data):
    tiling = data.draw(reference.tilings(image.shape))
    tiles, grid = cropctl.tile(image, **tiling, fill=1)
    assert len(grid) == len(grid.origins) == len(tiles)
    for result, expected in zip(tiles, reference.tile(image, **tiling, fill=1), strict=True):
        assert_same(result, expected)
        assert_new(result, image)


def test_tile_padding_mirrors_the_whole_image():
    tiles, _ = cropctl.tile(np.arange(5)[None], [1, 4], edge="pad", mode="reflect")
    assert tiles[-1].tolist() == [[4, 3, 2, 1]]


def test_a_percentage_overlap_rounds_down():
    assert cropctl.tile(np.zeros((1, 3)), 1, overlap="25%")[1].origins == [(0, 0), (0, 1), (0, 2)]


def test_a_central_crop_larger_than_the_image_pads():
    image = noise((24, 24))
    assert_same(cropctl.Pipeline([{"central_crop": {"size": 50}}]).apply(image)[0], np.pad(image, 13))


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_a_fill_keeps_all_64_bits(dtype):
    largest = np.iinfo(dtype).max
    assert cropctl.pad(np.zeros(1, dtype), 1, fill=largest - 1).tolist() == [largest - 1, 0, largest - 1]
