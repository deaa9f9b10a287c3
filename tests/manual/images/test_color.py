import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from tests.support.jobs import cli, load, noise, tree
from tests.support.photo_sets import encoded, write

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")  # red for blue
APPLY = "apply", "in", "-o", "out", "--color", "srgb", "--strict"


def as_shown(path):
    with Image.open(path) as image:
        own = io.BytesIO(image.info["icc_profile"])
        colors = image.convert("RGB") if image.mode in ("RGBA", "P") else image
        return np.asarray(ImageCms.profileToProfile(colors, own, io.BytesIO(SRGB), outputMode="RGB"), int)


@pytest.mark.parametrize("codec", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_profile_is_applied(codec):
    write("in", {f"a.{codec}": encoded(noise(20, 30), codec, icc_profile=SWAPPED)})
    cli(*APPLY, "--encode", "png")
    assert abs(load("out/images/a.png") - as_shown(f"in/a.{codec}")).max() <= 2


def test_alpha_and_masks_are_left_alone():
    pixels = noise(20, 30, 4)
    write(".", dict.fromkeys(("in/a.png", "masks/a.png"), encoded(pixels, "PNG", icc_profile=SWAPPED)))
    cli(*APPLY, "--masks", "masks")
    assert abs(load("out/images/a.png") - pixels[..., [2, 1, 0, 3]].astype(int)).max() <= 2
    assert np.array_equal(load("out/masks/a.png"), pixels)


def test_a_huge_image_is_converted_by_window():
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", noise(200, 200), tile=(64, 64), iccprofile=SWAPPED)
    cli(*APPLY, "--step", "crop: {size: 90, offset: 70}", "--set", "input.max_pixels=10000")
    assert abs(load("out/images/a.tif") - as_shown("in/a.tif")[70:160, 70:160]).max() <= 2


def test_keep_copies_only_what_is_srgb_already():
    files = {
        name: encoded(noise(20, 30), icc_profile=own) for name, own in [("a.jpg", SRGB), ("b.jpg", SWAPPED)]
    }
    write("in", files)
    cli(*APPLY, "--encode", "keep")
    assert [data == files[name] for name, data in tree("out/images").items()] == [True, False]


def test_real_profiles(corpus):
    cli("apply", corpus / "data/icc", *APPLY[2:])
    for path in (corpus / "data/icc").iterdir():
        assert abs(load(f"out/images/{path.stem}.png")[..., :3] - as_shown(path)).max() <= 2, path


def test_a_printers_profile_is_applied_to_the_inks(corpus):
    path = corpus / "data/formats/jpeg/Channel_digital_image_CMYK_color.jpg"
    cli("apply", path, *APPLY[2:])
    assert abs(load(f"out/images/{path.stem}.png") - as_shown(path)).max() <= 2
