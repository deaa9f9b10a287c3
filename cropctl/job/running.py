"""A run, from start to end."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from cropctl.config.keys import Config
from cropctl.config.raw import RawConfig
from cropctl.core import extras, values
from cropctl.core.models import Place
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset.output import EarlierRun, OutputFolder
from cropctl.errors import InputError, PipelineError
from cropctl.job.executors import Executors
from cropctl.job.existing import ExistingShards, check_existing_shards
from cropctl.job.manifest import says_the_same, summarise, write_manifest
from cropctl.job.packing import PendingShards, count_samples, pack_shards
from cropctl.job.report import InputsFailed, Report, report_of
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.inputs import check_output_is_apart, list_inputs
from cropctl.storage import open_folder
from cropctl.worker.shard import write_shard


class RunOptions(NamedTuple):
    """How to run. None of these changes a byte of the output."""

    workers: int | None = None
    overwrite: bool = False
    rebuild: bool = False
    scheduler: str | None = None
    memory: int | None = None
    owns_process: bool = False  # so it may fork or spawn, which not every program that imports it survives


class _Work(NamedTuple):
    """What a run did to the shards."""

    written: int = 0
    removed: int = 0


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    *,
    workers: int | None = None,
    overwrite: bool = False,
    rebuild: bool = False,
    scheduler: str | None = None,
) -> Report:
    """Does what `cropctl run` does, silently, for a pipeline file or for a dict with the same keys.

    Paths in a dict are relative to the working directory. Raises `PipelineError` before any pixel is read,
    `InputsFailed` after all good inputs are finished, or `OutputError`.
    """
    if isinstance(pipeline, Mapping):
        raw = RawConfig(copy.deepcopy(dict(pipeline)))
    elif isinstance(pipeline, str | os.PathLike):
        raw = RawConfig.from_file(os.fspath(pipeline))
    else:
        raise PipelineError(f"a pipeline is a path or a dict, not a {type(pipeline).__name__}")
    workers = None if workers is None else values.named("workers", values.positive, workers)
    return run_job(raw.located(), RunOptions(workers, overwrite, rebuild, scheduler), Progress())


def run_job(config: Config, options: RunOptions, progress: Progress) -> Report:
    """Brings the output up to date with the pipeline and its inputs."""
    started, output = perf_counter(), open_output(config)
    if options.scheduler:
        extras.require("cluster", "--scheduler")
    with output.locked():
        earlier = output.earlier_run(config.identity(), options.overwrite)
        earlier = None if options.rebuild else earlier
        inputs = list_inputs(config, progress)
        stamp = inputs.stamp(config.input.max_pixels)
        if earlier and earlier.manifest and _is_up_to_date(earlier, stamp):
            manifest, notes, work = earlier.manifest, earlier.notes, _Work()
        else:
            found = find_sources(config, progress, inputs)
            pending, work = _update_shards(found, options, progress, reuse=bool(earlier))
            manifest, notes = summarise(found, pending, progress)
            _finish(found, manifest, {"inputs": stamp, **notes}, None if any(work) else earlier)
    report = report_of(
        manifest,
        notes,
        output=output.folder.describe(""),
        shards_written=work.written,
        shards_removed=work.removed,
        seconds=round(perf_counter() - started, 3),
    )
    if (report.failed and config.on_error == "fail") or (report.warnings and config.on_warning == "fail"):
        raise InputsFailed(report)
    return report


def open_output(config: Config) -> OutputFolder:
    """Checks that the pipeline's output can be made at all. Nothing is written yet."""
    config.output.check_installed()
    check_output_is_apart(config)
    return OutputFolder(open_folder(config.output.path))


def _is_up_to_date(earlier: EarlierRun, inputs_stamp: str) -> bool:
    """An input that failed is tried again, even if it looks unchanged."""
    had_failures = earlier.manifest and earlier.manifest["failed"]
    return not had_failures and earlier.notes.get("inputs") == inputs_stamp and earlier.is_complete


def _update_shards(
    found: FoundSources, options: RunOptions, progress: Progress, reuse: bool
) -> tuple[PendingShards, _Work]:
    """Replaces the stale shards, and writes the missing ones."""
    written: set[int] = set()
    with _executors(found, options) as executors:
        existing = check_existing_shards(found, progress, reuse=reuse, retry_on=executors)
        found.job.output.check_no_input_is_deleted(_paths_read(found.job.config), existing.stale)
        removed = len(existing.stale)
        while True:
            pending = pack_shards(found, existing, count_samples(found, existing, executors, progress))
            if not _write_shards(pending, existing, executors, progress, written):
                return pending, _Work(len(written), removed)
            # A source failed in only some of its shards, so its samples in the others must go too.
            existing = check_existing_shards(found, progress)


def _write_shards(
    pending: PendingShards,
    existing: ExistingShards,
    executors: Executors,
    progress: Progress,
    written: set[int],
) -> bool:
    """Writes the pending shards, and adds their numbers to `written`.

    Returns True if a source failed that has samples in several shards.
    """
    job, samples, partly_failed = executors.job, pending.samples.total(), False
    if not (existing.stale or samples):
        return False
    job.output.begin(job.config.identity(), existing.stale)
    with (
        executors.for_work(pending.count, samples) as executor,
        progress.phase("writing", "samples", samples) as advance,
    ):
        for task, has_partial_failure in executor.map(write_shard, pending.tasks(), advance):
            written.add(task.receipt_number)
            partly_failed |= has_partial_failure
    return partly_failed


def _finish(found: FoundSources, manifest: Record, notes: Record, earlier: EarlierRun | None) -> None:
    """Writes the manifest if the run succeeded, and withdraws any old one if it did not."""
    config, output = found.job.config, found.job.output
    if manifest["failed"] and config.on_error == "fail":
        output.begin(manifest["pipeline"], [])
        return
    splits = {
        *dict(config.output.shares),
        *(shard["split"] for shard in manifest["shards"] if shard["split"]),
    }
    if empty := sorted(splits - manifest["splits"].keys()):
        output.begin(manifest["pipeline"], [])
        raise InputError(
            f"the split `{empty[0]}` has no sample, since all were empty or their inputs failed; "
            "raise `keep_empty`, or give it a larger share"
        )
    if notes["warnings"] and config.on_warning == "fail":
        if not says_the_same(earlier, manifest):
            output.begin(manifest["pipeline"], [])
        return
    write_manifest(found.job, manifest, notes, earlier)


@contextmanager
def _executors(found: FoundSources, options: RunOptions) -> Iterator[Executors]:
    local = Executors(found.job, options.workers, options.memory, options.owns_process)
    if not options.scheduler:
        yield local
        return
    from cropctl.job.executors.cluster import Cluster

    with Cluster(found.job, options.scheduler, options.memory).connect(found) as cluster:
        yield local._replace(cluster=cluster)


def _paths_read(config: Config) -> list[str]:
    paths: dict[Place, str] = {}
    config.with_paths(paths.setdefault)
    return [path for place, path in paths.items() if place[0] != "output"]
