"""The CPU and memory limits that Docker, Kubernetes, Slurm and systemd set through Linux's control groups.

A limit on any group above this process binds it too, so the tightest one on the way up counts.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_NO_MEMORY_LIMIT = 1 << 62  # version 1 writes "no limit" as a number above this


@cache
def cpu_limit(root: Path = Path("/")) -> int | None:
    """Returns the CPU quota in cores, rounded up, or None if there is none."""
    limits = []
    for group in _groups("cpu", root):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0 and period > 0:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def memory_limit(root: Path = Path("/")) -> int | None:
    """Returns the bytes past which the process is throttled or killed, or None if there is no limit."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (limit for group in _groups("memory", root) for name in names for limit in _numbers(group, name))
    return min((limit for limit in limits if 0 < limit < _NO_MEMORY_LIMIT), default=None)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Yields the folders of this process's group and of those above it, in both versions of cgroups."""
    own: dict[str, PurePosixPath] = {}  # by controller, which is "" in version 2
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for line in _lines(root / "proc/self/mountinfo"):
        fields = line.split(" ")
        top, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options):
            group = own.get("" if kind == "cgroup2" else controller)
            # A container may mount only its own part of the tree, which starts at `top`.
            inside = group.relative_to(top) if group and group.is_relative_to(top) else PurePosixPath()
            yield from (root / mount_point.lstrip("/") / part for part in (inside, *inside.parents))


def _lines(path: Path) -> list[str]:
    with suppress(OSError):  # not Linux, or not a file of this version
        return [line for line in path.read_text("utf-8", "surrogateescape").split("\n") if line]
    return []


def _numbers(group: Path, *names: str) -> list[int]:
    """Returns the numbers in the group's files, or none if one says `max`, which means no limit."""
    with suppress(ValueError):
        return [int(word) for name in names for line in _lines(group / name) for word in line.split()]
    return []
