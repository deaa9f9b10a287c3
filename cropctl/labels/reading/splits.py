"""Reads the splits that a dataset's files name: a `data.yaml`, VOC's `ImageSets`, subsets or COCO's files."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.vocabulary import is_split_word, split_in
from cropctl.errors import InputError, PipelineError
from cropctl.labels.matching import Matches
from cropctl.labels.reading.class_files import dataset_layout, is_yaml
from cropctl.labels.reading.finding import Found, files_at
from cropctl.labels.reading.label_set import DatasetLayout, LabelFile, LabelSet
from cropctl.labels.text import lines
from cropctl.storage.folder import AccessRefused, Entry, Folder
from cropctl.storage.listing import visible_files

VOC_TASKS = ("Main", "Segmentation")  # the folders in ImageSets


class Split(NamedTuple):
    """Images that a dataset puts in a split."""

    name: str  # as the dataset spells it
    file: str  # that says so, as a message shows it
    images: frozenset[str]
    missing: Sequence[str] = ()  # the names that the file lists, and no image has


class ImageNames(NamedTuple):
    """The images whose splits are wanted."""

    names: Sequence[str]
    folder: str
    match: Callable[[Iterable[str]], Matches]  # finds them by the names in a list


def split_lists_near(found: Found) -> list[Entry]:
    """The lists of images that go with these labels, for reruns to watch. They may lie outside the path."""
    lists = _image_sets_near(found)
    for file in found.load([entry for level in found.class_files for entry in level if is_yaml(entry.name)]):
        with suppress(InputError):  # whoever reads the classes reports it
            layout = dataset_layout(file)
            paths = (path for paths in layout.splits.values() for path in paths if _is_list(path))
            lists += filter(None, (_find_list(found, layout, path) for path in paths))
    return lists


def splits_in_yaml(
    found: Found, layout: DatasetLayout | None, images: ImageNames, needs_lists: bool = True
) -> list[Split]:
    """A `data.yaml` gives each split as folders, or as text files that list its images."""
    if not layout:
        return []
    paths = [(name, path) for name, paths in layout.splits.items() for path in paths]
    lists: list[tuple[str, LabelFile]] = []
    for name, path in (pair for pair in paths if _is_list(pair[1])):
        if entry := _find_list(found, layout, path):
            lists.append((name, found.load([entry])[0]))
        elif needs_lists:
            raise PipelineError(
                f"{found.folder.describe(layout.file)} lists the images of `{name}` in {path}, which does "
                "not exist",
                "correct that path, or remove the line",
            )
    folders = [pair for pair in paths if not _is_list(pair[1])]
    return _in_folders(found, layout, folders, images) + _in_lists(lists, images)


def splits_in_subsets(labels: LabelSet) -> list[Split]:
    """CVAT gives each image's subset with its labels."""
    groups = defaultdict(set)
    for image, subset in labels.subsets.items():
        groups[subset, entry.file.short if (entry := labels.entry(image)) else subset].add(image)
    return [Split(subset, file, frozenset(images)) for (subset, file), images in groups.items()]


def image_sets_in(folder: Folder, root: str, tasks: Sequence[str] = VOC_TASKS) -> list[Entry]:
    """The lists of splits under `root`/ImageSets, for the first of `tasks` that has any."""
    top = posixpath.join(root, "ImageSets")
    try:
        files = visible_files(folder, top)
    except (FileNotFoundError, PermissionError, AccessRefused):
        return []
    for task in tasks:
        lists = (file for file in files if posixpath.dirname(file.name) == f"{top}/{task}")
        by_name = {_list_name(file.name).lower(): file for file in lists if _is_list(file.name)}
        if "train" in by_name:
            by_name.pop("trainval", None)  # it repeats two others
        # Main also has a list for each class, such as cat_train.txt
        if splits := [file for name, file in by_name.items() if is_split_word(name)]:
            return splits
    return []


def splits_in_image_sets(files: Iterable[LabelFile], images: ImageNames) -> list[Split]:
    return _in_lists([(_list_name(file.name), file) for file in files], images)


def splits_by_file_name(labels: LabelSet) -> list[Split]:
    """For files that each label many images, such as `instances_val.json` or `val/labels.json`."""
    by_file = defaultdict(set)
    for image, entry in labels.entries.items():
        if entry.shares_file:
            by_file[entry.file.short].add(image)
    splits = []
    for file, images in by_file.items():
        if named := next(filter(None, map(split_in, reversed(stem_of(file).split("/")))), None):
            splits.append(Split(named[0], file, frozenset(images)))
    return splits if len({split.name for split in splits}) > 1 else []


def _image_sets_near(found: Found) -> list[Entry]:
    """ImageSets lies beside the folder of the label files."""
    files = (PurePosixPath(entry.name) for entry in found.labels if not entry.name.endswith(".json"))
    roots = list(first.parents)[1:2] if (first := next(files, None)) else []
    return [file for root in roots for file in image_sets_in(found.folder, "/".join(root.parts))]


def _is_list(path: str) -> bool:
    return path.lower().endswith(".txt")


def _list_name(path: str) -> str:
    return stem_of(posixpath.basename(path))


def _roots(found: Found, layout: DatasetLayout) -> list[str]:
    """The folders from which the paths in a `data.yaml` may start, the likeliest first."""
    home = posixpath.dirname(layout.file)
    return list(dict.fromkeys((posixpath.normpath(posixpath.join(home, layout.path)), found.base, home)))


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..")]


def _find_list(found: Found, layout: DatasetLayout, path: str) -> Entry | None:
    """The start of the path may be of another machine, or of Darknet's own folder."""
    roots, parts = map(PurePosixPath, _roots(found, layout)), _parts(path)
    places = [root for root in roots if not root.is_absolute() and ".." not in root.parts]
    tails = ["/".join(parts[i:]) for i in range(len(parts))]
    return next(iter(files_at(found.folder, places, tails)), None)


def _in_folders(
    found: Found, layout: DatasetLayout, folders: list[tuple[str, str]], images: ImageNames
) -> list[Split]:
    """Follows the paths as they are written or, if the set has been moved since, by their last two folders.

    Letter case does not count, since the YAML may have been written on Windows.
    """

    def key(*pieces: str) -> str:
        return posixpath.normpath(posixpath.join(*pieces)).lower().rstrip("/") + "/"

    def under(path: str, root: str) -> frozenset[str]:
        # Roboflow writes ../train/images for a folder beside its YAML
        starts = tuple(key(found.folder.location, root, way) for way in (path, "/".join(_parts(path))))
        return frozenset(image for image in images.names if f"{home}{image.lower()}".startswith(starts))

    def ending_as(path: str) -> frozenset[str]:
        ending, near = key("/", *_parts(path)[-2:]), key("/", *_parts(images.folder)[-2:])
        return frozenset(image for image in images.names if ending in f"{near}{image.lower()}")

    home, file = key(images.folder), found.short_name(layout.file)
    for root in _roots(found, layout):
        splits = [Split(name, file, under(path, root)) for name, path in folders]
        if any(split.images for split in splits):
            return splits
    return [Split(name, file, ending_as(path)) for name, path in folders]


def _in_lists(lists: list[tuple[str, LabelFile]], images: ImageNames) -> list[Split]:
    """All the lists are matched at once, so that `train/7.jpg` is not taken for the `7.jpg` of `val`."""
    listed = [_names_in(file) for _, file in lists]
    if not any(listed):
        return []
    matches = images.match(name for names in listed for name in names)
    image_of = {name: image for image, name in matches.names.items()}
    return [
        Split(
            split,
            file.short,
            frozenset(image_of[name] for name in names if name in image_of),
            [name for name in names if name not in image_of],
        )
        for (split, file), names in zip(lists, listed, strict=True)
    ]


def _names_in(file: LabelFile) -> list[str]:
    if file.fault:
        raise InputError(file.fault)
    names = (line.strip("\"'").replace("\\", "/") for _, line in lines(file.data, file.where))
    return list(dict.fromkeys(name.removeprefix("./") for name in names))
