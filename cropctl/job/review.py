"""Which of an output's shards still stand, and which samples they hold."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.job import receipts
from cropctl.job.executors.choosing import Executors
from cropctl.job.inputs.inventory import Inventory
from cropctl.job.progress import Progress
from cropctl.job.receipts import SHARD_RECEIPT, DamagedRecord, from_ranges
from cropctl.job.table import Table
from cropctl.job.work.making import Portion
from cropctl.job.work.tasks import fails_again
from cropctl.sample import Record


class Covered(NamedTuple):
    total: int
    ranges: list[list[int]]  # of the samples that are in a shard


class Review:
    """With `reuse` false, no shard stands. Inputs that failed are tried again, if there are `executors`."""

    def __init__(
        self, inventory: Inventory, reuse: bool, executors: Executors | None, progress: Progress
    ) -> None:
        self._inventory, self._job = inventory, inventory.job
        self.stale: list[str] = []
        self.covered: Table[Covered] = Table()
        self.receipt_numbers: set[int] = set()
        self.shard_numbers: dict[str | None, set[int]] = defaultdict(set)

        names = [name for name in self._job.output.receipt_names() if SHARD_RECEIPT.fullmatch(name)]
        if not reuse:
            self.stale = names
            return
        with_failures: dict[str, Record] = {}
        with progress.phase("checking", "shards", len(names)) as advance:
            for name in names:
                if not (head := self._head_if_current(name)):
                    self.stale.append(name)
                elif executors and any("failure" in source for source in head["sources"].values()):
                    with_failures[name] = head
                else:
                    self._keep(name, head)
                advance(1)
            if executors and with_failures:
                with executors.for_work() as executor:
                    attempts = executor.map(fails_again, self._failed(with_failures), lambda _: advance(0))
                    again = {
                        (portion.source.key, portion.indices[0]): failure for portion, failure in attempts
                    }
        for name, head in with_failures.items():
            failed = ((key, source) for key, source in head["sources"].items() if "failure" in source)
            if all(again[key, source["samples"][0][0]] == source["failure"] for key, source in failed):
                self._keep(name, head)
            else:
                self.stale.append(name)

    def _head_if_current(self, name: str) -> Record | None:
        folder, sources = self._job.output.folder, self._inventory.sources
        try:
            head, *_ = receipts.read_sound(folder, name)
            with receipts.reading(folder, name):
                unchanged = head["job"] == self._job.stamp and all(
                    (source := sources.get(key)) and source.stamp == record["stamp"]
                    for key, record in head["sources"].items()
                )
        except DamagedRecord:
            return None
        return head if unchanged and folder.has_all(head["files"]) else None

    def _failed(self, heads: dict[str, Record]) -> Iterator[Portion]:
        for head in heads.values():
            for key, record in head["sources"].items():
                if "failure" in record:
                    yield Portion(
                        self._inventory.sources[key], record["total"], from_ranges(record["samples"])
                    )

    def _keep(self, name: str, head: Record) -> None:
        self.receipt_numbers.add(receipts.number_of(name))
        self.shard_numbers[head["split"]].add(head["number"])
        for key, record in head["sources"].items():
            earlier = self.covered.get(key)
            self.covered[key] = Covered(
                record["total"], record["samples"] + (earlier.ranges if earlier else [])
            )
