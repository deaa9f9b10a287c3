"""Finds which of an output's shards are still valid, and which samples they hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cropctl.core.progress import Advance, Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.receipts import INODES, DamagedRecord, from_ranges
from cropctl.job.executors import Executors
from cropctl.job.worker.samples import SampleRange
from cropctl.job.worker.trials import digest_of, failure_of
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source, all_files
from cropctl.sources.stamps import inodes_stamp


class DoneSamples(NamedTuple):
    """Those of a source's samples that are in a valid shard."""

    total: int  # of all its samples
    ranges: list[list[int]]
    digest: str | None  # of its files, when its first sample was made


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
    inodes: dict[str, str] = field(default_factory=dict)  # by receipt: the `inodes_stamp` of its sources now

    def keep(self, receipt: str, head: Record, sources: list[Source]) -> None:
        self.receipt_numbers.add(receipts.number_of(receipt))
        self.shard_numbers[head["split"]].add(head["number"])
        if stamp := inodes_stamp(sources):
            self.inodes[receipt] = stamp
        for source, record in zip(sources, head["sources"].values(), strict=True):
            ranges = record["samples"]
            digest = record.get("digest")
            if earlier := self.done.get(source.key):
                ranges = ranges + earlier.ranges
                digest = digest or earlier.digest
            self.done[source.key] = DoneSamples(record["total"], ranges, digest)
            if "failure" in record:
                self.failures.setdefault(source.key, record["failure"])
                indices = from_ranges(record["samples"])
                self.failed_ranges.append(SampleRange(source, record["total"], indices))


def check_existing_shards(
    found: FoundSources, executors: Executors, progress: Progress, *, reuse: bool = True, retry: bool = False
) -> ExistingShards:
    """Sorts the output's shards into valid and stale. With `reuse=False`, all count as stale.

    With `retry`, sources that failed last time are tried again. A source fails in all of its shards or in
    none, so a shard that disagrees is stale.
    """
    names = found.job.output.shard_receipts()
    if not reuse:
        return ExistingShards(stale=names)
    with progress.phase("checking", "shards", len(names)) as advance:
        existing = _sort(found, names, lambda *_: True, advance)

        def keep_alive(_: int) -> None:
            advance(0)

        replaced = _replaced_sources(found, existing, executors, keep_alive)
        if not (replaced or existing.failures):
            return existing
        failures = existing.failures
        if failures and retry:
            failures = _still_failing(existing, executors, keep_alive)

        def still_holds(key: str, record: Record) -> bool:
            return not replaced.get(key) and ("failure" in record) == (key in failures)

        existing = _sort(found, names, still_holds, keep_alive)
        existing.failures = failures
    return existing


def _sort(
    found: FoundSources, names: list[str], still_holds: Callable[[str, Record], bool], advance: Advance
) -> ExistingShards:
    """Keeps the shards that are current, if `still_holds` is true of what they record of each source."""
    existing = ExistingShards()
    for name in names:
        head = _head_if_current(found, name)
        sources = _unchanged_sources(found, head) if head else None
        if head and sources and all(still_holds(key, record) for key, record in head["sources"].items()):
            existing.keep(name, head, sources)
        else:
            existing.stale.append(name)
        advance(1)
    return existing


def _head_if_current(found: FoundSources, name: str) -> Record | None:
    """Returns the receipt's head, if it is undamaged, is of this job, and its files are all there."""
    folder = found.job.output.folder
    try:
        head, *_ = receipts.read_checked(folder, name)
    except DamagedRecord:
        return None
    limit = found.job.config.input.max_pixels  # it matters only to a shard with a picture that is past it
    limit_that_applies = limit if head["largest"] > limit else None
    if head["job"] != found.job.stamp or head["max_pixels"] != limit_that_applies:
        return None
    return head if folder.has_all(head["files"]) else None


def _unchanged_sources(found: FoundSources, head: Record) -> list[Source] | None:
    """Returns the shard's sources, or None if one is gone, has another stamp, or has an unversioned file."""
    sources = []
    for key, record in head["sources"].items():
        source = found.sources.get(key)
        if not source or source.stamp != record["stamp"]:
            return None
        if any(file.version == "" for file in all_files(source)):
            return None
        sources.append(source)
    return sources


def _replaced_sources(
    found: FoundSources, existing: ExistingShards, executors: Executors, advance: Advance
) -> Table[bool]:
    """Finds the sources that have other bytes under the same size and time.

    Files are read only for those shards whose inodes are not the ones that the last run noted.
    """
    output = found.job.output
    noted = output.notes().get(INODES, {})
    suspects = Table[bool]()
    replaced = Table[bool]()
    for receipt, stamp in existing.inodes.items():
        if noted.get(receipt) == stamp:
            continue
        for key in receipts.read_head(output.folder, receipt)["sources"]:
            if existing.done[key].digest:
                suspects[key] = True
            elif key not in existing.failures:  # which are tried again anyway
                replaced[key] = True
    if suspects:
        with executors.for_work() as executor:
            sources = (found.sources[key] for key in suspects)
            for source, digest in executor.map_in_batches(digest_of, sources, advance):
                if digest != existing.done[source.key].digest:
                    replaced[source.key] = True
    return replaced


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
