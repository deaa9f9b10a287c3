"""The names of a download's files, kept so that hundreds of thousands are small and quick to search."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from cropctl.core.caching import cached_attribute
from cropctl.core.names import normalised, spelled_extension, stem_of
from cropctl.core.types import Array
from cropctl.images.names import EXTENSIONS
from cropctl.sources.layouts.words import joined
from cropctl.sources.name_patterns import NamePattern

_SAMPLE_SIZE = 40
_LARGE_SAMPLE_SIZE = 1000


class NameSet:
    """Names, kept as their sorted hashes. That takes far less memory and time than a set."""

    def __init__(self, hashes: Array) -> None:
        self._hashes = np.sort(hashes)

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        return cls(np.fromiter(map(hash, names), np.int64, len(names)))

    @classmethod
    def union(cls, sets: Sequence[Self]) -> Self:
        return cls(np.concatenate([np.zeros(0, np.int64), *(each._hashes for each in sets)]))

    def __contains__(self, name: str) -> bool:
        position = self._hashes.searchsorted(hash(name))
        return bool(position < len(self._hashes) and self._hashes[position] == hash(name))

    def __len__(self) -> int:
        return len(np.unique(self._hashes))


class FileGroup:
    """The pictures of one folder, or its other files of one extension."""

    def __init__(self, folder: str, extension: str) -> None:
        self.folder = folder
        self.extension = extension  # empty for pictures, which may have any
        self.count = 0
        self._texts: list[str] = []

    def add(self, text: str) -> None:
        self._texts.append(text)
        self.count += text.count("\0")

    @cached_attribute
    def text(self) -> str:
        """The files' names, each followed by a NUL. One text is small, and quick to search."""
        text = "".join(self._texts)
        self._texts = []
        return text

    @property
    def names(self) -> list[str]:
        return self.text.split("\0")[:-1]

    @cached_attribute
    def sample(self) -> list[str]:
        """The first names in the order of the alphabet, so that the order of a listing decides nothing."""
        return heapq.nsmallest(_SAMPLE_SIZE, self.names)

    @cached_attribute
    def large_sample(self) -> list[str]:
        return heapq.nsmallest(_LARGE_SAMPLE_SIZE, self.names)

    @cached_attribute
    def stems(self) -> NameSet:
        """The pictures' names without their extensions."""
        text = normalised(self.text)
        endings = _all_endings(text)
        if len(endings) == 1:
            return NameSet.of(text.split(f"{endings[0]}\0")[:-1])
        return NameSet.of([stem_of(name) for name in text.split("\0")[:-1]])

    def count_named(self, pattern: NamePattern) -> int:
        """Returns about how many names fit a pattern that is not bare. It is far quicker than asking each."""
        if pattern.before:
            return f"\0{self.text}".count(f"\0{pattern.before}")
        return self.text.count(f"{pattern.after}.")

    def path(self, name: str) -> str:
        return joined(self.folder, name)


def by_extension(text: str) -> Iterator[tuple[str, str]]:
    """Divides names that each end in a NUL. Yields each extension with its names, in the same form."""
    endings = _all_endings(text)
    if len(endings) == 1 or (endings and all(ending.lower() in EXTENSIONS for ending in endings)):
        yield endings[0].lower(), text  # pictures of any extension stay together
    elif endings:
        for ending in endings:
            pieces = text.split(f"{ending}\0")[:-1]  # each ends in a stem, after any names of other kinds
            stems = [piece.rpartition("\0")[2] for piece in pieces]
            yield ending.lower(), f"{ending}\0".join([*stems, ""])
    else:
        names_by_ending = defaultdict(list)
        for name in text.split("\0")[:-1]:
            names_by_ending[spelled_extension(name)].append(name)
        for ending, alike in names_by_ending.items():
            yield ending.lower(), "\0".join([*alike, ""])


def _all_endings(text: str) -> list[str]:
    """Returns the names' extensions as they are spelled, if the first few names show them all. Most do."""
    total = text.count("\0")
    first_name = text[: text.find("\0")]
    endings = [spelled_extension(first_name)]
    if not endings[0] or text.count(f"{endings[0]}\0") != total:
        first_names = text.split("\0", _SAMPLE_SIZE)[:-1]
        endings = sorted({spelled_extension(name) for name in first_names if "." in name})
        if sum(text.count(f"{ending}\0") for ending in endings) != total:
            return []
    may_hide_nifti = any(ending.lower() == ".gz" for ending in endings)  # `.nii.gz` was counted as `.gz` too
    return [] if may_hide_nifti else endings
