"""Judges what an input holds besides its sources' pictures, so that nothing is lost unasked.

A file that belongs to no source, and may hold images or captions, stops the job or is a bad input. So does a
further picture or a column of coordinates that would not follow the steps. Clutter is only counted.
"""

import io
import re
import shlex
from collections.abc import Iterator

import numpy as np

from cropctl.core.names import ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import (
    EXTENSIONS,
    UNREAD_FORMATS,
    UNREAD_SIGNATURE_BYTES,
    ZARR,
    UnreadFormat,
    unread_format_by_content,
)
from cropctl.sources.attachments import has_caption
from cropctl.sources.coordinate_columns import TO_READ_COORDINATES, CoordinateColumns, stale_coordinates
from cropctl.sources.layouts.captions import CAPTION_EXTENSIONS, ONLY_NUMBERS
from cropctl.sources.layouts.download import STRAY_SHARE
from cropctl.sources.layouts.table_survey import survey_table
from cropctl.sources.layouts.tables import METADATA_FILES
from cropctl.sources.picture_files import read_bytes
from cropctl.sources.search import Search
from cropctl.sources.source import FileRef, Source, bad_input
from cropctl.sources.unopened_archives import UnopenedArchives, is_archive
from cropctl.storage.archives import reader_of
from cropctl.storage.folder import Entry
from cropctl.storage.globs import glob_of

_ZARR_STORE = re.compile(r"(.*?\.zarr)/", re.IGNORECASE)
_ZARR_FILES = (".zarray", ".zgroup", "zarr.json")

_FILES_SNIFFED = 8
_BYTES_SNIFFED = 4096


def check_leftovers(search: Search, found: Table[Source], listed: Table[Source]) -> list[Source]:
    """Notes a stop for what would be lost, and returns a source that fails for each bad input.

    `listed` are those of the `found` sources that the job reads.
    """
    bad_inputs = list(_broken_links(search))
    archives = UnopenedArchives(search.inputs.images, search.inputs.listings.values())
    captions = _UnreadCaptions(search, listed)
    metadata_files = []
    zarr_stores = set()
    for entry in _unused_files(search):
        name = entry.name
        if store := _ZARR_STORE.match(name):
            zarr_stores.add(store[1])
        elif name.rpartition("/")[2].lower() in METADATA_FILES:
            metadata_files.append(name)
        elif extension_of(name) in CAPTION_EXTENSIONS:
            captions.add(entry)
        elif ending_of(name) in UNREAD_FORMATS:
            bad_inputs += _judge_unread_image(search, name, found)
        elif is_archive(name):
            _judge_archive(search, archives, name)
    for name in sorted(zarr_stores):
        bad_inputs += _judge_unread_image(search, name, found)
    captions.judge()
    _judge_metadata_files(search, sorted(metadata_files), found)
    return bad_inputs


def _unused_files(search: Search) -> Iterator[Entry]:
    """Yields the files in the images' folder that are no pictures, and that nothing else reads."""
    listing = search.inputs.images
    if listing.is_cropctl_output:
        return
    for entry, _ in search.files.unclaimed("images"):
        if _is_broken_link(entry) or listing.why_ignored(entry.name):
            continue
        if not search.companions.is_companion(entry.name):
            yield entry


def _start_of(search: Search, name: str) -> bytes:
    try:
        return search.inputs.images.folder.read_range(name, 0, _BYTES_SNIFFED)
    except OSError:
        return b""  # it is no input, so nothing fails for it


# --- Links that lead nowhere ---


def _is_broken_link(entry: Entry) -> bool:
    return entry.version == 0


def _broken_links(search: Search) -> Iterator[Source]:
    """Yields a bad input for each broken link. That of a picture or a caption fails when it is read."""
    inputs = search.inputs
    paths_seen = set()
    for root, listing in inputs.listings.items():
        if listing.where in paths_seen or listing.is_one_file:
            continue
        paths_seen.add(listing.where)
        for entry, _ in search.files.unclaimed(root):
            name = entry.name
            if not _is_broken_link(entry) or listing.why_ignored(name):
                continue
            if extension_of(name) == search.config.input.caption_extension:
                continue
            problem = (
                f"{inputs.roots[root].show(name)} is a link that leads nowhere; "
                "mount or restore what it points to, or delete it"
            )
            yield bad_input(f"{root}/{name}", name, problem)


# --- Images in formats that are not read ---


def refuse_unread_formats(search: Search) -> None:
    """Raises an error that names the format, if an input with no image to read has images of another."""
    images = search.inputs.images
    root = search.inputs.roots["images"]
    names = sorted(entry.name for entry in _unused_files(search))
    for name in names:
        if store := _ZARR_STORE.match(name):
            raise _refusal(root.show(store[1]), ZARR)
        if format := UNREAD_FORMATS.get(ending_of(name)):
            raise _refusal(root.show(name), format)
    if any(entry.name.rpartition("/")[2] in _ZARR_FILES for entry in images):
        raise _refusal(images.where, ZARR)
    for name in names[:_FILES_SNIFFED]:  # scanners write DICOM with no extension
        if format := unread_format_by_content(_start_of(search, name)[:UNREAD_SIGNATURE_BYTES]):
            raise _refusal(root.show(name), format)


def _refusal(shown: str, format: UnreadFormat) -> PipelineError:
    return PipelineError.from_error(format.error(), prefix=f"{shown} ")


def _judge_unread_image(search: Search, name: str, found: Table[Source]) -> list[Source]:
    """Returns a bad input, unless the file is not asked for or its picture is read from another file."""
    ending = ending_of(name)
    stem = name[: -len(ending)]
    has_twin = found.get(stem) or found.get(stem_of(stem))
    is_asked_for = not search.inputs.tables and search.companions.naming.pattern.fits(name)
    if has_twin or not is_asked_for:
        search.findings.leave_out("files in image formats that are not read")
        return []
    shown = search.inputs.roots["images"].show(name)
    return [bad_input(name, name, f"{shown} {UNREAD_FORMATS[ending].error()}, or add --ignore {ending}")]


# --- Captions and tables that are not read ---


class _UnreadCaptions:
    """The text files that are named for an image which has no caption."""

    def __init__(self, search: Search, sources: Table[Source]) -> None:
        self._search = search
        self._sources = sources
        self._count = 0
        self._first: Entry | None = None

    def add(self, entry: Entry) -> None:
        if not entry.size or extension_of(entry.name) == self._search.config.input.caption_extension:
            return
        stem = stem_of(entry.name)  # of a.txt or a.jpg.txt
        source = self._sources.get(stem) or self._sources.get(stem_of(stem))
        if not source or has_caption(source):
            return
        self._count += 1
        if not self._first or entry < self._first:
            self._first = entry

    def judge(self) -> None:
        """Notes a stop, unless the files are only a few, or the user has chosen other captions or labels."""
        if not self._first:
            return
        search = self._search
        config = search.config.input
        first = self._first.name
        are_strays = self._count < STRAY_SHARE * sum(1 for _ in self._sources)
        are_labels = bool(ONLY_NUMBERS.fullmatch(_start_of(search, first)))
        has_chosen_captions = config.captions or config.ignores("captions")
        has_chosen_labels = config.labels or config.ignores("labels")
        if are_strays or has_chosen_captions or (are_labels and has_chosen_labels):
            search.findings.leave_out("text files beside images", self._count)
            return

        if are_labels:
            flag = f"--labels {shlex.quote(search.inputs.images.folder.describe(''))}"
        elif extension_of(first) == ".txt":
            flag = "--captions"
        else:
            flag = f"--caption-extension {extension_of(first)}"
        example = search.inputs.roots["images"].show(first)
        subject = "1 image has" if self._count == 1 else f"{self._count:,} images have"
        search.omissions.stop_for(
            "labels" if are_labels else "captions",
            f"{subject} a text file that would be lost, such as {example}",
            f"read them with {flag}",
        )


def _judge_metadata_files(search: Search, names: list[str], found: Table[Source]) -> None:
    """Notes a stop for a file that is the images' table by the rule of `datasets`: it has `file_name`."""
    tables = []
    for name in names:
        if extension_of(name) == ".parquet" or b"file_name" in _start_of(search, name):
            tables.append(name)
    if not tables:
        return
    if search.inputs.tables or search.config.input.ignores("table"):
        search.findings.leave_out("metadata files", len(tables))
        return
    path = search.inputs.images.folder.describe(tables[0])
    if not _names_an_image(search, tables[0], found):
        remedy = f"correct its `file_name`, which must name images such as {next(found.values()).name}"
    elif len(tables) == 1:
        remedy = f"read it with --table {shlex.quote(path)}"
    else:
        pattern = search.inputs.images.folder.describe(glob_of(tables))
        remedy = f"read all {len(tables):,} such files with --table {shlex.quote(pattern)}"
    search.omissions.stop_for("table", f"{path} describes the images, and would not reach the output", remedy)


def _names_an_image(search: Search, table: str, sources: Table[Source]) -> bool:
    folder = search.inputs.images.folder
    stems: set[str] = set()
    for source in sources.values():
        names = [source.name, *(band.file.name for band in source.bands)]
        stems.update(stem_of(name).rpartition("/")[2] for name in names)

    def has_image(cell: str) -> bool:
        name = cell.replace("\\", "/").rpartition("/")[2]
        return name in stems or stem_of(name) in stems

    try:
        data = folder.read(table)
    except OSError:
        return True  # the table's reader says why it cannot be read
    return bool(survey_table(table, len(data), lambda _, size: data[:size], has_image))


# --- Archives that are not opened ---


def _judge_archive(search: Search, archives: UnopenedArchives, name: str) -> None:
    """Notes a stop, unless the archive has no image or was unpacked here, as after a download."""
    if archives.has_nothing_new(name):
        search.findings.leave_out("archives that hold no further images")
        return
    ending = ending_of(name)
    path = search.inputs.images.folder.describe(name)
    if reader_of(name) or ending == ".parquet":
        remedy = f"read it in a run of its own, with {shlex.quote(path)} as the images"
    else:
        remedy = "unpack it"
    search.omissions.stop_for(ending, f"{path} lies among the images, and is not opened", remedy)


# --- Members and columns that would not follow the steps ---


def check_all_can_follow(search: Search, sources: Table[Source], members: list[str]) -> None:
    """Notes a stop if the steps would move the image away from a further picture, or from coordinates.

    `members` are the names of all the sources' extras.
    """
    config = search.config
    if config.stored_join:  # tiles go back to where these were true
        return
    if not any(step.moves_pixels for step in config.steps):
        return
    pictures = {member for member in members if extension_of(f".{member}") in EXTENSIONS}
    columns = CoordinateColumns(search.omissions.columns, (file.entry.name for file in search.inputs.tables))
    if not (pictures or columns):
        return
    coordinates: set[str] = set()
    for source in sources.values():
        for member in pictures.intersection(source.extras):
            pictures.remove(member)
            _judge_further_picture(search, source, member)
        coordinates |= columns.filled_in(source.row.columns)
    if coordinates:
        names = sorted(coordinates)
        search.omissions.stop_for(",".join(names), stale_coordinates(names), TO_READ_COORDINATES)


def _judge_further_picture(search: Search, source: Source, member: str) -> None:
    ref = source.extras[member]
    if member.endswith("npy") and _is_vector(search, ref):
        return
    root = search.inputs.roots["images"]
    if ref.slot and "row" in ref.slot:
        word = ref.slot["column"]
        where = f"the column `{word}` of {root.show(ref.name)}"
        remedy = "rename it `mask` or `pair`"
    else:
        word = member
        where = root.show_picture(ref, f"{source.key}.{member}")
        remedy = "name it KEY.mask.png or KEY.pair.png"
    cause = f"{where} is a further picture, which would not be cut with the image"
    search.omissions.stop_for(word, cause, remedy)


def _is_vector(search: Search, ref: FileRef) -> bool:
    """True if an .npy member is an embedding or the like, which has no place in the image."""
    try:
        file = io.BytesIO(read_bytes(search.inputs.roots[ref.root].folder, ref))
        if np.lib.format.read_magic(file) != (1, 0):
            return False
        shape, _, _ = np.lib.format.read_array_header_1_0(file)
    except (OSError, InputError, ValueError, EOFError):
        return False
    return sum(length > 1 for length in shape) < 2
