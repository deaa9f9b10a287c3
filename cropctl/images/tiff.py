"""Reads TIFF and BigTIFF, whole or by block. That includes GeoTIFF, OME-TIFF and Aperio slides."""

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffPage

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images import geo
from cropctl.images.bands import GDAL_METADATA, Band, ChannelMeta, named, with_gdal_metadata
from cropctl.images.header import ORIENTATION_TAG, UINT8, Header, ReadOptions, valid_orientation
from cropctl.images.info import PictureInfo
from cropctl.images.source import ByteSource
from cropctl.images.tiff_alpha import meaning_of
from cropctl.images.tiff_colors import TiffColors
from cropctl.images.tiff_levels import levels_of
from cropctl.images.tiff_nodata import NodataPixel, nodata_color
from cropctl.images.tiff_pages import choose_pages
from cropctl.images.tiff_scale import ome_channel_names, pixel_size_of
from cropctl.images.tiff_segments import Segments, check_subsampled

MAX_WINDOWED_BLOCK_BYTES = 128 << 20

_LOOKED_UP = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
_ICC_PROFILE, _RPC = 34675, 50844
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


class TiffReader:
    """Reads the image of a TIFF file, which `choose_pages` finds, or else its mask of valid pixels."""

    def __init__(self, source: ByteSource, options: ReadOptions) -> None:
        self._source, self._validity = source, options.validity
        pages, mask, unread, described, previews, stack, planes = choose_pages(source, options)
        page = pages[0]
        orientation = valid_orientation(described.tags.valueof(ORIENTATION_TAG))
        size = page.imagelength, page.imagewidth
        self._for_libtiff: TiffPage | None = None
        self._nodata_pixel: NodataPixel | None = None  # what tells the valid pixels, if no mask does
        if options.validity and mask is not None:
            self._nodata_pixel = NodataPixel((0,) * mask.samplesperpixel)
            self._lay_out([mask], 0)
            self.header = Header(
                "tiff",
                PictureInfo((*size, 1), UINT8, orientation=orientation),
                has_blocks=self._fits_a_window(1),
            )
            return
        if page.dtype is None or page.dtype.kind not in "biuf":
            content = page.dtype or f"{page.bitspersample}-bit"
            raise InputError(f"is a TIFF of {content} samples", "convert it to integers or floats")
        if (
            page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
            and page.offset != page.parent.pages.first.offset
        ):
            raise InputError("is a camera's raw file, not a finished image", "develop it to TIFF or JPEG")

        ground = _georeference(described, source)
        profile = bytes(described.tags.valueof(_ICC_PROFILE, b""))
        unread_georeference = "RPCs" if _RPC in described.tags else ""
        if _needs_libtiff(page):
            if planes or options.planes:
                raise InputError("is a stack of YCbCr or CIELAB pages", "save it as RGB")
            source.require(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0))
            self._for_libtiff = page
            self.header = Header(
                "tiff",
                PictureInfo(
                    (*size, 3),
                    UINT8,
                    orientation=orientation,
                    geo=ground,
                    has_validity=mask is not None,
                    pixel_size=pixel_size_of(described),
                ),
                profile=profile,
                unread_georeference=unread_georeference,
                unread=unread,
            )
            return

        stored = UINT8 if page.dtype == bool else page.dtype
        nodata = geo.parse_nodata(str(described.tags.valueof(geo.NODATA)), stored)
        # Channels keep their stored values: a palette on each is only the colour in which a viewer shows it.
        has_lookup_table = page.photometric in _LOOKED_UP and (described.is_imagej or described.is_ome)
        are_channels = len(pages) > 1 or bool(options.all_pages and options.planes)
        self._colors = TiffColors(
            page,
            options.as_mask or are_channels or has_lookup_table,
            profile if options.apply_inks or options.to_srgb else b"",
        )
        self._lay_out(pages, nodata or 0)
        blank = np.full((1, 1, len(pages) * page.samplesperpixel), nodata or 0, stored)
        pixel = self._colors(blank)
        channels = pixel.shape[2]
        kept_nodata = None if nodata is None else self._colors.nodata(blank)
        self._nodata_pixel = nodata_color(page, stored, blank.shape[2])
        if nodata is not None and kept_nodata is None and not self._nodata_pixel:
            self._nodata_pixel = NodataPixel((nodata,) * (blank.shape[2] - len(page.extrasamples)))
        if self._colors.is_unconverted:
            space = getattr(page.photometric, "name", page.photometric)
            raise InputError(f"is a TIFF whose {space} colours cannot be converted", "save it as RGB")
        bands = _bands(pages, described, channels)
        if stack and not any(band.name for band in bands):
            bands = named(bands, stack.channel_names, channels)
        alpha = _alpha_channel(page, bands, channels) if len(pages) == 1 else None
        has_missing_tiles = self._segments[0].missing is not None
        self.header = Header(
            "tiff",
            PictureInfo(
                (*size, channels),
                pixel.dtype,
                orientation=orientation,
                palette=self._colors.palette if len(pages) == 1 else None,
                geo=ground,
                nodata=kept_nodata,
                has_validity=mask is not None or self._nodata_pixel is not None or has_missing_tiles,
                pixel_size=pixel_size_of(described),
                levels=levels_of(
                    pages, [page for page in previews if not _needs_libtiff(page)], bool(ground)
                ),
                stack=stack,
                channels=ChannelMeta(
                    alpha=alpha,
                    premultiplied=alpha is not None and EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
                    bands=bands,
                ),
            ),
            least_bytes=self._segments[0].least_bytes,
            profile=profile,
            unread_georeference=unread_georeference,
            is_converted=bool(planes),
            planes=planes,
            unread=unread,
            has_blocks=self._fits_a_window(pixel.nbytes),
        )
        if alpha is not None and options.judge_alpha and not options.ignore_alpha:
            self._judge_alpha(alpha)
        if options.validity:
            if not (self._nodata_pixel or has_missing_tiles):
                raise InputError("has lost its mask of valid pixels", "write it again")
            self.header = Header(
                "tiff",
                PictureInfo((*size, 1), UINT8, orientation=orientation),
                has_blocks=self.header.has_blocks,
            )

    def _judge_alpha(self, channel: int) -> None:
        header, segments = self.header, self._segments[0]
        if (
            not header.has_blocks
            or self._source.size < header.least_bytes
            or segments.samples != header.info.shape[2]
        ):
            return  # a strip is too large to try, or the colours come from a palette or from inks
        if header.info.channels.bands and header.info.channels.bands[channel].color.lower() == "alpha":
            return  # no program writes that by default
        parts = map(self._colors, segments.spread_over(self._source, header.info.shape[:2]))
        meaning = meaning_of(channel, header.info.channels.premultiplied, parts)
        if meaning == "alpha":
            return
        self.header = header.with_info(
            channels=header.info.channels._replace(alpha=None, premultiplied=False)
        )
        self.header = self.header._replace(has_false_alpha=meaning == "band")
        if meaning == "coverage" and not header.info.has_validity:
            self._nodata_pixel = NodataPixel((0,), channel)
            self.header = self.header.with_info(has_validity=True)

    def pixels(self) -> Array:
        if self._for_libtiff:
            return self._rgb_by_libtiff(self._for_libtiff)
        height, width, _ = self.header.info.shape
        rows, columns = self.block_size
        if rows >= height and columns >= width:
            return self.read_block(self._source, 0, 0)
        pixels = np.empty(self.header.info.shape, self.header.info.dtype)
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                pixels[top : top + rows, left : left + columns] = self.read_block(self._source, top, left)
        return pixels

    def read_block(self, source: ByteSource, top: int, left: int) -> Array:
        height = min(self.block_size[0], self.header.info.shape[0] - top)
        width = min(self.block_size[1], self.header.info.shape[1] - left)
        missing = self._segments[0].missing
        if self._validity and missing is not None:
            is_missing = missing[top // self.block_size[0], left // self.block_size[1]]
            return np.full((height, width, 1), 0 if is_missing else 255, np.uint8)
        parts = [segments.read(source, top, left, height, width) for segments in self._segments]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        if self._validity and self._nodata_pixel:
            return self._nodata_pixel.is_valid(samples) * np.uint8(255)
        return self._colors(samples)

    def _lay_out(self, pages: list[TiffPage], blank: float) -> None:
        self._segments = [Segments(page, self._source, blank) for page in pages]
        self.block_size = self._segments[0].block_size
        if any(segments.block_size != self.block_size for segments in self._segments):
            raise InputError(
                "is a TIFF whose channels differ in their strips or tiles", "save them all alike"
            )

    def _fits_a_window(self, pixel_bytes: int) -> bool:
        return self.block_size[0] * self.block_size[1] * pixel_bytes <= MAX_WINDOWED_BLOCK_BYTES

    def _rgb_by_libtiff(self, page: TiffPage) -> Array:
        import imagecodecs

        if len(page.treeindex) > 1:
            raise InputError(
                "is a TIFF whose YCbCr or CIELAB image is nested in its thumbnail", "save it as RGB"
            )
        check_subsampled(page, self._source)
        rgb = imagecodecs.tiff_decode(self._source.whole(), page.index, asrgb=True)[:, :, :3]
        # libtiff applies the mirrors of the orientation, but not its transpose. This undoes them.
        down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(self.header.info.orientation - 1) % 4]
        return np.ascontiguousarray(rgb[::down, ::across])


def _needs_libtiff(page: TiffPage) -> bool:
    """Whether the colours are in a form that only libtiff turns into RGB."""
    if page.samplesperpixel != 3:
        return False
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_old_jpeg = page.compression == COMPRESSION.OJPEG
        return page.compression not in TIFF.IMAGE_COMPRESSIONS or is_old_jpeg or page.shaped[0] > 1
    return page.photometric == PHOTOMETRIC.CIELAB


def _georeference(page: TiffPage, source: ByteSource) -> geo.Geo | None:
    numbers = {
        code: tuple(np.ravel(page.tags.valueof(code, ())).astype(float).tolist()) for code in geo.NUMBER_TAGS
    }
    tag = page.tags.get(geo.KEY_TEXT)
    text = b"" if tag is None else source.at(tag.valueoffset, tag.count)  # tifffile would strip and recode it
    return geo.Geo.from_tags(numbers, text)


def _bands(pages: list[TiffPage], described: TiffPage, channels: int) -> tuple[Band, ...]:
    """Describes each channel. Returns nothing if a TIFF that is written from them needs no description."""
    page = pages[0]
    if channels != len(pages) * page.samplesperpixel:
        return ()  # a palette or CMYK has become RGB
    # Three or four channels are written as RGB, and any other number as gray, so only the rest is noted.
    colors = [""] * channels
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if is_rgb and channels > 4:
        colors[:3] = "Red", "Green", "Blue"
    elif not is_rgb and channels in (3, 4):
        colors[:3] = "Gray", "Undefined", "Undefined"
    names = ome_channel_names(described)
    names = names[:channels] if len(names) >= channels else [""] * channels
    bands = [Band(name, color) for name, color in zip(names, colors, strict=True)]
    if isinstance(xml := described.tags.valueof(GDAL_METADATA), str):
        bands = with_gdal_metadata(bands, xml)
    return tuple(bands) if any(band != Band() for band in bands) else ()


def _alpha_channel(page: TiffPage, bands: tuple[Band, ...], channels: int) -> int | None:
    """Finds the channel that the file calls alpha. GDAL's word on a band wins over the TIFF's own."""
    if page.photometric == PHOTOMETRIC.PALETTE and channels == 3:
        return None  # the extra samples of a 16-bit palette image are dropped
    first_extra = channels - len(page.extrasamples)
    for channel in range(channels):
        is_alpha = channel >= first_extra and page.extrasamples[channel - first_extra] in _ALPHAS
        color = bands[channel].color if bands else ""
        if color.lower() == "alpha" or (is_alpha and color in ("", "Undefined")):
            return channel
    return None
