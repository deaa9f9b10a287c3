import errno
import json

import pytest

from tests.support.jobs import cli, photos, report, tree


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


def delete(path):
    path.unlink()


@pytest.fixture
def tile(tmp_path):
    photos(tmp_path / "images", 3, (16, 32))
    arguments = ["tile", tmp_path / "images", "-o", tmp_path / "out", "--size=16", "--shard-size=2"]
    return lambda *more, **how: report(*arguments, *more, **how)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, delete])
@pytest.mark.parametrize(
    ("format", "name", "shards"),
    [
        ("files", "images/01_y00000_x00016.png", 1),
        ("files", "manifest/000001.jsonl", 1),
        ("files", ".huggingface.yaml", 0),
        ("webdataset", "shard-000001.tar", 1),
        ("npy", "shard-000001.npy", 1),
        ("parquet", "shard-000001.parquet", 1),
        ("tfrecord", "shard-000001.tfrecord", 1),
    ],
)
def test_damage_is_named_and_after_repair_only_its_shard_is_redone(
    tmp_path, tile, format, name, shards, damage
):
    output = tmp_path / "out"
    tile("--format", format)
    whole = tree(output)
    assert report("verify", output)["ok"]
    damage(output / name)
    damaged = tree(output)
    assert [problem["file"] for problem in report("verify", output, status=1)["problems"]] == [name]
    assert tree(output) == damaged
    assert name in cli("verify", output, "--repair", status=1).stderr
    assert not (output / "manifest.json").exists()
    assert tile("--format", format)["shards_written"] == shards
    assert tree(output) == whole


@pytest.mark.parametrize("damage", [cut_short, delete])
def test_a_lost_manifest_is_reported_and_made_again(tmp_path, tile, damage):
    tile()
    whole = tree(tmp_path / "out")
    damage(tmp_path / "out/manifest.json")
    assert "manifest.json" in cli("verify", tmp_path / "out", status=1).stderr
    assert tile()["shards_written"] == 0
    assert tree(tmp_path / "out") == whole


def test_repair_leaves_a_sound_output_alone_wherever_it_was_moved(tmp_path, tile):
    tile()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    whole = tree(moved)
    assert "all as written" in cli("verify", moved, "--repair").stderr
    assert tree(moved) == whole


@pytest.mark.parametrize("format", ["webdataset", "npy", "parquet", "tfrecord"])
def test_untile_refuses_a_damaged_shard(tmp_path, tile, format):
    tile("--format", format)
    (shard,) = (tmp_path / "out").glob("shard-000001.*")
    data = shard.read_bytes()
    shard.write_bytes(data[:200] + bytes(len(data) - 200))
    assert shard.name in cli("untile", tmp_path / "out", "-o", tmp_path / "back", status=1).stderr


def test_a_folder_that_is_no_output_is_wrong_usage(tmp_path):
    assert "is not a cropctl output" in cli("verify", tmp_path, status=2).stderr


@pytest.mark.parametrize("name", ["manifest.json", "manifest/pipeline.json", "manifest/000000.jsonl"])
def test_a_later_format_version_is_a_clear_error_and_changes_nothing(tmp_path, tile, name):
    tile()
    output = tmp_path / "out"
    record, end = json.JSONDecoder().raw_decode(text := (output / name).read_text())
    (output / name).write_text(json.dumps(record | {"format_version": 99}) + text[end:])
    before = tree(output)
    again = ["tile", tmp_path / "images", "-o", output, "--size=16", "--shard-size=2", "--overwrite"]
    readers = [["verify", output, "--repair"], ["untile", output, "-o", tmp_path / "back"]]
    for command in [again] if name == "manifest/pipeline.json" else [again, *readers]:
        assert "format version 99" in cli(*command, status=1).stderr
    assert tree(output) == before


def test_a_damaged_receipt_takes_its_files_with_it(tmp_path, tile):
    tile()
    with (tmp_path / "out/manifest/000000.jsonl").open("a") as receipt:
        receipt.write("x")
    cli("verify", "out", "--repair", status=1)
    (tmp_path / "images/00.png").unlink()
    assert tile()["samples"] == len(list((tmp_path / "out/images").iterdir())) == 4


def test_after_repair_the_name_of_a_missing_file_is_free_for_the_user(tmp_path, tile):
    tile()
    (mine := tmp_path / "out/images/00_y00000_x00000.png").unlink()
    cli("verify", "out", "--repair", status=1)
    mine.write_text("mine")
    (tmp_path / "images/00.png").unlink()
    tile()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("manifest/000000.jsonl", '"samples":[[0,2]]', '"samples":[[0,1]]'),
        ("manifest/000000.jsonl", '"number"', '"numbre"'),
        ("manifest.json", '"samples": 6', '"samples": 7'),
        ("manifest.json", '"failed"', '"flailed"'),
        ("manifest/pipeline.json", "16", "17"),
    ],
)
def test_an_edited_record_is_damage_that_a_rerun_mends(tmp_path, tile, name, old, new):
    tile()
    whole, path = tree("out"), tmp_path / "out" / name
    path.write_text(path.read_text().replace(old, new))
    assert name in cli("verify", "out", status=1).stderr
    cli("verify", "out", "--repair", status=1)
    tile()
    assert tree("out") == whole


def test_a_copy_of_a_receipt_counts_for_nothing(tmp_path, tile):
    tile()
    whole = tree("out")
    (tmp_path / "out/manifest/000009.jsonl").write_bytes(whole["manifest/000000.jsonl"])
    (tmp_path / "out/manifest.json").unlink()
    tile()
    assert tree("out") == whole


def test_a_limit_of_the_machine_is_not_taken_for_damage(tmp_path, tile, monkeypatch):
    def refuse(folder, name):
        raise OSError(errno.EMFILE, "Too many open files")

    tile()
    before = tree(tmp_path / "out")
    monkeypatch.setattr("cropctl.dataset.ownership.fingerprint", refuse)
    assert "ulimit -n" in cli("verify", tmp_path / "out", "--repair", status=1).stderr
    assert tree(tmp_path / "out") == before
