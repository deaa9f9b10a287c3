"""What cropctl asks of the operating system: how many cores and how much memory it may use."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

from cropctl.core.cgroups import cpu_limit, memory_limit

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # glibc's malloc.h
KEPT_BYTES = 256 << 20


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_limit() or cores)


def default_budget() -> int:
    """The bytes for pixels: half of what is free, as the estimates leave out the codecs' own buffers."""
    bounds = [8 << 30]
    with suppress(AttributeError, ValueError, OSError):
        bounds[0] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, IndexError):
        bounds.append(int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]) << 10)
    if limit := memory_limit():
        bounds.append(limit)
    return min(bounds) // 2


def tune_process() -> None:
    """Tunes a process that runs nothing but a job, before any thread starts. Never call it from the API."""
    # The workers are the only parallelism, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each large buffer back to the system, so the next image would fault all its pages in again.
    _mallopt(_M_ARENA_MAX, 1)  # only the first arena can hold buffers past 64 MB
    _mallopt(_M_MMAP_MAX, 0)
    _mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def keep_buffers(keep: bool) -> None:
    """Lets a Dask worker reuse large buffers during a job. Dask tells glibc to give them back at once."""
    if (given := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdecimal():
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20 if keep else 128 << 10)  # glibc's ceiling, and its default
        _mallopt(_M_TRIM_THRESHOLD, 64 << 20 if keep else int(given))


def _mallopt(parameter: int, value: int) -> None:
    with suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).mallopt(parameter, value)
