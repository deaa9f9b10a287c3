"""Reads HEIC with libheif, which the `heic` extra installs."""

import io
from typing import Any

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.bands import ChannelMeta
from cropctl.images.coded_colors import coded_profile
from cropctl.images.colors import stretched
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions, frames_if, last_if
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource


class HeicReader:
    """Reads the primary image of a HEIC file. libheif turns it upright, so its orientation is always 1."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        try:
            import pillow_heif
        except ModuleNotFoundError:
            raise InputError(
                "is a HEIC image, which needs the `heic` extra",
                "run `pip install '.[heic]'` in a clone of cropctl",
            ) from None
        self._as_mask = options.as_mask
        file = pillow_heif.open_heif(
            io.BytesIO(source.whole()), convert_hdr_to_8bit=False, hdr_to_16bit=False
        )
        self._image = file[file.primary_index]
        channels, _, bits = self._image.mode.partition(";")  # such as L, I;10, RGB or RGBA;12
        self._bits = int(bits or 8)
        width, height = self._image.size
        info: dict[str, Any] = self._image.info
        codes = info.get("nclx_profile") or {}
        profile = info.get("icc_profile") or coded_profile(
            codes.get("color_primaries", 1), codes.get("transfer_characteristics", 1)
        )
        self.header = Header(
            "heic",
            PictureInfo(
                (height, width, len(channels)),
                UINT8 if self._bits <= 8 else UINT16,
                channels=ChannelMeta(
                    alpha=last_if(self._image.has_alpha, len(channels)),
                    premultiplied=self._image.premultiplied_alpha,
                ),
            ),
            unread=frames_if(len(file) > 1),
            profile=profile,
        )

    def pixels(self) -> Array:
        samples = np.asarray(self._image)
        return samples if self._bits <= 8 or self._as_mask else stretched(samples, self._bits)
