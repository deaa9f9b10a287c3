"""Writes one shard and its receipt. This is the unit of work and of retry, and it may safely run twice."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cropctl.core import quick_json
from cropctl.core.findings import Findings
from cropctl.core.seeded import draw
from cropctl.core.types import DType, Record, Role
from cropctl.dataset.formats.writer import EncodedSample
from cropctl.dataset.receipts import THINNED, receipt_name, to_ranges
from cropctl.images.info import PictureInfo
from cropctl.images.mask_values import ValueCounts
from cropctl.job.worker.encoding import SpillBuffer
from cropctl.job.worker.samples import SampleRange, SourceResult, make_samples
from cropctl.job.worker.spool import Spool, SpooledSample
from cropctl.job.worker.worker import Worker
from cropctl.plan.calls import in_groups
from cropctl.sources.job import Job
from cropctl.sources.source import StoredTiles, all_files
from cropctl.steps.base import filters_pieces

BATCH_BYTES = 4 << 20  # of input, handed to a thread at once
BYTES_FOR_A_SAMPLE = 128 << 10  # what each sample adds to a batch's size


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
    job = worker.job
    writer_class = job.config.output.writer_class
    receipt = _ReceiptBuilder(job, task)
    with job.output.writing(), job.output.scratch() as scratch:
        spill = SpillBuffer(scratch, worker.spill_bytes, are_published=writer_class.has_loose_files)
        spool = Spool(task.spool, task.receipt_number) if task.spool else None
        folder = f"{task.split}/" if task.split else ""
        writer = writer_class(scratch, folder, task.number, job.shard_settings)
        try:
            for sample in _samples_in_order(worker, task, spool, spill, receipt):
                worker.pool.check()
                if isinstance(sample, SpooledSample):
                    assert spool
                    sample = spool.sample(sample)
                    worker.advance(1)
                else:
                    spill.release(sample)
                receipt.add_sample(sample, writer.write(sample) if sample.pictures else {})
            if spool:
                spool.delete()
            files = writer.close()
        finally:
            writer.abandon()
        worker.pool.check()
        job.output.commit(receipt_name(task.receipt_number), receipt.head(), receipt.lines, files, scratch)
    return receipt.has_partial_failure


def _samples_in_order(
    worker: Worker, task: ShardTask, spool: Spool | None, spill: SpillBuffer, receipt: "_ReceiptBuilder"
) -> Iterator[EncodedSample | SpooledSample]:
    """Makes the shard's samples, in their final order. Each source is noted in the receipt on the way."""
    config = worker.job.config
    samples = _make_by_source(worker, task.ranges, spool.results() if spool else {}, spill, receipt)
    if config.output.shuffle and any(len(part.indices) > 1 for part in task.ranges):
        return iter(sorted(samples, key=lambda sample: draw("shuffle", config.seed, sample.key)))
    return samples


def _make_by_source(
    worker: Worker,
    ranges: Sequence[SampleRange],
    spooled: Mapping[str, SourceResult],
    spill: SpillBuffer,
    receipt: "_ReceiptBuilder",
) -> Iterator[EncodedSample | SpooledSample]:
    """Has the pool run `make_samples` on the sources that are not in the spool. Yields all in order."""
    to_make = [part for part in ranges if part.source.key not in spooled]
    make_batch = partial(make_samples, worker, spill=spill)
    results = chain.from_iterable(worker.pool.map(make_batch, _batches(to_make, worker)))
    for part in ranges:
        result = spooled.get(part.source.key) or next(results)
        receipt.add_source(part, result)
        if result.failure:
            worker.advance(len(part.indices))
        yield from result.samples


def _batches(ranges: Sequence[SampleRange], worker: Worker) -> Iterator[list[SampleRange]]:
    """Groups sources for the threads. Batches shrink toward the end, so that the threads finish together."""
    if worker.job.batch_size:  # the same for any number of threads
        yield from in_groups(ranges, (len(part.indices) for part in ranges), worker.job.batch_size)
        return
    weights = [_weight(part) for part in ranges]
    weight_left = sum(weights)
    shares = 4 * worker.pool.size
    batch = []
    batch_weight = 0
    for part, weight in zip(ranges, weights, strict=True):
        batch.append(part)
        batch_weight += weight
        if batch_weight >= min(BATCH_BYTES, weight_left // shares):
            yield batch
            weight_left -= batch_weight
            batch = []
            batch_weight = 0


def _weight(part: SampleRange) -> int:
    content = part.source.content
    weight = BYTES_FOR_A_SAMPLE * len(part.indices)
    for file in all_files(part.source) if isinstance(content, StoredTiles) else content.files.values():
        weight += file.size
    return weight


class _ReceiptBuilder:
    """Collects a receipt's head and lines, as docs/reference/output.md describes them."""

    def __init__(self, job: Job, task: ShardTask) -> None:
        self.lines: list[bytes] = []
        self.has_partial_failure = False
        self._job = job
        self._task = task
        self._sources: dict[str, Record] = {}
        self._looks: dict[bytes, int] = {}  # the number of each entry, by its JSON; most sources share theirs
        self._looks_by_infos: dict[tuple[PictureInfo, ...], int | None] = {}
        self._looks_by_sample: dict[str, int] = {}
        self._findings = Findings()
        self._mask_pixels = ValueCounts() if "mask" in job.roles else None
        self._filters_pieces = filters_pieces(job.config.steps)
        self._gives_sample: dict[str, bool] = {}  # by input, in such a job
        self._samples = 0
        self._largest = 0

    def add_source(self, part: SampleRange, result: SourceResult) -> None:
        source = part.source
        is_whole = len(part.indices) == part.total
        ranges = [[0, part.total]] if is_whole else to_ranges(part.indices)
        record = self._sources[source.key] = {"stamp": source.stamp, "total": part.total, "samples": ranges}
        if result.digest:
            record["digest"] = result.digest
        if result.failure:
            record["failure"] = result.failure
            self.has_partial_failure |= not is_whole
        elif self._filters_pieces and not source.duplicate_of:
            self._gives_sample.setdefault(source.origin, False)
        if result.findings:
            self._findings.update(result.findings)
        self._largest = max(self._largest, result.largest)

        infos = tuple(result.infos.values())
        if infos not in self._looks_by_infos:
            self._looks_by_infos[infos] = self._add_looks(result.infos)
        looks_number = self._looks_by_infos[infos]
        if looks_number is not None:
            for sample in result.samples:
                self._looks_by_sample[sample.key] = looks_number

    def _add_looks(self, infos: Mapping[Role, PictureInfo]) -> int | None:
        """Returns the number of the entry in `looks`, or None if there is nothing to say of the pictures."""
        looks = {}
        for role, info in infos.items():
            if record := info.to_record():
                looks[role] = record
        if not looks:
            return None
        return self._looks.setdefault(quick_json.encode(looks), len(self._looks))

    def add_sample(self, sample: EncodedSample, slots: dict[str, Record]) -> None:
        line = dict(sample.record)
        if sample.key in self._looks_by_sample:
            line["looks"] = self._looks_by_sample[sample.key]
        if self._filters_pieces and line.get("dropped") in (None, THINNED):  # it passed the filter
            self._gives_sample[line["source"]] = True
        if sample.pictures:
            for role, picture in sample.pictures.items():
                slots[role] |= {"shape": picture.shape, "dtype": _name_of(picture.dtype)}
                if self._job.config.output.layout == "chw":
                    slots[role]["layout"] = "chw"
            line["slots"] = slots
            self._samples += 1
            if self._mask_pixels:
                self._mask_pixels.update(sample.mask_pixels)
            if "class" in line:
                self._findings.count("classes", str(line["class"]))
        else:
            self._findings.count("dropped", line["dropped"])
        self.lines.append(quick_json.encode(line) + b"\n")

    def head(self) -> Record:
        task = self._task
        head: Record = {"job": self._job.stamp, "split": task.split, "number": task.number}
        if task.bucket:
            head["bucket"] = task.bucket
        without_sample = sorted(origin for origin, gives in self._gives_sample.items() if not gives)
        if without_sample:
            head["without_sample"] = without_sample
        head["samples"] = self._samples
        head["tally"] = self._findings.to_tally()
        if self._mask_pixels:
            head["mask_pixels"] = self._mask_pixels.to_record()
        head["sources"] = self._sources
        head["looks"] = [quick_json.decode(looks) for looks in self._looks]
        head["largest"] = self._largest
        max_pixels = self._job.config.input.max_pixels
        head["max_pixels"] = max_pixels if self._largest > max_pixels else None
        return head


@cache
def _name_of(dtype: DType) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python
