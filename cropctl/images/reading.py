"""Reads an image file of any format, whole or by window.

`ImageFile` finds the format from the file's first bytes, and hands the file to that format's `Reader` as a
`ByteSource`. The readers import this module, and are themselves loaded by name, from `names.FORMATS`.
A library that opens files itself has a `PathReader`, and its file is given as a `DiskFile`.
"""

import io
import logging
import pkgutil
import re
import weakref
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from functools import cache
from math import prod
from types import TracebackType
from typing import IO, Any, BinaryIO, NamedTuple, cast

from cropctl.core.extras import require_to_read
from cropctl.core.types import Array, Size, shown_size
from cropctl.errors import CropctlError, InputError, machine_fault
from cropctl.images import colors, names
from cropctl.images.blocks import BlockRaster, Handle
from cropctl.images.header import UINT8, UINT16, Header, ReadOptions

READ_AHEAD = 4096  # most headers fit, so most files are read once

_DEFAULT_OPTIONS = ReadOptions()


class DiskFile(NamedTuple):
    """A file that a library opens by its path."""

    path: str  # absolute, with `/` on every system
    format: names.ImageFormat
    version: int = 0  # changes with the file and with any file that it names


class ImageFile:
    """An image file whose header has been read. From a seekable file, only the header's bytes are fetched.

    Keyword arguments replace fields of `options`. The messages of errors are worded to follow a file's name.
    """

    def __init__(
        self, content: bytes | BinaryIO | DiskFile, options: ReadOptions = _DEFAULT_OPTIONS, **changes: Any
    ) -> None:
        if changes:
            options = options._replace(**changes)
        source: ByteSource | DiskFile
        if isinstance(content, DiskFile):
            source = content
            self._source = ByteSource(b"")  # no byte passes through cropctl
            self._format = content.format
        else:
            source = self._source = ByteSource(content)
            self._format = format_of(source)
        self.extension = self._format.extensions[0]
        self._errors = DecodingErrors(self._format.name, self._source)
        reader_name = self._format.reader if options.frame is None else names.FRAME_READER
        with self._errors:
            self._reader = reader_class(reader_name)(source, options)
        self.header = self._reader.header

        self._dividing_alpha: int | None = None  # the alpha channel, if the colours are to be divided by it
        self._to_srgb: colors.ToSrgb | None = None
        if not (options.as_mask or options.validity):
            if options.ignore_alpha or self.header.info.channels.premultiplied:
                self._choose_alpha(options)
            if self.header.profile or options.profile:
                self._choose_profile(options)
        if options.stack_pages or options.planes:
            self.header = self.header._replace(is_converted=True)

        shape = self.header.info.shape
        if min(shape) < 1:
            size = shown_size(shape[:-1])
            raise InputError(f"has no pixels (it is {size}, with {shape[-1]} channels)", "remove it")

    def _choose_alpha(self, options: ReadOptions) -> None:
        """Drops the alpha if asked to, or else decides whether premultiplied colours are divided by it."""
        header = self.header
        if options.ignore_alpha:
            self.header = header.with_channels(alpha=None, premultiplied=False)
        elif options.straight_alpha or header.format != "tiff":
            self._dividing_alpha = header.info.channels.alpha
            self.header = header.with_channels(premultiplied=False)._replace(is_converted=True)

    def _choose_profile(self, options: ReadOptions) -> None:
        """Decides whether the colour profile is applied to the pixels, or passed on with them."""
        header = self.header
        info = header.info
        channels = info.shape[-1]
        profile = header.profile or options.profile
        if self._reader.has_inks:
            is_applied = (options.to_srgb or options.apply_inks) and colors.is_cmyk_profile(profile)
        else:
            # A converted NoData value would pass for data.
            can_convert = info.dtype in (UINT8, UINT16) and info.nodata is None
            is_applied = options.to_srgb and can_convert and colors.profile_suits(profile, channels)
        if is_applied:
            self._to_srgb = colors.converter_for(profile)
        if self._to_srgb:
            # A copy of a CMYK file brings its profile along, so only sRGB that was asked for rules one out.
            self.header = header._replace(profile=b"", is_converted=header.is_converted or options.to_srgb)
        elif colors.is_profile_needed(header.profile, channels):
            self.header = header.with_channels(profile=header.profile)

    def pixels(self, shrink: int = 1) -> Array:
        """Decodes the image or the volume, with its channels last. The array may be read-only.

        If the header says `can_shrink`, a `shrink` of 2, 4 or 8 divides the sides, rounding up.
        """
        info = self.header.info
        expected_shape = info.shape
        if shrink > 1:
            height, width, channels = info.shape
            expected_shape = (-(-height // shrink), -(-width // shrink), channels)
        self._check_length()
        with self._errors:
            pixels = self._reader.shrunk_pixels(shrink) if shrink > 1 else self._reader.pixels()
            if pixels.ndim == 2:
                pixels = pixels[:, :, None]
            if self._reader.has_inks and not self._to_srgb:
                pixels = colors.cmyk_to_rgb(pixels)
            pixels = self.converted(pixels)
            # The kernels trust the header's shape and check no bounds, so a mismatch must stop here.
            if pixels.shape != expected_shape or pixels.dtype != info.dtype:
                raise ValueError(
                    f"it declares {info.dtype} {info.shape} but holds {pixels.dtype} {pixels.shape}"
                )
        return pixels

    def converted(self, pixels: Array) -> Array:
        """Applies the alpha and the profile to a window of the image, as `pixels` does to the whole."""
        if self._dividing_alpha is not None:
            pixels = colors.unpremultiplied(pixels, self._dividing_alpha)
        if self._to_srgb:
            pixels = self._to_srgb(pixels)
        return pixels

    def raster(self, opener: Callable[[], BinaryIO], cache_bytes: int) -> BlockRaster:
        """Returns the image for reading by window. The header must say `has_blocks`.

        `opener` must return a newly opened file on each call, because each thread reads through its own.
        A `DiskFile` is opened by its library instead.
        """
        if not self.header.has_blocks:
            raise InputError("cannot be read by window", "store it as a tiled TIFF")
        self._check_length()
        info = self.header.info
        size = self._reader.block_size
        if isinstance(self._reader, PathReader):
            return BlockRaster(info.shape, info.dtype, size, self._read_by_library, self._open, cache_bytes)
        return BlockRaster(info.shape, info.dtype, size, self._read_block, opener, cache_bytes)

    def _open(self) -> Handle:
        with DecodingErrors(self._format.name, self._source):
            return cast(PathReader, self._reader).open()

    def _read_by_library(self, handle: Any, top: int, left: int) -> Array:
        with DecodingErrors(self._format.name, self._source):
            return self._reader.read_block(handle, top, left)

    def _read_block(self, file: BinaryIO, *corner: int) -> Array:
        source = ByteSource(file)
        with DecodingErrors(self._format.name, source):
            return self._reader.read_block(source, *corner)

    @property
    def block_size(self) -> Size:
        return self._reader.block_size

    def read_slices(self, file: BinaryIO, slices: slice, rows: slice) -> Array:
        """Reads whole rows of a NIfTI or .npy volume from its newly opened file. It must have blocks."""
        source = ByteSource(file)
        with DecodingErrors(self._format.name, source):
            return self._reader.read_slices(source, slices, rows)

    def unpacked(self) -> bytes:
        """Returns all of a NIfTI or .npy volume's file, in a form from which each slice is quick to read."""
        self._check_length()
        with self._errors:
            return self._reader.unpacked()

    def whole(self) -> bytes:
        return self._source.whole()

    def checked_bytes(self) -> bytes:
        """Returns the whole file, once it is known not to be cut short.

        JPEG, PNG and WebP are not decoded for that.
        """
        self._check_length()
        with self._errors:
            if self._reader.is_surely_whole():
                return self.whole()
        self.pixels()
        return self.whole()

    def check_size(self, max_pixels: int) -> None:
        """Refuses an image that has too many pixels to be decoded whole, or more than its file can hold."""
        size = self.header.info.shape[:-1]
        if prod(size) > max_pixels:
            storage = "as a tiled TIFF" if len(size) == 2 else "uncompressed, and in C order"
            raise InputError(
                f"is {shown_size(size)}, more than the {max_pixels:,} pixels that may be decoded whole",
                f"raise `input.max_pixels`, or store it {storage}",
            )
        self._check_length()

    def _check_length(self) -> None:
        """Refuses a file that is too short for its pixels, before any memory is taken for them."""
        if self._source.size < self.header.least_bytes:
            size = shown_size(self.header.info.shape[:-1])
            with self._errors:
                raise EOFError(f"its {self._source.size:,} bytes cannot hold {size} pixels")


def open_raster(
    opener: Callable[[], BinaryIO],
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    cache_bytes: int,
    **changes: Any,
) -> BlockRaster:
    """Reads an image's header, and returns its `ImageFile.raster`."""
    with opener() as file:
        image = ImageFile(file, options, **changes)
    return image.raster(opener, cache_bytes)


# The reader of each format


class Reader:
    """Reads one file of one format. A subclass needs only `__init__` and `pixels`.

    A reader raises EOFError for a truncated file and an `InputError` for a sound one that it cannot read.
    Any other exception is reported as corruption, so a reader need not catch what its library raises.
    """

    header: Header
    block_size: Size  # needed if the header says `has_blocks`
    has_inks = False  # True if the reader returns CMYK, which `ImageFile` turns into the header's RGB

    def __init__(self, source: "ByteSource", options: ReadOptions) -> None:
        """Reads the header and no more."""
        raise NotImplementedError

    def pixels(self) -> Array:
        """Decodes the whole image. A single channel needs no axis of its own."""
        raise NotImplementedError

    def shrunk_pixels(self, factor: int) -> Array:
        """Decodes the image with its sides divided by `factor`, which is 2, 4 or 8, and rounded up.

        Needed if the header says `can_shrink`.
        """
        raise NotImplementedError

    def read_block(self, source: "ByteSource", *corner: int) -> Array:
        """Decodes the block with that corner, cut at the image's edges. Threads may call this at once.

        Needed if the header says `has_blocks`.
        """
        raise NotImplementedError

    def read_slices(self, source: "ByteSource", slices: slice, rows: slice) -> Array:
        """Reads some whole rows of some slices. Needed for a volume that is not a TIFF."""
        raise NotImplementedError

    def unpacked(self) -> bytes:
        """Returns the file in a form from which any slice is quick to read. Needed as `read_slices` is."""
        raise NotImplementedError

    def is_surely_whole(self) -> bool:
        """True if the reader can tell, without decoding, that the file is not cut short."""
        return False


class PathReader(Reader):
    """Has a library read a file by its path. A subclass needs `__init__`, `open` and `read_window`."""

    block_size = (512, 512)

    def __init__(self, file: DiskFile, options: ReadOptions) -> None:
        """Reads the header, which must say `has_blocks`, and keeps nothing open."""
        raise NotImplementedError

    def open(self) -> Handle:
        """Returns the library's object for the file. Only one thread uses it at a time."""
        raise NotImplementedError

    def read_window(self, handle: Any, top: int, left: int, height: int, width: int) -> Array:
        """Returns a part of the image, as (height, width, channels)."""
        raise NotImplementedError

    def read_block(self, source: Any, *corner: int) -> Array:
        top, left = corner
        height, width, _ = self.header.info.shape
        rows, columns = self.block_size
        return self.read_window(source, top, left, min(rows, height - top), min(columns, width - left))

    def pixels(self) -> Array:
        # Block by block, because a library that resamples may give other values for another window.
        info = self.header.info
        raster = BlockRaster(info.shape, info.dtype, self.block_size, self.read_block, self.open, 0)
        with closing(raster):
            return raster.read(slice(None), slice(None))


def format_of(source: "ByteSource") -> names.ImageFormat:
    """Finds a file's format from its first bytes. Raises an `InputError` if cropctl does not read it."""
    start = source.at(0, min(source.size, names.UNREAD_SIGNATURE_BYTES))
    signature = start[: names.FORMAT_SIGNATURE_BYTES]
    for format in names.FORMATS:
        if format.signature.match(signature):
            break
    else:
        return _nifti_format_of(source, start)
    if format is names.TIFF and names.unread_format_by_content(start):  # DICOM may start as a TIFF does
        raise names.unknown_format_error(start)
    return format


def _nifti_format_of(source: "ByteSource", start: bytes) -> names.ImageFormat:
    format = names.nifti_format(source.at(0, min(source.size, names.NIFTI_SIGNATURE_BYTES)))
    if not format:
        raise names.unknown_format_error(start)
    require_to_read(format.extra, "is a NIfTI file, which")
    return format


@cache
def reader_class(name: str) -> Callable[[Any, ReadOptions], Reader]:
    """Imports a reader, and with it its library. `name` is as `ImageFormat.reader` spells it."""
    reader: type[Reader] = pkgutil.resolve_name(f"cropctl.images.{name}")
    return reader


# A file's bytes


class ByteSource:
    """Random access to a file's bytes, whether they are in memory or in an open file.

    Reading past the end raises EOFError, which is how a truncated file is noticed.
    """

    def __init__(self, content: bytes | BinaryIO) -> None:
        # An I/O error is kept here, because libraries swallow it or report it as damage to the image.
        self.failure: Exception | None = None
        self._buffer_start = 0
        if isinstance(content, bytes):
            self._buffer = content
            self.size = len(content)
        else:
            self._file = content
            self._buffer = b""
            content.seek(0, io.SEEK_END)
            self.size = content.tell()

    def at(self, offset: int, count: int) -> bytes:
        """Returns exactly `count` bytes, from `offset` on."""
        if offset < 0 or count < 0:
            raise ValueError("an offset or a length is negative")
        start = offset - self._buffer_start
        if start >= 0 and start + count <= len(self._buffer):
            return self._buffer[start : start + count]
        self.require(offset + count)
        if count > READ_AHEAD:
            return self._fetch(offset, count)
        self._buffer = self._fetch(offset, min(READ_AHEAD, self.size - offset))
        self._buffer_start = offset
        return self._buffer[:count]

    def view(self, offset: int, count: int) -> memoryview:
        """As `at`, with no copy of bytes that are in memory."""
        if len(self._buffer) < self.size:
            return memoryview(self.at(offset, count))
        self.require(offset + count)
        return memoryview(self._buffer)[offset : offset + count]

    def whole(self) -> bytes:
        if len(self._buffer) == self.size:
            return self._buffer
        return self.at(0, self.size)

    def require(self, size: int) -> None:
        """Raises EOFError if the file is shorter than `size` bytes."""
        if size > self.size:
            raise EOFError(f"it ends after {self.size:,} bytes")

    def as_file(self) -> IO[bytes]:
        """Returns a file object for a library, which does not keep this source alive.

        tifffile's objects form cycles, which would hold each file's bytes until the garbage collector runs.
        """
        return cast(IO[bytes], _SourceFile(weakref.proxy(self)))

    def _fetch(self, offset: int, count: int) -> bytes:
        parts = []
        try:
            self._file.seek(offset)
            while count and (part := self._file.read(count)):  # a raw or remote file may give less
                parts.append(part)
                count -= len(part)
        except Exception as failure:
            self.failure = failure
            raise
        if count:
            raise EOFError("it shrank while it was read")
        return b"".join(parts)


class _SourceFile(io.RawIOBase):
    """A `ByteSource` as a file object.

    Reading at the end raises EOFError, so that no library can quietly return a partial image.
    """

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            offset += self._source.size
        self._position = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        if size > 0:
            self._source.require(self._position + 1)
        remaining = max(self._source.size - self._position, 0)
        data = self._source.at(self._position, remaining if size < 0 else min(size, remaining))
        self._position += len(data)
        return data

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        target = memoryview(buffer).cast("B")
        data = self.read(len(target))
        target[: len(data)] = data
        return len(data)


# A reader's failures

# How libjpeg, libpng, libwebp, libavif, libheif, zstd and OpenJPEG say that an allocation failed.
_OUT_OF_MEMORY = re.compile(
    r"(?i)(?:insufficient|not enough|out.of).memory|memory allocation (?:failure|error(?!.*limit))|bad_alloc"
)

_is_decoding: ContextVar[bool] = ContextVar("is_decoding", default=False)

# These libraries log every oddity of a file. Silence them in our calls, but not in the host program's.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addFilter(lambda record: not _is_decoding.get())


class DecodingErrors:
    """A context that turns a reader's exception into an `InputError`.

    EOFError is reported as a truncated file, and anything else as a corrupt one. What is the machine's
    fault is not blamed on the file.
    """

    def __init__(self, format_name: str, source: ByteSource) -> None:
        self._format_name = format_name
        self._source = source

    def __enter__(self) -> None:
        self._token = _is_decoding.set(True)

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _is_decoding.reset(self._token)
        if self._source.failure is not None:
            raise self._source.failure from None
        if not isinstance(error, Exception) or isinstance(error, CropctlError):
            return
        fault = machine_fault(MemoryError() if _OUT_OF_MEMORY.search(str(error)) else error)
        if fault:
            raise fault from error
        if isinstance(error, ImportError):
            return
        state = "truncated" if isinstance(error, EOFError) else "corrupt"
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        cause = f"is a {state} {self._format_name} ({detail})"
        raise InputError(cause, "copy it again or remove it") from error


def is_machine_fault(error: Exception) -> bool:
    """True if a reader failed for want of memory, threads or a library, and not because of its file."""
    return bool(isinstance(error, ImportError) or machine_fault(error) or _OUT_OF_MEMORY.search(str(error)))
