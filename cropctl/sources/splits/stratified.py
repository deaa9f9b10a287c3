"""`stratify`: deals whole groups to the splits, so that each class gets its shares as nearly as can be."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations, islice, product

from cropctl.config.key_types import Shares
from cropctl.core.seeded import draw

Makeup = tuple[tuple[int, int], ...]  # a group's classes, each with its number of images

_MOST_SWEEPS = 50
_MOST_COMPARED = 60  # makeups in each split, in the search for a swap


def stratified(groups: Mapping[str, Makeup], shares: Shares, seed: int) -> dict[str, str]:
    """Returns each group's split. Groups are dealt in a seeded order, and then moved while that helps."""
    deal = _Deal(groups, dict(shares))
    for name in sorted(groups, key=lambda name: draw("stratify", seed, name)):
        deal.add(name, groups[name])
    for _ in range(_MOST_SWEEPS):
        if not any([deal.improve(*pair) for pair in combinations(deal.groups, 2)]):  # noqa: C419
            break
    return {name: split for split, own in deal.groups.items() for names in own.values() for name in names}


class _Deal:
    """It lowers the sum, over splits and classes, of a surplus squared and divided by the class's size."""

    def __init__(self, groups: Mapping[str, Makeup], shares: Mapping[str, float]) -> None:
        self._shares, self._sizes = shares, Counter[int]()
        for makeup in groups.values():
            self._sizes.update(dict(makeup))
        self._surplus = {
            split: {c: -share * n for c, n in self._sizes.items()} for split, share in shares.items()
        }
        self.groups = {split: defaultdict[Makeup, list[str]](list) for split in shares}

    def add(self, name: str, makeup: Makeup) -> None:
        """Adds it to the split that is least full, so that the large groups do not all go to the largest."""

        def fullness(split: str) -> float:
            surplus = self._surplus[split]
            return sum(n * (surplus[c] + n / 2) / self._sizes[c] for c, n in makeup) / self._shares[split]

        self._count(split := min(self._shares, key=fullness), makeup, 1)
        self.groups[split][makeup].append(name)

    def improve(self, first: str, second: str) -> bool:
        """Moves groups between two splits, or else swaps some. Returns whether anything has changed."""
        ours, theirs = (list(self.groups[split]) for split in (first, second))
        moves = [*product(ours, [()]), *product([()], theirs)]
        swaps = product(islice(ours, _MOST_COMPARED), islice(theirs, _MOST_COMPARED))
        return any(sum(self._trade(first, second, *trade) for trade in trades) for trades in (moves, swaps))

    def _trade(self, first: str, second: str, given: Makeup, taken: Makeup) -> bool:
        if (given and given not in self.groups[first]) or (taken and taken not in self.groups[second]):
            return False
        flow = Counter(dict(given))
        flow.subtract(dict(taken))
        ours, theirs = self._surplus[first], self._surplus[second]
        if sum(n * (n + theirs[c] - ours[c]) / self._sizes[c] for c, n in flow.items()) > -1e-12:
            return False
        for makeup, old, new in ((given, first, second), (taken, second, first)):
            if makeup:
                self._move(makeup, old, new)
        return True

    def _move(self, makeup: Makeup, old: str, new: str) -> None:
        self.groups[new][makeup].append(self.groups[old][makeup].pop())
        if not self.groups[old][makeup]:
            del self.groups[old][makeup]
        self._count(old, makeup, -1)
        self._count(new, makeup, 1)

    def _count(self, split: str, makeup: Makeup, sign: int) -> None:
        for class_id, images in makeup:
            self._surplus[split][class_id] += sign * images
