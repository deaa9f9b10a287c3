"""Reads JPEG 2000 with OpenJPEG: .jp2 files, bare codestreams, and the tiles of slides."""

import struct
from importlib.util import find_spec
from typing import NamedTuple

import imagecodecs
import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import cmyk_to_rgb, stretched, ycbcr_to_rgb
from cropctl.images.geo import Geo
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.heif import boxes, child_boxes
from cropctl.images.info import PictureInfo
from cropctl.images.names import TIFF
from cropctl.images.reading import ByteSource, Reader, reader_class

_CODESTREAM_START = b"\xff\x4f\xff\x51"
_CODESTREAM_END = b"\xff\xd9"
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_CODESTREAM_HEADER_BYTES = 1 << 20  # more than any has before its first tile
_DECODER_BYTES_PER_SAMPLE = 10  # two 32-bit copies, and the compressed data

# In a `colr` box
_ICC_METHODS = (2, 3)  # the box holds a profile, and not the code of a colour space
_CMYK = b"\0\0\0\x0c"
_SYCC = b"\0\0\0\x12"

# Kinds of channel in a `cdef` box
_COLOR = 0
_ALPHA = 1
_PREMULTIPLIED_ALPHA = 2

_Extent = tuple[int, int]  # an offset and a length


class _Codestream(NamedTuple):
    """What the first marker of a codestream says of its samples."""

    shape: Shape
    dtype: DType
    bits: int
    is_subsampled: bool


class Jpeg2000Reader(Reader):
    """Reads the first codestream, and applies the palette, channel order and colour space of its container.

    OpenJPEG gets only the codestream, because from a whole file it would not return a mask's indices.
    """

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        top_boxes, codestreams = _top_boxes(source)
        self._extent = codestreams[0]
        self._codestream = _describe_codestream(source, self._extent[0])
        (height, width, channels), dtype, bits, is_subsampled = self._codestream
        header_boxes = _header_boxes(source, top_boxes)

        color_box = header_boxes.get(b"colr", b"\0")
        color_space = color_box[3:]
        profile = color_space if color_box[0] in _ICC_METHODS else b""
        self._is_cmyk = color_space == _CMYK and channels >= 4 and dtype.kind == "u"
        self._is_ycbcr = color_space == _SYCC and channels >= 3 and not is_subsampled

        self._table = None
        palette = None
        if b"pclr" in header_boxes and channels == 1:
            table = _parse_palette(header_boxes[b"pclr"])
            if not options.as_mask:
                self._table = table
                channels = table.shape[1]
                dtype = UINT8
            elif table.shape[1] >= 3:
                palette = table[:, :3].tobytes()
        self._is_stretched = bits < 8 and dtype.kind == "u" and not options.as_mask

        self._order, kinds = _channel_order(header_boxes.get(b"cdef", b""), channels)
        if self._is_cmyk:
            kinds = kinds[1:]  # four inks become three colours
        geo = None
        if _GEOTIFF_UUID in top_boxes:
            geo = _georeference(source.at(*top_boxes[_GEOTIFF_UUID]))
        needs_gml = b"gml.data" in top_boxes and not (geo and geo.is_placed)
        if needs_gml and find_spec("rasterio"):
            geo = _georeference_in_gml(source) or geo
        info = PictureInfo(
            (height, width, len(kinds)),
            dtype,
            palette=palette,
            geo=geo,
            channels=ChannelMeta(alpha=_alpha_channel(kinds), premultiplied=_PREMULTIPLIED_ALPHA in kinds),
        )
        self.header = Header(
            "jpeg2000",
            info,
            profile=profile,
            unread="frames" if len(codestreams) > 1 else "",
            unread_georeference="GML" if needs_gml and not (geo and geo.is_placed) else "",
        )

    def pixels(self) -> Array:
        codestream = self._codestream
        data = self._source.at(*self._extent)
        if _CODESTREAM_END not in data[-64:]:
            raise EOFError(f"its {self._source.size:,} bytes have no end marker")
        samples = _decode(data, codestream).reshape(codestream.shape)
        if self._table is not None:
            samples = self._table.take(samples[..., 0], axis=0, mode="clip")
        elif self._is_stretched:
            samples = stretched(samples, codestream.bits)
        if self._order != sorted(self._order):
            samples = samples.take(self._order, axis=2)
        if self._is_ycbcr:
            return ycbcr_to_rgb(samples, max(codestream.bits, 8))
        if self._is_cmyk:
            return cmyk_to_rgb(samples)
        return samples


def decode_ycbcr(data: bytes) -> Array:
    """Decodes a tile whose components are YCbCr into RGB."""
    source = ByteSource(data)
    _, codestreams = _top_boxes(source)
    start, length = codestreams[0]
    codestream = _describe_codestream(source, start)
    samples = _decode(source.at(start, length), codestream)
    if codestream.is_subsampled:
        return samples  # imagecodecs takes subsampled components for YCbCr, and has converted them already
    return ycbcr_to_rgb(samples, codestream.bits)


def _decode(data: bytes, codestream: _Codestream) -> Array:
    try:
        return imagecodecs.jpeg2k_decode(data, planar=False)
    except imagecodecs.Jpeg2kError:
        # OpenJPEG fails in the same words for want of memory as for a damaged file. This tells them apart.
        np.empty((*codestream.shape, _DECODER_BYTES_PER_SAMPLE), np.uint8)
        raise


def _top_boxes(source: ByteSource) -> tuple[dict[bytes, _Extent], list[_Extent]]:
    """Returns where each box's body lies, by the box's name, UUID or label; and where the codestreams lie."""
    if source.at(0, 4) == _CODESTREAM_START:
        return {}, [(0, source.size)]
    top_boxes = {}
    codestreams = []
    for name, start, length in boxes(source):
        if name == b"jp2c":
            codestreams.append((start, length))
        elif name == b"uuid":
            uuid = source.at(start, 16)
            top_boxes[uuid] = (start + 16, length - 16)
        elif name == b"asoc":
            label = source.at(start + 8, 8)
            top_boxes[label] = (start, length)
        else:
            top_boxes[name] = (start, length)
    if not codestreams:
        raise EOFError("it has no pixel data")
    return top_boxes, codestreams


def _header_boxes(source: ByteSource, top_boxes: dict[bytes, _Extent]) -> dict[bytes, bytes]:
    """Returns the bodies of the boxes that describe the image. Of two with one name, the first counts."""
    bodies: dict[bytes, bytes] = {}
    if b"jp2h" in top_boxes:
        for name, body in child_boxes(source.at(*top_boxes[b"jp2h"])):
            bodies.setdefault(name, body)
    return bodies


def _describe_codestream(source: ByteSource, start: int) -> _Codestream:
    marker, right, bottom, left, top, count = struct.unpack(">4s4x4I16xH", source.at(start, 42))
    if marker != _CODESTREAM_START or not count:
        raise ValueError("its pixel data has no valid header")
    components = source.at(start + 42, 3 * count)
    depths = components[0::3]
    steps_across = components[1::3]
    steps_down = components[2::3]
    bits = (depths[0] & 0x7F) + 1
    is_signed = depths[0] & 0x80

    is_full_size = set(steps_across + steps_down) == {1}
    is_subsampled_ycbcr = tuple(steps_across) == (1, 2, 2) and steps_down[0] == 1
    if len(set(depths)) > 1 or bits > 32 or not (is_full_size or is_subsampled_ycbcr):
        raise InputError("is a JPEG 2000 whose channels differ in depth or size", "convert it to TIFF")

    if bits <= 8:
        itemsize = 1
    elif bits <= 16:
        itemsize = 2
    else:
        itemsize = 4
    dtype = np.dtype(f"i{itemsize}" if is_signed else f"u{itemsize}")
    return _Codestream((bottom - top, right - left, count), dtype, bits, is_subsampled_ycbcr)


def _parse_palette(pclr_box: bytes) -> Array:
    entries, columns = struct.unpack_from(">HB", pclr_box)
    depths = pclr_box[3 : 3 + columns]  # each is one less than the bits
    if set(depths) != {7}:
        raise InputError("is a JPEG 2000 whose palette is not of 8 bits", "convert it to TIFF")
    return np.frombuffer(pclr_box, np.uint8, entries * columns, 3 + columns).reshape(entries, columns)


def _channel_order(cdef_box: bytes, channels: int) -> tuple[list[int], list[int]]:
    """Returns the stored channels in their proper order, colours first, and the kind of each."""
    entries = sorted(struct.iter_unpack(">3H", cdef_box[2:]))  # each is a channel, its kind and its colour
    stored_order = list(range(channels))
    if [channel for channel, _, _ in entries] != stored_order:
        return stored_order, [_COLOR] * channels
    colors = sorted((color, channel) for channel, kind, color in entries if kind == _COLOR)
    order = [channel for _, channel in colors]
    kinds = [_COLOR] * len(colors)
    for channel, kind, _ in entries:
        if kind != _COLOR:
            order.append(channel)
            kinds.append(kind)
    return order, kinds


def _alpha_channel(kinds: list[int]) -> int | None:
    for channel, kind in enumerate(kinds):
        if kind in (_ALPHA, _PREMULTIPLIED_ALPHA):
            return channel
    return None


def _georeference(geotiff: bytes) -> Geo | None:
    """Reads the georeference of a GeoJP2 file, which is held as a GeoTIFF of one pixel."""
    reader = reader_class(TIFF.reader)(ByteSource(geotiff), ReadOptions())
    return reader.header.info.geo


def _georeference_in_gml(source: ByteSource) -> Geo | None:
    """Has GDAL read a copy of the file without its pixels, so that the file may lie anywhere."""
    from cropctl.images import gdal

    copy = []
    for name, start, length in boxes(source):
        if name == b"jp2c":
            length = min(length, _CODESTREAM_HEADER_BYTES)
        copy.append(struct.pack(">I4s", length + 8, name) + source.at(start, length))
    with gdal.in_memory({"image.jp2": b"".join(copy)}, "JP2OpenJPEG") as dataset:
        return gdal.georeference_of(dataset)
