"""Decides what the pages of a TIFF are: the image, its channels, its mask, its levels, or other images."""

import copy
import math
import re
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
from tifffile import FILETYPE, TiffFile, TiffFileError, TiffPage, TiffPages, TiffPageSeries

from cropctl.core.types import Level, Planes, Size
from cropctl.images import geo
from cropctl.images.bands import GDAL_METADATA
from cropctl.images.blocks import whole_reduction
from cropctl.images.header import ReadOptions, Unread
from cropctl.images.reading import ByteSource, DecodingErrors, is_machine_fault
from cropctl.images.stacks import Stack
from cropctl.images.tiff.directory import DESCRIPTION_TAG, directory_entries
from cropctl.images.tiff.microscopy import (
    ListedPlane,
    ListedSeries,
    leave_slide_to_openslide,
    level_lacks_tiles,
    ome_series,
    with_metadata,
)

_PIXEL_TAGS = (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339, 347)
_NEEDED_TAGS = frozenset({*_PIXEL_TAGS, *geo.NUMBER_TAGS, geo.KEY_TEXT, geo.NODATA, GDAL_METADATA})
_CAMERA_MAKE_TAG = 271
_PAGES_CUT_OFF = "some of its pages are cut off"
_OME_IMAGE = re.compile(r"<(?:\w+:)?Image\b")
_OME_FILE_NAME = re.compile(r'FileName="([^"]*)"')

# The pages that are read


class ChosenPages(NamedTuple):
    """The pages of a file that are read."""

    channels: list[TiffPage]  # of one size and dtype; their samples are stacked
    describing: TiffPage  # the page whose tags speak for the whole file
    mask: TiffPage | None = None  # GDAL's internal mask, which marks the valid pixels
    previews: Sequence[TiffPage] = ()
    unread: Unread = ""
    stack: Stack | None = None
    planes: Planes = ()  # of that stack


def choose_pages(source: ByteSource, options: ReadOptions) -> ChosenPages:
    """Finds the file's first full-size image, with the channels that its metadata declares.

    With `stack_pages`, all gray pages of that size are its channels, declared or not.
    With `all_pages`, colour pages are too.
    """
    first_codes = _listed_codes(source)
    tiff = _open(source)
    first = tiff.pages.first
    _require_tags(first, first_codes)
    leave_slide_to_openslide(first)
    later = _LaterPages(tiff, source)
    image = _full_size_page(first, later) if first.is_reduced else first
    if options.planes:
        return _requested_pages(tiff, source, image, options)

    wants_every_plane = options.stack_pages or options.all_pages
    other_pages = later if image is first else chain([first], later)
    alike, mask, previews, unread = _sort_pages(image, other_pages, wants_every_plane)
    if len(alike) == 1 and not later.is_broken:
        alike = _planes_behind_one_page(image, tiff, source)
    has_planes = len(alike) > 1
    if _has_further_series(tiff, image, later):
        unread = "series"

    if options.all_pages and has_planes:
        later.require_all()
        ordered, whole_stack = _in_declared_order(tiff, alike)
        return ChosenPages(ordered, image, unread=unread, stack=whole_stack, planes=_as_planes(ordered))

    channels = [image]
    stack = None
    has_lost_description = DESCRIPTION_TAG in first_codes and DESCRIPTION_TAG not in first.tags
    if wants_every_plane and has_planes and image.samplesperpixel == 1:
        later.require_all()
        channels = alike
    elif _declares_axes(tiff):
        later.require_all()  # tifffile would forget the axes, or leave channels out
        channels, has_unread_planes = _declared_channels(tiff, alike)
        if has_unread_planes and unread != "series":
            unread = "pages"
        if len(channels) > 1 and mask is None:
            stack = with_metadata(Stack("C", (len(channels),), image.samplesperpixel), image)
    elif has_lost_description and (has_planes or later.is_broken):
        raise EOFError("the description of its pages is cut off")
    elif has_planes:
        unread = "pages"
    if later.is_broken:
        unread = "damaged page"
    return ChosenPages(channels, image, mask, previews, unread, stack)


def _full_size_page(thumbnail: TiffPage, later: "_LaterPages") -> TiffPage:
    """Finds the image of a file that starts with a reduced one: a later page, or one that it points to."""
    for page in chain(_nested_pages(thumbnail), later):
        if not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
            return page
    later.require_all()
    return max([thumbnail, *later], key=_area)


def _requested_pages(
    tiff: TiffFile, source: ByteSource, image: TiffPage, options: ReadOptions
) -> ChosenPages:
    """Returns the pages that `options.planes` names."""
    pages = [_page_at(tiff, source, options.file_starts, offset, shift) for offset, shift in options.planes]
    is_separate_image = pages[0].shaped != image.shaped and not tiff.is_ome
    return ChosenPages(pages, pages[0] if is_separate_image else image)


class _SortedPages(NamedTuple):
    alike: list[TiffPage]  # the image, and the pages of its shape and dtype
    mask: TiffPage | None
    previews: list[TiffPage]
    unread: Unread  # what the remaining pages are


def _sort_pages(image: TiffPage, pages: Iterable[TiffPage], wants_every_plane: bool) -> _SortedPages:
    """Sorts a file's pages by what they are to its image."""
    alike = [image]
    mask = None
    previews = []
    unread: Unread = "odd pages" if image.imagedepth > 1 else ""
    for page in pages:
        if page.offset == image.offset:
            continue
        has_same_layout = page.shaped == image.shaped and page.dtype == image.dtype
        if page.subfiletype & FILETYPE.MASK:
            if mask is None and _size(page) == _size(image):
                mask = page
        elif has_same_layout and (image.is_reduced or not page.is_reduced):
            alike.append(page)
            if not wants_every_plane:
                break  # a stack may have thousands
        elif _is_preview(page, image):
            previews.append(page)
        elif not _is_unflagged_thumbnail(page, image):
            unread = "odd pages"
        elif not unread:
            unread = "frames"
    return _SortedPages(alike, mask, previews, unread)


def _is_preview(page: TiffPage, image: TiffPage) -> bool:
    """True for an overview, a thumbnail or a slide's label. Not all writers flag them."""
    if page.is_reduced:
        return True
    return _area(page) < _area(image) and (image.is_tiled or image.is_svs or _CAMERA_MAKE_TAG in image.tags)


def _is_unflagged_thumbnail(page: TiffPage, image: TiffPage) -> bool:
    """True if a page has the image's proportions, and at most half its size."""
    return 2 * page.imagewidth <= image.imagewidth + 1 and _has_same_proportions(page, image)


def _has_same_proportions(page: TiffPage, image: TiffPage) -> bool:
    """True if they agree to within a pixel."""
    height, width = _size(image)
    return abs(page.imagelength * width - page.imagewidth * height) <= height + width


def _size(page: TiffPage) -> Size:
    return page.imagelength, page.imagewidth


def _area(page: TiffPage) -> int:
    return page.imagelength * page.imagewidth


# The planes of a stack


def _planes_behind_one_page(image: TiffPage, tiff: TiffFile, source: ByteSource) -> list[TiffPage]:
    """Returns the planes of a stack that has a single page, with the other planes' pixels after its own.

    ImageJ stores large stacks so. Any other file gives just `image`.
    """
    if not image.is_final or image.shaped[0] > 1:
        return [image]
    if not (tiff.is_imagej or tiff.is_stk or "truncated" in image.description):
        return [image]
    # A program that saves one plane of a stack may copy the stack's description.
    pixels_start = image.dataoffsets[0]
    if image.offset > pixels_start or source.size < pixels_start + image.nbytes + 16:
        return [image]

    if tiff.is_imagej:
        count = (tiff.imagej_metadata or {}).get("images", 1)
    else:
        count = math.prod(tiff.series[0].shape) // image.size
    source.require(pixels_start + count * image.nbytes)
    planes = [image]
    for number in range(1, count):
        plane = copy.copy(image)
        plane.dataoffsets = tuple(offset + number * image.nbytes for offset in image.dataoffsets)
        planes.append(plane)
    return planes


def _as_planes(pages: list[TiffPage]) -> Planes:
    """Returns each page's offset, and how far its pixels lie past those of the first plane at that offset."""
    first_pixels: dict[int, int] = {}
    planes = []
    for page in pages:
        start = first_pixels.setdefault(page.offset, page.dataoffsets[0])
        planes.append((page.offset, page.dataoffsets[0] - start))
    return tuple(planes)


def _declares_axes(tiff: TiffFile) -> bool:
    if tiff.is_ome or tiff.is_imagej or tiff.is_qpi or tiff.is_fluoview:
        return True
    return '"axes"' in tiff.pages.first.description


def _count_leading_axes(series: TiffPageSeries, planes: int) -> int | None:
    """Returns how many of a series' first axes make up so many planes, or None if no number of them does."""
    for count in range(series.ndim):
        if math.prod(series.shape[:count]) == planes:
            return count
    return None


def _in_declared_order(tiff: TiffFile, alike: list[TiffPage]) -> tuple[list[TiffPage], Stack]:
    """Returns the planes along the axes that the file declares, or along one if those do not cover them."""
    image = alike[0]
    undeclared = Stack("I", (len(alike),), image.samplesperpixel)
    if not (_declares_axes(tiff) or tiff.is_shaped):
        return alike, undeclared
    series = tiff.series[0]
    if not series or math.prod(series.shape) != len(alike) * image.size:
        return alike, undeclared
    leading = _count_leading_axes(series, len(alike))
    if leading is None:
        raise ValueError("its axes do not fit its pages")

    ordered = alike
    if tiff.is_ome:  # which may store its planes in any order
        by_offset = {page.offset: page for page in alike}
        ordered = []
        for page in series:
            if page is None or page.offset not in by_offset:
                return alike, undeclared
            ordered.append(by_offset[page.offset])
    stack = Stack(series.axes[:leading], tuple(map(int, series.shape[:leading])), image.samplesperpixel)
    return ordered, with_metadata(stack, image)


def _declared_channels(tiff: TiffFile, alike: list[TiffPage]) -> tuple[list[TiffPage], bool]:
    """Returns the pages along the channel axis of the first series, and whether other images are left over.

    `alike` are the planes seen so far, starting with the image.
    """
    image = alike[0]
    if len(alike) == 1 or not tiff.series:
        return [image], len(alike) > 1
    series, *other_series = tiff.series
    planes = math.prod(series.shape) // image.size
    leading = _count_leading_axes(series, planes) or 0
    axes = series.axes[:leading]
    if "C" not in axes:
        return [image], True

    plane_numbers = np.arange(planes).reshape(series.shape[:leading])
    along_channels = tuple(slice(None) if axis == "C" else 0 for axis in axes)
    is_behind_one_page = len(alike) == planes and series.is_truncated
    channels = []
    for number in plane_numbers[along_channels].ravel().tolist():
        plane = alike[number] if is_behind_one_page else series[number]
        if plane is None:  # the other channels are in other files
            return [image], True
        page = plane.aspage()
        if page.shaped != image.shaped or page.dtype != image.dtype:
            return [image], True
        channels.append(page)
    if len(channels) < planes:
        return channels, True
    return channels, any(not _is_preview(other.keyframe, image) for other in other_series)


# Levels: a GeoTIFF's overviews, or the levels of a slide's pyramid


def levels_of(channels: Sequence[TiffPage], previews: Sequence[TiffPage], is_map: bool) -> tuple[Level, ...]:
    """Returns the reduced copies of the image that has these pages, the finest first."""
    image = channels[0]
    # A candidate has a page for each channel.
    candidates = list(zip(*map(_nested_levels, channels), strict=False))
    if not candidates and len(channels) == 1:
        # A slide's label and macro are flagged as reduced too, but are not tiled.
        candidates = [(page,) for page in previews if page.is_tiled or (page.is_reduced and is_map)]
    levels = []
    for pages in candidates:
        if all(_is_level(page, image) for page in pages):
            planes = tuple((page.offset, 0) for page in pages)
            levels.append(Level(_size(pages[0]), _level_factors(pages[0], image, is_map), planes))
    return tuple(sorted(levels, reverse=True))


def _nested_levels(page: TiffPage) -> list[TiffPage]:
    try:
        return list(_nested_pages(page))
    except (TiffFileError, EOFError):
        return []  # damaged levels are only not used


def _is_level(page: TiffPage, image: TiffPage) -> bool:
    """True if a page is smaller than the image, with the same samples and proportions, and lacks no tile."""
    if page.subfiletype & FILETYPE.MASK:
        return False
    if page.samplesperpixel != image.samplesperpixel or page.dtype != image.dtype:
        return False
    fits_inside = 0 < page.imagelength <= image.imagelength and 0 < page.imagewidth <= image.imagewidth
    is_smaller = fits_inside and _area(page) < _area(image)
    return is_smaller and _has_same_proportions(page, image) and not level_lacks_tiles(image, page)


def _level_factors(level: TiffPage, image: TiffPage, is_map: bool) -> tuple[float, float]:
    """Returns how many of the image's rows and columns one pixel of the level spans.

    GDAL stretches an overview over the whole image. A slide's level is reduced exactly, and then cut.
    """
    height, width = _size(image)
    level_height, level_width = _size(level)
    factor = None if is_map else whole_reduction(_size(image), _size(level))
    if factor:
        return factor, factor
    return height / level_height, width / level_width


# A file's separate images: OME's positions, or pages of several sizes


def list_series(file: BinaryIO) -> list[ListedSeries]:
    """Lists a file's separate images, without masks, thumbnails and a slide's label."""
    source = ByteSource(file)
    with DecodingErrors("TIFF", source):
        pages = _every_page(source)
        listed = []
        if pages[0].is_ome:
            listed = ome_series(pages[0].description, len(pages))
        if not listed:
            listed = [ListedSeries(Stack("", ()), [ListedPlane("", number)]) for number in range(len(pages))]
        return [series for series in listed if _is_an_image(series.planes[0], pages)]


def page_offsets(file: BinaryIO) -> list[int]:
    source = ByteSource(file)
    with DecodingErrors("TIFF", source):
        return [page.offset for page in _every_page(source)]


def _is_an_image(plane: ListedPlane, pages: Sequence[TiffPage]) -> bool:
    if plane.file or plane.page >= len(pages):
        return True
    page = pages[plane.page]
    return not (page.subfiletype & FILETYPE.MASK or _is_preview(page, pages[0]))


def _has_further_series(tiff: TiffFile, image: TiffPage, later: "_LaterPages") -> bool:
    """True if OME's metadata lists further images, or planes in other files."""
    if not tiff.is_ome:
        return False
    description = tiff.pages.first.description
    if len(set(_OME_FILE_NAME.findall(description))) > 1:
        return True
    if len(_OME_IMAGE.findall(description)) < 2:
        return False
    later.require_all()
    return any(series.kind == "ome" and not _is_preview(series.keyframe, image) for series in tiff.series[1:])


# Loading pages, with checks that tifffile does not make


def _open(source: ByteSource, start: int = 0) -> TiffFile:
    # For these kinds tifffile would load every page, and for OME it would open other files.
    return TiffFile(
        source.as_file(), offset=start, is_lsm=False, is_scanimage=False, is_ndpi=False, _multifile=False
    )


class _LaterPages:
    """Iterates over the pages after the first. It ends at a damaged one, which sets `is_broken`."""

    def __init__(self, tiff: TiffFile, source: ByteSource) -> None:
        self._tiff = tiff
        self._source = source
        self.is_broken = False

    def __iter__(self) -> Iterator[TiffPage]:
        seen = set()
        try:
            offset = self._next_offset(self._tiff.pages.first)
            while offset and offset not in seen:
                seen.add(offset)
                page = _load_page(self._tiff, self._source, offset, index=len(seen))
                yield page
                offset = self._next_offset(page)
        except Exception as error:
            if is_machine_fault(error):
                raise
            self.is_broken = True

    def require_all(self) -> None:
        """Refuses a file with a damaged page."""
        for _ in self:
            pass
        if self.is_broken:
            raise EOFError(_PAGES_CUT_OFF)

    def _next_offset(self, page: TiffPage) -> int:
        layout = self._tiff.tiff
        (count,) = struct.unpack(layout.tagnoformat, self._source.at(page.offset, layout.tagnosize))
        pointer = self._source.at(page.offset + layout.tagnosize + count * layout.tagsize, layout.offsetsize)
        return int(struct.unpack(layout.offsetformat, pointer)[0])


def _every_page(source: ByteSource) -> list[TiffPage]:
    """Returns the file's pages, or refuses a file with a damaged one."""
    tiff = _open(source)
    later = _LaterPages(tiff, source)
    pages = [tiff.pages.first, *later]
    if later.is_broken:
        raise EOFError(_PAGES_CUT_OFF)
    return pages


def _nested_pages(page: TiffPage) -> Iterator[TiffPage]:
    """Yields the pages that a page points to, which TIFF calls SubIFDs."""
    if page.subifds:
        for nested in TiffPages(page):
            yield nested.aspage()


def _page_at(
    first_file: TiffFile, source: ByteSource, file_starts: Sequence[int], offset: int, shift: int
) -> TiffPage:
    """Loads one of `Planes` from a source that may hold several files, end to end."""
    file_start = file_starts[bisect_right(file_starts, offset) - 1]
    tiff = _open(source, file_start) if file_start else first_file
    page = _load_page(tiff, source, offset, index=1, file_start=file_start)
    page.dataoffsets = tuple(file_start + stored + shift for stored in page.dataoffsets)
    return page


def _load_page(tiff: TiffFile, source: ByteSource, offset: int, index: int, file_start: int = 0) -> TiffPage:
    codes = _listed_codes(source, offset, file_start)
    tiff.filehandle.seek(offset - file_start)
    page = TiffPage(tiff, index)
    _require_tags(page, codes)
    return page


def _listed_codes(source: ByteSource, offset: int | None = None, file_start: int = 0) -> set[int]:
    return {code for code, _, _ in directory_entries(source, offset, file_start)}


def _require_tags(page: TiffPage, listed_codes: set[int]) -> None:
    """Refuses a page that lacks a needed tag. tifffile would only log that the tag is cut off, and go on."""
    for code in sorted(listed_codes & _NEEDED_TAGS):
        if code not in page.tags:
            raise EOFError(f"tag {code} is cut off")
