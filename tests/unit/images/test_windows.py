import io
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile

from cropctl.errors import InputError
from cropctl.images.reading import open_raster
from tests.support.image_files import by_numpy, by_pillow, by_tifffile, noise, read_header, same_bits

PIXELS = noise((1100, 900, 5), np.uint16) & 0x101  # ten megabytes, so several blocks in every layout
PLANES = np.ascontiguousarray(np.moveaxis(PIXELS, 2, 0))


def tiff(planar=False, **options):
    stored, config = (PLANES, "separate") if planar else (PIXELS, "contig")
    return by_tifffile(stored, photometric="minisblack", planarconfig=config, **options)


LAYOUTS = {
    "tiles": lambda: tiff(tile=(128, 256), compression="zstd", bigtiff=True),
    "planar tiles": lambda: tiff(planar=True, tile=(256, 128)),
    "thin strips": lambda: tiff(rowsperstrip=3, compression="zstd", predictor=True),
    "planar strips": lambda: tiff(planar=True, rowsperstrip=50),
    "one strip": lambda: tiff(rowsperstrip=1100, byteorder=">"),
    "long strips": lambda: tiff(rowsperstrip=700),
    "npy": lambda: by_numpy(PIXELS.astype(">u2")),
}


class Store:
    """Opens files that offer only what a remote one does, and keeps count."""

    def __init__(self, data):
        self.data, self.files, self.reads, self.before_read = data, [], [], lambda: None

    def __call__(self):
        store, inner = self, io.BytesIO(self.data)

        class File(io.RawIOBase):
            seek, tell = inner.seek, inner.tell

            def read(self, size):
                store.before_read()
                store.reads.append((inner.tell(), size))
                return inner.read(min(size, 3_000_000))

        self.files.append(File())
        return self.files[-1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_threads_read_overlapping_tiles_and_each_block_once(layout):
    store = Store(LAYOUTS[layout]())
    assert read_header(io.BytesIO(store.data)).has_blocks
    raster = open_raster(store, cache_bytes=16 << 20)
    assert (raster.shape, raster.dtype) == (PIXELS.shape, PIXELS.dtype)
    store.reads.clear()
    windows = [np.s_[y : y + 300, x : x + 300] for y in range(0, 1100, 250) for x in range(0, 900, 250)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda window: same_bits(raster.read(*window), PIXELS[window]), windows))
    assert max(Counter(store.reads).values()) == 1
    assert raster.read(slice(5, 5), slice(0, 9)).shape == (0, 9, 5)
    raster.close()
    assert all(file.closed for file in store.files)


@pytest.mark.parametrize("layout", ["one strip", "long strips", "npy"])
def test_a_window_of_uncompressed_rows_reads_a_part_of_the_file(layout):
    store = Store(LAYOUTS[layout]())
    raster = open_raster(store, cache_bytes=0)
    assert same_bits(raster.read(slice(0, 9), slice(3, 9)), PIXELS[:9, 3:9])
    assert max(offset + size for offset, size in store.reads) < len(store.data) / 2


def test_memory_stays_within_the_cache():
    raster = open_raster(Store(tiff(tile=(64, 64))), cache_bytes=1 << 20)
    tracemalloc.start()
    for y in range(0, 1100, 50):
        raster.read(slice(y, y + 50), slice(0, 900))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 << 20


def test_blocks_are_read_side_by_side():
    store = Store(tiff(tile=(256, 256)))
    raster = open_raster(store, cache_bytes=16 << 20)
    store.before_read = threading.Barrier(2, timeout=30).wait  # passes only with two reads under way
    window = np.s_[0:9, 0:512]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda _: same_bits(raster.read(*window), PIXELS[window]), range(2)))


def test_a_mask_gives_indices_by_window():
    indices, colors = noise((40, 40)), noise((256, 3), seed=1)
    store = Store(by_tifffile(indices, colormap=colors.T.astype(np.uint16) * 257, tile=(16, 16)))
    window = np.s_[9:33, 9:33]
    assert same_bits(open_raster(store, cache_bytes=0).read(*window), colors[indices[window]])
    assert same_bits(open_raster(store, as_mask=True, cache_bytes=0).read(*window)[..., 0], indices[window])


def test_a_damaged_block_fails_only_its_own_windows():
    data = bytearray(by_tifffile(np.ones((16, 32), np.uint8), tile=(16, 16), compression="zlib"))
    data[tifffile.TiffFile(io.BytesIO(data)).pages.first.dataoffsets[1]] ^= 0xFF
    raster = open_raster(Store(bytes(data)), cache_bytes=1 << 20)
    for _ in range(2):
        with pytest.raises(InputError, match="corrupt TIFF"):
            raster.read(slice(0, 16), slice(0, 32))
    assert raster.read(slice(0, 16), slice(0, 16)).all()


def test_a_failed_read_passes_through_and_can_be_tried_again():
    def fail():
        raise TimeoutError("the store is slow")

    store = Store(by_numpy(PIXELS[:9]))
    raster = open_raster(store, cache_bytes=1 << 20)
    store.before_read = fail
    with pytest.raises(TimeoutError):
        raster.read(slice(0, 9), slice(0, 9))
    store.before_read = lambda: None
    assert same_bits(raster.read(slice(0, 9), slice(0, 9)), PIXELS[:9, :9])


def test_other_files_are_not_windowed():
    one_huge_strip = by_tifffile(
        iter([b"x"]), shape=(20_000, 20_000), dtype="u1", rowsperstrip=20_000, compression="zlib"
    )
    for data in one_huge_strip, by_pillow(noise((9, 9, 3)), "PNG"):
        assert not read_header(io.BytesIO(data)).has_blocks
        with pytest.raises(InputError, match="by window"):
            open_raster(Store(data), cache_bytes=0)
