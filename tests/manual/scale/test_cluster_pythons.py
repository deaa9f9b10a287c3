"""A cluster on another version of Python is refused before any code is sent to it."""

import sys

import pytest
from distributed import Client, LocalCluster

from tests.support.jobs import cli, photos

# What Dask reports of a machine. Two real Pythons would make the test depend on a second environment.
PRETEND = """
import distributed.versions as versions
real = versions.get_system_info
versions.get_system_info = lambda: real() | {"python": "3.99.0.final.0"}
"""


@pytest.mark.slow
def test_a_worker_on_another_python_is_refused_and_is_sent_no_function(tmp_path, monkeypatch):
    photos(tmp_path / "images", 1)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        (worker,) = client.run(exec, PRETEND, {})
        for method in "run", "run_on_scheduler", "submit":
            monkeypatch.setattr(Client, method, lambda *_, **__: pytest.fail("a function was sent"))
        said = cli(
            "tile", "images", "--size=8", "-o", "out", "--scheduler", cluster.scheduler.address, status=2
        )
    own = f"3.{sys.version_info.minor}"
    assert f"the worker {worker} runs Python 3.99, but this command runs Python {own}" in said.stderr
    assert not (tmp_path / "out").exists()
