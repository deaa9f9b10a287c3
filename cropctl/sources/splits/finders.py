"""The ways in which a dataset names its splits. A new way takes one function, and a place in `FINDERS`."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from cropctl.core.table import Table
from cropctl.core.vocabulary import split_in
from cropctl.errors import PipelineError, unreadable
from cropctl.labels import LabelSet, Matches
from cropctl.labels.formats import splits
from cropctl.labels.formats.label_set import LabelFile
from cropctl.labels.formats.splits import ImageNames, Split
from cropctl.sources.label_names import LabelMatcher
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.folders import SplitFolders, split_of_own_folder


class SplitClues(NamedTuple):
    """All that may tell the splits."""

    search: Search
    sources: Table[Source]
    labels: LabelSet | None
    folders: SplitFolders

    @property
    def are_required(self) -> bool:
        """True under `split: given`, which takes even a single split, and stops if it finds none."""
        return self.search.config.output.split == "given"

    def image_names(self) -> ImageNames:
        names, folder = [s.name for s in self.sources.values()], self.search.inputs.images.folder.location

        def match(listed: Iterable[str]) -> Matches:
            return LabelMatcher(self.search.config)(listed, names, folder)

        return ImageNames(names, folder, match)


class Declaration(NamedTuple):
    """The splits that one finder has found, spelled as the dataset has them.

    They are either `lists` of images, or are told by each source itself, which takes no memory.
    """

    where: str  # as messages name it
    lists: Sequence[Split] = ()
    split_of: Callable[[Source], str | None] | None = None


def _from_rows(clues: SplitClues) -> Declaration:
    table = clues.search.inputs.table
    return Declaration(table[1].name if table else "the Parquet files", split_of=attrgetter("row.split"))


def _from_provider(clues: SplitClues) -> Declaration:
    """A provider may have set `Source.split`, as that of an earlier run's output does."""
    return Declaration("the earlier run", split_of=attrgetter("split"))


def _from_data_yaml(clues: SplitClues) -> Declaration | None:
    found, layout = clues.search.inputs.labels, clues.labels and clues.labels.layout
    if not (found and layout):
        return None
    lists = splits.splits_in_yaml(found, layout, clues.image_names(), needs_lists=clues.are_required)
    return Declaration(found.short_name(layout.file), lists)


def _from_subsets(clues: SplitClues) -> Declaration | None:
    if not clues.labels:
        return None
    return Declaration("the labels' subsets", splits.splits_in_subsets(clues.labels))


def _from_image_sets(clues: SplitClues) -> Declaration | None:
    files = []
    for folder, entry in clues.search.inputs.split_lists.image_sets:
        where = folder.describe(entry.name)
        try:
            files.append(LabelFile(entry.name, where, folder.read(entry.name), short=entry.name))
        except OSError as error:
            raise PipelineError.from_error(unreadable(where, error)) from None
    if not files:
        return None
    return Declaration("ImageSets", splits.splits_in_image_sets(files, clues.image_names()))


def _from_label_files(clues: SplitClues) -> Declaration | None:
    if not clues.labels:
        return None
    return Declaration("the label files' names", splits.splits_by_file_name(clues.labels))


def _from_folders(clues: SplitClues) -> Declaration | None:
    if not (clues.are_required or clues.folders.are_several):
        return None
    return Declaration("the folders' names", split_of=lambda source: clues.folders.split_of(source.origin))


def _from_tar_names(clues: SplitClues) -> Declaration | None:
    """WebDataset shards often share one folder, as `imagenet-train-0000.tar` and `imagenet-val-0000.tar`."""
    if clues.search.inputs.images.is_cropctl_output:
        return None
    return Declaration("the tars' names", split_of=_split_of_tar)


def _split_of_tar(source: Source) -> str | None:
    file = source.files["image"]
    split = split_in(file.name.rpartition("/")[2]) if file.slot else None
    return split[0] if split else None


def _from_own_folder(clues: SplitClues) -> Declaration | None:
    split = split_of_own_folder(clues.search.inputs.images.folder.location)
    if not (clues.are_required and split):
        return None
    return Declaration("the folder's name", split_of=lambda _: split)


Finder = Callable[[SplitClues], Declaration | None]

# cropctl looks for splits in this order, and uses the first that it finds.
FINDERS: list[Finder] = [
    _from_rows,
    _from_provider,
    _from_data_yaml,
    _from_subsets,
    _from_image_sets,
    _from_label_files,
    _from_folders,
    _from_tar_names,
    _from_own_folder,
]
# The run that made an output has already decided whether its images' folders and labels name splits.
FINDERS_FOR_OUTPUTS: list[Finder] = [_from_rows, _from_provider]
