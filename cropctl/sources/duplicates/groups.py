"""Finds the groups of copies among a job's sources."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from cropctl.core.progress import Progress
from cropctl.core.system import usable_cores
from cropctl.core.types import Array
from cropctl.errors import InputError, no_temporary_space
from cropctl.images.header import ReadOptions
from cropctl.sources.duplicates.fingerprints import THUMBNAIL_BYTES, Fingerprint, fingerprint_of
from cropctl.sources.duplicates.kept import KeptFingerprints
from cropctl.sources.duplicates.matching import group_thumbnails, join
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import Hashing, Root, Source

_AT_ONCE = 512


class Duplicates(NamedTuple):
    groups: list[list[str]]  # of keys; each starts with the image of the most pixels, then by key
    not_compared: int  # images that have no kept fingerprint, where none may be made
    by_bytes_only: int  # images that are too large for a thumbnail


def find_duplicates(
    sources: Iterable[Source], root: Root, max_pixels: int, hashing: Hashing, progress: Progress
) -> Duplicates:
    """`sources` come in the order of their keys. One that cannot be read is in no group, and fails later."""
    keys, pixels, first_with, same_bytes = (
        list[str](),
        list[int](),
        dict[bytes, int](),
        list[tuple[int, int]](),
    )
    unknown = huge = 0
    with _temporary_file() as file, progress.phase("hashing", "images") as advance:
        for source, fingerprint in _fingerprints(sources, root, max_pixels, hashing):
            advance(1)
            if not fingerprint:
                unknown += not hashing.may_decode
                continue
            if (first := first_with.setdefault(fingerprint.digest, len(keys))) != len(keys):
                same_bytes.append((first, len(keys)))
            keys.append(source.key)
            pixels.append(fingerprint.pixels)
            huge += not fingerprint.thumbnail
            try:
                file.write(fingerprint.thumbnail.ljust(THUMBNAIL_BYTES, b"\0"))
                file.flush()
            except OSError as error:
                raise no_temporary_space(error) from None
        if not keys:
            return Duplicates([], unknown, 0)
        lowest = group_thumbnails(
            np.asarray(np.memmap(file, np.uint8, "r", shape=(len(keys), THUMBNAIL_BYTES)))
        )
    join(lowest, np.array(same_bytes, np.intp).reshape(-1, 2).T)
    rows = (sorted(group, key=lambda row: (-pixels[row], row)) for group in _groups_in(lowest))
    return Duplicates([[keys[row] for row in group] for group in rows], unknown, huge)


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError as error:
        raise no_temporary_space(error) from None
    try:
        yield file
    finally:
        with suppress(OSError):  # closing writes again what a full disk has refused
            file.close()


def _groups_in(lower: Array) -> list[list[int]]:
    groups = defaultdict(list)
    for row in np.flatnonzero(lower != np.arange(len(lower))).tolist():
        lower[row] = lower[lower[row]]  # the lower rows have been led to their lowest already
        groups[int(lower[row])].append(row)
    return [[lowest, *others] for lowest, others in sorted(groups.items())]


def _fingerprints(
    sources: Iterable[Source], root: Root, max_pixels: int, hashing: Hashing
) -> Iterator[tuple[Source, Fingerprint | None]]:
    def make(source: Source) -> Fingerprint | None:
        try:
            file = PictureFile(root, source.files["image"], ReadOptions(channels_first=None), for_pixels=True)
            return fingerprint_of(file, max_pixels)
        except InputError:
            return None

    usable = (source for source in sources if not source.problem)
    threads = ThreadPoolExecutor((hashing.workers or usable_cores()) + root.folder.waits)
    try:
        with KeptFingerprints(root, may_write=hashing.may_decode) as kept:
            while batch := list(islice(usable, _AT_ONCE)):
                known = {s.key: None if hashing.afresh else kept.get(s.files["image"]) for s in batch}
                new = [source for source in batch if hashing.may_decode and not known[source.key]]
                known.update(zip((source.key for source in new), threads.map(make, new), strict=True))
                kept.keep([(s.files["image"], made) for s in new if (made := known[s.key])])
                yield from ((source, known[source.key]) for source in batch)
    finally:
        threads.shutdown(cancel_futures=True)
