"""Lists the separate images of a TIFF: OME's positions, which may span files, or pages of several sizes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tifffile import FILETYPE, TiffPage

from cropctl.core.types import PixelSize
from cropctl.errors import InputError
from cropctl.images.source import ByteSource, DecodingErrors
from cropctl.images.stack_metadata import ome_length, with_ome_metadata
from cropctl.images.stacks import Stack
from cropctl.images.tiff_pages import every_page, is_preview

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_MOST_PLANES = 10_000_000  # a damaged description may claim any number


class ListedPlane(NamedTuple):
    file: str  # the name of a file in the same folder; empty for the file that lists it
    page: int


class ListedSeries(NamedTuple):
    """One of a file's separate images."""

    stack: Stack
    planes: Sequence[ListedPlane]  # in the order of the stack's axes
    pixel_size: PixelSize | None = None


def page_offsets(file: BinaryIO) -> list[int]:
    source = ByteSource(file)
    with DecodingErrors("TIFF", source):
        return [page.offset for page in every_page(source)]


def list_series(file: BinaryIO) -> list[ListedSeries]:
    """Leaves out masks, thumbnails and a slide's label."""
    source = ByteSource(file)
    with DecodingErrors("TIFF", source):
        pages = every_page(source)
        listed = []
        if pages[0].is_ome:
            listed = _ome_series(pages[0].description, len(pages))
        if not listed:
            listed = [ListedSeries(Stack("", ()), [ListedPlane("", n)]) for n in range(len(pages))]
        return [series for series in listed if _is_an_image(series.planes[0], pages)]


def _is_an_image(plane: ListedPlane, pages: Sequence[TiffPage]) -> bool:
    if plane.file or plane.page >= len(pages):
        return True
    page = pages[plane.page]
    return not (page.subfiletype & FILETYPE.MASK or is_preview(page, pages[0]))


def _ome_series(description: str, page_count: int) -> list[ListedSeries]:
    from xml.etree import ElementTree

    root = ElementTree.fromstring(description)
    names = {element.text: element.get("FileName", "") for element in root.iterfind(".//{*}TiffData/{*}UUID")}
    # A file knows itself by its UUID, so it may have been renamed.
    this_file = root.get("UUID") if len(names) > 1 else next(iter(names), None)
    listed = []
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        if pixels.find("{*}TiffData") is None:
            continue
        stack = _axes_of(pixels)
        y, x = ome_length(pixels, "Y"), ome_length(pixels, "X")
        planes = _planes_of(pixels, stack, this_file, page_count)
        listed.append(ListedSeries(with_ome_metadata(stack, pixels), planes, (y, x) if y and x else None))
    return listed


def _axes_of(pixels: "Element") -> Stack:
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


def _planes_of(pixels: "Element", stack: Stack, this_file: str | None, page_count: int) -> list[ListedPlane]:
    planes: dict[int, ListedPlane] = {}
    for run in pixels.iterfind("{*}TiffData"):
        first = 0
        for axis, length in zip(stack.axes, stack.shape, strict=True):
            first = first * length + int(run.get(f"First{axis}", 0))
        file, uuid = "", run.find("{*}UUID")
        if uuid is not None and uuid.text != this_file:
            file = uuid.get("FileName", "")
        # By OME's schema, a run is one plane if it names its page, and else all the pages of its file.
        count = int(run.get("PlaneCount", 1 if "IFD" in run.attrib else page_count))
        for step in range(min(count, stack.planes - first)):
            planes[first + step] = ListedPlane(file, int(run.get("IFD", 0)) + step)
    if len(planes) < stack.planes:
        raise InputError(
            f"declares {stack.planes:,} planes but holds {len(planes):,}",
            "write it again, or read only its first with --pages first",
        )
    return [planes[number] for number in range(stack.planes)]
