"""Deflate (RFC 1951) with Huffman codes, and no match but for runs of zeros.

Little else repeats in a filtered photo: a search for matches saves a few percent, and takes most of the time.
"""

from typing import Any

import numpy as np

from cropctl.core.types import Array
from cropctl.kernels.compiling import Kernel, helper
from cropctl.kernels.memory import pointer_to, word_at

_END_OF_BLOCK = 256
_SYMBOLS = 286
_SHORTEST_MATCH = 3
_LONGEST_MATCH = 258
_LONGEST_CODE = 13  # two codes and their length fit in 32 bits, and four codes in what `_put` takes
_SPANS = 64  # in the sample from which the codes are chosen
_SPAN_BYTES = 256
_HEADER_BYTES = 160
_LENGTH_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)


def deflate_block(data: Array, is_last: bool) -> memoryview:
    """Compresses contiguous bytes into one block. It ends on a whole byte, so that blocks can be joined."""
    out = np.empty(_HEADER_BYTES + data.size * _LONGEST_CODE // 8 + 32, np.uint8)
    source = data.reshape(-1).view()
    source.flags.writeable = False  # some arrays are so already, and a kernel has only one signature
    size = _deflate("bytes", source, is_last, np.zeros(1, np.uint64), out)
    return out.data[:size]


@helper
def _end_of_zeros(source: int, start: int, stop: int, data: Array) -> int:
    while start + 8 <= stop and not word_at(source + start):
        start += 8
    while start < stop and not pointer_to(source, data)[start]:
        start += 1
    return start


@helper
def _match(length: int) -> tuple[Any, Any, Any]:
    """Returns the symbol for a match's length, the extra bits that follow it, and their count."""
    rest = length - _SHORTEST_MATCH
    extra = np.int64(0)
    while rest >> extra > 7 and length < _LONGEST_MATCH:
        extra += 1
    symbol = min(_END_OF_BLOCK + 1 + 4 * extra + (rest >> extra), _SYMBOLS - 1)  # the longest has the last
    return symbol, rest & ((1 << extra) - 1), extra


@helper
def _count(data: Array) -> Array:
    """Estimates how often each symbol occurs, from a sample. No count is 0, as any may occur outside it."""
    counts = np.ones(_SYMBOLS, np.int64)
    source = np.int64(data.ctypes.data)
    stride = max(len(data) // _SPANS, _SPAN_BYTES)
    for span in range(_SPANS):
        at = span * stride + span * 7919 % (stride - _SPAN_BYTES + 1)  # or all might lie in one column
        stop = min(at + _SPAN_BYTES, len(data))
        while at + 8 <= stop:
            if word_at(source + at):
                for i in range(8):
                    counts[data[at + i]] += 2
                at += 8
                continue
            end = _end_of_zeros(source, at, stop, data)
            counts[0] += 2
            length = _LONGEST_MATCH if end - at == _SPAN_BYTES else end - at - 1
            symbol = _match(length)[0]
            counts[symbol] += 2
            at = end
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
    weights = np.empty(nodes, np.int64)
    parents = np.empty(nodes, np.int64)
    depths = np.zeros(nodes, np.int64)
    least = 1
    longest = _LONGEST_CODE + 1
    while longest > _LONGEST_CODE:
        for leaf in range(_SYMBOLS):
            weights[leaf] = max(counts[order[leaf]], least)
        # The heads of two queues, both in order of weight
        leaf = 0
        inner = _SYMBOLS
        for node in range(_SYMBOLS, nodes):
            weights[node] = 0
            for _ in range(2):
                if leaf < _SYMBOLS and (inner == node or weights[leaf] <= weights[inner]):
                    child = leaf
                    leaf += 1
                else:
                    child = inner
                    inner += 1
                parents[child] = node
                weights[node] += weights[child]
        least = 2 * least
        longest = 0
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
        result = (result << 1) | ((code >> bit) & 1)
    return result


@helper
def _codes(lengths: Array) -> Array:
    """Returns the canonical codes, which a decoder works out from the lengths alone."""
    codes = np.empty(_SYMBOLS, np.uint64)
    code = 0
    for length in range(1, _LONGEST_CODE + 1):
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
    state = _put(state, 29 | 1 << 5 | 15 << 10, 14, word)  # of 286 symbols, 2 distances and 19 lengths
    for length in _LENGTH_ORDER:  # each length is written as itself, in four bits
        state = _put(state, 4 if length < 16 else 0, 3, word)
    for symbol in range(_SYMBOLS + 2):  # only the distance 1 is used, but some readers want a whole code
        code_length = np.int64(lengths[symbol]) if symbol < _SYMBOLS else 1
        state = _put(state, _reversed(code_length, 4), 4, word)
    return state


@helper
def _put_zeros(state: Any, count: int, codes: Array, lengths: Array, word: Array) -> Any:
    """Appends one zero, and then matches that repeat the byte before them."""
    state = _put(state, codes[0], lengths[0], word)
    left = count - 1
    while left >= _SHORTEST_MATCH:
        length = min(left, _LONGEST_MATCH)
        symbol, bits, extra = _match(length)
        value = codes[symbol] | np.uint64(bits) << lengths[symbol]
        state = _put(state, value, np.int64(lengths[symbol]) + extra + 1, word)  # the distance is a 0 bit
        left -= length
    for _ in range(left):
        state = _put(state, codes[0], lengths[0], word)
    return state


@helper
def _pairs(codes: Array, lengths: Array) -> Array:
    """Returns, for every two bytes, both their codes above six bits of length. This halves the look-ups."""
    pairs = np.empty(1 << 16, np.uint32)
    firsts = np.empty(256, np.uint32)
    shifts = np.empty(256, np.uint32)
    for first in range(256):
        firsts[first] = codes[first] << np.uint64(6) | lengths[first]
        shifts[first] = lengths[first] + np.uint64(6)
    for second in range(256):
        row = pairs[second << 8 :]
        code = np.uint32(codes[second])
        length = np.uint32(lengths[second])
        for first in range(256):
            row[first] = np.uint32(code << shifts[first]) + firsts[first] + length
    return pairs


@helper
def _put_four(state: Any, group: Any, pairs: Array, word: Array) -> Any:
    """Appends the four lowest bytes of `group`."""
    low = np.uint64(pairs[np.uint16(group)])
    high = np.uint64(pairs[np.uint16(group >> np.uint64(16))])
    length_bits = np.uint64(6)
    length_mask = np.uint64(63)
    codes = (low >> length_bits) | ((high >> length_bits) << (low & length_mask))
    return _put(state, codes, (low + high) & length_mask, word)


@helper
def _put_data(state: Any, data: Array, codes: Array, lengths: Array, word: Array) -> Any:
    source = np.int64(data.ctypes.data)
    at = np.int64(0)
    pairs = _pairs(codes, lengths)
    while at + 8 <= len(data):
        group = word_at(source + at)
        if group:
            state = _put_four(state, group, pairs, word)
            state = _put_four(state, group >> np.uint64(32), pairs, word)
            at += 8
        else:
            count = _end_of_zeros(source, at, len(data), data) - at
            state = _put_zeros(state, count, codes, lengths, word)
            at += count
    for i in range(at, len(data)):
        state = _put(state, codes[data[i]], lengths[data[i]], word)
    return state


@Kernel
def _deflate(data: Array, is_last: bool, word: Array, out: Array) -> int:
    lengths = _lengths(_count(data))
    codes = _codes(lengths)
    start = np.int64(out.ctypes.data)
    state = _put_header((start, np.uint64(0), np.uint64(0)), lengths, is_last, word)
    state = _put_data(state, data, codes, lengths, word)
    state = _put(state, codes[_END_OF_BLOCK], lengths[_END_OF_BLOCK], word)

    if not is_last:  # an empty stored block follows, whose length stands on a byte's edge
        state = _put(state, 0, 3, word)
    state = _put(state, 0, -np.int64(state[2]) % 8, word)
    if not is_last:
        state = _put(state, 0xFFFF0000, 32, word)
    size: int = state[0] - start
    return size
