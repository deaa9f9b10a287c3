"""Reads with OpenSlide the slides that are no plain pyramid in a TIFF."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import openslide
from PIL import Image

from cropctl.core.types import Array, Level, PixelSize
from cropctl.errors import InputError
from cropctl.images.blocks import whole_reduction
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.reading import DiskFile, PathReader


class _Bounds(NamedTuple):
    """The part of the glass that was scanned, in pixels of the full size."""

    left: int
    top: int
    width: int
    height: int


class SlideReader(PathReader):
    """Reads one level as RGB. The label and the macro image, which may name the patient, are never read.

    The image is what lies within the slide's bounds. QuPath does the same, so its annotations fit.
    """

    def __init__(self, file: DiskFile, options: ReadOptions) -> None:
        self._path = file.path
        # A vendor's TIFF that OpenSlide takes for a plain one would give only its first image, unstitched.
        vendor = openslide.OpenSlide.detect_format(file.path)
        if vendor in (None, "generic-tiff"):
            raise InputError(
                "is no slide that OpenSlide knows, or lacks its further files",
                "copy it again with any folder of its name, or convert it to OME-TIFF with QuPath",
            )
        with self.open() as slide:
            properties = slide.properties
            self._bounds = _bounds_of(slide)
            self._background = "#" + properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")
            levels = [self._level(slide, number) for number in range(slide.level_count)]
            self._number = options.planes[0][0] if options.planes else 0
            self._downsample = slide.level_downsamples[self._number]
            pixel_size = _pixel_size(properties)
            profile = slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile", b"")
        size, (self._factor, _), _ = levels[self._number]
        reduced = tuple(level for level in levels[1:] if min(level.size) > 0)
        info = PictureInfo((*size, 3), UINT8, pixel_size=pixel_size, levels=reduced, is_tiff=True)
        self.header = Header(str(vendor), info, has_blocks=True, profile=profile, stands_alone=False)

    def _level(self, slide: openslide.OpenSlide, number: int) -> Level:
        """OpenSlide's own factor is a ratio of rounded sides, such as 4.0003 where the scanner took 4."""
        width, height = slide.dimensions
        level_width, level_height = slide.level_dimensions[number]
        factor = slide.level_downsamples[number]
        if factor % 1:
            factor = whole_reduction((height, width), (level_height, level_width)) or factor
        size = (level_height, level_width)
        if self._bounds != (0, 0, width, height):
            size = (math.ceil(self._bounds.height / factor), math.ceil(self._bounds.width / factor))
        return Level(size, (factor, factor), planes=((number, 0),))

    def open(self) -> openslide.OpenSlide:
        return openslide.OpenSlide(self._path)

    def read_window(self, handle: openslide.OpenSlide, top: int, left: int, height: int, width: int) -> Array:
        # OpenSlide takes a corner in pixels of the full size, and divides it by its own factor.
        x = round((self._bounds.left / self._factor + left) * self._downsample)
        y = round((self._bounds.top / self._factor + top) * self._downsample)
        region = handle.read_region((x, y), self._number, (width, height))
        pixels = Image.new("RGB", region.size, self._background)  # what was not scanned is transparent
        pixels.paste(region, mask=region)
        return np.asarray(pixels)


def _bounds_of(slide: openslide.OpenSlide) -> _Bounds:
    keys = [f"openslide.bounds-{name}" for name in ("x", "y", "width", "height")]
    if all(key in slide.properties for key in keys):
        return _Bounds(*(int(slide.properties[key]) for key in keys))
    return _Bounds(0, 0, *slide.dimensions)


def _pixel_size(properties: Mapping[str, str]) -> PixelSize | None:
    height = float(properties.get(openslide.PROPERTY_NAME_MPP_Y, 0)) * 1e-6
    width = float(properties.get(openslide.PROPERTY_NAME_MPP_X, 0)) * 1e-6
    if 0 < height < math.inf and 0 < width < math.inf:
        return height, width
    return None
