"""Finds which of an output's shards are still valid, and which samples they hold."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cropctl.core.progress import Advance, Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.receipts import DamagedRecord, from_ranges
from cropctl.job.executors import Executors
from cropctl.sources.finding import FoundSources
from cropctl.worker.making import SampleRange
from cropctl.worker.shard import failure_of


class DoneSamples(NamedTuple):
    """Those of a source's samples that are in a valid shard."""

    total: int  # of all its samples
    ranges: list[list[int]]


@dataclass
class ExistingShards:
    """An output's shards, sorted into those that must go and those that stay."""

    stale: list[str] = field(default_factory=list)  # the receipts of the shards that must go
    # The rest is of the shards that stay.
    receipt_numbers: set[int] = field(default_factory=set)
    shard_numbers: dict[str | None, set[int]] = field(default_factory=lambda: defaultdict(set))  # by split
    done: Table[DoneSamples] = field(default_factory=Table)  # by source
    failures: dict[str, str] = field(default_factory=dict)  # by source: the error in its first shard
    failed_ranges: list[SampleRange] = field(default_factory=list)

    def keep(self, receipt: str, head: Record, found: FoundSources) -> None:
        self.receipt_numbers.add(receipts.number_of(receipt))
        self.shard_numbers[head["split"]].add(head["number"])
        for key, record in head["sources"].items():
            earlier = self.done.get(key)
            ranges = record["samples"] + (earlier.ranges if earlier else [])
            self.done[key] = DoneSamples(record["total"], ranges)
            if "failure" in record:
                self.failures.setdefault(key, record["failure"])
                self.failed_ranges.append(
                    SampleRange(found.sources[key], record["total"], from_ranges(record["samples"]))
                )


def check_existing_shards(
    found: FoundSources, progress: Progress, *, reuse: bool = True, retry_on: Executors | None = None
) -> ExistingShards:
    """Sorts the output's shards into valid and stale. With `reuse=False`, all count as stale.

    Sources that failed last time are tried again, given executors to `retry_on`. A source fails in all of its
    shards or in none, so a shard that disagrees is stale.
    """
    names = found.job.output.shard_receipts()
    if not reuse:
        return ExistingShards(stale=names)
    with progress.phase("checking", "shards", len(names)) as advance:
        existing = _sort(found, names, None, advance)
        if failures := existing.failures:
            if retry_on:
                failures = _still_failing(existing, retry_on, lambda _: advance(0))
            existing = _sort(found, names, failures, lambda _: advance(0))
            existing.failures = failures
    return existing


def _sort(
    found: FoundSources, names: list[str], failures: dict[str, str] | None, advance: Advance
) -> ExistingShards:
    existing = ExistingShards()
    for name in names:
        head = _head_if_current(found, name)
        if head and (
            failures is None
            or all(("failure" in r) == (key in failures) for key, r in head["sources"].items())
        ):
            existing.keep(name, head, found)
        else:
            existing.stale.append(name)
        advance(1)
    return existing


def _head_if_current(found: FoundSources, name: str) -> Record | None:
    """The receipt's head, if it is undamaged, its stamps match, and its files are all there."""
    folder = found.job.output.folder
    try:
        head, *_ = receipts.read_checked(folder, name)
    except DamagedRecord:
        return None
    if head["job"] != found.job.stamp:
        return None
    limit = found.job.config.input.max_pixels  # it matters only to a shard with a picture that is past it
    unchanged = head["max_pixels"] == (limit if head["largest"] > limit else None) and all(
        (source := found.sources.get(key)) and source.stamp == record["stamp"]
        for key, record in head["sources"].items()
    )
    return head if unchanged and folder.has_all(head["files"]) else None


def _still_failing(existing: ExistingShards, executors: Executors, advance: Advance) -> dict[str, str]:
    """Tries the failed sources again, and returns those that fail in the same way."""
    again: dict[str, str] = {}

    def undecided() -> Iterator[SampleRange]:
        return (part for part in existing.failed_ranges if part.source.key not in again)

    with executors.for_work() as executor:
        for part, failure in executor.map(failure_of, undecided(), advance):
            if failure and failure == existing.failures[part.source.key]:
                again[part.source.key] = failure
    return again
