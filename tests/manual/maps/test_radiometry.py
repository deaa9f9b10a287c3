import numpy as np
import pytest
import rasterio

import cropctl
from cropctl.core.percentiles import percentiles
from tests.support.jobs import cli, load, noise, report, save
from tests.support.maps_and_slides import read_map, write_map

DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float16", "float32", "float64"]


def convert(settings, *more, status=0):
    return cli("apply", "in", "-o", "out", "--step", f"convert: {{{settings}}}", *more, status=status)


def stretched(pixels, valid, percents=(2, 98)):
    bands = range(pixels.shape[2])
    low, high = np.transpose([np.percentile(pixels[..., n][valid[..., n]], percents) for n in bands])
    return ((pixels - low) / (high - low)).clip(0, 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_percentiles_are_numpys(dtype):
    rng, wanted = np.random.default_rng(0), [0, 0.1, 2, 50, 98, 100]
    spread = min(np.iinfo(dtype).max, 1 << 40) if "int" in dtype else 1000
    values = (rng.uniform(0 if "uint" in dtype else -1, 1, (2, 999)) * spread).astype(dtype)
    found = percentiles(lambda: (list(part) for part in np.hsplit(values, 3)), 2, values.dtype, wanted)
    np.testing.assert_allclose(found, np.percentile(np.float64(values), wanted, axis=1).T, rtol=1e-12)


def test_bands_in_any_order_keep_their_names_and_lose_their_colours():
    pixels = write_map("in/a.tif", noise(20, 30, 5, np.uint16))
    with rasterio.open("in/a.tif", "r+") as file:
        file.descriptions = "blue", "green", "red", "nir", "swir"
    convert("bands: [3, 2, 2]")
    np.testing.assert_array_equal(read_map("out/images/a.tif")[0], pixels[..., [3, 2, 2]])
    with rasterio.open("out/images/a.tif") as file:
        assert file.descriptions == ("nir", "red", "red")


def test_a_stretch_leaves_nodata_out_and_gives_no_valid_pixel_its_value():
    pixels = noise(60, 50, 3, np.uint16) | 1
    pixels[:30] = 0
    write_map("in/a.tif", pixels, nodata=0)
    convert("bands: [2, 1, 0], stretch: [2, 98], dtype: uint8", "--strict")
    result, profile = read_map("out/images/a.tif")
    expected = np.rint(255 * stretched(pixels, pixels > 0))[..., ::-1].clip(1, 255)
    np.testing.assert_array_equal(result[30:], expected[30:])
    assert (profile["nodata"], result[:30].max()) == (0, 0)


@pytest.mark.parametrize("kind", ["nan", "mask", "alpha", "unrecorded", "padding"])
def test_a_stretch_counts_only_valid_pixels(kind):
    pixels, steps = noise(40, 40, 3, np.uint16) // 2 + 9000, []
    given, options, settings = pixels.copy(), {}, "stretch: [2, 98], dtype: float32"
    given[:20] = 0
    if kind == "nan":
        given = np.where(given, given, np.nan).astype(np.float32)
    elif kind == "mask":
        options = {"valid": given[..., 0] > 0}
    elif kind == "alpha":
        given = np.dstack([given, (given[..., 0] > 0) * np.uint16(65535)])
        options = {"photometric": "RGB", "alpha": "YES"}
    elif kind == "unrecorded":
        settings += ", nodata: 0"
    else:
        given, steps = given[20:], ["--step", "pad: {amount: [[20, 0], [0, 0]]}"]
    write_map("in/a.tif", given, **options)
    cli("apply", "in", "-o", "out", *steps, "--step", f"convert: {{{settings}}}")
    result = read_map("out/images/a.tif")[0]
    np.testing.assert_allclose(result[20:, :, :3], stretched(pixels[20:], pixels[20:] > 0), atol=1e-6)


@pytest.mark.parametrize("by_window", [False, True])
def test_a_stretch_is_the_same_for_all_tiles(by_window, monkeypatch):
    pixels = (noise(96, 64, 2, np.float32) + np.arange(96)[:, None, None]).astype(np.float32)
    write_map("in/a.tif", pixels, tiled=True, blockxsize=32, blockysize=32)
    monkeypatch.setattr("cropctl.plan.nodata.BAND_BYTES", 4000)
    limit = ["--set", "input.max_pixels=2000"] * by_window
    cli("tile", "in", "-o", "tiles", "--size", 32, "--step", "convert: {stretch: [2, 98]}", *limit)
    cli("untile", "tiles", "-o", "out")
    np.testing.assert_allclose(read_map("out/images/a.tif")[0], stretched(pixels, pixels > -1), atol=1e-6)


def test_tiles_are_not_stretched_apart_unsaid():
    save("in/a.png", noise(32, 32))
    steps = "--step", "tile: {size: 16}", "--step", "convert: {stretch: [2, 98]}"
    assert "put it before the tiling" in cli("apply", "in", "-o", "out", *steps, status=2).stderr
    cli("tile", "in", "-o", "tiles", "--size", 8)
    again = cli("apply", "tiles", "-o", "out", "--step", "untile", *steps, status=2)
    assert "put it before the tiling" in again.stderr


def test_a_flat_or_empty_band_does_not_fail():
    write_map("in/a.tif", np.dstack([np.full((8, 8), 7, np.int16), np.full((8, 8), -1, np.int16)]), nodata=-1)
    convert("stretch: [2, 98], dtype: uint8")
    result, profile = read_map("out/images/a.tif")
    assert (profile["nodata"], np.unique(result[..., 0]).tolist(), result[..., 1].max()) == (0, [1], 0)


def test_nodata_replaces_the_sources_value():
    pixels = np.array([[[-9999], [255], [3.0], [np.nan]]], np.float32)
    write_map("in/a.tif", pixels, nodata=-9999)
    convert("scale: 1, dtype: uint8, nodata: 255")
    result, profile = read_map("out/images/a.tif")
    assert (profile["nodata"], result.ravel().tolist()) == (255, [255, 254, 3, 255])


def test_masks_are_left_alone():
    save("in/a.png", noise(16, 16))
    mask = save("masks/a.png", noise(16, 16, 0) % 3)
    convert("bands: [1], stretch: [10, 90], nodata: 0", "--masks", "masks")
    np.testing.assert_array_equal(load("out/masks/a.png"), mask)


def test_in_a_pipeline_object():
    pixels = noise(16, 16, 4, np.uint16)
    step = {"convert": {"bands": [3, 0], "stretch": [5, 95], "dtype": "float32"}}
    (result,) = cropctl.Pipeline([step]).apply(pixels)
    np.testing.assert_allclose(result, stretched(pixels, pixels >= 0, (5, 95))[..., [3, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "status", "words"),
    [
        ("stretch: [98, 2]", 2, "a lower and a higher percentile"),
        ("stretch: [0.02, 0.98]", 2, "write [2, 98]"),
        ("stretch: [2, 98], scale: 2", 2, "takes the place of"),
        ("bands: [-1]", 2, "counted from 0"),
        ("bands: []", 2, "bands"),
        ("bands: [1, 2, 3]", 1, "has no band 3; count its 3 from 0"),
        ("stretch: [2, 98], nodata: -1", 1, "does not fit in uint8"),
    ],
)
def test_bad_settings(settings, status, words):
    save("in/a.png", noise(8, 8))
    assert words in convert(settings, status=status).stderr


def test_inspect_gives_percentiles_of_valid_pixels():
    pixels = noise(50, 50, 2, np.uint16) // 64 + 1
    pixels[:10] = 0
    write_map("in/a.tif", pixels, nodata=0)
    (group,) = report("inspect", "in", "--deep")["statistics"]
    for percent in (2, 50, 98):
        assert group[f"p{percent}"] == np.percentile(pixels[10:], percent, (0, 1), method="nearest").tolist()
