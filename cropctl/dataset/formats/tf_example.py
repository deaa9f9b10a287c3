"""Encodes `tf.train.Example`: a map from names to lists of bytes, floats or integers.

Its few messages are spelled out here, because protobuf's library would copy each picture, and would not
say where in the record it lies.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

_FIRST, _SECOND, _THIRD = b"\x0a", b"\x12", b"\x1a"  # the tags of fields 1 to 3, each with a length
_ONE_BYTE = [bytes([number]) for number in range(128)]


def texts(values: Iterable[str]) -> bytes:
    encoded = (value.encode(errors="backslashreplace") for value in values)
    return _field(_FIRST, b"".join(_field(_FIRST, value) for value in encoded))


def floats(values: Sequence[float]) -> bytes:
    return _field(_SECOND, _packed(struct.pack(f"<{len(values)}f", *values)))


def integers(values: Iterable[int]) -> bytes:
    return _field(_THIRD, _packed(b"".join(_varint(value % (1 << 64)) for value in values)))


def entries(features: Mapping[str, bytes]) -> bytes:
    return b"".join(_field(_FIRST, _name(name) + _field(_SECOND, value)) for name, value in features.items())


def entry_before(name: str, size: int) -> bytes:
    """The start of an entry that is one string of `size` bytes, which are to follow."""
    start = b""
    for tag, before in ((_FIRST, b""), (_FIRST, b""), (_SECOND, _name(name)), (_FIRST, b"")):
        start = before + tag + _varint(len(start) + size) + start  # value, list, feature, entry
    return start


def example_before(size: int) -> bytes:
    """The start of an Example whose entries take `size` bytes."""
    return _FIRST + _varint(size)


@lru_cache(256)
def _name(name: str) -> bytes:
    return _field(_FIRST, name.encode(errors="backslashreplace"))


def _packed(values: bytes) -> bytes:
    return _field(_FIRST, values) if values else b""


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    if number < 128:
        return _ONE_BYTE[number]
    return bytes([number & 127 | 128]) + _varint(number >> 7)
