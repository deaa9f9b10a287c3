"""The rules by which a download is recognised: what wins, what stops, and what just runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import cropctl
from tests.manual.datasets.miniatures import MINIATURES, Download, json_lines, lines
from tests.support.jobs import SAMPLE_DATA, cli, load, manifest, noise, records, report, save, write_tar
from tests.support.photo_sets import encoded
from tests.support.stops import chosen, offered

APPLY = ["apply", "dl", "-o", "out"]


@pytest.fixture
def dl():
    return Download()


def keys(*flags, command=APPLY):
    return yaml.safe_load(cli(*command, *flags, "--print-pipeline").stdout)["input"]


def with_masks(dl, images="images", masks="masks", names=("a", "b", "c")):
    for name in names:
        dl.photo(image := f"{images}/{name}.jpg".lstrip("/"))
        dl.mask(f"{masks}/{name}.png", image)


def sources(output="out"):
    return sorted(line["source"] for line in records(output))


def test_one_line_says_what_was_read(dl):
    with_masks(dl)
    line = "chosen: read as images in images, with masks in masks (--print-pipeline shows the keys)"
    assert line in cli(*APPLY).stderr.splitlines()
    assert line in cli(*APPLY).stderr.splitlines()  # a rerun has nothing to do
    assert line in cli("inspect", "dl").stderr.splitlines()
    assert line in cli("plan", "dl").stdout.splitlines()
    assert keys() == {"images": "dl/images", "masks": {"path": "dl/masks"}}


def test_plan_and_preview_take_a_folder(dl):
    with_masks(dl)
    planned = report("plan", "dl", "--step", "tile: {size: 10}")
    assert planned["samples"] == 18 and "mask" in planned["steps"][0]
    assert cli("plan", "dl").stdout.endswith("\na run would write 1 shard\n")
    assert "3 of 3 inputs" in cli("preview", "dl").stderr
    assert report("inspect", "dl")["masks"] == {"all": 3}


def test_a_pipeline_in_python_is_recognised_too(dl):
    MINIATURES["Pascal VOC"](dl)
    with pytest.raises(cropctl.PipelineError, match=r"set `input\.masks\.path: .*SegmentationClass`"):
        cropctl.run({"input": "dl", "output": "out"})
    assert cropctl.run({"input": {"images": "dl", "ignore": ["masks"]}, "output": "out"}).objects["read"] == 2


@pytest.mark.parametrize("command", [["plan", "dl"], ["inspect", "dl"], ["preview", "dl"], ["run", "p.yaml"]])
def test_every_command_offers_its_own_lines(dl, command):
    MINIATURES["DIV2K at several scales"](dl)
    Path("p.yaml").write_text("{input: dl, output: out}")
    cli(*chosen("X4", *command))


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "labels"),
        ("img_dir", "ann_dir"),
        ("rgb", "gt"),
        ("", "masks"),
        ("a/frames/img", "a/masks/img"),
    ],
)
def test_folders_of_masks(dl, images, masks):
    with_masks(dl, images, masks)
    cli(*APPLY)
    masks = [load(f"out/{line['slots']['mask']['file']}") for line in records("out")]
    np.testing.assert_array_equal(masks, [facts["mask"] for facts in dl.facts.values()])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.tif", "{}_masks.tif"),
        ("img_{}.png", "mask_{}.png"),
        ("{}.jpg", "{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("p{}/images/1.png", "p{}/masks/1.png"),
    ],
)
@pytest.mark.parametrize("count", [3, 12])
def test_masks_among_the_images(dl, image, mask, count):
    for n in range(count):
        dl.photo(image.format(n))
        dl.mask(mask.format(n), image.format(n))
    cli(*APPLY)
    assert sources() == sorted(dl.facts)
    for line in records("out"):
        assert (load(f"out/{line['slots']['mask']['file']}") == dl.facts[line["source"]]["mask"]).all()
    cli("apply", "dl", "-o", "alone", "--ignore", "masks,classes")
    assert sources("alone") == sorted(dl.facts) and not list(Path("alone").glob("masks"))


def test_a_ground_truth_of_photos_is_a_pair(dl):
    dl.photo("input/1.png")
    dl.picture("gt/1.png")
    assert keys() == {"images": "dl/input", "pairs": {"path": "dl/gt"}}


@pytest.mark.parametrize("names", [("mask", "no_mask"), ("gas_mask", "goose"), ("label", "logo")])
def test_classes_that_are_named_like_masks(dl, names):
    for name in names:
        dl.photo(f"{name}/1.jpg")
    assert list(report(*APPLY)["classes"]) == sorted(names)


def test_sharp_and_blur_are_pairs_or_classes(dl):
    dl.photo("blur/1.png")
    dl.photo("sharp/1.png")
    assert keys(command=chosen("--pairs", *APPLY)) == {"images": "dl/blur", "pairs": {"path": "dl/sharp"}}
    assert report(*chosen("--classes", *APPLY))["classes"] == {"blur": 1, "sharp": 1}


def test_a_split_without_masks_is_counted(dl):
    with_masks(dl, "images/train", "masks/train")
    with_masks(dl, "images/val", "masks/val", names="d")
    dl.picture("images/test/e.jpg")
    result = report(*APPLY)
    assert result["splits"] == {"train": 3, "val": 1}
    assert result["left_out"] == {"images in images/test, for which there are no masks": 1}
    assert report(*APPLY, "--ignore", "masks", "--overwrite")["splits"] == {"test": 1, "train": 3, "val": 1}


def test_the_users_keys_win(dl):
    MINIATURES["Cityscapes"](dl)
    assert keys("--mask-name", "{stem}_gtFine_color")["masks"]["name"] == "{stem}_gtFine_color"
    shutil.copytree("dl/gtFine", "mine")
    assert keys("--masks", "mine")["masks"] == {"path": "mine"}
    assert keys("--ignore", "masks,classes") == {"images": "dl/leftImg8bit", "ignore": ["classes", "masks"]}


def test_keys_without_a_path_apply_to_what_is_recognised(dl):
    MINIATURES["Roboflow, as TensorFlow's CSV"](dl)
    cli(*APPLY, "--keep", "bus", "--paint", "classes", "--labels-to", "yolo")
    assert yaml.safe_load(Path("out/data.yaml").read_text())["names"] == {0: "bus"}
    assert all(set(np.unique(load(path))) == {0, 1} for path in Path("out").rglob("masks/*.png"))


def test_trace_and_map_are_flags(dl):
    with_masks(dl)
    cli(*APPLY, "--mask-map", "0=0,other=1", "--trace", "classes", "--classes", "cell")
    assert [len(line["objects"]) for line in records("out")] == [1, 1, 1]


def test_folders_are_no_classes_in_a_job_that_tiles(dl):
    MINIATURES["Cats and Dogs"](dl)
    assert report("tile", "dl", "-o", "out", "--size", 16)["classes"] == {}
    assert keys("--ignore", "classes") == {"images": "dl", "ignore": ["classes"]}


@pytest.mark.parametrize(
    "files",
    [
        {"notes.txt": "00.jpg is blurred\n01.jpg too\n02.jpg as well\n", "clip.mp4": "x", "README.md": "x"},
        {"03.mov": "x", "04.mov": "x", "03.xmp": "<x/>", "03.aae": "x", "05.jpg.aux.xml": "<PAMDataset/>"},
        {"sales.csv": lines("month,total", *(f"{n},{n}" for n in range(10, 22)))},
        {"blurred.csv": "file,why\n07.jpg,rain\n", "07.txt": "this one is blurred"},
        {"files.txt": lines(*(f"{n:02}.jpg" for n in range(25))), "package.json": {"name": "x"}},
    ],
)
def test_plain_photos_with_strays_just_run(dl, files):
    for n in range(25):
        dl.photo(f"{n:02}.jpg")
    dl.put(files)
    result = report(*APPLY)
    assert (result["samples"], result["choices"], result["classes"]) == (25, [], {})


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({f"points/{name}.mat": "x" for name in "abc"}, "points/a.mat"),
        ({f"captions/{name}.txt": "a cat" for name in "abc"}, "captions/a.txt"),
        ({f"label_2/{name}.txt": "Car" + " 1.5" * 14 + "\n" for name in "abc"}, "KITTI"),
        ({"export.json": [{"image": "/upload/a.jpg", "result": [{"from_name": "x"}]}]}, "Label Studio"),
        ({"imagelabels.mat": "x"}, "imagelabels.mat"),
        ({"captions.json": {f"{name}.jpg": "a cat" for name in "abc"}}, "captions.json"),
    ],
)
def test_files_that_belong_to_the_images_stop(dl, files, words):
    for name in "abc":
        dl.photo(f"images/{name}.jpg")
    dl.put(files)
    message, (command,) = offered(*APPLY)
    assert words in message
    assert report("inspect", "dl")["choices"] == [f"a run would stop without --ignore {command[-1]}"]
    assert report(*command)["samples"] == 3


def test_further_pictures_are_a_pair_or_ignored(dl):
    with_masks(dl)
    for name in "abc":
        dl.picture(f"depth/{name}.png")
    as_pairs, without = offered(*APPLY)[1]
    cli(*without)
    assert {tuple(line["slots"]) for line in records("out")} == {("image", "mask")}
    cli(*as_pairs, "--overwrite")
    assert {tuple(line["slots"]) for line in records("out")} == {("image", "mask", "pair")}


def test_pictures_above_a_set_with_masks_are_not_lost(dl):
    with_masks(dl, "cells/images", "cells/masks")
    dl.picture("teaser.png")
    assert report("plan", "dl")["left_out"] == {"pictures outside the images' folders": 1}
    for name in ("x.tif", "y.tif"):
        dl.picture(name)
    everything, without = offered(*APPLY)[1]
    assert report(*everything)["samples"] == 9
    result = report(*without, "--overwrite")
    assert result["samples"] == 3 and result["mask_pixels"]


def test_a_second_mask_of_another_name_stops(dl):
    for n in range(4):
        dl.photo(f"scan ({n}).png")
        dl.mask(f"scan ({n})_mask.png")
    dl.mask("scan (1)_mask_1.png")
    dl.mask("scan (2)_mask_1.png")
    message, (command,) = offered(*APPLY)
    assert "scan (1)_mask_1.png" in message
    cli(*command)
    assert sources() == sorted(dl.facts)


def test_a_training_set_without_masks_stops(dl):
    with_masks(dl, "test/broken", "ground_truth/broken")
    dl.photo("train/good/a.jpg")
    without_masks, without_train = offered(*APPLY)[1]
    assert report(*without_masks)["splits"] == {"test": 3, "train": 1}
    result = report(*without_train, "--overwrite")
    assert result["samples"] == 3 and result["mask_pixels"]


def test_masks_that_fit_no_image_are_not_taken_for_photos(dl):
    for case in ("00071198", "003cee89"):
        dl.photo(f"{case}/images/{case}.png")
        dl.mask(f"{case}/masks/ffee{case[::-1]}.png")
    message, (command,) = offered(*APPLY)
    assert "fit no image" in message
    cli(*command)
    assert sources() == sorted(dl.facts)


def test_an_archive_beside_the_images_folder_stops(dl):
    with_masks(dl)
    shutil.make_archive("dl/images", "zip", "dl", "images")
    assert keys()["images"] == "dl/images"
    write_tar("dl/more.tar", {"z.png": np.zeros((2, 2), np.uint8)})
    message, (command,) = offered(*APPLY)
    assert "dl/more.tar" in message and report(*command)["samples"] == 3


def test_the_sample_data_has_masks_or_labels():
    _, commands = offered("tile", SAMPLE_DATA, "-o", "out", "--size", 960)
    for command, field in zip(commands, ["objects", "mask_pixels"], strict=True):
        result = report(*command, "--overwrite")
        assert result["inputs"] == 12 and result[field]


def test_a_list_without_a_header_is_offered_as_a_table(dl):
    for name in "abc":
        dl.photo(f"Flicker8k_Dataset/{name}.jpg")
    dl.put(
        {
            "Flickr8k.token.txt": lines(
                *(f"{name}.jpg#{n}\tA dog , {n} cats ." for name in "abc" for n in (0, 1))
            )
        }
    )
    cli(*chosen("--table", *APPLY))
    assert [line["captions"] for line in records("out")] == [["A dog , 0 cats .", "A dog , 1 cats ."]] * 3


@pytest.mark.parametrize(
    ("header", "row", "classes"),
    [
        ("id,has_cactus", "{n},{odd}", ["0", "1"]),
        (",Image,Category,Owner", "{n},{n}.jpg,c{odd},me", ["c0", "c1"]),
        ("id,class_id,class_name", "{n},{odd},c{odd}", ["c0", "c1"]),
        ("id,price", "{n},{n}.25", None),
        ("id,owner,year", "{n},me,199{odd}", None),
    ],
)
def test_the_column_of_the_class(dl, header, row, classes):
    for n in range(4):
        dl.photo(f"images/{n}.jpg")
    dl.put({"data.csv": lines(header, *(row.format(n=n, odd=n % 2) for n in (3, 2, 1, 0)))})
    cli(*APPLY)
    assert manifest("out")["classes"] == classes
    if classes:
        assert {line["source"]: line["class"] for line in records("out")} == {
            f"{n}.jpg": n % 2 for n in range(4)
        }


def test_two_columns_of_classes_stop(dl):
    dl.photo("a.jpg")
    dl.put({"train.csv": "image_name,diagnosis,target\na,nevus,0\n"})
    assert report(*chosen("diagnosis", *APPLY))["classes"] == {"nevus": 1}


def test_a_table_of_some_of_the_images_stops(dl):
    for name in "abcd":
        dl.photo(f"{name}.jpg")
    dl.put({"best.csv": "image,stars\na.jpg,5\nb.jpg,4\n"})
    read, ignore = offered(*APPLY)[1]
    assert report(*ignore)["samples"] == 4
    assert report(*read, "--overwrite")["left_out"] == {"images that the table does not list": 2}


def test_a_table_in_another_encoding_is_not_passed_over(dl):
    dl.photo("a.jpg")
    dl.put({"labels.csv": "id,label\na,café\n".encode("utf-16")})
    assert "dl/labels.csv:1: this is not UTF-8" in cli(*APPLY, status=2).stderr


def test_captions_in_tars(dl):
    write_tar(
        "dl/00000.tar", {"0.jpg": encoded(np.zeros((8, 8), np.uint8)), "0.txt": b"a cat", "0.json": b"{}"}
    )
    for path in ("dl", "dl/00000.tar"):
        cli("apply", path, "-o", "out", "--overwrite")
        assert records("out")[0]["caption"] == "a cat"


def test_a_rerun_follows_the_download_but_loses_nothing_unasked(dl):
    with_masks(dl, "train/images", "train/masks")
    with_masks(dl, "val/images", "val/masks", names="d")
    cli(*APPLY)
    with_masks(dl, "test/images", "test/masks", names="e")
    assert report(*APPLY)["shards_written"] == 1
    for folder in Path("dl").glob("*/masks"):
        shutil.rmtree(folder)
    assert "was made with the masks in dl" in cli(*APPLY, status=2).stderr
    assert len(list(Path("out").glob("*/masks/*.png"))) == 5
    assert report(*APPLY, "--overwrite")["mask_pixels"] == {}


def test_names_with_brackets_and_commas():
    dl = Download("set [1]")
    with_masks(dl, "a, b [x]/images", "a, b [x]/masks")
    with_masks(dl, "c/images", "c/masks")
    assert report("apply", "set [1]", "-o", "out")["mask_pixels"]
    assert sources() == sorted(dl.facts)


IMAGEFOLDERS = {
    "classes": ["cat/1.png", "cat/2.png", "dog/1.png"],
    "splits and classes": ["train/cat/1.png", "train/dog/2.png", "validation/cat/3.png", "test/dog/4.png"],
    "under a folder": ["data/train/b/1.png", "data/train/a/2.png", "data/test/a/3.png"],
    "folders in folders": ["a/abbey/1.png", "a/alley/2.png", "b/barn/3.png"],
    "two depths": ["1.png", "cat/2.png", "dog/3.png"],
    "splits in names": ["train_1.png", "train_2.png", "test_1.png"],
    "one folder": ["cat/1.png", "cat/2.png"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        *((name, None) for name in IMAGEFOLDERS),
        ("classes", "metadata.jsonl"),
        ("splits and classes", "metadata.csv"),
    ],
)
def test_an_imagefolder_is_read_as_by_datasets(dl, load_dataset, name, metadata):
    rows_by_folder = {}
    for path in IMAGEFOLDERS[name]:
        dl.photo(path)
        folder, _, rest = path.partition("/") if "splits" in name else ("", "", path)
        rows_by_folder.setdefault(folder, []).append({"file_name": rest, "text": f"this is {path}"})
    for folder, rows in rows_by_folder.items() if metadata else ():
        as_csv = lines("file_name,text", *(",".join(row.values()) for row in rows))
        dl.put({str(Path(folder, metadata)): as_csv if metadata.endswith("csv") else json_lines(rows)})

    expected = set()
    for split, part in load_dataset("imagefolder", data_dir="dl").items():
        for row in part:
            label = (row["label"], part.features["label"].int2str(row["label"])) if "label" in row else None
            expected.add(
                (
                    np.asarray(row["image"]).tobytes(),
                    split.replace("validation", "val"),
                    label,
                    row.get("text"),
                )
            )
    cli(*APPLY)
    dataset = cropctl.Dataset("out")
    found = set()
    for sample in dataset:
        label = None if sample.class_id is None else (sample.class_id, dataset.classes[sample.class_id])
        found.add((sample.image.tobytes(), sample.meta.get("split") or "train", label, sample.caption))
    assert found == expected


def test_a_file_of_classes(dl):
    MINIATURES["Cats and Dogs"](dl)
    Path("names.txt").write_bytes("\ufeffDog\r\nCat \r\nBird\r\n\r\n".encode())
    assert list(report(*APPLY, "--classes", "names.txt")["classes"]) == ["Dog", "Cat", "Bird"]
    Path("dl/p.yaml").write_text(
        json.dumps({"input": {"images": ".", "classes": "../names.txt"}, "output": "../out"})
    )
    assert report("run", "dl/p.yaml")["up_to_date"]
    Path("names.txt").write_text("Dog\n\nCat\nBird\n")
    assert "names.txt:2: this line is blank" in cli(*APPLY, "--classes", "names.txt", status=2).stderr
    assert "none.txt cannot be read" in cli(*APPLY, "--classes", "none.txt", status=2).stderr


@pytest.mark.parametrize("groups", ["source", "region=16", "duplicates"])
def test_split_by_leaves_the_images_folder_out_of_the_keys(groups):
    for number in range(8):
        save(f"dl/images/{number}.png", noise(16, 16, seed=number))
        Path("dl/labels").mkdir(exist_ok=True)
        Path(f"dl/labels/{number}.txt").write_text("0 0.5 0.5 0.25 0.25")
    cli("apply", "dl", "-o", "out", "--split", "train=0.5,val=0.5", "--split-by", groups)
    assert sorted(path.stem for path in Path("out").glob("*/labels/*.txt")) == list("01234567")
