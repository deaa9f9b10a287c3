"""Finds a file's format from its content, and reads it."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO

from cropctl.core.types import Array
from cropctl.errors import InputError
from cropctl.images.faults import Faults
from cropctl.images.header import Header, Reader
from cropctl.images.source import ByteSource

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster

# Each group is named for the module that reads it. HEIC and AVIF share a container, and differ in brands.
_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)"
    rb"|(?P<png>\x89PNG)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])"
    rb"|(?P<webp>RIFF.{4}WEBP)"
    rb"|(?P<npy>\x93NUMPY)"
    rb"|(?P<gif>GIF8[79]a)"
    rb"|(?P<bmp>BM.{13}\0\0\0)"
    rb"|(?P<avif>.{4}ftyp(?:avi[fs]|m[is]f1(?:.{4})+avi[fs]))"
    rb"|(?P<heic>.{4}ftyp(?:he[iv][cxms]|m[is]f1))",
    re.DOTALL,
)
_SIGNATURE_BYTES = 64
_KINDS = {"webp": "WebP", "npy": ".npy file"}


class ImageFile:
    """An image whose header has been read. Of a seekable file, that takes as little as it can.

    A mask keeps its stored values: palette indices stay indices, and few bits are not scaled to eight.
    """

    def __init__(self, content: bytes | BinaryIO, *, as_mask: bool = False) -> None:
        source = ByteSource(content)
        name = _format_of(source)
        self._faults = Faults(_kind(name), source)
        with self._faults:
            self._reader: Any = _open(name, source, as_mask)
        self.header: Header = self._reader.header
        self.can_shrink: bool = getattr(self._reader, "can_shrink", False)

    def check_size(self, max_pixels: int) -> None:
        height, width, _ = self.header.shape
        if height * width > max_pixels:
            raise InputError(
                f"is {width}x{height}, more than the {max_pixels:,} pixels that may be decoded whole; "
                "raise `input.max_pixels`, or store it as a tiled TIFF"
            )

    def pixels(self, shrink: int = 1) -> Array:
        """HWC, perhaps read-only. `shrink`, 1, 2, 4 or 8, divides the sides, rounding up."""
        height, width, channels = self.header.shape
        with self._faults:
            pixels: Array = self._reader.pixels() if shrink == 1 else self._reader.pixels(shrink)
            if pixels.ndim == 2:
                pixels = pixels[:, :, None]
            # Kernels trust the header, and check no bounds.
            expected = (-(-height // shrink), -(-width // shrink), channels), self.header.dtype
            if (pixels.shape, pixels.dtype) != expected:
                raise ValueError(
                    f"it declares {self.header.dtype} {self.header.shape} "
                    f"but holds {pixels.dtype} {pixels.shape}"
                )
        return pixels


def open_raster(opener: Callable[[], BinaryIO], *, as_mask: bool = False, cache_bytes: int) -> "BlockRaster":
    """Opens an image whose header says `windowed`. Each call of `opener` must give a file of its own."""
    from cropctl.images.blocks import BlockRaster

    with opener() as file:
        source = ByteSource(file)
        name = _format_of(source)
        with Faults(_kind(name), source):
            reader: Any = _open(name, source, as_mask)
    if not reader.header.windowed:
        raise InputError("cannot be read by window; store it as a tiled TIFF")
    return BlockRaster(reader, _kind(name), opener, cache_bytes)


def _format_of(source: ByteSource) -> str:
    start = source.at(0, min(source.size, _SIGNATURE_BYTES))
    if (match := _SIGNATURES.match(start)) and match.lastgroup:
        return match.lastgroup
    if not start:
        raise InputError("is empty; copy it again or remove it")
    if start.startswith(b"version https://git-lfs"):
        raise InputError("is a Git LFS pointer, not an image; run `git lfs pull`")
    raise InputError(
        f"is not an image that cropctl reads (it starts with {start[:12]!r}); "
        "remove it, or convert it to JPEG, PNG, TIFF, WebP, BMP, GIF, AVIF, HEIC or .npy"
    )


def _kind(name: str) -> str:
    return _KINDS.get(name) or name.upper()


def _open(name: str, source: ByteSource, as_mask: bool) -> Reader:
    reader = _reader_for(name)(source, as_mask)
    if min(reader.header.shape) < 1:
        height, width, channels = reader.header.shape
        raise InputError(f"has no pixels (it is {width}x{height}, with {channels} channels); remove it")
    return reader


@cache
def _reader_for(name: str) -> Callable[[ByteSource, bool], Reader]:
    reader: Callable[[ByteSource, bool], Reader] = getattr(
        import_module(f"cropctl.images.{name}"), f"{name.title()}Reader"
    )
    return reader
