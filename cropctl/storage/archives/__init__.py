"""Archives, which are read as folders. A new kind takes one `Archive`, and one line in `ARCHIVES`.

This module has what every kind shares: safe names, a bound on what it unpacks to, and links.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from cropctl.core.limits import MAX_PATH_LENGTH, most_linked_names, most_unpacked_bytes
from cropctl.errors import PipelineError
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.streams import Fetch

# By the ending of the file's name, as module:Class. Each is imported when the first such file is met.
ARCHIVES = {
    ".zip": "zips:ZipArchive",
    ".tar": "tars:TarArchive",
    ".tar.gz": "tars:GzipTarArchive",
    ".tgz": "tars:GzipTarArchive",
}


def reader_of(name: str) -> str | None:
    """Returns the class that reads a file of this name, as in `ARCHIVES`, or None if it is no archive."""
    name = name.lower()
    for ending, reader in ARCHIVES.items():
        if name.endswith(ending):
            return reader
    return None


class Member(NamedTuple):
    """A file in an archive."""

    size: int
    version: int | str
    place: Any  # where its bytes lie, in the archive's own terms


BROKEN_LINK = Member(size=0, version=0, place=0)  # as a folder on a disk lists one


class Archive(ABC):
    """The members of one archive file. They are listed at once, and a bad file raises a `PipelineError`."""

    has_checksums = False  # whether a member's version is a checksum of its bytes

    def __init__(self, folder: Folder, file: Entry) -> None:
        self.folder = folder
        self.file = file
        self.members: dict[str, Member] = {}
        self._where = folder.describe(file.name)
        self._fetch: Fetch = partial(folder.read_range, file.name)
        unpacked_size = 0
        for stored_name, member in self._list():
            name = self._safe_name(stored_name)
            if name in self.members and self.members[name] is not member:
                raise self._refusal(f"has two members named {name!r}", "pack it again with one of them")
            self.members[name] = member
            unpacked_size += member.size
            self._check_unpacked_size(unpacked_size)

    @abstractmethod
    def _list(self) -> Iterator[tuple[str, Member]]:
        """Yields each file with its name as it is stored."""

    @abstractmethod
    def ranges_of(self, member: Member) -> Fetch:
        """Returns random access to a member. Damage raises `OSError`."""

    def read(self, member: Member) -> bytes:
        fetch = self.ranges_of(member)
        return fetch(0, member.size)

    def _safe_name(self, stored_name: str) -> str:
        parts = _parts_of(stored_name)
        if not parts or ".." in parts or "\0" in stored_name:
            raise self._refusal(f"has a member {stored_name!r} whose name leads out of it", "pack it again")
        return "/".join(parts)

    def _check_unpacked_size(self, size: int) -> None:
        limit = most_unpacked_bytes(self.file.size)
        if size > limit:
            raise self._refusal(
                f"unpacks to more than {limit:,} bytes, the limit for an archive of its size",
                "if that is right, unpack it yourself",
            )

    def _refusal(self, cause: str, remedy: str) -> PipelineError:
        """Returns an error whose message starts with the archive's path."""
        return PipelineError(f"{self._where} {cause}", remedy)


_Path = tuple[str, ...]


def _parts_of(name: str) -> _Path:
    """Splits a stored name at its slashes. A leading slash is dropped, as `tar` drops it."""
    return tuple([part for part in name.split("/") if part not in ("", ".")])


## Links

_MOST_HOPS = 40  # as in Linux


class _LinkedName(NamedTuple):
    """A name that is reached through a link, and is yet to be resolved."""

    shown: _Path  # as the listing will have it
    path: _Path  # what the name stands for
    entered: frozenset[_Path]  # the folders that links have led into on the way


class LinkTree:
    """An archive's files, folders and links. Add them all, and then ask for `linked_members`.

    Links are followed as a disk would once the archive is unpacked, but never to a file outside the archive.
    """

    def __init__(self) -> None:
        self._files: dict[str, Member] = {}
        self._folders: list[str] = []
        self._links: dict[_Path, str] = {}
        self._children: dict[_Path, set[str]] = {}

    def add_file(self, name: str, member: Member) -> None:
        self._files[name] = member

    def add_folder(self, name: str) -> None:
        self._folders.append(name)

    def add_symbolic_link(self, name: str, target: str) -> None:
        self._links[_parts_of(name)] = target

    def add_hard_link(self, name: str, target: str) -> None:
        """Adds a link whose target is named from the archive's top."""
        path = _parts_of(name)
        way_to_top = "../" * (len(path) - 1)
        self._links[path] = way_to_top + target.lstrip("/")

    def linked_members(self, where: str) -> Iterator[tuple[str, Member]]:
        """Yields each file that is reached through a link, by that name. `where` names the archive."""
        if not self._links:
            return
        files = {_parts_of(name): member for name, member in self._files.items()}
        paths = [*files, *self._links]
        for folder in self._folders:
            paths.append((*_parts_of(folder), ""))  # a nameless child, so that an empty folder is known too
        texts = ["/".join(path) for path in paths] + list(self._links.values())
        if any(len(text) > MAX_PATH_LENGTH for text in texts):
            raise PipelineError(f"{where} has a path or a link that is too long to unpack", "pack it again")
        self._index_folders(paths)

        parts_left = most_linked_names(len(self._files) + len(self._links))
        waiting = [_LinkedName(link, link, frozenset()) for link in self._links]
        while waiting:
            shown, path, entered = waiting.pop()
            parts_left -= len(shown)
            if parts_left < 0:
                raise PipelineError(
                    f"{where} has links that multiply its names past the limit", "pack it again without them"
                )
            real = self._resolve(path, files)
            if real is None:
                yield "/".join(shown), BROKEN_LINK
            elif real in files:
                yield "/".join(shown), files[real]
            elif real not in entered and real != shown[: len(real)]:  # or else the link is a loop
                entered = entered | {real}
                for child in sorted(self._children[real] - {""}):
                    waiting.append(_LinkedName((*shown, child), (*real, child), entered))

    def _index_folders(self, paths: list[_Path]) -> None:
        """Notes the children of every folder on the way to the paths."""
        self._children[()] = set()
        for path in paths:
            for depth in reversed(range(len(path))):
                folder = path[:depth]
                if folder in self._children:  # and so are the folders above it
                    self._children[folder].add(path[depth])
                    break
                self._children[folder] = {path[depth]}

    def _resolve(self, path: _Path, files: dict[_Path, Member]) -> _Path | None:
        """Returns the file or folder that a path leads to, or None if it is missing or lies outside."""
        real: _Path = ()
        parts = list(reversed(path))
        hops = 0
        while parts:
            part = parts.pop()
            if real not in self._children or (part == ".." and not real):
                return None
            target = self._links.get((*real, part))
            if part == "..":
                real = real[:-1]
            elif target is None:
                real = (*real, part)
            elif target.startswith("/") or hops == _MOST_HOPS:
                return None
            else:
                hops += 1
                parts += reversed(_parts_of(target))
        if real in files or real in self._children:
            return real
        return None
