"""Reads the image of a TIFF file, or its mask of valid pixels, whole or by block."""

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images import geo
from cropctl.images.bands import ChannelMeta, with_band_names
from cropctl.images.blocks import BLOCK_BYTES
from cropctl.images.exif import ORIENTATION_TAG, valid_orientation
from cropctl.images.header import UINT8, Header, ReadOptions
from cropctl.images.info import PictureInfo
from cropctl.images.names import NeedsPath
from cropctl.images.reading import ByteSource, Reader
from cropctl.images.tiff.channels import (
    NodataPixel,
    TiffColors,
    bands_of,
    declared_alpha,
    judge_alpha,
    nodata_color,
)
from cropctl.images.tiff.microscopy import pixel_size_of
from cropctl.images.tiff.pages import ChosenPages, choose_pages, levels_of
from cropctl.images.tiff.segments import (
    Segments,
    check_segments_for_libtiff,
    require_all_segments,
    stored_dtype_of,
)

MAX_WINDOWED_BLOCK_BYTES = 128 << 20

_ICC_PROFILE_TAG = 34675
_LOOKED_UP_SPACES = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
_RAW_SPACES = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
# The steps along rows and columns that mirror an image as orientations 1 to 4 do, and likewise 5 to 8
_MIRRORS = ((1, 1), (1, -1), (-1, -1), (-1, 1))


class TiffReader(Reader):
    """Reads the pages that `choose_pages` finds. libtiff takes the colours that only it can turn into RGB."""

    _block_bytes = BLOCK_BYTES

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source = source
        self._reads_validity = options.validity
        self._libtiff_page: TiffPage | None = None
        self._nodata_pixel: NodataPixel | None = None  # what tells the valid pixels from the others
        pages = choose_pages(source, options)
        if options.is_mask_file:
            self._open_internal_mask(pages, pages.channels[0])
            return
        if options.validity and pages.mask is not None:
            self._open_internal_mask(pages, pages.mask)
            return
        _refuse_unless_image(pages.channels[0])
        if _needs_libtiff(pages.channels[0]):
            self._open_for_libtiff(pages, options)
            return
        self._open_image(pages, options)
        if options.judge_alpha and not options.ignore_alpha:
            self._judge_alpha()
        if options.validity:
            self._open_computed_mask(pages)

    def _open_image(self, pages: ChosenPages, options: ReadOptions) -> None:
        page = pages.channels[0]
        stored_dtype = stored_dtype_of(page)
        header = _header_from_tags(pages, self._source)
        stored_nodata = geo.parse_nodata(str(pages.describing.tags.valueof(geo.NODATA)), stored_dtype)
        ink_profile = header.profile if options.apply_inks or options.to_srgb else b""
        self._colors = TiffColors(page, _keeps_stored_values(pages, options), ink_profile)
        self._open_segments(pages.channels, blank=stored_nodata or 0)
        if not self._colors.is_readable:
            space = getattr(page.photometric, "name", page.photometric)
            raise InputError(f"is a TIFF whose {space} colours cannot be converted", "save it as RGB")

        # One converted pixel shows which channels and dtype the image will have.
        samples = len(pages.channels) * page.samplesperpixel
        stored_blank = np.full((1, 1, samples), stored_nodata or 0, stored_dtype)
        blank = self._colors(stored_blank)
        channels = blank.shape[2]

        nodata = None
        self._nodata_pixel = nodata_color(page, stored_dtype, samples)
        if stored_nodata is not None:
            nodata = self._colors.converted_nodata(stored_blank)
            if nodata is None and self._nodata_pixel is None:
                color_samples = samples - len(page.extrasamples)
                self._nodata_pixel = NodataPixel((stored_nodata,) * color_samples)

        previews = [preview for preview in pages.previews if not _needs_libtiff(preview)]
        info = header.info._replace(
            shape=(page.imagelength, page.imagewidth, channels),
            dtype=blank.dtype,
            channels=_channel_meta(pages, channels),
            palette=self._colors.palette if len(pages.channels) == 1 else None,
            nodata=nodata,
            has_validity=pages.mask is not None or self._can_compute_mask(),
            levels=levels_of(pages.channels, previews, is_map=header.info.geo is not None),
            stack=pages.stack,
        )
        self.header = header._replace(
            info=info,
            has_blocks=self._has_small_blocks(pixel_bytes=blank.nbytes),
            least_bytes=self._segments[0].least_bytes,
            is_converted=bool(pages.planes),
            planes=pages.planes,
        )

    def _open_for_libtiff(self, pages: ChosenPages, options: ReadOptions) -> None:
        page = pages.channels[0]
        self.header = _header_from_tags(pages, self._source)
        if pages.planes or options.planes:
            raise InputError("is a stack of YCbCr or CIELAB pages", "save it as RGB")
        require_all_segments(page, self._source)
        self._libtiff_page = page

    def _open_internal_mask(self, pages: ChosenPages, mask: TiffPage) -> None:
        self._nodata_pixel = NodataPixel((0,) * mask.samplesperpixel)
        self._open_segments([mask], blank=0)
        self.header = _mask_header(pages, self._has_small_blocks(pixel_bytes=1))

    def _open_computed_mask(self, pages: ChosenPages) -> None:
        """Turns the opened image into its mask of valid pixels, for a file that does not store one."""
        if not self._can_compute_mask():
            raise InputError("has lost its mask of valid pixels", "write it again")
        self.header = _mask_header(pages, self.header.has_blocks)

    def _can_compute_mask(self) -> bool:
        return self._nodata_pixel is not None or self._segments[0].missing_tiles is not None

    def _open_segments(self, pages: list[TiffPage], blank: float) -> None:
        self._segments = [Segments(page, self._source, blank, self._block_bytes) for page in pages]
        self.block_size = self._segments[0].block_size
        if any(segments.block_size != self.block_size for segments in self._segments):
            raise InputError(
                "is a TIFF whose channels differ in their strips or tiles", "save them all alike"
            )

    def _has_small_blocks(self, pixel_bytes: int) -> bool:
        rows, columns = self.block_size
        return rows * columns * pixel_bytes <= MAX_WINDOWED_BLOCK_BYTES

    def _judge_alpha(self) -> None:
        """Decodes a little of the image, and drops the header's alpha if the values show that it is none."""
        header = self.header
        height, width, channels = header.info.shape
        alpha, premultiplied, bands, _ = header.info.channels
        segments = self._segments[0]
        if alpha is None:
            return
        if not header.has_blocks or self._source.size < header.least_bytes:
            return  # a strip is too large to try
        if segments.samples != channels:
            return  # the colours come from a palette or from inks
        if bands and bands[alpha].color.lower() == "alpha":
            return  # no program writes that by default

        parts = map(self._colors, segments.spread_over(self._source, (height, width)))
        meaning = judge_alpha(alpha, premultiplied, parts)
        if meaning == "alpha":
            return
        header = header.with_channels(alpha=None, premultiplied=False)
        if meaning == "band":
            header = header._replace(has_false_alpha=True)
        elif not header.info.has_validity:
            self._nodata_pixel = NodataPixel((0,), first_band=alpha)
            header = header.with_info(has_validity=True)
        self.header = header

    def pixels(self) -> Array:
        if self._libtiff_page is not None:
            return self._decode_by_libtiff(self._libtiff_page)
        info = self.header.info
        height, width, _ = info.shape
        rows, columns = self.block_size
        if rows >= height and columns >= width:
            return self.read_block(self._source, 0, 0)
        pixels = np.empty(info.shape, info.dtype)
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                pixels[top : top + rows, left : left + columns] = self.read_block(self._source, top, left)
        return pixels

    def read_block(self, source: ByteSource, *corner: int) -> Array:
        top, left = corner
        image_height, image_width, _ = self.header.info.shape
        rows, columns = self.block_size
        height = min(rows, image_height - top)
        width = min(columns, image_width - left)
        missing_tiles = self._segments[0].missing_tiles
        if self._reads_validity and missing_tiles is not None:
            is_missing = missing_tiles[top // rows, left // columns]
            return np.full((height, width, 1), 0 if is_missing else 255, np.uint8)
        parts = [segments.read(source, top, left, height, width) for segments in self._segments]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        if self._reads_validity and self._nodata_pixel is not None:
            return self._nodata_pixel.is_valid(samples) * np.uint8(255)
        return self._colors(samples)

    def _decode_by_libtiff(self, page: TiffPage) -> Array:
        if len(page.treeindex) > 1:
            raise InputError(
                "is a TIFF whose YCbCr or CIELAB image is nested in its thumbnail", "save it as RGB"
            )
        check_segments_for_libtiff(page, self._source)
        rgb = imagecodecs.tiff_decode(self._source.whole(), page.index, asrgb=True)[:, :, :3]
        # libtiff applies the mirrors of the orientation, but not its transpose. This undoes them.
        down, across = _MIRRORS[(self.header.info.orientation - 1) % 4]
        return np.ascontiguousarray(rgb[::down, ::across])


def _needs_libtiff(page: TiffPage) -> bool:
    """True if the colours are in a form that only libtiff turns into RGB."""
    if page.samplesperpixel != 3:
        return False
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_old_jpeg = page.compression == COMPRESSION.OJPEG
        is_planar = page.shaped[0] > 1
        return page.compression not in TIFF.IMAGE_COMPRESSIONS or is_old_jpeg or is_planar
    return page.photometric == PHOTOMETRIC.CIELAB


def _refuse_unless_image(page: TiffPage) -> None:
    """Refuses a page whose samples are no plain numbers, or are those of a camera's sensor."""
    remedy = "convert it to integers or floats"
    if page.dtype is None:
        raise NeedsPath(f"is a TIFF of {page.bitspersample}-bit samples", remedy)
    if page.dtype.kind not in "biuf":
        raise InputError(f"is a TIFF of {page.dtype} samples", remedy)
    if page.photometric in _RAW_SPACES and page.offset != page.parent.pages.first.offset:
        raise InputError("is a camera's raw file, not a finished image", "develop it to TIFF or JPEG")


def _keeps_stored_values(pages: ChosenPages, options: ReadOptions) -> bool:
    """True for a mask, and for channels: a palette on each is only the colour in which a viewer shows it."""
    if options.as_mask or len(pages.channels) > 1 or (options.all_pages and options.planes):
        return True
    has_lookup_table = pages.channels[0].photometric in _LOOKED_UP_SPACES
    return has_lookup_table and (pages.describing.is_imagej or pages.describing.is_ome)


def _header_from_tags(pages: ChosenPages, source: ByteSource) -> Header:
    """Returns the header of 8-bit RGB, with all that the tags say which does not depend on the samples."""
    page = pages.channels[0]
    tags = pages.describing.tags
    info = PictureInfo(
        (page.imagelength, page.imagewidth, 3),
        UINT8,
        orientation=_orientation(pages),
        has_validity=pages.mask is not None,
        geo=_georeference(pages.describing, source),
        pixel_size=pixel_size_of(pages.describing),
    )
    return Header("tiff", info, profile=bytes(tags.valueof(_ICC_PROFILE_TAG, b"")), unread=pages.unread)


def _mask_header(pages: ChosenPages, has_blocks: bool) -> Header:
    page = pages.channels[0]
    info = PictureInfo((page.imagelength, page.imagewidth, 1), UINT8, orientation=_orientation(pages))
    return Header("tiff", info, has_blocks=has_blocks)


def _orientation(pages: ChosenPages) -> int:
    return valid_orientation(pages.describing.tags.valueof(ORIENTATION_TAG))


def _georeference(page: TiffPage, source: ByteSource) -> geo.Geo | None:
    numbers = {}
    for code in geo.NUMBER_TAGS:
        values = np.ravel(page.tags.valueof(code, ()))
        numbers[code] = tuple(values.astype(float).tolist())
    text = b""
    text_tag = page.tags.get(geo.KEY_TEXT)
    if text_tag is not None:
        text = source.at(text_tag.valueoffset, text_tag.count)  # tifffile would strip and recode it
    return geo.Geo.from_tags(numbers, text)


def _channel_meta(pages: ChosenPages, channels: int) -> ChannelMeta:
    page = pages.channels[0]
    bands = bands_of(pages.channels, pages.describing, channels)
    if pages.stack and not any(band.name for band in bands):
        bands = with_band_names(bands, pages.stack.channel_names, channels)
    alpha = declared_alpha(page, bands, channels) if len(pages.channels) == 1 else None
    is_premultiplied = alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return ChannelMeta(alpha, is_premultiplied, bands)
