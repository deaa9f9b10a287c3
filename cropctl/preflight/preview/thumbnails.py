"""Renders the samples of one source small, and in colours that can be seen, whatever their pixels hold."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from cropctl.core.progress import Progress
from cropctl.core.types import Array, DType, Role, Size
from cropctl.geometry.placement import Placement
from cropctl.images.mask_values import where_background
from cropctl.job.worker.features.pixels import real_part
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.validity import image_with_gaps
from cropctl.plan.joins import looks_like_ids
from cropctl.plan.layers import Layer
from cropctl.plan.nodata import is_valid
from cropctl.plan.recipes import resized
from cropctl.plan.render import Recipe, Renderer
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.preview.canvas import Color, color_of, draw_objects

# A name and a colour, by its kind (`mask` or `labels`) and its number. They are shown in that order.
Legend = dict[tuple[str, int], tuple[str, Color]]

BAND_BYTES = 64 << 20  # how much of a large image is rendered between two steps of the progress bar
_MOST_IDS = 64  # of one mask, in the legend
_ABSENT: Color = (90, 96, 104)  # a tile that is missing


def fitted_size(size: Size, box: tuple[float, float]) -> Size:
    """Returns the largest size of the same aspect that fits in the box."""
    return scaled_size(size, min(box[0] / size[0], box[1] / size[1]))


def scaled_size(size: Sequence[float], scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


class Thumbnail(NamedTuple):
    """A sample, with each of its layers rendered at the size at which it is shown."""

    sample: SamplePlan
    size: Size
    pixels: dict[Role, Array]  # empty for a tile that is missing

    def without_padding(self, role: Role) -> Array:
        placement = self.sample.provenance.placement.then(Placement.resized(self.sample.shape[:2], self.size))
        return real_part(self.pixels[role], placement)


class Painter:
    """Makes pictures of one source's samples, in two steps: `shrink` and then `paint`."""

    def __init__(
        self, opened: OpenSource, renderer: Renderer, bands: Sequence[int], progress: Progress
    ) -> None:
        self.legend: Legend = {}  # of all that it has painted
        self._job = opened.job
        self._opened = opened
        self._renderer = renderer
        self._bands = bands
        self._progress = progress
        self._keeps_values = all(step.keeps_values for step in opened.job.config.steps)
        self._stretches: dict[tuple[Role, int, DType], _DisplayStretch] = {}

    def shrink(self, sample: SamplePlan, size: Size) -> Thumbnail:
        if sample.absent:
            return Thumbnail(sample, size, {})
        pixels = {}
        for layer in sample.layers:
            # An enlarged sample shows its own pixels, and no smoother ones.
            is_enlarged = size[0] >= 2 * layer.recipe.shape[0]
            if is_enlarged or self._holds_ids(layer):
                small = resized(layer.recipe, size, "nearest")
            else:
                small = resized(layer.recipe, size, "bilinear")
            pixels[layer.info.role] = self._render(small, layer.recipe.nbytes)
        return Thumbnail(sample, size, pixels)

    def _render(self, small: Recipe, full_bytes: int) -> Array:
        """Renders a thumbnail. That of a large image is rendered band by band, to show progress."""
        height = small.shape[0]
        count = min(full_bytes // BAND_BYTES, height)
        if count < 2:
            return self._renderer.render_new(small)
        bands = []
        with self._progress.phase("shrinking", "bands", count) as advance:
            for band in range(count):
                rows = slice(band * height // count, (band + 1) * height // count)
                bands.append(self._renderer.render(small, rows))
                advance(1)
        return np.concatenate(bands)

    def paint(self, thumbnails: Sequence[Thumbnail], *, with_objects: bool = True) -> list[Image.Image]:
        """Colours thumbnails with one stretch, so that tiles match. A pair goes to the right of its image."""
        if not self._keeps_values:
            self._stretches.clear()
        return [self._paint_one(thumbnail, thumbnails, with_objects) for thumbnail in thumbnails]

    def _paint_one(self, thumbnail: Thumbnail, peers: Sequence[Thumbnail], with_objects: bool) -> Image.Image:
        sample, (height, width), pixels = thumbnail
        if not pixels:
            return Image.new("RGB", (width, height), _ABSENT)
        layers = {layer.info.role: layer for layer in sample.layers}
        rgb = self._to_rgb(layers["image"], pixels["image"], peers)
        if "mask" in pixels:
            mask = pixels["mask"]
            background = self._opened.pictures["mask"].background(self._job.mask_background)
            colors = self._ids_to_rgb("mask", mask, background)
            rgb = _tinted(rgb, mask, colors, where_background(mask, background))
        picture = Image.fromarray(rgb)
        # A map has no objects until a run traces it.
        if with_objects and self._job.carries_objects and not self._job.config.traces_map:
            self._draw_objects(picture, sample)
        if "pair" in pixels:
            pair = self._to_rgb(layers["pair"], pixels["pair"], peers)
            return Image.fromarray(np.hstack([np.asarray(picture), pair]))
        return picture

    def _holds_ids(self, layer: Layer) -> bool:
        if layer.info.is_mask:
            return True
        return bool(self._job.predictions) and looks_like_ids(layer.recipe.shape[2], layer.recipe.dtype)

    def _to_rgb(self, layer: Layer, pixels: Array, peers: Sequence[Thumbnail]) -> Array:
        role = layer.info.role
        if self._holds_ids(layer):
            return self._ids_to_rgb(role, pixels)
        nodata = layer.recipe.nodata
        channels = pixels.shape[2]
        kind = role, channels, pixels.dtype
        if kind not in self._stretches:
            real_parts = [peer.without_padding(role) for peer in peers if role in peer.pixels]
            self._stretches[kind] = _DisplayStretch.fitting(real_parts, nodata, self._bands)
        ends_with_alpha = channels in (2, 4) and layer.recipe.alpha_channel == channels - 1
        shows_alpha = ends_with_alpha and pixels.dtype == np.uint8 and not self._bands
        return self._stretches[kind].apply(pixels, nodata, shows_alpha)

    def _ids_to_rgb(self, role: Role, mask: Array, background: Sequence[int | str] = (0,)) -> Array:
        """Returns the mask as RGB, and adds its ids to the legend. One that is in colour stays as it is."""
        has_colors = mask.shape[2] >= 3
        if has_colors and mask.dtype == np.uint8:
            return mask[..., :3]
        palette = self._opened.infos[role].palette
        values, places = np.unique(_ids_of(mask), return_inverse=True)
        ids = [int(value) for value in values]
        colors = [_color_of_id(value, palette, background) for value in ids]
        if not has_colors:
            for value, color in zip(ids[:_MOST_IDS], colors, strict=False):
                if value not in background:
                    self.legend["mask", value] = str(value), color
        rgb: Array = np.array(colors, np.uint8)[places.reshape(mask.shape[:2])]
        return rgb

    def _draw_objects(self, picture: Image.Image, sample: SamplePlan) -> None:
        """Draws a sample's objects as its label file will have them, and adds their classes to the legend."""
        from cropctl.job.worker.features.objects import DataUnderObjects  # only a job with labels loads this

        catalog = self._job.catalog
        source_objects = self._opened.objects
        assert catalog and source_objects
        placed = source_objects.placed_in(sample)
        if image := image_with_gaps(sample, self._opened.infos["image"]):
            placed = source_objects.only_on_data(placed, DataUnderObjects(image, self._renderer, {}))
        objects = placed.annotation.objects
        if writer := self._job.shard_settings.label_writer:
            objects = tuple(writer.as_written(obj, sample.shape[:2]) for obj in objects)
        draw_objects(picture, objects, sample.shape[:2])
        for obj in objects:
            self.legend["labels", obj.category] = catalog.names[obj.category], color_of(obj.category)


## Masks

_MASK_OPACITY = 0.5
_BORDER_OPACITY = 0.9


def _ids_of(mask: Array) -> Array:
    if mask.dtype.kind != "f":
        return mask[..., 0]
    ids: Array = np.ceil(np.nan_to_num(mask[..., 0], posinf=0, neginf=0))
    return ids


def _color_of_id(value: int, palette: bytes | None, background: Container[int | str]) -> Color:
    if palette and value >= 0:
        entry = palette[3 * value : 3 * value + 3]
        if any(entry):
            return entry[0], entry[1], entry[2]
    if value in background:
        return 0, 0, 0
    return color_of(value - 1)


def _tinted(rgb: Array, mask: Array, colors: Array, is_empty: Array) -> Array:
    """Tints an image in its mask's colours, except where that is empty.

    Borders are pale, to show on any colour.
    """
    mask = np.where(is_empty[..., None], -np.inf, mask)  # a border lies on the side of the higher value
    padded = np.pad(mask, ((1, 1), (1, 1), (0, 0)), "edge")
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    is_border = np.any([mask > neighbour for neighbour in neighbours], axis=(0, 3))[..., None]
    opacity = np.where(is_border, _BORDER_OPACITY, _MASK_OPACITY)
    opacity[is_empty] = 0
    tint = np.where(is_border, colors / 2 + 127, colors)
    blended: Array = rgb * (1 - opacity) + tint * opacity
    return blended.round().astype(np.uint8)


## Images

_CLIPPED_PERCENT = 1  # at each end, so that a few hot pixels do not darken the rest


class _DisplayStretch(NamedTuple):
    """Which bands to show, and the values that become black and white in each."""

    bands: tuple[int, ...]
    low: Array
    high: Array

    @classmethod
    def fitting(
        cls, pictures: Sequence[Array], nodata: float | None, wanted_bands: Sequence[int]
    ) -> "_DisplayStretch":
        """Chooses a stretch for these pictures. 8-bit gray and colour are shown as they are."""
        channels = pictures[0].shape[2]
        if wanted_bands and max(wanted_bands) < channels:
            bands = tuple(wanted_bands)
        elif channels > 2:
            bands = (0, 1, 2)
        else:
            bands = (0,)
        if pictures[0].dtype == np.uint8 and channels <= 4:
            return cls(bands, np.zeros(1), np.full(1, 255.0))

        ranges = []
        for band in bands:
            values = np.concatenate([picture[..., band].ravel() for picture in pictures])
            values = values[_holds_data(values, nodata)].astype(np.float64)
            ranges.append(_range_to_show(values))
        low, high = np.array(ranges).T
        return cls(bands, low, high)

    @np.errstate(over="ignore", invalid="ignore")
    def apply(self, pixels: Array, nodata: float | None, has_alpha: bool) -> Array:
        """Returns RGB, with a checkerboard where there is no data."""
        height, width, _ = pixels.shape
        shown = pixels[..., self.bands]
        levels = np.nan_to_num((shown.astype(float) - self.low) / (self.high - self.low)).clip(0, 1) * 255
        opacity = np.array(_holds_data(shown, nodata).any(axis=2, keepdims=True), np.float32)
        if has_alpha:
            opacity *= pixels[..., -1:] / np.float32(255)
        blended = np.rint(levels * opacity + _checkerboard(height, width) * (1 - opacity)).astype(np.uint8)
        return np.ascontiguousarray(np.broadcast_to(blended, (height, width, 3)))


def _holds_data(values: Array, nodata: float | None) -> Array:
    is_finite: Array = np.isfinite(values)
    if nodata is None:
        return is_finite
    return is_finite & is_valid(values, nodata)


def _range_to_show(values: Array) -> tuple[float, float]:
    """Returns the values that become black and white. They always differ."""
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT], method="nearest")
    if low == high:  # a few specks on a plain ground
        low = values.min()
        high = values.max()
    if low == high:
        margin = max(abs(low), 1)
        return low - margin, high + margin
    return low, high


def _checkerboard(height: int, width: int) -> Array:
    square_rows = np.arange(height)[:, None] // 8
    square_columns = np.arange(width) // 8
    return np.where((square_rows + square_columns) % 2, 62, 46)[..., None]
