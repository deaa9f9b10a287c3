"""File names: their parts, and finding the file that a name stands for.

Masks, pairs, predictions and labels each have their own rule for which names to try. All look them up here.
"""

import unicodedata
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from cropctl.core.table import Table

T = TypeVar("T")

COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst")


def extension_of(name: str) -> str:
    """The extension with its dot, in lower case, or an empty string."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def ending_of(name: str) -> str:
    """As `extension_of`, but a compressed file's has two parts, such as `.tar.gz`."""
    base = name.rpartition("/")[2]
    extension = extension_of(base)
    if extension in COMPRESSED_EXTENSIONS:
        return extension_of(stem_of(base)) + extension
    return extension


def stem_of(name: str) -> str:
    """The relative path without its extension."""
    stem, dot, extension = name.rpartition(".")
    return stem if dot and stem and "/" not in extension and not stem.endswith("/") else name


def normalised(name: str) -> str:
    """One spelling for names that look the same: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """One spelling for the names that a disk which ignores case takes for one."""
    return name.lower() if name.isascii() else normalised(normalised(name).upper().casefold())


class NameIndex(Generic[T]):
    """Files by the names under which they can be found. Several files may share a name."""

    def __init__(self, *, may_move_to_disk: bool = False) -> None:
        self._files: Table[list[T]] | dict[str, list[T]] = Table() if may_move_to_disk else {}

    def add(self, name: str, file: T) -> None:
        name = normalised(name)
        files = self._files.get(name) or []
        files.append(file)
        self._files[name] = files

    def find(self, names: Iterable[str], *preferences: Callable[[T], bool]) -> list[T]:
        """The files under the first of `names` that has any.

        If there are several, the first of `preferences` that some of them meet narrows them down. More than
        one result means that the name is ambiguous.
        """
        found = next(filter(None, map(self._files.get, map(normalised, names))), [])
        if len(found) < 2:
            return found
        return next(filter(None, ([file for file in found if meets(file)] for meets in preferences)), found)
