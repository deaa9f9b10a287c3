"""Tar files. A plain one is read in place, and a compressed one is unpacked once into a temporary file."""

import io
import re
import sys
import tarfile
from collections.abc import Iterator
from typing import IO, BinaryIO, cast

from isal import igzip
from isal.igzip_lib import IsalError

from cropctl.core.limits import MAX_TAR_HEADER_BYTES
from cropctl.storage.archives import Archive, LinkTree, Member
from cropctl.storage.streams import Fetch, UnpackedStream, seekable_file


class TarArchive(Archive):
    """A plain tar. It has no checksum for a member, so each takes the version of the whole file."""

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
        return seekable_file(self._fetch, self.file.size)

    def ranges_of(self, member: Member) -> Fetch:
        return lambda offset, length: self._fetch(member.place + offset, min(length, member.size - offset))


class GzipTarArchive(TarArchive):
    """A compressed tar. Once it is listed, `_fetch` reads the unpacked copy."""

    def _as_plain_tar(self) -> BinaryIO:
        compressed = igzip.IGzipFile(fileobj=super()._as_plain_tar(), mode="rb")  # type: ignore[no-untyped-call]
        self._unpacked = UnpackedStream(cast(IO[bytes], compressed))
        self._fetch = self._read_unpacked
        return seekable_file(self._fetch, sys.maxsize)

    def _headers(self) -> Iterator[tarfile.TarInfo]:
        end = 0
        for header in super()._headers():
            end = header.offset_data + header.size
            yield header
        # gzip's checksum comes last, so read on to the end of the file.
        step = 1 << 20
        while self._fetch(end + step, 1):
            end += step

    def _read_unpacked(self, offset: int, length: int) -> bytes:
        self._check_unpacked_size(offset)
        try:
            return self._unpacked.read(offset, length)
        except (igzip.BadGzipFile, IsalError, EOFError) as error:  # type: ignore[misc]
            raise self._refusal(f"is not a gzip file, or is damaged ({error})", "fetch it again") from None


## Headers
# `tarfile` parses each header, but does not lead from one to the next. It would believe any size, recurse
# once for each extended header, and in older Pythons take quadratic time over a pax header.

_BLOCK = tarfile.BLOCKSIZE
_END_MARK = bytes(_BLOCK)
_GNU_FIELDS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_PAX_TYPES = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENDED_TYPES = (*_GNU_FIELDS, *_PAX_TYPES, tarfile.XGLTYPE)
_PAX_RECORD_START = re.compile(rb"(\d{1,20}) ([^=]+)=")  # the record's whole length, and its key
_PAX_SIZE = re.compile(r"[0-9]{1,30}")


def tar_members(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """Yields each member's header. Raises a `TarError` if the tar is damaged or cut short.

    A sparse member of any format has the type `GNUTYPE_SPARSE`. The caller must stop at one, since its map of
    holes is not read.
    """
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    while member := _read_member(file):
        end = member.offset_data
        if member.isreg() or member.type not in tarfile.SUPPORTED_TYPES:
            end += _padded(member.size)
        if end > file_size:
            raise tarfile.ReadError(f"the member at byte {member.offset:,} reaches past the end")
        yield member
        file.seek(end)


def _read_member(file: BinaryIO) -> tarfile.TarInfo | None:
    """Reads a member's header, with the extended headers before it. Returns None at the end mark."""
    start = file.tell()
    fields: dict[str, str] = {}
    header = _read_header(file)
    while header and header.type in _EXTENDED_TYPES:
        if header.offset_data + header.size - start > MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError(
                f"the headers at byte {start:,} are past the limit of {MAX_TAR_HEADER_BYTES:,} bytes"
            )
        content = file.read(_padded(header.size))[: header.size]
        if header.type in _GNU_FIELDS:
            fields.setdefault(_GNU_FIELDS[header.type], _text(content.partition(b"\0")[0]))
        elif header.type in _PAX_TYPES:  # a global header holds only such things as a comment
            fields = _pax_fields(content, header.offset) | fields
        header = _read_header(file)
    if header:
        _apply_fields(header, fields)
    elif fields:
        raise tarfile.ReadError(f"no member follows the header at byte {start:,}")
    return header


def _read_header(file: BinaryIO) -> tarfile.TarInfo | None:
    offset = file.tell()
    block = file.read(_BLOCK)
    if block == _END_MARK:
        return None
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        raise tarfile.ReadError(f"no member and no end mark at byte {offset:,}") from None
    if header.size < 0:
        raise tarfile.ReadError(f"the member at byte {offset:,} has a negative size")
    header.offset = offset
    header.offset_data = offset + _BLOCK
    return header


def _pax_fields(content: bytes, offset: int) -> dict[str, str]:
    """Parses records of the form `30 path=a/very/long/name.png`, each of which ends in a newline."""
    fields = {}
    position = 0
    while position < len(content) and content[position] != 0:
        record = _PAX_RECORD_START.match(content, position)
        if record:
            position += int(record[1])
        if not record or not record.end() < position <= len(content):
            raise tarfile.ReadError(f"the pax header at byte {offset:,} is invalid")
        fields[_text(record[2])] = _text(content[record.end() : position - 1])
    return fields


def _apply_fields(header: tarfile.TarInfo, fields: dict[str, str]) -> None:
    """Changes a member's header to what the extended headers before it say."""
    if "path" in fields:
        header.name = fields["path"].rstrip("/")
    header.linkname = fields.get("linkpath", header.linkname)
    if "size" in fields:
        if not _PAX_SIZE.fullmatch(fields["size"]):
            raise tarfile.ReadError(f"the member at byte {header.offset:,} has an invalid size")
        header.size = int(fields["size"])
    if header.type == tarfile.GNUTYPE_SPARSE or any(key.startswith("GNU.sparse.") for key in fields):
        header.name = fields.get("GNU.sparse.name", header.name)
        header.type = tarfile.GNUTYPE_SPARSE


def _padded(size: int) -> int:
    """Rounds a size up to whole blocks."""
    return size + -size % _BLOCK


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
