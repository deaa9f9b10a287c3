"""Finds the files that may hold labels and class names, from their names alone."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.class_files import dataset_path, is_yaml
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.text import suffix_of
from cropctl.storage.folder import Entry, Folder
from cropctl.storage.listing import WILDCARD, glob_matcher, visible_files

_SUFFIXES = {name: format.suffix for name, format in LABEL_FORMATS.items()}
_YAML_FORMAT = next(name for name, format in LABEL_FORMATS.items() if format.has_data_yaml)
_CLASS_LISTS = ("classes.txt", "classes.names", "class_names.txt", "obj.names", "_darknet.labels")
_USUAL_CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", *_CLASS_LISTS)
_NOT_LABELS = re.compile(r"(^|/)(ImageSets/|(README[^/]*|LICENSE)\.txt$)")
_READERS = 8  # an object store answers slowly, but to many at once


class Found(NamedTuple):
    """The files at the labels' path."""

    labels: list[Entry]
    class_files: list[list[Entry]]  # by folder, the nearest first
    format: str | None = None  # where the path alone tells


def find_files(folder: Folder, name: str, format: str | None) -> Found:
    """Lists the label files at `name`, which is a file, a folder, a pattern or a `data.yaml`."""
    name = _normal(name)
    try:
        file = folder.stat(name) if name else None
        if file and is_yaml(name):
            return _find_for_yaml(folder, file, format)
        if file and format and suffix_of(file.name) in {*_SUFFIXES.values()} - {_SUFFIXES[format]}:
            raise PipelineError(
                f"{folder.describe(name)} is not a {_SUFFIXES[format]} file, as {format} labels are; "
                "the labels' `format` is the one to read, and `output.labels` (--labels-to) the one to write"
            )
        listing = [file] if file else _list(folder, name)
        if not listing and WILDCARD.search(name):
            name, listing = _list_matching(folder, name)
        if not listing:
            raise PipelineError(f"{folder.describe(name)} does not exist or is empty; check the labels' path")
        labels = listing if file else _labels_among(listing, format)
        if not any(suffix_of(entry.name) == ".txt" for entry in labels):
            return Found(labels, [])
        start = posixpath.dirname(name) if file else name
        return Found(labels, _find_class_files(folder, start, [] if file else listing))
    except OSError as error:
        raise PipelineError(_unreadable(folder.describe(name), error)) from None
    except InputError as error:
        raise PipelineError(str(error)) from None


def load(folder: Folder, entries: Sequence[Entry]) -> list[LabelFile]:
    """Reads the files, several at a time. One that cannot be read gets a `fault`, and raises nothing."""

    def read(entry: Entry) -> LabelFile:
        where = folder.describe(entry.name)
        try:
            return LabelFile(entry.name, where, folder.read(entry.name))
        except OSError as error:
            return LabelFile(entry.name, where, b"", _unreadable(where, error))

    with ThreadPoolExecutor(_READERS) as pool:
        shares = [entries[i::_READERS] for i in range(min(_READERS, len(entries)))]
        return sorted(file for share in pool.map(lambda s: list(map(read, s)), shares) for file in share)


def _unreadable(where: str, error: OSError) -> str:
    return f"{where} cannot be read: {error.strerror or error}"


def _normal(name: str) -> str:
    name = posixpath.normpath(name)
    return "" if name == "." else name


def _list(folder: Folder, root: str) -> list[Entry]:
    """The files under `root` that may be labels or name classes."""
    try:
        return [e for e in visible_files(folder, root) if not _NOT_LABELS.search(e.name[len(root) :])]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _list_matching(folder: Folder, pattern: str) -> tuple[str, list[Entry]]:
    """Returns the folder above the first wildcard, and the files that the pattern selects."""
    root = "/".join(takewhile(lambda part: not WILDCARD.search(part), pattern.split("/")))
    matches = glob_matcher(pattern)
    found = [entry for entry in _list(folder, root) if matches(entry.name)]
    return root if found else pattern, found


def _names_classes(entry: Entry) -> bool:
    return is_yaml(entry.name) or posixpath.basename(entry.name).lower() in _CLASS_LISTS


def _labels_among(listing: Iterable[Entry], format: str | None) -> list[Entry]:
    suffixes = [_SUFFIXES[format]] if format else _SUFFIXES.values()
    return [entry for entry in listing if suffix_of(entry.name) in suffixes and not _names_classes(entry)]


def _find_for_yaml(folder: Folder, file: Entry, format: str | None) -> Found:
    """Finds the labels of a `data.yaml`: under its `path` if any are there, or else under its folder."""
    where, beside = folder.describe(file.name), posixpath.dirname(file.name)
    if format not in (None, _YAML_FORMAT):
        raise PipelineError(f"{where} describes a YOLO dataset, but the labels' `format` is {format}")
    path = _normal(posixpath.join(beside, dataset_path(LabelFile(file.name, where, folder.read(file.name)))))
    for root in dict.fromkeys((path, beside)):
        if not root.startswith(("/", "..")) and (labels := _labels_among(_list(folder, root), _YAML_FORMAT)):
            return Found(labels, [[file]], _YAML_FORMAT)
    raise PipelineError(
        f"{where} has no .txt label file beside or below it; move it into the dataset, "
        "or give the folder of the labels, with their names in `input.classes`"
    )


def _find_class_files(folder: Folder, start: str, listing: list[Entry]) -> list[list[Entry]]:
    """Finds the files that may name the classes, in and above `start`, nearest folder first."""
    by_depth: dict[int, list[Entry]] = {}
    for entry in filter(_names_classes, listing):
        by_depth.setdefault(entry.name.count("/"), []).append(entry)
    levels = [by_depth[depth] for depth in sorted(by_depth)]

    path = PurePosixPath(start)
    for place in ([] if listing else [path]) + list(path.parents)[:2]:
        levels.append([file for name in _USUAL_CLASS_FILES if (file := folder.stat(str(place / name)))])
    # A dataset's YAML can have any name, and only a listing finds it. That is worth it beside `labels/`.
    labels = next((place for place in (path, path.parent) if place.name == "labels"), None)
    if labels and not any(levels):
        root = _normal(str(labels.parent))
        levels.append(
            [e for e in _list(folder, root) if is_yaml(e.name) and posixpath.dirname(e.name) == root]
        )
    return [level for level in levels if level]
