"""A download's tables, lists and label files are read, or stop the run with commands that work."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cropctl.sources.coordinate_columns import CoordinateColumns
from tests.manual.datasets.miniatures import HEIGHT, WIDTH, Download, lines
from tests.support.jobs import cli, load, manifest, noise, records, report, save
from tests.support.stops import chosen, offered

APPLY = ["apply", "dl", "-o", "out"]
RESIZE = [*APPLY, "--step", "resize: {shorter: 10}"]
VOC = (
    "<annotation><object><name>dog</name>"
    "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"
)


@pytest.fixture
def dl():
    return Download()


def photos(dl, pattern="images/{}.jpg", names="abcd"):
    for name in names:
        dl.photo(pattern.format(name))


def table(header, row, names="abcd"):
    return lines(header, *(row.format(name=name, odd=n % 2) for n, name in enumerate(names)))


def splits():
    return {Path(line["source"]).stem: line["split"] for line in records("out")}


# --- Coordinates ---


@pytest.mark.parametrize(
    "names",
    [
        "Roi.X1 Roi.Y1 Roi.X2 Roi.Y2",
        "nose_x nose_y",
        "x_1 y_1 width height",
        "cx cy",
        "centerX centerY",
        "x y",
    ],
)
def test_twins_are_coordinates(names):
    row = dict.fromkeys([*names.split(), "age"], "12.5")
    assert CoordinateColumns(row, []).filled_in(row) == set(names.split())


@pytest.mark.parametrize(
    "row",
    [
        {"XResolution": 72, "YResolution": 72},
        {"lon_x": 13.4, "lat_y": 52.5, "mpp_x": 0.25, "mpp_y": 0.25},
        {"X": "-122.4", "Y": "37.8"},
        {"x": 512_000, "y": 4_100_000},
        {"box": 1, "boy": 0, "max": 3, "may": 1},
        {"name_x": "cat", "name_y": "dog"},
        {"0": 0.2, "1": 0.8, "width": 30, "height": 20},
    ],
)
def test_other_twins_are_not(row):
    assert not CoordinateColumns(row, ["scores.csv"]).filled_in(row)


def test_coordinates_beside_classes_are_left_out_only_if_asked(dl):
    photos(dl)
    dl.put({"data.csv": table("Roi.X1,Roi.Y1,ClassId,Path", "5,6,{odd},images/{name}.jpg")})
    assert report(*chosen("--table", *RESIZE))["classes"] == {"0": 2, "1": 2}
    assert "Roi" not in Path("out/metadata.jsonl").read_text()
    cli(*APPLY, "--overwrite")  # no pixel moves
    assert "Roi.X1" in Path("out/metadata.jsonl").read_text()


def test_coordinates_in_a_named_table_stop_too(dl):
    photos(dl)
    dl.put({"data.csv": table("file_name,eye_x,eye_y", "{name}.jpg,5,6")})
    command = [*RESIZE, "--table", "dl/data.csv"]
    assert cli(*command, status=2).stderr.strip().endswith("--ignore eye_x,eye_y")
    assert report(*command, "--ignore", "eye_x,eye_y")["samples"] == 4


@pytest.mark.parametrize("header", ["image_id,eye_x,eye_y", ",0,1"])
def test_a_table_of_only_coordinates_stops(dl, header):
    photos(dl)
    dl.put({"keypoints.csv": table(header, "{name}.jpg,5.0,6.0")})
    message, (command,) = offered(*RESIZE)
    assert "hold coordinates" in message and report(*command)["samples"] == 4


@pytest.mark.parametrize("header", [",label", '"","label"', "\ufeff,label\r"])
def test_a_first_column_without_a_title(dl, header):
    photos(dl)
    dl.put({"data.csv": table(header, "{name}.jpg,c{odd}").encode()})
    assert report(*APPLY)["classes"] == {"c0": 2, "c1": 2}


# --- Splits ---


def test_lists_whose_names_run_words_together(dl):
    photos(dl)
    dl.put({"TrainImages.txt": lines("a.jpg", "b.jpg", "c.jpg"), "TestImages.txt": lines("d.jpg")})
    cli(*APPLY)
    assert splits() == {"a": "train", "b": "train", "c": "train", "d": "test"}


def test_lists_of_folders_for_two_years(dl):
    for video in ("bear", "camel", "dog"):
        for frame in "01":
            dl.photo(f"JPEGImages/{video}/{frame}.jpg")
            dl.mask(f"Annotations/{video}/{frame}.png")
    dl.put({"ImageSets/2017/train.txt": lines("bear", "dog"), "ImageSets/2017/val.txt": lines("camel")})
    assert report(*APPLY)["splits"] == {"train": 4, "val": 2}
    assert {line["source"] for line in records("out") if line["split"] == "val"} == {
        "camel/0.jpg",
        "camel/1.jpg",
    }
    shutil.rmtree("out")
    for split, videos in {"train": ["bear"], "val": ["camel", "dog"]}.items():
        frames = [f"/JPEGImages/{video}/{frame}.jpg" for video in videos for frame in "01"]
        dl.put({f"ImageSets/2016/{split}.txt": lines(*frames)})
    assert report(*chosen("2016", *APPLY))["splits"] == {"train": 2, "val": 4}


def test_a_table_of_splits_joins_the_other_table(dl):
    photos(dl)
    dl.put({"attr.csv": table("image_id,Bald,Male", "{name}.jpg,{odd},1")})
    dl.put({"eval.csv": table("image_id,partition", "{name}.jpg,{odd}")})
    cli(*APPLY)
    assert splits() == {"a": "0", "b": "1", "c": "0", "d": "1"} and not manifest("out")["classes"]
    assert Path("out/1/metadata.jsonl").read_text().count('"Bald":"1"') == 2


def test_lists_of_splits_beside_a_table_are_not_dropped(dl):
    photos(dl)
    dl.put({"data.csv": table("image,label", "{name}.jpg,c{odd}")})
    dl.put({"train.txt": lines("a.jpg", "b.jpg"), "test.txt": lines("c.jpg", "d.jpg")})
    message, (command,) = offered(*APPLY)
    assert "lists a split" in message and report(*command)["classes"] == {"c0": 2, "c1": 2}


def test_offered_lists_keep_the_folders_classes(dl):
    photos(dl, "images/banded/{}.jpg", "ab")
    photos(dl, "images/dotted/{}.jpg", "cd")
    dl.put({"train1.txt": lines("a.jpg", "c.jpg"), "test1.txt": lines("b.jpg", "d.jpg")})
    dl.put({"train2.txt": lines("b.jpg", "d.jpg"), "test2.txt": lines("a.jpg", "c.jpg")})
    _, commands = offered(*APPLY)
    assert commands[-1][-2:] == ["--ignore", "table"]
    for command, split in zip(commands, ["train", "test", None], strict=True):
        assert report(*command, "--overwrite")["classes"] == {"banded": 2, "dotted": 2}
        assert {Path(r["source"]).stem: r.get("split") for r in records("out")}["a"] == split


def test_rows_of_a_test_set_without_masks_are_counted(dl):
    for name in "ab":
        dl.photo(f"train/images/{name}.png")
        dl.mask(f"train/masks/{name}.png")
    photos(dl, "test/images/{}.png", "cd")
    dl.put(
        {"depths.csv": table("id,z", "{name},{odd}"), "train.csv": table("id,rle_mask", "{name},1 5", "ab")}
    )
    result = report(*RESIZE)
    assert result["samples"] == 2 and result["left_out"]["rows of held-out images that are not read"] == 2
    dl.put({"depths.csv": table("id,z", "{name},{odd}", "abcde")})
    assert "e is not in" in cli(*RESIZE, "--overwrite", status=1).stderr


# --- Files that nothing reads ---


@pytest.mark.parametrize(
    "files",
    [
        {"train_test_split.txt": lines("1 0", "2 1", "3 0", "4 1")},
        {"bounding_boxes.txt": lines(*(f"{n} 1.0 2.0 5.0 4.0" for n in range(4)))},
        {f"{video}/gt/gt.txt": lines(*(f"{n},1,1,2,3,4,1" for n in range(4))) for video in "xy"},
        {"faces.txt": lines(*(f"{name}.jpg\n1\n1 2 3 4 0" for name in "abcd"))},
        {f"ground-truth/GT_{n}.mat": "x" for n in range(60)},
        {"annotations.zip": "damaged"},
    ],
)
def test_labels_and_splits_in_other_forms_stop_once(dl, files):
    photos(dl)
    dl.put(files)
    message, (command,) = offered(*APPLY)
    assert min(files) in message and command.count("--ignore") == 1
    assert report(*command)["samples"] == 4


def test_notes_and_lists_of_classes_just_run(dl):
    photos(dl, "cat/{}.jpg")
    photos(dl, "dog/{}.jpg", "efgh")
    dl.put({"labels.txt": lines("0:cat", "1:dog", "2:fox"), "split.txt": lines(*["we split it by hand"] * 9)})
    assert report(*APPLY)["classes"] == {"cat": 4, "dog": 4}


def test_boxes_and_class_names_beside_masks_are_mentioned(dl):
    photos(dl)
    for name in "abcd":
        dl.mask(f"masks/{name}.png")
    dl.put({"bboxes.json": {name: {"bbox": [{"xmin": 3}]} for name in "abcd"}})
    dl.put({"_classes.csv": lines("Pixel Value, Class", "0, background", "1, crack")})
    message, (command,) = offered(*APPLY)
    assert "bboxes.json" in message and "not read: the classes in _classes.csv" in cli(*command).stderr


def test_voc_without_an_extension_is_named(dl):
    photos(dl)
    dl.put({f"Annotation/{name}": VOC for name in "abcd"})
    assert "VOC's XML by another name (add .xml" in offered(*APPLY)[0]
    for path in list(Path("dl/Annotation").iterdir()):
        path.rename(path.with_suffix(".xml"))
    assert report(*APPLY)["objects"]["read"] == 4


def test_labels_that_are_still_zipped_are_read(dl):
    photos(dl)
    Download("packed").put({f"{name}.xml": VOC for name in "abcd"})
    shutil.make_archive("dl/lesion_annotations", "zip", "packed")
    assert report(*APPLY)["objects"]["read"] == 4


# --- Parquet ---


def write_parquet(columns, features=None):
    Path("dl").mkdir()
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), "dl/data.parquet")


def cell(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


@pytest.mark.parametrize(("image", "mask"), [("pixel_values", "label"), ("image", "annotation")])
def test_a_column_of_labels_that_are_pictures_holds_masks(image, mask):
    ids = noise(HEIGHT, WIDTH, channels=0) % 3
    write_parquet({image: [cell(noise(HEIGHT, WIDTH))], mask: [cell(ids)]})
    cli("tile", "dl", "-o", "out", "--size", 10)
    np.testing.assert_array_equal(load(f"out/{records('out')[0]['slots']['mask']['file']}"), ids[:10, :10])


def test_two_columns_of_classes_in_parquet_stop():
    features = {
        name: {"_type": "ClassLabel", "names": [f"{name}0", f"{name}1"]} for name in ("fine", "coarse")
    }
    write_parquet({"img": [cell(noise(HEIGHT, WIDTH))], "fine": [1], "coarse": [0]}, features)
    classes = [report(*command, "--overwrite")["classes"] for command in offered(*APPLY)[1]]
    assert [[name for name in found if found[name]] for found in classes] == [["fine1"], ["coarse0"], []]


# --- Bands ---


@pytest.mark.parametrize("bands", [["w2"], ["w1", "w2"]])
def test_a_row_finds_its_image_by_any_band(dl, bands):
    for seed, name in enumerate(["A01_w1", "A01_w2", "A02_w1", "A02_w2"]):
        save(f"dl/{name}.png", noise(HEIGHT, WIDTH, channels=0, seed=seed))
    rows = [
        f"{well}_{band}.png,{drug}" for well, drug in [("A01", "taxol"), ("A02", "dmso")] for band in bands
    ]
    dl.put({"load_data.csv": lines("FileName_ER,label", *rows)})
    cli(*APPLY, "--name", "{stem}_{band}", "--table", "dl/load_data.csv", "--image-column", "FileName_ER")
    names = manifest("out")["classes"]
    assert {line["key"]: names[line["class"]] for line in records("out")} == {"A01": "taxol", "A02": "dmso"}


def test_a_table_that_names_no_image_is_not_offered(dl):
    photos(dl, "A01_{}.png", ["w1", "w2"])
    dl.put({"metadata.csv": lines("file_name,compound", "A01,dmso")})
    message = cli(*APPLY, "--ignore", "bands", status=2).stderr
    assert "--table" not in message and "such as A01_w1.png" in message
    assert report(*APPLY, "--ignore", "bands", "--ignore", "table")["samples"] == 2
