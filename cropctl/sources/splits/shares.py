"""Splits by shares. What is drawn is a group: the images that `split_by` keeps together."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate

from cropctl.config.key_types import Shares, SplitGroups
from cropctl.config.keys import OutputConfig
from cropctl.core.names import stem_of
from cropctl.core.seeded import draw_share
from cropctl.errors import InputError
from cropctl.sources.classes import first_group
from cropctl.sources.source import Source


def split_of(group: str, shares: Shares, seed: int) -> str:
    """Draws a group's split from its name alone, so adding files moves no old one. It must never change."""
    bounds = list(accumulate(share for _, share in shares[:-1]))
    return shares[bisect_right(bounds, draw_share("split", seed, group))][0]


def group_of(source: Source, split_by: str | SplitGroups | None) -> str:
    """An `InputError` is worded to follow the image's name."""
    if source.tied_to is not None:
        return source.tied_to
    if split_by == "folder":
        return source.origin.rpartition("/")[0]
    if not isinstance(split_by, SplitGroups) or split_by.region:
        return source.row.group or stem_of(source.origin)  # duplicates have been given a group
    if split_by.pattern:
        if not (group := first_group(re.compile(split_by.pattern), source.origin)):
            raise InputError(
                f"does not fit `split_by`'s pattern `{split_by.pattern}`", "rename it, or correct that"
            )
        return group
    value = source.row.columns.get(split_by.column or "")  # as an earlier run has stored it
    if not (group := source.row.group or ("" if value is None else str(value).strip())):
        raise InputError(
            f"has no `{split_by.column}`, so its split is not known", "give it one in `input.table`"
        )
    return group


def fill_empty_splits(
    sources: Iterable[Source], output: OutputConfig, seed: int, dealt: Mapping[str, str]
) -> dict[str, str]:
    """Moves a group into each split that has got none by chance. Returns the new splits of those groups.

    It takes the group whose draw came nearest, from a split that has another. `dealt` overrides the draws.
    """
    groups: dict[str, set[str]] = {split: set() for split, _ in output.shares}
    for group in usable_groups(sources, output):
        groups[dealt.get(group) or split_of(group, output.shares, seed)].add(group)
        if all(groups.values()):
            return {}
    moved = {}
    for (split, share), end in zip(output.shares, accumulate(s for _, s in output.shares), strict=True):
        spare = [
            (abs(draw_share("split", seed, group) - (end - share / 2)), group, donor)
            for donor, members in groups.items()
            for group in members
            if len(members) > 1
        ]
        if spare and not groups[split]:
            _, group, donor = min(spare)
            groups[donor].remove(group)
            groups[split].add(group)
            moved[group] = split
    return moved


def way_to_fill_splits(sources: Iterable[Source], output: OutputConfig) -> str:
    """Advice for a split that got no sample."""
    if output.region:
        return "make the `region` smaller, or the share larger, or set another `seed`"
    groups = set()
    for group in usable_groups(sources, output):
        groups.add(group)
        if len(groups) == len(output.shares):
            return "give it a larger share, or set another `seed`"
    if output.split_by in (None, "source"):
        return "all the samples of one image go to one split, so add images or leave `split` out"
    return f"`split_by` finds only {len(groups)} group{'s' * (len(groups) != 1)}, so choose another"


def usable_groups(sources: Iterable[Source], output: OutputConfig) -> Iterator[str]:
    for source in sources:
        if not (source.problem or source.duplicate_of):
            with suppress(InputError):  # it fails when it is grouped
                yield group_of(source, output.split_by)
