"""Random chains of steps in three dimensions, against NumPy taking one step at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cropctl
from tests.support import numpy_reference as reference
from tests.support.random_arrays import BLENDS, EDGES, MODES, arrays, assert_same, noise

pytestmark = pytest.mark.slow

SIDES = st.tuples(*[st.integers(1, 9)] * 3)


@st.composite
def volumes(draw):
    return draw(arrays((*draw(SIDES), draw(st.integers(1, 3))), ["u1", "i2", "f4", ">i2"]))


@st.composite
def steps(draw, shape, lowest):
    """A step, and the function that gives its samples in NumPy."""
    sides = shape[:3]
    size = [draw(st.integers(max(side // 2, 1), side + 3)) for side in sides]
    mode = draw(st.sampled_from(MODES))
    given_fill = draw(st.none() | st.integers(0, 99))
    fill = lowest if given_fill is None else given_fill
    amount = [[draw(st.integers(-((side - 1) // 2), 5)) for _ in range(2)] for side in sides]
    kept = [draw(st.integers(1, side)) for side in sides]
    offset = [draw(st.integers(0, side - length)) for side, length in zip(sides, kept, strict=True)]
    region = tuple(slice(start, start + length) for start, length in zip(offset, kept, strict=True))
    overlap = [draw(st.integers(0, length // 3)) for length in size]
    edge = draw(st.sampled_from(["shift", "pad"]))
    block = [draw(st.integers(1, 2)) for _ in sides]
    axis = draw(st.integers(0, 2))
    border = {"mode": mode, "fill": given_fill}
    choices = [
        ({"flip": {"axis": ["depth", "vertical", "horizontal"][axis]}}, lambda x: [np.flip(x, axis)]),
        ({"rotate": {"degrees": 90}}, lambda x: [np.rot90(x, axes=(1, 2))]),
        ({"pad": {"amount": amount, **border}}, lambda x: [reference.pad(x, amount, mode, fill)]),
        ({"crop": {"size": kept, "offset": offset}}, lambda x: [x[region]]),
        ({"resize": {"size": size, "filter": "nearest"}}, lambda x: [reference.nearest(x, size)]),
        ({"space_to_batch": {"block": block, **border}}, lambda x: reference.phases(x, block, mode, fill)),
        (
            {"central_crop": {"size": size, "fill": given_fill}},
            lambda x: [reference.centred(x, size, fill=fill)],
        ),
        (
            {"tile": {"size": size, "overlap": overlap, "edge": edge, **border}},
            lambda x: reference.tile(x, size, overlap, edge, mode, fill),
        ),
    ]
    return draw(st.sampled_from(choices))


@settings(max_examples=150)
@given(volumes(), st.data())
def test_a_chain_equals_numpy(volume, data):
    chain = [{"flip": {"axis": "depth"}}]  # this says that the array is a volume
    expected = [volume[::-1]]
    while len(chain) < 5 and len(expected) < 20:
        step, apply = data.draw(steps(expected[0].shape, volume.min(axis=(0, 1, 2))))
        chain.append(step)
        expected = [result for sample in expected for result in apply(sample)]
    for result, wanted in zip(cropctl.Pipeline(chain).apply(volume), expected, strict=True):
        assert_same(result, wanted)


@settings(max_examples=60)
@given(volumes(), SIDES, st.sampled_from(EDGES[:2] + EDGES[3:]), st.sampled_from(BLENDS))
def test_untile_undoes_tile(volume, size, edge, blend):
    tiles, grid = cropctl.tile(volume, size, overlap="40%", edge=edge)
    assert_same(cropctl.untile(tiles, grid, blend=blend), volume)
    assert_same(cropctl.untile(iter(tiles), grid, blend=blend), volume)


def test_a_random_crop_is_a_part_of_the_volume():
    numbers = np.arange(9 * 10 * 11).reshape(9, 10, 11)
    crops = cropctl.Pipeline([{"random_crop": {"size": [3, 4, 5], "count": 8}}]).apply(numbers)
    corners = [np.unravel_index(crop.flat[0], numbers.shape) for crop in crops]
    assert len({z for z, _, _ in corners}) > 1
    for crop, (z, y, x) in zip(crops, corners, strict=True):
        assert_same(crop, numbers[z : z + 3, y : y + 4, x : x + 5])


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_a_smooth_resize_is_pillows_on_each_axis(name):
    volume = noise((12, 9, 14), "f4")
    filter = Image.Resampling[name.upper()]
    slices = np.stack([Image.fromarray(plane).resize((6, 20), filter) for plane in volume])
    expected = np.asarray(Image.fromarray(slices.reshape(12, -1)).resize((120, 5), filter)).reshape(5, 20, 6)
    (result,) = cropctl.Pipeline([{"resize": {"size": [5, 20, 6], "filter": name}}]).apply(volume)
    np.testing.assert_allclose(result, expected, atol=1e-3)
