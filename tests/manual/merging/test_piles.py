"""Detections that overlap heavily, as a detector gives them without its own suppression."""

import numpy as np
import pytest
import shapely

from cropctl import ParameterError, merge_detections, tile
from cropctl.core import limits
from cropctl.labels import Box, Object, polygons
from cropctl.labels.merge import detections
from cropctl.labels.merge.detections import Detections, TileDetections
from cropctl.labels.merge.seams import pairs_across_tiles
from tests.support.detections import LEFT, RIGHT, merge, result, tiled

_, GRID = tile(np.zeros((100, 100)), 60, overlap=20)  # four tiles, which all show 40 to 60


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(polygons, "_BATCH_PAIRS", 300)
    monkeypatch.setattr(detections, "CHUNK", 170)


def piled(rng, count):
    """For each tile, boxes with whole edges in the part of the image that all tiles show."""
    return np.concatenate([rng.integers(40, 49, (4, count, 2)), rng.integers(52, 61, (4, count, 2))], axis=2)


def items_of(boxes, scores, kind):
    items = []
    for (y, x), in_image, of_tile in zip(GRID.origins, boxes, scores, strict=True):
        in_tile = in_image - (x, y, x, y)
        if kind == "boxes":
            shapes = in_tile
        elif kind == "masks":
            shapes = np.zeros((len(in_tile), 60, 60))
            for mask, (x0, y0, x1, y1) in zip(shapes, in_tile, strict=True):
                mask[y0:y1, x0:x1] = 1
        else:
            shapes = in_tile[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        items.append({kind: shapes, "scores": of_tile})
    return items


def meeting(boxes, others):
    return ((boxes[:, None, :2] <= others[:, 2:]) & (boxes[:, None, 2:] >= others[:, :2])).all(axis=2)


def test_batches_hold_every_pair_once(small_batches):
    corners = np.random.default_rng(0).integers(0, 40, (2, 200, 2, 2)).astype(float)
    boxes, others = np.sort(corners, axis=2).reshape(2, -1, 4)
    batches = list(polygons.meeting_pairs(boxes, others))
    assert max(len(first) for first, _ in batches) <= 300 + len(others)
    assert sorted(np.hstack(batches).T.tolist()) == np.argwhere(meeting(boxes, others)).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_pairs_across_tiles_are_those_of_a_full_search(small_batches, seed):
    rng, seen = np.random.default_rng(seed), []
    for number in range(7):
        starts = rng.integers(0, 30, (rng.integers(0, 60), 2)) + 15.0 * number
        boxes = np.hstack([starts, starts + rng.integers(1, 15, starts.shape)])
        seen.append(
            TileDetections([Object(int(rng.integers(2)), Box(*box)) for box in boxes], Box(0, 0, 200, 200), 1)
        )
    found = Detections(seen)
    classes, widened = (
        np.array([obj.category for obj in found.objects]),
        found.boxes + np.array([-1, -1, 1, 1]),
    )
    expected = (
        meeting(widened, widened) & (classes[:, None] == classes) & (found.tiles[:, None] < found.tiles)
    )
    pairs = np.sort(pairs_across_tiles(found, np.ones(len(classes))), axis=0)
    assert sorted(pairs.T.tolist()) == np.argwhere(expected).tolist()


@pytest.mark.parametrize("iou", [0.31, 0.63, 0.87])
@pytest.mark.parametrize("kind", ["boxes", "corners", "polygons", "masks"])
def test_nms_of_a_pile_agrees_with_the_textbook(small_batches, kind, iou):
    rng = np.random.default_rng(0)
    boxes, scores = piled(rng, 40), rng.random((4, 40))
    shapes, kept = shapely.box(*boxes.reshape(-1, 4).T), []
    for index in np.argsort(-scores.ravel()):
        common = shapely.area(shapely.intersection(shapes[index], shapes[kept]))
        if not (common > iou * shapely.area(shapely.union(shapes[index], shapes[kept]))).any():
            kept.append(index)
    found = merge_detections(items_of(boxes, scores, kind), GRID, merge="nms", iou=iou)
    assert found["scores"].tolist() == scores.ravel()[kept].tolist()


@pytest.mark.parametrize("kind", ["boxes", "corners", "polygons", "masks"])
def test_each_object_of_a_pile_that_all_tiles_saw_comes_back_once(small_batches, kind):
    boxes = np.unique(piled(np.random.default_rng(0), 20)[0], axis=0)
    found = merge_detections(items_of([boxes] * 4, np.ones((4, len(boxes))), kind), GRID)
    assert sorted(found["boxes"].tolist()) == boxes.tolist()


@pytest.mark.parametrize(("rule", "left"), [("seams", 24_000), ("nms", 4)])
def test_piles_away_from_the_seams_are_not_refused(rule, left):
    pile = np.tile([25, 25, 35, 35, 0.5, 0], (6000, 1))
    assert len(merge_detections([pile] * 4, GRID, merge=rule)) == left


@pytest.mark.parametrize(
    ("kind", "count", "cause"),
    [("boxes", 2000, "12,000,000 pairs of overlapping boxes"), ("corners", 600, "1,240,000 .* outlines")],
)
def test_too_many_pairs_across_tiles_are_refused(kind, count, cause):
    items = items_of(piled(np.random.default_rng(0), count), np.ones((4, count)), kind)
    with pytest.raises(ParameterError, match=f"{cause}.*min_score"):
        merge_detections(items, GRID)


@pytest.mark.parametrize("options", [(), ("--merge", "nms", "--iou", 0.99)])
def test_a_refusal_names_the_file_and_the_image(monkeypatch, options):
    monkeypatch.setattr(limits, "ALWAYS_COMPARED_BOXES", 100)
    monkeypatch.setattr(limits, "MAX_BOX_PAIRS_PER_DETECTION", 1)
    tiled()
    results = [
        result(key, bbox=(x, 10 + step, 10, 50)) for key, x in ((LEFT, 85), (RIGHT, 5)) for step in range(40)
    ]
    (failure,) = merge({"r.json": results}, *options, status=1)["failed"]
    assert all(words in failure["error"] for words in ("r.json", "a.png", "180 pairs", "--min-score"))
