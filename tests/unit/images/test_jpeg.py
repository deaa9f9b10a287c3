import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from cropctl.errors import InputError
from cropctl.images.reading import ImageFile
from cropctl.images.writing import encode
from tests.support.image_files import (
    by_pillow,
    decode,
    noise,
    photo,
    pillow_pixels,
    read,
    read_header,
    same_bits,
)


def with_stray_bytes(data):
    return data.replace(b"\xff\xdb", b"\0stray\xff\xdb", 1)


@pytest.mark.parametrize("damage", [bytes, with_stray_bytes])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 2}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_pixels_equal_pillows(mode, options, damage):
    image = Image.frombytes(mode, (53, 37), photo(37, 53, len(mode)).tobytes())
    data = damage(by_pillow(image, "JPEG", **options))
    assert same_bits(read(data)[1], pillow_pixels(data, "L" if mode == "L" else "RGB"))


def test_an_mpo_gives_its_first_frame():
    data = by_pillow(photo(), "MPO", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    assert same_bits(read(data)[1], pillow_pixels(data))


def test_deep_and_lossless_files_keep_their_values():
    pixels = noise((9, 9, 1), np.uint16) >> 4
    data = imagecodecs.jpeg8_encode(pixels[..., 0], lossless=True, bitspersample=12)
    assert same_bits(read(data)[1], pixels)
    assert not ImageFile(data).header.can_shrink
    with pytest.raises(InputError, match="truncated JPEG"):
        decode(data[:-20])


@pytest.mark.parametrize("damage", [bytes, with_stray_bytes])
@pytest.mark.parametrize("factor", [1, 2, 4, 8])
def test_shrinking_on_load_equals_pillows_draft(factor, damage):
    data = damage(by_pillow(photo(99, 131), "JPEG"))
    header, pixels = decode(data, shrink=factor)
    image = Image.open(io.BytesIO(data))
    image.draft(None, (131 // factor, 99 // factor))
    assert header.info.shape == (99, 131, 3)
    assert pixels.shape == (-(-99 // factor), -(-131 // factor), 3)
    assert same_bits(pixels, np.asarray(image))


def test_other_formats_do_not_shrink():
    assert ImageFile(by_pillow(photo(), "JPEG")).header.can_shrink
    assert not ImageFile(by_pillow(photo(), "PNG")).header.can_shrink


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("tail", [b"\xff\xd9", bytes(9000)], ids=["end marker", "zeros"])
def test_a_cut_file_is_refused_whatever_follows_the_cut(mode, tail):
    data = by_pillow(Image.fromarray(noise((64, 64, 3))).convert(mode), "JPEG")
    with pytest.raises(InputError, match="JPEG"):
        decode(data[: len(data) * 3 // 4] + tail)


def test_the_header_skips_large_segments_unread():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    file = Counting(by_pillow(noise((300, 400, 3)), "JPEG", icc_profile=bytes(200_000)))
    assert read_header(file).info.shape == (300, 400, 3)
    assert file.count < 30_000


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [50, 95])
def test_written_files_decode_as_pillows_do(channels, quality):
    pixels = photo(channels=channels)
    data = encode(pixels, "jpeg", quality=quality)
    assert same_bits(pillow_pixels(data), pillow_pixels(by_pillow(pixels, "JPEG", quality=quality)))
    assert channels == 1 or JpegImagePlugin.get_sampling(Image.open(io.BytesIO(data))) == 2
