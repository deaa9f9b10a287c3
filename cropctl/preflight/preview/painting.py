"""Renders the samples of one source small, and in colours that can be seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cropctl.core.progress import Progress
from cropctl.core.types import Array, DType, Role, Size
from cropctl.geometry.placement import Placement
from cropctl.images.mask_values import where_background
from cropctl.job.worker.features.objects import DataUnderObjects
from cropctl.job.worker.features.pixels import real_part
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.validity import image_with_gaps
from cropctl.plan import recipes
from cropctl.plan.joins import looks_like_ids
from cropctl.plan.layers import Layer
from cropctl.plan.render import Recipe, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.preview.colors import Color, Stretch, color_of, color_of_id, ids_in_color, ids_of
from cropctl.preflight.preview.overlays import draw_objects, with_mask
from cropctl.sources.job import Job

Legend = dict[tuple[str, int], tuple[str, Color]]  # by kind and number, the order in which it is shown
MOST_IDS = 64
BAND_BYTES = 64 << 20


class Thumbnail(NamedTuple):
    """A sample, with each of its layers rendered at the size at which it is shown."""

    sample: SamplePlan
    size: Size
    pixels: dict[Role, Array]


class Painter:
    def __init__(
        self, job: Job, opened: OpenSource, renderer: Renderer, bands: Sequence[int], progress: Progress
    ) -> None:
        self._progress = progress
        self._job, self._opened, self._renderer, self._bands = job, opened, renderer, bands
        self._keeps_values = all(step.keeps_values for step in job.config.steps)
        self._stretches: dict[tuple[Role, int, DType], Stretch] = {}
        self.legend: Legend = {}

    def shrunk(self, sample: SamplePlan, size: Size) -> Thumbnail:
        pixels = {}
        for layer in () if sample.absent else sample.layers:
            # An enlarged sample shows its own pixels, and no smoother ones.
            nearest = self._holds_ids(layer) or size[0] >= 2 * layer.recipe.shape[0]
            recipe = recipes.resized(layer.recipe, size, "nearest" if nearest else "bilinear")
            pixels[layer.picture.role] = self._rendered(recipe, layer.recipe)
        return Thumbnail(sample, size, pixels)

    def _rendered(self, thumbnail: Recipe, full: Recipe) -> Array:
        """Renders a thumbnail. A large image is rendered band by band, to show progress."""
        count, height = min(full.nbytes // BAND_BYTES, thumbnail.shape[0]), thumbnail.shape[0]
        if count < 2:
            return self._renderer.render_new(thumbnail)
        bands = []
        with self._progress.phase("shrinking", "bands", count) as advance:
            for band in range(count):
                bands.append(
                    self._renderer.render(
                        thumbnail, slice(band * height // count, (band + 1) * height // count)
                    )
                )
                advance(1)
        return np.concatenate(bands)

    def painted(self, thumbnails: Sequence[Thumbnail], *, bare: bool = False) -> list[Image.Image]:
        """Colours thumbnails with one stretch, so that tiles match. A pair goes to the right of its image."""
        if not self._keeps_values:
            self._stretches.clear()
        return [self._painted(thumbnail, thumbnails, bare) for thumbnail in thumbnails]

    def _painted(self, thumbnail: Thumbnail, peers: Sequence[Thumbnail], bare: bool) -> Image.Image:
        sample, (height, width), pixels = thumbnail
        if not pixels:
            return Image.new("RGB", (width, height), (90, 96, 104))
        layers = {layer.picture.role: layer for layer in sample.layers}
        rgb = self._in_color(layers["image"], pixels["image"], peers)
        if "mask" in pixels:
            mask, background = (
                pixels["mask"],
                self._opened.pictures["mask"].background(self._opened.job.mask_background),
            )
            colors = self._ids_in_color("mask", mask, background)
            rgb = with_mask(rgb, mask, colors, where_background(mask, background))
        picture = Image.fromarray(rgb)
        if not bare and self._job.carries_objects:
            self._draw_objects(picture, sample)
        if "pair" not in pixels:
            return picture
        pair = self._in_color(layers["pair"], pixels["pair"], peers)
        return Image.fromarray(np.hstack([np.asarray(picture), pair]))

    def _holds_ids(self, layer: Layer) -> bool:
        predicted = self._job.predictions and looks_like_ids(layer.recipe.shape[2], layer.recipe.dtype)
        return layer.picture.is_mask or bool(predicted)

    def _ids_in_color(self, role: Role, mask: Array, background: Sequence[int | str] = (0,)) -> Array:
        """Returns the mask as RGB, and adds its ids to the legend."""
        palette = self._opened.infos[role].palette
        for value in map(int, np.unique(ids_of(mask))[:MOST_IDS]) if mask.shape[2] < 3 else ():
            if value not in background:
                self.legend["mask", value] = str(value), color_of_id(value, palette, background)
        return ids_in_color(mask, palette, background)

    def _in_color(self, layer: Layer, pixels: Array, peers: Sequence[Thumbnail]) -> Array:
        role, nodata, channels = layer.picture.role, layer.recipe.nodata, pixels.shape[2]
        if self._holds_ids(layer):
            return self._ids_in_color(role, pixels)
        if (kind := (role, channels, pixels.dtype)) not in self._stretches:
            real = [_without_padding(peer, role) for peer in peers if role in peer.pixels]
            self._stretches[kind] = Stretch.fitting(real, nodata, self._bands)
        has_alpha = pixels.dtype == np.uint8 and not self._bands and channels in (2, 4)
        has_alpha &= layer.recipe.alpha_channel == channels - 1
        return self._stretches[kind].apply(pixels, nodata, has_alpha)

    def _draw_objects(self, picture: Image.Image, sample: SamplePlan) -> None:
        catalog = self._job.catalog
        assert catalog and self._opened.objects
        placed = self._opened.objects.placed_in(sample)
        if image := image_with_gaps(sample, self._opened.infos["image"]):
            placed = self._opened.objects.only_on_data(placed, DataUnderObjects(image, self._renderer, {}))
        objects = placed.annotation.objects
        if writer := self._job.shard_settings.label_writer:
            objects = tuple(writer.as_written(obj, sample.shape[:2]) for obj in objects)
        draw_objects(picture, objects, sample.shape[:2])
        for category in {obj.category for obj in objects}:
            self.legend["labels", category] = catalog.names[category], color_of(category)


def _without_padding(thumbnail: Thumbnail, role: Role) -> Array:
    sample, size, pixels = thumbnail
    placement = sample.provenance.placement.then(Placement.resized(sample.shape[:2], size))
    return real_part(pixels[role], placement)
