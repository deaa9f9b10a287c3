"""The interface to a place that holds files, such as a folder on a disk or a prefix in a bucket."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cropctl.core.table import quickly_pickled
from cropctl.errors import CropctlError


class StorageError(CropctlError, OSError):
    """The store as a whole refuses or fails, so the run stops and no single file is blamed."""


class AccessRefused(StorageError, PermissionError):
    """The store does not let these credentials make a request."""


@quickly_pickled
class Entry(NamedTuple):
    """A file in a listing."""

    name: str
    size: int
    version: int | str  # a time, an ETag or a checksum; "" where the store does not tell one
    # On a disk, a file can be replaced by another of the same size and time. This stamp changes then, but
    # also when the file is only copied, so a new stamp is a reason to compare the bytes. Elsewhere it is 0.
    inode_stamp: int = 0


EntryRow = tuple[str, int, int | str, int]  # an entry as a plain tuple, which is quicker to make

# Does what `Entry(*row)` does, without a call of Python code. It is for code that runs for every file.
entry_from_row: Callable[[EntryRow], Entry] = partial(tuple.__new__, Entry)


def check_name(name: str) -> str:
    """Returns the name, or raises `OSError` if it would lead out of its folder.

    Names come from tars, receipts and buckets too, so none is trusted.
    """
    leads_up = ".." in name and ".." in name.split("/")  # the first test is only quicker
    if leads_up or name.startswith("/") or "\0" in name:
        raise OSError(errno.EINVAL, f"the name {name!r} is not inside its folder; rename the file")
    return name


class Folder(ABC):
    """A tree of files. Names are relative to its top, with `/` between parts. Failures raise `OSError`."""

    location: str
    is_remote = False  # each request is slow, and a file must be uploaded to be published
    extra_threads = 0  # how many more threads a reader should run, to keep the cores busy while reads wait

    @abstractmethod
    def describe(self, name: str) -> str:
        """Returns the file's path or URL as a message should show it."""

    def is_known_folder(self) -> bool:
        """True if this is surely a folder, and not a file. It asks nothing about the folder above."""
        return False

    def needs_safe_names(self) -> bool:
        """True on Windows, or on a disk where `A.png` and `a.png` are one file."""
        return False

    @abstractmethod
    def walk(self, under: str = "") -> Iterator[Entry]:
        """Yields every file below the subfolder `under`, at any depth and in no particular order."""

    def walk_some(self, is_wanted: Callable[[str], bool], under: str = "") -> Iterator[Entry]:
        """Yields what `walk` does, but is free to skip the subfolders for which `is_wanted` is false."""
        return self.walk(under)

    @abstractmethod
    def stat(self, name: str) -> Entry | None:
        """Returns the file's entry, or None if there is no such file."""

    @abstractmethod
    def identity(self, name: str) -> object:
        """Returns a value that is equal for all the ways to reach one file: by links, or in an archive.

        The value is None if the folder can tell, without a request, that nothing is there.
        """

    def is_link(self, name: str) -> bool:
        return False

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Opens a file for reading and seeking."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Returns all of a file's bytes."""

    @abstractmethod
    def read_range(self, name: str, offset: int, length: int) -> bytes:
        """Returns `length` bytes from `offset` on, or fewer if the file ends sooner."""

    @abstractmethod
    def scratch(self, name: str) -> Path:
        """Returns a local folder to write files in before `publish`. On a disk it is the subfolder `name`."""

    @abstractmethod
    def publish(self, files: Mapping[str, Path]) -> None:
        """Moves finished local files to the given names, durably. Each arrives whole or not at all."""

    @abstractmethod
    def rename(self, old: str, new: str) -> None:
        """Renames a file, replacing any that has the new name."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Deletes those of the files that exist, and the folders that this leaves empty."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[object]:
        """Locks the folder through the file `name`. Raises `OutputError` if another run holds it."""

    def existing(self, names: Iterable[str]) -> list[str]:
        """Returns those of the names that exist, in the same order."""
        return [name for name in names if self.stat(name)]

    def has_all(self, names: Collection[str]) -> bool:
        return len(self.existing(names)) == len(names)
