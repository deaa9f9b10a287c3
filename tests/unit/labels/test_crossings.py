"""Polygons that cross themselves very often."""

import numpy as np
import pytest
import shapely

from cropctl import ParameterError, merge_detections, tile
from cropctl.errors import InputError
from cropctl.labels import Box
from cropctl.labels.cutter import Cutter
from cropctl.labels.formats.yolo import row_geometry
from cropctl.labels.polygons import count_crossings
from cropctl.labels.repair import TooManyCrossings, check_crossings, repair
from tests.support.label_sets import SIZE, coco, objects_of, opened, polygon


def scribble(count):
    return np.random.default_rng(0).uniform(1, 99, (count, 2))


def flat(points):
    return tuple(np.ravel(points).tolist())


def is_inside(ring, probes):
    """The even-odd rule, by counting the edges to the right of each probe."""
    x0, y0 = np.reshape(ring, (-1, 2)).T
    x1, y1 = np.roll(x0, -1), np.roll(y0, -1)
    x, y = probes[:, :1], probes[:, 1:]
    is_left = ((x1 - x0) * (y - y0) - (x - x0) * (y1 - y0) > 0) == (y1 > y0)
    return (((y0 > y) != (y1 > y)) & is_left).sum(axis=1) % 2 == 1


@pytest.mark.parametrize("seed", range(20))
def test_crossings_are_counted_as_shapely_finds_them(seed):
    rng = np.random.default_rng(seed)
    rings = [rng.integers(0, 8, (count, 2)).astype(float) for count in (30, 12)]  # many touch or repeat
    edges, neighbours = [], 0
    for ring in rings:
        points = shapely.get_coordinates(shapely.remove_repeated_points(shapely.LinearRing(ring)))
        edges += list(shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1)))
        neighbours += len(points) - 1
    meeting = np.triu(shapely.intersects(np.array(edges)[:, None], np.array(edges)), 1).sum()
    assert count_crossings(list(map(flat, rings)), stop_after=10**6) == meeting - neighbours


def test_thousands_of_pieces_cover_what_the_scribble_covers():
    ring, probes = flat(scribble(220)), np.random.default_rng(1).uniform(0, 100, (300, 2))
    expected = is_inside(ring, probes)
    (obj,), _ = repair([polygon(ring)], SIZE)
    assert len(obj.polygons) > 2000
    pieces = shapely.MultiPolygon([shapely.Polygon(np.reshape(piece, (-1, 2))) for piece in obj.polygons])
    assert pieces.is_valid
    np.testing.assert_array_equal(shapely.contains_xy(pieces, *probes.T), expected)

    left = Cutter([obj]).cut([0], np.array([[0, 0, 50, 100]]))[0].object
    assert left.area == pytest.approx(pieces.intersection(shapely.box(0, 0, 50, 100)).area)

    outline = row_geometry(obj, "segment", SIZE)
    np.testing.assert_array_equal(is_inside(outline, probes), expected)
    for written in obj.polygons, [outline]:  # what cropctl writes, it can read again
        check_crossings(written)


def test_many_parts_that_overlap_count_once():
    obj = polygon(*(Box(x / 10, 0, x / 10 + 0.25, 10).corners for x in range(1200)))
    assert Cutter([obj]).cut([0], np.array([[0, 0, 100, 100]]))[0].object.area == pytest.approx(1000)


def test_a_long_outline_may_touch_itself_at_every_point():
    there = [(x / 200, 50 + x % 2) for x in range(8000)]
    ring = flat([*there, (60, 40), (60, 60), *there[::-1]])
    assert count_crossings([ring], stop_after=10**6) > 20_000
    (obj,), _ = repair([polygon(ring)], SIZE)
    assert obj.area == pytest.approx(shapely.Polygon([there[-1], (60, 40), (60, 60)]).area)


def test_simple_rings_that_cross_each_other_too_often_are_refused():
    across = [Box(0, n / 2, 100, n / 2 + 0.25).corners for n in range(200)]
    down = [Box(n / 2, 0, n / 2 + 0.25, 100).corners for n in range(200)]
    with pytest.raises(TooManyCrossings):
        repair([polygon(*across, *down)], SIZE)


POINTS = scribble(1000).round(2).tolist()
TRIANGLE = [[1, 1], [9, 1], [9, 9]]


def labelme(*outlines):
    shapes = [{"label": "cat", "shape_type": "polygon", "points": p, "group_id": 1} for p in outlines]
    return {"shapes": shapes, "imagePath": "a.jpg", "imageHeight": SIZE[0], "imageWidth": SIZE[1]}


def cvat(*outlines):
    texts = (";".join(f"{x},{y}" for x, y in points) for points in outlines)
    shapes = "".join(f'<polygon label="cat" group_id="1" points="{text}"/>' for text in texts)
    image = f'<image id="0" name="a.jpg" width="{SIZE[1]}" height="{SIZE[0]}">{shapes}</image>'
    return f"<annotations><version>1.1</version>{image}</annotations>"


def geojson(*rings):
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": rings}}
    return {"type": "FeatureCollection", "features": [feature]}


FILES = {
    "coco": ("a.json", coco({"segmentation": [flat(POINTS)], "bbox": [1, 1, 98, 98]})),
    "yolo": ("a.txt", "0 " + " ".join(f"{value / 100:.4f}" for value in flat(POINTS))),
    "labelme": ("a.json", labelme(POINTS)),
    "labelme group": ("a.json", labelme(POINTS, TRIANGLE)),
    "cvat": ("a.xml", cvat(POINTS)),
    "cvat group": ("a.xml", cvat(POINTS, TRIANGLE)),
    "geojson": ("a.geojson", geojson(POINTS)),
    "geojson hole": ("a.geojson", geojson(TRIANGLE, POINTS)),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_polygon_past_the_limit_is_refused_with_its_file(tmp_path, kind):
    name, content = FILES[kind]
    labels = opened(tmp_path, {name: content})
    with pytest.raises(InputError, match=rf"{name}: on a.jpg, .* crosses itself more than 24,0.*remove it"):
        objects_of(labels)


def test_a_detection_past_the_limit_is_refused_with_its_tile():
    _, grid = tile(np.zeros((100, 200)), 100)
    with pytest.raises(ParameterError, match="tile 1: the polygon of 1,000 points"):
        merge_detections([[], {"polygons": [POINTS]}], grid)
