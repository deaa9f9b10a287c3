"""Recognises the labels of objects: files that each label one image, and files that label many."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from posixpath import basename, dirname

from cropctl.core.names import extension_of, plain_spelling, stem_of
from cropctl.errors import InputError, PipelineError
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.text import first_numeric_row, is_number
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.words import (
    LABEL_WORDS,
    common_folder,
    lies_in,
    parts_of,
    splits_in,
    without_splits,
    words_in,
)
from cropctl.storage.archives.folder import ArchiveFolder
from cropctl.storage.globs import glob_of

VECTOR_EXTENSIONS = (".geojson", ".shp", ".gpkg")

_EXTENSIONS = {suffix for format in LABEL_FORMATS.values() for suffix in format.suffixes}
_FILES_SNIFFED = 5
_COCO_HEAD_BYTES = 1 << 20  # its categories may come before its images
_COCO_FILE_NAME = re.compile(rb'"(?:file_name|coco_url)"\s*:\s*("[^"]+")')
_CLASSES_IN_YAML = re.compile(rb"(?m)^\W{0,3}(names|nc)\W{0,3}:")
_SHORTEST_YOLO_ROW = 5


def find_labels(download: Download) -> list[Reading]:
    for_each_image = _in_files_for_each_image(download)
    for_many = [*_in_coco_files(download), *_in_other_files(download), *_in_tables(download)]
    readings = [*for_each_image, *for_many] or _in_zips(download)
    # A data.yaml says what its dataset is for. Any other labels are those that it was converted from.
    return _with_data_yaml(download, for_each_image, readings) or readings


def format_of(data: bytes, extension: str) -> str | None:
    """Returns the format of a label file that starts with these bytes."""
    for name, format in reversed(LABEL_FORMATS.items()):
        if extension in format.suffixes and (format.is_binary or format.reader.recognises(data)):
            if name == "yolo" and not _is_yolo_row(data):
                return None
            return name
    return None


def _is_yolo_row(data: bytes) -> bool:
    """False for a caption that only starts with a number."""
    fields = first_numeric_row(data)
    return len(fields) >= _SHORTEST_YOLO_ROW and all(is_number(field.replace(",", ".")) for field in fields)


# --- A file for each image ---


def _in_files_for_each_image(download: Download) -> list[Reading]:
    """Returns a reading for each format, and for each kind of folder if two label the same images."""
    by_place = defaultdict(list)
    for group in download.files_for_each_image(*_EXTENSIONS):
        by_place[group.extension, without_splits(_label_folders_in(group.folder))].append(group)
    sets: list[tuple[str, list[FileGroup]]] = []
    for groups in by_place.values():
        format = _usual_format(download, groups)
        if not format:
            continue
        for other_format, other_groups in sets:
            if other_format == format and set(other_groups[0].sample).isdisjoint(groups[0].sample):
                other_groups += groups
                break
        else:
            sets.append((format, groups))
    readings = []
    for format, groups in sets:
        path = _path_of(groups)
        keys = {"labels.path": path, "labels.format": format}
        readings.append(Reading("labels", f"{format} labels in {path or 'the same folder'}", keys, groups))
    return readings


def _label_folders_in(folder: str) -> str:
    """Returns the parts of a path that say `labels` or the like."""
    return "/".join(part for part in parts_of(folder) if words_in(part) & LABEL_WORDS)


def _usual_format(download: Download, groups: Sequence[FileGroup]) -> str | None:
    """Returns the format of most of the first files that are not empty."""
    votes = Counter[str | None]()
    paths = [group.path(name) for group in groups[:_FILES_SNIFFED] for name in group.sample]
    for path in paths:
        if not download.has_image(stem_of(path)) and not _label_folders_in(dirname(path)):
            continue
        data = download.head_of(path)
        if _is_table_of_objects(download, path):
            votes["table"] += 1
        elif data.strip():
            votes[format_of(data, extension_of(path))] += 1
        if votes.total() == _FILES_SNIFFED:
            break
    if not votes:  # in YOLO an empty file is an image without objects
        are_texts_in_label_folder = groups[0].extension == ".txt" and _label_folders_in(groups[0].folder)
        return "yolo" if are_texts_in_label_folder else None
    format, _ = max(votes.items(), key=lambda vote: (vote[1], vote[0] or ""))
    return format


def _path_of(groups: Sequence[FileGroup]) -> str:
    roots = set()
    for group in groups:
        parts = parts_of(group.folder)
        while parts and not words_in(parts[-1]) & LABEL_WORDS:
            parts.pop()
        roots.add("/".join(parts))
    if "" in roots:
        return common_folder(group.folder for group in groups)
    return glob_of(roots)


def _with_data_yaml(
    download: Download, of_files: Sequence[Reading], others: Sequence[Reading]
) -> list[Reading]:
    folders = []
    for reading in of_files:
        if reading.keys["labels.format"] == "yolo":
            folders += reading.folders
    if not folders:
        return []
    paths = []
    for path in download.single_files(".yaml", ".yml"):
        holds_labels = lies_in(common_folder(folders), dirname(path))
        if holds_labels and _CLASSES_IN_YAML.search(download.head_of(path)):
            paths.append(path)
    usual = [path for path in paths if basename(stem_of(path)) in ("data", "dataset")]
    # The YAML file names the lists of its splits, if it has any.
    claims = [claim for reading in others for claim in reading.claims] + download.single_files(".txt")
    return [
        Reading("labels", f"yolo labels by {path}", {"labels.path": path}, claims) for path in usual or paths
    ]


def _in_zips(download: Download) -> list[Reading]:
    """Finds a zip that is named as labels, has not been unpacked, and holds a label file for each image."""
    readings = []
    for path in zips_of_labels(download):
        with suppress(OSError, InputError, PipelineError):  # it is then left over, and stops the run
            archive = ArchiveFolder(download.listing.folder, path, "")
            names = sorted(entry.name for entry in archive.walk() if download.has_image(stem_of(entry.name)))
            formats = [format_of(archive.read(name), extension_of(name)) for name in names[:_FILES_SNIFFED]]
            if format := next(filter(None, formats), None):
                readings.append(
                    Reading("labels", f"{format} labels in {path}", {"labels.path": path}, [path])
                )
    return readings


def zips_of_labels(download: Download) -> list[str]:
    return [path for path in download.single_files(".zip") if words_in(basename(path)) & LABEL_WORDS]


# --- One file for many images ---


def _in_coco_files(download: Download) -> list[Reading]:
    paths = download.single_files(".json")
    instances = [path for path in paths if basename(path).startswith("instances_")]
    folders = {part for folder in download.image_folders for part in parts_of(folder)}
    if downloaded := [path for path in instances if stem_of(path).rpartition("instances_")[2] in folders]:
        instances = downloaded
    images_by_file = {}
    for path in instances or paths:
        if images := _images_in_coco_file(download, path, is_of_objects=bool(instances)):
            images_by_file[path] = images
    if not images_by_file:
        return []
    # Beside the objects may lie captions, keypoints and panoptic segments.
    label_folders = {dirname(path) for path in images_by_file}
    claims = []
    for path in paths:
        if dirname(path) in label_folders and format_of(download.head_of(path), ".json") == "coco":
            claims.append(path)
    readings = _readings_of_files("coco", images_by_file)
    return [reading._replace(claims=[*reading.claims, *claims]) for reading in readings]


def _images_in_coco_file(download: Download, path: str, is_of_objects: bool) -> set[str]:
    """Returns some of the download's images that a COCO file of objects lists. For any other file, none."""
    data = download.head_of(path, _COCO_HEAD_BYTES)
    if format_of(data, ".json") != "coco":
        return set()
    if len(data) == _COCO_HEAD_BYTES and not (is_of_objects and _images_in(download, data)):
        data = download.head_of(path, download.size_of(path))
    if not is_of_objects and (b'"category_id"' not in data or b'"segments_info"' in data):
        has_no_annotations = re.search(rb'"annotations"\s*:\s*\[\s*\]', data)
        if not has_no_annotations:
            return set()
    return _images_in(download, data)


def _images_in(download: Download, coco: bytes) -> set[str]:
    images = set()
    for quoted in _COCO_FILE_NAME.findall(coco):
        with suppress(ValueError):
            name = json.loads(quoted)
            if download.has_image(name) or download.has_image(plain_spelling(name)):
                images.add(name)
    return images


def _in_other_files(download: Download) -> list[Reading]:
    """Finds CVAT's XML, and vector files that are named as labels."""
    files_by_format = defaultdict[str, dict[str, set[str]]](dict)
    for path in download.single_files(".xml", *VECTOR_EXTENSIONS):
        if extension_of(path) == ".xml" or words_in(path) & LABEL_WORDS:
            format = format_of(download.head_of(path), extension_of(path))
            if format and not LABEL_FORMATS[format].file_per_image:
                files_by_format[format][path] = set()
    readings = []
    for format, files in files_by_format.items():
        readings += _readings_of_files(format, files)
    return readings


def _in_tables(download: Download) -> list[Reading]:
    images_by_file = {}
    for path in download.single_files(*LABEL_FORMATS["table"].suffixes):
        table = download.table_at(path)
        if table and _is_table_of_objects(download, path) and "submission" not in words_in(path):
            images_by_file[path] = table.images_named
    readings = []
    for reading in _readings_of_files("table", images_by_file):
        table = download.table_at(next(iter(images_by_file)))
        if table and _has_run_lengths(table.columns) and not download.ignores("masks"):
            keys = {**reading.keys, "masks.paint": "classes"}
            what = f"masks as run lengths in {keys['labels.path']}"
            reading = reading._replace(keys=keys, what=what)
        readings.append(reading)
    return readings


def _is_table_of_objects(download: Download, path: str) -> bool:
    """True for a table with a row for each object. A column `objects` is read with its table."""
    if extension_of(path) not in LABEL_FORMATS["table"].suffixes:
        return False
    from cropctl.labels.formats.tables import OBJECTS, object_columns

    table = download.table_at(path)
    columns = object_columns(table.columns) if table else None
    return bool(columns and columns.kind != OBJECTS)


def _has_run_lengths(columns: Sequence[str]) -> bool:
    from cropctl.labels.formats.tables import RUN_LENGTHS, object_columns

    found = object_columns(columns)
    return bool(found and found.kind == RUN_LENGTHS)


def _readings_of_files(format: str, images_by_file: dict[str, set[str]]) -> list[Reading]:
    """Returns one reading of all the files, unless two in one folder and split label the same images."""
    seen = defaultdict[tuple[str, frozenset[str]], set[str]](set)
    overlap = False
    for path, images in images_by_file.items():
        seen_in_same_place = seen[dirname(path), frozenset(splits_in(path))]
        if not seen_in_same_place.isdisjoint(images):
            overlap = True
        seen_in_same_place.update(images)
    sets = defaultdict(list)
    for path in images_by_file:
        sets[without_splits(path) if overlap else ""].append(path)
    readings = []
    for paths in sets.values():
        glob = glob_of(paths)
        what = f"boxes in {glob}" if format == "table" else f"{format} labels in {glob}"
        readings.append(Reading("labels", what, {"labels.path": glob}, paths))
    return readings
