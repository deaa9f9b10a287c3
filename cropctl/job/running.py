"""A run, from start to end."""

import json
from contextlib import nullcontext
from itertools import islice
from time import perf_counter
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core import extras
from cropctl.core.models import Place
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset import receipts
from cropctl.dataset.formats import writer_for
from cropctl.dataset.output import LOCK, OutputFolder
from cropctl.dataset.receipts import DATASET, IDENTITY, MANIFEST
from cropctl.errors import InputError
from cropctl.job.counting import Agenda
from cropctl.job.executors.base import Executor
from cropctl.job.executors.choosing import Executors
from cropctl.job.existing import Review
from cropctl.job.manifest import summarise, write_dataset_files
from cropctl.job.report import InputsFailed, Report, report_of
from cropctl.sources.finding import Inventory
from cropctl.sources.inputs import Listings, check_output_is_apart
from cropctl.sources.job import Job
from cropctl.storage import open_folder
from cropctl.worker.tasks import write_shard


class Options(NamedTuple):
    """How to run. None of these changes a byte of the output."""

    workers: int | None = None
    overwrite: bool = False
    rebuild: bool = False
    scheduler: str | None = None
    memory: int | None = None
    owns_process: bool = False  # and so may fork or spawn, which not every program that imports it survives


def run_job(config: Config, options: Options, progress: Progress) -> Report:
    started = perf_counter()
    writer_for(config.output.format)
    if options.scheduler:
        extras.require("cluster", "--scheduler")
    check_output_is_apart(config)
    run = _Run(config, options, progress)
    with run.output.locked():
        manifest, ignored = run.brought_up_to_date()
    report = report_of(
        manifest,
        ignored,
        output=run.output.folder.describe(""),
        shards_written=len(run.written),
        shards_removed=run.removed,
        seconds=round(perf_counter() - started, 3),
    )
    if report.failed and config.on_error == "fail":
        raise InputsFailed(report)
    return report


class _Run:
    def __init__(self, config: Config, options: Options, progress: Progress) -> None:
        self._config, self._options, self._progress = config, options, progress
        self._identity = config.identity()
        self.output = OutputFolder(open_folder(config.output.path))
        self.written: set[int] = set()
        self.removed = 0

    def brought_up_to_date(self) -> tuple[Record, dict[str, int]]:
        """The manifest, written or not, and what was ignored."""
        output = self.output
        reuse = output.belongs_to(self._identity, self._options.overwrite) and not self._options.rebuild
        listings = Listings(self._config, self._progress)
        old = output.manifest() if reuse else None
        notes = output.notes() if old else {}
        if old and not old["failed"] and notes.get("inputs") == listings.digest and output.is_complete(old):
            return old, notes["ignored"]

        inventory = Inventory(self._config, listings, output, self._progress)
        agenda = self._write_shards(inventory, listings, reuse)
        manifest, ignored = summarise(inventory, agenda, self._progress)
        if manifest["failed"] and self._config.on_error == "fail":
            output.begin(self._identity, [])
            return manifest, ignored
        self._check_splits(manifest)

        unchanged = (
            old and not (self.written or self.removed) and _same(old, manifest) and output.is_complete(old)
        )
        if not unchanged:
            output.begin(self._identity, [])
            write_dataset_files(inventory.job, manifest)
        if output.folder.stat(DATASET):
            manifest["dataset"] = {
                "receipt": DATASET,
                "sha256": receipts.read_sound(output.folder, DATASET)[2],
            }
        output.write_document(
            IDENTITY, {"pipeline": self._identity, "inputs": listings.digest, "ignored": ignored}
        )
        if not unchanged:
            output.write_document(MANIFEST, manifest)
        return manifest, ignored

    def _write_shards(self, inventory: Inventory, listings: Listings, reuse: bool) -> Agenda:
        options, progress = self._options, self._progress
        with self._cluster(inventory.job, listings) or nullcontext() as cluster:
            executors = Executors(
                inventory.job, options.workers, options.memory, options.owns_process, cluster
            )
            review = Review(inventory, reuse, executors, progress)
            self.output.check_spares(_paths_read(self._config), review.stale)
            self.removed = len(review.stale)
            while True:
                agenda = Agenda(inventory, review)
                agenda.fill(executors, progress)
                if not self._carry_out(agenda, review, executors):
                    return agenda
                review = Review(inventory, True, None, progress)

    def _carry_out(self, agenda: Agenda, review: Review, executors: Executors) -> bool:
        """Whether a source that is in several shards has failed. Its samples in the others must then go."""
        packer, samples = agenda.packer, agenda.packer.samples.total()
        if not (review.stale or samples):
            return False
        self.output.begin(self._identity, review.stale)
        partly_failed = False
        with (
            executors.for_work(sum(packer.shard_counts.values()), samples) as executor,
            self._progress.phase("writing", "samples", samples) as advance,
        ):
            for shard, has_partial_failure in executor.map(write_shard, packer.shards(), advance):
                self.written.add(shard.receipt_number)
                partly_failed |= has_partial_failure
        return partly_failed

    def _cluster(self, job: Job, listings: Listings) -> Executor | None:
        if not self._options.scheduler:
            return None
        from cropctl.job.executors.cluster import Cluster

        landmarks = [
            (listing.folder, entry.name) for listing in listings.of.values() for entry in islice(listing, 1)
        ]
        landmarks += [(self.output.folder, name) for name in self.output.folder.existing([LOCK])]
        return Cluster(job, self._options.scheduler, landmarks, self._options.memory)

    def _check_splits(self, manifest: Record) -> None:
        shares = self._config.output.split
        wanted = {name for name, _ in shares} if isinstance(shares, tuple) else set()
        for split in sorted(wanted.union(s["split"] for s in manifest["shards"] if s["split"])):
            if split not in manifest["splits"]:
                self.output.begin(self._identity, [])
                raise InputError(
                    f"the split `{split}` has no sample, since all were empty or their inputs failed; "
                    "raise `keep_empty`, or give it a larger share"
                )


def _paths_read(config: Config) -> list[str]:
    paths: dict[Place, str] = {}
    config.with_paths(paths.setdefault)
    return [path for place, path in paths.items() if place[0] != "output"]


def _same(old: Record, new: Record) -> bool:
    return bool({key: value for key, value in old.items() if key != "dataset"} == json.loads(json.dumps(new)))
