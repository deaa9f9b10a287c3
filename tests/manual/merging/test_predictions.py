"""A model's output is joined with the tiles that it was made for, and can be scored against the truth."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.detections import RIGHT, arguments, found, merge, merged, refusal, result, tiled, truth
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.label_sets import put
from tests.support.maps_and_slides import predict, write_map

ROW = "0 0.5 0.5 0.2 0.2 0.9\n"
UNTILE = "untile", "tiles", "-o", "out", "--predictions", "predicted"


def mean_precision(truth_file, results_file):
    labels = COCO(truth_file)
    scorer = COCOeval(labels, labels.loadRes(results_file), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[0]


def coco_set(ids_by_name):
    images, annotations = [], []
    for number, (name, image_id) in enumerate(ids_by_name.items(), 1):
        save(f"in/{name}", noise(40, 60, seed=number))
        images.append({"id": image_id, "file_name": name, "height": 40, "width": 60})
        annotations.append({"id": number, "image_id": image_id, "category_id": 1, "bbox": [number, 2, 9, 9]})
    document = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "cat"}]}
    put(Path(), {"truth.json": document})


@pytest.mark.parametrize("ids", [(139, 7), ("frame-b", "frame-a")])
@pytest.mark.parametrize("steps", [(), ("--step", "resize: {scale: 2}")])
def test_whole_images_keep_their_coco_ids(ids, steps):
    coco_set(dict(zip(("a.png", "b.png"), ids, strict=True)))
    cli("apply", "in", "--labels=truth.json", "-o", "tiles", *steps)
    written = COCO("tiles/annotations.json")
    assert {image["file_name"]: key for key, image in written.imgs.items()} == {
        "a.png": ids[0],
        "b.png": ids[1],
    }
    assert [obj["image_id"] for obj in merged({"r.json": [result(ids[1], 1)]})] == [ids[1]]


def test_detections_score_against_a_converted_set():
    for number, name in enumerate(("a", "b", "c"), 1):
        save(f"in/images/{name}.png", noise(40, 60, seed=number))
        put(Path("in"), {f"labels/{name}.txt": f"0 0.{2 * number} 0.5 0.2 0.2\n"})
    options = "--labels=in/labels", "--classes=cat", "--labels-to=coco", "--shuffle", "--seed=1"
    cli("apply", "in/images", "-o", "truth", *options)
    assert [line["key"] for line in records("truth")] != ["a", "b", "c"]
    cli("tile", "truth", "-o", "tiles", "--size=40", "--overlap=20")
    merge("tiles")
    assert mean_precision("truth/annotations.json", "found/results.json") == pytest.approx(1)


def test_splits_that_share_ids_are_merged_one_at_a_time():
    for split in ("train", "val"):
        save(f"in/{split}/a.png", noise(100, 180, seed=len(split)))
        put(Path("in"), {f"{split}/_annotations.coco.json": truth({"bbox": [1, 1, 9, 9], "area": 81})})
    cli("tile", "in", "--labels=in", "--split=given", "--size=100", "-o", "tiles")
    detections = {"val/images/a_y00000_x00000.txt": "0 0.055 0.055 0.09 0.09 0.9\n"}
    assert refusal(detections).endswith("--split val\n")
    assert [obj["image_id"] for obj in merged(detections, "--split=val")] == [42]


def test_a_doubled_row_is_counted_and_an_appended_run_stops():
    tiled()
    counts = merge({f"{RIGHT}.txt": ROW * 2})["objects"]
    assert [counts[what] for what in ("read", "dropped", "written")] == [2, 1, 1]
    shutil.rmtree("found")
    rows = "".join(f"0 0.{x} 0.5 0.1 0.1 0.9\n" for x in (3, 5, 7))
    assert refusal({f"{RIGHT}.txt": rows * 2}).endswith("--merge nms\n")
    assert len(merged("d", "--merge=nms")) == 3


def test_no_detection_at_all_is_counted():
    tiled()
    Path("d").mkdir()
    assert "objects: read 0" in cli(*arguments("d"), "--strict").stderr
    assert found() == []


def test_detections_of_a_tile_that_is_not_there_are_a_bad_input():
    tiled()
    assert "d/other.txt names no tile" in refusal({f"{RIGHT}.txt": ROW, "other.txt": ROW}, status=1)
    assert len(merged("d", "--on-error=skip")) == 1


def test_thinned_tiles_stop_a_merge():
    tiled("--keep-empty", 0, labels=truth({"bbox": [1, 1, 9, 9]}))
    assert refusal("tiles").endswith("--missing fill\n")
    assert len(merged("tiles", "--missing=fill")) == 1


def test_a_map_needs_its_tiles_to_mark_nodata():
    pixels = noise(32, 32) | 1
    pixels[:9] = 0
    write_map("in/a.tif", pixels, nodata=0)
    cli("tile", "in", "-o", "tiles", "--size=16")
    predict("tiles", "predicted", np.float32)
    shutil.rmtree("tiles/images")
    assert cli(*UNTILE, status=2).stderr.endswith("--ignore masks\n")
    cli(*UNTILE, "--ignore=masks")
    with rasterio.open("out/predictions/a.tif") as file:
        np.testing.assert_allclose(file.read(), pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "parquet", "tfrecord"])
def test_old_predictions_stop_only_if_a_tile_has_changed(format):
    tile = "tile", "in", "-o", "tiles", "--size=16", f"--format={format}"
    for name in "ab":
        save(f"in/{name}.png", noise(16, 32, seed=ord(name)))
    cli(*tile)
    for line in records("tiles"):
        save(path := f"predicted/{line['key']}.npy", noise(16, 16, dtype=np.float32))
        os.utime(path, (1e9, 1e9))
    cli(*tile, "--rebuild")
    assert report(*UNTILE)["warnings"] == []

    save("in/b.png", noise(16, 32))
    cli(*tile)
    cli(*tile, "--rebuild")
    assert "older than the tiles of b.png" in cli(*UNTILE, status=2).stderr
    for path in Path("predicted").glob("b*"):
        path.touch()
    assert report(*UNTILE)["samples"] == 2


def test_old_detections_stop_too():
    tiled()
    command = arguments({f"{RIGHT}.txt": ROW})
    os.utime(f"d/{RIGHT}.txt", (1e9, 1e9))
    save("scenes/a.png", noise(100, 180, channels=0))
    cli("tile", "scenes", "-o", "tiles", "--size=100", "--overlap=20")
    assert "older than the tiles of a.png" in cli(*command, status=2).stderr


@pytest.mark.parametrize("scale", [1, 2])
def test_traced_geojson_is_in_the_sources_pixels(scale):
    slide = np.zeros((64, 96), np.uint8)
    slide[16:48, 24:80] = 200
    save("in/a.png", slide)
    cli("tile", "in", "-o", "tiles", "--size=8", "--input-pixel-size=0.25um", "--pixel-size=1um")
    for path in Path("tiles/images").iterdir():
        save(f"predicted/{path.name}", np.uint8(load(path) > 100).repeat(scale, 0).repeat(scale, 1))
    cli(*UNTILE, "--labels-to=geojson", "--classes=tumour")
    (feature,) = json.loads(Path("out/labels/a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (24, 16, 80, 48)
