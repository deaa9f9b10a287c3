"""Finds the groups of images that are copies of one another, and marks them among a job's sources."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from cropctl.config.keys import Config
from cropctl.core.names import stem_of
from cropctl.core.progress import Progress
from cropctl.core.system import usable_cores
from cropctl.core.table import Table
from cropctl.core.types import Array
from cropctl.errors import InputError, PipelineError, no_temporary_space
from cropctl.images.header import ReadOptions
from cropctl.sources.attachments import has_caption
from cropctl.sources.classes import ImageClasses
from cropctl.sources.fingerprints import THUMBNAIL_BYTES, Fingerprint, KeptFingerprints, fingerprint_of
from cropctl.sources.near_copies import group_thumbnails, join_rows, lowest_rows
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.search import Search
from cropctl.sources.source import CopyRank, Hashing, Root, Source
from cropctl.sources.splits.declared import DeclaredSplits, precedence
from cropctl.sources.splits.shares import JoinedGroups

_AT_ONCE = 512


# --- Finding ---


class Duplicates(NamedTuple):
    """The result of comparing a set of images."""

    groups: list[list[str]]  # of keys; each starts with the image of the most pixels, then goes by key
    not_compared: int  # images that have no kept fingerprint, where none may be made
    by_bytes_only: int  # images that have no thumbnail


def find_duplicates(
    sources: Iterable[Source], root: Root, config: Config, hashing: Hashing, progress: Progress
) -> Duplicates:
    """Compares sources that come in the order of their keys. One that cannot be read is in no group."""
    keys: list[str] = []  # each image is known by its row in this list
    pixel_counts: list[int] = []
    first_row_by_digest: dict[bytes, int] = {}
    rows_with_same_bytes: list[tuple[int, int]] = []
    not_compared = 0
    by_bytes_only = 0
    with _ThumbnailFile() as thumbnails, progress.phase("hashing", "images") as advance:
        for source, fingerprint in _fingerprints(sources, root, config, hashing):
            advance(1)
            if not fingerprint:
                if not hashing.may_decode:
                    not_compared += 1
                continue
            row = len(keys)
            keys.append(source.key)
            pixel_counts.append(fingerprint.pixels)
            thumbnails.append(fingerprint.thumbnail)
            first_row = first_row_by_digest.setdefault(fingerprint.digest, row)
            if first_row != row:
                rows_with_same_bytes.append((first_row, row))
            if not fingerprint.thumbnail:
                by_bytes_only += 1
        if not keys:
            return Duplicates([], not_compared, 0)
        lower_rows = group_thumbnails(thumbnails.as_array(len(keys)))
    join_rows(lower_rows, np.array(rows_with_same_bytes, np.intp).reshape(-1, 2).T)

    groups = []
    for rows in _groups_of_rows(lower_rows):
        rows.sort(key=lambda row: (-pixel_counts[row], row))
        groups.append([keys[row] for row in rows])
    return Duplicates(groups, not_compared, by_bytes_only)


class _ThumbnailFile:
    """A temporary file of thumbnails, so that memory does not follow the number of images."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise no_temporary_space(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # closing writes again what a full disk has refused
            self._file.close()

    def append(self, thumbnail: bytes) -> None:
        try:
            self._file.write(thumbnail.ljust(THUMBNAIL_BYTES, b"\0"))
            self._file.flush()
        except OSError as error:
            raise no_temporary_space(error) from None

    def as_array(self, count: int) -> Array:
        return np.asarray(np.memmap(self._file, np.uint8, "r", shape=(count, THUMBNAIL_BYTES)))


def _groups_of_rows(lower_rows: Array) -> list[list[int]]:
    """Returns the groups of two or more rows, in the order of their lowest."""
    rows = np.flatnonzero(lower_rows != np.arange(len(lower_rows)))
    rows_by_lowest = defaultdict(list)
    for row, lowest in zip(rows.tolist(), lowest_rows(lower_rows, rows).tolist(), strict=True):
        rows_by_lowest[lowest].append(row)
    return [[lowest, *others] for lowest, others in sorted(rows_by_lowest.items())]


def _fingerprints(
    sources: Iterable[Source], root: Root, config: Config, hashing: Hashing
) -> Iterator[tuple[Source, Fingerprint | None]]:
    """Yields each source with its fingerprint: a kept one, or else a new one if that may be made."""
    layout = config.input.layout
    make = partial(_new_fingerprint, root, ReadOptions(layout=layout), config.input.max_pixels)
    usable = (_of_one_file(source) for source in sources if not source.problem)
    threads = ThreadPoolExecutor((hashing.workers or usable_cores()) + root.folder.extra_threads)
    try:
        with KeptFingerprints(root, layout, may_write=hashing.may_decode) as kept:
            while batch := list(islice(usable, _AT_ONCE)):
                by_key: dict[str, Fingerprint | None] = {}
                if not hashing.afresh:
                    by_key = {source.key: kept.get(source.files["image"]) for source in batch}
                if hashing.may_decode:
                    unknown = [source for source in batch if not by_key.get(source.key)]
                    to_keep = []
                    for source, fingerprint in zip(unknown, threads.map(make, unknown), strict=True):
                        if fingerprint:
                            by_key[source.key] = fingerprint
                            to_keep.append((source.files["image"], fingerprint))
                    kept.keep(to_keep)
                for source in batch:
                    yield source, by_key.get(source.key)
    finally:
        threads.shutdown(cancel_futures=True)


def _of_one_file(source: Source) -> Source:
    if source.bands:  # its first band alone would make copies of images that differ
        raise PipelineError(
            "duplicates are not looked for among images that are joined from bands",
            "join them first with `cropctl apply`, and compare its output",
        )
    return source


def _new_fingerprint(root: Root, options: ReadOptions, max_pixels: int, source: Source) -> Fingerprint | None:
    try:
        file = PictureFile(root, source.files["image"], options, for_pixels=True)
        return fingerprint_of(file, max_pixels)
    except InputError:
        return None  # it fails by itself, when its turn comes


# --- Marking ---


def mark_duplicates(
    search: Search,
    sources: Table[Source],
    splits: DeclaredSplits,
    classes: ImageClasses | None,
    hashing: Hashing,
    progress: Progress,
) -> int:
    """Applies `duplicates: drop` and `split_by: duplicates`. Returns how many images were not compared."""
    config = search.config
    if config.stored_join:
        raise PipelineError("duplicates are found among whole images", "look for them in a second run")
    root = search.inputs.roots["images"]
    duplicates = find_duplicates(splits.included(sources), root, config, hashing, progress)
    what = "huge images, stacks and volumes, compared only as files"
    search.findings.ignore(what, duplicates.by_bytes_only)

    groups = [[sources[key] for key in keys] for keys in duplicates.groups]
    if config.input.duplicates == "drop":
        for number, copies in enumerate(groups):
            ranked = sorted(copies, key=partial(_rank, splits))
            if _classes_differ(copies, classes):  # one of the labels is wrong, and nothing shows which
                search.findings.leave_out("copies whose classes differ", len(copies))
                marked = _all_dropped(ranked)
            else:
                marked = _all_but_best_dropped(ranked, number)
            for copy in marked:
                sources[copy.key] = copy
    if config.output.split_by == "duplicates":
        _keep_together(sources, groups)
    return duplicates.not_compared


def _rank(splits: DeclaredSplits, copy: Source) -> tuple[object, ...]:
    """Sorts a held-out split first, and then a caption. Of equals, the largest copy comes first already."""
    return precedence(splits.split_of(copy)), not has_caption(copy)


def _classes_differ(copies: Sequence[Source], classes: ImageClasses | None) -> bool:
    found = {classes.name_of(copy) if classes else copy.class_id for copy in copies}
    found.discard(None)
    return len(found) > 1


def _all_dropped(ranked: Sequence[Source]) -> list[Source]:
    best, *others = ranked
    marked = [best._replace(duplicate_of=others[0].key)]
    marked += [copy._replace(duplicate_of=best.key) for copy in others]
    return marked


def _all_but_best_dropped(ranked: Sequence[Source], group: int) -> list[Source]:
    best, *others = ranked
    marked = [best._replace(copy_rank=CopyRank(group, 0))]
    for place, copy in enumerate(others, 1):
        marked.append(copy._replace(duplicate_of=best.key, copy_rank=CopyRank(group, place)))
    return marked


def _keep_together(sources: Table[Source], groups: Sequence[Sequence[Source]]) -> None:
    """Names each group for its first image. The other tiles of a copy's image must go with it."""
    joined = JoinedGroups()
    for first, *others in groups:
        for copy in others:
            joined.join(stem_of(first.origin), stem_of(copy.origin))
    moved = []  # a table cannot be added to while it is gone through
    for source in sources.values():
        image = stem_of(source.origin)
        group = joined.name_of(image)
        if group != image:
            moved.append(source._replace(row=source.row._replace(group=group)))
    for source in moved:
        sources[source.key] = source
