"""Tells whether an archive that lies among the images holds any that are not there already."""

from collections.abc import Iterable

from cropctl.core.caching import cached_attribute
from cropctl.core.names import COMPRESSED_EXTENSIONS, ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS, UNREAD_FORMATS
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.folder import Entry
from cropctl.storage.listing import Listing

_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".parquet", ".arrow", ".tfrecord", ".npz", ".h5", ".hdf5")
_TEXT_FILES = (".csv", ".tsv", ".json", ".jsonl", ".geojson", ".txt", ".xml", ".log")


def is_archive(name: str) -> bool:
    if extension_of(name) in COMPRESSED_EXTENSIONS:
        return extension_of(stem_of(name)) not in _TEXT_FILES
    return extension_of(name) in _ARCHIVES


class UnopenedArchives:
    """Archives and Parquet files that lie among the images, and may hold more of them."""

    def __init__(self, listing: Listing, all_listings: Iterable[Listing]) -> None:
        """The archives lie in `listing`. The others are those of the job's masks and pairs."""
        self._listing = listing
        self._all_listings = all_listings
        self._folder = listing.folder

    def has_nothing_new(self, name: str) -> bool:
        """True if the archive has no image, or has been unpacked here."""
        ending = ending_of(name)
        try:
            if ending in (".zip", ".tar"):
                members = ArchiveFolder(self._folder, name, "").walk()
                return not any(map(self._is_new, members))
            if ending == ".parquet":
                return not self._has_column_of_files(name)
        except (OSError, InputError, PipelineError):
            pass  # it is damaged, so nothing is known of its content
        # Other kinds can only be listed by unpacking all of them. A folder of the same name must do.
        unpacked = f"{name[: -len(ending)]}/"
        return any(entry.name.startswith(unpacked) for entry in self._listing)

    def _is_new(self, member: Entry) -> bool:
        if self._listing.why_ignored(member.name):
            return False
        ending = ending_of(member.name)
        may_be_image = ending in EXTENSIONS or ending in UNREAD_FORMATS or is_archive(member.name)
        return may_be_image and not self._listed_files.get(_name_and_size(member))

    @cached_attribute
    def _listed_files(self) -> Table[bool]:
        files = Table[bool]()
        for listing in self._all_listings:
            for entry in listing:
                files[_name_and_size(entry)] = True
        return files

    def _has_column_of_files(self, name: str) -> bool:
        from cropctl.storage.parquet import ForeignParquet

        with self._folder.open(name) as opened:
            file = ForeignParquet(opened, self._folder.describe(name))
        return bool(file.file_columns or file.unread_columns)


def _name_and_size(entry: Entry) -> str:
    """Identifies a file without its folders, since an archive may be unpacked anywhere."""
    base = entry.name.rpartition("/")[2]
    return f"{base}\0{entry.size}"
