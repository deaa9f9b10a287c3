"""Decides when a kernel may use all cores. It imports no Numba, so it can load before any thread or fork."""

import os
import threading

_thread = threading.local()
_first_process = os.getpid()


def stay_on_one_core() -> None:
    """Marks this thread as one of several workers, which run kernels side by side."""
    _thread.is_worker = True


def may_use_all_cores() -> bool:
    """False in a worker thread, and in a child process, such as a DataLoader's: their siblings need cores."""
    if hasattr(_thread, "is_worker") or os.getpid() != _first_process:
        return False
    import multiprocessing  # slow, and this module is loaded at every start

    return multiprocessing.parent_process() is None
