"""Real files against what independent decoders agreed on."""

import io

import numpy as np
import pytest
from PIL import Image

from cropctl.images.reading import open_raster
from tests.support.image_files import (
    assert_as_expected,
    comparable,
    decode,
    digest,
    expectations,
    read_header,
    upright,
)


def by_path(corpus):
    return {corpus / "data/formats" / name: entry for name, entry in expectations(corpus).items()}


@pytest.mark.slow
def test_every_format_reads_as_expected(corpus):
    for path, expected in by_path(corpus).items():
        header, stored = decode(path.read_bytes())
        with path.open("rb") as file:
            assert comparable(read_header(file)) == comparable(header), path
        assert_as_expected(upright(stored, header.info.orientation), expected, str(path))


def test_palette_files_give_their_indices_as_masks(corpus):
    files = {path: entry for path, entry in by_path(corpus).items() if "sha256_palette_indices" in entry}
    assert files
    for path, expected in files.items():
        header, indices = decode(path.read_bytes(), as_mask=True)
        assert digest(indices) == expected["sha256_palette_indices"], path
        colors = np.frombuffer(header.info.palette, np.uint8).reshape(-1, 3)[indices[..., 0]]
        assert np.array_equal(colors, decode(path.read_bytes())[1][..., :3]), path


def test_windows_of_real_tiffs_equal_the_whole(corpus):
    paths = [path for path in by_path(corpus) if path.suffix in (".tif", ".tiff")]
    windowed = 0
    for path in paths:
        header, whole = decode(path.read_bytes())
        if header.has_blocks:
            windowed += 1
            height, width, _ = header.info.shape
            window = slice(height // 3, height), slice(width // 5, width - width // 4)
            raster = open_raster(lambda path=path: path.open("rb"), cache_bytes=1 << 20)
            np.testing.assert_array_equal(raster.read(*window), whole[window], err_msg=str(path))
            raster.close()
    assert windowed == len(paths) - 2  # two are subsampled YCbCr


def test_photos_equal_pillow_to_the_bit(corpus):
    paths = sorted((corpus / "data/coco/images").rglob("*.jpg"))[::4]
    assert paths
    for path in paths:
        data = path.read_bytes()
        assert np.array_equal(decode(data)[1].squeeze(), np.asarray(Image.open(io.BytesIO(data)))), path
