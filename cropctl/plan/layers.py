"""A layer is one picture of a sample on its way through the steps. Each operation gives a new layer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cropctl.core.dtypes import black_and_white, holds, opaque, round_to
from cropctl.core.limits import check_size
from cropctl.core.types import DType, Role, Shape, Size
from cropctl.errors import ParameterError
from cropctl.geometry.placement import Placement
from cropctl.geometry.view import View
from cropctl.geometry.window import Window
from cropctl.images.info import PictureInfo
from cropctl.plan import recipes
from cropctl.plan.render import Loaded, Recipe
from cropctl.plan.stages import Resampled, Stretched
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
    Resample,
    ValueOperation,
    Widen,
)

if TYPE_CHECKING:
    from cropctl.plan.samples import SamplePlan

ViewOf = Callable[[Shape], View]  # `View.of`, or a cache of it


class AppliedStretch(NamedTuple):
    """A `stretch` that a picture has been through. It lets the parts of one image share their percentiles."""

    stage: Stretched
    role: Role
    scale: int
    key: str  # of the sample, at that step


class Changes(NamedTuple):
    """What the steps have done to a picture's channels and values."""

    kept_channels: tuple[int, ...] | None = ()  # the file's, in their order now; () for all, None once mixed
    is_predicted: bool = False  # a user's function has made the values
    keeps_colors: bool = True  # the channels still have the colours that the file gave them
    keeps_units: bool = True  # a band's scale and offset still apply
    keeps_profile: bool = True  # the ICC profile still applies
    stretches: tuple[AppliedStretch, ...] = ()
    opaque: float | None = None  # the alpha where nothing shows through, if a step has changed that


UNCHANGED = Changes()


class Layer(NamedTuple):
    """One picture of a sample: what it was before the steps, how to compute it now, and what has changed."""

    info: PictureInfo
    recipe: Recipe
    changes: Changes = UNCHANGED

    @classmethod
    def load(cls, info: PictureInfo, number: int, size: Size, view_of: ViewOf = View.of) -> "Layer":
        """Starts a layer: sets the picture upright, and fits it to a sample of `size`.

        `number` is the sample's position among the plan's inputs.
        """
        check_size(*info.shape[:-1])
        stage = Loaded(info.shape, info.dtype, number, info.role, info.windowed)
        recipe = Recipe(stage, view_of(stage.shape), stage.dtype, info.nodata, info.weighting_alpha)
        if info.orientation != 1 or info.scale != 1:
            upright = turn(info.shape, info.orientation)
            windows = dict(enumerate(upright.windows))
            if not info.enlarged_to:  # a pair may be a few pixels too large
                for axis, side in enumerate(size):
                    windows[axis] = windows[axis]._replace(length=side * info.scale)
            recipe = recipes.moved(recipe, windows, transposed=upright.transposed)
        if info.enlarged_to:
            recipe = recipes.enlarged(recipe, info.enlarged_to, info.enlarging)
        return cls(info, recipe)

    @classmethod
    def load_validity(cls, image: PictureInfo, number: int, size: Size) -> "Layer":
        """Starts the layer of an image's internal mask, which follows the steps as any mask does."""
        height, width, _ = image.shape
        info = PictureInfo(
            shape=(height, width, 1),
            dtype=np.dtype(np.uint8),
            orientation=image.orientation,
            is_mask=True,
            fill=(0,),
            windowed=image.windowed,
        )
        recipe = cls.load(info, number, size).recipe
        assert isinstance(recipe.stage, Loaded)
        return cls(info, recipe._replace(stage=replace(recipe.stage, is_validity=True)))

    def after(self, operation: Operation, sample: "SamplePlan") -> "Layer":
        """Returns the layer after an operation. `sample` is the layer's sample before that operation."""
        if self.info.is_mask and isinstance(operation, ValueOperation):
            return self  # a mask takes only the geometry
        match operation:
            case Move():
                return self._moved(operation)
            case Resample():
                return self._resized(operation, sample)
            case PickChannels(window):
                return self._with_channels_cropped(window)
            case PickBands(bands):
                return self._with_bands(bands)
            case AssumeNodata(value):
                return self._with_nodata_assumed(value)
            case PercentileStretch():
                return self._stretched(operation, sample)
            case Widen(dtype):
                return self._widened(np.dtype(dtype))
            case LayOnWhite():
                return self._laid_on_white()
            case PixelFunction():
                return self._without_false_alpha(operation)._computed(operation)
        raise TypeError(f"{operation!r} is not an operation; see cropctl/steps/operations.py")

    def called(self, function: BatchFunction, sample: "SamplePlan") -> "Layer":
        """Returns the layer after a user's function. Nothing that was known of the values holds any more."""
        info = self.info._replace(is_mask=False, declares_alpha=False, fill=None)
        changes = self.changes._replace(kept_channels=None, is_predicted=True, keeps_profile=False)
        pair = sample.pair.recipe if sample.pair else None
        return Layer(info, recipes.called(self.recipe, pair, function, sample.key), changes)

    def shared(self) -> "Layer":
        """Marks a layer that several samples will read, so that it is computed once, at full size."""
        stage = self.recipe.stage
        # Most of a slide is glass, which would then be decoded too. Its levels make any window cheap.
        is_slide = self.info.windowed and self.info.levels
        stage.shared = not is_slide
        if call := stage.nearest_call:
            call.shared = True
        return self._replace(info=self.info._replace(may_shrink=False))

    @property
    def ends_in_alpha(self) -> bool:
        """True if the layer is gray or RGB, followed by alpha."""
        channels = self.recipe.shape[-1]
        return channels in (2, 4) and self.recipe.alpha_channel == channels - 1

    def alpha_as_mask(self) -> "Layer":
        """Returns the last channel alone, to follow the steps as any mask does."""
        last_channel = self.recipe.shape[-1] - 1
        view = self.recipe.view.pick_channels(np.array([last_channel]))
        recipe = self.recipe._replace(view=view, nodata=None, alpha_channel=None)
        info = self.info._replace(is_mask=True, fill=(0,), levels=())
        return Layer(info, recipe, self.changes)

    # --- Operations on geometry ---

    def _moved(self, move: Move) -> "Layer":
        info, recipe, changes = self
        fill = info.fill
        if move.fill and not info.is_mask:
            fill = move.fill
            recipes.fill_for(recipe, fill)  # a bad fill is refused even by an image that needs no padding

        windows = dict(enumerate(move.windows))
        if info.scale != 1:
            *depth, height, width, _ = recipe.shape
            sides = (*depth, width, height) if move.transposed else (*depth, height, width)
            for axis, side in enumerate(sides):
                windows[axis] = _magnified(windows[axis], side, info.scale)
        return Layer(info, recipes.moved(recipe, windows, fill, move.transposed), changes)

    def _resized(self, resample: Resample, sample: "SamplePlan") -> "Layer":
        info, recipe, changes = self
        if info.is_painted and resample.size != recipe.shape[:-1]:
            return self._repainted(resample.size, sample)

        size = resample.size
        if info.scale != 1:
            size = tuple(side * info.scale for side in size)
        resized = None  # a reduced copy of the picture is cheaper to start from, where there is one
        if info.may_shrink:
            resized = recipes.resized_from_shrunken(recipe, size, resample.filter)
        if not resized and resample.from_levels:
            resized = recipes.resized_from_level(recipe, size, resample.filter, info.levels)
        if not resized:
            resized = recipes.resized(recipe, size, "nearest" if info.is_mask else resample.filter)

        if info.has_validity and info.role == "image" and sample.validity:
            is_filtered = resized.stage is not recipe.stage and isinstance(resized.stage, Resampled)
            if is_filtered:
                resized = recipes.weighted(resized, sample.validity.recipe)
        return Layer(info, resized, changes)

    def _repainted(self, size: Size, sample: "SamplePlan") -> "Layer":
        """Resizes a mask that is made from outlines, by painting them anew."""
        info, recipe, changes = self
        outlines = Loaded(info.shape, info.dtype, 0, info.role, info.windowed)
        placement = sample.provenance.placement.then(Placement.resized(recipe.shape[:-1], size))
        return Layer(info, recipes.repainted(recipe, size, outlines, placement), changes)

    # --- Operations on channels ---

    def _with_channels_cropped(self, window: Window) -> "Layer":
        channels = self.recipe.shape[-1]
        if window.overhangs(channels):
            raise ParameterError(f"the {self.info.role} has only {channels} channels", "crop fewer")
        kept = range(window.start, window.start + window.length)
        return self._with_channels(kept, recipes.moved(self.recipe, {self.recipe.view.channel_axis: window}))

    def _with_bands(self, bands: tuple[int, ...]) -> "Layer":
        channels = self.recipe.shape[-1]
        if max(bands) >= channels:
            raise ParameterError(
                f"the {self.info.role} has no band {max(bands)}", f"count its {channels} from 0"
            )
        view = self.recipe.view.pick_channels(np.array(bands))
        layer = self._with_channels(bands, self.recipe._replace(view=view))
        return layer._replace(changes=layer.changes._replace(keeps_colors=False))

    def _with_channels(self, kept: Sequence[int], recipe: Recipe) -> "Layer":
        """Returns the layer with a `recipe` that shows only the `kept` ones of its channels."""
        old_alpha = self.recipe.alpha_channel
        new_alpha = None
        if old_alpha is not None and old_alpha in kept and len(kept) > 1:
            new_alpha = kept.index(old_alpha)

        changes = self.changes
        colors = list(kept[:3])
        if colors != list(range(len(colors))):
            changes = changes._replace(keeps_profile=False)
        kept_earlier = changes.kept_channels
        if kept_earlier:
            changes = changes._replace(kept_channels=tuple(kept_earlier[channel] for channel in kept))
        elif kept_earlier is not None:  # the layer still had all the file's channels
            changes = changes._replace(kept_channels=tuple(kept))
        info = self.info
        if info.fill and len(info.fill) > 1:
            info = info._replace(fill=tuple(info.fill[channel] for channel in kept))
        return Layer(info, recipe._replace(alpha_channel=new_alpha), changes)

    def _without_false_alpha(self, function: PixelFunction) -> "Layer":
        """Drops a last channel that the function would take for alpha, if the file says that it is none."""
        channels = self.recipe.shape[-1]
        if self.info.declares_alpha and function.reads_alpha(channels) and not self.ends_in_alpha:
            return self._with_channels_cropped(Window(0, channels - 1))
        return self

    # --- Operations on values ---

    def _with_nodata_assumed(self, value: float) -> "Layer":
        if self.recipe.nodata is None and holds(self.recipe.dtype, value):
            return self._replace(recipe=self.recipe._replace(nodata=value))
        return self

    def _stretched(self, stretch: PercentileStretch, sample: "SamplePlan") -> "Layer":
        info = self.info
        recipe = recipes.stretched(sample.valid_pixels_of(self), stretch, info.can_mark_nodata)
        assert isinstance(recipe.stage, Stretched)
        applied = AppliedStretch(recipe.stage, info.role, info.scale, sample.key)
        changes = self.changes._replace(
            keeps_units=False,
            keeps_profile=False,
            opaque=opaque(recipe.dtype),
            stretches=(*self.changes.stretches, applied),
        )
        if info.fill:
            black, _ = black_and_white(recipe.dtype)
            info = info._replace(fill=(recipe.dtype.type(black).item(),))
        return Layer(info, recipe, changes)

    def _widened(self, dtype: DType) -> "Layer":
        check_widening(self.recipe.dtype, dtype)
        return Layer(self.info, recipes.widened(self.recipe, dtype), self.changes)

    def _laid_on_white(self) -> "Layer":
        if not self.ends_in_alpha:
            return self
        return self._computed(OnWhite(self._opaque_alpha, self.recipe.nodata))

    def _computed(self, function: PixelFunction) -> "Layer":
        channels = self.recipe.shape[-1]
        recipe = recipes.computed(self.recipe, function, self.info.can_mark_nodata)
        changes = self.changes._replace(
            kept_channels=self.changes.kept_channels if function.keeps_channels(channels) else None,
            keeps_units=self.changes.keeps_units and function.keeps_units(),
            keeps_profile=self.changes.keeps_profile and function.keeps_profile(),
        )
        if recipe.alpha_channel is not None:  # one opaque pixel shows what the function does to alpha
            white = round_to(np.full((1, 1, channels), self._opaque_alpha), self.recipe.dtype)
            changes = changes._replace(opaque=function.apply(white)[0, 0, recipe.alpha_channel].item())
        info = self.info
        if info.fill:  # a volume's lowest value
            lowest = np.full((1, 1, channels), info.fill, self.recipe.dtype)
            info = info._replace(fill=tuple(function.apply(lowest).ravel().tolist()))
        return Layer(info, recipe, changes)

    @property
    def _opaque_alpha(self) -> float:
        """The value of alpha where nothing shows through."""
        return self.changes.opaque or opaque(self.info.dtype)


def _magnified(window: Window, side: int, scale: int) -> Window:
    """Returns a window of the image as one of its pair, whose axis has `side` pixels at `scale`."""
    if window.mode == "reflect" and window.overhangs(side // scale):
        raise ParameterError(
            f"`reflect` would mirror the image and its x{scale} pair about different lines",
            "use `symmetric`",
        )
    return window.magnified(scale)
