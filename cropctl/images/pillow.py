"""The readers that use Pillow: BMP, GIF, and the later frames of any animation."""

import io
import struct
from typing import BinaryIO

import numpy as np
import PIL
from PIL import Image, ImagePalette
from PIL.BmpImagePlugin import BmpImageFile

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import color_table
from cropctl.images.exif import ORIENTATION_TAG, valid_orientation
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import ByteSource, DecodingErrors, Reader, format_of, reader_class


class PillowReader(Reader):
    """Reads an 8-bit Pillow image, and applies its palette and transparent colour unless it is a mask.

    Subclasses open the image with its plugin's class, because `Image.open` has its own limit on pixels.
    """

    def __init__(self, format: str, image: Image.Image, palette: bytes | None, as_mask: bool) -> None:
        self._image = image
        self._as_mask = as_mask
        self._table = None if as_mask else _lookup_table(image, palette)
        channels = len(image.getbands()) if self._table is None else self._table.shape[1]
        info = PictureInfo(
            (image.height, image.width, channels),
            UINT8,
            palette=palette if as_mask else None,
            channels=ChannelMeta(alpha=channels - 1 if channels in (2, 4) else None),
        )
        self.header = Header(format, info)

    def pixels(self) -> Array:
        samples = np.asarray(self._image)
        if samples.dtype == bool:
            white = 1 if self._as_mask else 255
            return np.where(samples, np.uint8(white), np.uint8(0))
        if self._table is None:
            return samples
        return self._table.take(samples, axis=0)


def _lookup_table(image: Image.Image, palette: bytes | None) -> Array | None:
    """Returns the pixel that each stored value stands for, or None if the values are the pixels."""
    if "transparency" not in image.info:
        return None if palette is None else color_table(palette)
    values = np.arange(256)
    colors = values.astype(np.uint8) if palette is None else color_table(palette)
    alpha = np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)
    return np.column_stack([colors, alpha])


# BMP. A header's kind is told by its length.

_OS2_HEADER = b"\x0c"  # the oldest kind, whose fields are shorter
_V5_HEADER = b"\x7c"  # the only kind that can hold a colour profile
_INDEX_LAYOUTS = {1: "P;1", 4: "P;4", 8: "P"}  # by the bits of a pixel


class BmpReader(PillowReader):
    """Reads BMP, with or without a palette."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        image = _Bitmap(source.as_file())
        bits_offset = 24 if source.at(14, 1) == _OS2_HEADER else 28
        bits = source.at(bits_offset, 1)[0]
        is_compressed = image.tile[0].codec_name != "raw"
        pillow_version = int(PIL.__version__.partition(".")[0])
        if bits == 4 and is_compressed and pillow_version < 13:
            raise InputError("is an RLE4 BMP, which Pillow misreads before version 13", "upgrade Pillow")
        image.restore_gray_palette(bits)
        super().__init__("bmp", image, image.rgb_palette(), options.as_mask)
        least_bytes = 0 if is_compressed else image.height * image.width * bits // 8
        self.header = self.header._replace(least_bytes=least_bytes, profile=_bmp_profile(source))


class _Bitmap(BmpImageFile):
    """Pillow's BMP plugin, with a workaround for gray palettes."""

    def restore_gray_palette(self, bits: int) -> None:
        """Puts back a gray palette that Pillow has dropped.

        Without the palette, Pillow assumes 1 bit a pixel for two grays and 8 for more, whatever `bits` is.
        """
        if self.mode == "1" and bits != 1:
            grays = [0, 255]
        elif self.mode == "L" and bits != 8:
            grays = list(range(1 << bits))
        else:
            return
        self._mode = "P"
        self.palette = ImagePalette.raw("RGB", b"".join(bytes([gray, gray, gray]) for gray in grays))
        (tile,) = self.tile
        assert isinstance(tile.args, tuple)
        self.tile = [tile._replace(args=(_INDEX_LAYOUTS[bits], *tile.args[1:]))]

    def rgb_palette(self) -> bytes | None:
        if self.mode != "P" or not self.palette:
            return None
        layout, stored = self.palette.getdata()  # blue first, in three or four bytes
        entries = len(stored) // len(layout)
        return Image.frombytes("RGB", (entries, 1), bytes(stored), "raw", layout).tobytes()


def _bmp_profile(source: ByteSource) -> bytes:
    if source.at(14, 1) != _V5_HEADER or source.at(70, 4) != b"DEBM":  # "MBED" backwards: it is embedded
        return b""
    offset, length = struct.unpack("<II", source.at(126, 8))
    start = 14 + offset
    if start + length > source.size:
        return b""
    return source.at(start, length)


# GIF

_BEST_LZW_RATIO = 4096  # no LZW code stands for more pixels
_EXTENSION_INTRODUCER = b"!"
_FRAME_INTRODUCER = b","


class GifReader(PillowReader):
    """Reads the first frame of a GIF."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        from PIL.GifImagePlugin import GifImageFile  # it imports much that a BMP has no use for

        image = GifImageFile(source.as_file())
        frame = image.tile[0]
        palette = bytes(image.palette.palette) if image.palette else None
        super().__init__("gif", image, palette, options.as_mask)
        left, top, right, bottom = frame.extents or (0, 0, 0, 0)
        self.header = self.header._replace(
            least_bytes=(right - left) * (bottom - top) // _BEST_LZW_RATIO,
            unread="frames" if _has_second_frame(source, frame.offset) else "",
        )


def _has_second_frame(source: ByteSource, offset: int) -> bool:
    """Skips the first frame's pixels, which start at `offset`, and the extensions that follow them."""
    while offset < source.size:
        block_length = source.at(offset, 1)[0]
        offset += 1 + block_length
        if block_length == 0 and offset < source.size:  # the pixels, or an extension, have ended
            introducer = source.at(offset, 1)
            if introducer != _EXTENSION_INTRODUCER:
                return introducer == _FRAME_INTRODUCER
            offset += 2
    return False


# Any frame of an animation, or of another file with several images

_FORMATS_WITH_FRAMES = ("gif", "png", "webp", "jpeg", "avif")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # by the number of channels


def count_frames(file: BinaryIO, first: Header) -> int:
    """Returns 1 where the further frames cannot be read without loss. `first` describes the first frame."""
    if first.info.dtype != UINT8 or first.format not in _FORMATS_WITH_FRAMES:
        return 1
    source = ByteSource(file)
    with DecodingErrors(first.format.upper(), source):
        return int(getattr(_open_animation(source), "n_frames", 1))


class FrameReader(Reader):
    """Reads one frame, laid over the earlier ones as in a viewer, with the channels of the first."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        first = reader_class(format_of(source).reader)(source, options).header
        if options.as_mask:
            raise InputError("is an animation, whose frames hold colours and not ids", "save it as a TIFF")
        self._image = _open_animation(source)
        self._frame = options.frame or 0

        channels = first.info.shape[2]
        if first.format == "gif" and channels < 3:
            channels += 2  # gray becomes RGB, since a later frame may bring colours
        self._mode = _MODES[channels]
        orientation = first.info.orientation
        if first.format == "jpeg":  # each picture of an MPO file has its own size and orientation
            self._image.seek(self._frame)
            orientation = valid_orientation(self._image.getexif().get(ORIENTATION_TAG))

        header = first._replace(unread="", is_converted=True, can_shrink=False, least_bytes=0)
        header = header.with_info(
            shape=(self._image.height, self._image.width, channels), orientation=orientation
        )
        self.header = header.with_channels(alpha=channels - 1 if "A" in self._mode else None)

    def pixels(self) -> Array:
        self._image.seek(self._frame)
        return np.asarray(self._image.convert(self._mode))


def _open_animation(source: ByteSource) -> Image.Image:
    return Image.open(io.BytesIO(source.whole()))
