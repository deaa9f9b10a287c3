"""Samples as a plan describes them, before any pixel is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cropctl.core.dtypes import holds, opaque, round_to
from cropctl.core.limits import check_size
from cropctl.core.types import PixelSize, Role, Shape, Size
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Cut, Frame, Provenance
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.images.info import PictureInfo
from cropctl.plan import recipes
from cropctl.plan.calling import called
from cropctl.plan.painted import repainted
from cropctl.plan.render import Loaded, Recipe
from cropctl.plan.stages import Resampled
from cropctl.plan.stretching import Stretched, stretched
from cropctl.plan.valid_pixels import ValidPixels
from cropctl.steps.converts import OnWhite
from cropctl.steps.crops import check_widening
from cropctl.steps.moves import turn
from cropctl.steps.operations import (
    AssumeNodata,
    BatchFunction,
    LayOnWhite,
    Move,
    Operation,
    PercentileStretch,
    PickBands,
    PickChannels,
    PixelFunction,
    PixelTest,
    ReduceToPair,
    Resample,
    ValueOperation,
    Widen,
)

ViewOf = Callable[[Shape], View]


class AppliedStretch(NamedTuple):
    """A `stretch` that a picture has been through. The parts of one whole find each other's by it."""

    stage: Stretched
    role: Role
    scale: int
    key: str  # of the sample, at that step


class Changes(NamedTuple):
    """What the steps have done to a picture's channels and values."""

    kept_channels: tuple[int, ...] | None = ()  # the file's, in their order now; () for all, None once mixed
    is_predicted: bool = False  # a user's function has made its values
    keeps_colors: bool = True
    keeps_units: bool = True
    keeps_profile: bool = True
    stretches: tuple[AppliedStretch, ...] = ()
    opaque: float | None = None  # its alpha where nothing shows through, if a step has changed that


UNCHANGED = Changes()


class PlanInput(NamedTuple):
    """A sample as it enters the steps. A stored tile brings its key and its provenance.

    The image's `pixel_size` is that of the source which the provenance refers to.
    """

    pictures: tuple[PictureInfo, ...]
    key: str = ""
    provenance: Provenance | None = None
    absent: bool = False  # a tile that has no pixels: it was thinned, or has no prediction
    dropped: str = ""  # why, if it is not to enter the steps at all


class Layer(NamedTuple):
    """One picture on its way through the steps."""

    picture: PictureInfo
    recipe: Recipe
    changes: Changes = UNCHANGED

    @classmethod
    def load(cls, picture: PictureInfo, number: int, size: Size, view_of: ViewOf = View.of) -> "Layer":
        """Starts a layer: sets the picture upright, and trims a pair that is a few pixels too large."""
        check_size(*picture.shape[:2])
        stage = Loaded(picture.shape, picture.dtype, number, picture.role, picture.windowed)
        recipe = Recipe(stage, view_of(stage.shape), stage.dtype, picture.nodata, picture.weighting_alpha)
        if picture.orientation != 1 or picture.scale != 1:
            upright = turn(picture.shape, picture.orientation)
            windows = dict(enumerate(upright.windows))
            if not picture.enlarged_to:
                windows = {a: windows[a]._replace(length=size[a] * picture.scale) for a in (0, 1)}
            recipe = recipes.moved(recipe, windows, transposed=upright.transposed)
        if picture.enlarged_to:
            recipe = recipes.enlarged(recipe, picture.enlarged_to, picture.enlarging)
        return cls(picture, recipe)

    @classmethod
    def validity_of(cls, image: PictureInfo, number: int, size: Size) -> "Layer":
        """Starts the layer of an image's internal mask, which follows the steps as any mask does."""
        shape = (*image.shape[:2], 1)
        picture = PictureInfo(shape, np.dtype(np.uint8), image.orientation, is_mask=True, fill=(0,))
        picture, recipe, _ = cls.load(picture._replace(windowed=image.windowed), number, size)
        assert isinstance(recipe.stage, Loaded)
        return cls(picture, recipe._replace(stage=replace(recipe.stage, is_validity=True)))

    def after(self, operation: Operation, sample: "SamplePlan") -> "Layer":
        """`sample` is the one that the layer is of, before the operation."""
        picture, recipe, changes = self
        match operation:
            case Move(windows, fill, transposed):
                if fill and not picture.is_mask:  # refused even by an image that needs no padding
                    recipes.fill_for(recipe, fill)
                moves = {a: self._magnified(windows[a], recipe.shape[a ^ transposed]) for a in (0, 1)}
                recipe = recipes.moved(recipe, moves, picture.fill if picture.is_mask else fill, transposed)
            case Resample(size) if picture.is_painted and size != recipe.shape[:2]:
                outlines = Loaded(picture.shape, picture.dtype, 0, picture.role, picture.windowed)
                placement = sample.provenance.placement.then(Placement.resized(recipe.shape[:2], size))
                recipe = repainted(outlines, placement, recipes.resized(recipe, size, "nearest"))
            case Resample((height, width), filter, from_levels):
                size = height * picture.scale, width * picture.scale
                reduced = (picture.may_shrink and recipes.resized_from_shrunken(recipe, size, filter)) or (
                    from_levels and recipes.resized_from_level(recipe, size, filter, picture.levels)
                )
                recipe = reduced or recipes.resized(recipe, size, "nearest" if picture.is_mask else filter)
                is_filtered = recipe.stage is not self.recipe.stage and isinstance(recipe.stage, Resampled)
                if is_filtered and picture.has_validity and picture.role == "image" and sample.validity:
                    recipe = recipes.weighted(recipe, sample.validity.recipe)
            case _ if picture.is_mask and isinstance(operation, ValueOperation):
                pass  # a mask takes only the geometry
            case PickChannels(window):
                if window.overhangs(recipe.shape[2]):
                    raise ParameterError(
                        f"the {picture.role} has only {recipe.shape[2]} channels", "crop fewer"
                    )
                kept = range(window.start, window.start + window.length)
                return self._with_channels(kept, recipes.moved(recipe, {2: window}))
            case PickBands(bands):
                if max(bands) >= recipe.shape[2]:
                    raise ParameterError(
                        f"the {picture.role} has no band {max(bands)}", f"count its {recipe.shape[2]} from 0"
                    )
                picked = recipe._replace(view=recipe.view.pick_channels(np.array(bands)))
                return Layer(picture, recipe, changes._replace(keeps_colors=False))._with_channels(
                    bands, picked
                )
            case AssumeNodata(value):
                if recipe.nodata is None and holds(recipe.dtype, value):
                    recipe = recipe._replace(nodata=value)
            case PercentileStretch():
                recipe = stretched(sample.valid_pixels_of(self), operation, picture.can_mark_nodata)
                changes = changes._replace(
                    keeps_units=False, keeps_profile=False, opaque=opaque(recipe.dtype)
                )
                assert isinstance(recipe.stage, Stretched)
                applied = AppliedStretch(recipe.stage, picture.role, picture.scale, sample.key)
                changes = changes._replace(stretches=(*changes.stretches, applied))
            case Widen(dtype):
                check_widening(recipe.dtype, np.dtype(dtype))
                recipe = recipes.widened(recipe, np.dtype(dtype))
            case LayOnWhite():
                if self.ends_in_alpha:
                    return self._computed(OnWhite(self._opaque, recipe.nodata))
            case PixelFunction():
                channels = recipe.shape[2]
                if picture.declares_alpha and operation.reads_alpha(channels) and not self.ends_in_alpha:
                    return self.after(PickChannels(Window(0, channels - 1)), sample)._computed(operation)
                return self._computed(operation)
            case _:
                raise TypeError(f"{operation!r} is not an operation; see cropctl/steps/operations.py")
        return Layer(picture, recipe, changes)

    @property
    def ends_in_alpha(self) -> bool:
        """Whether it is gray or RGB, with alpha after that."""
        channels = self.recipe.shape[2]
        return channels in (2, 4) and self.recipe.alpha_channel == channels - 1

    def alpha_as_mask(self) -> "Layer":
        """The last channel alone, to follow the steps as any mask does."""
        view = self.recipe.view.pick_channels(np.array([self.recipe.shape[2] - 1]))
        picture = self.picture._replace(is_mask=True, fill=(0,), levels=())
        return Layer(picture, self.recipe._replace(view=view, nodata=None, alpha_channel=None), self.changes)

    @property
    def _opaque(self) -> float:
        return self.changes.opaque or opaque(self.picture.dtype)

    def _computed(self, function: PixelFunction) -> "Layer":
        channels = self.recipe.shape[2]
        recipe = recipes.computed(self.recipe, function, self.picture.can_mark_nodata)
        changes = self.changes._replace(
            kept_channels=self.changes.kept_channels if function.keeps_channels(channels) else None,
            keeps_units=self.changes.keeps_units and function.keeps_units(),
            keeps_profile=self.changes.keeps_profile and function.keeps_profile(),
        )
        if recipe.alpha_channel is not None:
            white = round_to(np.full((1, 1, channels), self._opaque), self.recipe.dtype)
            changes = changes._replace(opaque=function.apply(white)[0, 0, recipe.alpha_channel].item())
        return Layer(self.picture, recipe, changes)

    def called(self, function: BatchFunction, key: str) -> "Layer":
        """Nothing that was known of the values holds after a user's function."""
        picture = self.picture._replace(is_mask=False, declares_alpha=False)
        changes = self.changes._replace(kept_channels=None, is_predicted=True, keeps_profile=False)
        return Layer(picture, called(self.recipe, function, key), changes)

    def _with_channels(self, kept: Sequence[int], picked: Recipe) -> "Layer":
        """Notes which of the layer's channels `picked` has."""
        changes, alpha = self.changes, self.recipe.alpha_channel
        alpha = kept.index(alpha) if alpha is not None and alpha in kept and len(kept) > 1 else None
        if list(kept[:3]) != list(range(len(kept[:3]))):
            changes = changes._replace(keeps_profile=False)
        if (earlier := changes.kept_channels) is not None:
            changes = changes._replace(kept_channels=tuple(earlier[n] if earlier else n for n in kept))
        return Layer(self.picture, picked._replace(alpha_channel=alpha), changes)

    def _magnified(self, window: Window, n: int) -> Window:
        scale = self.picture.scale
        if scale == 1:
            return window
        if window.mode == "reflect" and window.overhangs(n // scale):
            raise ParameterError(
                f"`reflect` would mirror the image and its x{scale} pair about different lines",
                "use `symmetric`",
            )
        return window.magnified(scale)

    def shared(self) -> "Layer":
        """Marks a layer that several samples will read, so that it is computed once, at full size."""
        # Most of a slide is glass, which would then be decoded too. Its levels make any window cheap.
        self.recipe.stage.shared = not (self.picture.windowed and self.picture.levels)
        if call := self.recipe.stage.nearest_call:
            call.shared = True
        return self._replace(picture=self.picture._replace(may_shrink=False))


@dataclass(frozen=True, eq=False)
class PendingTest:
    """A test of the pixels of a `sample`, as that stood at a `filter` step."""

    test: PixelTest
    sample: "SamplePlan"


class SamplePlan(NamedTuple):
    """One sample: how to compute each of its pictures, and where it lies in its source."""

    key: str
    layers: tuple[Layer, ...]  # the image first
    provenance: Provenance
    class_id: int | None = None
    absent: bool = False
    magnification: int = 1  # how many times finer than their tiles the predictions were
    bucket: str = ""
    dropped: str = ""  # why; it then stays as it was at the step that dropped it
    tests: tuple[PendingTest, ...] = ()
    validity: Layer | None = None  # the image's internal mask, for the steps that count valid pixels
    root: Layer | None = None  # the image before any step, unless the sample is a stored tile or was joined

    @classmethod
    def load(cls, given: PlanInput, number: int, view_of: ViewOf = View.of) -> "SamplePlan":
        image = given.pictures[0]
        height, width = (n // image.scale for n in image.upright_size)
        layers = tuple([Layer.load(picture, number, (height, width), view_of) for picture in given.pictures])
        provenance = given.provenance or Provenance.of_source((height, width))
        return cls(
            given.key,
            layers,
            provenance,
            absent=given.absent,
            dropped=given.dropped,
            validity=Layer.validity_of(image, number, (height, width)) if image.has_validity else None,
            root=None if given.provenance else layers[0],
        )

    @property
    def pixel_size(self) -> PixelSize | None:
        if not (own := self.layers[0].picture.pixel_size):
            return None
        return self.provenance.placement.pixel_size(
            (own[0] / self.magnification, own[1] / self.magnification)
        )

    def valid_pixels_of(self, layer: Layer) -> ValidPixels:
        validity = self.validity.recipe if self.validity and layer.picture.role == "image" else None
        return ValidPixels(layer.recipe, self.provenance.placement.magnified(layer.picture.scale), validity)

    @property
    def shape(self) -> Shape:
        return self.layers[0].recipe.shape

    def after(self, operation: Operation, frame: Frame | None = None) -> "SamplePlan":
        """Returns the sample after an operation. With a `frame`, that is the move which cuts a tile."""
        provenance, size = self.provenance, self.shape[:2]
        if isinstance(operation, ReduceToPair):
            return self._reduced(*operation)
        if isinstance(operation, BatchFunction):
            return self._replace(layers=(self.layers[0].called(operation, self.key), *self.layers[1:]))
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
        layers = tuple([layer.after(operation, self) for layer in self.layers])
        validity = self.validity and self.validity.after(operation, self)
        if isinstance(operation, LayOnWhite) and not validity and self.layers[0].ends_in_alpha:
            validity = self.layers[0].alpha_as_mask()  # so that the white does not pass for data
        return self._replace(layers=layers, provenance=provenance, validity=validity)

    def shared(self) -> "SamplePlan":
        return self._replace(layers=tuple(layer.shared() for layer in self.layers))

    def _reduced(self, scale: int, filter: Filter) -> "SamplePlan":
        whole, (height, width, _) = self.shared(), self.shape
        picture, recipe, changes = whole.layers[0]
        reduced = whole.after(Resample((height // scale, width // scale), filter))
        pair = Layer(picture._replace(role="pair", scale=scale), recipe, changes)
        return reduced._replace(layers=(*reduced.layers, pair))
