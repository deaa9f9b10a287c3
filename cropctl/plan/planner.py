"""Takes a source through the steps, to a plan: every sample's key, shape, placement and recipe."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import prod

from cropctl.core.caching import cached_attribute
from cropctl.core.limits import check_sample_count
from cropctl.core.system import gc_paused
from cropctl.core.types import Level, Size, shown_size
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Frame
from cropctl.geometry.view import View
from cropctl.plan.joins import joined
from cropctl.plan.render import Loaded
from cropctl.plan.samples import PendingTest, PlanInput, SamplePlan
from cropctl.steps.base import Branch, CropBox, Step, StepInput, axes_of, first_stored_join

CACHED_PLANS = 1024
CACHED_SAMPLES = 50_000

BoxFinder = Callable[[SamplePlan], Sequence[CropBox]]


@dataclass(frozen=True, eq=False)
class Plan:
    """What the steps make of one source."""

    samples: tuple[SamplePlan, ...]  # their keys are suffixes, unless the inputs brought keys
    after_each_step: tuple[tuple[SamplePlan | None, int], ...]  # the first sample that is kept, and how many
    shrink: int = 1  # the factor by which the image is to be reduced as it is decoded
    largest: int = 0  # the pixels in the largest picture of any sample

    @cached_attribute
    def typical(self) -> SamplePlan:
        """The first sample that no step dropped, or else the first of all."""
        for sample in self.samples:
            if not sample.dropped:
                return sample
        return self.samples[0]


def _no_boxes(_: SamplePlan) -> Sequence[CropBox]:
    raise ParameterError("boxes from a file or from labels need a job", "give a list of boxes, or use `run`")


class Planner:
    """Makes plans for one list of steps, and caches the latest ones. Threads may share it."""

    def __init__(self, steps: Sequence[Step], seed: int = 0) -> None:
        self._steps = steps
        self._seed = seed
        self._stored_join = first_stored_join(steps)
        self._axes = axes_of(steps)
        self._makes_pairs = any(step.makes_pair for step in steps)
        self._multiplies = any(step.multiplies for step in steps)
        self._depends_on_sample = any(step.depends_on_sample for step in steps)
        self._cache: OrderedDict[PlanInput, Plan] = OrderedDict()
        self._cached_samples = 0
        self._cache_lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Planner"], tuple[Sequence[Step], int]]:
        return Planner, (self._steps, self._seed)  # the plans would take longer to send than to make

    def plan(self, inputs: Sequence[PlanInput], key: str = "", boxes: BoxFinder | None = None) -> Plan:
        """Plans one image, or the stored tiles of one. Raises a `ParameterError` if a step cannot apply."""
        is_cacheable = not (self._depends_on_sample or inputs[0].provenance)
        if is_cacheable and (plan := self._cache.get(inputs[0])):
            return plan

        if self._multiplies or len(inputs) > 1:
            with gc_paused():  # there may be a great many samples
                plan = self._apply_steps(inputs, key, boxes or _no_boxes)
        else:
            plan = self._apply_steps(inputs, key, boxes or _no_boxes)
        if is_cacheable:
            (plan_input,) = inputs
            self._remember(plan_input, plan)
        return plan

    def _remember(self, plan_input: PlanInput, plan: Plan) -> None:
        """Caches a plan, and forgets the oldest ones past the limits. The newest always stays."""
        # Never waits: a forked child may have inherited the lock, held.
        if not self._cache_lock.acquire(blocking=False):
            return
        try:
            if plan_input not in self._cache:
                self._cache[plan_input] = plan
                self._cached_samples += len(plan.samples)
            while len(self._cache) > 1:
                if len(self._cache) <= CACHED_PLANS and self._cached_samples <= CACHED_SAMPLES:
                    break
                _, oldest = self._cache.popitem(last=False)
                self._cached_samples -= len(oldest.samples)
        finally:
            self._cache_lock.release()

    def _apply_steps(self, inputs: Sequence[PlanInput], key: str, boxes: BoxFinder) -> Plan:
        view_of = cache(View.of) if len(inputs) > 1 else View.of  # tiles of one shape share their view
        samples = []
        for number, plan_input in enumerate(inputs):
            samples.append(SamplePlan.load(plan_input, number, view_of))

        size = samples[0].layers[0].recipe.shape[:-1]
        if self._axes and self._axes != len(size):
            raise _wrong_axes(size)
        after_each_step = []
        shrink = 1
        for position, step in enumerate(self._steps):
            try:
                if join := step.join:
                    samples = joined(samples, join, are_stored=position == self._stored_join)
                else:
                    samples = self._apply_step(step, samples, key, boxes)
            except ParameterError as error:
                raise ParameterError.from_error(error, prefix=f"steps[{position}].{step.tag}: ") from None
            kept = [sample for sample in samples if not sample.dropped]
            after_each_step.append((kept[0] if kept else None, len(kept)))
            if kept and inputs[0].pictures[0].may_shrink:
                shrink = max(shrink, kept[0].layers[0].recipe.stage.shrink_on_load())
        return Plan(tuple(samples), tuple(after_each_step), shrink, _largest_area(samples))

    def _apply_step(
        self, step: Step, samples: list[SamplePlan], key: str, boxes: BoxFinder
    ) -> list[SamplePlan]:
        """Returns the samples that a step makes of these. Those that are dropped already stay as they are."""
        tiling = step.tiling
        results: list[SamplePlan] = []
        for sample in samples:
            if sample.dropped:
                results.append(sample)
                continue
            branches = self._lower(step, sample, key, boxes)
            check_sample_count(len(results) + len(branches))

            if len(branches) > 1:
                sample = sample.shared()
            elif branches and branches[0].tests and not sample.layers[0].recipe.stage.nearest_call:
                # Its pixels are read for the tests, and again to be written. A call's result is held anyway.
                sample = sample.shared()

            frame = None
            if tiling:
                size = sample.shape[:-1]
                frame = Frame(
                    step.tag, sample.key, size, sample.provenance.in_tile, len(branches), tiling.fill
                )
            for branch in branches:
                results.append(_follow_branch(sample, branch, frame))
        return results

    def _lower(self, step: Step, sample: SamplePlan, key: str, boxes: BoxFinder) -> list[Branch]:
        """Tells a step what it may know of a sample, and returns the step's branches."""
        has_pair = False
        for layer in sample.layers:
            if layer.info.role == "pair":
                has_pair = True
        if has_pair and (problem := step.cannot_carry(pairs=True, labels=False)):
            raise ParameterError(problem)

        image = sample.layers[0]
        pixel_size = sample.pixel_size
        levels: Sequence[Level] = ()
        if isinstance(image.recipe.stage, Loaded) and pixel_size == image.info.pixel_size:
            levels = image.info.levels  # the sample's pixels are still the file's
        source_image = sample.root or image
        step_input = StepInput(
            shape=image.recipe.shape,
            key=key + sample.key,
            seed=self._seed,
            boxes=partial(boxes, sample),
            pixel_size=pixel_size,
            source_channels=source_image.recipe.shape[-1],
            levels=levels,
            has_made_pair=has_pair and self._makes_pairs,
        )
        return step.lower(step_input)


def _wrong_axes(size: Size) -> ParameterError:
    """Returns the error for a picture of this size, under steps that have one axis more or less."""
    if len(size) == 2:
        return ParameterError(
            f"it is a flat image of {shown_size(size)}, but the steps are for volumes",
            "give sizes of two numbers, or if it is an .npy volume, add --set input.layout=dhw",
        )
    return ParameterError(
        f"it is a volume of {shown_size(size)}, and the steps are for flat images",
        "give sizes of three numbers, such as 96x96x32",
    )


def _follow_branch(sample: SamplePlan, branch: Branch, frame: Frame | None) -> SamplePlan:
    """Returns the sample that one branch of a step makes. `frame` is given if the step cuts tiles."""
    for operation in branch.operations:
        sample = sample.after(operation, frame)
    if branch.suffix:
        sample = sample._replace(key=sample.key + branch.suffix)
    if branch.class_id is not None:
        sample = sample._replace(class_id=branch.class_id)
    if branch.bucket:
        sample = sample._replace(bucket=branch.bucket)
    if branch.dropped:
        sample = sample._replace(dropped=branch.dropped)
    if branch.tests:
        pending = [PendingTest(test, sample) for test in branch.tests]
        sample = sample._replace(tests=(*sample.tests, *pending))
    return sample


def _largest_area(samples: Sequence[SamplePlan]) -> int:
    """Returns how many pixels the largest picture of any sample has."""
    largest = 0
    for sample in samples:
        for layer in sample.layers:
            largest = max(largest, prod(layer.recipe.shape[:-1]))
    return largest
