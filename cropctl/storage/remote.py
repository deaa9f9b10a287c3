"""A folder at a URL, through fsspec."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import fsspec

from cropctl.core.system import private_temporary_folder
from cropctl.errors import PipelineError, naming_machine_limits
from cropctl.storage.faults import PastTheEnd, attempt
from cropctl.storage.folder import Entry, Folder, check_name
from cropctl.storage.locations import without_credentials
from cropctl.storage.streams import FIRST_BLOCK_BYTES, seekable_file

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 16

# What the stores' listings call a file's version, best first
_VERSION_KEYS = (
    "ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "created",
    "Content-MD5", "Digest",  # HTTP
    "blob_id", "sha",  # Git's hash of the file, on the Hugging Face Hub and GitHub
    "modify", "modificationTime",  # FTP and WebHDFS
)  # fmt: skip


class _Connection(NamedTuple):
    process: int  # a client does not survive a fork
    fs: Any  # fsspec's file system
    root: str  # the folder's path in that file system


class RemoteFolder(Folder):
    """A folder at a URL. Listings leave out the subfolder named `apart_from`.

    Each process finds the protocol's usual credentials for itself, so a pickled folder holds none.
    """

    is_remote = True
    extra_threads = REQUESTS_AT_ONCE

    def __init__(self, url: str, apart_from: str | None = None) -> None:
        self.location = url.rstrip("/")
        self._apart_from = apart_from
        self._connection: _Connection | None = None
        protocol = url.partition("://")[0]
        try:
            fsspec.get_filesystem_class(protocol)
        except ImportError as error:
            prefix = f"{self.describe('')} needs another package: "
            raise PipelineError.from_error(error, prefix) from None
        except ValueError:
            raise PipelineError(
                f"{self.describe('')}: fsspec knows no protocol `{protocol}`",
                "use a path, or a URL such as s3://bucket/folder",
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self._apart_from)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.describe('')!r})"

    def describe(self, name: str) -> str:
        return f"{without_credentials(self.location)}/{name}".removesuffix("/")

    def walk(self, under: str = "") -> Iterator[Entry]:
        entries = self._list(under)
        if not self._apart_from:
            return entries
        excluded = f"{self._apart_from}/"
        return (entry for entry in entries if not entry.name.startswith(excluded))

    def stat(self, name: str) -> Entry | None:
        try:
            info = self._request(name, lambda fs, path: fs.info(path))
        except FileNotFoundError:
            return None
        return entry_of(name, info) if info["type"] == "file" else None

    def identity(self, name: str) -> object:
        return self.describe(name).partition("://")[2]  # a store may have two schemes, as s3 and s3a

    def existing(self, names: Iterable[str]) -> list[str]:
        return [entry.name for entry in map_concurrently(self.stat, names) if entry]

    def open(self, name: str) -> BinaryIO:
        block = self.read_range(name, 0, FIRST_BLOCK_BYTES)
        if len(block) < FIRST_BLOCK_BYTES:
            size = len(block)
        else:
            size = self._request(name, lambda fs, path: fs.size(path))
        if size is None:  # a web server need not tell
            return io.BytesIO(self.read(name))
        return seekable_file(partial(self.read_range, name), size, block)

    def read(self, name: str) -> bytes:
        return bytes(self._request(name, lambda fs, path: fs.cat_file(path)))

    def read_range(self, name: str, offset: int, length: int) -> bytes:
        if length <= 0:  # HTTP has no empty range
            return b""
        try:
            return bytes(self._request(name, partial(self._get_range, offset, length)))
        except PastTheEnd:
            return b""

    def scratch(self, name: str) -> Path:
        """Returns a folder in TMPDIR. Each run gets the same one, so it can clear what a killed run left."""
        endpoints = sorted((key, value) for key, value in os.environ.items() if "ENDPOINT" in key)
        digest = hashlib.sha256(ascii((self.describe(name), endpoints)).encode()).hexdigest()
        return private_temporary_folder() / digest[:32]

    def publish(self, files: Mapping[str, Path]) -> None:
        def move(name: str) -> None:
            files[name].stat()  # if it is gone from TMPDIR, say so, and do not blame the URL
            self._request(name, partial(self._put, files[name]))
            files[name].unlink()

        map_concurrently(move, [check_name(name) for name in files])

    def rename(self, old: str, new: str) -> None:
        """Copies the file and then deletes it, so a kill between the two leaves both names."""
        target = self._path(check_name(new))
        self._request(old, lambda fs, path: fs.cp_file(path, target))
        self.remove([old])

    def remove(self, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            with suppress(FileNotFoundError):
                self._request(name, lambda fs, path: fs.rm_file(path))

        map_concurrently(delete, names)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Does nothing: a remote store has no lock that is released when its holder dies."""
        return nullcontext()

    def _list(self, under: str) -> Iterator[Entry]:
        """Lists one folder at a time, because fsspec's `find` treats an error as an empty folder."""
        waiting = [under]
        while waiting:
            folder = waiting.pop()
            with suppress(FileNotFoundError):
                for entry, is_folder in self._children(folder):
                    if is_folder:
                        waiting.append(entry.name)
                    else:
                        yield entry

    def _children(self, folder: str) -> Iterator[tuple[Entry, bool]]:
        """Yields what lies in one folder, each with whether it is a folder itself."""
        top = self._path(folder).strip("/") + "/"
        for info in self._request(folder, lambda fs, path: fs.ls(path, detail=True)):
            path = info["name"].strip("/")
            if path.startswith(top):
                name = f"{folder}/{path.removeprefix(top)}".removeprefix("/")
                yield entry_of(name, info), info["type"] == "directory"

    def _get_range(self, offset: int, length: int, fs: Any, path: str) -> Any:
        data = fs.cat_file(path, start=offset, end=offset + length)
        # A plain web server ignores the range, and sends the whole file.
        if len(data) > length or (offset and len(data) == fs.size(path)):
            return data[offset : offset + length]
        return data

    def _put(self, source: Path, fs: Any, path: str) -> None:
        fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        fs.put_file(str(source), path)

    def _request(self, name: str, request: Callable[[Any, str], T]) -> T:
        """Calls `request(filesystem, path)` for the named file, with retries and clear errors."""
        path = self._path(check_name(name))
        url = f"{self.location}/{name}".removesuffix("/")
        return attempt(lambda: request(self._connected().fs, path), url)

    def _path(self, name: str) -> str:
        root = attempt(self._connected, self.location).root
        return f"{root}/{name}" if name else root

    def _connected(self) -> _Connection:
        if not self._connection or self._connection.process != os.getpid():
            fs, root = self._connect()
            self._connection = _Connection(os.getpid(), fs, root.rstrip("/"))
        return self._connection

    def _connect(self) -> tuple[Any, str]:
        """Returns a file system, and this folder's path in it."""
        # Files change between requests. The Hub's client keeps its listings regardless, so it is made anew.
        fs, root = fsspec.url_to_fs(self.location, use_listings_cache=False, skip_instance_cache=True)
        return fs, root


def entry_of(name: str, info: Mapping[str, Any]) -> Entry:
    """Makes an entry from what fsspec or S3 says of a file. Its version is empty if the store gives none."""
    size = info.get("size") or info.get("Size") or 0
    for key in _VERSION_KEYS:
        version = info.get(key)
        if version:
            if isinstance(version, datetime):  # one store may spell the same time both ways
                version = version.timestamp()
            return Entry(name, size, str(version).strip('"'))
    return Entry(name, size, "")


def map_concurrently(request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Makes a request for each item, several at a time. The first error cancels those not yet begun."""
    items = list(items)
    if len(items) <= 1:
        return [request(item) for item in items]
    with naming_machine_limits(), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, items))
