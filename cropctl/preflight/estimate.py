"""What one source will give, as far as its headers and labels tell: its samples, their shapes, their area."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cropctl.core.findings import Findings
from cropctl.core.types import DType, Role, Shape
from cropctl.dataset.receipts import THINNED
from cropctl.errors import InputError
from cropctl.geometry.placement import AxisPlacement
from cropctl.geometry.provenance import Provenance
from cropctl.job.worker.bins import destination_of
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.trials import SampleCount, count_opened
from cropctl.job.worker.worker import Worker
from cropctl.plan.planner import Planner
from cropctl.plan.samples import SamplePlan
from cropctl.sources.source import Source

## How much of a source its samples show, and how much of them is padding


def intervals_of(provenance: Provenance) -> list[tuple[float, float]]:
    """Returns the stretch that a sample's real pixels cover on each axis of the upright source."""
    intervals = []
    for axis, length in zip(sorted(provenance.placement), provenance.source_size, strict=True):
        # Clipped, since an interleaved tile's pixels stand for a whole block each.
        low, high = (min(max(edge, 0), length) for edge in axis.source_interval)
        intervals.append((low, high))
    return intervals


class SampleFootprint(NamedTuple):
    """The rows and columns of the upright source that a sample's real pixels cover."""

    top: float
    bottom: float
    left: float
    right: float

    @classmethod
    def of(cls, provenance: Provenance) -> "SampleFootprint":
        *_, rows, columns = intervals_of(provenance)
        return cls(*rows, *columns)

    @property
    def area(self) -> float:
        return (self.bottom - self.top) * (self.right - self.left)


class Coverage(NamedTuple):
    """Pixel counts of sources and of their samples."""

    source_pixels: float = 0
    unseen: float = 0  # of the sources' pixels, those in no sample
    sample_pixels: float = 0
    padding: float = 0  # of the samples' pixels

    @classmethod
    def of(cls, samples: Sequence[SamplePlan]) -> "Coverage":
        """Measures the samples of one source."""
        source_pixels = math.prod(samples[0].provenance.source_size)
        seen = _pixels_seen([sample.provenance for sample in samples])
        sample_pixels = 0
        real_pixels = 0
        for sample in samples:
            sample_pixels += math.prod(sample.shape[:-1])
            real_pixels += math.prod(map(_real_length, sample.provenance.placement))
        return cls(source_pixels, source_pixels - seen, sample_pixels, sample_pixels - real_pixels)

    def plus(self, other: "Coverage") -> "Coverage":
        return Coverage(
            self.source_pixels + other.source_pixels,
            self.unseen + other.unseen,
            self.sample_pixels + other.sample_pixels,
            self.padding + other.padding,
        )

    @property
    def padding_share(self) -> float:
        return _share(self.padding, self.sample_pixels)

    @property
    def unseen_share(self) -> float:
        return _share(self.unseen, self.source_pixels)


def _share(part: float, whole: float) -> float:
    if not whole:
        return 0.0
    return round(max(part, 0) / whole, 6)


def _real_length(axis: AxisPlacement) -> int:
    """Returns how many pixels along the axis are not padding, judged by their centres."""
    return math.ceil(axis.stop - 0.5) - math.ceil(axis.start - 0.5)


def _pixels_seen(provenances: Sequence[Provenance]) -> float:
    """Returns how much of their source any of the samples covers. A volume is summed layer by layer."""
    if len(provenances[0].source_size) == 2:
        return _union_area(frozenset(map(SampleFootprint.of, provenances)))
    footprints_by_slices = defaultdict(set)
    for provenance in provenances:
        footprints_by_slices[intervals_of(provenance)[0]].add(SampleFootprint.of(provenance))
    seen = 0.0
    for front, back in pairwise(sorted({edge for slices in footprints_by_slices for edge in slices})):
        layer: set[SampleFootprint] = set()
        for (start, stop), footprints in footprints_by_slices.items():
            if start <= front < stop:
                layer |= footprints
        seen += (back - front) * _union_area(frozenset(layer))
    return seen


@lru_cache(32)
def _union_area(footprints: frozenset[SampleFootprint]) -> float:
    """Returns the area that any footprint covers, found by sweeping a line down the source."""
    if len(footprints) == 1:
        (footprint,) = footprints
        return footprint.area

    # The footprints' left and right edges divide the line into stretches.
    lefts = {footprint.left for footprint in footprints}
    rights = {footprint.right for footprint in footprints}
    edges = sorted(lefts | rights)
    edge_numbers = {x: number for number, x in enumerate(edges)}
    changes_by_y = defaultdict(list)
    for top, bottom, left, right in footprints:
        stretches = slice(edge_numbers[left], edge_numbers[right])
        changes_by_y[top].append((stretches, 1))
        changes_by_y[bottom].append((stretches, -1))

    widths = np.diff(edges)
    depths = np.zeros(len(widths), np.int64)  # how many footprints cover each stretch
    area = 0.0
    last_y = 0.0
    for y in sorted(changes_by_y):
        area += (y - last_y) * float(widths[depths > 0].sum())
        last_y = y
        for stretches, change in changes_by_y[y]:
            depths[stretches] += change
    return area


## The shapes at each step


class Layouts(NamedTuple):
    """How many samples one source has at one step, and their pictures' distinct shapes."""

    samples: int
    pictures: frozenset[tuple[Role, Shape, DType]]

    @classmethod
    def of(cls, samples: Iterable[SamplePlan], count: int) -> "Layouts":
        pictures = set()
        for sample in samples:
            if not sample.dropped:
                for picture, recipe, _ in sample.layers:
                    pictures.add((picture.role, recipe.shape, recipe.dtype))
        return cls(count, frozenset(pictures))


def _layouts(opened: OpenSource) -> Iterator[Layouts]:
    """Yields the layouts going in, and after each step."""
    pictures = set()
    for plan_input in opened.inputs:
        for info in plan_input.pictures:
            pictures.add((info.role, (*info.upright_size, info.shape[-1]), info.dtype))
    yield Layouts(len(opened.inputs), frozenset(pictures))

    config = opened.job.config
    for number, (first_sample, count) in enumerate(opened.plan.after_each_step, 1):
        steps_done = config.steps[:number]
        if number == len(config.steps):
            yield Layouts.of(opened.plan.samples, count)
        elif count > 1 and any(step.gives_mixed_shapes for step in steps_done):
            # A plan remembers only one sample of each step.
            yield Layouts.of(opened.planned_by(Planner(steps_done, config.seed)).samples, count)
        else:
            yield Layouts.of([first_sample] if first_sample else [], count)


## What becomes of each sample


class UnwrittenSamples(NamedTuple):
    """Those of a source's samples that take a place in a shard, but may not be written. By their indices."""

    dropped: Mapping[int, str] = {}  # with the reason
    undecided: frozenset[int] = frozenset()  # their pixels may drop them
    has_failed: bool = False  # the source, and so none is written


class SourceEstimate(NamedTuple):
    """What `plan` learns of one source."""

    counted: SampleCount
    unwritten: UnwrittenSamples
    layouts: Sequence[Layouts] = ()  # going in, and after each step
    coverage: Coverage = Coverage()
    buckets: Mapping[str, int] = {}
    passes_filters: bool = False  # some sample does, or may
    has_pixel_tests: bool = False
    findings: Mapping[str | None, Findings] = {}  # by split: what a run would note in its receipts


def estimate_source(worker: Worker, source: Source) -> SourceEstimate:
    """Opens a source as a run would, and stops short of its pixels."""
    worker.advance(1)
    # A source that a run has counted keeps its places in the shards, even if it fails later. Where a run
    # reads no headers before it packs shards, it counts one sample.
    counted = SampleCount(0 if source.problem or worker.job.needs_headers_first else 1)
    try:
        opened = worker.open(source, with_objects=False)
        counted = count_opened(opened)
        if worker.job.carries_objects:
            opened = worker.open(source)
            count_opened(opened)  # for its errors, and what it chooses
        for pictures in opened.parts:
            for picture in pictures.values():
                picture.check_header()
        if opened.plan.samples:
            opened.shared_fields()  # for its errors
        return _SampleForecast(opened).estimate(counted)
    except InputError as error:
        return SourceEstimate(counted._replace(failure=str(error)), UnwrittenSamples(has_failed=True))


class _SampleForecast:
    """Takes each of a source's samples as far as a run's `SampleMaker` gets without pixels."""

    def __init__(self, opened: OpenSource) -> None:
        self._opened = opened
        self._passed: list[SamplePlan] = []  # the samples that no filter drops by their shape or their place
        self._dropped: dict[int, str] = {}
        self._undecided: set[int] = set()
        self._objects_shown: set[int] = set()
        self._findings: dict[str | None, Findings] = defaultdict(Findings)  # by split

    def estimate(self, counted: SampleCount) -> SourceEstimate:
        opened = self._opened
        layouts = list(_layouts(opened))
        for index, sample in enumerate(opened.plan.samples):
            self._add_sample(index, sample)
        if opened.plan.samples:  # or else `counted` has the source's findings
            self._add_source_findings()

        if self._passed:
            coverage = Coverage.of(self._passed)
        else:
            pixels = math.prod(opened.inputs[0].pictures[0].upright_size)
            coverage = Coverage(source_pixels=pixels, unseen=pixels)
        return SourceEstimate(
            counted,
            UnwrittenSamples(self._dropped, frozenset(self._undecided)),
            layouts,
            coverage,
            buckets=Counter(sample.bucket for sample in self._passed if sample.bucket),
            passes_filters=bool(self._passed),
            has_pixel_tests=any(sample.tests for sample in self._passed),
            findings=self._findings,
        )

    def _add_sample(self, index: int, sample: SamplePlan) -> None:
        opened = self._opened
        job = opened.job
        (split, _), reason = destination_of(opened, sample)
        if reason:
            self._dropped[index] = reason
            return
        self._passed.append(sample)

        objects = opened.objects if job.carries_objects else None
        placed = objects.placed_in(sample) if objects else None
        shows_objects = bool(placed and placed.kept)
        may_thin = job.may_thin(split, opened.key_prefix + sample.key)
        if job.background_class is not None:
            if may_thin and sample.class_id == job.background_class:
                self._dropped[index] = THINNED
                return
        elif may_thin and not shows_objects:
            # Labels alone settle whether a sample is empty, but a mask or an image has to be seen.
            if "mask" in job.roles or not opened.objects:
                self._undecided.add(index)
            elif job.carries_objects:
                self._dropped[index] = THINNED
                return
        if sample.tests:
            self._undecided.add(index)

        class_id = opened.source.class_id if sample.class_id is None else sample.class_id
        if class_id is not None:
            self._findings[split].count("classes", str(class_id))
        if objects and placed:
            objects.to_write(placed, sample, self._findings[split])
            self._objects_shown.update(placed.kept)

    def _add_source_findings(self) -> None:
        opened = self._opened
        if opened.objects:
            self._findings[opened.source.split].update(opened.objects.counts(self._objects_shown))
        if findings := opened.findings():
            self._findings[opened.source.split].update(findings)
