"""Reads JPEG 2000 with OpenJPEG: .jp2 files, bare codestreams, and the tiles of slides."""

import struct
from typing import NamedTuple

import imagecodecs
import numpy as np

from cropctl.core.types import Array, DType, Shape
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import cmyk_to_rgb, stretched, ycbcr_to_rgb
from cropctl.images.containers import boxes, children
from cropctl.images.geo import Geo
from cropctl.images.header import UINT8, Header, ReadOptions, frames_if
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource

_CODESTREAM = b"\xff\x4f\xff\x51"
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_CMYK, _SYCC = b"\0\0\0\x0c", b"\0\0\0\x12"  # colour spaces in a `colr` box
_ALPHA, _PREMULTIPLIED_ALPHA = 1, 2  # kinds of channel in a `cdef` box
_DECODER_BYTES_PER_SAMPLE = 10  # two 32-bit copies, and the compressed data


class _Codestream(NamedTuple):
    """What the first marker of a codestream says of its samples."""

    shape: Shape
    dtype: DType
    bits: int
    is_subsampled: bool


class Jpeg2000Reader:
    """Reads the first codestream, and applies the palette, channel order and colour space of its container.

    OpenJPEG gets only the codestream, because from a whole file it would not return a mask's indices.
    """

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        top, streams = _top_boxes(source)
        self._stream = streams[0]
        stream = self._described = _describe(source, self._stream[0])
        height, width, channels = stream.shape
        described = dict(children(source.at(*top[b"jp2h"]))[::-1]) if b"jp2h" in top else {}  # the first wins
        method, color = described.get(b"colr", b"\0")[0], described.get(b"colr", b"")[3:]
        self._is_cmyk = color == _CMYK and channels >= 4 and stream.dtype.kind == "u"
        self._is_ycbcr = color == _SYCC and channels >= 3 and not stream.is_subsampled
        self._table = _palette(described[b"pclr"]) if b"pclr" in described and channels == 1 else None
        palette, dtype = None, stream.dtype
        if self._table is not None and options.as_mask:
            palette, self._table = self._table[:, :3].tobytes() if self._table.shape[1] >= 3 else None, None
        elif self._table is not None:
            channels, dtype = self._table.shape[1], UINT8
        self._stretch = stream.bits < 8 and dtype.kind == "u" and not options.as_mask
        self._order, kinds = _channel_order(described.get(b"cdef", b""), channels)
        kinds = kinds[1:] if self._is_cmyk else kinds
        alpha = next((i for i, kind in enumerate(kinds) if kind in (_ALPHA, _PREMULTIPLIED_ALPHA)), None)
        geo = _georeference(source.at(*top[_GEOTIFF_UUID])) if _GEOTIFF_UUID in top else None
        profile = color if method in (2, 3) else b""
        self.header = Header(
            "jpeg2000",
            PictureInfo(
                (height, width, len(kinds)),
                dtype,
                palette=palette,
                geo=geo,
                channels=ChannelMeta(alpha=alpha, premultiplied=_PREMULTIPLIED_ALPHA in kinds),
            ),
            profile=profile,
            unread=frames_if(len(streams) > 1),
            unread_georeference="GML" if b"gml.data" in top else "",
        )

    def pixels(self) -> Array:
        data = self._source.at(*self._stream)
        if b"\xff\xd9" not in data[-64:]:
            raise EOFError(f"its {self._source.size:,} bytes have no end marker")
        samples = _decode(data, self._described).reshape(self._described.shape)
        if self._table is not None:
            samples = self._table.take(samples[..., 0], axis=0, mode="clip")
        elif self._stretch:
            samples = stretched(samples, self._described.bits)
        if self._order != sorted(self._order):
            samples = samples.take(self._order, axis=2)
        if self._is_ycbcr:
            return ycbcr_to_rgb(samples, max(self._described.bits, 8))
        return cmyk_to_rgb(samples) if self._is_cmyk else samples


def decode_ycbcr(data: bytes) -> Array:
    """Decodes a tile whose components are YCbCr into RGB."""
    source = ByteSource(data)
    _, [(start, length), *_] = _top_boxes(source)
    stream = _describe(source, start)
    samples = _decode(source.at(start, length), stream)
    # imagecodecs takes subsampled components for YCbCr, and has converted them already.
    return samples if stream.is_subsampled else ycbcr_to_rgb(samples, stream.bits)


def _decode(data: bytes, stream: _Codestream) -> Array:
    try:
        return imagecodecs.jpeg2k_decode(data, planar=False)
    except imagecodecs.Jpeg2kError:
        # OpenJPEG fails in the same words for want of memory as for a damaged file. This tells them apart.
        np.empty((*stream.shape, _DECODER_BYTES_PER_SAMPLE), np.uint8)
        raise


def _top_boxes(source: ByteSource) -> tuple[dict[bytes, tuple[int, int]], list[tuple[int, int]]]:
    """Returns the offset and length of each box, by its name, UUID or label; and those of the codestreams."""
    if source.at(0, 4) == _CODESTREAM:
        return {}, [(0, source.size)]
    top, streams = {}, []
    for name, start, length in boxes(source):
        if name == b"jp2c":
            streams.append((start, length))
        elif name == b"uuid":
            top[source.at(start, 16)] = start + 16, length - 16
        else:
            top[source.at(start + 8, 8) if name == b"asoc" else name] = start, length
    if not streams:
        raise EOFError("it has no pixel data")
    return top, streams


def _describe(source: ByteSource, start: int) -> _Codestream:
    marker, right, bottom, left, top, count = struct.unpack(">4s4x4I16xH", source.at(start, 42))
    if marker != _CODESTREAM or not count:
        raise ValueError("its pixel data has no valid header")
    components = source.at(start + 42, 3 * count)  # of each: its depth, and its steps across and down
    depths, steps = set(components[::3]), set(components[1::3] + components[2::3])
    is_ycbcr = count == 3 and components[1:3] == b"\1\1" and components[4] == components[7] == 2
    bits = (components[0] & 0x7F) + 1
    if len(depths) > 1 or bits > 32 or not (steps == {1} or is_ycbcr):
        raise InputError("is a JPEG 2000 whose channels differ in depth or size", "convert it to TIFF")
    dtype = np.dtype(f"{'i' if components[0] & 0x80 else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    return _Codestream((bottom - top, right - left, count), dtype, bits, is_ycbcr)


def _palette(box: bytes) -> Array:
    entries, columns = struct.unpack_from(">HB", box)
    if set(box[3 : 3 + columns]) != {7}:
        raise InputError("is a JPEG 2000 whose palette is not of 8 bits", "convert it to TIFF")
    return np.frombuffer(box, np.uint8, entries * columns, 3 + columns).reshape(entries, columns)


def _channel_order(box: bytes, channels: int) -> tuple[list[int], list[int]]:
    """Parses a `cdef` box into the stored channels in their proper order, colours first, and their kinds."""
    entries = sorted((kind, color, index) for index, kind, color in struct.iter_unpack(">3H", box[2:]))
    if sorted(index for _, _, index in entries) != list(range(channels)):
        return list(range(channels)), [0] * channels
    colors = [(index, kind) for kind, _, index in entries if kind == 0]
    ordered = colors + sorted((index, kind) for kind, _, index in entries if kind != 0)
    return [index for index, _ in ordered], [kind for _, kind in ordered]


def _georeference(geotiff: bytes) -> Geo | None:
    """A GeoJP2 file holds its georeference as a GeoTIFF of one pixel."""
    from cropctl.images.tiff import TiffReader

    return TiffReader(ByteSource(geotiff), ReadOptions()).header.info.geo
