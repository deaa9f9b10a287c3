"""What every output format's writer shares."""

import hashlib
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cropctl.sample import Record, Sample

if TYPE_CHECKING:
    from cropctl.labels import LabelWriter

WRITE_BEHIND_BYTES = 16 << 20

Samples = Callable[[str | None], Iterable[Record]]  # streams a split's receipt lines, any number of times
DatasetFiles = Iterator[tuple[str, Iterable[bytes]]]  # each file's name in the output, and its content


class Staged(NamedTuple):
    """A finished file that does not have its name yet."""

    path: Path
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Staged":
        with path.open("rb") as file:
            return cls(path, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


class StagedFile:
    """Hashes while it writes, and starts the disk early, so that the last sync has little to wait for."""

    def __init__(self, path: Path) -> None:
        self._path, self._file, self._hash = path, path.open("xb"), hashlib.sha256()
        self.size = self._handed_over = 0

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)
        if self.size - self._handed_over > WRITE_BEHIND_BYTES:
            self._start_the_disk()

    def _start_the_disk(self) -> None:
        self._file.flush()
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file.fileno(), self._handed_over, 0, os.POSIX_FADV_DONTNEED)
        self._handed_over = self.size

    def finish(self) -> Staged:
        self._start_the_disk()
        self._file.close()
        return Staged(self._path, self.size, self._hash.hexdigest())

    def abandon(self) -> None:
        self._file.raw.close()  # not the buffer, whose flush would fail again on a full disk


class Settings(NamedTuple):
    """What is the same for all the shards of a job."""

    image_folder: str = "images"
    classes: Sequence[str] | None = None
    label_writer: "LabelWriter | None" = None
    extras: Sequence[str] = ()  # every extension that a sample's `extras` may have
    roles: Sequence[str] = ("image",)  # which of image, mask and pair every sample has
    object_classes: Sequence[str] | None = None  # None unless samples have objects


class ShardWriter(ABC):
    """Writes one shard's files into `scratch`. `folder` is its split's, with a slash, or empty."""

    def __init__(self, scratch: Path, folder: str, number: int, settings: Settings) -> None:
        self._scratch, self._folder, self._settings = scratch, folder, settings
        self._stem = f"{folder}shard-{number:06}"
        self._open: dict[str, StagedFile] = {}

    @abstractmethod
    def write(self, sample: Sample) -> dict[str, Record]:
        """Returns a slot, which says where to read it back, for each picture, and for `extras/EXTENSION`."""

    def close(self) -> dict[str, Staged]:
        """The files, by their names in the output. A shard with no sample has none."""
        return {name: file.finish() for name, file in self._open.items()}

    def abandon(self) -> None:
        for file in self._open.values():
            file.abandon()

    @classmethod
    def dataset_files(cls, splits: Sequence[str | None], samples: Samples, settings: Settings) -> DatasetFiles:
        """The files that speak for the whole output."""
        return iter(())

    def _file(self, name: str) -> StagedFile:
        if name not in self._open:
            self._open[name] = StagedFile(self._scratch / f"shard-{len(self._open)}")
        return self._open[name]


def slot_at(name: str, offset: int, data: bytes | memoryview) -> Record:
    return {"file": name, "offset": offset, "length": len(data), "crc32": zlib.crc32(data)}
