"""Applies an ICC profile, through littlecms: Pillow's for 8 bits, and that of imagecodecs for 16."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

from cropctl.core.types import Array

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the colour space in a profile's header
_PROBE = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)


class ToSrgb:
    """Converts 8 or 16-bit pixels of one profile. Gray stays gray, alpha is kept, and inks become RGB."""

    def __init__(self, profile: bytes) -> None:
        self._profile, self.mode = profile, _MODES[profile[16:20]]
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        self._transform = ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), self.mode, "RGB")

    def __call__(self, pixels: Array) -> Array:
        (height, width, _), colors = pixels.shape, Image.getmodebands(self.mode)
        if pixels.dtype == np.uint8:
            image = Image.frombytes(self.mode, (width, height), pixels[..., :colors].tobytes())
            shown = np.asarray(self._transform.apply(image))
        else:
            shown = self._of_16_bits(np.ascontiguousarray(pixels[..., :colors]))
        return np.concatenate([shown[..., :colors], pixels[..., colors:]], axis=2)

    def _of_16_bits(self, colors: Array) -> Array:
        import imagecodecs

        space = self.mode.lower()
        if self.mode == "L":
            space, colors = "gray", colors[..., 0]
        exact = int(ImageCms.Flags.NOOPTIMIZE)  # its table of 16-bit colours is 5% off at the edge of sRGB
        srgb = imagecodecs.cms_profile("srgb")
        return imagecodecs.cms_transform(
            colors, self._profile, srgb, colorspace=space, outcolorspace="rgb", planar=False, flags=exact
        )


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
