"""Makes the samples of a shuffled job ahead of its shards. `worker/spooling.py` says how they wait."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from cropctl.core.progress import Progress
from cropctl.core.table import Table
from cropctl.job.executors.base import Executor
from cropctl.job.packing import PendingShards
from cropctl.sources.finding import FoundSources
from cropctl.worker.spooling import ShardPart, SpoolTask, spool_source


@contextmanager
def spooled(
    found: FoundSources, pending: PendingShards, executor: Executor, progress: Progress
) -> Iterator[Path | None]:
    """Yields the folder in which the samples wait, or None if the shards are to make their own."""
    job = found.job
    is_scattered = job.config.output.shuffle and pending.count > 1 and pending.samples.total() > found.total
    # The spool is as large as the output, so it needs the output's disk. A `call` must keep its batches.
    if not (is_scattered and executor.is_local) or job.output.folder.waits or job.batch_size:
        yield None
        return
    parts: Table[tuple[str, int, ShardPart]] = Table()
    for shard in pending.tasks():
        for source, total, indices in shard.ranges:
            if len(indices) < total:
                parts[f"{source.key}\0{shard.receipt_number}"] = (
                    source.key,
                    total,
                    (shard.receipt_number, indices),
                )
    with job.output.scratch() as folder:
        tasks = (
            SpoolTask(folder, pending.source(key), total, [part for _, _, part in own])
            for (key, total), own in groupby(parts.values(), itemgetter(0, 1))
        )
        with progress.phase(
            "shuffling", "samples", sum(len(part[1]) for _, _, part in parts.values())
        ) as advance:
            deque(executor.map(spool_source, tasks, advance), maxlen=0)
        yield folder
