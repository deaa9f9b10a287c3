"""Where a scene lies on the ground, and how its pixels map to those of another scene."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.errors import InputError
from cropctl.images.crs import crs_of
from cropctl.images.geo import Geo

# In pixels, off each edge. Neighbours whose edges are rounded outwards share a pixel, and do not overlap.
MARGIN = 0.51
_POINTS_ON_AN_EDGE = 16  # a straight edge bends in another CRS
_LONGITUDE_LATITUDE = "EPSG:4326"
ROUGHNESS = 0.25  # degrees
_EQUATOR_RADIUS, _UTM_RADIUS = 6_378_137, 0.9996 * 6_367_449  # metres; the second is of a meridian, as scaled


class Footprint(NamedTuple):
    """A scene's pixel grid on the ground. Points are rows of x and y."""

    size: Size
    affine: tuple[float, ...]  # as `Geo.affine`
    crs: str  # as PROJ reads it; empty if the scene has none

    def to_ground(self, pixels: Array) -> Array:
        matrix = np.reshape(self.affine, (2, 3))
        return np.asarray(pixels @ matrix[:, :2].T + matrix[:, 2])

    def to_degrees(self, pixels: Array) -> Array:
        """A point that is not on the Earth is not finite."""
        return _transformed(self.to_ground(pixels), self.crs, _LONGITUDE_LATITUDE)

    def to_pixels_of(self, other: "Footprint", pixels: Array) -> Array:
        matrix = np.reshape(other.affine, (2, 3))
        ground = _transformed(self.to_ground(pixels), self.crs, other.crs)
        ground = ground[np.isfinite(ground).all(axis=1)]
        if other.crs == _LONGITUDE_LATITUDE and self.crs != other.crs:
            # PROJ gives -180 to 180, while a scene may run on past the antimeridian.
            centre = other.to_ground(np.array([other.size[::-1]]) / 2)[0, 0]
            ground[:, 0] += 360 * np.round((centre - ground[:, 0]) / 360)
        return np.asarray((ground - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)

    def outline(self, margin: float = 0.0, *, bends: bool) -> Array:
        """Its edge in its own pixels, drawn `margin` inside."""
        height, width = self.size
        margin = min(margin, height / 4, width / 4)
        return rectangle(margin, margin, width - margin, height - margin, bends=bends)


class SharedGround(NamedTuple):
    """What a worker needs to know of the scenes that overlap a source's own."""

    footprint: Footprint
    anchor: Footprint | None = None  # the scene in whose pixels the squares of `region` are drawn
    held_out: tuple[Footprint, ...] = ()  # scenes of another declared split, which no sample may touch


def footprint_of(size: Size, geo: Geo | None) -> Footprint | None:
    """Returns None for an image that is not placed, or has only the dummy transform that GDAL reports."""
    if not geo or not geo.affine:
        return None
    if geo.affine in ((1, 0, 0, 0, 1, 0), (1, 0, 0, 0, -1, 0)):
        return None
    return Footprint((size[0], size[1]), geo.affine, _crs_of(geo))


def rough_degrees(footprint: Footprint) -> Array | None:
    """A scene's corners as longitude and latitude, on a sphere and without PROJ. Good to `ROUGHNESS`.

    Returns None for a CRS other than WGS 84's own degrees, its UTM zones and Web Mercator.
    """
    x, y = footprint.to_ground(footprint.outline(bends=True)).T
    utm = re.fullmatch("EPSG:32([67])([0-5][0-9]|60)", footprint.crs)
    if utm:
        across = (x - 500_000) / _UTM_RADIUS
        along = (y - 10_000_000 if utm[1] == "7" else y) / _UTM_RADIUS
        x = 6 * int(utm[2]) - 183 + np.degrees(np.arctan2(np.sinh(across), np.cos(along)))
        y = np.degrees(np.arcsin(np.sin(along) / np.cosh(across)))
    elif footprint.crs == "EPSG:3857":
        x, y = np.degrees(x / _EQUATOR_RADIUS), np.degrees(np.arctan(np.sinh(y / _EQUATOR_RADIUS)))
    elif footprint.crs != _LONGITUDE_LATITUDE:
        return None
    return np.stack([x, y], axis=1)


def rectangle(left: float, top: float, right: float, bottom: float, *, bends: bool) -> Array:
    """Its corners, and with `bends` also points along its edges."""
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)
    if not bends:
        return corners
    steps = np.linspace(corners, np.roll(corners, -1, axis=0), _POINTS_ON_AN_EDGE, endpoint=False, axis=1)
    return steps.reshape(-1, 2)


@lru_cache(256)
def is_on_earth(crs: str) -> bool:
    """Whether PROJ can turn the CRS into longitude and latitude. It cannot for a site's local grid."""
    from pyproj.exceptions import ProjError

    try:
        _transformer(crs, _LONGITUDE_LATITUDE)
    except ProjError:
        return False
    return True


def _crs_of(geo: Geo) -> str:
    try:
        return crs_of(geo)
    except InputError:
        return ascii((geo.keys, geo.key_numbers))  # PROJ cannot read it, but equal keys are one CRS


def _transformed(points: Array, source: str, target: str) -> Array:
    if source == target:
        return points
    return np.stack(_transformer(source, target).transform(*points.T), axis=1)


@lru_cache(256)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(source, target, always_xy=True)
