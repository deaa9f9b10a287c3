"""Labels that could be lost or misread are read rightly, refused with their cause, or warned of."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import shapely.affinity
import yaml
from pycocotools.coco import COCO

from tests.support.jobs import SAMPLE_DATA, cli, noise, records, report, save
from tests.support.label_sets import SIZE, coco, encode, opened, pipeline, put, voc

ROW = "0 .5 .5 .2 .2\n"
BOX = {"bbox": [10, 10, 20, 20]}
ROTATION = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tile(files, *options, images=("a",), folder="images", labels="labels", status=0):
    """Runs a job in which each image is one tile."""
    for name in images:
        save(f"{folder}/{name}.png", noise(*SIZE))
    put(Path(), files)
    command = "tile", folder, "--labels", labels, "-o", "out", "--size", "200x100", *options
    return cli(*command, status=2).stderr if status == 2 else report(*command, status=status)


def warned(result):
    return {warning["kind"]: warning["examples"] for warning in result["warnings"]}


def failure(files, **options):
    return tile(files, status=1, **options)["failed"][0]["error"]


def names():
    return list(yaml.safe_load(Path("out/data.yaml").read_text())["names"].values())


def written_corners():
    (row,) = next(Path("out/labelTxt").glob("*.txt")).read_text().splitlines()
    return np.array(row.split()[:8], float).reshape(4, 2)


@pytest.mark.parametrize("degrees", [90, 30, 315.5])
@pytest.mark.parametrize("tool", ["coco", "coco with a polygon", "voc", "rolabelimg"])
def test_a_rotated_box_is_an_oriented_box(tool, degrees):
    cvat = {"bbox": [10, 45, 80, 10], "attributes": {"occluded": False, "rotation": degrees}}
    rotated = (
        f"<robndbox><cx>50</cx><cy>50</cy><w>80</w><h>10</h><angle>{np.radians(degrees)}</angle></robndbox>"
    )
    files = {
        "coco": {"labels/a.json": coco(cvat | {"segmentation": []})},
        "coco with a polygon": {
            "labels/a.json": coco(cvat | {"segmentation": [[10, 45, 90, 45, 90, 55, 10, 55]]})
        },
        "voc": {"labels/a.xml": voc(("cat", 11, 46, 90, 55, ROTATION.format(degrees)))},
        "rolabelimg": {
            "labels/a.xml": f"<annotation><object><name>cat</name>{rotated}</object></annotation>"
        },
    }[tool]
    assert not warned(tile(files, "--labels-to", "dota"))
    upright = shapely.MultiPoint([(10, 45), (90, 45), (90, 55), (10, 55)])
    expected = shapely.get_coordinates(shapely.affinity.rotate(upright, degrees))
    np.testing.assert_allclose(written_corners(), expected, atol=1e-4)
    assert opened(Path.cwd(), {}, "labels").catalog.task == "obb"


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.json": coco({"bbox": [10, 45, 80, 10], "attributes": {"rotation": 90}})},
        {"labels/a.xml": voc(("cat", 11, 46, 90, 55, ROTATION.format(90)))},
    ],
)
def test_a_rotation_is_not_applied_again_to_the_output(files):
    tile(files)
    cli("run", pipeline(Path(), {"images": "out/images", "labels": "out"}, path="again", labels="coco"))
    assert [a["bbox"] for a in COCO("again/annotations.json").anns.values()] == [[45, 10, 10, 80]]


def test_a_mask_is_not_rotated():
    mask = np.zeros(SIZE, bool)
    mask[10:20, 30:70] = True
    tile({"labels/a.json": coco({"segmentation": encode(mask), "attributes": {"rotation": 90}})})
    assert [a["bbox"] for a in COCO("out/annotations.json").anns.values()] == [[30, 10, 40, 10]]


@pytest.mark.parametrize(
    ("row", "described", "cause"),
    [
        ("0 .7 .7 .2 .2 .87", "", "confidence"),
        ("0 .7 .7 .2 .2 .87 1", "", "confidence"),
        ("0 .7 .7 .2 .2 .87 1", "task: detect", "confidence"),
        ("0 .7 .7 .2 .2 .87 12", "", "confidence"),
        ("0 .1 .1 .5 .1 .5 .5 .1 .5 .87", "", "confidence"),
        ("0 .1 .1 .5 .1 .5 .5 .1 .5 .87 1", "", "confidence"),
        ("0 .1 .1 .5 .1 .5 .5 .1 .5 .87 1", "task: obb", "confidence"),
        ("0 .1 .1 .5 .1 .5 .5 .3 .6 .1 .5 .87 3", "task: segment", "confidence"),
        ("0 .5 .5 .2 .2 .5 .5 2 .87", "kpt_shape: [1, 3]", "confidence"),
        ("0 .5 .5 .2 .2 .5 .5 .4 .4", "task: pose", "kpt_shape"),
        ("0 .5 .5 .2 .2 .5 .5 1 .4 .4 1", "", "kpt_shape"),
        ("0 .5 .5 .2 .2 .5 .5 2", "", "kpt_shape"),
    ],
)
def test_rows_that_are_no_polygons_are_refused_with_their_cause(row, described, cause):
    error = failure({"labels/a.txt": row, "data.yaml": f"names: [cat]\n{described}"})
    assert error.startswith("labels/a.txt:1: ") and cause in error
    assert "kpt_shape" not in error or "kpt_shape" in cause + described


@pytest.mark.parametrize(
    ("row", "task", "written"),
    [
        ("0 0.7 0.7 0.2 0.2 0.87 1", "task: segment", "0 0.7 0.7 0.2 0.2 0.87 1"),
        ("0 0.5 0.5 1 0.5 1 1 0.5 1", "", "0 0.5 0.5 1 0.5 1 1 0.5 1"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5", "task: detect", "0 0.3 0.3 0.4 0.4"),
    ],
)
def test_rows_are_read_as_the_task_says(row, task, written):
    tile({"labels/a.txt": row, "data.yaml": f"names: [cat]\n{task}"})
    assert next(Path("out/labels").iterdir()).read_text() == f"{written}\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"labels/labels.txt": "cat\ndog"}, ["cat", "dog"]),
        ({"labels.txt": "0 cat\n1 dog\n\n"}, ["cat", "dog"]),
        ({"labels/labels.txt": "x\ny", "classes.txt": "cat\ndog"}, ["cat", "dog"]),
        ({"labels/labels.txt": ROW}, ["0", "1"]),
    ],
)
def test_labels_txt_names_the_classes_if_nothing_else_does(files, expected):
    result = tile({"labels/a.txt": "1 .5 .5 .2 .2"} | files)
    assert (names(), list(warned(result))) == (expected, [])


@pytest.mark.parametrize(
    "labels", ["labels", "labels/**/*.txt", "l*/train/**/*.txt", "**/labels/*/*/*/1.txt"]
)
def test_labels_are_found_at_any_depth(labels):
    files = {"labels/train/manifest/deep/1.txt": ROW, "labels/train/2.txt": ROW}
    result = tile(files, images=["train/manifest/deep/1", "train/2"], labels=labels)
    assert result["objects"]["read"] == (1 if labels.endswith("1.txt") else 2)


def test_brackets_in_a_folder_above_a_pattern_are_no_wildcard():
    assert tile({"set [v1]/x/a.txt": ROW}, labels="set [v1]/*/*.txt")["objects"]["read"] == 1


@pytest.mark.parametrize(
    ("name", "image"),
    [
        (" a", "a"),
        (" a", " a"),
        ("a", " a"),
        ("a ", "a"),
        ("for%C3%AAt", "forêt"),
        ("a b", "a%20b"),
        ("x%2Fa", "x/a"),
    ],
)
@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_spaces_and_percent_encoding_do_not_part_labels_from_their_image(format, name, image):
    files = {"labels/a.json": coco(BOX, image={"file_name": f"{name}.png"})}
    result = tile(files if format == "coco" else {f"labels/{name}.txt": ROW}, images=[image])
    assert (result["objects"]["read"], warned(result)) == (1, {})


def test_an_exact_name_wins_over_a_loose_one():
    tile(
        {"labels/a%20b.txt": ROW, "labels/a b.txt": ROW * 2, "labels/ c.txt": ROW * 3},
        images=["a%20b", "a b", " c", "c"],
    )
    assert {r["source"]: len(r["objects"]) for r in records("out")} == {
        "a%20b.png": 1, "a b.png": 2, " c.png": 3, "c.png": 0
    }  # fmt: skip


@pytest.mark.parametrize(("channels", "expected"), [([1], 1), ([7, 7], 7), ([3], None), ([1, 3], None)])
def test_data_yaml_gives_channels_other_than_three(channels, expected):
    for name, count in zip("ab", channels, strict=False):
        save(f"images/{name}.npy", noise(*SIZE, count))
    tile({"labels/a.txt": ROW}, images=[])
    assert yaml.safe_load(Path("out/data.yaml").read_text()).get("channels") == expected
    assert opened(Path.cwd(), {}, "out/data.yaml", images=[]).channels == expected


def test_dota_tiles_have_no_header_lines():
    result = tile({"labels/a.txt": "imagesource:GoogleEarth\ngsd:0.25\n1 1 5 1 5 5 1 5 ship 0\n"})
    assert written_corners().tolist() == [[1, 1], [5, 1], [5, 5], [1, 5]]
    assert (result["no_room"], warned(result)) == ({"image fields": 1}, {})


def test_a_dota_class_may_be_a_number_without_a_difficulty():
    tile({"labels/a.txt": "10 10 50 12 48 40 8 38 3\n"})
    assert next(Path("out/labelTxt").iterdir()).read_text() == "10 10 50 12 48 40 8 38 3 0\n"


def test_yolo_corners_in_pixels_are_not_taken_for_dota():
    assert "not a fraction" in failure({"labels/a.txt": "3 10 10 50 12 48 40 8 38\n"})


TWO_ROWS = {"labels/train/a.txt": ROW, "labels/val/b.txt": ROW}
LISTS = {"train.txt": "./images/train/a.png\n", "val.txt": "/home/ann/images/val/b.png\n"}


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        (TWO_ROWS | LISTS | {"data.yaml": "names: [a]\ntrain: train.txt\nval: data/val.txt"}, "data.yaml"),
        (TWO_ROWS | {"data.yaml": "names: [a]\ntrain: [images/train]\nval: ../images/val/"}, "labels"),
        (
            {"labels/a.xml": voc(), "labels/b.xml": voc()}
            | {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"},
            "labels",
        ),
        (
            {"labels/instances_train.json": coco(BOX)}
            | {"labels/instances_val.json": coco(BOX, image={"file_name": "b.png"})},
            "labels",
        ),
    ],
)
def test_the_splits_of_labels_are_kept(files, labels):
    save("images/val/b.png", noise(*SIZE, seed=1))
    result = tile(files, images=["train/a"], labels=labels)
    assert (list(result["splits"]), warned(result)) == (["train", "val"], {})


def test_one_folder_under_two_names_is_one_split():
    files = {"labels/a.txt": ROW, "data.yaml": "names: [a]\ntrain: images\nval: images"}
    assert not warned(tile(files, labels="data.yaml"))


def test_the_rest_of_a_set_is_not_missed_when_one_folder_or_file_is_given():
    save("images/val/b.png", noise(*SIZE))
    assert not warned(tile(TWO_ROWS, images=["a"], folder="images/train"))
    assert not warned(tile({}, "--overwrite", images=[], folder="images/train/a.png"))


def classes(*listed):
    return coco(BOX, categories=[{"id": id, "name": name} for id, name in enumerate(listed, 1)])


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"labels/c.json": classes("1.5", "15", "C", "C++")}, []),
        ({"labels/c.json": classes("car", "Car")}, ["--classes", "car,Car"]),
        ({"labels/c.json": coco(BOX | {"iscrowd": 1}, info={"year": 2020})}, []),
        ({"labels/c.json": coco({"bbox": [0, 0, 1, 1]})}, []),
        ({"labels/c.json": coco({"bbox": [190, 90, 12, 12]})}, []),
        (
            {
                "labels/a.txt": ROW,
                "labels/gone.txt": "",
                "labels/notes.txt": "by Ann",
                "labels/train.txt": "a.png",
            },
            [],
        ),
        (
            {"labels/a.xml": voc(("cat", 1, 1, 9, 9, "<part><name>paw</name></part>"))},
            ["--labels-to", "yolo"],
        ),
    ],
)
def test_what_is_harmless_or_chosen_is_not_warned_of(files, options):
    assert not warned(tile(files, "--strict", *options))


def test_voc_whose_objects_are_nested_is_refused():
    nested = "<annotation><objects><object><name>cat</name></object></objects></annotation>"
    assert "inside <objects>" in failure({"labels/a.xml": nested})


@pytest.mark.parametrize(
    "paths", ["path: {}\ntrain: images/train", "train: {}/images/train", "path: ../../../../set"]
)
def test_a_yaml_may_lie_apart_from_its_set(tmp_path, paths):
    files = {
        "a/b/c/d/data.yaml": f"names: [cat]\n{paths.format(tmp_path / 'set')}",
        "a/b/c/d/needs.txt": "numpy",
    }
    files["set/labels/train/a.txt"] = ROW
    result = tile(files, images=["train/a"], folder="set/images", labels="a/b/c/d/data.yaml")
    assert (result["objects"]["read"], names(), warned(result)) == (1, ["cat"], {})


def test_a_copied_set_keeps_its_own_labels(tmp_path):
    files = {
        "old/labels/a.txt": ROW,
        "new/labels/a.txt": ROW * 2,
        "new/data.yaml": f"nc: 1\npath: {tmp_path}/old",
    }
    assert tile(files, folder="new/images", labels="new/data.yaml")["objects"]["read"] == 2


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (
            "a.json",
            [{"annotations": [{"result": [{"from_name": "label"}]}]}],
            "Label Studio's .* export it as COCO",
        ),
        ("a.json", [{"image": "a.png", "label": [{"original_width": 200}]}], "Label Studio"),
        ("a.json", {"a.png1": {"regions": [{"shape_attributes": {}}]}}, "VIA"),
        ("a.json", {"geometryType": "esriGeometryPolygon", "features": []}, "Esri.*ogr2ogr"),
        ("a.xml", "<kml><Placemark/></kml>", "KML.*ogr2ogr"),
        ("a.json", [{"image": "a.png", "annotations": [{"coordinates": {"x": 1}}]}], "Create ML"),
        ("a.json", [{"image_id": 1, "score": 0.5}], "list of results"),
        (
            "a.txt",
            "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n",
            "KITTI",
        ),
    ],
)
def test_a_format_that_is_not_read_is_named(name, content, said):
    for labels in "labels", f"labels/{name}":
        assert re.search(
            f"labels/{name} is .*{said}", tile({f"labels/{name}": content}, labels=labels, status=2)
        )


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("names:\n\xa0\xa00: a", 2),
        ("nc: 1\nnames:\xa0[a]", 2),
        ("names:\n  0: a\n  1:\xa0b", 3),
        ("names\xa0: [a]", 1),
        ("names:\n-\xa0a", 2),
    ],
)
@pytest.mark.parametrize("labels", ["data.yaml", "labels"])
def test_a_no_break_space_in_a_yaml_is_named(text, line, labels):
    error = tile({"labels/a.txt": ROW, "data.yaml": text}, labels=labels, status=2)
    assert f"data.yaml:{line}: this line has a no-break space" in error


def test_a_no_break_space_in_a_name_or_comment_is_harmless():
    tile({"labels/a.txt": ROW, "data.yaml": "# note:\xa0x\nnames: [a\xa0b, 'c:\xa0d']"})
    assert names() == ["a b", "c: d"]


@pytest.mark.parametrize("path", ["c.json", "set/c.json", "a/b/c/d/c.json"])
def test_the_path_in_a_message_exists(tmp_path, path):
    error = failure({path: coco({"bbox": [1, 2, 3]})}, labels=path)
    assert error.startswith(f"{path}: annotation 1")
    assert tmp_path.name not in json.dumps(
        [file.read_text() for file in Path("out/manifest").glob("*.jsonl")]
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_the_sample_data_gives_no_warning(format):
    options = "--size", 384, "--overlap", "50%", "--labels-to", format, "--encode", "jpeg", "--strict"
    result = report(
        "tile", SAMPLE_DATA / "images", "--labels", SAMPLE_DATA / "instances.json", "-o", "out", *options
    )
    assert (result["warnings"], result["objects"]["in no sample"]) == ([], 0)


@pytest.mark.slow
def test_dota_written_as_yolo_gives_no_warning(corpus):
    root = corpus / "data/labels/dota"
    options = "--size", 640, "--overlap", 200, "--labels-to", "yolo", "--strict"
    result = report("tile", root / "images", "--labels", root / "labelTxt", "-o", "out", *options)
    assert (result["warnings"], result["objects"]["read"]) == ([], 600)


@pytest.mark.slow
def test_labels_in_a_bucket_need_no_access_above_their_prefix(s3):
    save("images/a.png", noise(*SIZE))
    bucket = s3.bucket({"team/labels/a.txt": ROW.encode(), "team/labels/classes.txt": b"cat"})
    s3.allowed = ("team/labels/",)
    assert (tile({}, labels=f"{bucket}/team/labels")["objects"]["read"], names()) == (1, ["cat"])
