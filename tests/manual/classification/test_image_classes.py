"""Images get the classes, and the class ids, that their dataset declares."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.jobs import cli, manifest, noise, records, report, save, write_tar
from tests.support.label_sets import put

APPLY = ("apply", "d", "-o", "out")
FOLDERS = ("--classes", "folders")


def images(names):
    for seed, name in enumerate(names.split()):
        save(f"d/{name}.png", noise(4, 4, seed=seed))


def table(*labels, splits=None):
    images(" ".join(f"i{n}" for n in range(len(labels))))
    rows = [f"i{n}.png,{label},{splits[n] if splits else ''}\n" for n, label in enumerate(labels)]
    put(Path(), {"t.csv": "file_name,label,split\n" + "".join(rows)})
    return "--table", "t.csv"


def classes_by_image(output="out"):
    """Each image's class, by the stem of its file's name."""
    names = manifest(output)["classes"]
    return {
        Path(line["source"]).stem: names[line["class"]] if "class" in line else None
        for line in records(output)
    }


@pytest.mark.parametrize(
    ("labels", "ids"),
    [
        ((0, 2, 3), [0, 2, 3]),
        (("3.0", "1.0"), [3, 1]),
        (("3.00", "1.00"), [3, 1]),
        (("1.200000000000000000e+01", "2E+00"), [12, 2]),
        (("2E10", "1E5"), [1, 0]),
        (("007", "010"), [7, 10]),
        ((1, -1), [1, 0]),
        ((100_000, 20), [1, 0]),
    ],
)
def test_whole_numbers_keep_their_values_as_ids(labels, ids):
    result = report(*APPLY, *table(*labels), "--format", "npy")
    stored = dict(
        zip((line["key"] for line in records("out")), np.load("out/shard-000000.cls.npy"), strict=True)
    )
    assert [stored[f"i{n}"] for n in range(len(labels))] == ids
    assert not result["warnings"]


def test_the_summary_lists_no_number_that_is_no_label():
    assert "classes: 2 1, 900 1\n" in cli(*APPLY, *table(2, 900)).output


@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        ("{split}/{name}", ()),
        ("{split}/{name}", ("--ignore", "splits")),
        ("{split}/{name}", ("--split", "fit=1")),
        ("{split}/{name}", ("--split", "folders")),
        ("seg_{split}/seg_{split}/{name}", ()),
        ("seg_train/seg_train/{name}", ()),
        ("pets/{split}/{name}/images", ()),
        ("{name}/{split}", ()),
        ("PetImages/{name}", ()),
    ],
)
def test_the_class_is_the_folder_that_tells_classes_apart(layout, flags):
    expected = {f"{split}{name}": name for split in ("train", "test") for name in ("cat", "dog")}
    images(" ".join(f"{layout.format(split=stem[:-3], name=name)}/{stem}" for stem, name in expected.items()))
    cli(*APPLY, *FOLDERS, *flags)
    assert classes_by_image() == expected


def test_class_folders_are_found_in_an_earlier_output():
    images("train/cat/a train/dog/b val/cat/c val/dog/d")
    cli(*APPLY)
    cli("apply", "out", "-o", "again", *FOLDERS)
    assert classes_by_image("again") == {"a": "cat", "b": "dog", "c": "cat", "d": "dog"}


@pytest.mark.parametrize(
    ("names", "flags"), [("bus/a car/b train/c", ()), ("test_tube/a train/b", ("--ignore", "splits"))]
)
def test_a_class_may_be_called_train(names, flags):
    images(names)
    cli(*APPLY, *FOLDERS, *flags)
    assert classes_by_image() == {name[-1]: name[:-2] for name in names.split()}


@pytest.mark.parametrize("test_image", ["test/c", "test/test/c", "test/images/c"])
def test_a_test_set_may_have_no_class_folders(test_image):
    images(f"train/cat/a train/dog/b {test_image}")
    assert "no image of `test` has a class" in " ".join(report(*APPLY, *FOLDERS)["choices"])
    assert classes_by_image() == {"a": "cat", "b": "dog", "c": None}


@pytest.mark.parametrize("gap", ["", "NaN", "NA"])
def test_an_image_without_a_class_is_a_bad_input_unless_its_split_has_none(gap):
    flags = table(0, 2, gap, gap, splits=["train", "train", "train", "test"])
    (failure,) = report(*APPLY, *flags, status=1)["failed"]
    assert failure["error"].startswith("d/i2.png has no class")
    cli(*APPLY, *flags, "--on-error", "skip")
    assert {line["key"]: line.get("class") for line in records("out")} == {"i0": 0, "i1": 2, "i3": None}


def test_a_word_for_a_gap_is_a_class_if_it_is_listed():
    cli(*APPLY, *table("EU", "NA"), "--classes", "EU,NA")
    assert classes_by_image() == {"i0": "EU", "i1": "NA"}


def test_ignored_classes_are_an_ordinary_column():
    cli(*APPLY, *table("cat", ""), "--ignore", "classes")
    assert sorted(line["columns"]["label"] for line in records("out")) == ["", "cat"]
    assert manifest("out")["classes"] is None


def test_an_ignored_split_of_an_earlier_run_does_not_excuse_a_missing_class():
    images("train/cat/a train/dog/b test/c")
    cli(*APPLY)
    result = report("apply", "out", "-o", "again", *FOLDERS, "--ignore", "splits", status=1)
    assert [failure["source"] for failure in result["failed"]] == ["test/c.png"]


def test_an_ignored_split_of_an_earlier_run_is_no_class():
    images("fold1/cat/a fold2/dog/b")
    cli(*APPLY, "--split", "folders")
    cli("apply", "out", "-o", "again", *FOLDERS, "--ignore", "splits")
    assert classes_by_image("again") == {"a": "cat", "b": "dog"}


def test_the_classes_of_an_earlier_run_can_be_ignored():
    cli(*APPLY, *table("cat", "dog"))
    cli("apply", "out", "-o", "again", "--ignore", "classes")
    assert manifest("again")["classes"] is None
    assert [line.get("class") for line in records("again")] == [None, None]


def test_the_classes_in_a_tar_can_be_ignored():
    write_tar("d/0.tar", {"a.png": noise(4, 4), "a.cls": b"3"})
    cli(*APPLY, "--ignore", "classes", "--format", "webdataset")
    with tarfile.open("out/shard-000000.tar") as tar:
        assert "a.cls" not in tar.getnames()
    assert "class" not in records("out")[0]
