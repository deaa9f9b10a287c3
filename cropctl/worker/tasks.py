"""The functions that executors map. Each takes a `Worker` and one item, and may run twice."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cropctl.core.seeded import draw
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import receipt_name
from cropctl.dataset.sample import EncodedSample
from cropctl.errors import InputError
from cropctl.sources.source import Source
from cropctl.worker.making import SampleRange, codecs_for, make, tally_of_source
from cropctl.worker.opening import Opened
from cropctl.worker.recording import Receipt
from cropctl.worker.spill import SpillBuffer
from cropctl.worker.worker import Worker

BATCH_BYTES = 4 << 20  # of input, handed to a thread at once
BYTES_FOR_A_SAMPLE = 128 << 10  # what each counts for, besides
SPILL_AFTER_BYTES = 64 << 20


class ShardTask(NamedTuple):
    receipt_number: int
    split: str | None
    number: int  # within its split
    portions: Sequence[SampleRange]


class SampleCount(NamedTuple):
    """What a source will give, from its headers."""

    key: str
    total: int
    shapes: frozenset[str] = frozenset()  # each describes all the pictures of a sample
    tally: Counter[str] | None = None  # of a source that gives no sample, and so is in no receipt
    failure: str | None = None


def survey(worker: Worker, sources: Sequence[Source]) -> list[SampleCount]:
    return list(worker.pool.map(partial(_survey, worker), sources))


def _survey(worker: Worker, source: Source) -> SampleCount:
    worker.advance(1)
    try:
        return surveyed(worker, Opened(worker.job, worker.planner, source, for_pixels=False, for_count=True))
    except InputError as error:
        return SampleCount(source.key, 0, failure=str(error))


def surveyed(worker: Worker, opened: Opened) -> SampleCount:
    samples, key = opened.plan.samples, opened.source.key
    if not samples:
        tally = tally_of_source(opened)
        tally["ignored/images without a box"] = 1
        tally["objects/in no sample"] = opened.objects
        return SampleCount(key, 0, tally=tally)
    codecs_for(worker.job, opened, samples[0])
    if worker.job.config.output.format != "npy":
        return SampleCount(key, len(samples))
    layouts = {tuple((p.role, r.shape, r.dtype) for p, r in sample.layers) for sample in samples}
    shapes = (", ".join(f"{role} {shape} {dtype}" for role, shape, dtype in layout) for layout in layouts)
    return SampleCount(key, len(samples), frozenset(shapes))


def fails_again(worker: Worker, portion: SampleRange) -> str | None:
    """Why a portion fails, if it still does. Nothing is kept."""
    with tempfile.TemporaryDirectory() as scratch:
        return make(worker, [portion], SpillBuffer(Path(scratch), SPILL_AFTER_BYTES))[0].failure


def write_shard(worker: Worker, shard: ShardTask) -> bool:
    """Whether a source has failed here that has samples in other shards too."""
    job, receipt = worker.job, Receipt(worker.job, shard.split, shard.number)
    with job.output.writing(), job.output.scratch() as scratch:
        spill = SpillBuffer(scratch, min(SPILL_AFTER_BYTES, worker.budget.total // (4 * worker.pool.size)))
        folder = f"{shard.split}/" if shard.split else ""
        writer = writer_for(job.config.output.format)(scratch, folder, shard.number, worker.settings)
        try:
            for sample in _samples(worker, shard.portions, spill, receipt):
                worker.pool.check()
                receipt.add_sample(sample, writer.write(sample) if sample.pictures else {})
                spill.release(sample)
            files = writer.close()
        finally:
            writer.abandon()
        worker.pool.check()
        job.output.commit(receipt_name(shard.receipt_number), receipt.head(), receipt.lines, files, scratch)
    return receipt.has_partial_failure


def _samples(
    worker: Worker, portions: Sequence[SampleRange], spill: SpillBuffer, receipt: Receipt
) -> Iterator[EncodedSample]:
    def in_order() -> Iterator[EncodedSample]:
        results = chain.from_iterable(
            worker.pool.map(partial(make, worker, spill=spill), _batches(portions, worker.pool.size))
        )
        for portion, made in zip(portions, results, strict=True):
            receipt.add_source(portion, made)
            if made.failure:
                worker.advance(len(portion.indices))
            yield from made.samples

    config = worker.job.config
    if config.output.shuffle and any(len(portion.indices) > 1 for portion in portions):
        return iter(sorted(in_order(), key=lambda sample: draw("shuffle", config.seed, sample.key)))
    return in_order()


def _batches(portions: Sequence[SampleRange], threads: int) -> Iterator[list[SampleRange]]:
    """They get smaller toward the end, so that the threads finish together."""
    weights = [_weight(portion) for portion in portions]
    left, weight, batch = sum(weights), 0, []
    for portion, own in zip(portions, weights, strict=True):
        batch.append(portion)
        weight += own
        if weight >= min(BATCH_BYTES, left // (4 * threads)):
            yield batch
            left, weight, batch = left - weight, 0, []


def _weight(portion: SampleRange) -> int:
    read = sum(ref.size for part in portion.source.parts for ref in part.refs.values())
    return read + BYTES_FOR_A_SAMPLE * len(portion.indices)
