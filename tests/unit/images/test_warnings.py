"""What a file holds besides the pixels that are read: frames, profiles and alpha; and what it only claims."""

import io
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms

from cropctl.errors import InputError
from cropctl.images.reading import ImageFile
from tests.support.image_files import by_numpy, by_pillow, by_tifffile, claiming, photo, read, read_header

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ADOBE_RGB = imagecodecs.cms_profile("adobergb")


@pytest.fixture(autouse=True, scope="module")
def heif_in_pillow():
    pytest.importorskip("pillow_heif").register_heif_opener()


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "MPO", "AVIF", "HEIF"])
def test_further_frames_are_noticed(format):
    more = [Image.fromarray(~photo())]
    assert read(by_pillow(photo(), format, save_all=True, append_images=more))[0].unread == "frames"
    assert not read(by_pillow(photo(), format))[0].unread


def test_a_cameras_preview_is_no_further_frame():
    data = by_pillow(photo(), "MPO", save_all=True, append_images=[Image.fromarray(photo(12, 16))])
    entry = (
        data.index(b"MPF\0") + 4 + 50 + 16
    )  # the second of the entries, which follow a directory of 50 bytes
    assert not read(data[:entry] + struct.pack("<I", 0x010001) + data[entry + 4 :])[0].unread


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_profile_other_than_srgb_is_kept(format):
    for profile, expected in (ADOBE_RGB, ADOBE_RGB), (SRGB, b""), (SRGB[:200], b""):
        data = by_pillow(photo(), format, icc_profile=profile)
        assert read_header(io.BytesIO(data)).info.channels.profile == expected


def test_wide_primaries_given_by_their_code_become_a_profile():
    assert read(imagecodecs.avif_encode(photo(), primaries=9, speed=10))[0].info.channels.profile


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000"])
def test_alpha_is_what_the_file_calls_so(format):
    assert read(by_pillow(photo(channels=4), format))[0].info.channels.alpha == 3
    assert read(by_pillow(photo(), format))[0].info.channels.alpha is None


def test_other_fourth_channels_are_not_alpha():
    infrared = by_tifffile(photo(channels=4), photometric="rgb", extrasamples=["unspecified"])
    for data in (
        infrared,
        by_numpy(photo(channels=4)),
        imagecodecs.jpeg2k_encode(photo(channels=4), codecformat="j2k"),
    ):
        assert read(data)[0].info.channels.alpha is None


def test_tiff_colours_that_cannot_be_converted_are_refused():
    lab = by_tifffile(photo(channels=4), photometric="cielab", extrasamples=["unassalpha"])
    with pytest.raises(InputError, match="CIELAB colours cannot be converted"):
        read(lab)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("format", ["JPEG", "JPEG progressive", "PNG", "GIF", "BMP", "TIFF", "PPM"])
def test_a_small_file_that_claims_a_huge_image_is_refused_at_once(format):
    file = ImageFile(claiming(format, 16_000))
    tracemalloc.start()
    for attempt in file.pixels, lambda: file.check_size(2**30):
        with pytest.raises(InputError, match="bytes cannot hold 16000x16000 pixels"):
            attempt()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("PNG", {"optimize": True}),
        ("GIF", {}),
        *[
            ("TIFF", {"compression": name, "strip_size": 1 << 30})
            for name in ("tiff_lzw", "jpeg", "packbits")
        ],
    ],
)
def test_a_blank_image_is_not_taken_for_a_false_claim(format, options):
    assert not read(by_pillow(np.zeros((2000, 2000), np.uint8), format, **options))[1].any()
