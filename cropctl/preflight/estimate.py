"""What one source will give, as far as its headers and labels tell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.types import DType, Role, Shape
from cropctl.errors import InputError
from cropctl.job.worker.bins import destination_of
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.trials import SampleCount, count_opened
from cropctl.job.worker.worker import Worker
from cropctl.plan.planner import Planner
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.coverage import Coverage
from cropctl.sources.source import Source


class Layouts(NamedTuple):
    """How many samples one source has at one step, and their distinct shapes."""

    samples: int
    kinds: frozenset[tuple[Role, Shape, DType]]

    @classmethod
    def of(cls, samples: Iterable[SamplePlan], count: int) -> "Layouts":
        return cls(
            count,
            frozenset((p.role, r.shape, r.dtype) for s in samples if not s.dropped for p, r, _ in s.layers),
        )


class UnwrittenSamples(NamedTuple):
    """The samples of a source that take a place in a shard, but are dropped or fail."""

    certain: frozenset[int] = frozenset()
    possible: frozenset[int] = frozenset()  # it depends on their pixels


class SourceEstimate(NamedTuple):
    """What `plan` learns of one source."""

    counted: SampleCount
    layouts: Sequence[Layouts] = ()  # going in, and after each step
    coverage: Coverage = Coverage()
    unwritten: UnwrittenSamples = UnwrittenSamples()
    dropped: Mapping[str, int] = {}  # by reason, where headers tell
    buckets: Mapping[str, int] = {}
    has_tests: bool = False  # of its pixels
    findings: Findings | None = None  # what its headers and labels have left out or chosen


def estimate_source(worker: Worker, source: Source) -> SourceEstimate:
    """Opens a source as a run would, and stops short of its pixels."""
    worker.advance(1)
    # Where a run reads no headers before it packs shards, a source has its place there before it fails.
    places = 0 if source.problem or worker.job.needs_headers_first else 1
    try:
        opened = worker.open(source, with_objects=False)
        counted = count_opened(opened)
        places = counted.total
        if worker.job.carries_objects:
            opened = worker.open(source)
            count_opened(opened)  # for its errors, and what it chooses
        for pictures in opened.parts:
            for picture in pictures.values():
                picture.check_header()
        layouts = list(_layouts(opened))
    except InputError as error:
        failed = UnwrittenSamples(frozenset(range(places)))
        return SourceEstimate(SampleCount(places, failure=str(error)), unwritten=failed)
    samples, (height, width) = opened.plan.samples, opened.inputs[0].pictures[0].upright_size
    reasons = {n: reason for n, sample in enumerate(samples) if (reason := destination_of(opened, sample)[1])}
    kept = [sample for n, sample in enumerate(samples) if n not in reasons]
    thinned, tested = _thinned(opened), (n for n, sample in enumerate(samples) if sample.tests)
    certain = thinned.certain.union(reasons)
    return SourceEstimate(
        counted,
        layouts,
        Coverage.of(kept) if kept else Coverage(height * width, height * width),
        UnwrittenSamples(certain, thinned.possible.union(tested) - certain),
        Counter(reasons.values()),
        Counter(sample.bucket for sample in kept if sample.bucket),
        any(sample.tests for sample in kept),
        opened.findings() if samples else None,
    )


def _layouts(opened: OpenSource) -> Iterator[Layouts]:
    pictures = (picture for given in opened.inputs for picture in given.pictures)
    shapes = frozenset((p.role, (*p.upright_size, p.shape[2]), p.dtype) for p in pictures)
    yield Layouts(len(opened.inputs), shapes)
    steps = opened.job.config.steps
    for done, (first, count) in enumerate(opened.plan.after_each_step, 1):
        if done == len(steps):
            yield Layouts.of(opened.plan.samples, count)
        elif count > 1 and any(step.gives_mixed_shapes for step in steps[:done]):
            # A plan remembers only one sample of each step.
            yield Layouts.of(opened.planned_by(Planner(steps[:done], opened.job.config.seed)).samples, count)
        else:
            yield Layouts.of([first] if first else [], count)


def _thinned(opened: OpenSource) -> UnwrittenSamples:
    """Which samples `keep_empty` drops. Labels alone settle that, but a mask or an image has to be seen."""
    job, objects = opened.job, opened.objects
    drawn = frozenset(
        index
        for index, sample in enumerate(opened.plan.samples)
        if job.may_thin(destination_of(opened, sample)[0].split, opened.key_prefix + sample.key)
        and not (objects and job.carries_objects and objects.placed_in(sample).kept)
    )
    if "mask" in job.roles or not objects:
        return UnwrittenSamples(possible=drawn)
    return UnwrittenSamples(certain=drawn) if job.carries_objects else UnwrittenSamples()
