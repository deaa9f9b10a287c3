import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from cropctl.labels import Box, Keypoint, Object
from cropctl.labels.repair import repair
from tests.support.label_sets import SIZE, coco, opened, oriented, paint, painted, polygon


def test_a_bow_tie_is_repaired_and_a_box_of_no_width_dropped(tmp_path):
    bow_tie = {"segmentation": [[0, 0, 40, 40, 40, 0, 0, 40]], "bbox": [0, 0, 40, 40], "area": 0}
    labels = opened(tmp_path, {"a.json": coco(bow_tie, {"bbox": [5, 5, 0, 9]}, {"bbox": [5, 5, 9, 9]})})
    annotation, counts = labels.entry("a.jpg").resolve(SIZE)
    assert counts == {"read": 3, "repaired": 1, "dropped: zero area": 1}
    repaired, plain = annotation.objects
    assert (len(repaired.polygons), repaired.area, plain.box) == (2, 800, (5, 5, 14, 14))


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (Object(0, Box(30, 30, 10, 10)), Object(0, Box(10, 10, 30, 30))),
        (Object(0, Box(-14, 90, 20, 106)), Object(0, Box(0, 90, 20, 100))),
        (oriented(0, 0, 9, 0, 0, 5, 9, 5), oriented(0, 0, 9, 0, 9, 5, 0, 5)),
        (oriented(-4, 0, 6, 0, 6, 5, -4, 5), oriented(0, 0, 6, 0, 6, 5, 0, 5)._replace(area=30)),
        (Object(0, Box(0, 0, 0, 0), ((1, 1, 9, 1, 9, 9),)), polygon((1, 1, 9, 1, 9, 9))),
        (Object(0, Box(0, 0, 9, 9), ((1, 1, 5, 5),)), Object(0, Box(0, 0, 9, 9))),
        (
            Object(0, Box(0, 0, 9, 9), keypoints=(Keypoint(-3, 4, 2),)),
            Object(0, Box(0, 0, 9, 9), keypoints=(Keypoint(0, 0, 0),)),
        ),
    ],
)
def test_a_repair_is_counted(obj, expected):
    assert repair([obj], SIZE) == ((expected,), {"read": 1, "repaired": 1})


@pytest.mark.parametrize(
    ("obj", "why"),
    [
        (polygon((1, 1, 5, 5, 9, 9)), "zero area"),
        (polygon((1, 1, 1, 1, 1, 1)), "zero area"),
        (polygon((1, 1, 5, 5, 1, 1)), "zero area"),
        (oriented(1, 1, 2, 2, 3, 3, 4, 4), "zero area"),
        (Object(0, Box(200, 0, 210, 10)), "outside the image"),
        (polygon((-9, 5, 5, -9, -9, -9)), "outside the image"),
    ],
)
def test_a_drop_is_counted(obj, why):
    assert repair([obj], SIZE) == ((), {"read": 1, f"dropped: {why}": 1})


def test_an_overhang_from_rounding_goes_without_a_count():
    overhanging = polygon((-0.001, 0, 200.01, 0, 9, 9))
    assert repair([overhanging], SIZE) == ((polygon((0, 0, 200, 0, 9, 9)),), {"read": 1})


def test_a_hole_stays_a_hole():
    keyhole = (0, 0, 60, 0, 60, 60, 0, 60, 0, 0, 20, 20, 20, 40, 40, 40, 40, 20, 20, 20)
    (obj,), _ = repair([polygon(keyhole)], SIZE)
    assert obj.area == 60 * 60 - 20 * 20
    assert np.array_equal(painted(obj, SIZE), paint([keyhole], SIZE))


@example([(3, 1), (3, 4), (3, 2), (1, 5), (4, 4)])  # a spike through the middle
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=3, max_size=12))
def test_any_scribble_becomes_simple_rings_that_paint_the_same(points):
    ring = tuple(float(100 * value) for point in points for value in point)
    objects, _ = repair([polygon(ring)], (500, 500))
    assert all(shapely.Polygon(np.reshape(r, (-1, 2))).is_valid for obj in objects for r in obj.polygons)
    differing = (sum(painted(obj, (500, 500)) for obj in objects) != paint([ring], (500, 500))).sum()
    assert differing <= shapely.LinearRing(np.reshape(ring, (-1, 2))).length / 2  # only along the edges
