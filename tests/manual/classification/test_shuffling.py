"""`shuffle`."""

import os
import shutil

import numpy as np
import pytest

from cropctl.images.reading import ImageFile
from cropctl.job.executors.base import Threads
from tests.support.jobs import SAMPLE_DATA, cli, noise, records, save, tree


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(6):
        pixels = save(f"in/{'ab'[n // 3]}/{n}.png", noise(16, 16, 0, seed=n))
        save(f"masks/{'ab'[n // 3]}/{n}.png", ~pixels)


def tile(output, *options, size=4):
    fixed = ["--masks", "masks", "--classes", "folders", "--format", "npy", "--shard-size", 24]
    cli("tile", "in", "-o", output, "--size", size, *fixed, *options)
    return [line["key"] for line in records(output)]


def stacked(output, suffix=""):
    return np.concatenate([np.load(f"{output}/shard-{n:06}{suffix}.npy") for n in range(4)])


def test_a_shuffle_moves_whole_samples_and_loses_none():
    in_order, shuffled = tile("plain"), tile("mixed", "--shuffle")
    assert sorted(shuffled) == sorted(in_order) and shuffled != in_order
    order = [in_order.index(key) for key in shuffled]
    for suffix in ("", ".mask", ".cls"):
        np.testing.assert_array_equal(stacked("mixed", suffix), stacked("plain", suffix)[order])


def test_images_are_mixed_across_and_within_shards():
    sources = np.array([key[:3] for key in tile("out", "--shuffle")]).reshape(4, 24)
    assert min(len(set(shard)) for shard in sources) >= 4
    assert (sources[:, 1:] == sources[:, :-1]).mean() < 0.35


def test_images_that_give_one_sample_are_mixed_too():
    keys = tile("out", "--shuffle", size=16)
    assert keys != sorted(keys)


def test_the_seed_decides_the_order_and_the_workers_do_not():
    order = tile("one", "--shuffle", "--workers", 1)
    tile("three", "--shuffle", "--workers", 3)
    assert tree("one") == tree("three")
    assert tile("reseeded", "--shuffle", "--seed", 1) != order


def test_each_image_is_decoded_once(monkeypatch):
    decoded, pixels = [], ImageFile.pixels
    monkeypatch.setattr(ImageFile, "pixels", lambda *given: decoded.append(1) or pixels(*given))
    tile("out", "--shuffle", "--mask-fill=0")  # or else some masks are read once more, to choose it
    assert len(decoded) == 12


@pytest.mark.parametrize("spill_bytes", [0, 1 << 26])
@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_the_bytes_are_those_of_shards_that_make_their_own_samples(monkeypatch, format, spill_bytes):
    shutil.copytree(SAMPLE_DATA, "data")
    os.truncate("data/images/harbour/01.jpg", 9000)
    given = "data/images", "--labels=data/instances.json", "--masks=data/masks", "--on-error=skip"
    how = "--size=200", "--shuffle", "--shard-size=20", "--keep-empty=0.5", f"--format={format}"
    monkeypatch.setattr("cropctl.job.worker.worker.SPILL_AFTER_BYTES", spill_bytes)
    cli("tile", *given, *how, "-o", "spooled")
    monkeypatch.setattr(Threads, "is_local", False)
    cli("tile", *given, *how, "-o", "direct")
    assert tree("spooled") == tree("direct")
