"""What cropctl needs of a place that holds files."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cropctl.errors import CropctlError


class StorageError(CropctlError, OSError):
    """A whole store refuses or fails, so there is no use in trying its other files."""


class Entry(NamedTuple):
    """A file as a listing shows it. `version` changes when the file does."""

    name: str
    size: int
    version: int | str


def check_name(name: str) -> str:
    """Names come from tars, receipts and buckets too, so none is trusted to stay in its folder."""
    if name.startswith("/") or "\0" in name or (".." in name and ".." in name.split("/")):
        raise OSError(errno.EINVAL, f"the name {name!r} is not inside its folder; rename the file")
    return name


class Folder(ABC):
    """Names are relative to the folder, with `/` between parts. Failures are `OSError`s."""

    location: str
    waits = 0  # threads that it takes to overlap the waiting for reads, beyond those that compute

    @abstractmethod
    def describe(self, name: str) -> str:
        """The file's path, as a message should show it."""

    @abstractmethod
    def walk(self, under: str = "") -> Iterator[Entry]:
        """Every file at any depth, in no particular order."""

    def walk_some(self, is_wanted: Callable[[str], bool], under: str = "") -> Iterator[Entry]:
        """As `walk`, but it may pass over a subfolder that is not wanted."""
        return self.walk(under)

    @abstractmethod
    def stat(self, name: str) -> Entry | None:
        """None where there is no such file."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        """Fewer bytes where the file ends sooner."""
        with self.open(name) as file:
            file.seek(offset)
            return file.read(length)

    @abstractmethod
    def scratch(self, name: str) -> Path:
        """A local folder in which to write files that are then published. `name` is its place, if here."""

    @abstractmethod
    def publish(self, files: Mapping[str, Path]) -> None:
        """Moves finished local files to their names: each whole or not at all, and durably."""

    @abstractmethod
    def rename(self, old: str, new: str) -> None: ...

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Deletes those of the files that exist, and the folders that this leaves empty."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[object]:
        """Keeps other runs out, or raises `OutputError` if one is in."""

    def existing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.stat(name)]

    def has_all(self, names: Collection[str]) -> bool:
        return len(self.existing(names)) == len(names)
