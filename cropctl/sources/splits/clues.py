"""The ways in which a dataset names its splits. A new way takes one function, and a place in `FINDERS`.

Every job asks the finders, so each must return at once if the input cannot have its clue. Those that need the
label readers import them only then.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.core.table import Table
from cropctl.core.vocabulary import split_in
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.split_folders import SplitFolders
from cropctl.storage.listing import Listing

if TYPE_CHECKING:
    from cropctl.labels.formats.label_set import LabelSet
    from cropctl.labels.formats.matching import Matches
    from cropctl.labels.formats.splits import ImageNames, Split


class Clues:
    """All that may tell a job's splits. `are_loose_files` is true if each image is a user's file."""

    def __init__(
        self, search: Search, sources: Table[Source], labels: "LabelSet | None", are_loose_files: bool
    ) -> None:
        self.search = search
        self.sources = sources
        self.labels = labels
        self.are_loose_files = are_loose_files
        # `split: given` takes even a single split, and stops if it finds none.
        self.are_required = search.config.output.split == "given"

    @cached_attribute
    def folders(self) -> SplitFolders:
        """The split folders in the sources' paths."""
        if self.are_loose_files and not _has_split_folder(self.search.inputs.images):
            return SplitFolders([])
        return SplitFolders.among(source.origin for source in self.sources.values())

    def image_names(self) -> "ImageNames":
        """Returns the images, for a reader of lists to look up."""
        from cropctl.labels.formats.splits import ImageNames

        names = [source.name for source in self.sources.values()]
        folder = self.search.inputs.images.folder.location

        def match(listed: Iterable[str]) -> "Matches":
            return LabelMatcher(self.search.config)(listed, names, folder)

        return ImageNames(names, folder, match)


class Declaration(NamedTuple):
    """The splits that one finder has found, spelled as the dataset has them.

    They are either `lists` of images, or are told by each source itself, which takes no memory.
    """

    where: str  # as messages name it
    lists: "Sequence[Split]" = ()
    split_of: Callable[[Source], str | None] | None = None


def _from_rows(clues: Clues) -> Declaration | None:
    if tables := clues.search.inputs.tables:
        where = tables[0].entry.name if len(tables) == 1 else "the tables"
        return Declaration(where, split_of=attrgetter("row.split"))
    if clues.are_loose_files:
        return None
    return Declaration("the Parquet files", split_of=attrgetter("row.split"))


def _from_provider(clues: Clues) -> Declaration | None:
    """Takes the `Source.split` that a provider has set, as that of an earlier run's output does."""
    if clues.are_loose_files:
        return None
    return Declaration("the earlier run", split_of=attrgetter("split"))


def _from_data_yaml(clues: Clues) -> Declaration | None:
    found = clues.search.inputs.labels
    if not (found and clues.labels and clues.labels.layout):
        return None
    from cropctl.labels.formats.splits import splits_in_yaml

    layout = clues.labels.layout
    lists = splits_in_yaml(found, layout, clues.image_names(), needs_lists=clues.are_required)
    return Declaration(found.short_name(layout.file), lists)


def _from_subsets(clues: Clues) -> Declaration | None:
    if not clues.labels:
        return None
    from cropctl.labels.formats.splits import splits_in_subsets

    return Declaration("the labels' subsets", splits_in_subsets(clues.labels))


def _from_image_sets(clues: Clues) -> Declaration | None:
    image_sets = clues.search.inputs.split_lists.image_sets
    if not image_sets:
        return None
    from cropctl.labels.formats.label_set import LabelFile
    from cropctl.labels.formats.splits import splits_in_image_sets

    files = []
    for file in image_sets:
        files.append(LabelFile(file.entry.name, file.where, file.read(), short=file.entry.name))
    return Declaration("ImageSets", splits_in_image_sets(files, clues.image_names()))


def _from_label_files(clues: Clues) -> Declaration | None:
    if not clues.labels:
        return None
    from cropctl.labels.formats.splits import splits_by_file_name

    return Declaration("the label files' names", splits_by_file_name(clues.labels))


def _from_folders(clues: Clues) -> Declaration | None:
    folders = clues.folders
    if not (clues.are_required or folders.are_several):
        return None
    return Declaration("the folders' names", split_of=lambda source: folders.split_of(source.origin))


def _from_tar_names(clues: Clues) -> Declaration | None:
    """Reads the names of shards in one folder, as `imagenet-train-0000.tar` and `imagenet-val-0000.tar`."""
    if clues.are_loose_files or clues.search.inputs.images.is_cropctl_output:
        return None
    return Declaration("the tars' names", split_of=_split_of_tar)


def _split_of_tar(source: Source) -> str | None:
    file = source.files["image"]
    if not file.slot:
        return None
    split = split_in(file.name.rpartition("/")[2])
    return split[0] if split else None


def _from_file_names(clues: Clues) -> Declaration | None:
    """Reads names such as `train_0.jpg` and `test_0.jpg`, as `datasets` does, if every image has one."""
    if not (clues.are_loose_files and all(map(_split_in_file_name, clues.sources.values()))):
        return None
    return Declaration("the images' names", split_of=_split_in_file_name)


def _split_in_file_name(source: Source) -> str | None:
    split = split_in(source.origin.rpartition("/")[2])
    return split[0] if split else None


def _from_own_folder(clues: Clues) -> Declaration | None:
    """Finds the one split that a whole input is named for, as `leftImg8bit/val` and `DET-val/images` are."""
    if not clues.are_required:
        return None
    parent, _, name = clues.search.inputs.images.folder.location.rpartition("/")
    if name.lower() == "images":
        name = parent.rpartition("/")[2]
    split = split_in(name)
    if not split:
        return None
    word, ending = split
    if not (ending.isdecimal() or ending in ("", "-dev")):  # `test_photos` is no split
        return None
    return Declaration("the folder's name", split_of=lambda _: word)


Finder = Callable[[Clues], Declaration | None]

# The run that made an output has already decided whether its images' folders and labels name splits.
FINDERS_FOR_OUTPUTS: list[Finder] = [_from_rows, _from_provider]

# cropctl looks for splits in this order, and uses the first that it finds.
FINDERS: list[Finder] = [
    *FINDERS_FOR_OUTPUTS,
    _from_data_yaml,
    _from_subsets,
    _from_image_sets,
    _from_label_files,
    _from_folders,
    _from_tar_names,
    _from_own_folder,
    _from_file_names,
]


def _has_split_folder(listing: Listing) -> bool:
    """True if a folder has a split's word in its name. This is far quicker than a pass over the sources."""
    last_folder = ""
    for row in listing.rows():
        folder = row[0].rpartition("/")[0]
        if folder != last_folder:
            if any(map(split_in, folder.split("/"))):
                return True
            last_folder = folder
    return False
