"""The first frame of a GIF, by Pillow."""

from PIL.GifImagePlugin import GifImageFile

from cropctl.images.pillow import PillowReader
from cropctl.images.source import ByteSource


class GifReader(PillowReader):
    def __init__(self, source: ByteSource, as_mask: bool) -> None:
        image = GifImageFile(source.as_file())
        super().__init__("gif", image, bytes(image.palette.palette) if image.palette else None, as_mask)
