"""Opens one image, mask or pair of a source, with errors that name its file."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import prod
from types import TracebackType
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

from cropctl.core.names import extension_of
from cropctl.core.types import Array, DType, Shape
from cropctl.dataset.slots import read_slot
from cropctl.errors import AmbiguousInput, InputError, unreadable
from cropctl.images.bands import named
from cropctl.images.geo import Geo
from cropctl.images.header import Header
from cropctl.images.names import OTHER_SLIDES, slide_refusal
from cropctl.images.reading import ImageFile, open_raster
from cropctl.sources.joined_files import JoinedFiles, starts_of
from cropctl.sources.source import FileRef, PagePlanes, Root
from cropctl.storage.folder import Folder

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster

T = TypeVar("T")

WHOLE_BYTES = 128 << 20  # a picture past this is read by window, where its format allows
READ_AT_ONCE_BYTES = 4 << 20  # a file past this is not read before there is room for its pixels


class NamedErrors:
    """A context in which a failure to read becomes an `InputError` that starts with the file's name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, AmbiguousInput):
            raise AmbiguousInput.from_error(error, prefix=f"{self._name} ") from None
        if isinstance(error, InputError):
            raise InputError.from_error(error, prefix=f"{self._name} ") from None
        if isinstance(error, OSError):
            raise unreadable(self._name, error) from None


@dataclass(slots=True)
class PictureFile:
    """A picture whose header has been read. `open_picture` makes one."""

    name: str  # as errors show it
    header: Header
    _folder: Folder
    _ref: FileRef
    _options: dict[str, Any]
    _file: ImageFile
    _is_in_memory: bool

    def is_read_by_window(self, max_pixels: int) -> bool:
        """Whether it is too large to decode whole. If so, and its format has no windows, it is refused."""
        height, width, _ = self.header.info.shape
        if (
            height * width <= max_pixels
            and bytes_in(self.header.info.shape, self.header.info.dtype) <= WHOLE_BYTES
        ):
            return False
        if self.header.has_blocks and not self._ref.slot:
            return True
        with NamedErrors(self.name):
            self._file.check_size(max_pixels)
        return False

    @property
    def extension(self) -> str:
        """The usual one for its content."""
        return self._file.extension

    def pixels(self, shrink: int = 1) -> Array:
        return self._of_whole_file(lambda file: file.pixels(shrink))

    def checked_bytes(self) -> bytes:
        return self._of_whole_file(ImageFile.checked_bytes)

    def _of_whole_file(self, read: Callable[[ImageFile], T]) -> T:
        with NamedErrors(self.name), ExitStack() as open_files:
            if self._is_in_memory:
                file = self._file
            elif self._options.get("planes"):  # they may be a small part of a huge file
                file = ImageFile(open_files.enter_context(self._folder.open(self._ref.name)), **self._options)
            else:
                file = _read_whole(self._folder, self._ref, self._options)
            if (file.header.info.shape, file.header.info.dtype) != (
                self.header.info.shape,
                self.header.info.dtype,
            ):
                raise InputError("changed while it was read", "run again")
            return read(file)

    def chunks(self) -> Iterator[bytes]:
        """Yields the bytes of a file that may be larger than memory."""
        if self._is_in_memory:
            yield self._file.whole()
            return
        with NamedErrors(self.name), self._folder.open(self._ref.name) as file:
            yield from iter(partial(file.read, READ_AT_ONCE_BYTES), b"")

    def windows(self, cache_bytes: int) -> "NamedRaster":
        opener = partial(self._folder.open, self._ref.name)
        with NamedErrors(self.name):
            raster = open_raster(opener, cache_bytes=cache_bytes, **self._options)
        return NamedRaster(self.name, raster, self._file.converted)


def open_picture(root: Root, ref: FileRef, *, for_pixels: bool = False, **options: Any) -> PictureFile:
    """Reads a picture's header. With `for_pixels`, a small file is read whole, to save opening it twice.

    The other options are the fields of `ReadOptions`.
    """
    name = root.show(ref.name)
    read_whole = bool(ref.slot) or (for_pixels and ref.size <= READ_AT_ONCE_BYTES)
    with NamedErrors(name):
        if kind := OTHER_SLIDES.get(extension_of(ref.name)):
            raise InputError(slide_refusal(kind))
        if read_whole:
            file = _read_whole(root.folder, ref, options)
        else:
            with root.folder.open(ref.name) as opened:
                file = ImageFile(opened, **options)
    return PictureFile(name, file.header, root.folder, ref, options, file, read_whole)


def open_page(root: Root, ref: FileRef, page: PagePlanes, **options: Any) -> PictureFile:
    """As `open_picture`, for a part of a file."""
    options |= {"planes": page.planes, "all_pages": bool(page.stack.axes)}
    if not page.planes:
        options["frame"] = page.stack.series
    if page.other_files:
        files = (ref, *page.other_files)
        root = root._replace(folder=cast(Folder, JoinedFiles(root.folder, files)))
        options |= {"file_starts": starts_of(files), "for_pixels": False}
    file = open_picture(root, ref, **options)
    header = file.header
    file.header = header.with_info(
        channels=header.info.channels._replace(
            bands=named(header.info.channels.bands, page.stack.channel_names, header.info.shape[2])
        ),
        pixel_size=page.pixel_size or header.info.pixel_size,
        levels=() if page.other_files else header.info.levels,
    )
    return file


def open_bytes(root: Root, ref: FileRef) -> BinaryIO:
    if ref.slot:
        return io.BytesIO(read_slot(root.folder, ref.slot))
    return root.folder.open(ref.name)


def with_world_file(header: Header, root: Root, ref: FileRef | None) -> Header:
    """Adds a world file's transform to a header. As in GDAL, one that is in the image itself wins."""
    if not ref or (header.info.geo and header.info.geo.is_placed):
        return header
    with NamedErrors(root.show(ref.name)):
        geo = (header.info.geo or Geo()).with_world_file(root.folder.read(ref.name))
        if not geo:
            raise InputError(
                "is not a world file, which holds a transform as six numbers",
                "fix or remove it, or go without with --ignore georeference",
            )
    return header.with_info(geo=geo)


def read_bytes(folder: Folder, ref: FileRef) -> bytes:
    return read_slot(folder, ref.slot) if ref.slot else folder.read(ref.name)


def _read_whole(folder: Folder, ref: FileRef, options: dict[str, Any]) -> ImageFile:
    return ImageFile(read_bytes(folder, ref), **options)


class NamedRaster:
    """A `Raster` whose errors name its file."""

    def __init__(self, name: str, raster: "BlockRaster", convert: Callable[[Array], Array]) -> None:
        self._convert = convert
        self._naming, self._raster, self.close = NamedErrors(name), raster, raster.close
        self.shape: Shape = raster.shape
        self.dtype: DType = raster.dtype

    def read(self, rows: slice, columns: slice) -> Array:
        with self._naming:
            return self._convert(self._raster.read(rows, columns))


def bytes_in(shape: Shape, dtype: DType) -> int:
    return prod(shape) * dtype.itemsize
