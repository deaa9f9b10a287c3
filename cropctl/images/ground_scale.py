"""The size of a map's pixels on the ground, where its CRS does not count in true metres."""

import math

from cropctl.core.types import PixelSize, Size
from cropctl.images.geo import Geo

# WGS 84. Any other ellipsoid of the Earth differs by far less than a resize can show.
_EQUATORIAL_RADIUS = 6378137.0
_ECCENTRICITY_SQUARED = 0.00669437999014

_MERCATORS = (3857, 3785, 3395)  # Web Mercator, its older code, and World Mercator
_MODEL, _GEOGRAPHIC = 1024, 2  # a GeoKey, and one of its values
_ANGULAR_UNIT, _DEGREES = 2054, (9102, 9122)
_MOST_VARIATION = 1.25  # between a scene's northern and southern edge


def pixel_size_on_ground(geo: Geo, size: Size) -> PixelSize | None:
    """Returns it at the centre of a scene of this size. None if it is unknown, or varies too much."""
    is_mercator = geo.epsg in _MERCATORS
    if not geo.affine or not (is_mercator or _is_in_degrees(geo)):
        return geo.pixel_size
    a, b, _, d, e, f = geo.affine
    ys = [d * column + e * row + f for row in (0, size[0]) for column in (0, size[1])]
    to_latitude = _latitude_in_mercator if is_mercator else math.radians
    parallels = [math.cos(to_latitude(y)) for y in ys]
    if min(parallels) <= 0 or max(parallels) > _MOST_VARIATION * min(parallels):
        return None
    latitude = to_latitude(sum(ys) / 4)

    # Metres in a radian of longitude and of latitude, from the ellipsoid's radii of curvature
    curvature_term = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    east = _EQUATORIAL_RADIUS * math.cos(latitude) / math.sqrt(curvature_term)
    north = _EQUATORIAL_RADIUS * (1 - _ECCENTRICITY_SQUARED) / curvature_term**1.5
    if is_mercator:
        east, north = east / _EQUATORIAL_RADIUS, north * math.cos(latitude) / _EQUATORIAL_RADIUS
    else:
        east, north = math.radians(east), math.radians(north)
    return math.hypot(b * east, e * north), math.hypot(a * east, d * north)


def _is_in_degrees(geo: Geo) -> bool:
    values = dict(zip(geo.keys[4::4], geo.keys[7::4], strict=False))
    return values.get(_MODEL) == _GEOGRAPHIC and values.get(_ANGULAR_UNIT, _DEGREES[0]) in _DEGREES


def _latitude_in_mercator(y: float) -> float:
    """On the sphere. World Mercator's latitude is within a fifth of a degree of it."""
    return math.asin(math.tanh(y / _EQUATORIAL_RADIUS))
