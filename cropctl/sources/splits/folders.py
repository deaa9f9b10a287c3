"""Recognises the folders that are named for a split, such as `Train`, `val2017` or `DET-test-dev`."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from cropctl.core.split_names import split_in, split_name


class SplitFolders:
    """The split folders among some paths.

    They all lie at one depth: the one where most paths have one. So in `val/train/1.jpg`, train is a class.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        sizes = Counter(path.rpartition("/")[0] for path in paths)
        covered, named = Counter[int](), defaultdict[int, dict[str, tuple[str, str]]](dict)
        for path, size in sizes.items():
            for depth, folder in enumerate(path.split("/")):
                if split := split_in(folder):
                    covered[depth] += size
                    named[depth][folder] = split
        self._depth = max(covered, key=lambda d: (covered[d], len(set(named[d].values())), -d), default=0)
        if covered[self._depth] * 2 < sizes.total():  # they are classes, such as `train` and `test_tube`
            named.clear()
        # What follows the word is kept only where it tells two splits apart: train and train_extra.
        endings = Counter(word for word, _ in set(named[self._depth].values()))
        self._splits = {
            folder: word + ending if endings[word] > 1 else word
            for folder, (word, ending) in named[self._depth].items()
        }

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


def split_of_own_folder(location: str) -> str | None:
    """The split that a whole input is named for, as `leftImg8bit/val` and `DET-val/images` are."""
    *_, parent, name = ["", *location.split("/")]
    word, ending = split_in(parent if name.lower() == "images" else name) or (None, "")
    return word if ending.isdecimal() or ending in ("", "-dev") else None  # `test_photos` is no split
