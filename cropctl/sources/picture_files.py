"""Opens the file of one image, mask or pair, with errors that name it."""

import io
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import prod
from types import TracebackType
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

from cropctl.core.extras import is_installed, require_to_read
from cropctl.core.types import ROLES, Array, DType, Shape, Size
from cropctl.dataset.slots import read_slot
from cropctl.errors import AmbiguousInput, InputError, unreadable
from cropctl.images.bands import with_band_names
from cropctl.images.header import Header, ReadOptions
from cropctl.images.names import GDAL_RASTER, PATH_FORMATS, UNREAD_SLIDES, ImageFormat, NeedsPath
from cropctl.images.reading import DiskFile, ImageFile, open_raster
from cropctl.sources.sidecars import OR_IGNORE, mask_file_among, with_sidecars
from cropctl.sources.source import FileRef, PagePlanes, Root
from cropctl.storage.folder import Folder
from cropctl.storage.local import LocalFolder
from cropctl.storage.locations import absolute_path, split_location

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster

T = TypeVar("T")

WHOLE_BYTES = 128 << 20  # a picture past this is read by window, where its format allows
READ_AT_ONCE_BYTES = 4 << 20  # a file past this is not read before there is room for its pixels
_LARGE_SCENE_BYTES = 32 << 20
_AS_IT_IS = ReadOptions()

_unpacked_by_thread = threading.local()


def named_error(name: str, error: InputError | OSError) -> InputError:
    """Returns a failure to read as an `InputError` that starts with the file's name."""
    if isinstance(error, AmbiguousInput):
        return AmbiguousInput.from_error(error, prefix=f"{name} ")
    if isinstance(error, InputError):
        return InputError.from_error(error, prefix=f"{name} ")
    return unreadable(name, error)


class NamedErrors:
    """A context that raises any failure to read as its `named_error`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, InputError | OSError):
            raise named_error(self._name, error) from None


class PictureFile:
    """A picture whose header has been read. With `for_pixels`, a small file is read whole, and so once.

    The header includes what the file's `sidecars` say.
    """

    def __init__(
        self, root: Root, ref: FileRef, options: ReadOptions = _AS_IT_IS, *, for_pixels: bool = False
    ) -> None:
        self.ref = ref
        self.data: bytes | None = None  # all of the file, if it is in memory
        self._root = root
        self._options = options
        self._disk_file: DiskFile | None = None  # if a library reads it
        if ref.sidecars and options.validity and (mask := mask_file_among(ref.sidecars)):
            ref = self.ref = mask
            options = self._options = ReadOptions(validity=True, is_mask_file=True)
        try:
            extension = ref.name[ref.name.rfind(".") :].lower()
            if extension in UNREAD_SLIDES:
                raise UNREAD_SLIDES[extension].error()
            try:
                if extension in PATH_FORMATS:
                    format = PATH_FORMATS[extension]
                    self._open_by_path(format, f"is a {format.name}")
                elif ref.slot or (for_pixels and ref.size <= READ_AT_ONCE_BYTES):
                    self.data = read_bytes(root.folder, ref)
                    self._file = ImageFile(self.data, options)
                else:
                    with root.folder.open(ref.name) as opened:
                        self._file = ImageFile(opened, options)
            except NeedsPath as needed:
                self._open_by_path(needed.format, needed.cause)
            if extension == ".jp2" and self._is_scene_for_gdal():
                self.data = None
                self._open_by_path(GDAL_RASTER, "is a large JPEG 2000 scene")
        except (InputError, OSError) as error:
            raise named_error(self.name, error) from None
        self.header: Header = self._file.header
        if ref.sidecars and not options.validity:
            self.header = with_sidecars(self.header, root, ref.sidecars)
            self._check_mask_file()

    def _is_scene_for_gdal(self) -> bool:
        """True for a large band of Sentinel-2 or the like. Only GDAL can read JPEG 2000 by window."""
        info = self._file.header.info
        is_scene = info.geo is not None and info.shape[2] == 1 and info.nbytes > _LARGE_SCENE_BYTES
        is_on_disk = isinstance(self._root.folder, LocalFolder) and not self.ref.slot
        return is_scene and is_on_disk and is_installed("geo")

    def _open_by_path(self, format: ImageFormat, kind: str) -> None:
        """Has GDAL or OpenSlide open the file. `kind` follows its name in errors, as `is a VRT` does."""
        ref = self.ref
        folder = self._root.folder
        if ref.slot or not isinstance(folder, LocalFolder):
            raise AmbiguousInput(
                f"{kind}, which is read only from a disk",
                "download or unpack it, with any files that belong to it",
            )
        require_to_read(format.extra, f"{kind}, which")
        folder.open(ref.name).close()  # a library would call a file that it cannot open corrupt
        path = absolute_path(ref.name, folder.location)
        version = hash((ref.size, ref.version, ref.inode_stamp, ref.parts))
        self._disk_file = DiskFile(path, format, version)
        self._file = ImageFile(self._disk_file, self._options)

    def _check_mask_file(self) -> None:
        mask = mask_file_among(self.ref.sidecars)
        if not mask or self._options.planes:  # a level has another size
            return
        file = PictureFile(self._root, mask)
        if file.header.format != "tiff" or file.header.info.shape[:2] != self.header.info.shape[:2]:
            raise InputError(f"{file.name} is no TIFF of the size of {self.name}", f"remove it, {OR_IGNORE}")

    @property
    def name(self) -> str:
        """The file, as errors show it."""
        return self._root.show(self.ref.name)

    @property
    def folder(self) -> Folder:
        return self._root.folder

    @property
    def extension(self) -> str:
        """The usual extension for the file's content."""
        return self._file.extension

    def is_read_by_window(self, max_pixels: int) -> bool:
        """True if it is too large to decode whole. If so, and its format has no windows, it is refused."""
        info = self.header.info
        pixels = prod(info.shape[:-1])
        if pixels <= max_pixels and pixels * info.shape[-1] * info.dtype.itemsize <= WHOLE_BYTES:
            return False
        if self.header.has_blocks and not self.ref.slot:
            return True
        with NamedErrors(self.name):
            self._file.check_size(max_pixels)
        return False

    def pixels(self, shrink: int = 1) -> Array:
        try:
            if self._options.planes and not (self.header.has_blocks or self.header.format == "tiff"):
                return self._unchanged(self._unpacked_volume()).pixels()
            if self.data is not None or self._disk_file:
                return self._file.pixels(shrink)
            return self._read_again(lambda file: file.pixels(shrink))
        except (InputError, OSError) as error:
            raise named_error(self.name, error) from None

    def _unpacked_volume(self) -> bytes:
        """Returns the file of a volume whose slices cannot be read by themselves, as under gzip.

        Each slice is a source, so a thread keeps the files of the last image, mask and pair.
        """
        recent: dict[str, bytes] = vars(_unpacked_by_thread).setdefault("files", {})
        key = ascii((self._root.folder.location, self.ref))
        if key not in recent:
            if len(recent) == len(ROLES):
                del recent[next(iter(recent))]
            recent[key] = self._unchanged(read_bytes(self._root.folder, self.ref)).unpacked()
        return recent[key]

    def read_region(self, *region: slice) -> Array:
        """Reads a part of an .npy volume. The file is open only meanwhile, and nothing is cached."""
        if not self.header.has_blocks:
            return self.pixels()[region]
        slices, rows, columns = region
        with NamedErrors(self.name), self._root.folder.open(self.ref.name) as opened:
            return self._file.read_slices(opened, slices, rows)[:, :, columns]

    @property
    def block_size(self) -> Size:
        """The size of the blocks in which it is read by window."""
        return self._file.block_size

    def checked_bytes(self) -> bytes:
        """Returns all of the file, once it is known not to be cut short."""
        with NamedErrors(self.name):
            if self.data is not None:
                return self._file.checked_bytes()
            return self._read_again(ImageFile.checked_bytes)

    def _read_again(self, read: Callable[[ImageFile], T]) -> T:
        """Opens the file of which only the header was read, and gives it to `read`."""
        folder = self._root.folder
        if self._options.planes:  # they may be a small part of a huge file
            with folder.open(self.ref.name) as opened:
                return read(self._unchanged(opened))
        return read(self._unchanged(folder.read(self.ref.name)))

    def _unchanged(self, content: bytes | BinaryIO) -> ImageFile:
        file = ImageFile(content, self._options)
        now = file.header.info
        if (now.shape, now.dtype) != (self.header.info.shape, self.header.info.dtype):
            raise InputError("changed while it was read", "run again")
        return file

    def chunks(self) -> Iterator[bytes]:
        """Yields the bytes of a file that may be larger than memory."""
        if self.data is not None:
            yield self.data
            return
        with NamedErrors(self.name), self._root.folder.open(self.ref.name) as file:
            while chunk := file.read(READ_AT_ONCE_BYTES):
                yield chunk

    def windows(self, cache_bytes: int) -> "NamedRaster":
        """Opens the picture for reading by window. The caller must close the result."""

        def open_file() -> BinaryIO:
            return self._root.folder.open(self.ref.name)

        with NamedErrors(self.name):
            if self._disk_file:
                raster = self._file.raster(open_file, cache_bytes)
            else:
                raster = open_raster(open_file, self._options, cache_bytes=cache_bytes)
        return NamedRaster(self.name, raster, self._file.converted)


def open_page(
    root: Root, ref: FileRef, page: PagePlanes, options: ReadOptions, *, for_pixels: bool = False
) -> PictureFile:
    """Opens one page of a stack, or one frame of an animation."""
    options = options._replace(planes=page.planes, all_pages=bool(page.stack.axes))
    if not page.planes:
        options = options._replace(frame=page.stack.series)
    if options.as_volume:
        options = options._replace(stack=page.stack)
    if page.stack.nifti:
        options = options._replace(onto=page.stack.nifti.affine)
    if page.stack.is_raw_volume:
        for_pixels = False  # one slice is a small part of the file
    if page.other_files:
        files = (ref, *page.other_files)
        root = root._replace(folder=cast(Folder, JoinedFiles(root.folder, files)))
        options = options._replace(file_starts=starts_of(files))
        for_pixels = False
    file = PictureFile(root, ref, options, for_pixels=for_pixels)
    info = file.header.info
    bands = with_band_names(info.channels.bands, page.stack.channel_names, info.shape[-1])
    file.header = file.header.with_info(
        channels=info.channels._replace(bands=bands),
        pixel_size=page.pixel_size or info.pixel_size,
        levels=() if page.other_files else info.levels,
    )
    return file


def place_of_part(folder: Folder, part: FileRef) -> tuple[Folder, str]:
    """Returns the folder and the name by which to open a part, which may lie outside its picture's folder."""
    parent, name = split_location(absolute_path(part.name, folder.location))
    return LocalFolder(parent), name


def open_bytes(root: Root, ref: FileRef) -> BinaryIO:
    if ref.slot:
        return io.BytesIO(read_slot(root.folder, ref.slot))
    return root.folder.open(ref.name)


def read_bytes(folder: Folder, ref: FileRef) -> bytes:
    if ref.slot:
        return read_slot(folder, ref.slot)
    return folder.read(ref.name)


class NamedRaster:
    """A `Raster` whose errors name its file."""

    def __init__(self, name: str, raster: "BlockRaster", convert: Callable[[Array], Array]) -> None:
        self.shape: Shape = raster.shape
        self.dtype: DType = raster.dtype
        self.close = raster.close
        self._named_errors = NamedErrors(name)
        self._raster = raster
        self._convert = convert

    def read(self, *region: slice) -> Array:
        with self._named_errors:
            return self._convert(self._raster.read(*region))


def starts_of(files: Sequence[FileRef]) -> tuple[int, ...]:
    """Returns the offset at which each file starts in the whole."""
    return tuple(accumulate((file.size for file in files[:-1]), initial=0))


class JoinedFiles:
    """Stands in for a `Folder` in which any name is all these files, end to end.

    A TIFF reader can then take the planes of one stack from them all.
    """

    def __init__(self, folder: Folder, files: Sequence[FileRef]) -> None:
        self._folder = folder
        self._files = files

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, _JoinedFile(self._folder, self._files))

    def read(self, name: str) -> bytes:
        return b"".join(self._folder.read(file.name) for file in self._files)


class _JoinedFile(io.RawIOBase):
    def __init__(self, folder: Folder, files: Sequence[FileRef]) -> None:
        self._folder = folder
        self._files = files
        self._starts = starts_of(files)
        self._opened: dict[int, BinaryIO] = {}
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._starts[-1] + self._files[-1].size
        self._position = offset + (0, self._position, size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Stops at the end of each file, as a raw stream may."""
        number = bisect_right(self._starts, self._position) - 1
        if number not in self._opened:
            self._opened[number] = self._folder.open(self._files[number].name)
        file = self._opened[number]
        file.seek(self._position - self._starts[number])
        data = file.read(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        for file in self._opened.values():
            file.close()
        super().close()
