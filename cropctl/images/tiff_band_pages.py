"""Writes a TIFF that has a gray page for each band, as OpenCV reads and writes multispectral images."""

import io

from tifffile import TiffWriter

from cropctl.core.types import Array
from cropctl.images.bands import ChannelMeta
from cropctl.images.tiff_writing import CLASSIC_BYTES, TiffTags, compressed, options_for


def encode_band_pages(pixels: Array, tags: TiffTags) -> bytes:
    """The file declares its pages to be channels, so that tifffile and cropctl read one image."""
    height, width, channels = pixels.shape
    options = options_for((height, width, 1), pixels.dtype, tags._replace(channels=ChannelMeta()))
    options |= {"shape": (channels, height, width), "metadata": {"axes": "CYX"}}
    strips = (compressed(pixels[..., band : band + 1], options["predictor"]) for band in range(channels))
    file = io.BytesIO()
    with TiffWriter(file, bigtiff=pixels.nbytes > CLASSIC_BYTES) as writer:
        writer.write(strips, rowsperstrip=height, **options)
    return file.getvalue()
