"""What works on many boxes and rings at once, against shapely and plain Python."""

import numpy as np
import pytest
import shapely

from cropctl.geometry.placement import Placement
from cropctl.geometry.window import Window
from cropctl.labels import Annotation, Box, Object, Placer
from cropctl.labels.arrays import Rings, bounds_of, extents_of, rounded
from cropctl.labels.polygons import regions_of, rings_of_each
from tests.support.label_sets import CATALOG


def stars(count, seed=0):
    rng = np.random.default_rng(seed)
    rings = []
    for points in rng.integers(3, 12, count):
        turns = np.linspace(0, 2 * np.pi, points, endpoint=False)[:: rng.choice([-1, 1])]
        spokes = rng.uniform(3, 20, (points, 1)) * np.column_stack([np.cos(turns), np.sin(turns)])
        rings.append(tuple((rng.uniform(20, 180, 2) + spokes).ravel().tolist()))
    return rings


def test_rings_have_the_areas_and_bounds_that_shapely_gives():
    rings = stars(50)
    shapes = [shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in rings]
    signed = [shape.area if shape.exterior.is_ccw else -shape.area for shape in shapes]
    assert Rings.of(rings).to_tuples() == rings
    np.testing.assert_allclose(Rings.of(rings).signed_areas(), signed)
    expected = [shapely.total_bounds(shapes[:1]), shapely.total_bounds(shapes[1:])]
    np.testing.assert_array_equal(bounds_of([rings[:1], rings[1:]]), expected)


def test_no_objects_have_no_extents():
    assert extents_of([]).shape == bounds_of([]).shape == (0, 4)
    assert Rings.of([]).to_tuples() == []


def test_regions_of_every_kind_come_back_as_rings_of_the_same_area():
    square, bow_tie = Box(0, 0, 10, 10).corners, (0, 0, 10, 10, 10, 0, 0, 10)
    regions = regions_of([[square], [bow_tie], [square, Box(5, 0, 15, 10).corners], [(0, 0, 1, 1)]])
    with_hole = shapely.box(0, 0, 10, 10).difference(shapely.box(4, 4, 6, 6))
    areas = []
    for rings in rings_of_each(np.append(regions, with_hole)):
        areas.append(sum(shapely.Polygon(np.reshape(ring, (-1, 2))).area for ring in rings))
    assert areas == [100, 50, 150, 0, 96]


@pytest.mark.parametrize("places", [5, 6, 11])
def test_rounding_is_that_of_python_even_at_ties(places):
    steps = np.random.default_rng(0).integers(0, 10**9, 5000)
    values = np.concatenate([3_730_000 - 0.5 * steps / 1e6, (steps + 0.5) / 10.0**places])
    assert rounded(values, places).tolist() == [round(value, places) for value in values.tolist()]


def test_samples_that_are_placed_together_each_get_what_shapely_cuts():
    size = 200, 200
    rings = stars(40)
    objects = tuple(Object(0, Box.around([ring]), (ring,)) for ring in rings)
    corners = [(0, 0), (60, 90), (130, 20), (199, 199)]
    samples = []
    for number, (top, left) in enumerate(corners):
        windows = [Window(top, 70), Window(left, 70)]
        samples.append((Placement.windowed(size, windows, transposed=number == 1), (70, 70)))

    all_placed = Placer(Annotation(objects), CATALOG, 0).place_all(samples)
    for number, ((top, left), placed) in enumerate(zip(corners, all_placed, strict=True)):
        expected = {}
        for index, ring in enumerate(rings):
            points = np.reshape(ring, (-1, 2))[:, :: -1 if number == 1 else 1] - (left, top)
            if piece := shapely.Polygon(points).intersection(shapely.box(0, 0, 70, 70)):
                expected[index] = pytest.approx(piece.bounds, abs=1e-6)
        assert {i: obj.box for i, obj in zip(placed.kept, placed.annotation.objects, strict=True)} == expected
