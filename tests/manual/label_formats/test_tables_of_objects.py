"""Boxes and run lengths in CSV files, and Hugging Face's column `objects`."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pycocotools.coco import COCO

from tests.manual.datasets.miniatures import json_lines, lines, run_lengths
from tests.support.jobs import cli, load, manifest, noise, photos, records, report
from tests.support.label_sets import paint
from tests.support.photo_sets import encoded, write

DOUBLE = ["apply", "in", "-o", "out", "--step", "resize: {scale: 2}"]


@pytest.fixture(autouse=True)
def _images(_in_tmp_path):
    photos(Path("in"), 2)


def objects():
    names = [category["name"] for category in manifest("out")["catalog"]["categories"]]
    return {
        line["key"]: [(names[o["category"]], o["box"]) for o in line["objects"]] for line in records("out")
    }


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n00.png,30,20,car,3,4,15,10\n",
        "image_path;x_min;y_min;x_max;y_max;Label\nimages/00.png;3;4;15.0;10;car\n",
        "image,x,y,width,height,label\n00,3,4,12,6,car\n",
        'image_id,bbox,category\n00,"[3.0, 4.0, 12.0, 6.0]",car\n',
        "ImageID,LabelName,XMin,XMax,YMin,YMax\n00,car,0.1,0.5,0.2,0.5\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncar,3,4,12,6,00.png\n",
    ],
)
def test_boxes_follow_the_pixels(text):
    Path("boxes.csv").write_text(text)
    cli(*DOUBLE, "--labels", "boxes.csv")
    assert objects() == {"00": [("car", [6, 8, 30, 20])], "01": []}
    assert [annotation["bbox"] for annotation in COCO("out/annotations.json").anns.values()] == [
        [6, 8, 24, 12]
    ]


def test_with_empty_rows_an_unlisted_image_is_unlabelled():
    photos(Path("in"), 3)
    Path("boxes.csv").write_text("image,xmin,ymin,xmax,ymax\n00.png,3,4,15,10\n01.png,,,,\n")
    assert report(*DOUBLE, "--labels", "boxes.csv")["left_out"] == {"unlabelled images": 1}
    assert objects() == {"00": [("object", [6, 8, 30, 20])], "01": []}


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("image,xmin,ymin,xmax,ymax\n00.png,3,4,x,10\n", 2, "boxes.csv:2: `x` is not a finite number"),
        ("image,class,xmin,ymin,xmax,ymax\n00.png,,3,4,9,10\n", 2, "boxes.csv:2: an object has no class"),
        ("image,label\n00.png,car\n", 2, "as --table"),
        ("image,width,height,xmin,ymin,xmax,ymax\n00.png,60,40,3,4,9,10\n", 1, "are for 60x40"),
        ("ImageId,EncodedPixels\n00.png,1 2 3\n", 1, "boxes.csv:2: its run lengths are `1 2 3`"),
        ("ImageId,EncodedPixels\n00.png,590 20\n", 1, "reach pixel 609, but the image is 30x20"),
        ("ImageId,EncodedPixels\n00.png,50 20 9 4\n", 1, "does not follow the one before"),
        ("ImageId,EncodedPixels\n00.png,0 4\n", 1, "counting from 1"),
    ],
)
def test_a_fault_is_named(text, status, words):
    Path("boxes.csv").write_text(text)
    assert words in cli(*DOUBLE, "--labels", "boxes.csv", status=status).stderr


@pytest.mark.parametrize("seed", range(3))
def test_run_lengths_give_back_their_masks(seed):
    masks = {key: noise(20, 30, 0, seed=[seed, n]) // 64 for n, key in enumerate(["00", "01"])}
    rows = [f"{key}.png_{n},{run_lengths(mask == n)}" for key, mask in masks.items() for n in (1, 2, 3)]
    Path("train.csv").write_text(lines("ImageId_ClassId,EncodedPixels", *rows, "01.png_4,-1"))
    cli("apply", "in", "-o", "out", "--masks", "train.csv")
    coco = COCO("out/annotations.json")
    for key, mask in masks.items():
        np.testing.assert_array_equal(load(f"out/masks/{key}.png"), mask)
    for annotation in coco.anns.values():
        mask = masks[coco.imgs[annotation["image_id"]]["file_name"][:2]]
        np.testing.assert_array_equal(
            paint(annotation["segmentation"], (20, 30)), mask == annotation["category_id"]
        )


def test_run_lengths_longer_than_a_usual_cell():
    photos(Path("large"), 1, (300, 400))
    mask = noise(300, 400, 0) // 128
    Path("large/train.csv").write_text(f"ImageId,EncodedPixels\n00.png,{run_lengths(mask)}\n")
    cli("apply", "large", "-o", "out")
    np.testing.assert_array_equal(load("out/masks/00.png"), mask)


CELLS = {
    "lists": {"bbox": [[3, 4, 12, 6]], "category": [1]},
    "records": [{"bbox": [3, 4, 12, 6], "category": 1}],
}


@pytest.mark.parametrize("flag", ["--table", "--labels"])
@pytest.mark.parametrize("form", CELLS)
def test_objects_in_a_table(form, flag):
    empty = [] if form == "records" else {"bbox": [], "category": []}
    rows = [{"file_name": "00.png", "objects": CELLS[form]}, {"file_name": "01.png", "objects": empty}]
    write(".", {"metadata.jsonl": json_lines(rows)})
    cli(*DOUBLE, flag, "metadata.jsonl", "--classes", "bus,car")
    assert objects() == {"00": [("car", [6, 8, 30, 20])], "01": []}
    assert not any("columns" in line for line in records("out"))


@pytest.mark.parametrize("form", CELLS)
def test_objects_in_parquet_whose_splits_repeat_their_names(form):
    for n, split in enumerate(["train", "test"]):
        cell = json.loads(json.dumps(CELLS[form]).replace("3", str(n)))
        row = {"image": {"bytes": encoded(noise(20, 30, seed=n), "PNG"), "path": "0.png"}, "objects": cell}
        Path("hub").mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist([row]), f"hub/{split}-00000-of-00001.parquet")
    cli("apply", "hub", *DOUBLE[2:])
    boxes = {line["split"]: line["objects"][0]["box"] for line in records("out")}
    assert boxes == {"train": [0, 8, 24, 20], "test": [2, 8, 26, 20]}
    cli("apply", "hub", *DOUBLE[2:], "--ignore", "labels", "--overwrite")
    assert not any({"objects", "columns"} & line.keys() for line in records("out"))


def test_objects_in_fractions_stop():
    cell = {"bbox": [[0.1, 0.2, 0.3, 0.3]], "category": [0]}
    write("in", {"metadata.jsonl": json_lines({"file_name": f"0{n}.png", "objects": cell} for n in range(2))})
    assert "look like fractions" in cli(*DOUBLE, status=2).stderr
