"""`split: given`: the splits that a dataset names itself."""

from pathlib import Path

import pytest

import cropctl
from tests.support.jobs import cli, load, manifest, noise, records, report, save, tree, write_tar
from tests.support.label_sets import SIZE, coco, pipeline, put, voc

ROW = "0 .5 .5 .2 .2\n"
BOX = {"bbox": [10, 10, 20, 20]}
NAMES = "names: [cat]\n"
CAT = voc(("cat", 10, 10, 20, 20))


def run(input, images="", files=None, status=0, **output):
    for seed, name in enumerate(images.split()):
        save(f"{name}.png", noise(*SIZE, seed=seed) if files else noise(4, 4, seed=seed))
    put(Path(), files or {})
    file = pipeline(Path(), input, split="given", **output)
    return cli("run", file, status=2).stderr if status == 2 else report("run", file, status=status)


def placed():
    return " ".join(sorted(f"{line['split']}:{line['key']}" for line in records("out")))


def warned(result):
    return {warning["kind"]: warning["examples"] for warning in result["warnings"]}


@pytest.mark.parametrize(
    ("images", "path", "expected"),
    [
        ("d/Train/x/a d/Validation/b d/TEST/c", "d", "test:c train:x/a val:b"),
        ("d/train/images/a d/valid/images/b", "d", "train:a val:b"),
        ("d/images/train2017/a d/images/val2017/b", "d", "train:a val:b"),
        ("d/set-train/a d/set-test-dev/b", "d/set-*", "test:b train:a"),
        ("d/train/a d/train_extra/b d/val/c", "d", "train:a train_extra:b val:c"),
        ("d/north/train/a d/south/val/b", "d", "train:north/a val:south/b"),
        ("d/train/train/a d/val/train/b d/val/bus/c", "d", "train:train/a val:bus/c val:train/b"),
        ("d/train/a d/train/b d/val/a", "d", "train:train/a train:train/b val:val/a"),
        ("d/val/images/a", "d/val/images", "val:a"),
    ],
)
def test_folders_give_the_splits_and_leave_the_keys(images, path, expected):
    assert warned(run(path, images)) == {}
    assert placed() == expected


@pytest.mark.parametrize("images", ["d/a", "d/bus/a d/car/b d/train/c", "test_photos/a"])
def test_a_dataset_that_names_no_split_is_refused(images):
    assert "`split: given` finds no split" in run(images.partition("/")[0], images, status=2)


@pytest.mark.parametrize(
    "layout",
    [
        "train: images/one\nval: images/two",
        "train: [../images/one/]\nvalid: Images\\Two",
        "path: /of/another/machine\ntrain: images/one\nval: images/two\ntest: images/none",
        "train: /old/d/images/one\nval: /old/d/images/two",
        "train: one.txt\nval: data/two.txt",
        "train: images/one\nvalidation: two.txt",
    ],
)
def test_a_data_yaml_gives_folders_or_lists(layout):
    files = {"d/data.yaml": NAMES + layout, "d/labels/one/a.txt": ROW, "d/labels/two/a.txt": ROW}
    files |= {"d/one.txt": "./images/one/a.png\n", "d/two.txt": '\ufeff"C:\\d\\images\\two\\a.png"\r\n\r\n'}
    result = run({"images": "d/images", "labels": "d/data.yaml"}, "d/images/one/a d/images/two/a", files)
    assert (placed(), warned(result)) == ("train:one/a val:two/a", {})


def test_one_splits_folder_is_not_matched_by_the_others_list():
    files = {"d/data.yaml": NAMES + "train: t.txt\nval: v.txt", "d/labels/val/a.txt": ROW}
    files |= {"d/t.txt": "images/train/a.png", "d/v.txt": "images/val/a.png"}
    result = run({"images": "d/images/val", "labels": "d/data.yaml"}, "d/images/val/a", files)
    assert (placed(), warned(result)) == ("val:a", {})


def test_a_list_that_is_not_there_is_an_error():
    files = {"d/data.yaml": NAMES + "train: images\nval: v.txt", "d/labels/a.txt": ROW}
    error = run({"images": "d/images", "labels": "d/data.yaml"}, "d/images/a", files, status=2)
    assert "lists the images of `val` in v.txt, which does not exist" in error


def test_one_folder_under_two_names_is_written_once():
    files = {"d/data.yaml": NAMES + "val: images\ntrain: images", "d/labels/a.txt": ROW}
    result = run({"images": "d/images", "labels": "d/data.yaml"}, "d/images/a", files)
    assert (placed(), warned(result)) == ("train:a", {})
    assert "`val` has the very images of `train`, so they are written once, as `train`" in result["choices"]


def test_coco_files_win_over_the_folder_that_they_share():
    files = {"l/my_train.json": coco(BOX), "l/my_valid.json": coco(BOX, image={"file_name": "b.png"})}
    run({"images": "d", "labels": "l"}, "d/train/a d/train/b", files)
    assert placed() == "train:a val:train/b"


VOC = {"images": "d/JPEGImages", "labels": "d/Annotations"}


def run_voc(status=0, **lists):
    files = {f"d/Annotations/{name}.xml": CAT for name in "abc"}
    files |= {f"d/ImageSets/Main/{name}.txt": text.replace(" ", "\n") for name, text in lists.items()}
    return run(VOC, "d/JPEGImages/a d/JPEGImages/b d/JPEGImages/c", files, status)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "a", "val": "b", "trainval": "a b", "test": "c", "cat_val": "a"}, "test:c train:a val:b"),
        ({"trainval": "a b", "test": "c"}, "test:c trainval:a trainval:b"),
        ({"Train": "a b", "Validation": "c"}, "train:a train:b val:c"),
    ],
)
def test_image_sets_give_the_splits(lists, expected):
    assert warned(run_voc(**lists)) == {}
    assert placed() == expected


def test_masks_take_the_sets_for_segmentation():
    lists = {"Main/train": "a\nb\nc", "Segmentation/train": "a", "Segmentation/val": "b"}
    put(Path(), {f"d/ImageSets/{name}.txt": text for name, text in lists.items()})
    result = run(
        {"images": "d/JPEGImages", "masks": "d/m"}, "d/JPEGImages/a d/JPEGImages/b d/JPEGImages/c d/m/a d/m/b"
    )
    assert (placed(), list(result["left_out"].values())) == ("train:a val:b", [1])


def test_an_image_in_two_held_out_splits_fails():
    (failure,) = run_voc(test="a b", val="b c", status=1)["failed"]
    assert failure["error"] == "JPEGImages/b.png is in both the splits val and test; take it out of one"


def test_lists_that_fit_no_image_are_an_error():
    assert "train.txt lists none of the images: it has x" in run_voc(train="x", status=2)


@pytest.mark.parametrize("kind", ["voc", "yolo"])
def test_a_rerun_sees_an_edited_list(kind):
    if kind == "voc":
        run_voc(train="a b", val="c")
        lists = "d/ImageSets/Main"
    else:
        files = {"d/data.yaml": NAMES + "train: train.txt\nval: val.txt", "d/labels/a.txt": ROW}
        files |= {"d/train.txt": "a.png\nb.png", "d/val.txt": "c.png"}
        run({"images": "d/images", "labels": "d/labels"}, "d/images/a d/images/b d/images/c", files)
        lists = "d"
    assert report("run", "pipeline.yaml")["shards_written"] == 0
    put(Path(), {f"{lists}/train.txt": "a.png", f"{lists}/val.txt": "b.png\nc.png"})
    cli("run", "pipeline.yaml")
    assert placed() == "train:a val:b val:c"
    assert list(tree("out/train/images")) == ["a.png"]


@pytest.mark.parametrize("layout", ["d/{split}/{name}/{split}1", "d/{name}/{split}/{split}1"])
def test_the_class_is_the_folder_next_to_the_splits(layout):
    images = [layout.format(split=split, name=name) for split in ("train", "val") for name in ("cat", "dog")]
    run({"images": "d", "classes": "folders"}, " ".join(images))
    assert manifest("out")["classes"] == ["cat", "dog"]
    assert {(line["key"][:3], line["class"]) for line in records("out")} == {("cat", 0), ("dog", 1)}


def test_tars_lie_in_split_folders():
    write_tar("d/train/0.tar", {"a.png": noise(4, 4)})
    write_tar("d/validation/0.tar", {"b.png": noise(4, 4, seed=1)})
    run("d", format="webdataset")
    assert placed() == "train:a val:b"


def test_tiles_keep_their_splits_and_come_back():
    images = {"a": save("d/train/a.png", noise(4, 6)), "b": save("d/val/b.png", noise(4, 6, seed=1))}
    cli("tile", "d", "-o", "tiles", "--size", 4, "--split", "given", "--format", "npy")
    run("tiles")
    assert placed() == "train:a_y00000_x00000 train:a_y00000_x00002 val:b_y00000_x00000 val:b_y00000_x00002"
    cropctl.run({"input": "out", "steps": ["untile"], "output": "back"})
    assert all((load(f"back/images/{key}.png") == image).all() for key, image in images.items())


def test_the_subsets_of_a_cvat_project(corpus):
    project = corpus / "data/tools/cvat/export_project"
    input = {"images": project / "images", "labels": project / "annotations.xml"}
    result = run(input)
    sizes = {
        name: len(list((project / "images" / name).iterdir())) for name in ("Test", "Train", "Validation")
    }
    assert result["splits"] == dict(zip(("test", "train", "val"), sizes.values(), strict=True))
    assert report("run", pipeline(Path(), input, path="by_default"))["splits"] == result["splits"]
