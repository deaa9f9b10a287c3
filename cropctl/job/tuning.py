"""Settings for a process that does nothing but a job. They are not for a program that imports cropctl."""

import ctypes
import gc
import os
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # glibc's malloc.h
KEPT_BYTES = 256 << 20


def tune_process() -> None:
    """Call it before any thread starts."""
    # The workers are the only parallelism, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and each collection stops every worker.
    gc.set_threshold(20_000, 20, 20)
    # glibc gives each large buffer back to the system, so the next image would fault all its pages in again.
    with suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # only the first arena can hold buffers past 64 MB
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)
