"""What detectors write, and the faults that their files can have."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from pytest import approx

from tests.support.detections import (
    LEFT,
    RIGHT,
    arguments,
    found,
    iou,
    merge,
    merged,
    refusal,
    result,
    shape_of,
    tiled,
    truth,
)
from tests.support.jobs import ROOT, cli, records, warnings_of
from tests.support.label_sets import encode, paint

BOX = "0.25 0.5 0.1 0.2"  # in the right tile, [100, 40, 10, 20] of the scene
ROW = f"1 {BOX} 0.75\n"
ONE_CAT = truth({"bbox": [70, 10, 50, 20]})


def summary(objects):
    return [(obj["name"], np.round(obj["bbox"], 3).tolist(), obj["score"]) for obj in objects]


@pytest.mark.parametrize(
    ("row", "extra"),
    [
        (f"1 {BOX} 0.75", {"score": 0.75}),
        (f"1 {BOX}", {"score": 1}),
        (f"1 {BOX} 0.75 12", {"score": 0.75, "track_id": 12}),
        (f"1 {BOX} 12", {"score": 1, "track_id": 12}),
        ("1 2.5e-1 0.5 1e-01 0.2 7.5e-05", {"score": 7.5e-05}),
        (f"\ufeff1.0\t{BOX}  0.75 \r\n\r\n", {"score": 0.75}),
    ],
)
def test_a_box_of_ultralytics(row, extra):
    tiled()
    (obj,) = merged({f"{RIGHT}.txt": row})
    assert obj["bbox"] == approx([100, 40, 10, 20]) and obj["category_id"] == 1
    assert {key: obj[key] for key in obj.keys() & {"score", "track_id"}} == extra


@pytest.mark.parametrize("points", [(0.3, 0.1, 0.5, 0.1, 0.4, 0.3), (0.4, 0.1, 0.6, 0.3, 0.5, 0.4, 0.3, 0.2)])
@pytest.mark.parametrize("end", ["", " 0.5", " 0.5 7"])
def test_a_polygon_or_four_corners(points, end):
    tiled()
    (obj,) = merged({f"{RIGHT}.txt": f"0 {' '.join(map(str, points))}{end}"})
    np.testing.assert_allclose(obj["segmentation"], [(np.reshape(points, (-1, 2)) * 100 + (80, 0)).ravel()])
    assert obj["score"] == (0.5 if end else 1)


def test_an_oriented_box_may_reach_far_past_its_tile():
    tiled()
    merge({f"{LEFT}.txt": "0 2.6 0.4 2.6 0.6 -1.6 0.6 -1.6 0.4 0.5"})
    assert summary(found()) == [("0", [0, 40, 100, 20], 0.5)]


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ("0.22 0.45 0.9 0.28 0.55 0.1", [102, 45, 0.9, 108, 55, 0.1]),
        ("0.22 0.45 0.9 0 0 0.1", [102, 45, 0.9, 0, 0, 0]),
        ("0.22 0.45 0.28 0.55 0.22 0.55 0.28 0.45", [102, 45, 2, 108, 55, 2, 102, 55, 2, 108, 45, 2]),
    ],
)
def test_keypoints(points, expected):
    tiled()
    (obj,) = merged({f"{RIGHT}.txt": f"0 {BOX} {points} 0.75"}, "--read-as", "pose")
    assert obj["keypoints"] == approx(expected) and obj["score"] == 0.75


def test_the_keypoints_of_a_skeleton_are_recognised():
    tiled()
    points = np.random.default_rng(0).uniform((0.2, 0.4, 0), (0.3, 0.6, 1), (17, 3)).round(4)
    (obj,) = merged({f"{RIGHT}.txt": f"0 {BOX} {' '.join(map(str, points.ravel()))} 0.75"})
    assert obj["keypoints"] == approx((points * (100, 100, 1) + (80, 0, 0)).ravel())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 0.25 0.5 0.1", "this row has 4 values"),
        (f"1 {BOX} high", "`high` is not a finite number"),
        (f"1 {BOX} 7.5", "its confidence is 7.5"),
        ("1 0.25 nan 0.1 0.2 0.5", "`nan` is not a finite number"),
        ("1 25 50 10 20 0.5", "50 is not a fraction"),
        (f"cat {BOX} 0.5", "the class is `cat`"),
        (f"cat {BOX} high", "the class is `cat`"),  # the first fault, as in a file of labels
        ("1 0,25 0,5 0,1 0,2 0,5", "write decimals with a point"),
    ],
)
def test_a_malformed_row_is_named_with_its_file_and_line(row, cause):
    tiled()
    message = refusal({f"{LEFT}.txt": ROW, f"{RIGHT}.txt": f"{ROW}0 {BOX} 0.5\n{row}\n"}, status=1)
    assert f"{RIGHT}.txt:3: " in message and cause in message


def test_a_bad_file_fails_only_its_image_if_that_is_allowed():
    tiled(names="ab")
    files = {f"{RIGHT}.txt": ROW, f"{RIGHT.replace('a', 'b')}.txt": f"{ROW}1 2\n"}
    assert [failure["source"] for failure in merge(files, "--set", "on_error=skip")["failed"]] == ["b.png"]
    assert len(found()) == 1


@pytest.mark.parametrize(
    "files",
    [{"other.txt": ROW}, {"r.json": [result("other")]}, {"Task1_cat.txt": "other 0.5 1 1 9 1 9 9 1 9"}],
)
def test_if_no_detection_names_a_tile_a_name_of_each_is_shown(files):
    tiled()
    message = refusal(files)
    assert "other" in message and LEFT in message


def test_a_base_name_of_two_tiles_is_not_guessed():
    tiled(names=("farm/a", "city/a"))
    assert "--flat" in refusal({f"{RIGHT}.txt": ROW})


@pytest.mark.parametrize(("options", "name"), [((), f"farm/{RIGHT}"), (("--flat",), f"farm__{RIGHT}")])
def test_folders_or_flat_names_tell_tiles_apart(options, name):
    tiled(*options, names=("farm/a", "city/a"))
    (obj,) = merged({f"{name}.txt": ROW})
    images = json.loads(Path("found/annotations.json").read_text())["images"]
    assert {image["id"]: image["file_name"] for image in images}[obj["image_id"]] == "farm/a.png"


@pytest.mark.parametrize("image_id", [2, 2.0, "2", RIGHT, f"{RIGHT}.png"])
def test_a_coco_result_names_its_tile_by_id_or_key(image_id):
    tiled(labels=ONE_CAT)
    objects = merged({"r.json": [result(image_id, 7, segmentation=[])]})
    assert summary(objects) == [("dog", [90, 10, 20, 20], 0.5)] and objects[0]["image_id"] == 42


def test_an_id_that_two_splits_share_needs_the_split():
    labels = truth() | {
        "images": [{"id": n, "file_name": f"{s}/a.png"} for n, s in enumerate(("train", "val"))]
    }
    tiled("--split", "folders", names=("train/a", "val/a"), labels=labels)
    assert "--split" in refusal({"r.json": [result(2)]})
    assert [obj["image_id"] for obj in merged("d", "--split", "val")] == [1]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (result(RIGHT, bbox=[1, 2, 3]), "bbox"),
        (result(RIGHT, bbox=[1, 2, -3, 4]), "cannot be negative"),
        (result(RIGHT, score="high"), "its score is `high`"),
        (result(RIGHT, None), "`category_id`"),
        (result(None), "`image_id`"),
        (7, "not a JSON object"),
    ],
)
def test_a_malformed_result_is_named_with_its_number(record, cause):
    tiled()
    message = refusal({"r.json": [result(LEFT), record]}, status=1)
    assert "r.json: result 2" in message and cause in message


def test_masks_are_joined_across_the_seam():
    tiled()
    rows, columns = np.indices((100, 180))
    disc = np.hypot(rows - 50, columns - 90) < 40
    pieces = {LEFT: disc[:, :100], RIGHT: disc[:, 80:]}
    results = [
        {"image_id": k, "category_id": 1, "score": 1, "segmentation": encode(m)} for k, m in pieces.items()
    ]
    (obj,) = merged({"r.json": results})
    np.testing.assert_array_equal(paint(obj["segmentation"], (100, 180)), disc)
    assert (obj["area"], obj["bbox"]) == (disc.sum(), [51, 11, 79, 79])


def test_ultralytics_json_counts_its_classes_from_one():
    tiled("--labels-to", "yolo", labels=ONE_CAT)
    assert merged({"predictions.json": [result(RIGHT, 1, file_name=f"{RIGHT}.png")]})[0]["name"] == "cat"


def test_its_older_json_is_not_guessed():
    tiled("--labels-to", "yolo", labels=ONE_CAT)
    message = refusal({"predictions.json": [result(RIGHT, 1)]})
    assert "`dog`" in message and "`cat`" in message and "--class-offset" in message
    assert merged("d", "--class-offset", 1)[0]["name"] == "cat"


def test_its_oriented_boxes_have_no_bbox():
    tiled()
    corners = [40, 10, 60, 30, 50, 40, 30, 20]
    record = {
        "image_id": RIGHT,
        "category_id": 1,
        "score": 0.5,
        "rbox": [45, 25, 28, 14, 0.79],
        "poly": corners,
    }
    (obj,) = merged({"predictions.json": [record]})
    assert obj["segmentation"] == [[120, 10, 140, 30, 130, 40, 110, 20]]


def test_task1_files():
    tiled()
    files = {
        "Task1_small-car.txt": f"{LEFT} 0.5 70 10 100 10 100 20 70 20\n{RIGHT} 0.8 0 10 50 10 50 20 0 20\n",
        "Task1_ship.txt": "",
    }
    (obj,) = merged(files)
    assert (obj["name"], obj["score"]) == ("small-car", 0.8)
    assert iou(shape_of(obj), shapely.box(70, 10, 130, 20)) == approx(1)


def test_a_short_task1_row_is_named():
    tiled()
    assert "Task1_car.txt:2: this row has 3 values" in refusal({"Task1_car.txt": f"\n{LEFT} 1 2\n"}, status=1)


@pytest.mark.parametrize(
    ("tiles", "options", "id", "name"),
    [
        (("--labels-to", "yolo"), (), 1, "dog"),
        (("--labels-to", "yolo"), ("--class-offset", 1), 1, "cat"),
        (("--labels-to", "yolo"), ("--classes", "dog,cat"), 1, "cat"),
        (("--labels-to", "coco"), (), 7, "dog"),
        (("--labels-to", "coco"), (), 0, "cat"),
        (("--labels-to", "voc"), ("--classes", "cat,dog"), 1, "dog"),
        (None, (), 5, "5"),
        (None, ("--classes", "ant,bee"), 1, "bee"),
    ],
)
def test_what_a_class_id_means(tiles, options, id, name):
    tiled(*tiles or (), labels=tiles and ONE_CAT)
    (obj,) = merged({f"{RIGHT}.txt": f"{id} {BOX} 0.5"}, *options)
    assert (obj["name"], obj["category_id"]) == (name, {"cat": 3, "dog": 7}.get(name, id))


@pytest.mark.parametrize(
    ("format", "id", "way_out"), [("yolo", 2, "--class-offset"), ("voc", 1, "--classes cat,dog")]
)
def test_a_class_id_that_the_tiles_do_not_explain(format, id, way_out):
    tiled("--labels-to", format, labels=ONE_CAT)
    message = refusal({f"{RIGHT}.txt": f"{id} {BOX} 0.5"})
    assert f"{RIGHT}.txt:1" in message and way_out in message


def test_class_names_with_spaces_are_offered_as_one_argument():
    categories = ({"id": 1, "name": "traffic light"}, {"id": 2, "name": "dog"})
    tiled("--labels-to", "voc", labels=truth(categories=categories))
    assert "--classes 'traffic light,dog'" in refusal({f"{RIGHT}.txt": ROW})


def test_an_id_that_could_be_a_position_or_a_category_is_not_guessed():
    tiled(labels=truth(categories=({"id": 1, "name": "cat"}, {"id": 2, "name": "dog"})))
    message = refusal({f"{RIGHT}.txt": ROW})
    assert "could be `cat`" in message and "or `dog`" in message


def test_a_class_that_the_tiles_lack_is_added_with_a_warning():
    tiled(labels=ONE_CAT)
    assert warnings_of(*arguments({"Task1_Cat.txt": f"{LEFT} 1 1 1 9 1 9 9 1 9"})) == {"new_classes": ["Cat"]}
    assert found()[0]["category_id"] == 8


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "dota", "geojson"])
def test_the_tiles_own_label_files(format):
    tiled("--labels-to", format, "--min-visible", 0, labels=ONE_CAT)
    assert summary(merged("tiles")) == [("cat", [70, 10, 50, 20], 1)]


@pytest.mark.parametrize("format", ["webdataset", "parquet", "tfrecord"])
def test_tiles_in_shards(format):
    tiled("--format", format, "--min-visible", 0, labels=ONE_CAT)
    assert summary(merged("tiles")) == [("cat", [70, 10, 50, 20], 1)]
    assert summary(merged({"r.json": [result(RIGHT, 7)]}, "--overwrite")) == [("dog", [90, 10, 20, 20], 0.5)]


def test_tiles_that_were_corrected_in_labelme():
    tiled()
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[20, 40], [30, 60]]}
    drawn = {"shapes": [shape], "imagePath": f"{RIGHT}.png", "imageHeight": 100, "imageWidth": 100}
    assert summary(merged({f"{RIGHT}.json": drawn})) == [("cat", [100, 40, 10, 20], 1)]


def test_detections_of_two_kinds_are_refused():
    tiled()
    assert "several kinds" in refusal({f"{RIGHT}.txt": ROW, "r.json": [result(RIGHT)]})


@pytest.mark.parametrize("stored", ["files", "webdataset"])
def test_the_tiles_of_format_version_1(stored):
    tiles = ROOT / "tests/stored/v1" / stored
    tile = records(tiles)[-1]
    Path("r.json").write_text(json.dumps([result(tile["key"], 0, [1, 1, 2, 2])]))
    cli("untile", tiles, "--detections", "r.json", "--classes", "new", "-o", "found")
    y, x = (tile["placement"][axis] for axis in "yx")
    expected = [x["offset"] + x["scale"], y["offset"] + y["scale"], 2 * x["scale"], 2 * y["scale"]]
    assert found()[0]["bbox"] == approx(expected)


def test_the_counts_of_a_merge_are_sorted_by_name():
    tiled()
    rows = f"{ROW}{ROW}0 {BOX} 0.1\n0 0.5 0.5 0 0 0.9\n"
    counts = merge({f"{RIGHT}.txt": rows}, "--min-score", 0.5)["objects"]
    dropped = ["dropped: doubled", "dropped: low score", "dropped: zero area"]
    assert list(counts) == ["read", "merged", "written", *dropped, "dropped"]
