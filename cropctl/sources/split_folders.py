"""`SplitFolders`: which of the folders in some paths are named for splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Self

from cropctl.core.vocabulary import around_split_word, split_in, split_name

_MOST_OTHER_FOLDERS = 10  # that are remembered at each depth, which is enough to outnumber the splits

_SplitWord = tuple[str, str]  # the split in a folder's name, and what follows it there


class SplitFolders:
    """The split folders among some paths, such as `Train`, `val2017` or `DET-test-dev`.

    They all lie at one depth: the one where most paths have one. So in `val/train/1.jpg`, train is a class.
    """

    def __init__(self, counted_folders: Iterable[tuple[str, int]]) -> None:
        """Takes the paths' folders, each with how many of the paths lie in it."""
        levels, path_count = _survey_levels(counted_folders)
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

    @classmethod
    def among(cls, paths: Iterable[str]) -> Self:
        runs = groupby(path.rpartition("/")[0] for path in paths)
        return cls((folder, sum(1 for _ in run)) for folder, run in runs)

    def split_of(self, path: str) -> str | None:
        """Returns the split that a file's folders name."""
        folders = path.split("/")[:-1]
        if self._depth >= len(folders):
            return None
        return self._splits.get(folders[self._depth])

    def other_folder_of(self, folder: str) -> str | None:
        """Returns the start of a folder's path, if that lies beside the split folders and is none of them."""
        parts = folder.split("/")[: self._depth + 1]
        if not folder or len(parts) <= self._depth or parts[-1] in self._splits:
            return None
        return "/".join(parts)

    def lies_below_split(self, folder: str) -> bool:
        """True if a folder is inside a split folder, as a class's is."""
        return self.split_of(folder) is not None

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

    def without_split(self, path: str, split: str) -> str:
        """Returns the path without its split's folder: `train/cat/1` gives `cat/1`."""
        above, below = self.around(path, split)
        return "/".join(above + below)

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


def _survey_levels(counted_folders: Iterable[tuple[str, int]]) -> tuple[defaultdict[int, _Level], int]:
    """Returns the folders at each depth, and the number of paths."""
    levels = defaultdict[int, _Level](_Level)
    path_count = 0
    for parent, run_length in counted_folders:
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
