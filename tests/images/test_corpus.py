"""Real files against what independent decoders agreed on."""

import hashlib
import io
import json

import numpy as np
from PIL import Image

from cropctl.images.reading import open_raster
from tests.images.support import comparable, decode, read_header, upright


def expectations(corpus):
    folder = corpus / "data/formats"
    return {
        folder / name: entry for name, entry in json.loads((folder / "expected.json").read_text()).items()
    }


def digest(pixels):
    return hashlib.sha256(pixels.astype(pixels.dtype.newbyteorder("<")).tobytes()).hexdigest()


def test_every_format_reads_as_expected(corpus):
    files = expectations(corpus)
    assert len(files) >= 275
    for path, expected in files.items():
        header, stored = decode(path.read_bytes())
        with path.open("rb") as file:
            assert comparable(read_header(file)) == comparable(header), path
        pixels = upright(stored, header.orientation)
        assert list(pixels.shape[: len(expected["shape"])]) == expected["shape"], path
        assert pixels.dtype == expected.get("dtype", pixels.dtype), path
        if "sha256" in expected:
            assert digest(pixels) == expected["sha256"], path
        if "channel_means" in expected:
            means = pixels.mean(axis=0).mean(axis=0)
            np.testing.assert_allclose(means, expected["channel_means"], atol=0.1, err_msg=str(path))


def test_palette_files_give_their_indices_as_masks(corpus):
    files = {path: entry for path, entry in expectations(corpus).items() if "sha256_palette_indices" in entry}
    assert files
    for path, expected in files.items():
        header, indices = decode(path.read_bytes(), as_mask=True)
        assert digest(indices) == expected["sha256_palette_indices"], path
        colors = np.frombuffer(header.palette, np.uint8).reshape(-1, 3)[indices[..., 0]]
        assert np.array_equal(colors, decode(path.read_bytes())[1][..., :3]), path


def test_windows_of_real_tiffs_equal_the_whole(corpus):
    paths = [path for path in expectations(corpus) if path.suffix in (".tif", ".tiff")]
    windowed = 0
    for path in paths:
        header, whole = decode(path.read_bytes())
        if header.windowed:
            windowed += 1
            height, width, _ = header.shape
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
