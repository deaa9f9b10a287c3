"""Decodes the strips or tiles of one TIFF page. Both are called segments, as in tifffile."""

from collections.abc import Iterator
from operator import add

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, TIFF, TiffPage

from cropctl.core.types import Array, Size
from cropctl.errors import InputError
from cropctl.images.aperio import missing_tiles
from cropctl.images.blocks import BLOCK_BYTES, rows_per_block
from cropctl.images.header import UINT8
from cropctl.images.source import ByteSource

_FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_BLACK_RUNS = b"\x35\xff"  # in fax codes: no white pixels, then black ones
_JPEG_2000 = (33003, 33004, 33005, 34712)
_APERIO_YCBCR = 33003
# The most bytes of pixels that one stored byte can give: none, LZW, JPEG, deflate (twice) and PackBits.
_BEST_RATIOS = {1: 1, 5: 4096, 7: 4096, 8: 1032, 32946: 1032, 32773: 64}
_MOST_SPREAD, _GOLDEN_RATIO = 64, (1 + 5**0.5) / 2  # steps of that ratio fill a range most evenly
_LARGEST_SPARE_TILE_BYTES = 1 << 30


class Segments:
    """Reads blocks of a page's stored samples. A block is one tile or a run of strips, with all its samples.

    tifffile pads a segment that is too short. So segments are decompressed and measured here, and tifffile
    only unpacks their bytes.
    """

    def __init__(self, page: TiffPage, source: ByteSource, blank: float) -> None:
        """`blank` is the value of the segments that a sparse file leaves out."""
        assert page.dtype is not None
        if page.compression not in TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise InputError(
                f"is a TIFF with compression {name}, which cannot be decoded", "save it with deflate"
            )
        source.require(max(map(add, page.dataoffsets, page.databytecounts), default=0))
        self.dtype = UINT8 if page.dtype == bool else page.dtype
        self.samples, self._blank = page.samplesperpixel, blank
        self._compression, self._bits_reversed = page.compression, page.fillorder == FILLORDER.LSB2MSB
        self._lay_out(page, source)
        self._jpeg_parts = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
        # libtiff converts only YCbCr, where libjpeg would take any three components for it.
        self._is_plain_jpeg = page.compression == COMPRESSION.JPEG and (
            self._planes > 1 or (page.photometric == PHOTOMETRIC.MINISBLACK and not page.is_jfif)
        )
        # Other programs give 33003 to RGB, so it means YCbCr only in Aperio's slides.
        self._is_ycbcr_2000 = (
            page.compression in _JPEG_2000
            and self._depth == 3
            and (page.compression == _APERIO_YCBCR if page.is_svs else page.photometric == PHOTOMETRIC.YCBCR)
        )
        self._holds_bytes = page.compression not in TIFF.IMAGE_COMPRESSIONS and page.compression not in _FAX
        if self._holds_bytes:
            page.compression, page.fillorder = COMPRESSION.NONE, FILLORDER.MSB2LSB
        self._unpack = page.decode

    def read(self, source: ByteSource, top: int, left: int, height: int, width: int) -> Array:
        """Returns the block with that corner and size, as (height, width, samples)."""
        block = np.empty((height, width, self.samples), self.dtype)
        rows, columns = self._size
        for plane in range(self._planes):
            target = block if self._planes == 1 else block[:, :, plane : plane + 1]
            for y in range(0, height, rows):
                index = plane * self._per_plane + (top + y) // rows * self._across + left // columns
                part = target[y : y + rows]
                if offset := self._offsets[index]:
                    segment = self._decoded(source.at(offset, self._counts[index]), index, len(part))
                    if (
                        segment.shape[0] < len(part)
                        or segment.shape[1] < width
                        or segment.shape[2] != self._depth
                    ):
                        raise ValueError(f"strip or tile {index} has the shape {segment.shape}")
                    if segment.shape == block.shape and segment.dtype == block.dtype and segment.flags.carray:
                        return segment  # it is the whole block, so a copy is saved
                    part[...] = segment[: len(part), :width]
                else:
                    part[...] = self._blank
        return block

    def spread_over(self, source: ByteSource, size: Size) -> Iterator[Array]:
        """Yields strips or tiles from all over an image of that size. The first are far from each other."""
        rows, columns = self._size
        count = -(-size[0] // rows) * self._across
        places = (int(count * ((0.5 + n * _GOLDEN_RATIO) % 1)) for n in range(_MOST_SPREAD))
        for index in dict.fromkeys(places):
            top, left = index // self._across * rows, index % self._across * columns
            yield self.read(source, top, left, min(rows, size[0] - top), min(columns, size[1] - left))

    def _lay_out(self, page: TiffPage, source: ByteSource) -> None:
        self._planes, _, height, width, self._depth = page.shaped
        if page.is_tiled:
            self._size = self.block_size = page.tilelength, page.tilewidth
        else:
            if page.compression == COMPRESSION.NONE:
                _split_long_strips(page, source)
            self._size = page.rowsperstrip, width
            rows = rows_per_block(width * self.samples * self.dtype.itemsize)
            self.block_size = max(rows // page.rowsperstrip, 1) * page.rowsperstrip, width
        bits = page.bitspersample
        self._row_bytes = -(
            -self._size[1] * (self._depth * bits if isinstance(bits, int) else sum(bits)) // 8
        )
        self._bytes = page.tiledepth * self._size[0] * self._row_bytes
        self._is_tiled = page.is_tiled
        if self._bytes > max(4 * page.nbytes, _LARGEST_SPARE_TILE_BYTES):
            raise ValueError(f"its tiles of {self._size[1]}x{self._size[0]} are far larger than the image")
        self._across = -(-width // self._size[1])
        layers = -(-page.imagedepth // page.tiledepth)
        self._per_plane = layers * -(-height // self._size[0]) * self._across
        self._offsets, self._counts = page.dataoffsets, page.databytecounts
        self.missing = missing_tiles(page)
        if self.missing is not None:  # as a sparse file has it
            self._offsets = tuple(np.where(self.missing.ravel(), 0, self._offsets).tolist())
        if min(len(self._offsets), len(self._counts)) < self._planes * self._per_plane:
            raise ValueError(f"it lists too few strips or tiles for {width}x{height} pixels")
        ratio = _BEST_RATIOS.get(page.compression)
        self.least_bytes = (
            min(self._size[0], height) * self._row_bytes // ratio if ratio and self._offsets[0] else 0
        )

    def _decoded(self, data: bytes, index: int, rows: int) -> Array:
        """Decodes one segment, of which the first `rows` rows lie in the image."""
        if self._holds_bytes:
            data = self._decompressed(data, index, rows)
        elif self._compression == COMPRESSION.JPEG:
            require_jpeg_end(data, index)
        if self._is_plain_jpeg:
            space = {1: "GRAYSCALE", 3: "RGB", 4: "CMYK"}.get(
                self._depth
            )  # the same in and out: no conversion
            tables = self._jpeg_parts["jpegtables"]
            return np.atleast_3d(
                imagecodecs.jpeg_decode(data, tables=tables, colorspace=space, outcolorspace=space)
            )
        if self._is_ycbcr_2000:
            from cropctl.images.jpeg2000 import decode_ycbcr

            return decode_ycbcr(data)
        segment = self._unpack(data, index, **self._jpeg_parts)[0]
        assert segment is not None
        if (
            self._compression in _FAX
            and not segment[0, rows - 1].any()
            and self._fax_is_cut(data, index, rows)
        ):
            raise ValueError(f"strip or tile {index} has too few rows")
        layer: Array = segment[0]
        return layer

    def _fax_is_cut(self, data: bytes, index: int, rows: int) -> bool:
        """Whether a blank last row is one that is missing. The fax decoders do not tell the two apart."""
        if self._compression == COMPRESSION.CCITTRLE:  # it has no end codes, but reads on only if it must
            cut, longer = (self._unpack(part, index)[0] for part in (data, data + _BLACK_RUNS * 4))
            return cut is None or longer is None or not np.array_equal(cut, longer)
        bits = np.unpackbits(
            np.frombuffer(data, np.uint8), bitorder="little" if self._bits_reversed else "big"
        )
        line_ends = bits.tobytes().count(bytes(11) + b"\1")
        return line_ends < 2 if self._compression == COMPRESSION.CCITTFAX4 else 0 < line_ends < rows

    def _decompressed(self, data: bytes, index: int, rows: int) -> bytes:
        if self._bits_reversed:
            data = bytes(imagecodecs.bitorder_decode(data))
        if self._compression == COMPRESSION.LERC:
            data = self._from_lerc(data)
        elif self._compression != COMPRESSION.NONE:
            room = max(self._bytes, self._size[0] * self._size[1] * self._depth * self.dtype.itemsize)
            data = TIFF.DECOMPRESSORS[self._compression](data, out=room)
        require_length(data, rows * self._row_bytes, index)
        # Some writers leave out the rows of a tile that lie below the image.
        return bytes(data).ljust(self._bytes, b"\0") if self._is_tiled and len(data) < self._bytes else data

    def _from_lerc(self, data: bytes) -> bytes:
        """Decodes LERC as libtiff does. Its mask of valid pixels stands for NaN, or for an alpha channel."""
        values, valid = imagecodecs.lerc_decode(data, masks=True)
        if valid is not None and valid.ndim == 3:  # the bands differ in their masks, so each is stored alone
            values, valid = np.moveaxis(values, 0, 2), np.moveaxis(valid, 0, 2)
        values = values.reshape(len(values), self._size[1], -1)
        valid = np.ones((), bool) if valid is None else valid.reshape(len(values), self._size[1], -1)
        if values.dtype.kind == "f":
            values = np.where(valid, values, np.nan)
        elif values.shape[2] == self._depth - 1:
            values = np.dstack([values, np.broadcast_to(valid * np.uint8(255), (*values.shape[:2], 1))])
        return values.tobytes()


def check_subsampled(page: TiffPage, source: ByteSource) -> None:
    """Checks that the segments of a YCbCr or CIELAB page are whole. libtiff would fill in what is missing."""
    if page.compression == COMPRESSION.OJPEG:
        return
    rows, columns = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    )
    across, down = page.tags.valueof(530, (2, 2)) if page.photometric == PHOTOMETRIC.YCBCR else (1, 1)
    per_plane = len(page.dataoffsets) // page.shaped[0]
    for index, (offset, count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=False)):
        data = source.at(offset, count)
        if page.compression == COMPRESSION.JPEG:
            require_jpeg_end(data, index)
        elif page.compression in _BEST_RATIOS and page.fillorder != FILLORDER.LSB2MSB:
            height = rows if page.is_tiled else min(rows, page.imagelength - index % per_plane * rows)
            cells = -(-height // down) * -(-columns // across)  # each has its lumas and two chromas
            needed = cells * (across * down + 2) if page.shaped[0] == 1 else cells
            require_length(
                TIFF.DECOMPRESSORS[page.compression](data), needed * page.bitspersample // 8, index
            )


def require_length(data: bytes, needed: int, index: int) -> None:
    if len(data) < needed:
        raise ValueError(f"strip or tile {index} holds {len(data):,} of {needed:,} bytes")


def require_jpeg_end(data: bytes, index: int) -> None:
    if data.rfind(b"\xff\xd9") < 0:
        raise ValueError(f"strip or tile {index} has no end marker")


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
