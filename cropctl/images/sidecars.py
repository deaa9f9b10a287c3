"""The files beside an image that say where it lies on the ground."""

import math
import re
from dataclasses import replace

from cropctl.core.warnings import WarningKind
from cropctl.errors import InputError
from cropctl.images.geo import Geo

UNREAD_SIDECAR = WarningKind(
    "unread_sidecar",
    "a CRS, transform, NoData value, band scale or mask in a file beside an image is not read; "
    "move it into a GeoTIFF, as `gdal_translate IMAGE OUT.tif` does, with `-a_srs FILE.prj` for a .prj",
)

# An .aux.xml with none of these holds only statistics, which GIS programs leave beside whatever they open.
_MATTERS_IN_AUX_XML = re.compile(
    rb'<(?:SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset|GeodataXform)\b|"RPC"'
)


def world_file_names(image: str) -> list[str]:
    """Returns the names that an image's world file may have, in lower case and in GDAL's order."""
    stem, _, extension = image.lower().rpartition(".")
    return [f"{stem}.{extension[:1]}{extension[-1:]}w", f"{stem}.{extension}w", f"{stem}.wld"]


def with_world_file(own: Geo | None, content: bytes) -> Geo:
    """Returns the georeference that a world file gives, with the CRS of the image's `own`, if any."""
    try:
        # Some writers follow their locale, and have a decimal comma.
        numbers = [float(word) for word in content.decode("utf-8-sig").replace(",", ".").split()[:6]]
        across, y_across, x_down, down, x, y = numbers
        if not all(map(math.isfinite, numbers)) or across * down == x_down * y_across:
            raise ValueError
    except ValueError:
        raise InputError("is not a world file of six numbers; correct it or remove it") from None
    geo = own or Geo()
    if not geo.pixel_is_point:  # a world file gives the centre of the first pixel, not its corner
        x, y = x - (across + x_down) / 2, y - (y_across + down) / 2
    matrix = (across, x_down, 0.0, x, y_across, down, 0.0, y, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
    return replace(geo, matrix=matrix)
