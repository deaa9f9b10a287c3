"""`inspect --labels`."""

import json

import numpy as np
import pytest

from tests.support.jobs import cli, noise, records, report, save, warnings_of
from tests.support.label_sets import put

SIZES = {
    "train/a.png": (300, 500),
    "train/b.png": (90, 700),
    "val/c.png": (260, 260),
    "val/empty.png": (50, 50),
}
NAMES = ("car", "ship", "unused")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The images, the labels' file, and each object as its class, its image and its box."""
    root, rng = tmp_path_factory.mktemp("set"), np.random.default_rng(0)
    images, objects = [], []
    for id, (name, (height, width)) in enumerate(SIZES.items()):
        save(root / "images" / name, np.zeros((height, width), np.uint8))
        images.append({"id": id, "file_name": name})
        for number in range(40 * ("empty" not in name)):
            w, h = rng.integers(4, 90 if number % 2 else 30, 2).tolist()
            box = [int(rng.integers(width - w + 1)), int(rng.integers(height - h + 1)), w, h]
            objects.append(
                {"image_id": id, "category_id": number % 2, "bbox": box, "iscrowd": int(number == 1)}
            )
    categories = [{"id": id, "name": name} for id, name in enumerate(NAMES)]
    numbered = [{"id": n, "number": n, **obj} for n, obj in enumerate(objects)]
    put(root, {"labels.json": {"images": images, "annotations": numbered, "categories": categories}})
    return root / "images", root / "labels.json", objects


def test_each_class_has_its_objects_and_their_sizes(dataset):
    images, labels, objects = dataset
    found = report("inspect", images, "--labels", labels, "--split", "folders")
    counted = found["labels"]
    assert [counted[key] for key in ("objects", "images", "images_without_objects", "crowds")] == [
        120,
        3,
        1,
        3,
    ]
    for id, own in enumerate(counted["classes"][:2]):
        sides = [max(obj["bbox"][2:]) for obj in objects if obj["category_id"] == id]
        assert (own["name"], own["objects"], own["splits"]) == (NAMES[id], 60, {"train": 40, "val": 20})
        quantiles = np.quantile(sides, [0, 0.05, 0.5, 0.95, 1], method="nearest")
        assert list(own["longer_side"].values()) == list(quantiles)
    assert (counted["classes"][2]["objects"], found["warnings"]) == (0, [])


@pytest.mark.parametrize(("size", "overlap"), [("128", "0"), ("128", "25%"), ("200x100", "40")])
def test_the_share_that_is_shown_whole_is_that_of_a_real_run(dataset, tmp_path, size, overlap):
    images, labels, objects = dataset
    given = images, "--labels", labels, "--size", size, "--overlap", overlap
    counted = report("inspect", *given)["labels"]
    cli("tile", *given, "-o", tmp_path / "out", "--format", "webdataset")
    tiles = records(tmp_path / "out")
    whole = {obj["extra"]["number"] for tile in tiles for obj in tile["objects"] if not obj.get("cut")}
    assert 0 < len(whole) < len(objects)
    assert counted["tilings"] == [
        {"size": size, "overlap": overlap, "tiles": len(tiles), "whole": len(whole) / 120}
    ]
    assert counted["classes"][1]["whole"] == [sum(number % 2 for number in whole) / 60]


def test_the_usual_sizes_end_where_every_image_is_one_tile(dataset):
    images, labels, _ = dataset
    lines = cli("inspect", images, "--labels", labels).stdout.splitlines()
    assert "labels (coco, detect): 120 objects in 3 images; 1 without any" in lines
    assert lines[-1].split() == ["1024", *["100%", "(4)"] * 4]
    tilings = report("inspect", images, "--labels", labels, "--overlap", 200)["labels"]["tilings"]
    assert [tiling["size"] for tiling in tilings] == ["256", "512", "640", "1024"]


def test_keys_can_be_set_and_stored_labels_are_shown(dataset, tmp_path):
    images, labels, _ = dataset
    keys = "--set", "input.labels.keep=ship", "--set", "input.labels.crowds=drop"
    cli("tile", images, "--labels", labels, "-o", tmp_path / "out", "--size", 1000, "--edge", "partial")
    for given in [(images, "--labels", labels), (tmp_path / "out",)]:
        classes = report("inspect", *given, *keys)["labels"]["classes"]
        assert [(own["name"], own["objects"]) for own in classes] == [("ship", 57)]


def test_bad_labels_are_named_and_doubtful_ones_warned_of(tmp_path):
    for name in ("train/a", "train/b", "val/c", "val/d"):
        save(tmp_path / f"images/{name}.png", noise(20, 20))
    rows = {
        "train/a": "0 .5 .5 .2 .2\n1 .5 .5 0 0\n1 .5 .5 .4 .4",
        "train/b": "0 .5 x .2 .2",
        "val/c": "0 .5 .5 1 1",
    }
    put(tmp_path, {f"labels/{name}.txt": text for name, text in rows.items()})
    given = "inspect", tmp_path / "images", "--labels", tmp_path / "labels", "--split", "folders"
    found = json.loads(cli(*given, "--json", status=1).stdout)
    assert [failure["source"] for failure in found["unreadable"]] == ["train/b.png"]
    assert found["labels"]["objects"] == 3
    assert list(warnings_of(*given, status=1)) == ["class_missing_from_split"]


def test_a_tiling_that_cannot_be_is_refused(dataset):
    images, labels, _ = dataset
    assert "use plan" in cli("inspect", images, "--set", "steps=[{resize: {size: 9}}]", status=2).stderr
    assert "add --labels" in cli("inspect", images, "--size", 64, status=2).stderr
    error = cli("inspect", images, "--labels", labels, "--size", 64, "--overlap", 64, status=2).stderr
    assert "--size 64 --overlap 64: overlap 64 must be smaller than size 64" in error
