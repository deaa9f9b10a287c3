"""Each error names the value that is wrong."""

import re

import numpy as np
import pytest

import cropctl
from cropctl import ParameterError, Pipeline
from tests.support.random_arrays import noise, render

IMAGE = noise((8, 10, 3))
BATCH = IMAGE[None]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "words"),
    [
        ("central_crop", (IMAGE, 0), {}, "fraction 0.0 must be above 0"),
        ("central_crop", (IMAGE, float("nan")), {}, "fraction: nan is not a finite number"),
        ("central_crop", (np.zeros(4), 0.5), {}, "this one has shape (4,)"),
        ("central_crop", (IMAGE, 0.5), {"layout": "nchw"}, "layout: `nchw` is unknown"),
        ("central_crop", (IMAGE.astype(complex), 0.5), {}, "complex128 is not a pixel type"),
        ("uncrop", (IMAGE, 4), {}, "at least the crop's [8, 10]"),
        ("crop", (IMAGE, [4, 4], [5, 0]), {}, "offset 5 plus size 4 is past the 8"),
        ("crop", (IMAGE, [4], -1), {}, "offset -1"),
        ("crop", (IMAGE, [4]), {"axis": 3}, "axis 3"),
        ("pad", (IMAGE, 1), {"fill": 300}, "fill 300 does not fit in uint8"),
        ("pad", (IMAGE, 1), {"fill": float("nan")}, "fill nan does not fit"),
        ("pad", (IMAGE, 1, "mirror"), {}, "mode: `mirror` is unknown"),
        ("pad", (IMAGE, [[1, 1]]), {}, "each of 3 axes"),
        ("pad", (IMAGE, -5), {}, "leaves nothing of 8"),
        ("pad", (IMAGE, 10**9), {}, "past the limit"),
        ("box_crop", (IMAGE, [[0, 0, 1, np.inf]]), {}, "inf is not a finite number"),
        ("box_crop", (IMAGE, [0, 0, 1, 1]), {}, "a list of [y0, x0, y1, x1]"),
        ("box_crop", (BATCH, [[0, 0, 1, 1]], [1]), {}, "box_indices [1]"),
        ("box_crop", (IMAGE, [[0, 0, 1, 1]]), {"dtype": "int8"}, "int8 cannot hold uint8"),
        ("space_to_batch", (IMAGE, 2), {}, "needs 4 axes"),
        ("space_to_batch", (BATCH, 3, 0), {}, "do not divide by block 3"),
        ("batch_to_space", (BATCH, 2), {}, "a batch of 1 does not divide"),
        ("resize", (IMAGE, 0), {}, "size: 0 must be at least 1"),
        ("resize", (IMAGE, 4), {"filter": "linear"}, "did you mean `bilinear`?"),
        ("resize", (IMAGE[:0], 4), {}, "no pixels"),
        ("tile", (IMAGE, 4), {"overlap": 4}, "overlap 4 must be smaller than size 4"),
        ("tile", (IMAGE, 4), {"overlap": 0.25}, "25%"),
        ("tile", (IMAGE, 9), {"edge": "drop"}, "10x8 is smaller than one 9x9 tile"),
    ],
)
def test_a_function_refuses(name, arguments, options, words):
    with pytest.raises(ParameterError, match=re.escape(words)):
        getattr(cropctl, name)(*arguments, **options)


def test_untile_names_the_tile_that_differs():
    tiles, grid = cropctl.tile(IMAGE, 4)
    with pytest.raises(ParameterError, match="the grid has 6 tiles, but 5 were given"):
        cropctl.untile(tiles[1:], grid)
    with pytest.raises(ParameterError, match=re.escape("tile 5 is uint8 of shape (3, 4, 3)")):
        cropctl.untile([*tiles[:5], tiles[5, :3]], grid)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"resise": {"size": 4}}], "steps[0]: unknown step `resise`; did you mean `resize`?"),
        (
            [{"tile": {"size": 4, "overlapp": 1}}],
            "steps[0].tile: unknown key `overlapp`; did you mean `overlap`?",
        ),
        ([{"tile": {}}], "steps[0].tile.size: is missing"),
        ([{"resize": {"size": 4, "scale": 2}}], "has both `size` and `scale`"),
        ([{"rotate": {"degrees": 45}}], "45 must be a multiple of 90"),
        ([{"convert": {"std": 0}}], "std 0"),
        (["untile"], "steps[0].untile: needs an earlier tiling step"),
        ({"resize": {"size": 4}}, "must be a list"),
    ],
)
def test_a_pipeline_is_refused_before_it_sees_an_image(steps, words):
    with pytest.raises(ParameterError, match=re.escape(words)):
        Pipeline(steps)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"flip": {"axis": "vertical"}}, {"crop": {"size": 9}}], "steps[1].crop: offset 0 plus size 9"),
        ([{"pad": {"size": 9}}], "10x8 is larger than size 9x9"),
        ([{"pad": {"amount": 0, "fill": [1, 2]}}], "each of the 3 channels"),
        ([{"convert": {"dtype": "int8"}}], "int8 is too narrow for uint8"),
        ([{"convert": {"mean": [1, 2]}}], "`mean` has 2 numbers for 3 channels"),
        ([{"tile": {"size": 4}}, "batch_to_space"], "use `untile`"),
        ([{"resize": {"scale": 1e7}}], "past the limit"),
    ],
)
def test_a_step_refuses_an_image_that_it_does_not_suit(steps, words):
    pipeline = Pipeline(steps)
    with pytest.raises(ParameterError, match=re.escape(words)):
        pipeline.apply(IMAGE)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"pad": {"amount": 1, "mode": "reflect"}}, "use `symmetric`"),
        ({"space_to_batch": {"block": 2}}, "use `tile`"),
    ],
)
def test_a_step_that_would_misplace_a_pair_is_refused(step, words):
    with pytest.raises(ParameterError, match=words):
        render([step], IMAGE, pair=noise((16, 20, 3)))
