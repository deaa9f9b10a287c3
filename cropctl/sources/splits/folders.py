"""Recognises the folders that are named for a split, such as `Train`, `val2017` or `DET-test-dev`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

from cropctl.core.vocabulary import around_split_word, split_in, split_name
from cropctl.storage.listing import Listing

_MOST_OTHERS = 10  # folders that are remembered at each depth, which is enough to outnumber the splits


class SplitFolders:
    """The split folders among some paths.

    They all lie at one depth: the one where most paths have one. So in `val/train/1.jpg`, train is a class.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        covered = Counter[int]()  # how many paths have a split's folder at each depth
        named = defaultdict[int, dict[str, tuple[str, str]]](dict)
        others = defaultdict[int, set[str]](set)
        total = 0
        for path, run in groupby(path.rpartition("/")[0] for path in paths):
            size = sum(1 for _ in run)
            total += size
            for depth, folder in enumerate(path.split("/")):
                if split := split_in(folder):
                    covered[depth] += size
                    named[depth][folder] = split
                elif folder and len(others[depth]) < _MOST_OTHERS:
                    others[depth].add(folder)
        self._depth = max(covered, key=lambda d: (covered[d], len(set(named[d].values())), -d), default=0)
        folders, neighbours = named[self._depth], others[self._depth]
        words = {word for word, _ in folders.values()}
        # `bullet_train` and `test_tube` beside `car` are classes; `seg_train` and `seg_test` are a series.
        self.are_several = len(words) > 1 and (not neighbours or _are_a_series(folders))
        if covered[self._depth] * 2 < total and not (self.are_several and len(neighbours) < len(words)):
            self.are_several = False
            folders = {}  # they are classes, such as `train` among other vehicles
        # What follows the word is kept only where it tells two splits apart: train and train_extra.
        endings = Counter(word for word, _ in set(folders.values()))
        self._splits = {}
        for folder, (word, ending) in folders.items():
            self._splits[folder] = word + ending if endings[word] > 1 else word

    def split_of(self, path: str) -> str | None:
        folders = path.split("/")[:-1]
        return self._splits.get(folders[self._depth]) if self._depth < len(folders) else None

    def around(self, path: str, split: str) -> tuple[list[str], list[str]]:
        """The parts of a path above its split's folder, and below it. With no such folder, all are below.

        An `images` next to that folder goes with it, since the output has its own.
        """
        parts = path.split("/")
        named = (depth for depth, folder in enumerate(parts[:-1]) if split_name(folder) == split)
        depth = self._depth if self.split_of(path) == split else next(named, None)
        if depth is None:
            return [], parts
        above, below = parts[:depth], parts[depth + 1 :]
        if below[1:] and below[0].lower() == "images":
            return above, below[1:]
        return above[:-1] if above and above[-1].lower() == "images" else above, below


def _are_a_series(folders: Mapping[str, tuple[str, str]]) -> bool:
    """True if the folders of two splits are named alike, apart from the split's word."""
    words_by_form = defaultdict(set)
    for folder, (word, _) in folders.items():
        words_by_form[around_split_word(folder)].add(word)
    return any(len(words) > 1 for words in words_by_form.values())


def has_split_folder(listing: Listing) -> bool:
    """A quick test for sets of any size: True if a folder has a split's word in its name."""
    last_folder = ""
    for row in listing.rows():
        folder = row[0].rpartition("/")[0]
        if folder != last_folder:
            if any(map(split_in, folder.split("/"))):
                return True
            last_folder = folder
    return False


def split_of_own_folder(location: str) -> str | None:
    """The split that a whole input is named for, as `leftImg8bit/val` and `DET-val/images` are."""
    *_, parent, name = ["", *location.split("/")]
    word, ending = split_in(parent if name.lower() == "images" else name) or (None, "")
    return word if ending.isdecimal() or ending in ("", "-dev") else None  # `test_photos` is no split
