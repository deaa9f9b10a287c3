"""Image files, in a folder or named by a glob."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from operator import itemgetter

from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Sorter
from cropctl.images.names import EXTENSIONS, TWIN_EXTENSIONS
from cropctl.sources.file_index import TAR_ENDINGS
from cropctl.sources.providers.base import Provider
from cropctl.sources.source import Source, file_source
from cropctl.storage.folder import Entry, EntryRow

# The key that a source would have, what tells it from others of that key, and the source
Candidate = tuple[str, str, Source]

NOT_NAMED = "files that do not fit `input.name`"


class FolderProvider(Provider):
    """Each image file is a source, whose key is its relative path without the extension."""

    takes_name_pattern = True

    def claims(self) -> bool:
        return True

    def sources(self) -> Iterator[Source]:
        images = Sorter[tuple[str, EntryRow]]()  # each with its stem first
        dotted_folders = set()
        for row in self._image_files():
            name = row[0]
            stem = stem_of(name)
            images.add(f"{stem}\0{name[len(stem) + 1 :]}", (stem, row))
            if "." in stem:
                dotted_folders.add(name.rpartition("/")[0])
        return with_distinct_keys(self._candidates(images), _stems_of_folders_named_as_images(dotted_folders))

    def _image_files(self) -> Iterator[EntryRow]:
        pictures = self.search.files.pictures("images")
        companions = self.search.companions
        if companions.naming.pattern.is_bare and not companions.folders:
            return pictures
        return filter(self._is_image, pictures)

    def _is_image(self, picture: EntryRow) -> bool:
        companions = self.search.companions
        if companions.is_companion(picture[0]):
            return False
        if not companions.naming.pattern.fits(picture[0]):
            self.search.findings.ignore(NOT_NAMED)
            return False
        return True

    def _candidates(self, images: Sorter[tuple[str, EntryRow]]) -> Iterator[Candidate]:
        for stem, group in groupby(images.values(), itemgetter(0)):
            rivals = list(group)
            if len(rivals) > 1:
                self._check_twins([row[0] for _, row in rivals])
            for _, row in rivals:
                name = row[0]
                key = stem
                if not stem.strip("."):  # `..` names no file
                    key = extension_of(name)[1:] or "_"
                yield key, name[len(stem) + 1 :], file_source(key, row)

    def _check_twins(self, names: list[str]) -> None:
        """Stops for a.pgm beside a.jpg: either may be the sample, and the other its depth map or preview."""
        photos = [name for name in names if extension_of(name) not in TWIN_EXTENSIONS]
        if not photos:
            return
        for name in set(names).difference(photos):
            self.search.omissions.stop_for(
                extension_of(name),
                f"{self.root.show(name)} has the stem of {self.root.show(photos[0])}, so one may be the "
                "other's original, preview or depth map",
                f"read it with --ignore {extension_of(photos[0])}",
            )

    def tars(self) -> list[Entry]:
        return self.files_ending_in(TAR_ENDINGS)

    def files_ending_in(self, endings: tuple[str, ...]) -> list[Entry]:
        """Returns the listed files of a kind that is no picture, without those that are hidden or ignored."""
        files = iter(self.listing) if self.listing.is_one_file else self.search.files.listed_others("images")
        found = []
        for entry in files:
            if entry.name.lower().endswith(endings) and not self.listing.why_ignored(entry.name):
                found.append(entry)
        return found

    def has_image_files(self) -> bool:
        """True if the listing has a picture that is no mask and no pair. One file is asked by its ending."""
        if self.listing.is_one_file:
            return False
        is_companion = self.search.companions.is_companion
        return not all(is_companion(name) for name, _, _, _ in self.search.files.pictures("images"))


def with_distinct_keys(candidates: Iterable[Candidate], taken: set[str]) -> Iterator[Source]:
    """Lengthens the keys that several sources share, or that are `taken`: a.jpg and a.png give a_jpg, a_png.

    The candidates come sorted by key. A longer key sorts after the shared one, so a file that really has
    that name is still to come, and will find it taken.
    """
    for shared_key, group in groupby(candidates, itemgetter(0)):
        rivals = list(group)
        if len(rivals) == 1 and shared_key not in taken:
            yield rivals[0][2]
            continue
        for _, distinction, source in rivals:
            key = f"{shared_key}_{distinction}"
            while key in taken:
                key += "_"
            taken.add(key)
            yield source._replace(key=key)


def _stems_of_folders_named_as_images(folders: set[str]) -> set[str]:
    """Returns keys to avoid: the sample of a.jpg cannot be written as a.png where a folder has that name."""
    stems = set()
    for folder in folders:
        for path in accumulate(folder.split("/"), "{}/{}".format):
            if extension_of(path) in EXTENSIONS:
                stems.add(stem_of(path))
    return stems
