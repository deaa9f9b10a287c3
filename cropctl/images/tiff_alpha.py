"""Tells a TIFF's alpha from a band that only has its tag.

GDAL and tifffile tag the fourth of four channels as alpha unless they are told otherwise, so infrared and a
fourth stain often have that tag.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array

# `coverage` is 0 or 255 in a wider dtype, as gdalwarp writes it. Taken for alpha, it would be nearly clear.
Meaning = Literal["alpha", "band", "coverage"]

_ENOUGH_VALUES = 1 << 14


def meaning_of(channel: int, premultiplied: bool, parts: Iterable[Array]) -> Meaning:
    """Judges a channel by parts of its image. It takes no more of them than it needs."""
    non_zero = opaque_values = at_255 = brighter = 0
    hides_a_picture = False
    for pixels in parts:
        values = pixels[..., channel]
        colors = np.delete(pixels, channel, axis=2)
        non_zero += int(np.count_nonzero(values))
        opaque_values += int(np.count_nonzero(values == opaque(pixels.dtype)))
        at_255 += int(np.count_nonzero(values == 255))
        if premultiplied:
            brighter += int(np.count_nonzero(colors.max(axis=2) > values))
        if not non_zero:
            hides_a_picture |= bool((colors != colors[0, 0]).any())
        if non_zero >= _ENOUGH_VALUES:
            break
    if not non_zero:  # an empty stain, or a tile beyond the edge of a mosaic
        return "band" if hides_a_picture else "alpha"
    if 2 * opaque_values >= non_zero:
        return "alpha"
    if premultiplied and 100 * brighter <= non_zero:  # a colour cannot exceed its alpha
        return "alpha"
    return "coverage" if 2 * at_255 >= non_zero else "band"
