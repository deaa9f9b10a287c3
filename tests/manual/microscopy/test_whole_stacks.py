"""A stack is one whole, and so are the stored tiles of an image: for `stretch`, and through `untile`."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import cropctl
from tests.support.jobs import cli, load, noise, records, report, save

STRETCH = "--step", "convert: {stretch: [2, 98], dtype: float32}"
MODEL = """
def brightest(batch):
    return batch.max(axis=-1, keepdims=True)


def negative(batch):
    return 65535 - batch
"""


def write_fading_stack(axes="ZCYX"):
    """Returns it as ZCYX. Each slice is darker than the last."""
    pixels = np.random.default_rng(0).integers(0, 60000, (3, 2, 20, 30))
    pixels = (pixels / np.array([1, 4, 20]).reshape(3, 1, 1, 1)).astype(np.uint16)
    Path("in").mkdir()
    stored = pixels.transpose(["ZCYX".index(axis) for axis in axes])
    tifffile.imwrite("in/a.tif", stored, ome=True, photometric="minisblack", metadata={"axes": axes})
    return pixels


def stretched(pixels, axes):
    low, high = np.percentile(pixels, [2, 98], axis=axes, keepdims=True)
    return ((pixels - low) / (high - low)).clip(0, 1)


def test_a_stack_has_one_stretch():
    pixels = write_fading_stack()
    cli("apply", "in", "-o", "out", *STRETCH, "--encode", "npy")
    pages = [np.moveaxis(load(f"out/images/a_p000{page}.npy"), 2, 0) for page in range(3)]
    np.testing.assert_allclose(pages, stretched(pixels, (0, 2, 3)), atol=1e-6)


@pytest.mark.parametrize("format", ["files", "webdataset"])
def test_the_stored_tiles_of_a_stack_have_one_stretch(format):
    pixels = write_fading_stack()
    cli("tile", "in", "-o", "tiles", "--size", 16, "--overlap", 4, "--format", format)
    cli("apply", "tiles", "-o", "stretched", *STRETCH)
    cli("untile", "stretched", "-o", "out")
    np.testing.assert_allclose(tifffile.imread("out/images/a.tif"), stretched(pixels, (0, 2, 3)), atol=1e-6)


@pytest.mark.parametrize("edge", ["pad", "shift"])
def test_stored_tiles_are_stretched_as_their_image_would_be(edge):
    cli_tile = "tile", "in", "-o", "tiles", "--size", 16, "--overlap", 5, "--edge", edge
    for seed in 0, 1:  # the second changes one corner, and so the stretch of every tile
        images = {name: noise(40, 50, 1, np.uint16) // n + 100 for n, name in enumerate("ab", 2)}
        images["a"][:10, :10] = 60000 * seed
        for name, pixels in images.items():
            save(f"in/{name}.npy", pixels)
        cli(*cli_tile, "--set", "output.shard_size=4")
        assert not report(
            "apply", "tiles", "-o", "stretched", "--step", "flip: {axis: horizontal}", *STRETCH
        )["warnings"]
        cli("untile", "stretched", "-o", "out", "--encode", "npy", "--source-frame")
        for name, pixels in images.items():
            np.testing.assert_allclose(load(f"out/images/{name}.npy"), stretched(pixels, (0, 1)), atol=1e-6)


def run_model(function, *first_steps, **output):
    Path("model.py").write_text(MODEL)
    call = {"function": f"model.py:{function}"}
    if function == "brightest":
        call["channels"] = 1
    steps = [*first_steps, {"tile": {"size": 16, "overlap": 4}}, {"call": call}, {"untile": {}}]
    pipeline = {"input": "in", "steps": steps, "output": {"path": "out", **output}}
    Path("pipeline.yaml").write_text(json.dumps(pipeline))
    cli("plan", "pipeline.yaml")
    cli("preview", "pipeline.yaml", "-o", "preview.png")
    cli("run", "pipeline.yaml")


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX"])
def test_a_models_results_for_a_stack_are_a_stack(axes):
    write_fading_stack(axes)
    run_model("negative")
    with tifffile.TiffFile("out/images/a.tif") as file:
        assert file.series[0].axes == axes
        np.testing.assert_array_equal(file.asarray(), 65535 - tifffile.imread("in/a.tif"))
    assert next(iter(cropctl.Dataset("out"))).image.shape == (20, 30, 6)


def test_a_model_may_change_the_channels_of_a_stretched_stack():
    pixels = write_fading_stack()
    run_model("brightest", {"convert": {"stretch": [2, 98], "dtype": "float32"}})
    with tifffile.TiffFile("out/images/a.tif") as file:
        assert file.series[0].axes == "ZYX"
        np.testing.assert_allclose(file.asarray(), stretched(pixels, (0, 2, 3)).max(axis=1), atol=1e-6)


def test_a_models_results_stay_apart_where_no_tiff_is_written():
    write_fading_stack()
    run_model("negative", encode="npy")
    assert sorted(record["key"] for record in records("out")) == ["a_p0000", "a_p0001", "a_p0002"]


def test_pages_are_not_stretched_apart_after_untile():
    write_fading_stack()
    cli("tile", "in", "-o", "tiles", "--size", 16)
    stop = cli("apply", "tiles", "-o", "out", "--step", "untile: {}", *STRETCH, status=2)
    assert "stretch the tiles first" in stop.stderr
