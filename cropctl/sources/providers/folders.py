"""Image files, in a folder or named by a glob."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from operator import itemgetter

from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.images.names import EXTENSIONS, NEWER_EXTENSIONS
from cropctl.sources.providers.base import Provider
from cropctl.sources.source import FileRef, Source
from cropctl.storage.folder import EntryRow

Candidates = Table[tuple[Source, str]]  # sorted by key; each with what tells it from others of that key

_Row = tuple[str, str, int, int | str, int]  # a stem, and then the file's entry

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")  # compressed: to refuse by name

NOT_NAMED = "files that do not fit `input.name`"


class FolderProvider(Provider):
    """Each image file is a source, whose key is its relative path without the extension."""

    takes_name_pattern = True

    def claims(self) -> bool:
        return True

    def sources(self) -> Iterator[Source]:
        # Plain rows, as they come in no order and so are pickled one by one. Each has its stem first.
        images, folders = Table[_Row](), set()
        for row in self.listing.rows():
            if self.is_tar(name := row[0]):
                self.search.findings.ignore("tars beside image files")
            elif self.count_unless_image(name):
                stem = stem_of(name)
                images[f"{stem}\0{name[len(stem) + 1 :]}"] = stem, *row
                if "." in stem:
                    folders.add(name.rpartition("/")[0])
        return with_distinct_keys(self._candidates(images), _stems_of_folders_named_as_images(folders))

    def _candidates(self, images: Table[_Row]) -> Iterator[tuple[Source, str]]:
        for stem, group in groupby(images.values(), itemgetter(0)):
            if len(rivals := list(group)) > 1:
                self._check_twins([row[1] for row in rivals])
            for _, name, size, version, inode_stamp in rivals:
                key = stem if stem.strip(".") else extension_of(name)[1:] or "_"  # `..` names no file
                yield file_source(key, (name, size, version, inode_stamp)), name[len(stem) + 1 :]

    def _check_twins(self, names: list[str]) -> None:
        """Stops for a.pgm beside a.jpg: either may be the sample, and the other its depth map or preview."""
        common = [name for name in names if extension_of(name) not in NEWER_EXTENSIONS]
        if not common:
            return
        for name in set(names).difference(common):
            self.search.omissions.stop_for(
                extension_of(name),
                f"{self.root.show(name)} has the stem of {self.root.show(common[0])}, so one may be the "
                f"other's original, preview or depth map; read it with --ignore {extension_of(common[0])}",
            )

    def is_tar(self, name: str) -> bool:
        return name.lower().endswith(_TAR_ENDINGS) and not self.listing.why_ignored(name)

    def count_unless_image(self, name: str) -> bool:
        """Returns whether the file is an image. If it is nothing to read at all, it is counted as ignored."""
        if reason := self.listing.why_ignored(name, EXTENSIONS):
            self.search.findings.ignore(reason)
        if reason or self.search.companions.is_companion(name):
            return False
        if not (fits := self.search.companions.naming.pattern.fits(name)):
            self.search.findings.ignore(NOT_NAMED)
        return fits


def file_source(key: str, file: EntryRow) -> Source:
    return Source(key, file[0], file[0], {"image": FileRef("images", *file)})


def bad_input(key: str, name: str, problem: str) -> Source:
    """A source that only fails. Two slashes end its key, so that no image can have that."""
    return file_source(f"{key}//", (name, 0, 0, 0))._replace(problem=problem)


def with_distinct_keys(candidates: Iterable[tuple[Source, str]], taken: set[str]) -> Iterator[Source]:
    """Lengthens the keys that several sources share, or that are `taken`: a.jpg and a.png give a_jpg, a_png.

    A longer key sorts after the shared one, so a file that really has that name is still to come, and will
    find it taken.
    """
    for shared, group in groupby(candidates, lambda candidate: candidate[0].key):
        rivals = list(group)
        if len(rivals) == 1 and shared not in taken:
            yield rivals[0][0]
            continue
        for source, distinction in rivals:
            key = f"{shared}_{distinction}"
            while key in taken:
                key += "_"
            taken.add(key)
            yield source._replace(key=key)


def _stems_of_folders_named_as_images(folders: set[str]) -> set[str]:
    """Keys to avoid: the sample of a.jpg cannot be written as a.png where a folder has that name."""
    paths = (path for folder in folders for path in accumulate(folder.split("/"), "{}/{}".format))
    return {stem_of(path) for path in paths if extension_of(path) in EXTENSIONS}
