"""Counts the samples that a source will give, from its headers."""

from typing import NamedTuple

from cropctl.core.warnings import Warnings
from cropctl.dataset.receipts import Tally
from cropctl.errors import InputError
from cropctl.sources.source import Source
from cropctl.worker.encoding import codecs_for
from cropctl.worker.opening import OpenSource
from cropctl.worker.worker import Worker


class SampleCount(NamedTuple):
    """How many samples a source will give, or why it gives none."""

    total: int
    shapes: frozenset[str] = frozenset()  # in words, for a format in which they must all be alike
    tally: Tally | None = None  # of a source that gives no sample, and so is in no receipt
    failure: str | None = None
    warnings: Warnings | None = None  # likewise of a source that gives no sample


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
        tally = opened.objects.tally() if opened.objects else Tally()
        tally["ignored", "images without a box"] = 1
        return SampleCount(0, tally=tally, warnings=opened.warnings())
    codecs_for(opened, samples[0])
    if not opened.job.config.output.writer.stacks_arrays:
        return SampleCount(len(samples))
    layouts = {tuple((p.role, r.shape, r.dtype) for p, r in sample.layers) for sample in samples}
    shapes = (", ".join(f"{role} {shape} {dtype}" for role, shape, dtype in layout) for layout in layouts)
    return SampleCount(len(samples), frozenset(shapes))
