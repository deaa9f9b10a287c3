"""Puts the pages of a stack together again, as one picture with a channel for each plane."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.window import Window
from cropctl.plan import recipes
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.plan.samples import Layer
from cropctl.plan.stages import Constant


@dataclass(eq=False)
class Restacked(Stage):
    """Its planes, side by side along the channels. A writer takes them one at a time."""

    planes: list[Recipe]

    def render(self, renderer: Renderer, rows: slice, columns: slice) -> Array:
        return np.concatenate([renderer.render(plane, rows, columns) for plane in self.planes], axis=2)


def restacked(pages: Mapping[int, Layer], planes_by_page: Array, samples: int) -> Layer:
    """`planes_by_page` has the place of each page's planes. A page that is not there is a gap."""
    picture, first, changes = next(iter(pages.values()))
    height, width, _ = first.shape
    fill = recipes.fill_for(first, picture.fill)[0].item()
    planes = [Recipe.of(Constant((height, width, samples), first.dtype, fill))] * planes_by_page.size
    for page, (_, recipe, _) in pages.items():
        for channel, place in enumerate(planes_by_page[page].tolist()):
            planes[place] = recipes.moved(recipe, {2: Window(channel * samples, samples)})
    stage = Restacked((height, width, samples * len(planes)), first.dtype, planes)
    return Layer(picture, Recipe.of(stage, first.nodata), changes._replace(kept_channels=None))
