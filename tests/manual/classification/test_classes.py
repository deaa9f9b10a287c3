"""Classes from folders."""

import numpy as np
import pytest
import webdataset

import cropctl
from tests.support.jobs import cli, manifest, noise, records, save


def images(*keys):
    for seed, key in enumerate(keys):
        save(f"in/{key}.png", noise(4, 4, seed=seed))


def run(classes, source="in", path="out", **output):
    return cropctl.run({"input": {"images": source, "classes": classes}, "output": {"path": path, **output}})


def test_ids_follow_the_code_points_of_the_first_folders():
    images("cat/a", "cat/deeper/b", "Zebra/c", "10/d", "9/e")
    assert list(run("folders", format="webdataset").classes.items()) == [
        ("10", 1),
        ("9", 1),
        ("Zebra", 1),
        ("cat", 2),
    ]
    assert manifest("out")["classes"] == ["10", "9", "Zebra", "cat"]
    tar = webdataset.WebDataset(["out/shard-000000.tar"], shardshuffle=False).decode()
    assert {sample["__key__"][-1]: sample["cls"] for sample in tar} == {
        "a": 3,
        "b": 3,
        "c": 2,
        "d": 0,
        "e": 1,
    }


def test_a_list_sets_the_ids_and_may_name_absent_classes():
    images("cat/a", "dog/b")
    assert run(["dog", "eel", "cat"], format="npy").classes == {"dog": 1, "eel": 0, "cat": 1}
    assert np.load("out/shard-000000.cls.npy").tolist() == [2, 0]


def test_under_split_folders_the_class_is_the_second_folder_in_later_runs_too():
    images("train/cat/a", "train/dog/b", "val/dog/c")
    assert run("folders", split="folders").classes == {"cat": 1, "dog": 2}
    assert [(line["split"], line["class"]) for line in records("out")] == [
        ("train", 0),
        ("train", 1),
        ("val", 1),
    ]
    assert run("folders", "out", "second").classes == {"cat": 1, "dog": 2}


def test_tiles_inherit_their_class():
    images("cat/a", "dog/b")
    run(["dog", "cat"])
    cli("tile", "out", "-o", "tiles", "--size", 2, "--format", "npy")
    assert manifest("tiles")["classes"] == ["dog", "cat"]
    assert np.load("tiles/shard-000000.cls.npy").tolist() == [1] * 4 + [0] * 4


@pytest.mark.parametrize(
    ("keys", "classes", "status", "message"),
    [
        (["a"], "folders", 2, "needs the images in folders"),
        (["cats/a"], "cat,dog", 2, "did you mean `cat`?"),
        (["cat/a", "b"], "folders", 1, "in/b.png is in no class's folder"),
    ],
)
def test_an_image_with_no_class_is_an_error(keys, classes, status, message):
    images(*keys)
    assert message in cli("tile", "in", "-o", "out", "--size", 4, "--classes", classes, status=status).stderr
