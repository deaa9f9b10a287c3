"""Splits: by a hash that never changes, by folders, or inherited."""

import pytest

import cropctl
from cropctl.core.seeded import draw
from tests.support.jobs import cli, noise, photos, records, report, save, tree

SHARES = "train=0.5,val=0.5"


def splits_of(output):
    return {(line["source"], line.get("split")) for line in records(output)}


def split(output, shares=SHARES, **keys):
    cropctl.run({"input": "in", "output": {"path": output, "format": "npy", "split": shares}, **keys})
    return splits_of(output)


def test_the_hash_is_pinned():
    # printf 'split\0%s\0%s' SEED NAME | sha256sum
    assert draw("split", 0, "a") == 0x4BADF60530CE1D66
    assert draw("split", 7, "cats/001") == 0xC234E13E100FD967
    assert draw("split", 0, "caf\xe9") == 0xA08D8FE003600AF6


def test_the_splits_of_known_names_are_pinned(tmp_path):
    photos(tmp_path / "in", 12, (2, 2))
    found = sorted(split("out", "train=0.5,val=0.25,test=0.25"))
    assert (
        " ".join(name for _, name in found)
        == "train test train train train test train test train val train test"
    )


def test_tiles_of_one_image_are_in_one_splits_folder(tmp_path):
    photos(tmp_path / "in", 8, (8, 8))
    result = report("tile", "in", "-o", "out", "--size", 6, "--overlap", 4, "--split", SHARES)
    assert len(splits_of("out")) == 8
    for name in ("train", "val"):
        keys = {f"{line['key']}.png" for line in records("out") if line["split"] == name}
        assert set(tree(f"out/{name}/images")) == keys
        assert result["splits"][name] == len(keys)


def test_only_the_seed_and_the_stem_decide(tmp_path):
    photos(tmp_path / "in", 10, (2, 2))
    before = split("before")
    assert split("reordered", "val=0.5,train=0.5") == before != split("reseeded", seed=1)

    photos(tmp_path / "in", 100, (2, 2))
    for source, _ in before:
        save(f"in/{source[:2]}.bmp", noise(2, 2, seed=int(source[:2])))
    after = split("after")
    assert after > before | {(f"{source[:2]}.bmp", name) for source, name in before}
    assert 40 < sum(name == "train" for _, name in after) < 70


def test_folders_name_the_splits(tmp_path):
    photos(tmp_path / "in/train/x", 2)
    save("in/test/00.png", noise(20, 30, seed=2))
    assert split("out", "folders") == {
        ("train/x/00.png", "train"),
        ("train/x/01.png", "train"),
        ("test/00.png", "test"),
    }


@pytest.mark.parametrize(
    ("stray", "message"),
    [("a.png", "in/a.png is in no split's folder"), ("manifest/a.png", "cannot name a split")],
)
def test_an_image_outside_the_split_folders_is_named(stray, message):
    save("in/train/a.png", noise(4, 4))
    save(f"in/{stray}", noise(4, 4, seed=1))
    assert message in cli("tile", "in", "-o", "out", "--size", 4, "--split", "folders", status=1).stderr


def test_later_runs_inherit_each_split_and_source(tmp_path):
    photos(tmp_path / "in", 8, (6, 6))
    expected = split("first")
    cli("tile", "first", "-o", "second", "--size", 4, "--format", "npy", "--seed", 5)
    cli(
        "tile",
        "second",
        "-o",
        "third",
        "--size",
        2,
        "--format",
        "npy",
        "--split",
        SHARES,
        "--ignore",
        "splits",
    )
    steps = ["untile", {"tile": {"size": 3}}]
    cropctl.run({"input": "second", "steps": steps, "output": {"path": "again", "format": "npy"}})
    assert splits_of("second") == splits_of("third") == splits_of("again") == expected


def test_untile_takes_one_split_or_all(tmp_path):
    photos(tmp_path / "in", 8, (4, 4))
    cli("tile", "in", "-o", "tiles", "--size", 2, "--split", SHARES, "--format", "npy")
    cli("untile", "tiles", "-o", "val", "--split", "val")
    cli("untile", "tiles", "-o", "all")
    assert set(tree("val/images")) == {source for source, name in splits_of("tiles") if name == "val"}
    assert set(tree("all/images")) == set(tree("in"))
    assert "did you mean `val`?" in cli("untile", "tiles", "-o", "x", "--split", "vall", status=2).stderr


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("train=0.8,val=0.1,test=0.1", "gets no sample"),
        ("train=0.8,val=0.3", "add up to 1.1"),
        ("../x=1", "a word"),
    ],
)
def test_wrong_shares_are_refused_before_anything_is_written(shares, message, tmp_path):
    photos(tmp_path / "in", 2)
    assert message in cli("tile", "in", "-o", "out", "--size", 8, "--split", shares, status=2).stderr
    assert not (tmp_path / "out").exists()
