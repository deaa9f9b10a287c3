"""`ShardWriter`, the base of every output format: the samples that it takes, and the files that it stages."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from isal.isal_zlib import crc32

from cropctl.core.system import start_writing_out
from cropctl.core.types import DatasetFiles, DType, Record, Shape
from cropctl.dataset.columns import FlatColumns
from cropctl.errors import InputError, OutputError
from cropctl.images.geo import Geo
from cropctl.images.names import Codec
from cropctl.images.writing import choose_codec

if TYPE_CHECKING:
    from cropctl.labels.formats.label_writer import LabelWriter

WRITE_BEHIND_BYTES = 16 << 20
CHUNK_BYTES = 4 << 20
SHARD_BUFFER_BYTES = 256 << 10  # each system call gives up the GIL, and waits to get it back

Payload = bytes | Path  # a path where it is too large to wait in memory

_scratch_numbers = count()  # across writers, since they may share a scratch folder


## What a writer is given


class EncodedPicture(NamedTuple):
    """An image, mask or pair, as the bytes of a file."""

    payload: Payload
    extension: str  # with its dot
    shape: Shape
    dtype: DType


class EncodedSample(NamedTuple):
    """A sample that is ready for a `ShardWriter`."""

    key: str
    pictures: dict[str, EncodedPicture]  # image, mask and pair; none in a sample that was dropped
    record: Record  # its source, placement, class and objects
    extras: dict[str, bytes]  # other members of a tar that it came from, by extension
    geo: Geo | None = None  # for its label file
    mask_pixels: dict[str, int] | None = None  # by value; None without a mask, or with too many values
    file_key: str = ""  # what stands for the key in file names, if the disk cannot hold that

    @property
    def caption(self) -> bytes:
        """The caption in UTF-8. It is empty if the sample has none."""
        caption: str = self.record.get("caption") or ""
        return caption.encode(errors="backslashreplace")


class ShardSettings(NamedTuple):
    """What is the same for all the shards of a job."""

    image_folder: str = "images"
    classes: Sequence[str] | None = None
    label_writer: "LabelWriter | None" = None
    extras: Sequence[str] = ()  # every extension that a sample's `extras` may have
    roles: Sequence[str] = ("image",)  # which of image, mask and pair every sample has
    object_classes: Sequence[str] | None = None  # None unless samples have objects
    flat: bool = False  # whether a key's folders become part of its file's name
    columns: FlatColumns = FlatColumns(False, {})  # the caption, and a table's other columns
    member_extensions: Mapping[str, str] = {}  # by role: in a tar, whatever a picture's codec
    underscored_folders: int = 0  # the most folders in one key whose names start with `__`
    prediction_scale: int | None = None  # against their tiles, if the samples are joined predictions


class WholeOutput(NamedTuple):
    """A finished output, for writing the files that describe all of it."""

    splits: Sequence[str | None]
    samples: Callable[[str | None], Iterable[Record]]  # streams the receipt lines of a split's samples
    settings: ShardSettings


class PictureToStore(NamedTuple):
    """What a writer needs to know of a picture to choose its codec."""

    shape: Shape
    dtype: DType
    is_mask: bool
    is_tiff: bool  # its file was, or it has a georeference
    would_pass_for_alpha: bool  # it has two or four channels, and the last is no alpha
    is_too_large_for_png: bool  # and the user has not asked for PNG


## Files that are being written


class Staged(NamedTuple):
    """A finished file that does not have its name yet."""

    path: Path
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Staged":
        """Hashes a file that is already written."""
        with path.open("rb") as file:
            return cls(path, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


class StagedFile:
    """A file being written and hashed. It flushes as it goes, so the final sync has little to wait for."""

    def __init__(self, path: Path, buffer_bytes: int = 8 << 10) -> None:
        self.size = 0
        self._path = path
        self._file = io.BufferedWriter(io.FileIO(path, "x"), buffer_bytes)
        self._hash = hashlib.sha256()
        self._flushed_size = 0

    @property
    def closed(self) -> bool:
        """True once the file is closed. pyarrow asks this of a file."""
        return self._file.closed

    def write(self, *chunks: bytes | memoryview) -> None:
        for chunk in chunks:
            self._file.write(chunk)
            self._hash.update(chunk)
            self.size += len(chunk)
        if self.size - self._flushed_size > WRITE_BEHIND_BYTES:
            self._flush_to_disk()

    def _flush_to_disk(self) -> None:
        self._file.flush()
        start_writing_out(self._file)
        self._flushed_size = self.size

    def finish(self) -> Staged:
        self._flush_to_disk()
        self._file.close()
        return Staged(self._path, self.size, self._hash.hexdigest())

    def abandon(self) -> None:
        self._file.raw.close()  # not the buffer, whose flush would fail again on a full disk


## The writer


class ShardWriter(ABC):
    """Writes one shard's files into `scratch`. `folder` is its split's folder with a slash, or empty.

    A subclass implements `write`, and overrides those of the answers below that differ for its format. Its
    module must import without the extra that it needs.
    """

    needs_extra: ClassVar[str | None] = None  # the optional install, by its name in pyproject.toml
    has_loose_files: ClassVar[bool] = False  # each picture is a file of its own, with label files beside it
    stacks_arrays: ClassVar[bool] = False  # samples are raw arrays, and must all have one shape and dtype
    lists_classes: ClassVar[bool] = False  # every shard has the names of all the classes
    names_members_by_codec: ClassVar[bool] = False  # so that a reader sees two codecs as two columns
    cannot_hold_npy: ClassVar[str | None] = None  # the part of the format that cannot, in words for an error
    top_names: ClassVar[Sequence[str]] = ("shard-000000.tar", "shard-000000.npy")  # which no input may match

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        self._scratch = scratch
        self._folder = folder
        self._settings = settings
        self._stem = f"{folder}shard-{number:06}"
        self._open: dict[str, StagedFile] = {}

    @abstractmethod
    def write(self, sample: EncodedSample) -> dict[str, Record]:
        """Stores a sample. Returns a slot for each role and `extras/EXTENSION`: where to read it back."""

    def close(self) -> dict[str, Staged]:
        """Finishes the files, and returns them by their names in the output. An empty shard has none."""
        return {name: file.finish() for name, file in self._open.items()}

    def abandon(self) -> None:
        """Closes whatever is still open, after a failure too."""
        for file in self._open.values():
            file.abandon()

    @classmethod
    def choose_codec(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        """Returns the codec for a picture. The caller puts the file's name before any `ParameterError`."""
        codec = choose_codec(
            requested, picture.shape, picture.dtype, in_shard=True, from_tiff=False, is_mask=picture.is_mask
        )
        if codec == "png":
            return cls._png_or_substitute(requested, picture)
        return codec

    @classmethod
    def _png_or_substitute(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        """Returns the codec for a picture whose channels and dtype suit PNG."""
        if picture.would_pass_for_alpha and requested == "auto":  # the loaders of shards drop a PNG's alpha
            return "npy"
        return "npy" if picture.is_too_large_for_png else "png"

    @classmethod
    def folders(cls, settings: ShardSettings) -> list[str]:
        """Returns the subfolders that the format writes into, within a split's folder."""
        return []

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        """Yields the files that describe the whole output, such as `annotations.json`."""
        return iter(())

    def _scratch_path(self) -> Path:
        return self._scratch / f"staged-{next(_scratch_numbers)}"

    def _check_size(self, sample: EncodedSample, limit: int, format: str) -> None:
        """Raises an `OutputError` if the sample's pictures take more than `limit` bytes."""
        size = sum(size_of(picture.payload) for picture in sample.pictures.values())
        if size > limit:
            raise OutputError(
                f"{sample.key} takes {size:,} bytes, but a sample in {format} holds {limit:,}",
                "add a `tile` or `resize` step, or use `format: webdataset`",
            )

    def _file(self, name: str) -> StagedFile:
        """Returns the file that will have this name in the output. It is opened on first use."""
        if name not in self._open:
            self._open[name] = StagedFile(self._scratch_path(), SHARD_BUFFER_BYTES)
        return self._open[name]


## Payloads and slots


def size_of(payload: Payload) -> int:
    return len(payload) if isinstance(payload, bytes) else payload.stat().st_size


def chunks_of(payload: Payload) -> Iterator[bytes]:
    """Yields the payload's bytes in pieces. If they were in a file, it is then deleted."""
    if isinstance(payload, bytes):
        yield payload
        return
    with payload.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
    payload.unlink()


def copy_to_slot(
    chunks: Iterable[bytes | memoryview],
    write: Callable[[bytes | memoryview], object],
    name: str,
    offset: int,
) -> Record:
    """Writes the chunks, and returns their slot."""
    length = 0
    checksum = 0
    for chunk in chunks:
        write(chunk)
        length += len(chunk)
        checksum = crc32(chunk, checksum)
    return {"file": name, "offset": offset, "length": length, "crc32": checksum}


def damaged_slot_error() -> InputError:
    """Returns the error for a slot whose bytes are not as written. It is worded to follow the file's name."""
    return InputError("is damaged or cut short", "`cropctl verify --repair` lets a rerun replace it")
