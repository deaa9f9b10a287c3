"""Steps applied to arrays in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cropctl.core.dtypes import check_dtype
from cropctl.core.models import Model, Whole, validated
from cropctl.core.types import Array
from cropctl.errors import ParameterError
from cropctl.plan import Planner
from cropctl.plan.judging import Judge
from cropctl.plan.render import Renderer
from cropctl.plan.samples import Picture, PlanInput
from cropctl.steps import Steps
from cropctl.steps.base import first_stored_join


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
        if any(step.makes_pair for step in parsed):
            raise ParameterError("`apply` returns images alone, so `make_pair` needs `run`")
        if any(step.join and step.join.predictions for step in parsed):
            raise ParameterError("`predictions` are files, so they need `run`; for arrays, call `untile`")
        if any(step.join and step.join.detections for step in parsed):
            raise ParameterError(
                "`detections` are files, so they need `run`; for arrays, call `merge_detections`"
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
        pixels = np.asarray(image)
        check_dtype(pixels.dtype)
        if pixels.ndim not in (2, 3) or pixels.size == 0:
            raise ParameterError(
                f"an image must be HW or HWC, and not empty; this one has shape {pixels.shape}"
            )
        native = np.atleast_3d(pixels).astype(pixels.dtype.newbyteorder("="), copy=False)
        height, width, channels = native.shape
        plan = self._planner.plan(
            [PlanInput((Picture("image", (height, width, channels), native.dtype),))], key
        )
        renderer = Renderer(lambda _: native)
        results, judge = [], Judge(renderer)
        for sample in plan.samples:
            if sample.dropped or judge.failed_test(sample):
                continue
            result = renderer.render_new(sample.layers[0].recipe)
            if result.dtype == native.dtype:
                result = result.astype(pixels.dtype, copy=False)
            results.append(result[..., 0] if pixels.ndim == 2 and result.shape[2] == 1 else result)
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._arguments.settings(),)

    def __repr__(self) -> str:
        return f"Pipeline({self._arguments.settings()['steps']}, seed={self._arguments.seed})"


def _rebuild(settings: dict[str, Any]) -> Pipeline:
    return Pipeline(**settings)
