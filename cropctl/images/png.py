"""Reads PNG, and defines the container that `png_writer` fills."""

import struct
import zlib
from collections.abc import Iterable

from isal import igzip_lib, isal_zlib

from cropctl.core.types import Array
from cropctl.errors import MachineError, machine_fault
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import coded_profile
from cropctl.images.exif import exif_orientation, xmp_orientation
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, Reader

# Colour types
GRAY = 0
RGB = 2
PALETTE = 3
GRAY_ALPHA = 4
RGBA = 6
_SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
_BITS = {GRAY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GRAY_ALPHA: (8, 16), RGBA: (8, 16)}

Chunk = tuple[bytes, bytes | memoryview]  # name, body

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHUNK_START = struct.Struct(">I4s")  # length, name
IHDR = struct.Struct(">IIBBBBB")  # width, height, bits, colour type, compression, filter, interlace

_BEST_RATIO = 1032  # of deflate
_LARGEST_PROFILE = 16 << 20
_TAIL_BYTES = 72 << 10  # a photo's EXIF block has at most 64 KiB, and some text may follow it
_XMP_KEYWORD = b"XML:com.adobe.xmp\0"


class PngReader(Reader):
    """Reads plain 8 and 16-bit files with ISA-L and the row filter kernel, and all others with libpng."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._as_mask = options.as_mask
        chunks, self._pixels_start = _chunks_before_pixels(source)
        width, height, self._bits, self._color_type, _, _, self._interlace = IHDR.unpack(chunks[b"IHDR"])
        if self._bits not in _BITS.get(self._color_type, ()):
            raise ValueError(f"colour type {self._color_type} cannot have {self._bits} bits")
        palette = None
        if self._color_type == PALETTE:
            palette = chunks.get(b"PLTE", b"")
            if len(palette) not in range(3, 3 * 256 + 1, 3):
                raise ValueError("it has no valid palette")

        self._color_chunks: list[Chunk] = []  # the chunks that change the stored samples
        stored_samples = _SAMPLES[self._color_type]
        channels = stored_samples
        if not options.as_mask:
            if palette:
                self._color_chunks.append((b"PLTE", palette))
                channels = 3
            transparency = self._valid_transparency(chunks.get(b"tRNS", b""), palette)
            if transparency:
                self._color_chunks.append((b"tRNS", transparency))
                channels += 1

        info = PictureInfo(
            (height, width, channels),
            UINT16 if self._bits == 16 else UINT8,
            orientation=self._orientation(chunks),
            palette=palette if options.as_mask else None,
            channels=ChannelMeta(alpha=channels - 1 if channels in (2, 4) else None),
        )
        self.header = Header(
            "png",
            info,
            least_bytes=height * width * stored_samples * self._bits // 8 // _BEST_RATIO,
            profile=_profile(chunks),
            unread="frames" if _has_further_frames(chunks) else "",
        )

    def is_surely_whole(self) -> bool:
        # This walks to the end chunk, and checks the checksum of all the pixel data on the way.
        return bool(self._compressed_rows())

    def pixels(self) -> Array:
        stream = self._compressed_rows()
        if self._bits < 8 or self._interlace or self._color_chunks:
            return self._decode_by_libpng(stream)
        height, width, channels = self.header.info.shape
        pixel_bytes = channels * self._bits // 8
        size = height * (1 + width * pixel_bytes)
        # The limit stops a file that inflates without end. The spare byte lets it reach the checksum.
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        filtered = inflater.decompress(stream, size + 1)
        if len(filtered) != size or not inflater.eof:
            return self._decode_by_libpng(stream)  # libpng forgives surplus data, and refuses too little
        try:
            from cropctl.kernels.png import unfilter_rows

            samples = unfilter_rows(filtered, height, pixel_bytes)
        except ValueError:
            return self._decode_by_libpng(stream)  # libpng says whether the file is at fault
        except Exception as error:
            raise _kernel_error(error) from error
        if self._bits == 16:
            samples = samples.view(">u2").astype(UINT16)
        return samples.reshape(height, width, channels)

    def _orientation(self, chunks: dict[bytes, bytes]) -> int:
        orientation = 1
        if b"iTXt" in chunks:
            orientation = xmp_orientation(chunks[b"iTXt"])
        exif = chunks.get(b"eXIf") or self._exif_after_pixels()
        if exif:
            orientation = exif_orientation(exif, default=orientation)
        return orientation

    def _exif_after_pixels(self) -> bytes:
        """Returns an EXIF block that follows the pixels, where ImageMagick writes it.

        One read of the file's end is quicker than a walk over every chunk.
        """
        tail_start = max(self._source.size - _TAIL_BYTES, self._pixels_start)
        tail = self._source.at(tail_start, self._source.size - tail_start)
        name_start = tail.rfind(b"eXIf")
        if name_start < 4:
            return b""
        length = int.from_bytes(tail[name_start - 4 : name_start])
        end = name_start + 4 + length
        body = tail[name_start + 4 : end]
        # Compressed pixels may hold these four letters too, but not the checksum with them.
        return body if tail[end : end + 4] == _checksum(b"eXIf", body) else b""

    def _valid_transparency(self, transparency: bytes, palette: bytes | None) -> bytes:
        """Returns as much of a tRNS chunk as suits the colour type, which may be nothing."""
        if palette:
            entries = min(len(palette) // 3, 1 << self._bits)
            return transparency[:entries]
        if self._color_type in (GRAY, RGB) and len(transparency) == 2 * _SAMPLES[self._color_type]:
            return transparency
        return b""

    def _compressed_rows(self) -> bytes | memoryview:
        """Joins the bodies of the IDAT chunks."""
        data = memoryview(self._source.whole())
        parts: list[memoryview] = []
        offset = self._pixels_start
        while True:
            length, name = CHUNK_START.unpack(self._source.at(offset, 8))
            if name == b"IEND":
                return parts[0] if len(parts) == 1 else b"".join(parts)
            end = offset + 8 + length
            if name == b"IDAT":
                body = data[offset + 8 : end]
                _verify(name, body, self._source.at(end, 4))
                parts.append(body)
            offset = end + 4

    def _decode_by_libpng(self, stream: bytes | memoryview) -> Array:
        """Decodes with libpng, from a rebuilt file with only the chunks that the header took into account."""
        import imagecodecs

        height, width, _ = self.header.info.shape
        color_type = self._color_type
        if color_type == PALETTE and self._as_mask:
            color_type = GRAY  # so that libpng returns the indices
        description = IHDR.pack(width, height, self._bits, color_type, 0, 0, self._interlace)
        rebuilt = assemble([(b"IHDR", description), *self._color_chunks, (b"IDAT", stream)])
        pixels: Array = imagecodecs.png_decode(rebuilt)
        if self._as_mask and self._bits < 8:
            pixels = pixels >> (8 - self._bits)
        return pixels


def _chunks_before_pixels(source: ByteSource) -> tuple[dict[bytes, bytes], int]:
    """Returns the bodies of the chunks that matter, by name, and the offset of the first IDAT chunk."""
    if source.at(0, 16) != SIGNATURE + CHUNK_START.pack(IHDR.size, b"IHDR"):
        raise ValueError("its first bytes are damaged, as by a transfer in text mode")
    chunks: dict[bytes, bytes] = {}
    offset = len(SIGNATURE)
    while True:
        length, name = CHUNK_START.unpack(source.at(offset, 8))
        if name == b"IDAT":
            return chunks, offset
        if name == b"IEND":
            raise ValueError("it has no pixel data")
        if name in (b"IHDR", b"PLTE", b"tRNS", b"eXIf"):
            body_and_checksum = source.at(offset + 8, length + 4)
            chunks[name] = body_and_checksum[:length]
            _verify(name, chunks[name], body_and_checksum[length:])
        elif name in (b"iCCP", b"cICP", b"acTL", b"fcTL"):  # damage to these harms no pixel
            chunks[name] = source.at(offset + 8, length)
        elif name == b"iTXt":
            text = source.at(offset + 8, length)
            if text.startswith(_XMP_KEYWORD):
                chunks[name] = text
        offset += 12 + length


def _profile(chunks: dict[bytes, bytes]) -> bytes:
    """Returns the ICC profile. A coded colour space overrules the profile that the file holds."""
    codes = chunks.get(b"cICP", b"")
    if len(codes) == 4:
        return coded_profile(codes[0], codes[1])
    if b"iCCP" not in chunks:
        return b""
    _, _, method_and_profile = chunks[b"iCCP"].partition(b"\0")  # they follow the profile's name
    try:
        return zlib.decompressobj().decompress(method_and_profile[1:], _LARGEST_PROFILE)
    except zlib.error:
        return b""  # viewers ignore a damaged profile too


def _has_further_frames(chunks: dict[bytes, bytes]) -> bool:
    if b"acTL" not in chunks:
        return False
    frames = int.from_bytes(chunks[b"acTL"][:4])
    if b"fcTL" in chunks:  # only then is the image itself the animation's first frame
        frames -= 1
    return frames > 0


def _kernel_error(error: Exception) -> MachineError:
    """Returns the error for a kernel that could not run, which is never the file's fault."""
    fault = machine_fault(error)
    if fault:
        return fault
    return MachineError(
        f"this machine cannot compile or load the PNG kernel ({type(error).__name__}: {error})",
        "set NUMBA_CACHE_DIR to an empty, writable folder, or install cropctl again",
    )


def assemble(chunks: Iterable[Chunk]) -> bytes:
    """Builds a PNG file from its chunks, adding the signature, the checksums and the end chunk."""
    parts: list[bytes | memoryview] = [SIGNATURE]
    for name, body in (*chunks, (b"IEND", b"")):
        parts += [CHUNK_START.pack(len(body), name), body, _checksum(name, body)]
    return b"".join(parts)


def _checksum(name: bytes, body: bytes | memoryview) -> bytes:
    return isal_zlib.crc32(body, isal_zlib.crc32(name)).to_bytes(4, "big")


def _verify(name: bytes, body: bytes | memoryview, stored_checksum: bytes) -> None:
    if _checksum(name, body) != stored_checksum:
        raise ValueError(f"the checksum of its {name.decode()} chunk is wrong")
