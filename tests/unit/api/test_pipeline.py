"""`Pipeline`, and the steps that only it can reach."""

import pickle

import numpy as np
import pytest
from PIL import Image

from cropctl import Pipeline
from tests.support.random_arrays import assert_new, assert_same, noise, render

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def convert(image, **parameters):
    return Pipeline([{"convert": parameters}]).apply(image)[0]


def test_a_pipeline_survives_pickling():
    steps = [
        {"central_crop": {"fraction": "90%"}},
        {"pad": {"amount": [[1, 2], [3, 4]], "fill": float("nan")}},
        {"random_crop": {"size": "20x16", "count": 2}},
        {"tile": {"size": 8, "overlap": "25%"}},
        "untile",
        {"box_crop": {"boxes": [[1, 1, 0, 0]], "margin": "10%"}},
        {"rotate": {"degrees": 0}},
        {"convert": {"scale": "1/255"}},
    ]
    pipeline, image = Pipeline(steps, seed=5), noise((30, 30, 3), "f4")
    expected = np.stack(pipeline.apply(image))
    assert_same(np.stack(pickle.loads(pickle.dumps(pipeline)).apply(image)), expected)


@pytest.mark.parametrize(
    "steps", [[], [{"resize": {"size": 6}}], [{"convert": {"color": "rgb"}}], [{"tile": {"size": 6}}]]
)
def test_steps_that_change_nothing_still_give_a_new_array(steps):
    image = noise((6, 6, 3))
    (result,) = Pipeline(steps).apply(image)
    assert_same(result, image)
    assert_new(result, image)


def test_samples_share_no_memory():
    steps = [{"resize": {"size": 8}}, {"tile": {"size": [4, 8], "overlap": [2, 0]}}]
    first, second, _ = Pipeline(steps).apply(noise((9, 9, 3)))
    assert_new(first, second)


def test_random_crops_depend_on_seed_and_key_and_reach_every_origin():
    image, steps = np.arange(20).reshape(4, 5), [{"random_crop": {"size": 3, "count": 60}}]
    crops = np.stack(Pipeline(steps).apply(image, key="a"))
    assert set(crops[:, 0, 0]) == set(image[:2, :3].ravel())
    assert (crops - crops[:, :1, :1] == image[:3, :3]).all()
    assert_same(np.stack(Pipeline(steps).apply(image, key="a")), crops)
    assert not np.array_equal(Pipeline(steps).apply(image, key="b"), crops)
    assert not np.array_equal(Pipeline(steps, seed=1).apply(image, key="a"), crops)


def test_a_margin_takes_the_fill_past_the_edge():
    image = noise((4, 4))
    (result,) = Pipeline([{"box_crop": {"boxes": [[0, 0, 1, 1]], "margin": "50%", "fill": 9}}]).apply(image)
    assert_same(result, np.pad(image, 2, constant_values=9))


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_normalising_is_done_in_float32(dtype):
    image = noise((9, 70, 3), dtype)[:, 3:]
    expected = (image.astype("f4") * np.float32(1 / 255) - np.float32(MEAN)) / np.float32(STD)
    assert_same(convert(image, scale="1/255", mean=MEAN, std=STD), expected)
    if dtype == "u1":
        assert_same(convert(image, scale="1/255", mean=MEAN, std=STD, dtype="float16"), expected.astype("f2"))


def test_integers_are_rounded_and_clipped():
    values = np.float32([[-3, 0.4, 0.6, 254.6, 900, np.nan, np.inf]])
    assert convert(values, scale=1, dtype="uint8").tolist() == [[0, 0, 1, 255, 255, 0, 255]]


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(("color", "mode"), [("rgb", "RGB"), ("rgba", "RGBA"), ("gray", "L")])
def test_colours_are_pillows(channels, color, mode):
    image = noise((9, 40, channels)).squeeze()
    result, expected = convert(image, color=color), np.asarray(Image.fromarray(image).convert(mode))
    assert result.dtype == np.uint8
    assert np.abs(result.squeeze().astype(int) - expected).max() <= (color == "gray")


def test_alpha_is_composited_on_a_background():
    image = noise((9, 9, 4))
    expected = Image.alpha_composite(Image.new("RGBA", (9, 9), (10, 20, 250)), Image.fromarray(image))
    result = convert(image, color="rgb", background=[10, 20, 250])
    assert np.abs(result.astype(int) - np.asarray(expected)[..., :3]).max() <= 1


def test_pairs_are_converted_and_masks_are_not():
    image, mask, pair = noise((4, 4, 3)), noise((4, 4, 1)), noise((8, 8, 3))
    ((_, _, same_mask, halved),) = render([{"convert": {"scale": 0.5}}], image, mask, pair)
    assert_same(same_mask, mask)
    assert_same(halved, pair / np.float32(2))


def test_a_fill_before_a_widening_crop_keeps_its_value():
    image = noise((5, 5, 1))
    steps = [{"pad": {"amount": 1, "fill": 200}}, {"box_crop": {"boxes": [[0, 0, 1, 1]], "dtype": "float32"}}]
    expected = np.pad(image, [(1, 1), (1, 1), (0, 0)], constant_values=200).astype("f4")
    assert_same(Pipeline(steps).apply(image)[0], expected)
