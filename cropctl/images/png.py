"""Reads PNG, and defines the container that `png_writing` fills."""

import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress

from isal import igzip_lib, isal_zlib

from cropctl.core.types import Array
from cropctl.errors import MachineError, machine_fault
from cropctl.images.bands import ChannelMeta
from cropctl.images.coded_colors import coded_profile
from cropctl.images.header import (
    UINT8,
    UINT16,
    Header,
    ReadOptions,
    exif_orientation,
    frames_if,
    last_if,
    xmp_orientation,
)
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
IHDR = struct.Struct(">IIBBBBB")  # width, height, bits, colour type, compression, filter, interlace

Chunk = tuple[bytes, bytes | memoryview]  # name, body

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHUNK_START = struct.Struct(">I4s")  # length, name
_BEST_RATIO = 1032  # of deflate
_LARGEST_PROFILE = 16 << 20
_TAIL_BYTES = 72 << 10  # a photo's EXIF block has at most 64 KiB, and some text may follow it
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"
_SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
_BITS = {GRAY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GRAY_ALPHA: (8, 16), RGBA: (8, 16)}


class PngReader:
    """Reads plain 8 and 16-bit files with ISA-L and the row filter kernel, and all others with libpng."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        as_mask = options.as_mask
        self._source, self._as_mask = source, as_mask
        chunks = self._chunks_before_pixels()
        width, height, self._bits, self._color, _, _, self._interlace = IHDR.unpack(chunks[b"IHDR"])
        if self._bits not in _BITS.get(self._color, ()):
            raise ValueError(f"colour type {self._color} cannot have {self._bits} bits")
        palette = chunks.get(b"PLTE", b"") if self._color == PALETTE else None
        if palette is not None and len(palette) not in range(3, 3 * 256 + 1, 3):
            raise ValueError("it has no valid palette")

        self._color_chunks: list[Chunk] = []  # those that change the stored samples
        channels = _SAMPLES[self._color]
        if not as_mask:
            if palette:
                self._color_chunks.append((b"PLTE", palette))
                channels = 3
            if transparency := self._valid_transparency(chunks.get(b"tRNS", b""), palette):
                self._color_chunks.append((b"tRNS", transparency))
                channels += 1
        profile = _profile(chunks)
        self.header = Header(
            "png",
            PictureInfo(
                (height, width, channels),
                UINT16 if self._bits == 16 else UINT8,
                orientation=self._orientation(chunks),
                palette=palette if as_mask else None,
                channels=ChannelMeta(alpha=last_if(channels in (2, 4), channels)),
            ),
            least_bytes=height * width * _SAMPLES[self._color] * self._bits // 8 // _BEST_RATIO,
            profile=profile,
            unread=frames_if(_has_further_frames(chunks)),
        )

    def is_surely_whole(self) -> bool:
        """Walks to the end chunk, and checks the checksum of all the pixel data on the way."""
        return bool(self._compressed_rows())

    def pixels(self) -> Array:
        stream = self._compressed_rows()
        if self._bits < 8 or self._interlace or self._color_chunks:
            return self._by_libpng(stream)
        height, width, channels = self.header.info.shape
        pixel_bytes = channels * self._bits // 8
        size = height * (1 + width * pixel_bytes)
        # The limit stops a file that inflates without end. The spare byte lets it reach the checksum.
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        filtered = inflater.decompress(stream, size + 1)
        if len(filtered) != size or not inflater.eof:
            return self._by_libpng(stream)  # it forgives surplus data, and refuses too little
        try:
            from cropctl.kernels.png import unfilter_rows

            rows = unfilter_rows(filtered, height, pixel_bytes)
        except ValueError:
            return self._by_libpng(stream)  # which says whether the file is at fault
        except Exception as error:
            raise machine_fault(error) or MachineError(
                f"this machine cannot compile or load the PNG kernel ({type(error).__name__}: {error})",
                "set NUMBA_CACHE_DIR to an empty, writable folder, or install cropctl again",
            ) from error
        samples = rows if self._bits == 8 else rows.view(">u2").astype(UINT16)
        return samples.reshape(height, width, channels)

    def _chunks_before_pixels(self) -> dict[bytes, bytes]:
        if self._source.at(0, 16) != SIGNATURE + CHUNK_START.pack(IHDR.size, b"IHDR"):
            raise ValueError("its first bytes are damaged, as by a transfer in text mode")
        chunks: dict[bytes, bytes] = {}
        offset = len(SIGNATURE)
        while True:
            length, name = CHUNK_START.unpack(self._source.at(offset, 8))
            if name == b"IDAT":
                self._first_pixels = offset
                return chunks
            if name == b"IEND":
                raise ValueError("it has no pixel data")
            if name in (b"IHDR", b"PLTE", b"tRNS", b"eXIf"):
                chunk = self._source.at(offset + 8, length + 4)
                chunks[name] = chunk[:length]
                _verify(name, chunks[name], chunk[length:])
            elif name in (b"iCCP", b"cICP", b"acTL", b"fcTL"):  # damage to these harms no pixel
                chunks[name] = self._source.at(offset + 8, length)
            elif name == b"iTXt" and (text := self._source.at(offset + 8, length)).startswith(_XMP_KEYWORD):
                chunks[name] = text
            offset += 12 + length

    def _orientation(self, chunks: dict[bytes, bytes]) -> int:
        exif = chunks.get(b"eXIf") or self._exif_after_pixels()
        in_xmp = xmp_orientation(chunks[b"iTXt"]) if b"iTXt" in chunks else 1
        return exif_orientation(exif, default=in_xmp) if exif else in_xmp

    def _exif_after_pixels(self) -> bytes:
        """ImageMagick writes it there. One read of the file's end is quicker than a walk over every chunk."""
        start = max(self._source.size - _TAIL_BYTES, self._first_pixels)
        tail = self._source.at(start, self._source.size - start)
        at = tail.rfind(b"eXIf")
        if at < 4:
            return b""
        end = at + 4 + int.from_bytes(tail[at - 4 : at])
        body = tail[at + 4 : end]
        # Compressed pixels may hold these four letters too, but not the checksum with them.
        return body if tail[end : end + 4] == _checksum(b"eXIf", body) else b""

    def _valid_transparency(self, transparency: bytes, palette: bytes | None) -> bytes:
        if palette:
            return transparency[: min(len(palette) // 3, 1 << self._bits)]
        valid = self._color in (GRAY, RGB) and len(transparency) == 2 * _SAMPLES[self._color]
        return transparency if valid else b""

    def _compressed_rows(self) -> bytes | memoryview:
        data = memoryview(self._source.whole())
        parts: list[memoryview] = []
        offset = self._first_pixels
        while True:
            length, name = CHUNK_START.unpack(self._source.at(offset, 8))
            if name == b"IEND":
                return parts[0] if len(parts) == 1 else b"".join(parts)
            end = offset + 8 + length
            if name == b"IDAT":
                parts.append(data[offset + 8 : end])
                _verify(name, parts[-1], self._source.at(end, 4))
            offset = end + 4

    def _by_libpng(self, stream: bytes | memoryview) -> Array:
        """Decodes with libpng, from a rebuilt file with only the chunks that the header took into account.

        A palette mask is relabelled as gray, so that libpng returns its indices.
        """
        import imagecodecs

        height, width, _ = self.header.info.shape
        color = GRAY if self._color == PALETTE and self._as_mask else self._color
        description = IHDR.pack(width, height, self._bits, color, 0, 0, self._interlace)
        pixels = imagecodecs.png_decode(
            assemble([(b"IHDR", description), *self._color_chunks, (b"IDAT", stream)])
        )
        return pixels >> (8 - self._bits) if self._as_mask and self._bits < 8 else pixels


def _profile(chunks: dict[bytes, bytes]) -> bytes:
    """The ICC profile, or one for the coded colour space, which overrules it."""
    if len(chunks.get(b"cICP", b"")) == 4:
        return coded_profile(*chunks[b"cICP"][:2])
    if b"iCCP" in chunks:
        with suppress(zlib.error):  # viewers ignore a damaged profile too
            return zlib.decompressobj().decompress(chunks[b"iCCP"].partition(b"\0")[2][1:], _LARGEST_PROFILE)
    return b""


def assemble(chunks: Iterable[Chunk]) -> bytes:
    """Builds a PNG file from its chunks, adding the signature, the checksums and the end chunk."""
    parts: list[bytes | memoryview] = [SIGNATURE]
    for name, body in (*chunks, (b"IEND", b"")):
        parts += CHUNK_START.pack(len(body), name), body, _checksum(name, body)
    return b"".join(parts)


def _checksum(name: bytes, body: bytes | memoryview) -> bytes:
    return isal_zlib.crc32(body, isal_zlib.crc32(name)).to_bytes(4, "big")


def _verify(name: bytes, body: bytes | memoryview, stored: bytes) -> None:
    if _checksum(name, body) != stored:
        raise ValueError(f"the checksum of its {name.decode()} chunk is wrong")


def _has_further_frames(chunks: dict[bytes, bytes]) -> bool:
    # The image is the first frame of an animation only if an fcTL chunk comes before it.
    return b"acTL" in chunks and int.from_bytes(chunks[b"acTL"][:4]) > (b"fcTL" in chunks)
