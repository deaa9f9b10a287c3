"""Turns a GeoTIFF's keys into a CRS that PROJ reads, also where no EPSG code names it."""

import math
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from cropctl.core.extras import require
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import (
    GEOGRAPHIC_CRS_KEY,
    GEOGRAPHIC_MODEL,
    KEY_NUMBERS,
    KEY_TEXT,
    LINEAR_UNIT_KEY,
    METRE,
    MODEL_KEY,
    USER_DEFINED,
    Geo,
    is_known_to_be_in_metres,
)

# GeoKeys, as the GeoTIFF standard numbers them
_DATUM_KEY = 2050
_PRIME_MERIDIAN_KEY = 2051
_ELLIPSOID_KEY = 2056
_SEMI_MAJOR_KEY = 2057
_SEMI_MINOR_KEY = 2058
_INVERSE_FLATTENING_KEY = 2059
_MERIDIAN_LONGITUDE_KEY = 2061
_TO_WGS84_KEY = 2062
_PROJECTION_KEY = 3074
_METHOD_KEY = 3075
_UNIT_SIZE_KEY = 3077
_CITATION_KEYS = (3073, 2049, 1026)

# By PROJ's name for each parameter. Writers differ on which of several keys they use.
_PARAMETER_KEYS = {
    "lat_0": (3081, 3085, 3089),
    "lon_0": (3095, 3080, 3084, 3088),
    "lat_1": (3078,),
    "lat_2": (3079,),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
    "alpha": (3094,),
    "gamma": (3096,),
}

# Methods of projection, and PROJ's name for each
_HOTINE_A = 3
_MERCATOR = 7
_LAMBERT_1SP = 9
_POLAR_STEREOGRAPHIC = 15
_EQUIRECTANGULAR = 17
_CYLINDRICAL_EQUAL_AREA = 28
_HOTINE_B = 9815
_METHODS = {
    1: "tmerc",
    _HOTINE_A: "omerc +no_uoff",
    _MERCATOR: "merc",
    8: "lcc",
    _LAMBERT_1SP: "lcc",
    10: "laea",
    11: "aea",
    12: "aeqd",
    13: "eqdc",
    14: "stere",
    _POLAR_STEREOGRAPHIC: "stere",
    16: "sterea",
    _EQUIRECTANGULAR: "eqc",
    18: "cass",
    19: "gnom",
    20: "mill +R_A",
    21: "ortho",
    22: "poly",
    23: "robin",
    24: "sinu",
    25: "vandg +R_A",
    26: "nzmg",
    _CYLINDRICAL_EQUAL_AREA: "cea",
    _HOTINE_B: "omerc",
}

_ESRI_PREFIX = "ESRI PE String = "  # of a citation that holds the whole CRS as WKT

_KeyValues = dict[int, Any]  # by the id of each GeoKey: a code, a number, several numbers or text


def crs_of(geo: Geo) -> str:
    """Returns `EPSG:CODE` if a code says it all, or else WKT, or "" if no CRS of the Earth is named.

    Raises an `InputError` for a CRS that cannot be built. Only WKT needs the `geo` extra.
    """
    # Without the transform, all the images of one CRS share an entry of the cache.
    return _crs_of(Geo(keys=geo.keys, key_numbers=geo.key_numbers, key_text=geo.key_text))


@lru_cache(64)
def _crs_of(geo: Geo) -> str:
    keys = _key_values(geo)
    if geo.epsg and not _may_override_unit(geo.epsg, keys):
        return f"EPSG:{geo.epsg}"
    has_projection = _METHOD_KEY in keys or _epsg_code(keys, _PROJECTION_KEY) is not None
    if not (geo.epsg or _is_geographic(keys) or has_projection or _esri_wkt(keys)):
        return ""
    try:
        require("geo", "reading an image's CRS that no EPSG code describes")
    except PipelineError as error:
        raise InputError.from_error(error) from None
    from pyproj.exceptions import CRSError

    try:
        if geo.epsg:
            return _with_stated_unit(geo.epsg, keys)
        return str(_spelled_out_crs(keys).to_wkt())
    except (CRSError, KeyError, TypeError, ValueError):
        raise InputError(
            "the image's CRS has no EPSG code, and its keys do not describe one that cropctl knows",
            "warp the image, as `gdalwarp -t_srs EPSG:CODE` does",
        ) from None


def _key_values(geo: Geo) -> _KeyValues:
    """Looks up the value of each GeoKey, which lies in the key itself or at an offset in another tag."""
    values: _KeyValues = {}
    for start in range(4, len(geo.keys) - 3, 4):
        key, tag, count, offset = geo.keys[start : start + 4]
        if tag == 0:
            values[key] = offset
        elif tag == KEY_TEXT:
            values[key] = geo.key_text[offset : offset + count].rstrip("|")
        elif tag == KEY_NUMBERS:
            numbers = geo.key_numbers[offset : offset + count]
            if numbers:
                values[key] = numbers if key == _TO_WGS84_KEY else numbers[0]
    return values


def _is_geographic(keys: _KeyValues) -> bool:
    return keys.get(MODEL_KEY) == GEOGRAPHIC_MODEL


def _epsg_code(keys: _KeyValues, key: int) -> int | None:
    """Returns a key's value if that is a code, and not the sign that further keys spell the thing out."""
    code = keys.get(key)
    if isinstance(code, int) and 0 < code < USER_DEFINED:
        return code
    return None


def _may_override_unit(epsg: int, keys: _KeyValues) -> bool:
    """True if the keys may state another unit than that of the code.

    Nearly every file repeats its code's own unit, which is no reason to load pyproj or to ask for it.
    """
    if LINEAR_UNIT_KEY not in keys or _is_geographic(keys):
        return False
    if is_known_to_be_in_metres(epsg):
        return bool(keys[LINEAR_UNIT_KEY] != METRE)
    return find_spec("pyproj") is not None


def _with_stated_unit(epsg: int, keys: _KeyValues) -> str:
    """Returns the code's CRS, as WKT if the keys give it another unit."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    with suppress(CRSError):  # a code that PROJ lacks may still be the labels' too
        crs = CRS.from_epsg(epsg)
        metres = _metres_in_unit(keys)
        if crs.is_projected and metres and not math.isclose(metres, crs.axis_info[0].unit_conversion_factor):
            return str(_crs_in_unit(crs.to_2d().to_json_dict(), metres).to_wkt())
    return f"EPSG:{epsg}"


def _metres_in_unit(keys: _KeyValues) -> float | None:
    from pyproj.database import get_units_map

    for unit in get_units_map("EPSG", "linear").values():
        if unit.code == str(keys.get(LINEAR_UNIT_KEY)):
            return unit.conv_factor
    return keys.get(_UNIT_SIZE_KEY)


def _crs_in_unit(projected: dict[str, Any], metres: float) -> Any:
    """Builds a projected CRS from its PROJJSON, with axes in a unit of so many metres."""
    from pyproj import CRS

    unit = {"type": "LinearUnit", "name": f"{metres} m", "conversion_factor": metres}
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = "metre" if metres == 1 else unit
    projected.pop("id", None)
    projected["coordinate_system"].pop("id", None)
    return CRS.from_json_dict(projected | {"name": "unknown"})


def _esri_wkt(keys: _KeyValues) -> str | None:
    for key in _CITATION_KEYS:
        _, prefix, wkt = str(keys.get(key)).partition(_ESRI_PREFIX)
        if prefix:
            return wkt
    return None


def _spelled_out_crs(keys: _KeyValues) -> Any:
    from pyproj import CRS
    from pyproj.crs import BoundCRS
    from pyproj.crs.coordinate_operation import ToWGS84Transformation

    if wkt := _esri_wkt(keys):
        return CRS.from_wkt(wkt)
    geographic = _geographic_crs(keys)
    crs = geographic if _is_geographic(keys) else _projected_crs(keys, geographic)
    if _TO_WGS84_KEY in keys and not _epsg_code(keys, GEOGRAPHIC_CRS_KEY):
        return BoundCRS(crs, "EPSG:4326", ToWGS84Transformation(geographic, *keys[_TO_WGS84_KEY]))
    return crs


def _projected_crs(keys: _KeyValues, geographic: Any) -> Any:
    from pyproj import CRS
    from pyproj.crs import CoordinateOperation, ProjectedCRS  # type: ignore[attr-defined]

    metres = _metres_in_unit(keys) or 1.0
    conversion: Any
    if code := _epsg_code(keys, _PROJECTION_KEY):
        conversion = CoordinateOperation.from_epsg(code)
    else:
        conversion = CRS(_proj_string(keys, metres)).coordinate_operation
    projected = ProjectedCRS(conversion, geodetic_crs=geographic)
    return _crs_in_unit(projected.to_json_dict(), metres)


def _geographic_crs(keys: _KeyValues) -> Any:
    from pyproj import CRS
    from pyproj.crs import Datum, Ellipsoid, GeographicCRS, PrimeMeridian  # type: ignore[attr-defined]

    if code := _epsg_code(keys, GEOGRAPHIC_CRS_KEY):
        return CRS.from_epsg(code)
    if code := _epsg_code(keys, _DATUM_KEY):
        return GeographicCRS(datum=Datum.from_epsg(code))
    if code := _epsg_code(keys, _ELLIPSOID_KEY):
        ellipsoid = Ellipsoid.from_epsg(code)
        shape = f"+a={ellipsoid.semi_major_metre} +b={ellipsoid.semi_minor_metre}"
    elif keys.get(_INVERSE_FLATTENING_KEY):
        shape = f"+a={float(keys[_SEMI_MAJOR_KEY])} +rf={float(keys[_INVERSE_FLATTENING_KEY])}"
    elif _SEMI_MAJOR_KEY in keys:
        semi_major = float(keys[_SEMI_MAJOR_KEY])
        semi_minor = float(keys.get(_SEMI_MINOR_KEY) or semi_major)
        shape = f"+a={semi_major} +b={semi_minor}"
    else:
        return CRS.from_epsg(4326)
    longitude = float(keys.get(_MERIDIAN_LONGITUDE_KEY, 0))
    if code := _epsg_code(keys, _PRIME_MERIDIAN_KEY):
        meridian = PrimeMeridian.from_epsg(code)
        longitude = math.degrees(meridian.longitude * float(meridian.unit_conversion_factor))
    return CRS(f"+proj=longlat {shape} +pm={longitude}")


def _proj_string(keys: _KeyValues, metres: float) -> str:
    """Returns the projection as a PROJ string, whose false origin is in metres whatever the file's unit."""
    method = keys[_METHOD_KEY]
    values = {}
    for name, candidates in _PARAMETER_KEYS.items():
        stated = [key for key in candidates if key in keys]
        if stated:
            values[name] = float(keys[stated[0]])
    for name in ("x_0", "y_0"):
        values[name] = values.get(name, 0) * metres
    latitude = values.get("lat_0", 0)
    if method == _LAMBERT_1SP:
        values["lat_1"] = latitude
    elif method == _POLAR_STEREOGRAPHIC and abs(latitude) != 90:  # the key then holds the standard parallel
        values["lat_ts"] = latitude
        values["lat_0"] = math.copysign(90, latitude)
    elif method in (_MERCATOR, _EQUIRECTANGULAR, _CYLINDRICAL_EQUAL_AREA) and "lat_1" in values:
        values["lat_ts"] = values.pop("lat_1")
    elif method in (_HOTINE_A, _HOTINE_B):
        values["lonc"] = values.pop("lon_0", 0)
    parameters = " ".join(f"+{name}={value}" for name, value in values.items())
    return f"+proj={_METHODS[method]} {parameters}"
