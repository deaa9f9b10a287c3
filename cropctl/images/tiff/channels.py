"""What the samples of a TIFF mean: their colours, their bands, their alpha and their NoData."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array, DType
from cropctl.images.bands import GDAL_METADATA, Band, with_gdal_metadata
from cropctl.images.colors import cmyk_to_rgb, converter_for, is_cmyk_profile, stretched
from cropctl.images.geo import parse_nodata
from cropctl.images.tiff.microscopy import ome_channel_names

# Colours

_PHOTOMETRIC_TAG = 262
_INK_SET_TAG = 332
_CMYK_INK_SET = 1
_PLAIN_SPACES = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.MASK)


class TiffColors:
    """Converts stored samples to pixels: palettes, CMYK, inverted gray and depths under 8 bits.

    It is called with (height, width, samples), and holds no reference to the file.
    """

    def __init__(self, page: TiffPage, keeps_values: bool, ink_profile: bytes = b"") -> None:
        """With `keeps_values`, as for a mask, only CMYK is converted."""
        assert page.dtype is not None
        is_unsigned = page.dtype.kind in "bu"
        self._bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # 5-6-5 comes scaled

        self._table = None
        self.palette = None  # if the pixels stay indices
        has_palette = page.photometric == PHOTOMETRIC.PALETTE and is_unsigned
        if has_palette and keeps_values:
            self.palette = _color_table(page).tobytes()
        elif has_palette:
            self._table = _color_table(page)

        may_change_levels = is_unsigned and not keeps_values
        self._is_stretched = may_change_levels and self._bits < 8
        # The tag itself is read, because tifffile reports a missing one as MinIsWhite.
        self._is_inverted = (
            may_change_levels and page.tags.valueof(_PHOTOMETRIC_TAG) == PHOTOMETRIC.MINISWHITE
        )

        self._is_cmyk = (
            page.photometric == PHOTOMETRIC.SEPARATED
            and page.tags.valueof(_INK_SET_TAG, _CMYK_INK_SET) == _CMYK_INK_SET
            and page.samplesperpixel - len(page.extrasamples) == 4
            and is_unsigned
            and self._bits in (8, 16)
        )
        self._inks_to_rgb: Callable[[Array], Array] = cmyk_to_rgb
        if self._is_cmyk and is_cmyk_profile(ink_profile):
            self._inks_to_rgb = converter_for(ink_profile) or cmyk_to_rgb

        is_decoded_as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.samplesperpixel == 3
        is_known_space = (
            page.photometric in _PLAIN_SPACES or has_palette or self._is_cmyk or is_decoded_as_rgb
        )
        self.is_readable = is_known_space or keeps_values

    def __call__(self, samples: Array) -> Array:
        if self._table is not None:
            colors = self._table.take(samples[..., 0], axis=0, mode="clip")
            if samples.shape[2] == 1 or samples.itemsize > 1:
                return colors
            return np.concatenate([colors, samples[..., 1:]], axis=2)
        if self._is_cmyk:
            return self._inks_to_rgb(samples)
        if self._is_inverted:
            samples = samples.copy()
            samples[..., 0] ^= (1 << self._bits) - 1
        if self._is_stretched:
            return stretched(samples, self._bits)
        return samples

    def converted_nodata(self, stored: Array) -> float | None:
        """Converts a NoData pixel. Returns None if it becomes a colour, which valid pixels may share."""
        if self._table is not None or self._is_cmyk:
            return None
        value: float = self(stored).item(0)
        return value


def _color_table(page: TiffPage) -> Array:
    if page.colormap is None:
        raise ValueError("it has no colour map")
    table: Array = np.asarray(page.colormap).reshape(3, -1).T
    if table.max() > 255:  # the standard asks for 16 bits, but some writers store 8
        table = table >> 8
    return np.ascontiguousarray(table, np.uint8)


# Bands


def bands_of(pages: list[TiffPage], describing: TiffPage, channels: int) -> tuple[Band, ...]:
    """Describes each channel. Returns nothing if a TIFF that is written from them needs no description."""
    page = pages[0]
    if channels != len(pages) * page.samplesperpixel:
        return ()  # a palette or CMYK has become RGB

    # Three or four channels are written as RGB, and any other number as gray, so only the rest is noted.
    colors = [""] * channels
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if is_rgb and channels > 4:
        colors[:3] = ["Red", "Green", "Blue"]
    elif not is_rgb and channels in (3, 4):
        colors[:3] = ["Gray", "Undefined", "Undefined"]
    names = ome_channel_names(describing)[:channels]
    if len(names) < channels:
        names = ("",) * channels

    bands = [Band(name, color) for name, color in zip(names, colors, strict=True)]
    gdal_metadata = describing.tags.valueof(GDAL_METADATA)
    if isinstance(gdal_metadata, str):
        bands = with_gdal_metadata(bands, gdal_metadata)
    if all(band == Band() for band in bands):
        return ()
    return tuple(bands)


# Alpha

_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_ENOUGH_VALUES = 1 << 14  # that are not 0, to judge a channel by

# `coverage` is 0 or 255 in a wider dtype, as gdalwarp writes it. Taken for alpha, it would be nearly clear.
AlphaMeaning = Literal["alpha", "band", "coverage"]


def declared_alpha(page: TiffPage, bands: tuple[Band, ...], channels: int) -> int | None:
    """Finds the channel that the file calls alpha. GDAL's word on a band wins over the TIFF's own."""
    if page.photometric == PHOTOMETRIC.PALETTE and channels == 3:
        return None  # the extra samples of a 16-bit palette image are dropped
    first_extra = channels - len(page.extrasamples)
    for channel in range(channels):
        is_tagged = channel >= first_extra and page.extrasamples[channel - first_extra] in _ALPHAS
        color = bands[channel].color if bands else ""
        if color.lower() == "alpha" or (is_tagged and color in ("", "Undefined")):
            return channel
    return None


def judge_alpha(channel: int, premultiplied: bool, parts: Iterable[Array]) -> AlphaMeaning:
    """Tells alpha from a band that only has its tag, by as few parts of the image as are needed.

    GDAL and tifffile tag the fourth of four channels as alpha unless they are told otherwise, so infrared and
    a fourth stain often have that tag.
    """
    non_zero = 0
    fully_opaque = 0
    at_255 = 0
    below_its_color = 0
    hides_a_picture = False
    for pixels in parts:
        values = pixels[..., channel]
        colors = np.delete(pixels, channel, axis=2)
        non_zero += int(np.count_nonzero(values))
        fully_opaque += int(np.count_nonzero(values == opaque(pixels.dtype)))
        at_255 += int(np.count_nonzero(values == 255))
        if premultiplied:
            below_its_color += int(np.count_nonzero(colors.max(axis=2) > values))
        if non_zero == 0 and (colors != colors[0, 0]).any():
            hides_a_picture = True
        if non_zero >= _ENOUGH_VALUES:
            break

    if non_zero == 0:  # an empty stain, or a tile beyond the edge of a mosaic
        return "band" if hides_a_picture else "alpha"
    if 2 * fully_opaque >= non_zero:
        return "alpha"
    if premultiplied and 100 * below_its_color <= non_zero:  # a colour cannot exceed its alpha
        return "alpha"
    if 2 * at_255 >= non_zero:
        return "coverage"
    return "band"


# NoData that is a whole pixel and not a value of each band: a palette entry, an ink or a colour

_NODATA_VALUES = re.compile(r'<Item name="NODATA_VALUES">([^<]*)<')


class NodataPixel(NamedTuple):
    """The stored samples of a pixel without data. A pixel that differs in any band is valid."""

    samples: tuple[float, ...]
    first_band: int = 0  # the first of the bands that are compared with `samples`

    def is_valid(self, stored: Array) -> Array:
        """Returns booleans, in one channel."""
        bands = stored[..., self.first_band : self.first_band + len(self.samples)]
        differs = bands != np.array(self.samples, stored.dtype)
        return np.asarray(differs.any(axis=2, keepdims=True))


def nodata_color(page: TiffPage, dtype: DType, bands: int) -> NodataPixel | None:
    """Reads GDAL's `NODATA_VALUES`, which counts only if it has a value for each band."""
    match = _NODATA_VALUES.search(str(page.tags.valueof(GDAL_METADATA)))
    if not match:
        return None
    samples = []
    for word in match[1].split():
        value = parse_nodata(word, dtype)
        if value is None:
            return None
        samples.append(value)
    if len(samples) != bands:
        return None
    return NodataPixel(tuple(samples))
