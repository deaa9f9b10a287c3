import gzip
import io
import json
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile

from cropctl.storage import open_folder
from cropctl.storage.archives import tars
from tests.support.jobs import cli, load, noise, process, records, report
from tests.support.photo_sets import encoded, pack, samples_of, write

KINDS = ["data.zip", "data.tar", "data.tar.gz", "data.tgz"]
PNG = encoded(noise(20, 30), "PNG")


def dataset():
    files = {"data.yaml": "train: images/train\nval: images/val\nnames: [car, bus]\n"}
    for n, split in enumerate(["train", "train", "val"]):
        files[f"images/{split}/é{n}.png"] = encoded(noise(20, 30, seed=n), "PNG")
        files[f"masks/{split}/é{n}.png"] = encoded(noise(20, 30, 0, seed=n) // 128, "PNG")
        files[f"labels/{split}/é{n}.txt"] = "0 0.5 0.5 0.4 0.4\n1 0.3 0.3 0.2 0.2\n"
    return files | {"__MACOSX/images/._a.png": b"\0", "images/.DS_Store": b"\0"}


@pytest.mark.parametrize("labels", ["labels", "data.yaml"])
@pytest.mark.parametrize("name", KINDS)
def test_an_archive_gives_what_its_folder_gives(name, labels):
    write("data", dataset())
    pack(name, dataset())
    for root, output in ("data", "unpacked"), (name, "packed"):
        paths = f"{root}/images", "--masks", f"{root}/masks", "--labels", f"{root}/{labels}"
        cli("tile", *paths, "-o", output, "--size", 16, "--split", "given", "--strict")
    assert samples_of("packed") == samples_of("unpacked") and len(records("packed")) == 12


@pytest.mark.parametrize("path", ["a [1].zip", "a [1].zip/**/*.png", "b.tar/**", "b.tar.gz", "c.zip/in.zip"])
def test_ways_to_name_all_of_an_archive(path):
    for name in "a [1].zip", "b.tar", "b.tar.gz":
        pack(name, {"./cat/a.v1.png": PNG, "/dog/b.png": PNG})
    pack("c.zip", {"in.zip": Path("a [1].zip").read_bytes()})
    cli("apply", path, "-o", "out")
    assert [line["key"] for line in records("out")] == ["cat/a.v1", "dog/b"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_zip_methods(method):
    pack("a.zip", {"a.png": PNG}, method)
    cli("apply", "a.zip/a.png", "-o", "out", "--encode", "keep")
    assert Path("out/images/a.png").read_bytes() == PNG


@pytest.mark.parametrize("ending", [".zip", ".tar"])
def test_masks_and_labels_in_archives_of_their_own(ending):
    write("in", {"a.png": PNG})
    pack(f"m{ending}", {"a.png": PNG})
    pack(f"l{ending}", {"a.txt": "0 0.5 0.5 0.4 0.4\n", "classes.txt": "car\n"})
    made = report("apply", "in", "--masks", f"m{ending}", "--labels", f"l{ending}", "-o", "out", "--strict")
    assert made["objects"]["written"] == 1 and np.array_equal(load("out/masks/a.png"), noise(20, 30))


def test_zip_names_as_windows_and_macos_write_them():
    pack("a.zip", {"cat\\a.png": PNG, "dog/XX.png": PNG})
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"dog/XX", "dog/é".encode()))
    cli("apply", "a.zip", "-o", "out")
    assert [line["key"] for line in records("out")] == ["cat/a", "dog/é"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_large_member_is_read_by_window(name):
    scene = noise(1300, 1300)
    tifffile.imwrite(file := io.BytesIO(), scene, tile=(256, 256))
    pack(name, {"scene.tif": file.getvalue()})
    cli("tile", name, "-o", "out", "--size", 650, "--set", "input.max_pixels=500000")
    assert np.array_equal(load("out/images/scene_y00650_x00650.tif"), scene[650:, 650:])


@pytest.mark.parametrize("name", KINDS)
def test_a_name_cannot_lead_out(name, tmp_path):
    pack(name, {"a.png": PNG, "x/../../../evil.png": PNG})
    assert "leads out of it" in cli("apply", f"{name}/**", "-o", "deep/out", status=2).stderr
    assert not list(tmp_path.rglob("evil*"))


def test_links_are_followed_only_inside_the_tar():
    Path("secret.png").write_bytes(PNG)
    pack("a.tar", {"a.png": PNG})
    links = [("b.png", "a.png", tarfile.LNKTYPE), ("c/d.png", "../a.png", tarfile.SYMTYPE)]
    with tarfile.open("a.tar", "a") as tar:
        for name, target, kind in [*links, ("e.png", str(Path("secret.png").absolute()), tarfile.SYMTYPE)]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    made = report("apply", "a.tar/**", "-o", "out", "--on-error", "skip")
    assert [line["key"] for line in records("out")] == ["a", "b", "c/d"]
    assert [failure["source"] for failure in made["failed"]] == ["e.png"]


def test_bombs_are_refused_from_what_they_declare():
    member = tarfile.TarInfo("a.png")
    member.size = 10**12
    Path("a.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(1 << 20)))
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.png", PNG)
        archive.filelist[0].file_size = 10**12
    for name in "a.tar.gz", "a.zip":
        assert "unpacks to more than" in cli("apply", name, "-o", "out", status=2).stderr


def test_a_zip_that_understates_a_member_fails_it():
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.png", PNG + bytes(1 << 24))
        archive.filelist[0].file_size = len(PNG)
    assert "damaged in the zip" in cli("apply", "a.zip", "-o", "out", status=1).stderr


@pytest.mark.parametrize("name", KINDS)
def test_an_archive_that_is_cut_short_is_refused(name):
    pack(name, {f"{n}.png": encoded(noise(60, 60, seed=n), "PNG") for n in range(4)})
    Path(name).write_bytes(Path(name).read_bytes()[:30_000])
    error = cli("apply", f"{name}/**", "-o", "out", status=2).stderr
    assert name in error and "fetch it again" in error


def test_a_flipped_bit_fails_its_member_or_the_gzip():
    for name in "a.zip", "a.tgz":
        pack(name, {"a.bmp": encoded(noise(60, 60), "BMP"), "b.png": PNG})
        data = bytearray(Path(name).read_bytes())
        data[5000] ^= 1
        Path(name).write_bytes(data)
    made = report("apply", "a.zip", "-o", "out", "--on-error", "skip")
    assert made["samples"] == 1 and "a.zip/a.bmp cannot be read: it is damaged" in made["failed"][0]["error"]
    assert "is damaged" in cli("apply", "a.tgz", "-o", "out2", status=2).stderr


def test_two_members_of_one_name_and_passwords_are_refused():
    pack("a.zip", {"a.png": PNG, "./a.png": PNG})
    with zipfile.ZipFile("b.zip", "w") as archive:
        archive.writestr("a.png", PNG)
        archive.filelist[0].flag_bits |= 1
    assert "two members named 'a.png'" in cli("apply", "a.zip", "-o", "out", status=2).stderr
    assert "needs a password" in cli("apply", "b.zip", "-o", "out", status=2).stderr


def test_archives_among_images_are_not_opened():
    write("in", {"a.png": PNG})
    pack("in/more.zip", {"b.png": PNG})
    assert "--ignore .zip" in cli("apply", "in", "-o", "out", status=2).stderr
    Path("in/a.png").unlink()
    assert "such as in/more.zip" in cli("apply", "in", "-o", "out2", status=2).stderr


def test_an_archive_is_no_output_and_a_folder_may_be_named_like_one():
    pack("a.zip", {"a.png": PNG})
    write("b.zip", {"b.png": PNG})
    assert "only read" in cli("apply", "b.zip", "-o", "a.zip/out", status=2).stderr
    assert report("apply", "b.zip", "-o", "c.zip")["samples"] == 1


def test_a_changed_member_of_a_zip_redoes_its_shard():
    files, command = {f"{n}.png": PNG for n in range(3)}, ("apply", "a.zip", "-o", "out", "--shard-size", 1)
    pack("a.zip", files)
    cli(*command)
    pack("a.zip", files | {"1.png": encoded(noise(5, 5), "PNG")})
    assert report(*command)["shards_written"] == 1 and load("out/images/1.png").shape == (5, 5, 3)


def test_a_compressed_tar_is_unpacked_once_and_not_for_a_rerun(monkeypatch):
    pack("a.tgz", dataset())
    passes, unpack = [], tars.UnpackedStream
    monkeypatch.setattr(tars, "UnpackedStream", lambda stream: passes.append(1) or unpack(stream))
    command = "apply", "a.tgz/images", "--masks", "a.tgz/masks", "--labels", "a.tgz/labels", "-o", "out"
    assert [report(*command)["up_to_date"] for _ in range(2)] == [False, True] and passes == [1]


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_worker_processes_read_an_archive(name):
    files = {f"{n:04}.png": encoded(noise(4, 4, seed=n), "PNG") for n in range(1100)}
    pack(name, files)
    done = process(
        "apply", name, "-o", "out", "--encode", "keep", "--shard-size", 200, "--workers", 2, "--json"
    )
    assert json.loads(done.stdout)["samples"] == 1100
    assert {path.name: path.read_bytes() for path in Path("out/images").iterdir()} == files
    assert (
        pickle.loads(pickle.dumps(open_folder(str(Path(name).absolute())))).read("0007.png")
        == files["0007.png"]
    )
