"""What is too large is refused before it takes memory."""

import os
import subprocess
import sys
import tempfile
import zlib
from functools import partial

import numpy as np
import pytest
from PIL import Image

from cropctl.core.limits import MAX_PIPELINE_BYTES
from tests.support.image_files import png_file
from tests.support.jobs import cli, load, noise, photos, process, report, save, tree
from tests.support.label_sets import pipeline, put
from tests.support.maps_and_slides import predict, write_map

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="POSIX only: Linux alone enforces the cap")

START = "input: in\noutput: out\n"
DOUBLING = "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}, *k{n}, *k{n}]\n" for n in range(20))
MERGING = "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}, *k{n}, *k{n}]}}\n" for n in range(20))


def capped(*arguments, status):
    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    return process(*arguments, "--workers", 2, status=status, preexec_fn=cap).stderr


@pytest.mark.slow
def test_a_huge_png_is_refused_and_its_neighbours_are_finished(tmp_path):
    photos(tmp_path / "in", 2)
    put(tmp_path, {"in/00_huge.png": png_file((200_000, 200_000, 3), 8, zlib.compress(bytes(99)))})
    message = capped("tile", tmp_path / "in", "-o", tmp_path / "out", "--size", 32, status=1)
    assert "in/00_huge.png is 200000x200000" in message and "`input.max_pixels`" in message
    assert len(tree(tmp_path / "out/images")) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * MAX_PIPELINE_BYTES, "is larger than the 256 KiB"),
        ("steps: " + "[" * 100_000, "nests deeper than the limit of 32"),
        ("steps: &steps [*steps]", "nests deeper than the limit of 32"),
        ("k0: &k0 [a]\n" + DOUBLING, "more than 200,000 values"),
        ("k0: &k0 {a: b}\n" + MERGING, "more than 200,000 values"),
    ],
    ids=["size", "nesting", "a loop", "aliases", "merges"],
)
def test_a_pipeline_file_past_a_limit_is_refused(tmp_path, text, words):
    put(tmp_path, {"pipeline.yaml": START + text})
    assert words in capped("run", tmp_path / "pipeline.yaml", status=2)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"resize": {"size": 4_000_000}}], "past the limit of 4,194,304 pixels a side"),
        ([{"resize": {"size": 2000}}, {"tile": {"size": 8, "stride": 1}}], "past the limit of 1,000,000"),
    ],
)
def test_too_large_or_too_many_samples_are_refused(tmp_path, steps, words):
    photos(tmp_path / "in", 1)
    assert words in report("run", pipeline(tmp_path, "in", *steps), status=1)["failed"][0]["error"]


@pytest.fixture
def deep_folders(tmp_path):
    yield
    subprocess.run(["rm", "-rf", "in", "out"], cwd=tmp_path, check=True)  # pytest's own way is recursive


def test_folders_may_lie_deeper_than_pythons_stack(deep_folders):
    folder = "in"
    for _ in range(1100):
        os.mkdir(folder)
        folder += "/d"
    Image.fromarray(noise(4, 4)).save(f"{folder}.png")
    for flags in ([], ["--rebuild"]):
        assert report("apply", "in", "-o", "out", *flags)["samples"] == 1
    assert np.array_equal(load(f"out/images{folder.removeprefix('in')}.png"), noise(4, 4))


def test_a_folder_past_the_longest_path_is_an_error_and_no_dangling_link(tmp_path, deep_folders):
    save("in/a.png", noise(4, 4))
    os.chdir("in")
    for _ in range(25):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    os.chdir(tmp_path)
    assert "cannot be listed: File name too long" in cli("apply", "in", "-o", "out", status=2).stderr


@pytest.fixture
def full_temporary_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "w+b"))


def test_no_room_for_thumbnails_is_not_blamed_on_the_output(full_temporary_folder):
    save("in/a.png", noise(64, 64))
    said = cli("apply", "in", "-o", "out", "--duplicates=drop", status=1).stderr
    assert "TMPDIR" in said and "cannot be written" not in said


def test_no_room_for_overviews_is_not_blamed_on_the_output(full_temporary_folder):
    write_map("in/a.tif", noise(700, 1100))
    cli("tile", "in", "-o", "tiles", "--size", 512)
    predict("tiles", "predicted", np.float32)
    said = cli("untile", "tiles", "-o", "out", "--predictions", "predicted", "--argmax", status=1).stderr
    assert "TMPDIR" in said and "cannot be written" not in said
