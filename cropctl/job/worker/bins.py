"""Which shards a sample may go into: its split and its bucket. The ground that it shows may decide."""

import math
from itertools import product
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.dataset.receipts import IN_TWO_SPLITS, ON_HELD_OUT_GROUND
from cropctl.geometry.provenance import Provenance
from cropctl.job.worker.open_source import OpenSource
from cropctl.plan.samples import SamplePlan
from cropctl.sources.splits.footprints import MARGIN, SharedGround, rectangle
from cropctl.sources.splits.shares import draw_split

_SLACK = 1e-6  # of a pixel: placements are floats

Interval = tuple[float, float]


class Bin(NamedTuple):
    """What the samples of one shard share."""

    split: str | None
    bucket: str = ""


class Destination(NamedTuple):
    """Where a sample goes, as far as that is known without its pixels."""

    bin: Bin
    dropped: str  # why it is not written, or an empty string


def destination_of(opened: OpenSource, sample: SamplePlan) -> Destination:
    config = opened.job.config
    source = opened.source
    ground = source.ground
    dropped = sample.dropped
    if ground and ground.held_out and not dropped and _touches_held_out(opened.provenance_of(sample), ground):
        dropped = ON_HELD_OUT_GROUND
    side = config.output.region
    if not side or source.split:  # a declared split that the shares do not divide
        return Destination(Bin(source.split, sample.bucket), dropped)

    if ground and ground.anchor:
        rows, columns = _intervals_in_anchor(opened.provenance_of(sample), ground)
    else:
        rows, columns = _intervals_in_source(opened.provenance_of(sample))
    group = source.tied_to or stem_of(source.origin)
    squares = product(_squares(rows, side), _squares(columns, side))
    splits = (draw_split(f"{group}\0{y}\0{x}", config.output.shares, config.seed) for y, x in squares)
    first_split = next(splits)
    if not dropped and any(split != first_split for split in splits):
        dropped = IN_TWO_SPLITS
    return Destination(Bin(first_split, sample.bucket), dropped)


def _squares(interval: Interval, side: int) -> range:
    low, high = interval
    first = math.floor((low + _SLACK) / side)
    return range(first, max(math.ceil((high - _SLACK) / side), first + 1))


def _intervals_in_source(provenance: Provenance) -> tuple[Interval, Interval]:
    """Returns the rows and the columns of its scene that a sample shows."""
    intervals = []
    for axis, length in zip(sorted(provenance.placement), provenance.source_size, strict=True):
        low, high = axis.source_interval
        intervals.append((max(low, 0), min(high, length)))
    return intervals[0], intervals[1]


def _intervals_in_anchor(provenance: Provenance, ground: SharedGround) -> tuple[Interval, Interval]:
    """As `_intervals_in_source`, but on the anchor's grid, which goes on past the anchor's edges."""
    assert ground.anchor
    (top, bottom), (left, right) = _intervals_in_source(provenance)
    outline = rectangle(left, top, right, bottom, bends=ground.footprint.crs != ground.anchor.crs)
    points = ground.footprint.to_pixels_of(ground.anchor, outline)
    if points.size:  # or it shows only space, beside a satellite's view of the Earth
        left, top = points.min(axis=0).tolist()
        right, bottom = points.max(axis=0).tolist()
    return (top, bottom), (left, right)


def _touches_held_out(provenance: Provenance, ground: SharedGround) -> bool:
    import shapely

    (top, bottom), (left, right) = _intervals_in_source(provenance)
    inner = left + MARGIN, top + MARGIN, right - MARGIN, bottom - MARGIN
    for scene in ground.held_out:
        outline = rectangle(*inner, bends=ground.footprint.crs != scene.crs)
        sample = shapely.MultiPoint(ground.footprint.to_pixels_of(scene, outline)).convex_hull
        if sample.intersects(shapely.Polygon(scene.outline(MARGIN, bends=False))):
            return True
    return False
