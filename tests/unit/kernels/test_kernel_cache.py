"""Numba's cache on disk. Each run is a process of its own, with a cache in a temporary folder."""

import os
import shutil
import subprocess
import sys

import pytest

from cropctl.kernels import compiling
from tests.support.jobs import photos, process, tree

CODE = """
import logging, numpy as np
from cropctl.kernels.png import filter_rows, UP

logging.basicConfig(level=logging.INFO)
pixels = np.random.default_rng(0).integers(0, 256, (9, 70, 1), np.uint8)
assert np.array_equal(filter_rows(pixels, np.arange(1, 9), UP)[:, 1:], np.diff(pixels[..., 0], axis=0))
"""

DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed within": lambda data: data[:200] + bytes(len(data[200:2000])) + data[2000:],
    "one bit": lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:],
}


def compiles(cache, **variables):
    """Runs a kernel, checks its result, and returns whether it had to be compiled."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)} | variables
    done = subprocess.run([sys.executable, "-c", CODE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return "compiling kernels" in done.stderr


@pytest.fixture(scope="module")
def sound_cache(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert compiles(cache)
    return cache


@pytest.fixture
def cache(sound_cache, tmp_path):
    return shutil.copytree(sound_cache, tmp_path / "cache")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "damage"),
    [("*.*", "emptied"), ("*.nbi", "cut"), ("*.nbc", "zeroed within"), ("*.nbc", "one bit")],
)
def test_a_damaged_cache_is_compiled_again_once(cache, files, damage):
    for path in cache.rglob(files):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(cache), compiles(cache)] == [True, False]


@pytest.mark.slow
def test_a_cache_that_cannot_be_mended_is_not_used(cache):
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert compiles(cache)


@pytest.mark.slow
def test_two_cpus_share_no_file(cache):
    (index,) = cache.rglob("*.nbi")
    before = index.read_bytes()
    assert compiles(cache, NUMBA_CPU_NAME="generic")
    assert index.read_bytes() == before and len(list(cache.rglob("*.nbi"))) == 2
    assert not compiles(cache) and not compiles(cache, NUMBA_CPU_NAME="generic")


def test_the_hosts_cpu_is_in_the_files_names(monkeypatch):
    tag = compiling.build_tag.__wrapped__
    tags = [tag()]
    monkeypatch.setattr(compiling.llvm, "get_host_cpu_name", lambda: "other")
    tags.append(tag())
    features = compiling.llvm.FeatureMap({"avx2": False})
    monkeypatch.setattr(compiling.llvm, "get_host_cpu_features", lambda: features)
    assert len({*tags, tag()}) == 3


@pytest.mark.slow
def test_a_command_after_its_cache_was_emptied_writes_the_same_bytes(tmp_path):
    photos(tmp_path / "images", 1, (300, 300))
    options = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}}
    process("tile", "images", "--size=256", "-o", "before", **options)
    cached = list((tmp_path / "cache").rglob("*.nb?"))
    for path in cached:
        path.write_bytes(b"")
    process("tile", "images", "--size=256", "-o", "after", **options)
    assert cached and all(path.stat().st_size for path in cached)
    assert tree(tmp_path / "after") == tree(tmp_path / "before")
