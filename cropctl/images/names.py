"""Names of codecs and of their files."""

from typing import Literal

Codec = Literal["png", "jpeg", "webp", "tiff", "npy"]

EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".btf", ".tf8", ".webp"}
    | {".bmp", ".gif", ".avif", ".heic", ".heif", ".hif", ".npy"}
)
"""The files that a folder listing takes for images. Their content decides how they are read."""

BAND_ROWS = 512
"""The height of the bands that `write_large` takes."""

_WRITTEN_AS = {"png": ".png", "jpeg": ".jpg", "webp": ".webp", "tiff": ".tif", "npy": ".npy"}


def extension(codec: Codec) -> str:
    return _WRITTEN_AS[codec]
