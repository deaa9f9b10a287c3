"""Lists the files at a path or a glob. Images, masks and labels are all found through this."""

import errno
import marshal
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import islice, product, takewhile
from typing import IO

from cropctl.core.names import extension_of, normalised
from cropctl.core.progress import Advance
from cropctl.core.system import native, slashed
from cropctl.errors import CropctlError, PipelineError, machine_fault, no_temporary_space
from cropctl.storage import is_url, open_folder, split_location
from cropctl.storage.folder import Entry, EntryRow, Folder, StorageError

OUTPUT_MARK = "manifest/pipeline.json"  # the file by which a folder is known to be a cropctl output
BRACES = re.compile(r"\{[^{}/,]*(?:,[^{}/,]*)+\}")  # a choice of names: {train,val}
WILDCARD = re.compile(rf"[*?\[]|{BRACES.pattern}")

_CHUNK = 2000
_BYTES_IN_MEMORY = 8 << 20
_FAILING_DISK = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)
_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir)/|(Thumbs\.db|desktop\.ini)$)")
_SYSTEM_FOLDER = re.compile(r"\.git|\.Trash.*|lost\+found|\$RECYCLE\.BIN|System Volume Information")


class Listing:
    """The files of a folder, of a glob, or one file. A long listing waits on disk, not in memory."""

    def __init__(self, folder: Folder, where: str, *, glob: str = "", is_one_file: bool = False) -> None:
        self.folder = folder  # which the names are relative to
        self.where = where  # the path, as a message shows it
        self.glob = glob  # from the first wildcard's folder on
        self.is_one_file, self.is_whole_folder = is_one_file, not (glob or is_one_file)
        self.count = 0
        self.ignored_endings: tuple[str, ...] = ()  # of the kinds of file that the user leaves out
        self._outputs: tuple[str, ...] = ()  # the folders in it that cropctl wrote, each with its slash
        self._store = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._store)
        self._chunks: list[tuple[int, int]] = []  # where each starts, and its size

    def extend(self, entries: Iterable[Entry], advance: Advance = lambda _: None) -> "Listing":
        rows = map(tuple, entries)
        while chunk := list(islice(rows, _CHUNK)):
            self.count += len(chunk)
            try:
                self._chunks.append((self._store.tell(), self._store.write(marshal.dumps(chunk))))
                self._store.flush()  # so that a full disk shows here, and not at a later read
            except OSError as error:
                raise no_temporary_space(error) from None
            marks = (str(name) for name, _, _, _ in chunk if f"/{name}".endswith(f"/{OUTPUT_MARK}"))
            self._outputs += tuple(mark.removesuffix(OUTPUT_MARK) for mark in marks)
            advance(len(chunk))
        return self

    def rows(self) -> Iterator[EntryRow]:
        """The entries as plain tuples, which are quicker to make."""
        for start, size in self._chunks:
            self._store.seek(start)
            yield from marshal.loads(self._store.read(size))

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry._make, self.rows())

    @property
    def is_cropctl_output(self) -> bool:
        return "" in self._outputs

    def why_ignored(self, name: str, extensions: Container[str] | None = None) -> str | None:
        """Why a file is no input, in the report's words, or None if it is one.

        A file that the user named outright is always an input.
        """
        if self.is_one_file:
            return None
        if self._outputs and any(output and name.startswith(output) for output in self._outputs):
            return "files of other cropctl outputs"
        if _HIDDEN.search(name):
            return "hidden files"
        if self.ignored_endings and any(
            part.endswith(self.ignored_endings) for part in name.lower().split("/")
        ):
            return "files of a kind that `input.ignore` names"
        return None if extensions is None or extension_of(name) in extensions else "files that are not images"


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
    try:
        is_shut = not opens_tar and name.lower().endswith(".tar")
        may_be_file = not pattern and name and (is_shut or not folder.is_known_folder())
        if may_be_file and (file := (above := open_folder(parent)).stat(name)):
            return Listing(above, where, is_one_file=True).extend([file], advance)
        if pattern == "**" and base.lower().endswith(".tar"):  # the way to name all of a tar
            pattern = ""
        return Listing(folder, where, glob=pattern).extend(_walk(folder, "", pattern), advance)
    except OSError as error:
        if isinstance(error, CropctlError):
            raise
        said = f"{slashed(str(error.filename or where))} cannot be listed: {error.strerror or error}"
        if error.errno in _FAILING_DISK:
            raise StorageError(f"{said}", "check the disk or the mount, and run again") from None
        raise machine_fault(error) or PipelineError(
            f"{said}", "make it readable, or move it out of the input"
        ) from None


def visible_files(folder: Folder, under: str) -> list[Entry]:
    """The files below the subfolder `under`, sorted, without hidden ones and those of cropctl outputs."""
    prefix = f"{under}/" if under else ""
    inside = (entry._replace(name=entry.name.removeprefix(prefix)) for entry in _walk(folder, under, ""))
    listing = Listing(folder, under).extend(inside)
    return sorted(e._replace(name=prefix + e.name) for e in listing if not listing.why_ignored(e.name))


def split_glob(location: str) -> tuple[str, str]:
    """Splits a location into the folder before the first wildcard, and the pattern after it.

    Brackets in the name of a folder that exists are not taken for a wildcard.
    """
    base, parts = location, list[str]()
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
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
    patterns = [spelling + below for spelling in _spellings(pattern) for below in ("", "/**")]
    matches = glob.compile(patterns, flags=flags, limit=0).match
    return lambda path: matches(normalised(path))


def _spellings(pattern: str) -> set[str]:
    """The pattern with each choice in its braces, and as it stands, since a name may have braces in it."""
    choices = product(*(braces[1:-1].split(",") for braces in BRACES.findall(pattern)))
    texts = BRACES.split(pattern)
    return {pattern, *("".join(map(str.__add__, texts, (*choice, ""))) for choice in choices)}


def _walk(folder: Folder, under: str, pattern: str) -> Iterator[Entry]:
    """Enters neither the system's folders, which may be unreadable, nor those that the glob cannot reach."""
    parts = takewhile(lambda part: part != "**", pattern.split("/") if pattern else ())
    levels = list(map(glob_matcher, parts))

    def may_hold_inputs(path: str) -> bool:
        names = path.split("/")
        fits = all(matches(name) for matches, name in zip(levels, names, strict=False))
        return fits and not _SYSTEM_FOLDER.fullmatch(names[-1])

    entries = folder.walk_some(may_hold_inputs, under)
    if not pattern:
        return entries
    matches = glob_matcher(pattern)
    return (entry for entry in entries if matches(entry.name))
