"""Samples as a plan sees them: described, but with no pixels yet."""

from typing import NamedTuple

import numpy as np

from cropctl.core.limits import check_size
from cropctl.core.types import DType, Shape, Size
from cropctl.errors import ParameterError
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Cut, Fill, Frame, Provenance
from cropctl.geometry.window import Window
from cropctl.plan import recipes
from cropctl.plan.stages import Loaded, Recipe, Role
from cropctl.steps.base import Move, Operation, PickChannels, Resample, Widen
from cropctl.steps.boxes import check_widening
from cropctl.steps.conversion import Conversion
from cropctl.steps.turns import turn


class Picture(NamedTuple):
    """All that a plan needs to know of an image, a mask or a pair."""

    role: Role
    shape: Shape  # as stored
    dtype: DType
    orientation: int = 1
    nodata: float | None = None
    scale: int = 1  # its pixels to one of the sample's, each way
    is_mask: bool = False  # holds ids, which must not be mixed or converted
    fill: Fill | None = None  # a mask's own
    windowed: bool = False
    may_shrink: bool = False

    @property
    def upright_size(self) -> Size:
        height, width, _ = self.shape
        return (width, height) if self.orientation > 4 else (height, width)


class PlanInput(NamedTuple):
    """A sample going in. Stored tiles bring their key and trace; one that is absent has no pixels."""

    pictures: tuple[Picture, ...]
    key: str = ""
    provenance: Provenance | None = None
    absent: bool = False


class Layer(NamedTuple):
    """One picture on its way through the steps."""

    picture: Picture
    recipe: Recipe

    @classmethod
    def load(cls, picture: Picture, number: int, size: Size) -> "Layer":
        """Step zero: sets the picture upright, and trims a pair that is a few pixels too large."""
        check_size(*picture.shape[:2])
        stage = Loaded(picture.shape, picture.dtype, number, picture.role, picture.windowed)
        recipe = Recipe.of(stage, picture.nodata)
        if picture.orientation != 1 or picture.scale != 1:
            upright = turn(picture.shape, picture.orientation)
            windows = {a: upright.windows[a]._replace(length=size[a] * picture.scale) for a in (0, 1)}
            recipe = recipes.moved(recipe, windows, transposed=upright.transposed)
        return cls(picture, recipe)

    def after(self, operation: Operation) -> "Layer":
        picture, recipe = self
        match operation:
            case Move(windows, fill, transposed):
                if fill and not picture.is_mask:  # refused even by an image that needs no padding
                    recipes.fill_for(recipe, fill)
                moves = {a: self._magnified(windows[a], recipe.shape[a ^ transposed]) for a in (0, 1)}
                recipe = recipes.moved(recipe, moves, picture.fill if picture.is_mask else fill, transposed)
            case Resample((height, width), filter):
                size = height * picture.scale, width * picture.scale
                shrunken = picture.may_shrink and recipes.resized_from_shrunken(recipe, size, filter)
                recipe = shrunken or recipes.resized(recipe, size, "nearest" if picture.is_mask else filter)
            case _ if picture.is_mask:
                pass
            case PickChannels(window):
                if window.overhangs(recipe.shape[2]):
                    raise ParameterError(
                        f"the {picture.role} has only {recipe.shape[2]} channels; crop fewer"
                    )
                recipe = recipes.moved(recipe, {2: window})
            case Widen(dtype):
                check_widening(recipe.dtype, np.dtype(dtype))
                recipe = recipes.widened(recipe, np.dtype(dtype))
            case Conversion():
                recipe = recipes.converted(recipe, operation)
        return Layer(picture, recipe)

    def _magnified(self, window: Window, n: int) -> Window:
        scale = self.picture.scale
        if scale == 1:
            return window
        if window.mode == "reflect" and window.overhangs(n // scale):
            raise ParameterError(
                f"`reflect` would mirror the image and its x{scale} pair about different lines; "
                "use `symmetric`"
            )
        return window.magnified(scale)

    def shared(self) -> "Layer":
        """For a layer that several samples will read, each at full resolution."""
        self.recipe.stage.shared = True
        return Layer(self.picture._replace(may_shrink=False), self.recipe)


class SamplePlan(NamedTuple):
    key: str
    layers: tuple[Layer, ...]  # the image first
    provenance: Provenance
    class_id: int | None = None
    absent: bool = False
    magnification: int = 1  # of `trace`, after predictions finer than their tiles

    @classmethod
    def load(cls, given: PlanInput, number: int) -> "SamplePlan":
        image = given.pictures[0]
        height, width = (n // image.scale for n in image.upright_size)
        layers = tuple(Layer.load(picture, number, (height, width)) for picture in given.pictures)
        return cls(
            given.key, layers, given.provenance or Provenance.of_source((height, width)), absent=given.absent
        )

    @property
    def shape(self) -> Shape:
        return self.layers[0].recipe.shape

    def after(self, operation: Operation, frame: Frame | None = None) -> "SamplePlan":
        """With a `frame`, the operation is the move that cuts a tile from it."""
        provenance, size = self.provenance, self.shape[:2]
        if isinstance(operation, Move):
            windows = operation.windows
            check_size(windows[0].length, windows[1].length)
            if frame:
                provenance = provenance.cut(Cut(frame, windows))
            else:
                provenance = provenance.moved(Placement.windowed(size, windows, operation.transposed))
        elif isinstance(operation, Resample):
            check_size(*operation.size)
            provenance = provenance.moved(Placement.resized(size, operation.size))
        layers = tuple([layer.after(operation) for layer in self.layers])
        return SamplePlan(self.key, layers, provenance, self.class_id, self.absent, self.magnification)
