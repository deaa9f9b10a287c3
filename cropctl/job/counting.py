"""What a run has to do, found before anything is written."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from cropctl.core.progress import Progress
from cropctl.errors import PipelineError
from cropctl.job.executors.choosing import Executors
from cropctl.job.existing import Review
from cropctl.job.packing import Packer
from cropctl.sources.finding import Inventory
from cropctl.sources.source import Source
from cropctl.worker.tasks import SampleCount, survey

T = TypeVar("T")
SURVEYED_AT_ONCE = 250


class Agenda:
    """`failures` and `tally` are those of the sources that give no sample, and so are in no receipt."""

    def __init__(self, inventory: Inventory, review: Review) -> None:
        self._inventory, self._review, self._job = inventory, review, inventory.job
        self.packer = Packer(self._job.config, review, inventory.sources)
        self.failures: dict[str, str] = {}
        self.tally: Counter[str] = Counter()
        self._splits: set[str | None] = set()
        self._shapes: dict[str, str] = {}  # the first source of each

    def fill(self, executors: Executors, progress: Progress) -> None:
        config = self._job.config
        count = self._inventory.count
        with (
            executors.for_work(count // SURVEYED_AT_ONCE, count * self._job.needs_survey) as executor,
            progress.phase("planning", "inputs", count) as advance,
        ):

            def unknown() -> Iterator[Source]:
                shape_is_known = config.output.format != "npy"
                for source in self._inventory.sources.values():
                    covered = self._review.covered.get(source.key)
                    if source.problem:
                        self.add(source, SampleCount(source.key, 0, failure=source.problem))
                    elif not self._job.needs_survey or (covered and shape_is_known):
                        self.add(source, SampleCount(source.key, covered.total if covered else 1))
                    else:
                        yield source
                        continue
                    advance(1)

            for sources, results in executor.map(survey, batched(unknown(), SURVEYED_AT_ONCE), advance):
                for source, result in zip(sources, results, strict=True):
                    self.add(source, result)
        self.check()

    def add(self, source: Source, surveyed: SampleCount) -> None:
        if surveyed.failure:
            self.failures[source.key] = surveyed.failure
        if surveyed.tally:
            self.tally.update(surveyed.tally)
        if surveyed.total:
            self.packer.add(source, surveyed.total)
        if surveyed.total or surveyed.failure:
            self._splits.add(source.split)
        for shape in surveyed.shapes:
            self._shapes[shape] = min(self._shapes.get(shape, source.key), source.key)

    def check(self) -> None:
        if len(self._shapes) > 1:
            first, second, *_ = (
                f"{self._job.show_source(self._inventory.sources[key])} gives {shape}"
                for key, shape in sorted((key, shape) for shape, key in self._shapes.items())[:2]
            )
            raise PipelineError(
                f"`format: npy` stacks samples, so they must be alike, but {first} and {second}; "
                "add a `resize`, `central_crop` or `convert` step, or choose another format"
            )
        shares = self._job.config.output.split
        for split, share in shares if isinstance(shares, tuple) else ():
            if split not in self._splits:
                raise PipelineError(
                    f"the split `{split}` ({share:.0%}) gets no sample from the {self._inventory.count:,} "
                    "inputs; give it a larger share, or try another `seed`"
                )


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch
