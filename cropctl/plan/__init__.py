"""Steps and a shape give a plan: every sample's key, shape, placement and recipe. No pixel is read.

`cropctl.plan.render` carries a plan out.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from cropctl.core.limits import check_sample_count
from cropctl.core.system import gc_paused
from cropctl.core.types import Level
from cropctl.errors import ParameterError
from cropctl.geometry.provenance import Frame
from cropctl.geometry.view import View
from cropctl.plan.joining import joined
from cropctl.plan.render import Loaded
from cropctl.plan.samples import PendingTest, PlanInput, SamplePlan
from cropctl.steps.base import Branch, CropBox, Step, StepInput, first_stored_join

CACHED_PLANS = 1024
CACHED_SAMPLES = 50_000

BoxFinder = Callable[[SamplePlan], Sequence[CropBox]]


class Plan(NamedTuple):
    """What the steps make of one source."""

    samples: tuple[SamplePlan, ...]  # their keys are suffixes, unless the inputs brought keys
    after_each_step: tuple[tuple[SamplePlan | None, int], ...]  # the first that is kept, and how many are
    shrink: int = 1  # by which the image is to be shrunk on load
    largest: int = 0  # the pixels in the largest picture of any sample

    @property
    def typical(self) -> SamplePlan:
        """The first sample that went through every step, if any did."""
        return next((sample for sample in self.samples if not sample.dropped), self.samples[0])


def _no_boxes(_: SamplePlan) -> Sequence[CropBox]:
    raise ParameterError("boxes from a file or from labels need a job", "give a list of boxes, or use `run`")


class Planner:
    """Makes plans for one list of steps, and keeps the latest ones. Threads may share it."""

    def __init__(self, steps: Sequence[Step], seed: int = 0) -> None:
        self._steps, self._seed = steps, seed
        self._stored_join = first_stored_join(steps)
        self._makes_pairs = any(step.makes_pair for step in steps)
        self._by_shape_alone = not any(step.depends_on_sample for step in steps)
        self._cache: OrderedDict[PlanInput, Plan] = OrderedDict()
        self._cached_samples = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Planner"], tuple[Sequence[Step], int]]:
        return Planner, (self._steps, self._seed)  # the plans would take longer to send than to make

    def plan(self, inputs: Sequence[PlanInput], key: str = "", boxes: BoxFinder | None = None) -> Plan:
        """Plans one image, or the stored tiles of one. Raises a `ParameterError` if a step cannot apply."""
        boxes = boxes or _no_boxes
        if not self._by_shape_alone or inputs[0].provenance:
            return self._build(inputs, key, boxes)
        (given,) = inputs
        if plan := self._cache.get(given):
            return plan
        plan = self._build(inputs, key, boxes)
        # Never waits: a forked child may have inherited the lock, held.
        if self._lock.acquire(blocking=False):
            try:
                self._keep(given, plan)
            finally:
                self._lock.release()
        return plan

    def _keep(self, given: PlanInput, plan: Plan) -> None:
        if self._cache.setdefault(given, plan) is plan:
            self._cached_samples += len(plan.samples)
        while len(self._cache) > (1 if self._cached_samples > CACHED_SAMPLES else CACHED_PLANS):
            self._cached_samples -= len(self._cache.popitem(last=False)[1].samples)

    @gc_paused()
    def _build(self, inputs: Sequence[PlanInput], key: str, boxes: BoxFinder) -> Plan:
        view_of = cache(View.of) if inputs[1:] else View.of  # tiles of one shape share theirs
        samples = [SamplePlan.load(given, number, view_of) for number, given in enumerate(inputs)]
        history, shrink = [], 1
        for position, step in enumerate(self._steps):
            try:
                if join := step.join:
                    samples = joined(samples, join, stored=position == self._stored_join)
                else:
                    samples = self._lower(samples, step, key, boxes)
            except ParameterError as error:
                raise ParameterError.from_error(error, prefix=f"steps[{position}].{step.tag}: ") from None
            kept = [sample for sample in samples if not sample.dropped]
            history.append((kept[0] if kept else None, len(kept)))
            if kept:
                shrink = max(shrink, kept[0].layers[0].recipe.stage.shrink_on_load())
        shapes = (layer.recipe.shape for sample in samples for layer in sample.layers)
        return Plan(tuple(samples), tuple(history), shrink, max((h * w for h, w, _ in shapes), default=0))

    def _lower(self, samples: list[SamplePlan], step: Step, key: str, boxes: BoxFinder) -> list[SamplePlan]:
        results: list[SamplePlan] = []
        for sample in samples:
            if sample.dropped:
                results.append(sample)
                continue
            has_pair = any(layer.picture.role == "pair" for layer in sample.layers)
            if has_pair and (problem := step.cannot_carry(pairs=True, labels=False)):
                raise ParameterError(problem)
            channels = (sample.root or sample.layers[0]).recipe.shape[2]
            own_key, own_boxes = key + sample.key, partial(boxes, sample)
            given = StepInput(
                sample.shape,
                own_key,
                self._seed,
                own_boxes,
                sample.pixel_size,
                channels,
                _levels_of(sample),
                has_pair and self._makes_pairs,
            )
            branches = step.lower(given)
            check_sample_count(len(results) + len(branches))
            is_held = sample.layers[0].recipe.stage.nearest_call  # while its sample is tested and made
            if len(branches) > 1 or (any(branch.tests for branch in branches) and not is_held):
                sample = sample.shared()
            frame = None
            if tiling := step.tiling:
                size, placement = sample.shape[:2], sample.provenance.in_tile
                frame = Frame(step.tag, sample.key, size, placement, len(branches), tiling.fill)
            results += (_branched(sample, branch, frame) for branch in branches)
        return results


def _levels_of(sample: SamplePlan) -> Sequence[Level]:
    picture, recipe, _ = sample.layers[0]
    if picture.levels and isinstance(recipe.stage, Loaded) and sample.pixel_size == picture.pixel_size:
        return picture.levels
    return ()


def _branched(sample: SamplePlan, branch: Branch, frame: Frame | None) -> SamplePlan:
    for operation in branch.operations:
        sample = sample.after(operation, frame)
    sample = sample._replace(
        key=sample.key + branch.suffix,
        class_id=sample.class_id if branch.class_id is None else branch.class_id,
        bucket=branch.bucket or sample.bucket,
        dropped=branch.dropped,
    )
    pending = tuple(PendingTest(test, sample) for test in branch.tests)
    return sample._replace(tests=sample.tests + pending) if pending else sample
