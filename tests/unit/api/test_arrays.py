import tracemalloc
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

import cropctl
from tests.support.jobs import noise


class Tensor:
    """Offers only what NumPy asks of a CPU tensor. It can be iterated, as PyTorch's can."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array

    def __iter__(self):
        return map(Tensor, self._array)


def planar(array):
    return np.ascontiguousarray(np.moveaxis(array, -1, -3))


@pytest.mark.parametrize("shape", [(30, 41, 3), (2, 30, 41, 3)])
@pytest.mark.parametrize("edge", ["shift", "pad", "partial", "drop"])
@pytest.mark.parametrize("blend", ["hann", "center", "vote"])
def test_channels_first_is_channels_last_transposed(shape, edge, blend):
    rng, options = np.random.default_rng(0), {"overlap": 10, "edge": edge, "fill": [1, 2, 3]}
    image = rng.integers(0, 256, shape, np.uint8)
    tiles, grid = cropctl.tile(image, 16, **options)
    own_tiles, own_grid = cropctl.tile(Tensor(planar(image)), 16, layout="NCHW", **options)
    assert all(np.array_equal(own, planar(tile)) for own, tile in zip(own_tiles, tiles, strict=True))
    changed = [rng.integers(0, 2, tile.shape, np.uint8) * 99 for tile in tiles]
    expected = cropctl.untile(changed, grid, blend=blend)
    for given in list, iter:
        result = cropctl.untile(given(map(planar, changed)), own_grid, blend=blend, layout="NCHW")
        np.testing.assert_array_equal(result, planar(expected), strict=True)
        assert result.flags.c_contiguous
    np.testing.assert_array_equal(cropctl.untile(iter(changed), own_grid, blend=blend), expected)


@pytest.mark.parametrize("given", [list, iter])
def test_batches_of_any_size_and_scale(given):
    image = noise(40, 50, 2, np.float32)
    tiles, grid = cropctl.tile(image, 16, overlap=5)
    batches = np.split(tiles.repeat(2, 1).repeat(2, 2), [1, 6, 7])
    result = cropctl.untile(given(map(Tensor, batches)), grid)
    np.testing.assert_array_equal(result, image.repeat(2, 0).repeat(2, 1))
    with pytest.raises(cropctl.ParameterError, match="has 20 tiles, but 7 were"):
        cropctl.untile(given(batches[:3]), grid)


def test_a_wrong_layout_is_named():
    tiles, grid = cropctl.tile(noise(3, 40, 50), 16, layout="NCHW")
    with pytest.raises(cropctl.ParameterError, match='layout="NCHW"'):
        cropctl.untile(tiles, grid)


def test_only_a_row_of_a_generators_tiles_is_held():
    tiles, grid = cropctl.tile(noise(2048, 256, 3, np.float32), 64, overlap=32)
    cropctl.untile(tiles, grid)  # compiles the kernel
    tracemalloc.start()
    result = cropctl.untile((tile + 1 for tile in tiles), grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * result.nbytes < tiles.nbytes / 2


def test_a_mask_a_pair_and_boxes_follow_the_image():
    image, mask, pair = noise(20, 40), np.int64(noise(20, 40, 0)), noise(40, 80, seed=1)
    steps = [{"flip": {"axis": "horizontal"}}, {"tile": {"size": 20}}, {"convert": {"scale": 2}}]
    boxes = [[2, 3, 8, 9], [15, 0, 25, 10], [19, 0, 39, 5]]
    left, right = cropctl.Pipeline(steps)(Tensor(image), mask=Tensor(mask), pair=pair, boxes=boxes, key="a")
    assert (left.key, right.key) == ("a_y00000_x00000", "a_y00000_x00020")
    np.testing.assert_array_equal(right.image, 2.0 * image[:, 19::-1])
    np.testing.assert_array_equal(right.mask, mask[:, 19::-1], strict=True)
    np.testing.assert_array_equal(right.pair, 2.0 * pair[:, 39::-1])
    assert (right.boxes.tolist(), right.box_ids.tolist()) == ([[12, 3, 18, 9], [0, 0, 5, 10]], [0, 1])
    assert (left.box_ids.tolist(), left.meta["source_box"]) == ([1, 2], (20, 0, 40, 20))
    assert (left.class_id, left.caption) == (None, None)


def test_what_was_not_given_is_none_and_no_boxes_are_not():
    pipeline = cropctl.Pipeline([{"resize": {"size": 4}}])
    (bare,), (empty,) = pipeline(noise(8, 8)), pipeline(noise(8, 8), boxes=[])
    assert (bare.mask, bare.pair, bare.boxes, bare.box_ids) == (None,) * 4
    assert (empty.boxes.shape, empty.box_ids.shape) == ((0, 4), (0,))


def test_a_mask_is_resized_by_nearest():
    mask = noise(30, 40, 0) % 3 * 9
    (sample,) = cropctl.Pipeline([{"resize": {"size": [12, 16]}}])(noise(30, 40), mask=mask)
    np.testing.assert_array_equal(
        sample.mask, Image.fromarray(mask).resize((16, 12), Image.Resampling.NEAREST)
    )


def test_pairs_and_chips_are_made():
    image = noise(16, 16)
    (sample,) = cropctl.Pipeline([{"make_pair": {"scale": 4}}])(image)
    assert (sample.image.shape, sample.pair.tolist()) == ((4, 4, 3), image.tolist())
    (chip,) = cropctl.Pipeline([{"box_crop": {"boxes": "labels"}}])(image, boxes=[[2, 4, 10, 8]])
    np.testing.assert_array_equal(chip.image, image[4:8, 2:10])


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"mask": np.zeros((1, 8, 8))}, "the mask is 8x1 but the image is 8x8"),
        ({"pair": np.zeros((12, 12))}, "whole multiple"),
        ({"boxes": [1, 2, 3, 4]}, "rows of four"),
        ({"boxes": [[5, 5, 2, 2]]}, "not a width and a height"),
    ],
)
def test_wrong_arguments(given, words):
    with pytest.raises(cropctl.ParameterError, match=words):
        cropctl.Pipeline([])(noise(8, 8), **given)


def test_the_package_says_that_it_is_typed():
    assert files("cropctl").joinpath("py.typed").is_file()


def test_real_tensors():
    torch = pytest.importorskip("torch", reason="it is too large to be a test dependency")
    image = torch.rand(3, 40, 50)
    tiles, grid = cropctl.tile(image, 16, overlap=4, layout="NCHW")
    result = cropctl.untile((batch * 2 for batch in torch.from_numpy(tiles).split(5)), grid, layout="NCHW")
    assert torch.equal(torch.from_numpy(result), image * 2)
