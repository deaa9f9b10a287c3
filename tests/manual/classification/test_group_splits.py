import json
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cropctl.sources.splits.shares import stratified
from tests.support.jobs import cli, load, noise, records, report, save, tree
from tests.support.photo_sets import dropped, encoded, members, pack, scenery, write

SPLIT = "apply", "in", "-o", "out", "--split", "train=0.6,val=0.4"


def write_images(names):
    write("in", {name: encoded(noise(4, 4, seed=list(name.encode())), "PNG") for name in names})


def scans(patients):
    names = {f"1.{p}/p1.{p}_{n}.png": f"1.{p}" for p in range(patients) for n in range(3)}
    write_images(names)
    write(".", {"t.csv": "file_name,patient\n" + "".join(f"{name},{p}\n" for name, p in names.items())})


def splits_by_patient():
    return {(line["key"].partition("/")[0], line["split"]) for line in records("out")}


@pytest.mark.parametrize("by", ["folder", r"pattern=/p([\d.]+)_", "column=patient", "{column: Patient}"])
def test_a_group_stays_together_and_where_it_was(by):
    scans(20)
    cli(*SPLIT, "--table", "t.csv", "--split-by", by)
    before = splits_by_patient()
    scans(30)
    cli(*SPLIT, "--table", "t.csv", "--split-by", by)
    assert len(before) == 20 and len(splits_by_patient()) == 30 and before < splits_by_patient()


def test_a_group_has_one_spelling():
    write_images(f"{n}-{form}.png" for n in range(20) for form in range(3))
    rows = (f"{n}-{form},{cell}" for n in range(20) for form, cell in enumerate((n, f"{n}.0", f" {n} ")))
    write(".", {"t.csv": "\n".join(["file_name,patient", *rows])})
    cli(*SPLIT, "--table", "t.csv", "--split-by", "column=patient")
    assert len({(line["key"].partition("-")[0], line["split"]) for line in records("out")}) == 20


def test_an_earlier_runs_column_can_split():
    scans(20)
    cli("apply", "in", "-o", "first", "--table", "t.csv")
    cli("apply", "first", *SPLIT[2:], "--split-by", "column=patient")
    assert len(splits_by_patient()) == 20


def test_an_image_of_no_group_fails_and_one_group_is_explained():
    scans(20)
    write_images(["stray.png"])
    assert "in/stray.png does not fit" in cli(*SPLIT, "--split-by", "pattern=^(.*)/", status=1).stderr
    assert "finds only 1 group" in cli(*SPLIT, "--split-by", "pattern=(png)", "--overwrite", status=2).stderr
    assert (
        "has no column `ward`"
        in cli(*SPLIT, "--table", "t.csv", "--split-by", "column=ward", "--overwrite", status=2).stderr
    )
    assert "needs a class" in cli(*SPLIT, "--stratify", "--overwrite", status=2).stderr


@settings(max_examples=60)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(0, 99))
def test_each_class_is_within_one_image_of_its_shares(sizes, seed):
    shares = (("test", 0.1), ("train", 0.7), ("val", 0.2))
    groups = {f"{c} {n}": ((c, 1),) for c, size in enumerate(sizes) for n in range(size)}
    counts = Counter((groups[name][0][0], split) for name, split in stratified(groups, shares, seed).items())
    assert all(abs(counts[c, s] - share * size) < 1 for c, size in enumerate(sizes) for s, share in shares)


@settings(max_examples=60)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(0, 99))
def test_whole_groups_come_as_near_as_any_choice_of_them(sizes, seed):
    dealt = stratified(
        {str(n): ((0, size),) for n, size in enumerate(sizes)}, (("a", 0.75), ("b", 0.25)), seed
    )
    best = min(abs(np.dot(sizes, choice) - sum(sizes) / 4) for choice in product((0, 1), repeat=len(sizes)))
    assert abs(sum(sizes[int(n)] for n in dealt if dealt[n] == "b") - sum(sizes) / 4) <= best + 1


def test_a_zip_with_a_csv_gives_stratified_shards_of_the_original_bytes():
    labels = {f"{n:02}": "rare" if n % 4 == 0 else "common" for n in range(40)}
    photos = {key: encoded(scenery(int(key))) for key in labels}
    table = "id,breed\n" + "".join(f"{key},{label}\n" for key, label in labels.items())
    pack("a.zip", {f"train/{key}.jpg": data for key, data in photos.items()} | {"labels.csv": table})
    flags = (
        "--table",
        "a.zip/labels.csv",
        "--image-column",
        "id",
        "--class-column",
        "breed",
        "--encode",
        "keep",
    )
    cli("apply", "a.zip/train", *SPLIT[2:], *flags, "--stratify", "--format", "webdataset", "--strict")
    stored = {name: data for name, data in members("out").items() if name.endswith(".jpg")}
    assert {Path(name).stem: data for name, data in stored.items()} == photos
    counts = Counter((Path(name).parent.name, labels[Path(name).stem]) for name in stored)
    assert counts == {
        ("train", "common"): 18,
        ("val", "common"): 12,
        ("train", "rare"): 6,
        ("val", "rare"): 4,
    }


def test_no_source_pixel_lies_in_two_splits_by_region():
    image = save("in/a.png", noise(200, 260) | 1)
    steps = [{"flip": {"axis": "horizontal"}}, {"tile": {"size": 16, "overlap": 4}}]
    output = {"path": "out", "split": "train=0.6,val=0.4", "split_by": {"region": 64}, "shard_size": 50}
    Path("p.yaml").write_text(json.dumps({"input": "in", "steps": steps, "output": output}))
    planned, made = report("plan", "p.yaml"), report("run", "p.yaml")
    assert (planned["splits"], planned["dropped"]) == (made["splits"], made["dropped"])
    assert set(dropped("out").values()) == {"split_by"}
    seen = defaultdict(lambda: np.zeros((200, 260), bool))
    for line in records("out"):
        y, x = (int(part[1:]) for part in line["key"].split("_")[1:])
        seen[line["split"]][y : y + 16, x : x + 16] = True
        assert line["slots"]["image"]["file"].startswith(line["split"])
    assert len(seen) == 2 and not (seen["train"] & seen["val"]).any()
    for name, flags, shown in (
        ("all", [], seen["train"] | seen["val"]),
        ("val", ["--split", "val"], seen["val"]),
    ):
        cli("untile", "out", "-o", name, *flags)
        assert np.array_equal(load(f"{name}/images/a.png"), image[:, ::-1] * shown[..., None])
    whole = tree("out")
    next(Path("out/val/images").iterdir()).unlink()
    assert report("run", "p.yaml")["shards_written"] == 1 and tree("out") == whole
    cli("preview", "p.yaml")
