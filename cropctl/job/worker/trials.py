"""Tasks that write nothing: they count a source's samples, or show what would become of it."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.errors import AmbiguousInput, CropctlError, InputError, no_temporary_space
from cropctl.job.worker.bins import Bin, destination_of
from cropctl.job.worker.encoding import SpillBuffer, codecs_for
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader
from cropctl.job.worker.samples import SampleRange, SourceResult, make_samples
from cropctl.job.worker.worker import Worker
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.samples import SamplePlan
from cropctl.sources.source import Source

_SAMPLES_AT_ONCE = 1000  # so that a huge image needs no more temporary space than a shard


class SampleCount(NamedTuple):
    """How many samples a source will give, or why it gives none."""

    total: int
    shapes: frozenset[tuple[str, str]] = frozenset()  # bucket and words, where a shard's must all be alike
    findings: Findings | None = None  # of a source that gives no sample, and so is in no receipt
    failure: str | None = None
    bins: Sequence[Bin] = ()  # of each sample, in a job where they are not just the source's split


def count_source(worker: Worker, source: Source) -> SampleCount:
    """Counts a source's samples from its headers."""
    worker.advance(1)
    try:
        return count_opened(worker.open(source, with_objects=False))
    except InputError as error:
        return SampleCount(0, failure=str(error))


def count_opened(opened: OpenSource) -> SampleCount:
    """Raises an `InputError` if the samples cannot be stored."""
    job = opened.job
    samples = opened.plan.samples
    if not samples:
        findings = opened.findings() or Findings()
        if opened.objects:
            findings.update(opened.objects.counts())
        findings.ignore("images without a box")
        return SampleCount(0, findings=findings)
    if not opened.plan.typical.dropped:
        codecs_for(opened, opened.plan.typical)
    bins: Sequence[Bin] = ()
    if job.sorts_samples:
        bins = [destination_of(opened, sample).bin for sample in samples]
    shapes = _shapes_of(samples) if job.config.output.writer_class.stacks_arrays else frozenset()
    return SampleCount(len(samples), shapes, bins=bins)


def _shapes_of(samples: Sequence[SamplePlan]) -> frozenset[tuple[str, str]]:
    layouts = set()
    for sample in samples:
        if not sample.dropped:
            layout = tuple((picture.role, recipe.shape, recipe.dtype) for picture, recipe, _ in sample.layers)
            layouts.add((sample.bucket, layout))
    shapes = set()
    for bucket, layout in layouts:
        shapes.add((bucket, ", ".join(f"{role} {shape} {dtype}" for role, shape, dtype in layout)))
    return frozenset(shapes)


def digest_of(worker: Worker, source: Source) -> str | None:
    return worker.digests.of(source)


def ambiguity_of(worker: Worker, source: Source) -> str | None:
    """Returns the error of a source whose headers have two readings, and None for any other source."""
    try:
        count_opened(worker.open(source, with_objects=False))
    except AmbiguousInput as error:
        return str(error)
    except InputError:
        return None  # it fails by itself, when its turn comes
    return None


def passes_filters(worker: Worker, source: Source) -> bool:
    """True if any of the source's samples passes every `filter` that comes before a `call`."""
    try:
        opened = worker.open(source, with_objects=False)
        needed = opened.bytes_needed(Loader(opened.plan))
        with worker.budget.claim(needed, worker.pool.check), opened.renderer() as renderer:
            judge = Judge(renderer)
            return any(
                not (sample.dropped or judge.fails_before_calls(sample)) for sample in opened.plan.samples
            )
    except InputError:
        return False


def drops_by_shape(worker: Worker, source: Source) -> list[str] | None:
    """Returns why each of a source's samples is dropped, or None if one may be kept or the source is bad."""
    try:
        reasons = [sample.dropped for sample in worker.open(source, with_objects=False).plan.samples]
    except InputError:
        return None
    return reasons if all(reasons) else None


def try_samples(worker: Worker, part: SampleRange) -> SourceResult:
    """Makes samples only to see what becomes of them. Their bytes are not kept."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return make_samples(worker, [part], SpillBuffer(Path(scratch), worker.spill_bytes))[0]
    except CropctlError:
        raise
    except OSError as error:  # an input's own would have become its failure
        raise no_temporary_space(error) from None


def failure_of(worker: Worker, part: SampleRange) -> str | None:
    """Returns why a source that failed in an earlier run still does, or None if it now works."""
    return try_samples(worker, part).failure


class Suspect(NamedTuple):
    """A source that once gave samples, with what its receipt says of it then."""

    source: Source
    stamp: str | None = None
    digest: str | None = None


def damage_of(worker: Worker, suspect: Suspect) -> str | None:
    """Returns why a source that once gave samples no longer does, or None if it still does."""
    source = suspect.source
    has_same_bytes = suspect.digest is not None and suspect.digest == worker.digests.of(source)
    if has_same_bytes and source.stamp == suspect.stamp:
        return None
    try:
        total = len(worker.open(source).plan.samples)  # this reads its headers and labels
    except InputError as error:
        return str(error)
    if has_same_bytes:
        return None
    for start in range(0, total, _SAMPLES_AT_ONCE):
        indices = range(start, min(start + _SAMPLES_AT_ONCE, total))
        if failure := failure_of(worker, SampleRange(source, total, indices)):
            return failure
    return None
