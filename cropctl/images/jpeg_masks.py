"""Recovers the classes of a mask that was saved as JPEG, which blurs every edge into dozens of values."""

from collections.abc import Iterable, Sequence

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import AmbiguousInput
from cropctl.images.header import UINT8, Header
from cropctl.images.mask_values import name_of

Colour = tuple[int, ...]  # red, green and blue; a gray has three equal ones

BLACK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
NOISE = 32  # how far JPEG moves the mean of a flat patch beside an edge, at usual qualities
_ROUNDING = 4  # how far it moves a wholly flat block
_MOST_CLASSES = 32


def is_lossy_jpeg(header: Header) -> bool:
    return header.format == "jpeg" and header.info.dtype == UINT8 and not header.is_lossless


def class_colours(pixels: Array) -> list[Colour]:
    """Returns the colours that fill flat areas of a mask, the commonest first."""
    # A constant block of 8 x 8 has no ringing, so it even tells ids such as 0 and 1 apart.
    colours = _common(_flat_patches(pixels, side=8, spread=0), apart=0, least=8)
    small_areas = _colours_of_small_areas(pixels)
    colours += [colour for colour in small_areas if not is_near(colour, colours, NOISE)]
    return colours


def is_near(colour: Colour, others: Iterable[Colour], tolerance: int) -> bool:
    return any(np.abs(np.subtract(colour, other)).max() <= tolerance for other in others)


def rounded(colour: Colour) -> Colour:
    """Undoes the small shift that JPEG gives a flat area, where the intended value is plain to see."""
    levels = np.array(colour)
    for usual in (0, 128, 255):
        levels[np.abs(levels - usual) <= _ROUNDING] = usual
    return tuple(levels.tolist())


def is_gray(colour: Colour) -> bool:
    return min(colour) == max(colour)


def spelled(colour: Colour, as_gray: bool) -> str:
    """Spells a colour as a key of `masks.map`."""
    return str(colour[0]) if as_gray else name_of(np.array(colour, np.uint8))


def snapped(pixels: Array, colours: Sequence[Colour]) -> Array:
    """Gives each pixel the nearest of the colours. Raises an `AmbiguousInput` if an area has none of them."""
    for colour in _colours_of_small_areas(pixels):
        if not is_near(colour, colours, NOISE):
            value = spelled(rounded(colour), is_gray(colour))
            raise AmbiguousInput(
                f"is a JPEG with a further class, of about {value}",
                "give every class an id, as in `--set input.masks.map=0=0,128=1,255=2`",
            )
    table, channels = np.array(colours, np.uint8), pixels.shape[2]
    if all(map(is_gray, colours)):  # a table of 256 grays is far quicker, and these are the usual masks
        nearest_gray = np.abs(np.arange(256)[:, None] - table[:, 0].astype(int)).argmin(axis=1)
        green = pixels[..., channels // 2]
        return np.asarray(table[nearest_gray, :channels][green])
    nearest = np.zeros(pixels.shape[:2], np.intp)
    least_distance = np.full(pixels.shape[:2], np.iinfo(np.int32).max, np.int32)
    for number, colour in enumerate(colours):
        distance = np.square(pixels - np.array(colour, np.int32)).sum(axis=2, dtype=np.int32)
        nearest[distance < least_distance] = number
        np.minimum(least_distance, distance, out=least_distance)
    return np.asarray(table[nearest, :channels])


def _colours_of_small_areas(pixels: Array) -> list[Colour]:
    return _common(_flat_patches(pixels, side=4, spread=8), apart=NOISE, least=3)


def _flat_patches(pixels: Array, side: int, spread: int) -> Array:
    """Returns the colour of each aligned square whose values differ by at most `spread`, as (count, 3)."""
    height, width = (n // side * side for n in pixels.shape[:2])
    lowest = highest = pixels[:height:side, :width:side]
    for y, x in np.ndindex(side, side):  # NumPy is slow at reducing short axes
        corner = pixels[y:height:side, x:width:side]
        lowest, highest = np.minimum(lowest, corner), np.maximum(highest, corner)
    is_flat = (highest - lowest <= spread).all(axis=2)
    middles = lowest[is_flat] + (highest[is_flat] - lowest[is_flat]) // 2
    return np.broadcast_to(middles, (len(middles), 3)).astype(np.int32)


def _common(patches: Array, apart: int, least: int) -> list[Colour]:
    """Groups the patches by colour. A group counts if it has `least`, and 2% of the foreground's."""
    keys, counts = np.unique(patches @ np.array([1 << 16, 1 << 8, 1], np.int32), return_counts=True)
    found = (keys[:, None] >> np.array([16, 8, 0])) & 255
    groups: list[tuple[Colour, int]] = []
    while len(counts) and len(groups) < _MOST_CLASSES:
        commonest = found[counts.argmax()]
        is_member = np.abs(found - commonest).max(axis=1) <= apart
        groups.append((tuple(commonest.tolist()), int(counts[is_member].sum())))
        found, counts = found[~is_member], counts[~is_member]
    foreground = sum(count for _, count in groups[1:])
    return [colour for colour, count in groups if count >= max(least, foreground / 50)]
