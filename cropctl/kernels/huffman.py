"""Deflate (RFC 1951) with Huffman codes alone.

Filtered photos repeat so little that a search for matches saves a few percent, and takes most of the time.
"""

from typing import Any

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper
from cropctl.kernels.memory import pointer_to

_END_OF_BLOCK, _SYMBOLS = 256, 257
_LONGEST = 14  # four codes and seven bits left over fit in one 64-bit word
_COUNTED = 1 << 15  # about this many bytes are sampled to choose the codes
_HEADER_BYTES = 140
_LENGTH_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)


def deflate_block(data: Array, is_last: bool) -> memoryview:
    """Compresses contiguous bytes into one block. It ends on a whole byte, so that blocks can be joined."""
    out = np.empty(_HEADER_BYTES + data.size * _LONGEST // 8 + 32, np.uint8)
    return out.data[: _deflate("bytes", data.reshape(-1), is_last, np.zeros(1, np.uint64), out)]


@helper
def _count(data: Array) -> Array:
    """Estimates how often each byte occurs, from a sample. No count is 0, as any byte may lie outside it."""
    counts = np.ones(_SYMBOLS, np.int64)
    stride = len(data) // _COUNTED // 6 * 6 + 1  # never in step with the bytes of a pixel
    for i in range(0, len(data), stride):
        counts[data[i]] += 1
    return counts


@helper
def _lengths(counts: Array) -> Array:
    """Returns Huffman's code lengths. If one is too long, it raises the lowest counts and tries again."""
    order = np.empty(_SYMBOLS, np.int64)
    for symbol in range(_SYMBOLS):
        place = symbol
        while place and counts[order[place - 1]] > counts[symbol]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = symbol

    nodes = 2 * _SYMBOLS - 1
    weights, parents, depths = np.empty(nodes, np.int64), np.empty(nodes, np.int64), np.zeros(nodes, np.int64)
    least, longest = 1, _LONGEST + 1
    while longest > _LONGEST:
        for leaf in range(_SYMBOLS):
            weights[leaf] = max(counts[order[leaf]], least)
        leaf, inner = 0, _SYMBOLS  # two queues, both in order of weight
        for node in range(_SYMBOLS, nodes):
            weights[node] = 0
            for _ in range(2):
                if leaf < _SYMBOLS and (inner == node or weights[leaf] <= weights[inner]):
                    child, leaf = leaf, leaf + 1
                else:
                    child, inner = inner, inner + 1
                parents[child] = node
                weights[node] += weights[child]
        least, longest = 2 * least, 0
        for node in range(nodes - 2, -1, -1):
            depths[node] = depths[parents[node]] + 1
            longest = max(longest, depths[node])

    lengths = np.empty(_SYMBOLS, np.uint64)
    for leaf in range(_SYMBOLS):
        lengths[order[leaf]] = depths[leaf]
    return lengths


@helper
def _reversed(code: int, length: int) -> int:
    """Reverses a code's bits. Deflate packs numbers from their lowest bit, but codes from their highest."""
    result = 0
    for bit in range(length):
        result = result << 1 | code >> bit & 1
    return result


@helper
def _codes(lengths: Array) -> Array:
    """Returns the canonical codes, which a decoder works out from the lengths alone."""
    codes, code = np.empty(_SYMBOLS, np.uint64), 0
    for length in range(1, _LONGEST + 1):
        for symbol in range(_SYMBOLS):
            if lengths[symbol] == length:
                codes[symbol] = _reversed(code, length)
                code += 1
        code <<= 1
    return codes


@helper
def _put(state: Any, value: Any, count: Any, word: Array) -> Any:
    """Appends up to 56 bits, and returns the new state: the address, the bits left over, and their count."""
    at, bits, held = state
    bits |= np.uint64(value) << held
    held += np.uint64(count)
    pointer_to(at, word)[0] = bits
    return at + np.int64(held >> np.uint64(3)), bits >> (held & np.uint64(56)), held & np.uint64(7)


@helper
def _put_header(state: Any, lengths: Array, is_last: bool, word: Array) -> Any:
    state = _put(state, 0b100 | is_last, 3, word)  # a block with codes of its own
    state = _put(state, 0 | 1 << 5 | 15 << 10, 14, word)  # of 257 literals, 2 distances and 19 lengths
    for length in _LENGTH_ORDER:  # each length is written as itself, in four bits
        state = _put(state, 4 if length < 16 else 0, 3, word)
    for symbol in range(_SYMBOLS + 2):  # the distances are not used, but some readers want a whole code
        state = _put(state, _reversed(np.int64(lengths[symbol]) if symbol < _SYMBOLS else 1, 4), 4, word)
    return state


@Kernel
def _deflate(data: Array, is_last: bool, word: Array, out: Array) -> int:
    lengths = _lengths(_count(data))
    codes, start = _codes(lengths), np.int64(out.ctypes.data)
    state = _put_header((start, np.uint64(0), np.uint64(0)), lengths, is_last, word)
    source = pointer_to(data.ctypes.data, data)
    for group in range(len(data) // 4):
        bits = count = np.uint64(0)
        for i in range(4):
            symbol = source[4 * group + i]
            bits |= codes[symbol] << count
            count += lengths[symbol]
        state = _put(state, bits, count, word)
    for i in range(len(data) // 4 * 4, len(data)):
        state = _put(state, codes[source[i]], lengths[source[i]], word)
    state = _put(state, codes[_END_OF_BLOCK], lengths[_END_OF_BLOCK], word)

    if not is_last:  # an empty stored block follows, whose length stands on a byte's edge
        state = _put(state, 0, 3, word)
    state = _put(state, 0, -np.int64(state[2]) % 8, word)
    if not is_last:
        state = _put(state, 0xFFFF0000, 32, word)
    size: int = state[0] - start
    return size
