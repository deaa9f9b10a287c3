"""Reduces an image to what its copies share."""

import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from cropctl.core.dtypes import opaque
from cropctl.core.types import Array
from cropctl.sources.picture_files import PictureFile
from cropctl.steps.moves import turn

VERSION = 2  # raise it when an image would get another fingerprint, so that the kept ones are made again
SIDE, COLOR_SIDE = 32, 8
THUMBNAIL_BYTES = SIDE**2 + 2 * COLOR_SIDE**2  # the brightness, and then the two coarser colour planes
_LEAST_DECODED_SIDE = 3 * SIDE
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


class Fingerprint(NamedTuple):
    pixels: int
    digest: bytes  # of the file
    thumbnail: bytes  # empty if the image is too large to decode whole


def fingerprint_of(file: PictureFile, max_pixels: int) -> Fingerprint:
    """A JPEG is decoded at a reduced size. Raises an `InputError` for a bad file."""
    header, digest = file.header, hashlib.sha256()
    height, width, _ = header.info.shape
    has_more = bool(header.unread)
    is_huge = file.is_read_by_window(max_pixels) or has_more  # two stacks may start with the same page
    for chunk in file.chunks():
        digest.update(chunk)
    if is_huge:
        return Fingerprint(height * width, digest.digest(), b"")
    factors = (n for n in (8, 4, 2) if header.can_shrink and min(height, width) >= n * _LEAST_DECODED_SIDE)
    shrink = next(factors, 1)
    image = _as_shown(file.pixels(shrink), header.info.channels.alpha)
    # A reduced JPEG is rounded up to whole pixels, which would shift the thumbnail if they all counted.
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (0, 0, width / shrink, height / shrink), 3)
    return Fingerprint(
        height * width,
        digest.digest(),
        _planes(_upright(np.asarray(small.convert("RGB")), header.info.orientation)),
    )


def _as_shown(pixels: Array, alpha: int | None) -> Image.Image:
    """In 8 bits, on white. Of more than three bands, the first three stand for them all."""
    colors = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
    if colors.dtype != np.uint8:
        values = np.nan_to_num(colors.astype(np.float32), posinf=0, neginf=0)
        colors = ((values - values.min()) * (255 / (np.ptp(values) or 1))).round().astype(np.uint8)
    image = Image.fromarray(colors[..., 0] if colors.shape[2] == 1 else colors)
    if alpha is None:
        return image
    cover = (pixels[..., alpha] * np.float32(255 / opaque(pixels.dtype))).round().astype(np.uint8)
    return Image.composite(image, Image.new(image.mode, image.size, "white"), Image.fromarray(cover))


def _upright(pixels: Array, orientation: int) -> Array:
    (rows, columns), _, transposed = turn((SIDE, SIDE), orientation)
    return (pixels.swapaxes(0, 1) if transposed else pixels)[:: rows.step, :: columns.step]


def _planes(rgb: Array) -> bytes:
    planes, cell = rgb @ _TO_YCBCR.T, SIDE // COLOR_SIDE
    color = planes[..., 1:].reshape(COLOR_SIDE, cell, COLOR_SIDE, cell, 2).mean(axis=(1, 3)) + 128
    return (
        np.concatenate([planes[..., 0].ravel(), color.ravel()])
        .round()
        .clip(0, 255)
        .astype(np.uint8)
        .tobytes()
    )
