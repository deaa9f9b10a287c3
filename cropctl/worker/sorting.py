"""Which shards a sample may go into: its split and its bucket."""

import math
from itertools import product
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.plan.samples import SamplePlan
from cropctl.sources.splits.shares import split_of
from cropctl.worker.opening import OpenSource

IN_TWO_SPLITS = "split_by"  # the reason under which such a sample is counted
_SLACK = 1e-6  # of a pixel: placements are floats


class Bin(NamedTuple):
    """What the samples of one shard share."""

    split: str | None
    bucket: str = ""


def destination_of(opened: OpenSource, sample: SamplePlan) -> tuple[Bin, str]:
    """Returns the sample's bin, and the reason to drop it if that is known without its pixels."""
    config = opened.job.config
    side = config.output.region
    if not side or opened.source.split:  # a declared split that the shares do not divide
        return Bin(opened.source.split, sample.bucket), sample.dropped
    provenance, image = opened.provenance_of(sample), stem_of(opened.source.origin)
    rows, columns = (
        _squares(*axis.source_interval, length, side)
        for axis, length in zip(sorted(provenance.placement), provenance.source_size, strict=True)
    )
    splits = (
        split_of(f"{image}\0{y}\0{x}", config.output.shares, config.seed) for y, x in product(rows, columns)
    )
    first = next(splits)
    lies_in_two = any(split != first for split in splits)
    return Bin(first, sample.bucket), sample.dropped or IN_TWO_SPLITS * lies_in_two


def _squares(low: float, high: float, length: int, side: int) -> range:
    first = math.floor(max(low + _SLACK, 0) / side)
    return range(first, max(math.ceil(min(high - _SLACK, length) / side), first + 1))
