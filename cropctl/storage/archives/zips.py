"""Zip files, read in place. Each member is checked against its CRC-32."""

import bz2
import copy
import errno
import io
import lzma
import stat
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, cast

from isal import isal_zlib
from isal.igzip_lib import IsalError

from cropctl.core.limits import MAX_PATH_LENGTH
from cropctl.errors import CropctlError
from cropctl.storage.archives import Archive, LinkTree, Member
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.streams import Fetch, UnpackedStream, seekable_file

SMALL_BYTES = 4 << 20  # a member up to this size is unpacked in memory, even for a part of it
MOST_KEPT_UNPACKED = 16  # of the larger ones

_ENCRYPTED = 0x1
_NAME_IS_UTF8 = 0x800
_MADE_ON_UNIX = 3
_EXTRA_FIELD = struct.Struct("<HH")  # its kind and its length
_UNICODE_PATH = 0x7075
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra fields
_LZMA_HEADER = struct.Struct("<4xBI")  # it ends with the coder's packed settings and the dictionary's size
_USUAL_HEADER_BYTES = 512
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, struct.error, zlib.error, IsalError, lzma.LZMAError)


class ZipArchive(Archive):
    """A zip. `zipfile` reads only the directory, since it would read all members through one locked file."""

    has_checksums = True

    def __init__(self, folder: Folder, file: Entry) -> None:
        super().__init__(folder, file)
        self._unpacked = lru_cache(MOST_KEPT_UNPACKED)(self._unpack)
        self._lock = threading.Lock()

    def _list(self) -> Iterator[tuple[str, Member]]:
        try:
            with zipfile.ZipFile(seekable_file(self._fetch, self.file.size)) as archive:
                infos = archive.infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise self._refusal(f"is not a zip, or is cut short ({error})", "fetch it again") from None
        tree = LinkTree()
        for info in infos:
            name = _name_of(info)
            if info.flag_bits & _ENCRYPTED:
                raise self._refusal("needs a password", "unpack it yourself")
            if info.compress_type not in _METHODS:
                method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
                raise self._refusal(f"has {name!r} compressed with {method}", "unpack it yourself")
            member = Member(info.file_size, f"{info.CRC:08x}", info)
            if name.endswith("/"):
                tree.add_folder(name)
            elif info.create_system == _MADE_ON_UNIX and stat.S_ISLNK(info.external_attr >> 16):
                tree.add_symbolic_link(name, self._target_of(name, member))
            else:
                tree.add_file(name, member)
                yield name, member
        yield from tree.linked_members(self._where)

    def _target_of(self, name: str, link: Member) -> str:
        if link.size <= MAX_PATH_LENGTH:
            try:
                return self.read(link).decode(errors="surrogateescape")
            except OSError as error:
                if error.errno != errno.EBADMSG:
                    raise
        raise self._refusal(f"has a damaged link {name!r}", "fetch it again")

    def read(self, member: Member) -> bytes:
        info: zipfile.ZipInfo = member.place
        with _naming_damage():
            self._check_place(info)
            block = self._fetch(info.header_offset, _USUAL_HEADER_BYTES + info.compress_size)
            start = _header_size(block)
            data = block[start : start + info.compress_size]
            if len(data) < info.compress_size:  # the header was longer than usual
                data = self._fetch(info.header_offset + start, info.compress_size)
            if info.compress_type == zipfile.ZIP_DEFLATED:  # ISA-L is several times as fast as `zipfile`
                data = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS).decompress(data, member.size + 1)
            elif info.compress_type != zipfile.ZIP_STORED:
                data = _open_content(io.BytesIO(data), info).read(member.size)
            if len(data) != member.size or isal_zlib.crc32(data) != info.CRC:
                raise zipfile.BadZipFile("its checksum is wrong")
        return data

    def ranges_of(self, member: Member) -> Fetch:
        if member.size <= SMALL_BYTES:
            data = self.read(member)
            return lambda offset, length: data[offset : offset + length]
        with self._lock, _naming_damage():
            unpacked = self._unpacked(member.place)

        def fetch(offset: int, length: int) -> bytes:
            with _naming_damage():
                return unpacked.read(offset, length)

        return fetch

    def _unpack(self, info: zipfile.ZipInfo) -> UnpackedStream:
        self._check_place(info)
        header = self._fetch(info.header_offset, _LOCAL_HEADER.size)
        start = info.header_offset + _header_size(header)
        fetch_from_zip = self._fetch

        def fetch(offset: int, length: int) -> bytes:
            return fetch_from_zip(start + offset, min(length, info.compress_size - offset))

        return UnpackedStream(_open_content(seekable_file(fetch, info.compress_size), info))

    def _check_place(self, info: zipfile.ZipInfo) -> None:
        if not 0 <= info.header_offset <= self.file.size - info.compress_size:
            raise zipfile.BadZipFile("it reaches outside the file")


def _name_of(info: zipfile.ZipInfo) -> str:
    """Returns the name as `unzip` lists it. `zipfile`'s own reading differs between versions of Python."""
    name = info.orig_filename.partition("\0")[0]
    if not info.flag_bits & _NAME_IS_UTF8:
        stored = info.orig_filename.encode("cp437")
        name = _unicode_path(info.extra, stored) or _unmarked_name(stored, info.create_system)
    return name.replace("\\", "/")  # as Windows PowerShell writes folders


def _unicode_path(extra: bytes, stored_name: bytes) -> str | None:
    """Returns the name in Info-ZIP's Unicode Path field, unless its checksum shows a later renaming."""
    start = 0
    while start + _EXTRA_FIELD.size <= len(extra):
        kind, length = _EXTRA_FIELD.unpack_from(extra, start)
        start += _EXTRA_FIELD.size
        if kind == _UNICODE_PATH:
            version_and_checksum = struct.pack("<BI", 1, zlib.crc32(stored_name))
            field = extra[start : start + length]
            if field.startswith(version_and_checksum):
                return field.removeprefix(version_and_checksum).decode(errors="surrogateescape")
        start += length
    return None


def _unmarked_name(stored: bytes, system: int) -> str:
    """Decodes a name that is not marked as UTF-8.

    macOS writes UTF-8 without saying so. Other names are a Unix disk's bytes, or in DOS's code page.
    """
    stored = stored.partition(b"\0")[0]
    try:
        return stored.decode()
    except UnicodeDecodeError:
        if system == _MADE_ON_UNIX:
            return stored.decode(errors="surrogateescape")
        return stored.decode("cp437")


def _header_size(header: bytes) -> int:
    """Returns the whole size of a member's header, given at least its fixed part."""
    name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
    return int(_LOCAL_HEADER.size + name_size + extra_size)


def _open_content(data: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    """Returns a stream of the member's content, which ends at its stated size and checks its CRC-32."""
    # `zipfile` unpacks these two with no bound, and a kilobyte of bzip2 can hold a gigabyte.
    if info.compress_type == zipfile.ZIP_BZIP2:
        data = bz2.BZ2File(data)
        info = _as_stored(info)
    elif info.compress_type == zipfile.ZIP_LZMA:
        data = _lzma_stream(data, info.file_size)
        info = _as_stored(info)
    return cast(IO[bytes], zipfile.ZipExtFile(data, "r", info))


def _as_stored(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    stored = copy.copy(info)
    stored.compress_type = zipfile.ZIP_STORED
    stored.compress_size = info.file_size
    return stored


def _lzma_stream(data: IO[bytes], unpacked_size: int) -> IO[bytes]:
    settings, dictionary_size = _LZMA_HEADER.unpack(data.read(_LZMA_HEADER.size))
    coder = {
        "id": lzma.FILTER_LZMA1,
        "lc": settings % 9,
        "lp": settings // 9 % 5,
        "pb": settings // 45,
        "dict_size": min(dictionary_size, unpacked_size),  # it is allocated whole, and may claim 4 GiB
    }
    return lzma.LZMAFile(data, format=lzma.FORMAT_RAW, filters=[coder])


@contextmanager
def _naming_damage() -> Iterator[None]:
    """A context in which any error of a decompressor becomes an `OSError` that says the member is damaged."""
    try:
        yield
    except _DAMAGE as error:  # type: ignore[misc]  # isal's stub does not call its error one
        if isinstance(error, CropctlError) or getattr(error, "errno", None):  # bzip2's damage has no errno
            raise
        raise OSError(errno.EBADMSG, f"it is damaged in the zip ({error})") from None
