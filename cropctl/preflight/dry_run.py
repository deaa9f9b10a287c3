"""`plan`: what a run would do, worked out by the run's own code. No pixel is decoded, and nothing written."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from cropctl.config.keys import Config
from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.core.types import DType, Record, Role
from cropctl.dataset import receipts
from cropctl.dataset.earlier import find_earlier_run
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.job.existing import ExistingShards
from cropctl.job.manifest import warn_of_missing_classes
from cropctl.job.pending import PendingShards
from cropctl.job.prepare import DryRun, find_usable_sources, open_output, prepare
from cropctl.job.report import RunOptions, why_unfinished
from cropctl.job.worker.trials import SampleCount
from cropctl.preflight.coverage import Coverage
from cropctl.preflight.estimate import Layouts, UnwrittenSamples, estimate_source
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source


def dry_run(config: Config, progress: Progress, workers: int | None = None) -> Record:
    """Returns what `plan --json` prints. Keys that a run's report has too mean the same here."""
    output = open_output(config)
    obstacles = []
    options = RunOptions(workers)
    try:
        earlier = find_earlier_run(output, config.identity(), config.inputs_named(), overwrite=False)
    except PipelineError as error:
        obstacles.append(str(error))
        earlier = None
        options = options._replace(overwrite=True)  # which that error asks for
    found = find_usable_sources(config, workers, progress)
    estimates = _Estimates(config)
    count = partial(estimates.counts, found, workers, progress)
    prepared = prepare(
        found, earlier, options, Executors(found.job, workers), progress, DryRun(count, obstacles)
    )
    existing, pending = prepared.existing, prepared.pending
    if not prepared.earlier:
        state = "taken" if earlier or options.overwrite else "new"
    elif pending.count or existing.stale:
        state = "out of date"
    else:
        state = "up to date" if prepared.earlier.is_complete else "unfinished"

    by_split = _count_by_split(found, existing, pending, estimates.unwritten)
    for counts in by_split.values() if found.not_compared else ():  # any image may be a copy
        counts["uncertain"] = counts["samples"]
    splits = {name: by_split[name] for name in sorted(filter(None, by_split))}
    in_all, failures = sum(by_split.values(), Counter[str]()), existing.failures | pending.findings.failures
    emptied = [
        f"the split `{name}` has no sample, since all are empty, are dropped or fail; "
        "raise `keep_empty`, loosen any `filter`, or give it a larger share"
        for name, counts in splits.items()
        if not counts["samples"]
    ]
    found.findings.update(pending.findings)
    warn_of_missing_classes(found.findings, found.job.classes or (), estimates.class_ids)
    result = {
        "inputs": found.total,
        "failed": found.failed(failures),
        "warnings": found.findings.warning_records(),
    }
    names = ["input", *(step.tag for step in config.steps)]
    return {
        "output": output.folder.describe(""),
        **result,
        "steps": [{"step": name} | s.to_record() for name, s in zip(names, estimates.shapes, strict=True)],
        "samples": in_all["samples"],
        "samples_at_least": in_all["samples"] - in_all["uncertain"],
        "upper_bound": bool(in_all["uncertain"]),
        "shards": in_all["shards"],
        "splits": {name: counts["samples"] for name, counts in splits.items()},
        "shards_by_split": {name: counts["shards"] for name, counts in splits.items()},
        "uncertain_splits": [name for name, counts in splits.items() if counts["uncertain"]],
        "undecided": list(_undecided(found, estimates.has_tests, bool(in_all["uncertain"]))),
        "dropped": dict(sorted(estimates.dropped.items())),
        "buckets": dict(sorted(estimates.buckets.items())),
        **estimates.coverage.shares(),
        **found.findings.remarks(),
        "state": state,
        "shards_to_keep": len(existing.receipt_numbers),
        "shards_to_write": in_all["to write"] or pending.count,  # some hold only what is dropped
        "shards_to_remove": len(existing.stale),
        "obstacles": obstacles + emptied,
        "will_fail": bool(emptied or why_unfinished(config, result, result, "")),
    }


def _undecided(found: FoundSources, has_tests: bool, is_uncertain: bool) -> Iterator[str]:
    """What only the pixels can tell."""
    if is_uncertain and found.job.config.output.keep_empty < 1:
        yield "which samples `keep_empty` thins"
    if has_tests:
        yield "which samples `filter` drops"
    if found.not_compared:
        yield f"whether {found.not_compared:,} images are duplicates (`inspect --duplicates` settles that)"


class ShapeRange:
    """The range of shapes that all sources' samples have at one step."""

    def __init__(self) -> None:
        self._samples = 0
        self._seen: dict[Role, tuple[set[int], set[int], set[int], set[DType]]] = {}

    def add(self, layouts: Layouts) -> None:
        self._samples += layouts.samples
        for role, (height, width, channels), dtype in layouts.kinds:
            heights, widths, depths, dtypes = self._seen.setdefault(role, (set(), set(), set(), set()))
            heights.add(height)
            widths.add(width)
            depths.add(channels)
            dtypes.add(dtype)

    def to_record(self) -> Record:
        """Gives each side as its smallest and its largest length."""
        return {"samples": self._samples} | {
            role: {
                "height": [min(heights), max(heights)],
                "width": [min(widths), max(widths)],
                "channels": sorted(depths),
                "dtypes": sorted(dtype.name for dtype in dtypes),
            }
            for role, (heights, widths, depths, dtypes) in sorted(self._seen.items())
        }


class _Estimates:
    """Sums up what `plan` learns of each source beyond its number of samples."""

    def __init__(self, config: Config) -> None:
        self.shapes = [ShapeRange() for _ in range(len(config.steps) + 1)]  # going in, and after each step
        self.coverage = Coverage()
        self.unwritten: Table[UnwrittenSamples] = Table()  # by source
        self.class_ids: dict[str | None, set[int]] = defaultdict(set)  # by split
        self.dropped, self.buckets, self.has_tests = Counter[str](), Counter[str](), False

    def counts(
        self, found: FoundSources, workers: int | None, progress: Progress
    ) -> Iterator[tuple[Source, SampleCount]]:
        """Stands in for a run's `count_samples`, but opens every source."""
        with (
            Executors(found.job, workers).for_work() as executor,
            progress.phase("planning", "inputs", found.total) as advance,
        ):
            for source, estimate in executor.map_in_batches(estimate_source, found.sources.values(), advance):
                self.coverage = self.coverage.plus(estimate.coverage)
                self.dropped.update(estimate.dropped)
                self.buckets.update(estimate.buckets)
                self.has_tests |= estimate.has_tests
                for shapes, layouts in zip(self.shapes, estimate.layouts, strict=False):
                    shapes.add(layouts)
                if any(estimate.unwritten):
                    self.unwritten[source.key] = estimate.unwritten
                if source.class_id is not None and not estimate.counted.failure:
                    self.class_ids[source.split].add(source.class_id)
                if estimate.findings:
                    found.findings.update(estimate.findings)
                yield source, estimate.counted


def _count_by_split(
    found: FoundSources, existing: ExistingShards, pending: PendingShards, unwritten: Table[UnwrittenSamples]
) -> dict[str | None, Counter[str]]:
    """Counts `samples`, `shards`, and the `uncertain` samples that their pixels may drop."""
    splits: dict[str | None, Counter[str]] = defaultdict(Counter)
    for number in existing.receipt_numbers:
        head = receipts.read_head(found.job.output.folder, receipts.receipt_name(number))
        splits[head["split"]].update(samples=head["samples"], shards=int(head["samples"] > 0))
    for task in pending.tasks():
        samples = uncertain = 0
        for source, _, indices in task.ranges:
            lost = unwritten.get(source.key) or UnwrittenSamples()
            samples += len(indices) - len(lost.certain.intersection(indices))
            uncertain += len(lost.possible.intersection(indices))
        splits[task.split].update(samples=samples, shards=int(samples > 0), uncertain=uncertain)
        splits[task.split]["to write"] += samples > 0
    return splits
