"""Reads AVIF and HEIC, the two kinds of HEIF, and the nested boxes in which they and JPEG 2000 are stored."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import coded_profile, stretched
from cropctl.images.exif import exif_orientation
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, Reader

# The boxes of the ISO base media format

_ESSENTIAL_BOXES = (b"meta", b"mdat", b"jp2h", b"jp2c")  # only these must be whole: junk may follow the image


def boxes(source: ByteSource) -> Iterator[tuple[bytes, int, int]]:
    """Yields the name of each box of the container, with the offset and length of its body."""
    offset = 0
    while offset + 8 <= source.size:
        size, name = struct.unpack(">I4s", source.at(offset, 8))
        start = offset + 8
        if size == 1:  # the true size follows, in 64 bits
            size = int.from_bytes(source.at(start, 8), "big")
            start += 8
        end = max(offset + size, start) if size else source.size
        if name in _ESSENTIAL_BOXES:
            source.require(end)
        yield name, start, end - start
        offset = end


def child_boxes(body: bytes) -> list[tuple[bytes, bytes]]:
    """Returns the name and body of each box inside a box."""
    return [(name, body[start : start + length]) for name, start, length in boxes(ByteSource(body))]


# AVIF

# In the third byte of an `av1C` box
_HIGH_DEPTH = 0x40
_TWELVE_BITS = 0x20
_MONOCHROME = 0x10

# Kinds of reference between two items
_DERIVED_FROM = b"dimg"  # as a grid is from its cells
_AUXILIARY_TO = b"auxl"  # as an alpha plane is to its image
_PREMULTIPLIED_BY = b"prem"

# EXIF's number for 0 to 3 quarter turns counter-clockwise, by the axis of the mirror that follows, if any.
_ORIENTATIONS = {None: (1, 8, 3, 6), 0: (4, 5, 2, 7), 1: (2, 7, 4, 5)}

_Properties = dict[bytes, bytes]  # the bodies of an item's boxes, by name


class _Reference(NamedTuple):
    kind: bytes
    item: int
    target: int


class AvifReader(Reader):
    """Reads the primary image of an AVIF file, or the first frame of a sequence, with libavif.

    Samples of 10 or 12 bits are scaled to 16, except in a mask. The header is parsed here, because no Python
    binding tells the depth and the channels without decoding.
    """

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._as_mask = options.as_mask
        self._sequence: object = None
        top_boxes = {name: (start, length) for name, start, length in boxes(source)}
        if b"moov" in top_boxes:
            self.header = self._open_sequence()
        elif b"meta" in top_boxes:
            self.header = self._open_still(source.at(*top_boxes[b"meta"]))
        else:
            raise EOFError("it has no description of its image")

    def pixels(self) -> Array:
        if self._sequence is not None:
            return np.asarray(self._sequence)
        import imagecodecs

        samples = imagecodecs.avif_decode(self._source.whole(), numthreads=1)
        if self._bits == 8 or self._as_mask:
            return samples
        return stretched(samples, self._bits)

    def _open_still(self, meta_box: bytes) -> Header:
        items = _Items(meta_box)
        properties = items.properties[items.primary]
        width, height = struct.unpack_from(">II", properties[b"ispe"], 4)
        coding = items.coding_flags()
        if coding & _TWELVE_BITS:
            self._bits = 12
        elif coding & _HIGH_DEPTH:
            self._bits = 10
        else:
            self._bits = 8
        channels = 1 if coding & _MONOCHROME else 3
        alpha = None
        if items.has_alpha():
            alpha = channels
            channels += 1
        info = PictureInfo(
            (height, width, channels),
            UINT8 if self._bits == 8 else UINT16,
            orientation=_item_orientation(properties),
            channels=ChannelMeta(alpha=alpha),
        )
        has_further_images = items.has_further_images()
        profile = _item_profile(properties)
        return Header("avif", info, unread="frames" if has_further_images else "", profile=profile)

    def _open_sequence(self) -> Header:
        """Opens an animation with Pillow, which gives only 8 bits.

        imagecodecs cannot be used: it overruns its buffer when asked for one frame of many.
        """
        from PIL.AvifImagePlugin import AvifImageFile

        image = AvifImageFile(self._source.as_file())
        self._sequence = image
        bands = image.getbands()
        info = PictureInfo(
            (image.height, image.width, len(bands)),
            UINT8,
            orientation=exif_orientation(image.info.get("exif", b"")),
            channels=ChannelMeta(alpha=len(bands) - 1 if "A" in bands else None),
        )
        profile = image.info.get("icc_profile", b"")
        return Header("avif", info, unread="frames" if image.n_frames > 1 else "", profile=profile)


class _Items:
    """What a `meta` box lists: images, their alpha planes, thumbnails and cells, each with its number."""

    def __init__(self, meta_box: bytes) -> None:
        children = dict(child_boxes(meta_box[4:]))
        self.primary = int.from_bytes(children[b"pitm"][4:], "big")
        self.properties = _parse_properties(children[b"iprp"])
        self._references = _parse_references(children.get(b"iref", bytes(4)))

    def coding_flags(self) -> int:
        """Returns the byte that holds the depth and the colours of the primary image."""
        coded_item = self.primary
        for kind, item, target in self._references:
            if kind == _DERIVED_FROM and item == self.primary:  # a grid is coded as its cells are
                coded_item = target
                break
        return self.properties[coded_item][b"av1C"][2]

    def has_alpha(self) -> bool:
        for kind, item, target in self._references:
            is_auxiliary = kind == _AUXILIARY_TO and target == self.primary
            if is_auxiliary and b":alpha" in self.properties[item].get(b"auxC", b""):
                return True
        return False

    def has_further_images(self) -> bool:
        """True if a coded image is neither the primary one nor a part of another."""
        accounted_for = {self.primary}
        for kind, item, target in self._references:
            if kind == _DERIVED_FROM:  # cells and gain maps are referred to
                accounted_for.update((item, target))
            elif kind != _PREMULTIPLIED_BY:  # thumbnails and alpha planes refer to their image
                accounted_for.add(item)
        return any(b"av1C" in self.properties[item] for item in self.properties.keys() - accounted_for)


def _parse_properties(iprp_box: bytes) -> dict[int, _Properties]:
    """Returns the properties of each item, by the item's number."""
    children = dict(child_boxes(iprp_box))
    listed = child_boxes(children[b"ipco"])
    associations = children[b"ipma"]
    version = associations[0]
    entry = struct.Struct(">IB" if version else ">HB")  # an item, and its count of properties
    has_long_indices = associations[3] & 1
    index_code = "H" if has_long_indices else "B"
    index_bits = 0x7FFF if has_long_indices else 0x7F

    properties: dict[int, _Properties] = defaultdict(dict)
    offset = 8
    for _ in range(int.from_bytes(associations[4:8], "big")):
        item, count = entry.unpack_from(associations, offset)
        indices = struct.Struct(f">{count}{index_code}")
        for flagged_index in indices.unpack_from(associations, offset + entry.size):
            index = flagged_index & index_bits
            if index == 0:
                continue
            name, body = listed[index - 1]
            if name == b"colr":  # an item may have one of each kind, and the body starts with the kind
                properties[item][body[:4]] = body[4:]
            else:
                properties[item][name] = body
        offset += entry.size + indices.size
    return properties


def _parse_references(iref_box: bytes) -> list[_Reference]:
    references = []
    for kind, body in child_boxes(iref_box[4:]):
        version = iref_box[0]
        item_code = "I" if version else "H"
        _, count = struct.unpack_from(f">{item_code}H", body)
        item, _, *targets = struct.unpack_from(f">{item_code}H{count}{item_code}", body)
        for target in targets:
            references.append(_Reference(kind, item, target))
    return references


def _item_orientation(properties: _Properties) -> int:
    mirror_axis = properties[b"imir"][0] & 1 if b"imir" in properties else None
    quarter_turns = properties.get(b"irot", b"\0")[0] & 3
    return _ORIENTATIONS[mirror_axis][quarter_turns]


def _item_profile(properties: _Properties) -> bytes:
    profile = properties.get(b"prof") or properties.get(b"rICC", b"")
    if not profile and b"nclx" in properties:
        primaries, transfer = struct.unpack_from(">HH", properties[b"nclx"])
        return coded_profile(primaries, transfer)
    return profile


# HEIC


class HeicReader(Reader):
    """Reads the primary image of a HEIC file with libheif, which the `heic` extra installs.

    libheif turns the image upright, so its orientation is always 1.
    """

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        try:
            import pillow_heif
        except ModuleNotFoundError:
            raise InputError(
                "is a HEIC image, which needs the `heic` extra",
                "run `pip install '.[heic]'` in a clone of cropctl",
            ) from None
        file = pillow_heif.open_heif(
            io.BytesIO(source.whole()), convert_hdr_to_8bit=False, hdr_to_16bit=False
        )
        image = file[file.primary_index]
        bands, _, bits = image.mode.partition(";")  # such as L, I;10, RGB or RGBA;12
        self._image = image
        self._bits = int(bits or 8)
        self._as_mask = options.as_mask

        width, height = image.size
        alpha = len(bands) - 1 if image.has_alpha else None
        info = PictureInfo(
            (height, width, len(bands)),
            UINT8 if self._bits <= 8 else UINT16,
            channels=ChannelMeta(alpha=alpha, premultiplied=image.premultiplied_alpha),
        )
        profile = _heic_profile(image.info)
        self.header = Header("heic", info, unread="frames" if len(file) > 1 else "", profile=profile)

    def pixels(self) -> Array:
        samples = np.asarray(self._image)
        if self._bits <= 8 or self._as_mask:
            return samples
        return stretched(samples, self._bits)


def _heic_profile(metadata: dict[str, Any]) -> bytes:
    profile: bytes | None = metadata.get("icc_profile")
    if profile:
        return profile
    codes = metadata.get("nclx_profile") or {}
    return coded_profile(codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1))
