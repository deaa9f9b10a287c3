import json
import sys

import pytest

from tests.damage.runner import CappedRunner
from tests.damage.valid_inputs import IMAGES, STEPS, TILING
from tests.support.jobs import cli
from tests.support.photo_sets import write


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """A folder with the tiles that the detections are for."""
    root = tmp_path_factory.mktemp("tiles")
    write(root, IMAGES)
    cli("tile", root / "images", "-o", root / "tiles", *TILING)
    return root / "tiles"


@pytest.fixture(scope="session")
def runner(tiles):
    if sys.platform != "linux":
        pytest.skip("POSIX only: Linux alone enforces the cap on memory")
    warm_up = ["tile", tiles.parent / "images", "-o", tiles.parent / "out", *TILING]
    for step in STEPS:
        warm_up += ["--step", json.dumps(step)]
    with CappedRunner(warm_up) as runner:
        yield runner


@pytest.fixture
def capped(runner, tmp_path):
    """Runs a command under the cap on time and memory, and returns what it prints."""

    def run(*arguments, status):
        outcome = runner.run(tmp_path, arguments)
        assert (outcome.status, outcome.fault) == (status, None), outcome.output[-2000:]
        return outcome.output

    return run
