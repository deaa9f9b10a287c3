"""No ground is in two splits. rasterio says where each written sample lies."""

import json
import random
import re
import shutil
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.warp import transform

from cropctl.core import extras
from cropctl.sources.splits import overlaps
from tests.support.jobs import cli, noise, records, report, save, tree

UTM, NEXT_ZONE, DEGREES, MERCATOR = "EPSG:32633", "EPSG:32634", "EPSG:4326", "EPSG:3857"
EAST, NORTH = 700_000, 5_000_000
SHARES = "--split", "train=0.6,val=0.4"
TILE = "tile", "in", "-o", "out", "--size", 8, "--format", "files"


def scene(name, x, y, side=32, crs=UTM, seed=None, origin=(EAST, NORTH), home=UTM):
    """A scene with pixels of about 10 m, whose corner lies `x` and `y` such pixels from `origin`."""
    east, north = origin[0] + 10 * x, origin[1] - 10 * y
    (left, right), (top, bottom) = transform(home, crs, [east, east + 10 * side], [north, north - 10 * side])
    if crs == DEGREES and right < left:
        right += 360
    grid = Affine((right - left) / side, 0, left, 0, (bottom - top) / side, top)
    pixels = noise(side, side, 0, seed=list(name.encode()) if seed is None else seed)
    Path("in", name).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(f"in/{name}", "w", "GTiff", side, side, 1, crs, grid, "uint8") as file:
        file.write(pixels, 1)


def ground_by_split(output="out"):
    """Each sample is drawn a little over half a pixel inside its edge, as neighbours may share one."""
    shapes = defaultdict(list)
    for path in Path(output).glob("*/images/**/*.tif"):
        with rasterio.open(path) as file:
            low, right, bottom = 0.6, file.width - 0.6, file.height - 0.6
            corners = [file.transform @ c for c in ((low, low), (right, low), (right, bottom), (low, bottom))]
            xs, ys = transform(file.crs, UTM, *zip(*corners, strict=True))
        shapes[path.relative_to(output).parts[0]].append(shapely.Polygon(np.column_stack([xs, ys])))
    return {split: shapely.union_all(polygons) for split, polygons in shapes.items()}


def assert_no_shared_ground(output="out"):
    ground = ground_by_split(output)
    for first, second in combinations(ground, 2):
        assert ground[first].intersection(ground[second]).area == 0, (first, second)
    return ground


def splits(output="out"):
    return {line["key"]: line["split"] for line in records(output)}


def scene_splits():
    return {line["source"]: line["split"] for line in records("out")}


@pytest.mark.parametrize("crs", [UTM, NEXT_ZONE, DEGREES, MERCATOR])
def test_scenes_that_overlap_go_together(crs):
    for n in range(8):
        scene(f"a{n}.tif", 200 * n, 0, 16)
        scene(f"b{n}.tif", 200 * n + 12, 0, 16, crs)
    cli(*TILE, *SHARES)
    assert len(assert_no_shared_ground()) == 2
    cli(*TILE, *SHARES, "--split-by", "source", "--overwrite")
    assert shapely.intersection(*ground_by_split().values()).area > 0


def test_scenes_that_only_touch_are_drawn_alone():
    for n in range(8):
        scene(f"{n}.tif", 8 * n, 0, 8)
    assert report(*TILE, *SHARES)["choices"] == []
    drawn = splits()
    cli(*TILE, *SHARES, "--split-by", "source", "--overwrite")
    assert splits() == drawn


def test_scenes_overlap_across_the_antimeridian():
    (east,), (north,) = transform(DEGREES, "EPSG:32660", [179.999], [10])
    for n in range(6):
        place = {"origin": (east, north), "home": "EPSG:32660"}
        scene(f"a{n}.tif", 0, 100 * n, crs=DEGREES, **place)
        scene(f"b{n}.tif", 20, 100 * n, crs="EPSG:32601", **place)
    cli(*TILE, *SHARES)
    assert len({(name[1], split) for name, split in scene_splits().items()}) == 6


@pytest.mark.parametrize("crs", [NEXT_ZONE, "EPSG:32733", DEGREES, MERCATOR])
def test_only_scenes_that_lie_near_need_proj(crs, monkeypatch):
    for module in extras, overlaps:
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    scene("a.tif", 0, 0, 8)
    scene("b.tif", 0, 20_000, 8, crs)
    assert report(*TILE, *SHARES)["samples"] == 2
    scene("c.tif", 4, 0, 8, crs)
    said = cli(*TILE, *SHARES, status=2).stderr
    assert "`geo` extra" in said
    cli(*TILE, *SHARES, *re.search("--split-by source --duplicates keep", said)[0].split(), "--overwrite")


def test_world_files_place_scenes_too():
    for n in range(16):
        save(f"in/{n:02}.png", noise(8, 8, seed=n))
        Path(f"in/{n:02}.pgw").write_text(f"2\n0\n0\n-2\n{100 * (n // 2) + 8 * (n % 2)}\n500\n")
    cli(*TILE, *SHARES)
    assert len({(int(name[:2]) // 2, split) for name, split in scene_splits().items()}) == 8


def test_dates_of_one_place_stop_and_offer_region():
    for date in range(4):
        scene(f"{2020 + date}.tif", 0, 0, 48)
    said = cli(*TILE, *SHARES, status=2).stderr
    assert "2020.tif and 2021.tif" in said and not Path("out").exists()
    made = report(*TILE, *SHARES, *re.search(r"--split-by region=\d+", said)[0].split())
    assert len(assert_no_shared_ground()) == 2 and made["samples"] == 4 * 36


@pytest.mark.parametrize("crs", [UTM, NEXT_ZONE, DEGREES])
@pytest.mark.parametrize("is_stored", [False, True])
def test_squares_lie_on_the_ground_and_are_shared(crs, is_stored):
    scene("a.tif", 0, 0, 64)
    scene("b.tif", 21, -13, 64, crs)
    scene("c.tif", 70, 30, 48)
    images = "in"
    if is_stored:
        cli("tile", "in", "-o", "stored", "--size", 32)
        images = "stored"
    output = {"path": "out", "split": SHARES[1], "split_by": "region=24"}
    Path("p.yaml").write_text(
        json.dumps({"input": images, "steps": [{"tile": {"size": 8}}], "output": output})
    )
    assert report("plan", "p.yaml")["splits"] == report("run", "p.yaml")["splits"]
    assert len(assert_no_shared_ground()) == 2 and scene_splits().keys() == {"a.tif", "b.tif", "c.tif"}


def test_a_rerun_moves_the_squares_of_a_scene_that_a_new_one_overlaps():
    scene("b.tif", 0, 0, 64)
    cli(*TILE, *SHARES, "--split-by", "region=16")
    scene("a.tif", 8, 8, 64)
    cli(*TILE, *SHARES, "--split-by", "region=16")
    assert len(assert_no_shared_ground()) == 2


@pytest.mark.parametrize("crs", [UTM, DEGREES])
def test_training_tiles_on_held_out_ground_are_dropped(crs):
    scene("train/a.tif", 0, 0)
    scene("val/b.tif", 24, 0, crs=crs)
    made = report(*TILE)
    assert made["splits"] == {"train": 12, "val": 16} and made["dropped"] == {"shared_ground": 4}
    assert_no_shared_ground()
    assert report("untile", "out", "-o", "whole")["samples"] == 2
    assert report(*TILE, "--duplicates", "keep", "--overwrite")["samples"] == 32


def test_declared_splits_of_the_same_ground_stop():
    scene("train/2020.tif", 0, 0)
    scene("test/2021.tif", 0, 0)
    assert cli(*TILE, status=2).stderr.strip().endswith("--duplicates keep")
    assert report(*TILE, "--duplicates", "keep")["splits"] == {"train": 16, "test": 16}


def random_set(chance, folders):
    """Photos and scenes, some of which are copies or overlap. Each folder also has some that are neither."""
    for number, folder in enumerate(folders):
        for n in range(6):
            save(f"in/{folder}lone{number}-{n}.png", noise(8, 8, seed=[number, n]))
    for n in range(12):
        save(f"in/{chance.choice(folders)}photo{n}.png", noise(8, 8, seed=chance.randrange(6)))
    for n in range(7):
        x, y = chance.randrange(70), chance.randrange(40)
        scene(f"{chance.choice(folders)}map{n}.tif", x, y, 16, chance.choice([UTM, UTM, NEXT_ZONE, DEGREES]))
    shutil.copy(chance.choice(sorted(Path("in").rglob("*.tif"))), f"in/{chance.choice(folders)}again.tif")


@pytest.mark.parametrize("seed", range(12))
def test_random_sets_leak_nothing_and_stay_put(seed):
    chance = random.Random(seed)
    folders, flags = [
        ([""], SHARES),
        ([""], (*SHARES, "--split-by", "region=16")),
        (["train/", "val/"], ()),
        (["train/", "val/", "test/"], ("--split", "folders")),
        (["train/", "test/"], SHARES),
        (["train/", "test/"], (*SHARES, "--split-by", "region=16")),
    ][seed % 6]
    random_set(chance, folders)
    command = *TILE, *flags, "--seed", seed
    made = report(*command)

    assert_no_shared_ground()
    files, splits_of_tile = tree("in"), defaultdict(set)
    for line in records("out"):
        splits_of_tile[files[line["source"]], line["key"].rpartition("_y")[2]].add(line["split"])
    assert all(len(found) == 1 for found in splits_of_tile.values())
    assert {data for name, data in files.items() if name.endswith(".png")} <= {d for d, _ in splits_of_tile}

    before = splits()
    save(f"in/{chance.choice(folders)}0-unrelated.png", noise(8, 8, seed=99))
    scene(f"{chance.choice(folders)}0-far.tif", 5000, 0, 8, MERCATOR)
    cli(*command)
    assert not any("empty" in choice for choice in made["choices"])  # a group that was lent may go back
    assert before.items() <= splits().items()
