"""File names: their parts, and the one rule by which a name finds its file."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar
from urllib.parse import unquote

from cropctl.core.table import Table

T = TypeVar("T")
S = TypeVar("S", str, list[str])

COMPRESSED_EXTENSIONS = (".gz", ".bz2", ".xz", ".zst")
_GZIPPED_NIFTI = ".nii.gz"  # it counts as one extension


def extension_of(name: str) -> str:
    """Returns the extension with its dot, in lower case, or an empty string."""
    extension = name[name.rfind(".") :].lower() if "." in name else ""
    if extension == ".gz" and name.lower().endswith(_GZIPPED_NIFTI):
        return _GZIPPED_NIFTI
    return extension


def ending_of(name: str) -> str:
    """As `extension_of`, but a compressed file's has two parts, such as `.tar.gz`."""
    base = name.rpartition("/")[2]
    extension = extension_of(base)
    if extension in COMPRESSED_EXTENSIONS:
        return extension_of(stem_of(base)) + extension
    return extension


def stem_of(name: str) -> str:
    """Returns the relative path without its extension."""
    stem, dot, extension = name.rpartition(".")
    has_extension = dot and stem and "/" not in extension and not stem.endswith("/")
    if not has_extension:
        return name
    if extension.lower() == "gz" and name.lower().endswith(_GZIPPED_NIFTI):
        return stem_of(stem)
    return stem


def spelled_extension(name: str) -> str:
    """As `extension_of`, in the letters that the name has."""
    return name[len(stem_of(name)) :]


def normalised(name: str) -> str:
    """Returns one spelling for names that look the same: macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """Returns one spelling for the names that a disk which ignores case takes for one."""
    if name.isascii():
        return name.lower()
    return normalised(normalised(name).upper().casefold())


def plain_spelling(name: str) -> str:
    """Returns a name without percent-encoding or stray spaces, which labelling tools add and remove."""
    return " ".join(normalised(unquote(name)).split())


def shared_start(sequences: Sequence[S]) -> S:
    """Returns the letters that all these names start with, or the parts that all these split paths do."""
    return os.path.commonprefix(sequences)  # type: ignore[return-value]  # noqa: RUF071


class NameIndex(Generic[T]):
    """Files by the names under which they can be found. Several files may share a name.

    With `wanted_names`, which lists every name that will be looked up, a name that has no file may take one
    that differs only as `plain_spelling` allows. No file is taken that two of those names would fit.
    """

    def __init__(
        self, *, may_move_to_disk: bool = False, wanted_names: Callable[[], Iterable[str]] | None = None
    ) -> None:
        self._files: Table[list[T]] | dict[str, list[T]] = Table() if may_move_to_disk else {}
        self._wanted_names = wanted_names
        self._odd_names: dict[str, set[str]] = defaultdict(set)  # by their plain spelling
        self._wanted_by_spelling: Table[set[str]] | None = None

    def add(self, name: str, file: T) -> None:
        name = normalised(name)
        files = self._files.get(name) or []
        files.append(file)
        self._files[name] = files
        if self._wanted_names and ("%" in name or " " in name):
            plain = plain_spelling(name)
            if plain != name:
                self._odd_names[plain].add(name)

    def find(self, names: Iterable[str], *preferences: Callable[[T], bool]) -> list[T]:
        """Returns the files under the first of `names` that has any.

        If there are several, the first of `preferences` that some of them meet narrows them down. More than
        one result means that the name is ambiguous.
        """
        found = self._first_found(names)
        if len(found) < 2:
            return found
        for is_preferred in preferences:
            preferred = [file for file in found if is_preferred(file)]
            if preferred:
                return preferred
        return found

    def _first_found(self, names: Iterable[str]) -> list[T]:
        tried = []
        for name in map(normalised, names):
            if files := self._files.get(name):
                return files
            tried.append(name)
        if self._wanted_names:
            for name in tried:
                if files := self._spelled_otherwise(name):
                    return files
        return []

    def _spelled_otherwise(self, name: str) -> list[T]:
        plain = plain_spelling(name)
        files: list[T] = []
        for spelling in {plain, *self._odd_names.get(plain, ())} - {name}:
            files += self._files.get(spelling) or []
        if files and self._names_that_want(plain) == {name}:
            return files
        return []

    def _names_that_want(self, plain: str) -> set[str]:
        """Returns the wanted names that have this spelling. Few sets ever need the pass that lists them."""
        if self._wanted_by_spelling is None:
            assert self._wanted_names
            self._wanted_by_spelling = Table()
            for name in map(normalised, self._wanted_names()):
                spelling = plain_spelling(name)
                self._wanted_by_spelling[spelling] = {name, *(self._wanted_by_spelling.get(spelling) or ())}
        return self._wanted_by_spelling.get(plain) or set()
