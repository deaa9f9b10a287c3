"""`plan`: a view of the job that `prepare` gives a run. No pixel is decoded, and nothing is written.

`_Estimates` opens every source, `_OutputForecast` counts what the shards will hold, and `dry_run` reports it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from cropctl.config.keys import Config
from cropctl.core.findings import Findings, Section
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import DType, Record, Role
from cropctl.dataset import receipts
from cropctl.dataset.earlier import find_earlier_run
from cropctl.dataset.receipts import THINNED
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.job.manifest import NO_SAMPLE, warn_of_missing_classes
from cropctl.job.prepare import DryRun, PreparedJob, find_usable_sources, open_output, prepare
from cropctl.job.report import (
    RunOptions,
    why_all_are_dropped,
    why_nothing_changed,
    why_split_is_empty,
    why_unfinished,
)
from cropctl.job.worker.shard import ShardTask
from cropctl.job.worker.trials import SampleCount
from cropctl.preflight.estimate import Coverage, Layouts, SourceEstimate, UnwrittenSamples, estimate_source
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source
from cropctl.steps.base import filters_pieces


def dry_run(config: Config, progress: Progress, workers: int | None = None) -> Record:
    """Returns what `plan --json` prints. Keys that a run's report has too mean the same here."""
    output = open_output(config)
    options = RunOptions(workers)
    obstacles = []  # the errors that a run would raise, unless it is told to overwrite
    try:
        earlier = find_earlier_run(output, config.identity(), config.inputs_named(), overwrite=False)
    except PipelineError as error:
        obstacles.append(str(error))
        earlier = None
        options = options._replace(overwrite=True)  # which that error asks for

    found = find_usable_sources(config, workers, progress)
    executors = Executors(found.job, workers)
    estimates = _Estimates(found, executors, progress)
    prepared = prepare(
        found, earlier, options, executors, progress, DryRun(estimates.count_samples, obstacles)
    )
    state = _state_of(prepared, is_taken=bool(earlier) or options.overwrite)
    return _report(prepared, estimates, state, obstacles)


def _state_of(prepared: PreparedJob, is_taken: bool) -> str:
    """Says what the output's folder holds. `is_taken` is true if any pipeline's output is there."""
    if not prepared.earlier:
        return "taken" if is_taken else "new"
    if prepared.pending.count or prepared.existing.stale:
        return "out of date"
    return "up to date" if prepared.earlier.is_complete else "unfinished"


def _report(prepared: PreparedJob, estimates: "_Estimates", state: str, obstacles: list[str]) -> Record:
    found = prepared.found
    config = found.job.config
    forecast = _OutputForecast(prepared, estimates.unwritten)
    total = forecast.total()
    splits = forecast.named_splits()
    remarks = _findings(prepared, estimates, forecast).remarks()
    failures = prepared.existing.failures | prepared.pending.findings.failures
    step_names = ["input", *(step.tag for step in config.steps)]

    report: Record = {
        "output": found.job.output.folder.describe(""),
        "inputs": found.total,
        "failed": found.failed(failures),
        "warnings": remarks["warnings"],
        "steps": [shapes.to_record(name) for name, shapes in zip(step_names, estimates.shapes, strict=True)],
        "samples": total.samples,
        "samples_at_least": total.samples - total.undecided,
        "upper_bound": bool(total.undecided),
        "shards": total.shards,
        "splits": {name: counts.samples for name, counts in splits.items()},
        "shards_by_split": {name: counts.shards for name, counts in splits.items()},
        "uncertain_splits": [name for name, counts in splits.items() if counts.undecided],
        "undecided": list(_left_to_pixels(found, estimates, bool(total.undecided))),
        "dropped": dict(sorted(forecast.dropped.items())),
        "buckets": dict(sorted(estimates.buckets.items())),
        "padding": estimates.coverage.padding_share,
        "cropped_away": estimates.coverage.unseen_share,
        **remarks,
        "state": state,
        "shards_to_keep": len(prepared.existing.receipt_numbers),
        "shards_to_write": forecast.shards_to_fill or prepared.pending.count,  # some hold only drops
        "shards_to_remove": len(prepared.existing.stale),
    }
    errors = list(_errors_of_result(prepared, forecast, failures))
    report["obstacles"] = obstacles + errors
    report["will_fail"] = bool(errors or why_unfinished(config, report, remarks, ""))
    return report


def _findings(prepared: PreparedJob, estimates: "_Estimates", forecast: "_OutputForecast") -> Findings:
    """Returns what `summarise` would find in the receipts, once a run had written them."""
    job = prepared.found.job
    findings = Findings.sum(
        [prepared.found.findings, prepared.pending.findings, *estimates.findings.values()]
    )
    object_classes = job.catalog.names if job.catalog else ()
    warn_of_missing_classes(findings, job.classes or (), estimates.ids_by_split("classes"))
    warn_of_missing_classes(findings, object_classes, estimates.ids_by_split("object_classes"))
    for origin, gives_sample in estimates.gives_sample.items():
        if not gives_sample:
            findings.warn(NO_SAMPLE, job.roots["images"].show(origin))
    if label_writer := job.shard_settings.label_writer:
        for choice in label_writer.choices(forecast.filled_splits()):
            findings.choose(choice)
    return findings


def _left_to_pixels(found: FoundSources, estimates: "_Estimates", is_upper_bound: bool) -> Iterator[str]:
    """Yields what only the pixels can tell, in words."""
    if is_upper_bound and found.job.config.output.keep_empty < 1:
        yield "which samples `keep_empty` drops"
    if estimates.has_pixel_tests:
        yield "which samples `filter` drops"
    if found.not_compared:
        yield f"whether {found.not_compared:,} images are duplicates (`inspect --duplicates` settles that)"


def _errors_of_result(
    prepared: PreparedJob, forecast: "_OutputForecast", failures: dict[str, str]
) -> Iterator[str]:
    """Yields each error that would fail a run, besides those that its failures and warnings show."""
    found = prepared.found
    if prepared.losses and len(failures) < found.total:
        at_risk = prepared.losses.count_at_risk(failures)
        if at_risk:
            yield why_nothing_changed(at_risk, found.total, found.job.output.folder.describe(""))

    filled = forecast.filled_splits()
    if not filled and forecast.dropped.keys() - {THINNED}:
        yield why_all_are_dropped(forecast.dropped)
    shares = dict(found.job.config.output.shares)
    for split in sorted({*shares, *forecast.named_splits()}):
        if split not in filled:
            yield why_split_is_empty(split, forecast.dropped)


## The sources


class _Estimates:
    """Sums up what `plan` learns of each source beyond its number of samples."""

    def __init__(self, found: FoundSources, executors: Executors, progress: Progress) -> None:
        self._found = found
        self._executors = executors
        self._progress = progress
        steps = found.job.config.steps
        self._filters_pieces = filters_pieces(steps)

        self.shapes = [_ShapeRanges() for _ in range(len(steps) + 1)]  # going in, and after each step
        self.coverage = Coverage()
        self.buckets = Counter[str]()
        self.has_pixel_tests = False
        self.unwritten = Table[UnwrittenSamples]()  # by source
        self.gives_sample = Table[bool]()  # by input, in a job that filters tiles or crops
        self.findings: dict[str | None, Findings] = defaultdict(Findings)  # by split

    def count_samples(self) -> Iterator[tuple[Source, SampleCount]]:
        """Stands in for a run's `count_samples`, but opens every source."""
        sources = self._found.sources.values()
        with (
            self._executors.for_work() as executor,
            self._progress.phase("planning", "inputs", self._found.total) as advance,
        ):
            for source, estimate in executor.map_in_batches(estimate_source, sources, advance):
                self._add(source, estimate)
                yield source, estimate.counted

    def _add(self, source: Source, estimate: SourceEstimate) -> None:
        if any(estimate.unwritten):
            self.unwritten[source.key] = estimate.unwritten
        if estimate.counted.failure:
            return
        for shapes, layouts in zip(self.shapes, estimate.layouts, strict=False):
            shapes.add(layouts)
        self.coverage = self.coverage.plus(estimate.coverage)
        self.buckets.update(estimate.buckets)
        self.has_pixel_tests |= estimate.has_pixel_tests
        for split, findings in estimate.findings.items():
            self.findings[split].update(findings)
        if self._filters_pieces and estimate.counted.total and not source.duplicate_of:
            has_other_sample = bool(self.gives_sample.get(source.origin))  # as from another page of a stack
            self.gives_sample[source.origin] = estimate.passes_filters or has_other_sample

    def ids_by_split(self, section: Section) -> dict[str | None, set[int]]:
        """Returns the ids of the classes, or of the objects' classes, that each split has."""
        ids = {}
        for split, findings in self.findings.items():
            ids[split] = {int(class_id) for class_id in findings.of(section)}
        return ids


@dataclass
class _PictureShapes:
    """The distinct sides and dtypes of some pictures."""

    depths: set[int] = field(default_factory=set)  # of volumes
    heights: set[int] = field(default_factory=set)
    widths: set[int] = field(default_factory=set)
    channels: set[int] = field(default_factory=set)
    dtypes: set[DType] = field(default_factory=set)


class _ShapeRanges:
    """The range of shapes that all sources' samples have at one step."""

    def __init__(self) -> None:
        self._samples = 0
        self._by_role: dict[Role, _PictureShapes] = defaultdict(_PictureShapes)

    def add(self, layouts: Layouts) -> None:
        self._samples += layouts.samples
        for role, (*depth, height, width, channels), dtype in layouts.pictures:
            shapes = self._by_role[role]
            shapes.depths.update(depth)
            shapes.heights.add(height)
            shapes.widths.add(width)
            shapes.channels.add(channels)
            shapes.dtypes.add(dtype)

    def to_record(self, step_name: str) -> Record:
        """Returns an entry of `steps`, which gives each side as its smallest and its largest length."""
        record: Record = {"step": step_name, "samples": self._samples}
        for role in sorted(self._by_role):
            shapes = self._by_role[role]
            record[role] = {
                "height": [min(shapes.heights), max(shapes.heights)],
                "width": [min(shapes.widths), max(shapes.widths)],
                "channels": sorted(shapes.channels),
                "dtypes": sorted(dtype.name for dtype in shapes.dtypes),
            }
            if shapes.depths:
                record[role]["depth"] = [min(shapes.depths), max(shapes.depths)]
        return record


## The shards


@dataclass
class _SplitCounts:
    samples: int = 0  # at most
    undecided: int = 0  # how many of the samples their pixels may drop
    shards: int = 0  # that hold any sample

    def add_shard(self, samples: int, undecided: int = 0) -> None:
        self.samples += samples
        self.undecided += undecided
        if samples:
            self.shards += 1


class _OutputForecast:
    """Counts what the output holds after a run: the shards that stay, and those that are pending."""

    def __init__(self, prepared: PreparedJob, unwritten: Table[UnwrittenSamples]) -> None:
        self.dropped = Counter[str]()  # by reason
        self.shards_to_fill = 0  # the pending shards that get any sample
        self._splits: dict[str | None, _SplitCounts] = defaultdict(_SplitCounts)

        folder = prepared.found.job.output.folder
        for number in prepared.existing.receipt_numbers:
            head = receipts.read_head(folder, receipts.receipt_name(number))
            self._splits[head["split"]].add_shard(head["samples"])
            self.dropped.update(Findings.from_tally(head["tally"]).of("dropped"))
        for task in prepared.pending.tasks():
            self._add_pending_shard(task, unwritten)
        if prepared.found.not_compared:  # any image may be a copy
            for counts in self._splits.values():
                counts.undecided = counts.samples

    def _add_pending_shard(self, task: ShardTask, unwritten_by_source: Table[UnwrittenSamples]) -> None:
        samples = 0
        undecided = 0
        for source, _, indices in task.ranges:
            unwritten = unwritten_by_source.get(source.key)
            if not unwritten:
                samples += len(indices)
            elif not unwritten.has_failed:
                reasons = [unwritten.dropped[index] for index in indices if index in unwritten.dropped]
                self.dropped.update(reasons)
                samples += len(indices) - len(reasons)
                undecided += len(unwritten.undecided.intersection(indices))
        self._splits[task.split].add_shard(samples, undecided)
        if samples:
            self.shards_to_fill += 1

    def total(self) -> _SplitCounts:
        total = _SplitCounts()
        for counts in self._splits.values():
            total.samples += counts.samples
            total.undecided += counts.undecided
            total.shards += counts.shards
        return total

    def named_splits(self) -> dict[str, _SplitCounts]:
        """Returns the counts of each split that has a shard, even an empty one, sorted by name."""
        names = sorted(split for split in self._splits if split)
        return {name: self._splits[name] for name in names}

    def filled_splits(self) -> list[str | None]:
        """Returns the splits that get any sample. None stands for the samples that are in no split."""
        return [split for split, counts in self._splits.items() if counts.samples]
