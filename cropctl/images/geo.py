"""GeoTIFF's additions to an image: where it lies, how large its pixels are, and which value means NoData."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from cropctl.core.dtypes import holds
from cropctl.core.types import DType, PixelSize, Size
from cropctl.geometry.placement import AxisPlacement, Placement

# TIFF tags
PIXEL_SCALE = 33550
TIEPOINTS = 33922
MATRIX = 34264
KEYS = 34735
KEY_NUMBERS = 34736
KEY_TEXT = 34737
NODATA = 42113  # GDAL's tag, which holds the value as text
RPCS = 50844
NUMBER_TAGS = (PIXEL_SCALE, TIEPOINTS, MATRIX, KEYS, KEY_NUMBERS, RPCS)

# Where the numbers of one axis lie in the RPC tag: its offset, its scale, and a numerator and a denominator
_RPC_AXES = ((2, 7, slice(12, 52)), (3, 8, slice(52, 92)))  # of the rows, and of the columns
_RPC_COUNT = 92
_RPC_TERMS = 20  # of each polynomial

# GeoKeys. Each is four numbers: its id, the tag with its value, a count, and the value or its offset.
MODEL_KEY = 1024  # the kind of CRS
GEOGRAPHIC_CRS_KEY = 2048
_ANGULAR_UNIT_KEY = 2054
_PROJECTED_CRS_KEY = 3072
LINEAR_UNIT_KEY = 3076
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # a whole key, by which coordinates refer to the centres of pixels

# Values of GeoKeys. Units have EPSG's codes.
_PROJECTED_MODEL = 1
GEOGRAPHIC_MODEL = 2
USER_DEFINED = 32767
METRE = 9001
_METRES_IN = {METRE: 1.0, 9002: 0.3048, 9003: 1200 / 3937, 9036: 1000.0}
_DEGREES = (9102, 9122)

_WEB_MERCATOR = 3857
_MERCATORS = (_WEB_MERCATOR, 3785, 3395)  # with its older code, and World Mercator

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Geo:
    """A georeference: an affine matrix or control points, the keys that name the CRS, and any RPCs."""

    matrix: Numbers = ()  # 4 x 4 by rows, from (column, row, value, 1) to the ground
    control_points: Numbers = ()  # (column, row, value, x, y, z) of each, where there is no matrix
    keys: tuple[int, ...] = ()  # four numbers that start the list, and then the GeoKeys
    key_numbers: Numbers = ()
    key_text: str = ""  # bytes as Latin-1, because keys point into it by offset
    rpcs: Numbers = ()  # a satellite's model from the ground to the pixels, in the order of the TIFF tag

    @property
    def is_placed(self) -> bool:
        """True if the georeference says where the image lies, and not only in which CRS."""
        return bool(self.matrix or self.control_points)

    @property
    def pixel_is_point(self) -> bool:
        """True if raster coordinates refer to the centres of pixels, and not to their corners."""
        return any(self.keys[start : start + 4] == _PIXEL_IS_POINT for start in range(4, len(self.keys), 4))

    @property
    def affine(self) -> Numbers:
        """The `a` to `f` of `x = a * column + b * row + c` and `y = d * column + e * row + f`, if any.

        Columns and rows count from the first pixel's corner, as labels do.
        """
        if not self.matrix:
            return ()
        a, b, _, c, d, e, _, f = self.matrix[:8]
        if a * e == b * d:  # it cannot be inverted
            return ()
        half = 0.5 if self.pixel_is_point else 0.0
        return a, b, c - half * (a + b), d, e, f - half * (d + e)

    @property
    def key_codes(self) -> dict[int, int]:
        """The last number of each GeoKey, by the key's id. That is the value of a key that holds a code."""
        return dict(zip(self.keys[4::4], self.keys[7::4], strict=False))

    @property
    def has_crs(self) -> bool:
        """True if the keys name a CRS or spell one out."""
        return MODEL_KEY in self.keys[4::4]

    @property
    def epsg(self) -> int | None:
        """The EPSG code of the CRS, unless the keys spell the CRS out or name none."""
        codes = self.key_codes
        # A projection that is spelled out may still name the geographic CRS that it starts from
        is_projected = _PROJECTED_CRS_KEY in codes or codes.get(MODEL_KEY) in (_PROJECTED_MODEL, USER_DEFINED)
        code = codes.get(_PROJECTED_CRS_KEY if is_projected else GEOGRAPHIC_CRS_KEY)
        if not code or code == USER_DEFINED:
            return None
        return code

    @property
    def pixel_size(self) -> PixelSize | None:
        """The size of a pixel, if the CRS is projected and its unit is known."""
        affine = self.affine
        if not affine:
            return None
        unit = self._metres_in_unit()
        if not unit:
            return None
        a, b, _, d, e, _ = affine
        return math.hypot(b, e) * unit, math.hypot(a, d) * unit

    def _metres_in_unit(self) -> float | None:
        codes = self.key_codes
        if codes.get(MODEL_KEY) == GEOGRAPHIC_MODEL:
            return None
        if LINEAR_UNIT_KEY in codes:
            return _METRES_IN.get(codes[LINEAR_UNIT_KEY])
        if _PROJECTED_CRS_KEY in codes and self.epsg:  # a file may leave the unit to the code
            return _metres_in_unit_of(self.epsg)
        return None

    def placed(self, placement: Placement) -> "Geo":
        """Returns the georeference of a sample, given where `placement` puts the sample in this image."""
        # Under PixelIsPoint, raster coordinate 0 is the first pixel's centre, not its edge.
        half = 0.5 if self.pixel_is_point else 0.0
        matrix = list(self.matrix)
        points = list(self.control_points)
        for index, axis in enumerate((placement.x, placement.y)):  # GeoTIFF puts the column first
            source_index = 1 - axis.source_axis
            axis = axis._replace(offset=axis.to_source(half) - half)
            for row_start in range(0, len(matrix), 4):
                coefficient = self.matrix[row_start + source_index]
                matrix[row_start + index] = coefficient * axis.scale + 0.0  # + 0.0: no negative zero
                matrix[row_start + 3] += coefficient * axis.offset
            points[index::6] = map(axis.from_source, self.control_points[source_index::6])
        rpcs = _placed_rpcs(self.rpcs, placement) if self.rpcs else ()
        return replace(self, matrix=tuple(matrix), control_points=tuple(points), rpcs=rpcs)

    def magnified(self, scale: int) -> "Geo":
        """Returns the georeference of the same ground, with pixels that are `scale` times as fine."""
        y = AxisPlacement(0, 0.0, 1 / scale, 0.0, math.inf)
        x = AxisPlacement(1, 0.0, 1 / scale, 0.0, math.inf)
        return self.placed(Placement((y, x)))

    def with_world_file(self, content: bytes) -> "Geo | None":
        """Returns this CRS with the transform that a world file gives, or None if the file gives none."""
        try:
            # Some writers follow their locale, and have a decimal comma.
            words = content.decode("utf-8-sig").replace(",", ".").split()
            a, d, b, e, c, f = _all_finite(tuple(map(float, words[:6])))  # the letters of `affine`
        except ValueError:
            return None
        if a * e == b * d:  # it cannot be inverted
            return None
        if not self.pixel_is_point:  # a world file gives the centre of the first pixel, not its corner
            c -= (a + b) / 2
            f -= (d + e) / 2
        return replace(self, matrix=_matrix((a, b, 0.0, c), (d, e, 0.0, f), (0.0, 0.0, 0.0, 0.0)))

    def to_record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "matrix": list(self.matrix),
            "control_points": list(self.control_points),
            "keys": list(self.keys),
            "key_numbers": list(self.key_numbers),
            "key_text": self.key_text,
        }
        if self.rpcs:
            record["rpcs"] = list(self.rpcs)
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Geo":
        fields: dict[str, Any] = {}
        for name, value in record.items():
            if name != "alpha_channel":  # older receipts have it here
                fields[name] = tuple(value) if isinstance(value, list) else value
        return cls(**fields)

    def to_tags(self) -> dict[int, Numbers | bytes]:
        """Returns the TIFF tags that hold this georeference, by their codes."""
        tags: dict[int, Numbers | bytes] = {
            TIEPOINTS: self.control_points,
            KEYS: self.keys,
            KEY_NUMBERS: self.key_numbers,
            KEY_TEXT: self.key_text.encode("latin-1"),
            RPCS: self.rpcs,
        }
        matrix = self.matrix
        if _is_north_up(matrix):  # every reader knows this form, and not all know the matrix
            tags[PIXEL_SCALE] = (matrix[0], -matrix[5], matrix[10])
            tags[TIEPOINTS] = (0.0, 0.0, 0.0, matrix[3], matrix[7], matrix[11])
        else:
            tags[MATRIX] = matrix
        return {code: value for code, value in tags.items() if value}

    @classmethod
    def from_tags(cls, numbers: Mapping[int, Numbers], text: bytes) -> "Geo | None":
        """Builds the georeference from a TIFF's tags, or returns None if they hold none.

        As in GDAL, a pixel scale with a tiepoint wins over a matrix.
        """
        scale = _all_finite(numbers[PIXEL_SCALE])
        matrix = _all_finite(numbers[MATRIX])
        points = _all_finite(numbers[TIEPOINTS])
        points = points[: len(points) // 6 * 6]
        if points and len(scale) >= 2 and scale[0] and scale[1]:
            matrix = _matrix_from_tiepoint(points[:6], scale)
        elif len(matrix) != 16:
            matrix = ()
        keys = tuple(map(int, numbers[KEYS]))
        rpcs = _all_finite(numbers[RPCS])
        if len(rpcs) != _RPC_COUNT:
            rpcs = ()
        if not (matrix or points or keys or rpcs):
            return None
        key_numbers = tuple(number if math.isfinite(number) else 0.0 for number in numbers[KEY_NUMBERS])
        key_text = text.rstrip(b"\0").decode("latin-1")
        return cls(matrix, () if matrix else points, keys, key_numbers, key_text, rpcs)


def _placed_rpcs(rpcs: Numbers, placement: Placement) -> Numbers:
    """Returns a sample's RPCs. They are exact: a row or a column is `offset + scale * polynomials`."""
    placed = list(rpcs)
    for axis, (offset, scale, polynomials) in zip(placement, _RPC_AXES, strict=True):
        source_offset, source_scale, source_polynomials = _RPC_AXES[axis.source_axis]
        # RPCs count from the first pixel's centre, and a placement from its edge.
        placed[offset] = axis.from_source(rpcs[source_offset] + 0.5) - 0.5
        placed[scale] = rpcs[source_scale] / abs(axis.scale)
        terms = list(rpcs[source_polynomials])
        if axis.scale < 0:  # the standard allows no negative scale, so the numerator takes the flip
            terms[:_RPC_TERMS] = [0.0 - term for term in terms[:_RPC_TERMS]]
        placed[polynomials] = terms
    return tuple(placed)


def _matrix(x_row: Numbers, y_row: Numbers, z_row: Numbers) -> Numbers:
    return (*x_row, *y_row, *z_row, 0.0, 0.0, 0.0, 1.0)


def _matrix_from_tiepoint(tiepoint: Numbers, scale: Numbers) -> Numbers:
    column, row, value, x, y, z = tiepoint
    across = scale[0]
    down = -abs(scale[1])
    up = scale[2] if len(scale) > 2 else 0.0
    return _matrix(
        (across, 0.0, 0.0, x - column * across),
        (0.0, down, 0.0, y - row * down),
        (0.0, 0.0, up, z - value * up),
    )


def _is_north_up(matrix: Numbers) -> bool:
    """True if columns run east and rows run south, with no turn or shear."""
    if not matrix:
        return False
    off_diagonal = [matrix[index] for index in (1, 2, 4, 6, 8, 9)]
    return matrix[0] > 0 and matrix[5] < 0 and not any(off_diagonal)


def _all_finite(numbers: Numbers) -> Numbers:
    """Returns the numbers, or none if any of them is infinite or NaN."""
    return numbers if all(map(math.isfinite, numbers)) else ()


def is_known_to_be_in_metres(epsg: int) -> bool:
    """True for Web Mercator and the zones of UTM, whose unit is known without the `geo` extra."""
    is_utm = epsg // 100 in (326, 327) and epsg % 100 <= 60
    return is_utm or epsg == _WEB_MERCATOR


@lru_cache(64)
def _metres_in_unit_of(epsg: int) -> float | None:
    if is_known_to_be_in_metres(epsg):
        return 1.0
    if not find_spec("pyproj"):
        return None
    from pyproj import CRS, exceptions

    try:
        crs = CRS.from_epsg(epsg)
    except exceptions.CRSError:
        return None
    return crs.axis_info[0].unit_conversion_factor if crs.is_projected else None


# The size of a pixel on the ground, where the CRS does not count in true metres

# WGS 84. Any other ellipsoid of the Earth differs by far less than a resize can show.
_EQUATORIAL_RADIUS = 6378137.0
_ECCENTRICITY_SQUARED = 0.00669437999014
_MOST_VARIATION = 1.25  # between a scene's northern and southern edge


def pixel_size_on_ground(geo: Geo, size: Size) -> PixelSize | None:
    """Returns a pixel's size at the centre of a scene of this size, unless it is unknown or varies much."""
    is_mercator = geo.epsg in _MERCATORS
    if not geo.affine or not (is_mercator or _is_in_degrees(geo)):
        return geo.pixel_size
    a, b, _, d, e, f = geo.affine
    height, width = size
    corners = [(0, 0), (0, width), (height, 0), (height, width)]
    corner_ys = [d * column + e * row + f for row, column in corners]
    to_latitude = _latitude_in_mercator if is_mercator else math.radians
    parallels = [math.cos(to_latitude(y)) for y in corner_ys]
    if min(parallels) <= 0 or max(parallels) > _MOST_VARIATION * min(parallels):
        return None
    latitude = to_latitude(sum(corner_ys) / 4)

    # Metres in a radian of longitude and of latitude, from the ellipsoid's radii of curvature
    curvature_term = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
    east = _EQUATORIAL_RADIUS * math.cos(latitude) / math.sqrt(curvature_term)
    north = _EQUATORIAL_RADIUS * (1 - _ECCENTRICITY_SQUARED) / curvature_term**1.5
    # Metres in one unit of the CRS
    if is_mercator:
        east = east / _EQUATORIAL_RADIUS
        north = north * math.cos(latitude) / _EQUATORIAL_RADIUS
    else:
        east = math.radians(east)
        north = math.radians(north)
    return math.hypot(b * east, e * north), math.hypot(a * east, d * north)


def _is_in_degrees(geo: Geo) -> bool:
    codes = geo.key_codes
    unit = codes.get(_ANGULAR_UNIT_KEY)
    return codes.get(MODEL_KEY) == GEOGRAPHIC_MODEL and (unit is None or unit in _DEGREES)


def _latitude_in_mercator(y: float) -> float:
    """Returns the latitude on the sphere. World Mercator's is within a fifth of a degree of that."""
    return math.asin(math.tanh(y / _EQUATORIAL_RADIUS))


# NoData


def parse_nodata(text: str, dtype: DType) -> float | None:
    """Parses the NoData tag. Returns None if it is no number, or if no pixel of `dtype` can equal it."""
    text = text.strip().replace(",", ".")  # some writers follow their locale
    if "#" in text:  # as Microsoft's C library prints them: -1.#INF, 1.#QNAN and -1.#IND
        sign = text.partition("1.#")[0]
        text = f"{sign}inf" if "#INF" in text else f"{sign}nan"
    try:
        value = int(text) if text.lstrip("+-").isdecimal() else float(text)  # a float rounds 64-bit integers
        return held_by(dtype, value)
    except (ValueError, OverflowError):
        return None


def held_by(dtype: DType, value: float) -> float | None:
    """Returns `value` as a pixel of `dtype` stores it, or None if it does not fit."""
    if not holds(dtype, value):
        return None
    return float(dtype.type(value)) if dtype.kind == "f" else int(value)
