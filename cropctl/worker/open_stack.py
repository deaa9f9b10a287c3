"""A stack whose pages are tiled and joined again in one pipeline, opened to be written as a stack."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from cropctl.core.types import Array, Raster
from cropctl.dataset.sample import RasterMeta
from cropctl.images.stacks import Stack
from cropctl.plan import Plan, recipes
from cropctl.plan.judging import Judge
from cropctl.plan.render import KEPT_BYTES, WINDOW_BYTES, Loaded, Recipe, Renderer, Stage, length_of
from cropctl.plan.restacking import restacked
from cropctl.plan.samples import Layer, SamplePlan
from cropctl.sources.job import Job
from cropctl.sources.pages import pages_of_stack
from cropctl.sources.source import Source
from cropctl.worker.open_image import OpenImage
from cropctl.worker.opening import OpenSource


class OpenStack(OpenImage):
    """It is planned as its first page is. Each page is then opened as a source, when its turn comes."""

    def __init__(
        self, job: Job, source: Source, for_pixels: bool, open_page: Callable[[Source], OpenSource]
    ) -> None:
        super().__init__(job, source, for_pixels)
        self._pages = _Pages(job, source, open_page)

    def _finished(self, plan: Plan) -> Plan:
        (first,) = plan.samples
        if first.dropped:
            return plan
        layers = []
        for position, (picture, recipe) in enumerate(first.layers):
            page = self.source.page.get(picture.role, self.source.page["image"])
            stack = page.stack.with_channels(recipe.shape[2])
            if picture.kept_channels != ():  # a step has replaced, mixed or reordered them
                stack = stack._replace(channel_names=())
            by_page = {}
            for number in range(stack.pages):
                stage = _Page(recipe.shape, recipe.dtype, self._pages, number, position)
                by_page[number] = Layer(picture, Recipe.of(stage, recipe.nodata))
            layers.append(restacked(by_page, stack.planes_by_page(), stack.samples))
            meta = self.metas.get(picture.role, RasterMeta())
            self.metas[picture.role] = meta._replace(
                stack=stack._replace(is_one_page=False), has_validity=False
            )
        whole = first._replace(layers=tuple(layers), tests=())
        return plan._replace(samples=(whole,), after_each_step=(*plan.after_each_step[:-1], (whole, 1)))

    def stack_to_write(self, layer: Layer) -> Stack | None:
        return self.metas.get(layer.picture.role, RasterMeta()).stack

    def _loader(self, open_files: ExitStack) -> Callable[[Loaded], Array | Raster]:
        open_files.callback(self._pages.close)
        return lambda stage: self._load(open_files, 0, self.picture(stage.role), stage.shrink)


class _Pages:
    """Renders the pages, with one open at a time. A writer asks for their planes in order, on one thread."""

    def __init__(self, job: Job, stack: Source, open_page: Callable[[Source], OpenSource]) -> None:
        self._job, self._stack, self._open_page = job, stack, open_page
        self._sources: list[Source] = []
        self._open_files = ExitStack()
        self._open: dict[int, tuple[SamplePlan, Renderer, Judge]] = {}
        # A page is asked for once for each channel, and may have cost a call of the user's model.
        self._kept: dict[tuple[int, int], Array] = {}

    def render(self, page: "_Page", outer: Renderer, rows: slice, columns: slice) -> Array:
        if page.nbytes > WINDOW_BYTES:
            return self._window(page, outer, rows, columns)
        key = page.number, page.position
        if key not in self._kept:
            if len(self._kept) * page.nbytes > KEPT_BYTES:
                self._kept.popitem()
            self._kept[key] = self._window(page, outer, slice(0, page.shape[0]), slice(0, page.shape[1]))
        return self._kept[key][rows, columns]

    def close(self) -> None:
        self._open.clear()
        self._open_files.close()

    def _window(self, page: "_Page", outer: Renderer, rows: slice, columns: slice) -> Array:
        if page.number not in self._open:
            self.close()
            self._sources = self._sources or pages_of_stack(self._stack, self._job.roots)
            opened = self._open_page(self._sources[page.number])
            renderer = self._open_files.enter_context(opened.renderer())
            renderer.map = outer.map
            self._open[page.number] = opened.plan.samples[0], renderer, Judge(renderer)
        sample, renderer, judge = self._open[page.number]
        picture, recipe = sample.layers[page.position]
        if judge.failed_test(sample):  # a page that is filtered is a gap
            fill = recipes.fill_for(recipe, picture.fill)
            return np.full((length_of(rows), length_of(columns), page.shape[2]), fill, page.dtype)
        return renderer.render(recipe, rows, columns)


@dataclass(eq=False)
class _Page(Stage):
    """One picture of one page, after all the steps."""

    pages: _Pages
    number: int
    position: int  # among its sample's pictures

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return self.pages.render(self, renderer, rows, columns)
