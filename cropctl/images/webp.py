"""Reads and writes WebP with libwebp."""

import io
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any

from cropctl.core.types import Array
from cropctl.images.bands import ChannelMeta
from cropctl.images.exif import exif_orientation
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, Reader

_CHUNK_START = struct.Struct("<4sI")  # name, length
_FIRST_CHUNK = 12  # its offset in the file
_SIDE_BITS = 0x3FFF

# The first chunk tells the kind of file
_LOSSY = b"VP8 "
_LOSSLESS = b"VP8L"
_EXTENDED = b"VP8X"

# In the first byte of an extended chunk
_HAS_PROFILE = 0x20
_HAS_ALPHA = 0x10
_HAS_EXIF = 0x08
_IS_ANIMATED = 0x02

_LOSSLESS_HAS_ALPHA = 0x10  # in the fifth byte of a lossless chunk


class WebpReader(Reader):
    """Reads a WebP image, or the first frame of an animation."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._end = 8 + int.from_bytes(source.at(4, 4), "little")
        source.require(self._end)
        name = source.at(_FIRST_CHUNK, 4)
        body = source.at(_FIRST_CHUNK + _CHUNK_START.size, 10)
        height, width, has_alpha = _size_and_alpha(name, body)

        orientation = 1
        profile = b""
        is_lossless = name == _LOSSLESS
        is_animated = False
        if name == _EXTENDED:
            flags = body[0]
            if flags & _HAS_EXIF:
                orientation = exif_orientation(self._first_body(b"EXIF"))
            if flags & _HAS_PROFILE:
                profile = self._first_body(b"ICCP")
            is_lossless = self._has_chunks(_LOSSLESS, 1)
            is_animated = bool(flags & _IS_ANIMATED) and self._has_chunks(b"ANMF", 2)

        info = PictureInfo(
            (height, width, 4 if has_alpha else 3),
            UINT8,
            orientation=orientation,
            channels=ChannelMeta(alpha=3 if has_alpha else None),
        )
        self.header = Header(
            "webp", info, unread="frames" if is_animated else "", profile=profile, is_lossless=is_lossless
        )

    def is_surely_whole(self) -> bool:
        return self._source.size >= self._end  # a WebP starts with its length

    def pixels(self) -> Array:
        import imagecodecs

        return imagecodecs.webp_decode(self._source.whole(), 0, hasalpha=self.header.info.shape[2] == 4)

    def _first_body(self, name: bytes) -> bytes:
        """Returns the body of the first chunk with that name, or nothing if there is none."""
        for offset, length in self._bodies(name):
            return self._source.at(offset, length)
        return b""

    def _has_chunks(self, name: bytes, count: int) -> bool:
        """True if at least `count` chunks have that name."""
        found = list(islice(self._bodies(name), count))
        return len(found) == count

    def _bodies(self, wanted: bytes) -> Iterator[tuple[int, int]]:
        """Yields the offset and length of the body of each chunk with that name."""
        offset = _FIRST_CHUNK
        while offset + 8 <= self._end:
            name, length = _CHUNK_START.unpack(self._source.at(offset, 8))
            if name == wanted:
                yield offset + 8, length
            offset += 8 + length + length % 2


def _size_and_alpha(name: bytes, body: bytes) -> tuple[int, int, bool]:
    """Reads the height, the width and whether there is alpha, from the start of the first chunk."""
    if name == _LOSSY:
        width, height = struct.unpack_from("<HH", body, 6)
        return height & _SIDE_BITS, width & _SIDE_BITS, False
    if name == _LOSSLESS:
        (sides,) = struct.unpack_from("<I", body, 1)
        width = (sides & _SIDE_BITS) + 1
        height = ((sides >> 14) & _SIDE_BITS) + 1
        return height, width, bool(body[4] & _LOSSLESS_HAS_ALPHA)
    if name == _EXTENDED:
        width = int.from_bytes(body[4:7], "little") + 1
        height = int.from_bytes(body[7:10], "little") + 1
        return height, width, bool(body[0] & _HAS_ALPHA)
    raise ValueError(f"its first chunk is {name!r}")


def encode(pixels: Array, quality: int, profile: bytes = b"") -> bytes:
    """Encodes RGB or RGBA pixels. Quality 100 is lossless."""
    from PIL import Image

    options: dict[str, Any] = {"quality": quality}
    if quality == 100:
        options = {"lossless": True, "quality": 25, "method": 1}  # `quality` is then the effort
    file = io.BytesIO()
    # Without `exact`, colours under transparency are dropped.
    Image.fromarray(pixels).save(file, "WEBP", exact=True, icc_profile=profile, **options)
    height, width, channels = pixels.shape
    if channels == 4:
        return _with_alpha_declared(file.getvalue(), height, width)
    return file.getvalue()


def _with_alpha_declared(data: bytes, height: int, width: int) -> bytes:
    """Marks the file as having alpha.

    libwebp drops a fully opaque alpha channel, which would give the tiles of one image different shapes.
    """
    chunks = bytearray(data[_FIRST_CHUNK:])
    if chunks.startswith(_LOSSLESS):
        chunks[_CHUNK_START.size + 4] |= _LOSSLESS_HAS_ALPHA
    elif chunks.startswith(_EXTENDED):
        chunks[_CHUNK_START.size] |= _HAS_ALPHA
    elif chunks.startswith(_LOSSY):
        flags = _HAS_ALPHA.to_bytes(4, "little")
        sides = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
        chunks[:0] = _CHUNK_START.pack(_EXTENDED, 10) + flags + sides
    return _CHUNK_START.pack(b"RIFF", 4 + len(chunks)) + b"WEBP" + chunks
