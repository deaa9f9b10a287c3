"""Any window of a sample is made without the whole image, and equals that part of the whole."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cropctl.plan import render as rendering
from cropctl.plan.render import Renderer
from cropctl.plan.samples import PlanInput
from tests.support import numpy_reference as reference
from tests.support.random_arrays import assert_same, images, noise, picture, planner, render

TILE = {"tile": {"size": 12, "overlap": 5}}
ENDINGS = [
    [],
    [{"resize": {"size": [13, 40], "filter": "lanczos"}}],
    [{"resize": {"scale": 0.5}}, {"rotate": {"degrees": 90}}, {"pad": {"amount": 3, "mode": "wrap"}}],
    [{"convert": {"scale": 0.5, "mean": 3}}, {"pad": {"amount": 9, "fill": 4}}],
    [{"resize": {"size": 30}}, TILE, {"resize": {"size": 7}}, {"untile": {}}],
    [{"space_to_batch": {"block": [2, 3]}}, {"batch_to_space": {}}, {"flip": {"axis": "vertical"}}],
    [{"resize": {"size": 17}}, {"untile": {"source_frame": True}}],
]


class Windowed:
    """An array that can only be read by window, and that notes the largest."""

    def __init__(self, pixels):
        self._pixels, self.shape, self.dtype, self.largest = pixels, pixels.shape, pixels.dtype, 0

    def read(self, rows, columns):
        assert 0 <= rows.start < rows.stop <= self.shape[0]
        assert 0 <= columns.start < columns.stop <= self.shape[1]
        self.largest = max(self.largest, self._pixels[rows, columns].nbytes)
        return self._pixels[rows, columns].copy()


def by_window(steps, image, **details):
    plan, source = (
        planner(steps).plan([PlanInput((picture(image, windowed=True, **details),))]),
        Windowed(image),
    )
    return [sample.layers[0].recipe for sample in plan.samples], Renderer(lambda _: source), source


@settings(max_examples=50)
@given(images(["u1", "f4"], longest=40), st.sampled_from(ENDINGS), st.sampled_from([200, 1 << 20]), st.data())
def test_windows_equal_the_whole(image, ending, window_bytes, data):
    steps = data.draw(reference.chains(image, [*reference.SINGLE, "box_crop"], longest=2))[0] + ending
    wholes = [pixels for _, pixels in render(steps, image)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rendering, "WINDOW_BYTES", window_bytes)
        patch.setattr(rendering, "KEPT_BYTES", window_bytes)
        recipes, renderer, _ = by_window(steps, image)
        for recipe, whole in zip(recipes, wholes, strict=True):
            height, width, _ = whole.shape
            bands = [renderer.render(recipe, slice(top, min(top + 7, height))) for top in range(0, height, 7)]
            assert_same(np.concatenate(bands), whole)
            top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
            assert_same(renderer.render(recipe, slice(top, height), slice(left, width)), whole[top:, left:])


def test_windows_equal_the_whole_beside_nodata():
    image = noise((60, 40, 2), "u1") // 2
    image[:10, :10] = 255
    steps = [{"resize": {"size": 25, "filter": "bicubic"}}]
    (recipe,), renderer, _ = by_window(steps, image, nodata=255)
    bands = [renderer.render(recipe, slice(top, top + 5)) for top in range(0, 25, 5)]
    assert_same(np.concatenate(bands), render(steps, image, nodata=255)[0][1])


@pytest.mark.parametrize(
    "steps",
    [
        [{"tile": {"size": 50, "edge": "pad", "mode": "reflect"}}],
        [{"resize": {"size": 100, "filter": "lanczos"}}],
        [{"resize": {"size": 20, "filter": "nearest"}}],
        [{"rotate": {"degrees": 90}}, {"resize": {"scale": 0.5}}, {"tile": {"size": 64}}],
        [{"space_to_batch": {"block": 2}}],
    ],
)
def test_a_large_source_is_never_read_whole(steps, monkeypatch):
    image = noise((420, 330, 3))
    expected = [pixels for _, pixels in render(steps, image)]
    monkeypatch.setattr(rendering, "WINDOW_BYTES", 40_000)
    recipes, renderer, source = by_window(steps, image)
    for recipe, whole in zip(recipes, expected, strict=True):
        assert_same(renderer.render(recipe), whole)
    assert source.largest <= 45_000
