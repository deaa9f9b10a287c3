"""GeoTIFF's additions to an image: where it lies on the ground, and which value means NoData."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from cropctl.core.dtypes import holds
from cropctl.core.types import DType, PixelSize
from cropctl.geometry.placement import AxisPlacement, Placement

PIXEL_SCALE, TIEPOINTS, MATRIX, KEYS, KEY_NUMBERS, KEY_TEXT = 33550, 33922, 34264, 34735, 34736, 34737
NUMBER_TAGS = (PIXEL_SCALE, TIEPOINTS, MATRIX, KEYS, KEY_NUMBERS)
NODATA = 42113  # GDAL's tag, which holds the value as text
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # the GeoKey by which coordinates refer to the centres of pixels
_MODEL, _PROJECTED = 1024, 1  # the GeoKey for the kind of CRS, and one of its values
_PROJECTED_CRS, _GEOGRAPHIC_CRS, _USER_DEFINED = 3072, 2048, 32767
_GEOGRAPHIC, _LINEAR_UNIT = 2, 3076  # another kind of CRS, and the GeoKey for a projection's unit
_METRES_IN = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937, 9036: 1000.0}  # by EPSG's codes of units


Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Geo:
    """A georeference: an affine matrix or control points, and the keys that name the CRS."""

    matrix: Numbers = ()  # 4 x 4 by rows, from (column, row, value, 1) to the ground
    control_points: Numbers = ()  # (column, row, value, x, y, z) of each, where there is no matrix
    keys: tuple[int, ...] = ()
    key_numbers: Numbers = ()
    key_text: str = ""  # bytes as Latin-1, because keys point into it by offset

    def placed(self, placement: Placement) -> "Geo":
        """Returns the georeference of a sample, given where `placement` puts it in this image."""
        # Under PixelIsPoint, raster coordinate 0 is the first pixel's centre, not its edge.
        half = 0.5 if self.pixel_is_point else 0.0
        axes = [axis._replace(offset=axis.to_source(half) - half) for axis in (placement.x, placement.y)]
        matrix, points = list(self.matrix), list(self.control_points)
        for own, axis in enumerate(axes):
            source = 1 - axis.source_axis  # GeoTIFF puts the column first
            for row in range(0, len(matrix), 4):
                matrix[row + own] = self.matrix[row + source] * axis.scale + 0.0  # + 0.0: no negative zero
                matrix[row + 3] += self.matrix[row + source] * axis.offset
            points[own::6] = map(axis.from_source, self.control_points[source::6])
        return replace(self, matrix=tuple(matrix), control_points=tuple(points))

    def magnified(self, scale: int) -> "Geo":
        """Returns the georeference of the same ground, with pixels that are `scale` times as fine."""
        return self.placed(
            Placement(*(AxisPlacement(axis, 0.0, 1 / scale, 0.0, math.inf) for axis in (0, 1)))
        )

    def to_record(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Geo":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in record.items()}
        values.pop("alpha_channel", None)  # older receipts have it here
        return cls(**values)

    @classmethod
    def from_tags(cls, numbers: Mapping[int, Numbers], text: bytes) -> "Geo | None":
        """Builds the georeference from a TIFF's tags, or returns None if they hold none.

        As in GDAL, a pixel scale with a tiepoint wins over a matrix.
        """
        scale, points, matrix = (_finite(numbers[code]) for code in (PIXEL_SCALE, TIEPOINTS, MATRIX))
        points = points[: len(points) // 6 * 6]
        if points and len(scale) >= 2 and scale[0] and scale[1]:
            column, row, value, x, y, z = points[:6]
            across, down, up = scale[0], -abs(scale[1]), (*scale, 0.0)[2]
            matrix = (across, 0.0, 0.0, x - column * across, 0.0, down, 0.0, y - row * down)
            matrix += (0.0, 0.0, up, z - value * up, 0.0, 0.0, 0.0, 1.0)
        elif len(matrix) != 16:
            matrix = ()
        keys = tuple(map(int, numbers[KEYS]))
        if not (matrix or points or keys):
            return None
        key_numbers = tuple(number if math.isfinite(number) else 0.0 for number in numbers[KEY_NUMBERS])
        key_text = text.rstrip(b"\0").decode("latin-1")
        return cls(matrix, () if matrix else points, keys, key_numbers, key_text)

    def with_world_file(self, content: bytes) -> "Geo | None":
        """Returns this CRS with the transform that a world file gives, or None if it gives none."""
        try:
            # Some writers follow their locale, and have a decimal comma.
            words = content.decode("utf-8-sig").replace(",", ".").split()
            across, y_across, x_down, down, x, y = _finite(tuple(map(float, words[:6])))
        except ValueError:
            return None
        if across * down == x_down * y_across:
            return None
        if not self.pixel_is_point:  # a world file gives the centre of the first pixel, not its corner
            x, y = x - (across + x_down) / 2, y - (y_across + down) / 2
        return replace(self, matrix=(across, x_down, 0.0, x, y_across, down, 0.0, y, *(0.0,) * 7, 1.0))

    def to_tags(self) -> dict[int, Numbers | bytes]:
        """Returns the TIFF tags that hold this georeference, by their codes."""
        tags: dict[int, Numbers | bytes] = {
            TIEPOINTS: self.control_points,
            KEYS: self.keys,
            KEY_NUMBERS: self.key_numbers,
            KEY_TEXT: self.key_text.encode("latin-1"),
        }
        m = self.matrix
        if m and m[0] > 0 > m[5] and not any(m[i] for i in (1, 2, 4, 6, 8, 9)):
            # North is up. Every reader knows this form, and not all know the matrix.
            tags |= {PIXEL_SCALE: (m[0], -m[5], m[10]), TIEPOINTS: (0.0, 0.0, 0.0, m[3], m[7], m[11])}
        else:
            tags[MATRIX] = m
        return {code: value for code, value in tags.items() if value}

    @property
    def is_placed(self) -> bool:
        """Whether it says where the image lies, and not only in which CRS."""
        return bool(self.matrix or self.control_points)

    @property
    def affine(self) -> Numbers:
        """The `a` to `f` of `x = a * column + b * row + c` and `y = d * column + e * row + f`, if it has any.

        Columns and rows count from the first pixel's corner, as labels do.
        """
        if not self.matrix:
            return ()
        a, b, _, c, d, e, _, f = self.matrix[:8]
        half = 0.5 if self.pixel_is_point else 0.0
        return (a, b, c - half * (a + b), d, e, f - half * (d + e)) if a * e != b * d else ()

    @property
    def has_crs(self) -> bool:
        """Whether the keys name a CRS or spell one out."""
        return _MODEL in self.keys[4::4]

    @property
    def epsg(self) -> int | None:
        """The EPSG code of the CRS, unless the keys spell the CRS out or name none."""
        values = dict(zip(self.keys[4::4], self.keys[7::4], strict=False))
        # A projection that is spelled out may still name the geographic CRS that it starts from
        is_projected = _PROJECTED_CRS in values or values.get(_MODEL) in (_PROJECTED, _USER_DEFINED)
        code = values.get(_PROJECTED_CRS if is_projected else _GEOGRAPHIC_CRS)
        return code if code and code != _USER_DEFINED else None

    @property
    def pixel_size(self) -> PixelSize | None:
        """None unless the CRS is projected, and its unit is known."""
        if not self.affine or not (unit := self._metres_in_unit()):
            return None
        a, b, _, d, e, _ = self.affine
        return math.hypot(b, e) * unit, math.hypot(a, d) * unit

    def _metres_in_unit(self) -> float | None:
        values = dict(zip(self.keys[4::4], self.keys[7::4], strict=False))
        if values.get(_MODEL) == _GEOGRAPHIC or (_LINEAR_UNIT not in values and _PROJECTED_CRS not in values):
            return None
        return _METRES_IN.get(values[_LINEAR_UNIT]) if _LINEAR_UNIT in values else _unit_of(self.epsg)

    @property
    def pixel_is_point(self) -> bool:
        """Whether raster coordinates refer to the centres of pixels, and not to their corners."""
        return any(self.keys[start : start + 4] == _PIXEL_IS_POINT for start in range(4, len(self.keys), 4))


@lru_cache(64)
def _unit_of(epsg: int | None) -> float | None:
    """A file may leave the unit to the code. All but UTM's and Web Mercator's need the `geo` extra."""
    if epsg and (epsg == 3857 or epsg // 100 in (326, 327)) and epsg % 100 <= 60:
        return 1.0
    if not (epsg and find_spec("pyproj")):
        return None
    from pyproj import CRS, exceptions

    try:
        crs = CRS.from_epsg(epsg)
    except exceptions.CRSError:
        return None
    return crs.axis_info[0].unit_conversion_factor if crs.is_projected else None


def _finite(numbers: Numbers) -> Numbers:
    return numbers if all(map(math.isfinite, numbers)) else ()


def parse_nodata(text: str, dtype: DType) -> float | None:
    """Parses the NoData tag. Returns None if it is no number, or if no pixel of `dtype` can equal it."""
    text = text.strip().replace(",", ".")  # some writers follow their locale
    if "#" in text:  # as Microsoft's C library prints them: -1.#INF, 1.#QNAN and -1.#IND
        text = text.partition("1.#")[0] + ("inf" if "#INF" in text else "nan")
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
