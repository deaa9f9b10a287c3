"""An existing Dask cluster."""

import pickle
import sys
import uuid
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from itertools import islice
from typing import Any

from distributed import Client, KilledWorker

from cropctl import __version__
from cropctl.dataset.output import LOCK
from cropctl.errors import OutputError, PipelineError
from cropctl.job.executors.base import Executor, R, T, Task
from cropctl.job.executors.cluster_worker import Assignment, Landmarks, cropctl_task, dismiss, fault_here
from cropctl.sources.finding import FoundSources
from cropctl.sources.job import Job
from cropctl.storage.locations import portable

CONNECT_SECONDS = 10
FIRST_WORKER_SECONDS = 120


class Cluster(Executor):
    def __init__(self, job: Job, address: str, memory: int | None) -> None:
        self._given_address = address
        self._address = portable(address, address) if "://" in address else address  # without credentials
        self._assignment = Assignment(uuid.uuid4().hex, job, memory)
        self._progress = 0

    def connect(self, found: FoundSources) -> "Cluster":
        """Connects, and checks that every worker can do the job."""
        output = found.job.output.folder
        landmarks = []
        for listing in found.inputs.listings.values():
            landmarks += [(listing.folder, entry.name) for entry in islice(listing, 1)]
        landmarks += [(output, name) for name in output.existing([LOCK])]
        try:
            self._client: Any = Client(self._given_address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise PipelineError(
                f"no Dask scheduler answers at {self._address} ({type(error).__name__})",
                "give its address as tcp://HOST:8786",
            ) from None
        try:
            self._check_workers(landmarks)
        except BaseException:
            self._client.close()
            raise
        self.in_flight = 2 * sum(self._client.nthreads().values()) + 2
        # A task's result, not scattered data: the scheduler can make it again for a worker that is lost.
        self._shared = self._client.submit(bytes, pickle.dumps(self._assignment), pure=False)
        self._executor = self._client.get_executor(pure=False)
        return self

    def _check_workers(self, landmarks: Landmarks) -> None:
        def version() -> str:  # nested, so that it is sent whole, to machines that may lack cropctl
            try:
                return f"cropctl {__import__('cropctl').__version__}"
            except ImportError:
                return "no cropctl"

        try:
            self._client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
        except TimeoutError:
            raise PipelineError(f"the cluster at {self._address} has no workers", "start some") from None
        self._check_pythons()
        versions: Mapping[str, str] = self._client.run(version)
        named = {f"the worker {address}": found for address, found in versions.items()}
        for machine, found in (named | {"the scheduler": self._client.run_on_scheduler(version)}).items():
            if found != f"cropctl {__version__}":
                raise PipelineError(
                    f"{machine} has {found}, but this is cropctl {__version__}", "install the same there"
                )
        for address, fault in self._client.run(fault_here, self._assignment.job, landmarks).items():
            if fault:
                raise PipelineError(f"the worker {address}: {fault}")

    def _check_pythons(self) -> None:
        """Must come before any function is sent, because another Python crashes on this one's bytecode."""
        versions = self._client.get_versions()
        python_here = f"{sys.version_info.major}.{sys.version_info.minor}"
        workers = {f"the worker {address}": found for address, found in versions["workers"].items()}
        for machine, found in (workers | {"the scheduler": versions["scheduler"]}).items():
            python = ".".join(found["host"]["python"].split(".")[:2])
            if python != python_here:
                raise PipelineError(
                    f"{machine} runs Python {python}, but this command runs Python {python_here}",
                    "use the same version for both",
                )

    def _submit(self, task: Task[T, R], item: T) -> Future[Any]:
        # As bytes, since Dask would look through tuples for tasks of its own.
        future: Future[Any] = self._executor.submit(cropctl_task, self._shared, pickle.dumps((task, item)))
        return future

    def _result(self, future: Future[Any]) -> Any:
        remedy = "the same command will go on from here"
        try:
            result, progress = future.result()
        except KilledWorker:
            raise OutputError(
                "a shard has killed several workers", f"give them more memory, and {remedy}"
            ) from None
        except CancelledError:
            raise OutputError(
                f"the scheduler at {self._address} was lost", f"once it is back, {remedy}"
            ) from None

        self._progress += progress
        return result

    def _take_progress(self) -> int:
        progress = self._progress
        self._progress = 0
        return progress

    def close(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):  # the cluster may be gone
            self._client.run(dismiss, self._assignment.run, wait=True, on_error="ignore")
        self._client.close()
