"""Recognises class folders: two or more folders of images at one depth, below any folders of splits."""

import re
from collections import defaultdict
from collections.abc import Collection
from posixpath import basename, dirname

from cropctl.core.names import stem_of
from cropctl.core.vocabulary import is_split_word, split_in
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.words import IMAGE_WORDS, is_held_out, joined, parts_of
from cropctl.sources.split_folders import SplitFolders

_OWN_FOLDER = "([^/]+)/[^/]+$"  # the class of `datasets`, where folders lie in folders
_NUMBER = r"[-_. ]\(?\d+\)?[._]"  # after the class in a file's name: `cat.1.jpg`, `benign (1).png`
_WORD_AND_NUMBER = re.compile(rf"([A-Za-z]+){_NUMBER}")
_MOST_CLASSES_IN_NAMES = 10


def find_classes(download: Download) -> list[Reading]:
    config = download.config
    if any(step.tiling for step in config.steps):
        return []  # in such a job, folders are more often places or dates
    labelling = {reading.kind for reading in download.accepted if reading.labels_images}
    given = (download.given(key) for key in ("masks", "pairs", "labels", "table", "captions"))
    if any(given) or config.box_source:
        return []
    if not labelling:
        readings = _class_folders(download)
        if not (readings or download.given("classes") or download.ignores("classes")):
            _mention_classes_in_names(download)
        return readings
    if labelling == {"masks"} and _are_named_for_their_folders(download):
        return _class_folders(download)
    return []


def _class_folders(download: Download) -> list[Reading]:
    if len(download.image_folders) < 2 or _are_cases(download):
        return []
    paths_by_split = _paths_without_splits(download)
    # A test set often lies in one folder, with no classes.
    with_classes = [paths for split, paths in paths_by_split.items() if not split or any(paths)]
    paths = [path for paths in with_classes for path in paths]
    if len(set(map(len, paths))) != 1:
        return []
    varying = [names for names in map(set, zip(*paths, strict=True)) if len(names) > 1]
    if not varying or "images" in varying[-1] or _are_sequences(download, varying[-1]):
        return []
    if len(varying) == 1:
        return [Reading("classes", "a class for each folder", {"classes": "folders"})]
    if len(with_classes) < len(paths_by_split):
        return []
    return [Reading("classes", "a class for each innermost folder", {"classes": {"pattern": _OWN_FOLDER}})]


def _are_cases(download: Download) -> bool:
    """True if each folder holds one image, which has the name of a folder above it: `ID/images/ID.png`."""
    groups = (download.pictures[folder] for folder in download.image_folders)
    return all(group.count == 1 and stem_of(group.names[0]) in parts_of(group.folder) for group in groups)


def _are_sequences(download: Download, names: Collection[str]) -> bool:
    """True if these folders are numbered, and hold further files in folders beside that of their images."""
    if not all(re.search(r"\d", name) for name in names):
        return False
    parents = {dirname(folder) for folder in download.image_folders}
    sequences = {parent for parent in parents if basename(parent) in names}
    beside_images = [group.folder for group in download.others if group.folder not in download.pictures]
    return any(dirname(folder) in sequences for folder in beside_images)


def _are_named_for_their_folders(download: Download) -> bool:
    """True for `COVID/images/COVID-1.png`. Other folders with masks are more often patients or places."""
    for folder in download.image_folders:
        name = download.pictures[folder].text.partition("\0")[0]
        words = [re.escape(part) for part in parts_of(folder) if not re.search(r"\d", part)]
        if not (words and re.match(rf"({'|'.join(words)}){_NUMBER}\D*\Z", name, re.IGNORECASE)):
            return False
    return True


def _mention_classes_in_names(download: Download) -> None:
    """Gives the flag for names such as `cat.1.jpg`. Their words may as well be cameras or occasions."""
    folders = [folder for folder in download.image_folders if not is_held_out(folder)]
    if len(folders) != 1:
        return
    words = _first_words(download.pictures[folders[0]])
    if len(words) > 1:
        download.findings.choose(
            f"no classes are read; if the names' first words are classes, add --classes "
            f"'pattern=({'|'.join(words)}){_NUMBER}'"
        )


def _first_words(group: FileGroup) -> list[str]:
    """Returns the few words with which all the names start, each before a number. Otherwise, none."""
    words: list[str] = []
    counted = 0
    position = 0
    while len(words) < _MOST_CLASSES_IN_NAMES and (start := _WORD_AND_NUMBER.match(group.text, position)):
        word = start[1]
        if word.isupper() or word.lower() in IMAGE_WORDS or is_split_word(word):  # as in IMG_1 and DSC_1
            break
        count = 1 + group.text.count(f"\0{group.text[position : start.end(1) + 1]}", position)
        if count < 2:
            break
        words.append(word)
        counted += count
        if counted == group.count:
            return sorted(words)
        other = re.compile(rf"\0(?!({'|'.join(words)})[-_. ])").search(group.text, position)
        position = other.end() if other else len(group.text)
    return []


def _paths_without_splits(download: Download) -> dict[str | None, list[list[str]]]:
    """Returns the parts of each folder's path that lie below its split's folder, by split."""
    folders = download.image_folders
    split_folders = SplitFolders((folder, download.pictures[folder].count) for folder in folders)
    paths = defaultdict(list)
    for folder in folders:
        parts = parts_of(folder)
        split = None
        if download.config.output.split == "folders":
            split = "/".join(parts[:1])
            parts = parts[1:]
        elif split_folders.are_several:
            split = split_folders.split_of(joined(folder, "image"))
            if not split:
                continue  # these images are in none of the dataset's splits
            _, below = split_folders.around(joined(folder, "image"), split)
            parts = _without_repeated_split(below[:-1], split)
        paths[split].append(parts)
    return paths


def _without_repeated_split(parts: list[str], split: str) -> list[str]:
    """An unpacked archive may repeat its name, as in `seg_train/seg_train/CLASS`."""
    repeated = split_in(parts[0]) if parts else None
    is_class = len(parts) == 1 and parts[0] == "train"
    if repeated and split.startswith(repeated[0]) and not is_class:
        return parts[1:]
    return parts
