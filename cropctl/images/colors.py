"""Converts stored samples to gray or RGB where a format's library does not, and judges colour profiles."""

import io
from functools import lru_cache
from itertools import product

import numpy as np

from cropctl.core.dtypes import opaque, precise_enough, round_to
from cropctl.core.types import Array

_PROBE_LEVELS = (64, 128, 192)
_SRGB_TOLERANCE = 4  # of 255; the many profiles that are called sRGB differ a little
_CHANNELS = {b"RGB ": (3, 4), b"GRAY": (1, 2)}  # by the colour space in a profile's header


def color_table(palette: bytes, entries: int = 256) -> Array:
    """Returns a palette as an (entries, 3) array. Indices past its end are black."""
    return np.frombuffer(palette[: 3 * entries].ljust(3 * entries, b"\0"), np.uint8).reshape(entries, 3)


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
    luma = samples[..., 0]
    blue, red = (samples[..., channel] - float(1 << bits - 1) for channel in (1, 2))
    shifts = 1.402 * red, -0.34414 * blue - 0.71414 * red, 1.772 * blue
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


def profile_suits(profile: bytes, channels: int) -> bool:
    """Whether it is an RGB or gray profile for so many channels, of which the last may be no colour."""
    return channels in _CHANNELS.get(profile[16:20], ())


def profile_to_keep(profile: bytes, channels: int) -> bytes:
    """Returns the profile if samples need it to look right. Without one, viewers assume sRGB."""
    if profile_suits(profile, channels) and _differs_from_srgb(profile):
        return profile
    return b""


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def _differs_from_srgb(profile: bytes) -> bool:
    """Converts a few colours to see whether they change. A profile's name would not tell."""
    from PIL import Image, ImageCms

    space = profile[16:20]
    colors = np.array([list(product(_PROBE_LEVELS, repeat=3))], np.uint8)
    probe = colors if space == b"RGB " else colors[..., 0]
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        shown = ImageCms.profileToProfile(
            Image.fromarray(probe), own, ImageCms.createProfile("sRGB"), outputMode="RGB",
            flags=ImageCms.Flags.NOOPTIMIZE,
        )  # fmt: skip
    except (OSError, ImageCms.PyCMSError):
        return False  # viewers ignore a damaged profile too
    return bool(abs(np.asarray(shown, int) - np.atleast_3d(probe)).max() > _SRGB_TOLERANCE)
