"""Stamps: the hashes by which a rerun sees what has changed.

Receipts store them, so whatever is hashed is part of the stored format. It is all spelled out here, as plain
values, so that renaming a class or adding a field changes no stamp.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_intdigest

from cropctl.core import quick_json
from cropctl.sources.job import PredictionShape
from cropctl.sources.source import FileRef, Source
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing

if TYPE_CHECKING:
    from cropctl.labels import Catalog, LabelEntry

RESULTS_VERSION = 3  # raise it when a release corrects a result, so that reruns redo their shards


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
    stamps = []
    for source in sources:
        stamps.append([file.inode_stamp for file in source.all_files()])
    return _hash(stamps) if any(map(any, stamps)) else None


def job_stamp(
    roles: Sequence[str],
    classes: Sequence[str] | None,
    extras: Sequence[str],
    labels: str,
    predictions: PredictionShape | None,
    shuffled_sources: int,
) -> str:
    """Changes with anything that every shard depends on. A shuffled shard depends on all the sources."""
    like = predictions and (predictions.scale, predictions.channels, predictions.dtype, predictions.palette)
    newer = (predictions.reduction, predictions.channels_first) if predictions else (1, False)
    unusual = newer if newer != (1, False) else ()  # so that the usual stamp stays that of earlier releases
    return _hash(RESULTS_VERSION, roles, classes, extras, labels, like, shuffled_sources, *unusual)


def stamp_with(stamp: str, *choices: object) -> str:
    """Adds to a job's stamp the plain values that were chosen by a look at its files."""
    return _hash(stamp, choices)


def source_stamp(source: Source, labels: object) -> str:
    """Changes with anything that the samples of this one source depend on."""
    digest = blake2b(digest_size=12)
    for part in source.parts:
        digest.update(quick_json.encode((_files(part.files), part.record)))
    given = f"{source.name}\0{source.split}\0{source.class_id}\0{source.problem}\0{labels!a}"
    row, beside = source.row, (source.world_file, source.caption_file, *source.sidecars)
    has_details = row.caption is not None or row.columns or source.duplicate_of
    if has_details or source.metas or source.extras or source.other_world_files or any(beside):
        metas = {role: meta.to_record() for role, meta in source.metas.items()}
        files = _files(source.extras), _files(source.other_world_files), _files(dict(enumerate(beside)))
        given += ascii((metas, files, row.caption, dict(row.columns), source.duplicate_of))
    if row.class_name:
        given += ascii(row.class_name)
    if source.tied_to and not source.split:  # it then names the squares of `region`
        given += ascii(source.tied_to)
    if source.ground:
        footprint, anchor, held_out = source.ground
        given += ascii([scene and tuple(scene) for scene in (footprint, anchor, *held_out)])
    if source.peers:
        given += source.peers.stamp
    if source.boxes:
        given += ascii([tuple(box) for box in source.boxes])
    digest.update(given.encode(errors="surrogatepass"))
    return digest.hexdigest()


def part_stamp(of_whole: str, part: Source) -> str:
    """Of one page of a stack, which depends on all that the stack does."""
    return _hash(of_whole, part.key, part.problem)


def files_stamp(files: Iterable[FileRef]) -> str:
    """Of the further files that hold the planes of a stack."""
    return _hash(_files(dict(enumerate(files))))


def receipts_stamp(of_earlier: str, sha256: str) -> str:
    """Of some receipts of an earlier run, and one more."""
    return _hash(of_earlier, sha256)


def renamed_stamp(source: Source, file_key: str) -> str:
    """Of a source whose files are not named by its key."""
    return _hash(source.stamp, file_key)


def kept_stamp(source: Source, duplicate_of: str | None) -> str:
    """Of a source whose group of copies keeps another than its best."""
    return _hash(source.stamp, duplicate_of)


def catalog_stamp(catalog: "Catalog | None", shared_files: Iterable[Entry]) -> str:
    """Changes with the class table, or with a file that concerns all images, such as a class list."""
    return _hash(catalog and catalog.to_record(), [(file.size, file.version) for file in shared_files])


def meaning_stamp(meaning: Mapping[str, object]) -> bytes:
    """Of `LabelSet.meaning`: the same label file gives other objects under other classes."""
    return _hash(dict(meaning)).encode()


def labels_stamp(entry: "LabelEntry", meaning: bytes, file: Entry | None) -> object:
    """Changes with one image's labels, or with the `file` that holds them."""
    content = blake2b(meaning + (entry.file.data or entry.file.fault.encode()), digest_size=12).hexdigest()
    return content, file and (file.size, file.version)


def _files(files: Mapping[Any, FileRef | None]) -> dict[str, object]:
    return {kind: (f.root, f.name, f.size, f.version, f.slot, f.expected) for kind, f in files.items() if f}


def _hash(*plain_values: object) -> str:
    return blake2b(ascii(plain_values).encode(), digest_size=12).hexdigest()
