"""The output, the inputs or the machine change under a run. Each test forces the order of events."""

import errno
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import cropctl
from cropctl.core import table
from cropctl.dataset.output import OutputFolder
from cropctl.images.reading import ImageFile
from cropctl.job import run as running
from cropctl.job.executors import Executors
from cropctl.storage.folder import StorageError
from cropctl.storage.local import LocalFolder
from cropctl.storage.s3 import S3Folder
from tests.support.jobs import cli, load, noise, photos, process, report, save, tree

TILE = ["tile", "in", "--size=16", "--shard-size=2", "--workers=1", "-o", "out"]


@pytest.fixture(autouse=True)
def images(tmp_path):
    return photos(tmp_path / "in", 3, (16, 64))


def after_commit(monkeypatch, number, act):
    commit, done = OutputFolder.commit, []

    def commit_then_act(*arguments):
        commit(*arguments)
        done.append(1)
        if len(done) == number:
            act()

    monkeypatch.setattr(OutputFolder, "commit", commit_then_act)


@pytest.mark.parametrize("number", [1, 3, 6, 7])  # the seventh commits the files of the whole output
@pytest.mark.parametrize("format", ["files", "webdataset"])
@pytest.mark.posix("Windows does not delete a folder that is in use")
def test_an_output_that_is_deleted_midway_is_an_error(monkeypatch, number, format):
    after_commit(monkeypatch, number, lambda: shutil.rmtree("out"))
    assert "was deleted" in cli(*TILE, f"--format={format}", status=1).stderr
    assert not Path("out/manifest.json").exists()
    assert report(*TILE, f"--format={format}")["samples"] == 12
    cli("verify", "out")


@pytest.mark.parametrize("lost", ["manifest/000000.jsonl", "images/00_y00000_x00000.png"])
def test_every_planned_shard_is_accounted_for(monkeypatch, lost):
    after_commit(monkeypatch, 3, Path("out", lost).unlink)
    assert "000000.jsonl is not as this run planned" in cli(*TILE, status=1).stderr
    assert not Path("out/manifest.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("held", ["before its upload", "after its check"])
def test_a_task_of_a_replaced_run_cannot_commit(s3, monkeypatch, held):
    """The old run stands for a cluster's task whose client was killed: nothing stops it from outside."""
    url = s3.bucket() + "/out"
    waiting, go_on = threading.Event(), threading.Event()
    owner, name = (OutputFolder, "commit") if held == "before its upload" else (S3Folder, "rename")
    real = getattr(owner, name)

    def hold_the_first(self, first, second, *others):
        if not waiting.is_set() and (owner is OutputFolder or second.endswith(".tar")):
            waiting.set()
            assert go_on.wait(60)
        return real(self, first, second, *others)

    @contextmanager
    def threads_for_a_cluster(found, options):
        yield Executors(found.job, 1)

    def job(size):
        return {
            "input": "in/00.png",
            "steps": [{"tile": {"size": size}}],
            "output": {"path": url, "format": "webdataset"},
        }

    monkeypatch.setattr(owner, name, hold_the_first)
    monkeypatch.setattr(running, "_executors", threads_for_a_cluster)
    with ThreadPoolExecutor(1) as threads:
        old = threads.submit(cropctl.run, job(16), scheduler="unused")
        try:
            assert waiting.wait(60)
            assert cropctl.run(job(8), overwrite=True, scheduler="unused").samples == 16
            new = s3.files(url)
        finally:
            go_on.set()
        assert isinstance(old.exception(), cropctl.OutputError)
    assert s3.files(url) == new
    assert not [name for name in new if ".scratch" in name]
    cli("verify", url)


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_an_input_that_is_replaced_midway_fails_whole(monkeypatch, on_error):
    after_commit(monkeypatch, 1, lambda: save("in/00.png", noise(16, 64, seed=9)))
    result = report(*TILE, f"--on-error={on_error}", status=int(on_error == "fail"))
    assert [failure["error"] for failure in result["failed"]] == [
        "in/00.png changed during the run; run again"
    ]
    assert not list(Path("out/images").glob("00_*"))
    cli(*TILE)
    assert np.array_equal(load("out/images/00_y00000_x00000.png"), noise(16, 64, seed=9)[:, :16])


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("slip", ["empty masks", "tile size", "crop size"])
def test_nothing_is_deleted_when_names_or_headers_show_that_all_fail(images, slip, on_error):
    for key in images:
        save(f"masks/{key}.png", noise(16, 64, 0))
    job = {"input": {"images": "in", "masks": "masks"}, "output": "out", "on_error": on_error}
    cropctl.run(job)
    whole = tree("out")
    steps = {"tile size": [{"tile": {"size": 160, "edge": "drop"}}], "crop size": [{"crop": {"size": 160}}]}
    for mask in Path("masks").iterdir() if slip == "empty masks" else ():
        mask.unlink()
    with pytest.raises(cropctl.InputsFailed, match="3 of 3 inputs failed, so there is nothing to write"):
        cropctl.run(job | {"steps": steps.get(slip, [])}, overwrite=slip in steps)
    assert tree("out") == whole


def test_skip_does_not_pass_a_run_whose_inputs_are_all_damaged():
    for path in Path("in").iterdir():
        path.write_bytes(path.read_bytes()[:-200])
    assert "3 of 3 inputs failed" in cli(*TILE, "--on-error=skip", status=1).stderr
    assert not Path("out/manifest.json").exists()


def test_a_moved_output_is_up_to_date_and_can_be_updated(tmp_path):
    cli(*TILE)
    Path("a/b").mkdir(parents=True)
    Path("out").rename("a/b/out")
    moved, written = [*TILE[:-1], "a/b/out"], Path("a/b/out/manifest.json").stat().st_mtime_ns
    assert "nothing to do" in cli(*moved).stderr
    assert Path("a/b/out/manifest.json").stat().st_mtime_ns == written
    save("in/00.png", noise(16, 64, seed=9))
    assert report(*moved)["shards_written"] == 2
    photos(tmp_path / "other", 3, (16, 64))
    assert "another pipeline" in cli("tile", "other", *moved[2:], status=2).stderr


def test_max_pixels_redoes_the_shards_whose_codec_it_decides():
    def run(output, **given):
        steps = [{"pad": {"amount": 20}}]
        return cropctl.run(
            {"input": {"images": "in", **given}, "steps": steps, "output": output}
        ).shards_written

    assert [run("out"), run("out", max_pixels=10**6), run("out", max_pixels=2000)] == [1, 0, 1]
    run("fresh", max_pixels=2000)
    assert tree("out") == tree("fresh") and Path("out/images/00.tif").exists()
    assert run("out") == 1 and Path("out/images/00.png").exists()


def test_a_gigantic_enlargement_is_refused_by_plan_and_run():
    Path("p.yaml").write_text("{input: in, steps: [resize: {size: 100000}], output: out}")
    for command in ("plan", "run"):
        assert (
            "in/00.png would give a 100000x100000 sample of 30.0 GB"
            in cli(command, "p.yaml", status=1).stderr
        )


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("owner", "name", "error", "words"),
    [
        (ImageFile, "pixels", MemoryError(), "ran out of memory"),
        (
            ImageFile,
            "pixels",
            ImportError("a.so: failed to map segment from shared object"),
            "ran out of memory",
        ),
        (threading.Thread, "start", RuntimeError("can't start new thread"), "ulimit -u"),
        (LocalFolder, "open", OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
        (sqlite3, "connect", sqlite3.OperationalError("database or disk is full"), "TMPDIR"),
    ],
)
@pytest.mark.parametrize("command", [[*TILE, "--on-error=skip"], ["inspect", "in", "--deep"]])
def test_a_limit_of_the_machine_is_not_blamed_on_an_input(monkeypatch, owner, name, error, words, command):
    if (name, command[0]) == ("open", "inspect"):
        name = "read"
    monkeypatch.setattr(table, "IN_MEMORY", 2)
    monkeypatch.setattr(owner, name, raising(error))
    said = cli(*command, status=1).stderr
    assert said.startswith("error: this machine") and words in said and "00.png" not in said
    assert not Path("out/manifest.json").exists()


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
        (StorageError("the store is down"), "down"),
    ],
)
def test_a_limit_or_an_outage_is_not_blamed_on_a_label_file(monkeypatch, error, words):
    Path("labels").mkdir()
    Path("labels/00.txt").write_text("0 0.5 0.5 0.2 0.2")
    read = LocalFolder.read
    monkeypatch.setattr(
        LocalFolder,
        "read",
        lambda self, name: raising(error)() if name.endswith(".txt") else read(self, name),
    )
    said = cli(*TILE, "--labels=labels", "--on-error=skip", status=1).stderr
    assert words in said and "00.txt" not in said
    assert not Path("out/manifest.json").exists()


@pytest.mark.slow
@pytest.mark.posix("it sets a resource limit")
def test_a_real_limit_on_memory_is_named():
    import resource

    Path("p.yaml").write_text("{input: in, steps: [pad: {amount: 6000}], output: out, on_error: skip}")
    limit = lambda: resource.setrlimit(resource.RLIMIT_AS, (900 << 20,) * 2)  # noqa: E731
    said = process("run", "p.yaml", status=1, preexec_fn=limit).stderr
    assert (
        "error: this machine" in said and "Traceback" not in said and not os.path.exists("out/manifest.json")
    )
