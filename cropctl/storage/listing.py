"""Lists the files at a path or a glob. Images, masks and labels are all found through this."""

import errno
import marshal
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import IO, Any, NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.core.names import extension_of
from cropctl.core.progress import Advance, advance_silently
from cropctl.core.system import slashed
from cropctl.errors import CropctlError, PipelineError, machine_fault, no_temporary_space
from cropctl.storage import open_folder
from cropctl.storage.folder import Entry, EntryRow, Folder, StorageError, entry_from_row
from cropctl.storage.globs import ANY_DEPTH, glob_matcher, split_glob
from cropctl.storage.locations import split_location

OUTPUT_MARK = "manifest/pipeline.json"  # the file by which a folder is known to be a cropctl output

_ENTRIES_IN_CHUNK = 2000
_BYTES_IN_MEMORY = 8 << 20
_FAILING_DISK = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)
_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir)/|(Thumbs\.db|desktop\.ini)$)")
_SYSTEM_FOLDER = re.compile(r"\.git|\.Trash.*|lost\+found|\$RECYCLE\.BIN|System Volume Information")


class IgnoredFiles:
    """The words of `input.ignore` that name files: endings such as `.zip`, and patterns as in `.gitignore`.

    A pattern has a `/`, a `*` or a dot. With a `/` before its end it starts from the listing's folder, and
    otherwise it matches at any depth.
    """

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.is_anchored = False
        self._endings: tuple[str, ...] = ()
        self._matchers: list[Callable[[str], bool]] = []
        for word in words:
            if word.startswith("."):
                self._endings += (word.lower(),)
            elif re.search("[/*.]", word):
                is_anchored = "/" in word.removesuffix("/") and not word.startswith(f"{ANY_DEPTH}/")
                self.is_anchored |= is_anchored
                pattern = word.strip("/")
                self._matchers.append(glob_matcher(pattern if is_anchored else f"{ANY_DEPTH}/{pattern}"))

    def __bool__(self) -> bool:
        return bool(self._endings or self._matchers)

    def matches(self, name: str) -> bool:
        if self._endings and any(part.endswith(self._endings) for part in name.lower().split("/")):
            return True
        return any(matches(name) for matches in self._matchers)

    def matches_any(self, listing: "Listing") -> bool:
        return any(self.matches(name) for name, _, _, _ in listing.rows())


class _Chunk(NamedTuple):
    """Some entries of a listing, stored as a list for each field."""

    store: IO[bytes]
    offset: int
    size: int
    runs: list[tuple[str, int]]  # the folder of each run of entries, with its slash, and their number
    cut: int = 0  # how many letters each stored name has before its name in this listing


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
        self.ignored: IgnoredFiles | None = None  # those that the user leaves out
        self.set_aside: dict[str, str] = {}  # further files that are no inputs, each with the report's words
        self._inner_outputs: tuple[str, ...] = ()  # the subfolders that cropctl wrote, each with its slash
        self._chunks: list[_Chunk] = []
        self._whole: Listing | None = None  # if this is a part of another, whose store must stay open
        self._store = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._store)

    def ignore(self, words: Iterable[str]) -> None:
        """Applies `input.ignore`."""
        self.ignored = IgnoredFiles(words) or None

    def extend(self, entries: Iterable[EntryRow], advance: Advance = advance_silently) -> "Listing":
        """Adds the entries, and returns this listing."""
        entries = iter(entries)
        while rows := list(islice(entries, _ENTRIES_IN_CHUNK)):
            self._add_chunk(self._stored(rows))
            advance(len(rows))
        return self

    def rows(self) -> Iterator[EntryRow]:
        """Returns the entries as plain tuples, which are quicker to make."""
        return chain.from_iterable(self._rows_by_chunk())

    def _rows_by_chunk(self) -> Iterator[Iterator[EntryRow]]:
        """A generator, which keeps this listing and so its store alive while it is gone through."""
        for chunk in self._chunks:
            yield zip(*_fields_of(chunk), strict=True)

    def __iter__(self) -> Iterator[Entry]:
        return map(entry_from_row, self.rows())

    def names_by_folder(self) -> Iterator[tuple[str, str]]:
        """Yields folders, each with its files' base names between NULs. A folder may come several times."""
        for chunk in self._chunks:
            names = _names_of(chunk)
            start = 0
            for folder, count in chunk.runs:
                paths = "\0".join(["", *names[start : start + count], ""])
                yield folder[:-1], paths.replace(f"\0{folder}", "\0")
                start += count

    def part(self, location: str, apart_from: str | None) -> "Listing | None":
        """Returns what `list_location` would give for a folder or a glob within this whole folder.

        It asks the disk nothing. The result is None if the location has no file here.
        """
        base, pattern = split_glob(location)
        top = f"{self.folder.location.removesuffix('/')}/"
        if not (self.is_whole_folder and f"{base}/".startswith(top)):
            return None
        prefix = f"{base}/".removeprefix(top)
        folder = open_folder(base, apart_from)
        part = Listing(folder, folder.describe(pattern), glob=pattern)
        part._whole = self
        for chunk in self._chunks:
            part._add_part_of(chunk, prefix)
        return part if part.count else None

    def _add_part_of(self, chunk: _Chunk, prefix: str) -> None:
        """Adds those of a chunk's entries that start with the prefix, and then match this listing's glob."""
        cut = len(prefix)
        runs = [(folder[cut:], count) for folder, count in chunk.runs if folder.startswith(prefix)]
        whole_runs = [run for run in runs if self._matches_glob(run[0][:-1])]
        if len(whole_runs) == len(chunk.runs):
            self._add_chunk(chunk._replace(runs=runs, cut=chunk.cut + cut))
        elif whole_runs or any(self._glob_may_reach(folder) for folder, _ in runs):
            rows = []
            for name, *fields in zip(*_fields_of(chunk), strict=True):
                if name.startswith(prefix) and self._matches_glob(name[cut:]):
                    rows.append((name[cut:], *fields))
            self.extend(rows)

    @cached_attribute
    def _matches_glob(self) -> Callable[[str], bool]:
        return glob_matcher(self.glob) if self.glob else lambda _: True

    def _glob_may_reach(self, folder: str) -> bool:
        """True if the glob may match single files of a folder, which is given with its slash."""
        return ANY_DEPTH in self.glob or folder.count("/") == self.glob.count("/")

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
        if self.ignored and self.ignored.matches(name):
            return "files of a kind that `input.ignore` names"
        if name in self.set_aside:
            return self.set_aside[name]
        if extensions is not None and extension_of(name) not in extensions:
            return "files that are not images"
        return None

    def is_hidden(self, name: str) -> bool:
        """True for what is no input, whatever the user ignores."""
        return name.startswith(self._inner_outputs) or bool(_HIDDEN.search(name))

    def _stored(self, rows: list[EntryRow]) -> _Chunk:
        names, *other_fields = zip(*rows, strict=True)
        try:
            offset = self._store.seek(0, os.SEEK_END)
            size = self._store.write(marshal.dumps((names, marshal.dumps(other_fields))))
            self._store.flush()  # so that a full disk shows here, and not at a later read
        except OSError as error:
            raise no_temporary_space(error) from None
        runs = []
        for folder, run in groupby([name.rpartition("/")[0] for name in names]):
            runs.append((f"{folder}/" if folder else "", len(list(run))))
        return _Chunk(self._store, offset, size, runs)

    def _add_chunk(self, chunk: _Chunk) -> None:
        self._chunks.append(chunk)
        self.count += sum(count for _, count in chunk.runs)
        if not any(folder.endswith("manifest/") for folder, _ in chunk.runs):
            return
        for name in _names_of(chunk):
            if name == OUTPUT_MARK:
                self.is_cropctl_output = True
            elif name.endswith(f"/{OUTPUT_MARK}"):
                self._inner_outputs += (name.removesuffix(OUTPUT_MARK),)


def _fields_of(chunk: _Chunk) -> list[Any]:
    """Returns a chunk's names, sizes, versions and inode stamps."""
    names, other_fields = _read(chunk)
    return [names, *marshal.loads(other_fields)]


def _names_of(chunk: _Chunk) -> Sequence[str]:
    return _read(chunk)[0]


def _read(chunk: _Chunk) -> tuple[Sequence[str], bytes]:
    """Returns a chunk's names. Its other fields stay packed, since recognising a layout needs none."""
    chunk.store.seek(chunk.offset)
    names, other_fields = marshal.loads(chunk.store.read(chunk.size))
    if cut := chunk.cut:
        names = [name[cut:] for name in names]
    return names, other_fields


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
            if part == ANY_DEPTH:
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
