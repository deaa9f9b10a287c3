"""Steps applied to arrays in memory."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl.arrays import pixel_array
from cropctl.core.models import Model, Whole, validated
from cropctl.core.types import Array, Role
from cropctl.errors import ParameterError
from cropctl.images.info import PictureInfo
from cropctl.images.npy import looks_channels_first
from cropctl.plan import Planner
from cropctl.plan.calling import batch_size_of, called_together, in_batches
from cropctl.plan.judging import Judge
from cropctl.plan.render import Renderer
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.sample import Sample, meta_of
from cropctl.steps import Steps
from cropctl.steps.base import first_stored_join

if TYPE_CHECKING:
    from cropctl.array_boxes import GivenBoxes


class _Arguments(Model):
    steps: Steps
    seed: Whole


class Pipeline:
    """A list of steps, written as in a pipeline file. It can be pickled, and shared by threads.

    >>> pipeline = Pipeline([{"flip": {"axis": "horizontal"}}, {"tile": {"size": [1, 2]}}])
    >>> [tile.tolist() for tile in pipeline.apply(np.arange(4).reshape(1, 4))]
    [[[3, 2]], [[1, 0]]]
    """

    def __init__(self, steps: Iterable[Mapping[str, Any] | str], *, seed: int = 0) -> None:
        is_list = isinstance(steps, Iterable) and not isinstance(steps, Mapping | str)
        given = {"steps": list(steps) if is_list else steps, "seed": seed}
        self._arguments = validated(lambda: _Arguments.model_validate(given), lambda _: "", ParameterError)
        parsed = self._arguments.steps
        if (position := first_stored_join(parsed)) is not None:
            raise ParameterError(f"steps[{position}].{parsed[position].tag}: needs an earlier tiling step")
        if any(step.join and step.join.predictions for step in parsed):
            raise ParameterError("`predictions` are files, so they need `run`", "for arrays, call `untile`")
        if any(step.join and step.join.detections for step in parsed):
            raise ParameterError(
                "`detections` are files, so they need `run`", "for arrays, call `merge_detections`"
            )
        for position, step in enumerate(parsed):
            is_about_order = step.uses_whole_image or (step.join and any(s.drops for s in parsed[:position]))
            if is_about_order and (problem := step.problem_after(parsed[:position])):
                raise ParameterError(f"steps[{position}].{step.tag}: {problem}")
        self._planner = Planner(parsed, self._arguments.seed)

    def apply(self, image: ArrayLike, *, key: str = "") -> list[Array]:
        """The samples that an HW or HWC image gives, as new arrays. `key` seeds `random_crop`.

        An HW image gives HW samples, unless a step adds channels.
        """
        if any(step.makes_pair for step in self._arguments.steps):
            raise ParameterError("`apply` returns images alone", "for `make_pair`, call the pipeline itself")
        return [sample.image for sample in self._samples({"image": _checked(image, "an image")}, None, key)]

    def __call__(
        self,
        image: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        pair: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        key: str = "",
    ) -> list[Sample]:
        """The samples that an HW or HWC image gives, each with its part of the mask, the pair and the boxes.

        `boxes` are rows of `x0, y0, x1, y1` in pixels. A sample keeps those that it shows 30% of, cut to it.
        `key` starts the samples' keys, and seeds `random_crop`, so vary it by image and by epoch.

        >>> pipeline = Pipeline([{"flip": {"axis": "horizontal"}}])
        >>> (sample,) = pipeline(np.zeros((1, 3)), mask=[[1, 0, 0]], boxes=[[0, 0, 1, 1]])
        >>> sample.mask.tolist(), sample.boxes.tolist()
        ([[0, 0, 1]], [[2.0, 0.0, 3.0, 1.0]])
        """
        given: dict[Role, ArrayLike | None] = {"image": image, "mask": mask, "pair": pair}
        arrays = {role: _checked(own, f"the {role}") for role, own in given.items() if own is not None}
        if looks_channels_first(shape := arrays["image"].shape):
            warnings.warn(
                f"an image of shape {shape} looks channels-first, but is read as {shape[0]} rows of "
                f"{shape[2]} channels; pass np.moveaxis(image, 0, -1)",
                stacklevel=2,
            )
        if boxes is None:
            return self._samples(arrays, None, key)
        from cropctl.array_boxes import GivenBoxes

        for position, step in enumerate(self._arguments.steps):
            if problem := step.cannot_carry(pairs=False, labels=True):
                raise ParameterError(f"steps[{position}].{step.tag}: {problem}")
        return self._samples(arrays, GivenBoxes(boxes), key)

    def _samples(self, arrays: Mapping[Role, Array], boxes: "GivenBoxes | None", key: str) -> list[Sample]:
        native = {
            role: np.atleast_3d(own).astype(own.dtype.newbyteorder("="), copy=False)
            for role, own in arrays.items()
        }
        pictures = tuple(_picture(role, own, native["image"].shape[:2]) for role, own in native.items())
        makes_chips = any(step.box_source == "labels" for step in self._arguments.steps)
        plan = self._planner.plan([PlanInput(pictures)], key, boxes.chips if boxes and makes_chips else None)
        if boxes and not makes_chips:
            boxes.set_samples(plan.samples)
        renderer = Renderer(lambda stage: native[stage.role], key)
        judge, samples = Judge(renderer), []
        worthwhile = [own for own in plan.samples if not (own.dropped or judge.fails_before_calls(own))]
        for batch in in_batches(
            worthwhile, batch_size_of(worthwhile[0].layers[0].recipe) if worthwhile else 1
        ):
            with called_together((renderer, own.layers[0].recipe) for own in batch):
                kept = (own for own in batch if not judge.failed_test(own))
                samples += [_rendered(own, renderer, arrays, boxes) for own in kept]
        return samples

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._arguments.settings(),)

    def __repr__(self) -> str:
        return f"Pipeline({self._arguments.settings()['steps']}, seed={self._arguments.seed})"


def _checked(given: ArrayLike, name: str) -> Array:
    pixels = pixel_array(given)
    if pixels.ndim not in (2, 3) or pixels.size == 0:
        raise ParameterError(f"{name} must be HW or HWC, and not empty", f"this one has shape {pixels.shape}")
    return pixels


def _picture(role: Role, pixels: Array, size: Sequence[int]) -> PictureInfo:
    """Describes an array that goes with an image of `size`."""
    height, width, channels = pixels.shape
    scale = max(height // size[0], 1) if role == "pair" else 1
    if (height, width) != (size[0] * scale, size[1] * scale):
        raise ParameterError(
            f"the {role} is {width}x{height} but the image is {size[1]}x{size[0]}",
            f"give it the same size{' or a whole multiple' * (role == 'pair')}, with its channels last",
        )
    fill = (0,) if role == "mask" else None
    return PictureInfo(
        (height, width, channels), pixels.dtype, role=role, scale=scale, is_mask=bool(fill), fill=fill
    )


def _rendered(
    plan: SamplePlan, renderer: Renderer, given: Mapping[Role, Array], boxes: "GivenBoxes | None"
) -> Sample:
    """Each picture gets the byte order and the number of axes that it came with."""
    made = {}
    for picture, recipe, _ in plan.layers:
        pixels, like = renderer.render_new(recipe), given.get(picture.role, given["image"])
        if pixels.dtype == like.dtype.newbyteorder("="):
            pixels = pixels.astype(like.dtype, copy=False)
        made[picture.role] = pixels[..., 0] if like.ndim == 2 and pixels.shape[2] == 1 else pixels
    meta = meta_of({"source": renderer.key_prefix, **plan.provenance.to_record()})
    sample = Sample(
        renderer.key_prefix + plan.key, made["image"], made.get("mask"), made.get("pair"), meta=meta
    )
    if boxes:
        sample.boxes, sample.box_ids = boxes.placed_in(plan)
    return sample


def _rebuild(settings: dict[str, Any]) -> Pipeline:
    return Pipeline(**settings)
