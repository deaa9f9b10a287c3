"""Samples as a plan describes them, before any pixel is read."""

from dataclasses import dataclass
from typing import NamedTuple

from cropctl.core.limits import check_size
from cropctl.core.types import PixelSize, Shape
from cropctl.geometry.filters import Filter
from cropctl.geometry.placement import Placement
from cropctl.geometry.provenance import Cut, Frame, Provenance
from cropctl.geometry.view import View
from cropctl.geometry.window import size_of
from cropctl.images.info import PictureInfo
from cropctl.plan.layers import Layer, ViewOf
from cropctl.plan.nodata import ValidPixels
from cropctl.steps.operations import (
    BatchFunction,
    LayOnWhite,
    Move,
    Operation,
    PixelTest,
    ReduceToPair,
    Resample,
)


class PlanInput(NamedTuple):
    """A sample as it enters the steps. A stored tile brings its key and its provenance.

    The image's `pixel_size` is that of the source which the provenance refers to.
    """

    pictures: tuple[PictureInfo, ...]  # the image first
    key: str = ""
    provenance: Provenance | None = None
    absent: bool = False  # a tile that has no pixels: it was thinned, or has no prediction
    dropped: str = ""  # the reason, if the sample is not to enter the steps at all


@dataclass(frozen=True, eq=False)
class PendingTest:
    """A test of pixels that has yet to be run, with the sample as it stood at the `filter` step."""

    test: PixelTest
    sample: "SamplePlan"


class SamplePlan(NamedTuple):
    """One sample: how to compute each of its pictures, and where it lies in its source."""

    key: str
    layers: tuple[Layer, ...]  # the image first
    provenance: Provenance
    class_id: int | None = None
    absent: bool = False  # as in `PlanInput`
    magnification: int = 1  # how many times finer than their tiles the predictions were
    bucket: str = ""
    dropped: str = ""  # the reason; the sample then stays as it was at the step that dropped it
    tests: tuple[PendingTest, ...] = ()
    validity: Layer | None = None  # the image's internal mask, for the steps that count valid pixels
    root: Layer | None = None  # the image before any step, unless the sample is a stored tile or was joined

    @classmethod
    def load(cls, plan_input: PlanInput, number: int, view_of: ViewOf = View.of) -> "SamplePlan":
        """Returns the sample before any step. `number` is its position among the plan's inputs."""
        image = plan_input.pictures[0]
        size = image.upright_size
        if image.scale != 1:
            size = tuple(side // image.scale for side in size)
        layers = []
        for info in plan_input.pictures:
            layers.append(Layer.load(info, number, size, view_of))
        return cls(
            plan_input.key,
            tuple(layers),
            plan_input.provenance or Provenance.of_source(size),
            absent=plan_input.absent,
            dropped=plan_input.dropped,
            validity=Layer.load_validity(image, number, size) if image.has_validity else None,
            root=None if plan_input.provenance else layers[0],
        )

    @property
    def shape(self) -> Shape:
        """The shape of the sample's image."""
        return self.layers[0].recipe.shape

    @property
    def pair(self) -> Layer | None:
        for layer in self.layers:
            if layer.info.role == "pair":
                return layer
        return None

    @property
    def pixel_size(self) -> PixelSize | None:
        """The size of the sample's pixels, on the ground or the slide, if that of the source's is known."""
        source_pixel_size = self.layers[0].info.pixel_size
        if not source_pixel_size:
            return None
        magnified = tuple(length / self.magnification for length in source_pixel_size)
        return self.provenance.placement.pixel_size(magnified)

    def valid_pixels_of(self, layer: Layer) -> ValidPixels:
        """Returns all that tells which pixels of one of the sample's layers hold data."""
        validity = None
        if self.validity and layer.info.role == "image":
            validity = self.validity.recipe
        return ValidPixels(layer.recipe, self.provenance.placement.magnified(layer.info.scale), validity)

    def after(self, operation: Operation, frame: Frame | None = None) -> "SamplePlan":
        """Returns the sample after an operation. With a `frame`, the operation is a move that cuts a tile."""
        image = self.layers[0]
        size = image.recipe.shape[:-1]
        provenance = self.provenance
        match operation:
            case Move(windows, _, transposed):
                check_size(*size_of(windows))
                if frame:
                    provenance = provenance.cut(Cut(frame, windows))
                else:
                    provenance = provenance.moved(Placement.windowed(size, windows, transposed))
            case Resample(new_size):
                check_size(*new_size)
                provenance = provenance.moved(Placement.resized(size, new_size))
            case ReduceToPair(scale, filter):
                return self._reduced_to_pair(scale, filter)
            case BatchFunction():  # its result takes the place of the image alone
                return self._replace(layers=(image.called(operation, self), *self.layers[1:]))

        layers = []
        for layer in self.layers:
            layers.append(layer.after(operation, self))
        validity = None
        if self.validity:
            validity = self.validity.after(operation, self)
        elif isinstance(operation, LayOnWhite) and image.ends_in_alpha:
            validity = image.alpha_as_mask()  # so that the white does not pass for data
        return self._replace(layers=tuple(layers), provenance=provenance, validity=validity)

    def shared(self) -> "SamplePlan":
        """Returns the sample with all its layers marked as read several times. See `Layer.shared`."""
        return self._replace(layers=tuple(layer.shared() for layer in self.layers))

    def _reduced_to_pair(self, scale: int, filter: Filter) -> "SamplePlan":
        """Returns the sample at 1/`scale` of its size, with the full-size image as its pair."""
        full_size = self.shared()
        height, width, _ = self.shape
        reduced = full_size.after(Resample((height // scale, width // scale), filter))
        image = full_size.layers[0]
        pair = image._replace(info=image.info._replace(role="pair", scale=scale))
        return reduced._replace(layers=(*reduced.layers, pair))
