"""The memory that a machine's workers share, so that large images slow a job down instead of killing it."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

_WAIT_SECONDS = 0.002
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def default_budget() -> int:
    """Half of what is free, or of the container's limit. The estimates leave out the codecs' own buffers."""
    bounds = [8 << 30]
    with suppress(AttributeError, ValueError, OSError):
        bounds[0] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, IndexError):
        bounds.append(int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) << 10)
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # "max" is no limit
            bounds.append(int(Path(path).read_text()))
    return min(bounds) // 2


class Ledger(NamedTuple):
    """How much of a budget is free."""

    total: int
    free: Any  # its `value`
    lock: Any
    queue: Any  # held while waiting, so that small claims cannot starve a large one

    @classmethod
    def among_threads(cls, total: int | None) -> "Ledger":
        total = total or default_budget()
        return cls(total, SimpleNamespace(value=total), threading.Lock(), threading.Lock())

    @classmethod
    def among_processes(cls, total: int, context: Any) -> "Ledger":
        return cls(total, context.Value("q", total, lock=False), context.Lock(), context.Lock())


class Budget:
    def __init__(self, ledger: Ledger, check: Callable[[], None]) -> None:
        self.total, self._free, self._lock, self._queue = ledger
        self._check = check

    @contextmanager
    def claim(self, amount: int) -> Iterator[None]:
        """Waits until there is room. A claim past the whole budget runs alone."""
        amount = min(amount, self.total)
        with self._queue:
            while amount > self._free.value:
                self._check()
                time.sleep(_WAIT_SECONDS)
            with self._lock:
                self._free.value -= amount
        try:
            yield
        finally:
            with self._lock:
                self._free.value += amount
