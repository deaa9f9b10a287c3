"""Downloads for change detection: the earlier date is the image, and the later one its pair."""

import shutil

import numpy as np
import pytest

from tests.manual.datasets.miniatures import MINIATURES, Download, lines, two_dates
from tests.manual.datasets.test_well_known import check
from tests.support.jobs import cli, load, manifest, records, report
from tests.support.stops import chosen, offered

APPLY = "apply", "dl", "-o", "out"


def without(dl, role):
    for facts in dl.facts.values():
        del facts[role]


def test_tiles_of_both_dates_and_of_the_mask_lie_on_each_other():
    MINIATURES["LEVIR-CD"](Download())
    result = report("tile", "dl", "-o", "out", "--size", 10)
    assert (result["splits"], result["warnings"]) == ({"test": 12, "train": 12, "val": 12}, [])
    for folder, written in (("A", "images"), ("B", "pairs"), ("label", "masks")):
        tile = load(f"out/val/{written}/A/val_2_y00010_x00020.png")
        np.testing.assert_array_equal(tile, load(f"dl/val/{folder}/val_2.png")[10:, 20:])


@pytest.mark.parametrize(
    "names",
    [
        ("before", "after", "masks"),
        ("T1", "T2", "GT"),
        ("t0", "t1", "mask"),
        ("im1", "im2", "label"),
        ("Image1", "Image2", "label"),
        ("pre-event", "post-event", "change"),
        ("A", "B", "OUT"),
    ],
)
def test_other_names_of_the_folders(names):
    two_dates(dl := Download(), "", None, *names)
    cli(*APPLY)
    check(dl, "out")


def test_splits_below_the_dates():
    dl = Download()
    for split in ("train", "val"):
        two_dates(dl, "", split, f"A/{split}", f"B/{split}", f"label/{split}")
    assert not report(*APPLY)["warnings"]
    check(dl, "out")


def test_splits_in_lists():
    dl = Download()
    for split in ("train", "val"):
        two_dates(dl, "", split, stem=split[0] + "{}")
        dl.put({f"list/{split}.txt": lines(f"{split[0]}1.png", f"{split[0]}2.png")})
    cli(*APPLY)
    check(dl, "out")


def test_a_test_split_without_masks_is_left_out_until_masks_are_ignored():
    dl, held_out = Download(), Download()
    two_dates(dl, "train/", "train")
    two_dates(dl, "val/", "val")
    two_dates(dl, "test/", "test", masks=None)
    held_out.facts = {path: dl.facts.pop(path) for path in list(dl.facts) if path.startswith("test")}
    result = report(*APPLY)
    assert (result["left_out"], result["warnings"]) == (
        {"images in test, for which there are no masks": 2},
        [],
    )
    check(dl, "out")

    without(dl, "mask")
    dl.facts |= held_out.facts
    cli("apply", "dl", "-o", "all", "--ignore", "masks")
    check(dl, "all")


def test_the_later_date_can_be_ignored():
    MINIATURES["LEVIR-CD"](dl := Download())
    cli(*APPLY, "--ignore", "pairs")
    without(dl, "pair")
    check(dl, "out")


def test_several_kinds_of_mask_are_a_stop_and_each_comes_with_the_pairs():
    dl = Download()
    for split in ("train", "val"):
        two_dates(dl, f"{split}/", split, "im1", "im2", "label2")
        for n in (1, 2):
            dl.mask(f"{split}/label1/{n}.png")
    assert len(offered(*APPLY)[1]) == 2
    cli(*chosen("label2", *APPLY))
    check(dl, "out")


def test_a_missing_later_date_is_named():
    MINIATURES["LEVIR-CD"](dl := Download())
    (dl.root / "train/B/train_2.png").unlink()
    assert "train_2.png has no pair" in cli(*APPLY, status=1).stderr


@pytest.mark.parametrize("names", [("A", "B"), ("before", "after")])
def test_without_masks_they_may_be_two_classes(names):
    two_dates(dl := Download(), "", None, *names, masks=None)
    as_pairs, as_classes = chosen("--pairs", *APPLY), chosen("--ignore", *APPLY)
    cli(*as_pairs)
    check(dl, "out")
    shutil.rmtree("out")
    cli(*as_classes)
    assert (manifest("out")["classes"], len(records("out"))) == (sorted(names), 4)


@pytest.mark.parametrize(
    "paths",
    [
        ["A/cat1.png", "A/cat2.png", "B/dog1.png", "B/dog2.png"],
        ["A/1.png", "B/1.png", "C/1.png"],
        ["A/1.png", "B/1.png", "mask/1.png", "no_mask/1.png"],
        ["trainA/1.png", "trainB/1.png", "testA/1.png", "testB/1.png"],
        [
            "train/A/n02381460_1.png",
            "train/B/n02391049_1.png",
            "test/A/n02381460_2.png",
            "test/B/n02391049_2.png",
        ],
    ],
)
def test_classes_and_unpaired_domains_are_no_dates(paths):
    dl = Download()
    for path in paths:
        dl.picture(path)
    cli("tile", "dl", "-o", "out", "--size", "30x20")
    assert [list(line["slots"]) for line in records("out")] == [["image"]] * len(paths)


def test_two_folders_with_masks_of_their_own_are_no_dates():
    dl = Download()
    for path in ("A/1.png", "A/2.png", "B/1.png", "B/2.png"):
        dl.photo(f"images/{path}")
        dl.mask(f"masks/{path}", f"images/{path}")
    cli(*APPLY)
    check(dl, "out")
