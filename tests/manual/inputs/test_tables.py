import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.jobs import cli, manifest, noise, records, report, warnings_of, write_tar
from tests.support.photo_sets import CAPTIONS, encoded, members, write

PNG = encoded(noise(8, 8), "PNG")
CLEAN = "file_name,label,text,age\na.png,dog,A dog,007\nb.png,cat,A cat,3\n"
APPLY = "apply", "in", "-o", "out"


@pytest.fixture(autouse=True)
def _images(_in_tmp_path):
    write("in", dict.fromkeys(("a.png", "b.png", "unlisted.png"), PNG))


def described(output="out"):
    classes = manifest(output)["classes"]
    return [(r["key"], classes[r["class"]], r["caption"], r["columns"]) for r in records(output)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Pets, 2024\n\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("file_name,label", "File Name,LABEL"),
        CLEAN.replace(".png", ""),
        CLEAN.replace("a.png", "C:\\data\\in\\a.png").replace("b.png", "./b.png"),
        CLEAN.replace("dog,A", "dog ,A"),
        CLEAN + CLEAN,
    ],
)
def test_a_table_as_people_save_it(text):
    write(".", {"t.csv": text})
    made = report(*APPLY, "--table", "t.csv", "--strict")
    assert described() == [("a", "dog", "A dog", {"age": "007"}), ("b", "cat", "A cat", {"age": "3"})]
    assert made["ignored"]["images that the table does not list"] == 1


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", "id,breed\na,dog\n", "has no column `file_name`, but id, breed"),
        (
            "t.csv",
            CLEAN.replace("A dog", "A dog, big"),
            "t.csv:2: the header has 4 columns and this row has 5",
        ),
        ("t.csv", CLEAN.replace("A dog", '"A dog'), "t.csv:2: unexpected end of data; check the quotes"),
        ("t.csv", CLEAN + "a.png,cat,x,1\n", "t.csv:4: a.png has another row, on line 2"),
        ("t.csv", CLEAN + ",cat,x,1\n", "t.csv:4: `file_name` is empty"),
        ("t.csv", CLEAN.replace("age", "label"), "the column `label` comes twice"),
        ("t.csv", CLEAN.replace("dog", "chién").encode("cp1252"), "t.csv:2: this is not UTF-8"),
        ("t.csv", CLEAN.replace(".png", "_x.png"), "lists none of the images"),
        ("t.csv", "file_name\n", "lists no image"),
        ("t.xlsx", b"PK\3\4", "save the sheet as CSV"),
        ("t.jsonl", '{"file_name": "a.png"}\n{"file_name": \n', "t.jsonl:2:"),
        ("t.jsonl", '{"file_name": "a.png", "label": ["x", "y"]}', "an image has one class"),
        ("t.parquet", b"PAR1", "is not Parquet"),
    ],
)
def test_a_bad_table_names_its_cause(name, data, message):
    write(".", {name: data})
    assert message in cli(*APPLY, "--table", name, status=2).stderr


def test_a_listed_image_that_is_missing_is_a_bad_input():
    write(".", {"t.csv": CLEAN + "gone.png,cat,x,1\n"})
    assert "t.csv:4: gone.png is not in in" in cli(*APPLY, "--table", "t.csv", status=1).stderr
    made = report(*APPLY, "--table", "t.csv", "--on-error", "skip")
    assert (made["samples"], [failure["source"] for failure in made["failed"]]) == (2, ["gone.png"])
    assert "gone.png is not in" in cli("inspect", "in", "--table", "t.csv", status=1).stderr


def test_a_listed_image_that_is_missing_and_skipped_raises_no_false_warning():
    write(".", {"t.csv": CLEAN + "gone.png,cat,x,1\nunlisted.png,cat,x,1\n"})
    made = report(*APPLY, "--table", "t.csv", "--on-error", "skip", "--strict")
    assert (made["samples"], made["warnings"]) == (3, [])


def test_columns_by_name_and_the_nearest_for_a_wrong_one():
    write("in", {"b.png": encoded(noise(8, 8, seed=1), "PNG")})
    write(".", {"t.csv": "id,breed,says,fold\na,dog,x,Train\nb,dog,y,validation\n"})
    flags = "--table", "t.csv", "--image-column", "id", "--caption-column", "says", "--split-column", "fold"
    assert "did you mean `breed`" in cli(*APPLY, *flags, "--class-column", "bred", status=2).stderr
    cli(*APPLY, *flags, "--class-column", "breed", "--split", "given", "--strict")
    assert [(r["split"], r["class"], r["caption"]) for r in records("out")] == [
        ("train", 0, "x"),
        ("val", 0, "y"),
    ]
    assert "class: breed" in cli(*APPLY, *flags, "--class-column", "breed", "--print-pipeline").stdout


@pytest.mark.parametrize(
    ("cells", "flags", "names", "ids"),
    [
        (("100000", "2"), (), ["2", "100000"], [1, 0]),
        (("1.0", "0.0"), (), ["0", "1"], [1, 0]),
        (("cat", "dog"), ("--classes", "fox,dog,cat"), ["fox", "dog", "cat"], [2, 1]),
        (("1", "0"), ("--classes", "sick,well"), ["sick", "well"], [1, 0]),
    ],
)
def test_class_ids(cells, flags, names, ids):
    write(".", {"t.csv": "file_name,label\na,{}\nb,{}\n".format(*cells)})
    cli(*APPLY, "--table", "t.csv", *flags)
    assert (manifest("out")["classes"], [line["class"] for line in records("out")]) == (names, ids)


def test_gaps_in_captions_are_warned_of():
    write(".", {"t.csv": "file_name,label,text\na,dog,\nb,cat,B\n"})
    assert warnings_of(*APPLY, "--table", "t.csv") == {"images_without_caption": ["in/a.png"]}


def test_the_masks_of_unlisted_images_are_no_strays():
    write(".", {"in/metadata.csv": CLEAN} | {f"masks/{n}.png": PNG for n in ("a", "b", "unlisted")})
    assert warnings_of(*APPLY, "--table", "in/metadata.csv", "--masks", "masks") == {}


def test_classes_from_a_pattern():
    write("nets", {"n02_1.png": PNG, "n01_7.png": PNG, "other.png": PNG})
    made = report("apply", "nets", "-o", "out", "--classes", r"pattern=^(n\d{1,3})_", "--on-error", "skip")
    assert made["classes"] == {"n01": 1, "n02": 1} and "other.png does not fit" in made["failed"][0]["error"]
    assert "in brackets" in cli(*APPLY, "--classes", "{pattern: cat}", status=2).stderr


def captioned(source):
    """Writes an image for each of `CAPTIONS`, and returns the flags that read the captions."""
    rows = [{"file_name": f"sub/{n}.png", "text": text} for n, text in enumerate(CAPTIONS)]
    write("set", {row["file_name"]: PNG for row in rows})
    if source == "sidecars":
        write("set", {f"sub/{n}.txt": text for n, text in enumerate(CAPTIONS)})
        return ["--captions"]
    if source == "t.csv":
        writer = csv.DictWriter(text := io.StringIO(), ["file_name", "text"])
        writer.writeheader()
        writer.writerows(rows)
        write(".", {source: text.getvalue()})
    elif source == "t.jsonl":
        write(".", {source: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)})
    else:
        pq.write_table(pa.Table.from_pylist(rows), source)
    return ["--table", source]


@pytest.mark.parametrize("source", ["sidecars", "t.csv", "t.jsonl", "t.parquet"])
def test_captions_lie_beside_their_images_unchanged(source):
    cli("apply", "set", "-o", "out", "--strict", *captioned(source))
    assert [Path(f"out/images/sub/{n}.txt").read_bytes().decode() for n in range(len(CAPTIONS))] == CAPTIONS


@pytest.mark.parametrize(
    ("format", "column"), [("files", "text"), ("parquet", "text"), ("webdataset", "txt")]
)
def test_datasets_reads_captions_exactly(format, column, load_dataset):
    cli("apply", "set", "-o", "out", "--format", format, *captioned("t.jsonl"))
    rows = load_dataset("out")["train"]
    assert list(rows[column]) == CAPTIONS
    assert np.array_equal(rows[0]["png" if format == "webdataset" else "image"], noise(8, 8))


def test_webdataset_reads_captions_exactly():
    import webdataset

    cli("apply", "set", "-o", "out", "--format", "webdataset", *captioned("sidecars"))
    samples = webdataset.WebDataset("out/shard-000000.tar", shardshuffle=False).decode()
    assert [sample["txt"] for sample in samples] == CAPTIONS


@pytest.mark.parametrize("format", ["files", "webdataset", "parquet", "tfrecord", "npy"])
def test_captions_and_columns_pass_through_every_format(format):
    write(".", {"t.csv": CLEAN})
    cli("tile", "in", "-o", "tiles", "--table", "t.csv", "--format", format, "--size", 4)
    cli("untile", "tiles", "-o", "out")
    assert described() == [("a", "dog", "A dog", {"age": "007"}), ("b", "cat", "A cat", {"age": "3"})]
    if format == "npy":
        rows = map(json.loads, Path("tiles/shard-000000.jsonl").read_text().splitlines())
        assert {"key": "a_y00000_x00000", "text": "A dog", "age": "007"} in rows
    if format == "tfrecord":
        assert b"image/caption" in Path("tiles/shard-000000.tfrecord").read_bytes()


@pytest.mark.parametrize("format", ["files", "parquet"])
def test_other_columns_reach_datasets_with_their_types(format, load_dataset):
    rows = [
        {"file_name": "a.png", "n": 1, "x": 1, "tags": ["p"], "key": "k", "old_file_name": "z.png"},
        {"file_name": "b.png", "n": None, "x": 2.5, "tags": "q", "key": "l", "old_file_name": "y.png"},
    ]
    write(".", {"t.jsonl": "\n".join(map(json.dumps, rows))})
    cli(*APPLY, "--table", "t.jsonl", "--format", format)
    loaded = load_dataset("out")["train"].select_columns(["n", "x", "tags", "key_", "old_file_name_"])
    assert [list(row.values()) for row in loaded] == [
        [1, 1, '["p"]', "k", "z.png"],
        [None, 2.5, '"q"', "l", "y.png"],
    ]


@pytest.mark.parametrize("source", ["sidecars", "t.csv"])
def test_editing_a_caption_redoes_its_shard(source):
    command = "apply", "set", "-o", "out", "--format", "webdataset", "--shard-size", 2, *captioned(source)
    cli(*command)
    edited = Path("set/sub/5.txt" if source == "sidecars" else source)
    edited.write_bytes(edited.read_bytes().replace(b"007", b"Bond"))
    assert report(*command)["shards_written"] == 1 and members("out")["sub/5.txt"] == b"Bond"


@pytest.mark.parametrize("images", ["in", "in/*.png", "in/a.png"])
def test_sidecars_are_found_beside_a_glob_or_one_file(images):
    write("in", {"a.png.caption": "\ufeffA", "b.caption": "B", "unlisted.caption": "C"})
    cli("apply", images, "-o", "out", "--caption-extension", "caption", "--strict")
    assert Path("out/images/a.txt").read_bytes() == b"A"


def test_bad_sidecars():
    assert "has a .txt file" in cli(*APPLY, "--captions", status=2).stderr
    write("in", {"a.txt": "é".encode("cp1252"), "b.txt": "x" * (2**20 + 1)})
    made = report(*APPLY, "--captions", "--on-error", "skip")
    first, second = (failure["error"] for failure in made["failed"])
    assert "in/a.txt is not UTF-8" in first and "in/b.txt is longer" in second


def test_a_tars_txt_members_become_captions():
    write_tar("tars/0.tar", {"a.png": PNG, "a.txt": b"A"})
    cli("apply", "tars", "-o", "out", "--captions", "--strict")
    assert Path("out/images/a.txt").read_text() == "A" and not Path("out/extras").exists()


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_wide_table_is_read_as_the_csv_module_reads_it(delimiter):
    names = [*(f"feature_{number}" for number in range(15_000)), "file_name"]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerows([names, [*range(15_000), "a.png"], [*range(15_000, 30_000), "b.png"]])
    write(".", {"t.csv": text.getvalue()})
    cli(*APPLY, "--table", "t.csv", "--format", "webdataset")
    expected = list(csv.DictReader(io.StringIO(text.getvalue()), delimiter=delimiter))
    assert [line["columns"] | {"file_name": f"{line['key']}.png"} for line in records("out")] == expected


def test_a_column_that_comes_twice_at_the_end_of_a_wide_table_is_named():
    names = ["file_name", *(f"feature_{number}" for number in range(15_000)), "feature_14000"]
    write(".", {"t.csv": ",".join(names) + "\na.png\n"})
    assert (
        "t.csv:1: the column `feature_14000` comes twice" in cli(*APPLY, "--table", "t.csv", status=2).stderr
    )
