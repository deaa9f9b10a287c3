"""Threads of this process. Codecs and kernels release the GIL."""

from concurrent.futures import Future
from functools import partial

from cropctl.job.executors.base import Executor, R, T, Task
from cropctl.sources.job import Job
from cropctl.worker.memory import Ledger
from cropctl.worker.worker import Worker


class Threads(Executor):
    def __init__(self, job: Job, workers: int, memory: int | None) -> None:
        self._worker = Worker(job, workers + job.waits, Ledger.among_threads(memory))
        self.in_flight = self._worker.pool.size + 1

    def _submit(self, task: Task[T, R], item: T) -> Future[R]:
        return self._worker.pool.submit(partial(task, self._worker, item))

    def _take_progress(self) -> int:
        return self._worker.take_progress()

    def close(self) -> None:
        self._worker.pool.stop()
