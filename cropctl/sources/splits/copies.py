"""Finds the images whose files have the same bytes, and reads as few bytes as it can.

Files are compared by size, then by a *hint*, which is a small part or a listed checksum, and only then whole.
"""

import math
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
from cropctl.sources.picture_files import READ_AT_ONCE_BYTES, PictureFile, place_of_part, read_bytes
from cropctl.sources.source import FileRef, Root, Source, StoredTiles
from cropctl.sources.stamps import digest_of_file
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.folder import Folder

_HINT_BYTES = 4096
_AT_ONCE = 1024
_MOST_BLANK_PIXELS = 1 << 24
_MD5 = re.compile("[0-9a-f]{32}")
_CRC32 = re.compile("[0-9a-f]{8}")

_Reader = Callable[[Folder, FileRef], bytes]


def find_copies(sources: Table[Source], root: Root, advance: Advance) -> Iterator[list[Source]]:
    """Yields each group of two or more sources whose images have the same bytes, sorted by key."""
    folder = root.folder
    suspects = _Suspects(sources)
    if not suspects:
        return

    read_hint = _choose_hint(suspects, folder)
    hints = array("Q")
    for source, hint in _read_each(iter(suspects), read_hint, folder, 1, advance):
        hints.append(xxh3_64_intdigest(hint, seed=source.files["image"].size))
    suspects.keep_repeated(np.asarray(hints))
    if not suspects:
        return

    by_digest = Table[Source]()
    for source, digest in _read_each(iter(suspects), _digest, folder, usable_cores(), advance):
        if digest:
            for band in source.bands[1:]:  # two dates may share their first band, such as a height model
                digest += _read_or_nothing(_digest, folder, band.file)
            by_digest[f"{digest.hex()} {source.key}"] = source
    for _, items in groupby(by_digest.items(), lambda item: item[0].partition(" ")[0]):
        copies = [source for _, source in items]
        if len(copies) > 1:
            yield copies


def is_blank(source: Source, root: Root) -> bool:
    """True if the image has one colour, apart from any padding. Unrelated scans share such slices."""
    try:
        file = PictureFile(root, source.files["image"], ReadOptions(all_pages=True), for_pixels=True)
        height, width, _ = file.header.info.shape  # a volume's planes are channels here
        if height * width > _MOST_BLANK_PIXELS:
            return False
        pixels = np.nan_to_num(file.pixels())
    except InputError:
        return False
    row_changes = (pixels[1:] != pixels[:-1]).any(axis=(1, 2)).sum()
    column_changes = (pixels[:, 1:] != pixels[:, :-1]).any(axis=(0, 2)).sum()
    return bool(row_changes <= 2 and column_changes <= 2)


class _Suspects:
    """The sources that may yet have a copy. At first, those are the ones whose file's size another has."""

    def __init__(self, sources: Table[Source]) -> None:
        self._sources = sources
        sizes = array("q", (source.files["image"].size for source in _with_files(sources)))
        self._is_suspect = _are_repeated(np.asarray(sizes))  # flags take less memory than a list of sources

    def __bool__(self) -> bool:
        return bool(self._is_suspect.any())

    def __iter__(self) -> Iterator[Source]:
        return compress(_with_files(self._sources), self._is_suspect)

    def keep_repeated(self, values: Array) -> None:
        """Takes a value for each suspect, and clears those whose value no other has."""
        self._is_suspect[np.flatnonzero(self._is_suspect)] = _are_repeated(values)


def _are_repeated(values: Array) -> Array:
    ordered = np.sort(values)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.isin(values, repeats)


def _with_files(sources: Table[Source]) -> Iterator[Source]:
    for source in sources.values():
        if not (isinstance(source.content, StoredTiles) or source.problem):
            yield source


# --- Hints ---


def _choose_hint(suspects: _Suspects, folder: Folder) -> _Reader:
    """Chooses the cheapest thing that copies are sure to share. It must be the same for all files."""
    if all(map(_has_stored_checksum, suspects)):
        return _stored_checksum
    if isinstance(folder, ArchiveFolder) and all(map(_is_in_zip, suspects)):
        return _version
    if folder.is_remote and _versions_are_md5(suspects, folder):
        return _version
    return _middle


def _has_stored_checksum(source: Source) -> bool:
    slot = source.files["image"].slot
    return bool(slot and "crc32" in slot)


def _is_in_zip(source: Source) -> bool:
    """True if the file's version is a CRC-32, as that of a zip's member is."""
    ref = source.files["image"]
    return not ref.slot and bool(_CRC32.fullmatch(str(ref.version)))


def _versions_are_md5(suspects: _Suspects, folder: Folder) -> bool:
    """True if each S3 ETag is its file's MD5, which it is not after an upload in parts or under KMS."""
    smallest = None
    for source in suspects:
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
    """Reads the middle of a file. The start is a header, and often a border, which unrelated images share."""
    length = min(ref.size, _HINT_BYTES)
    start = (ref.size - length) // 2
    if not ref.slot:
        return folder.read_range(ref.name, start, length)
    is_plain_range = "offset" in ref.slot and "row_group" not in ref.slot
    if is_plain_range:
        return folder.read_range(ref.slot["file"], ref.slot["offset"] + start, length)
    return read_bytes(folder, ref)[start : start + length]


# --- Reading ---


def _digest(folder: Folder, ref: FileRef) -> bytes:
    if ref.parts:  # the VRTs of two dates may be the same text
        places = [(folder, ref.name), *(place_of_part(folder, part) for part in ref.parts)]
        return xxh3_128_digest(b"".join(digest_of_file(*place) for place in places))
    if ref.slot or ref.size <= READ_AT_ONCE_BYTES:
        return xxh3_128_digest(read_bytes(folder, ref))
    return digest_of_file(folder, ref.name)


def _read_or_nothing(read: _Reader, folder: Folder, ref: FileRef) -> bytes:
    """Returns no bytes for a file that cannot be read. It is a copy of none, and fails in its turn."""
    try:
        return read(folder, ref)
    except InputError:
        return b""
    except OSError as error:
        unreadable(ref.name, error)  # raises, unless the file itself is at fault
        return b""


def _read_each(
    sources: Iterator[Source], read: _Reader, folder: Folder, cores: int, advance: Advance
) -> Iterator[tuple[Source, bytes]]:
    """Yields each source with what `read` gives for its image."""

    # Each thread takes a run of files, since a task for each would cost more than a local read.
    def read_run(run: list[Source]) -> list[bytes]:
        return [_read_or_nothing(read, folder, source.files["image"]) for source in run]

    threads = cores + folder.extra_threads
    pool = ThreadPoolExecutor(threads)
    try:
        while batch := list(islice(sources, _AT_ONCE)):
            run_length = math.ceil(len(batch) / threads)
            runs = [batch[start : start + run_length] for start in range(0, len(batch), run_length)]
            results = chain.from_iterable(pool.map(read_run, runs))
            yield from zip(batch, results, strict=True)
            advance(0)
    finally:
        pool.shutdown(cancel_futures=True)
