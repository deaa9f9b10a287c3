"""The ways in which a dataset names its splits. A new way takes one function, and a place in `FINDERS`.

Every job asks the finders, so each must return at once if the input cannot have its clue. Those that need the
label readers import them only then.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from cropctl.core.caching import cached_attribute
from cropctl.core.table import Table
from cropctl.core.vocabulary import around_split_word, split_in, split_name
from cropctl.sources.name_patterns import LabelMatcher
from cropctl.sources.search import Search
from cropctl.sources.source import Source
from cropctl.storage.listing import Listing

if TYPE_CHECKING:
    from cropctl.labels.formats.label_set import LabelSet
    from cropctl.labels.formats.matching import Matches
    from cropctl.labels.formats.splits import ImageNames, Split

_MOST_OTHER_FOLDERS = 10  # that are remembered at each depth, which is enough to outnumber the splits

_SplitWord = tuple[str, str]  # the split in a folder's name, and what follows it there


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
    def folders(self) -> "SplitFolders":
        """The split folders in the sources' paths."""
        if self.are_loose_files and not _has_split_folder(self.search.inputs.images):
            return SplitFolders([])
        return SplitFolders(source.origin for source in self.sources.values())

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
    if table := clues.search.inputs.table:
        return Declaration(table.entry.name, split_of=attrgetter("row.split"))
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
]


# --- Folders that are named for a split ---


class SplitFolders:
    """The split folders among some paths, such as `Train`, `val2017` or `DET-test-dev`.

    They all lie at one depth: the one where most paths have one. So in `val/train/1.jpg`, train is a class.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        levels, path_count = _survey_levels(paths)
        depths = [depth for depth, level in levels.items() if level.path_count]
        self._depth = max(depths, key=lambda depth: (*levels[depth].strength(), -depth), default=0)
        level = levels[self._depth]
        folders = level.split_folders
        words = {word for word, _ in folders.values()}

        # `bullet_train` and `test_tube` beside `car` are classes; `seg_train` and `seg_test` are a series.
        self.are_several = len(words) > 1 and (not level.other_folders or _are_a_series(folders))
        hold_half_of_paths = level.path_count * 2 >= path_count
        outnumber_others = self.are_several and len(words) > len(level.other_folders)
        if not (hold_half_of_paths or outnumber_others):
            self.are_several = False
            folders = {}  # they are classes, such as `train` among other vehicles

        # What follows the word is kept only where it tells two splits apart: train and train_extra.
        endings_by_word = Counter(word for word, _ in set(folders.values()))
        self._splits = {}  # by folder
        for folder, (word, ending) in folders.items():
            self._splits[folder] = word + ending if endings_by_word[word] > 1 else word

    def split_of(self, path: str) -> str | None:
        """Returns the split that a file's folders name."""
        folders = path.split("/")[:-1]
        if self._depth >= len(folders):
            return None
        return self._splits.get(folders[self._depth])

    def around(self, path: str, split: str) -> tuple[list[str], list[str]]:
        """Returns the parts of a path above its split's folder, and below. Without one, all are below.

        An `images` next to that folder goes with it, since the output has its own.
        """
        parts = path.split("/")
        depth = self._depth_of(path, split)
        if depth is None:
            return [], parts
        above = parts[:depth]
        below = parts[depth + 1 :]
        if len(below) > 1 and below[0].lower() == "images":
            del below[0]
        elif above and above[-1].lower() == "images":
            del above[-1]
        return above, below

    def _depth_of(self, path: str, split: str) -> int | None:
        if self.split_of(path) == split:
            return self._depth
        for depth, folder in enumerate(path.split("/")[:-1]):
            if split_name(folder) == split:
                return depth
        return None


class _Level:
    """The folders at one depth of some paths."""

    def __init__(self) -> None:
        self.split_folders: dict[str, _SplitWord] = {}
        self.path_count = 0  # of the paths that go through those
        self.other_folders: set[str] = set()

    def strength(self) -> tuple[int, int]:
        """Returns how many paths have a split's folder here, and how many splits those are."""
        return self.path_count, len(set(self.split_folders.values()))


def _survey_levels(paths: Iterable[str]) -> tuple[defaultdict[int, _Level], int]:
    """Returns the folders at each depth, and the number of paths."""
    levels = defaultdict[int, _Level](_Level)
    path_count = 0
    for parent, run in groupby(path.rpartition("/")[0] for path in paths):
        run_length = sum(1 for _ in run)
        path_count += run_length
        for depth, folder in enumerate(parent.split("/")):
            level = levels[depth]
            if split := split_in(folder):
                level.split_folders[folder] = split
                level.path_count += run_length
            elif folder and len(level.other_folders) < _MOST_OTHER_FOLDERS:
                level.other_folders.add(folder)
    return levels, path_count


def _are_a_series(folders: Mapping[str, _SplitWord]) -> bool:
    """True if the folders of two splits are named alike, apart from the split's word."""
    words_by_form = defaultdict(set)
    for folder, (word, _) in folders.items():
        words_by_form[around_split_word(folder)].add(word)
    return any(len(words) > 1 for words in words_by_form.values())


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
