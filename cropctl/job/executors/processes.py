"""Several processes of a few threads each, for a machine with more cores than one GIL can keep busy."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any

from cropctl.errors import OutputError
from cropctl.job.context import Job
from cropctl.job.executors.base import R, T, Task
from cropctl.job.executors.elsewhere import Assignment, Elsewhere, perform
from cropctl.job.tuning import tune_process
from cropctl.job.work.memory import default_budget

THREADS_IN_A_PROCESS = 4
SAMPLES_WORTH_A_PROCESS = 1000  # starting one takes about a second
BYTES_FOR_A_PROCESS = 512 << 20


def processes_for(workers: int, shards: int, samples: int, memory: int | None) -> int:
    """A shard is made by one process, so each needs a few for the work to come out even."""
    room = (memory or default_budget()) // BYTES_FOR_A_PROCESS
    return max(min(workers // THREADS_IN_A_PROCESS, shards // 2, samples // SAMPLES_WORTH_A_PROCESS, room), 1)


class Processes(Elsewhere):
    def __init__(self, job: Job, processes: int, workers: int, memory: int | None) -> None:
        self._assignment = Assignment.of(job, (memory or default_budget()) // processes)
        self._threads = -(-workers // processes)
        context = multiprocessing.get_context("spawn")  # a fork would copy locks that other threads hold
        far_end, self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(processes, context, _end_with, (far_end,))
        self.in_flight = processes + 1

    def _submit(self, task: Task[T, R], item: T) -> Future[Any]:
        return self._pool.submit(perform, self._assignment, self._threads, pickle.dumps((task, item)))

    def _result(self, future: Future[Any]) -> Any:
        try:
            return super()._result(future)
        except BrokenProcessPool:
            raise OutputError(
                "a worker process was killed, perhaps for want of memory; "
                "lower --memory or --workers, and the same command will go on from here"
            ) from None

    def close(self) -> None:
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)


def _end_with(lifeline: Connection) -> None:
    """A worker must not write on after the process that holds the output's lock, however that ends."""

    def wait() -> None:
        lifeline.poll(None)
        os._exit(0)

    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
