"""Deals the samples that are in no shard yet into new shards.

Shards are filled exactly, in a fixed order, and take the lowest free numbers. So whichever shards a killed
run had finished, the samples that are left fall into the very shards that it would have written.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby

from cropctl.config.keys import Config
from cropctl.core.seeded import draw
from cropctl.core.table import Table
from cropctl.dataset.receipts import from_ranges
from cropctl.job.existing import Review
from cropctl.sources.source import Source
from cropctl.worker.making import SampleRange
from cropctl.worker.tasks import ShardTask

# A shuffle deals a source's samples in hands, and decodes it once for each shard that gets one.
LEAST_HANDS = 8
HANDS_IN_A_SHARD = 32


class Packer:
    def __init__(self, config: Config, review: Review, sources: Table[Source]) -> None:
        self._output, self._seed, self._review, self._sources = config.output, config.seed, review, sources
        self._hands: Table[tuple[str | None, str, int, Sequence[int]]] = Table()
        self.samples: Counter[str | None] = Counter()  # that are to be made, by split

    def add(self, source: Source, total: int) -> None:
        covered = self._review.covered.get(source.key)
        done = set(from_ranges(covered.ranges)) if covered else set()
        for place, hand in self._dealt(source.key, total):
            if left := [index for index in hand if index not in done] if done else hand:
                self._hands[f"{source.split or ''}\0{place}"] = source.split, source.key, total, left
                self.samples[source.split] += len(left)

    def _dealt(self, key: str, total: int) -> Iterator[tuple[str, range]]:
        if not self._output.shuffle:
            yield key, range(total)
            return
        hand_size = max(self._output.shard_size // HANDS_IN_A_SHARD, 1)
        hands = min(max(LEAST_HANDS, -(-total // hand_size)), total)
        for hand in range(hands):
            name = f"{key}\0{hand}"
            yield f"{draw('shuffle', self._seed, name):016x}{name}", range(hand, total, hands)

    @property
    def shard_counts(self) -> dict[str | None, int]:
        return {split: -(-samples // self._output.shard_size) for split, samples in self.samples.items()}

    def shards(self) -> Iterator[ShardTask]:
        receipt_numbers = _free(self._review.receipt_numbers)
        for split, hands in groupby(self._hands.values(), lambda hand: hand[0]):
            numbers = _free(self._review.shard_numbers[split])
            for portions in self._filled(hand[1:] for hand in hands):
                yield ShardTask(next(receipt_numbers), split, next(numbers), portions)

    def _filled(self, hands: Iterable[tuple[str, int, Sequence[int]]]) -> Iterator[list[SampleRange]]:
        portions: dict[str, SampleRange] = {}
        room = self._output.shard_size
        for key, total, indices in hands:
            while indices:
                taken, indices = indices[:room], indices[room:]
                room -= len(taken)
                if key in portions:
                    taken = sorted([*portions[key].indices, *taken])
                portions[key] = SampleRange(self._source(key), total, taken)
                if not room:
                    yield list(portions.values())
                    portions, room = {}, self._output.shard_size
        if portions:
            yield list(portions.values())

    def _source(self, key: str) -> Source:
        """One that has failed in another shard keeps its places, so that no other sample moves."""
        failure = self._review.failures.get(key)
        return self._sources[key]._replace(problem=failure) if failure else self._sources[key]


def _free(used: set[int]) -> Iterator[int]:
    return (number for number in count() if number not in used)
