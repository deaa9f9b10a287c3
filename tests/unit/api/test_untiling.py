"""Tiles, and predictions for them, back into images."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cropctl
from cropctl import Pipeline
from tests.support import numpy_reference as reference
from tests.support.random_arrays import BLENDS, assert_new, assert_same, images, noise, reassemble, render

pytestmark = pytest.mark.slow

# One for each compiled blend, and those that stand in for another.
DTYPES = ["?", "u1", ">u2", "i8", "f2", "f4"]
WHOLE_EDGES = ["shift", "pad", "partial"]


def finer(pixels, scale):
    return pixels.repeat(scale, 0).repeat(scale, 1)


def cut(steps, image):
    samples, tiles = zip(*render(steps, image), strict=True)
    return samples, list(tiles)


@settings(max_examples=200)
@given(images(DTYPES), st.sampled_from(BLENDS), st.data())
def test_unchanged_tiles_give_the_image_back(image, blend, data):
    tiling = data.draw(reference.tilings(image.shape)) | {"fill": 1}
    tiles, grid = cropctl.tile(image, **tiling)
    expected = image.copy()
    if tiling["edge"] == "drop":
        expected[grid.origins[-1][0] + tiling["size"][0] :] = 1
        expected[:, grid.origins[-1][1] + tiling["size"][1] :] = 1
    (as_steps,) = Pipeline([{"tile": tiling}, {"untile": {"blend": blend}}]).apply(image)
    for result in cropctl.untile(tiles, grid, blend=blend), as_steps:
        assert_same(result, expected)
        assert_new(result, image)


@pytest.mark.parametrize("blend", BLENDS)
@pytest.mark.parametrize(
    ("image", "size", "overlap"),
    [
        (noise((7, 7)), 4, 2),
        (noise((300, 420, 3)), 128, 32),
        (noise((2, 9, 11, 3)), 4, 1),
        (np.full((9, 9), 16777217, "i4"), 4, 2),
        (np.tile(np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-45, 3e38, 0.1]), (7, 1)), 4, 3),
    ],
)
def test_round_trips_keep_every_bit(image, size, overlap, blend):
    result = cropctl.untile(*cropctl.tile(image, size, overlap=overlap), blend=blend)
    assert (result.shape, result.tobytes()) == (image.shape, image.tobytes())


def weights(blend, size):
    i = np.arange(size) + 0.5
    curves = {
        "hann": np.sin(np.pi * i / size) ** 2,
        "gaussian": np.exp(-(((i - size / 2) / (size / 8)) ** 2) / 2),
    }
    return curves.get(blend, np.ones(size))


@given(images(["u1", "i8", "f4"]), st.sampled_from(["mean", "hann", "gaussian"]), st.data())
def test_weighted_blends_equal_a_numpy_loop(image, blend, data):
    tiles, grid = cropctl.tile(image, **data.draw(reference.tilings(image.shape, ["shift", "pad"])))
    predictions = noise(tiles.shape, "i2" if image.dtype == "i8" else image.dtype).astype(image.dtype)
    _, tall, wide, _ = tiles.shape
    window = np.outer(weights(blend, tall), weights(blend, wide))[..., None]
    totals, sums = np.zeros((2, image.shape[0] + tall, image.shape[1] + wide, image.shape[2]))
    for (top, left), prediction in zip(grid.origins, predictions, strict=True):
        totals[top : top + tall, left : left + wide] += prediction * window
        sums[top : top + tall, left : left + wide] += window
    inside = np.s_[: image.shape[0], : image.shape[1]]
    error = cropctl.untile(predictions, grid, blend=blend) - totals[inside] / sums[inside]
    assert np.abs(error).max() <= (1e-3 if image.dtype == "f4" else 0.501)


@given(images(["u1"], longest=16), st.sampled_from(["center", "vote"]), st.data())
def test_center_and_vote_choose_as_stated(image, blend, data):
    tiles, grid = cropctl.tile(image, **data.draw(reference.tilings(image.shape, ["shift", "pad"])))
    predictions = noise((*tiles.shape[:3], 2)) % 2
    _, tall, wide, _ = tiles.shape
    result = cropctl.untile(predictions, grid, blend=blend)
    for y, x in np.ndindex(image.shape[:2]):
        offers = [
            (
                tuple(tile[y - top, x - left]),
                (y + 0.5 - top - tall / 2) ** 2 + (x + 0.5 - left - wide / 2) ** 2,
            )
            for (top, left), tile in zip(grid.origins, predictions, strict=True)
            if 0 <= y - top < tall and 0 <= x - left < wide
        ]
        votes = [value for value, _ in offers if blend == "vote"]
        assert tuple(result[y, x]) == min(offers, key=lambda offer: (-votes.count(offer[0]), offer[1]))[0]


def test_a_mean_of_two_tiles():
    _, grid = cropctl.tile(np.zeros((1, 3)), [1, 2], overlap=[0, 1])
    assert cropctl.untile(np.uint8([[[0, 0]], [[2, 2]]]), grid, blend="mean").tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("blend", ["auto", "center", "vote"])
def test_classes_are_never_mixed(blend):
    samples, _ = cut([{"tile": {"size": 8, "overlap": 4}}], noise((8, 12, 3)))
    classes = [np.full((8, 8, 1), value, "u1") for value in (0, 2)]
    assert reassemble(samples, classes, blend=blend)[0, :, 0].tolist() == [0] * 6 + [2] * 6
    _, grid = cropctl.tile(noise((8, 12, 3)), 8, overlap=4)
    assert cropctl.untile(classes, grid, blend=blend)[0, :, 0].tolist() == [0] * 6 + [2] * 6


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize(
    "step",
    [
        *({"tile": {"size": 8, "overlap": 3, "edge": edge}} for edge in WHOLE_EDGES),
        {"space_to_batch": {"block": [2, 3]}},
        {"space_to_batch": {"block": [2, 3], "paddings": [[3, 0], [4, 1]]}},
    ],
)
def test_predictions_set_channels_dtype_and_scale(step, scale):
    def model(pixels):
        return finer(np.sin(pixels @ noise((3, 5), "f8").round()).astype("f4"), scale)

    image = noise((19, 22, 3))
    samples, tiles = cut([step], image)
    predictions = list(map(model, tiles))
    assert_same(reassemble(samples, predictions, scale), model(image))
    classes = reassemble(samples, predictions, scale, argmax=True)
    assert_same(classes, model(image).argmax(axis=2, keepdims=True).astype("u1"))
    if "tile" in step:
        assert_same(cropctl.untile(predictions, cropctl.tile(image, **step["tile"])[1]), model(image))


def test_argmax_comes_after_blending():
    samples, _ = cut([{"tile": {"size": [1, 2], "overlap": [0, 1]}}], noise((1, 3, 1)))
    scores = [np.float32([[[5, 4, 0]] * 2]), np.float32([[[0, 4, 5]] * 2])]
    assert reassemble(samples, scores, argmax=True, blend="mean").ravel().tolist() == [0, 1, 2]


def test_a_missing_tile_leaves_the_fill_only_where_no_other_lies():
    image = noise((8, 20, 3))
    samples, tiles = cut([{"tile": {"size": 8, "overlap": 2}}], image)
    expected = image.copy()
    expected[:, 8:12] = 9
    assert_same(reassemble(samples, [tiles[0], None, tiles[2]], missing="fill", fill=9), expected)


def test_a_missing_phase_leaves_the_fill():
    image = noise((7, 9, 3))
    samples, tiles = cut([{"space_to_batch": {"block": 2}}], image)
    expected = image.copy()
    expected[::2, ::2] = 9
    assert_same(reassemble(samples, [None, *tiles[1:]], missing="fill", fill=9), expected)


@given(images(), st.data())
def test_batch_to_space_undoes_space_to_batch(image, data):
    step = data.draw(reference.steps(image, ["space_to_batch"]))
    assert_same(Pipeline([step, "batch_to_space"]).apply(image)[0], image)


@settings(max_examples=40)
@given(images(["u1"], longest=30), st.data())
def test_tiles_of_tiles_are_undone_in_turn_or_all_at_once(image, data):
    outer = data.draw(reference.steps(image, ["space_to_batch"]))
    phase = reference.apply(outer, image)[0]
    inner = {"tile": data.draw(reference.tilings(phase.shape, WHOLE_EDGES))}
    assert_same(Pipeline([outer, inner, "untile", "untile"]).apply(image)[0], image)
    assert_same(reassemble(*cut([outer, inner], image)), image)


@given(images(["u1"], longest=30), st.data())
def test_untile_undoes_what_was_done_to_the_tiles(image, data):
    tiling = {"tile": data.draw(reference.tilings(image.shape, WHOLE_EDGES))}
    later = [
        {"rotate": {"degrees": 90}},
        {"pad": {"amount": 2}},
        {"resize": {"scale": 2, "filter": "nearest"}},
    ]
    steps = [tiling, *data.draw(st.permutations(later)), {"untile": {"blend": "vote"}}]
    assert_same(Pipeline(steps).apply(image)[0], image)


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 2), st.data())
def test_source_frame_puts_each_pixel_where_it_came_from(height, width, scale, data):
    image = np.arange(100, 100 + height * width).reshape(height, width, 1)
    steps, (moved,) = data.draw(reference.chains(image, reference.SINGLE))
    tiling = data.draw(
        reference.steps(moved, ["space_to_batch"]) | st.just({"tile": {"size": 16, "overlap": 5}})
    )
    samples, tiles = cut([*steps, tiling], image)
    result = reassemble(samples, [finer(tile, scale) for tile in tiles], scale, source_frame=True)

    real = image  # mirrored copies do not count
    for ((name, parameters),) in (step.items() for step in steps):
        (real,) = reference.apply({name: parameters | {"mode": "constant"}}, real, fill=0)
    assert_same(result, finer(np.where(np.isin(image, real), image, 0), scale))


def test_source_frame_goes_back_through_a_letterbox_and_exif():
    ramp = np.dstack(np.mgrid[:60, :100]).astype("f4")
    steps = [{"resize": {"longer": 37}}, {"pad": {"square": True}}, {"tile": {"size": 16, "overlap": 4}}]
    ((_, result),) = render([*steps, {"untile": {"source_frame": True}}], np.rot90(ramp), orientation=6)
    assert result.shape == ramp.shape
    assert np.abs(result - ramp)[5:-5, 5:-5].max() < 0.1


def test_masks_and_pairs_are_reassembled_with_the_image():
    image, mask, pair = noise((21, 30, 3)), noise((21, 30, 1), "u2"), noise((63, 90, 3))
    steps = [{"flip": {"axis": "vertical"}}, {"tile": {"size": 8, "overlap": 3, "edge": "pad"}}]
    ((_, *results),) = render([*steps, {"untile": {"source_frame": True}}], image, mask, pair)
    for result, expected in zip(results, (image, mask, pair), strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize("edge", ["shift", "partial"])
def test_untile_takes_any_iterable(edge):
    image = noise((30, 41, 3))
    tiles, grid = cropctl.tile(image, 16, overlap=3, edge=edge)
    for given_tiles in (one for one in tiles), map(np.copy, tiles), dict(enumerate(tiles)).values():
        assert_same(cropctl.untile(given_tiles, grid), image)


def test_a_generator_may_reuse_its_buffer():
    image = noise((30, 41, 3))
    tiles, grid = cropctl.tile(image, 16)
    buffer = np.empty_like(tiles[0])
    assert_same(cropctl.untile((np.invert(one, out=buffer) for one in tiles), grid), ~image)


def test_a_generator_of_too_few_or_endless_tiles_is_refused():
    tiles, grid = cropctl.tile(noise((8, 8)), 4)
    with pytest.raises(cropctl.ParameterError, match="4 tiles, but 3 were given"):
        cropctl.untile(iter(tiles[1:]), grid)
    with pytest.raises(cropctl.ParameterError, match="4 tiles, but more were given"):
        cropctl.untile(itertools.cycle(tiles), grid)


@pytest.mark.parametrize("shape", [(3, 512, 768), (1, 64, 64), (13, 64, 64), (2, 3, 40, 40)])
def test_tile_warns_of_channels_first_and_its_advice_works(shape):
    image = np.zeros(shape, np.uint8)
    with pytest.warns(UserWarning, match='channels-first.*layout="NCHW"') as caught:
        cropctl.tile(image, 32)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert cropctl.tile(image, 32, layout="NCHW")[0].shape[1:] == (shape[-3], 32, 32)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(3, 512), (4, 100, 3), (145, 145, 200), (8, 8, 64), (3, 64, 64, 3)])
def test_tile_is_silent_on_channels_last(shape):
    assert cropctl.tile(np.zeros(shape, "u1"), 2)[0].shape[1:3] == (2, 2)
