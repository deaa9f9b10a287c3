"""Objects to masks and back, against rasterio and pycocotools."""

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco
from rasterio import features

from cropctl.labels import Box, Object, Rle, mask_conversion
from cropctl.labels.mask_conversion import PaintedMask, Untraceable, instance_values, trace_objects
from cropctl.labels.repair import repair

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # from pycocotools

SIZE = 37, 45


def painted(objects, values, size=SIZE, window=None):
    window = window or (slice(0, size[0]), slice(0, size[1]))
    return PaintedMask(objects, values, size, np.dtype(np.uint8)).read(*window)[..., 0]


def polygon(*rings):
    return Object(0, Box.around(rings), tuple(map(tuple, rings)))


def run_lengths(pixels):
    record = coco.encode(np.asfortranarray(pixels.astype(np.uint8)))
    rle = Rle.from_record({"size": list(pixels.shape), "counts": record["counts"].decode()})
    return Object(0, rle.box, rle=rle)


def traced(mask, classes, rows=5):
    return trace_objects((mask[top : top + rows, :, None] for top in range(0, len(mask), rows)), {0}, classes)


def drawn(text):
    return np.array([[int(cell.replace(".", "0")) for cell in row] for row in text.split()], np.uint8)


@pytest.mark.parametrize("seed", range(20))
def test_polygons_are_painted_as_gdal_does_in_any_window(seed):
    rng = np.random.default_rng(seed)
    shapes = [shapely.Polygon(rng.uniform(-5, 50, (7, 2))) for _ in range(2)]  # these cross themselves
    obj = polygon(*(shapely.get_coordinates(shape)[:-1].ravel() for shape in shapes))
    expected = features.rasterize(shapes, SIZE)
    assert np.array_equal(painted([obj], [1]), expected)
    window = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in SIZE)
    assert np.array_equal(painted([obj], [1], window=window), expected[window])


@pytest.mark.parametrize("share", [0.05, 0.5, 0.99, 1])
def test_run_lengths_are_painted_exactly(share):
    pixels = np.random.default_rng(0).random(SIZE) < share
    assert np.array_equal(painted([run_lengths(pixels)], [1]), pixels)
    assert np.array_equal(painted([run_lengths(pixels)], [1], window=np.s_[3:9, 20:45]), pixels[3:9, 20:])


def test_smaller_objects_lie_on_top_whatever_their_kind():
    small = np.zeros((5, 7), bool)
    small[2, 3] = True
    diamond = Object(0, Box(1.4, 0.4, 5.6, 4.6), corners=(3.5, 0.4, 5.6, 2.5, 3.5, 4.6, 1.4, 2.5))
    objects = [run_lengths(small), Object(0, Box(0, 0, 6, 5)), diamond]
    expected = drawn("2223220 2233320 2331330 2233320 2223220")
    assert np.array_equal(painted(objects, [1, 2, 3], (5, 7)), expected)
    assert np.array_equal(painted(objects[::-1], [3, 2, 1], (5, 7)), expected)


def test_no_object_paints_nothing():
    assert not painted([], []).any()


@st.composite
def masks(draw):
    """Noise of any density, which is full of holes and diagonal touches, and coarser copies of it."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size, values = (draw(st.integers(1, 14)), draw(st.integers(1, 14))), draw(st.integers(1, 3))
    mask = rng.integers(1, values + 1, size) * (
        rng.random(size) < draw(st.sampled_from([0.3, 0.6, 0.8, 0.9]))
    )
    return mask.astype(np.uint8).repeat(draw(st.integers(1, 2)), 0).repeat(draw(st.integers(1, 2)), 1)


def check_round_trip(mask, classes, rows=5):
    objects = traced(mask, classes, rows)
    values = [obj.category + 1 for obj in objects] if classes else instance_values(objects)
    assert np.array_equal(painted(objects, values, mask.shape), mask)
    by_coco = np.zeros_like(mask)
    for obj, value in zip(objects, values, strict=True):
        rle = coco.merge(coco.frPyObjects([list(ring) for ring in obj.polygons], *mask.shape))
        assert obj.area == coco.area(rle) == obj.measure_area() and obj.box[:2] == tuple(coco.toBbox(rle)[:2])
        by_coco += coco.decode(rle) * np.uint8(value)
    assert np.array_equal(by_coco, mask)
    assert repair(objects, mask.shape)[0] == tuple(objects)  # so no ring touches itself
    return objects


@settings(max_examples=120)
@given(masks(), st.integers(1, 30))
def test_trace_then_paint_gives_the_mask_back(mask, rows):
    regions = list(features.shapes(mask, mask > 0, connectivity=8))
    assert len(check_round_trip(mask, 3, rows)) == len(regions)
    assert len(check_round_trip(mask, None, rows)) == len(set(mask.ravel()) - {0})


@pytest.mark.parametrize(
    ("text", "objects"),
    [
        ("111 1.1 111", 1),
        ("1111111 1.....1 1.111.1 1.121.1 1.111.1 1.....1 1111111", 3),
        ("1.1. .1.1 1.1. .1.1", 1),
        ("1212 2121 1212", 2),
        (".11 1.1 111", 1),
        ("1111 1.11 11.1 1111", 1),
        ("... ...", 0),
    ],
    ids=["hole", "islands", "diagonals", "two classes", "hole at a corner", "holes that touch", "empty"],
)
def test_hard_shapes(text, objects):
    assert len(check_round_trip(drawn(text), 2)) == objects


def test_an_outline_has_only_its_corners():
    (obj,) = traced(drawn("..... .111. .111."), 1)
    assert obj.polygons == ((1, 1, 4, 1, 4, 3, 1, 3),)


@pytest.mark.parametrize("limit", ["MAX_RUNS", "MAX_RINGS"])
def test_a_ragged_mask_is_refused(limit, monkeypatch):
    monkeypatch.setattr(mask_conversion, limit, 3)
    with pytest.raises(Untraceable, match="too ragged to trace, with over 3"):
        traced(drawn("1.1.1.1"), 1)
