"""Compares the grids of pictures: which is the finest, and whether two lie on the same ground."""

import math
from collections.abc import Sequence

import numpy as np

from cropctl.core.extras import is_installed
from cropctl.core.types import Array, Size
from cropctl.images.geo import Geo
from cropctl.images.info import PictureInfo

DUMMY_TRANSFORMS = ((1, 0, 0, 0, 1, 0), (1, 0, 0, 0, -1, 0))  # that GDAL reports for an image with none
SAME_GROUND = 0.501  # in pixels, along each axis. A program that overlooks PixelIsPoint is off by a half

_SAME_AREA = 1.02  # pixels whose areas differ by no more are equally fine


def finest_grid(pictures: Sequence[PictureInfo]) -> int:
    """Returns the position of the picture with the smallest pixels. Of several such, it is the first."""
    sizes = [picture.geo and picture.geo.pixel_size for picture in pictures]
    areas = [size[0] * size[1] for size in sizes if size]
    if len(areas) < len(pictures):  # they are then taken to show the same ground
        areas = [1 / (picture.shape[0] * picture.shape[1]) for picture in pictures]
    return next(position for position, area in enumerate(areas) if area <= _SAME_AREA * min(areas))


def whole_factor(picture: PictureInfo, grid: PictureInfo) -> int | None:
    """Returns how many times coarser the picture is, if that is a whole number and both show one ground."""
    height, width, _ = picture.shape
    grid_height, grid_width, _ = grid.shape
    factor = max(round(grid_width / width), 1)
    fits = height == math.ceil(grid_height / factor) and width == math.ceil(grid_width / factor)
    if not fits or picture.orientation != grid.orientation:
        return None
    upright_height, upright_width = picture.upright_size
    covered = upright_height * factor, upright_width * factor
    if lies_on_other_ground(picture.geo, picture.upright_size, grid.geo, covered, SAME_GROUND):
        return None
    return factor


def can_be_warped(picture: PictureInfo, grid: PictureInfo) -> bool:
    """True if transforms say where the pixels of both lie."""
    for info in (picture, grid):
        if not (info.geo and info.geo.affine) or info.geo.affine in DUMMY_TRANSFORMS or info.orientation != 1:
            return False
    return True


def leaves_gaps(picture: PictureInfo, grid: PictureInfo) -> bool:
    """True if the picture must be warped onto the grid, and may have no data for a part of it."""
    if not (picture.geo and grid.geo and can_be_warped(picture, grid) and is_installed("geo")):
        return False
    if whole_factor(picture, grid) == 1:
        return False
    from cropctl.images.warping import Warp

    warp = Warp(picture.shape[:2], picture.geo, grid.shape[:2], grid.geo)
    has_holes = picture.nodata is not None or picture.has_validity
    return not warp.misses_target and (has_holes or not warp.covers_target)


def lies_on_other_ground(
    geo: Geo | None, size: Size, grid: Geo | None, grid_size: Size, allowed: float
) -> bool:
    """True if the corners of a picture and of a grid are over `allowed` of the grid's pixels apart.

    Without both transforms, nothing shows that.
    """
    if not (geo and geo.affine and grid and grid.affine):
        return False
    if geo.epsg and grid.epsg and geo.epsg != grid.epsg:
        return True
    gaps = _corners(geo, size) - _corners(grid, grid_size)
    in_pixels = np.linalg.solve(np.reshape(grid.affine, (2, 3))[:, :2], gaps)
    return bool(np.abs(in_pixels).max() > allowed)


def _corners(geo: Geo, size: Size) -> Array:
    """Returns the x and y on the ground of three corners of a picture."""
    pixels = np.array([[0, size[1], 0], [0, 0, size[0]], [1, 1, 1]])
    return np.asarray(np.reshape(geo.affine, (2, 3)) @ pixels)
