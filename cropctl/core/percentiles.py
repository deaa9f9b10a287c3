"""Exact percentiles of more values than memory holds, by counting 16 bits of them at a time.

Each value becomes a *key*, an unsigned integer that sorts as the values do. A *digit* is 16 bits of a key.
The first pass counts the leading digits, which tells the leading digit of the value at any rank. Each later
pass counts the next digit, among the keys that start with the digits known so far.
"""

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
    counts = np.zeros((channels, 1 << leading_bits(dtype)), int)
    for part in passes():
        counts += leading_counts(part)
    totals = counts.sum(axis=1)

    # A percentile lies between the values at two neighbouring ranks.
    positions = np.outer(np.maximum(totals - 1, 0), np.divide(wanted, 100))
    ranks: Array = np.hstack([np.floor(positions), np.ceil(positions)]).astype(np.int64)
    prefixes = np.zeros(ranks.shape, np.uint64)  # the digits of each ranked key that are known so far
    for channel, column in np.ndindex(ranks.shape):
        digit, rank = _digit_at_rank(counts[channel], ranks.item(channel, column))
        prefixes[channel, column] = digit
        ranks[channel, column] = rank

    unknown_bits = 8 * dtype.itemsize - leading_bits(dtype)
    while unknown_bits:
        unknown_bits -= _DIGIT_BITS
        next_counts = _count_next_digits(passes, prefixes, unknown_bits)
        for channel, column in np.ndindex(ranks.shape):
            prefix = int(prefixes[channel, column])
            digit, rank = _digit_at_rank(next_counts[channel][prefix], ranks.item(channel, column))
            prefixes[channel, column] = (prefix << _DIGIT_BITS) | digit
            ranks[channel, column] = rank

    low, high = np.hsplit(from_keys(prefixes, dtype).astype(np.float64), 2)
    return np.where(totals[:, None] > 0, low + (high - low) * (positions % 1), np.nan)


def leading_bits(dtype: DType) -> int:
    """Returns the size of a key's leading digit."""
    return min(8 * dtype.itemsize, _DIGIT_BITS)


def leading_counts(channels: Sequence[Array]) -> Array:
    """Returns, for each channel, how many values have each leading digit."""
    bits = leading_bits(channels[0].dtype)
    shift = 8 * channels[0].itemsize - bits
    counts = []
    for values in channels:
        digits = (_to_keys(values) >> shift).astype(np.intp)
        counts.append(np.bincount(digits, minlength=1 << bits))
    return np.stack(counts)


def _count_next_digits(passes: Passes, prefixes: Array, shift: int) -> list[dict[int, Array]]:
    """Returns, by channel and prefix, how many keys go on with each digit. `shift` bits follow that digit."""
    counts = []
    for channel_prefixes in prefixes.tolist():
        counts.append({prefix: np.zeros(1 << _DIGIT_BITS, int) for prefix in channel_prefixes})
    for part in passes():
        for values, counts_by_prefix in zip(part, counts, strict=True):
            keys = _to_keys(values) >> shift
            for prefix, digit_counts in counts_by_prefix.items():
                digits = keys[(keys >> _DIGIT_BITS) == prefix].astype(np.uint16)
                digit_counts += np.bincount(digits, minlength=len(digit_counts))
    return counts


def _digit_at_rank(counts: Array, rank: int) -> tuple[int, int]:
    """Returns the digit of the value at `rank`, and the value's rank among those with this digit."""
    ends = counts.cumsum()
    digit = min(int(np.searchsorted(ends, rank, "right")), len(counts) - 1)
    return digit, rank - int(ends[digit] - counts[digit])


def _to_keys(values: Array) -> Array:
    """Returns unsigned integers that sort as the values do."""
    bits = np.ravel(values).view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << (8 * values.itemsize - 1))
    if values.dtype.kind == "f":
        return np.where(bits >= sign, ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def from_keys(keys: Array, dtype: DType) -> Array:
    """Returns the values of `dtype` that the keys stand for."""
    bits = keys.astype(f"u{dtype.itemsize}")
    sign = bits.dtype.type(1 << (8 * dtype.itemsize - 1))
    if dtype.kind == "f":
        bits = np.where(bits >= sign, bits ^ sign, ~bits)
    elif dtype.kind == "i":
        bits = bits ^ sign
    return bits.view(dtype)
