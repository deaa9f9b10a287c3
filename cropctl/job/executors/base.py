"""What an executor is, and the simplest one: threads of this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from cropctl.core.progress import Advance
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.sources.job import Job

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[[Worker, T], R]
POLL_SECONDS = 0.2
BATCH_SIZE = 250


class Executor(ABC):
    """Maps a task, a function of a `Worker` and one item, over many items."""

    is_local = True  # whether its workers are on this machine, and run each task once
    in_flight: int  # the most tasks that are sent and not finished

    @abstractmethod
    def _submit(self, task: Task[T, R], item: T) -> Future[Any]: ...

    def _result(self, future: Future[Any]) -> Any:
        return future.result()

    def _spread_over(self, tasks: int) -> None:  # noqa: B027
        """Says how many tasks there are now, so that the last few can have all the cores."""

    @abstractmethod
    def _take_progress(self) -> int:
        """How much was done since the last call."""

    @abstractmethod
    def close(self) -> None:
        """Stops what is still running."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def map(self, task: Task[T, R], items: Iterable[T], advance: Advance) -> Iterator[tuple[T, R]]:
        """Yields each item with its result, in any order. Items are drawn only as there is room for them."""
        items = iter(items)
        running: dict[Future[Any], T] = {}
        while True:
            for item in islice(items, self.in_flight - len(running)):
                running[self._submit(task, item)] = item
            if not running:
                return
            self._spread_over(len(running))
            finished, _ = wait(running, POLL_SECONDS, FIRST_COMPLETED)
            advance(self._take_progress())
            for future in finished:
                yield running.pop(future), self._result(future)

    def map_in_batches(self, task: Task[T, R], items: Iterable[T], advance: Advance) -> Iterator[tuple[T, R]]:
        """As `map`, for work that is too quick to send one item at a time."""
        items = iter(items)
        batches = iter(lambda: list(islice(items, BATCH_SIZE)), [])
        for batch, results in self.map(partial(_do_batch, task), batches, advance):
            yield from zip(batch, results, strict=True)


def _do_batch(task: Task[T, R], worker: Worker, batch: list[T]) -> list[R]:
    return list(worker.pool.map(partial(task, worker), batch))


class Threads(Executor):
    """Threads of this process. Codecs and kernels release the GIL."""

    def __init__(self, job: Job, workers: int, memory: int | None) -> None:
        self._worker = Worker(job, workers + job.extra_threads, MemoryBudget.among_threads(memory))
        self.in_flight = self._worker.pool.size + 1

    def _submit(self, task: Task[T, R], item: T) -> Future[R]:
        return self._worker.pool.submit(partial(task, self._worker, item))

    def _take_progress(self) -> int:
        return self._worker.take_progress()

    def close(self) -> None:
        self._worker.pool.stop()
