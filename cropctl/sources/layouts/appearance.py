"""What a picture's pixels say of it, where its name does not tell a photo from a mask."""

from math import prod
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Size, as_one_image
from cropctl.errors import InputError
from cropctl.sources.layouts.download import Download

_MOST_PIXELS_LOOKED_AT = 1 << 25
_MOST_VALUES_OF_A_MASK = 32  # or else most of its pixels must equal their neighbours


class Appearance(NamedTuple):
    size: Size
    is_grey: bool
    has_few_values: bool
    is_mostly_flat: bool

    @property
    def is_photo(self) -> bool:
        return not (self.has_few_values or self.is_mostly_flat)


def look_at(download: Download, path: str) -> Appearance | None:
    """Returns None for a picture that is huge, or cannot be read."""
    from cropctl.images.reading import ImageFile

    try:
        with download.listing.folder.open(path) as opened:
            file = ImageFile(opened)
            size = file.header.info.shape[:-1]
            if prod(size) > _MOST_PIXELS_LOOKED_AT:
                return None
            pixels = as_one_image(file.pixels())
    except (OSError, InputError):
        return None
    rows = pixels[:: max(len(pixels) // 64, 1)]
    equal_neighbours = (rows[:, 1:] == rows[:, :-1]).all(axis=2)
    return Appearance(
        size=size,
        is_grey=bool((rows[..., :3] == rows[..., :1]).all()),
        has_few_values=len(np.unique(rows)) <= _MOST_VALUES_OF_A_MASK,
        is_mostly_flat=bool(equal_neighbours.sum() * 2 >= equal_neighbours.size),
    )


def is_photo(download: Download, path: str) -> bool:
    """True if a picture has many values, and few flat areas. One that cannot be told is taken for a mask."""
    look = look_at(download, path)
    return bool(look and look.is_photo)
