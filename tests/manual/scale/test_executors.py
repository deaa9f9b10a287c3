"""Processes and a Dask cluster write the bytes that threads do."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import cropctl
from cropctl.job.executors import processes_for
from cropctl.job.executors.base import Threads
from cropctl.job.worker.shard import write_shard
from tests.support.jobs import COMMAND, ON_WINDOWS, SAMPLE_DATA, cli, photos, tree
from tests.support.photo_sets import encoded, pack, scenery

pytestmark = pytest.mark.slow


@pytest.fixture
def many_shards(tmp_path):
    """The arguments of a job of 77 shards, whose result is in `local`."""
    photos(tmp_path / "images", 4, (300, 300))
    arguments = ["tile", tmp_path / "images", "--size=32", "--stride=12", "--format=npy", "--shard-size=30"]
    cli(*arguments, "-o", tmp_path / "local")
    return arguments


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_processes_are_used_only_where_they_have_enough_to_do():
    plenty = 64 << 30
    assert processes_for(64, tasks=1000, items=10**6, memory=plenty) == (61 if ON_WINDOWS else 64)
    assert processes_for(64, tasks=1, items=1000, memory=plenty) == 1
    assert processes_for(64, tasks=500, items=500, memory=plenty) == 1
    assert processes_for(64, tasks=1000, items=10**6, memory=1 << 30) == 4


def test_processes_end_with_their_parent_and_write_the_same_bytes(tmp_path, many_shards):
    arguments = [*many_shards, "-o", tmp_path / "out", "--workers=8", "--memory=2G"]
    with subprocess.Popen([*COMMAND, *arguments]) as run:
        wait_until((tmp_path / "out/manifest/000000.jsonl").exists)
        children = psutil.Process(run.pid).children()
        run.kill()
    assert len(children) >= 2

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, children)))
    subprocess.run([*COMMAND, *arguments, "--rebuild"], check=True)
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


def test_tasks_that_run_twice_at_once_change_nothing(tmp_path, many_shards, monkeypatch):
    map_once = Threads.map

    def map_twice(self, task, items, advance):
        return map_once(self, task, (i for i in items for _ in range(1 + (task is write_shard))), advance)

    monkeypatch.setattr(Threads, "map", map_twice)
    cli(*many_shards, "-o", tmp_path / "out", "--workers=3")
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.parquet"])
def test_a_cluster_reads_a_download(tmp_path, cluster, name):
    photos = {f"{n}.jpg": encoded(scenery(n // 2, 96, 96 + 16 * n)) for n in range(6)}
    if name == "a.parquet":
        pq.write_table(pa.table({"image": list(photos.values()), "text": list(photos)}), tmp_path / name)
    else:
        pack(tmp_path / name, photos | {f"{n}.txt": "A view" for n in range(6)})
    given = {"images": tmp_path / name, "captions": True, "duplicates": "drop"}
    steps = [{"filter": {"min_sharpness": 1}}, {"aspect_bucket": {"area": 64, "step": 8, "min_side": 32}}]
    for output, how in ("local", {}), ("out", {"scheduler": cluster.scheduler.address}):
        assert cropctl.run({"input": given, "steps": steps, "output": tmp_path / output}, **how).samples == 3
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


def test_a_cluster_writes_the_same_bytes_with_labels_and_failures(tmp_path, cluster):
    def run(name, **how):
        given = {"images": SAMPLE_DATA / "images", "labels": SAMPLE_DATA / "instances.json"}
        steps = [{"tile": {"size": 480, "edge": "drop"}}]
        output = {"path": tmp_path / name, "format": "webdataset", "shard_size": 2, "encode": "jpeg"}
        return cropctl.run({"input": given, "steps": steps, "output": output, "on_error": "skip"}, **how)

    assert run("local").failed
    assert run("out", scheduler=cluster.scheduler.address).samples
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


@pytest.mark.parametrize(
    ("masks", "labels"),
    [
        (
            {"paint": "instances"},
            {"path": SAMPLE_DATA / "instances.json", "map": {"boat": "car"}, "keep": "car"},
        ),
        (
            {"path": SAMPLE_DATA / "masks/harbour", "map": {4: 1, "other": 0}},
            {"trace": "instances", "min_visible": 0},
        ),
    ],
    ids=["paint", "trace"],
)
def test_a_cluster_maps_paints_and_traces_alike(tmp_path, cluster, masks, labels):
    def run(name, **how):
        given = {"images": SAMPLE_DATA / "images/harbour/01.jpg", "masks": masks, "labels": labels}
        output = {"path": tmp_path / name, "labels": "yolo", "task": "obb", "shard_size": 2}
        return cropctl.run({"input": given, "steps": [{"tile": {"size": 400}}], "output": output}, **how)

    assert run("local").objects["written"]
    run("out", scheduler=cluster.scheduler.address)
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


@pytest.mark.posix("it sends a signal")
def test_ctrl_c_stops_a_run_on_a_cluster(tmp_path, cluster, many_shards):
    arguments = [*many_shards, "-o", tmp_path / "out", "--scheduler", cluster.scheduler.address]
    with subprocess.Popen([*COMMAND, *arguments]) as run:
        wait_until((tmp_path / "out/manifest/000000.jsonl").exists)
        run.send_signal(signal.SIGINT)
    assert run.returncode == 130
    assert cli(*arguments).stderr.count("nothing to do") == 0
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


def test_a_worker_of_another_version_is_refused_at_the_start(tmp_path, cluster, many_shards):
    address = min(cluster.nthreads())
    cluster.run(exec, "import cropctl; cropctl.__version__ += '+other'", {}, workers=[address])
    try:
        said = cli(*many_shards, "-o", tmp_path / "out", "--scheduler", cluster.scheduler.address, status=2)
    finally:
        cluster.run(exec, f"import cropctl; cropctl.__version__ = {cropctl.__version__!r}", {})
    assert f"the worker {address} has cropctl {cropctl.__version__}+other" in said.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs by process")
def test_a_worker_that_cannot_see_the_input_is_refused_at_the_start(tmp_path, cluster, monkeypatch):
    photos(tmp_path / "private", 1)
    monkeypatch.chdir(tmp_path)
    arguments = ["tile", "/proc/self/cwd/private", "--size=8", "-o", "out"]
    assert "cannot see" in cli(*arguments, "--scheduler", cluster.scheduler.address, status=2).stderr


def test_a_worker_that_is_killed_midway_changes_nothing(tmp_path, cluster, many_shards):
    victim = min(cluster.run(os.getpid).values())
    with ThreadPoolExecutor() as threads:
        killer = threads.submit(
            lambda: (
                wait_until((tmp_path / "out/manifest/000005.jsonl").exists) or psutil.Process(victim).kill()
            )
        )
        cli(*many_shards, "-o", tmp_path / "out", "--scheduler", cluster.scheduler.address)
    killer.result()
    assert tree(tmp_path / "out") == tree(tmp_path / "local")


def test_an_address_where_no_scheduler_listens_is_a_clear_error(tmp_path, monkeypatch):
    photos(tmp_path / "images", 1)
    monkeypatch.setattr("cropctl.job.executors.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*closed.getsockname())
        said = cli(
            "tile", tmp_path / "images", "--size=8", "-o", tmp_path / "out", "--scheduler", address, status=2
        )
    assert f"no Dask scheduler answers at {address}" in said.stderr
