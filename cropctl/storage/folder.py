"""What cropctl needs of a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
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
