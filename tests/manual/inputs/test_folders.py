"""Untidy folders, globs, and other tools' tars."""

import gzip
import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image

import cropctl
from tests.support.jobs import ON_WINDOWS, cli, load, noise, records, report, save, tree

IMAGE = noise(4, 8)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    (tmp_path / "work [1]").mkdir()
    monkeypatch.chdir(tmp_path / "work [1]")


def images(*names):
    for name in names:
        save(name, IMAGE, format="png")


def run(source="in", path="out", **output):
    return cropctl.run({"input": source, "output": {"path": path, **output}})


def keys(output="out"):
    return [line["key"] for line in records(output)]


def png(pixels=IMAGE):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def pack(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("format", ["files", "webdataset", "npy"])
def test_any_name_survives_tile_and_untile(format):
    stems = [
        "with space",
        "caf\xe9/\u732b",
        "a.b/c.d",
        "50% [x]",
        "-o",
        "__x__/y",
    ]
    if not ON_WINDOWS:
        stems += ["new\nline", "back\\slash", "x" * 250, "x" * 249 + "y", "\u732b" * 83, "latin-\udce9"]
    for n, stem in enumerate(stems):
        for folder in ("in", "masks"):
            save(f"{folder}/{stem}.{['png', 'PNG', 'Bmp'][n % 3]}", IMAGE + n)
    cli("tile", "in", "--masks", "masks", "-o", "tiles", "--size", 4, "--format", format)
    cli("verify", "tiles")
    assert report("untile", "tiles", "-o", "back")["samples"] == len(stems)
    for n, stem in enumerate(stems):
        for folder in ("images", "masks"):
            np.testing.assert_array_equal(load(f"back/{folder}/{stem}.png"), IMAGE + n)


def test_dots_in_stems_do_not_merge_samples_in_a_tar():
    images("in/s.v1.png", "in/s.v2.png")
    run(format="webdataset")
    tar = webdataset.WebDataset(["out/shard-000000.tar"], shardshuffle=False)
    assert [sample["__key__"] for sample in tar] == ["s%2Ev1", "s%2Ev2"]


def test_files_with_one_stem_keep_their_extensions_whatever_their_content():
    images("in/a.jpg", "in/a.png", "in/a_jpg.png", "in/b.jpg", "in/x/a.png")
    run()
    assert keys() == ["a_jpg", "a_jpg_png", "a_png", "b", "x/a"]
    np.testing.assert_array_equal(load("out/images/b.png"), IMAGE)


def test_a_folder_may_have_the_name_that_a_sample_would_get():
    images("in/a.jpg", "in/a.png/x/b.png", "in/c.jpg", "in/c.v2/d.png")
    run()
    assert sorted(tree("out/images")) == ["a.png/x/b.png", "a_jpg.png", "c.png", "c.v2/d.png"]


@pytest.mark.posix("it makes symbolic links")
def test_links_are_followed_but_not_round_a_loop():
    images("in/a.png", "elsewhere/b.png")
    for link, target in {
        "file.png": "a.png",
        "folder": "../elsewhere",
        "loop": ".",
        "folder/back": "../in",
    }.items():
        os.symlink(target, f"in/{link}")
    run()
    assert keys() == ["a", "file", "folder/b"]


def test_junk_is_counted():
    images("in/a.png", "in/._a.png", "in/.cache/a.png", "in/__MACOSX/a.png")
    for name in (".DS_Store", "Thumbs.db", "notes.txt", "README", "notes.txt.gz"):
        Path("in", name).write_text("junk")
    run("in/a.png", "in/earlier")
    assert run().ignored == {
        "files of other cropctl outputs": len(tree("in/earlier")),
        "files that are not images": 3,
        "hidden files": 5,
    }
    assert keys() == ["a"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("in/*.png", ["a"]),
        ("in/**/*.png", ["a", "x/c", "x/y/d", "z [2]/e"]),
        ("in/?/", ["x/c", "x/y/d"]),
        ("i*/[ab].*", ["in/a", "in/b"]),
        ("in/z [2]", ["e"]),
        ("in/x/c.png", ["c"]),
        ("in/.no-extension", [".no-extension"]),
        ("in/...png", ["png"]),
    ],
)
def test_a_glob_or_one_file_chooses_the_images(source, expected):
    images(*(f"in/{name}" for name in ("a.png", "b.jpg", "x/c.png", "x/y/d.png", "z [2]/e.png")))
    images("in/.no-extension", "in/...png")
    run(source)
    assert keys() == expected


@pytest.mark.parametrize(
    ("source", "output"), [("in", "in/out"), (".", "out"), ("in/*.png", "in"), ("in", ".")]
)
def test_an_output_among_the_inputs_is_never_read_back(source, output):
    images("in/a.png")
    run(source, output)
    again = run(source, output)
    assert (again.samples, again.shards_written, again.ignored) == (1, 0, {})


@pytest.mark.parametrize(
    ("source", "output", "format"),
    [
        ("in", "in", "files"),
        pytest.param("link", "in", "files", marks=pytest.mark.posix("it makes a symbolic link")),
        ("in/images", "in", "files"),
        ("in/**/*.png", "in", "files"),
        ("in/*", "in", "npy"),
        ("in/*.tar", "in", "webdataset"),
        ("in/manifest.json", "in", "files"),
    ],
)
def test_an_output_that_would_mix_with_its_input_is_refused(source, output, format):
    images("in/images/a.png")
    if source == "link":
        os.symlink("in", "link")
    result = cli("tile", source, "-o", output, "--size", 4, "--format", format, "--overwrite", status=2)
    assert "choose a folder of its own" in result.stderr
    assert list(tree("in")) == ["images/a.png"]


def test_captions_in_tars_go_with_every_tile_and_come_back():
    pack("in/0.tar", {"a.txt": b"a cat", "b.png": png(), "a.PNG": png(), "a.json": b"{}", "c.md": b"notes"})
    result = report("tile", "in", "-o", "out", "--size", 4, "--format", "webdataset")
    assert result["ignored"] == {"files in tars that belong to no image": 1}
    tar = list(webdataset.WebDataset(["out/shard-000000.tar"], shardshuffle=False).decode("rgb8"))
    assert [sample.get("txt") for sample in tar] == ["a cat", "a cat", "", ""]
    np.testing.assert_array_equal(tar[1]["png"], IMAGE[:, 4:])
    cli("untile", "out", "-o", "back")
    assert tree("back/extras") == {"a.json": b"{}"}
    assert Path("back/images/a.txt").read_text() == "a cat"


def test_npy_keeps_the_classes_of_a_tar():
    pack("in/0.tar", {"a.png": png(), "a.cls": b"7\n", "a.txt": b"a cat", "b.png": png(), "b.cls": b"cat"})
    run(format="npy")
    assert np.load("out/shard-000000.cls.npy").tolist() == [7, -1]


def test_masks_in_tars_follow_their_images():
    pack("in/0.tar", {"a.png": png(), "a.mask.png": png(IMAGE[..., 0]), "b.png": png()})
    result = cli("tile", "in", "-o", "out", "--size", 4, status=1)
    assert "b in in/0.tar has no mask" in result.stderr
    np.testing.assert_array_equal(load("out/masks/a_y00000_x00004.png"), IMAGE[:, 4:, 0])


def test_samples_are_named_as_if_their_tars_were_unpacked():
    for name in ("train/0.tar", "train/1.tar", "val/0.tar"):
        pack(f"in/{name}", {"./a.png": png() + name.encode()})  # so that none is a copy of another
    assert run(split="folders").splits == {"train": 2, "val": 1}
    assert keys() == ["train/a_0", "train/a_1", "val/a"]


@pytest.mark.posix("it makes symbolic links")
def test_bad_tars_and_members_are_named_and_the_rest_is_finished():
    pack("in/good.tar", {"a.png": png(), "empty.png": b""})
    whole = Path("in/good.tar").read_bytes()
    Path("in/cut.tar").write_bytes(whole[:600])
    Path("in/zipped.tar.gz").write_bytes(gzip.compress(whole))
    os.symlink("nowhere", "in/gone.tar")
    result = report("tile", "in", "-o", "out", "--size", 8, "--on-error", "skip")
    assert result["samples"] == 1
    starts = [
        "in/cut.tar is not a tar",
        "empty in in/good.tar is empty",
        "in/gone.tar cannot be read",
        "in/zipped.tar.gz is compressed",
    ]
    assert [
        failure["error"][: len(start)] for failure, start in zip(result["failed"], starts, strict=True)
    ] == starts


@pytest.mark.parametrize(
    "name", ["../../../x.png", "/x.png", "a/../../../x.png", "%2E%2E/%2E%2E/x.png", "a/%2E%2E.png"]
)
def test_no_member_leads_out_of_the_output(name, tmp_path):
    pack("in/0.tar", {name: png()})
    pack("in/1.tar", {"good.png": png()})
    result = report("tile", "in", "-o", "out", "--size", 8, "--on-error", "skip")
    assert result["samples"] + len(result["failed"]) == 2
    assert all(file.startswith("work [1]/out/") for file in tree(tmp_path) if not file.endswith(".tar"))


@pytest.mark.parametrize("given", ["in", "in/*.png"])
def test_folders_that_cannot_hold_inputs_are_not_entered(given, monkeypatch):
    for name in ("a.png", "lost+found/b.png", "sub/c.png"):
        save(f"in/{name}", noise(8, 8))
    entered, scandir = [], os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: entered.append(Path(str(path)).as_posix() + "/") or scandir(path)
    )
    assert report("tile", given, "-o", "out", "--size=8")["inputs"] == (2 if given == "in" else 1)
    assert {path.partition("/in/")[2] for path in entered} == ({"", "sub/"} if given == "in" else {""})
