"""What a TIFF from a microscope records: the size of its pixels, its channels' names and its maker's kind."""

import math
import re
from contextlib import suppress
from typing import TYPE_CHECKING

from tifffile import RESUNIT, TiffPage

from cropctl.core.types import PixelSize
from cropctl.core.values import metres_in
from cropctl.errors import InputError
from cropctl.images.names import slide_refusal

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)")
_RESOLUTIONS = (283, 282)  # the tags for y and x
_METRES_IN = {
    RESUNIT.INCH: 0.0254,
    RESUNIT.CENTIMETER: 0.01,
    RESUNIT.MILLIMETER: 1e-3,
    RESUNIT.MICROMETER: 1e-6,
}
_PRINT_DPI = (50, 1270)  # a resolution within these is a printer's, and says nothing of the subject
_NDPI_TAG = 65420


def refuse_unreadable_slide(page: TiffPage) -> None:
    """These are TIFF on the outside only, so their pixels would come out wrong."""
    kinds = {
        "Hamamatsu NDPI": _NDPI_TAG in page.tags,  # its offsets wrap at 4 GiB
        "Ventana BIF": 700 in page.tags and page.is_bif,  # its tiles overlap
        "Trestle": page.software.startswith("MedScan"),  # likewise
        "Leica SCN": page.is_scn,  # its first image is the whole glass, and the scans lie on that
        "Philips": page.is_philips,  # it leaves out white tiles, and pads its levels
    }
    if kind := next(filter(kinds.get, kinds), None):
        raise InputError(slide_refusal(kind))


def pixel_size_of(page: TiffPage) -> PixelSize | None:
    """Takes the page that describes the file."""
    with suppress(ValueError, TypeError, ArithmeticError):
        y, x = _recorded_size(page)
        if y and x and all(0 < size < math.inf for size in (y, x)):
            return y, x
    return None


def _recorded_size(page: TiffPage) -> tuple[float | None, ...]:
    if page.is_svs and (match := _APERIO_MPP.search(page.description)):
        return (float(match[1].replace(",", ".")) * 1e-6,) * 2
    if page.is_ome:
        return _ome_length(page, "Y"), _ome_length(page, "X")
    y, x = (bottom / top for top, bottom in (page.tags.valueof(tag, (0, 1)) for tag in _RESOLUTIONS))
    if unit := _imagej_unit(page):
        return y * unit, x * unit
    unit = _METRES_IN.get(RESUNIT(page.resolutionunit), 0.0)
    is_for_print = not unit or x == 1 or _PRINT_DPI[0] <= 0.0254 / (x * unit) <= _PRINT_DPI[1]
    return (None, None) if is_for_print else (y * unit, x * unit)


def ome_channel_names(page: TiffPage) -> list[str]:
    pixels = ome_pixels(page)
    return [] if pixels is None else [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]


def _imagej_unit(page: TiffPage) -> float | None:
    return metres_in(str((page.parent.imagej_metadata or {}).get("unit", ""))) if page.is_imagej else None


def _ome_length(page: TiffPage, axis: str) -> float | None:
    if (pixels := ome_pixels(page)) is None or not (size := pixels.get(f"PhysicalSize{axis}")):
        return None
    return float(size) * (metres_in(pixels.get(f"PhysicalSize{axis}Unit", "um")) or 0)


def ome_pixels(page: TiffPage) -> "Element | None":
    from xml.etree import ElementTree

    if not page.is_ome:
        return None
    # Only the start is parsed, since a large stack has megabytes of elements for its planes.
    text = page.description
    if (cut := re.search(r"<(\w+:)?(TiffData|Plane)\b", text)) is not None:
        text = text[: cut.start()]
    parser: ElementTree.XMLPullParser[Element] = ElementTree.XMLPullParser(["start"])
    with suppress(ElementTree.ParseError):
        parser.feed(text)
        elements = (event[-1] for event in parser.read_events())
        return next(
            (e for e in elements if isinstance(e, ElementTree.Element) and e.tag.endswith("}Pixels")), None
        )
    return None
