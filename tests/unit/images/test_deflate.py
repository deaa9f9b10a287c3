"""Deflate for TIFF's strips, against zlib."""

import zlib

import numpy as np
import pytest

from cropctl.images.deflate import deflate_rows


@pytest.mark.parametrize("share", [0, 0.001, 0.0038, 0.005])
def test_nearly_blank_rows_come_back_and_take_little_room(share):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((512, 1024)) < share, rng.integers(1, 256, (512, 1024)), 0).astype(np.uint8)
    data = deflate_rows(rows)
    assert zlib.decompress(data) == rows.tobytes()
    assert len(data) < len(zlib.compress(rows, 1)) + rows.size / 100


def test_noise_in_a_read_only_array_comes_back():
    noise = np.random.default_rng(0).bytes(512 * 1024)
    assert zlib.decompress(deflate_rows(np.frombuffer(noise, np.uint8).reshape(512, -1))) == noise
