"""BMP, by Pillow."""

from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile

from cropctl.images.pillow import PillowReader
from cropctl.images.source import Source


class BmpReader(PillowReader):
    def __init__(self, source: Source, as_mask: bool) -> None:
        image = BmpImageFile(source.as_file())
        palette = None
        if image.mode == "P" and image.palette:
            layout, stored = image.palette.getdata()  # blue first, in three or four bytes
            count = len(stored) // len(layout)
            palette = Image.frombytes("RGB", (count, 1), bytes(stored), "raw", layout).tobytes()
        super().__init__("bmp", image, palette, as_mask)
