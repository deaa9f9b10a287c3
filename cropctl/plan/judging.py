"""Runs the tests of `filter` that need pixels."""

from functools import partial

from cropctl.geometry.placement import Placement
from cropctl.plan.render import Memo, Renderer
from cropctl.plan.samples import PendingTest, SamplePlan
from cropctl.plan.tissue import TissueMap
from cropctl.steps.filters import sharpness


class Judge:
    """Runs each test of one source once, however many samples descend from the one that it is of."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer, self._verdicts = renderer, Memo()

    def failed_test(self, sample: SamplePlan) -> PendingTest | None:
        return next(
            (own for own in sample.tests if not self._verdicts.get(own, partial(self._passes, own))), None
        )

    def fails_before_calls(self, sample: SamplePlan) -> bool:
        """Whether it fails a test that needs no user's function, which it is then not worth."""
        if not sample.tests:
            return False
        early = tuple(own for own in sample.tests if not own.sample.layers[0].recipe.stage.nearest_call)
        return bool(self.failed_test(sample._replace(tests=early)))

    def _passes(self, pending: PendingTest) -> bool:
        return _MEASURES[pending.test.key](self._renderer, pending.sample) >= pending.test.least


def _sharpness(renderer: Renderer, sample: SamplePlan) -> float:
    return sharpness(partial(renderer.render, sample.layers[0].recipe), sample.shape[:2])


def _valid_share(renderer: Renderer, sample: SamplePlan) -> float:
    """A sample with a pair is only as good as the emptier of the two."""
    layers = (layer for layer in sample.layers if layer.picture.role != "mask")
    return min(sample.valid_pixels_of(layer).valid_share(renderer) for layer in layers)


def _tissue_share(renderer: Renderer, sample: SamplePlan) -> float:
    """An image that was joined from tiles has no source to look at, so its own pixels are judged."""
    size, (picture, recipe, _) = sample.shape[:2], sample.root or sample.layers[0]
    if not sample.root:
        return TissueMap(renderer, recipe, ()).share_in(Placement.whole(size), size)
    tissue = renderer.memo.get(("tissue", recipe.stage), partial(TissueMap, renderer, recipe, picture.levels))
    share = tissue.share_in(sample.provenance.placement, size)
    if share and sample.validity:  # a reduced level may show tissue where the full size has no data
        return min(share, _valid_share(renderer, sample))
    return share


_MEASURES = {"min_sharpness": _sharpness, "min_valid": _valid_share, "min_tissue": _tissue_share}
