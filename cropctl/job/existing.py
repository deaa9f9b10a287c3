"""Which of an output's shards still stand, and which samples they hold."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.core.progress import Advance, Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.receipts import SHARD_RECEIPT, DamagedRecord, from_ranges
from cropctl.job.executors.choosing import Executors
from cropctl.sources.finding import Inventory
from cropctl.worker.making import SampleRange
from cropctl.worker.tasks import fails_again


class Covered(NamedTuple):
    total: int
    ranges: list[list[int]]  # of the samples that are in a shard


class Review:
    """With `reuse` false, no shard stands. Inputs that failed are tried again, if there are `executors`."""

    def __init__(
        self, inventory: Inventory, reuse: bool, executors: Executors | None, progress: Progress
    ) -> None:
        self._inventory, self._job = inventory, inventory.job
        names = [name for name in self._job.output.receipt_names() if SHARD_RECEIPT.fullmatch(name)]
        with progress.phase("checking", "shards", len(names)) as advance:
            self._sort(names if reuse else [], None, advance)
            # Why each source fails, from the first of its shards. A source that fails in one fails in all.
            self.failures = {portion.source.key: failure for portion, failure in reversed(self._failed)}
            if self._failed:
                if executors:
                    self._forget_those_that_succeed(executors, advance)
                self._sort(names, self.failures, lambda _: advance(0))
        self.stale = [name for name in names if receipts.number_of(name) not in self.receipt_numbers]

    def _sort(self, names: list[str], failures: dict[str, str] | None, advance: Advance) -> None:
        """Keeps the shards that are current, and that agree with `failures` once those are known."""
        self.covered: Table[Covered] = Table()
        self.receipt_numbers: set[int] = set()
        self.shard_numbers: dict[str | None, set[int]] = defaultdict(set)
        self._failed: list[tuple[SampleRange, str]] = []
        for name in names:
            head = self._head_if_current(name)
            if head and (failures is None or _agrees(head, failures)):
                self._keep(name, head)
            advance(1)

    def _head_if_current(self, name: str) -> Record | None:
        folder, sources = self._job.output.folder, self._inventory.sources
        try:
            head, *_ = receipts.read_sound(folder, name)
        except DamagedRecord:
            return None
        unchanged = head["job"] == self._job.stamp and all(
            (source := sources.get(key)) and source.stamp == record["stamp"]
            for key, record in head["sources"].items()
        )
        return head if unchanged and folder.has_all(head["files"]) else None

    def _keep(self, name: str, head: Record) -> None:
        self.receipt_numbers.add(receipts.number_of(name))
        self.shard_numbers[head["split"]].add(head["number"])
        for key, record in head["sources"].items():
            earlier = self.covered.get(key)
            self.covered[key] = Covered(
                record["total"], record["samples"] + (earlier.ranges if earlier else [])
            )
            if "failure" in record:
                portion = SampleRange(
                    self._inventory.sources[key], record["total"], from_ranges(record["samples"])
                )
                self._failed.append((portion, record["failure"]))

    def _forget_those_that_succeed(self, executors: Executors, advance: Advance) -> None:
        again: set[str] = set()

        def undecided() -> Iterator[SampleRange]:
            return (portion for portion, _ in self._failed if portion.source.key not in again)

        with executors.for_work() as executor:
            for portion, failure in executor.map(fails_again, undecided(), lambda _: advance(0)):
                if failure == self.failures[portion.source.key]:
                    again.add(portion.source.key)
        self.failures = {key: self.failures[key] for key in again}


def _agrees(head: Record, failures: dict[str, str]) -> bool:
    return all(("failure" in record) == (key in failures) for key, record in head["sources"].items())
