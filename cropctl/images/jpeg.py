"""Reads and writes JPEG with libjpeg-turbo."""

import re
import struct

import numpy as np
import simplejpeg

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.colors import cmyk_to_rgb
from cropctl.images.header import (
    EXIF_PREFIX,
    UINT8,
    UINT16,
    Header,
    ReadOptions,
    exif_orientation,
    frames_if,
    xmp_orientation,
)
from cropctl.images.info import PictureInfo
from cropctl.images.source import READ_AHEAD, ByteSource, is_machine_fault

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS_FRAME, _APP1, _START_OF_SCAN, _END_OF_IMAGE = 0xC3, 0xE1, 0xDA, 0xD9
_PROGRESSIVE_FRAME, _QUANTISATION, _APP2, _FIRST_ARITHMETIC_FRAME = 0xC2, 0xDB, 0xE2, 0xC9
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or a fill
_WITHOUT_SEGMENT = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})
_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # by the number of components
_PROFILE_PART = 65_519  # the most bytes of an ICC profile that one segment holds
_COARSEST_STEP = 16  # an error this large in the lowest frequency moves a pixel by under 3 of 255

# After one of these warnings libjpeg invents pixels. Pillow would hide that, so it gets no second try.
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code", "bad arithmetic code", "instead of RST")

_XMP = b"http://ns.adobe.com/xap/"
_THUMBNAILS, _MP_ENTRIES = 0x01, 0xB002  # in the index of a multi-picture file: a class of image, and a tag
_AUXILIARY_IMAGE = re.compile(rb"(?i)hdrgm|gainmap|iso:ts:21496|auxiliaryImageType")  # gain and depth maps


class JpegReader:
    """Reads JPEG with simplejpeg, which is fastest. Pillow and imagecodecs take the files that it cannot."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        frame = orientation = None
        others = []  # the offset, length and start of the segments that are looked at later
        offset = 2
        while True:
            lead, marker, length = struct.unpack(">BBH", source.at(offset, 4))
            if lead != 0xFF or marker in _WITHOUT_SEGMENT:
                offset += 1  # fill bytes, or stray ones
                continue
            if marker in (_START_OF_SCAN, _END_OF_IMAGE):
                break
            if marker in _FRAMES:
                frame = marker, *struct.unpack(">BHHB", source.at(offset + 4, 6))
            elif marker == _APP1 and orientation is None and source.at(offset + 4, 6) == EXIF_PREFIX:
                orientation = exif_orientation(source.at(offset + 4, length - 2), default=0)
            elif marker in (_APP1, _APP2):
                others.append((offset + 4, max(length - 2, 0), source.at(offset + 4, min(length, 34))))
            offset += 2 + length
        if frame is None:
            raise ValueError("it has no frame header")
        process, bits, height, width, self._components = frame
        self._scan, self._is_progressive = offset, process == _PROGRESSIVE_FRAME
        is_ordinary = bits == 8 and process != _LOSSLESS_FRAME
        if self._components not in ((1, 3, 4) if is_ordinary else (1, 3)):
            raise InputError(f"is a {bits}-bit JPEG of {self._components} components", "convert it to TIFF")
        shape, self.has_inks = (height, width, min(self._components, 3)), self._components == 4
        profile = _profile(source, others, options.to_srgb or options.apply_inks) if others else b""
        self.header = Header(
            "jpeg",
            PictureInfo(
                shape,
                UINT8 if bits <= 8 else UINT16,
                orientation=orientation or _orientation_in_xmp(source, others),
            ),
            can_shrink=is_ordinary,
            # A Huffman code takes at least a bit for each block of 8 x 8 pixels.
            least_bytes=offset + height * width // 512 if process < _FIRST_ARITHMETIC_FRAME else 0,
            profile=profile,
            unread=frames_if(_is_mpo(source, others)),
            is_lossless=process == _LOSSLESS_FRAME,
        )

    def pixels(self) -> Array:
        return self.shrunk_pixels(1)

    def is_surely_whole(self) -> bool:
        """Compressed data never holds the end marker. Bytes after the marker are for a decoder to judge."""
        return self._source.at(self._source.size - 2, 2) == bytes([0xFF, _END_OF_IMAGE])

    def shrunk_pixels(self, factor: int) -> Array:
        samples = self.stored_pixels(factor)
        return cmyk_to_rgb(samples) if self.has_inks else samples

    def stored_pixels(self, factor: int) -> Array:
        if not self.header.can_shrink:
            return self._by_imagecodecs(self._source.whole())
        data = self._source.whole()
        if factor >= 4 and self._is_progressive:
            data = without_refinements(data)
        height, width, _ = self.header.info.shape
        height, width = -(-height // factor), -(-width // factor)
        least = (0, 0) if factor == 1 else (height, width)
        try:
            samples: Array = simplejpeg.decode_jpeg(data, _SPACES[self._components], False, False, *least)
        except ValueError as error:
            if is_machine_fault(error):
                raise
            self._require_end(data)
            if any(warning in str(error) for warning in _LOST_PIXELS):
                raise
            samples = self._by_pillow(data, (width, height), factor)  # forgives stray bytes and odd sampling
        return ~samples if self.has_inks else samples  # JPEG stores inks inverted

    def _by_pillow(self, data: bytes, size: tuple[int, int], factor: int) -> Array:
        from PIL import Image

        mode = "L" if self._components == 1 else _SPACES[self._components]
        # The bare decoder has no pixel limit, warns of nothing, and ignores LOAD_TRUNCATED_IMAGES.
        return np.asarray(Image.frombytes(mode, size, data, "jpeg", mode, "", factor, 0))

    def _by_imagecodecs(self, data: bytes) -> Array:
        """Decodes 12-bit and lossless JPEG."""
        import imagecodecs

        self._require_end(data)
        return imagecodecs.jpeg8_decode(data)

    def _require_end(self, data: bytes) -> None:
        """Refuses a file with no end marker, because the lenient decoders would invent the missing part."""
        if data.find(bytes([0xFF, _END_OF_IMAGE]), self._scan) < 0:
            raise EOFError(f"its {len(data):,} bytes have no end marker")


def _orientation_in_xmp(source: ByteSource, segments: list[tuple[int, int, bytes]]) -> int:
    for start, length, first in segments:
        if first.startswith(_XMP):
            return xmp_orientation(source.at(start, length))
    return 1


def _profile(source: ByteSource, segments: list[tuple[int, int, bytes]], is_applied: bool) -> bytes:
    """Joins the parts of the ICC profile. A printer's is very large, and so is read only to be applied."""
    parts = sorted(
        (first[12:13], first[14:], start + 14, max(length - 14, 0))
        for start, length, first in segments
        if first.startswith(b"ICC_PROFILE\0")
    )
    if parts and not is_applied and parts[0][1][16:] not in (b"RGB ", b"GRAY"):
        return b""
    return b"".join([source.at(start, length) for _, _, start, length in parts])


def _is_mpo(source: ByteSource, segments: list[tuple[int, int, bytes]]) -> bool:
    for start, length, first in segments:
        if first.startswith(b"MPF\0") and _has_further_frames(source, start + 4, length - 4):
            return True
    return False


def _has_further_frames(source: ByteSource, start: int, length: int) -> bool:
    """Whether a multi-picture index lists another view. Cameras also list previews and gain maps there."""
    index = source.at(start, length)
    order = "<" if index.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", index, 4)
        (count,) = struct.unpack_from(order + "H", index, directory)
        tags = struct.iter_unpack(order + "H2xII", index[directory + 2 : directory + 2 + 12 * count])
        size, offset = next(((size, offset) for tag, size, offset in tags if tag == _MP_ENTRIES), (0, 0))
        entries = list(struct.iter_unpack(order + "I4xI4x", index[offset + 16 : offset + size]))
    except struct.error:
        return False
    for kind, offset in entries:
        # An editor may have kept the index and dropped the images.
        if kind >> 16 & 0xFF != _THUMBNAILS and (left := source.size - start - offset) > 0:
            image = source.at(start + offset, min(left, READ_AHEAD))
            if image.startswith(b"\xff\xd8") and not _AUXILIARY_IMAGE.search(image):
                return True
    return False


def without_refinements(data: bytes) -> bytes:
    """Removes the refinement scans from a progressive JPEG that will be decoded much smaller.

    They add the last bits of detail and take most of the decoding time. The file is returned unchanged if it
    is so coarsely quantised that those bits would show, or if it is damaged, so that the decoder reports it.
    """
    kept, start, offset, step = [], 0, 2, None
    while (marker := _MARKER.search(data, offset)) and (kind := marker[0][1]) != _END_OF_IMAGE:
        begin = marker.start()
        offset = begin + 2 + int.from_bytes(data[begin + 2 : begin + 4])
        if offset >= len(data) or offset < begin + 8:
            continue
        if (
            kind == _QUANTISATION and step is None and data[begin + 4] == 0
        ):  # the luma table, with 8-bit steps
            step = max(data[begin + 6 : begin + 8])
        elif kind == _START_OF_SCAN:
            first_coefficient, bits_missing = data[offset - 3], data[offset - 1] >> 4
            if first_coefficient and bits_missing:
                following = _MARKER.search(data, offset)
                if not following or step is None or step << bits_missing > _COARSEST_STEP:
                    return data
                kept.append(data[start:begin])
                start = offset = following.start()
    return b"".join([*kept, data[start:]]) if marker else data


def encode(pixels: Array, quality: int) -> bytes:
    """Encodes gray or RGB pixels. Colour is subsampled 4:2:0, as Pillow does by default."""
    import imagecodecs  # below quality 96, simplejpeg uses the less accurate DCT whatever it is told

    if pixels.shape[2] == 1:
        return bytes(imagecodecs.jpeg8_encode(pixels[:, :, 0], quality))
    return bytes(imagecodecs.jpeg8_encode(pixels, quality, subsampling="420"))


def with_profile(data: bytes, profile: bytes) -> bytes:
    """Puts an ICC profile into an encoded file, after the JFIF segment that must come first."""
    parts = [profile[start : start + _PROFILE_PART] for start in range(0, len(profile), _PROFILE_PART)]
    segments = []
    for number, part in enumerate(parts, 1):
        body = b"ICC_PROFILE\0" + bytes([number, len(parts)]) + part
        segments.append(struct.pack(">BBH", 0xFF, _APP2, 2 + len(body)) + body)
    end_of_jfif = 4 + int.from_bytes(data[4:6])
    return b"".join([data[:end_of_jfif], *segments, data[end_of_jfif:]])
