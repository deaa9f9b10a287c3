import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# In Python 3.11, Dask's profiler can deadlock with a thread that is starting (CPython's gh-106883).
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"

# These take minutes together, though each is quick. `make quick` keeps a few of their files.
SLOW_TOGETHER = (
    "tests/damage/",
    "tests/defaults/",
    "tests/detections/",
    "tests/job/",
    "tests/formats/test_jobs.py",
    "tests/formats/test_every_format.py",
    "tests/labels/test_misreading.py",
    "tests/maps/",
    "tests/models/",
    "tests/photos/",
    "tests/preflight/",
    "tests/storage/",
    "tests/operators/test_chains.py",
    "tests/operators/test_untiling.py",
)
QUICK_JOBS = ("test_bad_inputs.py", "test_folders.py", "test_mistakes.py", "test_stored_versions.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        adds_up = item.nodeid.startswith(SLOW_TOGETHER) and item.path.name not in QUICK_JOBS
        if adds_up or "corpus" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)
        if sys.platform == "win32" and (posix := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(reason=f"POSIX only: {posix.args[0]}"))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def corpus():
    """The folder of public test files, which are not part of the project."""
    if "CROPCTL_CORPUS" not in os.environ:
        pytest.skip("CROPCTL_CORPUS is not set")
    return Path(os.environ["CROPCTL_CORPUS"]).resolve()


@pytest.fixture
def load_dataset(monkeypatch, tmp_path):
    """`datasets.load_dataset` for a folder, offline and with a cache of its own."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda path, **options: datasets.load_dataset(str(path), cache_dir=str(tmp_path / "hf"), **options)
