"""Recognises class folders: two or more folders of images at one depth, below any folders of splits."""

from collections import defaultdict

from cropctl.core.vocabulary import split_in
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.words import joined, parts_of
from cropctl.sources.split_folders import SplitFolders

_OWN_FOLDER = "([^/]+)/[^/]+$"  # the class of `datasets`, where folders lie in folders


def find_classes(download: Download) -> list[Reading]:
    config = download.config
    if any(step.tiling for step in config.steps):
        return []  # in such a job, folders are more often places or dates
    is_labelled = any(reading.labels_images for reading in download.accepted)
    given = (download.given(key) for key in ("masks", "pairs", "labels", "table", "captions"))
    if is_labelled or any(given) or config.box_source or len(download.image_folders) < 2:
        return []
    paths_by_split = _paths_without_splits(download)
    # A test set often lies in one folder, with no classes.
    with_classes = [paths for split, paths in paths_by_split.items() if not split or any(paths)]
    paths = [path for paths in with_classes for path in paths]
    if len(set(map(len, paths))) != 1:
        return []
    varying = [names for names in map(set, zip(*paths, strict=True)) if len(names) > 1]
    if not varying or "images" in varying[-1]:
        return []
    if len(varying) == 1:
        return [Reading("classes", "a class for each folder", {"classes": "folders"})]
    if len(with_classes) < len(paths_by_split):
        return []
    return [Reading("classes", "a class for each innermost folder", {"classes": {"pattern": _OWN_FOLDER}})]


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
    return parts[1:] if repeated and split.startswith(repeated[0]) and not is_class else parts
