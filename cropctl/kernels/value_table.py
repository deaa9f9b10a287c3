"""Counts and replaces the values of a mask.

A pixel's bytes are its key in a hash table, so one compiled loop serves every dtype, and colours too. Masks
are mostly flat, so a run of equal pixels is looked up only once.
"""

from typing import Any

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper
from cropctl.kernels.memory import address_of, pointer_to, same_bytes

KEY_BYTES = 8  # the widest pixel
_STRIDE = 16  # so many bytes are compared in one instruction
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, as in Fibonacci hashing
_BYTES = np.empty(0, np.uint8)


def count_values(pixels: Array, most: int) -> tuple[Array, Array] | None:
    """Returns the distinct pixels, as (count, channels), and how often each occurs.

    Returns None if there are more than `most`, or if a pixel is wider than `KEY_BYTES`.
    """
    size = pixels.shape[2] * pixels.itemsize
    if size > KEY_BYTES:
        return None
    pixels = _packed(pixels)
    keys, counts = _empty_table(most)
    if not _count("bytes", *_layout(pixels), most, keys, counts, _BYTES):
        return None
    used = counts.nonzero()[0]
    key_bytes = keys[used].astype("<u8").view(np.uint8).reshape(-1, KEY_BYTES)
    distinct = key_bytes[:, :size].copy().view(pixels.dtype)
    return distinct, counts[used]


class ValueTable:
    """Gives an id to each of some pixel values.

    `values` are distinct, and shaped (count, channels). `ids` ends with one more id, for all other values.
    """

    def __init__(self, values: Array, ids: Array) -> None:
        self._size = values.shape[1] * values.itemsize  # of a pixel, in bytes
        self._ids = ids
        self._keys, self._rows = _empty_table(len(values))
        values = np.ascontiguousarray(values)
        _fill("bytes", address_of(values), len(values), self._size, self._keys, self._rows, _BYTES)

    def apply(self, pixels: Array) -> tuple[Array, bool]:
        """Returns the pixels' ids, and whether all were in the table. Further channels are ignored."""
        pixels = _packed(pixels)
        out = np.empty((*pixels.shape[:2], 1), self._ids.dtype)
        table = self._keys, self._rows, self._ids
        all_found = _look_up(out.dtype.name, *_layout(pixels), self._size, *table, out[..., 0], _BYTES)
        return out, bool(all_found)


def _empty_table(entries: int) -> tuple[Array, Array]:
    """Returns the keys, and a number for each. A slot whose number is 0 is free."""
    slots = 1 << (2 * entries + 256).bit_length()
    return np.empty(slots, np.uint64), np.zeros(slots, np.int64)


def _packed(pixels: Array) -> Array:
    """Returns the pixels, with the bytes of each row adjacent. A plain crop is not copied."""
    return pixels if pixels[:1].flags.c_contiguous else np.ascontiguousarray(pixels)


def _layout(pixels: Array) -> tuple[int, int, int, int, int]:
    """Returns the address, the stride of rows, the height, the width and the bytes of a pixel."""
    height, width, channels = pixels.shape
    return address_of(pixels), pixels.strides[0], height, width, channels * pixels.itemsize


@helper
def _key_at(address: int, size: int, like: Array) -> Any:
    pixel = pointer_to(address, like)
    key = np.uint64(pixel[0])
    for byte in range(1, size):
        key |= np.uint64(pixel[byte]) << np.uint64(8 * byte)
    return key


@helper
def _slot_of(key: Any, keys: Array, numbers: Array) -> Any:
    """Returns the slot that has the key, or else the free one where it belongs."""
    last = np.uint64(len(keys) - 1)
    slot = (key * _MIXER) >> np.uint64(40) & last
    while numbers[slot] and keys[slot] != key:
        slot = (slot + np.uint64(1)) & last
    return slot


@helper
def _run_length(address: int, left: int, step: int, like: Array) -> int:
    """Returns how many of the `left` pixels from `address` on equal the first. Each is `step` bytes long."""
    row = pointer_to(address, like)
    same = 0  # how many bytes equal those one pixel further on
    most = (left - 1) * step
    while same + _STRIDE <= most and same_bytes(address + same, address + same + step, _STRIDE):
        same += _STRIDE
    while same < most and row[same] == row[same + step]:
        same += 1
    return 1 if same < step else 1 + same // step


@Kernel
def _count(
    address: int, stride: int, height: int, width: int, step: int,
    most: int, keys: Array, counts: Array, like: Array,
) -> bool:  # fmt: skip
    distinct = 0
    for y in range(height):
        row = address + y * stride
        x = 0
        while x < width:
            key = _key_at(row + x * step, step, like)
            slot = _slot_of(key, keys, counts)
            if not counts[slot]:
                keys[slot] = key
                distinct += 1
                if distinct > most:
                    return False
            length = _run_length(row + x * step, width - x, step, like)
            counts[slot] += length
            x += length
    return True


@Kernel
def _fill(address: int, count: int, size: int, keys: Array, rows: Array, like: Array) -> None:
    for row in range(count):
        key = _key_at(address + row * size, size, like)
        slot = _slot_of(key, keys, rows)
        keys[slot] = key
        rows[slot] = row + 1


@Kernel
def _look_up(
    address: int, stride: int, height: int, width: int, step: int,
    size: int, keys: Array, rows: Array, ids: Array, out: Array, like: Array,
) -> bool:  # fmt: skip
    all_found = True
    for y in range(height):
        row = address + y * stride
        x = 0
        while x < width:
            found = rows[_slot_of(_key_at(row + x * step, size, like), keys, rows)]
            all_found &= found != 0
            class_id = ids[found - 1]  # a free slot gives the last id
            length = _run_length(row + x * step, width - x, step, like)
            for at in range(x, x + length):
                out[y, np.uint64(at)] = class_id  # an unsigned index lets the loop vectorise
            x += length
    return all_found
