"""Finds the reduced copies of an image: a GeoTIFF's overviews, or the levels of a slide's pyramid."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tifffile import FILETYPE, TiffFileError, TiffPage, TiffPages

from cropctl.core.types import Level, Size
from cropctl.images.aperio import lacks_data_of


def levels_of(channels: Sequence[TiffPage], smaller: Sequence[TiffPage], is_map: bool) -> tuple[Level, ...]:
    """Returns them finest first. `smaller` are the file's other pages that may be previews."""
    image = channels[0]
    groups = list(zip(*map(_nested, channels), strict=False))
    if not groups and len(channels) == 1:
        # A slide's label and macro are flagged as reduced too, but are not tiled.
        groups = [(page,) for page in smaller if page.is_tiled or (page.is_reduced and is_map)]
    levels = (
        Level(_size(pages[0]), _factors(image, pages[0], is_map), tuple((page.offset, 0) for page in pages))
        for pages in groups
        if all(_shows_the_same(image, page) and not lacks_data_of(image, page) for page in pages)
    )
    return tuple(sorted(levels, reverse=True))


def _nested(page: TiffPage) -> Iterator[TiffPage]:
    with suppress(TiffFileError, EOFError):  # a damaged level is only not used
        yield from [own.aspage() for own in TiffPages(page)] if page.subifds else ()


def _size(page: TiffPage) -> Size:
    return page.imagelength, page.imagewidth


def _shows_the_same(image: TiffPage, page: TiffPage) -> bool:
    """Whether it is smaller, with the same samples, and the same proportions to within a pixel."""
    (height, width), (rows, columns) = _size(image), _size(page)
    is_alike = (page.samplesperpixel, page.dtype) == (image.samplesperpixel, image.dtype)
    is_in_proportion = abs(rows * width - columns * height) <= height + width
    is_smaller = 0 < rows <= height and 0 < columns <= width and rows * columns < height * width
    return is_alike and is_in_proportion and is_smaller and not page.subfiletype & FILETYPE.MASK


def _factors(image: TiffPage, level: TiffPage, is_map: bool) -> tuple[float, float]:
    """GDAL stretches an overview over the whole image. A slide's level is reduced exactly, and then cut."""
    sides = list(zip(_size(image), _size(level), strict=True))
    whole = round(max(sides)[0] / max(sides)[1])
    if not is_map and all(abs(full / whole - own) < 1 for full, own in sides):
        return whole, whole
    return sides[0][0] / sides[0][1], sides[1][0] / sides[1][1]
