"""The ways in which a dataset names its splits. A new way takes one function, and a place in `FINDERS`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from cropctl.core.table import Table
from cropctl.errors import PipelineError, why_unreadable
from cropctl.labels import LabelSet, Matches
from cropctl.labels.reading import splits
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.reading.splits import ImageNames, Split
from cropctl.sources.label_names import LabelMatcher
from cropctl.sources.providers.base import Search
from cropctl.sources.source import Source
from cropctl.sources.splits.folders import SplitFolders, split_of_own_folder


class SplitClues(NamedTuple):
    """All that may tell the splits."""

    search: Search
    sources: Table[Source]
    labels: LabelSet | None
    folders: SplitFolders

    def image_names(self) -> ImageNames:
        names, folder = [s.name for s in self.sources.values()], self.search.inputs.images.folder.location

        def match(listed: Iterable[str]) -> Matches:
            return LabelMatcher(self.search.config)(listed, names, folder)

        return ImageNames(names, folder, match)


def _from_rows(clues: SplitClues) -> list[Split]:
    return _grouped(clues, lambda source: source.row.split)


def _from_provider(clues: SplitClues) -> list[Split]:
    """A provider may have set `Source.split`, as that of an earlier run's output does."""
    return _grouped(clues, lambda source: source.split)


def _from_data_yaml(clues: SplitClues) -> list[Split]:
    found, layout = clues.search.inputs.labels, clues.labels and clues.labels.layout
    return splits.splits_in_yaml(found, layout, clues.image_names()) if found and layout else []


def _from_subsets(clues: SplitClues) -> list[Split]:
    return splits.splits_in_subsets(clues.labels) if clues.labels else []


def _from_image_sets(clues: SplitClues) -> list[Split]:
    files = []
    for folder, entry in clues.search.inputs.split_lists.image_sets:
        where = folder.describe(entry.name)
        try:
            files.append(LabelFile(entry.name, where, folder.read(entry.name), short=entry.name))
        except OSError as error:
            raise PipelineError(why_unreadable(where, error)) from None
    return splits.splits_in_image_sets(files, clues.image_names()) if files else []


def _from_label_files(clues: SplitClues) -> list[Split]:
    return splits.splits_by_file_name(clues.labels) if clues.labels else []


def _from_folders(clues: SplitClues) -> list[Split]:
    return _grouped(clues, lambda source: clues.folders.split_of(source.origin))


def _from_own_folder(clues: SplitClues) -> list[Split]:
    split = split_of_own_folder(clues.search.inputs.images.folder.location)
    return _grouped(clues, lambda _: split)


def _grouped(clues: SplitClues, split_of: Callable[[Source], str | None]) -> list[Split]:
    groups = defaultdict(set)
    for source in clues.sources.values():
        if split := split_of(source):
            groups[split].add(source.name)
    where = clues.search.inputs.roots["images"].label
    return [Split(split, where, frozenset(names)) for split, names in groups.items()]


# The first that gives any image a split decides for them all.
FINDERS: list[Callable[[SplitClues], list[Split]]] = [
    _from_rows,
    _from_provider,
    _from_data_yaml,
    _from_subsets,
    _from_image_sets,
    _from_label_files,
    _from_folders,
    _from_own_folder,
]
