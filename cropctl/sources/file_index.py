"""`FileIndex`: the one index of a job's listed files. What reads a file claims it; the rest is left over."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from cropctl.core.names import NameIndex
from cropctl.core.table import Table
from cropctl.images.names import EXTENSIONS
from cropctl.sources.inputs import Inputs
from cropctl.sources.source import FileRef
from cropctl.storage.folder import Entry, EntryRow, Folder

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")  # compressed: to refuse by name


class NamedFiles:
    """The files of one kind, under the names by which they are looked for. `FileIndex` makes one."""

    def __init__(self, root: str, wanted_names: Callable[[], Iterable[str]] | None) -> None:
        self.root = root
        self.unclaimed_count = 0
        self.is_used = False
        self._index = NameIndex[FileRef](may_move_to_disk=True, wanted_names=wanted_names)
        self._is_claimed = Table[bool]()  # by the name of each file

    def __bool__(self) -> bool:
        return bool(self._is_claimed)

    def add(self, file: EntryRow, *names: str) -> None:
        ref = FileRef(self.root, *file)
        for name in names:
            self._index.add(name, ref)
        self._is_claimed[ref.name] = False
        self.unclaimed_count += 1

    def find(self, names: Iterable[str], *preferences: Callable[[FileRef], bool]) -> list[FileRef]:
        """Returns the files under the first of `names` that has any, as `NameIndex.find` does."""
        return self._index.find(names, *preferences)

    def claim(self, names: Iterable[str], *preferences: Callable[[FileRef], bool]) -> list[FileRef]:
        """As `find`, and the files are then no longer left over."""
        found = self._index.find(names, *preferences)
        if len(found) > 1:  # in any order of listing, a.tfw comes before a.TFW
            found = sorted(found, key=lambda file: file.name, reverse=True)
        for file in found:
            if not self._is_claimed.get(file.name):
                self._is_claimed[file.name] = True
                self.unclaimed_count -= 1
                self.is_used = True
        return found

    def holds(self, file_name: str) -> bool:
        return self._is_claimed.get(file_name) is not None

    def is_claimed(self, file_name: str) -> bool:
        return bool(self._is_claimed.get(file_name))

    def unclaimed(self) -> Iterator[str]:
        """Yields the names of the files that nobody has claimed, in order."""
        if self.unclaimed_count:
            for file_name, is_claimed in self._is_claimed.items():
                if not is_claimed:
                    yield file_name


class FileIndex:
    """Knows, for each listing, which files are pictures, and which of the others something reads.

    A listing is named by its root: images, masks, pairs or predictions. One may lie inside another, so a
    claim holds for a file's whole path.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._has_other_files = {root: any(self._others_with_kinds(root)) for root in inputs.listings}
        self._claimed_paths = Table[bool]()
        self._named: list[tuple[str, NamedFiles]] = []  # each with the path of its folder
        if any(self._has_other_files.values()):
            for folder, entry in inputs.label_and_table_files():
                if entry.version != 0:  # a link that leads nowhere is left over, and so fails
                    self.claim_file(folder, entry.name)

    def pictures(self, root: str) -> Iterator[EntryRow]:
        """Returns the files that have a picture's extension, and are neither hidden nor ignored."""
        listing = self._inputs.listings[root]
        if not self._has_other_files[root]:
            return listing.rows()
        return (row for row in listing.rows() if not listing.why_ignored(row[0], EXTENSIONS))

    def other_files(self, root: str) -> Iterator[Entry]:
        """Yields the files that may belong to a picture: no pictures, and neither hidden nor ignored.

        They include any that lie beside the files of a glob, or beside one file.
        """
        listing = self._inputs.listings[root]
        for entry in chain(self.listed_others(root), self._inputs.neighbours.get(root, ())):
            if not listing.why_ignored(entry.name):
                yield entry

    def listed_others(self, root: str) -> Iterator[Entry]:
        """Yields the files of the listing itself that are no pictures."""
        if self._has_other_files[root]:
            for entry, _ in self._others_with_kinds(root):
                yield entry

    def new_named_files(
        self, root: str, wanted_names: Callable[[], Iterable[str]] | None = None
    ) -> NamedFiles:
        """Returns an empty set for the caller to fill, whose claims count here.

        With `wanted_names`, a name may differ from its file's by percent-encoding, as `NameIndex` says.
        """
        files = NamedFiles(root, wanted_names)
        self._named.append((_path_of(self._inputs.listings[root].folder, ""), files))
        return files

    def claim_file(self, folder: Folder, name: str) -> None:
        """Notes that a file is read, though it is not looked up by an image's name."""
        self._claimed_paths[_path_of(folder, name)] = True

    def unclaimed(self, root: str) -> Iterator[tuple[Entry, str]]:
        """Yields the listed files that are no pictures and that nothing reads, each with its kind."""
        if not self._has_other_files[root]:
            return
        folder = self._inputs.listings[root].folder
        for entry, kind in self._others_with_kinds(root):
            if not self._is_claimed(_path_of(folder, entry.name)):
                yield entry, kind

    def count_unclaimed(self, roots: Iterable[str]) -> Counter[str]:
        """Counts the unclaimed files of these listings by kind, for the report's `ignored`."""
        counts = Counter[str]()
        for root in roots:
            for entry, kind in self.unclaimed(root):
                is_tar = root == "images" and entry.name.lower().endswith(TAR_ENDINGS)
                if is_tar and not self._inputs.images.why_ignored(entry.name):
                    kind = "tars beside image files"
                counts[kind] += 1
        return counts

    def _others_with_kinds(self, root: str) -> Iterator[tuple[Entry, str]]:
        listing = self._inputs.listings[root]
        for row in listing.rows():
            if kind := listing.why_ignored(row[0], EXTENSIONS):
                yield Entry(*row), kind

    def _is_claimed(self, path: str) -> bool:
        if self._claimed_paths.get(path):
            return True
        for folder, files in self._named:
            if path.startswith(folder) and files.is_claimed(path.removeprefix(folder)):
                return True
        return False


def _path_of(folder: Folder, name: str) -> str:
    return f"{folder.location.rstrip('/')}/{name}"
