"""A run, from start to end: `prepare` says what to do, and this carries it out."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

from cropctl.config.keys import Config
from cropctl.config.raw import RawConfig
from cropctl.core import extras, values
from cropctl.core.progress import Progress
from cropctl.core.types import Record
from cropctl.dataset.earlier import INPUT_AS_READ, EarlierRun, find_earlier_run
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import Ownership
from cropctl.dataset.receipts import INODES, receipt_name
from cropctl.dataset.tile_changes import TileWatch
from cropctl.errors import InputError, PipelineError, naming_machine_limits
from cropctl.job.checks import check_inputs_lie_elsewhere, numbered_classes
from cropctl.job.executors import Executors
from cropctl.job.existing import check_existing_shards
from cropctl.job.manifest import says_the_same, summarise, write_manifest
from cropctl.job.pending import PendingShards, count_samples, pack_shards, spooled
from cropctl.job.prepare import PreparedJob, SamplesAtRisk, find_usable_sources, open_output, prepare
from cropctl.job.report import (
    InputsFailed,
    Outcome,
    Report,
    RunOptions,
    if_up_to_date,
    nothing_made,
    report_of,
    why_split_is_empty,
    why_unfinished,
)
from cropctl.job.worker.shard import write_shard
from cropctl.sources.attachments import ATTACHMENTS
from cropctl.sources.finding import FoundSources
from cropctl.sources.inputs import list_inputs, stamp_of_archives
from cropctl.sources.job import Job
from cropctl.sources.source import Hashing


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
    if workers is not None:
        workers = values.named("workers", values.positive, workers)
    return run_job(raw.located(), RunOptions(workers, overwrite, rebuild, scheduler), Progress())


def _copied(tree: Any) -> Any:
    """Copies the containers only, since a `call`'s function may be a model."""
    if isinstance(tree, Mapping):
        return {key: _copied(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_copied(item) for item in tree]
    return tree


def run_job(config: Config, options: RunOptions, progress: Progress) -> Report:
    """Brings the output up to date with the pipeline and its inputs."""
    started = perf_counter()
    output = open_output(config)
    if options.scheduler:
        extras.require("cluster", "--scheduler")
        if any(call.is_callable for call in config.calls):
            raise PipelineError("a cluster needs `call`'s function as FILE.py:NAME, on a disk that it shares")
    with naming_machine_limits(), output.locked():
        earlier = find_earlier_run(output, config.identity(), config.inputs_named(), options.overwrite)
        if config.detections:
            from cropctl.job.merge import merge_detections  # it brings the libraries of geometry

            outcome = merge_detections(config, output, earlier, options, progress)
        else:
            outcome = _make_shards(config, output, earlier, options, progress)
    report = report_of(config, outcome, output.folder.describe(""), seconds=perf_counter() - started)
    if verdict := outcome.verdict or why_unfinished(config, outcome.manifest, outcome.notes, report.output):
        raise InputsFailed(report, verdict)
    return report


def _make_shards(
    config: Config, output: OutputFolder, earlier: EarlierRun | None, options: RunOptions, progress: Progress
) -> Outcome:
    inputs = None
    inputs_stamp = stamp_of_archives(config)
    if not inputs_stamp:
        inputs = list_inputs(config, progress, ATTACHMENTS)
        inputs_stamp = inputs.stamp(config.input.max_pixels)
    if not options.rebuild and (outcome := if_up_to_date(config, earlier, inputs_stamp)):
        return outcome

    hashing = Hashing(may_decode=True, afresh=options.rebuild, workers=options.workers)
    found = find_usable_sources(config, options.workers, progress, inputs, hashing)
    if _may_mistake_instances(found.job):
        from cropctl.job.instance_check import stop_if_ids_are_instances  # it brings shapely

        stop_if_ids_are_instances(found, Executors(found.job, options.workers, options.memory))
    if not options.scheduler:
        for call in config.calls:
            call.load()  # before any shard goes for a function that does not even import
    with output.claimed(tasks_may_outlive_run=bool(options.scheduler)) as claimed:
        found = found._replace(job=replace(found.job, output=claimed))
        with _executors(found, options) as executors:
            try:
                prepared = prepare(found, earlier, options, executors, progress)
            except SamplesAtRisk as risk:
                manifest = nothing_made(found.total, found.failed(risk.failures))
                return Outcome(manifest, found.findings.remarks(), verdict=risk.verdict)
            return _carry_out(prepared, inputs_stamp, options, executors, progress)


def _may_mistake_instances(job: Job) -> bool:
    """True if the job joins files of one channel, and has not been told what their values are."""
    join = job.config.stored_join
    return bool(join and join.is_plain and job.predictions and job.predictions.channels == 1)


def _carry_out(
    prepared: PreparedJob,
    inputs_stamp: str | None,
    options: RunOptions,
    executors: Executors,
    progress: Progress,
) -> Outcome:
    """Deletes the stale shards, writes the pending ones, and then the manifest."""
    found = prepared.found
    job = found.job
    existing = prepared.existing
    pending = prepared.pending
    removed = len(existing.stale)
    written: set[int] = set()  # by their receipts' numbers
    watch = TileWatch(job.output.folder, existing.stale)
    notes = _first_notes(found, pending, watch)
    while existing.stale or pending.count:
        job.output.begin(notes, existing.stale, prepared.ownership)
        has_partial_failure = _write_shards(found, pending, executors, progress, written)
        if not has_partial_failure:
            break
        # A source failed in only some of its shards, so its samples in the others must go too.
        existing = check_existing_shards(found, executors, progress)
        pending = pack_shards(found, existing, count_samples(found, existing, executors, progress))
        check_inputs_lie_elsewhere(found, pending, prepared.ownership, is_first_run=False)
        notes = _first_notes(found, pending, watch)

    manifest, remarks = summarise(found, pending, progress)
    written_receipts = [receipt_name(number) for number in sorted(written)]
    notes |= watch.changes(written_receipts).to_notes() | {"inputs": inputs_stamp} | remarks
    up_to_date = not (written or removed)
    unchanged_run = prepared.earlier if up_to_date and not options.rebuild else None
    _finish(job, manifest, notes, unchanged_run, prepared.ownership)

    filled = {shard["receipt"] for shard in manifest["shards"] if shard["samples"]}
    shards_written = len(filled.intersection(written_receipts)) or len(written)  # some hold only drops
    inputs_gone = prepared.losses.gone if prepared.losses else 0
    return Outcome(manifest, remarks, shards_written, removed, up_to_date, inputs_gone)


def _first_notes(found: FoundSources, pending: PendingShards, watch: TileWatch) -> Record:
    """Returns what manifest/pipeline.json says before any shard is written, for a run that is killed."""
    layout = found.inputs.layout
    notes = {"pipeline": layout.typed.identity(), INODES: pending.inodes(), **watch.earlier.to_notes()}
    if layout.config != layout.typed:
        notes[INPUT_AS_READ] = layout.config.identity()["input"]
    if classes := numbered_classes(found):
        notes["classes"] = classes
    return notes


def _write_shards(
    found: FoundSources, pending: PendingShards, executors: Executors, progress: Progress, written: set[int]
) -> bool:
    """Writes the pending shards, and adds their numbers to `written`.

    Returns True if a source failed that has samples in several shards.
    """
    samples = pending.samples.total()
    unit, total = ("tiles", pending.tiles) if found.job.counts_tiles else ("samples", samples)
    any_partial_failure = False
    with (
        executors.for_work(pending.count, samples) as executor,
        spooled(found, pending, executor, progress) as spool,
        progress.phase("writing", unit, total) as advance,
    ):
        for task, has_partial_failure in executor.map(write_shard, pending.tasks(spool), advance):
            written.add(task.receipt_number)
            any_partial_failure |= has_partial_failure
    return any_partial_failure


def _finish(
    job: Job, manifest: Record, notes: Record, earlier: EarlierRun | None, ownership: Ownership
) -> None:
    """Writes the manifest if the run has succeeded. If not, an old one goes, unless it is still true."""
    if why_unfinished(job.config, manifest, notes, ""):
        inputs_failed = manifest["failed"] and job.config.on_error == "fail"
        if inputs_failed or not says_the_same(earlier, manifest):
            job.output.begin(notes, [], ownership)
        return
    splits = set(dict(job.config.output.shares))
    splits.update(shard["split"] for shard in manifest["shards"] if shard["split"])
    if empty := splits - manifest["splits"].keys():
        job.output.begin(notes, [], ownership)
        raise InputError(why_split_is_empty(min(empty), manifest["dropped"]))
    write_manifest(job, manifest, notes, earlier, ownership)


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
