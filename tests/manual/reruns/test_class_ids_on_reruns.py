"""A rerun moves no class's id unless it is told to."""

import json
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cropctl.dataset.receipts import document_of
from tests.support.jobs import cli, manifest, noise, records, report, save, tree
from tests.support.label_sets import SIZE, pipeline, put, voc

APPLY = ("apply", "d", "-o", "out", "--classes", "folders", "--shard-size", 1)


def add(*classes):
    for name in classes:
        save(f"d/{name}/1.png", noise(4, 4, seed=ord(name[0])))


def ids():
    return {line["key"][:-2]: line["class"] for line in records("out")}


def flags_in(error):
    return shlex.split(error[error.index("--set ") :])


@pytest.mark.parametrize("new", ["ant", "bee's, wild"])
def test_a_class_that_sorts_first_stops_and_the_offered_list_keeps_the_ids(new):
    add("cat", "dog")
    cli(*APPLY)
    before = tree("out")
    add(new)
    error = cli(*APPLY, status=2).stderr
    assert "`cat` has the id 0, and would get 1" in error and tree("out") == before
    result = report(*APPLY, *flags_in(error))
    assert ids() == {"cat": 0, "dog": 1, new: 2}
    assert (result["shards_written"], result["shards_removed"]) == (1, 0)
    assert report(*APPLY, *flags_in(error))["up_to_date"]


def test_overwrite_numbers_the_classes_afresh():
    add("cat", "dog")
    cli(*APPLY)
    add("ant")
    cli(*APPLY, "--overwrite")
    assert ids() == {"ant": 0, "cat": 1, "dog": 2}


def test_the_ids_are_remembered_through_a_failed_run():
    add("cat", "dog")
    put(Path(), {"d/cat/bad.png": "no image"})
    cli(*APPLY, status=1)
    add("ant")
    assert "would move the classes" in cli(*APPLY, status=2).stderr


def test_plan_foresees_the_stop():
    add("cat", "dog")
    file = pipeline(Path(), {"images": "d", "classes": "folders"})
    cli("run", file)
    add("ant")
    assert "would move the classes" in cli("plan", file).output


@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "tfrecord"])
def test_a_class_that_comes_last_redoes_no_shard(format):
    add("cat", "dog")
    cli(*APPLY, "--format", format)
    add("emu")
    result = report(*APPLY, "--format", format)
    assert (result["shards_written"], result["shards_removed"]) == (1, 0)
    assert (manifest("out")["classes"], ids()) == (["cat", "dog", "emu"], {"cat": 0, "dog": 1, "emu": 2})


def test_every_parquet_file_names_a_new_class():
    add("cat", "dog")
    cli(*APPLY, "--format", "parquet")
    add("emu")
    cli(*APPLY, "--format", "parquet")
    schemas = [pq.read_schema(path) for path in Path("out").glob("*.parquet")]
    assert [b"emu" in schema.metadata[b"huggingface"] for schema in schemas] == [True] * 3


def test_a_class_that_is_renamed_in_a_table_is_renamed_in_the_shards():
    add("cat", "dog")
    flags = ("apply", "d", "-o", "out", "--table", "t.csv", "--format", "tfrecord")
    for name in ("kitten", "lynx"):
        put(Path(), {"t.csv": f"file_name,label\ncat/1.png,{name}\ndog/1.png,puppy\n"})
        cli(*flags)
    (shard,) = Path("out").glob("*.tfrecord")
    assert b"lynx" in shard.read_bytes() and b"kitten" not in shard.read_bytes()


def test_a_longer_list_is_applied_though_no_input_has_changed():
    add("cat", "dog")
    cli(*APPLY)
    cli(*APPLY, "--set", "input.classes=[cat, dog, ant]")
    assert manifest("out")["classes"] == ["cat", "dog", "ant"]
    assert "another pipeline" in cli(*APPLY, "--set", "input.classes=[dog, cat]", status=2).stderr


def test_labels_that_only_name_their_classes_keep_their_ids_too():
    command = ("apply", "d", "-o", "out", "--labels", "l", "--labels-to", "yolo")
    save("d/a.png", noise(*SIZE))
    put(Path(), {"l/a.xml": voc(("cat", 10, 10, 20, 20))})
    cli(*command)
    shutil.copy("d/a.png", "d/b.png")
    put(Path(), {"l/b.xml": voc(("ant", 10, 10, 20, 20))})
    cli(*command, *flags_in(cli(*command, status=2).stderr))
    assert [Path(f"out/labels/{stem}.txt").read_text()[0] for stem in "ab"] == ["0", "1"]


def test_integer_labels_that_the_last_release_renumbered_are_corrected():
    add("cat", "dog")
    command = ("apply", "d", "-o", "out", "--table", "t.csv")
    put(Path(), {"t.csv": "file_name,label\ncat/1.png,0\ndog/1.png,1\n"})
    cli(*command)
    for path in (Path("out/manifest.json"), Path("out/manifest/pipeline.json")):
        document = json.loads(path.read_text()) | {"format_version": 1, "classes": ["0", "2"]}
        del document["crc32"]
        path.write_bytes(document_of(document))
    put(Path(), {"t.csv": "file_name,label\ncat/1.png,0\ndog/1.png,2\n"})
    cli(*command)
    assert ids() == {"cat": 0, "dog": 2}
