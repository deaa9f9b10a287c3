"""A model's files, put together in the place of the tiles."""

import numpy as np
import pytest
from PIL import Image

import cropctl
from tests.support.jobs import cli, load, noise, records, report, save, tree

IMAGE = noise(14, 20)
FIRST, LAST = "a_y00000_x00000", "a_y00006_x00012"


@pytest.fixture
def tiles():
    save("in/a.png", IMAGE)
    cli("tile", "in", "-o", "tiles", "--size", 8, "--overlap", 2)


def predict(model, name="{key}.npy"):
    for line in records("tiles"):
        save("p/" + name.format(**line), model(load(f"tiles/{line['slots']['image']['file']}")))


def untile(*options, status=0):
    return report("untile", "tiles", "--predictions", "p", "-o", "out", *options, status=status)


def result(*options, key="a"):
    untile("--encode", "npy", *options)
    return load(f"out/predictions/{key}.npy")


def error(*options):
    (failure,) = untile(*options, status=1)["failed"]
    return failure["error"]


def logits(pixels):
    return np.dstack([pixels, 255 - pixels[..., :2]]).astype(np.float32) / 4


def enlarged(pixels):
    return pixels.repeat(3, 0).repeat(3, 1)


def two_tiles(left, right):
    """One row of three pixels, of which the tiles share the middle one."""
    save("in/a.png", noise(1, 3))
    cli("tile", "in", "-o", "tiles", "--size", "2x1", "--stride", 1)
    for x, value in enumerate((left, right)):
        save(f"p/a_y00000_x{x:05}.png", np.full((1, 2), value, np.uint8))


def test_mean_settles_an_overlap():
    two_tiles(0, 2)
    assert result("--blend", "mean").ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("blend", ["auto", "center", "vote"])
def test_classes_are_never_averaged(blend):
    two_tiles(0, 2)
    assert result("--blend", blend).ravel().tolist() in ([0, 0, 2], [0, 2, 2])


@pytest.mark.parametrize(
    ("model", "extension"),
    [
        (logits, "npy"),
        (enlarged, "png"),
        (lambda pixels: pixels[..., 0].astype(np.uint16) * 200, "png"),
        (lambda pixels: pixels[..., 0].astype(np.float32), "tif"),
        (lambda pixels: pixels[..., 0].astype(np.int64), "npy"),
        (lambda pixels: pixels[..., 0] > 99, "npy"),
        (lambda pixels: enlarged(logits(pixels)).astype(np.float16), "npy"),
    ],
)
def test_channels_dtype_and_scale_come_from_the_predictions(model, extension, tiles):
    predict(model, "{key}." + extension)
    np.testing.assert_array_equal(result(), np.atleast_3d(model(IMAGE)), strict=True)


def test_hann_weights_are_the_default_for_floats(tiles):
    window = np.sin(np.pi * (np.arange(8) + 0.5) / 8) ** 2
    total, weight = np.zeros((2, 14, 20))
    for n, line in enumerate(records("tiles")):
        y, x = (int(line["placement"][axis]["offset"]) for axis in "yx")
        total[y : y + 8, x : x + 8] += np.outer(window, window) * save(
            f"p/{line['key']}.npy", noise(8, 8, 0, np.float32, n)
        )
        weight[y : y + 8, x : x + 8] += np.outer(window, window)
    np.testing.assert_allclose(result()[..., 0], total / weight, atol=1e-6)


def test_argmax_gives_a_png_of_classes(tiles):
    predict(logits)
    untile("--argmax")
    np.testing.assert_array_equal(load("out/predictions/a.png"), logits(IMAGE).argmax(2))


def test_a_palette_prediction_is_read_as_a_mask(tiles):
    def painted(pixels):
        image = Image.fromarray(pixels[..., 0] % 3)
        image.putpalette([0, 0, 0, 9, 8, 7, 6, 5, 4])
        return image

    predict(painted, "{key}.png")
    untile()
    with Image.open("out/predictions/a.png") as image:
        assert image.getpalette()[:9] == [0, 0, 0, 9, 8, 7, 6, 5, 4]
        np.testing.assert_array_equal(image, IMAGE[..., 0] % 3)


def test_interleaved_tiles_take_predictions():
    save("in/a.png", IMAGE)
    cli("tile", "in", "-o", "tiles", "--block", 3)
    predict(logits)
    np.testing.assert_array_equal(result("--argmax")[..., 0], logits(IMAGE).argmax(2))


@pytest.mark.parametrize("last", [[{"tile": {"size": 9, "overlap": 2}}], []])
def test_source_frame_puts_each_pixel_where_it_came_from(last):
    save("in/a.png", IMAGE)
    steps = [
        {"crop": {"size": [10, 15], "offset": [3, 2]}},
        {"rotate": {"degrees": 90}},
        {"resize": {"scale": 2, "filter": "nearest"}},
        {"flip": {"axis": "vertical"}},
        {"pad": {"square": True, "mode": "reflect"}},
    ]
    cropctl.run({"input": "in", "steps": steps + last, "output": "tiles"})
    predict(lambda pixels: pixels[..., 0])
    expected = np.full((14, 20), 7)
    expected[3:13, 2:17] = IMAGE[3:13, 2:17, 0]
    np.testing.assert_array_equal(result("--source-frame", "--fill", 7)[..., 0], expected)


@pytest.mark.parametrize(
    "name",
    [
        "train/{key}.npy",
        "train/images/{key}.png",
        "images/{key}.png",
        "{key}.png.npy",
        "{key}.mask.png",
        "x/s%2Ev1{suffix}.npy",
        "train/x/s%2Ev1{suffix}.pred.npy",
    ],
)
def test_predictions_keep_any_name_under_which_a_loop_met_the_tile(name):
    save("in/x/s.v1.png", IMAGE)
    cli("tile", "in", "-o", "tiles", "--size", 8, "--split", "train=1")
    for line in records("tiles"):
        pixels = load(f"tiles/{line['slots']['image']['file']}")
        save("p/" + name.format(key=line["key"], suffix=line["key"][-14:]), ~pixels)
    np.testing.assert_array_equal(result(key="x/s.v1"), ~IMAGE)


def test_a_tile_is_never_taken_for_its_own_prediction():
    save("in/a.png", IMAGE)
    cli("tile", "in", "-o", "tiles", "--size", 8, "--split", "train=1")
    save(f"tiles/train/{FIRST}.png", IMAGE[:8, :8])
    command = ["untile", "tiles", "-o", "out", "--predictions"]
    assert "a folder of their own" in cli(*command, "tiles", status=2).stderr
    assert "has no prediction" in cli(*command, "tiles/train", status=1).stderr


def test_predictions_without_a_tile_are_counted(tiles):
    predict(logits)
    save("p/other.npy", IMAGE)
    assert untile()["ignored"] == {"predictions without a tile": 1}


def test_a_missing_prediction_names_its_tile_or_leaves_a_gap(tiles, tmp_path):
    predict(np.invert)
    (tmp_path / f"p/{LAST}.npy").unlink()
    assert f"the tile {LAST} has no prediction p/{LAST}.*" in error()
    expected = ~IMAGE
    expected[8:, 14:] = 5
    np.testing.assert_array_equal(result("--missing", "fill", "--fill", 5), expected)


def test_a_whole_sample_without_a_prediction_is_all_gap():
    save("in/a.png", IMAGE)
    save("in/b.png", IMAGE)
    cropctl.run({"input": "in", "output": "tiles"})
    save("p/b.png", ~IMAGE)
    np.testing.assert_array_equal(result("--missing", "fill", "--fill", 5), np.full_like(IMAGE, 5))


@pytest.mark.parametrize(
    ("odd", "found"),
    [
        (noise(8, 8, 4, np.float32), "8x8x4 float32"),
        (noise(8, 8, 5, np.float64), "8x8x5 float64"),
        (noise(16, 16, 5, np.float32), "16x16x5 float32"),
        (noise(7, 8, 5, np.float32), "8x7x5 float32"),
    ],
)
def test_the_file_that_disagrees_with_the_others_is_named(odd, found, tiles):
    predict(logits)
    save(f"p/{FIRST}.npy", odd)
    assert error().startswith(f"p/{FIRST}.npy is {found}, but")


def test_a_tile_with_two_predictions_names_both(tiles):
    predict(np.invert)
    save(f"p/{LAST}.png", IMAGE[:8, :8])
    assert f"two predictions, p/{LAST}.npy and p/{LAST}.png" in error()


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        (lambda pixels: pixels[:6, :6], "{key}.png", "is 6x6 but its tile is 8x8"),
        (logits, "pred_{key}.npy", f"name each as its tile is, such as p/{FIRST}.*"),
    ],
)
def test_a_mistake_in_every_prediction_is_told_once(model, name, message, tiles):
    predict(model, name)
    (line,) = cli("untile", "tiles", "--predictions", "p", "-o", "out", status=1).stderr.splitlines()
    assert message in line
    assert not tree("out")
