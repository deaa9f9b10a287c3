"""The PNG container."""

import struct
from collections.abc import Iterable

from isal.isal_zlib import crc32

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
IHDR = struct.Struct(">IIBBBBB")  # width, height, bits, colour type, compression, filter, interlace
CHUNK_START = struct.Struct(">I4s")  # length, name

Chunk = tuple[bytes, bytes | memoryview]


def checksum(name: bytes, body: bytes | memoryview) -> bytes:
    return crc32(body, crc32(name)).to_bytes(4, "big")


def assemble(chunks: Iterable[Chunk]) -> bytes:
    """A whole file, from all of its chunks but the last."""
    parts: list[bytes | memoryview] = [SIGNATURE]
    for name, body in (*chunks, (b"IEND", b"")):
        parts += CHUNK_START.pack(len(body), name), body, checksum(name, body)
    return b"".join(parts)
