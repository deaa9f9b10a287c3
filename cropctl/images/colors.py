"""Turns stored samples into gray or RGB where a format's library does not: by formula, or by ICC profile.

Profiles are applied by littlecms: Pillow's for 8 bits, and that of imagecodecs for 16. Those libraries are
slow to import, so they are imported only for a file that has a profile.
"""

import io
from functools import lru_cache
from itertools import product

import numpy as np

from cropctl.core.dtypes import opaque, precise_enough, round_to
from cropctl.core.types import Array

# Conversions by formula


def color_table(palette: bytes) -> Array:
    """Returns a palette as a (256, 3) array. Indices past the palette's end are black."""
    return np.frombuffer(full_palette(palette), np.uint8).reshape(256, 3)


def full_palette(palette: bytes) -> bytes:
    """Pads a palette with black, or cuts it, to 256 entries."""
    return palette[: 3 * 256].ljust(3 * 256, b"\0")


def stretched(samples: Array, bits: int) -> Array:
    """Scales unsigned samples of `bits` bits to the whole range of their dtype."""
    levels = np.linspace(0, np.iinfo(samples.dtype).max, 1 << bits).round().astype(samples.dtype)
    return levels.take(samples, mode="clip")


def cmyk_to_rgb(inks: Array) -> Array:
    """Converts 8 or 16-bit CMYK by Pillow's formula. Channels after the fourth are kept."""
    full = np.iinfo(inks.dtype).max
    light = (~inks[..., :4]).astype(f"u{2 * inks.itemsize}")
    rgb = (light[..., :3] * light[..., 3:] + full // 2) // full
    return np.concatenate([rgb.astype(inks.dtype), inks[..., 4:]], axis=-1)


def ycbcr_to_rgb(samples: Array, bits: int) -> Array:
    """Converts full-range YCbCr, rounding as OpenSlide does. Channels after the third are kept."""
    neutral = float(1 << (bits - 1))
    luma = samples[..., 0]
    blue = samples[..., 1] - neutral
    red = samples[..., 2] - neutral
    shifts = (1.402 * red, -0.34414 * blue - 0.71414 * red, 1.772 * blue)
    rgb = samples.copy()
    for channel, shift in enumerate(shifts):
        rgb[..., channel] = (luma + np.floor(shift + 0.5)).clip(0, (1 << bits) - 1)
    return rgb


def unpremultiplied(pixels: Array, alpha_channel: int) -> Array:
    """Divides the colours by their alpha."""
    alpha = pixels[..., alpha_channel, None]
    cover = alpha.astype(precise_enough(pixels.dtype)) / opaque(pixels.dtype)
    straight = round_to(pixels / np.where(cover > 0, cover, 1), pixels.dtype)
    straight[..., alpha_channel] = alpha[..., 0]
    return straight


# ICC profiles

COLOR_SPACE = slice(16, 20)  # in a profile's header
_DATE = slice(24, 36)  # likewise
_CHANNELS_BY_SPACE = {b"RGB ": (3, 4), b"GRAY": (1, 2)}
_MODES_BY_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_SRGB_TOLERANCE = 4  # of 255; the many profiles that are called sRGB differ a little


def is_cmyk_profile(profile: bytes) -> bool:
    return profile[COLOR_SPACE] == b"CMYK"


def profile_suits(profile: bytes, channels: int) -> bool:
    """True for an RGB or gray profile that fits so many channels, of which the last may be no colour."""
    return channels in _CHANNELS_BY_SPACE.get(profile[COLOR_SPACE], ())


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def is_profile_needed(profile: bytes, channels: int) -> bool:
    """True if samples need the profile to look right. Without one, viewers assume sRGB.

    A few colours are converted to see whether they change. A profile's name would not tell.
    """
    if not profile_suits(profile, channels):
        return False
    from PIL import Image, ImageCms

    probe = np.array([list(product((64, 128, 192), repeat=3))], np.uint8)
    if profile[COLOR_SPACE] == b"GRAY":
        probe = probe[..., 0]
    try:
        shown = ImageCms.profileToProfile(
            Image.fromarray(probe),
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            outputMode="RGB",
            flags=ImageCms.Flags.NOOPTIMIZE,
        )
    except (OSError, ImageCms.PyCMSError):
        return False  # viewers ignore a damaged profile too
    largest_change = abs(np.asarray(shown, int) - np.atleast_3d(probe)).max()
    return bool(largest_change > _SRGB_TOLERANCE)


class ToSrgb:
    """Converts 8 or 16-bit pixels of one profile. Gray stays gray, alpha is kept, and inks become RGB."""

    def __init__(self, profile: bytes) -> None:
        from PIL import ImageCms

        self._profile = profile
        self.mode = _MODES_BY_SPACE[profile[COLOR_SPACE]]
        parsed = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        self._transform = ImageCms.buildTransform(parsed, ImageCms.createProfile("sRGB"), self.mode, "RGB")

    def __call__(self, pixels: Array) -> Array:
        from PIL.Image import frombytes, getmodebands

        height, width, _ = pixels.shape
        color_channels = getmodebands(self.mode)
        colors = pixels[..., :color_channels]
        if pixels.dtype == np.uint8:
            image = frombytes(self.mode, (width, height), colors.tobytes())
            shown = np.asarray(self._transform.apply(image))
        else:
            shown = self._convert_16_bits(np.ascontiguousarray(colors))
        return np.concatenate([shown[..., :color_channels], pixels[..., color_channels:]], axis=2)

    def _convert_16_bits(self, colors: Array) -> Array:
        import imagecodecs
        from PIL.ImageCms import Flags

        space = self.mode.lower()
        if self.mode == "L":
            space = "gray"
            colors = colors[..., 0]
        exact = int(Flags.NOOPTIMIZE)  # littlecms' table of 16-bit colours is 5% off at the edge of sRGB
        srgb = imagecodecs.cms_profile("srgb")
        return imagecodecs.cms_transform(
            colors, self._profile, srgb, colorspace=space, outcolorspace="rgb", planar=False, flags=exact
        )


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def converter_for(profile: bytes) -> ToSrgb | None:
    """Returns None if the profile is damaged, which viewers ignore, or is sRGB but for rounding."""
    from PIL.ImageCms import PyCMSError

    try:
        converter = ToSrgb(profile)
    except (KeyError, OSError, PyCMSError):
        return None
    if converter.mode == "CMYK":
        return converter
    probe = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
    if converter.mode == "L":
        probe = probe[..., :1]
    largest_change = abs(converter(probe).astype(int) - probe).max()
    return converter if largest_change > 1 else None


# Colour spaces that AVIF, HEIC and PNG give by the codes of ITU-T H.273

_D65 = (0.3127, 0.3290)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
# The x and y of white, and those of red, green and blue
_SRGB_GAMUT = (_D65, (0.640, 0.330, 0.300, 0.600, 0.150, 0.060))
_WIDE_GAMUTS = {
    9: (_D65, (0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),  # BT.2020
    11: ((0.314, 0.351), _P3),  # DCI-P3
    12: (_D65, _P3),  # Display P3
}

# Transfer functions
_PQ = 16
_HLG = 18
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}

# An ICC curve ends at white, so an HDR curve is cut off at the reference white of ITU-R BT.2408.
_PQ_WHITE_NITS = 203
_HLG_WHITE_SIGNAL = 0.75
_CURVE_POINTS = 1024


@lru_cache(maxsize=16)
def coded_profile(primaries: int, transfer: int) -> bytes:
    """Makes an ICC profile. It is empty for a space that is neither wide nor HDR, which is shown as sRGB."""
    if primaries not in _WIDE_GAMUTS and transfer not in (_PQ, _HLG):
        return b""
    import imagecodecs

    white, corners = _WIDE_GAMUTS.get(primaries, _SRGB_GAMUT)
    curve = _linear_light(np.linspace(0, 1, _CURVE_POINTS), transfer).clip(0, 1)
    table = np.rint(curve * 65535).astype(np.uint16)
    profile = bytearray(
        imagecodecs.cms_profile("rgb", whitepoint=white, primaries=corners, transferfunction=table)
    )
    profile[_DATE] = b"\x07\xd0\0\1\0\1" + bytes(6)  # 1 January 2000, so that every run writes the same bytes
    return bytes(profile)


def _linear_light(signal: Array, transfer: int) -> Array:
    """Returns the linear light of each signal, with white at 1."""
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        nits = 10_000 * ((root - 107 / 128).clip(0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
        return np.asarray(nits / _PQ_WHITE_NITS)
    if transfer == _HLG:
        return np.asarray(_hlg_light(signal) / _hlg_light(np.array(_HLG_WHITE_SIGNAL)))
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)  # sRGB's curve


def _hlg_light(signal: Array) -> Array:
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, upper)
