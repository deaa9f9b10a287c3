"""The slides that OpenSlide reads. All are generated, in their vendors' layouts."""

import io
import json
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from tests.support import vendor_slides
from tests.support.image_files import photo
from tests.support.jobs import cli, load, records, report, tree, write_tar
from tests.support.maps_and_slides import corners, psnr, pyramid

WRITERS = {
    "a.ndpi": vendor_slides.write_ndpi,
    "a.vms": vendor_slides.write_vms,
    "a.scn": vendor_slides.write_scn,
    "a.bif": vendor_slides.write_bif,
    "a.mrxs": vendor_slides.write_mirax,
    "a.czi": vendor_slides.write_czi,
    "a.dcm": vendor_slides.write_dicom,
    "trestle.tif": vendor_slides.write_trestle,
    "philips.tiff": vendor_slides.write_philips,
}
LEVELS = pyramid(photo(256, 768), 2, 4)
TILE = "tile", "in", "-o", "out", "--size", 100, "--edge", "partial"


def write(name, levels=LEVELS, **options):
    Path("in").mkdir(exist_ok=True)
    WRITERS[name](f"in/{name}", levels, **options)
    return f"in/{name}"


def assert_tiles_are_openslides(path, level):
    with openslide.OpenSlide(path) as slide:
        x, y = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        width = int(slide.properties.get("openslide.bounds-width", slide.dimensions[0]))
        height = int(slide.properties.get("openslide.bounds-height", slide.dimensions[1]))
        background = "#" + slide.properties.get("openslide.background-color", "ffffff")
        area = 0
        for key, (top, left) in corners("out").items():
            tile = tifffile.imread(f"out/images/{key}.tif")
            region = slide.read_region((x + (left << level), y + (top << level)), level, tile.shape[1::-1])
            expected = Image.alpha_composite(Image.new("RGBA", region.size, background), region)
            assert np.array_equal(tile, expected.convert("RGB")), key
            area += region.width * region.height
    assert area == (width >> level) * (height >> level)


@pytest.mark.parametrize("name", WRITERS)
def test_tiles_are_openslides(name):
    path = write(name)
    given = path if name == "a.dcm" else "in"
    assert report("tile", given, *TILE[2:], "--strict", "--set", "input.max_pixels=50000")["failed"] == []
    assert_tiles_are_openslides(path, level=0)


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "trestle.tif"])
def test_a_pixel_size_reads_a_level(name):
    path = write(name)
    cli("tile", path, *TILE[2:], "--pixel-size", "0.5um")
    assert_tiles_are_openslides(path, level=1)


def test_a_level_with_rounded_sides_lies_on_the_full_size():
    pixels = photo(259, 1283)
    write("a.bif", pyramid(pixels, 2))
    cli("apply", "in", "-o", "out", "--step", "resize: {pixel_size: 0.5um}")
    assert psnr(tifffile.imread("out/images/a.tif"), pyramid(pixels[:258, :1282], 2)[1]) > 45


@pytest.mark.parametrize("name", ["a.ndpi", "a.scn", "a.mrxs"])
def test_glass_is_dropped(name):
    pixels = np.full((256, 768, 3), 242, np.uint8)
    pixels[:, 512:] = 200, 120, 180
    write(name, pyramid(pixels, 2, 4))
    cli("tile", "in", "-o", "out", "--size", 64, "--min-tissue", "50%")
    first = 448 if name == "a.mrxs" else 512  # its bounds start at 64
    assert {left for _, left in corners("out").values()} == set(range(first, first + 256, 64))


def test_qupaths_coordinates_start_at_the_bounds():
    write("a.scn", corner=(128, 64))
    square = {"type": "Polygon", "coordinates": [[[10, 20], [50, 20], [50, 60], [10, 60], [10, 20]]]}
    feature = {"type": "Feature", "geometry": square, "properties": {"classification": {"name": "Tumor"}}}
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    cli("apply", "in", "-o", "out", "--labels", "a.geojson", "--paint", "classes")
    (mask,) = Path("out/masks").iterdir()
    assert np.array_equal(load("out/images/a.tif")[load(mask) > 0], LEVELS[0][20:60, 10:50].reshape(-1, 3))


def test_the_colour_profile_is_kept_or_applied():
    profile = imagecodecs.cms_profile("adobergb")
    write("a.bif", profile=profile)
    cli("apply", "in", "-o", "kept")
    cli("apply", "in", "-o", "srgb", "--color", "srgb")
    with Image.open("kept/images/a.tif") as image:
        assert image.info["icc_profile"] == profile and np.array_equal(image, LEVELS[0])
        expected = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    assert np.array_equal(load("srgb/images/a.tif"), expected)


@pytest.mark.parametrize("name", ["a.mrxs", "a.vms", "a.dcm"])
def test_a_rerun_sees_a_slides_further_files(name):
    path = write(name)
    command = "tile", path, *TILE[2:], "--pixel-size", "0.5um"
    cli(*command)
    assert report(*command)["up_to_date"]
    before = tree("in")
    Path("new").mkdir()
    WRITERS[name](f"new/{name}", [255 - level for level in LEVELS])
    for file, content in tree("new").items():
        if file != name and content != before[file]:
            Path("in", file).write_bytes(content)
    assert not report(*command)["up_to_date"]
    assert_tiles_are_openslides(path, level=1)


@pytest.mark.parametrize("name", ["a.mrxs", "a.vms", "philips.tiff"])
def test_a_slide_is_never_copied_as_the_image(name):
    write(name)
    cli("apply", "in", "-o", "out", "--encode", "keep")
    (record,) = records("out")
    with tifffile.TiffFile(f"out/images/{record['key']}.tif") as file:
        assert len(file.pages) == 1 and file.pages[0].shape[1] >= 704


def test_a_slide_with_lost_data_is_a_bad_input():
    write("a.mrxs")
    data = Path("in/a/Data0000.dat")
    data.write_bytes(bytes(5000) + data.read_bytes()[5000:])
    assert "in/a.mrxs is a corrupt slide" in cli(*TILE, status=1).stderr
    shutil.rmtree("in/a")
    assert "lacks its further files" in cli(*TILE, status=1).stderr


def test_a_slide_in_an_archive_is_refused_and_not_read_as_its_preview():
    write("a.mrxs")
    shutil.make_archive("slides", "zip", "in")
    assert "read only from a disk" in cli("apply", "slides.zip", "-o", "out", status=2).stderr
    write_tar("shard.tar", {"a.mrxs": Path("in/a.mrxs").read_bytes(), "b.png": photo(), "b.cls": b"0"})
    assert "read only from a disk" in cli("apply", "shard.tar", "-o", "out", status=1).stderr


@pytest.mark.parametrize("name", ["a.vms", "philips.tiff"])
def test_without_the_extra_the_error_says_how_to_install_it(name, monkeypatch):
    write(name)
    monkeypatch.setattr("cropctl.core.extras.find_spec", lambda module: None)
    assert 'pip install ".[slides]"' in cli(*TILE, status=2).stderr
