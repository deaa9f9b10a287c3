"""Writes one shard and its receipt. This is the unit of work and of retry, and it may safely run twice."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.seeded import draw
from cropctl.core.types import DType, Record, Role
from cropctl.dataset.receipts import THINNED, line_of, receipt_name, to_ranges
from cropctl.dataset.sample import EncodedSample, RasterMeta
from cropctl.images.mask_values import ValueCounts
from cropctl.plan.calling import in_groups
from cropctl.sources.job import Job
from cropctl.steps.base import Step
from cropctl.worker.encoding import SpillBuffer
from cropctl.worker.making import SampleRange, SourceResult, make_samples
from cropctl.worker.spooling import Spool, SpooledSample
from cropctl.worker.worker import Worker

BATCH_BYTES = 4 << 20  # of input, handed to a thread at once
BYTES_FOR_A_SAMPLE = 128 << 10  # what each sample adds to a batch's size
_PLAIN = RasterMeta()


class ShardTask(NamedTuple):
    """A shard that is to be written."""

    receipt_number: int
    split: str | None
    number: int  # within its split
    ranges: Sequence[SampleRange]
    bucket: str = ""
    spool: Path | None = None  # where samples wait that were made ahead


def write_shard(worker: Worker, task: ShardTask) -> bool:
    """Makes, writes and commits a shard. Returns True if a source failed that is in other shards too."""
    job, receipt = worker.job, _ReceiptBuilder(worker.job, task)
    with job.output.writing(), job.output.scratch() as scratch:
        spill = SpillBuffer(scratch, worker.spill_bytes)
        folder = f"{task.split}/" if task.split else ""
        writer = job.config.output.writer(scratch, folder, task.number, job.shard_settings)
        try:
            for sample in _samples(worker, task, spill, receipt):
                worker.pool.check()
                receipt.add_sample(sample, writer.write(sample) if sample.pictures else {})
            files = writer.close()
        finally:
            writer.abandon()
        worker.pool.check()
        job.output.commit(receipt_name(task.receipt_number), receipt.head(), receipt.lines, files, scratch)
    return receipt.has_partial_failure


def _samples(
    worker: Worker, task: ShardTask, spill: SpillBuffer, receipt: "_ReceiptBuilder"
) -> Iterator[EncodedSample]:
    """Yields the shard's samples in their final order, and notes each source in the receipt."""
    config, spool = worker.job.config, task.spool and Spool(task.spool, task.receipt_number)
    samples = _in_order(worker, task.ranges, spool.results() if spool else {}, spill, receipt)
    if config.output.shuffle and any(len(part.indices) > 1 for part in task.ranges):
        samples = iter(sorted(samples, key=lambda sample: draw("shuffle", config.seed, sample.key)))
    for sample in samples:
        if isinstance(sample, EncodedSample):
            yield sample
            spill.release(sample)
        elif spool:
            yield spool.sample(sample)
            worker.advance(1)
    if spool:
        spool.delete()


def _in_order(
    worker: Worker,
    ranges: Sequence[SampleRange],
    spooled: Mapping[str, SourceResult],
    spill: SpillBuffer,
    receipt: "_ReceiptBuilder",
) -> Iterator[EncodedSample | SpooledSample]:
    left = [part for part in ranges if part.source.key not in spooled]
    made = chain.from_iterable(
        worker.pool.map(partial(make_samples, worker, spill=spill), _batches(left, worker))
    )
    for part in ranges:
        result = spooled.get(part.source.key) or next(made)
        receipt.add_source(part, result)
        if result.failure:
            worker.advance(len(part.indices))
        yield from result.samples


def _batches(ranges: Sequence[SampleRange], worker: Worker) -> Iterator[list[SampleRange]]:
    """Groups sources for the threads. Batches shrink toward the end, so that the threads finish together."""
    if size := worker.job.batch_size:  # the same for any number of threads
        yield from in_groups(ranges, (len(part.indices) for part in ranges), size)
        return
    weights = [_weight(part) for part in ranges]
    left, weight, batch = sum(weights), 0, []
    for part, own in zip(ranges, weights, strict=True):
        batch.append(part)
        weight += own
        if weight >= min(BATCH_BYTES, left // (4 * worker.pool.size)):
            yield batch
            left, weight, batch = left - weight, 0, []


def _weight(samples: SampleRange) -> int:
    read = sum(ref.size for part in samples.source.parts for ref in part.files.values())
    return read + BYTES_FOR_A_SAMPLE * len(samples.indices)


class _ReceiptBuilder:
    """Collects a receipt's head and lines, as docs/output.md describes them."""

    def __init__(self, job: Job, task: ShardTask) -> None:
        self._head: Record = {"job": job.stamp, "split": task.split, "number": task.number}
        self._head |= {"bucket": task.bucket} if task.bucket else {}
        self._layout = {"layout": "chw"} if job.config.output.layout == "chw" else {}
        self._sources: dict[str, Record] = {}
        self._metas: dict[tuple[tuple[Role, RasterMeta], ...], int] = {}  # most sources of a set share theirs
        self._meta_of: dict[str, int] = {}  # by sample
        self._findings = Findings()
        self._mask_pixels = ValueCounts() if "mask" in job.roles else None
        self._filters_pieces = _filters_pieces(job.config.steps)
        self._gives_sample: dict[str, bool] = {}  # by input, in such a job
        self._samples = self._largest = 0
        self._max_pixels = job.config.input.max_pixels
        self.lines: list[bytes] = []
        self.has_partial_failure = False

    def add_source(self, part: SampleRange, result: SourceResult) -> None:
        record = {"stamp": part.source.stamp, "total": part.total, "samples": to_ranges(part.indices)}
        if result.digest:
            record["digest"] = result.digest
        if result.failure:
            record["failure"] = result.failure
        self._sources[part.source.key] = record
        if self._filters_pieces and not (result.failure or part.source.duplicate_of):
            self._gives_sample.setdefault(part.source.origin, False)
        if result.failure and len(part.indices) < part.total:
            self.has_partial_failure = True
        if metas := tuple(item for item in result.metas.items() if item[1] != _PLAIN):
            number = self._metas.setdefault(metas, len(self._metas))
            self._meta_of |= {sample.key: number for sample in result.samples}
        if result.findings:
            self._findings.update(result.findings)
        self._largest = max(self._largest, result.largest)

    def add_sample(self, sample: EncodedSample, slots: dict[str, Record]) -> None:
        meta = {"looks": self._meta_of[sample.key]} if sample.key in self._meta_of else {}
        if self._filters_pieces and sample.record.get("dropped") in (None, THINNED):  # it passed the filter
            self._gives_sample[sample.record["source"]] = True
        if not sample.pictures:
            self._findings.count("dropped", sample.record["dropped"])
            self.lines.append(line_of(sample.record | meta))
            return
        for role, picture in sample.pictures.items():
            slots[role] |= {"shape": picture.shape, "dtype": _name_of(picture.dtype), **self._layout}
        self._samples += 1
        if self._mask_pixels:
            self._mask_pixels.update(sample.mask_pixels)
        if sample.class_id is not None:
            self._findings.count("classes", str(sample.class_id))
        self.lines.append(line_of(sample.record | meta | {"slots": slots}))

    def head(self) -> Record:
        without_sample = sorted(origin for origin, gives in self._gives_sample.items() if not gives)
        return self._head | {
            **({"without_sample": without_sample} if without_sample else {}),
            "samples": self._samples,
            "tally": self._findings.to_tally(),
            **({"mask_pixels": self._mask_pixels.to_record()} if self._mask_pixels else {}),
            "sources": self._sources,
            "looks": [{role: meta.to_record() for role, meta in metas} for metas in self._metas],
            "largest": self._largest,
            "max_pixels": self._max_pixels if self._largest > self._max_pixels else None,
        }


def _filters_pieces(steps: Sequence[Step]) -> bool:
    """Whether a filter judges tiles or crops. One that judges whole images is meant to drop inputs."""
    pieces_from = next((position for position, step in enumerate(steps) if step.multiplies), len(steps))
    return any(step.drops for step in steps[pieces_from:])


@cache
def _name_of(dtype: DType) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python
