"""A folder on a file system."""

import errno
import os
import stat
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from cropctl.core import system
from cropctl.errors import OutputError
from cropctl.storage.folder import Entry, Folder, check_name, entry_from_row
from cropctl.storage.locations import absolute_path, real_path, relative_path

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_BAD_LINK = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)

# A file's version is its time. The version 0 marks a broken link, so a file of that time has this one.
_EARLIEST_VERSION = 1
# An inode stamp rests on what Git's index does: a program cannot set these two, as it can the time.
_inode_fields = attrgetter("st_ino", "st_ctime_ns")


class LocalFolder(Folder):
    """A folder on a disk. Listings follow symbolic links, but not into a loop or the folder `apart_from`."""

    def __init__(self, path: str | os.PathLike[str], apart_from: str | None = None) -> None:
        self.location = absolute_path(os.fspath(path))
        self._apart_from = system.native(apart_from) if apart_from else None

    def _path(self, name: str) -> str:
        """Returns the path to give the system for a name."""
        is_ordinary = name != "" and name[0] != "/" and ".." not in name and "\0" not in name
        if is_ordinary and not system.IS_WINDOWS:  # a short cut, since this runs several times for each image
            return f"{self.location.rstrip('/')}/{name}"
        return system.native(self.location, check_name(name))

    def describe(self, name: str) -> str:
        path = absolute_path(name, self.location)
        relative = relative_path(path)
        return path if relative.startswith("../..") else relative

    def is_known_folder(self) -> bool:
        return os.path.isdir(self._path(""))

    def needs_safe_names(self) -> bool:
        if system.IS_WINDOWS:
            return True
        with suppress(OSError):  # nothing can be written there anyway
            nearest = next(path for path in self._top_and_parents() if path.exists())
            with tempfile.NamedTemporaryFile(prefix=".cropctl-", dir=nearest) as probe:
                return (nearest / Path(probe.name).name.upper()).exists()
        return False

    def _top_and_parents(self) -> list[Path]:
        top = Path(self._path(""))
        return [top, *top.parents]

    def walk(self, under: str = "") -> Iterator[Entry]:
        return self.walk_some(lambda _: True, under)

    def walk_some(self, is_wanted: Callable[[str], bool], under: str = "") -> Iterator[Entry]:
        return chain.from_iterable(self._files_by_folder(is_wanted, under))

    def _files_by_folder(self, is_wanted: Callable[[str], bool], under: str) -> Iterator[Iterator[Entry]]:
        """Yields the files of each folder. Going through one folder's files finds its subfolders."""
        top = self._path(under)
        if not _is_folder(top):
            return
        excluded = {_identity(top)}
        if self._apart_from and os.path.isdir(self._apart_from):
            excluded.add(_identity(self._apart_from))
        # No recursion, since folders may lie deeper than Python's stack. Each excludes those that it lies in.
        top_prefix = f"{under}/" if under else ""
        waiting = [(top_prefix, excluded)]
        while waiting:
            prefix, excluded = waiting.pop()
            subfolders: list[str] = []
            yield self._files_in(prefix, subfolders)
            for name in sorted(subfolders, reverse=True):
                if not is_wanted(name):
                    continue
                identity = self.identity(name)
                if identity and identity not in excluded:
                    waiting.append((f"{name}/", excluded | {identity}))

    def _files_in(self, prefix: str, subfolders: list[str]) -> Iterator[Entry]:
        """Yields the files of one folder, and adds the names of its folders to `subfolders`."""
        with os.scandir(self._path(prefix)) as children:
            for child in children:
                name = prefix + child.name
                try:
                    status = os.stat(child.path)  # on Windows, `child.stat()` has no inode number
                except OSError as error:
                    if not _is_bad_link(child, error):  # it may be a folder, whose files would be lost unsaid
                        raise
                    # A broken link is listed, so that the error on reading it names it.
                    yield Entry(name, size=0, version=0)
                    continue
                if stat.S_ISREG(status.st_mode):  # the entry is the one that `self.stat` returns
                    version = status.st_mtime_ns or _EARLIEST_VERSION
                    yield entry_from_row((name, status.st_size, version, hash(_inode_fields(status))))
                elif stat.S_ISDIR(status.st_mode):
                    subfolders.append(name)

    def stat(self, name: str) -> Entry | None:
        try:
            status = os.stat(self._path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        version = status.st_mtime_ns or _EARLIEST_VERSION
        return entry_from_row((name, status.st_size, version, hash(_inode_fields(status))))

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
        # `access` is the cheapest call, and a run with nothing to do checks every output file.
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
        """Locks the folder. Folders that are made for the lock are removed at the end, if still empty."""
        new_folders = [path for path in self._top_and_parents() if not path.exists()]
        subfolders = [Path(self._path(str(folder))) for folder in PurePosixPath(name).parents[:-1]]
        try:
            with self._locked(self._path(name)):
                system.sync_folders([path.parent for path in new_folders])
                yield
        finally:
            for path in subfolders + new_folders:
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
        folders = sorted(_folders_of(names), reverse=True)
        system.sync_folders([self._path(folder) for folder in folders])


def _is_bad_link(child: os.DirEntry[str], error: OSError) -> bool:
    if error.errno == errno.ENAMETOOLONG:
        return child.is_symlink()
    return error.errno in _BAD_LINK


def _folders_of(names: Iterable[str]) -> set[str]:
    """Returns every folder on the way to the named files, including `.`."""
    parents = {name.rpartition("/")[0] for name in names}
    folders = set()
    for parent in parents:
        path = PurePosixPath(parent)
        for folder in (path, *path.parents):
            folders.add(str(folder))
    return folders


def _is_folder(path: str) -> bool:
    """True for a folder. Unlike `os.path.isdir`, it raises for a failing disk or a lost mount."""
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _identity(path: str) -> object:
    status = os.stat(path)
    if not status.st_ino:  # some network disks give no file a number
        return real_path(system.slashed(path))
    return status.st_dev, status.st_ino
