"""Reads and writes WebP with libwebp."""

import io
import struct
from collections.abc import Iterator
from itertools import islice

from cropctl.core.types import Array
from cropctl.images.bands import ChannelMeta
from cropctl.images.header import UINT8, Header, ReadOptions, exif_orientation, frames_if, last_if
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource

_CHUNK_START = struct.Struct("<4sI")  # name, length
_FIRST_CHUNK, _FIRST_BODY = 12, 20
_HAS_PROFILE, _HAS_ALPHA, _HAS_EXIF, _IS_ANIMATED = (
    0x20,
    0x10,
    0x08,
    0x02,
)  # in the first byte of a VP8X chunk
_LOSSLESS_HAS_ALPHA = 0x10  # in the fifth byte of a VP8L chunk
_SIDE_BITS = 0x3FFF


class WebpReader:
    """Reads a WebP image, or the first frame of an animation."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._end = 8 + int.from_bytes(source.at(4, 4), "little")
        source.require(self._end)
        name, body = source.at(_FIRST_CHUNK, 4), source.at(_FIRST_BODY, 10)
        orientation, profile, is_lossless = 1, b"", name == b"VP8L"
        is_animated = False
        if name == b"VP8 ":
            width, height = (side & _SIDE_BITS for side in struct.unpack_from("<HH", body, 6))
            has_alpha = 0
        elif name == b"VP8L":
            (sides,) = struct.unpack_from("<I", body, 1)
            width, height = (sides & _SIDE_BITS) + 1, (sides >> 14 & _SIDE_BITS) + 1
            has_alpha = body[4] & _LOSSLESS_HAS_ALPHA
        elif name == b"VP8X":
            width, height = (int.from_bytes(side, "little") + 1 for side in (body[4:7], body[7:10]))
            has_alpha = body[0] & _HAS_ALPHA
            if body[0] & _HAS_EXIF:
                orientation = exif_orientation(self._chunk(b"EXIF"))
            if body[0] & _HAS_PROFILE:
                profile = self._chunk(b"ICCP")
            is_lossless = any(self._chunks(b"VP8L"))
            is_animated = bool(body[0] & _IS_ANIMATED) and any(islice(self._chunks(b"ANMF"), 1, 2))
        else:
            raise ValueError(f"its first chunk is {name!r}")
        shape = height, width, 4 if has_alpha else 3
        self.header = Header(
            "webp",
            PictureInfo(
                shape, UINT8, orientation=orientation, channels=ChannelMeta(alpha=last_if(has_alpha, 4))
            ),
            unread=frames_if(is_animated),
            profile=profile,
            is_lossless=is_lossless,
        )

    def is_surely_whole(self) -> bool:
        return self._source.size >= self._end  # a WebP starts with its length

    def pixels(self) -> Array:
        import imagecodecs

        return imagecodecs.webp_decode(self._source.whole(), 0, hasalpha=self.header.info.shape[2] == 4)

    def _chunk(self, wanted: bytes) -> bytes:
        return self._source.at(*next(self._chunks(wanted), (0, 0)))

    def _chunks(self, wanted: bytes) -> Iterator[tuple[int, int]]:
        """Yields the offset and length of the body of each chunk with that name."""
        offset = _FIRST_CHUNK
        while offset + 8 <= self._end:
            name, length = _CHUNK_START.unpack(self._source.at(offset, 8))
            if name == wanted:
                yield offset + 8, length
            offset += 8 + length + length % 2


def encode(pixels: Array, quality: int, profile: bytes = b"") -> bytes:
    """Encodes RGB or RGBA pixels. Quality 100 is lossless."""
    from PIL import Image

    file = io.BytesIO()
    # In lossless mode `quality` is the effort. Without `exact`, colours under transparency are dropped.
    options = {"lossless": True, "quality": 25, "method": 1} if quality == 100 else {"quality": quality}
    Image.fromarray(pixels).save(file, "WEBP", exact=True, icc_profile=profile, **options)
    height, width, channels = pixels.shape
    return _declaring_alpha(file.getvalue(), height, width) if channels == 4 else file.getvalue()


def _declaring_alpha(data: bytes, height: int, width: int) -> bytes:
    """Marks the file as having alpha.

    libwebp drops a fully opaque alpha channel, which would give the tiles of one image different shapes.
    """
    chunks = bytearray(data[_FIRST_CHUNK:])
    if chunks.startswith(b"VP8L"):
        chunks[_CHUNK_START.size + 4] |= _LOSSLESS_HAS_ALPHA
    elif chunks.startswith(b"VP8X"):
        chunks[_CHUNK_START.size] |= _HAS_ALPHA
    elif chunks.startswith(b"VP8 "):
        sides = (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
        chunks[:0] = _CHUNK_START.pack(b"VP8X", 10) + _HAS_ALPHA.to_bytes(4, "little") + sides
    return _CHUNK_START.pack(b"RIFF", 4 + len(chunks)) + b"WEBP" + chunks
