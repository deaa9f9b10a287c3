"""A run, from start to end."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from time import perf_counter
from typing import Any

from cropctl.config.keys import Config
from cropctl.config.raw import RawConfig
from cropctl.core import extras, values
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset.earlier import EarlierRun, find_earlier_run
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import Ownership
from cropctl.dataset.receipts import INODES, receipt_name
from cropctl.dataset.tile_changes import TileWatch
from cropctl.errors import InputError, PipelineError, naming_machine_limits
from cropctl.job.checks import (
    check_names_stay_apart,
    failures_if_all_fail,
    stop_if_masks_are_unusable,
    stop_if_most_are_ambiguous,
)
from cropctl.job.class_ids import check_class_ids_stay, numbered_classes
from cropctl.job.copies import keep_usable_copies
from cropctl.job.empty_results import stop_if_all_are_dropped
from cropctl.job.executors import Executors
from cropctl.job.existing import ExistingShards, check_existing_shards
from cropctl.job.losses import Losses
from cropctl.job.manifest import says_the_same, summarise, write_manifest
from cropctl.job.outcome import Outcome, RunOptions, if_up_to_date
from cropctl.job.packing import PendingShards, count_samples, pack_shards
from cropctl.job.protection import check_inputs_lie_elsewhere, input_files
from cropctl.job.report import InputsFailed, Report, nothing_made, report_of, why_unfinished
from cropctl.job.spooling import spooled
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.inputs import check_output_is_apart, list_inputs, stamp_of_archives
from cropctl.sources.job import Job
from cropctl.sources.source import Hashing
from cropctl.storage import open_folder
from cropctl.worker.shard import write_shard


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
        raw = RawConfig(_copied(pipeline))
    elif isinstance(pipeline, str | os.PathLike):
        raw = RawConfig.from_file(os.fspath(pipeline))
    else:
        raise PipelineError(f"a pipeline is a path or a dict, not a {type(pipeline).__name__}")
    workers = None if workers is None else values.named("workers", values.positive, workers)
    return run_job(raw.located(), RunOptions(workers, overwrite, rebuild, scheduler), Progress())


def _copied(tree: Any) -> Any:
    """Copies the containers only, since a `call`'s function may be a model."""
    if isinstance(tree, Mapping):
        return {key: _copied(value) for key, value in tree.items()}
    return list(map(_copied, tree)) if isinstance(tree, list) else tree


def run_job(config: Config, options: RunOptions, progress: Progress) -> Report:
    """Brings the output up to date with the pipeline and its inputs."""
    started, output = perf_counter(), open_output(config)
    if options.scheduler:
        extras.require("cluster", "--scheduler")
        if any(call.is_callable for call in config.calls):
            raise PipelineError("a cluster needs `call`'s function as FILE.py:NAME, on a disk that it shares")
    with naming_machine_limits(), output.locked():
        earlier = find_earlier_run(output, config.identity(), config.inputs_named(), options.overwrite)
        make = resolve_name("cropctl.job.merge:merge_detections") if config.detections else _make_shards
        outcome: Outcome = make(config, output, earlier, options, progress)
    manifest, notes = outcome.manifest, outcome.notes
    report = report_of(
        manifest,
        notes,
        output=output.folder.describe(""),
        shards_written=outcome.shards_written,
        shards_removed=outcome.shards_removed,
        up_to_date=outcome.up_to_date,
        inputs_gone=outcome.inputs_gone,
        seconds=round(perf_counter() - started, 3),
        hints=_hints(config, outcome),
    )
    if verdict := outcome.verdict or why_unfinished(config, manifest, notes, report.output):
        raise InputsFailed(report, verdict)
    return report


def open_output(config: Config) -> OutputFolder:
    """Checks that the pipeline's output can be made at all. Nothing is written yet."""
    config.output.check_installed()
    check_output_is_apart(config)
    return OutputFolder(open_folder(config.output.path))


def _make_shards(
    config: Config, output: OutputFolder, earlier: EarlierRun | None, options: RunOptions, progress: Progress
) -> Outcome:
    inputs = None
    if not (stamp := stamp_of_archives(config)):
        stamp = (inputs := list_inputs(config, progress)).stamp(config.input.max_pixels)
    if not options.rebuild and (outcome := if_up_to_date(config, earlier, stamp)):
        return outcome
    found = find_sources(config, progress, inputs, Hashing(True, options.rebuild, options.workers))
    stop_if_masks_are_unusable(found)
    keep_usable_copies(found, options.workers, progress)
    for call in () if options.scheduler else config.calls:
        call.load()  # before any shard goes for a function that does not even import
    with output.claimed(tasks_may_outlive_run=bool(options.scheduler)) as claimed:
        return _update(
            found._replace(job=replace(found.job, output=claimed)), earlier, stamp, options, progress
        )


def _update(
    found: FoundSources,
    earlier: EarlierRun | None,
    stamp: str | None,
    options: RunOptions,
    progress: Progress,
) -> Outcome:
    """Replaces the stale shards, writes the missing ones, and then the manifest."""
    job, written = found.job, set[int]()
    reused = None if options.rebuild else earlier
    ownership = Ownership(job.output.folder, input_files(job.config, found.inputs), options.overwrite)
    with _executors(found, options) as executors:
        existing = check_existing_shards(found, executors, progress, reuse=bool(reused), retry=True)
        if earlier and earlier.objection and existing.stale:
            raise earlier.objection
        check_names_stay_apart(found)
        stop_if_all_are_dropped(found, executors)
        if not existing.receipt_numbers:
            stop_if_most_are_ambiguous(found, executors)
        losses = Losses(found, existing, earlier) if earlier else None
        if stopped := _stop_before_harm(found, existing, losses, executors, options, progress):
            return stopped
        if earlier and not options.overwrite:
            check_class_ids_stay(found, earlier)
        removed = len(existing.stale)
        watch = TileWatch(job.output.folder, existing.stale)
        while True:
            pending = pack_shards(found, existing, count_samples(found, existing, executors, progress))
            begun = {"pipeline": job.config.identity(), INODES: pending.inodes(), **watch.earlier.to_notes()}
            if classes := numbered_classes(found):
                begun["classes"] = classes
            if not (existing.stale or pending.count):
                break
            check_inputs_lie_elsewhere(found, pending, ownership, is_first_run=not (earlier or written))
            job.output.begin(begun, existing.stale, ownership)
            if not _write_shards(found, pending, executors, progress, written):
                break
            # A source failed in only some of its shards, so its samples in the others must go too.
            existing = check_existing_shards(found, executors, progress)
    manifest, notes = summarise(found, pending, progress)
    begun |= watch.changes(map(receipt_name, sorted(written))).to_notes()
    up_to_date = not (written or removed)
    _finish(job, manifest, begun | {"inputs": stamp} | notes, reused if up_to_date else None, ownership)
    filled = {shard["receipt"] for shard in manifest["shards"] if shard["samples"]}
    count = len(filled.intersection(map(receipt_name, written))) or len(written)  # some hold only drops
    return Outcome(manifest, notes, count, removed, up_to_date, losses.gone if losses else 0)


def _stop_before_harm(
    found: FoundSources,
    existing: ExistingShards,
    losses: Losses | None,
    executors: Executors,
    options: RunOptions,
    progress: Progress,
) -> Outcome | None:
    """The outcome of a run that could not make again the samples that it would delete."""
    if not existing.stale:
        return None
    if losses and not options.overwrite:
        losses.check_few_are_gone()
    failures, verdict = failures_if_all_fail(found, executors), None
    may_lose_samples = options.overwrite and found.job.config.on_error == "skip"
    if losses and not (failures or may_lose_samples):
        failures = losses.damaged(executors, progress)
        verdict = (
            f"{len(failures):,} of {found.total:,} inputs failed that have samples in "
            f"{found.job.output.folder.describe('')}, so nothing was changed; mend or remove them and run "
            "again, or delete their samples with --overwrite --on-error skip"
        )
    if not failures:
        return None
    notes = found.findings.remarks()
    return Outcome(nothing_made(found.total, found.failed(failures)), notes, verdict=verdict)


def _write_shards(
    found: FoundSources, pending: PendingShards, executors: Executors, progress: Progress, written: set[int]
) -> bool:
    """Writes the pending shards, and adds their numbers to `written`.

    Returns True if a source failed that has samples in several shards.
    """
    samples, partly_failed = pending.samples.total(), False
    work = ("tiles", pending.tiles) if found.job.counts_tiles else ("samples", samples)
    with (
        executors.for_work(pending.count, samples) as executor,
        spooled(found, pending, executor, progress) as spool,
        progress.phase("writing", *work) as advance,
    ):
        for task, has_partial_failure in executor.map(write_shard, pending.tasks(spool), advance):
            written.add(task.receipt_number)
            partly_failed |= has_partial_failure
    return partly_failed


def _finish(
    job: Job, manifest: Record, notes: Record, earlier: EarlierRun | None, ownership: Ownership
) -> None:
    """Writes the manifest if the run has succeeded. If not, an old one goes, unless it is still true."""
    if why_unfinished(job.config, manifest, notes, ""):
        if (manifest["failed"] and job.config.on_error == "fail") or not says_the_same(earlier, manifest):
            job.output.begin(notes, [], ownership)
        return
    splits = {*dict(job.config.output.shares), *(s["split"] for s in manifest["shards"] if s["split"])}
    if empty := sorted(splits - manifest["splits"].keys()):
        job.output.begin(notes, [], ownership)
        raise InputError(
            f"the split `{empty[0]}` has no sample, since all were empty, were dropped or failed",
            "raise `keep_empty`, loosen any `filter`, or give it a larger share",
        )
    write_manifest(job, manifest, notes, earlier, ownership)


def _hints(config: Config, outcome: Outcome) -> list[str]:
    if "encode" in config.output.model_fields_set or not (read := outcome.notes.get("jpeg_bytes")):
        return []
    growth = outcome.manifest["bytes"] / read
    return [
        f"as lossless PNG the output is {growth:.1f} times the size of its JPEGs; `encode: jpeg` is smaller, "
        "and `encode: keep` copies those that no step changes"
    ]


@contextmanager
def _executors(found: FoundSources, options: RunOptions) -> Iterator[Executors]:
    may_fork = options.owns_process and not found.job.config.calls  # a model is loaded once, and not forked
    local = Executors(found.job, options.workers, options.memory, may_fork)
    if not options.scheduler:
        yield local
        return
    from cropctl.job.executors.cluster import Cluster

    with Cluster(found.job, options.scheduler, options.memory).connect(found) as cluster:
        yield local._replace(cluster=cluster)
