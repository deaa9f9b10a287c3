"""`--pixel-size` and `--input-pixel-size` on maps and slides."""

import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from pyproj import Geod, Transformer

from tests.support.jobs import cli, load, noise, report

APPLY = ("apply", "in", "-o", "out")


def slide(name, microns, pixels, levels=()):
    Path("in").mkdir(exist_ok=True)
    scale = {"resolution": (1e4 / microns,) * 2, "resolutionunit": "CENTIMETER"} if microns else {}
    with tifffile.TiffWriter(f"in/{name}.tif") as file:
        file.write(pixels, tile=(16, 16), metadata=None, **scale)
        for level in levels:
            file.write(level, tile=(16, 16), subfiletype=1, metadata=None)


def scene(crs, transform):
    Path("in").mkdir()
    with rasterio.open("in/a.tif", "w", "GTiff", 400, 400, 1, crs, transform, "uint8") as file:
        file.write(noise(400, 400, 0), 1)


@pytest.mark.parametrize("latitude", [60, -35, 0])
@pytest.mark.parametrize(("crs", "step"), [("EPSG:3857", 0.7), ("EPSG:3395", 0.7), ("EPSG:4326", 6e-6)])
def test_metres_are_those_on_the_ground(crs, step, latitude):
    west, north = Transformer.from_crs(4326, crs, always_xy=True).transform(10, latitude)
    scene(crs, rasterio.Affine(step, 0, west, 0, -step, north))
    cli(*APPLY, "--step", "resize: {pixel_size: 1m}")
    with rasterio.open("out/images/a.tif") as file:
        to_degrees = Transformer.from_crs(crs, 4326, always_xy=True).transform
        corner, right, below = (to_degrees(*file.xy(*place)) for place in ((0, 0), (0, 1), (1, 0)))
    for neighbour in right, below:
        assert Geod(ellps="WGS84").inv(*corner, *neighbour)[2] == pytest.approx(1, abs=0.01)


def test_a_map_of_a_continent_has_no_one_pixel_size():
    scene("EPSG:4326", rasterio.Affine(0.1, 0, 0, 0, -0.1, 70))
    assert "too many degrees" in cli(*APPLY, "--step", "resize: {pixel_size: 10km}", status=1).output


@pytest.mark.parametrize(("microns", "side"), [(0.499, 400), (0.509, 400), (0.48, 384)])
def test_within_2_percent_nothing_is_resampled(microns, side):
    slide("a", microns, noise(400, 400))
    cli(*APPLY, "--step", "resize: {pixel_size: 0.5um}")
    result = load("out/images/a.tif")
    assert result.shape == (side, side, 3) and np.array_equal(result, noise(400, 400)) == (side == 400)


def test_nor_is_a_level_that_is_so_near():
    level = noise(200, 300, seed=1)
    slide("a", 0.495, noise(803, 1201), [level])
    cli(*APPLY, "--step", "resize: {pixel_size: 2um}")
    assert np.array_equal(load("out/images/a.tif"), level)


def test_tiles_of_a_real_slide_at_nearly_its_scale_are_openslides(corpus):
    openslide = pytest.importorskip("openslide")
    path = next((corpus / "data/slides").glob("[cC][mM][uU]*.svs"))
    cli("tile", path, "-o", "out", "--size", 1024, "--pixel-size", "0.5um")
    expected = openslide.OpenSlide(path).read_region((1024, 1024), 0, (1024, 1024)).convert("RGB")
    assert np.array_equal(load(next(Path("out/images").glob("*_y01024_x01024.*"))), expected)


@pytest.mark.parametrize("unknown", [None, 1000])
def test_the_given_size_is_only_for_the_slides_that_record_none(unknown):
    command = (*APPLY, "--step", "resize: {pixel_size: 1um}", "--input-pixel-size", "0.5um")
    for name in "abcd":
        slide(name, 0.25, noise(64, 64))
    assert "every image records" in report(*command)["choices"][0]
    assert [len(load(f"out/images/{name}.tif")) for name in "abcd"] == [32] * 4
    slide("e", unknown, noise(64, 64))
    assert "only in the images that record no size" in report(*command)["choices"][0]
    assert [len(load(f"out/images/{name}.tif")) for name in "abcde"] == [16, 16, 16, 16, 32]


def test_a_pixel_a_millimetre_is_named():
    slide("a", 1000, noise(64, 64))
    command = ("tile", "in", "-o", "out", "--size", 32, "--pixel-size", "0.5um")
    message = cli(*command, status=2).output
    assert "records pixels of 1mm" in message
    assert report(*command, *re.search(r"`(--.*)`", message)[1].split())["samples"] == 4
