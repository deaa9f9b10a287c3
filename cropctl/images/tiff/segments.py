"""Decodes the strips or tiles of one TIFF page. Both are called segments, as in tifffile."""

from collections.abc import Iterator
from operator import add

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, TIFF, TiffPage

from cropctl.core.types import Array, DType, Size
from cropctl.images.blocks import rows_per_block
from cropctl.images.header import UINT8
from cropctl.images.names import NeedsPath
from cropctl.images.reading import ByteSource
from cropctl.images.tiff.microscopy import missing_tiles

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_BLACK_RUNS = b"\x35\xff"  # in fax codes: no white pixels, then black ones
_FAX_LINE_END = bytes(11) + b"\1"  # with a byte for each bit
_JPEG_2000 = (33003, 33004, 33005, 34712)
_APERIO_YCBCR = 33003
_JPEG_SPACES = {1: "GRAYSCALE", 3: "RGB", 4: "CMYK"}  # by the number of samples
_SUBSAMPLING_TAG = 530

# The most bytes of pixels that one stored byte can give
_BEST_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.LZW: 4096,
    COMPRESSION.JPEG: 4096,
    COMPRESSION.ADOBE_DEFLATE: 1032,
    COMPRESSION.DEFLATE: 1032,
    COMPRESSION.PACKBITS: 64,
}
_LARGEST_SPARE_TILE_BYTES = 1 << 30
_MOST_SPREAD_SEGMENTS = 64
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # steps of this ratio fill a range most evenly


class Segments:
    """Reads blocks of a page's stored samples. A block is one tile or a run of strips, with all its samples.

    tifffile pads a segment that is too short. So segments are decompressed and measured here, and tifffile
    only unpacks their bytes.
    """

    def __init__(self, page: TiffPage, source: ByteSource, blank: float, block_bytes: int) -> None:
        """`blank` is the value of the segments that a sparse file leaves out."""
        if page.compression not in TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise NeedsPath(f"is a TIFF with compression {name}", "save it with deflate")
        require_all_segments(page, source)
        self.dtype = stored_dtype_of(page)
        self.samples = page.samplesperpixel
        self._blank = blank
        # Either one plane holds all the samples of a pixel, or each sample has a plane of its own.
        self._planes, _, _, _, self._plane_samples = page.shaped
        self._measure_segments(page, source, block_bytes)
        self._locate_segments(page)
        self._choose_decoder(page)

    def _measure_segments(self, page: TiffPage, source: ByteSource, block_bytes: int) -> None:
        self._is_tiled = page.is_tiled
        if page.is_tiled:
            self._rows = page.tilelength
            self._columns = page.tilewidth
            self.block_size = (self._rows, self._columns)
        else:
            if page.compression == COMPRESSION.NONE:
                _split_long_strips(page, source, block_bytes)
            self._rows = page.rowsperstrip
            self._columns = page.imagewidth
            block_rows = rows_per_block(self._columns * self.samples * self.dtype.itemsize, block_bytes)
            strips_per_block = max(block_rows // self._rows, 1)
            self.block_size = (strips_per_block * self._rows, self._columns)

        bits = page.bitspersample
        pixel_bits = self._plane_samples * bits if isinstance(bits, int) else sum(bits)
        self._row_bytes = -(-self._columns * pixel_bits // 8)
        self._segment_bytes = page.tiledepth * self._rows * self._row_bytes
        if self._segment_bytes > max(4 * page.nbytes, _LARGEST_SPARE_TILE_BYTES):
            raise ValueError(f"its tiles of {self._columns}x{self._rows} are far larger than the image")

    def _locate_segments(self, page: TiffPage) -> None:
        _, _, height, width, _ = page.shaped
        self._segments_across = -(-width // self._columns)
        layers = -(-page.imagedepth // page.tiledepth)
        segments_down = -(-height // self._rows)
        self._segments_per_plane = layers * segments_down * self._segments_across

        self._offsets = page.dataoffsets
        self._lengths = page.databytecounts
        self.missing_tiles = missing_tiles(page)
        if self.missing_tiles is not None:  # they get the offset 0, as in a sparse file
            self._offsets = tuple(np.where(self.missing_tiles.ravel(), 0, self._offsets).tolist())
        if min(len(self._offsets), len(self._lengths)) < self._planes * self._segments_per_plane:
            raise ValueError(f"it lists too few strips or tiles for {width}x{height} pixels")

        self.least_bytes = 0
        best_ratio = _BEST_RATIOS.get(page.compression)
        if best_ratio and self._offsets[0]:
            self.least_bytes = min(self._rows, height) * self._row_bytes // best_ratio

    def _choose_decoder(self, page: TiffPage) -> None:
        self._compression = page.compression
        self._are_bits_reversed = page.fillorder == FILLORDER.LSB2MSB
        self._jpeg_parts = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}

        # libtiff converts only YCbCr, where libjpeg would take any three components for it.
        self._is_unconverted_jpeg = False
        if page.compression == COMPRESSION.JPEG:
            is_bare_gray = page.photometric == PHOTOMETRIC.MINISBLACK and not page.is_jfif
            self._is_unconverted_jpeg = self._planes > 1 or is_bare_gray

        self._is_ycbcr_jpeg_2000 = False
        if page.compression in _JPEG_2000 and self._plane_samples == 3:
            if page.is_svs:  # other programs give this code to RGB, so it means YCbCr only in Aperio's slides
                self._is_ycbcr_jpeg_2000 = page.compression == _APERIO_YCBCR
            else:
                self._is_ycbcr_jpeg_2000 = page.photometric == PHOTOMETRIC.YCBCR

        self._decompresses_to_bytes = (
            page.compression not in TIFF.IMAGE_COMPRESSIONS and page.compression not in _FAX
        )
        if self._decompresses_to_bytes:  # which is done here, so tifffile must not do it again
            page.compression = COMPRESSION.NONE
            page.fillorder = FILLORDER.MSB2LSB
        self._unpack = page.decode

    def read(self, source: ByteSource, top: int, left: int, height: int, width: int) -> Array:
        """Returns the block with that corner and size, as (height, width, samples)."""
        block = np.empty((height, width, self.samples), self.dtype)
        for plane in range(self._planes):
            target = block if self._planes == 1 else block[:, :, plane : plane + 1]
            top_index = plane * self._segments_per_plane + left // self._columns
            for y in range(0, height, self._rows):
                index = top_index + (top + y) // self._rows * self._segments_across
                part = target[y : y + self._rows]
                offset = self._offsets[index]
                if not offset:
                    part[...] = self._blank
                    continue
                segment = self._decode(source.at(offset, self._lengths[index]), index, len(part))
                shape = segment.shape
                if shape[0] < len(part) or shape[1] < width or shape[2] != self._plane_samples:
                    raise ValueError(f"strip or tile {index} has the shape {shape}")
                if shape == block.shape and segment.dtype == block.dtype and segment.flags.carray:
                    return segment  # it is the whole block, so a copy is saved
                part[...] = segment[: len(part), :width]
        return block

    def spread_over(self, source: ByteSource, size: Size) -> Iterator[Array]:
        """Yields strips or tiles from all over an image of that size. The first are far from each other."""
        height, width = size
        count = -(-height // self._rows) * self._segments_across
        seen = set()
        for step in range(_MOST_SPREAD_SEGMENTS):
            index = int(count * ((0.5 + step * _GOLDEN_RATIO) % 1))
            if index in seen:
                continue
            seen.add(index)
            row, column = divmod(index, self._segments_across)
            top = row * self._rows
            left = column * self._columns
            yield self.read(
                source, top, left, min(self._rows, height - top), min(self._columns, width - left)
            )

    def _decode(self, data: bytes, index: int, rows: int) -> Array:
        """Decodes one segment, of which the first `rows` rows lie in the image."""
        if self._decompresses_to_bytes:
            data = self._decompress(data, index, rows)
        elif self._compression == COMPRESSION.JPEG:
            _require_jpeg_end(data, index)

        if self._is_unconverted_jpeg:
            space = _JPEG_SPACES.get(self._plane_samples)  # the same in and out, so nothing is converted
            tables = self._jpeg_parts["jpegtables"]
            samples = imagecodecs.jpeg_decode(data, tables=tables, colorspace=space, outcolorspace=space)
            return np.atleast_3d(samples)
        if self._is_ycbcr_jpeg_2000:
            from cropctl.images.jpeg2000 import decode_ycbcr

            return decode_ycbcr(data)

        layers = self._unpack(data, index, **self._jpeg_parts)[0]
        assert layers is not None
        segment: Array = layers[0]
        if self._compression in _FAX and not segment[rows - 1].any() and self._is_fax_cut(data, index, rows):
            raise ValueError(f"strip or tile {index} has too few rows")
        return segment

    def _is_fax_cut(self, data: bytes, index: int, rows: int) -> bool:
        """True if a blank last row is one that is missing. The fax decoders do not tell the two apart."""
        if self._compression == COMPRESSION.CCITTRLE:  # it has no end codes, but reads on only if it must
            as_stored = self._unpack(data, index)[0]
            extended = self._unpack(data + _BLACK_RUNS * 4, index)[0]
            return as_stored is None or extended is None or not np.array_equal(as_stored, extended)
        stream = np.frombuffer(data, np.uint8)
        bits = np.unpackbits(stream, bitorder="little" if self._are_bits_reversed else "big")
        line_ends = bits.tobytes().count(_FAX_LINE_END)
        if self._compression == COMPRESSION.CCITTFAX4:
            return line_ends < 2
        return 0 < line_ends < rows

    def _decompress(self, data: bytes, index: int, rows: int) -> bytes:
        if self._are_bits_reversed:
            data = bytes(imagecodecs.bitorder_decode(data))
        if self._compression == COMPRESSION.LERC:
            data = self._decompress_lerc(data)
        elif self._compression != COMPRESSION.NONE:
            unpacked_bytes = self._rows * self._columns * self._plane_samples * self.dtype.itemsize
            data = TIFF.DECOMPRESSORS[self._compression](data, out=max(self._segment_bytes, unpacked_bytes))
        _require_length(data, rows * self._row_bytes, index)
        if self._is_tiled and len(data) < self._segment_bytes:
            # Some writers leave out the rows of a tile that lie below the image.
            return bytes(data).ljust(self._segment_bytes, b"\0")
        return data

    def _decompress_lerc(self, data: bytes) -> bytes:
        """Decodes LERC as libtiff does. Its mask of valid pixels stands for NaN, or for an alpha channel."""
        values, valid = imagecodecs.lerc_decode(data, masks=True)
        if valid is not None and valid.ndim == 3:  # the bands differ in their masks, so each is stored alone
            values = np.moveaxis(values, 0, 2)
            valid = np.moveaxis(valid, 0, 2)
        rows = len(values)
        values = values.reshape(rows, self._columns, -1)
        valid = np.ones((), bool) if valid is None else valid.reshape(rows, self._columns, -1)
        if values.dtype.kind == "f":
            values = np.where(valid, values, np.nan)
        elif values.shape[2] == self._plane_samples - 1:
            alpha = np.broadcast_to(valid * np.uint8(255), (rows, self._columns, 1))
            values = np.dstack([values, alpha])
        return values.tobytes()


def stored_dtype_of(page: TiffPage) -> DType:
    """Returns the dtype of a page's decoded samples, in which a single bit takes a byte."""
    assert page.dtype is not None
    return UINT8 if page.dtype == bool else page.dtype


def _split_long_strips(page: TiffPage, source: ByteSource, block_bytes: int) -> None:
    """Redescribes long uncompressed strips as short ones, so that a window need not read a whole strip."""
    if not isinstance(page.bitspersample, int) or 0 in page.dataoffsets:
        return
    planes, layers, height, width, samples = page.shaped
    row_bytes = -(-width * samples * page.bitspersample // 8)
    long_rows = page.rowsperstrip
    if long_rows * row_bytes <= block_bytes:
        return
    short_rows = rows_per_block(row_bytes, block_bytes)
    if long_rows < height:
        while long_rows % short_rows:  # a short strip must not span two long ones
            short_rows -= 1
    source.require(planes * layers * height * row_bytes)

    long_strips_per_layer = -(-height // long_rows)
    offsets = []
    lengths = []
    for layer in range(planes * layers):
        for top in range(0, height, short_rows):
            long_strip, row = divmod(top, long_rows)
            offsets.append(page.dataoffsets[layer * long_strips_per_layer + long_strip] + row * row_bytes)
            lengths.append(min(short_rows, height - top) * row_bytes)
    page.dataoffsets = tuple(offsets)
    page.databytecounts = tuple(lengths)
    page.rowsperstrip = short_rows


def require_all_segments(page: TiffPage, source: ByteSource) -> None:
    """Raises EOFError if the file ends before the page's last segment does."""
    ends = map(add, page.dataoffsets, page.databytecounts)
    source.require(max(ends, default=0))


def check_segments_for_libtiff(page: TiffPage, source: ByteSource) -> None:
    """Checks that the segments of a YCbCr or CIELAB page are whole. libtiff would fill in what is missing."""
    if page.compression == COMPRESSION.OJPEG:
        return
    for index, (offset, length) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=False)):
        data = source.at(offset, length)
        if page.compression == COMPRESSION.JPEG:
            _require_jpeg_end(data, index)
        elif page.compression in _BEST_RATIOS and page.fillorder != FILLORDER.LSB2MSB:
            needed = _subsampled_bytes(page, index)
            _require_length(TIFF.DECOMPRESSORS[page.compression](data), needed, index)


def _subsampled_bytes(page: TiffPage, index: int) -> int:
    """Returns the least bytes that one segment of a YCbCr or CIELAB page holds, once it is decompressed."""
    planes = page.shaped[0]
    if page.is_tiled:
        rows = page.tilelength
        columns = page.tilewidth
    else:
        strips_per_plane = len(page.dataoffsets) // planes
        top = index % strips_per_plane * page.rowsperstrip
        rows = min(page.rowsperstrip, page.imagelength - top)
        columns = page.imagewidth
    # A cell is the pixels that share their two chromas. Each pixel has its own luma.
    cell_width = cell_height = 1
    if page.photometric == PHOTOMETRIC.YCBCR:
        cell_width, cell_height = page.tags.valueof(_SUBSAMPLING_TAG, (2, 2))
    cells = -(-rows // cell_height) * -(-columns // cell_width)
    samples_per_cell = cell_width * cell_height + 2 if planes == 1 else 1
    return cells * samples_per_cell * page.bitspersample // 8


def _require_length(data: bytes, needed: int, index: int) -> None:
    if len(data) < needed:
        raise ValueError(f"strip or tile {index} holds {len(data):,} of {needed:,} bytes")


def _require_jpeg_end(data: bytes, index: int) -> None:
    if data.rfind(b"\xff\xd9") < 0:
        raise ValueError(f"strip or tile {index} has no end marker")
