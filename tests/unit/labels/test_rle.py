import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from cropctl.labels import Rle
from tests.support.label_sets import encode


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 40))
def test_runs_agree_with_pycocotools(small, zoom):
    mask = small.repeat(zoom, 0).repeat(zoom, 1)
    record = encode(mask)
    rle = Rle.from_record(record)
    x, y, width, height = coco_mask.toBbox(record)
    assert (rle.box, rle.area) == ((x, y, x + width, y + height), mask.sum())
    patch = rle.decode()
    assert np.array_equal(patch.pixels, mask[int(y) : int(y + height), int(x) : int(x + width)])
    assert Rle.from_patch(patch, mask.shape, compressed=True).to_record() == record


def test_a_mask_in_a_vast_image_decodes_only_its_box():
    side = 40_000
    before = 30_000 * side + 5
    rle = Rle((side, side), (before, 2, side - 2, 1, side * side - before - side - 1), compressed=True)
    top, left, pixels = Rle.from_record(rle.to_record()).decode()
    assert (top, left, pixels.tolist()) == (5, 30_000, [[True, True], [True, False]])


def test_runs_of_no_length_are_allowed():
    patch = Rle.from_record({"size": [3, 3], "counts": [1, 0, 3, 1, 0, 1, 3, 0]}).decode()
    assert (patch.top, patch.left, patch.pixels.tolist()) == (1, 1, [[True], [True]])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"counts": [4]}, "needs a `size`"),
        ({"size": [2, 2], "counts": [1, 9]}, "covers 10 pixels, but its `size` is 2x2"),
        ({"size": [2, 2], "counts": [5, -1]}, "neither a list"),
        ({"size": [2, 2], "counts": "b'13'"}, "neither a list"),
        ({"size": [2, 2], "counts": "1a"}, "neither a list"),
    ],
)
def test_damaged_runs_are_refused(record, message):
    with pytest.raises(ValueError, match=message):
        Rle.from_record(record)
