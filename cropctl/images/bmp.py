"""Reads BMP with Pillow."""

from PIL import Image, ImagePalette
from PIL.BmpImagePlugin import BmpImageFile

from cropctl.images.pillow import PillowReader
from cropctl.images.source import ByteSource

_OS2_HEADER = b"\x0c"  # the length of the oldest kind of header, whose fields are shorter
_INDEX_LAYOUTS = {1: "P;1", 4: "P;4", 8: "P"}


class BmpReader(PillowReader):
    """Reads BMP, with or without a palette."""

    def __init__(self, source: ByteSource, as_mask: bool) -> None:
        image = _Bitmap(source.as_file())
        image.restore_gray_palette(bits=source.at(24 if source.at(14, 1) == _OS2_HEADER else 28, 1)[0])
        palette = None
        if image.mode == "P" and image.palette:
            layout, stored = image.palette.getdata()  # blue first, in three or four bytes
            count = len(stored) // len(layout)
            palette = Image.frombytes("RGB", (count, 1), bytes(stored), "raw", layout).tobytes()
        super().__init__("bmp", image, palette, as_mask)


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
