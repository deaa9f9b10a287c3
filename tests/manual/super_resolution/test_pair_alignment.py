"""Masks and pairs that may not lie on their image, made pairs, and results that are empty."""

import io
import re
import shlex
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from tests.support.jobs import cli, load, noise, records, report, save

APPLY = ("apply", "in", "-o", "out")
MAKE_PAIRS = ("tile", "in", "-o", "out", "--size", 32, "--step", "make_pair: {scale: 4}")


def offers(message):
    return [shlex.split(flags) for flags in re.findall(r"`(--[^`]*)`", message)]


def exif_of(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def geotiff(path, pixels, west=5000, crs="EPSG:32633", step=10, **options):
    Path(path).parent.mkdir(exist_ok=True)
    ground = {"crs": crs, "transform": rasterio.Affine(step, 0, west, 0, -step, 9000)}
    height, width = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype=pixels.dtype, **ground, **options) as file:
        file.write(pixels, 1)


@pytest.mark.parametrize("role", ["masks", "pairs"])
@pytest.mark.parametrize(("orientation", "size"), [(3, (8, 12)), (2, (8, 12)), (6, (8, 8))])
def test_a_turned_photo_with_an_unturned_companion_stops(role, orientation, size):
    stored = save("in/a.png", noise(*size), exif=exif_of(orientation))
    companion = save("other/a.png", noise(*size, 0))
    command = (*APPLY, f"--{role}", "other")
    upright, as_stored = offers(cli(*command, status=2).output)
    assert not list(Path("out").rglob("*.png"))
    with Image.open("in/a.png") as photo:
        turned = np.asarray(ImageOps.exif_transpose(photo))
    for flags, expected in (upright, turned), (as_stored, stored):
        cli(*command, *flags, "--overwrite")
        assert np.array_equal(load("out/images/a.png"), expected)
        assert np.array_equal(load(f"out/{role}/a.png"), companion)


def test_a_masks_size_may_show_how_it_was_drawn():
    save("in/a.png", noise(8, 12), exif=exif_of(6))
    save("upright/a.png", noise(12, 8, 0))
    save("stored/a.png", noise(8, 12, 0))
    (flags,) = offers(cli(*APPLY, "--masks", "stored", status=2).output)
    cli(*APPLY, "--masks", "stored", *flags)
    cli(*APPLY, "--masks", "upright", "--overwrite")
    assert load("out/images/a.png").shape[:2] == load("out/masks/a.png").shape == (12, 8)


def png_with(name, body, after_pixels):
    Image.fromarray(noise(200, 300)).save(file := io.BytesIO(), "PNG")
    png = file.getvalue()
    at = len(png) - 12 if after_pixels else 33
    return png[:at] + len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4) + png[at:]


@pytest.mark.parametrize(
    "place", ["a PNG's XMP", "a PNG's end", "a JPEG's XMP", "XMP and EXIF", "XMP, other EXIF"]
)
def test_an_orientation_is_found_where_pillow_finds_it(place):
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    Path("in").mkdir()
    path = Path("in/a.png" if "PNG" in place else "in/a.jpg")
    if place == "a PNG's XMP":
        path.write_bytes(png_with(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp, after_pixels=False))
    elif place == "a PNG's end":
        path.write_bytes(png_with(b"eXIf", exif_of(6).tobytes()[6:], after_pixels=True))
    else:
        exif = exif_of(8) if place == "XMP and EXIF" else Image.Exif()
        if place == "XMP, other EXIF":
            exif[271] = "a maker"
        save(path, noise(200, 300), xmp=xmp, exif=exif if len(exif) else b"")
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[:2] == (300, 200)
    cli("tile", "in", "-o", "out", "--size", 200, "--strict")  # which reads the header by itself first
    assert np.array_equal(load("out/images/a_y00100_x00000.png"), expected[100:])


@pytest.mark.parametrize("place", [{"west": 5300}, {"crs": "EPSG:32634"}, {"crs": "EPSG:4326"}])
def test_a_mask_on_other_ground_stops(place):
    geotiff("in/a.tif", noise(20, 30, 0))
    geotiff("masks/a.tif", noise(20, 30, 0, seed=1), **place)
    (flags,) = offers(cli(*APPLY, "--masks", "masks", status=2).output)
    cli(*APPLY, "--masks", "masks", *flags)
    assert np.array_equal(load(next(Path("out/masks").iterdir())), noise(20, 30, 0, seed=1))


@pytest.mark.parametrize("place", [{"west": 5000.001}, {"crs": None}])
def test_a_mask_on_the_same_ground_is_used(place):
    geotiff("in/a.tif", noise(20, 30, 0))
    geotiff("masks/a.tif", noise(20, 30, 0), **place)
    assert report(*APPLY, "--masks", "masks", "--strict")["samples"] == 1


def test_a_trimmed_pair_is_counted_and_its_ground_still_checked():
    geotiff("in/a.tif", noise(20, 30, 0))
    geotiff("pairs/a.tif", noise(41, 61, 0), step=5)
    result = report(*APPLY, "--pairs", "pairs", "--strict")
    assert result["left_out"] == {"edges of pairs that are no whole multiple of their image": 1}
    geotiff("far/a.tif", noise(41, 61, 0), west=6000, step=5)
    assert "do not overlap" in cli("apply", "in", "-o", "new", "--pairs", "far", status=1).output


def test_a_finer_pair_that_is_shifted_keeps_its_scale():
    geotiff("in/a.tif", noise(20, 30, 0))
    geotiff("pairs/a.tif", noise(40, 60, 0) | 1, west=5020, step=5, nodata=0)
    cli(*APPLY, "--pairs", "pairs")
    assert np.array_equal(load("out/pairs/a.tif"), np.pad(noise(40, 60, 0) | 1, [(0, 0), (4, 0)])[:, :60])


def test_an_image_too_small_for_a_made_pairs_tile_is_left_out():
    large = save("in/large.png", noise(128, 128))
    save("in/small.png", noise(100, 200))
    steps = "[{make_pair: {scale: 4}}, {tile: {size: 32}}]"
    Path("p.yaml").write_text(f"input: in\nsteps: {steps}\noutput: out\n")
    assert report("plan", "p.yaml")["dropped"] == {"smaller than a tile": 1}
    result = report(*MAKE_PAIRS, "--strict")
    assert (result["samples"], result["dropped"]) == (1, {"smaller than a tile": 1})
    (target,) = Path("out/pairs").iterdir()
    assert np.array_equal(load(target), large)


def test_if_all_are_too_small_the_error_says_how_sizes_count():
    save("in/small.png", noise(100, 100))
    message = cli(*MAKE_PAIRS, status=2).output
    assert "sizes count the small image's pixels" in message and not Path("out/manifest.json").exists()
    assert report(*MAKE_PAIRS, *offers(message)[0])["samples"] == 1


def test_min_valid_judges_the_pair_too():
    pair = np.full((32, 64), 9, np.uint8)
    pair[:, 32:] = 0
    geotiff("in/a.tif", np.full((16, 32), 9, np.uint8), nodata=0)
    geotiff("pairs/a.tif", pair, step=5, nodata=0)
    result = report("tile", "in", "--pairs", "pairs", "-o", "out", "--size", 16, "--min-valid", "50%")
    assert (result["samples"], result["dropped"]) == (1, {"min_valid": 1})
    assert [line["key"] for line in records("out")] == ["a_y00000_x00000"]


@pytest.mark.parametrize(("test", "status"), [("min_size: 9", 2), ("min_sharpness: 1", 1)])
def test_an_empty_result_is_an_error(test, status):
    save("in/a.png", np.zeros((8, 8, 3), np.uint8))
    assert "every sample is dropped" in cli(*APPLY, "--step", f"filter: {{{test}}}", status=status).output
    assert not Path("out/manifest.json").exists()


@pytest.mark.parametrize("options", [(), ("--shard-size", 1), ("--shard-size", 3, "--shuffle")])
def test_a_slide_that_gives_no_tile_is_named(options):
    glass = np.full((64, 64, 3), 245, np.uint8)
    save("in/glass.png", glass)
    glass[32:, 32:] = 200, 90, 160
    save("in/stained.png", glass)
    (warning,) = report("tile", "in", "-o", "out", "--size", 32, "--min-tissue", "50%", *options)["warnings"]
    assert (warning["kind"], warning["examples"]) == ("input_without_sample", ["in/glass.png"])
