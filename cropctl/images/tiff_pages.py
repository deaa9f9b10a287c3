"""Decides what the pages of a TIFF are: the image, its channels, its mask, previews, or other images."""

import copy
import math
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from tifffile import FILETYPE, TiffFile, TiffPage, TiffPages

from cropctl.core.types import Planes
from cropctl.images import geo
from cropctl.images.header import ReadOptions, Unread
from cropctl.images.source import ByteSource, is_machine_fault
from cropctl.images.stack_metadata import with_metadata
from cropctl.images.stacks import Stack
from cropctl.images.tiff_scale import refuse_unreadable_slide

_PIXEL_TAGS = (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339, 347)
_NEEDED_TAGS = frozenset({*_PIXEL_TAGS, *geo.NUMBER_TAGS, geo.KEY_TEXT, geo.NODATA, 42112})
_DESCRIPTION, _CAMERA_MAKE = 270, 271
_OME_IMAGE = re.compile(r"<(?:\w+:)?Image\b")
_OME_FILE_NAME = re.compile(r'FileName="([^"]*)"')


class ChosenPages(NamedTuple):
    """The pages of a file that are read."""

    channels: list[TiffPage]  # of one size and dtype; their samples are stacked
    mask: TiffPage | None  # GDAL's internal mask, which marks the valid pixels
    unread: Unread
    described: TiffPage  # the one whose tags speak for the whole file
    previews: Sequence[TiffPage] = ()
    stack: Stack | None = None
    planes: Planes = ()  # of that stack


def choose_pages(source: ByteSource, options: ReadOptions) -> ChosenPages:
    """Finds the file's first full-size image, with the channels that its metadata declares.

    With `stack_pages`, all gray pages of that size are its channels, declared or not.
    With `all_pages`, colour pages are too.
    """
    stack_pages = options.stack_pages or options.all_pages
    listed = _listed_tags(source, None)
    tiff = _open(source)
    first = _whole(tiff.pages.first, listed)
    refuse_unreadable_slide(first)
    later = _LaterPages(tiff, source)
    image = _full_size(first, later) if first.is_reduced else first
    if options.planes:
        pages = [_page_at(tiff, source, options.file_starts, *plane) for plane in options.planes]
        is_apart = pages[0].shaped != image.shaped and not tiff.is_ome
        return ChosenPages(pages, None, "", pages[0] if is_apart else image)
    alike, previews, mask = [image], [], None
    unread: Unread = "odd pages" if image.imagedepth > 1 else ""
    for page in later if image is first else chain([first], later):
        if page.offset == image.offset:
            continue
        if page.subfiletype & FILETYPE.MASK:
            mask = mask or (page if page.shaped[2:4] == image.shaped[2:4] else None)
        elif (page.shaped, page.dtype) == (image.shaped, image.dtype) and page.is_reduced <= image.is_reduced:
            alike.append(page)
            if not stack_pages:
                break  # a stack may have thousands
        elif is_preview(page, image):
            previews.append(page)
        elif _is_reduction(page, image):
            unread = unread or "frames"
        else:
            unread = "odd pages"
    if len(alike) == 1 and not later.is_broken:
        alike = _following_planes(image, tiff, source)
    channels, stack = [image], None
    if _has_further_series(tiff, image, later):
        unread = "series"
    if options.all_pages and len(alike) > 1:
        later.require_all()
        channels, stack = _in_order(tiff, alike)
        starts = {page.offset: page.dataoffsets[0] for page in reversed(channels)}
        planes = tuple((page.offset, page.dataoffsets[0] - starts[page.offset]) for page in channels)
        return ChosenPages(channels, None, unread, image, (), stack, planes)
    if stack_pages and image.samplesperpixel == 1 and len(alike) > 1:
        later.require_all()
        channels = alike
    elif _declares_axes(tiff):
        later.require_all()  # tifffile would forget the axes, or leave channels out
        channels, has_more = _declared_channels(tiff, alike)
        if has_more and unread != "series":
            unread = "pages"
        if len(channels) > 1 and not mask:
            stack = with_metadata(Stack("C", (len(channels),), image.samplesperpixel), image)
    elif _DESCRIPTION in listed and _DESCRIPTION not in first.tags and (len(alike) > 1 or later.is_broken):
        raise EOFError("the description of its pages is cut off")
    elif len(alike) > 1:
        unread = "pages"
    if later.is_broken:
        unread = "damaged page"
    return ChosenPages(channels, mask, unread, image, previews, stack)


def every_page(source: ByteSource) -> list[TiffPage]:
    """Refuses a file with a damaged page."""
    tiff = _open(source)
    later = _LaterPages(tiff, source)
    pages = [tiff.pages.first, *later]
    if later.is_broken:
        raise EOFError("some of its pages are cut off")
    return pages


def _open(source: ByteSource, start: int = 0) -> TiffFile:
    # For these kinds tifffile would load every page, and for OME it would open other files.
    return TiffFile(
        source.as_file(), offset=start, is_lsm=False, is_scanimage=False, is_ndpi=False, _multifile=False
    )


def _page_at(tiff: TiffFile, source: ByteSource, starts: Sequence[int], offset: int, shift: int) -> TiffPage:
    """`starts` are those of the files in `source`, and `tiff` is the first of them."""
    start = starts[bisect_right(starts, offset) - 1]
    if start:
        tiff = _open(source, start)
    listed = _listed_tags(source, offset, start)
    tiff.filehandle.seek(offset - start)
    page = _whole(TiffPage(tiff, 1), listed)
    page.dataoffsets = tuple(start + stored + shift for stored in page.dataoffsets)
    return page


def _has_further_series(tiff: TiffFile, image: TiffPage, later: "_LaterPages") -> bool:
    """Whether OME's metadata lists further images, or planes in other files."""
    if not tiff.is_ome:
        return False
    if len(set(_OME_FILE_NAME.findall(tiff.pages.first.description))) > 1:
        return True
    if len(_OME_IMAGE.findall(tiff.pages.first.description)) < 2:
        return False
    later.require_all()
    return any(series.kind == "ome" and not is_preview(series.keyframe, image) for series in tiff.series[1:])


def _in_order(tiff: TiffFile, alike: list[TiffPage]) -> tuple[list[TiffPage], Stack]:
    """Returns the planes along the axes that the file declares. If those do not cover them, there is one."""
    image, series = alike[0], tiff.series[0] if _declares_axes(tiff) or tiff.is_shaped else None
    stack = Stack("I", (len(alike),), image.samplesperpixel)
    if not series or math.prod(series.shape) != len(alike) * image.size:
        return alike, stack
    leading = next(n for n in range(series.ndim) if math.prod(series.shape[:n]) == len(alike))
    if tiff.is_ome:  # which may store its planes in any order
        by_offset = {page.offset: page for page in alike}
        if not all(page is not None and page.offset in by_offset for page in series):
            return alike, stack
        alike = [by_offset[page.offset] for page in series if page is not None]
    stack = stack._replace(axes=series.axes[:leading], shape=tuple(map(int, series.shape[:leading])))
    return alike, with_metadata(stack, image)


class _LaterPages:
    """Iterates over the pages after the first. It ends at a damaged one, which sets `is_broken`."""

    def __init__(self, tiff: TiffFile, source: ByteSource) -> None:
        self._tiff, self._source, self.is_broken = tiff, source, False

    def __iter__(self) -> Iterator[TiffPage]:
        tiff, page, seen = self._tiff, self._tiff.pages.first, set()
        try:
            while (offset := self._next_offset(page)) and offset not in seen:
                seen.add(offset)
                listed = _listed_tags(self._source, offset)
                tiff.filehandle.seek(offset)
                yield (page := _whole(TiffPage(tiff, len(seen)), listed))
        except Exception as error:
            if is_machine_fault(error):
                raise
            self.is_broken = True

    def require_all(self) -> None:
        """Refuses a file with a damaged page."""
        for _ in self:
            pass
        if self.is_broken:
            raise EOFError("some of its pages are cut off")

    def _next_offset(self, page: TiffPage) -> int:
        layout = self._tiff.tiff
        (count,) = struct.unpack(layout.tagnoformat, self._source.at(page.offset, layout.tagnosize))
        pointer = self._source.at(page.offset + layout.tagnosize + count * layout.tagsize, layout.offsetsize)
        return int(struct.unpack(layout.offsetformat, pointer)[0])


def _listed_tags(source: ByteSource, directory: int | None, file_start: int = 0) -> set[int]:
    """Returns the codes of the tags of the page at that offset, or of the first page."""
    start = source.at(file_start, 16)
    order = "<" if start.startswith(b"II") else ">"
    big = b"+" in start[2:4]
    offset = directory or struct.unpack_from(order + ("8xQ" if big else "4xI"), start)[0]
    counter, entry = (struct.Struct(order + code) for code in (("Q", "H18x") if big else ("H", "H10x")))
    (count,) = counter.unpack(source.at(offset, counter.size))
    return {code for (code,) in entry.iter_unpack(source.at(offset + counter.size, count * entry.size))}


def _whole(page: TiffPage, listed: set[int]) -> TiffPage:
    """Refuses a page that lacks a needed tag. tifffile would only log that it is cut off, and go on."""
    if lost := sorted(code for code in listed & _NEEDED_TAGS if code not in page.tags):
        raise EOFError(f"tag {lost[0]} is cut off")
    return page


def _full_size(thumbnail: TiffPage, later: _LaterPages) -> TiffPage:
    """Finds the image of a file that starts with a reduced one: a later page, or one that it points to."""
    nested = (page.aspage() for page in TiffPages(thumbnail)) if thumbnail.subifds else ()
    for page in chain(nested, later):
        if not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK):
            return page
    later.require_all()
    return max([thumbnail, *later], key=lambda page: page.imagelength * page.imagewidth)


def is_preview(page: TiffPage, image: TiffPage) -> bool:
    """Whether a page is an overview, a thumbnail or a slide's label. Not all writers flag them."""
    is_smaller = page.imagelength * page.imagewidth < image.imagelength * image.imagewidth
    return page.is_reduced or (is_smaller and (image.is_tiled or image.is_svs or _CAMERA_MAKE in image.tags))


def _is_reduction(page: TiffPage, image: TiffPage) -> bool:
    """Whether a page has the image's proportions, to within a pixel, and at most half its size."""
    height, width, rows, columns = image.imagelength, image.imagewidth, page.imagelength, page.imagewidth
    return 2 * columns <= width + 1 and abs(rows * width - columns * height) <= height + width


def _following_planes(image: TiffPage, tiff: TiffFile, source: ByteSource) -> list[TiffPage]:
    """Returns the planes of a stack that has a single page, with the other planes' pixels after its own.

    ImageJ stores large stacks so. Any other file gives just `image`.
    """
    if (
        not image.is_final
        or image.shaped[0] > 1
        or not (tiff.is_imagej or tiff.is_stk or "truncated" in image.description)
    ):
        return [image]
    # A program that saves one plane of a stack may copy the stack's description.
    if image.offset > image.dataoffsets[0] or source.size < image.dataoffsets[0] + image.nbytes + 16:
        return [image]
    count = (
        (tiff.imagej_metadata or {}).get("images", 1)
        if tiff.is_imagej
        else math.prod(tiff.series[0].shape) // image.size
    )
    source.require(image.dataoffsets[0] + count * image.nbytes)
    planes = [image]
    for number in range(1, count):
        planes.append(plane := copy.copy(image))
        plane.dataoffsets = tuple(offset + number * image.nbytes for offset in image.dataoffsets)
    return planes


def _declares_axes(tiff: TiffFile) -> bool:
    return (
        tiff.is_ome
        or tiff.is_imagej
        or tiff.is_qpi
        or tiff.is_fluoview
        or '"axes"' in tiff.pages.first.description
    )


def _declared_channels(tiff: TiffFile, alike: list[TiffPage]) -> tuple[list[TiffPage], bool]:
    """Returns the pages along the channel axis of the first series, and whether other images are left over.

    `alike` are the planes seen so far, starting with the image.
    """
    image = alike[0]
    if len(alike) == 1 or not tiff.series:
        return [image], len(alike) > 1
    series, *others = tiff.series
    planes = math.prod(series.shape) // image.size
    leading = next((n for n in range(series.ndim) if math.prod(series.shape[:n]) == planes), 0)
    axes = series.axes[:leading]
    if "C" not in axes:
        return [image], True
    numbers = np.arange(planes).reshape(series.shape[:leading])[
        tuple(slice(None) if a == "C" else 0 for a in axes)
    ]
    found = [
        alike[n] if len(alike) == planes and series.is_truncated else series[n]
        for n in numbers.ravel().tolist()
    ]
    pages = [page.aspage() for page in found if page is not None]
    if len(pages) < len(found) or any((p.shaped, p.dtype) != (image.shaped, image.dtype) for p in pages):
        return [image], True  # the other channels are in other files
    return pages, len(pages) < planes or any(not is_preview(other.keyframe, image) for other in others)
