"""Lists the files at a path or a glob. Images, masks and labels are all found through this."""

import errno
import marshal
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, product
from typing import IO, NamedTuple, cast

from cropctl.core.names import extension_of, normalised, stem_of
from cropctl.core.progress import Advance, advance_silently
from cropctl.core.system import native, slashed
from cropctl.errors import CropctlError, PipelineError, machine_fault, no_temporary_space
from cropctl.storage import open_folder
from cropctl.storage.folder import Entry, EntryRow, Folder, StorageError, entry_from_row
from cropctl.storage.locations import is_url, split_location

OUTPUT_MARK = "manifest/pipeline.json"  # the file by which a folder is known to be a cropctl output

_ENTRIES_IN_CHUNK = 2000
_BYTES_IN_MEMORY = 8 << 20
_FAILING_DISK = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)
_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir)/|(Thumbs\.db|desktop\.ini)$)")
_SYSTEM_FOLDER = re.compile(r"\.git|\.Trash.*|lost\+found|\$RECYCLE\.BIN|System Volume Information")


class _StoredChunk(NamedTuple):
    offset: int
    size: int


class Listing:
    """The files of a folder, of a glob, or one file. A long listing waits on disk, not in memory."""

    def __init__(self, folder: Folder, where: str, *, glob: str = "", is_one_file: bool = False) -> None:
        self.folder = folder  # which the names are relative to
        self.where = where  # the path, as a message shows it
        self.glob = glob  # from the first wildcard's folder on
        self.is_one_file = is_one_file
        self.is_whole_folder = not glob and not is_one_file
        self.is_cropctl_output = False
        self.count = 0
        self.ignored_endings: tuple[str, ...] = ()  # of the kinds of file that the user leaves out
        self._inner_outputs: tuple[str, ...] = ()  # the subfolders that cropctl wrote, each with its slash
        self._chunks: list[_StoredChunk] = []
        self._store = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._store)

    def extend(self, entries: Iterable[Entry], advance: Advance = advance_silently) -> "Listing":
        """Adds the entries, and returns this listing."""
        rows = cast(Iterator[EntryRow], map(tuple, entries))  # `marshal` takes no named tuple
        while chunk := list(islice(rows, _ENTRIES_IN_CHUNK)):
            self.count += len(chunk)
            self._write_chunk(chunk)
            self._note_outputs(chunk)
            advance(len(chunk))
        return self

    def rows(self) -> Iterator[EntryRow]:
        """Returns the entries as plain tuples, which are quicker to make."""
        return chain.from_iterable(map(self._read_chunk, self._chunks))

    def __iter__(self) -> Iterator[Entry]:
        return map(entry_from_row, self.rows())

    def why_ignored(self, name: str, extensions: Container[str] | None = None) -> str | None:
        """Returns why a file is no input, in the report's words, or None if it is an input.

        A file that the user named outright is always an input.
        """
        if self.is_one_file:
            return None
        if name.startswith(self._inner_outputs):
            return "files of other cropctl outputs"
        if _HIDDEN.search(name):
            return "hidden files"
        if self.ignored_endings:
            for part in name.lower().split("/"):
                if part.endswith(self.ignored_endings):
                    return "files of a kind that `input.ignore` names"
        if extensions is not None and extension_of(name) not in extensions:
            return "files that are not images"
        return None

    def _write_chunk(self, rows: list[EntryRow]) -> None:
        try:
            offset = self._store.tell()
            size = self._store.write(marshal.dumps(rows))
            self._store.flush()  # so that a full disk shows here, and not at a later read
        except OSError as error:
            raise no_temporary_space(error) from None
        self._chunks.append(_StoredChunk(offset, size))

    def _read_chunk(self, chunk: _StoredChunk) -> list[EntryRow]:
        self._store.seek(chunk.offset)
        rows: list[EntryRow] = marshal.loads(self._store.read(chunk.size))
        return rows

    def _note_outputs(self, rows: list[EntryRow]) -> None:
        inner_mark = f"/{OUTPUT_MARK}"
        for name, _, _, _ in rows:
            if name == OUTPUT_MARK:
                self.is_cropctl_output = True
            elif name.endswith(inner_mark):
                self._inner_outputs += (name.removesuffix(OUTPUT_MARK),)


def _discard(store: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes again what a full disk has refused
        store.close()


def list_location(location: str, apart_from: str | None, advance: Advance, opens_tar: bool = True) -> Listing:
    """Lists what a user's path names: a folder at any depth, an archive, a glob, or one file.

    Without `opens_tar`, a .tar that is named alone is one file.
    """
    parent, name = split_location(location)
    base, pattern = split_glob(location)
    folder = open_folder(base, apart_from)
    where = folder.describe(pattern)
    is_unopened_tar = not opens_tar and name.lower().endswith(".tar")
    try:
        if name and not pattern and (is_unopened_tar or not folder.is_known_folder()):
            parent_folder = open_folder(parent)
            file = parent_folder.stat(name)
            if file:
                return Listing(parent_folder, where, is_one_file=True).extend([file], advance)
        if pattern == "**" and base.lower().endswith(".tar"):  # the way to name all of a tar
            pattern = ""
        return Listing(folder, where, glob=pattern).extend(_walk(folder, "", pattern), advance)
    except OSError as error:
        if isinstance(error, CropctlError):
            raise
        raise _unlistable(where, error) from None


def _unlistable(where: str, error: OSError) -> CropctlError:
    """Returns the error for a listing that has failed."""
    cause = f"{slashed(str(error.filename or where))} cannot be listed: {error.strerror or error}"
    if error.errno in _FAILING_DISK:
        return StorageError(cause, "check the disk or the mount, and run again")
    fault = machine_fault(error)
    if fault:
        return fault
    return PipelineError(cause, "make it readable, or move it out of the input")


def visible_files(folder: Folder, under: str) -> list[Entry]:
    """Returns the files below the subfolder `under`, sorted, without hidden ones and cropctl's outputs."""
    prefix = f"{under}/" if under else ""
    # The prefix is taken off meanwhile, since `under` itself may be hidden, or lie in an output.
    listing = Listing(folder, under)
    listing.extend(entry._replace(name=entry.name.removeprefix(prefix)) for entry in _walk(folder, under, ""))
    files = []
    for entry in listing:
        if not listing.why_ignored(entry.name):
            files.append(entry._replace(name=prefix + entry.name))
    return sorted(files)


def _walk(folder: Folder, under: str, pattern: str) -> Iterator[Entry]:
    """Returns the files below the subfolder `under` that match the pattern, or all if it is empty.

    It enters neither the system's folders, which may be unreadable, nor those that the glob cannot reach.
    """
    matchers_by_depth = []
    if pattern:
        for part in pattern.split("/"):
            if part == _ANY_DEPTH:
                break
            matchers_by_depth.append(glob_matcher(part))

    def may_hold_inputs(path: str) -> bool:
        names = path.split("/")
        for matches, name in zip(matchers_by_depth, names, strict=False):
            if not matches(name):
                return False
        return not _SYSTEM_FOLDER.fullmatch(names[-1])

    entries = folder.walk_some(may_hold_inputs, under)
    if not pattern:
        return entries
    matches_pattern = glob_matcher(pattern)
    return (entry for entry in entries if matches_pattern(entry.name))


## Globs

_ANY_DEPTH = "**"
_BRACES = re.compile(r"\{[^{}/,]*(?:,[^{}/,]*)+\}")  # a choice of names: {train,val}
_BRACKETS = r"\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]"
WILDCARD = re.compile(rf"[*?\[]|{_BRACES.pattern}")
_RUN_OF_WILDCARDS = re.compile(rf"(?:[*?]|{_BRACKETS}|{_BRACES.pattern})+")  # neighbours count as one


def split_glob(location: str) -> tuple[str, str]:
    """Splits a location into the folder before the first wildcard, and the pattern after that folder.

    Brackets in the name of a folder that exists are not taken for a wildcard.
    """
    base = location
    parts: list[str] = []
    while WILDCARD.search(base) and (is_url(base) or not os.path.exists(native(base))):
        base, part = split_location(base)
        if not part:
            break
        parts.insert(0, part)
    while parts and not WILDCARD.search(parts[0]):  # a folder in an archive whose own name has brackets
        base = f"{base}/{parts.pop(0)}"
    return base, "/".join(parts)


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test for whether a path matches the pattern, or lies in a folder that does."""
    from wcmatch import glob  # slow to import, and most paths have no wildcard

    pattern = normalised(pattern).replace("\\", "\\\\")  # a letter of the name, not an escape
    patterns = []
    for spelling in _spellings(pattern):
        patterns += [spelling, f"{spelling}/**"]
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
    matches = glob.compile(patterns, flags=flags, limit=0).match
    return lambda path: matches(normalised(path))


def _spellings(pattern: str) -> set[str]:
    """Returns the pattern with each choice in its braces, and as it stands, since a name may have braces."""
    first_text, *later_texts = _BRACES.split(pattern)
    options = [braces[1:-1].split(",") for braces in _BRACES.findall(pattern)]
    spellings = {pattern}
    for choices in product(*options):
        spelling = first_text
        for choice, text in zip(choices, later_texts, strict=True):
            spelling += choice + text
        spellings.add(spelling)
    return spellings


class _MatchedName(NamedTuple):
    """A folder's or a file's name in a path, with the part of a glob that matched it."""

    name: str
    pattern: str


class Glob:
    """Tells which parts of a path a listing's pattern spelled out, and which its wildcards matched.

    The methods take the names in that listing, which are known to match the pattern.
    """

    def __init__(self, pattern: str) -> None:
        pattern = normalised(pattern)
        self._parts = pattern.split("/") if pattern else []
        self.fixed_folders = {part for part in self._parts if not WILDCARD.search(part)}
        self.wildcards = _RUN_OF_WILDCARDS.findall(pattern)
        groups = []
        for part in self._parts:
            if part == _ANY_DEPTH:
                groups.append("((?:[^/]+/)*?)")
            else:
                groups.append(f"({_as_regex(part, wildcard='[^/]*')}/)")
        # It has a group for each part, and one for what lies below a folder that matches the whole pattern.
        self._regex = re.compile("".join(groups) + "(.*)", re.DOTALL)

    def without_fixed_folders(self, name: str) -> str:
        """Drops the spelled-out folders: for `*/images`, `north/images/1.png` gives `north/1.png`."""
        *folders, file = self._split(name)
        kept = [folder.name for folder in folders if folder.pattern not in self.fixed_folders]
        return "/".join([*kept, file.name])

    def matched_in_folders(self, name: str) -> list[str]:
        """Returns what wildcards matched in folders: for `site_*/img`, `site_7/img/1.png` gives `7`."""
        texts = []
        for folder in self._split(name)[:-1]:
            texts += _matched_by_wildcards(folder.pattern, folder.name)
        return texts

    def matched_in_file_name(self, name: str) -> list[str]:
        """Returns what wildcards matched in the file's stem: for `*_sat.jpg`, `12_sat.jpg` gives `12`."""
        file = self._split(name)[-1]
        return _matched_by_wildcards(stem_of(file.pattern), stem_of(file.name))

    def _split(self, path: str) -> list[_MatchedName]:
        """Splits a path into its folders and then its file."""
        path = normalised(path)
        match = self._regex.fullmatch(f"{path}/")
        if not match:  # stars that meet across braces
            return [_MatchedName(name, _ANY_DEPTH) for name in path.split("/")]
        names = []
        for part, matched in zip([*self._parts, _ANY_DEPTH], match.groups(), strict=True):
            for name in matched.split("/")[:-1]:
                names.append(_MatchedName(name, part))
        return names


def _as_regex(part: str, wildcard: str) -> str:
    """Returns a regular expression for one part of a glob, with `wildcard` for each run of wildcards."""
    return wildcard.join([re.escape(text) for text in _RUN_OF_WILDCARDS.split(part)])


def _matched_by_wildcards(part: str, name: str) -> list[str]:
    match = re.fullmatch(_as_regex(part, wildcard="(.*)"), name, re.DOTALL)
    if not match:
        return [name]
    return [text for text in match.groups() if text]
