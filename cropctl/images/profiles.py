"""Applies an ICC profile, through Pillow's littlecms."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from cropctl.core.types import Array

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the colour space in a profile's header
_PROBE = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)


class ToSrgb:
    """Converts 8-bit pixels of one profile. Gray stays gray, alpha is kept, and inks become RGB."""

    def __init__(self, profile: bytes) -> None:
        self.mode = _MODES[profile[16:20]]
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        self._transform = ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), self.mode, "RGB")

    def suits(self, channels: int) -> bool:
        return channels in {"RGB": (3, 4), "L": (1, 2)}.get(self.mode, ())

    def __call__(self, pixels: Array) -> Array:
        (height, width, _), colors = pixels.shape, Image.getmodebands(self.mode)
        image = Image.frombytes(self.mode, (width, height), pixels[..., :colors].tobytes())
        shown = np.asarray(self._transform.apply(image))[..., :colors]
        return np.concatenate([shown, pixels[..., colors:]], axis=2)


@lru_cache(maxsize=16)  # the photos of a dataset share a few profiles
def converter_for(profile: bytes) -> ToSrgb | None:
    """Returns None if the profile is damaged, which viewers ignore, or is sRGB but for rounding."""
    try:
        convert = ToSrgb(profile)
    except (KeyError, OSError, ImageCms.PyCMSError):
        return None
    if convert.mode == "CMYK":
        return convert
    probe = _PROBE if convert.mode == "RGB" else _PROBE[..., :1]
    return convert if abs(convert(probe).astype(int) - probe).max() > 1 else None
