"""What a file tells about its image before any pixel is decoded, and what each format's reader must offer."""

import re
import struct
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from cropctl.core.types import Array, DType, Planes, Size
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource

UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)

EXIF_PREFIX = b"Exif\0\0"
ORIENTATION_TAG = 274
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}

# What a file holds besides the picture that is read: an animation's frames or a TIFF's unflagged thumbnails;
# pages like the first; pages unlike it; OME's further positions or files; or a page that cannot be read.
Unread = Literal["", "frames", "pages", "odd pages", "series", "damaged page"]

_XMP_ORIENTATION = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")


class ReadOptions(NamedTuple):
    """How a file is to be read. A format ignores the options that do not concern it."""

    as_mask: bool = False  # keep the stored values, such as palette indices
    stack_pages: bool = False  # take all the gray pages of a TIFF for channels
    validity: bool = False  # read the file's mask of valid pixels, as 0 and 255, in place of its image
    to_srgb: bool = False  # apply its colour profile
    apply_inks: bool = False  # apply its colour profile if that is for CMYK
    profile: bytes = b""  # to take, if the file has none
    judge_alpha: bool = False  # decode a little of a TIFF, to see whether what it calls alpha is a band
    ignore_alpha: bool = False  # take no channel for alpha
    straight_alpha: bool = False  # divide a TIFF's premultiplied colours by their alpha, as any other file's
    all_pages: bool = False  # take every plane of a TIFF's stack for channels, with its stored values
    planes: Planes = ()  # read just these pages of a TIFF: a level's, or those of one page of a stack
    file_starts: tuple[int, ...] = (0,)  # if those lie in several files, which are given end to end
    frame: int | None = None  # read this frame of an animation
    channels_first: bool | None = False  # an .npy array is (C, H, W); with None, its shape decides


class Header(NamedTuple):
    """What a reader learns before it decodes: the picture's description, and facts of the file itself."""

    format: str
    info: PictureInfo  # of the array that decoding will give, which is not yet turned upright
    has_blocks: bool = False  # it can be read by window, so its reader is a `BlockReader`
    can_shrink: bool = False  # it can be decoded smaller, so its reader is a `ShrinkingReader`
    has_false_alpha: bool = False  # the file calls a channel alpha, but its values show that it is a band
    least_bytes: int = 0  # a shorter file cannot hold so many pixels, however well they compress
    profile: bytes = b""  # its ICC profile, even if that is sRGB
    is_converted: bool = False  # an option makes the pixels other than those that Pillow would read
    is_lossless: bool = False  # set only by the formats that are usually lossy
    planes: Planes = ()  # of its stack, with `all_pages`
    unread: Unread = ""
    unread_georeference: str = ""  # the kind, if the file has one that is not read: RPCs or GML

    def with_info(self, **changes: Any) -> "Header":
        """Returns the header with these fields of its `info` changed."""
        return self._replace(info=self.info._replace(**changes))


class Reader(Protocol):
    """Reads one file of one format.

    A reader raises EOFError for a truncated file and an `InputError` for a sound one that it cannot read.
    Any other exception is reported as corruption, so a reader need not catch what its library raises.
    """

    header: Header

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        """Reads the header and no more."""

    def pixels(self) -> Array:
        """Decodes the whole image. A single channel needs no axis of its own."""


@runtime_checkable
class ShrinkingReader(Protocol):
    """A reader that can save time by decoding a smaller image."""

    def shrunk_pixels(self, factor: int) -> Array:
        """Decodes the image with its sides divided by `factor`, which is 2, 4 or 8, and rounded up."""


@runtime_checkable
class InkReader(Protocol):
    """A reader that can give CMYK as it is stored, for a profile to convert."""

    has_inks: bool

    def stored_pixels(self, factor: int) -> Array:
        """As `shrunk_pixels`, but CMYK is not turned into RGB."""


@runtime_checkable
class CheckingReader(Protocol):
    """A reader that can tell without decoding that its file is not cut short."""

    def is_surely_whole(self) -> bool:
        """If this is false, the file is decoded to find out."""


@runtime_checkable
class BlockReader(Protocol):
    """A reader that can decode one block of a regular grid without the others."""

    header: Header
    block_size: Size

    def read_block(self, source: ByteSource, top: int, left: int) -> Array:
        """Decodes the block with that corner, cut at the image's edges. Threads may call this at once."""


def frames_if(has_further_frames: object) -> Unread:
    return "frames" if has_further_frames else ""


def last_if(has_alpha: object, channels: int) -> int | None:
    """Returns the `alpha_channel` of a format that puts alpha last."""
    return channels - 1 if has_alpha else None


def exif_orientation(block: bytes, default: int = 1) -> int:
    """Finds the orientation, 1 to 8, in an EXIF block. A missing or damaged tag gives the `default`.

    Pillow's parser is not used, because it is slow and warns of damage to other tags.
    """
    block = block.removeprefix(EXIF_PREFIX)
    order = "<" if block.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", block, 4)
        (count,) = struct.unpack_from(order + "H", block, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", block, entry)
            if tag == ORIENTATION_TAG and kind in _INTEGER_TYPES:
                (value,) = struct.unpack_from(order + _INTEGER_TYPES[kind], block, entry + 8)
                return valid_orientation(value)
    except struct.error:
        pass
    return default


def xmp_orientation(packet: bytes) -> int:
    """Finds the orientation in an XMP packet. As in Pillow, it counts only where EXIF gives none."""
    match = _XMP_ORIENTATION.search(packet)
    return int(match[1]) if match else 1


def valid_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1
