"""The base of the readers that use Pillow."""

import numpy as np
from PIL.ImageFile import ImageFile

from cropctl.core.types import Array
from cropctl.images.bands import ChannelMeta
from cropctl.images.colors import color_table
from cropctl.images.header import UINT8, Header, last_if
from cropctl.images.info import PictureInfo


class PillowReader:
    """Reads an 8-bit Pillow image, and applies its palette and transparent colour unless it is a mask.

    Subclasses open the image with its plugin's class, because `Image.open` has its own limit on pixels.
    """

    def __init__(
        self,
        name: str,
        image: ImageFile,
        palette: bytes | None,
        as_mask: bool,
        *,
        least_bytes: int,
    ) -> None:
        self._image, self._as_mask = image, as_mask
        self._table = None
        if not as_mask and (palette is not None or "transparency" in image.info):
            self._table = np.arange(256, dtype=np.uint8)[:, None] if palette is None else color_table(palette)
            if "transparency" in image.info:
                alpha = np.where(np.arange(256) == image.info["transparency"], 0, 255).astype(np.uint8)
                self._table = np.column_stack([self._table, alpha])
        channels = len(image.getbands()) if self._table is None else self._table.shape[1]
        self.header = Header(
            name,
            PictureInfo(
                (image.height, image.width, channels),
                UINT8,
                palette=palette if as_mask else None,
                channels=ChannelMeta(alpha=last_if(channels in (2, 4), channels)),
            ),
            least_bytes=least_bytes,
        )

    def pixels(self) -> Array:
        samples = np.asarray(self._image)
        if samples.dtype == bool:
            return np.where(samples, np.uint8(1 if self._as_mask else 255), np.uint8(0))
        return samples if self._table is None else self._table.take(samples, axis=0)
