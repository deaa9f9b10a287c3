"""Random chains of steps, against NumPy taking one step at a time."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from cropctl import Pipeline
from tests.support import numpy_reference as reference
from tests.support.random_arrays import assert_new, assert_same, images, noise, render

pytestmark = pytest.mark.slow

NATIVE = ["u1", "u2", "f4"]


@settings(max_examples=300)
@given(images(), st.data())
def test_a_chain_equals_numpy(image, data):
    steps, expected = data.draw(reference.chains(image))
    for result, wanted in zip(Pipeline(steps).apply(image), expected, strict=True):
        assert_same(result, wanted)
        assert_new(result, image)


@given(images(NATIVE), st.data())
def test_a_mask_takes_the_geometry_with_its_own_fill(image, data):
    steps, _ = data.draw(reference.chains(image, [name for name in reference.ALL if name != "channels"]))
    mask = noise((*image.shape[:2], 1), "i4")
    expected = [mask]
    for step in steps:
        expected = [result for sample in expected for result in reference.apply(step, sample, fill=255)]
    for (_, _, result), wanted in zip(render(steps, image, mask, mask_fill=(255,)), expected, strict=True):
        assert_same(result, wanted)


@given(images(NATIVE, longest=30), st.integers(2, 4), st.data())
def test_a_pair_covers_the_same_ground(image, scale, data):
    steps, _ = data.draw(reference.chains(image, [*reference.SINGLE, "box_crop", "tile"]))
    for (parameters,) in (step.values() for step in steps):
        if parameters.get("mode") == "reflect":
            parameters["mode"] = "symmetric"
    for _, thumbnail, large in render(steps, image, pair=image.repeat(scale, 0).repeat(scale, 1)):
        assert_same(large, thumbnail.repeat(scale, 0).repeat(scale, 1))


@given(st.integers(1, 30), st.integers(1, 30), st.data())
def test_a_placement_names_the_source_of_each_real_pixel(height, width, data):
    positions = np.dstack(np.mgrid[:height, :width])
    steps, _ = data.draw(
        reference.chains(positions, [*reference.SINGLE, "box_crop", "tile", "space_to_batch"])
    )
    for sample, pixels in render(steps, positions):
        placement = sample.provenance.placement
        real = pixels[
            tuple(slice(int(np.ceil(a.start - 0.5)), int(np.ceil(a.stop - 0.5))) for a in placement)
        ]
        for grid, axis in zip(np.indices(real.shape[:2]), placement, strict=True):
            centres = grid + np.ceil(axis.start - 0.5) + 0.5
            assert np.array_equal(real[..., axis.source_axis] + 0.5, axis.to_source(centres))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_pillows(orientation):
    stored = noise((70, 100, 3))
    photo = Image.fromarray(stored)
    photo.getexif()[274] = orientation
    ((_, upright),) = render([], stored, orientation=orientation)
    assert_same(upright, ImageOps.exif_transpose(photo))


def test_a_transpose_of_some_channels_with_repeated_rows():
    image = noise((70, 39, 5))
    steps = [
        {"crop": {"size": 3, "axis": -1}},
        {"rotate": {"degrees": 90}},
        {"pad": {"amount": [[0, 25], [0, 0]], "mode": "edge"}},
    ]
    expected = np.pad(np.rot90(image[..., :3]), [(0, 25), (0, 0), (0, 0)], "edge")
    assert_same(Pipeline(steps).apply(image)[0], expected)


def test_a_plain_crop_copies_nothing():
    image = noise((20, 30, 3))
    ((_, result),) = render([{"central_crop": {"size": 10}}, {"pad": {"multiple_of": 5}}], image)
    assert np.shares_memory(result, image)


def test_a_pair_that_is_a_little_too_large_is_trimmed():
    pair = noise((721, 721, 1))
    ((_, _, result),) = render([], noise((240, 240, 1)), pair=pair)
    assert_same(result, pair[:720, :720])


def test_pair_tiles_start_at_a_multiple_of_the_images():
    image, pair = noise((100, 130, 1)), noise((400, 520, 1))
    results = render([{"tile": {"size": 48, "overlap": "20%"}}], image, pair=pair)
    assert [sample.key for sample, *_ in results[:2]] == ["_y00000_x00000", "_y00000_x00039"]
    for sample, _, large in results:
        top, left = (4 * int(axis.offset) for axis in sample.provenance.placement)
        assert_same(large, pair[top : top + 192, left : left + 192])
