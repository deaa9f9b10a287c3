"""Hashes the bytes of a source's files, to tell a file that was replaced from one that was only copied.

Receipts store these digests, so what is hashed is part of the stored format.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

from xxhash import xxh3_128, xxh3_128_digest

from cropctl.errors import InputError, unreadable
from cropctl.sources.pictures import READ_AT_ONCE_BYTES, read_bytes
from cropctl.sources.source import FileRef, Root, Source
from cropctl.storage.folder import Folder

_MOST_STACKS = 64  # whose digests are remembered


def digest_of_file(folder: Folder, name: str) -> bytes:
    """Hashes a file that may be larger than memory."""
    digest = xxh3_128()
    with folder.open(name) as file:
        while chunk := file.read(READ_AT_ONCE_BYTES):
            digest.update(chunk)
    return digest.digest()


class Digests:
    """Makes the digests of a job's sources."""

    def __init__(self, roots: Mapping[str, Root]) -> None:
        self._roots = roots
        # Each page of a stack is a source of the same file.
        self._of_stack: Callable[..., bytes | None] = lru_cache(_MOST_STACKS)(self._of_bytes)

    def of(self, source: Source) -> str | None:
        """Returns None if a file cannot be read, has no version, or is no longer the one that was listed."""
        digest = xxh3_128()
        for file in source.all_files():
            own = self._of_file(file, is_stack=bool(source.page))
            if own is None:
                return None
            digest.update(own)
        return digest.hexdigest()

    def _of_file(self, file: FileRef, is_stack: bool) -> bytes | None:
        if file.version == "":
            return None
        is_checked_when_read = file.slot and "crc32" in file.slot
        if is_checked_when_read or not file.inode_stamp:  # so its version can be trusted, or has to be
            return b"%a" % ((file.size, file.version),)
        if is_stack and not file.slot:
            return self._of_stack(file)
        return self._of_bytes(file)

    def _of_bytes(self, file: FileRef) -> bytes | None:
        folder = self._roots[file.root].folder
        try:
            if file.slot or file.size <= READ_AT_ONCE_BYTES:
                digest = xxh3_128_digest(read_bytes(folder, file))
            else:
                digest = digest_of_file(folder, file.name)
            now = folder.stat(file.name)
        except InputError:
            return None
        except OSError as error:
            unreadable(file.name, error)  # raises, unless the file itself is at fault
            return None
        return digest if now and now.inode_stamp == file.inode_stamp else None
