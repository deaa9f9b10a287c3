"""Adds to an image's description what the files beside it say: .aux.xml, .tab, RPCs and .prj.

GDAL reads them beside a stand-in for the image: a GeoTIFF of one pixel, with the image's own tags. So any
format may have sidecars, in any store, and GDAL opens no file that they name.
"""

import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from cropctl.errors import InputError
from cropctl.geometry.placement import AxisPlacement, Placement
from cropctl.images import gdal
from cropctl.images.bands import Band, ChannelMeta
from cropctl.images.geo import Geo
from cropctl.images.info import PictureInfo
from cropctl.images.tiff.writer import TiffTags, encode

_STAND_IN = "image.tif"
_NAMES = {  # under which GDAL looks for each kind
    ".aux.xml": "image.tif.aux.xml",
    ".tab": "image.tab",
    ".rpb": "image.rpb",
    "_rpc.txt": "image_rpc.txt",
}


def with_sidecar(info: PictureInfo, ending: str, content: bytes) -> PictureInfo:
    """Applies one file, whose name has this ending. The messages of errors follow that name."""
    try:
        text = content.decode("utf-8-sig").lstrip()  # GDAL would misread a byte order mark
        if ending == ".prj":
            return _with_crs(info, text)
        if ending == ".aux.xml":
            ElementTree.fromstring(text)  # GDAL would pass over a damaged file in silence
        described = _as_gdal_describes(info, _NAMES[ending], text)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text", "save it as UTF-8") from None
    except (ValueError, KeyError, ElementTree.ParseError) as error:
        raise InputError(f"is damaged, or of a kind that GDAL does not read ({error})", "fix it") from None
    geo = described.geo or Geo()
    has_what_it_is_for = geo.is_placed if ending == ".tab" else bool(geo.rpcs)
    if ending != ".aux.xml" and not has_what_it_is_for:
        raise InputError("holds no georeference that GDAL reads", "fix it")
    return described


def _with_crs(info: PictureInfo, wkt: str) -> PictureInfo:
    crs = gdal.crs_from_wkt(wkt) or Geo()
    geo = info.geo or Geo()
    if geo.pixel_is_point:  # the new keys count from a pixel's corner
        y = AxisPlacement(0, -0.5, 1.0, 0.0, math.inf)
        x = AxisPlacement(1, -0.5, 1.0, 0.0, math.inf)
        geo = replace(geo.placed(Placement((y, x))), rpcs=geo.rpcs)
    return info._replace(geo=replace(geo, keys=crs.keys, key_numbers=crs.key_numbers, key_text=crs.key_text))


def _as_gdal_describes(info: PictureInfo, name: str, text: str) -> PictureInfo:
    count = info.shape[2]
    tags = TiffTags(None, info.geo, info.nodata, ChannelMeta(info.channels.alpha, bands=info.channels.bands))
    stand_in = encode(np.zeros((1, 1, count), info.dtype), tags, valid=None)
    # An .aux.xml may name a dataset as the overviews, which GDAL would open.
    text = re.sub("(?i)overview_file", "unused", text)
    with gdal.in_memory({_STAND_IN: stand_in, name: text.encode()}, "GTiff") as dataset:
        geo = gdal.georeference_of(dataset)
        nodata = gdal.nodata_of(dataset, info.dtype)
        stated_bands = gdal.bands_of(dataset)
    bands = []
    for stated, band in zip(stated_bands, info.channels.bands or (Band(),) * count, strict=True):
        bands.append(stated._replace(color=band.color))
    channels = info.channels._replace(bands=tuple(bands) if set(bands) != {Band()} else ())
    return info._replace(geo=geo, nodata=nodata, channels=channels)
