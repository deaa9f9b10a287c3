"""The shapes that samples have at one point of a pipeline."""

from collections.abc import Iterable
from typing import NamedTuple

from cropctl.core.types import DType, Record, Role, Shape
from cropctl.plan.samples import SamplePlan


class Layouts(NamedTuple):
    """How many samples one source has at one step, and their distinct shapes."""

    samples: int
    kinds: frozenset[tuple[Role, Shape, DType]]

    @classmethod
    def of(cls, samples: Iterable[SamplePlan], count: int) -> "Layouts":
        return cls(count, frozenset((p.role, r.shape, r.dtype) for s in samples for p, r in s.layers))


class ShapeRange:
    """The range of shapes that all sources' samples have at one step."""

    def __init__(self) -> None:
        self._samples = 0
        self._seen: dict[Role, tuple[set[int], set[int], set[int], set[DType]]] = {}

    def add(self, layouts: Layouts) -> None:
        self._samples += layouts.samples
        for role, (height, width, channels), dtype in layouts.kinds:
            heights, widths, depths, dtypes = self._seen.setdefault(role, (set(), set(), set(), set()))
            heights.add(height)
            widths.add(width)
            depths.add(channels)
            dtypes.add(dtype)

    def to_record(self) -> Record:
        """Gives each side as its smallest and its largest length."""
        return {"samples": self._samples} | {
            role: {
                "height": [min(heights), max(heights)],
                "width": [min(widths), max(widths)],
                "channels": sorted(depths),
                "dtypes": sorted(dtype.name for dtype in dtypes),
            }
            for role, (heights, widths, depths, dtypes) in sorted(self._seen.items())
        }
