"""What runs on the workers of a Dask cluster. Descriptions of work reach them, and pixels never leave."""

import pickle
import threading
from functools import partial
from typing import Any, NamedTuple

from distributed import get_worker

from cropctl.core.system import keep_buffers
from cropctl.errors import CropctlError
from cropctl.job.worker.worker import MemoryBudget, Worker
from cropctl.sources.job import Job
from cropctl.storage.folder import Folder
from cropctl.storage.locations import portable

Landmarks = list[tuple[Folder, str]]  # files that a worker must see

_workers: dict[str, Worker | None] = {}  # in this process, by run; None once it is over
_lock = threading.Lock()


class Assignment(NamedTuple):
    """What a cluster's worker needs once for a whole run."""

    run: str
    job: Job
    memory: int | None


def cropctl_task(assignment: bytes, work: bytes) -> tuple[Any, int]:
    """Runs one task, and returns its result with the progress made. Dask's dashboard shows this name."""
    worker = _worker_for(pickle.loads(assignment))
    if not worker:
        return None, 0
    task, item = pickle.loads(work)
    return worker.pool.run(partial(task, worker, item)), worker.take_progress()


def _worker_for(assignment: Assignment) -> Worker | None:
    run, job, memory = assignment
    host: Any = get_worker()
    with _lock:
        if run not in _workers:
            keep_buffers(True)
            budget = MemoryBudget.among_threads(memory or (host.memory_manager.memory_limit or 0) // 2)
            _workers[run] = Worker(job, host.state.nthreads + job.extra_threads, budget)
        return _workers[run]


def dismiss(run: str) -> None:
    """Stops the run's work in this process, and refuses any more of it."""
    with _lock:
        worker = _workers.get(run)
        _workers[run] = None
    if worker:
        worker.pool.stop()
        keep_buffers(False)


def fault_here(job: Job, landmarks: Landmarks) -> str | None:
    """Returns why this worker cannot do the job, if it cannot."""
    try:
        job.config.output.check_installed()
        for folder, name in landmarks:
            if not folder.stat(name):
                return (
                    f"it cannot see {portable(folder.location, 'any://')}; "
                    "mount that folder at the same path on every worker, or use a bucket"
                )
        job.output.folder.stat("manifest.json")
    except (CropctlError, OSError) as error:
        return str(error)
    return None
