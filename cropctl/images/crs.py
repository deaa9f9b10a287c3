"""Turns a GeoTIFF's keys into a CRS that PROJ reads, also where no EPSG code names it."""

import math
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from cropctl.core.extras import require
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import KEY_NUMBERS, KEY_TEXT, Geo

# GeoKeys, as the GeoTIFF standard numbers them
_MODEL, _CITATIONS = 1024, (3073, 2049, 1026)
_GEOGRAPHIC_CRS, _DATUM, _PRIME_MERIDIAN, _ELLIPSOID = 2048, 2050, 2051, 2056
_SEMI_MAJOR, _SEMI_MINOR, _INVERSE_FLATTENING, _MERIDIAN_LONGITUDE, _TO_WGS84 = 2057, 2058, 2059, 2061, 2062
_PROJECTION, _METHOD, _UNIT, _UNIT_SIZE = 3074, 3075, 3076, 3077
_GEOGRAPHIC_MODEL, _USER_DEFINED, _METRE = 2, 32767, 9001
_MERCATOR, _LAMBERT_1SP, _POLAR_STEREOGRAPHIC, _EQUIRECTANGULAR, _CYLINDRICAL_EQUAL_AREA = 7, 9, 15, 17, 28
_HOTINE_A, _HOTINE_B = 3, 9815

# Writers differ on which of several keys they use for a parameter.
_PARAMETERS = {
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
_METHODS = {
    1: "tmerc", _HOTINE_A: "omerc +no_uoff", _MERCATOR: "merc", 8: "lcc", _LAMBERT_1SP: "lcc", 10: "laea",
    11: "aea", 12: "aeqd", 13: "eqdc", 14: "stere", _POLAR_STEREOGRAPHIC: "stere", 16: "sterea",
    _EQUIRECTANGULAR: "eqc", 18: "cass", 19: "gnom", 20: "mill +R_A", 21: "ortho", 22: "poly", 23: "robin",
    24: "sinu", 25: "vandg +R_A", 26: "nzmg", _CYLINDRICAL_EQUAL_AREA: "cea", _HOTINE_B: "omerc",
}  # fmt: skip
_ESRI_PREFIX = "ESRI PE String = "  # of a citation that holds the whole CRS as WKT

Keys = dict[int, Any]


def crs_of(geo: Geo) -> str:
    """Returns `EPSG:CODE` if a code says it all, or else WKT. It is empty if no CRS of the Earth is named.

    Raises an `InputError` for a CRS that cannot be built. Only WKT needs the `geo` extra.
    """
    return _crs_of(Geo((), (), geo.keys, geo.key_numbers, geo.key_text))


@lru_cache(64)
def _crs_of(geo: Geo) -> str:
    keys = _values_of(geo)
    if geo.epsg and not _may_override_unit(geo.epsg, keys):
        return f"EPSG:{geo.epsg}"
    is_spelled_out = keys.get(_MODEL) == _GEOGRAPHIC_MODEL or _METHOD in keys or _code(keys, _PROJECTION)
    if not (geo.epsg or is_spelled_out or _esri_wkt(keys)):
        return ""
    try:
        require("geo", "reading an image's CRS that no EPSG code describes")
    except PipelineError as error:
        raise InputError.from_error(error) from None
    from pyproj.exceptions import CRSError

    try:
        if geo.epsg:
            return _with_stated_unit(geo.epsg, keys)
        return str(_spelled_out(keys).to_wkt())
    except (CRSError, KeyError, TypeError, ValueError):
        raise InputError(
            "the image's CRS has no EPSG code, and its keys do not describe one that cropctl knows",
            "warp the image, as `gdalwarp -t_srs EPSG:CODE` does",
        ) from None


def _values_of(geo: Geo) -> Keys:
    """A key is four numbers: its id, the tag with its value, a count, and the value or its offset."""
    values: Keys = {}
    for start in range(4, len(geo.keys) - 3, 4):
        key, tag, count, offset = geo.keys[start : start + 4]
        if tag == 0:
            values[key] = offset
        elif tag == KEY_TEXT:
            values[key] = geo.key_text[offset : offset + count].rstrip("|")
        elif tag == KEY_NUMBERS and (numbers := geo.key_numbers[offset : offset + count]):
            values[key] = numbers if key == _TO_WGS84 else numbers[0]
    return values


def _code(keys: Keys, key: int) -> int | None:
    code = keys.get(key)
    if isinstance(code, int) and 0 < code < _USER_DEFINED:
        return code
    return None


def _may_override_unit(epsg: int, keys: Keys) -> bool:
    """Nearly every file repeats its code's own unit, which is no reason to load pyproj or to ask for it."""
    if _UNIT not in keys or keys.get(_MODEL) == _GEOGRAPHIC_MODEL:
        return False
    if epsg == 3857 or (epsg // 100 in (326, 327) and epsg % 100 <= 60):  # Web Mercator and UTM
        return bool(keys[_UNIT] != _METRE)
    return find_spec("pyproj") is not None


def _with_stated_unit(epsg: int, keys: Keys) -> str:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    with suppress(CRSError):  # a code that PROJ lacks may still be the labels' too
        crs, metres = CRS.from_epsg(epsg), _metres_in_unit(keys)
        if crs.is_projected and metres and not math.isclose(metres, crs.axis_info[0].unit_conversion_factor):
            return str(_in_unit(crs.to_2d().to_json_dict(), metres).to_wkt())
    return f"EPSG:{epsg}"


def _metres_in_unit(keys: Keys) -> float | None:
    from pyproj.database import get_units_map

    for unit in get_units_map("EPSG", "linear").values():
        if unit.code == str(keys.get(_UNIT)):
            return unit.conv_factor
    return keys.get(_UNIT_SIZE)


def _in_unit(projected: dict[str, Any], metres: float) -> Any:
    """Builds a projected CRS from its PROJJSON, with axes in a unit of so many metres."""
    from pyproj import CRS

    unit = {"type": "LinearUnit", "name": f"{metres} m", "conversion_factor": metres}
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = "metre" if metres == 1 else unit
    for identified in projected, projected["coordinate_system"]:
        identified.pop("id", None)
    return CRS.from_json_dict(projected | {"name": "unknown"})


def _esri_wkt(keys: Keys) -> str | None:
    for key in _CITATIONS:
        if _ESRI_PREFIX in str(keys.get(key)):
            return str(keys[key]).partition(_ESRI_PREFIX)[2]
    return None


def _spelled_out(keys: Keys) -> Any:
    from pyproj import CRS
    from pyproj.crs import BoundCRS, CoordinateOperation, ProjectedCRS  # type: ignore[attr-defined]
    from pyproj.crs.coordinate_operation import ToWGS84Transformation

    if wkt := _esri_wkt(keys):
        return CRS.from_wkt(wkt)
    crs = geographic = _geographic(keys)
    if keys.get(_MODEL) != _GEOGRAPHIC_MODEL:
        metres = _metres_in_unit(keys) or 1.0
        conversion: Any
        if code := _code(keys, _PROJECTION):
            conversion = CoordinateOperation.from_epsg(code)
        else:
            conversion = CRS(_projection(keys, metres)).coordinate_operation
        crs = _in_unit(ProjectedCRS(conversion, geodetic_crs=geographic).to_json_dict(), metres)
    if _TO_WGS84 in keys and not _code(keys, _GEOGRAPHIC_CRS):
        return BoundCRS(crs, "EPSG:4326", ToWGS84Transformation(geographic, *keys[_TO_WGS84]))
    return crs


def _geographic(keys: Keys) -> Any:
    from pyproj import CRS
    from pyproj.crs import Datum, Ellipsoid, GeographicCRS, PrimeMeridian  # type: ignore[attr-defined]

    if code := _code(keys, _GEOGRAPHIC_CRS):
        return CRS.from_epsg(code)
    if code := _code(keys, _DATUM):
        return GeographicCRS(datum=Datum.from_epsg(code))
    if code := _code(keys, _ELLIPSOID):
        ellipsoid = Ellipsoid.from_epsg(code)
        shape = f"+a={ellipsoid.semi_major_metre} +b={ellipsoid.semi_minor_metre}"
    elif keys.get(_INVERSE_FLATTENING):
        shape = f"+a={float(keys[_SEMI_MAJOR])} +rf={float(keys[_INVERSE_FLATTENING])}"
    elif _SEMI_MAJOR in keys:
        shape = f"+a={float(keys[_SEMI_MAJOR])} +b={float(keys.get(_SEMI_MINOR) or keys[_SEMI_MAJOR])}"
    else:
        return CRS.from_epsg(4326)
    longitude = float(keys.get(_MERIDIAN_LONGITUDE, 0))
    if code := _code(keys, _PRIME_MERIDIAN):
        meridian = PrimeMeridian.from_epsg(code)
        longitude = math.degrees(meridian.longitude * float(meridian.unit_conversion_factor))
    return CRS(f"+proj=longlat {shape} +pm={longitude}")


def _projection(keys: Keys, metres: float) -> str:
    """The projection as a PROJ string, whose false origin is in metres whatever the file's unit."""
    method = keys[_METHOD]
    values = {}
    for name, candidates in _PARAMETERS.items():
        stated = [key for key in candidates if key in keys]
        if stated:
            values[name] = float(keys[stated[0]])
    for name in "x_0", "y_0":
        values[name] = values.get(name, 0) * metres
    latitude = values.get("lat_0", 0)
    if method == _LAMBERT_1SP:
        values["lat_1"] = latitude
    elif method == _POLAR_STEREOGRAPHIC and abs(latitude) != 90:  # the key then holds the standard parallel
        values |= {"lat_ts": latitude, "lat_0": math.copysign(90, latitude)}
    elif method in (_MERCATOR, _EQUIRECTANGULAR, _CYLINDRICAL_EQUAL_AREA) and "lat_1" in values:
        values["lat_ts"] = values.pop("lat_1")
    elif method in (_HOTINE_A, _HOTINE_B):
        values["lonc"] = values.pop("lon_0", 0)
    return " ".join([f"+proj={_METHODS[method]}", *(f"+{name}={value}" for name, value in values.items())])
