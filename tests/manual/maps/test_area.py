"""`input.area`: ground truth that covers only a part. Masks are compared with rasterio's."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.warp import transform_geom

from tests.support.asap import annotation, asap
from tests.support.jobs import cli, load, noise, records, report, save, tree
from tests.support.label_sets import SIZE, coco, pipeline, put
from tests.support.vector_labels import HOUSE, NORTH_UP, UTM, collection, feature, on_ground, scene

AREA = shapely.Point(55.3, 47.2).buffer(41) - shapely.Point(60.1, 60.4).buffer(9)
SHED = shapely.box(150, 10, 170, 30)  # outside it
BESIDE = NORTH_UP @ Affine.translation(1000, 0)
TILE = "tile", "scenes", "-o", "out", "--size", "32", "--area", "area.geojson"
PAINT = "--labels", "map.geojson", "--paint", "classes"


def on_map(*regions, transform=NORTH_UP):
    return collection(*(feature(on_ground(region, transform)) for region in regions))


@pytest.fixture(autouse=True)
def _a_scene(_in_tmp_path):
    scene("scenes/a.tif")
    put(Path(), {"area.geojson": on_map(AREA), "map.geojson": on_map(HOUSE, SHED)})


def inside(region, shape=SIZE, transform=None):
    return rasterize([on_ground(region)], shape, transform=transform or NORTH_UP) == 1


def masks_in(output):
    """Yields each sample's mask with its transform."""
    assert records(output)
    for record in records(output):
        with rasterio.open(Path(output, record["slots"]["image"]["file"])) as image:
            yield load(Path(output, record["slots"]["mask"]["file"])), image.transform


def check_painted(output="out"):
    for mask, transform in masks_in(output):
        is_labelled = inside(AREA, mask.shape, transform)
        assert is_labelled.any()
        assert np.array_equal(mask, np.where(is_labelled, inside(HOUSE, mask.shape, transform), 255))


def test_tiles_outside_are_dropped_and_untile_fills_them():
    result = report(*TILE, *PAINT)
    check_painted()
    is_labelled = inside(AREA)
    tiles = [is_labelled[y : y + 32, x : x + 32] for y in (0, 32, 64, 68) for x in (*range(0, 192, 32), 168)]
    kept = sum(tile.any() for tile in tiles)
    assert (result["samples"], result["dropped"]) == (kept, {"area": len(tiles) - kept})
    assert result["left_out"] == {"objects outside the area": 1}

    Path("job.yaml").write_text(cli(*TILE, *PAINT, "--print-pipeline").stdout)
    planned = report("plan", "job.yaml")
    for key in "samples", "dropped", "left_out", "choices":
        assert planned[key] == result[key]

    cli("untile", "out", "-o", "whole")
    assert np.array_equal(load("whole/masks/a.tif"), np.where(is_labelled, inside(HOUSE), 255))


@pytest.mark.parametrize(
    "steps",
    [
        [{"resize": {"size": [250, 330]}}, {"tile": {"size": 64}}],
        [
            {"flip": {"axis": "horizontal"}},
            {"rotate": {"degrees": 90}},
            {"tile": {"size": 48}},
            {"resize": {"size": 31}},
        ],
        [{"random_crop": {"size": 40, "count": 9}}, {"resize": {"size": 27}}],
    ],
)
def test_the_area_follows_the_steps(steps):
    keys = {
        "images": "scenes",
        "area": "area.geojson",
        "labels": "map.geojson",
        "masks": {"paint": "classes"},
    }
    cli("run", pipeline(Path(), keys, *steps))
    check_painted()


@pytest.mark.parametrize(
    "command",
    [
        TILE,
        (*TILE, "--set", "input.max_pixels=5000"),
        ("apply", *TILE[1:4], *TILE[6:], "--step", "space_to_batch: {block: 2}"),
    ],
    ids=["whole", "by window", "interleaved"],
)
def test_a_mask_file_keeps_its_values_only_inside(command):
    ids = noise(*SIZE, channels=0) % 5
    scene("masks/a.tif")
    with rasterio.open("masks/a.tif", "r+") as file:
        file.write(ids, 1)
    cli(*command, "--masks", "masks")
    cli("untile", "out", "-o", "whole")
    assert np.array_equal(load("whole/masks/a.tif"), np.where(inside(AREA), ids, 255))


def test_masks_in_which_255_is_a_class_stop_with_flags_that_work():
    save("masks/a.png", inside(HOUSE) * np.uint8(255))
    message = cli(*TILE, "--masks", "masks", status=2).stderr
    assert not Path("out").exists()
    offers = re.findall(r"--mask-\w+ [\d=,]*\d", message)
    for flags, (house, ignored) in zip(offers, [(1, 255), (255, 128)], strict=True):
        cli(*TILE, "--masks", "masks", "--overwrite", *shlex.split(flags))
        for mask, transform in masks_in("out"):
            expected = inside(HOUSE, mask.shape, transform) * house
            assert np.array_equal(mask, np.where(inside(AREA, mask.shape, transform), expected, ignored))


@pytest.mark.parametrize(
    ("ids", "flags", "ignored"),
    [
        (np.uint8([0, 1]), (), 255),
        (np.uint16([0, 255, 300]), (), 65535),
        (np.uint8([0, 7, 8, 9]), ("--mask-map", "7=1,8=2,other=0"), 255),
        (np.uint8([0, 7]), ("--mask-map", "0=0,7=255"), None),
    ],
)
def test_the_ignore_value_is_no_class(ids, flags, ignored):
    save("masks/a.png", np.resize(ids, SIZE))
    if ignored is None:
        assert "--mask-fill 128" in cli(*TILE, "--masks", "masks", *flags, status=2).stderr
        return
    cli(*TILE, "--masks", "masks", *flags)
    for mask, transform in masks_in("out"):
        assert np.array_equal(mask == ignored, ~inside(AREA, mask.shape, transform))


def test_a_fill_that_is_painted_too_stops():
    assert "is the id of a class" in cli(*TILE, *PAINT, "--mask-fill", "1", status=2).stderr


def test_a_tile_of_background_and_ignored_pixels_is_empty():
    save("masks/a.png", inside(HOUSE).astype(np.uint8))
    cli(*TILE, "--masks", "masks", "--keep-empty", "0")
    assert all((mask == 1).any() for mask, _ in masks_in("out"))


def test_coco_marks_the_outside_as_a_crowd_and_keeps_a_crossing_object_whole():
    crossing = shapely.box(85, 40, 110, 50)
    put(Path(), {"map.geojson": on_map(crossing, SHED)})
    cli(
        "apply",
        "scenes",
        "-o",
        "out",
        "--area",
        "area.geojson",
        "--labels",
        "map.geojson",
        "--labels-to",
        "coco",
    )
    found = json.loads(Path("out/annotations.json").read_text())["annotations"]
    assert [obj["bbox"] for obj in found if not obj["iscrowd"]] == [[85, 40, 25, 10]]
    rings = [ring for obj in found if obj["iscrowd"] for ring in obj["segmentation"]]
    marked = shapely.union_all([shapely.Polygon(np.reshape(ring, (-1, 2))) for ring in rings])
    assert marked.symmetric_difference(shapely.box(0, 0, 200, 100) - AREA).area < 0.01


def test_one_file_in_degrees_serves_many_scenes():
    """b is surveyed but lies past all the labels, so it is background. Nobody has surveyed c."""
    scene("scenes/b.tif", BESIDE)
    scene("scenes/c.tif", NORTH_UP @ Affine.translation(500, 0))
    parts = [transform_geom(UTM, "EPSG:4326", on_ground(AREA, place)) for place in (NORTH_UP, BESIDE)]
    shapes = shapely.to_wkb([shapely.geometry.shape(part) for part in parts])
    pyogrio.raw.write("area.gpkg", shapes, [], [], geometry_type="Polygon", crs="EPSG:4326")
    result = report("apply", "scenes", "-o", "out", "--area", "area.gpkg", *PAINT)
    assert result["left_out"] == {"images outside the area": 1, "objects outside the area": 1}
    assert np.array_equal(load("out/masks/a.tif"), np.where(inside(AREA), inside(HOUSE), 255))
    assert np.array_equal(load("out/masks/b.tif"), np.where(inside(AREA), 0, 255))


@pytest.mark.parametrize("folder", ["areas", "photos/areas", "photos"])
def test_a_file_for_each_image_is_in_its_pixels_and_is_not_taken_for_labels(folder):
    for name in "abc":
        save(f"photos/{name}.png", noise(64, 64))
    corners = {"a": shapely.box(0, 0, 32, 32), "b": shapely.box(20, 40, 64, 64)}
    put(Path(folder), {f"{name}.xml": asap(annotation("None", box)) for name, box in corners.items()})
    cli("tile", "photos", "-o", "out", "--size", "32", "--area", folder)
    assert [record["key"] for record in records("out")] == [
        "a_y00000_x00000", "b_y00032_x00000", "b_y00032_x00032"
    ]  # fmt: skip
    assert not any("objects" in record for record in records("out"))


def test_an_area_in_the_folder_of_the_labels_is_no_label():
    put(Path("truth"), {"area.geojson": on_map(AREA), "map.geojson": on_map(HOUSE)})
    cli(*TILE[:-1], "truth/area.geojson", "--labels", "truth", "--paint", "classes")
    check_painted()


def test_stored_tiles_are_dropped_one_by_one():
    cli(*TILE[:-2], "--labels", "map.geojson")
    result = report("apply", "out", "-o", "second", "--area", "area.geojson", "--paint", "classes")
    assert result["dropped"]["area"] == 28 - result["samples"] > 0
    check_painted("second")
    cli("untile", "second", "-o", "whole")


def test_a_rerun_sees_a_changed_area():
    cli(*TILE, *PAINT)
    put(Path(), {"area.geojson": on_map(shapely.box(0, 0, 64, 32))})
    assert report(*TILE, *PAINT)["samples"] == 2
    cli(*TILE[:3], "fresh", *TILE[4:], *PAINT)
    assert tree("out/masks") == tree("fresh/masks")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("area.geojson", on_map(AREA, transform=BESIDE), "no feature lies on any of the images"),
        ("a.geojson", on_map(AREA, transform=BESIDE), "every sample is dropped (area 28)"),
        ("area.geojson", on_map(AREA.exterior), "feature 1 is a line or a point"),
        ("area.geojson", on_map(), "has no polygon"),
        ("a.json", coco({"bbox": [1, 1, 9, 9]}), "holds coco labels, and no area"),
        ("a.kml", "<kml/>", "give the area as GeoJSON"),
        ("other.geojson", None, "check the area's path"),
    ],
)
def test_an_area_that_cannot_be_meant_stops(name, content, words):
    if content:
        put(Path(), {name: content})
    assert words in cli(*TILE[:-1], name, status=2).stderr
    assert not Path("out/images").exists()


def test_a_real_scene_with_its_published_mask(corpus):
    folder = corpus / "data/maps/solaris"
    truth = load(folder / "sample_fp_mask_from_geojson.tif") > 0
    with rasterio.open(folder / "sample_geotiff.tif") as file:
        transform = file.transform
    area = on_ground(shapely.Point(300.2, 310.7).buffer(270), transform)
    put(Path(), {"area.geojson": collection(feature(transform_geom(UTM, "EPSG:4326", area)), crs=None)})
    labels = "--labels", folder / "geotiff_labels.geojson", "--paint", "classes"
    cli(
        "tile", folder / "sample_geotiff.tif", "-o", "out", "--size", "128", "--area", "area.geojson", *labels
    )
    cli("untile", "out", "-o", "whole")
    expected = np.where(rasterize([area], truth.shape, transform=transform), truth, 255)
    assert np.array_equal(load("whole/masks/sample_geotiff.tif"), expected)
