"""Limits are read from made-up trees, laid out as Docker, Kubernetes and Slurm leave them."""

import os

import pytest

from cropctl.core import system
from cropctl.core.system import cpu_limit, memory_limit

GIB, UNLIMITED_V1 = 1 << 30, 9223372036854771712
V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 25 0:29 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "34 25 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)

# /proc/self/cgroup, /proc/self/mountinfo, the files under /sys/fs/cgroup, and the cores and bytes to find
MACHINES = {
    "docker v2": ("0::/", V2, {"cpu.max": "200000 100000", "memory.max": GIB}, 2, GIB),
    "a share of a core": ("0::/", V2, {"cpu.max": "20000 100000"}, 1, None),
    "no limit v2": ("0::/a", V2, {"a/cpu.max": "max 100000", "a/memory.max": "max"}, None, None),
    "systemd": ("0::/a", V2, {"a/memory.max": 3 * GIB, "a/memory.high": GIB}, None, GIB),
    "slurm v2": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "slurm/memory.max": 500 * GIB,
            "slurm/job_7/memory.max": 4 * GIB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/cpu.max": "800000 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_8/memory.max": GIB,
        },
        3,
        4 * GIB,
    ),
    "docker v1": (
        "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/",
        V1.format(top="/docker/ab"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GIB,
        },
        2,
        GIB,
    ),
    "slurm v1": (
        "5:cpuset:/other\n4:memory:/slurm/uid_1/job_7/step_0\n3:cpu,cpuacct:/\n0::/",
        V1.format(top="/"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/slurm/uid_1/job_7/memory.limit_in_bytes": 4 * GIB,
            "memory/slurm/uid_1/job_7/step_0/memory.limit_in_bytes": UNLIMITED_V1,
        },
        None,
        4 * GIB,
    ),
    "no limit v1": (
        "4:memory:/",
        V1.format(top="/"),
        {"memory/memory.limit_in_bytes": UNLIMITED_V1},
        None,
        None,
    ),
    "a host's path in a container": ("0::/kubepods/a:b", V2, {"memory.max": GIB}, None, GIB),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_tightest_limit_above_the_process_counts(tmp_path, machine):
    groups, mounts, limits, cores, memory = MACHINES[machine]
    files = {"proc/self/cgroup": groups, "proc/self/mountinfo": "20 1 8:1 / / rw - ext4  rw\n" + mounts}
    for name, text in (files | {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (cpu_limit(tmp_path), memory_limit(tmp_path)) == (cores, memory)


def test_another_system_has_no_limits(tmp_path):
    assert (cpu_limit(tmp_path), memory_limit(tmp_path)) == (None, None)


def test_the_limits_bound_the_default_workers_and_memory(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    for limit, expected in (2, 2), (100, 64), (None, 64):
        monkeypatch.setattr(system, "cpu_limit", lambda limit=limit: limit)
        assert system.usable_cores() == expected
    monkeypatch.setattr(system, "memory_limit", lambda: 100 << 20)
    assert system.default_budget() == 50 << 20
