"""Finds a file's format from its first bytes, and reads it whole or by window."""

import pkgutil
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, BinaryIO

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.colors import profile_suits, profile_to_keep, unpremultiplied
from cropctl.images.header import (
    UINT8,
    UINT16,
    BlockReader,
    CheckingReader,
    InkReader,
    Reader,
    ReadOptions,
    ShrinkingReader,
)
from cropctl.images.names import FORMATS, ImageFormat
from cropctl.images.source import ByteSource, DecodingErrors
from cropctl.images.unread_formats import SIGNATURE_BYTES, unread_format_by_content

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster
    from cropctl.images.profiles import ToSrgb

_SIGNATURES = [(re.compile(format.signature, re.DOTALL), format) for format in FORMATS]
_SIGNATURE_BYTES = 64


class ImageFile:
    """An image file whose header has been read. From a seekable file, only the header's bytes are fetched.

    The options are the fields of `ReadOptions`. The messages of its errors follow the file's name.
    """

    def __init__(self, content: bytes | BinaryIO, **options: Any) -> None:
        source = self._source = ByteSource(content)
        self._file_bytes = source.size
        self._format = _format_of(source)
        self.extension = self._format.extension
        self._errors = DecodingErrors(self._format.name, source)
        read_options = ReadOptions(**options)
        with self._errors:
            self._reader = _reader_class(self._format)(source, read_options)
            if read_options.frame is not None:
                from cropctl.images.frames import FrameReader

                self._reader = FrameReader(source, read_options, self._reader.header)
        self.header = self._reader.header
        self._divisor: int | None = None  # the alpha channel, if the colours are to be divided by it
        self._to_srgb: ToSrgb | None = None
        if not (read_options.as_mask or read_options.validity):
            self._choose_alpha(read_options)
            self._choose_profile(read_options)
        if options.get("stack_pages") or options.get("planes"):
            self.header = self.header._replace(is_converted=True)
        if min(self.header.info.shape) < 1:
            height, width, channels = self.header.info.shape
            raise InputError(f"has no pixels (it is {width}x{height}, with {channels} channels)", "remove it")

    def _choose_alpha(self, options: ReadOptions) -> None:
        header = self.header
        if options.ignore_alpha:
            self.header = header.with_info(
                channels=header.info.channels._replace(alpha=None, premultiplied=False)
            )
        elif header.info.channels.premultiplied and (options.straight_alpha or header.format != "tiff"):
            self._divisor = header.info.channels.alpha
            self.header = header.with_info(
                channels=header.info.channels._replace(premultiplied=False)
            )._replace(is_converted=True)

    def _choose_profile(self, options: ReadOptions) -> None:
        header = self.header
        profile = header.profile or options.profile
        if not profile:
            return
        if isinstance(self._reader, InkReader) and self._reader.has_inks:
            is_applied = (options.to_srgb or options.apply_inks) and profile[16:20] == b"CMYK"
        else:
            # A converted NoData value would pass for data.
            can_convert = header.info.dtype in (UINT8, UINT16) and header.info.nodata is None
            is_applied = options.to_srgb and can_convert and profile_suits(profile, header.info.shape[2])
        if is_applied:
            from cropctl.images.profiles import converter_for

            self._to_srgb = converter_for(profile)
        if self._to_srgb:
            # A copy of a CMYK file brings its profile along, so only sRGB that was asked for rules one out.
            self.header = header._replace(profile=b"", is_converted=header.is_converted or options.to_srgb)
        elif kept := profile_to_keep(header.profile, header.info.shape[2]):
            self.header = header.with_info(channels=header.info.channels._replace(profile=kept))

    def converted(self, pixels: Array) -> Array:
        """Does to a window of the image what `pixels` does to all of it."""
        if self._divisor is not None:
            pixels = unpremultiplied(pixels, self._divisor)
        return self._to_srgb(pixels) if self._to_srgb else pixels

    def whole(self) -> bytes:
        return self._source.whole()

    def checked_bytes(self) -> bytes:
        """The whole file, once it is known not to be cut short. JPEG, PNG and WebP are not decoded."""
        self._check_length()
        with self._errors:
            if isinstance(self._reader, CheckingReader) and self._reader.is_surely_whole():
                return self.whole()
        self.pixels()
        return self.whole()

    def check_size(self, max_pixels: int) -> None:
        """Refuses an image that has too many pixels to be decoded whole, or more than its file can hold."""
        height, width, _ = self.header.info.shape
        if height * width > max_pixels:
            raise InputError(
                f"is {width}x{height}, more than the {max_pixels:,} pixels that may be decoded whole",
                "raise `input.max_pixels`, or store it as a tiled TIFF",
            )
        self._check_length()

    def _check_length(self) -> None:
        """Refuses a file that is too short for its pixels, before any memory is taken for them."""
        if self._file_bytes < self.header.least_bytes:
            height, width, _ = self.header.info.shape
            with self._errors:
                raise EOFError(f"its {self._file_bytes:,} bytes cannot hold {width}x{height} pixels")

    def pixels(self, shrink: int = 1) -> Array:
        """Decodes the image into (height, width, channels). The array may be read-only.

        If its header says `can_shrink`, a `shrink` of 2, 4 or 8 divides the sides, rounding up.
        """
        height, width, channels = self.header.info.shape
        self._check_length()
        with self._errors:
            if self._to_srgb and isinstance(self._reader, InkReader):
                pixels = self._reader.stored_pixels(shrink)
            elif shrink > 1 and isinstance(self._reader, ShrinkingReader):
                pixels = self._reader.shrunk_pixels(shrink)
            else:
                pixels = self._reader.pixels()
            pixels = self.converted(pixels[:, :, None] if pixels.ndim == 2 else pixels)
            # The kernels trust the header's shape and check no bounds, so a mismatch must stop here.
            expected = (-(-height // shrink), -(-width // shrink), channels), self.header.info.dtype
            if (pixels.shape, pixels.dtype) != expected:
                raise ValueError(
                    f"it declares {self.header.info.dtype} {self.header.info.shape} "
                    f"but holds {pixels.dtype} {pixels.shape}"
                )
        return pixels


def open_raster(opener: Callable[[], BinaryIO], *, cache_bytes: int, **options: Any) -> "BlockRaster":
    """Opens an image for reading by window. Its header must say `windowed`.

    `opener` must return a newly opened file on each call, because each thread reads through its own.
    """
    from cropctl.images.blocks import BlockRaster

    with opener() as file:
        image = ImageFile(file, **options)
    if not (image.header.has_blocks and isinstance(image._reader, BlockReader)):
        raise InputError("cannot be read by window", "store it as a tiled TIFF")
    image._check_length()
    return BlockRaster(image._reader, image._format.name, opener, cache_bytes)


def _format_of(source: ByteSource) -> ImageFormat:
    start = source.at(0, min(source.size, _SIGNATURE_BYTES))
    format = next((format for signature, format in _SIGNATURES if signature.match(start)), None)
    if not format or format.name == "TIFF":  # DICOM may start as a TIFF does
        unread = unread_format_by_content(source.at(0, min(source.size, SIGNATURE_BYTES)))
        if unread:
            raise InputError(unread.refusal)
    if format:
        return format
    if not start:
        raise InputError("is empty", "copy it again or remove it")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("is a Git LFS pointer, not an image", "run `git lfs pull`")
    *names, last = (format.name.removesuffix(" file") for format in FORMATS)
    raise InputError(
        f"is not an image that cropctl reads (it starts with {start[:12]!r})",
        f"remove it, or convert it to {', '.join(names)} or {last}",
    )


@cache
def _reader_class(format: ImageFormat) -> type[Reader]:
    reader: type[Reader] = pkgutil.resolve_name(f"cropctl.images.{format.reader}")
    return reader
