"""Reads GIF with Pillow."""

from PIL.GifImagePlugin import GifImageFile

from cropctl.images.pillow import PillowReader
from cropctl.images.source import ByteSource


class GifReader(PillowReader):
    """Reads the first frame of a GIF."""

    def __init__(self, source: ByteSource, as_mask: bool) -> None:
        image = GifImageFile(source.as_file())
        super().__init__("gif", image, bytes(image.palette.palette) if image.palette else None, as_mask)
