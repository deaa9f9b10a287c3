import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cropctl
from cropctl import Pipeline
from cropctl.plan.render import Renderer
from cropctl.plan.samples import PlanInput
from tests.support import numpy_reference as reference
from tests.support.random_arrays import (
    SMOOTH_FILTERS,
    assert_new,
    assert_same,
    images,
    noise,
    picture,
    planner,
    render,
)

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


def by_pillow(pixels, size, filter):
    return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling[filter.upper()]))


def by_pillow_in_float(image, size, filter):
    return np.dstack([by_pillow(plane.astype("f4"), size, filter) for plane in np.moveaxis(image, 2, 0)])


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


@settings(max_examples=300)
@given(images(["u1", "u1", "u2", ">u2", "i2", "f4", "f8"]), sizes, st.sampled_from(SMOOTH_FILTERS))
def test_resize_is_within_one_of_pillows_float_result(image, size, filter):
    result, expected = cropctl.resize(image, size, filter=filter), by_pillow_in_float(image, size, filter)
    assert_new(result, image)
    if image.dtype.kind == "f":
        assert distance(result, expected) < 1e-3
    else:
        limits = np.iinfo(image.dtype)
        assert distance(result, expected.clip(limits.min, limits.max)) < 0.75


@pytest.mark.parametrize("filter", SMOOTH_FILTERS)
@pytest.mark.parametrize(("old", "new"), [((3000, 9), (2, 9)), ((5, 4000), (5, 1)), ((900, 700), (7, 5))])
def test_a_steep_shrink_stays_exact(filter, old, new):
    image = noise((*old, 3)) // 2 + np.linspace(0, 127, old[0] * old[1]).astype("u1").reshape(*old, 1)
    assert distance(cropctl.resize(image, new, filter=filter), by_pillow_in_float(image, new, filter)) < 0.75


@pytest.mark.parametrize("filter", SMOOTH_FILTERS)
@pytest.mark.parametrize("value", [0, 1, 128, 255])
def test_a_flat_image_stays_flat(filter, value):
    for size in (7, 11), (90, 130):
        assert (cropctl.resize(np.full((50, 60, 3), value, "u1"), size, filter=filter) == value).all()


@pytest.mark.parametrize("filter", ["nearest", *SMOOTH_FILTERS])
def test_crop_then_resize_of_a_picture_is_within_two_of_pillow(filter):
    y, x = np.mgrid[:375, :500]
    photo = (np.dstack([np.sin(x / 9), np.cos(y / 7), np.sin(x * y / 999)]) * 90 + 118).astype("u1")
    photo += noise(photo.shape) % 20
    steps = [{"central_crop": {"size": [329, 439]}}, {"resize": {"size": 224, "filter": filter}}]
    expected = by_pillow(photo[23:352, 30:469], (224, 224), filter)
    close = np.abs(Pipeline(steps).apply(photo)[0].astype(int) - expected) <= 2
    assert close.all() if filter != "nearest" else close.mean() > 0.95  # Pillow's ties fall either way


@given(images(), sizes)
def test_nearest_is_computed_in_integers(image, size):
    assert_same(cropctl.resize(image, size, filter="nearest"), reference.nearest(image, size))


def test_planes_and_batches_resize_as_single_images_do():
    batch = noise((2, 20, 50, 3), "f4")
    expected = np.stack([cropctl.resize(image, "13x9") for image in batch])
    assert_same(cropctl.resize(batch, [9, 13]), expected)
    assert_same(
        cropctl.resize(batch.transpose(0, 3, 1, 2), [9, 13], layout="NCHW"), expected.transpose(0, 3, 1, 2)
    )
    assert_same(cropctl.resize(batch[0, ..., 0], [9, 13]), expected[0, ..., 0])


@given(images(["u1", "f4"]), sizes, st.data())
def test_moves_before_a_resize_give_exactly_move_then_resize(image, size, data):
    steps, (moved,) = data.draw(reference.chains(image, [*reference.SINGLE, "channels"]))
    (result,) = Pipeline([*steps, {"resize": {"size": size, "filter": "lanczos"}}]).apply(image)
    assert_same(result, cropctl.resize(moved.copy(), size, filter="lanczos"))


@pytest.mark.parametrize(
    ("how", "shape"),
    [({"shorter": 3}, (3, 8)), ({"longer": 5}, (2, 5)), ({"scale": 0.25}, (3, 6)), ({"longer": 1}, (1, 1))],
)
def test_the_other_side_rounds_half_up(how, shape):
    assert Pipeline([{"resize": how}]).apply(noise((10, 25)))[0].shape == shape


def test_a_mask_takes_nearest_whatever_the_filter():
    mask = np.uint8([0, 1, 2, 3]).reshape(1, 4, 1)
    ((_, _, result),) = render([{"resize": {"size": [1, 2], "filter": "lanczos"}}], noise((1, 4, 3)), mask)
    assert result.ravel().tolist() == [1, 3]


@pytest.mark.parametrize("filter", SMOOTH_FILTERS)
@pytest.mark.parametrize(("dtype", "nodata"), [("f4", np.nan), ("f4", -9999), ("u1", 255), ("i2", -32768)])
def test_nodata_pads_and_never_bleeds(dtype, nodata, filter):
    image = np.full((20, 20, 1), 50, dtype)
    image[7, 7] = nodata
    pad = {"pad": {"amount": [[0, 0], [0, 40]]}}
    ((_, padded),) = render([pad], image, nodata=nodata)
    assert_same(padded[:, 20:], np.full((20, 40, 1), nodata, dtype))
    ((_, result),) = render([pad, {"resize": {"size": [9, 25], "filter": filter}}], image, nodata=nodata)
    absent = np.isnan(result) | (result == nodata)
    assert np.allclose(result[~absent], 50, atol=1e-2)
    assert absent[:, 12:].all() and not absent[:, :8].any()


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_an_image_that_shrinks_on_load_covers_the_same_ground(orientation):
    ramp = np.dstack(np.mgrid[:400, :640]).astype("f4")
    steps = [{"central_crop": {"fraction": 0.83}}, {"resize": {"size": 30}}]
    plan = planner(steps).plan([PlanInput((picture(ramp, orientation=orientation, may_shrink=True),))])
    assert plan.shrink == 4
    shrunken = ramp.reshape(100, 4, 160, 4, 2).mean(axis=(1, 3))
    result = Renderer(lambda _: shrunken).render(plan.samples[0].layers[0].recipe)
    ((_, exact),) = render(steps, ramp, orientation=orientation)
    assert distance(result[1:-1, 1:-1], exact[1:-1, 1:-1]) < 0.5
