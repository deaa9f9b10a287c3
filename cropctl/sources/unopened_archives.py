"""Archives and Parquet files that lie among the images, and may hold more of them."""

import shlex
from contextlib import suppress

from cropctl.core.caching import cached_attribute
from cropctl.core.names import COMPRESSED_EXTENSIONS, ending_of, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS, UNREAD_FORMATS
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.storage.archives import reader_of
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.folder import Entry

_ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", ".parquet", ".arrow", ".tfrecord", ".npz", ".h5", ".hdf5")
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".geojson", ".txt", ".xml", ".log")


def is_archive(name: str) -> bool:
    if extension_of(name) in COMPRESSED_EXTENSIONS:
        return extension_of(stem_of(name)) not in _TEXT
    return extension_of(name) in _ARCHIVES


class UnopenedArchives:
    """Stops the job for an archive, unless it has no image or was unpacked here, as after a download."""

    def __init__(self, search: Search, sources: Table[Source]) -> None:
        self._search, self._sources = search, sources
        self._folder = search.inputs.images.folder

    def judge(self, entry: Entry) -> None:
        if self._has_nothing_new(entry.name):
            self._search.findings.leave_out("archives that hold no further images")
            return
        ending, path = ending_of(entry.name), self._folder.describe(entry.name)
        way_out = "unpack it"
        if reader_of(entry.name) or ending == ".parquet":
            way_out = f"read it in a run of its own, with {shlex.quote(path)} as the images"
        self._search.omissions.stop_for(ending, f"{path} lies among the images, and is not opened; {way_out}")

    def _has_nothing_new(self, name: str) -> bool:
        ending = ending_of(name)
        with suppress(OSError, InputError, PipelineError):  # it is damaged, so nothing is known of it
            if ending in (".zip", ".tar"):
                return not any(map(self._is_new, ArchiveFolder(self._folder, name, "").walk()))
            if ending == ".parquet":
                return not self._has_column_of_files(name)
        # The others can only be listed by unpacking all of them.
        unpacked = f"{name[: -len(ending)]}/"
        return any(key.startswith(unpacked) for key in self._sources)

    def _is_new(self, member: Entry) -> bool:
        if self._search.inputs.images.why_ignored(member.name):
            return False
        ending = ending_of(member.name)
        may_be_image = ending in EXTENSIONS or ending in UNREAD_FORMATS or is_archive(member.name)
        return may_be_image and not self._listed_files.get(_name_and_size(member))

    @cached_attribute
    def _listed_files(self) -> Table[bool]:
        files = Table[bool]()
        for listing in self._search.inputs.listings.values():
            for entry in listing:
                files[_name_and_size(entry)] = True
        return files

    def _has_column_of_files(self, name: str) -> bool:
        from cropctl.dataset.formats.foreign_parquet import ForeignParquet

        with self._folder.open(name) as opened:
            file = ForeignParquet(opened, self._folder.describe(name))
        return bool(file.file_columns or file.unread_columns)


def _name_and_size(entry: Entry) -> str:
    """Without the folders, since an archive may be unpacked anywhere."""
    return f"{entry.name.rpartition('/')[2]}\0{entry.size}"
