"""What a TIFF from a microscope or a slide scanner records, in the manner of OME, ImageJ or Aperio."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tifffile import RESUNIT, TiffPage

from cropctl.core.types import Array, PixelSize
from cropctl.core.values import metres_in
from cropctl.errors import InputError
from cropctl.images.names import slide_needs_path
from cropctl.images.stacks import Stack

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Slides

_XMP_TAG = 700
_NDPI_TAG = 65420


def leave_slide_to_openslide(page: TiffPage) -> None:
    """Raises `NeedsPath` for the slides that are TIFF on the outside only, and would come out wrong."""
    if _NDPI_TAG in page.tags:  # its offsets wrap at 4 GiB
        raise slide_needs_path("Hamamatsu NDPI")
    if _XMP_TAG in page.tags and page.is_bif:  # its tiles overlap
        raise slide_needs_path("Ventana BIF")
    if page.software.startswith("MedScan"):  # likewise
        raise slide_needs_path("Trestle")
    if page.is_scn:  # its first image is the whole glass, and the scans lie on that
        raise slide_needs_path("Leica SCN")
    if page.is_philips:  # it leaves out white tiles, and pads its levels
        raise slide_needs_path("Philips")


def missing_tiles(page: TiffPage) -> Array | None:
    """Returns True, by row and column, for each tile that an Aperio scanner has left without bytes.

    The result is None if the page has no such tile. OpenSlide treats these tiles in the same way.
    """
    if not (page.is_svs and page.is_tiled and 0 in page.databytecounts):
        return None
    rows = -(-page.imagelength // page.tilelength)
    columns = -(-page.imagewidth // page.tilewidth)
    if len(page.databytecounts) != rows * columns:  # the page is damaged, which reading it will say
        return None
    return np.asarray(np.reshape(page.databytecounts, (rows, columns)) == 0)


def level_lacks_tiles(image: TiffPage, level: TiffPage) -> bool:
    """True if a reduced level has a tile of no bytes where the full size has pixels."""
    missing_in_level = missing_tiles(level)
    if missing_in_level is None:
        return False
    missing_in_image = missing_tiles(image)
    if missing_in_image is None:
        return True
    # How many tiles of the full size one of the level's spans
    down = level.tilelength * image.imagelength / level.imagelength / image.tilelength
    across = level.tilewidth * image.imagewidth / level.imagewidth / image.tilewidth
    for row, column in np.argwhere(missing_in_level):
        rows = slice(round(row * down), round((row + 1) * down))
        columns = slice(round(column * across), round((column + 1) * across))
        if not missing_in_image[rows, columns].all():
            return True
    return False


# The size of a pixel

_APERIO_MICRONS = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)")
_X_RESOLUTION_TAG = 282
_Y_RESOLUTION_TAG = 283
_METRES_IN = {
    RESUNIT.INCH: 0.0254,
    RESUNIT.CENTIMETER: 0.01,
    RESUNIT.MILLIMETER: 1e-3,
    RESUNIT.MICROMETER: 1e-6,
}
# A resolution within these is a printer's, and says nothing of the subject.
_LEAST_PRINT_DPI = 50
_MOST_PRINT_DPI = 1270


def pixel_size_of(page: TiffPage) -> PixelSize | None:
    """Returns the size that the file records, if that is usable. `page` is the one that describes it."""
    try:
        if page.is_svs and (match := _APERIO_MICRONS.search(page.description)):
            side = float(match[1].replace(",", ".")) * 1e-6
            return _valid_pixel_size(side, side)
        if page.is_ome:
            pixels = _ome_pixels(page)
            return None if pixels is None else _ome_pixel_size(pixels)
        return _pixel_size_by_resolution(page)
    except (ValueError, TypeError, ArithmeticError):
        return None


def _pixel_size_by_resolution(page: TiffPage) -> PixelSize | None:
    height = _units_per_pixel(page, _Y_RESOLUTION_TAG)
    width = _units_per_pixel(page, _X_RESOLUTION_TAG)
    if page.is_imagej:
        metadata = page.parent.imagej_metadata or {}
        unit = metres_in(str(metadata.get("unit", "")))
        if unit:
            return _valid_pixel_size(height * unit, width * unit)
    unit = _METRES_IN.get(RESUNIT(page.resolutionunit))
    if not unit or width == 1:
        return None
    dpi = _METRES_IN[RESUNIT.INCH] / (width * unit)
    if _LEAST_PRINT_DPI <= dpi <= _MOST_PRINT_DPI:
        return None
    return _valid_pixel_size(height * unit, width * unit)


def _units_per_pixel(page: TiffPage, resolution_tag: int) -> float:
    pixels, units = page.tags.valueof(resolution_tag, (0, 1))
    return float(units / pixels)


def _ome_pixel_size(pixels: "Element") -> PixelSize | None:
    return _valid_pixel_size(_ome_length(pixels, "Y"), _ome_length(pixels, "X"))


def _valid_pixel_size(height: float | None, width: float | None) -> PixelSize | None:
    if height is None or width is None:
        return None
    if 0 < height < math.inf and 0 < width < math.inf:
        return height, width
    return None


# A stack's steps in depth and time, and the names of its channels

_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "\\u00b5s", "usec"), 1e-6),
    "ns": 1e-9,
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_OME_PLANE_ELEMENT = re.compile(r"<(\w+:)?(TiffData|Plane)\b")


def with_metadata(stack: Stack, page: TiffPage) -> Stack:
    """Adds what the file records of its first stack. `page` is the one that describes the file."""
    pixels = _ome_pixels(page)
    if pixels is not None:
        return _with_ome_metadata(stack, pixels)
    if page.is_imagej:
        return _with_imagej_metadata(stack, page.parent.imagej_metadata or {})
    return stack


def ome_channel_names(page: TiffPage) -> tuple[str, ...]:
    pixels = _ome_pixels(page)
    return () if pixels is None else _channel_names(pixels)


def _ome_pixels(page: TiffPage) -> "Element | None":
    """Returns the element that describes an OME file's first image, without those for its planes."""
    if not page.is_ome:
        return None
    from xml.etree import ElementTree

    # Only the start is parsed, since a large stack has megabytes of elements for its planes.
    text = page.description
    first_plane = _OME_PLANE_ELEMENT.search(text)
    if first_plane:
        text = text[: first_plane.start()]
    parser: ElementTree.XMLPullParser[Element] = ElementTree.XMLPullParser(["start"])
    try:
        parser.feed(text)
        for event in parser.read_events():
            element = event[-1]
            if isinstance(element, ElementTree.Element) and element.tag.endswith("}Pixels"):
                return element
    except ElementTree.ParseError:
        pass
    return None


def _with_ome_metadata(stack: Stack, pixels: "Element") -> Stack:
    seconds = _SECONDS_IN.get(pixels.get("TimeIncrementUnit", "s"))
    return stack._replace(
        kind="ome",
        spacing=_ome_length(pixels, "Z"),
        interval=_measure(pixels.get("TimeIncrement"), seconds),
        channel_names=_channel_names(pixels),
    )


def _channel_names(pixels: "Element") -> tuple[str, ...]:
    return tuple(channel.get("Name", "") for channel in pixels.iterfind("{*}Channel"))


def _ome_length(pixels: "Element", axis: str) -> float | None:
    """Returns the size of a pixel along X, Y or Z, in metres."""
    unit = metres_in(pixels.get(f"PhysicalSize{axis}Unit", "um"))
    return _measure(pixels.get(f"PhysicalSize{axis}"), unit)


def _with_imagej_metadata(stack: Stack, metadata: Mapping[str, Any]) -> Stack:
    # ImageJ writes `zunit` only where it differs from `unit`, and `tunit` only where it is not seconds.
    metres = metres_in(str(metadata.get("zunit", metadata.get("unit", ""))))
    seconds = _SECONDS_IN.get(str(metadata.get("tunit", "s")).lower())
    names: tuple[str, ...] = ()
    labels = metadata.get("Labels")  # one for each plane, so they name channels only where those are all
    if stack.axes == "C" and isinstance(labels, list) and len(labels) == stack.planes:
        names = tuple(str(label).partition("\n")[0] for label in labels)
    return stack._replace(
        kind="imagej",
        spacing=_measure(metadata.get("spacing"), metres),
        interval=_measure(metadata.get("finterval"), seconds),
        channel_names=names,
    )


def _measure(number: Any, unit: float | None) -> float | None:
    """Multiplies a recorded number by its unit. Returns None if either is unusable, or the result is 0."""
    if unit is None:
        return None
    try:
        measure = float(number) * unit
    except (TypeError, ValueError):
        return None
    if measure == 0 or not math.isfinite(measure):
        return None
    return measure


# The separate images of an OME file, such as the positions of a stage. Their planes may span files.

_MOST_PLANES = 10_000_000  # a damaged description may claim any number


class ListedPlane(NamedTuple):
    file: str  # the name of a file in the same folder; empty for the file that lists the plane
    page: int


class ListedSeries(NamedTuple):
    """One of a file's separate images."""

    stack: Stack
    planes: Sequence[ListedPlane]  # in the order of the stack's axes
    pixel_size: PixelSize | None = None


def ome_series(description: str, page_count: int) -> list[ListedSeries]:
    """Lists the images that an OME description places in TIFF pages. `page_count` is that of its own file."""
    from xml.etree import ElementTree

    root = ElementTree.fromstring(description)
    # A file knows itself by its UUID, so it may have been renamed.
    uuids = {element.text for element in root.iterfind(".//{*}TiffData/{*}UUID")}
    this_uuid = uuids.pop() if len(uuids) == 1 else root.get("UUID")
    listed = []
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if pixels.find("{*}TiffData") is None:
            continue
        stack = _ome_axes(pixels)
        planes = _ome_planes(pixels, stack, this_uuid, page_count)
        listed.append(ListedSeries(_with_ome_metadata(stack, pixels), planes, _ome_pixel_size(pixels)))
    return listed


def _ome_axes(pixels: "Element") -> Stack:
    channel = pixels.find("{*}Channel")
    samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    lengths = {}
    for axis in reversed(pixels.attrib["DimensionOrder"][2:]):  # OME names the fastest axis first
        length = int(pixels.attrib[f"Size{axis}"])
        if axis == "C":
            length //= samples
        if length > 1:
            lengths[axis] = length
    stack = Stack("".join(lengths), tuple(lengths.values()), samples)
    if stack.planes > _MOST_PLANES:
        raise ValueError(f"it declares {stack.planes:,} planes")
    return stack


def _ome_planes(pixels: "Element", stack: Stack, this_uuid: str | None, page_count: int) -> list[ListedPlane]:
    planes: dict[int, ListedPlane] = {}
    for run in pixels.iterfind("{*}TiffData"):
        first_plane = 0
        for axis, length in zip(stack.axes, stack.shape, strict=True):
            first_plane = first_plane * length + int(run.get(f"First{axis}", 0))
        file = ""
        uuid = run.find("{*}UUID")
        if uuid is not None and uuid.text != this_uuid:
            file = uuid.get("FileName", "")
        # By OME's schema, a run is one plane if it names its page, and else all the pages of its file.
        default_count = 1 if "IFD" in run.attrib else page_count
        count = int(run.get("PlaneCount", default_count))
        for step in range(min(count, stack.planes - first_plane)):
            planes[first_plane + step] = ListedPlane(file, int(run.get("IFD", 0)) + step)
    if len(planes) < stack.planes:
        raise InputError(
            f"declares {stack.planes:,} planes but holds {len(planes):,}",
            "write it again, or read only its first with --pages first",
        )
    return [planes[number] for number in range(stack.planes)]
