"""A function of two arguments gets each sample's pair, as a model of change detection needs."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio

import cropctl
from tests.support.jobs import cli, load, noise, report, save
from tests.support.maps_and_slides import read_map, write_map

TILE = {"tile": {"size": 16, "overlap": 4}}
DATES = {"images": "before", "pairs": "after"}


def difference(before, after):
    return after.astype(np.int16)[..., :1] - before[..., :1]


def call(function=difference, **settings):
    return {"call": {"function": function, "channels": 1, "dtype": "int16", **settings}}


def run(*steps, given=DATES, **output):
    return cropctl.run({"input": given, "steps": list(steps), "output": {"path": "out", **output}}, workers=3)


@pytest.mark.parametrize("max_pixels", [1000, 10**9])
@pytest.mark.parametrize("batch", [1, 4])
def test_two_dates_give_a_map_in_their_place(batch, max_pixels):
    before = write_map("before/a.tif", noise(40, 52, seed=1))
    after = write_map("after/a.tif", noise(40, 52, seed=2))
    sizes = []

    def model(first, second):
        sizes.append(len(second))
        return difference(first, second)

    run(TILE, call(model, batch=batch), "untile", given=DATES | {"max_pixels": max_pixels})
    change, profile = read_map("out/images/a.tif")
    np.testing.assert_array_equal(change, difference(before, after))
    _, source = read_map("before/a.tif")
    assert (profile["crs"], profile["transform"]) == (source["crs"], source["transform"])
    assert sizes == [batch] * (12 // batch)
    np.testing.assert_array_equal(read_map("out/pairs/a.tif")[0], after)


@pytest.mark.parametrize("kind", ["files", "webdataset", "npy", "parquet"])
def test_stored_tiles_bring_their_pairs(kind):
    before = save("before/a.png", noise(40, 52, seed=1))
    after = save("after/a.png", noise(40, 52, seed=2))
    run(TILE, path="tiles", format=kind)
    run(call(batch=5), "untile", given="tiles", encode="npy")
    np.testing.assert_array_equal(np.atleast_3d(load("out/images/a.npy")), difference(before, after))


def write_with_gaps(path, pixels, valid, marked_by):
    if marked_by == "nodata":
        write_map(path, pixels * valid[..., None], nodata=0)
    elif marked_by == "mask":
        write_map(path, pixels, valid=valid)
    else:
        write_map(path, pixels)


@pytest.mark.parametrize("in_two_runs", [False, True])
@pytest.mark.parametrize("in_after", ["nodata", "mask"])
@pytest.mark.parametrize("in_before", ["nodata", "mask", None])
def test_the_map_is_void_where_either_date_is(in_before, in_after, in_two_runs):
    rows, columns = np.indices((40, 52))
    write_with_gaps("before/a.tif", noise(40, 52, seed=1) | 1, rows > 8, in_before)
    write_with_gaps("after/a.tif", noise(40, 52, seed=2) | 1, columns < 30, in_after)
    if in_two_runs:
        run(TILE, path="tiles")
        run(call(), "untile", given="tiles")
    else:
        run(TILE, call(), "untile")
    with rasterio.open("before/a.tif") as before, rasterio.open("after/a.tif") as after:
        expected = before.dataset_mask() & after.dataset_mask()
    with rasterio.open("out/images/a.tif") as change:
        np.testing.assert_array_equal(change.dataset_mask(), expected)


def test_a_pairs_gaps_mean_nothing_to_a_function_that_does_not_take_it():
    write_map("before/a.tif", noise(20, 20))
    write_map("after/a.tif", np.zeros((20, 20, 3), np.uint8), nodata=0)
    run(TILE, {"call": {"function": np.invert}}, "untile")
    with rasterio.open("out/images/a.tif") as result:
        assert result.dataset_mask().all()


def test_a_larger_pair_comes_at_its_own_scale():
    before = write_map("before/a.tif", noise(20, 24, seed=1), size=2)
    after = noise(40, 48, 1, seed=2) | 1
    after[:, :10] = 0
    write_map("after/a.tif", after, nodata=0)
    run(TILE, call(lambda small, large: difference(small, large[:, ::2, ::2])), "untile")
    with rasterio.open("out/images/a.tif") as change:
        np.testing.assert_array_equal(change.read(1), difference(before, after[::2, ::2])[..., 0])
        np.testing.assert_array_equal(change.dataset_mask() != 0, after[::2, ::2, 0] != 0)


def test_images_share_a_batch_only_if_their_pairs_can():
    pictures = {}
    for n, channels in enumerate([3, 4, 3, 4, 3]):
        pictures[n] = save(f"before/{n}.png", noise(8, 8, seed=n)), noise(8, 8, channels, seed=9 + n)
        save(f"after/{n}.png", pictures[n][1])
    shapes = []

    def model(before, after):
        shapes.append(after.shape)
        return difference(before, after)

    run(call(model, batch=8), encode="npy")
    assert sorted(shapes) == [(2, 8, 8, 4), (3, 8, 8, 3)]
    for n, (before, after) in pictures.items():
        np.testing.assert_array_equal(np.atleast_3d(load(f"out/images/{n}.npy")), difference(before, after))


def handing_on(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


@functools.wraps(np.subtract)
def supplying_the_second(batch):
    return batch - 1


class Model:
    def __call__(self, before, after):
        return before - after

    @handing_on
    def predict(self, before, after, scale=1):
        return (before - after) * scale


@pytest.mark.parametrize(
    ("function", "takes_pair"),
    [
        (lambda before, after: before - after, True),
        (handing_on(lambda before, after: before - after), True),
        (Model(), True),
        (Model().predict, True),
        (functools.partial(lambda _, before, after: before - after, "weights"), True),
        (lambda batch, amount=1: batch - amount, False),
        (lambda *batches: batches[-1] - 1, False),
        (handing_on(lambda batch: batch - 1), False),
        (supplying_the_second, False),
        (functools.partial(lambda batch, amount: batch - amount, amount=1), False),
    ],
)
def test_only_a_function_that_needs_two_arguments_gets_the_pair(function, takes_pair):
    image, pair = noise(20, 20, seed=1), noise(20, 20, seed=2)
    (sample,) = cropctl.Pipeline([TILE, {"call": {"function": function, "batch": 3}}, "untile"])(
        image, pair=pair
    )
    np.testing.assert_array_equal(sample.image, image - (pair if takes_pair else 1))
    np.testing.assert_array_equal(sample.pair, pair)


def test_the_pair_has_been_through_the_steps_and_may_be_overwritten():
    def model(before, after):
        result = after.copy()
        after[...] = 0
        return result

    pair = noise(6, 8, seed=2)
    steps = [{"flip": {"axis": "horizontal"}}, {"call": {"function": model}}]
    (sample,) = cropctl.Pipeline(steps)(noise(6, 8), pair=pair)
    np.testing.assert_array_equal([sample.image, sample.pair], [pair[:, ::-1]] * 2)


def write_project(given):
    Path("model.py").write_text("open('imported', 'w').close()\ndef f(before, after):\n    return after\n")
    steps = [TILE, {"call": {"function": "model.py:f"}}, "untile"]
    Path("p.yaml").write_text(json.dumps({"input": given, "steps": steps, "output": "out"}))


def test_a_function_of_two_arguments_needs_pairs():
    save("before/a.png", noise(20, 20))
    write_project("before")
    message = cli("run", "p.yaml", status=2).stderr
    assert "takes two arguments, but there is no pair for a_" in message and "--pairs" in message


def test_plan_runs_no_code_and_a_rerun_sees_a_new_pair():
    write_map("before/a.tif", noise(20, 20))
    write_map("after/a.tif", noise(20, 20, seed=1), nodata=0)
    write_project(DATES)
    assert report("plan", "p.yaml")["samples"] == 1
    assert not Path("imported").exists()
    cli("preview", "p.yaml", "-o", "sheet.png")
    cli("run", "p.yaml")
    after = write_map("after/a.tif", noise(20, 20, seed=2))
    assert report("run", "p.yaml")["shards_written"] == 1
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0], after)
