"""How much of a source its samples show, and how much of them is padding."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cropctl.geometry.placement import AxisPlacement
from cropctl.geometry.provenance import Provenance
from cropctl.plan.samples import SamplePlan


class SampleFootprint(NamedTuple):
    """The part of the upright source that a sample's real pixels cover."""

    top: float
    bottom: float
    left: float
    right: float

    @classmethod
    def of(cls, provenance: Provenance) -> "SampleFootprint":
        # Clipped, since an interleaved tile's pixels stand for a whole block each.
        ends = (
            min(max(end, 0), length)
            for axis, length in zip(sorted(provenance.placement), provenance.source_size, strict=True)
            for end in axis.source_interval
        )
        return cls(*ends)

    @property
    def area(self) -> float:
        return (self.bottom - self.top) * (self.right - self.left)


class Coverage(NamedTuple):
    """Pixel counts: of sources, with those in no sample, and of samples, with their padding."""

    source_pixels: float = 0
    unseen: float = 0
    sample_pixels: float = 0
    padding: float = 0

    @classmethod
    def of(cls, samples: Sequence[SamplePlan]) -> "Coverage":
        height, width = samples[0].provenance.source_size
        seen = union_area(frozenset(SampleFootprint.of(sample.provenance) for sample in samples))
        pixels = sum(sample.shape[0] * sample.shape[1] for sample in samples)
        real = sum(_real_length(y) * _real_length(x) for y, x in (s.provenance.placement for s in samples))
        return cls(height * width, height * width - seen, pixels, pixels - real)

    def plus(self, other: "Coverage") -> "Coverage":
        return Coverage(*(a + b for a, b in zip(self, other, strict=True)))

    def shares(self) -> dict[str, float]:
        return {
            "padding": round(max(self.padding, 0) / (self.sample_pixels or 1), 6),
            "cropped_away": round(max(self.unseen, 0) / (self.source_pixels or 1), 6),
        }


def _real_length(axis: AxisPlacement) -> int:
    """How many pixels along the axis are not padding, judged by their centres."""
    return math.ceil(axis.stop - 0.5) - math.ceil(axis.start - 0.5)


@lru_cache(32)
def union_area(footprints: Iterable[SampleFootprint]) -> float:
    """The area that any footprint covers, found by sweeping a line down the source."""
    first, *others = footprints
    if not others:
        return first.area
    edges = sorted({x for footprint in footprints for x in footprint[2:]})
    number_of = {x: number for number, x in enumerate(edges)}
    changes = defaultdict(list)
    for top, bottom, left, right in footprints:
        stretches = slice(number_of[left], number_of[right])
        changes[top].append((stretches, 1))
        changes[bottom].append((stretches, -1))
    widths, depth = np.diff(edges), np.zeros(len(edges) - 1, np.int64)
    area = above = 0.0
    for y in sorted(changes):
        area += (y - above) * float(widths[depth > 0].sum())
        above = y
        for stretches, change in changes[y]:
            depth[stretches] += change
    return area
