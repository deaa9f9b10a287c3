"""Builds the receipt of a shard while it is written."""

from collections import Counter
from functools import cache

from cropctl.core.types import DType, Record, Role
from cropctl.dataset.receipts import line_of, to_ranges
from cropctl.dataset.sample import EncodedSample
from cropctl.sources.job import Job
from cropctl.sources.source import RasterMeta
from cropctl.worker.making import SampleRange, SourceResult

_PLAIN = RasterMeta()


class Receipt:
    def __init__(self, job: Job, split: str | None, number: int) -> None:
        self._head: Record = {"job": job.stamp, "split": split, "number": number}
        self._layout = {"layout": "chw"} if job.config.output.layout == "chw" else {}
        self._sources: dict[str, Record] = {}
        self._metas: dict[tuple[tuple[Role, RasterMeta], ...], int] = {}  # most sources of a set share theirs
        self._meta_of: dict[str, int] = {}  # by sample
        self._tally: Counter[str] = Counter()
        self._samples = 0
        self.lines: list[bytes] = []
        self.has_partial_failure = False

    def add_source(self, portion: SampleRange, made: SourceResult) -> None:
        source = portion.source
        record = {"stamp": source.stamp, "total": portion.total, "samples": to_ranges(portion.indices)}
        self._sources[source.key] = record | {"failure": made.failure} if made.failure else record
        if made.failure and len(portion.indices) < portion.total:
            self.has_partial_failure = True
        if metas := tuple(item for item in made.metas.items() if item[1] != _PLAIN):
            number = self._metas.setdefault(metas, len(self._metas))
            self._meta_of |= {sample.key: number for sample in made.samples}
        if made.tally:
            self._tally.update(made.tally)

    def add_sample(self, sample: EncodedSample, slots: dict[str, Record]) -> None:
        meta = {"looks": self._meta_of[sample.key]} if sample.key in self._meta_of else {}
        if not sample.pictures:
            self._tally[f"dropped/{sample.record['dropped']}"] += 1
            self.lines.append(line_of(sample.record | meta))
            return
        for role, picture in sample.pictures.items():
            slots[role] |= {"shape": picture.shape, "dtype": _name_of(picture.dtype), **self._layout}
        self._samples += 1
        if sample.class_id is not None:
            self._tally[f"classes/{sample.class_id}"] += 1
        self.lines.append(line_of(sample.record | meta | {"slots": slots}))

    def head(self) -> Record:
        return self._head | {
            "samples": self._samples,
            "tally": dict(sorted((+self._tally).items())),
            "sources": self._sources,
            "looks": [{role: meta.to_record() for role, meta in metas} for metas in self._metas],
        }


@cache
def _name_of(dtype: DType) -> str:
    return dtype.name  # NumPy works it out anew each time, in Python
