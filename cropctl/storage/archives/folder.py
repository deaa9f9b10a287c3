"""A folder inside an archive."""

import errno
import threading
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, BinaryIO, NoReturn
from weakref import WeakValueDictionary

from cropctl.core.caching import cached_attribute
from cropctl.errors import PipelineError
from cropctl.storage.archives import reader_of
from cropctl.storage.archives.base import Archive, Member, seekable
from cropctl.storage.folder import Entry, Folder

# So that the images, masks and labels in one archive share one reading of it
_open_archives: WeakValueDictionary[tuple[str, Entry], Archive] = WeakValueDictionary()
_opening = threading.RLock()  # an archive may lie in another


class ArchiveFolder(Folder):
    """The folder `inner` of the archive `name`, which lies in `parent`. It can only be read."""

    def __init__(self, parent: Folder, name: str, inner: str) -> None:
        self.parent, self.name, self.inner = parent, name, inner
        self._prefix = f"{inner}/" if inner else ""
        self.top = f"{parent.location.removesuffix('/')}/{name}"  # the location of the archive itself
        self.location, self.waits = f"{self.top}/{inner}".removesuffix("/"), parent.waits

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parent, self.name, self.inner)

    @cached_attribute
    def _archive(self) -> Archive:
        if not (file := self.parent.stat(self.name)):
            raise PipelineError(f"{self.parent.describe(self.name)} is gone", "put it back, and run again")
        with _opening:
            if not (archive := _open_archives.get((self.top, file))):
                reader = resolve_name(f"cropctl.storage.archives.{reader_of(self.name)}")
                archive = _open_archives[self.top, file] = reader(self.parent, file)
        return archive

    def describe(self, name: str) -> str:
        return f"{self.parent.describe(self.name)}/{self._prefix}{name}".removesuffix("/")

    def is_known_folder(self) -> bool:
        return not self.inner

    def walk(self, under: str = "") -> Iterator[Entry]:
        start = f"{self._prefix}{under}/" if under else self._prefix
        inode_stamp = self._inode_stamp(self._archive.file)
        for name, (size, version, _) in self._archive.members.items():
            if name.startswith(start):
                yield Entry(name[len(self._prefix) :], size, version, inode_stamp)

    def stat(self, name: str) -> Entry | None:
        if not (member := self._archive.members.get(self._prefix + name)):
            return None
        listed = self._archive.file
        now = listed if self.waits else self.parent.stat(self.name)
        if not now or (now.size, now.version) != (listed.size, listed.version):
            return Entry(name, member.size, "of a changed archive")
        return Entry(name, member.size, member.version, self._inode_stamp(now))

    def _inode_stamp(self, archive_file: Entry) -> int:
        """A member takes its archive's stamp, unless a checksum already tells whether it has changed."""
        return 0 if self._archive.has_checksums else archive_file.inode_stamp

    def identity(self, name: str) -> object:
        return self.parent.identity(self.name)

    def open(self, name: str) -> BinaryIO:
        member = self._member(name)
        return seekable(self._archive.ranges_of(member), member.size)

    def read(self, name: str) -> bytes:
        return self._archive.read(self._member(name))

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        return self._archive.ranges_of(self._member(name))(offset, length)

    def _member(self, name: str) -> Member:
        member = self._archive.members.get(self._prefix + name)
        if not member or member.version == 0:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive", self.describe(name))
        return member

    def _refuse_to_write(self, *_: object) -> NoReturn:
        raise PipelineError(f"{self.describe('')} is in an archive, which is only read", "choose a folder")

    scratch = publish = rename = remove = lock = _refuse_to_write  # type: ignore[assignment]
