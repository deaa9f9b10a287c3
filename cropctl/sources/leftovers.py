"""Judges the files that lie among the inputs and belong to no source.

What may hold images or captions stops the job, or is a bad input. Clutter has been counted already.
"""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from cropctl.core.names import ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.errors import PipelineError
from cropctl.images.names import UNREAD_FORMATS, UNREAD_SIGNATURE_BYTES, ZARR, unread_format_by_content
from cropctl.sources.attachments import has_caption
from cropctl.sources.search import Search
from cropctl.sources.source import Source, bad_input
from cropctl.sources.unopened_archives import UnopenedArchives, is_archive
from cropctl.storage.folder import Entry

_CAPTION_FILES = (".txt", ".caption")
_METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")  # that `datasets` reads
_ZARR_STORE = re.compile(r"(.*?\.zarr)/", re.IGNORECASE)
_NUMBERS = re.compile(rb"[-+.\deE\s]*")
_STRAY_SHARE = 0.05  # of the images: fewer text files than this are notes, not the set's captions
_FILES_SNIFFED = 8
_BYTES_SNIFFED = 4096


def check_leftovers(search: Search, found: Table[Source], listed: Table[Source]) -> list[Source]:
    """Notes the stops, and returns a source that fails for each bad input.

    `listed` are those of the `found` sources that the job reads.
    """
    failing = list(_broken_links(search))
    archives = UnopenedArchives(search, found)
    captions = _UnreadCaptions(search, listed)
    tables = []
    stores: set[str] = set()
    for entry in _unused_files(search):
        name = entry.name
        if store := _ZARR_STORE.match(name):
            stores.add(store[1])
        elif name.rpartition("/")[2].lower() in _METADATA_FILES:
            tables.append(entry)
        elif extension_of(name) in _CAPTION_FILES:
            captions.add(entry)
        elif ending_of(name) in UNREAD_FORMATS:
            failing += _unread_image(search, name, found)
        elif is_archive(name):
            archives.judge(entry)
    for name in sorted(stores):
        failing += _unread_image(search, name, found)
    captions.judge()
    _judge_tables(search, sorted(tables))
    return failing


def refuse_unread_formats(search: Search) -> None:
    """For an input with no image to read: if it has images of another format, names that."""
    images, root = search.inputs.images, search.inputs.roots["images"]
    names = sorted(entry.name for entry in _unused_files(search))
    for name in names:
        if store := _ZARR_STORE.match(name):
            raise PipelineError(f"{root.show(store[1])} {ZARR.error()}")
        if format := UNREAD_FORMATS.get(ending_of(name)):
            raise PipelineError(f"{root.show(name)} {format.error()}")
    if any(entry.name.rpartition("/")[2] in (".zarray", ".zgroup", "zarr.json") for entry in images):
        raise PipelineError(f"{images.where} {ZARR.error()}")
    for name in islice(names, _FILES_SNIFFED):  # scanners write DICOM with no extension
        if format := unread_format_by_content(_start_of(search, name)[:UNREAD_SIGNATURE_BYTES]):
            raise PipelineError(f"{root.show(name)} {format.error()}")


def _broken_links(search: Search) -> Iterator[Source]:
    """Yields one for each link that leads nowhere, unless it is a picture's, which fails as it is read."""
    inputs = search.inputs
    places = set()
    for root, listing in inputs.listings.items():
        if listing.where in places or listing.is_one_file:
            continue
        places.add(listing.where)
        for (name, _, version, _), _ in search.files.unclaimed(root):
            if version != 0 or listing.why_ignored(name):
                continue
            if extension_of(name) == search.config.input.caption_extension:
                continue
            problem = (
                f"{inputs.roots[root].show(name)} is a link that leads nowhere; "
                "mount or restore what it points to, or delete it"
            )
            yield bad_input(f"{root}/{name}", name, problem)


def _unused_files(search: Search) -> Iterator[Entry]:
    """Yields the files in the images' folder that are no pictures, and that nothing else reads."""
    listing = search.inputs.images
    if listing.is_cropctl_output:
        return
    for entry, _ in search.files.unclaimed("images"):
        is_broken_link = entry.version == 0
        if not (
            is_broken_link or listing.why_ignored(entry.name) or search.companions.is_companion(entry.name)
        ):
            yield entry


def _unread_image(search: Search, name: str, found: Table[Source]) -> list[Source]:
    """Returns a bad input, unless the file is not asked for or its picture is read from another."""
    ending = ending_of(name)
    has_twin = found.get(name[: -len(ending)]) or found.get(stem_of(name[: -len(ending)]))
    is_chosen = not search.inputs.table and search.companions.naming.pattern.fits(name)
    is_mosaic = ending == ".vrt"  # it only points to other files
    if has_twin or is_mosaic or not is_chosen:
        search.findings.leave_out("files in image formats that are not read")
        return []
    shown = search.inputs.roots["images"].show(name)
    return [bad_input(name, name, f"{shown} {UNREAD_FORMATS[ending].error()}, or add --ignore {ending}")]


class _UnreadCaptions:
    """The text files that are named for an image which has no caption."""

    def __init__(self, search: Search, sources: Table[Source]) -> None:
        self._search, self._sources = search, sources
        self._count = 0
        self._first: Entry | None = None  # of those that are not empty

    def add(self, entry: Entry) -> None:
        if extension_of(entry.name) == self._search.config.input.caption_extension:
            return
        stem = stem_of(entry.name)  # of a.txt or a.jpg.txt
        source = self._sources.get(stem) or self._sources.get(stem_of(stem))
        if source and entry.size and not has_caption(source):
            self._count += 1
            self._first = min(entry, self._first or entry)

    def judge(self) -> None:
        search, wanted = self._search, self._search.config.input
        if not self._first:
            return
        are_strays = self._count < _STRAY_SHARE * sum(1 for _ in self._sources)
        are_labels = bool(_NUMBERS.fullmatch(_start_of(search, self._first.name)))
        has_chosen_labels = wanted.labels or wanted.ignores("labels")
        if are_strays or wanted.ignores("captions") or wanted.captions or (are_labels and has_chosen_labels):
            search.findings.leave_out("text files beside images", self._count)
            return
        example = search.inputs.roots["images"].show(self._first.name)
        problem = f"{self._count:,} images have a text file that would be lost, such as {example}"
        extension = extension_of(self._first.name)
        if are_labels:
            folder = shlex.quote(search.inputs.images.folder.describe(""))
            search.omissions.stop_for("labels", f"{problem}; read them with --labels {folder}")
        elif extension == ".txt":
            search.omissions.stop_for("captions", f"{problem}; read them with --captions")
        else:
            search.omissions.stop_for(
                "captions", f"{problem}; read them with --caption-extension {extension}"
            )


def _judge_tables(search: Search, files: list[Entry]) -> None:
    """A metadata file is the images' table if it has the column `file_name`, as `datasets` requires."""
    tables = [
        entry.name
        for entry in files
        if extension_of(entry.name) == ".parquet" or b"file_name" in _start_of(search, entry.name)
    ]
    if not tables:
        return
    if search.inputs.table or search.config.input.ignores("table"):
        search.findings.leave_out("metadata files", len(tables))
        return
    path = search.inputs.images.folder.describe(tables[0])
    problem = f"{path} describes the images, and would not reach the output"
    if len(tables) == 1:
        search.omissions.stop_for("table", f"{problem}; read it with --table {shlex.quote(path)}")
    else:
        way_out = f"run each of the {len(tables):,} folders that have such a file by itself, with --table"
        search.omissions.stop_for("table", f"{problem}; {way_out}")


def _start_of(search: Search, name: str) -> bytes:
    with suppress(OSError):  # it is no input, so nothing fails for it
        return search.inputs.images.folder.read_range(name, 0, _BYTES_SNIFFED)
    return b""
