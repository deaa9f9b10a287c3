"""What every kind of archive shares: safe names, and a bound on what it unpacks to."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from cropctl.core.limits import most_unpacked_bytes
from cropctl.errors import PipelineError
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.ranged_file import RangedFile

Fetch = Callable[[int, int], bytes]  # gives the bytes at an offset, up to a length


class Member(NamedTuple):
    size: int
    version: int | str
    place: Any  # where its bytes lie, in the archive's own terms


class Archive(ABC):
    """The members of one archive file. Making it lists them, and raises a `PipelineError` if it is bad."""

    has_checksums = False  # whether a member's version is a checksum of its bytes

    def __init__(self, folder: Folder, file: Entry) -> None:
        self.folder, self.file = folder, file
        self._where = folder.describe(file.name)
        self._fetch: Fetch = partial(folder.read_range, file.name)
        self.members: dict[str, Member] = {}
        unpacked = 0
        for stored_name, member in self._list():
            name = self._safe(stored_name)
            if self.members.setdefault(name, member) is not member:
                raise self._refusal(f"has two members named {name!r}", "pack it again with one of them")
            self._check_unpacked(unpacked := unpacked + member.size)

    @abstractmethod
    def _list(self) -> Iterator[tuple[str, Member]]:
        """Yields each file with its name as it is stored."""

    @abstractmethod
    def ranges_of(self, member: Member) -> Fetch:
        """Gives random access to a member. Damage raises `OSError`."""

    def read(self, member: Member) -> bytes:
        return self.ranges_of(member)(0, member.size)

    def _safe(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]  # as tar drops a leading slash
        if ".." in parts or "\0" in name or not parts:
            raise self._refusal(f"has a member {name!r} whose name leads out of it", "pack it again")
        return "/".join(parts)

    def _check_unpacked(self, size: int) -> None:
        if size > (limit := most_unpacked_bytes(self.file.size)):
            raise self._refusal(
                f"unpacks to more than {limit:,} bytes, the limit for an archive of its size",
                "if that is right, unpack it yourself",
            )

    def _refusal(self, cause: str, way_out: str) -> PipelineError:
        return PipelineError(f"{self._where} {cause}", f"{way_out}")


def seekable(fetch: Fetch, size: int) -> BinaryIO:
    """A file that keeps its position to itself, so that a forked worker may go on reading it."""
    return io.BufferedReader(RangedFile(fetch, b"", size))
