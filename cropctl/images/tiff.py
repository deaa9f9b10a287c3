"""Reads the first page of a TIFF or BigTIFF, whole or by block. tifffile parses it and decodes its segments.

A segment is a strip or a tile as the file stores it. A block is what we decode in one call: one tile or a run
of strips, with all its channels.
"""

import struct
from operator import add

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images import geo
from cropctl.images.blocks import BLOCK_BYTES, rows_per_block
from cropctl.images.geo import NODATA, parse_nodata
from cropctl.images.header import ORIENTATION_TAG, UINT8, Header, valid_orientation
from cropctl.images.source import ByteSource
from cropctl.images.tiff_colors import TiffColors

MAX_WINDOWED_BLOCK_BYTES = 128 << 20

_GEO_NUMBERS = (geo.PIXEL_SCALE, geo.TIEPOINTS, geo.MATRIX, geo.KEYS, geo.KEY_NUMBERS)
_PIXEL_TAGS = (256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339, 347)
_NEEDED_TAGS = frozenset({*_PIXEL_TAGS, *_GEO_NUMBERS, geo.KEY_TEXT, NODATA})


class TiffReader:
    """Reads one image of a TIFF file."""

    def __init__(self, source: ByteSource, as_mask: bool) -> None:
        self._source = source
        page = _first_page(source)
        if page.dtype is None or page.dtype.kind not in "biuf":
            content = page.dtype or f"{page.bitspersample}-bit"
            raise InputError(f"is a TIFF of {content} samples; convert it to integers or floats")
        orientation = valid_orientation(page.tags.valueof(ORIENTATION_TAG))
        size = page.imagelength, page.imagewidth
        self._by_libtiff = _needs_libtiff(page)
        if self._by_libtiff:
            self.header = Header("tiff", (*size, 3), UINT8, orientation, geo=_georeference(page, source))
            return
        if page.compression not in TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise InputError(
                f"is a TIFF with compression {name}, which cannot be decoded; save it with deflate"
            )

        self._stored = UINT8 if page.dtype == bool else page.dtype
        self._samples = page.samplesperpixel
        self._colors = TiffColors(page, as_mask)
        self._lay_out(page)
        stored_nodata = parse_nodata(str(page.tags.valueof(NODATA)), self._stored)
        self._blank = np.full((1, 1, self._samples), stored_nodata or 0, self._stored)
        pixel = self._colors(self._blank)
        block_bytes = self.block_size[0] * self.block_size[1] * pixel.nbytes
        self.header = Header(
            "tiff",
            (*size, pixel.shape[2]),
            pixel.dtype,
            orientation,
            self._colors.palette,
            _georeference(page, source),
            None if stored_nodata is None else self._colors.nodata(self._blank),
            windowed=block_bytes <= MAX_WINDOWED_BLOCK_BYTES,
        )

    def pixels(self) -> Array:
        if self._by_libtiff:
            return self._rgb_by_libtiff()
        height, width, _ = self.header.shape
        rows, columns = self.block_size
        if rows >= height and columns >= width:
            return self.read_block(self._source, 0, 0)
        pixels = np.empty(self.header.shape, self.header.dtype)
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                pixels[top : top + rows, left : left + columns] = self.read_block(self._source, top, left)
        return pixels

    def read_block(self, source: ByteSource, top: int, left: int) -> Array:
        height = min(self.block_size[0], self.header.shape[0] - top)
        width = min(self.block_size[1], self.header.shape[1] - left)
        block = np.empty((height, width, self._samples), self._stored)
        rows, columns = self._segment_size
        for plane in range(self._planes):
            target = block if self._planes == 1 else block[:, :, plane : plane + 1]
            for y in range(0, height, rows):
                index = plane * self._per_plane + (top + y) // rows * self._across + left // columns
                offset, count = self._offsets[index], self._counts[index]
                if offset:
                    segment = self._decode(source.at(offset, count), index, **self._jpeg_parts)[0]
                    assert segment is not None
                    target[y : y + rows] = segment[0, : height - y, :width]
                else:  # a sparse file leaves empty segments out
                    target[y : y + rows] = self._blank.flat[0]
        return self._colors(block)

    def _lay_out(self, page: TiffPage) -> None:
        height, width = page.imagelength, page.imagewidth
        self._planes = page.shaped[0]
        if page.is_tiled:
            self._segment_size = self.block_size = page.tilelength, page.tilewidth
        else:
            if page.compression == COMPRESSION.NONE:
                _split_long_strips(page, self._source)
            rows = page.rowsperstrip
            self._segment_size = rows, width
            strips = max(rows_per_block(width * self._samples * self._stored.itemsize) // rows, 1)
            self.block_size = strips * rows, width
        self._across = -(-width // self._segment_size[1])
        layers = -(-page.imagedepth // page.tiledepth)
        self._per_plane = layers * -(-height // self._segment_size[0]) * self._across
        self._offsets, self._counts = page.dataoffsets, page.databytecounts
        if min(len(self._offsets), len(self._counts)) < self._planes * self._per_plane:
            raise ValueError(f"it lists too few strips or tiles for {width}x{height} pixels")
        self._decode = page.decode
        self._jpeg_parts = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}

    def _rgb_by_libtiff(self) -> Array:
        import imagecodecs

        rgb = imagecodecs.tiff_decode(self._source.whole(), 0, asrgb=True)[:, :, :3]
        # libtiff applies the mirrors of the orientation, but not its transpose. This undoes them.
        down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(self.header.orientation - 1) % 4]
        return np.ascontiguousarray(rgb[::down, ::across])


def _first_page(source: ByteSource) -> TiffPage:
    """Parses the first page, and checks that its tags and pixels lie inside the file.

    tifffile would only log what is cut off, and go on without it.
    """
    start = source.at(0, 16)
    order = "<" if start.startswith(b"II") else ">"
    big = b"+" in start[2:4]
    (directory,) = struct.unpack_from(order + ("8xQ" if big else "4xI"), start)
    counter, entry = (struct.Struct(order + code) for code in (("Q", "H18x") if big else ("H", "H10x")))
    (count,) = counter.unpack(source.at(directory, counter.size))
    listed = {code for (code,) in entry.iter_unpack(source.at(directory + counter.size, count * entry.size))}

    # For these kinds tifffile would load every page.
    page = TiffFile(source.as_file(), is_lsm=False, is_scanimage=False, is_ndpi=False).pages.first
    if lost := sorted(code for code in listed & _NEEDED_TAGS if code not in page.tags):
        raise EOFError(f"tag {lost[0]} is cut off")
    source.require(max(map(add, page.dataoffsets, page.databytecounts), default=0))
    return page


def _needs_libtiff(page: TiffPage) -> bool:
    """Whether the colours are in a form that only libtiff turns into RGB."""
    if page.samplesperpixel != 3:
        return False
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression not in TIFF.IMAGE_COMPRESSIONS or page.compression == 6 or page.shaped[0] > 1
    return page.photometric == PHOTOMETRIC.CIELAB


def _split_long_strips(page: TiffPage, source: ByteSource) -> None:
    """Redescribes long uncompressed strips as short ones, so that a window need not read a whole strip."""
    if not isinstance(page.bitspersample, int) or 0 in page.dataoffsets:
        return
    planes, layers, height, width, samples = page.shaped
    row_bytes = -(-width * samples * page.bitspersample // 8)
    old = page.rowsperstrip
    if old * row_bytes <= BLOCK_BYTES:
        return
    most = rows_per_block(row_bytes)
    new = most if old >= height else next(rows for rows in range(most, 0, -1) if old % rows == 0)
    source.require(planes * layers * height * row_bytes)
    per_layer = -(-height // old)
    starts = [(layer, top) for layer in range(planes * layers) for top in range(0, height, new)]
    page.dataoffsets = tuple(
        page.dataoffsets[layer * per_layer + top // old] + top % old * row_bytes for layer, top in starts
    )
    page.databytecounts = tuple(min(new, height - top) * row_bytes for _, top in starts)
    page.rowsperstrip = new


def _georeference(page: TiffPage, source: ByteSource) -> geo.Geo | None:
    numbers = {
        code: tuple(np.ravel(page.tags.valueof(code, ())).astype(float).tolist()) for code in _GEO_NUMBERS
    }
    tag = page.tags.get(geo.KEY_TEXT)
    text = b"" if tag is None else source.at(tag.valueoffset, tag.count)  # tifffile would strip and recode it
    has_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    return geo.Geo.from_tags(numbers, text, page.samplesperpixel - 1 if has_alpha else None)
