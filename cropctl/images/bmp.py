"""Reads BMP with Pillow."""

import struct

import PIL
from PIL import Image, ImagePalette
from PIL.BmpImagePlugin import BmpImageFile

from cropctl.errors import InputError
from cropctl.images.header import ReadOptions
from cropctl.images.pillow import PillowReader
from cropctl.images.source import ByteSource

_OS2_HEADER = b"\x0c"  # the length of the oldest kind of header, whose fields are shorter
_V5_HEADER = b"\x7c"  # the length of the only kind that can hold a colour profile
_INDEX_LAYOUTS = {1: "P;1", 4: "P;4", 8: "P"}


class BmpReader(PillowReader):
    """Reads BMP, with or without a palette."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        image = _Bitmap(source.as_file())
        bits = source.at(24 if source.at(14, 1) == _OS2_HEADER else 28, 1)[0]
        if bits == 4 and image.tile[0].codec_name != "raw" and int(PIL.__version__.partition(".")[0]) < 13:
            raise InputError("is an RLE4 BMP, which Pillow misreads before version 13", "upgrade Pillow")
        image.restore_gray_palette(bits)
        palette = None
        if image.mode == "P" and image.palette:
            layout, stored = image.palette.getdata()  # blue first, in three or four bytes
            count = len(stored) // len(layout)
            palette = Image.frombytes("RGB", (count, 1), bytes(stored), "raw", layout).tobytes()
        least_bytes = image.height * image.width * bits // 8 if image.tile[0].codec_name == "raw" else 0
        super().__init__("bmp", image, palette, options.as_mask, least_bytes=least_bytes)
        self.header = self.header._replace(profile=_embedded_profile(source))


def _embedded_profile(source: ByteSource) -> bytes:
    if source.at(14, 1) != _V5_HEADER or source.at(70, 4) != b"DEBM":
        return b""
    offset, length = struct.unpack("<II", source.at(126, 8))
    return source.at(14 + offset, length) if 14 + offset + length <= source.size else b""


class _Bitmap(BmpImageFile):
    """Pillow's BMP plugin, with a workaround for gray palettes."""

    def restore_gray_palette(self, bits: int) -> None:
        """Puts back a gray palette that Pillow has dropped.

        Without the palette, Pillow assumes 1 bit a pixel for two grays and 8 for more, whatever `bits` is.
        """
        if self.mode not in ("1", "L") or bits == (1 if self.mode == "1" else 8):
            return
        grays = (0, 255) if self.mode == "1" else range(1 << bits)
        self._mode = "P"
        self.palette = ImagePalette.raw("RGB", bytes(gray for gray in grays for _ in "RGB"))
        (tile,) = self.tile
        assert isinstance(tile.args, tuple)
        self.tile = [tile._replace(args=(_INDEX_LAYOUTS[bits], *tile.args[1:]))]
