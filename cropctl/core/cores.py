"""Decides when a kernel may use all cores. It imports no Numba, so it can load before any thread or fork."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cropctl.core.system import usable_cores

# Numba's workqueue layer aborts the process when two threads enter it at once.
_all_cores = threading.Lock()
_thread = threading.local()
# GNU OpenMP kills a forked child that enters it after its parent has.
_first_process = os.getpid()


def stay_on_one_core() -> None:
    """Marks this thread as one of several workers, which run kernels side by side."""
    _thread.is_worker = True


def may_use_all_cores() -> bool:
    if hasattr(_thread, "is_worker") or os.getpid() != _first_process:
        return False
    import multiprocessing  # slow, and this module is loaded at every start

    return multiprocessing.parent_process() is None and usable_cores() > 1


@contextmanager
def claim_all_cores() -> Iterator[bool]:
    """Tries to take Numba's threads, and yields whether it did. A caller that did not runs on one core."""
    claimed = _all_cores.acquire(blocking=False)
    try:
        yield claimed
    finally:
        if claimed:
            _all_cores.release()
