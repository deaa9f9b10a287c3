"""YOLO's task is the finest that all objects have, strays apart."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.jobs import cli, noise, report, save
from tests.support.label_sets import SIZE, coco, pipeline, put, voc

TRIANGLE = [10, 10, 30, 10, 20, 30]
BOX, POLYGON = {"bbox": [10, 10, 20, 20]}, {"segmentation": [TRIANGLE]}


def as_coco(boxes, polygons):
    return {"c.json": coco(*[BOX] * boxes, *[POLYGON] * polygons)}


def as_yolo(boxes, polygons):
    return {"a.txt": "0 .1 .2 .1 .2\n" * boxes + "0 .05 .1 .15 .1 .1 .3\n" * polygons}


def as_labelme(boxes, polygons):
    box = {"label": "cat", "shape_type": "rectangle", "points": [[10, 10], [30, 30]]}
    polygon = {"label": "cat", "shape_type": "polygon", "points": [[10, 10], [30, 10], [20, 30]]}
    return {"a.json": {"imagePath": "a.jpg", "shapes": [box] * boxes + [polygon] * polygons}}


def as_cvat(boxes, polygons):
    shapes = '<box label="cat" xtl="10" ytl="10" xbr="30" ybr="30"/>' * boxes
    shapes += '<polygon label="cat" points="10,10;30,10;20,30"/>' * polygons
    image = f'<image id="0" name="a.jpg" width="200" height="100">{shapes}</image>'
    return {"c.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def as_voc(boxes, polygons):
    ring = "<polygon><x1>10</x1><y1>10</y1><x2>30</x2><y2>10</y2><x3>20</x3><y3>30</y3></polygon>"
    box = "cat", 11, 11, 30, 30
    return {"a.xml": voc(*[box] * boxes, *[(*box, ring)] * polygons)}


def job(files, labels="yolo", **keys):
    save("images/a.jpg", noise(*SIZE))
    put(Path("labels"), files)
    return pipeline(Path(), {"images": "images", "labels": {"path": "labels", **keys}}, labels=labels)


def written(output="out"):
    """The task, and the lengths of the rows."""
    rows = Path(output, "labels/a.txt").read_text().splitlines()
    return yaml.safe_load(Path(output, "data.yaml").read_text())["task"], {len(row.split()) for row in rows}


@pytest.mark.parametrize("labels", [as_coco, as_yolo, as_labelme, as_cvat, as_voc])
@pytest.mark.parametrize(
    ("boxes", "polygons", "expected", "said"),
    [
        (30, 1, ("detect", {5}), "--task detect"),
        (5, 5, ("detect", {5}), "--task detect"),
        (1, 30, ("segment", {7, 9}), "only a box"),
    ],
)
def test_a_mix_of_boxes_and_polygons(labels, boxes, polygons, expected, said):
    choices = report("run", job(labels(boxes, polygons)), "--strict")["choices"]
    assert written() == expected
    assert said in str(choices)


def test_the_finer_task_can_be_asked_for_also_of_the_output():
    cli("run", job(as_coco(30, 1)))
    again = "tile", "out", "--size", 200, "--edge", "partial", "--labels-to", "yolo"
    cli(*again, "-o", "same")
    assert yaml.safe_load(Path("same/data.yaml").read_text())["task"] == "detect"
    cli(*again, "-o", "finer", "--task", "segment")
    assert yaml.safe_load(Path("finer/data.yaml").read_text())["task"] == "segment"


def test_coco_gets_no_outlines_that_the_labels_lack():
    cli("run", job(as_coco(30, 1), labels="coco"))
    annotations = json.loads(Path("out/annotations.json").read_text())["annotations"]
    assert [a["segmentation"] for a in annotations] == [[]] * 30 + [[TRIANGLE]]


def test_only_the_classes_that_are_kept_count():
    categories = [{"id": 1, "name": "car"}, {"id": 2, "name": "road"}]
    files = {"c.json": coco(*[BOX] * 30, POLYGON | {"category_id": 2}, categories=categories)}
    cli("run", job(files, map={"road": "way"}, keep=["way"]))
    assert written() == ("segment", {7})


@pytest.mark.parametrize(("count", "task"), [(1, "detect"), (10, "pose")])
def test_keypoints_on_a_few_strays_make_no_pose_set(count, task):
    cli("run", job({"c.json": coco(*[BOX] * 30, *[BOX | {"keypoints": [12, 12, 2]}] * count)}))
    assert written()[0] == task
