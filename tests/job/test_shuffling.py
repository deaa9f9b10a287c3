"""`shuffle`."""

import numpy as np
import pytest

from tests.jobs import cli, noise, records, save, tree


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
    assert sorted(shuffled) == in_order != shuffled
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
