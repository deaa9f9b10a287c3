"""A folder inside an archive."""

import errno
import threading
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, BinaryIO, NoReturn
from weakref import WeakValueDictionary

from cropctl.core.caching import cached_attribute
from cropctl.errors import PipelineError
from cropctl.storage.archives import BROKEN_LINK, Archive, Member, reader_of
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.streams import seekable_file

# So that the images, masks and labels in one archive share one reading of it
_open_archives: WeakValueDictionary[tuple[str, Entry], Archive] = WeakValueDictionary()
_open_lock = threading.RLock()  # an archive may lie in another


class ArchiveFolder(Folder):
    """The folder `inner` of the archive `name`, which lies in `parent`. It can only be read."""

    def __init__(self, parent: Folder, name: str, inner: str) -> None:
        self.parent = parent
        self.name = name
        self.inner = inner
        self._prefix = f"{inner}/" if inner else ""
        self.top = f"{parent.location.removesuffix('/')}/{name}"  # the location of the archive itself
        self.location = f"{self.top}/{inner}".removesuffix("/")
        self.is_remote = parent.is_remote
        self.extra_threads = parent.extra_threads

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parent, self.name, self.inner)

    @cached_attribute
    def _archive(self) -> Archive:
        file = self.parent.stat(self.name)
        if not file:
            raise PipelineError(f"{self.parent.describe(self.name)} is gone", "put it back, and run again")
        with _open_lock:
            archive = _open_archives.get((self.top, file))
            if not archive:
                reader = resolve_name(f"cropctl.storage.archives.{reader_of(self.name)}")
                archive = reader(self.parent, file)
                _open_archives[self.top, file] = archive
        return archive

    def describe(self, name: str) -> str:
        return f"{self.parent.describe(self.name)}/{self._prefix}{name}".removesuffix("/")

    def is_known_folder(self) -> bool:
        return not self.inner

    def walk(self, under: str = "") -> Iterator[Entry]:
        start = f"{self._prefix}{under}/" if under else self._prefix
        inode_stamp = self._inode_stamp(self._archive.file)
        for name, member in self._archive.members.items():
            if name.startswith(start):
                yield Entry(name.removeprefix(self._prefix), member.size, member.version, inode_stamp)

    def stat(self, name: str) -> Entry | None:
        member = self._archive.members.get(self._prefix + name)
        if not member:
            return None
        listed = self._archive.file
        current = (
            listed if self.is_remote else self.parent.stat(self.name)
        )  # a remote one would cost a request
        if not current or current.size != listed.size or current.version != listed.version:
            return Entry(name, member.size, "of a changed archive")
        return Entry(name, member.size, member.version, self._inode_stamp(current))

    def _inode_stamp(self, archive_file: Entry) -> int:
        """Returns the members' stamp: the archive's, unless checksums already tell which have changed."""
        return 0 if self._archive.has_checksums else archive_file.inode_stamp

    def identity(self, name: str) -> object:
        return self.parent.identity(self.name)

    def open(self, name: str) -> BinaryIO:
        member = self._member(name)
        return seekable_file(self._archive.ranges_of(member), member.size)

    def read(self, name: str) -> bytes:
        return self._archive.read(self._member(name))

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        fetch = self._archive.ranges_of(self._member(name))
        return fetch(offset, length)

    def _member(self, name: str) -> Member:
        member = self._archive.members.get(self._prefix + name)
        if not member or member.version == BROKEN_LINK.version:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive", self.describe(name))
        return member

    def _refuse_to_write(self, *_: object) -> NoReturn:
        raise PipelineError(f"{self.describe('')} is in an archive, which is only read", "choose a folder")

    scratch = publish = rename = remove = lock = _refuse_to_write  # type: ignore[assignment]
