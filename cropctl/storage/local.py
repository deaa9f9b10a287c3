"""A folder on a file system."""

import errno
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from cropctl.core import system
from cropctl.errors import OutputError
from cropctl.storage import paths
from cropctl.storage.folder import Entry, Folder, check_name

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_BAD_LINK = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)


class LocalFolder(Folder):
    """A folder on a disk. Listings follow symbolic links, but not into a loop or the folder `apart_from`."""

    def __init__(self, path: str | os.PathLike[str], apart_from: str | None = None) -> None:
        self.location = paths.absolute(os.fspath(path))
        self._apart_from = apart_from and system.native(apart_from)

    def _path(self, name: str) -> str:
        return system.native(self.location, check_name(name))

    def describe(self, name: str) -> str:
        path = paths.absolute(name, self.location)
        nearby = paths.relative(path)
        return path if nearby.startswith("../..") else nearby

    def is_known_folder(self) -> bool:
        return os.path.isdir(self._path(""))

    def needs_safe_names(self) -> bool:
        if system.IS_WINDOWS:
            return True
        with suppress(OSError):  # nothing can be written there anyway
            nearest = next(path for path in self._way_up() if path.exists())
            with tempfile.NamedTemporaryFile(prefix=".cropctl-", dir=nearest) as probe:
                return (nearest / Path(probe.name).name.upper()).exists()
        return False

    def _way_up(self) -> list[Path]:
        top = Path(self._path(""))
        return [top, *top.parents]

    def walk(self, under: str = "") -> Iterator[Entry]:
        return self.walk_some(lambda _: True, under)

    def walk_some(self, is_wanted: Callable[[str], bool], under: str = "") -> Iterator[Entry]:
        top = self._path(under)
        if not stat.S_ISDIR(_mode(top)):
            return
        excluded = {_identity(top)}
        if self._apart_from and os.path.isdir(self._apart_from):
            excluded.add(_identity(self._apart_from))
        # No recursion, since folders may lie deeper than Python's stack. Each has those that it lies in.
        waiting = [(f"{under}/" if under else "", excluded)]
        while waiting:
            prefix, excluded = waiting.pop()
            folders: list[str] = []
            yield from self._files_in(prefix, folders)
            for name in filter(is_wanted, sorted(folders, reverse=True)):
                identity = self.identity(name)
                if identity and identity not in excluded:
                    waiting.append((f"{name}/", excluded | {identity}))

    def _files_in(self, prefix: str, folders: list[str]) -> Iterator[Entry]:
        """Yields the files of one folder, and adds the names of its subfolders to `folders`."""
        with os.scandir(self._path(prefix)) as children:
            for child in children:
                try:
                    status = os.stat(child.path)  # on Windows, `child.stat()` has no inode number
                except OSError as error:
                    if not _is_bad_link(child, error):  # it may be a folder, whose files would be lost unsaid
                        raise
                    # A broken link is listed, so that the error on reading it names it.
                    yield Entry(prefix + child.name, 0, 0)
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield _entry(prefix + child.name, status)
                elif stat.S_ISDIR(status.st_mode):
                    folders.append(prefix + child.name)

    def stat(self, name: str) -> Entry | None:
        try:
            status = os.stat(self._path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return _entry(name, status) if stat.S_ISREG(status.st_mode) else None

    def identity(self, name: str) -> object:
        try:
            return _identity(self._path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_link(self, name: str) -> bool:
        return os.path.islink(self._path(name))

    def existing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if os.path.lexists(self._path(name))]

    def has_all(self, names: Collection[str]) -> bool:
        """Uses `access`, the cheapest call, because a run with nothing to do checks every output file."""
        return all(os.access(system.native(self.location, name), os.F_OK) for name in names)

    def open(self, name: str) -> BinaryIO:
        return open(self._path(name), "rb")

    def read(self, name: str) -> bytes:
        with open(self._path(name), "rb", buffering=0) as file:
            return file.readall()

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        with self.open(name) as file:
            # A damaged receipt may ask for more than memory holds.
            length = min(length, os.fstat(file.fileno()).st_size - offset)
            file.seek(offset)
            return file.read(max(length, 0))

    def scratch(self, name: str) -> Path:
        return Path(self._path(name))  # on the same file system, so that publishing is a rename

    def publish(self, files: Mapping[str, Path]) -> None:
        targets = {path: self._path(name) for name, path in files.items()}
        system.sync_files(list(targets))
        os.makedirs(self._path(""), exist_ok=True)
        for folder in sorted(_folders_of(files) - {"."}):  # one by one, since `makedirs` recurses
            Path(self._path(folder)).mkdir(exist_ok=True)
        for path, target in targets.items():
            system.once_closed(os.replace, path, target)
        self._sync_folders(files)

    def rename(self, old: str, new: str) -> None:
        system.once_closed(os.replace, self._path(old), self._path(new))
        self._sync_folders([new])

    def remove(self, names: Iterable[str]) -> None:
        names = list(names)
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                system.once_closed(os.unlink, self._path(name))
        for folder in sorted(_folders_of(names) - {"."}, reverse=True):
            with suppress(OSError):  # not empty
                os.rmdir(self._path(folder))
        self._sync_folders(names)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Also removes the folders that were made for the lock, if they are still empty at the end."""
        made = [path for path in self._way_up() if not path.exists()]
        inside = [Path(self._path(str(folder))) for folder in PurePosixPath(name).parents[:-1]]
        try:
            with self._locked(self._path(name)):
                system.sync_folders([path.parent for path in made])
                yield
        finally:
            for path in inside + made:
                with suppress(OSError):  # not empty
                    path.rmdir()

    @contextmanager
    def _locked(self, path: str) -> Iterator[None]:
        """Holds a lock that the system releases if this process dies. Its file is deleted afterwards."""
        from filelock import FileLock, Timeout  # slow to import, and only a run needs it

        # A short wait, in case the last holder deletes the file just after this process has opened it.
        lock = FileLock(path, timeout=0.2, fallback_to_soft=False)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(
                f"{self.describe('')} is in use by another cropctl run",
                "wait for it, or choose another output",
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:  # some cluster file systems have none, and must still work
                raise
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows it is still open, and `release` deletes it
                os.unlink(path)
            lock.release()

    def _sync_folders(self, names: Iterable[str]) -> None:
        # The top comes last, since it is still there to take the full sync.
        system.sync_folders([self._path(folder) for folder in sorted(_folders_of(names), reverse=True)])


def _entry(name: str, status: os.stat_result) -> Entry:
    """The inode stamp rests on what Git's index does: a program cannot set these two, as it can the time."""
    version = status.st_mtime_ns or 1  # 0 marks a broken link
    return Entry(name, status.st_size, version, hash((status.st_ino, status.st_ctime_ns)))


def _is_bad_link(child: os.DirEntry[str], error: OSError) -> bool:
    if error.errno == errno.ENAMETOOLONG:
        return child.is_symlink()
    return error.errno in _BAD_LINK


def _folders_of(names: Iterable[str]) -> set[str]:
    """Returns every folder on the way to the named files, including `.`."""
    parents = {PurePosixPath(parent) for parent in {name.rpartition("/")[0] for name in names}}
    return {str(folder) for parent in parents for folder in (parent, *parent.parents)}


def _mode(path: str) -> int:
    """Returns 0 if nothing is there. `os.path.isdir` would also hide a failing disk or a lost mount."""
    try:
        return os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _identity(path: str) -> object:
    status = os.stat(path)
    # Some network disks give no file a number.
    return (status.st_dev, status.st_ino) if status.st_ino else paths.real(system.slashed(path))
