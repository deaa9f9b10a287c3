"""Finds the files that may hold labels and class names. Of their content, it reads only a `data.yaml`."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.errors import InputError, PipelineError, unreadable
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.reading.class_files import (
    LIKELY_CLASS_LISTS,
    dataset_layout,
    is_likely_class_list,
    is_yaml,
)
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.text import suffix_of
from cropctl.storage import archive_at, open_folder
from cropctl.storage.folder import AccessRefused, Entry, Folder
from cropctl.storage.listing import WILDCARD, glob_matcher, split_glob, visible_files
from cropctl.storage.locations import (
    absolute_path,
    is_url,
    path_within,
    relative_path,
    shared_folder,
    split_location,
)

_SUFFIXES = {name: format.suffixes for name, format in LABEL_FORMATS.items()}
_ALL_SUFFIXES = set[str]().union(*_SUFFIXES.values())
_SIDECARS = {format.suffix: format.sidecars for format in LABEL_FORMATS.values() if format.sidecars}
_YAML_FORMAT = next(name for name, format in LABEL_FORMATS.items() if format.has_data_yaml)
_CLASS_LISTS = ("classes.txt", "classes.names", "class_names.txt", "obj.names", "_darknet.labels")
_USUAL_CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", *_CLASS_LISTS)
_NOT_LABELS = re.compile(r"(^|/)(ImageSets/|(README[^/]*|LICENSE)\.txt$)")
_READERS = 8  # an object store answers slowly, but to many at once


class Found(NamedTuple):
    """The files at the labels' path."""

    folder: Folder  # which all these names are relative to
    name: str  # what the user named: a file, a folder or a pattern
    base: str  # the folder that `LabelFile.short` starts from
    labels: list[Entry]  # with their sidecars
    class_files: list[list[Entry]]  # by folder, the nearest first
    format: str | None  # where the user or the path tells

    def short_name(self, name: str) -> str:
        """A file's path from what the user named, which is the same from any working directory."""
        inside = not self.base or name.startswith(f"{self.base}/")
        return name.removeprefix(f"{self.base}/") if inside else posixpath.basename(name)

    def load(self, entries: Sequence[Entry], unread: Collection[str] = ()) -> list[LabelFile]:
        """Reads the files, several at a time. One that cannot be read gets a `fault`.

        Those with one of the suffixes `unread` are left empty.
        """

        def read(entry: Entry) -> LabelFile:
            where, short = self.folder.describe(entry.name), self.short_name(entry.name)
            try:
                data = b"" if suffix_of(entry.name) in unread else self.folder.read(entry.name)
                return LabelFile(entry.name, where, data, short=short)
            except OSError as error:
                return LabelFile(entry.name, where, b"", str(unreadable(where, error)), short)

        with ThreadPoolExecutor(_READERS) as pool:
            shares = [entries[i::_READERS] for i in range(min(_READERS, len(entries)))]
            return sorted(file for share in pool.map(lambda s: list(map(read, s)), shares) for file in share)


def find_labels(location: str, format: str | None, images_in: str = "", output: str | None = None) -> Found:
    """Lists the label files at `location`, which is a file, a folder, a pattern or a `data.yaml`.

    `images_in` is the images' folder, and `output` a folder to leave out.
    """
    top, pattern = split_glob(location)
    parts, archive = [pattern], archive_at(top)
    for _ in range(3):  # class names may lie up to two folders above the labels
        if archive and top == archive.top:
            break
        top, part = split_location(top)
        parts.insert(0, part)
    folder, name = open_folder(top, output), "/".join(filter(None, parts))
    try:
        file = None
        with suppress(AccessRefused):  # access to `labels/*` does not cover the key `labels`
            file = folder.stat(name) if name else None
        if file and is_yaml(name):
            return _find_for_yaml(folder, file, format, images_in, output)
        if file and format and suffix_of(name) in _ALL_SUFFIXES - _SUFFIXES[format]:
            raise PipelineError(
                f"{folder.describe(name)} is not a {LABEL_FORMATS[format].suffix} file, as {format} labels "
                "are",
                "the labels' `format` is the one to read, and `output.labels` (--labels-to) the one to write",
            )
        start, listing = (name, [file]) if file else _list_matching(folder, name, pattern)
        if not listing:
            if name:
                folder.stat(name)  # if it is a file that was refused, this says so
            raise PipelineError(
                f"{folder.describe(name)} does not exist or is empty", "check the labels' path"
            )
        labels, class_files = listing if file else _labels_among(listing, format), []
        if any(suffix_of(entry.name) == ".txt" for entry in labels):
            beside = posixpath.dirname(name) if file else start
            class_files = _find_class_files(folder, beside, [] if file else listing)
        labels = labels + _sidecars(folder, labels, [] if file or WILDCARD.search(pattern) else listing)
        return Found(folder, name, posixpath.dirname(start), labels, class_files, format)
    except OSError as error:
        raise PipelineError.from_error(unreadable(folder.describe(name), error)) from None
    except InputError as error:
        raise PipelineError.from_error(error) from None


def files_at(folder: Folder, places: Iterable[PurePosixPath], names: Sequence[str]) -> list[Entry]:
    """Looks for optional files near the labels, where the user may well have no access."""
    found = []
    for place in places:
        with suppress(PermissionError, AccessRefused):
            found += [file for name in names if (file := folder.stat(str(place / name)))]
    return found


def _normal(name: str) -> str:
    name = posixpath.normpath(name)
    return "" if name == "." else name


def _list(folder: Folder, root: str) -> list[Entry]:
    """The files under `root` that may be labels or name classes."""
    try:
        return [e for e in visible_files(folder, root) if not _NOT_LABELS.search(e.name[len(root) :])]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _list_matching(folder: Folder, name: str, pattern: str) -> tuple[str, list[Entry]]:
    """Returns the folder to search, and the files in it that `pattern`, the end of `name`, selects."""
    # In a bucket, only a listing can tell a pattern from a folder with brackets in its name
    if (listing := _list(folder, name)) or not WILDCARD.search(pattern):
        return name, listing
    above, matches = name.removesuffix(pattern), glob_matcher(pattern)
    return _normal(above), [e for e in _list(folder, _normal(above)) if matches(e.name.removeprefix(above))]


def _names_classes(entry: Entry) -> bool:
    return is_yaml(entry.name) or posixpath.basename(entry.name).lower() in _CLASS_LISTS


def _labels_among(listing: Iterable[Entry], format: str | None) -> list[Entry]:
    suffixes = _SUFFIXES[format] if format else _ALL_SUFFIXES
    return [entry for entry in listing if suffix_of(entry.name) in suffixes and not _names_classes(entry)]


def _sidecars(folder: Folder, labels: list[Entry], listing: list[Entry]) -> list[Entry]:
    """Finds the other files of each Shapefile and the like. `listing` is of their whole folder, or empty."""
    names = [
        stem_of(entry.name) + spelling
        for entry in labels
        for suffix in _SIDECARS.get(suffix_of(entry.name), ())
        for spelling in (suffix, suffix.upper())
    ]
    if listing:
        wanted = set(names)
        return [entry for entry in listing if entry.name in wanted]
    return [entry for name in names for entry in files_at(folder, [PurePosixPath()], [name])]


def _find_for_yaml(
    folder: Folder, file: Entry, format: str | None, images_in: str, output: str | None
) -> Found:
    """Finds the labels of a `data.yaml`: where its paths lead if any are there, or else under its folder."""
    where, beside = folder.describe(file.name), posixpath.dirname(file.name)
    if format not in (None, _YAML_FORMAT):
        raise PipelineError(f"{where} describes a YOLO dataset, but the labels' `format` is {format}")
    layout = dataset_layout(LabelFile(file.name, where, folder.read(file.name)))
    roots = [_normal(posixpath.join(beside, layout.path)), beside]
    if not (is_url(folder.location) or archive_at(folder.location)):
        home = absolute_path(beside, folder.location)
        stated = _stated_root(home, layout.path, [path for paths in layout.splits.values() for path in paths])
        leads_out = not layout.path or roots[0].startswith(("/", "..")) or os.path.isabs(layout.path)
        if stated and leads_out and (top := shared_folder([folder.location, stated])):
            file = file._replace(name=relative_path(absolute_path(file.name, folder.location), top))
            folder, roots = (
                open_folder(top, output),
                [_normal(relative_path(p, top)) for p in (stated, home)],
            )
            if path_within(stated, images_in) is None and path_within(home, images_in) is not None:
                roots.reverse()  # this is a copy of the set, and its YAML still names the original
    for root in dict.fromkeys(roots):
        if not root.startswith(("/", "..")) and (labels := _labels_among(_list(folder, root), _YAML_FORMAT)):
            return Found(folder, file.name, root, labels, [[file]], _YAML_FORMAT)
    raise PipelineError(
        f"{where} has no .txt label file beside or below it, or under its `path`",
        "correct `path`, or give the folder of the labels, with their names in `input.classes`",
    )


def _stated_root(home: str, path: str, split_paths: list[str]) -> str | None:
    """The folder on this disk that a `data.yaml` in `home` gives as its dataset, if that exists."""
    if path:
        root = absolute_path(os.path.expanduser(path), home)
        return root if os.path.isdir(root) else None
    places = [absolute_path(split_path, home) for split_path in split_paths]
    # The labels lie in a folder beside `images`
    roots = [f"{place}/".rpartition("/images/")[0] for place in places if os.path.isdir(place)]
    if not (roots and all(roots)) or any(path_within(home, place) is not None for place in places):
        return None
    return shared_folder(roots)


def _find_class_files(folder: Folder, start: str, listing: list[Entry]) -> list[list[Entry]]:
    """Finds the files that may name the classes, in and above `start`, nearest folder first."""
    by_depth: dict[int, list[Entry]] = {}
    for entry in filter(_names_classes, listing):
        by_depth.setdefault(entry.name.count("/"), []).append(entry)
    levels = [by_depth[depth] for depth in sorted(by_depth)]

    path = PurePosixPath(start)
    places = ([] if listing else [path]) + list(path.parents)[:2]
    levels += (files_at(folder, [place], _USUAL_CLASS_FILES) for place in places)
    # A dataset's YAML can have any name, and only a listing finds it. That is worth it beside `labels/`.
    labels = next((place for place in (path, path.parent) if place.name == "labels"), None)
    if labels and not any(levels):
        root = _normal(str(labels.parent))
        with suppress(PermissionError, AccessRefused):
            beside = [e for e in _list(folder, root) if posixpath.dirname(e.name) == root]
            levels.append([entry for entry in beside if is_yaml(entry.name)])
    likely = [e for e in listing if is_likely_class_list(e.name)]
    levels += ([entry] for entry in likely + files_at(folder, places, LIKELY_CLASS_LISTS))
    return [level for level in levels if level]
