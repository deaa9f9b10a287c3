"""Reads the primary image of an AVIF file, or the first frame of a sequence, with libavif.

The header is parsed here, because no Python binding tells the depth and the channels without decoding.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cropctl.core.types import Array
from cropctl.images.bands import ChannelMeta
from cropctl.images.coded_colors import coded_profile
from cropctl.images.colors import stretched
from cropctl.images.containers import boxes, children
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions, exif_orientation, frames_if, last_if
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource

_HIGH_DEPTH, _TWELVE_BITS, _MONOCHROME = 0x40, 0x20, 0x10  # in the third byte of av1C

# EXIF's number for 0 to 3 quarter turns counter-clockwise, followed by a mirror, if any.
_ORIENTATIONS = {None: (1, 8, 3, 6), 0: (4, 5, 2, 7), 1: (2, 7, 4, 5)}


class AvifReader:
    """Reads AVIF of 8, 10 or 12 bits. Deeper samples than 8 bits are scaled to 16, except in a mask."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source, self._as_mask = source, options.as_mask
        top = {name: (start, length) for name, start, length in boxes(source)}
        self._sequence: object = None
        if b"moov" in top:
            self._open_sequence()
            return
        if b"meta" not in top:
            raise EOFError("it has no description of its image")
        meta = dict(children(source.at(*top[b"meta"])[4:]))
        primary = int.from_bytes(meta[b"pitm"][4:], "big")
        properties = _properties(meta[b"iprp"])
        references = list(_references(meta.get(b"iref", bytes(4))))

        own = properties[primary]
        width, height = struct.unpack_from(">II", own[b"ispe"], 4)
        cells = [target for name, item, target in references if (name, item) == (b"dimg", primary)]
        coding = properties[cells[0] if cells else primary][b"av1C"][2]  # a grid is coded as its cells are
        self._bits = 12 if coding & _TWELVE_BITS else 10 if coding & _HIGH_DEPTH else 8
        has_alpha = any(
            (name, target) == (b"auxl", primary) and b":alpha" in properties[item].get(b"auxC", b"")
            for name, item, target in references
        )
        mirror = own[b"imir"][0] & 1 if b"imir" in own else None
        channels = (1 if coding & _MONOCHROME else 3) + has_alpha
        profile = own.get(b"prof") or own.get(b"rICC", b"")
        if not profile and b"nclx" in own:
            profile = coded_profile(*struct.unpack_from(">HH", own[b"nclx"]))
        # Thumbnails and alpha planes refer to their image, and cells and gain maps are referred to.
        parts = {target if name == b"dimg" else item for name, item, target in references if name != b"prem"}
        derived = {item for name, item, _ in references if name == b"dimg"}
        has_more = any(
            b"av1C" in properties[item] for item in properties.keys() - parts - derived - {primary}
        )
        self.header = Header(
            "avif",
            PictureInfo(
                (height, width, channels),
                UINT8 if self._bits == 8 else UINT16,
                orientation=_ORIENTATIONS[mirror][own.get(b"irot", b"\0")[0] & 3],
                channels=ChannelMeta(alpha=last_if(has_alpha, channels)),
            ),
            unread=frames_if(has_more),
            profile=profile,
        )

    def pixels(self) -> Array:
        if self._sequence is not None:
            return np.asarray(self._sequence)
        import imagecodecs

        samples = imagecodecs.avif_decode(self._source.whole(), numthreads=1)
        return samples if self._bits == 8 or self._as_mask else stretched(samples, self._bits)

    def _open_sequence(self) -> None:
        """Opens an animation with Pillow, which gives only 8 bits.

        imagecodecs cannot be used: it overruns its buffer when asked for one frame of many.
        """
        from PIL.AvifImagePlugin import AvifImageFile

        image = self._sequence = AvifImageFile(self._source.as_file())
        shape = (image.height, image.width, len(image.getbands()))
        profile = image.info.get("icc_profile", b"")
        self.header = Header(
            "avif",
            PictureInfo(
                shape,
                UINT8,
                orientation=exif_orientation(image.info.get("exif", b"")),
                channels=ChannelMeta(alpha=last_if("A" in image.getbands(), shape[2])),
            ),
            unread=frames_if(image.n_frames > 1),
            profile=profile,
        )


def _properties(body: bytes) -> dict[int, dict[bytes, bytes]]:
    """Parses an `iprp` box into the properties of each item, by item number and name."""
    parts = dict(children(body))
    listed, table = children(parts[b"ipco"]), parts[b"ipma"]
    entry = struct.Struct(">IB" if table[0] else ">HB")
    index_code, index_bits = ("H", 0x7FFF) if table[3] & 1 else ("B", 0x7F)
    properties: dict[int, dict[bytes, bytes]] = defaultdict(dict)
    offset = 8
    for _ in range(int.from_bytes(table[4:8], "big")):
        item, count = entry.unpack_from(table, offset)
        indices = struct.Struct(f">{count}{index_code}")
        for index in indices.unpack_from(table, offset + entry.size):
            if index & index_bits:
                name, value = listed[(index & index_bits) - 1]
                if name == b"colr":  # an item may have one of each kind
                    name, value = value[:4], value[4:]
                properties[item][name] = value
        offset += entry.size + indices.size
    return properties


def _references(body: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Parses an `iref` box into the kind, the referring item and the target of each reference."""
    for name, reference in children(body[4:]):
        code = "I" if body[0] else "H"
        item, count = struct.unpack_from(f">{code}H", reference)
        for target in struct.unpack_from(f">{code}H{count}{code}", reference)[2:]:
            yield name, item, target
