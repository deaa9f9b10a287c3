"""Where the work runs: on threads, on processes, or on a Dask cluster."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from cropctl.core.system import MOST_PROCESSES, default_budget, usable_cores
from cropctl.job.executors.base import Executor, Threads
from cropctl.sources.job import Job

ITEMS_WORTH_A_PROCESS = 500
BYTES_FOR_A_PROCESS = 256 << 20  # its interpreter and kernels, which the budget does not count


def processes_for(workers: int, tasks: int, items: int, memory: int) -> int:
    """Returns how many processes are worth starting. With fewer than `workers`, each gets several threads."""
    worthwhile = min(workers, tasks, items // ITEMS_WORTH_A_PROCESS)
    return max(min(worthwhile, memory // BYTES_FOR_A_PROCESS, MOST_PROCESSES), 1)


class Executors(NamedTuple):
    """Chooses an executor for each phase of a run, by how much work that phase has."""

    job: Job
    workers: int | None = None
    memory: int | None = None
    may_start_processes: bool = False
    cluster: Executor | None = None

    def for_work(self, tasks: int = 1, items: int = 1) -> AbstractContextManager[Executor]:
        """Returns an executor for so many tasks, which hold so many sources or samples in all."""
        if self.cluster:
            return nullcontext(self.cluster)
        workers = self.workers or usable_cores()
        memory = self.memory or default_budget()
        processes = processes_for(workers, tasks, items, memory)
        if self.may_start_processes and processes > 1:
            from cropctl.job.executors.processes import Processes

            return Processes(self.job, processes, workers, memory)
        return Threads(self.job, workers, memory)
