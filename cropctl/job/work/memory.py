"""The memory that a process's workers share, so that large images slow a job down instead of killing it."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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


class Budget:
    def __init__(self, total: int, check: Callable[[], None]) -> None:
        self.total = self._free = total
        self._check = check
        self._changed = threading.Condition()
        self._queue = threading.Lock()  # held while waiting, so that small claims cannot starve a large one

    @contextmanager
    def claim(self, amount: int) -> Iterator[None]:
        """Waits until there is room. A claim past the whole budget runs alone."""
        amount = min(amount, self.total)
        with self._queue, self._changed:
            while amount > self._free:
                self._changed.wait(0.1)
                self._check()
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify()
