"""`Pipeline`: steps applied to arrays in memory."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl.api.arrays import parse_arguments, pixel_array
from cropctl.api.sample import Sample, meta_of
from cropctl.core.models import Model, Whole
from cropctl.core.types import Array, Role, Size, is_volume, shown_size
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Fill
from cropctl.images.info import PictureInfo
from cropctl.images.npy import looks_channels_first
from cropctl.plan.calls import batch_size_of, called_together, in_batches
from cropctl.plan.nodata import lowest_value
from cropctl.plan.pixel_tests import Judge
from cropctl.plan.planner import Planner
from cropctl.plan.render import Renderer
from cropctl.plan.samples import PlanInput, SamplePlan
from cropctl.steps import Steps
from cropctl.steps.base import CropBox, Step, axes_of, first_stored_join
from cropctl.steps.parameters import DEFAULT_MIN_VISIBLE

if TYPE_CHECKING:
    from cropctl.labels.cutter import SampleWindows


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
        if isinstance(steps, Iterable) and not isinstance(steps, Mapping | str):
            steps = list(steps)
        self._arguments = parse_arguments(_Arguments, steps=steps, seed=seed)
        self._steps = self._arguments.steps
        _check_steps_suit_arrays(self._steps)
        self._planner = Planner(self._steps, self._arguments.seed)
        self._axes = axes_of(self._steps) or 2
        self._makes_pairs = any(step.makes_pair for step in self._steps)
        self._crops_to_boxes = any(step.box_source == "labels" for step in self._steps)

    def apply(self, image: ArrayLike, *, key: str = "") -> list[Array]:
        """The samples that an HW or HWC image gives, as new arrays. `key` seeds `random_crop`.

        An HW image gives HW samples, unless a step adds channels. If a step has three axes, the array is a
        volume: DHW or DHWC.
        """
        if self._makes_pairs:
            raise ParameterError("`apply` returns images alone", "for `make_pair`, call the pipeline itself")
        samples = self._run({"image": _image_array(image, "an image", self._axes)}, None, key)
        return [sample.image for sample in samples]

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
        arrays: dict[Role, Array] = {"image": _image_array(image, "the image", self._axes)}
        if mask is not None:
            arrays["mask"] = _image_array(mask, "the mask", self._axes)
        if pair is not None:
            arrays["pair"] = _image_array(pair, "the pair", self._axes)
        shape = arrays["image"].shape
        if self._axes == 2 and looks_channels_first(shape):
            warnings.warn(
                f"an image of shape {shape} looks channels-first, but is read as {shape[0]} rows of "
                f"{shape[2]} channels; pass np.moveaxis(image, 0, -1)",
                stacklevel=2,
            )
        if boxes is None:
            return self._run(arrays, None, key)

        if self._axes == 3:
            raise ParameterError("`boxes` are for flat images, but the steps are for volumes", "give a mask")
        for position, step in enumerate(self._steps):
            if problem := step.cannot_carry(pairs=False, labels=True):
                raise _error_at_step(position, step, problem)
        return self._run(arrays, _PipelineBoxes(boxes), key)

    def _run(self, arrays: Mapping[Role, Array], boxes: "_PipelineBoxes | None", key: str) -> list[Sample]:
        native_arrays = {}  # each with an axis of channels, and in this machine's byte order
        for role, array in arrays.items():
            pixels = array[..., None] if array.ndim == self._axes else array
            native_arrays[role] = pixels.astype(array.dtype.newbyteorder("="), copy=False)
        renderer = Renderer(lambda stage: native_arrays[stage.role], key)
        judge = Judge(renderer)

        plans = []
        for plan in self._plan(native_arrays, boxes, key):
            if not plan.dropped and not judge.fails_before_calls(plan):
                plans.append(plan)
        if not plans:
            return []

        samples = []
        passed = []
        for batch in in_batches(plans, batch_size_of(plans[0].layers[0].recipe)):
            with called_together((renderer, plan.layers[0].recipe) for plan in batch):
                for plan in batch:
                    if not judge.failed_test(plan):
                        samples.append(_render_sample(plan, renderer, arrays))
                        passed.append(plan)
        if boxes:
            boxes.give_to(samples, passed)
        return samples

    def _plan(
        self, arrays: Mapping[Role, Array], boxes: "_PipelineBoxes | None", key: str
    ) -> Sequence[SamplePlan]:
        image_size = arrays["image"].shape[:-1]
        pictures = []
        for role, pixels in arrays.items():
            scale = _scale_to_image(role, pixels, image_size)
            pictures.append(_picture_of(role, pixels, scale))
        inputs = [PlanInput(tuple(pictures))]

        if boxes and self._crops_to_boxes:
            return self._planner.plan(inputs, key, boxes.crop_boxes).samples
        plans = self._planner.plan(inputs, key).samples
        if boxes:
            boxes.set_samples(plans)
        return plans

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._arguments.settings(),)

    def __repr__(self) -> str:
        return f"Pipeline({self._arguments.settings()['steps']}, seed={self._arguments.seed})"


def _rebuild(settings: dict[str, Any]) -> Pipeline:
    """Unpickles a `Pipeline`."""
    return Pipeline(**settings)


def _check_steps_suit_arrays(steps: Sequence[Step]) -> None:
    """Raises if a step needs the files of a job, or stands where it would give a wrong result."""
    stored_join = first_stored_join(steps)
    if stored_join is not None:
        raise _error_at_step(stored_join, steps[stored_join], "needs an earlier tiling step")
    joins = [step.join for step in steps if step.join]
    if any(join.predictions for join in joins):
        raise ParameterError("`predictions` are files, so they need `run`", "for arrays, call `untile`")
    if any(join.split for join in joins):
        raise ParameterError("`split` chooses among stored tiles, so it needs `run`", "leave it out")
    if any(join.detections for join in joins):
        raise ParameterError(
            "`detections` are files, so they need `run`", "for arrays, call `merge_detections`"
        )

    for position, step in enumerate(steps):
        # Of a job's rules, only these two apply to arrays: no stretch of tiles, and no join after a filter.
        earlier = steps[:position]
        joins_after_filter = step.join and any(other.drops for other in earlier)
        if not (step.uses_whole_image or joins_after_filter):
            continue
        if problem := step.problem_after(earlier):
            raise _error_at_step(position, step, problem)


def _error_at_step(position: int, step: Step, problem: str) -> ParameterError:
    return ParameterError(f"steps[{position}].{step.tag}: {problem}")


def _image_array(image: ArrayLike, name: str, axes: int) -> Array:
    """Returns an image, a mask or a pair as an array. `name` is what an error calls it."""
    pixels = pixel_array(image)
    if pixels.ndim not in (axes, axes + 1) or pixels.size == 0:
        kinds = "HW or HWC" if axes == 2 else "DHW or DHWC"
        raise ParameterError(f"{name} must be {kinds}, and not empty; this one has shape {pixels.shape}")
    return pixels


def _scale_to_image(role: Role, pixels: Array, image_size: Size) -> int:
    """Returns how many times as long the array's sides are as the image's. Only a pair's may be longer."""
    size = pixels.shape[:-1]
    scale = max(size[0] // image_size[0], 1) if role == "pair" else 1
    if size != tuple(side * scale for side in image_size):
        allowed = "the same size or a whole multiple" if role == "pair" else "the same size"
        raise ParameterError(
            f"the {role} is {shown_size(size)} but the image is {shown_size(image_size)}",
            f"give it {allowed}, with its channels last",
        )
    return scale


def _picture_of(role: Role, pixels: Array, scale: int) -> PictureInfo:
    """Describes an array that has its channels last to the planner."""
    is_mask = role == "mask"
    fill: Fill | None = None
    if is_mask:
        fill = (0,)
    elif is_volume(pixels.shape):
        fill = lowest_value(pixels)
    return PictureInfo(pixels.shape, pixels.dtype, role=role, scale=scale, is_mask=is_mask, fill=fill)


def _render_sample(plan: SamplePlan, renderer: Renderer, arrays: Mapping[Role, Array]) -> Sample:
    """Renders a sample. Each picture gets the byte order and the number of axes that it has in `arrays`."""
    rendered = {}
    for picture, recipe, _ in plan.layers:
        pixels = renderer.render_new(recipe)
        original = arrays.get(picture.role, arrays["image"])  # the pair of `make_pair` comes from the image
        if pixels.dtype == original.dtype.newbyteorder("="):
            pixels = pixels.astype(original.dtype, copy=False)
        if original.ndim < pixels.ndim and pixels.shape[-1] == 1:
            pixels = pixels[..., 0]
        rendered[picture.role] = pixels

    return Sample(
        key=renderer.key_prefix + plan.key,
        image=rendered["image"],
        mask=rendered.get("mask"),
        pair=rendered.get("pair"),
        meta=meta_of({"source": renderer.key_prefix, **plan.provenance.to_record()}),
    )


class _PipelineBoxes:
    """The boxes of one image. They go through the steps by the rules that labels follow.

    The code for labels is imported late, so that a pipeline with no boxes starts without it.
    """

    def __init__(self, boxes: ArrayLike) -> None:
        from cropctl.labels import Annotation, Box, Catalog, Category, Object, Placer

        objects = tuple(Object(0, Box(*row)) for row in _parse_box_rows(boxes).tolist())
        catalog = Catalog("coco", (Category("object", 1),))
        self._placer = Placer(Annotation(objects), catalog, DEFAULT_MIN_VISIBLE)
        self._sample_windows: SampleWindows | None = None

    def set_samples(self, plans: Sequence[SamplePlan]) -> None:
        """Notes all the image's samples, which decide how small a piece of a box is kept."""
        from cropctl.labels.cutter import SampleWindows

        self._sample_windows = SampleWindows(plans)

    def give_to(self, samples: Sequence[Sample], plans: Sequence[SamplePlan]) -> None:
        """Gives each sample the boxes that it shows enough of, in its pixels, and their rows in the input."""
        places = [(plan.provenance.placement, plan.shape[:2]) for plan in plans]
        for sample, placed in zip(samples, self._placer.place_all(places, self._sample_windows), strict=True):
            sample.boxes = np.array([obj.box for obj in placed.annotation.objects], np.float32).reshape(-1, 4)
            sample.box_ids = np.array(placed.kept, np.int64)

    def crop_boxes(self, plan: SamplePlan) -> Sequence[CropBox]:
        """Returns the boxes that `box_crop` cuts from a sample under `boxes: labels`."""
        placed = self._placer.place(plan.provenance.placement, plan.shape[:2])
        boxes = [obj.box for obj in placed.annotation.objects]
        return [CropBox((box.y0, box.x0, box.y1, box.x1)) for box in boxes]


def _parse_box_rows(boxes: ArrayLike) -> Array:
    """Returns the boxes as an (N, 4) array of `x0, y0, x1, y1`."""
    expectation = "`boxes` must be N rows of four numbers: x0, y0, x1, y1 in pixels"
    try:
        rows = np.asarray(boxes).astype(np.float64)
    except (TypeError, ValueError):
        raise ParameterError(expectation) from None
    if rows.size == 0:
        rows = rows.reshape(-1, 4)
    if rows.shape[1:] != (4,) or not np.isfinite(rows).all():
        raise ParameterError(expectation)

    is_backwards = (rows[:, 2:] < rows[:, :2]).any(axis=1)
    if is_backwards.any():
        raise ParameterError(
            f"box {is_backwards.argmax()} ends before it starts",
            "give x0, y0, x1, y1, and not a width and a height",
        )
    return rows
