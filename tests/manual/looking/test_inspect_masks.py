"""`inspect --masks`."""

import re

import numpy as np
import pytest

from tests.support.jobs import cli, noise, report, save

NAMES = ("train/a", "train/b", "val/c")


@pytest.fixture
def masks(tmp_path):
    """Of ids. Only the first has a 3."""
    for number, name in enumerate(NAMES):
        save(tmp_path / f"images/{name}.png", noise(20, 30, seed=number))
    ids = {name: noise(20, 30, 0, seed=n) % (3 + (n == 0)) for n, name in enumerate(NAMES)}
    return {name: save(tmp_path / f"masks/{name}.png", mask) for name, mask in ids.items()}


def counts_of(*masks):
    return {str(value): count for value, count in zip(*np.unique(masks, return_counts=True), strict=True)}


def test_the_pixels_of_each_value_are_counted_by_split(tmp_path, masks):
    given = "inspect", tmp_path / "images", "--masks", tmp_path / "masks"
    found = report(*given)
    train, val = counts_of(masks["train/a"], masks["train/b"]), counts_of(masks["val/c"])
    assert found["mask_pixels"] == {"train": train, "val": val}
    assert (found["masks"], found["warnings"]) == ({"train": 2, "val": 1}, [])
    assert found["masks_with_value"] == {"0": 3, "1": 3, "2": 3, "3": 1}
    last = cli(*given).stdout.splitlines()[-1].split()
    assert last == ["3", "1", str(train["3"]), f"{train['3'] / 1200:.3%}", "0", "0.000%"]


def test_colours_are_named_and_a_map_is_applied(tmp_path):
    save(tmp_path / "images/a.png", noise(4, 5))
    colours = np.zeros((4, 5, 3), np.uint8)
    colours[0, :, 2] = 255
    save(tmp_path / "masks/a_gt.png", colours)
    given = "inspect", tmp_path / "images", "--masks", tmp_path / "masks", "--mask-name", "{stem}_gt"
    assert report(*given)["mask_pixels"] == {"all": {"#000000": 15, "#0000ff": 5}}
    mapped = report(*given, "--set", 'input.masks.map={"#0000ff": 1, other: 9}')
    assert mapped["mask_pixels"] == {"all": {"1": 5, "9": 15}}


def test_the_flags_that_an_error_offers_exist(tmp_path):
    save(tmp_path / "images/a_RGB.png", noise(4, 5))
    save(tmp_path / "masks/a_label.png", np.ones((4, 5), np.uint8))
    save(tmp_path / "images/b_RGB.png", noise(4, 5))
    save(tmp_path / "masks/b_label.png", np.ones((4, 5), np.uint8))
    given = "inspect", tmp_path / "images", "--masks", tmp_path / "masks"
    offered = re.findall(r'"(.*?)"` \((--[\w-]+)\)', cli(*given, status=2).stderr)
    assert report(*given, *(f"{flag}={value}" for value, flag in offered))["mask_pixels"] == {
        "all": {"1": 40}
    }


def test_a_missing_or_misfitting_mask_is_named_and_the_rest_are_counted(tmp_path, masks):
    (tmp_path / "masks/train/a.png").unlink()
    save(tmp_path / "masks/train/b.png", noise(9, 9, 0))
    found = report("inspect", tmp_path / "images", "--masks", tmp_path / "masks", status=1)
    assert [failure["source"] for failure in found["unreadable"]] == ["train/a.png", "train/b.png"]
    assert (found["images"], found["mask_pixels"]) == (3, {"val": counts_of(masks["val/c"])})


def test_masks_that_hold_no_classes_are_not_counted(tmp_path):
    save(tmp_path / "images/a.png", noise(50, 50))
    given = "inspect", tmp_path / "images", "--masks", tmp_path / "masks"
    save(tmp_path / "masks/a.png", noise(50, 50))
    assert report(*given)["mask_pixels"] is None
    assert "too many values" in cli(*given).stdout


def test_stored_masks_are_counted_with_deep(tmp_path, masks):
    given = tmp_path / "images", "--masks", tmp_path / "masks", "--split", "folders"
    cli("tile", *given, "--size", 10, "-o", tmp_path / "out", "--format", "webdataset")
    assert "masks" not in report("inspect", tmp_path / "out")
    assert (
        report("inspect", tmp_path / "out", "--deep")["mask_pixels"]
        == report("inspect", *given)["mask_pixels"]
    )
