"""Finds the samples that a rerun would delete and could not make again: their inputs are gone or damaged."""

from collections.abc import Collection, Iterator
from itertools import accumulate

from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.receipts import DamagedRecord
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.job.executors.base import BATCH_SIZE
from cropctl.job.existing import ExistingShards
from cropctl.job.worker.trials import Suspect, damage_of
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source


class Losses:
    """Compares the sources of the stale shards with those that are found now.

    An input is known by its path, since its key also changes when a file of the same stem appears.
    """

    def __init__(self, found: FoundSources, existing: ExistingShards, earlier: EarlierRun) -> None:
        self._found = found
        self._existing = existing
        self._failed_before = {failure["source"] for failure in (earlier.manifest or {}).get("failed", ())}
        self._records = Table[Record]()  # by key: of the sources that have samples in stale shards
        self._paths = Table[bool]()  # of the inputs in those stale shards that have lost a source
        for receipt in existing.stale:
            self._read(receipt)

        self._renamed = Table[bool]()  # the new keys of those inputs
        self._remaining = Table[bool]()  # the paths of the earlier inputs that are still there
        self._folders: set[str] = set()  # that hold any input now
        self._bad_containers: dict[str, str] = {}  # by key: why a tar or Parquet file has become unreadable
        if self._paths:
            for source in found.sources.values():
                self._note_found(source)
            self._note_left_out()
        self.gone = sum(1 for _ in self._gone_paths())

    def _read(self, receipt: str) -> None:
        folder = self._found.job.output.folder
        try:
            head, _, _ = receipts.read_checked(folder, receipt)
        except DamagedRecord:
            return
        has_lost_a_source = False
        for key, record in head["sources"].items():
            if "failure" in record:
                continue
            if not self._found.sources.get(key):
                has_lost_a_source = True
            elif "digest" in record or not self._records.get(key):
                self._records[key] = record
        if has_lost_a_source:
            for line in receipts.read_receipt(folder, receipt)[1]:
                self._paths[line["source"]] = True

    def _note_found(self, source: Source) -> None:
        self._folders.update(_folders_above(source.origin))
        if self._records.get(source.key) or self._existing.done.get(source.key):
            self._remaining[source.origin] = True
        elif self._paths.get(source.origin):
            self._remaining[source.origin] = True
            self._renamed[source.key] = True
        elif source.problem and source.is_container and source.origin not in self._failed_before:
            self._bad_containers[source.key] = source.problem

    def _note_left_out(self) -> None:
        """A file that a rule leaves out is not gone: its samples can be made again."""
        for entry in self._found.inputs.images:
            if entry.size and self._paths.get(entry.name):
                self._remaining[entry.name] = True
                self._folders.update(_folders_above(entry.name))

    def _gone_paths(self) -> Iterator[str]:
        return (path for path in self._paths if not self._remaining.get(path))

    def check_few_are_gone(self) -> None:
        """Refuses to follow the loss of a whole folder or of most inputs, which is seldom meant."""
        if not self.gone or self._bad_containers:  # then `damaged` has the cause
            return
        job = self._found.job
        total = self.gone + sum(1 for _ in self._remaining)
        if folder := self._gone_folder():
            what = f"all of those in {job.roots['images'].show(folder)}"
        elif self.gone > total / 2:
            what = f"such as {job.roots['images'].show(next(self._gone_paths()))}"
        else:
            return
        raise PipelineError(
            f"{self.gone:,} of the {total:,} inputs of {job.output.folder.describe('')} are gone, {what}",
            "mount or restore them, or add --overwrite to delete their samples too",
        )

    def _gone_folder(self) -> str | None:
        for path in self._gone_paths():
            for folder in _folders_above(path):
                if folder not in self._folders:
                    return folder
        return None

    def damaged(self, executors: Executors, progress: Progress) -> dict[str, str]:
        """Tries the inputs whose samples would be deleted. Returns the errors of those that fail, by key."""
        failures = dict(self._bad_containers) if self.gone else {}
        count = sum(1 for _ in self._records) + sum(1 for _ in self._renamed)
        if not count:
            return failures
        with (
            executors.for_work(count // BATCH_SIZE, count) as executor,
            progress.phase("comparing", "inputs", count) as advance,
        ):
            for suspect, damage in executor.map_in_batches(damage_of, self._suspects(), lambda _: advance(0)):
                advance(1)
                if damage:
                    failures[suspect.source.key] = damage
        return failures

    def count_at_risk(self, failed_keys: Collection[str]) -> int:
        """Counts what `damaged` would find, given the sources that are known to fail."""
        at_risk = set(self._bad_containers) if self.gone else set()
        for key in failed_keys:
            if self._records.get(key) or self._renamed.get(key):
                at_risk.add(key)
        return len(at_risk)

    def _suspects(self) -> Iterator[Suspect]:
        for key, record in self._records.items():
            done = self._existing.done.get(key)  # its first sample may be in a shard that stays
            digest = record.get("digest") or (done.digest if done else None)
            yield Suspect(self._found.sources[key], record["stamp"], digest)
        for key in self._renamed:
            yield Suspect(self._found.sources[key])


def _folders_above(path: str) -> Iterator[str]:
    """`a/b/c.png` gives `a` and `a/b`."""
    return accumulate(path.split("/")[:-1], "{}/{}".format)
