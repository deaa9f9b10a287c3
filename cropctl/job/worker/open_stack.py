"""`OpenStack`: a stack whose pages are tiled and joined again in one pipeline, to be written as a stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, Region, whole_region
from cropctl.images.stacks import Stack
from cropctl.job.worker.open_source import OpenImage, OpenSource
from cropctl.job.worker.pictures import Loader, Pixels
from cropctl.plan import recipes
from cropctl.plan.joins import restacked
from cropctl.plan.layers import UNCHANGED, Layer
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.planner import Plan, Planner
from cropctl.plan.render import KEPT_BYTES, WINDOW_BYTES, Loaded, Recipe, Renderer, Stage, size_of_region
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.pages import pages_of_stack
from cropctl.sources.source import Source


class OpenStack(OpenImage):
    """It is planned as its first page is. Each page is then opened as a source, when its turn comes."""

    def __init__(
        self, job: Job, source: Source, for_pixels: bool, open_page: Callable[[Source], OpenSource]
    ) -> None:
        super().__init__(job, source, for_pixels)
        self._pages = _Pages(job, source, open_page)

    def planned_by(self, planner: Planner, inputs: Sequence[PlanInput] = ()) -> Plan:
        plan = super().planned_by(planner, inputs)
        (first_page,) = plan.samples
        if first_page.dropped:
            return plan
        layers = [self._all_pages(layer, position) for position, layer in enumerate(first_page.layers)]
        return with_one_sample(plan, first_page._replace(layers=tuple(layers), tests=()))

    def _all_pages(self, layer: Layer, position: int) -> Layer:
        """Returns the whole stack of one picture, given its first page after the steps."""
        role = layer.info.role
        recipe = layer.recipe
        pages = self.source.pages
        stack = pages.get(role, pages["image"]).stack.with_channels(recipe.shape[2])
        if layer.changes.kept_channels != UNCHANGED.kept_channels:  # a step has mixed or reordered them
            stack = stack._replace(channel_names=())
        self.infos[role] = self.infos[role]._replace(
            stack=stack._replace(is_one_page=False), has_validity=False
        )
        by_page = {}
        for number in range(stack.pages):
            stage = _Page(recipe.shape, recipe.dtype, self._pages, number, position)
            by_page[number] = layer._replace(recipe=Recipe.of(stage, recipe.nodata))
        return restacked(by_page, stack.planes_by_page(), stack.samples)

    def stack_to_write(self, layer: Layer) -> Stack | None:
        return self.infos[layer.info.role].stack

    def _load_function(self, loader: Loader) -> Callable[[Loaded], Pixels]:
        self._pages.loader = loader
        return lambda stage: self.pictures[stage.role].load(loader, stage.shrink)


def with_one_sample(plan: Plan, stack: SamplePlan) -> Plan:
    """Returns the plan, with the whole stack in place of the pages that its last step gave."""
    return replace(plan, samples=(stack,), after_each_step=(*plan.after_each_step[:-1], (stack, 1)))


class _OpenPage(NamedTuple):
    number: int
    sample: SamplePlan
    renderer: Renderer
    judge: Judge


class _Pages:
    """Renders the pages, with one open at a time. A writer asks for their planes in order, on one thread."""

    loader: Loader

    def __init__(self, job: Job, stack: Source, open_page: Callable[[Source], OpenSource]) -> None:
        self._job = job
        self._stack = stack
        self._open_page = open_page
        self._sources: list[Source] = []
        self._current: _OpenPage | None = None
        # A page is asked for once for each channel, and may have cost a call of the user's model.
        self._kept: dict[tuple[int, int], Array] = {}

    def render(self, page: "_Page", outer: Renderer, region: Region) -> Array:
        if page.nbytes > WINDOW_BYTES:
            return self._window(page, outer, region)
        key = page.number, page.position
        if key not in self._kept:
            if len(self._kept) * page.nbytes > KEPT_BYTES:
                self._kept.popitem()
            self._kept[key] = self._window(page, outer, whole_region(page.shape[:-1]))
        return self._kept[key][region]

    def _window(self, page: "_Page", outer: Renderer, region: Region) -> Array:
        if not self._current or self._current.number != page.number:
            self._current = None
            self._current = self._open(page.number, outer)
        _, sample, renderer, judge = self._current
        picture, recipe, _ = sample.layers[page.position]
        if judge.failed_test(sample):  # a page that is filtered is a gap
            fill = recipes.fill_for(recipe, picture.fill)
            return np.full((*size_of_region(region), page.shape[2]), fill, page.dtype)
        return renderer.render(recipe, *region)

    def _open(self, number: int, outer: Renderer) -> _OpenPage:
        self.loader.close()  # the files of the page before
        if not self._sources:
            self._sources = pages_of_stack(self._stack, self._job.roots, self._job.config.input)
        opened = self._open_page(self._sources[number])
        renderer = opened.load_pictures(self.loader)
        renderer.map = outer.map
        return _OpenPage(number, opened.plan.samples[0], renderer, Judge(renderer))


@dataclass(eq=False)
class _Page(Stage):
    """One picture of one page, after all the steps."""

    pages: _Pages
    number: int
    position: int  # among its sample's pictures

    def render(self, renderer: Renderer, region: Region) -> Array:
        return self.pages.render(self, renderer, region)
