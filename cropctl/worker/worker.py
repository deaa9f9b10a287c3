"""What one process keeps for the length of a job."""

from collections import deque

from cropctl.plan import Planner
from cropctl.sources.job import Job
from cropctl.worker.memory import Budget, Ledger
from cropctl.worker.pool import Pool


class Worker:
    def __init__(self, job: Job, threads: int, ledger: Ledger) -> None:
        self.job = job
        self.pool = Pool(threads)
        self.budget = Budget(ledger, self.pool.check)
        self.planner = Planner(job.config.steps, job.config.seed)
        self.settings = job.shard_settings()
        self._done: deque[int] = deque()

    def advance(self, count: int) -> None:
        self._done.append(count)

    def take_progress(self) -> int:
        return sum(self._done.popleft() for _ in range(len(self._done)))
