"""A sample looks as its photo does: an RGB or gray profile goes with the values, and CMYK's is applied."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from tests.support.image_files import by_pillow, by_tifffile, photo
from tests.support.jobs import cli, load, noise, report
from tests.support.label_sets import put

APPLY = "apply", "in", "-o", "out", "--strict"
CROP = "--step", "crop: {size: 32, offset: 0}"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
CMYK_PHOTO = "data/formats/jpeg/Channel_digital_image_CMYK_color.jpg"


def write(pixels, format="PNG", profile=ADOBE_RGB):
    put(Path("in"), {f"a.{format.lower()}": by_pillow(pixels, format, icc_profile=profile)})


def only_image(folder="out"):
    (path,) = Path(folder, "images").iterdir()
    return path


def profile_of(path):
    with Image.open(path) as image:
        return image.info.get("icc_profile")


def as_shown(path):
    with Image.open(path) as image:
        colors = image if image.mode == "CMYK" else image.convert("RGB")
        profiles = io.BytesIO(profile_of(path) or SRGB), io.BytesIO(SRGB)
        return np.asarray(ImageCms.profileToProfile(colors, *profiles, outputMode="RGB"), int)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_values_stay_and_the_profile_is_embedded(format):
    write(photo(), format)
    cli(*APPLY, *CROP)
    assert profile_of(only_image()) == ADOBE_RGB
    assert abs(load(only_image()) - load(f"in/a.{format.lower()}")[:32, :32].astype(int)).max() <= 2


@pytest.mark.parametrize("codec", ["jpeg", "png", "webp", "tiff"])
@pytest.mark.parametrize(
    "profile", [ADOBE_RGB, ADOBE_RGB + bytes(150_000)], ids=["small", "in several parts"]
)
def test_every_codec_embeds_it(codec, profile):
    write(photo(), "JPEG", profile)
    cli(*APPLY, "--step", "resize: {scale: 0.5}", "--encode", codec)
    assert profile_of(only_image()) == profile and load(only_image()).shape == (24, 32, 3)


@pytest.mark.parametrize("quality", [90, 100])
def test_a_webp_with_a_profile_keeps_its_opaque_alpha(quality):
    write(np.dstack([photo(), np.full((48, 64), 255, np.uint8)]))
    cli(*APPLY, "--encode=webp", "--quality", quality)
    assert profile_of(only_image()) == ADOBE_RGB
    assert imagecodecs.webp_decode(only_image().read_bytes(), hasalpha=True).shape == (48, 64, 4)
    assert report("inspect", "out/images")["channels"] == {"4": 1}


@pytest.mark.parametrize("format", ["files", "npy"])
def test_it_comes_back_from_tiles(format):
    write(photo())
    cli("tile", "in", "-o", "tiles", "--size", 32, "--format", format)
    cli("untile", "tiles", "-o", "out")
    assert profile_of(only_image()) == ADOBE_RGB and np.array_equal(load(only_image()), photo())
    cli("untile", "tiles", "-o", "srgb", "--set", "input.color=srgb")
    assert profile_of(only_image("srgb")) is None
    assert abs(load(only_image("srgb")) - as_shown("in/a.png")).max() <= 2


@pytest.mark.parametrize(
    ("step", "is_kept"),
    [
        ("convert: {color: rgb}", True),
        ("convert: {scale: 257, dtype: uint16}", True),
        ("convert: {color: gray}", False),
        ("convert: {bands: [2, 1, 0]}", False),
        ("convert: {stretch: [2, 98]}", False),
        ("convert: {mean: 10, scale: 1, dtype: uint8}", False),
    ],
)
def test_it_goes_with_the_meaning_of_the_values(step, is_kept):
    write(photo(channels=4))
    cli(*APPLY, "--step", step)
    assert profile_of(only_image()) == (ADOBE_RGB if is_kept else None)


@pytest.mark.parametrize("profile", [SRGB, ADOBE_RGB[:200]], ids=["sRGB", "damaged"])
def test_a_profile_that_changes_nothing_is_not_embedded(profile):
    write(photo(), profile=profile)
    cli(*APPLY)
    assert profile_of(only_image()) is None


def test_a_mask_gets_no_profile():
    write(photo())
    put(Path("masks"), {"a.png": Path("in/a.png").read_bytes()})
    cli(*APPLY, "--masks", "masks")
    assert profile_of("out/masks/a.png") is None


def test_srgb_converts_16_bits():
    put(Path("in"), {"a.tif": by_tifffile(photo() * np.uint16(257), iccprofile=ADOBE_RGB)})
    put(Path(), {"8.png": by_pillow(photo(), "PNG", icc_profile=ADOBE_RGB)})
    cli(*APPLY, "--color=srgb")
    assert profile_of(only_image()) is None
    assert abs(tifffile.imread(only_image()) / 257 - as_shown("8.png")).max() <= 2


def with_codes(pixels, primaries, transfer):
    chunks = PngInfo()
    chunks.add(b"cICP", bytes([primaries, transfer, 0, 1]))
    put(Path("in"), {"a.png": by_pillow(pixels, "PNG", pnginfo=chunks)})


def test_display_p3_by_its_code_becomes_a_profile():
    with_codes(np.uint8([[[234, 51, 35], [117, 251, 76], [128, 128, 128]]]), 12, 13)  # sRGB's red and green
    cli(*APPLY)
    assert abs(as_shown(only_image())[0] - [[255, 0, 0], [0, 255, 0], [128, 128, 128]]).max() <= 5


@pytest.mark.parametrize(
    ("transfer", "white", "gray"), [(16, 0.58, 0.38), (18, 0.75, 0.38)], ids=["PQ", "HLG"]
)
def test_hdr_shows_its_reference_white_as_white(transfer, white, gray):
    with_codes(np.uint8(np.rint(255 * np.array([[[white] * 3, [gray] * 3]]))), 9, transfer)
    cli(*APPLY)
    shown = as_shown(only_image())[0]
    assert shown[0].min() >= 252 and 95 < shown[1, 0] < 125  # BT.2408's gray card


def test_real_photos_look_the_same(corpus):
    cli("apply", corpus / "data/icc", *APPLY[2:], "--step", "flip: {axis: vertical}")
    for path in (corpus / "data/icc").iterdir():
        assert np.array_equal(as_shown(f"out/images/{path.stem}.png"), as_shown(path)[::-1]), path


def test_a_printers_profile_is_applied_unless_it_is_declined(corpus):
    cli("apply", corpus / CMYK_PHOTO, *APPLY[2:])
    assert profile_of(only_image()) is None
    assert abs(load(only_image()) - as_shown(corpus / CMYK_PHOTO)).max() <= 2
    cli("apply", corpus / CMYK_PHOTO, "-o", "plain", "--color=stored")
    with Image.open(corpus / CMYK_PHOTO) as image:
        assert np.array_equal(load(only_image("plain")), image.convert("RGB"))


@pytest.mark.parametrize("unit", [np.uint8(1), np.uint16(257)])
def test_a_printers_profile_is_applied_to_a_tiff(corpus, unit):
    options = {"photometric": "separated", "iccprofile": profile_of(corpus / CMYK_PHOTO)}
    inks = noise(20, 30, 4) // 2
    put(Path(), {"in/a.tif": by_tifffile(inks * unit, **options), "8.tif": by_tifffile(inks, **options)})
    cli(*APPLY)
    assert abs(tifffile.imread(only_image()) / unit - as_shown("8.tif")).mean() <= 1
