"""Bad files give an InputError, and nothing else gets out."""

import io
import logging
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile

from cropctl.errors import InputError
from tests.support.image_files import by_numpy, by_pillow, by_tifffile, decode, photo, read_header, same_bits

PIXELS = photo(24, 32)
FILES = {
    "jpeg": by_pillow(PIXELS, "JPEG"),
    "progressive jpeg": by_pillow(PIXELS, "JPEG", progressive=True),
    "png": by_pillow(PIXELS, "PNG"),
    "palette png": by_pillow(Image.fromarray(PIXELS).quantize(16), "PNG"),
    "tiff": by_tifffile(PIXELS, tile=(16, 16), compression="jpeg"),
    "tags last tiff": by_pillow(Image.fromarray(PIXELS).quantize(16), "TIFF", compression="tiff_lzw"),
    "ycbcr tiff": by_tifffile(PIXELS, photometric="ycbcr", subsampling=(1, 1)),
    "webp": by_pillow(PIXELS, "WEBP"),
    "bmp": by_pillow(PIXELS, "BMP"),
    "gif": by_pillow(PIXELS, "GIF"),
    "avif": by_pillow(PIXELS, "AVIF"),
    "jpeg 2000": by_pillow(PIXELS, "JPEG2000"),
    "pnm": by_pillow(PIXELS, "PPM"),
    "npy": by_numpy(PIXELS),
}


@pytest.fixture(autouse=True)
def silence(capfd, caplog, recwarn):
    yield
    assert (capfd.readouterr().err, caplog.get_records("call"), recwarn.list) == ("", [], [])


def outcome(data):
    try:
        return decode(data, max_pixels=1 << 20)[1]
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_never_gives_partial_pixels(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # as many training scripts do
    data = FILES[name]
    whole = outcome(data)
    for cut in {*range(1, 40), *range(40, len(data), 23), *range(len(data) - 20, len(data))}:
        result = outcome(data[:cut])
        assert isinstance(result, str) or same_bits(result, whole), cut
    assert outcome(data[: len(data) * 2 // 3]).startswith("is a truncated ")


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused_with_a_way_out(name):
    rng = np.random.default_rng(0)
    for _ in range(100):
        data = bytearray(FILES[name])
        data[rng.integers(min(rng.choice([200, 10_000]), len(data)))] = rng.integers(256)
        result = outcome(bytes(data))
        if isinstance(result, str):
            assert result.startswith(("is ", "has ", "holds "))
            assert "; " in result
        else:
            assert result.shape == read_header(io.BytesIO(data)).info.shape


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "is not an image .*DOCTYPE"),
        (b"BMW parts list, second edition", "is not an image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (FILES["png"].replace(b"\r\n", b"\n"), "text mode"),
    ],
)
def test_what_is_no_image_is_named(data, message):
    with pytest.raises(InputError, match=message):
        decode(data)
    with pytest.raises(InputError, match=message):
        read_header(io.BytesIO(data))


@pytest.mark.parametrize("name", FILES)
def test_max_pixels_is_the_only_limit(name, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(FILES[name], max_pixels=24 * 32)[1].shape[:2] == (24, 32)
    with pytest.raises(InputError, match=r"is 32x24, .*`input\.max_pixels`"):
        decode(FILES[name], max_pixels=24 * 32 - 1)


def test_the_files_own_error_passes_through_a_library_that_would_hide_it():
    data = by_tifffile(PIXELS, description="long " * 2000, extratags=[(42113, "s", 0, "-9999.0")])

    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() > 0:
                raise OSError("the disk is gone")
            return super().read(size)

    with pytest.raises(OSError, match="the disk is gone"):
        read_header(Failing(data))


def test_the_host_program_still_hears_its_libraries(caplog):
    data = by_tifffile(PIXELS, extratags=[(42113, "s", 0, "none")])
    decode(data)
    assert not caplog.records
    tifffile.imread(io.BytesIO(data))
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    caplog.clear()


def test_libraries_are_loaded_only_when_needed(tmp_path):
    for name in "jpeg", "png":
        (tmp_path / name).write_bytes(FILES[name])
    program = (
        "import sys, cropctl.images.names\n"
        "assert 'numpy' not in sys.modules\n"
        "from cropctl.images.reading import ImageFile\n"
        "for path in sys.argv[1:]: ImageFile(open(path, 'rb'))\n"
        "print({'numba', 'PIL', 'tifffile', 'imagecodecs'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "jpeg", tmp_path / "png"])
    assert output.strip() == b"set()"
