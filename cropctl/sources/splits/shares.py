"""Splits by shares. What is drawn is a group: the images that `split_by` keeps together."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, islice

from cropctl.config.keys import OutputConfig, Shares
from cropctl.config.tables import SplitGroups
from cropctl.core.names import stem_of
from cropctl.core.seeded import draw_share
from cropctl.errors import InputError
from cropctl.sources.classes import first_group
from cropctl.sources.source import Source

_MOST_TRIED = 500  # seeds, and groups


def split_of(group: str, shares: Shares, seed: int) -> str:
    """Draws a group's split from its name alone, so adding files moves no old one. It must never change."""
    bounds = list(accumulate(share for _, share in shares[:-1]))
    return shares[bisect_right(bounds, draw_share("split", seed, group))][0]


def group_of(source: Source, split_by: str | SplitGroups) -> str:
    """An `InputError` is worded to follow the image's name."""
    if split_by == "folder":
        return source.origin.rpartition("/")[0]
    if isinstance(split_by, str) or split_by.region:
        return source.row.group or stem_of(source.origin)  # duplicates have been given a group
    if split_by.pattern:
        if not (group := first_group(re.compile(split_by.pattern), source.origin)):
            raise InputError(
                f"does not fit `split_by`'s pattern `{split_by.pattern}`; rename it, or correct that"
            )
        return group
    value = source.row.columns.get(split_by.column or "")  # as an earlier run has stored it
    if not (group := source.row.group or ("" if value is None else str(value).strip())):
        raise InputError(
            f"has no `{split_by.column}`, so its split is not known; give it one in `input.table`"
        )
    return group


def way_to_fill_splits(sources: Iterable[Source], output: OutputConfig) -> str:
    """Advice for a split that got no sample: a seed under which each gets one, if there is such a seed."""
    if output.region:
        return "make the `region` smaller, or the share larger, or set another `seed`"
    usable = (source for source in islice(sources, 100_000) if not source.problem)
    groups = list(islice({group_of(source, output.split_by): None for source in usable}, _MOST_TRIED))
    if len(groups) < len(output.shares):
        if output.split_by != "source":
            return f"`split_by` finds only {len(groups)} group{'s' * (len(groups) != 1)}, so choose another"
        return "all the samples of one image go to one split, so add images or leave `split` out"
    for seed in () if output.stratify else range(_MOST_TRIED):
        if len({split_of(group, output.shares, seed) for group in groups}) == len(output.shares):
            return f"give it a larger share, or set `seed: {seed}` (--seed {seed})"
    return "give it a larger share"
