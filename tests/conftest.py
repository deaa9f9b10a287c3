"""Settings and fixtures for all tests.

- `unit/PACKAGE/` tests one package of cropctl.
- `manual/PAGE/` runs whole jobs, and checks what that page of docs/ and its reference promise.
- `damage/` runs commands on damaged inputs.
- `support/` holds what several test files share.
"""

import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.s3_server import s3  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# In Python 3.11, Dask's profiler can deadlock with a thread that is starting (CPython's gh-106883).
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"

# `make quick` leaves out the tests that are marked slow, those that read the corpus, and whole jobs, which
# take minutes together. Of the whole jobs it keeps a cheap file or two for each page of docs/.
WHOLE_JOBS = ("tests/damage/", "tests/manual/")
QUICK_JOBS = (
    "tests/manual/captions/test_steps.py",
    "tests/manual/classification/test_classes.py",
    "tests/manual/datasets/test_recognising.py",
    "tests/manual/detection/test_classes.py",
    "tests/manual/detection/test_tasks.py",
    "tests/manual/duplicates/test_duplicates.py",
    "tests/manual/images/test_color.py",
    "tests/manual/inputs/test_folders.py",
    "tests/manual/label_formats/test_reading_labels.py",
    "tests/manual/large_images/test_windowed.py",
    "tests/manual/limits/test_limits.py",
    "tests/manual/loading/test_dataset.py",
    "tests/manual/looking/test_inspect_masks.py",
    "tests/manual/maps/test_geo.py",
    "tests/manual/merging/test_writing.py",
    "tests/manual/microscopy/test_whole_stacks.py",
    "tests/manual/models/test_call.py",
    "tests/manual/output/test_stored_versions.py",
    "tests/manual/reruns/test_bad_inputs.py",
    "tests/manual/scale/test_layouts_on_stores.py",
    "tests/manual/segmentation/test_thinning.py",
    "tests/manual/super_resolution/test_pair_grids.py",
    "tests/manual/systems/test_portable_names.py",
    "tests/manual/tiling/test_scales_and_flat.py",
    "tests/manual/volumes/test_looking.py",
    "tests/manual/warnings/test_mistakes.py",
    "tests/manual/test_examples.py",  # for its checks of links
)

# `make test-stress` runs these, and `make test` all the others. They kill runs, start clusters and servers,
# compile kernels afresh or sweep hundreds of random jobs. That is slow, and seldom a newcomer's concern.
STRESS_TESTS = (
    "tests/damage/test_mutations.py",
    "tests/manual/loading/test_jobs.py",
    "tests/manual/looking/test_plan_agrees_with_run.py",
    "tests/manual/merging/test_piles.py",
    "tests/manual/models/test_calling_process.py",
    "tests/manual/reruns/test_interruptions.py",
    "tests/manual/reruns/test_random_arrangements.py",
    "tests/manual/scale/test_executors.py",
    "tests/manual/scale/test_jobs_on_stores.py",
    "tests/manual/systems/test_systems.py",
    "tests/unit/kernels/test_kernel_cache.py",
    "tests/unit/kernels/test_processes.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_slow_job = item.nodeid.startswith(WHOLE_JOBS) and not item.nodeid.startswith(QUICK_JOBS)
        if is_slow_job or "corpus" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith(STRESS_TESTS):
            item.add_marker(pytest.mark.stress)
        if sys.platform == "win32" and (posix := item.get_closest_marker("posix")):
            item.add_marker(pytest.mark.skip(reason=f"POSIX only: {posix.args[0]}"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all the tests and libraries


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    """A sync matters only in a power cut. Tests of syncing count the calls, and child processes do sync."""
    monkeypatch.setattr(os, "fsync", os.fstat)  # which fails for a closed file too


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def no_waiting(monkeypatch):
    """Storage tries a failed request twice more, with no pause."""
    monkeypatch.setattr("cropctl.storage.faults.WAITS", (0, 0))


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
