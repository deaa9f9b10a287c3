"""What a merge writes, and how it behaves as a job."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import shapely
import yaml
from affine import Affine
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pytest import approx

import cropctl
from tests.support.detections import (
    LEFT,
    RIGHT,
    arguments,
    found,
    merge,
    merged,
    refusal,
    result,
    tiled,
    truth,
)
from tests.support.jobs import cli, tree
from tests.support.label_sets import pipeline

DOG = {"bbox": [72, 10, 54, 20], "category_id": 7, "area": 1080}
PIECES = {"r.json": [result(LEFT, 7, [72, 10, 28, 20], 0.25), result(RIGHT, 7, [0, 10, 46, 20], 0.75)]}


def test_pycocotools_scores_the_results_against_the_source_labels():
    tiled(labels=truth(DOG))
    merged(PIECES)
    labels = COCO("truth.json")
    scorer = COCOeval(labels, labels.loadRes("found/results.json"), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] == approx(1)
    assert COCO("found/annotations.json").imgs == {
        42: {"id": 42, "file_name": "a.png", "width": 180, "height": 100}
    }


def test_ids_that_keep_changed_are_given_back():
    tiled("--keep", "dog", labels=truth(DOG))
    (id,) = COCO("tiles/annotations.json").cats
    assert merged({"r.json": [result(RIGHT, id)]})[0]["category_id"] == 7


def test_yolo_rows_end_in_the_score_and_can_be_tiled_for_training():
    tiled(labels=truth(DOG))
    merge(PIECES, "--labels-to", "yolo")
    assert Path("found/labels/a.txt").read_text() == "1 0.55 0.2 0.3 0.2 0.75\n"
    assert yaml.safe_load(Path("found/data.yaml").read_text())["names"] == {0: "cat", 1: "dog"}
    cli("tile", "scenes", "--labels", "found", "-o", "again", "--size", "180x100")
    assert Path(f"again/labels/{LEFT}.txt").read_text() == "1 0.55 0.2 0.3 0.2\n"


def test_yolo_rows_have_one_length_if_only_some_labels_have_a_score():
    tiled(labels=truth(DOG | {"score": 0.5}, {"bbox": [0, 0, 18, 10]}))
    merge("tiles", "--labels-to", "yolo")
    assert [row.split()[5:] for row in Path("found/labels/a.txt").read_text().splitlines()] == [
        ["1"],
        ["0.5"],
    ]


def test_voc():
    tiled(labels=truth(DOG))
    merge(PIECES, "--labels-to", "voc")
    obj = ElementTree.parse("found/Annotations/a.xml").find("object")
    assert [obj.findtext(tag) for tag in ("name", "score", "*/xmin", "*/xmax")] == [
        "dog",
        "0.75",
        "73",
        "126",
    ]


def test_dota_has_the_scores_in_task1_files():
    tiled(labels=truth(DOG))
    merge(PIECES, "--labels-to", "dota")
    assert Path("found/labelTxt/a.txt").read_text() == "72 10 126 10 126 30 72 30 dog 0\n"
    assert Path("found/Task1_dog.txt").read_text() == "a 0.75 72 10 126 10 126 30 72 30\n"
    assert Path("found/Task1_cat.txt").read_text() == ""


def test_a_class_name_cannot_lead_out_of_the_output():
    tiled()
    merge({"r.json": [result(LEFT, 0)]}, "--labels-to", "dota", "--classes", "../up")
    assert [path.name for path in Path().rglob("Task1*")] == ["Task1_..%2Fup.txt"]


def test_geojson_is_in_the_crs_of_the_scene():
    ground = {"crs": "EPSG:32633", "transform": Affine(2, 0, 500_000, 0, -2, 4_000_000)}
    with rasterio.open("a.tif", "w", height=100, width=180, count=1, dtype="uint8", **ground) as file:
        file.write(np.zeros((1, 100, 180), np.uint8))
    cli("tile", "a.tif", "-o", "tiles", "--size", 100, "--overlap", 20, "--scales", "1,2")
    results = [one | {"image_id": one["image_id"].replace("a_", "a_s1_")} for one in PIECES["r.json"]]
    merge({"r.json": results}, "--labels-to", "geojson")
    document = json.loads(Path("found/labels/a.geojson").read_text())
    (feature,) = document["features"]
    assert shapely.geometry.shape(feature["geometry"]).bounds == (500_144, 3_999_940, 500_252, 3_999_980)
    assert rasterio.CRS.from_user_input(document["crs"]["properties"]["name"]) == "EPSG:32633"
    assert feature["properties"]["score"] == 0.75


def test_a_rerun_does_nothing_until_the_detections_change():
    tiled()
    merge(PIECES)
    before = Path("found/manifest.json").stat().st_mtime_ns
    assert merge("d")["up_to_date"] and Path("found/manifest.json").stat().st_mtime_ns == before
    assert len(merged({"r.json": [*PIECES["r.json"], result(LEFT)]})) == 2
    cli("verify", "found")


def test_a_rerun_follows_the_tiles(tmp_path):
    tiled()
    merge(PIECES)
    tiled(names="b")
    assert merge("d")["inputs"] == 2


def test_another_format_replaces_the_old_files():
    tiled()
    merge(PIECES)
    assert "--overwrite" in cli(*arguments("d", "--labels-to", "voc"), status=2).stderr
    merge("d", "--labels-to", "voc", "--overwrite")
    assert {name for name in tree("found") if "manifest" not in name} == {"Annotations/a.xml"}


def test_a_failed_rerun_keeps_the_old_labels_but_not_the_manifest():
    tiled()
    merge(PIECES)
    refusal({"r.json": [result(LEFT, score="high")]}, status=1)
    assert len(found()) == 1


def test_strict_writes_nothing_after_a_warning():
    tiled(labels=truth(DOG))
    assert "new ids" in refusal({"Task1_fox.txt": f"{LEFT} 0.5 1 1 9 1 9 9 1 9"}, "--strict", status=1)


@pytest.mark.parametrize("output", ["d", "tiles"])
def test_no_input_is_overwritten(output):
    tiled()
    command = arguments(PIECES, "--overwrite", "-o", output)
    before = tree(".")
    cli(*command, status=2)
    assert tree(".") == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--argmax",), "`argmax` is for pixels"),
        (("--format", "parquet"), "`output.format` does not apply"),
        (("--iou", 2), "--iou"),
        (("--split", "val"), "has no split `val`"),
    ],
)
def test_keys_that_do_not_fit_are_refused(options, cause):
    tiled()
    assert cause in refusal(PIECES, *options)


def test_a_pipeline_file_does_the_same(tmp_path):
    tiled()
    expected = merged(PIECES, "--merge", "nms")
    path = pipeline(tmp_path, "tiles", {"untile": {"detections": "d", "merge": "nms"}})
    assert cropctl.run(path).objects["written"] == len(expected) == 2
    assert tree("out")["results.json"] == tree("found")["results.json"]
    assert "cropctl draw" in cli("preview", path, status=2).stderr
