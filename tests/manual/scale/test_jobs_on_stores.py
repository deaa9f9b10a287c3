"""Whole commands against a bucket, a web server and the Hugging Face Hub, each a mock on 127.0.0.1."""

import errno
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from cropctl.storage import listing, open_folder
from tests.support.jobs import ROOT, cli, load, noise, photos, process, report, save, tree
from tests.support.web_server import Site, serving

pytestmark = pytest.mark.usefixtures("no_waiting")


def tile(images, output, *more, size=20, **how):
    return report("tile", images, f"--size={size}", "-o", output, *more, **how)


@pytest.fixture
def bucket(s3, tmp_path):
    """A bucket with two photos of one tile each, and their masks."""
    for key in photos(tmp_path / "team/raw", 2, (20, 20)):
        save(tmp_path / f"team/masks/{key}.png", noise(20, 20, 0))
    return s3.bucket(tree(tmp_path))


@pytest.mark.parametrize("images", ["team/raw/", "team/raw", "team/raw/*.png"])
def test_a_job_stays_inside_the_prefixes_that_it_may_use(s3, bucket, images):
    s3.allowed = ("team/raw/", "team/masks/", "team/out/")
    arguments = f"{bucket}/{images}", f"{bucket}/team/out", "--masks", f"{bucket}/team/masks"
    assert [tile(*arguments)["shards_written"] for _ in range(2)] == [1, 0]
    assert tile(*arguments, "--overwrite", size=10)["samples"] == 8
    cli("verify", f"{bucket}/team/out")
    cli("untile", f"{bucket}/team/out", "-o", f"{bucket}/team/masks/back")
    assert s3.outside == []


def test_one_file_needs_no_right_to_list(s3, bucket, tmp_path):
    s3.fault = lambda _, path: path.strip("/") == bucket.removeprefix("s3://") and (403, "AccessDenied")
    assert tile(f"{bucket}/team/raw/00.png", tmp_path / "out")["samples"] == 1


@pytest.mark.parametrize(("images", "said"), [("team/empty", "does not exist"), ("team/raw", "is refused")])
def test_an_empty_prefix_and_a_refused_one_are_told_apart(s3, bucket, tmp_path, images, said):
    s3.allowed = ("team/empty/",)
    arguments = "tile", f"{bucket}/{images}", "--size=20", "-o", tmp_path / "out"
    assert said in cli(*arguments, status=1 if said == "is refused" else 2).stderr


@pytest.mark.slow
def test_the_advice_for_a_public_bucket_works(s3, bucket, tmp_path, monkeypatch):
    name = bucket.removeprefix("s3://")
    everyone = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{name}/*"}
    s3.client.put_bucket_policy(Bucket=name, Policy=json.dumps({"Statement": [everyone]}))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    arguments = "tile", f"{bucket}/team/raw", "--size=20", "-o", tmp_path / "out", "--json"
    advice = re.search(r"for a public bucket (\w+)=(\w+)", process(*arguments, status=1).stderr)
    monkeypatch.setenv(advice[1], advice[2])
    assert json.loads(process(*arguments).stdout)["samples"] == 2


@pytest.mark.parametrize("fault", ["missing", "full"])
def test_a_listing_with_no_temporary_space_blames_no_input(tmp_path, monkeypatch, fault):
    photos(tmp_path / "images", 1)
    monkeypatch.setattr(listing, "_BYTES_IN_MEMORY", 1)
    if fault == "missing":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "none"))
    elif os.path.exists("/dev/full"):
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "w+b"))  # noqa: SIM115
    else:
        pytest.skip("needs /dev/full")
    said = cli("tile", tmp_path / "images", "--size=20", "-o", tmp_path / "out", status=1).stderr
    assert "set TMPDIR" in said and "cannot be listed" not in said


@pytest.mark.parametrize(("number", "advice"), [(errno.ESTALE, "the mount"), (errno.EMFILE, "ulimit -n")])
def test_a_listing_that_the_machine_fails_exits_1(tmp_path, monkeypatch, number, advice):
    photos(tmp_path / "images", 1)
    scandir = os.scandir

    def failing(path):
        if Path(path).name == "images":
            raise OSError(number, os.strerror(number))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    assert advice in cli("tile", tmp_path / "images", "--size=20", "-o", tmp_path / "out", status=1).stderr


class Hub(Site):
    """The parts of the Hub's API that list and read the dataset `team/photos`."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        if "/resolve/main/" in path:
            self.path = "/" + path.partition("/resolve/main/")[2]
            return super().do_GET()
        if path.endswith("/tree/main"):
            return self.answer([{"type": "directory", "path": "raw", "oid": "0"}])
        if path.endswith("/tree/main/raw"):
            return self.answer(self.files())
        return self.answer({"id": "team/photos"})

    def do_POST(self):  # paths-info
        asked = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(self.files() if b".npy" in asked else [{"type": "directory", "path": "raw", "oid": "0"}])

    def files(self):
        files = tree(self.directory).items()
        return [
            {"type": "file", "path": n, "size": len(d), "oid": hashlib.sha1(d).hexdigest()} for n, d in files
        ]

    def answer(self, value):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


def check_that_a_replacement_is_redone(url, tmp_path):
    """The two files have the same size, so only a version tells them apart."""
    for seed in 1, 2:
        pixels = save(path := tmp_path / "site/raw/a.npy", noise(20, 20, seed=seed))
        os.utime(path, (seed * 1e8, seed * 1e8))
        assert [tile(url, tmp_path / "out")["shards_written"] for _ in range(2)] == [1, 0]
        (written,) = (tmp_path / "out").rglob("*.png")
        assert np.array_equal(load(written), pixels)
    # A source in several shards is looked at again after it is read, and must not seem to have changed.
    split = tile(url, tmp_path / "split", "--shard-size=1", size=10)
    assert (split["samples"], split["warnings"]) == (4, [])


@pytest.mark.parametrize("images", ["raw", "raw/*.npy", "raw/a.npy"])
def test_an_input_that_is_replaced_on_a_web_server_is_redone(tmp_path, monkeypatch, images):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(Site, tmp_path / "site") as url:
        check_that_a_replacement_is_redone(f"{url}/{images}", tmp_path)


@pytest.mark.slow
def test_an_input_that_is_replaced_on_the_hub_is_redone(tmp_path):
    """In a process of its own, because the Hub's client reads its endpoint when it is imported."""
    code = f"""
import pathlib
from tests.manual.scale.test_jobs_on_stores import check_that_a_replacement_is_redone
check_that_a_replacement_is_redone("hf://datasets/team/photos/raw", pathlib.Path({str(tmp_path)!r}))
"""
    environment = {n: v for n, v in os.environ.items() if not re.search("^HF_|^HUGGING|_PROXY$", n.upper())}
    with serving(Hub, tmp_path / "site") as url:
        environment |= {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        environment |= {"https_proxy": url}  # so that no request can reach the real Hub
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True)


def test_a_web_server_that_tells_no_version_is_still_read(tmp_path, monkeypatch):
    class Undated(Site):
        def send_header(self, name, value):
            if name != "Last-Modified":
                super().send_header(name, value)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    photos(tmp_path / "site/raw", 2, (20, 20))
    with serving(Undated, tmp_path / "site") as url:
        assert [entry.version for entry in open_folder(f"{url}/raw").walk()] == ["", ""]
        assert tile(f"{url}/raw", tmp_path / "out")["samples"] == 2
