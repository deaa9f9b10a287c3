"""Converts a TIFF's stored samples to pixels: palettes, CMYK, inverted gray and depths under 8 bits."""

from collections.abc import Callable

import numpy as np
from tifffile import PHOTOMETRIC, TiffPage

from cropctl.core.types import Array
from cropctl.images.colors import cmyk_to_rgb, stretched

_PHOTOMETRIC, _INK_SET = 262, 332
_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.MASK)


class TiffColors:
    """Converts (height, width, samples) to pixels when it is called. It holds no reference to the file."""

    def __init__(self, page: TiffPage, as_mask: bool, ink_profile: bytes = b"") -> None:
        assert page.dtype is not None
        unsigned = page.dtype.kind in "bu"
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # 5-6-5 comes scaled
        self._table = _color_table(page) if page.photometric == PHOTOMETRIC.PALETTE and unsigned else None
        self.palette = None
        if as_mask and self._table is not None:
            self.palette, self._table = self._table.tobytes(), None
        self._stretch = unsigned and self._bits < 8 and not as_mask
        # tifffile reports a missing tag as MinIsWhite.
        self._invert = unsigned and not as_mask and page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE
        self._cmyk = (
            page.photometric == PHOTOMETRIC.SEPARATED
            and page.tags.valueof(_INK_SET, 1) == 1
            and page.samplesperpixel - len(page.extrasamples) == 4
            and unsigned
            and self._bits in (8, 16)
        )
        self._inks_to_rgb: Callable[[Array], Array] = cmyk_to_rgb
        if self._cmyk and ink_profile[16:20] == b"CMYK":
            from cropctl.images.profiles import converter_for

            self._inks_to_rgb = converter_for(ink_profile) or cmyk_to_rgb
        is_converted = self._cmyk or self._table is not None or self.palette is not None
        is_decoded_as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
        self.is_unconverted = not (page.photometric in _PLAIN or is_converted or is_decoded_as_rgb or as_mask)

    def __call__(self, samples: Array) -> Array:
        if self._table is not None:
            colors = self._table.take(samples[..., 0], axis=0, mode="clip")
            if samples.shape[2] == 1 or samples.itemsize > 1:
                return colors
            return np.concatenate([colors, samples[..., 1:]], axis=2)
        if self._cmyk:
            return self._inks_to_rgb(samples)
        if self._invert:
            samples = samples.copy()
            samples[..., 0] ^= (1 << self._bits) - 1
        return stretched(samples, self._bits) if self._stretch else samples

    def nodata(self, stored: Array) -> float | None:
        """Converts a NoData pixel. Returns None if it becomes a colour, which valid pixels may share."""
        if self._table is not None or self._cmyk:
            return None
        value: float = self(stored).item(0)
        return value


def _color_table(page: TiffPage) -> Array:
    if page.colormap is None:
        raise ValueError("it has no colour map")
    table = np.asarray(page.colormap).reshape(3, -1).T
    # The standard asks for 16 bits, but some writers store 8.
    return np.ascontiguousarray(table >> 8 if table.max() > 255 else table, np.uint8)
