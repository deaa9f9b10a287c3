"""NoData stays NoData, valid pixels stay valid, and gaps take the fill. GDAL reads the results."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import cropctl
from cropctl.plan import render, stages
from tests.support.jobs import cli, load, noise, save

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def through(bands, nodata, *steps):
    """The masked (C, H, W) result of the steps."""
    count, height, width = bands.shape
    with rasterio.open("a.tif", "w", "GTiff", width, height, count, dtype=bands.dtype, nodata=nodata) as file:
        file.write(bands)
    cropctl.run({"input": "a.tif", "steps": list(steps), "output": "out"})
    with rasterio.open("out/images/a.tif") as file:
        return file.read(masked=True)


def test_dark_pixels_stay_valid_in_a_stretch_to_8_bits():
    bands = np.arange(1200, dtype=np.uint16).reshape(1, 30, 40)
    result = through(bands, 0, {"convert": {"scale": 1 / 3.855, "mean": 126 / 3.855, "dtype": "uint8"}})
    assert np.array_equal(result.mask, bands == 0)
    expected = np.rint((bands.astype(np.float32) - 126) / np.float32(3.855)).clip(1, 255)
    assert np.array_equal(result.compressed(), expected[bands != 0])


@pytest.mark.parametrize(
    ("dtype", "nodata", "convert"),
    [
        ("uint8", 0, {"mean": [10, 20, 30], "std": [2, 3, 4]}),
        ("uint8", 255, {"scale": [1, 2, 3], "dtype": "uint8"}),
        ("int16", -9999, {"scale": 1, "mean": [-9999, -10009, -10019], "dtype": "uint8"}),
        ("float32", np.nan, {"scale": 1, "mean": 100, "dtype": "uint8"}),
        ("uint8", 0, {"color": "gray", "scale": 0.1, "dtype": "uint8"}),
        ("uint8", 0, {"color": "rgba"}),
    ],
)
def test_a_conversion_keeps_what_is_nodata_and_what_is_not(dtype, nodata, convert):
    bands = np.random.default_rng(0).integers(1, 255, (3, 20, 30)).astype(dtype)
    bands[:, 10, :3] = 1
    bands[:, :4] = nodata
    result = through(bands, nodata, {"convert": convert})
    assert result.mask[:, :4].all() and not result.mask[:, 4:].any()


def test_a_resize_does_not_make_nodata_of_valid_pixels():
    bands = np.ones((1, 16, 16), np.uint8)
    bands[..., 6:9] = 255  # Lanczos undershoots beside the edge, and is clipped to 0
    assert not through(bands, 0, {"resize": {"size": 40, "filter": "lanczos"}}).mask.any()


@pytest.mark.parametrize(
    ("cut", "lost", "gap"),
    [("--size=8", "y00000_x00008", np.s_[:8, 8:]), ("--block=2", "b1", np.s_[::2, 1::2])],
)
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_argmax_leaves_the_fill_where_no_tile_lies(cut, lost, gap, dtype):
    logits = save("in/a.npy", noise(16, 16, 3, dtype))
    cli("tile", "in", cut, "--encode=npy", "-o", "tiles")
    for tile in Path("tiles/images").iterdir():
        if lost not in tile.name:
            save(f"logits/{tile.name}", np.load(tile))
    cli("untile", "tiles", "--predictions=logits", "--argmax", "--missing=fill", "--fill=255", "-o", "out")
    expected = logits.argmax(axis=2)
    expected[gap] = 255
    assert np.array_equal(load("out/predictions/a.png"), expected)


@pytest.mark.parametrize("nodata", [None, 0])
def test_a_row_that_needs_more_than_a_window_is_added_up_in_pieces(monkeypatch, nodata):
    bands = noise(900, 200, 0).clip(1)[None]
    if nodata is not None:
        bands[:, :500, :120] = nodata
    step = {"resize": {"size": [3, 4]}}
    whole = through(bands, nodata, step)
    monkeypatch.setattr(render, "WINDOW_BYTES", 20_000)
    monkeypatch.setattr(stages.Resampled, "_resample", None)
    pieces = through(bands, nodata, step)
    assert np.array_equal(pieces.mask, whole.mask) and np.abs(pieces.astype(int) - whole).max() <= 1
    if nodata is None:
        pillow = Image.fromarray(bands[0].astype(np.float32)).resize((4, 3), Image.Resampling.BILINEAR)
        assert np.abs(pieces[0] - np.asarray(pillow)).max() <= 0.51


def test_a_huge_pad_that_is_resized_is_never_held(monkeypatch):
    monkeypatch.setattr(render, "WINDOW_BYTES", 1 << 20)
    pipeline = cropctl.Pipeline([{"pad": {"amount": 2000, "fill": 7}}, {"resize": {"size": 2}}])
    pipeline.apply(np.full((8, 8, 3), 7, np.uint8))  # compiles
    tracemalloc.start()
    (result,) = pipeline.apply(np.full((8, 8, 3), 7, np.uint8))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 7).all() and peak < 4 << 20  # the padded image has 48 MB
