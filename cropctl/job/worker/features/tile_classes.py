"""`input.labels.tile_class`: gives each sample the class that covers enough of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cropctl.core.types import Array
from cropctl.dataset.receipts import CLASS_UNKNOWN
from cropctl.job.worker.features.base import Feature, RecentResults
from cropctl.job.worker.open_source import OpenSource
from cropctl.labels import Object
from cropctl.labels.cover import Windows, union_of, windows_of
from cropctl.labels.polygons import Region
from cropctl.plan.planner import Plan

_DIGITS = 9  # to which shares are compared, so that rounding neither breaks a tie nor misses an exact half


class TileClasses(Feature):
    """Puts the classes into the plan, so that `plan` and `preview` know them too.

    A sample is dropped if no class covers enough of it, but one might where the labels say nothing.
    """

    def __init__(self, recent: RecentResults, opened: OpenSource) -> None:
        super().__init__(opened)
        self._recent = recent

    def after_planning(self) -> None:
        opened = self.opened
        opened.plan = self._recent.get(opened, ("classes", opened.plan), self._plan_with_classes)

    def _plan_with_classes(self) -> Plan:
        plan = self.opened.plan
        objects = self.opened.objects
        assert objects
        if objects.annotation.is_unlabelled:
            return plan
        placements = [sample.provenance.placement for sample in plan.samples]
        windows = Windows(windows_of(placements, self.opened.pictures["image"].info.upright_size))
        ordinary, ignored = objects.to_paint()
        regions = self._regions_by_class(ordinary, objects.outside)

        class_ids = np.full(len(placements), self.job.background_class)
        largest_shares = np.zeros(len(placements))
        # As in a painted mask, the smaller region lies on top, and so wins a tie.
        for class_id in sorted(regions, key=lambda class_id: (regions[class_id].area, class_id)):
            shares = windows.shares_covered_by(regions[class_id]).round(_DIGITS)
            class_ids[self._are_enough(shares) & (shares > largest_shares)] = class_id
            largest_shares = np.maximum(largest_shares, shares)

        unlabelled_shares = windows.shares_covered_by(union_of([*ignored, *objects.outside]))
        possible_shares = (largest_shares + unlabelled_shares).round(_DIGITS)
        is_unknown = self._are_enough(possible_shares) & ~self._are_enough(largest_shares)

        samples = []
        for sample, class_id, has_none in zip(plan.samples, class_ids.tolist(), is_unknown, strict=True):
            if sample.dropped:
                samples.append(sample)
            elif has_none:
                samples.append(sample._replace(dropped=CLASS_UNKNOWN))
            else:
                samples.append(sample._replace(class_id=class_id))
        return replace(plan, samples=tuple(samples))

    def _regions_by_class(self, objects: Sequence[Object], outside: Sequence[Object]) -> dict[int, Region]:
        """Returns what each class covers within the area, by the id that samples have for it."""
        assert self.job.classes and self.job.catalog
        first_id = len(self.job.classes) - len(self.job.catalog.names)  # 1, if `background` was put first
        by_class = defaultdict(list)
        for obj in objects:
            by_class[first_id + obj.category].append(obj)
        regions = {class_id: union_of(members) for class_id, members in by_class.items()}
        if outside:
            left_out = union_of(outside)
            return {class_id: region.difference(left_out) for class_id, region in regions.items()}
        return regions

    def _are_enough(self, shares: Array) -> Array:
        least_share = self.job.config.tile_class
        assert least_share is not None
        return (shares >= round(least_share, _DIGITS)) & (shares > 0)
