"""`keep_empty`."""

from hashlib import sha256

import numpy as np
import pytest
import tifffile

import cropctl
from tests.support.jobs import cli, load, noise, records, report, save

SPOT = np.zeros((8, 10), np.uint8)
SPOT[5, 6] = 1


def tile(share, *options, output="out"):
    return report("tile", "in", "-o", output, "--size", 4, "--edge", "pad", "--keep-empty", share, *options)


def kept(output="out"):
    return [line["key"] for line in records(output)]


def test_a_mask_decides_and_its_padding_does_not_count():
    save("in/a.png", noise(8, 10))
    save("masks/a.png", SPOT)
    result = tile(0, "--masks", "masks", "--mask-fill", 255)
    assert (kept(), result["samples"], result["dropped"]) == (["a_y00004_x00004"], 1, {"empty": 5})


def test_padding_from_an_earlier_run_does_not_count_either():
    save("in/a.png", noise(8, 10))
    save("masks/a.png", SPOT)
    steps = [{"pad": {"multiple_of": 12}}]
    cropctl.run(
        {"input": {"images": "in", "masks": {"path": "masks", "fill": 9}}, "steps": steps, "output": "padded"}
    )
    cli("tile", "padded", "-o", "out", "--size", 4, "--keep-empty", 0)
    assert kept() == ["a_y00004_x00004"]


def test_without_a_mask_a_tile_of_one_colour_is_empty():
    save("in/a.png", np.dstack([SPOT + 10, SPOT + 20, SPOT + 30]))
    tile(0)
    assert kept() == ["a_y00004_x00004"]


@pytest.mark.parametrize("nodata", ["-9999", "nan"])
def test_nodata_is_no_content(nodata, tmp_path):
    pixels = SPOT.astype(np.float32)
    pixels[:4, :6] = pixels[4, 4] = float(nodata)
    (tmp_path / "in").mkdir()
    tifffile.imwrite("in/a.tif", pixels, extratags=[(42113, "s", 0, nodata)])
    tile(0)
    assert kept() == ["a_y00004_x00004"]


def test_the_share_is_chosen_by_the_hash_of_each_key():
    save("in/a.png", np.zeros((40, 40), np.uint8))
    tile(0.3, "--seed", 4, "--format", "npy", "--shard-size", 16)
    keys = [f"a_y{y:05}_x{x:05}" for y in range(0, 40, 4) for x in range(0, 40, 4)]
    draws = {key: int(sha256(f"keep_empty\0{4}\0{key}".encode()).hexdigest(), 16) / 2**256 for key in keys}
    assert kept() == [key for key in keys if draws[key] < 0.3]


def test_only_train_is_thinned():
    for split in ("train", "val"):
        save(f"in/{split}/a.png", SPOT)
    assert tile(0, "--split", "folders")["splits"] == {"train": 1, "val": 6}
    assert "choose another --split" in cli("untile", "out", "-o", "back", status=1).stderr
    cli("untile", "out", "-o", "back", "--split", "val", "--overwrite")
    np.testing.assert_array_equal(load("back/images/val/a.png"), SPOT)


@pytest.mark.parametrize("split", ["folders", "training=1"])
def test_splits_with_no_train_among_them_are_refused(split):
    save("in/training/a.png", SPOT)
    options = ["--size", 4, "--keep-empty", 0, "--split", split]
    assert "but the splits are training" in cli("tile", "in", "-o", "out", *options, status=2).stderr


def test_a_thinned_tile_is_missing_to_untile():
    save("in/a.png", SPOT + 1)
    tile(0)
    save("p/a_y00004_x00004.png", SPOT[4:, 4:8])
    for options in ([], ["--predictions", "p"]):
        message = cli("untile", "out", "-o", "back", *options, status=1).stderr
        assert "the tile a_y00000_x00000 was dropped by `keep_empty`, like 4 more" in message
    cli("untile", "out", "-o", "back", "--missing", "fill", "--fill", 1)
    np.testing.assert_array_equal(load("back/images/a.png"), SPOT + 1)


@pytest.mark.parametrize("steps", [[], [{"tile": {"size": 2}}]])
def test_it_is_still_missing_after_another_run(steps):
    save("in/a.png", SPOT)
    tile(0)
    cropctl.run({"input": "out", "steps": steps, "output": "second"})
    assert "a.png lacks 5 of its tiles" in cli("untile", "second", "-o", "back", status=1).stderr
    cli("untile", "second", "-o", "back", "--missing", "fill")
    np.testing.assert_array_equal(load("back/images/a.png"), SPOT)
