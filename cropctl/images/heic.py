"""Reads HEIC with libheif, which the `heic` extra installs."""

import io

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.colors import stretched
from cropctl.images.header import UINT8, UINT16, Header
from cropctl.images.source import ByteSource


class HeicReader:
    """Reads the primary image of a HEIC file. libheif turns it upright, so its orientation is always 1."""

    def __init__(self, source: ByteSource, as_mask: bool) -> None:
        try:
            import pillow_heif
        except ImportError:
            raise InputError(
                "is a HEIC image, which needs the `heic` extra; "
                "run `pip install '.[heic]'` in a clone of cropctl"
            ) from None
        self._as_mask = as_mask
        file = pillow_heif.open_heif(
            io.BytesIO(source.whole()), convert_hdr_to_8bit=False, hdr_to_16bit=False
        )
        self._image = file[file.primary_index]
        channels, _, bits = self._image.mode.partition(";")  # such as L, I;10, RGB or RGBA;12
        self._bits = int(bits or 8)
        width, height = self._image.size
        self.header = Header("heic", (height, width, len(channels)), UINT8 if self._bits <= 8 else UINT16)

    def pixels(self) -> Array:
        samples = np.asarray(self._image)
        return samples if self._bits <= 8 or self._as_mask else stretched(samples, self._bits)
