"""Runs the tests of `filter` that need pixels."""

import threading
from functools import partial

from cropctl.plan.render import Renderer
from cropctl.plan.samples import PendingTest, SamplePlan


class Judge:
    """Runs each test of one source once, however many samples descend from the one that it is of."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._passed: dict[PendingTest, bool] = {}
        self._locks: dict[PendingTest, threading.Lock] = {}

    def failed_test(self, sample: SamplePlan) -> PendingTest | None:
        return next((pending for pending in sample.tests if not self._passes(pending)), None)

    def _passes(self, pending: PendingTest) -> bool:
        with self._locks.setdefault(pending, threading.Lock()):
            if pending not in self._passed:
                recipe = pending.sample.layers[0].recipe
                read_rows = partial(self._renderer.render, recipe)
                self._passed[pending] = pending.test.passes(read_rows, recipe.shape[:2])
        return self._passed[pending]
