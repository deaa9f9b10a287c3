"""The images of a YOLO output are such that Ultralytics, which reads a TIFF page by page, loads them."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import yaml
from PIL import Image, ImageSequence
from rasterio.transform import Affine

import cropctl
from tests.support.jobs import cli, noise, save
from tests.support.label_sets import put

TILE = "tile", "images", "--labels", "labels", "-o", "out", "--size", 32
GROUND = Affine(10, 0, 500_000, 0, -10, 4_000_000)


@pytest.fixture(autouse=True)
def _labels(_in_tmp_path):
    put(Path(), {"labels/a.txt": "0 .25 .5 .2 .2\n"})


def scene(pixels, mask=None):
    Path("images").mkdir()
    options = {"crs": "EPSG:32633", "transform": GROUND, "dtype": pixels.dtype, "photometric": "minisblack"}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open("images/a.tif", "w", "GTiff", 64, 32, pixels.shape[2], **options) as file,
    ):
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)
    return pixels


def tiles():
    return sorted(Path("out/images").iterdir())


def pages_of(path):
    with Image.open(path) as image:
        return np.stack([np.asarray(page) for page in ImageSequence.Iterator(image)], axis=2)


def declared_channels():
    return yaml.safe_load(Path("out/data.yaml").read_text()).get("channels")


@pytest.mark.parametrize("bands", [2, 4, 10])
@pytest.mark.parametrize("kind", ["tif", "npy"])
def test_each_band_is_a_page_and_cropctl_reads_them_back(bands, kind):
    pixels = scene(noise(32, 64, bands)) if kind == "tif" else save("images/a.npy", noise(32, 64, bands))
    cli(*TILE, "--strict")
    np.testing.assert_array_equal(np.hstack([pages_of(path) for path in tiles()]), pixels)
    assert declared_channels() == bands

    np.testing.assert_array_equal(np.hstack([sample.image for sample in cropctl.Dataset("out")]), pixels)
    cli("untile", "out", "-o", "back")
    np.testing.assert_array_equal(cropctl.Dataset("back")[0].image, pixels)
    cli("tile", "out/images/*.tif", "-o", "loose", "--size", 32, "--strict")
    np.testing.assert_array_equal(np.hstack([sample.image for sample in cropctl.Dataset("loose")]), pixels)


def test_pages_keep_their_place_and_an_internal_mask_is_no_page():
    has_data = np.arange(64) < np.full((32, 1), 50)
    pixels = scene(noise(32, 64, 4), has_data)
    cli(*TILE)
    np.testing.assert_array_equal(
        np.hstack([pages_of(path) for path in tiles()]), pixels * has_data[..., None]
    )
    with rasterio.open(tiles()[1]) as file:
        assert (file.transform.c, file.crs) == (500_320, "EPSG:32633")


def test_three_bands_get_no_page_for_a_mask_either():
    has_data = np.arange(64) < np.full((32, 1), 50)
    pixels = scene(noise(32, 64), has_data)
    cli(*TILE)
    with tifffile.TiffFile(tiles()[1]) as file:
        (page,) = file.pages
        np.testing.assert_array_equal(page.asarray(), (pixels * has_data[..., None])[:, 32:])
    cli("untile", "out", "-o", "back")
    np.testing.assert_array_equal(cropctl.Dataset("back")[0].image, pixels * has_data[..., None])


def test_other_formats_keep_one_page():
    pixels = scene(noise(32, 64, 4))
    cli(*TILE, "--labels-to", "coco")
    with rasterio.open(tiles()[0]) as file:
        np.testing.assert_array_equal(file.read().transpose(1, 2, 0), pixels[:, :32])


def test_a_photo_with_alpha_is_loaded_as_rgb():
    save("images/a.png", noise(32, 64, 4))
    cli(*TILE)
    assert ({path.suffix for path in tiles()}, declared_channels()) == ({".png"}, None)


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("kind", ["tif", "npy"])
def test_more_than_eight_bits_stop_with_two_ways_on(dtype, kind):
    pixels = (noise(32, 64, 3, np.float32) * 2000).astype(dtype)
    if kind == "tif":
        scene(pixels)
    else:
        save("images/a.npy", pixels)
    message = cli(*TILE, status=2).stderr
    assert not Path("out").exists()

    cli(*TILE, *shlex.split(message[message.index("--step") :]))
    stretched = cropctl.Dataset("out")[0].image
    assert (stretched.dtype, stretched.min(), stretched.max()) == (np.uint8, 0, 255)
    assert "--encode tiff" in message
    cli(*TILE, "--encode", "tiff", "--overwrite")
    np.testing.assert_array_equal(tifffile.imread(tiles()[0]), pixels[:, :32])
