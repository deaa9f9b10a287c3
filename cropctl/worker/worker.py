"""What one process keeps for the length of a job."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from cropctl.core.system import default_budget
from cropctl.errors import InputError
from cropctl.plan.render import Memo
from cropctl.sources.contents import Digests
from cropctl.sources.job import Job
from cropctl.sources.source import Source
from cropctl.worker.open_image import OpenImage
from cropctl.worker.open_stack import OpenStack
from cropctl.worker.open_tiles import OpenTiles
from cropctl.worker.opening import OpenSource
from cropctl.worker.pool import Pool
from cropctl.worker.shared_stretch import SharedStretches
from cropctl.worker.tracing import Tracer

SPILL_AFTER_BYTES = 64 << 20
_WAIT_SECONDS = 0.002
_MOST_MEMOS = 4


class MemoryBudget(NamedTuple):
    """The memory that a machine's workers share, so that large images slow a job down but do not kill it."""

    total: int
    free: Any  # the bytes are in its `value`
    lock: Any
    queue: Any  # held while waiting, so that small claims cannot starve a large one

    @classmethod
    def among_threads(cls, total: int | None) -> "MemoryBudget":
        total = total or default_budget()
        return cls(total, SimpleNamespace(value=total), threading.Lock(), threading.Lock())

    @classmethod
    def among_processes(cls, total: int, context: Any) -> "MemoryBudget":
        return cls(total, context.Value("q", total, lock=False), context.Lock(), context.Lock())

    @contextmanager
    def claim(self, amount: int, check: Callable[[], None]) -> Iterator[None]:
        """Waits until there is room, calling `check` meanwhile. A claim past the whole budget runs alone."""
        amount = min(amount, self.total)
        with self.queue:
            while amount > self.free.value:
                check()
                time.sleep(_WAIT_SECONDS)
            with self.lock:
                self.free.value -= amount
        try:
            yield
        finally:
            with self.lock:
                self.free.value += amount


class Worker:
    """The threads, the memory and the cached plans that a process's tasks share."""

    def __init__(self, job: Job, threads: int, budget: MemoryBudget) -> None:
        self.job, self.budget = job, budget
        self.pool = Pool(threads)
        self.planner = job.planner
        self.digests = Digests(job.roots)
        self._tracer = Tracer(partial(budget.claim, check=self.pool.check))
        # A huge image is opened again for each of its shards, and its percentiles take a whole pass.
        self._memo_of = lru_cache(_MOST_MEMOS)(lambda *_: Memo())
        self._stretches = None
        if any(step.uses_whole_image for step in job.config.steps):
            self._stretches = SharedStretches(job, self._open)
        self._done: deque[int] = deque()

    @property
    def spill_bytes(self) -> int:
        """How much a task may hold of encoded samples, before they go to disk."""
        return min(SPILL_AFTER_BYTES, self.budget.total // (4 * self.pool.size))

    def open(self, source: Source, *, for_pixels: bool = False, with_objects: bool = True) -> OpenSource:
        """Reads a source's headers and labels, and plans it. An `InputError` names the file at fault.

        `for_pixels` says that it will be rendered too. Without objects, labels are read only where the
        pictures depend on them: to cut chips, or to paint masks.
        """
        opened = self._open(source, for_pixels, with_objects)
        if self._stretches:
            opened.prepare = self._stretches.prepare
        if for_pixels and opened.inputs[0].pictures[0].windowed:
            opened.memo = self._memo_of(source.key, source.stamp)
        return opened

    def _open(self, source: Source, for_pixels: bool = False, with_objects: bool = False) -> OpenSource:
        if source.problem:
            raise InputError(source.problem)
        opened: OpenSource
        if source.tiles:
            opened = OpenTiles(self.job, source, for_pixels)
        elif source.page and source.page["image"].stands_for_stack:
            opened = OpenStack(self.job, source, for_pixels, self.open)
        else:
            opened = OpenImage(self.job, source, for_pixels)
        opened.read(self.planner, self._tracer.trace, with_objects)
        return opened

    def advance(self, count: int) -> None:
        """Counts work as done. The executor collects the counts for the progress bar."""
        self._done.append(count)

    def take_progress(self) -> int:
        return sum(self._done.popleft() for _ in range(len(self._done)))
