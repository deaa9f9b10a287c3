"""`Worker`: what one process keeps for the length of a job."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

from cropctl.core.system import default_budget
from cropctl.errors import InputError
from cropctl.job.worker.features import features_for
from cropctl.job.worker.open_source import OpenImage, OpenSource
from cropctl.job.worker.open_stack import OpenStack
from cropctl.job.worker.open_tiles import OpenTiles
from cropctl.job.worker.pool import Pool
from cropctl.plan.render import Memo
from cropctl.sources.job import Job
from cropctl.sources.source import ImageFiles, Source, StoredTiles
from cropctl.sources.stamps import Digests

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

    def acquire(self, amount: int, check: Callable[[], None]) -> int:
        """Waits until there is room, calling `check` meanwhile. Returns the amount to `release`.

        A claim past the whole budget runs alone.
        """
        amount = min(amount, self.total)
        with self.queue:
            while amount > self.free.value:
                check()
                time.sleep(_WAIT_SECONDS)
            with self.lock:
                self.free.value -= amount
        return amount

    def release(self, amount: int) -> None:
        with self.lock:
            self.free.value += amount

    @contextmanager
    def claim(self, amount: int, check: Callable[[], None]) -> Iterator[None]:
        """A context between `acquire` and `release`."""
        amount = self.acquire(amount, check)
        try:
            yield
        finally:
            self.release(amount)


class Worker:
    """The threads, the memory and the job's features, which a process's tasks share."""

    def __init__(self, job: Job, threads: int, budget: MemoryBudget) -> None:
        self.job = job
        self.budget = budget
        self.pool = Pool(threads)
        self.digests = Digests(job.roots, self.pool.map)
        self._done: deque[int] = deque()
        # Counts work as done. The executor collects the counts for the progress bar.
        self.advance: Callable[[int], None] = self._done.append
        # A huge image is opened again for each of its shards, and its percentiles take a whole pass.
        self._memo_of = lru_cache(_MOST_MEMOS)(lambda key, stamp: Memo())
        self._features = features_for(self)

    @property
    def spill_bytes(self) -> int:
        """How much a task may hold of encoded samples, before they go to disk."""
        return min(SPILL_AFTER_BYTES, self.budget.total // (4 * self.pool.size))

    def open(self, source: Source, *, for_pixels: bool = False, with_objects: bool = True) -> OpenSource:
        """Reads a source's headers and labels, and plans it. An `InputError` names the file at fault.

        `for_pixels` says that it will be rendered too. Without objects, labels are read only where the
        pictures depend on them: to cut chips, or to paint masks.
        """
        if source.problem:
            raise InputError(source.problem)
        content = source.content
        opened: OpenSource
        if isinstance(content, StoredTiles):
            opened = OpenTiles(self.job, source, for_pixels)
        elif isinstance(content, ImageFiles) and content.pages and content.pages["image"].stands_for_stack:
            opened = OpenStack(self.job, source, for_pixels, self.open)
        else:
            opened = OpenImage(self.job, source, for_pixels)
        opened.with_objects = with_objects
        if for_pixels and opened.pictures["image"].info.windowed:
            opened.memo = self._memo_of(source.key, source.stamp)

        for make_feature in self._features:
            opened.features.append(make_feature(opened))
        for feature in opened.features:
            feature.before_planning()
        opened.make_plan()
        return opened

    def take_progress(self) -> int:
        """Returns how much was done since the last call."""
        total = 0
        for _ in range(len(self._done)):
            total += self._done.popleft()
        return total
