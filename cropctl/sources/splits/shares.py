"""Splits by shares. What is drawn is a group: the images that `split_by` keeps together.

No draw here may ever change, or a rerun would move images between splits.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, combinations, product

from cropctl.config.key_types import Shares, SplitGroups
from cropctl.config.keys import OutputConfig
from cropctl.core.names import stem_of
from cropctl.core.seeded import draw, draw_share
from cropctl.core.table import Table
from cropctl.errors import InputError
from cropctl.sources.name_patterns import first_group
from cropctl.sources.source import Source

Makeup = tuple[tuple[int, int], ...]  # a group's classes, each with its number of images

_NO_GROUP: Makeup = ()  # in a trade, for the side that gives nothing
_MOST_SWEEPS = 50
_MOST_COMPARED = 60  # makeups in each split, in the search for a swap


# --- Groups ---


def group_of(source: Source, split_by: str | SplitGroups | None) -> str:
    """Returns the name of the source's group. An `InputError` is worded to follow the image's name."""
    if source.tied_to is not None:
        return source.tied_to
    if split_by == "folder":
        return source.origin.rpartition("/")[0]
    if not isinstance(split_by, SplitGroups) or split_by.region:
        return source.row.group or stem_of(source.origin)  # duplicates have been given a group
    if split_by.pattern:
        return _group_by_pattern(source, split_by.pattern)
    return _group_by_column(source, split_by.column or "")


def _group_by_pattern(source: Source, pattern: str) -> str:
    group = first_group(re.compile(pattern), source.origin)
    if not group:
        raise InputError(f"does not fit `split_by`'s pattern `{pattern}`", "rename it, or correct that")
    return group


def _group_by_column(source: Source, column: str) -> str:
    if source.row.group:
        return source.row.group
    value = source.row.columns.get(column)  # as an earlier run has stored it
    group = "" if value is None else str(value).strip()
    if not group:
        raise InputError(f"has no `{column}`, so its split is not known", "give it one in `input.table`")
    return group


def count_groups(sources: Iterable[Source], output: OutputConfig) -> int:
    """Counts the groups that give samples, but only up to the number of splits."""
    groups = set()
    for group in _usable_groups(sources, output):
        groups.add(group)
        if len(groups) == len(output.shares):
            break
    return len(groups)


def _usable_groups(sources: Iterable[Source], output: OutputConfig) -> Iterator[str]:
    """Yields the group of each source that is neither a bad input nor a dropped copy."""
    for source in sources:
        if source.problem or source.duplicate_of:
            continue
        try:
            yield group_of(source, output.split_by)
        except InputError:
            continue  # it fails when it is assigned its split


class JoinedGroups:
    """Groups that have been joined into larger ones. Each of those has the first of its parts' names."""

    def __init__(self) -> None:
        self._earlier = Table[str]()  # by group: one that it has joined, and whose name sorts before it

    def join(self, first: str, second: str) -> bool:
        """Joins two groups. Returns False if they were one already."""
        earlier, later = sorted((self.name_of(first), self.name_of(second)))
        if earlier == later:
            return False
        self._earlier[later] = earlier
        return True

    def name_of(self, group: str) -> str:
        """Returns the name of the joined group that holds this one."""
        passed = []
        while (earlier := self._earlier.get(group)) is not None:
            passed.append(group)
            group = earlier
        for name in passed[:-1]:  # so that a long chain is followed only once
            self._earlier[name] = group
        return group


# --- The plain draw ---


def draw_split(group: str, shares: Shares, seed: int) -> str:
    """Draws a group's split from its name alone, so that adding files moves no old one."""
    bounds = list(accumulate(share for _, share in shares[:-1]))
    split, _ = shares[bisect_right(bounds, draw_share("split", seed, group))]
    return split


def fill_empty_splits(
    sources: Iterable[Source], output: OutputConfig, seed: int, dealt: Mapping[str, str]
) -> dict[str, str]:
    """Moves a group into each split that has got none by chance. Returns the new splits of those groups.

    It takes the group whose draw came nearest, from a split that has another. `dealt` overrides the draws.
    """
    groups_by_split: dict[str, set[str]] = {split: set() for split, _ in output.shares}
    for group in _usable_groups(sources, output):
        split = dealt.get(group) or draw_split(group, output.shares, seed)
        groups_by_split[split].add(group)
        if all(groups_by_split.values()):
            return {}

    moved = {}
    end = 0.0  # of the range of draws that give a split
    for split, share in output.shares:
        end += share
        if groups_by_split[split]:
            continue
        middle = end - share / 2
        candidates = []
        for donor, groups in groups_by_split.items():
            if len(groups) > 1:
                for group in groups:
                    candidates.append((abs(draw_share("split", seed, group) - middle), group, donor))
        if candidates:
            _, group, donor = min(candidates)
            groups_by_split[donor].remove(group)
            groups_by_split[split].add(group)
            moved[group] = split
    return moved


def remedy_for_empty_split(sources: Iterable[Source], output: OutputConfig) -> str:
    """Returns the advice for a split that got no sample."""
    if output.region:
        return "make the `region` smaller, or the share larger, or set another `seed`"
    group_count = count_groups(sources, output)
    if group_count == len(output.shares):
        return "give it a larger share, or set another `seed`"
    if output.split_by in (None, "source"):
        return "all the samples of one image go to one split, so add images or leave `split` out"
    noun = "group" if group_count == 1 else "groups"
    return f"`split_by` finds only {group_count} {noun}, so choose another"


# --- `stratify` ---


def stratified(groups: Mapping[str, Makeup], shares: Shares, seed: int) -> dict[str, str]:
    """Returns each group's split, such that each class gets its shares as nearly as can be.

    Groups are dealt in a seeded order, and then moved while that helps.
    """
    deal = _Deal(groups, dict(shares))
    for name in sorted(groups, key=lambda name: draw("stratify", seed, name)):
        deal.add(name, groups[name])
    for _ in range(_MOST_SWEEPS):
        if not deal.improve():
            break
    return deal.splits_by_group()


class _Deal:
    """The groups in each split, and by how many images each class there exceeds its share.

    It lowers the sum, over splits and classes, of that surplus squared and divided by the class's size.
    """

    def __init__(self, groups: Mapping[str, Makeup], shares: Mapping[str, float]) -> None:
        self._shares = shares
        self._class_sizes = Counter[int]()
        for makeup in groups.values():
            self._class_sizes.update(dict(makeup))
        self._surplus: dict[str, dict[int, float]] = {}  # by split and class
        self._groups: dict[str, defaultdict[Makeup, list[str]]] = {}  # by split and makeup
        for split, share in shares.items():
            self._surplus[split] = {class_id: -share * size for class_id, size in self._class_sizes.items()}
            self._groups[split] = defaultdict(list)

    def add(self, name: str, makeup: Makeup) -> None:
        """Adds a group to the split that is least full, so that large groups do not all go to the largest."""

        def fullness(split: str) -> float:
            surplus = self._surplus[split]
            growth = sum(
                images * (surplus[class_id] + images / 2) / self._class_sizes[class_id]
                for class_id, images in makeup
            )
            return growth / self._shares[split]

        split = min(self._shares, key=fullness)
        self._groups[split][makeup].append(name)
        self._count(split, makeup, 1)

    def improve(self) -> bool:
        """Trades groups between each two splits. Returns True if anything has changed."""
        has_changed = False
        for first, second in combinations(self._groups, 2):
            in_first = list(self._groups[first])
            in_second = list(self._groups[second])
            moves = [(makeup, _NO_GROUP) for makeup in in_first]
            moves += [(_NO_GROUP, makeup) for makeup in in_second]
            if self._make_trades(first, second, moves):
                has_changed = True
                continue
            swaps = product(in_first[:_MOST_COMPARED], in_second[:_MOST_COMPARED])
            if self._make_trades(first, second, swaps):
                has_changed = True
        return has_changed

    def splits_by_group(self) -> dict[str, str]:
        splits = {}
        for split, groups_by_makeup in self._groups.items():
            for names in groups_by_makeup.values():
                splits.update(dict.fromkeys(names, split))
        return splits

    def _make_trades(self, first: str, second: str, trades: Iterable[tuple[Makeup, Makeup]]) -> bool:
        """Makes each of the trades that helps. Returns True if any has."""
        has_traded = False
        for from_first, from_second in trades:
            if not self._trade_helps(first, second, from_first, from_second):
                continue
            if from_first:
                self._move(from_first, first, second)
            if from_second:
                self._move(from_second, second, first)
            has_traded = True
        return has_traded

    def _trade_helps(self, first: str, second: str, from_first: Makeup, from_second: Makeup) -> bool:
        # An earlier trade may have taken the last such group.
        if from_first and from_first not in self._groups[first]:
            return False
        if from_second and from_second not in self._groups[second]:
            return False
        flow = Counter(dict(from_first))  # of each class's images, into the second split
        flow.subtract(dict(from_second))
        first_surplus = self._surplus[first]
        second_surplus = self._surplus[second]
        change = sum(
            images
            * (images + second_surplus[class_id] - first_surplus[class_id])
            / self._class_sizes[class_id]
            for class_id, images in flow.items()
        )
        return change <= -1e-12

    def _move(self, makeup: Makeup, old_split: str, new_split: str) -> None:
        names = self._groups[old_split][makeup]
        self._groups[new_split][makeup].append(names.pop())
        if not names:
            del self._groups[old_split][makeup]
        self._count(old_split, makeup, -1)
        self._count(new_split, makeup, 1)

    def _count(self, split: str, makeup: Makeup, sign: int) -> None:
        for class_id, images in makeup:
            self._surplus[split][class_id] += sign * images
