"""What cropctl needs of a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Entry(NamedTuple):
    """A file as a listing shows it. `version` changes when the file does."""

    name: str
    size: int
    version: int | str


class Folder(ABC):
    """Names are relative to the folder, with `/` between parts. Failures are `OSError`s."""

    location: str

    @abstractmethod
    def describe(self, name: str) -> str:
        """The file's path, as a message should show it."""

    @abstractmethod
    def walk(self, under: str = "") -> Iterator[Entry]:
        """Every file at any depth, in no particular order."""

    @abstractmethod
    def stat(self, name: str) -> Entry | None:
        """None where there is no such file."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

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
