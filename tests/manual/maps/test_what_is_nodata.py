"""Pixels without data are told as GDAL tells them, and never pass for data or leak into it."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

import cropctl
from cropctl.job.worker import encoding
from tests.support.image_files import GROUND, by_rasterio, by_tifffile, photo
from tests.support.jobs import cli, load, noise, report, save
from tests.support.label_sets import put

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

APPLY = "apply", "in", "-o", "out"
VALID = np.add(*np.indices((48, 64))) > 30  # a collar across the top left corner
LOWEST = np.finfo(np.float32).min


def heights(nodata):
    return np.where(VALID, 100 + 50 * noise(48, 64, 0, np.float32), np.float32(nodata))


def write(data):
    put(Path("in"), {"a.tif": data})


def tagged(pixels, nodata, **options):
    return by_tifffile(pixels, extratags=[(42113, "s", 0, nodata)], **options)


def valid_by_gdal(path):
    with rasterio.open(path) as file:
        return file.dataset_mask() != 0


@pytest.mark.parametrize(
    ("tag", "value"),
    [
        ("-3.402823e+38", LOWEST),
        ("-3.40282e+38", LOWEST),
        ("3.402823e+38", -LOWEST),
        ("-1.#INF", -np.inf),
        ("-1.#INF", LOWEST),
        ("1.#QNAN", np.nan),
    ],
)
def test_nodata_at_the_end_of_floats_is_left_out_of_a_stretch(tag, value):
    write(tagged(pixels := heights(value), tag))
    cli(*APPLY, "--step", "convert: {stretch: [2, 98], dtype: uint8}")
    low, high = np.percentile(pixels[VALID], [2, 98])
    expected = ((pixels[VALID] - low) / (high - low)).clip(0, 1) * 255
    assert abs(load("out/images/a.tif")[VALID] - expected).max() <= 1
    assert np.array_equal(valid_by_gdal("out/images/a.tif"), VALID)
    (statistics,) = report("inspect", "in", "--deep")["statistics"]
    assert statistics["mean"] == pytest.approx([pixels[VALID].mean()])


def test_rounded_nodata_masks_what_gdal_masks_and_changes_no_value():
    write(tagged(heights(LOWEST), "-3.402823e+38"))
    cli(*APPLY)
    assert np.array_equal(tifffile.imread("out/images/a.tif"), heights(LOWEST))
    assert np.array_equal(valid_by_gdal("in/a.tif"), VALID)
    assert np.array_equal(valid_by_gdal("out/images/a.tif"), VALID)


@pytest.mark.parametrize("nodata", [-9999, np.nan])
@pytest.mark.parametrize("bands", [1, 2])
@pytest.mark.parametrize("output", ["--format=npy", "--format=webdataset", "--encode=npy"])
def test_nodata_is_zero_after_normalising_where_nothing_can_mark_it(output, bands, nodata):
    pixels = np.dstack([heights(nodata), heights(nodata)[:, ::-1]])[..., :bands]
    pixels[..., -1] = np.where(VALID, heights(0) * bands, nodata)
    write(by_rasterio(pixels, nodata=nodata))
    (statistics,) = report("inspect", "in", "--deep")["statistics"]
    cli(*APPLY, "--step", statistics["step"].removeprefix("- "), output)
    image, data = cropctl.Dataset("out")[0].image, pixels[VALID]
    assert not image[~VALID].any()
    np.testing.assert_allclose(image[VALID], (data - data.mean(0)) / data.std(0), atol=1e-3)
    cli("apply", "out", "-o", "map")
    assert np.array_equal(valid_by_gdal("map/images/a.tif"), VALID)


def test_nodata_is_zero_after_a_stretch_to_floats():
    write(by_rasterio(heights(-9999)[..., None], nodata=-9999))
    cli(*APPLY, "--step", "convert: {stretch: [2, 98]}", "--encode=npy")
    assert np.array_equal(load("out/images/a.npy").squeeze() > 0, VALID)
    assert load("out/images/a.npy").min() == 0


@pytest.mark.parametrize("filter", ["bilinear", "lanczos"])
@pytest.mark.parametrize("scale", [0.5, 2])
def test_masked_pixels_get_no_weight_in_a_resize(scale, filter):
    write(by_rasterio(np.where(VALID, 40, 250).astype(np.uint8)[..., None], VALID))
    cli(
        *APPLY,
        "--step",
        "flip: {axis: horizontal}",
        "--step",
        f"resize: {{scale: {scale}, filter: {filter}}}",
    )
    valid = valid_by_gdal("out/images/a.tif")
    assert 0.8 < valid.mean() < 0.9 and set(load("out/images/a.tif")[valid]) == {40}


def test_masked_pixels_of_an_overview_get_no_weight():
    valid = np.indices((96, 96))[1] >= 34
    Path("in").mkdir()
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open("in/a.tif", "w", "GTiff", 96, 96, 1, "EPSG:32633", GROUND, "uint8") as file,
    ):
        file.write(np.where(valid, 40, 250).astype(np.uint8), 1)
        file.write_mask(valid)
        file.build_overviews([2])
    cli(*APPLY, "--step", "resize: {pixel_size: 30m}")
    assert set(load("out/images/a.tif")[valid_by_gdal("out/images/a.tif")]) == {40}


def test_nan_gets_no_weight_in_a_resize_without_a_nodata_tag():
    save("in/a.npy", heights(np.nan))
    cli(*APPLY, "--step", "resize: {scale: 0.5, filter: box}", "--encode=npy")
    cells = np.ma.masked_invalid(heights(np.nan)).reshape(24, 2, 32, 2)
    expected = cells.mean(axis=(1, 3)).filled(np.nan)
    np.testing.assert_allclose(load("out/images/a.npy").squeeze(), expected, rtol=1e-5)


@pytest.mark.parametrize(("codec", "streamed"), [("png", False), ("npy", False), ("npy", True)])
def test_masked_pixels_are_blanked_where_the_mask_cannot_be_written(codec, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(encoding, "STREAMED_BYTES", 0)
    write(by_rasterio(photo(), VALID))
    result = report(*APPLY, "--encode", codec, "--strict")
    assert np.array_equal(load(f"out/images/a.{codec}"), photo() * VALID[..., None])
    assert result["choices"] == [encoding.BLANKED]


def test_blanking_leaves_the_fill_of_padding():
    write(by_rasterio(photo(), VALID))
    cli(*APPLY, "--encode=png", "--step", "pad: {size: 64, fill: 114}")
    expected = np.pad(photo() * VALID[..., None], ((8, 8), (0, 0), (0, 0)), constant_values=114)
    assert np.array_equal(load("out/images/a.png"), expected)


def test_nodata_in_a_palette_becomes_an_internal_mask():
    colors = np.zeros((3, 256), np.uint16)  # all black, so the colour cannot tell
    write(tagged(np.where(VALID, 1, 7).astype(np.uint8), "7", colormap=colors))
    cli("tile", "in", "-o", "tiles", "--size", 16, "--min-valid", 0.01, "--strict")
    cli("untile", "tiles", "-o", "out")
    assert not Path("tiles/images/a_y00000_x00000.tif").exists()
    assert np.array_equal(valid_by_gdal("out/images/a.tif"), valid_by_gdal("in/a.tif"))


def test_a_nodata_colour_becomes_an_internal_mask():
    pixels = np.where(VALID[..., None], photo(), np.uint8([1, 2, 3]))
    pixels[-1, -1] = 1, 2, 4
    metadata = '<GDALMetadata><Item name="NODATA_VALUES">1 2 3</Item></GDALMetadata>'
    write(by_tifffile(pixels, extratags=[(42112, "s", 0, metadata)]))
    cli(*APPLY, "--strict")
    assert np.array_equal(valid_by_gdal("out/images/a.tif"), valid_by_gdal("in/a.tif"))
    assert np.array_equal(valid_by_gdal("out/images/a.tif"), VALID)


@pytest.mark.parametrize("scale", ["", "scale: 1/255, "])
def test_normalising_into_integers_is_an_error(scale):
    save("in/a.png", photo())
    error = cli(*APPLY, "--step", f"convert: {{{scale}mean: 0.5, std: 0.25, dtype: uint8}}", status=2).stderr
    assert "leave out `dtype`" in error and not Path("out").exists()


def test_a_fixed_range_goes_into_integers_in_two_steps():
    save("in/a.png", photo())
    cli(*APPLY, "--step", "convert: {mean: 50, std: 100}", "--step", "convert: {scale: 255, dtype: uint8}")
    assert abs(load("out/images/a.png") - ((photo() - 50.0) / 100).clip(0, 1) * 255).max() <= 0.51
