"""A rerun redoes what has changed, and no more."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import cropctl
from cropctl.storage.local import LocalFolder
from tests.support.jobs import COMMAND, SAMPLE_DATA, load, noise, photos, process, records, report, save, tree


def touch(path):
    later = path.stat().st_mtime_ns + 10**9
    os.utime(path, ns=(later, later))


def version(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


@pytest.fixture
def tile(tmp_path):
    """Runs a job of six images, two tiles each and two images to a shard."""
    for key in photos(tmp_path / "images", 6, (16, 32)):
        save(tmp_path / "masks" / f"{key}.png", noise(16, 32, 0))
    arguments = ["tile", tmp_path / "images", "--masks", tmp_path / "masks", "--size=16"]

    def run(*more, output="out", shard_size=4, **how):
        return report(*arguments, f"--shard-size={shard_size}", "-o", tmp_path / output, *more, **how)

    return run


@pytest.mark.parametrize("changed", ["images/03.png", "masks/03.png"])
def test_a_changed_file_redoes_its_shard_only(tmp_path, tile, changed):
    assert tile()["shards_written"] == 3
    others = version(tmp_path / "out/images/00_y00000_x00000.png")
    touch(tmp_path / changed)
    assert (tile()["shards_written"], version(tmp_path / "out/images/00_y00000_x00000.png")) == (1, others)
    tile(output="fresh")
    assert tree(tmp_path / "out") == tree(tmp_path / "fresh")


def test_added_and_removed_inputs_come_and_go(tmp_path, tile):
    tile()
    (tmp_path / "images/00.png").unlink()
    save(tmp_path / "images/new.png", noise(16, 16))
    save(tmp_path / "masks/new.png", noise(16, 16, 0))
    result = tile()
    assert (result["shards_written"], result["shards_removed"], result["samples"]) == (1, 1, 11)
    assert not list((tmp_path / "out").rglob("00_*"))


def test_what_changes_no_sample_leaves_the_manifest_untouched(tmp_path, tile):
    tile()
    before = version(tmp_path / "out/manifest.json")
    assert tile()["shards_written"] == 0
    (tmp_path / "images/notes.txt").write_text("hello")
    save(tmp_path / "masks/orphan.png", noise(4, 4, 0))
    for _ in range(2):
        assert tile()["ignored"] == {"files that are not images": 1, "masks without an image": 1}
    assert tile("--overwrite", "--workers=1", "--on-error=skip")["shards_written"] == 0
    assert version(tmp_path / "out/manifest.json") == before


@pytest.mark.slow
def test_a_run_with_nothing_to_do_imports_no_numba(tmp_path):
    photos(tmp_path / "images", 2)
    code = "import cropctl, sys; cropctl.run(dict(input='images', output='o')); print('numba' in sys.modules)"
    imported = [subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) for _ in range(2)]
    assert [line.strip() for line in imported] == [b"True", b"False"]


@pytest.mark.parametrize("lost", ["images/03_y00000_x00000.png", "manifest/000001.jsonl", "manifest.json"])
def test_a_file_that_was_deleted_comes_back(tmp_path, tile, lost):
    tile()
    whole = tree(tmp_path / "out")
    (tmp_path / "out" / lost).unlink()
    assert tile()["shards_written"] == (lost != "manifest.json")
    assert tree(tmp_path / "out") == whole


def test_rebuild_and_a_new_results_version_redo_every_shard(tile, monkeypatch):
    tile()
    assert tile("--rebuild")["shards_written"] == 3
    for name, module in list(sys.modules.items()):
        if name.startswith("cropctl.") and "RESULTS_VERSION" in vars(module):
            monkeypatch.setattr(module, "RESULTS_VERSION", module.RESULTS_VERSION + 1)
    assert tile()["shards_written"] == 3


def test_an_input_that_failed_is_tried_again_though_it_looks_the_same(tmp_path, tile):
    path = tmp_path / "images/03.png"
    good, times = path.read_bytes(), path.stat()

    def rewrite(data):
        path.write_bytes(data)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    rewrite(good[:100] + bytes(50) + good[150:])
    assert [failure["source"] for failure in tile("--on-error=skip")["failed"]] == ["03.png"]
    before = version(tmp_path / "out/manifest.json")
    assert tile("--on-error=skip")["shards_written"] == 0
    assert version(tmp_path / "out/manifest.json") == before
    assert tile(status=1)["samples"] == 10
    assert not (tmp_path / "out/manifest.json").exists()
    rewrite(good)
    assert (tile()["shards_written"], len(records(tmp_path / "out"))) == (1, 12)


def test_an_image_that_fails_in_one_of_its_shards_is_left_out_of_all(tmp_path):
    photos(tmp_path / "images", 1, (32, 96))
    tifffile.imwrite(path := tmp_path / "images/big.tif", noise(96, 96), tile=(32, 32), compression="zlib")
    with tifffile.TiffFile(path) as file:
        last = file.pages[0].dataoffsets[-1]
    data = path.read_bytes()
    path.write_bytes(data[:last] + bytes(99) + data[last + 99 :])
    given, steps = {"images": "images", "max_pixels": 4000}, [{"tile": {"size": 32}}]
    job = {"input": given, "steps": steps, "output": {"path": "out", "shard_size": 4}, "on_error": "skip"}
    result = cropctl.run(job)
    assert (result.samples, len(os.listdir("out/images")), len(result.failed)) == (3, 3, 1)
    whole = tree("out")
    assert cropctl.run(job).shards_written == 0
    for number in range(3):
        os.unlink(f"out/manifest/{number:06}.jsonl")
        cropctl.run(job)
        assert tree("out") == whole


def test_a_new_class_renumbers_the_others_if_that_is_allowed(tmp_path):
    job = {"input": {"images": tmp_path / "in", "classes": "folders"}, "output": tmp_path / "out"}
    photos(tmp_path / "in/dog", 1)
    cropctl.run(job)
    photos(tmp_path / "in/cat", 1)
    cropctl.run(job, overwrite=True)
    assert {line["key"]: line["class"] for line in records(tmp_path / "out")} == {"cat/00": 0, "dog/00": 1}


def test_changed_labels_class_names_boxes_and_predictions_are_noticed(tmp_path):
    photos(tmp_path / "images", 2)
    (tmp_path / "labels").mkdir()
    for name, text in {
        "labels/00.txt": "0 0.5 0.5 0.2 0.2",
        "labels/01.txt": "0 0.5 0.5 0.2 0.2",
        "classes.txt": "cat",
        "boxes.csv": "image,y0,x0,y1,x1\n00.png,0,0,1,1\n01.png,0,0,1,1",
    }.items():
        (tmp_path / name).write_text(text)
    photos(tmp_path / "predicted", 2)

    def redone(name, given, steps, after):
        job = {"input": given, "steps": steps, "output": {"path": tmp_path / name, "shard_size": 1}}
        cropctl.run(job)
        if after.startswith("labels/"):  # only their content counts
            (tmp_path / after).write_text("0 0.5 0.5 0.4 0.4")
        touch(tmp_path / after)
        return cropctl.run(job).shards_written

    labelled = {"images": tmp_path / "images", "labels": tmp_path / "labels"}
    assert redone("a", labelled, [], "labels/01.txt") == 1
    assert redone("a", labelled, [], "classes.txt") == 2
    assert (
        redone("b", tmp_path / "images", [{"box_crop": {"boxes": tmp_path / "boxes.csv"}}], "boxes.csv") == 2
    )
    untile = [{"untile": {"predictions": tmp_path / "predicted"}}]
    assert redone("c", tmp_path / "a", untile, "predicted/00.png") == 1


def test_with_shuffle_a_change_gives_a_fresh_runs_bytes(tmp_path, tile):
    tile("--shuffle")
    (tmp_path / "images/05.png").unlink()
    assert tile("--shuffle")["shards_written"] == 3
    tile("--shuffle", output="fresh")
    assert tree(tmp_path / "out") == tree(tmp_path / "fresh")


@pytest.mark.parametrize("more", [[], ["--shuffle"], ["--split=train=0.5,val=0.5"]])
def test_any_shards_that_are_missing_are_made_as_they_were(tmp_path, tile, more):
    more = [*more, "--format=webdataset"]
    tile(*more, shard_size=3)
    whole = tree(tmp_path / "out")
    for lost in ([0], [1, 3], [0, 2, 3]):
        for number in lost:
            (tmp_path / f"out/manifest/{number:06}.jsonl").unlink()
        assert tile(*more, shard_size=3)["shards_written"] == len(lost)
        assert tree(tmp_path / "out") == whole


@pytest.mark.slow
@pytest.mark.parametrize("format", ["files", "webdataset", "npy", "parquet", "tfrecord"])
def test_bytes_do_not_depend_on_workers_memory_or_listing_order(tmp_path, format, monkeypatch):
    arguments = [
        "tile",
        SAMPLE_DATA / "images/farm",
        "--labels",
        SAMPLE_DATA / "instances.json",
        "--size=256",
    ]
    arguments += ["--format", format, "--shard-size=7", "--shuffle"]
    report(*arguments, "-o", tmp_path / "one", "--workers=1")
    walk = LocalFolder.walk_some
    monkeypatch.setattr(LocalFolder, "walk_some", lambda *given: reversed(list(walk(*given))))
    report(*arguments, "-o", tmp_path / "many", "--workers=5", "--memory=1M")
    assert tree(tmp_path / "one") == tree(tmp_path / "many")


def test_bytes_do_not_depend_on_the_time_zone_the_user_or_the_working_directory(tmp_path):
    photos(tmp_path / "images", 2)
    (tmp_path / "images/bad.png").write_bytes(b"")
    arguments = ["--size=16", "--format=webdataset", "--on-error=skip"]
    report("tile", tmp_path / "images", "-o", tmp_path / "here", *arguments)
    elsewhere = os.environ | {"TZ": "Asia/Tokyo", "USER": "other", "LC_ALL": "C", "PYTHONHASHSEED": "7"}
    process("tile", ".", "-o", "../there", *arguments, cwd=tmp_path / "images", env=elsewhere)
    assert tree(tmp_path / "here") == tree(tmp_path / "there")


@pytest.mark.slow
@pytest.mark.posix("it runs make")
def test_make_rebuilds_downstream_only_after_a_change(tmp_path, tile):
    (tmp_path / "Makefile").write_text(
        "model: out/manifest.json\n\techo trained >> model\n"
        "out/manifest.json: FORCE\n"
        f"\t{' '.join(COMMAND)} tile images --masks masks -o out --size 16 --shard-size 4\n"
        "FORCE:\n"
    )

    def make():
        said = subprocess.run(["make"], cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        return said.split("; ")[-1].split(",")[0], len((tmp_path / "model").read_text().split())

    assert make() == ("wrote 3 shards", 1)
    assert make() == ("nothing to do", 1)
    for trainings, name in enumerate(["images/04.png", "masks/00.png"], 2):
        touch(tmp_path / name)
        assert make() == ("removed 1 outdated shard and wrote 1", trainings)


class ChangingFolder(RuleBasedStateMachine):
    names = st.sampled_from(["a.png", "a.npy", "b.png", "c/a.png", "c/d.png", "e.png"])

    @initialize(shard_size=st.integers(1, 5), shuffle=st.booleans())
    def start(self, shard_size, shuffle):
        self.folder, self.clock = Path(tempfile.mkdtemp()), 0
        self.output = {"shard_size": shard_size, "shuffle": shuffle}
        self.write("always.png", 8, 0, False)

    @rule(name=names, width=st.sampled_from([8, 16, 24]), seed=st.integers(0, 3), broken=st.booleans())
    def write(self, name, width, seed, broken):
        path = self.folder / "images" / name
        save(path, noise(8, width, seed=seed))
        if broken and not seed:
            path.write_bytes(path.read_bytes()[:150])
        self.clock += 1
        os.utime(path, (self.clock // 4, self.clock // 4))  # so that some replacements keep size and time

    @rule(name=names)
    def remove(self, name):
        (self.folder / "images" / name).unlink(missing_ok=True)

    @precondition(lambda self: self.clock)
    @rule()
    def rerun(self):
        shutil.rmtree(self.folder / "fresh", ignore_errors=True)
        found, wanted = self.samples_of("out"), self.samples_of("fresh")
        assert found.keys() == wanted.keys()
        assert all(np.array_equal(found[name], wanted[name]) for name in wanted)

    def samples_of(self, name):
        output = self.folder / name
        steps = [{"tile": {"size": 8}}]
        job = {"input": self.folder / "images", "steps": steps, "output": self.output | {"path": output}}
        result = cropctl.run(job | {"on_error": "skip"}, overwrite=True)
        files = {path.relative_to(output): load(path) for path in output.rglob("*.png")}
        assert len(files) == len(records(output)) == result.samples
        return files

    def teardown(self):
        if hasattr(self, "folder"):
            self.rerun()
            shutil.rmtree(self.folder)


TestChangingFolder = pytest.mark.slow(ChangingFolder.TestCase)
TestChangingFolder.settings = settings(max_examples=15, stateful_step_count=12)
