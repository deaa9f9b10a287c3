"""Counts the samples that are in no shard yet, and deals them into new shards.

Shards are filled exactly, in a fixed order, and take the lowest free numbers. So whichever shards a killed
run had finished, the samples that are left fall into the very shards that it would have written.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

from cropctl.core.findings import Findings
from cropctl.core.progress import Progress
from cropctl.core.seeded import draw
from cropctl.core.system import gc_paused
from cropctl.core.table import Sorter, Table
from cropctl.dataset.receipts import from_ranges, receipt_name
from cropctl.errors import PipelineError
from cropctl.job.executors import Executors
from cropctl.job.executors.base import BATCH_SIZE, Executor
from cropctl.job.existing import DoneSamples, ExistingShards
from cropctl.job.worker.bins import Bin
from cropctl.job.worker.samples import SampleRange
from cropctl.job.worker.shard import ShardTask
from cropctl.job.worker.spool import ShardPart, SpoolTask, spool_source
from cropctl.job.worker.trials import SampleCount, count_source
from cropctl.sources.finding import FoundSources
from cropctl.sources.source import Source, StoredTiles
from cropctl.sources.splits.shares import remedy_for_empty_split
from cropctl.sources.stamps import inodes_stamp

# A shuffle deals a source's samples in a few groups. These numbers decide a seed's order, so they stay.
LEAST_GROUPS = 8
GROUPS_IN_A_SHARD = 32

_ONE_SAMPLE = SampleCount(1)

# Plain tuples, since a job may have a hundred million.
_PlainBin = tuple[str | None, str]
# A source, its total, and some of its samples or all. In the order of the keys, a key is enough to find it.
_Group = tuple[str | Source, int, Sequence[int] | None]


def count_samples(
    found: FoundSources, existing: ExistingShards, executors: Executors, progress: Progress
) -> Iterator[tuple[Source, SampleCount]]:
    """Yields each source with its number of samples. Headers are read only where nothing else tells."""
    job = found.job
    # Receipts know a source's count, but neither the shapes nor the bins of the samples that they lack.
    is_count_enough = not (job.config.output.writer_class.stacks_arrays or job.sorts_samples)
    done = existing.done if is_count_enough else Table[DoneSamples]()
    with progress.phase("planning", "inputs", found.total) as advance:
        if not job.needs_headers_first:  # each source gives one sample
            for source in found.sources.values():
                yield source, SampleCount(0, failure=source.problem) if source.problem else _ONE_SAMPLE
                advance(1)
            return
        if done:
            for source in found.sources.values():
                if earlier := done.get(source.key):
                    yield source, _counted_before(source, earlier)
                    advance(1)
        unknown = (source for source in found.sources.values() if not done.get(source.key))
        with executors.for_work(found.total // BATCH_SIZE, found.total) as executor:
            yield from executor.map_in_batches(count_source, unknown, advance)


def _counted_before(source: Source, earlier: DoneSamples) -> SampleCount:
    return SampleCount(0, failure=source.problem) if source.problem else SampleCount(earlier.total)


class PendingShards:
    """The shards that a run has to write. `pack_shards` makes it."""

    def __init__(self, found: FoundSources, existing: ExistingShards) -> None:
        self.samples: Counter[_PlainBin] = Counter()
        self.tiles = 0  # that are to be joined
        self.findings = Findings()  # of the sources that give no sample, and so will be in no receipt
        self._found = found
        self._existing = existing
        self._any_is_done = bool(existing.done)
        self._output = found.job.config.output
        self._groups = Sorter[tuple[_PlainBin, _Group]]()  # in the order in which they fill shards
        # Keys sort by class, and a loader that streams shards would then see one class at a time.
        self._mixes_classes = bool(found.job.classes) and not self._output.writer_class.has_loose_files

    @property
    def count(self) -> int:
        return sum(-(-samples // self._output.shard_size) for samples in self.samples.values())

    def all_receipt_numbers(self) -> set[int]:
        """Returns the shards that the output has once these are written."""
        kept = self._existing.receipt_numbers
        return kept.union(itertools.islice(_free_numbers(kept), self.count))

    def add(self, source: Source, counted: SampleCount) -> None:
        """Adds those of a source's samples that are in no shard yet."""
        key = source.key
        total = counted.total
        earlier = self._existing.done.get(key) if self._any_is_done else None
        if isinstance(source.content, StoredTiles) and not earlier:
            self.tiles += len(source.content.tiles)
        order = key
        member: str | Source = key
        if self._mixes_classes and self._may_be_dealt_by_hash(source):
            order = f"{draw('order', 0, key):016x}{key}"
            member = source  # to look it up out of order would be slow
        if not (earlier or counted.bins or self._output.shuffle):
            self._add_group(source.split, "", order, (member, total, None))
            return

        done = set(from_ranges(earlier.ranges)) if earlier else set()
        groups = self._shuffled(key, total) if self._output.shuffle else [(order, range(total))]
        for order, group in groups:
            left = [index for index in group if index not in done] if done else group
            for (split, bucket), indices in _by_bin(left, counted.bins or Bin(source.split)).items():
                self._add_group(split, bucket, order, (member, total, indices))

    def _may_be_dealt_by_hash(self, source: Source) -> bool:
        # Parquet is read by whole row groups, which every shard would then have to read.
        slot = source.files["image"].slot
        return not (self._output.shuffle or (slot and "row" in slot))

    def _add_group(self, split: str | None, bucket: str, order: str, group: _Group) -> None:
        _, total, indices = group
        # With no bucket they were dropped, and come last, so that they leave no gap in the numbers.
        self._groups.add(f"{split or ''}\0{bucket or '~'}\0{order}", ((split, bucket), group))
        self.samples[split, bucket] += total if indices is None else len(indices)

    def _shuffled(self, key: str, total: int) -> Iterator[tuple[str, range]]:
        """Yields groups of a source's samples, each with the text by which it sorts."""
        group_size = max(self._output.shard_size // GROUPS_IN_A_SHARD, 1)
        group_count = min(max(LEAST_GROUPS, -(-total // group_size)), total)
        seed = self._found.job.config.seed
        for number in range(group_count):
            name = f"{key}\0{number}"
            yield f"{draw('shuffle', seed, name):016x}{name}", range(number, total, group_count)

    def tasks(self, spool: Path | None = None) -> Iterator[ShardTask]:
        receipt_numbers = _free_numbers(self._existing.receipt_numbers)
        numbers = {split: _free_numbers(self._existing.shard_numbers[split]) for split, _ in self.samples}
        for (split, bucket), groups in itertools.groupby(self._groups.values(), itemgetter(0)):
            for ranges in self._filled(map(itemgetter(1), groups)):
                yield ShardTask(next(receipt_numbers), split, next(numbers[split]), ranges, bucket, spool)

    def inodes(self) -> dict[str, str]:
        """Returns the `inodes_stamp` of each shard that the output has once these are written, by receipt."""
        stamps = dict(self._existing.inodes)
        for task in self.tasks():
            if stamp := inodes_stamp([part.source for part in task.ranges]):
                stamps[receipt_name(task.receipt_number)] = stamp
        return dict(sorted(stamps.items()))

    def _filled(self, groups: Iterable[_Group]) -> Iterator[list[SampleRange]]:
        """Yields the content of each shard of one bin."""
        ranges: dict[str, SampleRange] = {}
        room = self._output.shard_size
        for member, total, some_indices in groups:
            source = self._found.sources[member] if isinstance(member, str) else member
            if source.key in self._existing.failures:
                source = self.source(source.key)
            indices = range(total) if some_indices is None else some_indices
            while indices:
                taken = indices[:room]
                indices = indices[room:]
                room -= len(taken)
                if source.key in ranges:
                    taken = sorted([*ranges[source.key].indices, *taken])
                ranges[source.key] = SampleRange(source, total, taken)
                if not room:
                    yield list(ranges.values())
                    ranges = {}
                    room = self._output.shard_size
        if ranges:
            yield list(ranges.values())

    def source(self, key: str) -> Source:
        """A source that has failed in another shard keeps its places, so that no other sample moves."""
        source = self._found.sources[key]
        failure = self._existing.failures.get(key)
        return source._replace(problem=failure) if failure else source


@gc_paused()
def pack_shards(
    found: FoundSources, existing: ExistingShards, counts: Iterable[tuple[Source, SampleCount]]
) -> PendingShards:
    """Raises a `PipelineError`, before anything is written, if the samples cannot make the output."""
    pending = PendingShards(found, existing)
    splits: set[str | None] = set()
    shapes: dict[str, dict[str, str]] = defaultdict(dict)  # by bucket, with the first source of each
    for source, counted in counts:
        if counted.total:
            pending.add(source, counted)
        if counted.failure:
            pending.findings.failures[source.key] = counted.failure
        if counted.findings:
            pending.findings.update(counted.findings)
        if counted.bins:
            splits.update(bin.split for bin in counted.bins)
        elif counted.total or counted.failure:
            splits.add(source.split)
        for bucket, shape in counted.shapes:
            shapes[bucket][shape] = min(shapes[bucket].get(shape, source.key), source.key)
    for _, first_sources in sorted(shapes.items()):
        _check_alike(found, first_sources)
    output = found.job.config.output
    for split, share in output.shares:
        if split not in splits:
            raise PipelineError(
                f"the split `{split}` ({share:.0%}) gets no sample from the {found.total:,} inputs",
                remedy_for_empty_split(found.sources.values(), output),
            )
    return pending


def _check_alike(found: FoundSources, first_sources: Mapping[str, str]) -> None:
    """`first_sources` has, for each shape in one bucket, the key of the first source that gives it."""
    if len(first_sources) < 2:
        return
    examples = []
    for key, shape in sorted((key, shape) for shape, key in first_sources.items())[:2]:
        examples.append(f"{found.job.show_source(found.sources[key])} gives {shape}")
    raise PipelineError(
        f"`format: {found.job.config.output.format}` stacks samples, so they must be alike, "
        f"but {' and '.join(examples)}",
        "add a `resize`, `central_crop` or `convert` step, or choose another format",
    )


def _by_bin(indices: Sequence[int], bins: Bin | Sequence[Bin]) -> Mapping[Bin, Sequence[int]]:
    """`bins` is that of all the samples, or has that of each."""
    if isinstance(bins, Bin):
        return {bins: indices} if indices else {}
    by_bin = defaultdict(list)
    for index in indices:
        by_bin[bins[index]].append(index)
    return by_bin


def _free_numbers(used: set[int]) -> Iterator[int]:
    return (number for number in itertools.count() if number not in used)


@contextmanager
def spooled(
    found: FoundSources, pending: PendingShards, executor: Executor, progress: Progress
) -> Iterator[Path | None]:
    """Makes the samples of a shuffled job ahead of its shards. `worker/spool.py` says how they wait.

    Yields the folder in which they wait, or None if the shards are to make their own.
    """
    job = found.job
    is_scattered = job.config.output.shuffle and pending.count > 1 and pending.samples.total() > found.total
    # The spool is as large as the output, so it needs the output's disk. A `call` must keep its batches.
    if not (is_scattered and executor.is_local) or job.output.folder.is_remote or job.batch_size:
        yield None
        return
    parts = Sorter[tuple[str, int, ShardPart]]()  # each with its source's key and total
    sample_count = 0
    for shard in pending.tasks():
        for source, total, indices in shard.ranges:
            if len(indices) < total:
                part = ShardPart(shard.receipt_number, indices)
                parts.add(f"{source.key}\0{shard.receipt_number}", (source.key, total, part))
                sample_count += len(indices)

    def tasks(folder: Path) -> Iterator[SpoolTask]:
        for (key, total), rows in itertools.groupby(parts.values(), itemgetter(0, 1)):
            yield SpoolTask(folder, pending.source(key), total, [part for _, _, part in rows])

    with job.output.scratch() as folder:
        with progress.phase("shuffling", "samples", sample_count) as advance:
            for _ in executor.map(spool_source, tasks(folder), advance):
                pass
        yield folder
