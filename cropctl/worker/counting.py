"""Counts the samples that a source will give, from its headers."""

from collections.abc import Sequence
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.errors import InputError
from cropctl.sources.source import Source
from cropctl.worker.encoding import codecs_for
from cropctl.worker.opening import OpenSource
from cropctl.worker.sorting import Bin, destination_of
from cropctl.worker.worker import Worker


class SampleCount(NamedTuple):
    """How many samples a source will give, or why it gives none."""

    total: int
    shapes: frozenset[tuple[str, str]] = frozenset()  # bucket and words, where a shard's must all be alike
    findings: Findings | None = None  # of a source that gives no sample, and so is in no receipt
    failure: str | None = None
    bins: Sequence[Bin] = ()  # of each sample, in a job where they are not just the source's split


def count_source(worker: Worker, source: Source) -> SampleCount:
    worker.advance(1)
    try:
        return count_opened(worker.open(source, with_objects=False))
    except InputError as error:
        return SampleCount(0, failure=str(error))


def count_opened(opened: OpenSource) -> SampleCount:
    """Raises an `InputError` if the samples cannot be stored."""
    samples = opened.plan.samples
    if not samples:
        findings = opened.findings()
        if opened.objects:
            findings.update(opened.objects.findings())
        findings.ignore("images without a box")
        return SampleCount(0, findings=findings)
    job = opened.job
    if not (typical := opened.plan.typical).dropped:
        codecs_for(opened, typical)
    bins = [destination_of(opened, sample)[0] for sample in samples] if job.sorts_samples else ()
    stacked = (s for s in samples if not s.dropped) if job.config.output.writer.stacks_arrays else ()
    layouts = {(s.bucket, tuple((p.role, r.shape, r.dtype) for p, r in s.layers)) for s in stacked}
    shapes = (
        (bucket, ", ".join(f"{role} {shape} {dtype}" for role, shape, dtype in layout))
        for bucket, layout in layouts
    )
    return SampleCount(len(samples), frozenset(shapes), bins=bins)
