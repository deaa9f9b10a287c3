"""The mask of one image, where that is painted from its labels."""

from collections.abc import Callable, Sequence

import numpy as np

from cropctl import labels
from cropctl.core.types import Array, DType, Raster, Size
from cropctl.dataset.sample import RasterMeta
from cropctl.geometry.provenance import Fill
from cropctl.images.header import UINT8, UINT16
from cropctl.images.mask_map import dtype_for_ids
from cropctl.plan import Plan
from cropctl.plan.painted import IgnoredOnNodata
from cropctl.plan.render import Recipe
from cropctl.plan.samples import Picture, SamplePlan
from cropctl.sources.job import Job
from cropctl.worker.nodata_objects import image_with_gaps

WHOLE_PIXELS = 1 << 22  # a mask past this is never held whole


class MaskPainter:
    """Paints `objects` with their ids, and `ignored` regions with the ignore value."""

    def __init__(
        self,
        job: Job,
        objects: Sequence["labels.Object"],
        ignored: Sequence["labels.Object"],
        size: Size,
        fill: Fill,
    ) -> None:
        from cropctl.labels.painting import instance_values

        masks = job.config.input.masks
        assert masks and job.catalog
        self._objects = objects
        self._ignored = ignored
        self._background = job.mask_background
        self._fill = int(fill[0])
        # The dtype keeps its highest value free, to be the ignore value.
        if masks.paint == "classes":
            self._values = [obj.category + 1 for obj in objects]
            highest = len(job.catalog.names) + 1
        else:
            self._values = instance_values(objects)
            # All of a set's masks should have one dtype, but some formats take 16 bits only on request.
            usual = UINT8 if job.config.output.writer.cannot_hold_npy else UINT16
            highest = max(int(np.iinfo(usual).max), min(max(self._values, default=0) + 1, 2**31 - 1))
        self.picture = Picture(
            "mask",
            (*size, 1),
            dtype_for_ids([highest, self._fill]),
            is_mask=True,
            fill=fill,
            windowed=size[0] * size[1] > WHOLE_PIXELS,
            is_painted=True,
        )

    def ignore_value(self, dtype: DType) -> int:
        """The mask's fill, or if that is background, the highest value of the mask's dtype after any map."""
        if self._fill in self._background:
            return int(np.iinfo(dtype).max)
        return self._fill

    def load(self, mapped: Callable[[Array], Array | Raster] | None) -> Raster:
        """`mapped` applies the job's map. It changes the ids, and like the fill, not the ignore value."""
        from cropctl.labels.painting import PaintedMask

        ids = np.array([0, *self._values], self.picture.dtype).reshape(1, -1, 1)
        if mapped:
            ids = np.asarray(mapped(ids))
        background, *values = ids.ravel().tolist()
        values += [self.ignore_value(ids.dtype)] * len(self._ignored)
        objects = [*self._objects, *self._ignored]
        return PaintedMask(objects, values, self.picture.shape[:2], ids.dtype, background)

    def ignoring_nodata(self, plan: Plan, image_meta: RasterMeta | None) -> Plan:
        """Returns the plan, with the ignore value in each mask wherever its image holds no data."""
        if not plan.samples or not image_with_gaps(plan.typical, image_meta):
            return plan
        return plan._replace(samples=tuple(self._ignoring_nodata(s, image_meta) for s in plan.samples))

    def _ignoring_nodata(self, sample: SamplePlan, image_meta: RasterMeta | None) -> SamplePlan:
        image = image_with_gaps(sample, image_meta)
        if not image:
            return sample
        first, mask, *others = sample.layers
        recipe = mask.recipe
        stage = IgnoredOnNodata(recipe.shape, recipe.dtype, recipe, image, self.ignore_value(recipe.dtype))
        mask = mask._replace(recipe=Recipe.of(stage, recipe.nodata))
        return sample._replace(layers=(first, mask, *others))
