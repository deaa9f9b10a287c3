"""Finds which folder of an image's path is its class, in layouts such as `pets/train/CLASS/1.jpg`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from cropctl.core.vocabulary import split_in
from cropctl.sources.splits.folders import SplitFolders

ImageFolder = tuple[str | None, str]  # the split that some images are declared in, and their folder


def class_folders(
    folders: Collection[ImageFolder],
    split_folders: SplitFolders | None,
    *,
    first_is_split: bool,
    ignores_splits: bool,
    listed: Collection[str],
) -> dict[ImageFolder, str]:
    """Returns the class of the images in each of the `folders` that has one."""
    if not split_folders:
        guessed = SplitFolders(f"{path}/" for _, path in folders)
        split_folders = guessed if guessed.are_several else None
    above: dict[ImageFolder, list[str]] = {}
    below: dict[ImageFolder, list[str]] = {}
    by_split = defaultdict(list)
    for folder in folders:
        split, path = folder
        parts = path.split("/") if path else []
        above[folder], below[folder] = [], parts
        if split_folders and not first_is_split:
            split = split_folders.split_of(f"{path}/") or split
            above[folder], rest = split_folders.around("/".join([*parts, ""]), split or "")
            below[folder] = rest[:-1]
        elif first_is_split or parts[:1] == [split]:
            below[folder] = parts[1:]
        by_split[split].append(below[folder])
    for split, paths in by_split.items():
        _drop_repeated_split(paths, split)
    _drop_shared_folders(list(below.values()), listed)
    if any(below.values()):
        return _first_of(below)
    if any(above.values()):
        return _first_of({folder: parts[-1:] for folder, parts in above.items()})
    if ignores_splits and not first_is_split:  # so folders such as `train` and `test_tube` are the classes
        return {folder: folder[1].rpartition("/")[2] for folder in folders if folder[1]}
    return {}


def _first_of(paths: Mapping[ImageFolder, Sequence[str]]) -> dict[ImageFolder, str]:
    return {folder: parts[0] for folder, parts in paths.items() if parts}


def _drop_repeated_split(paths: Sequence[list[str]], split: str | None) -> None:
    """An unpacked archive often repeats its name, as in `seg_train/seg_train/CLASS`."""
    firsts = {parts[0] for parts in paths if parts}
    if split and len(firsts) == 1:
        word, _ = split_in(firsts.pop()) or (None, "")
        if word and split.startswith(word):
            for parts in paths:
                del parts[:1]


def _drop_shared_folders(paths: Sequence[list[str]], listed: Collection[str]) -> None:
    """A folder that holds all the images, in further folders, tells no classes apart."""
    while True:
        paths = [parts for parts in paths if parts]
        firsts = {parts[0] for parts in paths}
        if len(firsts) != 1 or not firsts.isdisjoint(listed):
            return
        seconds = {parts[1] for parts in paths if len(parts) > 1}
        if len(seconds) < 2 and not all(len(parts) > 1 for parts in paths):
            return
        for parts in paths:
            del parts[0]
