"""Which pixels hold data: a file's internal mask on its way through the steps, NoData, and a map's alpha."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array, DType, Raster, Region, Role, Shape
from cropctl.images.header import UINT8
from cropctl.images.info import PictureInfo
from cropctl.job.worker.open_source import OpenSource
from cropctl.job.worker.pictures import Loader, Picture, Pixels, WrappedPicture
from cropctl.plan.nodata import ValidPixels, valid_values
from cropctl.plan.recipes import resized
from cropctl.plan.render import Loaded, Recipe, Renderer, Stage
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.sources.picture_files import PictureFile


class ValidityMask(NamedTuple):
    """Which pixels of one picture of each sample hold data."""

    renderer: Renderer
    recipes: Sequence[Recipe]  # by sample


def plan_validity(opened: OpenSource, role: Role, loader: Loader, padding: int) -> ValidityMask:
    """Plans the source again, with the internal mask in the place of a mask of classes.

    The steps and their seeds are the same, so the samples are too. `padding` is the mask's value in
    padding and in absent tiles.
    """
    mask = _planned(opened, role, padding, lambda pictures: pictures[role].load_validity(loader))
    if not isinstance(opened.pictures.get(role), ImageWithPairGaps):
        return mask

    of_pair = _planned(
        opened, "pair", padding, lambda pictures: with_gaps(pictures["pair"]).load_validity(loader)
    )
    recipes = []
    for recipe, pair_recipe in zip(mask.recipes, of_pair.recipes, strict=True):
        at_image_size = resized(pair_recipe, recipe.shape[:2], "nearest")
        recipes.append(Recipe.of(_ValidInBoth(recipe.shape, UINT8, recipe, at_image_size, of_pair.renderer)))
    return ValidityMask(mask.renderer, recipes)


def _planned(
    opened: OpenSource, role: Role, padding: int, load_mask: Callable[[dict[Role, Picture]], Pixels | None]
) -> ValidityMask:
    """Plans one picture's mask. `load_mask` loads it from the pictures of the image, or of one tile."""
    inputs = [_with_validity(plan_input, role, padding) for plan_input in opened.inputs]

    def load_part(number: int) -> Pixels:
        shape = inputs[number].pictures[1].shape
        if inputs[number].absent:
            return np.full(shape, padding, UINT8)
        mask = load_mask(opened.parts[number])
        return np.full(shape, 255, UINT8) if mask is None else mask

    only_part = load_part(0) if len(inputs) == 1 else None  # now, before threads share it

    def load(stage: Loaded) -> Pixels:
        return load_part(stage.number) if only_part is None else only_part

    samples = opened.planned_by(opened.job.planner, inputs).samples
    return ValidityMask(Renderer(load), [sample.layers[1].recipe for sample in samples])


def _with_validity(plan_input: PlanInput, role: Role, padding: int) -> PlanInput:
    picture = next(picture for picture in plan_input.pictures if picture.role == role)
    mask = PictureInfo(
        (*(picture.enlarged_to or picture.shape[:2]), 1),
        UINT8,
        picture.orientation,
        role="mask",
        is_mask=True,
        fill=(padding,),
        scale=picture.scale,
        windowed=picture.windowed,
    )
    return plan_input._replace(pictures=(plan_input.pictures[0], mask))


@dataclass(eq=False)
class _ValidInBoth(Stage):
    """Where both a sample's image and its pair hold data."""

    image: Recipe
    pair: Recipe
    pair_renderer: Renderer

    def render(self, renderer: Renderer, region: Region) -> Array:
        of_image = renderer.render(self.image, *region)
        return np.asarray(np.minimum(of_image, self.pair_renderer.render(self.pair, *region)))


def has_gaps_in_values(info: PictureInfo) -> bool:
    """True if it has NoData or is a map with alpha, and has no internal mask, which would win over those."""
    is_map_with_alpha = info.geo is not None and info.channels.alpha is not None
    return (info.nodata is not None or is_map_with_alpha) and not info.has_validity


def has_data(pixels: Array, info: PictureInfo) -> Array:
    """Returns booleans, in one channel."""
    alpha = info.channels.alpha
    colors = pixels if alpha is None else np.delete(pixels, alpha, axis=2)
    valid = np.asarray(valid_values(colors, info.nodata).any(axis=2, keepdims=True))
    if alpha is not None:
        valid &= pixels[..., alpha, None] != 0
    return valid


class ImageWithGaps(WrappedPicture):
    """An image whose NoData becomes a mask of valid pixels, since a model's output has no value to spare."""

    def __init__(self, image: Picture) -> None:
        super().__init__(image)
        self.info = image.info._replace(has_validity=True)

    def load_validity(self, loader: Loader) -> Pixels:
        image = self.inner.load(loader)
        if isinstance(image, np.ndarray):
            return has_data(image, self.info) * np.uint8(255)
        return _ValidityRaster(image, self.info)

    def original_file(self) -> PictureFile | None:
        return self.inner.original_file()


def with_gaps(picture: Picture) -> Picture:
    """Returns the picture with a mask of valid pixels, if it has gaps of any kind."""
    return ImageWithGaps(picture) if has_gaps_in_values(picture.info) else picture


class ImageWithPairGaps(WrappedPicture):
    """An image that a model compares with its pair, so that the result is also void in the pair's gaps.

    `plan_validity` adds those, and not `load_validity`: the steps before the model must see only its own.
    """

    def __init__(self, image: Picture) -> None:
        super().__init__(image)
        self.info = image.info._replace(has_validity=True)

    def original_file(self) -> PictureFile | None:
        return self.inner.original_file()


class _ValidityRaster(NamedTuple):
    image: Raster
    info: PictureInfo

    @property
    def shape(self) -> Shape:
        return *self.image.shape[:2], 1

    @property
    def dtype(self) -> DType:
        return UINT8

    def read(self, *region: slice) -> Array:
        return has_data(self.image.read(*region), self.info) * np.uint8(255)


def image_with_gaps(sample: SamplePlan, info: PictureInfo) -> ValidPixels | None:
    """Returns a sample's image if some of its pixels may hold no data, and otherwise None.

    Only a map's transparency counts. Programs also use a photo's alpha for other things, or leave it at 0.
    """
    picture, recipe, changes = sample.layers[0]
    if changes.is_predicted or picture.is_mask:
        return None
    has_alpha = recipe.alpha_channel is not None and info.geo is not None
    if not (has_alpha or sample.validity or recipe.nodata is not None or recipe.dtype.kind == "f"):
        return None
    image = sample.valid_pixels_of(sample.layers[0])
    if has_alpha:
        return image
    return image._replace(recipe=recipe._replace(alpha_channel=None))
