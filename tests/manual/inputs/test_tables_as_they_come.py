"""Several tables, several captions, JSON arrays, and what img2dataset writes."""

import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cropctl
from tests.support.jobs import cli, noise, photos, records, report, save
from tests.support.photo_sets import CAPTIONS, encoded, write

APPLY = ["apply", "in", "-o", "out"]


@pytest.mark.parametrize("flags", [["--table", "train.csv", "--table", "val.csv"], ["--table", "*.csv"]])
@pytest.mark.parametrize("folders", [False, True])
def test_a_table_for_each_split(flags, folders):
    names = ["train/1", "val/1"] if folders else ["1", "2"]
    for n, name in enumerate(names):
        save(f"in/{name}.png", noise(8, 8, seed=n))
    write(".", {"train.csv": "file_name,label\n1,cat\n", "val.csv": f"file_name,label\n{names[1][-1]},dog\n"})
    cli(*APPLY, *flags)
    assert {line["source"]: (line["split"], line["class"]) for line in records("out")} == {
        f"{names[0]}.png": ("train", 0),
        f"{names[1]}.png": ("val", 1),
    }
    write(".", {"val.csv": f"file_name,label\n{names[1][-1]},cat\n"})
    assert report(*APPLY, *flags)["classes"] == {"cat": 2}


def test_an_image_in_two_tables_is_an_error():
    photos(Path("in"), 1)
    write(".", dict.fromkeys(["train.csv", "val.csv"], "file_name\n00.png\n"))
    assert (
        "val.csv:2: 00.png has another row, in train.csv:2"
        in cli(*APPLY, "--table", "*.csv", status=2).stderr
    )


def test_a_json_array():
    photos(Path("in"), 2)
    rows = [{"file_name": "00.png", "text": CAPTIONS[1]}, {"file_name": "01.png", "text": CAPTIONS[2]}]
    write(".", {"t.json": json.dumps(rows, indent=2)})
    cli(*APPLY, "--table", "t.json")
    assert [line["caption"] for line in records("out")] == CAPTIONS[1:3]
    write(".", {"t.json": json.dumps([*rows, 7])})
    assert "t.json: item 3: `7` is not a JSON object" in cli(*APPLY, "--table", "t.json", status=2).stderr


@pytest.mark.parametrize("format", ["files", "webdataset", "parquet", "tfrecord", "npy"])
def test_several_captions_reach_every_output(format, load_dataset):
    photos(Path("in"), 2)
    expected = [CAPTIONS[:5], CAPTIONS[5:6]]
    rows = [{"file_name": f"0{n}.png", "text": text} for n in range(2) for text in expected[n]]
    write("in", {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    cli(*APPLY, "--format", format)
    cli("apply", "out", "-o", "again")
    for output in ("out", "again"):
        dataset = cropctl.Dataset(output)
        assert [(sample.caption, sample.captions) for sample in dataset] == [(c[0], c) for c in expected]
    if format in ("files", "parquet"):
        assert list(load_dataset("out")["train"]["captions"]) == expected
    elif format == "webdataset":
        with tarfile.open("out/shard-000000.tar") as tar:
            assert json.load(tar.extractfile("00.json"))["captions"] == expected[0]
    elif format == "npy":
        lines = Path("out/shard-000000.jsonl").read_text().splitlines()
        assert [json.loads(line)["captions"] for line in lines] == expected
    else:
        assert Path("out/shard-000000.tfrecord").read_bytes().count(b"image/captions") == 2


def test_img2datasets_parquet():
    rows = [
        {"key": "0", "caption": "a cat", "status": "success", "jpg": encoded(noise(8, 8))},
        {"key": "1", "caption": "gone", "status": "failed_to_download", "jpg": None},
    ]
    Path("in").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), "in/00000.parquet")
    result = report(*APPLY)
    assert (result["samples"], result["left_out"]) == (1, {"Parquet rows without an image": 1})
    assert records("out")[0]["caption"] == "a cat"


def test_failed_rows_of_a_table_are_counted():
    photos(Path("in"), 1)
    write(".", {"t.csv": "key,status\n00,success\n01,failed_to_download\n"})
    assert report(*APPLY, "--table", "t.csv", "--image-column", "key")["left_out"] == {
        "rows of failed downloads": 1
    }


def test_sidecars_are_rows():
    photos(Path("in"), 3)
    write(
        "in",
        {"00.json": '{"caption": "a cat", "url": "u"}', "01.png.json": '{"url": "v"}', "stats.json": "[]"},
    )
    cli(*APPLY)
    assert [(line.get("caption"), line.get("columns")) for line in records("out")] == [
        ("a cat", {"url": "u"}),
        (None, {"url": "v"}),
        (None, None),
    ]
    write("in", {"02.json": "{"})
    (failure,) = report(*APPLY, status=1)["failed"]
    assert failure["error"].startswith("in/02.json is not a JSON object")
