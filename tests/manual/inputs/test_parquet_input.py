import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.jobs import cli, load, manifest, noise, process, records, report
from tests.support.photo_sets import encoded, members, scenery, write

JPEGS = [encoded(scenery(seed)) for seed in range(4)]


def as_the_hub_has_it(path, labels, names=None):
    import datasets

    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["zebra", "ant", "cat"])}
    features |= {"text": datasets.Value("string"), "taken": datasets.Value("date32")}
    rows = {
        "image": [
            {"bytes": data, "path": name} for data, name in zip(JPEGS, names or [None] * 4, strict=True)
        ],
        "label": labels,
        "text": list("wxyz"),
        "taken": [datetime.date(2020, 1, 2)] * 4,
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(path, batch_size=3)


def test_images_classes_captions_and_splits_of_the_hub():
    as_the_hub_has_it(
        "hub/data/train-00000-of-00001.parquet", [1, 0, 1, 0], ["../d.jpg", "c.jpg", "b.jpg", "a"]
    )
    as_the_hub_has_it("hub/data/test-00000-of-00001.parquet", [-1] * 4)
    write("hub", {"README.md": "A card"})
    cli(
        "apply",
        "hub",
        "--duplicates=keep",  # both files hold the same photos
        "-o",
        "out",
        "--split",
        "given",
        "--encode",
        "keep",
        "--format",
        "webdataset",
        "--strict",
    )
    stored = members("out")
    assert manifest("out")["classes"] == ["zebra", "ant", "cat"]
    assert [stored[f"train/{key}.jpg"] for key in "dcba"] == JPEGS
    assert [stored[f"train/d.{member}"] for member in ("cls", "txt")] == [b"1", b"w"]
    assert json.loads(stored["train/d.json"])["columns"] == {"taken": "2020-01-02"}
    assert stored["test/test-00000-of-00001_000003.jpg"] == JPEGS[3]


def test_rows_of_one_name_stay_apart():
    as_the_hub_has_it("a.parquet", [0] * 4, ["0.jpg"] * 4)
    assert (
        report("apply", "a.parquet", "-o", "out")["samples"]
        == len(list(Path("out/images").glob("*.png")))
        == 4
    )


def test_columns_by_name_with_a_mask_and_other_files():
    mask = noise(96, 128, 0) // 128
    row = {
        "img": JPEGS[0],
        "mask": encoded(mask, "PNG"),
        "depth": JPEGS[1],
        "kind": "x",
        "more": [b"1"],
        "bbox": [1],
    }
    pq.write_table(pa.Table.from_pylist([row]), "a.parquet")
    assert "img, depth" in cli("apply", "a.parquet", "-o", "out", status=2).stderr
    flags = "--image-column", "img", "--class-column", "kind", "--step", "crop: {size: 50}"
    cli("apply", "a.parquet", "-o", "out", *flags, "--ignore", "depth,more,bbox")
    assert np.array_equal(load("out/masks/a_000000.png"), mask[:50, :50]) and records("out")[0]["class"] == 0
    cli("apply", "a.parquet", "-o", "whole", "--image-column", "img", "--ignore", "more")
    assert Path("whole/extras/a_000000.depth.jpg").read_bytes() == JPEGS[1]


def test_bad_rows_and_files_are_named():
    cells = [
        {"bytes": JPEGS[0], "path": "a.jpg"},
        {"bytes": None, "path": "b.jpg"},
        {"bytes": JPEGS[1][:900], "path": "c.jpg"},
    ]
    write("in", {"cut.parquet": b"PAR1 and no more"})
    pq.write_table(pa.table({"image": cells}), "in/a.parquet")
    made = report("apply", "in", "-o", "out", "--on-error", "skip")
    errors = "\n".join(failure["error"] for failure in made["failed"])
    assert made["samples"] == 1 and "row 2 of in/a.parquet has no image's bytes" in errors
    assert "c in in/a.parquet is a truncated JPEG" in errors and "in/cut.parquet is not Parquet" in errors


@pytest.mark.parametrize("workers", [1, 2])
def test_shuffled_rows_in_worker_processes(workers):
    files = {f"{n:04}.png": encoded(noise(4, 4, seed=n), "PNG") for n in range(1100)}
    cells = [{"bytes": data, "path": name} for name, data in files.items()]
    pq.write_table(pa.table({"image": cells}), "a.parquet", row_group_size=100)
    process(
        "apply",
        "a.parquet",
        "-o",
        "out",
        "--encode",
        "keep",
        "--shuffle",
        "--shard-size",
        200,
        "--workers",
        workers,
    )
    assert {path.name: path.read_bytes() for path in Path("out/images").iterdir()} == files
