"""Only alpha is alpha, and what lies under transparency does not show."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.enums import ColorInterp

import cropctl
from tests.support.image_files import by_rasterio, by_tifffile, photo
from tests.support.jobs import cli, load, noise, report, save
from tests.support.label_sets import put

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

APPLY = "apply", "in", "-o", "out", "--strict"
HALVE = "--step", "resize: {scale: 0.5, filter: box}"
TO_RGB = "--step", "convert: {color: rgb}"
INSIDE = np.indices((48, 64))[1] >= 21


def write(data):
    put(Path("in"), {"a.tif": data})


def on_white(pixels):
    image = Image.fromarray(pixels).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)


def halved(pixels):
    return pixels.reshape(24, 2, 32, 2, -1).mean(axis=(1, 3))


def stains(dtype=np.uint8):
    """The fourth is zero over a third of the image."""
    pixels = noise(48, 64, 4, dtype)
    pixels[~INSIDE, 3] = 0
    return pixels


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize(("color", "mode"), [("rgb", "RGB"), ("gray", "L")])
def test_transparency_is_laid_on_white(color, mode, channels):
    pixels = save("in/a.png", noise(20, 30, channels))
    cli(*APPLY, "--step", f"convert: {{color: {color}}}")
    assert abs(load("out/images/a.png") - np.asarray(on_white(pixels).convert(mode), int)).max() <= 1


@pytest.mark.parametrize(("earlier", "white"), [("scale: 1/255", 1), ("dtype: float32", 255)])
def test_white_follows_the_range_of_earlier_steps(earlier, white):
    pixels = save("in/a.png", noise(20, 30, 4))
    cli(*APPLY, "--step", f"convert: {{{earlier}}}", *TO_RGB, "--encode=npy")
    assert abs(load("out/images/a.npy") * 255 / white - np.asarray(on_white(pixels))[..., :3]).max() <= 1


def test_ignored_alpha_is_a_band_like_any_other():
    pixels = save("in/a.png", stains())
    cli(*APPLY, *HALVE, *TO_RGB, "--ignore=alpha")
    assert abs(load("out/images/a.png") - halved(pixels)[..., :3]).max() <= 1


def test_the_white_counts_neither_in_a_stretch_nor_as_valid():
    pixels = np.dstack([noise(48, 64, 3, np.uint16) // 100, INSIDE * np.uint16(65535)])
    write(by_tifffile(pixels, photometric="rgb"))
    cli(*APPLY, "--step", "convert: {color: rgb, stretch: [0, 100], dtype: uint8}")
    inside = pixels[INSIDE][:, :3].astype(float)
    expected = (inside - inside.min(0)) / np.ptp(inside, axis=0) * 255
    assert abs(load("out/images/a.tif")[INSIDE] - expected).max() <= 1
    steps = *TO_RGB, "--step", "tile: {size: 16}", "--step", "filter: {min_valid: 0.9}"
    assert report(*APPLY, *steps, "--overwrite")["samples"] == 6


@pytest.mark.parametrize(
    ("writer", "pixels"),
    [
        (by_rasterio, stains()),
        (lambda pixels: by_tifffile(pixels, photometric="rgb"), stains(np.uint16)),
        (lambda pixels: by_tifffile(pixels, photometric="rgb", extrasamples=["assocalpha"]), stains()),
        (by_rasterio, stains() * np.uint8([1, 1, 1, 0])),
    ],
    ids=["GDAL", "tifffile", "tagged as premultiplied", "an empty stain"],
)
def test_a_band_with_the_tag_of_alpha_is_a_band(writer, pixels):
    write(writer(pixels))
    with rasterio.open("in/a.tif") as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    assert len(report(*APPLY, *HALVE)["choices"]) == 1
    assert abs(tifffile.imread("out/images/a.tif") - halved(pixels)).max() <= 1
    with rasterio.open("out/images/a.tif") as file:
        assert ColorInterp.alpha not in file.colorinterp


def test_alpha_that_is_mostly_clear_is_still_alpha():
    pixels = np.zeros((256, 256, 4), np.uint8)
    pixels[:9, :9] = 200, 100, 50, 255
    write(by_rasterio(pixels, tiled=True, blockxsize=64, blockysize=64))
    cli(*APPLY, *HALVE)
    assert load("out/images/a.tif")[0, 4].tolist() == [200, 100, 50, 128]


def test_alpha_of_0_and_255_in_16_bits_marks_the_valid_pixels():
    pixels = np.full((48, 64, 4), [900, 800, 700, 255], np.uint16) * INSIDE[..., None]
    write(by_rasterio(pixels, photometric="rgb", alpha="yes"))
    cli(*APPLY, *HALVE, *TO_RGB)
    with rasterio.open("out/images/a.tif") as file:
        assert set(file.read(1, masked=True).compressed()) == {900}


@pytest.mark.parametrize("keys", ["color: rgb", "color: rgb, background: 255", "color: rgba"])
def test_infrared_is_never_taken_for_alpha(keys):
    write(by_rasterio(stains(), photometric="rgb", alpha="unspecified"))
    cli(*APPLY, "--step", f"convert: {{{keys}}}")
    result = tifffile.imread("out/images/a.tif")
    assert np.array_equal(result[..., :3], stains()[..., :3]) and (result[..., 3:] == 255).all()


@pytest.mark.parametrize(
    ("alpha", "member"), [(stains()[..., 3], "a.npy"), (INSIDE * np.uint8(255), "a.png")]
)
def test_a_band_does_not_go_into_a_shard_as_alpha(alpha, member):
    write(by_rasterio(pixels := np.dstack([photo(), alpha])))
    cli(*APPLY, "--format=webdataset")
    with tarfile.open(next(Path("out").rglob("*.tar"))) as tar:
        assert member in tar.getnames()
    assert np.array_equal(cropctl.Dataset("out")[0].image, pixels)


@pytest.mark.parametrize("stored_first", [False, True])
def test_premultiplied_colours_are_divided_for_other_codecs_and_for_convert(stored_first):
    premultiplied = Image.fromarray(noise(20, 30, 4)).convert("RGBa").tobytes()
    pixels = np.frombuffer(premultiplied, np.uint8).reshape(20, 30, 4)
    write(by_tifffile(pixels, photometric="rgb", extrasamples=["assocalpha"]))
    straight, source = load("in/a.tif"), "in"  # Pillow divides by alpha
    if stored_first:
        cli("apply", "in", "-o", source := "stored")
        assert np.array_equal(tifffile.imread("stored/images/a.tif"), pixels)
    cli("apply", source, "-o", "png", "--encode=png", "--strict")
    assert abs(load("png/images/a.png") - straight.astype(int)).max() <= 1
    cli("apply", source, "-o", "flat", *TO_RGB, "--strict")
    assert abs(load("flat/images/a.tif") - np.asarray(on_white(straight), int)[..., :3]).max() <= 1


def test_real_alpha_is_kept(corpus):
    for name in "geotiff/usda_naip_256_webp_z3.tif", "tiff/strike.tif", "tiff/tiff_16bit_RGBa.tiff":
        assert report("apply", corpus / "data/formats" / name, "-o", Path(name).stem)["choices"] == []
        with rasterio.open(next(Path(Path(name).stem, "images").iterdir())) as file:
            assert file.colorinterp[3] == ColorInterp.alpha
