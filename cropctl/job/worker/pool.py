"""Threads that each take a task of their own, and help with the others' when there is none left.

With many shards, no work changes hands. With few, or with one huge image, all threads are still busy.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from time import monotonic
from typing import Any, TypeVar

from cropctl.core.system import stay_on_one_core

T = TypeVar("T")
R = TypeVar("R")
STOP_SECONDS = 1.0  # to wait for a thread that is inside a codec; it gives up as soon as it is out


class Stopped(BaseException):
    """The job was interrupted, or another task has failed."""


class _Map:
    """One call of `Pool.map`. Threads take its items in order, up to `limit`."""

    def __init__(self, function: Callable[[Any], Any], items: list[Any], depth: int, ahead: int) -> None:
        self.function = function
        self.items = items
        self.depth = depth
        self.taken = 0
        self.limit = min(ahead, len(items))
        self.finished = 0
        self.results: dict[int, tuple[Any, BaseException | None]] = {}


class Pool:
    """Runs tasks (`submit`), and lets a task share out its own items (`map`), to any depth."""

    def __init__(self, size: int) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._tasks: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._maps: list[_Map] = []
        self._stopped = False
        self._here = threading.local()
        self._threads: list[threading.Thread] = []
        self.grow_to(size)

    @property
    def size(self) -> int:
        return len(self._threads)

    def grow_to(self, size: int) -> None:
        while self.size < size:
            thread = threading.Thread(target=self._serve, daemon=True)
            thread.start()
            self._threads.append(thread)

    def submit(self, task: Callable[[], R]) -> Future[R]:
        future: Future[R] = Future()
        with self._changed:
            self.check()
            self._tasks.append((future, task))
            self._changed.notify_all()
        return future

    def run(self, task: Callable[[], R]) -> R | None:
        """Runs a task and waits for it. Returns None if the pool is stopped first."""
        try:
            return self.submit(task).result()
        except Stopped:
            return None

    def check(self) -> None:
        """Raises `Stopped` once the pool is stopped. Long work calls it often."""
        if self._stopped:
            raise Stopped

    def stop(self) -> None:
        """Cancels the tasks that are waiting, and tells those that are running to give up."""
        with self._changed:
            self._stopped = True
            while self._tasks:
                self._tasks.pop()[0].set_exception(Stopped())
            self._changed.notify_all()
        deadline = monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - monotonic(), 0))

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yields the results in order. The calling thread works too, and others run only a little ahead."""
        items = list(items)
        if len(items) == 1:
            self.check()
            return map(function, items)
        return self._shared(function, items)

    def _shared(self, function: Callable[[T], R], items: list[T]) -> Iterator[R]:
        work = _Map(function, items, getattr(self._here, "depth", 0) + 1, 2 * self.size)
        with self._changed:
            self._maps.append(work)
            self._changed.notify_all()
        try:
            for index in range(len(items)):
                self.check()
                yield self._result(work, index)
        finally:
            with self._changed:
                self._maps.remove(work)
                # After a failure, the caller closes files that its helpers may still be reading.
                self._changed.wait_for(lambda: work.finished == work.taken or self._stopped)

    def _result(self, work: _Map, index: int) -> Any:
        with self._changed:
            while index not in work.results:
                self.check()
                # It helps only with deeper maps: a shallower one might wait for memory that it holds.
                self._help(work if work.taken < work.limit else self._open_map(work.depth + 1))
            if work.limit < len(work.items):
                work.limit = min(index + 1 + 2 * self.size, len(work.items))
                self._changed.notify_all()
            value, error = work.results.pop(index)
        if error:
            raise error
        return value

    def _open_map(self, least_depth: int) -> _Map | None:
        candidates = (work for work in self._maps if work.depth >= least_depth and work.taken < work.limit)
        return min(candidates, key=lambda work: work.depth, default=None)

    def _help(self, work: _Map | None) -> None:
        """Does one item, or waits for a change. The lock is held before and after."""
        if not work:
            self._changed.wait()
            return
        index = work.taken
        work.taken += 1
        outer_depth = getattr(self._here, "depth", 0)
        self._here.depth = work.depth
        self._changed.release()
        result: tuple[Any, BaseException | None]
        try:
            result = work.function(work.items[index]), None
        except BaseException as error:
            result = None, error
        self._changed.acquire()
        self._here.depth = outer_depth
        work.results[index] = result
        work.finished += 1
        self._changed.notify_all()

    def _serve(self) -> None:
        stay_on_one_core()
        while True:
            with self._changed:
                while not (self._tasks or self._stopped):
                    self._help(self._open_map(0))
                if self._stopped:
                    return
                future, task = self._tasks.popleft()
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
