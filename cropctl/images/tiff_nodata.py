"""NoData that is a whole pixel and not a value of each band: a palette entry, an ink or a colour."""

import re
from typing import NamedTuple

import numpy as np
from tifffile import TiffPage

from cropctl.core.types import Array, DType
from cropctl.images.bands import GDAL_METADATA
from cropctl.images.geo import parse_nodata

_NODATA_VALUES = re.compile(r'<Item name="NODATA_VALUES">([^<]*)<')


class NodataPixel(NamedTuple):
    """The stored samples of a pixel without data. A pixel that differs in any band is valid."""

    samples: tuple[float, ...]
    first_band: int = 0  # that they are compared with

    def is_valid(self, stored: Array) -> Array:
        """Returns booleans, in one channel."""
        bands = stored[..., self.first_band : self.first_band + len(self.samples)]
        return np.asarray((bands != np.array(self.samples, stored.dtype)).any(axis=2, keepdims=True))


def nodata_color(page: TiffPage, dtype: DType, bands: int) -> NodataPixel | None:
    """Reads GDAL's `NODATA_VALUES`, which counts only if it has a value for each band."""
    match = _NODATA_VALUES.search(str(page.tags.valueof(GDAL_METADATA)))
    if not match:
        return None
    parsed = [parse_nodata(word, dtype) for word in match[1].split()]
    samples = tuple(value for value in parsed if value is not None)
    if len(parsed) == len(samples) == bands:
        return NodataPixel(samples)
    return None
