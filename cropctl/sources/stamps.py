"""Stamps and digests: the hashes by which a rerun sees what has changed.

A stamp covers sizes, times and settings. A digest covers the bytes of a source's files, and tells a file that
was replaced from one that was only copied. Receipts store both, so whatever is hashed is spelled out here as
plain values: renaming a class or adding a field must change no hash.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest, xxh3_128_intdigest

from cropctl.core import quick_json
from cropctl.core.types import ROLES, Mapper
from cropctl.errors import InputError, unreadable
from cropctl.sources.picture_files import READ_AT_ONCE_BYTES, read_bytes
from cropctl.sources.source import FileRef, ImageFiles, Root, Source, StoredImage, StoredTiles, all_files
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.listing import Listing

if TYPE_CHECKING:
    from cropctl.labels import Catalog, LabelEntry
    from cropctl.sources.job import PredictionShape

RESULTS_VERSION = 5  # raise it when a release corrects a result, so that reruns redo their shards

_MOST_STACKS = 64  # whose digests are remembered
_BYTES_WORTH_A_THREAD = 1 << 20


def listings_stamp(
    listings: Iterable[Listing], other_files: Iterable[Entry], *settings: object
) -> str | None:
    """Changes whenever an input file may have changed, or one of the plain `settings` has.

    It is None if a store gives no version for one of the files, since nothing then shows a change.
    """
    sums = []  # so that the order of a listing does not matter
    for rows in (*(listing.rows() for listing in listings), map(tuple, other_files)):
        total = 0
        for row in rows:
            if row[2] == "":
                return None
            total += xxh3_128_intdigest(b"%a" % (row,))
        sums.append(total)
    return _hash(RESULTS_VERSION, sums, settings)


def inodes_stamp(sources: Iterable[Source]) -> str | None:
    """Changes when a file of these sources is replaced or copied. It is None if no file is on a disk."""
    stamps = [file.inode_stamp for source in sources for file in all_files(source)]
    return _hash(stamps) if any(stamps) else None


def job_stamp(
    roles: Sequence[str],
    classes: Sequence[str] | None,
    extras: Sequence[str],
    predictions: "PredictionShape | None",
    *settings: object,
) -> str:
    """Changes with anything that every shard depends on. `settings` are plain values."""
    layout = None
    if predictions:
        layout = (
            predictions.scale,
            predictions.reduction,
            predictions.channels,
            predictions.layout in ("chw", "cdhw"),
            predictions.dtype,
            predictions.palette,
        )
    return _hash(RESULTS_VERSION, roles, classes, extras, layout, settings)


def stamp_with(stamp: str, *values: object) -> str:
    """Returns a stamp that also changes with these plain values."""
    return _hash(stamp, values)


def source_stamp(source: Source, labels: object) -> str:
    """Changes with anything that the samples of this one source depend on. `labels` is a `labels_stamp`."""
    content = source.content
    row = source.row
    values: list[object] = [source.name, source.split, source.class_id, source.problem, source.duplicate_of]
    values += [row.class_name, row.caption, row.columns, labels, source.boxes]
    values += row.captions
    values.append(None if source.split else source.tied_to)  # it then names the squares of `region`
    values.append(_plain_files(content.files, source.extras, source.attachments))
    if isinstance(content, ImageFiles):
        for bands in content.bands.values():
            values += [_plain_files({band.name: band.file}, band.attachments) for band in bands]
    if source.ground:
        footprint, anchor, held_out = source.ground
        values.append(ascii([scene and tuple(scene) for scene in (footprint, anchor, *held_out)]))
    if isinstance(content, StoredImage):
        values += [content.record, content.peers and content.peers.stamp]
    if not isinstance(content, ImageFiles):
        values.append([file.info.to_record() for file in content.files.values() if file.info])

    digest = blake2b(quick_json.encode(values), digest_size=12)
    if isinstance(content, StoredTiles):
        digest.update(content.mask_palette or b"")
        for tile in content.tiles:
            digest.update(quick_json.encode((_plain_files(tile.files), tile.record)))
    return digest.hexdigest()


def files_stamp(files: Iterable[FileRef]) -> str:
    """Changes with the further files that hold the planes of a stack."""
    return _hash(_plain_files({file.name: file for file in files}))


def catalog_stamp(catalog: "Catalog | None", shared_files: Iterable[Entry]) -> str:
    """Changes with the class table, or with a file that concerns all images, such as a class list."""
    return _hash(catalog and catalog.to_record(), [(file.size, file.version) for file in shared_files])


def meaning_stamp(meaning: Mapping[str, object]) -> bytes:
    """Changes with `LabelSet.meaning`: the same label file gives other objects under other classes."""
    return _hash(dict(meaning)).encode()


def labels_stamp(entry: "LabelEntry", meaning: bytes = b"") -> str:
    """Changes with one image's labels, and not with those of other images in the same file."""
    return blake2b(meaning + (entry.file.data or entry.file.fault.encode()), digest_size=12).hexdigest()


def _plain_files(*groups: Mapping[Any, FileRef]) -> list[object]:
    plain: list[object] = []
    for files in groups:
        for kind, file in files.items():
            plain.append((kind, file.root, file.name, file.size, file.version, file.slot))
            for further in (*file.sidecars, *file.parts):
                plain.append((further.name, further.size, further.version))
    return plain


def _hash(*plain_values: object) -> str:
    return blake2b(ascii(plain_values).encode(), digest_size=12).hexdigest()


def digest_of_file(folder: Folder, name: str) -> bytes:
    """Hashes a file that may be larger than memory."""
    digest = xxh3_128()
    with folder.open(name) as file:
        while chunk := file.read(READ_AT_ONCE_BYTES):
            digest.update(chunk)
    return digest.digest()


class Digests:
    """Makes the digests of a job's sources."""

    def __init__(self, roots: Mapping[str, Root], map_on_threads: Mapper) -> None:
        self._roots = roots
        self._map_on_threads = map_on_threads
        # Each page of a stack is a source of the same file.
        self._of_stack: Callable[..., bytes | None] = lru_cache(_MOST_STACKS)(self._of_bytes)

    def of(self, source: Source, in_memory: Mapping[tuple[str, str], bytes] = {}) -> str | None:
        """Returns None if a file cannot be read, has no version, or is no longer the one that was listed.

        `in_memory` has the bytes of whole files that were read already, by root and name.
        """
        is_stack = isinstance(source.content, ImageFiles) and bool(source.content.pages)
        files = all_files(source)
        # A model's scores for the tiles may be many times the size of their image.
        are_large = len(files) > len(ROLES) and files[0].size > _BYTES_WORTH_A_THREAD
        mapper: Mapper = self._map_on_threads if are_large else map
        digests = list(mapper(partial(self._of_file, is_stack, in_memory), files))
        if None in digests:
            return None
        return xxh3_128_hexdigest(b"".join(digests))

    def _of_file(
        self, is_stack: bool, in_memory: Mapping[tuple[str, str], bytes], file: FileRef
    ) -> bytes | None:
        if file.version == "":
            return None
        is_checked_when_read = file.slot and "crc32" in file.slot
        if is_checked_when_read or not file.inode_stamp:  # so its version can be trusted, or has to be
            return b"%a" % ((file.size, file.version),)
        if is_stack and not file.slot:
            return self._of_stack(file)
        return self._of_bytes(file, in_memory.get((file.root, file.name)))

    def _of_bytes(self, file: FileRef, data: bytes | None = None) -> bytes | None:
        folder = self._roots[file.root].folder
        try:
            if data is not None:
                digest = xxh3_128_digest(data)
            elif file.slot or file.size <= READ_AT_ONCE_BYTES:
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
