"""Tar files. A plain one is read in place, and a compressed one is unpacked once into a temporary file."""

import sys
import tarfile
from collections.abc import Iterator
from typing import IO, BinaryIO, cast

from isal import igzip
from isal.igzip_lib import IsalError

from cropctl.storage.archives.base import Archive, Fetch, Member, seekable
from cropctl.storage.archives.links import LinkTree
from cropctl.storage.archives.tar_headers import tar_members
from cropctl.storage.unpacked import UnpackedStream


class TarArchive(Archive):
    """A tar has no checksum for a member, so each takes the version of the whole file."""

    def _list(self) -> Iterator[tuple[str, Member]]:
        tree = LinkTree()
        for header in self._headers():
            if header.type == tarfile.GNUTYPE_SPARSE:
                raise self._refusal(f"has a sparse member {header.name!r}", "pack it again without --sparse")
            if header.islnk():
                tree.add_hard_link(header.name, header.linkname)
            elif header.issym():
                tree.add_symbolic_link(header.name, header.linkname)
            elif header.isdir():
                tree.add_folder(header.name)
            elif header.isreg():
                member = Member(header.size, self.file.version, header.offset_data)
                tree.add_file(header.name, member)
                yield header.name, member
        yield from tree.linked_members(self._where)

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        try:
            yield from tar_members(self._as_plain_tar())
        except tarfile.TarError as error:
            raise self._refusal(f"is not a tar, or is cut short ({error})", "fetch it again") from None

    def _as_plain_tar(self) -> BinaryIO:
        return seekable(self._fetch, self.file.size)

    def ranges_of(self, member: Member) -> Fetch:
        return lambda offset, length: self._fetch(member.place + offset, min(length, member.size - offset))


class GzipTarArchive(TarArchive):
    def _as_plain_tar(self) -> BinaryIO:
        compressed = igzip.IGzipFile(fileobj=super()._as_plain_tar(), mode="rb")  # type: ignore[no-untyped-call]
        self._unpacked, self._fetch = UnpackedStream(cast(IO[bytes], compressed)), self._read_unpacked
        return seekable(self._fetch, sys.maxsize)

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        end = 0
        for header in super()._headers():
            end = header.offset_data + header.size
            yield header
        while self._fetch(end := end + (1 << 20), 1):  # gzip's checksum comes last
            pass

    def _read_unpacked(self, offset: int, length: int) -> bytes:
        self._check_unpacked(offset)
        try:
            return self._unpacked.read(offset, length)
        except (igzip.BadGzipFile, IsalError, EOFError) as error:  # type: ignore[misc]
            raise self._refusal(f"is not a gzip file, or is damaged ({error})", "fetch it again") from None
