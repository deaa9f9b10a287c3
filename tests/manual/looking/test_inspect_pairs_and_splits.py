"""`inspect` describes pairs as it does images, and gives the statistics of each split."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml

import cropctl
from cropctl.job.worker import worker
from cropctl.job.worker.features.base import Feature
from cropctl.job.worker.pictures import Picture
from tests.manual.looking.test_inspect import assert_figures
from tests.support.jobs import cli, load, noise, records, report, save
from tests.support.maps_and_slides import write_map


def assert_statistics(groups, pictures):
    (group,) = groups
    assert group["images"] == len(pictures)
    assert_figures(group, pictures)
    pixels = np.concatenate([picture.reshape(-1, group["channels"]) for picture in pictures])
    for percent in (1, 2, 50, 98, 99):
        assert group[f"p{percent}"] == np.percentile(pixels, percent, axis=0, method="nearest").tolist()


def two_splits():
    """Writes images, and 16-bit pairs of twice their size. Returns both by split, where they differ much."""
    images, pairs = {"train": [], "val": []}, {"train": [], "val": []}
    for n, split in enumerate(["train", "val", "train", "train", "val"]):
        dimming = 1 if split == "train" else 3
        image = noise(20 + n, 30, seed=n) // dimming
        pair = noise(40 + 2 * n, 60, 0, np.uint16, seed=n) // dimming
        images[split].append(save(f"dl/{split}/LR/{n}.png", image))
        pairs[split].append(save(f"dl/{split}/HR/{n}.png", pair))
    return images, pairs


@pytest.mark.parametrize("given", ["download", "flags", "files", "webdataset"])
def test_each_splits_figures_are_numpys(given):
    images, pairs = two_splits()
    arguments = ["dl/*/LR", "--pairs", "dl/*/HR"] if given == "flags" else ["dl"]
    if given in ("files", "webdataset"):
        cli("apply", "dl", "-o", "out", "--format", given)
        arguments = ["out"]
    found = report("inspect", *arguments, "--deep")
    for figures, pictures in ((found, images), (found["pairs"], pairs)):
        assert_statistics(figures["statistics"], pictures["train"] + pictures["val"])
        assert list(figures["statistics_by_split"]) == ["train", "val"]
        for split, groups in figures["statistics_by_split"].items():
            assert_statistics(groups, pictures[split])


def test_drawn_splits_are_those_of_a_run():
    for n in range(8):
        save(f"in/{n}.png", noise(9, 9, seed=n))
    split = "--split", "train=0.5,val=0.5"
    cli("apply", "in", "-o", "out", *split)
    by_split = report("inspect", "in", "--deep", *split)["statistics_by_split"]
    for name in ("train", "val"):
        sources = [line["source"] for line in records("out") if line["split"] == name]
        assert_statistics(by_split[name], [load(f"in/{source}") for source in sources])
    assert report("inspect", "in", "--deep")["statistics_by_split"] == {}


def test_images_that_regions_divide_have_no_split():
    save("in/train/a.png", noise(64, 64))
    save("in/test/a.png", noise(64, 64, seed=1))
    found = report(
        "inspect", "in", "--deep", "--split", "train=0.5,val=0.5", "--set", "output.split_by.region=16"
    )
    assert found["statistics_by_split"] == {}
    assert any("inspect the tiles" in choice for choice in found["choices"])


def test_the_only_printed_step_normalises_the_training_split():
    images, _ = two_splits()
    text = cli("inspect", "dl", "--deep").stdout
    (step,) = [line for line in text.splitlines() if "- convert" in line]
    pipeline = cropctl.Pipeline(yaml.safe_load(step))
    results = np.concatenate([pipeline.apply(image)[0] for image in images["train"]])
    np.testing.assert_allclose(results.mean(axis=(0, 1), dtype=float), 0, atol=1e-5)
    assert "train: 3 pairs of uint16 with 1 channel" in text and "val: 2 images of uint8" in text


def test_pairs_are_described_and_the_bad_ones_counted_and_named():
    for name in "abcde":
        save(f"in/{name}.png", noise(20, 30))
    save("hr/a_hr.png", noise(40, 60, 0, np.uint16))
    save("hr/b_hr.jpg", noise(60, 90))
    save("hr/c_hr.png", noise(40, 50))
    Path("hr/d_hr.png").write_text("<html>")
    command = "inspect", "in", "--pairs", "hr", "--pair-name", "{stem}_hr"
    found = report(*command, status=1)
    pairs = found["pairs"]
    assert (found["images"], pairs["images"], pairs["missing"], pairs["unusable"]) == (5, 2, 1, 2)
    assert (pairs["scales"], pairs["commonest_sizes"]) == ({"2": 1, "3": 1}, {"60x40": 1, "90x60": 1})
    assert (pairs["dtypes"], pairs["formats"]) == ({"uint16": 1, "uint8": 1}, {"jpeg": 1, "png": 1})
    assert pairs["bytes"] == Path("hr/a_hr.png").stat().st_size + Path("hr/b_hr.jpg").stat().st_size
    assert found["bytes"] == 5 * Path("in/a.png").stat().st_size
    assert [failure["source"] for failure in found["unreadable"]] == ["c.png", "d.png", "e.png"]
    shown = cli(*command, status=1)
    assert "1 missing; 2 unreadable or not fitting" in shown.stdout and "x2 (1), x3 (1)" in shown.stdout
    assert "c_hr.png is 50x40" in shown.stderr and "e.png has no pair" in shown.stderr
    assert "pairs" not in report("inspect", "in")


def test_a_bad_mask_hides_no_pair_and_a_damaged_pair_no_image():
    images = [save(f"in/{n}.png", noise(60, 60, seed=n)) for n in range(2)]
    pairs = [save(f"hr/{n}.png", noise(60, 60, seed=9 + n)) for n in range(2)]
    save("masks/0.png", noise(5, 7, 0))
    save("masks/1.png", noise(60, 60, 0) % 2)
    Path("hr/1.png").write_bytes(Path("hr/1.png").read_bytes()[:-900])
    found = report("inspect", "in", "--pairs", "hr", "--masks", "masks", "--deep", status=1)
    assert_statistics(found["statistics"], images)
    assert_statistics(found["pairs"]["statistics"], pairs[:1])
    assert (len(found["unreadable"]), found["pairs"]["unusable"]) == (2, 1)


@pytest.mark.parametrize("max_pixels", [1000, 10**9])
def test_nodata_and_internal_masks_are_left_out(max_pixels):
    valid = np.indices((600, 40))[0] < 300  # so that one window has no data at all
    before = write_map("before.tif", noise(600, 40, seed=1), valid=valid)
    after = write_map("after.tif", noise(600, 40, 1, np.uint16) % 50, nodata=7)
    found = report("inspect", "before.tif", "--pairs", "after.tif", "--deep", "--max-pixels", max_pixels)
    assert_statistics(found["statistics"], [before[valid]])
    assert_statistics(found["pairs"]["statistics"], [after[after != 7]])


def test_an_image_that_a_run_would_ask_about_is_described():
    tifffile.imwrite("pages.tif", noise(5, 8, 9), photometric="minisblack", metadata=None)
    save("cube.npy", noise(40, 50, 60))
    found = report("inspect", ".", "--deep")
    assert (found["commonest_sizes"], len(found["pages"])) == ({"50x40": 1, "9x8": 1}, 1)


class Doubled(Picture):
    """Stands for any picture that no one file holds."""

    def __init__(self, inner):
        self._inner = inner
        height, width, channels = inner.info.shape
        self.info = inner.info._replace(shape=(height, width, 2 * channels))

    def load(self, loader, shrink=1):
        pixels = self._inner.load(loader)
        return np.dstack([pixels, pixels // 2])


class Doubling(Feature):
    def before_planning(self):
        for role, picture in self.opened.pictures.items():
            self.opened.pictures[role] = Doubled(picture)


def test_pictures_are_seen_as_the_worker_opens_them(monkeypatch):
    monkeypatch.setattr(worker, "features_for", lambda _: [Doubling])
    images = [save(f"in/{n}.tif", noise(9, 9, seed=n)) for n in range(2)]
    pair = save("hr/0.png", noise(9, 9, seed=5))
    found = report("inspect", "in", "--pairs", "hr", "--deep", status=1)
    assert (found["channels"], found["formats"], found["pairs"]["missing"]) == ({"6": 2}, {"tiff": 2}, 1)
    assert_statistics(found["statistics"], [np.dstack([image, image // 2]) for image in images])
    assert_statistics(found["pairs"]["statistics"], [np.dstack([pair, pair // 2])])

    save("hr/1.png", pair)
    options = "in", "--set", "input.pairs=hr", "--step", "tile: {size: 4}"
    assert report("plan", *options)["steps"][-1]["pair"]["channels"] == [6]
    cli("preview", *options, "-o", "sheet.png")
