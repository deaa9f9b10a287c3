"""What executors with workers in other processes share. Descriptions of work cross, and pixels never."""

import pickle
import threading
import uuid
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from cropctl.job.context import Job
from cropctl.job.executors.base import Executor
from cropctl.job.work.worker import Worker

_workers: dict[str, Worker | None] = {}  # in this process, by run; None once it is over
_lock = threading.Lock()


class Assignment(NamedTuple):
    run: str
    job: Job
    memory: int | None

    @classmethod
    def of(cls, job: Job, memory: int | None) -> "Assignment":
        return cls(uuid.uuid4().hex, job, memory)


def perform(assignment: Assignment, threads: int, work: bytes) -> tuple[Any, int]:
    """Runs a pickled task and item. Returns the result, and the progress that is not reported yet."""
    with _lock:
        if assignment.run not in _workers:
            _workers[assignment.run] = Worker(
                assignment.job, threads + assignment.job.waits, assignment.memory
            )
        worker = _workers[assignment.run]
    if not worker:
        return None, 0
    task, item = pickle.loads(work)
    return worker.pool.run(partial(task, worker, item)), worker.take_progress()


def dismiss(run: str) -> None:
    with _lock:
        worker, _workers[run] = _workers.get(run), None
    if worker:
        worker.pool.stop()


class Elsewhere(Executor):
    _progress = 0

    def _result(self, future: Future[Any]) -> Any:
        result, progress = future.result()
        self._progress += progress
        return result

    def _take_progress(self) -> int:
        progress, self._progress = self._progress, 0
        return progress
