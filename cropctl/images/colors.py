"""Converts stored samples to gray or RGB, for the formats whose libraries do not."""

import numpy as np

from cropctl.core.types import Array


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
