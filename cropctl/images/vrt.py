"""Vets a VRT before GDAL sees it, and lists the files that it names. It needs no extra.

A VRT can name URLs, read any file as raw pixels, and run Python. Only the plain kind gets past this module:
bands that are laid together from raster files on this machine, as gdalbuildvrt and gdal_translate write it.
"""

import copy
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.storage.locations import absolute_path, real_path

_REMEDY = "if you trust it, make a GeoTIFF with `gdal_translate FILE OUT.tif`"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())  # GDAL ignores the case of names


_ELEMENTS = _words(
    "VRTDataset SRS GeoTransform GCPList GCP Metadata MDI MaskBand VRTRasterBand Description UnitType "
    "Offset Scale NoDataValue HideNoDataValue ColorInterp ColorTable Entry SimpleSource ComplexSource "
    "AveragedSource NoDataFromMaskSource KernelFilteredSource Kernel Size Coefs SourceFilename SourceBand "
    "SourceProperties SrcRect DstRect NODATA UseMaskBand ScaleOffset ScaleRatio ColorTableComponent "
    "Exponent SrcMin SrcMax DstMin DstMax LUT MaskValueThreshold RemappedValue"
)
# GDAL takes an attribute for an element of the same name, so these are listed too.
_ATTRIBUTES = _words(
    "rasterXSize rasterYSize dataAxisToSRSAxisMapping coordinateEpoch Projection Id Info Pixel Line X Y Z "
    "GCPZ domain key dataType band blockXSize blockYSize c1 c2 c3 c4 resampling name normalized clip "
    "relativeToVRT shared xOff yOff xSize ySize"
)
_NOT_NEEDED = _words("Overview OverviewList Histograms CategoryNames GDALRasterAttributeTable")
_NEEDED_DOMAINS = ("", "RPC")  # of metadata. Others can name files
_SUBCLASSES = {
    "vrtwarpeddataset": "is a warped VRT",
    "vrtderivedrasterband": "computes a band with a pixel function",
    "vrtrawrasterband": "has a raw band",
}
# A URL or a connection string, a virtual file system, a server's share, XML, or options after a path
_NO_PLAIN_PATH = re.compile(r"^\w[\w+.-]+:|^[/\\]vsi|^[/\\]{2}|[<?]", re.IGNORECASE)


class VrtSource(NamedTuple):
    """A file that a VRT takes pixels from."""

    name: str  # as the VRT has it
    path: str  # absolute
    size: Size | None  # that the file had when the VRT was built
    place: tuple[float, float, float, float] | None  # its left, top, right and bottom in the VRT


class Vrt:
    """A VRT that is safe to give to GDAL, once its `sources` are known to be plain rasters.

    Raises an `InputError` for any other, whose message follows the file's name.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._root = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise InputError(f"is a corrupt VRT ({error})", "build it again, or save it as UTF-8") from None
        if self._root.tag != "VRTDataset":
            raise InputError(
                f"is no VRT of rasters, but XML that starts with <{self._root.tag}>", "remove it"
            )
        self.sources: list[VrtSource] = []
        self._located = cache(self._locate)  # each band names the same files
        waiting = [self._root]
        while waiting:
            element = waiting.pop()
            _check_names(element)
            element[:] = [child for child in element if _is_needed(child)]
            waiting += reversed(element)
            if element.tag.lower().endswith("source"):
                self._add_source(element)

    def _add_source(self, element: Element) -> None:
        children = {child.tag.lower(): child for child in element}
        file_name = children.get("sourcefilename")
        if file_name is None or len(children) != len(element):
            raise InputError("is a corrupt VRT (a source does not name one file)", "build it again")
        name = (file_name.text or "").strip()
        is_beside = _attributes(file_name).get("relativetovrt", "0") != "0"
        path = self._located(name) if is_beside else absolute_path(name)
        if _NO_PLAIN_PATH.search(name) or path.startswith("/vsi") or re.search("[<?]", path):
            raise InputError(f"names `{name[:100]}`, which is no plain path on this machine", _REMEDY)
        if name.lower().endswith(".vrt"):
            raise InputError(f"names another VRT, {name}", _REMEDY)
        size = _recorded_size(children.get("sourceproperties"))
        self.sources.append(VrtSource(name, path, size, _place(children.get("dstrect"))))
        file_name.text = path
        file_name.attrib = {}

    def _locate(self, name: str) -> str:
        """GDAL looks beside the file that a link leads to. Tools such as git-annex make every file a link."""
        beside_target = absolute_path(name, os.path.dirname(real_path(self._path)))
        beside_link = absolute_path(name, os.path.dirname(self._path))
        if not os.path.exists(beside_target) or real_path(beside_link) == real_path(beside_target):
            return beside_link
        return beside_target

    def to_xml(self, names: Mapping[str, str]) -> str:
        """Returns the checked VRT, in which each source has the name that is given for its path."""
        root = copy.deepcopy(self._root)
        for element in root.iter():
            if element.tag.lower() == "sourcefilename":
                element.text = names[element.text or ""]
        return ElementTree.tostring(root, encoding="unicode")


def _attributes(element: Element) -> dict[str, str]:
    return {name.lower(): value for name, value in element.attrib.items()}


def _is_needed(element: Element) -> bool:
    tag = element.tag.lower()
    if tag == "metadata":
        return all(name == "domain" and value in _NEEDED_DOMAINS for name, value in element.items())
    return tag not in _NOT_NEEDED


def _check_names(element: Element) -> None:
    if element.tag.lower() not in _ELEMENTS:
        raise InputError(f"has <{element.tag}>, which cropctl does not allow in a VRT", _REMEDY)
    for name, value in element.items():
        if name.lower() in _ATTRIBUTES or (name, value) == ("subClass", "VRTSourcedRasterBand"):
            continue
        cause = _SUBCLASSES.get(value.lower(), f'has {name}="{value[:100]}"')
        raise InputError(f"{cause}, which cropctl does not allow", _REMEDY)


def _place(rectangle: Element | None) -> tuple[float, float, float, float] | None:
    attributes = {} if rectangle is None else _attributes(rectangle)
    try:
        left, top, width, height = (float(attributes[name]) for name in ("xoff", "yoff", "xsize", "ysize"))
    except (KeyError, ValueError):
        return None
    return left, top, left + width, top + height


def _recorded_size(properties: Element | None) -> Size | None:
    if properties is None:
        return None
    attributes = _attributes(properties)
    try:
        return int(attributes["rasterysize"]), int(attributes["rasterxsize"])
    except (KeyError, ValueError):
        return None
