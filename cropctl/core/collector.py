"""Pauses Python's garbage collector, which would take half the time of reading labels or planning tiles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many lists and tuples and no cycles. The collector would visit each many times."""
    if not gc.isenabled():  # whoever paused it, perhaps another thread, will resume it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
