"""Settings for a process that does nothing but a job. They are not for a program that imports cropctl."""

import ctypes
import os
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # glibc's malloc.h
KEPT_BYTES = 256 << 20


def tune_process() -> None:
    """Call it before any thread starts."""
    # The workers are the only parallelism, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc gives each large buffer back to the system, so the next image would fault all its pages in again.
    _mallopt(_M_ARENA_MAX, 1)  # only the first arena can hold buffers past 64 MB
    _mallopt(_M_MMAP_MAX, 0)
    _mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def keep_buffers(keep: bool) -> None:
    """For the length of a job on a Dask worker, whose nanny has told glibc to keep next to nothing."""
    if (given := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdecimal():
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20 if keep else 128 << 10)  # glibc's ceiling, and its default
        _mallopt(_M_TRIM_THRESHOLD, 64 << 20 if keep else int(given))


def _mallopt(parameter: int, value: int) -> None:
    with suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).mallopt(parameter, value)
