"""Which shards a sample may go into: its split and its bucket."""

import math
from itertools import product
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.plan.samples import SamplePlan
from cropctl.sources.splits.shares import split_of
from cropctl.worker.ground import intervals_in_anchor, intervals_in_source, touches_held_out
from cropctl.worker.opening import OpenSource

IN_TWO_SPLITS = "split_by"  # the reason under which such a sample is counted
ON_HELD_OUT_GROUND = "shared_ground"
_SLACK = 1e-6  # of a pixel: placements are floats


class Bin(NamedTuple):
    """What the samples of one shard share."""

    split: str | None
    bucket: str = ""


def destination_of(opened: OpenSource, sample: SamplePlan) -> tuple[Bin, str]:
    """Returns the sample's bin, and the reason to drop it if that is known without its pixels."""
    config, source = opened.job.config, opened.source
    side, ground, reason = config.output.region, source.ground, sample.dropped
    if ground and ground.held_out and not reason and touches_held_out(opened.provenance_of(sample), ground):
        reason = ON_HELD_OUT_GROUND
    if not side or source.split:  # a declared split that the shares do not divide
        return Bin(source.split, sample.bucket), reason
    provenance, group = opened.provenance_of(sample), source.tied_to or stem_of(source.origin)
    if ground and ground.anchor:
        rows, columns = intervals_in_anchor(provenance, ground)
    else:
        rows, columns = intervals_in_source(provenance)
    squares = product(_squares(*rows, side), _squares(*columns, side))
    splits = (split_of(f"{group}\0{y}\0{x}", config.output.shares, config.seed) for y, x in squares)
    first = next(splits)
    if not reason and any(split != first for split in splits):
        reason = IN_TWO_SPLITS
    return Bin(first, sample.bucket), reason


def _squares(low: float, high: float, side: int) -> range:
    first = math.floor((low + _SLACK) / side)
    return range(first, max(math.ceil((high - _SLACK) / side), first + 1))
