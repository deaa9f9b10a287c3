"""Lets a shuffle decode each source once, though its samples go to many shards.

The samples are made source by source, and wait in a folder for each shard, which then only collects them.
Whatever is not found there is made in the usual way, so the bytes are the same with a spool and without.
"""

import pickle
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import getpid
from pathlib import Path
from typing import NamedTuple, cast

from cropctl.dataset.formats.writer import EncodedSample
from cropctl.errors import InputError
from cropctl.job.worker.encoding import SpillBuffer
from cropctl.job.worker.pictures import Loader
from cropctl.job.worker.samples import (
    MadeSample,
    MadeSource,
    SampleMaker,
    SourceResult,
    bytes_needed,
    open_for_samples,
)
from cropctl.job.worker.worker import Worker
from cropctl.sources.source import Source


class ShardPart(NamedTuple):
    """Those of a source's samples that go to one shard."""

    receipt_number: int
    indices: Sequence[int]


class SpoolTask(NamedTuple):
    """A source whose samples go to several shards."""

    folder: Path
    source: Source
    total: int
    parts: Sequence[ShardPart]


class SpooledSample(NamedTuple):
    """Where a sample waits. In a `SourceResult` it stands in for that sample."""

    key: str
    file: str
    offset: int


class Spool:
    """The folder of one shard. Each thread appends to files of its own."""

    def __init__(self, top: Path, receipt_number: int) -> None:
        self._folder = top / str(receipt_number)

    def put_sample(self, sample: EncodedSample) -> SpooledSample:
        return SpooledSample(sample.key, *self._append("samples", sample))

    def put_result(self, key: str, result: SourceResult) -> None:
        self._append("results", (key, result))

    def _append(self, kind: str, value: object) -> tuple[str, int]:
        name = f"{getpid()}-{threading.get_ident()}.{kind}"
        self._folder.mkdir(exist_ok=True)
        with open(self._folder / name, "ab") as file:
            offset = file.tell()
            pickle.dump(value, file)
        return name, offset

    def results(self) -> dict[str, SourceResult]:
        """By the key of their source."""
        return dict(item for path in self._folder.glob("*.results") for item in _pickles_in(path))

    def sample(self, spooled: SpooledSample) -> EncodedSample:
        with open(self._folder / spooled.file, "rb") as file:
            file.seek(spooled.offset)
            sample: EncodedSample = pickle.load(file)
        return sample

    def delete(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _pickles_in(path: Path) -> Iterator[tuple[str, SourceResult]]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


def spool_source(worker: Worker, task: SpoolTask) -> None:
    """Makes all of a source's samples. One that fails is left to its shards, which record why."""
    # The part with the first sample has the source's counts, which must be those that it gives alone.
    first, *others = sorted(task.parts, key=lambda part: part.indices[0])
    with worker.job.output.writing(), suppress(InputError):
        folder = Path(tempfile.mkdtemp(dir=task.folder))
        spill = SpillBuffer(folder, worker.spill_bytes)
        opened = open_for_samples(worker, task.source, task.total)
        with (
            Loader(opened.plan) as loader,
            worker.budget.claim(bytes_needed(opened, loader), worker.pool.check),
        ):
            maker = SampleMaker(worker, opened, loader, spill)
            for parts in [first], others:
                made_by_shard = _spool_parts(maker, task, parts, spill)
                for number, indices in parts:
                    made = MadeSource(opened, maker.infos, indices, made_by_shard[number])
                    Spool(task.folder, number).put_result(task.source.key, made.result(worker.digests))
        with suppress(OSError):  # large pictures wait in it
            folder.rmdir()


def _spool_parts(
    maker: SampleMaker, task: SpoolTask, parts: Sequence[ShardPart], spill: SpillBuffer
) -> dict[int, list[MadeSample]]:
    """Makes the samples in their own order, so that an image which is read by window is gone through once.

    Returns their stand-ins, by shard.
    """
    spools = {number: Spool(task.folder, number) for number, _ in parts}
    shard_by_index = dict(sorted((index, number) for number, indices in parts for index in indices))
    made_by_shard = defaultdict(list)
    for number, made in zip(shard_by_index.values(), maker.samples(list(shard_by_index)), strict=True):
        if made.sample:
            stand_in = spools[number].put_sample(made.sample)
            spill.release(made.sample)
            made = made._replace(sample=cast(EncodedSample, stand_in))
        made_by_shard[number].append(made)
    return made_by_shard
