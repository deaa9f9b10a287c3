"""Several processes, because the Python between the codecs holds the GIL."""

import gc
import multiprocessing
import os
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from cropctl.core import system
from cropctl.errors import MachineError, OutputError, naming_machine_limits
from cropctl.job.executors.base import POLL_SECONDS, Executor, R, T, Task
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.sources.job import Job

_KILLED = (
    "a worker process was killed, perhaps for want of memory",
    "lower --memory or --workers, and the same command will go on from here",
)


class _Shared(NamedTuple):
    """What the parent and its worker processes all see."""

    budget: MemoryBudget
    progress: Any  # a count that is not reported yet
    threads: Any  # how many each process should have; more, once others have nothing left to do


class Processes(Executor):
    """Worker processes, each with its own threads. They end when their parent does."""

    def __init__(self, job: Job, processes: int, workers: int, memory: int) -> None:
        context = multiprocessing.get_context(system.start_method())
        self.in_flight = processes + 1
        self._processes = processes
        self._workers = workers
        threads = context.Value("i", -(-workers // processes), lock=False)
        self._shared = _Shared(MemoryBudget.among_processes(memory, context), context.Value("q", 0), threads)
        far_end, self._lifeline = context.Pipe(duplex=False)
        gc.freeze()  # or collections in a fork would copy every page
        self._pool = ProcessPoolExecutor(
            processes, context, _start, (job, self._shared, far_end, self._lifeline)
        )

    def _submit(self, task: Task[T, R], item: T) -> Future[Any]:
        # This may fork, and Python ignores an interrupt that is raised in the hooks of a fork.
        with system.interrupts_held():
            try:
                return self._pool.submit(_perform, task, item)
            except BrokenProcessPool:
                raise OutputError(*_KILLED) from None

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except BrokenProcessPool:
            raise OutputError(*_KILLED) from None

    def _spread_over(self, tasks: int) -> None:
        self._shared.threads.value = -(-self._workers // min(tasks, self._processes))

    def _take_progress(self) -> int:
        progress = self._shared.progress
        if not progress.get_lock().acquire(block=False):  # its holder may have been killed
            return 0
        taken = int(progress.value)
        progress.value = 0
        progress.get_lock().release()
        return taken

    def close(self) -> None:
        self._lifeline.close()
        self._pool.shutdown(cancel_futures=True)


_worker: Worker | MachineError  # of this process, or why it could not start


def _start(job: Job, shared: _Shared, lifeline: Connection, parents_end: Connection) -> None:
    global _worker
    parents_end.close()
    system.leave_interrupts_to_parent()
    system.tune_process()
    gc.enable()  # the parent may have paused it
    try:
        with naming_machine_limits():
            _worker = Worker(job, shared.threads.value + job.extra_threads, shared.budget)
            threading.Thread(target=_keep_in_touch, args=(_worker, shared, lifeline), daemon=True).start()
    except MachineError as error:  # raised here, it would reach the parent only as a broken pool
        _worker = error


def _keep_in_touch(worker: Worker, shared: _Shared, lifeline: Connection) -> None:
    """Reports progress until the parent closes the lifeline, or dies."""
    with suppress(BrokenPipeError):  # as Windows tells of a closed pipe
        while not lifeline.poll(POLL_SECONDS / 2):
            with shared.progress.get_lock():
                shared.progress.value += worker.take_progress()
            with suppress(RuntimeError):  # no more threads can be had, and the work goes on with fewer
                worker.pool.grow_to(shared.threads.value + worker.job.extra_threads)
    os._exit(0)  # the parent held the output's lock, so nothing more may be written


def _perform(task: Task[T, R], item: T) -> R | None:
    if isinstance(_worker, MachineError):
        raise _worker
    return _worker.pool.run(partial(task, _worker, item))
