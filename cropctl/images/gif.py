"""Reads GIF with Pillow."""

from PIL.GifImagePlugin import GifImageFile

from cropctl.images.header import ReadOptions, frames_if
from cropctl.images.pillow import PillowReader
from cropctl.images.source import ByteSource

_BEST_RATIO = 4096  # no LZW code stands for more pixels


class GifReader(PillowReader):
    """Reads the first frame of a GIF."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        image = GifImageFile(source.as_file())
        left, top, right, bottom = image.tile[0].extents or (0, 0, 0, 0)
        super().__init__(
            "gif",
            image,
            bytes(image.palette.palette) if image.palette else None,
            options.as_mask,
            least_bytes=(right - left) * (bottom - top) // _BEST_RATIO,
        )
        self.header = self.header._replace(unread=frames_if(_has_second_frame(source, image.tile[0].offset)))


def _has_second_frame(source: ByteSource, offset: int) -> bool:
    """Skips the first frame's pixels, which start at `offset`, and the extensions that follow them."""
    while offset < source.size:
        length = source.at(offset, 1)[0]
        offset += 1 + length
        if length == 0 and offset < source.size:
            if (introducer := source.at(offset, 1)) != b"!":
                return introducer == b","
            offset += 2
    return False
