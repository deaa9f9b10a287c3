"""The kernels that count and replace a mask's values, against NumPy."""

import numpy as np
import pytest

from cropctl import kernels
from cropctl.images.mask_values import MOST_COUNTED, ValueCounts

LAYOUTS = [
    ("uint8", 1),
    ("uint8", 3),
    ("uint8", 4),
    ("uint16", 1),
    ("int32", 1),
    ("float32", 1),
    ("int64", 1),
]


def views_of_runs(dtype, channels):
    """Masks whose runs end on both sides of the kernels' blocks, as crops, flips and transposes."""
    rng = np.random.default_rng(0)
    values = rng.integers(0, 3, (400, channels)) * (127 if dtype == "uint8" else 16_000)
    lengths = rng.choice([1, 2, 31, 32, 33, 34, 64, 65, 66, 200], 400)
    mask = values.repeat(lengths, axis=0)[: 40 * 301].reshape(40, 301, channels).astype(dtype)
    return mask, mask[3:, 5:70], mask[::-1], mask[:, ::-1], mask.swapaxes(0, 1), mask[:1, :1]


@pytest.mark.parametrize(("dtype", "channels"), LAYOUTS)
def test_counts_agree_with_numpy(dtype, channels):
    for mask in views_of_runs(dtype, channels):
        found, counts = kernels.count_values(mask, 100)
        values, expected = np.unique(mask.reshape(-1, channels), axis=0, return_counts=True)
        assert dict(zip(map(tuple, found), counts, strict=True)) == dict(
            zip(map(tuple, values), expected, strict=True)
        )


@pytest.mark.parametrize(("dtype", "channels"), LAYOUTS)
def test_a_table_agrees_with_numpy(dtype, channels):
    for mask in views_of_runs(dtype, channels):
        values, inverse = np.unique(mask.reshape(-1, channels), axis=0, return_inverse=True)
        ids = np.arange(7, 8 + len(values), dtype=np.uint8)
        for listed, all_listed in (values, True), (values[:-1], False):
            out, verdict = kernels.ValueTable(listed, ids[: len(listed) + 1]).apply(mask)
            assert np.array_equal(out.ravel(), inverse.ravel() + 7) and verdict == all_listed


def counted(pixels):
    counts = ValueCounts()
    counts.add(np.array(pixels)[None])
    return counts.to_record()


def test_values_are_named_as_users_write_them():
    assert list(counted([[10], [-1], [2], [2]]).items()) == [("-1", 1), ("2", 2), ("10", 1)]
    assert counted([[1.0], [0.5], [np.nan], [-np.nan]]) == {"1": 1, "0.5": 1, "nan": 2}
    assert counted([[True], [False]]) == {"0": 1, "1": 1}
    assert counted(np.uint8([[0, 0, 255]])) == {"#0000ff": 1}
    assert counted(np.uint8([[0, 0, 255, 255], [0, 0, 255, 0]])) == {"#0000ff": 1, "#0000ff00": 1}


def test_counting_gives_up_past_its_limit():
    assert len(counted(np.arange(MOST_COUNTED)[:, None])) == MOST_COUNTED
    assert counted(np.arange(MOST_COUNTED + 1)[:, None]) is None
    assert counted(np.arange(100_000)[:, None]) is None
