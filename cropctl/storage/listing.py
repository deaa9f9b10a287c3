"""The files at one of the user's paths."""

import fnmatch
import marshal
import os
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import blake2b
from itertools import islice, takewhile

from cropctl.core.progress import Advance
from cropctl.dataset.receipts import IDENTITY, MANIFEST
from cropctl.errors import CropctlError, PipelineError
from cropctl.images import EXTENSIONS
from cropctl.storage import is_url, open_folder, split_location
from cropctl.storage.folder import Entry

_CHUNK = 2000
_HIDDEN = re.compile(r"(^|/)(\.|(__MACOSX|@eaDir)/|(Thumbs\.db|desktop\.ini)$)")
_SYSTEM_FOLDER = re.compile(r"\.git|\.Trash.*|lost\+found|\$RECYCLE\.BIN|System Volume Information")
_WILDCARD = re.compile(r"[*?\[]")


class Listing:
    """A folder, a glob or one file, walked once. The entries wait on disk, so memory does not follow them."""

    def __init__(self, location: str, output: str | None, advance: Advance) -> None:
        location = without_manifest(location)
        parent, name = split_location(location)
        self.outputs: list[str] = []  # the folders in it that cropctl wrote, each with its slash
        self.count = self.digest = 0
        self._spool = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._chunks: list[tuple[int, int]] = []  # where each starts, and its size

        base, pattern = split_glob(location)
        self.folder = open_folder(base, output)
        self.where = self.folder.describe(pattern)
        try:
            if not pattern and name and not os.path.isdir(location) and (file := _file(parent, name)):
                self.folder, entries = open_folder(parent), iter([file])
                self.is_one_file = True
            else:
                entries = _matching(self.folder.walk_some(partial(_may_hold_inputs, pattern)), pattern)
                self.is_one_file = False
            while chunk := [tuple(entry) for entry in islice(entries, _CHUNK)]:
                self._keep(chunk)
                advance(len(chunk))
        except OSError as error:
            if isinstance(error, CropctlError):
                raise
            raise PipelineError(
                f"{error.filename or self.where} cannot be listed: {error.strerror or error}; "
                "make it readable, or move it out of the input"
            ) from None
        self.is_whole_folder = not (pattern or self.is_one_file)
        self.exists = bool(self.count or os.path.isdir(base))

    def _keep(self, chunk: list[tuple]) -> None:  # type: ignore[type-arg]
        self.count += len(chunk)
        self._chunks.append((self._spool.tell(), self._spool.write(marshal.dumps(chunk))))
        self.outputs += (name[: -len(IDENTITY)] for name, *_ in chunk if f"/{name}".endswith(f"/{IDENTITY}"))
        # A sum, so that the order of the listing does not matter.
        self.digest += sum(int.from_bytes(blake2b(b"%a" % (e,), digest_size=16).digest()) for e in chunk)

    def __iter__(self) -> Iterator[Entry]:
        for start, size in self._chunks:
            self._spool.seek(start)
            yield from map(Entry._make, marshal.loads(self._spool.read(size)))

    @property
    def is_cropctl_output(self) -> bool:
        return "" in self.outputs

    def why_ignored(self, name: str, extensions: Iterable[str] = EXTENSIONS) -> str | None:
        """None for a file that is to be read. Any file that the user names is."""
        if self.is_one_file:
            return None
        if self.outputs and any(output and name.startswith(output) for output in self.outputs):
            return "files of other cropctl outputs"
        if _HIDDEN.search(name):
            return "hidden files"
        return None if extension_of(name) in extensions else "files that are not images"


def extension_of(name: str) -> str:
    """With its dot, in lower case."""
    return name[name.rfind(".") :].lower() if "." in name else ""


def _file(parent: str, name: str) -> Entry | None:
    return open_folder(parent).stat(name)


def without_manifest(location: str) -> str:
    """A manifest stands for its output, since it is what a Makefile has at hand."""
    parent, name = split_location(location)
    return parent if name == MANIFEST else location


def split_glob(location: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest. Brackets in a name that exists are no wildcard."""
    base, parts = location, list[str]()
    while _WILDCARD.search(base) and (is_url(base) or not os.path.exists(base)):
        base, part = split_location(base)
        if not part:
            break
        parts.insert(0, part)
    return base, "/".join(parts)


def _may_hold_inputs(pattern: str, folder: str) -> bool:
    """Neither the system's folders, which may be unreadable, nor those that the glob cannot reach into."""
    names = folder.split("/")
    if _SYSTEM_FOLDER.fullmatch(names[-1]):
        return False
    fixed = takewhile(lambda part: part != "**", pattern.split("/") if pattern else ())
    return all(map(fnmatch.fnmatchcase, names, fixed))


def _matching(entries: Iterator[Entry], pattern: str) -> Iterator[Entry]:
    parts = pattern.split("/")
    return (entry for entry in entries if _matches(entry.name.split("/"), parts)) if pattern else entries


def _matches(names: list[str], patterns: list[str]) -> bool:
    """A folder that matches brings all that is in it."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _matches(names, patterns[1:]) or _matches(names[1:], patterns)
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _matches(names[1:], patterns[1:])
