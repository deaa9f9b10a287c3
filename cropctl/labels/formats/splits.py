"""Reads the splits that a dataset's files name: a `data.yaml`, VOC's `ImageSets`, subsets or COCO's files."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.core.vocabulary import is_split_word, split_in
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats.class_files import dataset_layout, is_yaml
from cropctl.labels.formats.label_files import FoundLabels, files_at
from cropctl.labels.formats.label_set import DatasetLayout, LabelFile, LabelSet
from cropctl.labels.formats.matching import Matches
from cropctl.labels.text import numbered_lines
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
    match: Callable[[Iterable[str]], Matches]  # finds the images by the names in a list


def split_lists_near(found: FoundLabels) -> list[Entry]:
    """Returns the lists of images that go with the labels, for reruns to watch. They may lie elsewhere."""
    lists = _image_sets_near(found)
    yaml_entries = [entry for entry in chain.from_iterable(found.class_files) if is_yaml(entry.name)]
    for file in found.load(yaml_entries):
        try:
            layout = dataset_layout(file)
            for path in chain.from_iterable(layout.splits.values()):
                entry = _find_list(found, layout, path) if _is_list(path) else None
                if entry:
                    lists.append(entry)
        except InputError:
            continue  # whoever reads the classes reports it
    return lists


def splits_in_yaml(
    found: FoundLabels, layout: DatasetLayout | None, images: ImageNames, needs_lists: bool = True
) -> list[Split]:
    """Reads a `data.yaml`, which gives each split as folders, or as text files that list its images."""
    if not layout:
        return []
    folders = []
    lists = []
    for name, paths in layout.splits.items():
        for path in paths:
            if not _is_list(path):
                folders.append((name, path))
                continue
            entry = _find_list(found, layout, path)
            if entry:
                lists.append((name, found.load([entry])[0]))
            elif needs_lists:
                raise PipelineError(
                    f"{found.folder.describe(layout.file)} lists the images of `{name}` in {path}, which "
                    "does not exist",
                    "correct that path, or remove the line",
                )
    return _splits_in_folders(found, layout, folders, images) + _splits_in_lists(lists, images)


def splits_in_subsets(labels: LabelSet) -> list[Split]:
    """Reads the subset that CVAT gives each image with its labels."""
    groups = defaultdict(set)
    for image, subset in labels.subsets.items():
        entry = labels.entry(image)
        file = entry.file.short if entry else subset
        groups[subset, file].add(image)
    return [Split(subset, file, frozenset(images)) for (subset, file), images in groups.items()]


def image_sets_in(folder: Folder, root: str, tasks: Sequence[str] = VOC_TASKS) -> list[Entry]:
    """Returns the lists of splits under `root`/ImageSets, for the first of `tasks` that has any."""
    top = posixpath.join(root, "ImageSets")
    try:
        files = visible_files(folder, top)
    except (FileNotFoundError, PermissionError, AccessRefused):
        return []
    for task in tasks:
        by_name = {}
        for file in files:
            if posixpath.dirname(file.name) == f"{top}/{task}" and _is_list(file.name):
                by_name[_list_name(file.name).lower()] = file
        if "train" in by_name:
            by_name.pop("trainval", None)  # it repeats two others
        # Main also has a list for each class, such as cat_train.txt
        splits = [file for name, file in by_name.items() if is_split_word(name)]
        if splits:
            return splits
    return []


def splits_in_image_sets(files: Iterable[LabelFile], images: ImageNames) -> list[Split]:
    return _splits_in_lists([(_list_name(file.name), file) for file in files], images)


def splits_by_file_name(labels: LabelSet) -> list[Split]:
    """Reads the names of files that each label many images: `instances_val.json` or `val/labels.json`."""
    by_file = defaultdict(set)
    for image, entry in labels.entries.items():
        if entry.shares_file:
            by_file[entry.file.short].add(image)
    splits = []
    for file, images in by_file.items():
        for part in reversed(stem_of(file).split("/")):
            named = split_in(part)
            if named:
                splits.append(Split(named[0], file, frozenset(images)))
                break
    if len({split.name for split in splits}) < 2:
        return []
    return splits


def _image_sets_near(found: FoundLabels) -> list[Entry]:
    """Looks for ImageSets beside the folder of the label files."""
    for entry in found.labels:
        if not entry.name.endswith(".json"):
            parents = PurePosixPath(entry.name).parents
            if len(parents) < 2:
                return []
            return image_sets_in(found.folder, "/".join(parents[1].parts))
    return []


def _is_list(path: str) -> bool:
    return path.lower().endswith(".txt")


def _list_name(path: str) -> str:
    return stem_of(posixpath.basename(path))


def _roots(found: FoundLabels, layout: DatasetLayout) -> list[str]:
    """Returns the folders from which the paths in a `data.yaml` may start, the likeliest first."""
    home = posixpath.dirname(layout.file)
    stated = posixpath.normpath(posixpath.join(home, layout.path))
    return list(dict.fromkeys((stated, found.base, home)))


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..")]


def _find_list(found: FoundLabels, layout: DatasetLayout, path: str) -> Entry | None:
    """Finds a list by any tail of its path, whose start may be of another machine, or of Darknet's folder."""
    roots = map(PurePosixPath, _roots(found, layout))
    places = [root for root in roots if not root.is_absolute() and ".." not in root.parts]
    parts = _parts(path)
    tails = ["/".join(parts[i:]) for i in range(len(parts))]
    entries = files_at(found.folder, places, tails)
    return entries[0] if entries else None


def _splits_in_folders(
    found: FoundLabels, layout: DatasetLayout, folders: list[tuple[str, str]], images: ImageNames
) -> list[Split]:
    """Follows the paths as they are written or, if the set has been moved since, by their last two."""
    file = found.short_name(layout.file)
    for root in _roots(found, layout):
        splits = []
        for name, path in folders:
            splits.append(Split(name, file, _images_under(found.folder.location, root, path, images)))
        if any(split.images for split in splits):
            return splits
    return [Split(name, file, _images_in_similar_folder(path, images)) for name, path in folders]


def _images_under(top: str, root: str, path: str, images: ImageNames) -> frozenset[str]:
    as_written = _folder_key(top, root, path)
    without_dots = _folder_key(top, root, "/".join(_parts(path)))  # Roboflow's ../train/images is beside it
    home = _folder_key(images.folder)
    return frozenset(
        image for image in images.names if f"{home}{image.lower()}".startswith((as_written, without_dots))
    )


def _images_in_similar_folder(path: str, images: ImageNames) -> frozenset[str]:
    """Returns the images whose path has the last two folders of `path`."""
    ending = _folder_key("/", *_parts(path)[-2:])
    home_ending = _folder_key("/", *_parts(images.folder)[-2:])
    return frozenset(image for image in images.names if ending in f"{home_ending}{image.lower()}")


def _folder_key(*pieces: str) -> str:
    """Joins a folder's path for comparing. Case does not count, since a YAML may come from Windows."""
    return posixpath.normpath(posixpath.join(*pieces)).lower().rstrip("/") + "/"


def _splits_in_lists(lists: list[tuple[str, LabelFile]], images: ImageNames) -> list[Split]:
    """Matches all the lists at once, so that `train/7.jpg` is not taken for the `7.jpg` of `val`."""
    names_by_list = [_names_in(file) for _, file in lists]
    if not any(names_by_list):
        return []
    matches = images.match(chain.from_iterable(names_by_list))
    image_of = {name: image for image, name in matches.names.items()}
    splits = []
    for (split, file), names in zip(lists, names_by_list, strict=True):
        listed = frozenset(image_of[name] for name in names if name in image_of)
        missing = [name for name in names if name not in image_of]
        splits.append(Split(split, file.short, listed, missing))
    return splits


def _names_in(file: LabelFile) -> list[str]:
    file.check_was_read()
    names = []
    for _, line in numbered_lines(file.data, file.where):
        names.append(line.strip("\"'").replace("\\", "/").removeprefix("./"))
    return list(dict.fromkeys(names))
