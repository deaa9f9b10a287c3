"""One image, mask or pair of a source. Its errors name its file."""

from math import prod
from types import TracebackType
from typing import TYPE_CHECKING, BinaryIO

from cropctl.core.types import Array, DType, Shape
from cropctl.dataset.formats import read_slot
from cropctl.errors import CropctlError, InputError
from cropctl.images.header import Header
from cropctl.images.reading import ImageFile, open_raster
from cropctl.sources.job import Root
from cropctl.sources.source import FileRef

if TYPE_CHECKING:
    from cropctl.images.blocks import BlockRaster

WHOLE_BYTES = 128 << 20  # a picture past this is read by window, where its format allows
READ_AT_ONCE_BYTES = 4 << 20  # a file past this is not read before there is room for its pixels


class NamedErrors:
    """A context in which a failure to read becomes an `InputError` that starts with the file's name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, InputError):
            raise InputError(f"{self._name} {error}") from None
        if isinstance(error, OSError) and not isinstance(error, CropctlError):
            raise InputError(
                f"{self._name} cannot be read: {error.strerror or error}; make it readable, or remove it"
            ) from None


class PictureFile:
    """`for_pixels` says that more than the header will be wanted."""

    def __init__(self, root: Root, ref: FileRef, *, as_mask: bool, for_pixels: bool = False) -> None:
        self._folder, self._ref, self._as_mask = root.folder, ref, as_mask
        self.name = root.show(ref.name)
        self._naming = NamedErrors(self.name)
        self._in_memory: ImageFile | None = None
        with self._naming:
            if ref.slot or (for_pixels and ref.size <= READ_AT_ONCE_BYTES):
                file = self._in_memory = self._read()
            else:
                with self._open() as opened:
                    file = ImageFile(opened, as_mask=as_mask)
        self._check_size = file.check_size
        self.header: Header = file.header
        self.can_shrink = file.can_shrink

    def _open(self) -> BinaryIO:
        return self._folder.open(self._ref.name)

    def _read(self) -> ImageFile:
        slot = self._ref.slot
        content = read_slot(self._folder, slot) if slot else self._folder.read(self._ref.name)
        return ImageFile(content, as_mask=self._as_mask)

    def is_read_by_window(self, max_pixels: int) -> bool:
        """Refuses a picture that must be decoded whole and is too large for that."""
        height, width, channels = self.header.shape
        is_large = (
            height * width > max_pixels
            or height * width * channels * self.header.dtype.itemsize > WHOLE_BYTES
        )
        if is_large and self.header.windowed and not self._ref.slot:
            return True
        if is_large:
            with self._naming:
                self._check_size(max_pixels)
        return False

    def pixels(self, shrink: int = 1) -> Array:
        with self._naming:
            file = self._in_memory or self._read()
            if (file.header.shape, file.header.dtype) != (self.header.shape, self.header.dtype):
                raise InputError("changed while it was read; run again")
            return file.pixels(shrink)

    def windows(self, cache_bytes: int) -> "Windows":
        with self._naming:
            return Windows(
                self._naming, open_raster(self._open, as_mask=self._as_mask, cache_bytes=cache_bytes)
            )


class Windows:
    """A `Raster` whose errors name its file."""

    def __init__(self, naming: NamedErrors, raster: "BlockRaster") -> None:
        self._naming, self._raster, self.close = naming, raster, raster.close
        self.shape: Shape = raster.shape
        self.dtype: DType = raster.dtype

    def read(self, rows: slice, columns: slice) -> Array:
        with self._naming:
            return self._raster.read(rows, columns)


def bytes_in(shape: Shape, dtype: DType) -> int:
    return prod(shape) * dtype.itemsize
