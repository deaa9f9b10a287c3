"""`prepare`: what a job keeps, what it must write, and what is wrong. `run` acts on it; `plan` prints it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from cropctl.config.keys import Config, OutputConfig
from cropctl.core.progress import Progress
from cropctl.dataset.earlier import EarlierRun
from cropctl.dataset.output import OutputFolder
from cropctl.dataset.ownership import Ownership
from cropctl.errors import PipelineError
from cropctl.job import checks
from cropctl.job.executors import Executors
from cropctl.job.existing import ExistingShards, check_existing_shards
from cropctl.job.losses import Losses
from cropctl.job.pending import PendingShards, count_samples, pack_shards
from cropctl.job.report import RunOptions, why_nothing_changed
from cropctl.job.worker.trials import SampleCount, passes_filters
from cropctl.sources.finding import FoundSources, find_sources
from cropctl.sources.inputs import Inputs, check_output_is_apart
from cropctl.sources.source import Hashing, Source
from cropctl.sources.splits.declared import precedence
from cropctl.sources.stamps import stamp_with
from cropctl.storage import open_folder


class PreparedJob(NamedTuple):
    """A job of which nothing has been written or deleted yet."""

    found: FoundSources
    earlier: EarlierRun | None  # the last run of the same pipeline, if its output may be built on
    existing: ExistingShards  # those that stay, and those that are stale
    pending: PendingShards
    ownership: Ownership
    losses: Losses | None  # what the stale shards hold of inputs that are gone or have changed


class DryRun(NamedTuple):
    """Makes `prepare` decode no pixel, and go on past what only the output's present state forbids."""

    count_samples: Callable[[], Iterable[tuple[Source, SampleCount]]]  # stands in for a run's
    obstacles: list[str]  # gets the errors that a run would raise for that state


class SamplesAtRisk(Exception):
    """A rerun would delete samples that it cannot make again, since their inputs now fail."""

    def __init__(self, failures: dict[str, str], verdict: str | None = None) -> None:
        self.failures = failures
        self.verdict = verdict


def open_output(config: Config) -> OutputFolder:
    """Checks that the pipeline's output can be made at all. Nothing is written yet."""
    config.output.check_installed()
    check_output_is_apart(config)
    return OutputFolder(open_folder(config.output.path))


def find_usable_sources(
    config: Config,
    workers: int | None,
    progress: Progress,
    inputs: Inputs | None = None,
    hashing: Hashing | None = None,
) -> FoundSources:
    """As `find_sources`, for a job that is to be written."""
    found = find_sources(config, progress, inputs, hashing)
    if objection := found.job.mask_rules.objection:
        raise PipelineError(objection)
    keep_usable_copies(found, workers, progress)
    return found


def prepare(
    found: FoundSources,
    earlier: EarlierRun | None,
    options: RunOptions,
    executors: Executors,
    progress: Progress,
    dry_run: DryRun | None = None,
) -> PreparedJob:
    """Compares the sources with the output, and makes every check that comes before the first change."""
    job = found.job
    may_reuse = bool(earlier) and not options.rebuild
    existing = check_existing_shards(found, executors, progress, reuse=may_reuse, retry=not dry_run)
    if earlier and earlier.objection and existing.stale:
        with _obstacle(dry_run):
            raise earlier.objection
        return prepare(found, None, options._replace(overwrite=True), executors, progress, dry_run)

    checks.check_names_stay_apart(found)
    checks.stop_if_all_are_dropped(found, executors)
    if not existing.receipt_numbers:
        checks.stop_if_most_are_ambiguous(found, executors)

    if earlier and not options.overwrite:
        with _obstacle(dry_run):
            checks.check_all_is_read_again(found, earlier)

    losses = Losses(found, existing, earlier) if earlier else None
    if losses and existing.stale and not options.overwrite:
        with _obstacle(dry_run):
            losses.check_few_are_gone()
    if existing.stale and not dry_run:
        _check_samples_can_be_made_again(found, losses, options, executors, progress)
    if earlier and not options.overwrite:
        with _obstacle(dry_run):
            checks.check_class_ids_stay(found, earlier)

    counts = dry_run.count_samples() if dry_run else count_samples(found, existing, executors, progress)
    pending = pack_shards(found, existing, counts)
    ownership = Ownership(job.output.folder, checks.input_files(job.config, found.inputs), options.overwrite)
    if existing.stale or pending.count:
        with _obstacle(dry_run):
            checks.check_inputs_lie_elsewhere(found, pending, ownership, is_first_run=not earlier)
            if dry_run:  # a run checks this as it deletes, since it means hashing every stale file
                ownership.check_clearing(job.output.receipts_to_clear(existing.stale))
    return PreparedJob(found, earlier, existing, pending, ownership, losses)


@contextmanager
def _obstacle(dry_run: DryRun | None) -> Iterator[None]:
    """A context whose `PipelineError` ends a run, but is only noted by a dry run."""
    try:
        yield
    except PipelineError as error:
        if not dry_run:
            raise
        dry_run.obstacles.append(str(error))


def _check_samples_can_be_made_again(
    found: FoundSources, losses: Losses | None, options: RunOptions, executors: Executors, progress: Progress
) -> None:
    """Raises `SamplesAtRisk` if every input fails, or if one does that has samples in a stale shard."""
    if failures := checks.failures_if_all_fail(found, executors):
        raise SamplesAtRisk(failures)
    may_lose_samples = options.overwrite and found.job.config.on_error == "skip"
    if not losses or may_lose_samples:
        return
    if failures := losses.damaged(executors, progress):
        output = found.job.output.folder.describe("")
        raise SamplesAtRisk(failures, why_nothing_changed(len(failures), found.total, output))


def keep_usable_copies(found: FoundSources, workers: int | None, progress: Progress) -> None:
    """`duplicates: drop`: keeps, of each group of copies, the best one that gives a sample.

    It changes `found.sources` where the best copy is left out by a rule, or fails a `filter`.
    """
    config = found.job.config
    if config.input.duplicates != "drop":
        return
    groups = defaultdict[int, list[Source]](list)
    for source in found.sources.values():
        if source.copy_rank and not (source.problem or source.pages):
            groups[source.copy_rank.group].append(source)
    for copies in groups.values():
        copies.sort(key=partial(_rank, config.output))

    keepers = {group: copies[0].key for group, copies in groups.items()}
    if any(step.drops for step in config.steps):
        keepers.update(_first_to_pass(groups, Executors(found.job, workers), progress))
    for group, copies in groups.items():
        for copy in copies:
            duplicate_of = None if copy.key == keepers[group] else keepers[group]
            if duplicate_of != copy.duplicate_of:
                stamp = stamp_with(copy.stamp, duplicate_of)
                found.sources[copy.key] = copy._replace(duplicate_of=duplicate_of, stamp=stamp)


def _rank(output: OutputConfig, copy: Source) -> tuple[object, ...]:
    """Labels count for more than size, since YOLO takes a copy with no label file for background."""
    is_drawn = copy.split is None or copy.split in dict(output.shares)
    has_labels = bool(copy.labels and copy.labels.file.data)
    return precedence("train" if is_drawn else copy.split), not has_labels, copy.copy_rank


def _first_to_pass(
    groups: dict[int, list[Source]], executors: Executors, progress: Progress
) -> dict[int, str]:
    """Tries the best copy of every group, then the next of those whose best has failed, and so on."""
    passed: dict[int, str] = {}
    largest_group = max(map(len, groups.values()), default=0)
    with executors.for_work() as executor, progress.phase("filtering copies", "images") as advance:
        for place in range(largest_group):
            candidates = []
            for group, copies in groups.items():
                if group not in passed and place < len(copies):
                    candidates.append(copies[place]._replace(duplicate_of=None))
            for copy, passes in executor.map(passes_filters, candidates, advance):
                advance(1)
                if passes and copy.copy_rank:
                    passed[copy.copy_rank.group] = copy.key
    return passed
