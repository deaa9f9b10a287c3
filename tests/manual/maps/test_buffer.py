"""`input.labels.buffer`: roads and points. Masks are compared with shapely's buffers, painted by rasterio."""

import re
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from pyproj import Transformer
from rasterio.features import rasterize

from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import SIZE, put
from tests.support.maps_and_slides import write_slide
from tests.support.vector_labels import HOUSE, NORTH_UP, UTM, collection, feature, on_ground, scene

ROAD = shapely.LineString([(-20.3, 30.2), (80.1, 41.7), (120.4, 83.3), (230.2, 70.6)])
ROUNDABOUT = shapely.Point(160.2, 25.3).buffer(15).exterior
WELLS = shapely.MultiPoint([(30.3, 80.1), (50.6, 75.2)])
PAST_THE_EDGE = shapely.LineString([(10, -3.3), (90, -4.2)])
SHAPES = [ROAD, ROUNDABOUT, WELLS, PAST_THE_EDGE]
PAINT = "apply", "scenes", "-o", "out", "--labels", "roads.geojson", "--paint", "classes"


def painted(shapes, radius):
    """In pixels."""
    return rasterize([shape.buffer(radius) for shape in shapes], SIZE)


def roads(shapes=SHAPES, transform=NORTH_UP, crs=UTM):
    features = [feature(on_ground(shape, transform)) for shape in shapes]
    put(Path(), {"roads.geojson": collection(*features, crs=crs)})


@pytest.mark.parametrize(("buffer", "pixels"), [("3m", 6), ("250cm", 5), ("4.5", 4.5)])
@pytest.mark.parametrize("transform", [NORTH_UP, NORTH_UP @ Affine.rotation(25)])
def test_lines_and_points_are_widened(buffer, pixels, transform):
    scene("scenes/a.tif", transform)
    roads(transform=transform)
    cli(*PAINT, "--buffer", buffer)
    # A circle has other vertices on a turned image, which may move a pixel at the end of a line.
    most_wrong = 0 if transform == NORTH_UP else 2
    assert np.count_nonzero(load("out/masks/a.tif") != painted(SHAPES, pixels)) <= most_wrong


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(8e-6, 0, 15, 0, -8e-6, 60)),
        ("EPSG:3857", Affine(1, 0, 1_670_000, 0, -1, 8_400_000)),
        ("EPSG:2263", Affine(2, 0, 990_000, 0, -2, 200_000)),  # in feet
    ],
)
def test_metres_are_on_the_ground_in_any_crs(crs, transform):
    scene("scenes/a.tif", transform, crs)
    roads(transform=transform, crs=crs)
    cli(*PAINT, "--buffer", "4m")
    longitude, latitude = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(
        *transform @ (100, 50)
    )
    true_metres = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
    to_metres = Transformer.from_crs(crs, true_metres, always_xy=True).transform
    shapes = shapely.transform(on_ground(shapely.union_all(SHAPES), transform), to_metres, interleaved=False)
    rows, columns = np.indices(SIZE) + 0.5
    distances = shapely.distance(shapes, shapely.points(*to_metres(*transform @ (columns, rows))))
    mask = load("out/masks/a.tif")
    assert mask[distances < 3.98].all() and not mask[distances > 4.02].any()


def test_a_road_on_one_scene_reaches_into_the_next():
    scene("scenes/a.tif")
    scene("scenes/b.tif", NORTH_UP @ Affine.translation(0, -100))
    shapes = shapely.to_wkb([on_ground(PAST_THE_EDGE)])
    pyogrio.raw.write("roads.shp", shapes, [], [], geometry_type="LineString", crs=UTM)
    cli(*PAINT[:5], "roads.shp", *PAINT[6:], "--buffer", "3m")
    assert np.array_equal(load("out/masks/a.tif"), painted([PAST_THE_EDGE], 6))
    assert load("out/masks/a.tif").any()


def test_microns_on_a_slide_hold_after_a_resize():
    write_slide("slides/a.svs", [noise(*SIZE)], mpp=0.25)
    cell = feature(shapely.Point(80, 40), objectType="annotation", classification={"name": "mitosis"})
    put(Path(), {"a.geojson": [cell]})
    resize = "--step", "resize: {pixel_size: 0.5um}"
    cli("apply", "slides", "-o", "out", "--labels", "a.geojson", "--buffer", "2um", *resize)
    assert [obj["box"] for obj in records("out")[0]["objects"]] == [[36, 16, 44, 24]]


LABELME = [
    {"label": "crack", "shape_type": "linestrip", "points": shapely.get_coordinates(ROAD).tolist()},
    {"label": "crack", "shape_type": "points", "points": shapely.get_coordinates(WELLS).tolist()},
]
CVAT = (
    '<annotations><version>1.1</version><image name="a.png" width="200" height="100">'
    '<polyline label="crack" points="-20.3,30.2;80.1,41.7;120.4,83.3;230.2,70.6"/>'
    '<points label="crack" points="30.3,80.1;50.6,75.2"/></image></annotations>'
)


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": {"shapes": LABELME, "imagePath": "a.png"}},
        {"all.xml": CVAT},
        {"a.geojson": [feature(ROAD), feature(WELLS)]},
    ],
    ids=["labelme", "cvat", "geojson"],
)
def test_lines_on_a_photo_need_pixels_or_a_pixel_size(files):
    save("scenes/a.png", noise(*SIZE))
    put(Path("labels"), files)
    command = *PAINT[:5], "labels", *PAINT[6:], "--overwrite"
    assert "--buffer 3" in cli(*command, status=2).stderr
    assert "--input-pixel-size" in cli(*command, "--buffer", "3m", status=2).stderr
    for flags in ["--buffer", "3"], ["--buffer", "3mm", "--input-pixel-size", "1mm"]:
        cli(*command, *flags)
        assert np.array_equal(load("out/masks/a.png"), painted([ROAD, WELLS], 3))


def test_one_road_among_many_buildings_stops_unless_it_is_not_wanted():
    scene("scenes/a.tif")
    houses = [feature(on_ground(HOUSE), **{"class": "house"})] * 50
    put(Path(), {"roads.geojson": collection(*houses, feature(on_ground(ROAD), **{"class": "road"}))})
    message = cli(*PAINT, status=2).stderr
    assert "`road`" in message and "feature 51" in message and not Path("out").exists()
    cli(*PAINT, *re.search(r"--buffer \w+", message)[0].split(), "--keep", "road")
    assert np.array_equal(load("out/masks/a.tif"), painted([ROAD], 6))
    assert report(*PAINT, "--keep", "house", "--overwrite")["left_out"] == {"points and lines": 1}


@pytest.mark.parametrize(
    ("buffer", "words"),
    [
        ("0", "not a radius"),
        ("3 feet", "not a radius"),
        ("3um", "check its unit"),
        ("30km", "check its unit"),
    ],
)
def test_a_radius_that_cannot_be_meant_stops(buffer, words):
    scene("scenes/a.tif")
    roads()
    assert words in cli(*PAINT, "--buffer", buffer, status=2).stderr


def test_a_crack_among_boxes_stops_only_a_job_that_paints():
    save("scenes/a.png", noise(*SIZE))
    box = {"label": "sign", "shape_type": "rectangle", "points": [[5, 5], [20, 20]]}
    put(Path("labels"), {"a.json": {"shapes": [box, box, LABELME[0]], "imagePath": "a.png"}})
    assert "`crack`" in cli(*PAINT[:5], "labels", *PAINT[6:], status=2).stderr
    assert report(*PAINT[:5], "labels")["left_out"] == {"points and lines": 1}


def test_a_format_without_lines_refuses_a_buffer():
    save("scenes/a.png", noise(*SIZE))
    put(Path(), {"labels/a.txt": "0 .5 .5 .2 .2"})
    assert "no lines or points" in cli(*PAINT[:5], "labels", "--buffer", "3", status=2).stderr
