"""A file that is replaced by another of the same size and time is seen. One that is only copied is not."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tifffile

import cropctl
from cropctl.storage.local import LocalFolder
from tests.support.jobs import cli, load, noise, records, report, save, tree, write_tar

TILE = ["tile", "in", "--masks=masks", "--size=16", "--shard-size=3"]


def with_one_time(*paths):
    """Gives files the same time, as unzipping does."""
    for path in paths:
        os.utime(path, (1e9, 1e9))


def replace(path, write):
    """Writes a file anew in place, with the size and time that it had, as `cp -p` may."""
    before = os.stat(path)
    write(path)
    assert os.stat(path).st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swap(first, second):
    os.rename(first, "swapping")
    os.rename(second, first)
    os.rename("swapping", second)


def samples_in(output):
    return {name: data for name, data in tree(output).items() if not name.startswith("manifest")}


@pytest.fixture
def pairs():
    for number in range(6):
        save(f"in/{number}.bmp", noise(16, 32, seed=number))
        save(f"masks/{number}.bmp", noise(16, 32, 0, seed=number))
    with_one_time(*Path().glob("*/*.bmp"))


@pytest.fixture
def files_read(monkeypatch):
    """The images that are opened from now on."""
    names = []

    def noting(method):
        return lambda folder, name: names.append(name) or method(folder, name)

    for name in ("open", "read"):
        monkeypatch.setattr(LocalFolder, name, noting(getattr(LocalFolder, name)))
    return lambda: sorted(name for name in names if name.endswith(".bmp"))


@pytest.mark.parametrize("more", [[], ["--shuffle"]])
@pytest.mark.parametrize("how", ["mv", "cp -p", "mv of folders"])
def test_a_mask_of_the_same_size_and_time_is_seen(pairs, how, more):
    cli(*TILE, *more, "-o", "out")
    if how == "mv":
        swap("masks/0.bmp", "masks/1.bmp")
    elif how == "cp -p":
        shutil.copy2("masks/0.bmp", "masks/1.bmp")
    else:
        shutil.copytree("masks", "other")
        shutil.copy2("other/0.bmp", "other/1.bmp")
        swap("masks", "other")
    assert 0 < report(*TILE, *more, "-o", "out")["shards_written"] <= (4 if more else 2)
    assert np.array_equal(load("out/masks/1_y00000_x00016.png"), noise(16, 32, 0, seed=0)[:, 16:])
    cli(*TILE, *more, "-o", "fresh")
    assert samples_in("out") == samples_in("fresh")


def test_a_project_that_is_copied_with_its_times_is_compared_once(pairs, monkeypatch, request):
    cli(*TILE, "-o", "out")
    for name in ("in", "masks", "out"):
        shutil.copytree(name, f"copy/{name}")
    monkeypatch.chdir("copy")
    manifest = os.stat("out/manifest.json")
    assert report(*TILE, "-o", "out")["up_to_date"]
    files_read = request.getfixturevalue("files_read")
    assert report(*TILE, "-o", "out")["up_to_date"]
    assert files_read() == []
    assert os.stat("out/manifest.json").st_mtime_ns == manifest.st_mtime_ns


def test_a_new_input_makes_no_other_be_read(pairs, request):
    command = *TILE, "-o", "out", "--mask-fill=0"  # or else a few masks are read, to choose it
    cli(*command)
    save("in/new.bmp", noise(16, 32))
    save("masks/new.bmp", noise(16, 32, 0))
    files_read = request.getfixturevalue("files_read")
    assert report(*command)["shards_written"] == 1
    assert set(files_read()) == {"new.bmp"}


def test_a_file_that_is_replaced_just_after_it_was_read_is_seen_by_the_next_run(pairs, monkeypatch):
    read, waiting = LocalFolder.read, ["0.bmp"]

    def read_then_replace(folder, name):
        data = read(folder, name)
        if name in waiting:
            waiting.clear()
            shutil.copy2("in/1.bmp", "in/0.bmp")
        return data

    monkeypatch.setattr(LocalFolder, "read", read_then_replace)
    for _ in range(2):
        cropctl.run({"input": "in", "output": "out"}, workers=1)
    assert np.array_equal(load("out/images/0.png"), noise(16, 32, seed=1))


def tar_of(path, seed):
    write_tar(path, {"a.bmp": Path(f"in/{seed}.bmp").read_bytes()})


def folder_in_tar(path, seed):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(f"in/{seed}.bmp", "images/a.bmp")


def parquet_of(path, seed):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"image": [{"bytes": Path(f"in/{seed}.bmp").read_bytes(), "path": "a.bmp"}]})
    pq.write_table(table, path, compression="none", write_statistics=False)


def stack_of(path, seed):
    tifffile.imwrite(path, np.stack([noise(16, 32, seed=seed), noise(16, 32, seed=9)]), photometric="rgb")


@pytest.mark.parametrize(
    ("name", "write", "given"),
    [
        ("a.tar", tar_of, "a.tar"),
        ("a.tar", folder_in_tar, "a.tar/images"),
        ("a.parquet", parquet_of, "a.parquet"),
        ("a.tif", stack_of, {"images": "a.tif", "pages": "samples"}),
    ],
)
def test_a_file_that_holds_several_pictures(pairs, name, write, given):
    job = {"input": given, "output": {"path": "out", "encode": "png"}}
    write(name, 0)
    cropctl.run(job)
    shutil.copy2(name, "copy")
    os.replace("copy", name)
    assert cropctl.run(job).up_to_date
    replace(name, lambda path: write(path, 1))
    cropctl.run(job)
    assert np.array_equal(load(min(Path("out/images").iterdir())), noise(16, 32, seed=1))


CALL = [{"call": {"function": "model.py:predict", "depends_on": "weights.txt"}}]
TEXTS = {
    "in/0.txt": ("a cat", "a dog", {"captions": True}, []),
    "in/0.bpw": ("1\n0\n0\n-1\n5\n5\n", "1\n0\n0\n-1\n7\n7\n", {}, []),
    "labels/0.txt": ("0 .5 .5 .2 .2", "0 .5 .5 .4 .4", {"labels": "labels"}, []),
    "labels/classes.txt": ("cat", "dog", {"labels": "labels"}, []),
    "table.csv": ("file_name,caption\n0.bmp,cat", "file_name,caption\n0.bmp,dog", {"table": "table.csv"}, []),
    "boxes.csv": (
        "image,y0,x0,y1,x1\n0.bmp,0,0,.5,.5",
        "image,y0,x0,y1,x1\n0.bmp,0,0,.7,.7",
        {},
        [{"box_crop": {"boxes": "boxes.csv"}}],
    ),
    "weights.txt": ("2", "3", {}, CALL),
    "model.py": ("predict = lambda x: x // 2", "predict = lambda x: x // 3", {}, CALL),
}


@pytest.mark.parametrize("name", TEXTS)
def test_every_other_file_that_a_run_reads(name):
    old, new, given, steps = TEXTS[name]
    save("in/0.bmp", noise(16, 32))
    Path("labels").mkdir()
    Path("labels/0.txt").write_text("0 .5 .5 .2 .2")
    Path("weights.txt").write_text("2")
    Path("model.py").write_text("predict = lambda x: x // int(open('weights.txt').read())")
    Path(name).write_text(old)
    job = {"input": {"images": "in", **given}, "steps": steps, "output": "out"}
    cropctl.run(job)
    before = samples_in("out")
    replace(name, lambda path: Path(path).write_text(old))
    assert cropctl.run(job).up_to_date
    replace(name, lambda path: Path(path).write_text(new))
    cropctl.run(job)
    cropctl.run(job | {"output": "fresh"})
    assert before != samples_in("out") == samples_in("fresh")


def test_predictions_and_detections():
    save("in/a.bmp", noise(16, 16))
    cli("tile", "in", "--size=16", "-o", "tiles")
    save("predicted/a_y00000_x00000.bmp", noise(16, 16, seed=1))
    Path("found").mkdir()
    Path("found/a_y00000_x00000.txt").write_text("0 .5 .5 .25 .25 .9")
    join = ["untile", "tiles", "--predictions=predicted", "-o", "joined"]
    merge = ["untile", "tiles", "--detections=found", "--classes=cat", "--labels-to=yolo", "-o", "merged"]
    cli(*join)
    cli(*merge)
    replace("found/a_y00000_x00000.txt", lambda path: Path(path).write_text("0 .5 .5 .25 .25 .9"))
    assert report(*merge)["up_to_date"]
    replace("found/a_y00000_x00000.txt", lambda path: Path(path).write_text("0 .5 .5 .75 .75 .9"))
    replace("predicted/a_y00000_x00000.bmp", lambda path: save(path, noise(16, 16, seed=2)))
    cli(*join)
    cli(*merge)
    assert np.array_equal(load("joined/predictions/a.png"), noise(16, 16, seed=2))
    assert float(Path("merged/labels/a.txt").read_text().split()[3]) == 0.75


def test_a_kept_thumbnail_does_not_drop_an_image_that_is_now_unique(pairs):
    shutil.copy2("in/0.bmp", "in/1.bmp")
    assert report("apply", "in", "--duplicates=drop", "-o", "first")["dropped"] == {"duplicate": 1}
    replace("in/1.bmp", lambda path: save(path, noise(16, 32, seed=1)))
    assert report("apply", "in", "--duplicates=drop", "-o", "second")["dropped"] == {}
    assert len(records("second")) == 6


def test_the_shards_of_a_store_that_gives_no_versions_are_redone(pairs, monkeypatch):
    walk = LocalFolder.walk_some

    def without_versions(*given):
        return (entry._replace(version="", inode_stamp=0) for entry in walk(*given))

    monkeypatch.setattr(LocalFolder, "walk_some", without_versions)
    cli(*TILE, "-o", "out")
    shutil.copy2("in/0.bmp", "in/1.bmp")
    result = report(*TILE, "-o", "out")
    assert (result["shards_written"], result["warnings"]) == (4, [])
    assert np.array_equal(load("out/images/1_y00000_x00000.png"), noise(16, 32, seed=0)[:, :16])
