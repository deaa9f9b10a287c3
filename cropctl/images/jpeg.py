"""Reads and writes JPEG with libjpeg-turbo."""

import re
import struct

import numpy as np
import simplejpeg

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.colors import COLOR_SPACE
from cropctl.images.exif import EXIF_PREFIX, exif_orientation, xmp_orientation
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import READ_AHEAD, ByteSource, Reader, is_machine_fault

# Markers. The marker of a frame header names the coding process.
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_FRAME = 0xC2
_LOSSLESS_FRAME = 0xC3
_FIRST_ARITHMETIC_FRAME = 0xC9
_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_QUANTISATION = 0xDB
_APP1 = 0xE1
_APP2 = 0xE2
_WITHOUT_SEGMENT = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD9)})

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # not a stuffed byte, a restart or a fill
_END_MARKER = bytes([0xFF, _END_OF_IMAGE])
_SEGMENT_START = struct.Struct(">BBH")  # 0xFF, the marker, and a length that counts its own two bytes
_FRAME = struct.Struct(">BHHB")  # bits, height, width, components

# How the bodies of APP1 and APP2 segments start
_XMP_PREFIX = b"http://ns.adobe.com/xap/"
_PROFILE_PREFIX = b"ICC_PROFILE\0"  # then the part's number, the count of parts, and the part
_MULTI_PICTURE_PREFIX = b"MPF\0"
_PROFILE_PART_START = len(_PROFILE_PREFIX) + 2
_HEAD_BYTES = _PROFILE_PART_START + COLOR_SPACE.stop  # enough of a body to tell what it holds
_PROFILE_PART_BYTES = 65_519  # the most of an ICC profile that one segment holds

# In the index of a multi-picture file
_MP_ENTRIES_TAG = 0xB002
_THUMBNAIL_CLASS = 0x01
_AUXILIARY_IMAGE = re.compile(rb"(?i)hdrgm|gainmap|iso:ts:21496|auxiliaryImageType")  # gain and depth maps

_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # by the number of components
_COARSEST_STEP = 16  # an error this large in the lowest frequency moves a pixel by under 3 of 255

# After one of these warnings libjpeg invents pixels. Pillow would hide that, so it gets no second try.
_LOST_PIXELS = ("premature end of data segment", "bad Huffman code", "bad arithmetic code", "instead of RST")

_Body = tuple[int, int]  # the offset and length of a segment's body


class _HeaderSegments:
    """The segments before the first scan. Most of their bodies are skipped unread, since some are large."""

    def __init__(self, source: ByteSource) -> None:
        self.frame: tuple[int, bytes] | None = None  # the marker, and the fields of `_FRAME`
        self.exif: bytes | None = None
        self.xmp: _Body | None = None
        self.profile_parts: list[tuple[bytes, _Body]] = []  # each with its first `_HEAD_BYTES`
        self.multi_picture_indexes: list[_Body] = []

        buffer = b""
        buffer_start = 0
        offset = 0
        while True:
            body_start = offset + _SEGMENT_START.size
            if body_start + _HEAD_BYTES > buffer_start + len(buffer):
                available = min(source.size - offset, READ_AHEAD)
                buffer = source.at(offset, max(available, _SEGMENT_START.size))  # raises if the file is cut
                buffer_start = offset
            lead, marker, length = _SEGMENT_START.unpack_from(buffer, offset - buffer_start)
            if lead != 0xFF or marker in _WITHOUT_SEGMENT:
                offset += 1  # the start of the image, fill bytes, or stray ones
                continue
            if marker in (_START_OF_SCAN, _END_OF_IMAGE):
                break
            if marker in _FRAMES:
                self.frame = (marker, source.at(body_start, _FRAME.size))
            elif marker in (_APP1, _APP2):
                body = (body_start, max(length - 2, 0))
                head_start = body_start - buffer_start
                head = buffer[head_start : head_start + min(length, _HEAD_BYTES)]
                if marker == _APP1 and head.startswith(EXIF_PREFIX) and self.exif is None:
                    self.exif = source.at(*body)
                elif head.startswith(_XMP_PREFIX) and self.xmp is None:
                    self.xmp = body
                elif head.startswith(_PROFILE_PREFIX):
                    self.profile_parts.append((head, body))
                elif head.startswith(_MULTI_PICTURE_PREFIX):
                    self.multi_picture_indexes.append(body)
            offset += 2 + length
        self.scan_start = offset


class JpegReader(Reader):
    """Reads JPEG with simplejpeg, which is fastest. Pillow and imagecodecs take the files that it cannot."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        segments = _HeaderSegments(source)
        if segments.frame is None:
            raise ValueError("it has no frame header")
        process, frame = segments.frame
        bits, height, width, components = _FRAME.unpack(frame)
        is_ordinary = bits == 8 and process != _LOSSLESS_FRAME
        readable_components = (1, 3, 4) if is_ordinary else (1, 3)
        if components not in readable_components:
            raise InputError(f"is a {bits}-bit JPEG of {components} components", "convert it to TIFF")

        self._source = source
        self._components = components
        self._scan_start = segments.scan_start
        self._is_progressive = process == _PROGRESSIVE_FRAME
        self.has_inks = components == 4

        orientation = 0
        if segments.exif:
            orientation = exif_orientation(segments.exif, default=0)
        if segments.xmp and not orientation:
            orientation = xmp_orientation(source.at(*segments.xmp))
        profile = b""
        if segments.profile_parts:
            profile = _joined_profile(source, segments.profile_parts, options.to_srgb or options.apply_inks)
        has_further_frames = False
        for index in segments.multi_picture_indexes:
            if _lists_another_view(source, index):
                has_further_frames = True
                break
        least_bytes = 0
        if process < _FIRST_ARITHMETIC_FRAME:
            # A Huffman code takes at least a bit for each block of 8 x 8 pixels.
            least_bytes = segments.scan_start + height * width // 512

        shape = (height, width, min(components, 3))
        self.header = Header(
            "jpeg",
            PictureInfo(shape, UINT8 if bits <= 8 else UINT16, orientation=orientation or 1),
            can_shrink=is_ordinary,
            least_bytes=least_bytes,
            profile=profile,
            unread="frames" if has_further_frames else "",
            is_lossless=process == _LOSSLESS_FRAME,
        )

    def is_surely_whole(self) -> bool:
        # Compressed data never holds the end marker. Bytes after the marker are for a decoder to judge.
        return self._source.at(self._source.size - 2, 2) == _END_MARKER

    def pixels(self) -> Array:
        return self.shrunk_pixels(1)

    def shrunk_pixels(self, factor: int) -> Array:
        data = self._source.whole()
        if not self.header.can_shrink:
            return self._decode_by_imagecodecs(data)
        if factor >= 4 and self._is_progressive:
            data = without_refinements(data)
        full_height, full_width, _ = self.header.info.shape
        height = -(-full_height // factor)
        width = -(-full_width // factor)
        space = _SPACES[self._components]
        least_size = (0, 0) if factor == 1 else (height, width)
        try:
            samples: Array = simplejpeg.decode_jpeg(data, space, False, False, *least_size)
        except ValueError as error:
            if is_machine_fault(error):
                raise
            self._require_end(data)
            if any(warning in str(error) for warning in _LOST_PIXELS):
                raise
            samples = self._decode_by_pillow(data, height, width, factor)
        return ~samples if self.has_inks else samples  # JPEG stores inks inverted

    def _decode_by_pillow(self, data: bytes, height: int, width: int, factor: int) -> Array:
        """Decodes a file with stray bytes or odd sampling, which Pillow forgives."""
        from PIL import Image

        mode = "L" if self._components == 1 else _SPACES[self._components]
        # The bare decoder has no pixel limit, warns of nothing, and ignores LOAD_TRUNCATED_IMAGES.
        return np.asarray(Image.frombytes(mode, (width, height), data, "jpeg", mode, "", factor, 0))

    def _decode_by_imagecodecs(self, data: bytes) -> Array:
        """Decodes 12-bit and lossless JPEG."""
        import imagecodecs

        self._require_end(data)
        return imagecodecs.jpeg8_decode(data)

    def _require_end(self, data: bytes) -> None:
        """Refuses a file with no end marker, because the lenient decoders would invent the missing part."""
        if data.find(_END_MARKER, self._scan_start) < 0:
            raise EOFError(f"its {len(data):,} bytes have no end marker")


def _joined_profile(source: ByteSource, parts: list[tuple[bytes, _Body]], is_applied: bool) -> bytes:
    """Joins the parts of the ICC profile. A printer's is very large, and so is read only to be applied."""
    parts = sorted(parts)  # by their numbers, which follow the prefix
    first_head, _ = parts[0]
    space = first_head[_PROFILE_PART_START:][COLOR_SPACE]
    if not is_applied and space not in (b"RGB ", b"GRAY"):
        return b""
    pieces = []
    for _, (start, length) in parts:
        pieces.append(source.at(start + _PROFILE_PART_START, max(length - _PROFILE_PART_START, 0)))
    return b"".join(pieces)


def _lists_another_view(source: ByteSource, body: _Body) -> bool:
    """True if a multi-picture index lists another view. Cameras also list previews and gain maps there."""
    body_start, body_length = body
    index_start = body_start + len(_MULTI_PICTURE_PREFIX)
    index = source.at(index_start, body_length - len(_MULTI_PICTURE_PREFIX))
    for attributes, offset in _further_pictures(index):
        is_thumbnail = (attributes >> 16) & 0xFF == _THUMBNAIL_CLASS
        remaining = source.size - index_start - offset
        if is_thumbnail or remaining <= 0:  # an editor may have kept the index and dropped the images
            continue
        image_head = source.at(index_start + offset, min(remaining, READ_AHEAD))
        if image_head.startswith(b"\xff\xd8") and not _AUXILIARY_IMAGE.search(image_head):
            return True
    return False


def _further_pictures(index: bytes) -> list[tuple[int, int]]:
    """Returns the attributes and the offset of each picture after the first. A damaged index lists none."""
    order = "<" if index.startswith(b"II") else ">"
    entry = struct.Struct(order + "I4xI4x")
    try:
        (directory,) = struct.unpack_from(order + "I", index, 4)
        (count,) = struct.unpack_from(order + "H", index, directory)
        tags = index[directory + 2 : directory + 2 + 12 * count]
        for tag, size, offset in struct.iter_unpack(order + "H2xII", tags):
            if tag == _MP_ENTRIES_TAG:
                return list(entry.iter_unpack(index[offset + entry.size : offset + size]))
    except struct.error:
        pass
    return []


def without_refinements(data: bytes) -> bytes:
    """Removes the refinement scans from a progressive JPEG that will be decoded much smaller.

    They add the last bits of detail and take most of the decoding time. The file is returned unchanged if it
    is so coarsely quantised that those bits would show, or if it is damaged, so that the decoder reports it.
    """
    kept: list[bytes] = []
    kept_from = 0
    luma_step = None
    offset = 2
    while match := _MARKER.search(data, offset):
        marker = match[0][1]
        if marker == _END_OF_IMAGE:
            return b"".join([*kept, data[kept_from:]])
        start = match.start()
        offset = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if offset >= len(data) or offset < start + 8:
            continue
        if marker == _QUANTISATION:
            is_8_bit_luma_table = data[start + 4] == 0
            if is_8_bit_luma_table and luma_step is None:
                luma_step = max(data[start + 6 : start + 8])
        elif marker == _START_OF_SCAN:
            first_coefficient = data[offset - 3]
            bits_missing = data[offset - 1] >> 4
            if first_coefficient and bits_missing:
                following = _MARKER.search(data, offset)
                if not following or luma_step is None or luma_step << bits_missing > _COARSEST_STEP:
                    return data
                kept.append(data[kept_from:start])
                kept_from = following.start()
                offset = kept_from
    return data


def encode(pixels: Array, quality: int, profile: bytes = b"") -> bytes:
    """Encodes gray or RGB pixels. Colour is subsampled 4:2:0, as Pillow does by default."""
    import imagecodecs  # below quality 96, simplejpeg uses the less accurate DCT whatever it is told

    if pixels.shape[2] == 1:
        data = bytes(imagecodecs.jpeg8_encode(pixels[:, :, 0], quality))
    else:
        data = bytes(imagecodecs.jpeg8_encode(pixels, quality, subsampling="420"))
    return _with_profile(data, profile) if profile else data


def _with_profile(data: bytes, profile: bytes) -> bytes:
    """Puts an ICC profile into an encoded file, after the JFIF segment that must come first."""
    starts = range(0, len(profile), _PROFILE_PART_BYTES)
    segments = []
    for number, start in enumerate(starts, 1):
        part = profile[start : start + _PROFILE_PART_BYTES]
        body = _PROFILE_PREFIX + bytes([number, len(starts)]) + part
        segments.append(_SEGMENT_START.pack(0xFF, _APP2, 2 + len(body)) + body)
    end_of_jfif = 4 + int.from_bytes(data[4:6])
    return b"".join([data[:end_of_jfif], *segments, data[end_of_jfif:]])
