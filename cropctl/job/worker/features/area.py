"""`input.area`: drops the samples outside the part that is labelled, and marks the rest of the outside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import shapely

from cropctl.core.caching import cached_attribute
from cropctl.core.types import Array, Region, Size
from cropctl.dataset.receipts import OUTSIDE_AREA
from cropctl.errors import InputError, ParameterError
from cropctl.geometry.placement import Placement
from cropctl.images.header import UINT8
from cropctl.job.worker.features.base import Feature, RecentResults, geo_of, shown_fill
from cropctl.job.worker.open_source import OpenSource
from cropctl.labels import Box, Object
from cropctl.labels.cover import Windows, union_of, windows_of
from cropctl.labels.mask_conversion import PaintedMask
from cropctl.labels.polygons import outline_of, rings_of
from cropctl.plan import recipes
from cropctl.plan.nodata import real_pixels
from cropctl.plan.planner import Plan
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.plan.samples import SamplePlan

# As in painting, a pixel lies where its centre does. A hair less than half leaves one row of pixels an area.
_TO_PIXEL_CENTRES = 0.4999
_ALL = 1 - 1e-12  # a share that is 1, but for rounding


class ImageArea:
    """The part of one image that is labelled, in the image's pixels. Threads may share it."""

    def __init__(self, polygons: Sequence[Object], size: Size) -> None:
        self.size = size
        self.region = union_of(polygons)
        self.painted = PaintedMask(polygons, [1] * len(polygons), size, UINT8)

    @cached_attribute
    def outside(self) -> tuple[Object, ...]:
        """The rest of the image, as regions in which objects may lack labels."""
        height, width = self.size
        regions = []
        for part in shapely.get_parts(shapely.box(0, 0, width, height).difference(self.region)):
            if rings := rings_of(part):
                regions.append(Object(0, Box.around(rings), rings))
        return tuple(regions)

    def objects_within(self, objects: Sequence[Object]) -> tuple[Object, ...]:
        """Returns the objects that lie at least partly in the area. They stay whole."""
        outlines = np.array([outline_of(obj) for obj in objects], object)
        tree = shapely.STRtree(outlines)
        inside = set(tree.query(self.region, "contains").tolist())
        for index in set(tree.query(self.region, "intersects").tolist()) - inside:
            if self.region.intersection(outlines[index]).area > 0:
                inside.add(index)
        return tuple(objects[index] for index in sorted(inside))


def area_of(recent: RecentResults, opened: OpenSource) -> ImageArea:
    return recent.get(opened, "area", partial(_read_area, opened))


def _read_area(opened: OpenSource) -> ImageArea:
    size = opened.pictures["image"].info.upright_size
    if not opened.source.area:
        return ImageArea((), size)
    return ImageArea(opened.source.area.resolve(size, geo_of(opened)).annotation.objects, size)


class Area(Feature):
    """Drops the samples that are wholly outside the area. In the others, masks are ignored outside it."""

    def __init__(self, recent: RecentResults, opened: OpenSource) -> None:
        super().__init__(opened)
        self._recent = recent

    def after_planning(self) -> None:
        opened = self.opened
        opened.plan = self._recent.get(opened, ("area", opened.plan), self._plan_within_area)
        if "mask" in self.job.roles:
            values = shown_fill(self.job.mask_rules.fill or ())
            opened.choose(f"outside the area, masks have the value {values} (--mask-fill)")

    def _plan_within_area(self) -> Plan:
        plan = self.opened.plan
        area = area_of(self._recent, self.opened)
        placements = [sample.provenance.placement for sample in plan.samples]
        windows = Windows(windows_of(placements, area.size, _TO_PIXEL_CENTRES))
        samples = []
        for sample, share in zip(plan.samples, windows.shares_covered_by(area.region).tolist(), strict=True):
            if sample.dropped or share >= _ALL:
                samples.append(sample)
            elif share == 0:
                samples.append(sample._replace(dropped=OUTSIDE_AREA))
            else:
                samples.append(self._ignoring_outside(sample, area))
        return replace(plan, samples=tuple(samples))

    def _ignoring_outside(self, sample: SamplePlan, area: ImageArea) -> SamplePlan:
        layers = []
        for layer in sample.layers:
            if layer.info.role == "mask":
                recipe = layer.recipe
                placement = sample.provenance.placement
                stage = IgnoredOutside(
                    recipe.shape, recipe.dtype, recipe, area, placement, self._fill(recipe)
                )
                layer = layer._replace(recipe=Recipe.of(stage, recipe.nodata))
            layers.append(layer)
        return sample._replace(layers=tuple(layers))

    def _fill(self, mask: Recipe) -> Array:
        try:
            return recipes.fill_for(mask, self.job.mask_rules.fill)
        except ParameterError as error:
            raise InputError.from_error(error, prefix=f"{self.opened.name_of('mask')}: ") from None


@dataclass(eq=False)
class IgnoredOutside(Stage):
    """A sample's mask, with the ignore value outside the area. That is drawn on the sample's own pixels."""

    mask: Recipe
    area: ImageArea
    placement: Placement
    ignore_value: Array  # for each channel

    def render(self, renderer: Renderer, region: Region) -> Array:
        rows, columns = region
        is_inside = self.area.painted.read_placed(self.placement, rows, columns) == 1
        is_inside &= real_pixels(self.placement, rows, columns)  # mirrored padding may show the outside too
        return np.where(is_inside, renderer.render(self.mask, rows, columns), self.ignore_value)
