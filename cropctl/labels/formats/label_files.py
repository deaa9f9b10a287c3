"""Finds the files that may hold labels and class names. Of their content, it reads only a `data.yaml`."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from cropctl.core.names import stem_of
from cropctl.errors import InputError, PipelineError, unreadable
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.formats.class_files import (
    LIKELY_CLASS_LISTS,
    dataset_layout,
    is_likely_class_list,
    is_yaml,
)
from cropctl.labels.formats.label_set import DatasetLayout, LabelFile
from cropctl.labels.text import suffix_of
from cropctl.storage import archive_at, open_folder
from cropctl.storage.folder import AccessRefused, Entry, Folder
from cropctl.storage.globs import WILDCARD, glob_matcher, split_glob
from cropctl.storage.listing import visible_files
from cropctl.storage.locations import (
    absolute_path,
    is_url,
    path_within,
    relative_path,
    shared_folder,
    split_location,
)

AREA_FORMATS = "give the area as GeoJSON, a Shapefile, a GeoPackage or ASAP's XML"

_SUFFIXES = {name: format.suffixes for name, format in LABEL_FORMATS.items()}
_ALL_SUFFIXES = set[str]().union(*_SUFFIXES.values())
_LAST_RESORTS = {suffix for kind in LABEL_FORMATS.values() if kind.is_last_resort for suffix in kind.suffixes}
_SIDECARS = {format.suffix: format.sidecars for format in LABEL_FORMATS.values() if format.sidecars}
_YAML_FORMAT = next(name for name, format in LABEL_FORMATS.items() if format.has_data_yaml)
_CLASS_LISTS = ("classes.txt", "classes.names", "class_names.txt", "obj.names", "_darknet.labels")
_USUAL_CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", *_CLASS_LISTS)
_NOT_LABELS = re.compile(r"(^|/)(ImageSets/|(README[^/]*|LICENSE)\.txt$)")
_READING_THREADS = 8  # an object store answers slowly, but to many at once


class FoundLabels(NamedTuple):
    """The files at the labels' path."""

    folder: Folder  # which all these names are relative to
    name: str  # what the user named: a file, a folder or a pattern
    base: str  # the folder that `LabelFile.short` starts from
    labels: list[Entry]  # with their sidecars
    class_files: list[list[Entry]]  # by folder, the nearest first
    format: str | None  # where the user or the path tells

    @property
    def where(self) -> str:
        return self.folder.describe(self.name)

    def apart_from(self, other: "FoundLabels") -> "FoundLabels":
        """Returns these files without those that `other` has too."""
        taken = {other._path_of(entry) for entry in other.labels}
        return self._replace(labels=[entry for entry in self.labels if self._path_of(entry) not in taken])

    def _path_of(self, entry: Entry) -> str:
        return f"{self.folder.location.rstrip('/')}/{entry.name}"

    def short_name(self, name: str) -> str:
        """Returns a file's path from what the user named, which is the same from any working directory."""
        if not self.base or name.startswith(f"{self.base}/"):
            return name.removeprefix(f"{self.base}/")
        return posixpath.basename(name)

    def load(self, entries: Sequence[Entry], unread: Collection[str] = ()) -> list[LabelFile]:
        """Reads the files, several at a time. One that cannot be read gets a `fault`.

        Those with one of the suffixes `unread` are left empty.
        """

        def load_share(share: Sequence[Entry]) -> list[LabelFile]:
            return [self._load_file(entry.name, unread) for entry in share]

        shares = [entries[i::_READING_THREADS] for i in range(min(_READING_THREADS, len(entries)))]
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            return sorted(chain.from_iterable(pool.map(load_share, shares)))

    def load_class_files(self) -> list[list[LabelFile]]:
        return [self.load(level) for level in self.class_files]

    def _load_file(self, name: str, unread: Collection[str]) -> LabelFile:
        where = self.folder.describe(name)
        short = self.short_name(name)
        try:
            data = b"" if suffix_of(name) in unread else self.folder.read(name)
        except OSError as error:
            return LabelFile(name, where, b"", fault=str(unreadable(where, error)), short=short)
        return LabelFile(name, where, data, short=short)


def find_labels(
    location: str, format: str | None, images_in: str = "", output: str | None = None
) -> FoundLabels:
    """Lists the label files at `location`, which is a file, a folder, a pattern or a `data.yaml`.

    `images_in` is the images' folder, and `output` a folder to leave out.
    """
    top, pattern = split_glob(location)
    archive = archive_at(top)
    parts = [pattern]
    for _ in range(3):  # class names may lie up to two folders above the labels
        if archive and top == archive.top:
            break
        top, part = split_location(top)
        parts.insert(0, part)
    folder = open_folder(top, output)
    name = "/".join(part for part in parts if part)
    try:
        file = None
        if name:
            with suppress(AccessRefused):  # access to `labels/*` does not cover the key `labels`
                file = folder.stat(name)
        if not file:
            return _find_in_folder(folder, name, pattern, format)
        if is_yaml(name):
            return _find_for_yaml(folder, file, format, images_in, output)
        return _find_for_file(folder, name, file, format)
    except OSError as error:
        raise PipelineError.from_error(unreadable(folder.describe(name), error)) from None
    except InputError as error:
        raise PipelineError.from_error(error) from None


def find_area(location: str, output: str | None = None) -> FoundLabels:
    """Lists the vector files at the path of `input.area`."""
    try:
        found = find_labels(location, None, output=output)
    except PipelineError as error:
        raise PipelineError(error.cause, error.remedy.replace("labels'", "area's")) from None
    suffixes = set[str]()
    for format in LABEL_FORMATS.values():
        if format.is_vector:
            suffixes.update(format.suffixes, format.sidecars)
    files = [entry for entry in found.labels if suffix_of(entry.name) in suffixes]
    if not files:
        raise PipelineError(f"{found.where} holds no vector file that cropctl reads", AREA_FORMATS)
    return found._replace(labels=files, class_files=[])


def files_at(folder: Folder, places: Iterable[PurePosixPath], names: Sequence[str]) -> list[Entry]:
    """Looks for optional files near the labels, where the user may well have no access."""
    files = []
    for place in places:
        with suppress(PermissionError, AccessRefused):
            entries = [folder.stat(str(place / name)) for name in names]
            files += [entry for entry in entries if entry]
    return files


def _find_for_file(folder: Folder, name: str, file: Entry, format: str | None) -> FoundLabels:
    if format and suffix_of(name) in _ALL_SUFFIXES - _SUFFIXES[format]:
        raise PipelineError(
            f"{folder.describe(name)} is not a {LABEL_FORMATS[format].suffix} file, as {format} labels are",
            "the labels' `format` is the one to read, and `output.labels` (--labels-to) the one to write",
        )
    base = posixpath.dirname(name)
    class_files = []
    if suffix_of(file.name) == ".txt":
        class_files = _find_class_files(folder, base, listing=[])
    labels = [file, *_find_sidecars(folder, [file], listing=[])]
    return FoundLabels(folder, name, base, labels, class_files, format)


def _find_in_folder(folder: Folder, name: str, pattern: str, format: str | None) -> FoundLabels:
    start, listing = _list_matching(folder, name, pattern)
    if not listing:
        if name:
            folder.stat(name)  # if it is a file that was refused, this says so
        raise PipelineError(f"{folder.describe(name)} does not exist or is empty", "check the labels' path")
    labels = _labels_among(listing, format)
    class_files = []
    if any(suffix_of(entry.name) == ".txt" for entry in labels):
        class_files = _find_class_files(folder, start, listing)
    whole_listing = [] if WILDCARD.search(pattern) else listing
    labels += _find_sidecars(folder, labels, whole_listing)
    return FoundLabels(folder, name, posixpath.dirname(start), labels, class_files, format)


def _normal(name: str) -> str:
    name = posixpath.normpath(name)
    return "" if name == "." else name


def _list(folder: Folder, root: str) -> list[Entry]:
    """Lists the files under `root` that may be labels or name classes."""
    try:
        files = visible_files(folder, root)
        return [entry for entry in files if not _NOT_LABELS.search(entry.name[len(root) :])]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _list_matching(folder: Folder, name: str, pattern: str) -> tuple[str, list[Entry]]:
    """Returns the folder to search, and the files in it that `pattern`, the end of `name`, selects."""
    # In a bucket, only a listing can tell a pattern from a folder with brackets in its name
    listing = _list(folder, name)
    if listing or not WILDCARD.search(pattern):
        return name, listing
    above = name.removesuffix(pattern)
    matches = glob_matcher(pattern)
    start = _normal(above)
    return start, [entry for entry in _list(folder, start) if matches(entry.name.removeprefix(above))]


def _names_classes(entry: Entry) -> bool:
    return is_yaml(entry.name) or posixpath.basename(entry.name).lower() in _CLASS_LISTS


def _labels_among(listing: Iterable[Entry], format: str | None) -> list[Entry]:
    suffixes = _SUFFIXES[format] if format else _ALL_SUFFIXES
    labels = [entry for entry in listing if suffix_of(entry.name) in suffixes and not _names_classes(entry)]
    return [entry for entry in labels if suffix_of(entry.name) not in _LAST_RESORTS] or labels


def _find_sidecars(folder: Folder, labels: list[Entry], listing: list[Entry]) -> list[Entry]:
    """Finds the other files of each Shapefile and the like. `listing` is of their whole folder, or empty."""
    names = []
    for entry in labels:
        for suffix in _SIDECARS.get(suffix_of(entry.name), ()):
            stem = stem_of(entry.name)
            names += [stem + suffix, stem + suffix.upper()]
    if listing:
        wanted = set(names)
        return [entry for entry in listing if entry.name in wanted]
    sidecars = []
    for name in names:
        sidecars += files_at(folder, [PurePosixPath()], [name])
    return sidecars


def _find_for_yaml(
    folder: Folder, file: Entry, format: str | None, images_in: str, output: str | None
) -> FoundLabels:
    """Finds the labels of a `data.yaml`: where its paths lead if any are there, or else under its folder."""
    where = folder.describe(file.name)
    if format not in (None, _YAML_FORMAT):
        raise PipelineError(f"{where} describes a YOLO dataset, but the labels' `format` is {format}")
    layout = dataset_layout(LabelFile(file.name, where, folder.read(file.name)))
    beside = posixpath.dirname(file.name)
    root = _normal(posixpath.join(beside, layout.path))
    roots = [root, beside]

    is_on_disk = not (is_url(folder.location) or archive_at(folder.location))
    may_lead_out = not layout.path or root.startswith(("/", "..")) or os.path.isabs(layout.path)
    if is_on_disk and may_lead_out:
        home = absolute_path(beside, folder.location)
        stated = _stated_root(home, layout)
        top = shared_folder([folder.location, stated]) if stated else None
        if stated and top:  # start again from a folder that holds both the YAML and its dataset
            file = file._replace(name=relative_path(absolute_path(file.name, folder.location), top))
            folder = open_folder(top, output)
            roots = [_normal(relative_path(stated, top)), _normal(relative_path(home, top))]
            if path_within(stated, images_in) is None and path_within(home, images_in) is not None:
                roots.reverse()  # this is a copy of the set, and its YAML still names the original

    for root in dict.fromkeys(roots):
        if root.startswith(("/", "..")):
            continue
        labels = _labels_among(_list(folder, root), _YAML_FORMAT)
        if labels:
            return FoundLabels(folder, file.name, root, labels, [[file]], _YAML_FORMAT)
    raise PipelineError(
        f"{where} has no .txt label file beside or below it, or under its `path`",
        "correct `path`, or give the folder of the labels, with their names in `input.classes`",
    )


def _stated_root(home: str, layout: DatasetLayout) -> str | None:
    """Returns the folder on this disk that a `data.yaml` in `home` gives as its dataset, if that exists."""
    if layout.path:
        root = absolute_path(os.path.expanduser(layout.path), home)
        return root if os.path.isdir(root) else None
    places = [absolute_path(path, home) for path in chain.from_iterable(layout.splits.values())]
    # The labels lie in a folder beside `images`
    roots = [f"{place}/".rpartition("/images/")[0] for place in places if os.path.isdir(place)]
    if not roots or not all(roots):
        return None
    if any(path_within(home, place) is not None for place in places):
        return None
    return shared_folder(roots)


def _find_class_files(folder: Folder, start: str, listing: list[Entry]) -> list[list[Entry]]:
    """Finds the files that may name the classes, in and above `start`, nearest folder first."""
    by_depth: dict[int, list[Entry]] = {}
    for entry in listing:
        if _names_classes(entry):
            by_depth.setdefault(entry.name.count("/"), []).append(entry)
    levels = [by_depth[depth] for depth in sorted(by_depth)]

    path = PurePosixPath(start)
    places = list(path.parents)[:2]
    if not listing:
        places.insert(0, path)
    for place in places:
        levels.append(files_at(folder, [place], _USUAL_CLASS_FILES))
    if not any(levels):
        levels.append(_yaml_beside_labels(folder, path))

    likely_lists = [entry for entry in listing if is_likely_class_list(entry.name)]
    for entry in likely_lists + files_at(folder, places, LIKELY_CLASS_LISTS):
        levels.append([entry])
    return [level for level in levels if level]


def _yaml_beside_labels(folder: Folder, path: PurePosixPath) -> list[Entry]:
    """Finds a dataset's YAML of any name. That takes a listing, which is worth it only beside `labels/`."""
    if path.name != "labels":
        path = path.parent
    if path.name != "labels":
        return []
    root = _normal(str(path.parent))
    try:
        listing = _list(folder, root)
    except (PermissionError, AccessRefused):
        return []
    return [entry for entry in listing if posixpath.dirname(entry.name) == root and is_yaml(entry.name)]
