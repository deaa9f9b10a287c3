"""The nested boxes of the ISO base media format, in which AVIF and JPEG 2000 files are stored."""

import struct
from collections.abc import Iterator

from cropctl.images.source import ByteSource

_ESSENTIAL = (b"meta", b"mdat", b"jp2h", b"jp2c")


def boxes(source: ByteSource) -> Iterator[tuple[bytes, int, int]]:
    """Yields the name of each box of the container, with the offset and length of its body."""
    offset = 0
    while offset + 8 <= source.size:
        size, name = struct.unpack(">I4s", source.at(offset, 8))
        start = offset + 8
        if size == 1:
            size, start = int.from_bytes(source.at(start, 8), "big"), start + 8
        end = max(offset + size, start) if size else source.size
        if name in _ESSENTIAL:  # only these must be whole: junk may follow the image
            source.require(end)
        yield name, start, end - start
        offset = end


def children(body: bytes) -> list[tuple[bytes, bytes]]:
    """Returns the name and body of each box inside a box."""
    return [(name, body[start : start + length]) for name, start, length in boxes(ByteSource(body))]
