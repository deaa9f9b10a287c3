"""Exact percentiles of more values than memory holds, by counting 16 bits of them at a time."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cropctl.core.types import Array, DType

_DIGIT_BITS = 16

# Each call yields all the values again, in parts, by channel.
Passes = Callable[[], Iterable[Sequence[Array]]]


def percentiles(passes: Passes, channels: int, dtype: DType, wanted: Sequence[float]) -> Array:
    """Returns what `np.percentile` does, as (channels, wanted). A channel with no value has NaN.

    It makes one pass for 8 or 16 bits, and one more for each further 16.
    """
    shift = 8 * dtype.itemsize - leading_bits(dtype)
    counts = np.zeros((channels, 1 << leading_bits(dtype)), int)
    for part in passes():
        counts += leading_counts(part)
    totals = counts.sum(axis=1)
    places = np.outer(np.maximum(totals - 1, 0), np.divide(wanted, 100))
    ranks: Array = np.hstack([np.floor(places), np.ceil(places)]).astype(np.int64)
    keys = np.zeros(ranks.shape, np.uint64)  # the leading bits of each ranked value that are known so far
    for channel, number in np.ndindex(ranks.shape):
        keys[channel, number], ranks[channel, number] = _find(counts[channel], ranks.item(channel, number))
    while shift:
        shift -= _DIGIT_BITS
        following = _following_counts(passes, keys, shift)
        for channel, number in np.ndindex(ranks.shape):
            known = int(keys[channel, number])
            digit, ranks[channel, number] = _find(following[channel][known], ranks.item(channel, number))
            keys[channel, number] = known << _DIGIT_BITS | digit
    low, high = np.hsplit(from_keys(keys, dtype).astype(np.float64), 2)
    return np.where(totals[:, None] > 0, low + (high - low) * (places % 1), np.nan)


def leading_bits(dtype: DType) -> int:
    return min(8 * dtype.itemsize, _DIGIT_BITS)


def leading_counts(channels: Sequence[Array]) -> Array:
    """For each channel, how many values start with each number of `leading_bits`."""
    bits = leading_bits(channels[0].dtype)
    shift = 8 * channels[0].itemsize - bits
    return np.stack(
        [np.bincount((_keys(own) >> shift).astype(np.intp), minlength=1 << bits) for own in channels]
    )


def _following_counts(passes: Passes, known: Array, shift: int) -> list[dict[int, Array]]:
    counts = [{start: np.zeros(1 << _DIGIT_BITS, int) for start in own} for own in known.tolist()]
    for part in passes():
        for values, by_start in zip(part, counts, strict=True):
            keys = _keys(values) >> shift
            for start, own in by_start.items():
                own += np.bincount(keys[keys >> _DIGIT_BITS == start].astype(np.uint16), minlength=len(own))
    return counts


def _find(counts: Array, rank: int) -> tuple[int, int]:
    """The digit of the value of that rank, and its rank among those with this digit."""
    ends = counts.cumsum()
    digit = min(int(np.searchsorted(ends, rank, "right")), len(counts) - 1)
    return digit, rank - int(ends[digit] - counts[digit])


def _keys(values: Array) -> Array:
    """Unsigned integers that sort as the values do."""
    bits = np.ravel(values).view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << 8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(bits >= sign, ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def from_keys(keys: Array, dtype: DType) -> Array:
    bits = keys.astype(f"u{dtype.itemsize}")
    sign = bits.dtype.type(1 << 8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        bits = np.where(bits >= sign, bits ^ sign, ~bits)
    return (bits ^ sign if dtype.kind == "i" else bits).view(dtype)
