"""`cropctl.merge_detections`."""

import numpy as np
import pytest
import shapely

from cropctl import ParameterError, merge_detections, tile
from tests.support.detections import LEFT, RIGHT, merged, result, tiled
from tests.support.label_sets import paint

_, GRID = tile(np.zeros((100, 180)), 100, overlap=20)


@pytest.mark.parametrize("rule", ["seams", "nms"])
def test_it_gives_what_the_command_gives(rule):
    rng = np.random.default_rng(0)
    boxes = np.dstack([rng.uniform(0, 90, (2, 60, 2)), rng.uniform(5, 40, (2, 60, 2))]).round(2)
    scores, labels = rng.random((2, 60)), rng.integers(3, 5, (2, 60))
    results = [
        result(key, *own)
        for key, *columns in zip((LEFT, RIGHT), labels.tolist(), boxes.tolist(), scores, strict=True)
        for own in zip(*columns, strict=True)
    ]
    tiled()
    objects = merged({"r.json": results}, "--merge", rule, "--min-score", 0.1)
    rows = np.dstack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:], scores, labels])
    rows = merge_detections(rows, GRID, merge=rule, min_score=0.1)
    rows[:, 2:4] -= rows[:, :2]
    np.testing.assert_allclose(rows, [[*o["bbox"], o["score"], o["category_id"]] for o in objects], atol=1e-6)


def test_masks_come_back_as_rle():
    rows, columns = np.indices((100, 180))
    disc = np.hypot(rows - 50, columns - 90) < 40
    tiles, grid = tile(disc.astype(np.float32), 32, edge="pad")
    found = merge_detections(({"masks": one[None, None]} for one in tiles), grid)
    (mask,) = found["masks"]
    np.testing.assert_array_equal(paint(mask, (100, 180)), disc)
    assert found["boxes"].tolist() == [[51, 11, 130, 90]]


@pytest.mark.parametrize("key", ["corners", "polygons"])
def test_outlines_and_keypoints(key):
    left = {key: [[[60, 10], [100, 10], [100, 30], [60, 30]]], "keypoints": [[[65, 15, 1], [0, 0, 0]]]}
    right = {key: [[[0, 10], [40, 10], [40, 30], [0, 30]]], "keypoints": [[[0, 0, 0], [35, 25, 1]]]}
    found = merge_detections([left, right], GRID)
    assert shapely.Polygon(np.squeeze(found[key])).equals(shapely.box(60, 10, 120, 30))
    assert found["keypoints"].tolist() == [[[65, 15, 1], [115, 25, 1]]]


@pytest.mark.parametrize("shape", [(3, 100, 180), (1, 3, 100, 180)])
def test_a_grid_of_a_channels_first_image(shape):
    _, grid = tile(np.zeros(shape), 100, overlap=20, layout="NCHW")
    found = merge_detections([[], [[30, 50, 40, 90, 0.5, 0]]], grid)
    assert np.reshape(found, (-1, 6)).tolist() == [[110, 50, 120, 90, 0.5, 0]]


def test_a_batch_gives_a_list_and_tiles_may_be_empty():
    _, grid = tile(np.zeros((2, 100, 180, 3)), 100, overlap=20)
    none, one = merge_detections([[], np.empty((0, 6)), [], [[30, 1, 40, 9, 0.5, -1]]], grid)
    assert none.shape == (0, 6) and one.tolist() == [[110, 1, 120, 9, 0.5, -1]]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ([[1, 1, 9, 9, 0.5]], r"must be \(N, 6\)"),
        ([[1, 1, 9, 9, 2, 0.5]], "the score comes before the class"),
        ([[20, 20, 5, 5, 0.5, 0]], "ends before it starts"),
        ([[1, 1, 9, np.nan, 0.5, 0]], "NaN"),
        ({"box": []}, "`boxes`"),
        ({"boxes": [[1, 1, 9, 9]], "scores": []}, "one length"),
        ({"scores": [1]}, "must have `boxes`"),
        ({"masks": np.ones((1, 25, 25))}, "resize them"),
    ],
)
def test_a_bad_item_is_named(item, cause):
    with pytest.raises(ParameterError, match=f"tile 1: .*{cause}"):
        merge_detections([[], item], GRID)


def test_every_tile_needs_an_item():
    with pytest.raises(ParameterError, match="the grid has 2 tiles, but detections were given for 1"):
        merge_detections([[]], GRID)
