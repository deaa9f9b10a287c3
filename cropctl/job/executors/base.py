"""What all executors share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any, Self, TypeVar

from cropctl.core.progress import Advance
from cropctl.worker.worker import Worker

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[[Worker, T], R]
POLL_SECONDS = 0.2


class Executor(ABC):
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
        """In any order. Items are drawn only as there is room for them."""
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
