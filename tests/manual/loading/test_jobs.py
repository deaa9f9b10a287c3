"""Whole jobs, from images to a trainer's reader and back."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image

import cropctl
from cropctl.storage import faults
from cropctl.storage.folder import StorageError
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY
from tests.support.shards import FORMATS, SHAPES, decoded, pixels_of, read_tfrecord, tree

KEYS = ["cat/a.v1", "cat/a.v2", "dog/näme", "dog/z"]
TILES = {f"{key}_y00000_x{x:05}": (i, x) for i, key in enumerate(KEYS) for x in (0, 4)}


@pytest.fixture
def data(tmp_path):
    """Images of two tiles each, with masks, pairs, classes, and one object in the right tile."""
    for role in SHAPES:
        for i, key in enumerate(KEYS):
            (path := tmp_path / f"data/{role}s/{key}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels_of(i, role).squeeze()).save(path)
    coco = {
        "categories": [{"id": 3, "name": "ear"}, {"id": 9, "name": "tail"}],
        "images": [
            {"id": i, "file_name": f"{key}.png", "width": 8, "height": 6} for i, key in enumerate(KEYS)
        ],
        "annotations": [{"id": i, "image_id": i, "category_id": 9, "bbox": [5, 0, 2, 3]} for i in range(4)],
    }
    (tmp_path / "data/coco.json").write_text(json.dumps(coco))
    return tmp_path / "data"


def job(data, out, format, **output):
    paths = {f"{role}s": f"{data}/{role}s" for role in SHAPES}
    return {
        "input": paths | {"labels": f"{data}/coco.json", "classes": "folders"},
        "steps": [{"tile": {"size": [6, 4]}}],
        "output": {"path": str(out), "format": format, "shard_size": 4, **output},
    }


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "cropctl", *map(str, arguments)], capture_output=True, text=True
    )


def data_files(files):
    """Receipts hold the inputs' places and versions, which differ from one store to another."""
    return {name: content for name, content in files.items() if not name.startswith("manifest")}


def assert_tiles(rows):
    """Each row is a key, a class and the three pictures."""
    assert sorted(key for key, *_ in rows) == sorted(TILES)
    for key, label, *pictures in rows:
        i, x = TILES[key]
        assert label == i // 2
        for role, picture in zip(SHAPES, pictures, strict=True):
            scale = 2 if role == "pair" else 1
            assert np.array_equal(decoded(picture), pixels_of(i, role)[:, x * scale : (x + 4) * scale])


@pytest.mark.slow
def test_datasets_reads_parquet(data, tmp_path, load_dataset):
    report = cropctl.run(job(data, tmp_path / "out", "parquet", split={"train": 0.5, "val": 0.5}))
    dataset = load_dataset(tmp_path / "out")
    assert dataset.num_rows == report.splits
    assert dataset["val"].features["label"].names == ["cat", "dog"]
    rows = [row for split in dataset.values() for row in split]
    assert_tiles([[row[column] for column in ("key", "label", *SHAPES)] for row in rows])
    for row in rows:
        expected = ([1], [[1, 0, 2, 3]]) if TILES[row["key"]][1] else ([], [])
        assert (row["objects"]["category"], row["objects"]["bbox"]) == expected


def test_datasets_reads_files(data, tmp_path, load_dataset):
    cropctl.run(job(data, tmp_path / "out", "files"))
    top = tmp_path / "out/images"
    assert_tiles(
        [
            [
                Path(row["image"].filename).relative_to(top).with_suffix("").as_posix(),
                *map(row.get, ("label", *SHAPES)),
            ]
            for row in load_dataset(tmp_path / "out", split="train")
        ]
    )
    coco = json.loads((tmp_path / "out/annotations.json").read_text())
    assert sorted(image["file_name"] for image in coco["images"]) == sorted(f"{key}.png" for key in TILES)
    assert [found["bbox"] for found in coco["annotations"]] == [[1, 0, 2, 3]] * 4


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_webdataset_and_datasets_read_tars(data, tmp_path, load_dataset):
    cropctl.run(job(data, tmp_path / "out", "webdataset"))
    tars = webdataset.WebDataset([f"file:{path}" for path in tmp_path.glob("out/*.tar")], shardshuffle=False)
    for rows in (tars.decode(), load_dataset(tmp_path / "out", split="train")):
        assert_tiles(
            [[row["json"]["key"], *map(row.get, ("cls", "png", "mask.png", "pair.png"))] for row in rows]
        )


def test_tfrecord_examples(data, tmp_path):
    cropctl.run(job(data, tmp_path / "out", "tfrecord"))
    rows = [row for path in (tmp_path / "out").glob("*.tfrecord") for row in read_tfrecord(path.read_bytes())]
    keys = ["class/label", "encoded", "segmentation/class/encoded", "pair/encoded"]
    assert_tiles(
        [[row["image/source_id"][0].decode(), *(row[f"image/{k}"][0] for k in keys)] for row in rows]
    )
    assert sorted(row["image/object/bbox/xmax"] for row in rows) == [[]] * 4 + [[0.75]] * 4


@pytest.mark.parametrize("format", FORMATS)
def test_shuffled_shards_are_untiled_and_repacked(format, data, tmp_path):
    shards = str(tmp_path / "shards")
    cropctl.run(job(data, shards, format, shuffle=True))
    cropctl.run({"input": shards, "steps": [{"untile": {}}], "output": str(tmp_path / "whole")})
    for role in SHAPES:
        for i, key in enumerate(KEYS):
            assert np.array_equal(
                decoded((tmp_path / f"whole/{role}s/{key}.png").read_bytes()), pixels_of(i, role)
            )
    cropctl.run({"input": shards, "output": {"path": str(tmp_path / "repacked"), "format": "tfrecord"}})
    cropctl.run(job(data, tmp_path / "direct", "tfrecord", shard_size=8))

    def examples(name):
        rows = read_tfrecord((tmp_path / name / "shard-000000.tfrecord").read_bytes())
        return {row["image/source_id"][0]: row | {"cropctl/record": None} for row in rows}

    assert examples("repacked") == examples("direct")


@pytest.mark.parametrize("format", ["parquet", "tfrecord"])
def test_a_damaged_shard_is_found_and_redone(format, data, tmp_path):
    out = tmp_path / "out"
    cropctl.run(job(data, out, format), workers=1)
    clean, shard = tree(out), out / f"shard-000001.{format}"
    assert cropctl.run(job(data, out, format)).shards_written == 0
    shard.write_bytes(shard.read_bytes()[::-1])
    found = command("verify", out, "--repair")
    assert shard.name in found.stderr + found.stdout
    assert cropctl.run(job(data, out, format), workers=3).shards_written == 1
    assert tree(out) == clean


@pytest.mark.parametrize("format", ["files", "webdataset", "parquet", "tfrecord"])
def test_other_members_of_a_tar_are_passed_through(format, data, tmp_path):
    members = {"md": b"a cat", "json": b'{"a": 1}'}
    with webdataset.TarWriter(f"file:{tmp_path}/theirs.tar", encoder=False) as tar:
        tar.write({"__key__": "a", "png": (data / "images/dog/z.png").read_bytes(), **members})
    between = str(tmp_path / "between")
    cropctl.run({"input": str(tmp_path / "theirs.tar"), "output": {"path": between, "format": format}})
    cropctl.run({"input": between, "output": str(tmp_path / "out")})
    assert {Path(name).suffix[1:]: found for name, found in tree(tmp_path / "out/extras").items()} == members


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_bucket_to_bucket_stopped_and_resumed(format, data, tmp_path, s3, monkeypatch):
    monkeypatch.setattr(faults, "WAITS", ())
    cropctl.run(job(data, tmp_path / "out", format))
    source, target = s3.bucket(tree(data)), s3.bucket() + "/a/out"
    s3.fault = lambda method, path: (
        method == "PUT" and path.endswith("000001.jsonl") and (500, "InternalError")
    )
    with pytest.raises(StorageError, match="InternalError"):
        cropctl.run(job(source, target, format), workers=1)
    assert "manifest.json" not in s3.files(target)
    s3.fault = None
    assert cropctl.run(job(source, target, format)).samples == len(TILES)
    written = s3.files(target)
    assert written.keys() == tree(tmp_path / "out").keys()
    assert data_files(written) == data_files(tree(tmp_path / "out"))
    assert not any(
        key.encode() in content for key in (ACCESS_KEY, SECRET_KEY) for content in written.values()
    )
    assert cropctl.run(job(source, target, format)).shards_written == 0


@pytest.mark.slow
def test_an_access_error_is_reported_once(data, tmp_path, s3):
    source = s3.bucket(tree(data / "images"))
    s3.fault = lambda _, path: path.endswith(".png") and (403, "AccessDenied")
    result = command("tile", source, "-o", tmp_path / "out", "--size", 4, "--on-error", "skip")
    assert (result.returncode, result.stderr.count("access is refused")) == (1, 1)
    assert not any(word in result.stderr for word in (ACCESS_KEY, SECRET_KEY, "Traceback"))
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("format", ["parquet", "webdataset"])
def test_datasets_reads_coco(format, corpus, tmp_path, load_dataset):
    images, labels = (
        corpus / "data/coco/images/val2017",
        corpus / "data/coco/annotations/instances_val2017.json",
    )
    output = {"path": str(tmp_path / "out"), "format": format}
    report = cropctl.run({"input": {"images": str(images), "labels": str(labels)}, "output": output})
    dataset, objects = load_dataset(tmp_path / "out", split="train"), 0
    assert len(dataset) == len(list(images.iterdir()))
    for row in dataset:
        record, image = (
            (json.loads(row["record"]), row["image"]) if "record" in row else (row["json"], row["png"])
        )
        assert np.array_equal(decoded(image), decoded((images / f"{record['key']}.jpg").read_bytes()))
        objects += len(record["objects"])
    assert objects == report.objects["written"] > 0
