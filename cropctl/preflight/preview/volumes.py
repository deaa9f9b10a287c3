"""Shows a volume as three slices through its middle: across its depth, its height and its width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from PIL import Image

from cropctl.core.types import Array, Region, Size
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.geometry.provenance import Provenance
from cropctl.plan.render import Recipe, Renderer, Stage
from cropctl.plan.samples import SamplePlan
from cropctl.preflight.estimate import SampleFootprint, intervals_of
from cropctl.preflight.preview.canvas import BACKGROUND, draw_footprints, strike_out
from cropctl.preflight.preview.thumbnails import Painter, scaled_size

_GAP = 6

T = TypeVar("T")


@dataclass(eq=False)
class _Section(Stage):
    """The plane of a volume that lies across one axis."""

    volume: Recipe
    axis: int
    position: int

    def render(self, renderer: Renderer, region: Region) -> Array:
        in_volume = list(region)
        in_volume.insert(self.axis, slice(self.position, self.position + 1))
        return renderer.render(self.volume, *in_volume).squeeze(self.axis)


def _without(items: Sequence[T], axis: int) -> tuple[T, ...]:
    return *items[:axis], *items[axis + 1 :]


def _middle_section(sample: SamplePlan, axis: int) -> SamplePlan:
    """Returns the middle plane of a volume across one axis, as a flat sample."""
    layers = []
    for layer in sample.layers:
        volume = layer.recipe
        shape = _without(volume.shape, axis)
        stage = _Section(shape, volume.dtype, volume, axis, volume.shape[axis] // 2)
        layers.append(layer._replace(recipe=Recipe.of(stage)))
    size = layers[0].recipe.shape[:2]
    real_axes: list[AxisPlacement] = []
    for placed in _without(sample.provenance.placement, axis):
        real_axes.append(placed._replace(source_axis=len(real_axes), offset=0.0, scale=1.0))
    provenance = Provenance(size, Placement(real_axes), Placement.whole(size))
    return SamplePlan(sample.key, tuple(layers), provenance, absent=sample.absent)


def _section_sizes(lengths: Sequence[float], box: Size) -> list[Size]:
    """Returns the sizes at which the three sections of a volume with these sides fit abreast in the box."""
    sections = [_without(lengths, axis) for axis in range(3)]
    tallest = max(height for height, _ in sections)
    total_width = sum(width for _, width in sections)
    scale = min(box[0] / tallest, (box[1] - 2 * _GAP) / total_width)
    return [scaled_size(section, scale) for section in sections]


def sections_of(
    painter: Painter,
    samples: Sequence[SamplePlan],
    spacing: Sequence[float],
    box: Size,
    *,
    struck_out: Sequence[bool] = (),
    outlined: Sequence[SamplePlan] = (),
) -> Image.Image:
    """Draws a row for each sample, with its middle slice, row and column in their true proportions.

    `spacing` is that of the source's voxels. The `outlined` samples are drawn where they cross a section.
    """
    row_height = (box[0] + _GAP) // len(samples) - _GAP
    abreast = 2 if samples[0].pair else 1
    thumbnails = []
    for sample in samples:
        voxel = sample.provenance.placement.pixel_size(tuple(spacing))
        lengths = [side * length for side, length in zip(sample.shape[:-1], voxel, strict=True)]
        for axis, size in enumerate(_section_sizes(lengths, (row_height, box[1] // abreast))):
            thumbnails.append(painter.shrink(_middle_section(sample, axis), size))
    pictures = painter.paint(thumbnails, with_objects=False)

    row_height = max(picture.height for picture in pictures)
    mosaic = Image.new("RGB", (box[1], (row_height + _GAP) * len(samples) - _GAP), BACKGROUND)
    for row, sample in enumerate(samples):
        left = 0
        for axis, picture in enumerate(pictures[3 * row : 3 * row + 3]):
            if outlined:
                _outline(picture, sample.shape[:-1], axis, outlined)
            if struck_out and struck_out[row]:
                strike_out(picture)
            mosaic.paste(picture, (left, row * (row_height + _GAP)))
            left += picture.width + _GAP
    return mosaic


def _outline(section: Image.Image, size: Size, axis: int, samples: Sequence[SamplePlan]) -> None:
    middle = size[axis] // 2 + 0.5
    footprints = set()
    for sample in samples:
        intervals = intervals_of(sample.provenance)
        low, high = intervals.pop(axis)
        if low <= middle <= high:
            footprints.add(SampleFootprint(*intervals[0], *intervals[1]))
    draw_footprints(section, _without(size, axis), sorted(footprints), None)
