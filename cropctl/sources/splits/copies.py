"""Finds the images whose files have the same bytes, and reads as few bytes as it can.

Files are compared by size, then by a small part or a listed checksum, and only then in full.
"""

import re
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from hashlib import md5
from itertools import chain, compress, groupby, islice

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from cropctl.core.progress import Advance
from cropctl.core.system import usable_cores
from cropctl.core.table import Table
from cropctl.core.types import Array
from cropctl.errors import InputError, unreadable
from cropctl.images.header import ReadOptions
from cropctl.sources.picture_files import READ_AT_ONCE_BYTES, PictureFile, read_bytes
from cropctl.sources.source import FileRef, Root, Source, StoredTiles
from cropctl.sources.stamps import digest_of_file
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.folder import Folder

_PART_BYTES = 4096
_AT_ONCE = 1024
_MD5, _CRC32 = re.compile("[0-9a-f]{32}"), re.compile("[0-9a-f]{8}")
_MOST_BLANK_PIXELS = 1 << 24

_Reader = Callable[[Folder, FileRef], bytes]


def find_copies(sources: Table[Source], root: Root, advance: Advance) -> Iterator[list[Source]]:
    """Yields each group of two or more sources whose images have the same bytes, sorted by key."""
    sizes = array("q", (source.files["image"].size for source in _with_files(sources)))
    suspects = _repeated(np.asarray(sizes))
    if not suspects.any():
        return

    def suspected() -> Iterator[Source]:
        return compress(_with_files(sources), suspects)

    read_hint = _hint_reader(suspected, root.folder)
    hints = array("Q")
    for source, hint in _read_each(suspected(), read_hint, root.folder, advance):
        hints.append(xxh3_64_intdigest(hint, seed=source.files["image"].size))
    suspects[suspects.copy()] = _repeated(np.asarray(hints))
    if not suspects.any():
        return

    by_digest = Table[Source]()
    for source, digest in _read_each(suspected(), _digest, root.folder, advance):
        if digest:
            by_digest[f"{digest.hex()} {source.key}"] = source
    for _, items in groupby(by_digest.items(), lambda item: item[0].partition(" ")[0]):
        copies = [source for _, source in items]
        if len(copies) > 1:
            yield copies


def is_blank(source: Source, root: Root) -> bool:
    """Whether the image has one colour, apart from any padding. Unrelated scans share such slices."""
    try:
        file = PictureFile(root, source.files["image"], ReadOptions(all_pages=True), for_pixels=True)
        if file.header.info.shape[0] * file.header.info.shape[1] > _MOST_BLANK_PIXELS:
            return False
        pixels = np.nan_to_num(file.pixels())
    except InputError:
        return False
    row_changes = (pixels[1:] != pixels[:-1]).any(axis=(1, 2)).sum()
    column_changes = (pixels[:, 1:] != pixels[:, :-1]).any(axis=(0, 2)).sum()
    return bool(row_changes <= 2 and column_changes <= 2)


def _with_files(sources: Table[Source]) -> Iterator[Source]:
    return (
        source
        for source in sources.values()
        if not (isinstance(source.content, StoredTiles) or source.problem)
    )


def _repeated(values: Array) -> Array:
    ordered = np.sort(values)
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]])


def _hint_reader(suspected: Callable[[], Iterator[Source]], folder: Folder) -> _Reader:
    """Chooses the cheapest thing that copies are sure to share. It must be the same for all files."""
    if all("crc32" in (source.files["image"].slot or ()) for source in suspected()):
        return _stored_checksum
    if isinstance(folder, ArchiveFolder) and all(map(_is_in_zip, suspected())):
        return _version
    if folder.waits and _versions_are_md5(suspected, folder):
        return _version
    return _middle


def _is_in_zip(source: Source) -> bool:
    """The version of a zip's member is its CRC-32."""
    ref = source.files["image"]
    return not ref.slot and bool(_CRC32.fullmatch(str(ref.version)))


def _versions_are_md5(suspected: Callable[[], Iterator[Source]], folder: Folder) -> bool:
    """An S3 ETag is the file's MD5, unless it was uploaded in parts or the bucket is encrypted with KMS."""
    smallest = None
    for source in suspected():
        ref = source.files["image"]
        if ref.slot or not _MD5.fullmatch(str(ref.version)):
            return False
        if not smallest or ref.size < smallest.size:
            smallest = ref
    if not smallest or smallest.size > READ_AT_ONCE_BYTES:
        return False
    content = _read_or_nothing(read_bytes, folder, smallest)
    return md5(content, usedforsecurity=False).hexdigest() == smallest.version


def _stored_checksum(_: Folder, ref: FileRef) -> bytes:
    assert ref.slot
    return b"%d" % ref.slot["crc32"]


def _version(_: Folder, ref: FileRef) -> bytes:
    return str(ref.version).encode()


def _middle(folder: Folder, ref: FileRef) -> bytes:
    """The start of a file is a header, and often a border, which unrelated images share."""
    start, length = max(ref.size - _PART_BYTES, 0) // 2, min(ref.size, _PART_BYTES)
    if not ref.slot:
        return folder.read_range(ref.name, start, length)
    if "offset" in ref.slot and "row_group" not in ref.slot:
        return folder.read_range(ref.slot["file"], ref.slot["offset"] + start, length)
    return read_bytes(folder, ref)[start : start + length]


def _digest(folder: Folder, ref: FileRef) -> bytes:
    if ref.slot or ref.size <= READ_AT_ONCE_BYTES:
        return xxh3_128_digest(read_bytes(folder, ref))
    return digest_of_file(folder, ref.name)


def _read_or_nothing(read: _Reader, folder: Folder, ref: FileRef) -> bytes:
    """A file that cannot be read is a copy of none, and fails when its turn comes."""
    try:
        return read(folder, ref)
    except InputError:
        return b""
    except OSError as error:
        unreadable(ref.name, error)  # raises, unless the file itself is at fault
        return b""


def _read_each(
    sources: Iterator[Source], read: _Reader, folder: Folder, advance: Advance
) -> Iterator[tuple[Source, bytes]]:
    """Each thread takes a run of files, since a task for each would cost more than a local read."""

    def read_run(run: list[Source]) -> list[bytes]:
        return [_read_or_nothing(read, folder, source.files["image"]) for source in run]

    threads = 1 + folder.waits
    if read is _digest:
        threads = usable_cores() + folder.waits
    pool = ThreadPoolExecutor(threads)
    try:
        while batch := list(islice(sources, _AT_ONCE)):
            length = -(-len(batch) // threads)
            runs = [batch[start : start + length] for start in range(0, len(batch), length)]
            yield from zip(batch, chain.from_iterable(pool.map(read_run, runs)), strict=True)
            advance(0)
    finally:
        pool.shutdown(cancel_futures=True)
