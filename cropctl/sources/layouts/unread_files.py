"""Finds the files of a download that are no pictures, belong to its images, and are not read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename

from cropctl.core.names import COMPRESSED_EXTENSIONS, ending_of, extension_of, stem_of
from cropctl.errors import CropctlError
from cropctl.images.names import UNREAD_FORMATS
from cropctl.sources.coordinate_columns import TO_READ_COORDINATES, stale_coordinates
from cropctl.sources.layouts.captions import CAPTION_EXTENSIONS
from cropctl.sources.layouts.download import Download, Leftover
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.labels import VECTOR_EXTENSIONS, format_of, zips_of_labels
from cropctl.sources.layouts.table_survey import ROW_OF_NUMBERS
from cropctl.sources.layouts.tables import is_list, split_of, stale_columns, surveyed_tables, unread_format_of
from cropctl.sources.layouts.words import LABEL_WORDS, lies_in, words_in
from cropctl.sources.unopened_archives import UnopenedArchives, is_archive
from cropctl.storage.globs import escaped

# What programs leave beside an image: edits, the film of a live photo, checksums, overviews and georeferences
_HARMLESS_EXTENSIONS = re.compile(
    r"\.(xmp|aae|pp3|dop|thm|lrv|mov|mp4|m4v|avi|mkv|webm|wav|md5|sha\d*|bak|lock|tmp|log|cache|ovr|aux|rrd"
    r"|wld|\w\w\w?\w?w|prj|tab|rpb|imd|msk|dbf|shx|cpg|qix|qmd|sbn|sbx)"
)
_BINARY_TABLES = (".mat", ".xlsx", ".xls", ".ods", ".pkl", ".pickle")
_OUTLINE_WORDS = {"aoi", "index", "tileindex", "bounds", "boundary", "extent", "grid", "tiles", "footprint"}
_WORDS_OF_LABELS = LABEL_WORDS | {"box", "boxes", "bbox", "bboxes", "bbx", "gt", "truth", "groundtruth"}
_WORDS_OF_LABELS |= {"landmarks", "keypoints"}
_WORDS_OF_SPLITS = {"split", "splits", "partition"}
_WORDS_OF_LEGENDS = {"classes", "names", "colors", "colours", "labelmap", "map", "dict"}
_HEAD_BYTES = 16 << 10
_QUOTED_TEXT = re.compile(r'"([^"\n]+)"')
_FEWEST_IMAGES_NAMED = 3


def unread_files(download: Download, images_root: str) -> Iterator[Leftover]:
    """`images_root` is the folder that the job lists."""
    yield from _files_for_each_image(download)
    single_files = [*_tables(download), *_label_files(download)]
    yield from single_files
    yield from _files_named_as_data(download, {leftover.word for leftover in single_files})
    yield from _binary_tables(download)
    yield from _zips_of_labels(download)
    _note_names_of_mask_classes(download)
    yield from _archives(download, images_root)


def _files_for_each_image(download: Download) -> Iterator[Leftover]:
    groups_by_extension = defaultdict[str, list[FileGroup]](list)
    for group in download.files_for_each_image():
        extension = group.extension
        is_beside_images = group.folder in download.pictures
        name = group.sample[0]
        is_attached = name.lower().endswith((*CAPTION_EXTENSIONS, *download.attached_endings))
        is_judged_later = is_beside_images and (is_attached or is_archive(name))
        is_harmless = _HARMLESS_EXTENSIONS.fullmatch(extension) or ending_of(name) in UNREAD_FORMATS
        is_with_masks = is_beside_images and group.folder not in download.image_folders
        is_unwanted = words_in(group.folder) & LABEL_WORDS and not download.wants_labels
        if not (is_judged_later or is_harmless or is_with_masks or is_unwanted):
            groups_by_extension[extension].append(group)
    for extension, groups in groups_by_extension.items():
        first = groups[0]
        name = next((name for name in first.sample if download.has_image(stem_of(name))), first.sample[0])
        example = download.shown(first.path(name))
        data = download.head_of(first.path(name))
        error = unread_format_of(example, data)
        count = sum(group.count for group in groups)
        cause = f"files such as {example} are named for images, but are not read ({count:,} in all)"
        if extension != ".xml" and data.lstrip().startswith(b"<") and format_of(data, ".xml") == "voc":
            cause += ", as they are Pascal VOC's XML by another name (add .xml to each name to read them)"
        word = extension or f"{escaped(download.first_own_folder(first.folder))}/"
        yield Leftover(_with_remedy(error) or cause, word)


def _with_remedy(error: Exception | None) -> str | None:
    return f"{error.cause} ({error.remedy})" if isinstance(error, CropctlError) else None


def _label_files(download: Download) -> Iterator[Leftover]:
    """Vector files, and JSON files that name the images."""
    if not download.wants_labels:
        return
    for path in download.single_files(".json", *VECTOR_EXTENSIONS):
        shown = download.shown(path)
        word = f"/{escaped(path)}"
        words = _words_in_name(path)
        if extension_of(path) in VECTOR_EXTENSIONS:
            if not (words & _OUTLINE_WORDS or download.has_read("labels")):
                yield Leftover(f"{shown} may be the images' labels", word, {"labels.path": shown})
        elif not download.accepted or _is_named_as_data(download, path):
            data = download.head_of(path)
            error = unread_format_of(shown, data)
            named = set(filter(download.has_image, _QUOTED_TEXT.findall(data.decode(errors="replace"))))
            named = {name for name in named if not name.isdecimal() or _is_named_as_data(download, path)}
            if error and named:
                yield Leftover(_with_remedy(error) or "", word)
            elif len(named) >= max(_FEWEST_IMAGES_NAMED, min(download.image_count / 2, 100)):
                yield Leftover(f"{shown} names the images, but is not read (save it as JSON Lines)", word)


def _tables(download: Download) -> Iterator[Leftover]:
    """Tables of coordinates, and lists without a header that say something of many of the images."""
    if download.ignores("table") or download.given("table.path"):
        return
    for table in surveyed_tables(download):
        shown = download.shown(table.path)
        word = f"/{escaped(table.path)}"
        is_long = table.image_count >= max(_FEWEST_IMAGES_NAMED, download.image_count / 10)
        if stale := stale_columns(download, table):
            yield Leftover(f"in {shown}, {stale_coordinates(stale)} ({TO_READ_COORDINATES})", word)
        elif is_list(table) and split_of(table) and download.has_read("table"):
            yield Leftover(f"{shown} lists a split, but is not read (give the table a column `split`)", word)
        elif is_list(table) and is_long and len(table.columns) == 2:
            second_cell = str(table.rows[0].get("column 2"))
            keys = {"table.path": shown, "table.image": "column 1"}
            if len(re.findall(r"\d+", second_cell)) >= 4:  # a box, which would not follow the steps
                keys = {}
            elif len(second_cell.split()) > 2:
                keys["table.caption"] = "column 2"
            else:
                keys["table.class"] = "column 2"
            yield Leftover(f"{shown} lists the images, but has no header", word, keys)


# --- Files whose names say that they hold labels or splits ---


def _words_in_name(path: str) -> set[str]:
    return words_in(stem_of(basename(path)))


def _is_named_as_data(download: Download, path: str) -> bool:
    """True if a file's name says splits or labels, and the job neither ignores nor has those."""
    words = _words_in_name(path)
    if words & _WORDS_OF_SPLITS and download.config.keeps_declared_splits:
        return True
    return _lacks_labels(download) and bool(words & _WORDS_OF_LABELS) and not words & _WORDS_OF_LEGENDS


def _lacks_labels(download: Download) -> bool:
    return download.wants_labels and not download.has_read("labels")


def _files_named_as_data(download: Download, told_already: set[str]) -> Iterator[Leftover]:
    """Text files of labels or splits, in a form that nothing reads."""
    if download.ignores("table") or download.given("table.path"):
        return
    paths_by_ending = defaultdict(list)
    for path in download.single_files(".txt", ".csv", ".tsv"):
        if f"/{escaped(path)}" not in told_already and _holds_data(download, path):
            last_word = re.split("[-_ /]", path)[-1]
            paths_by_ending[last_word].append(path)
    paths = sorted(path for alike in paths_by_ending.values() for path in alike)
    if not paths:
        return
    cause = (
        f"{_first_of(download, paths)} may hold the images' labels or splits, in a form that is not read "
        "(save them as CSV, with a column `file_name`)"
    )
    for ending, alike in paths_by_ending.items():
        count = sum(
            group.text.count(f"{ending}\0") for group in download.others if ending.endswith(group.extension)
        )
        if len(alike) > 1 and count == len(alike):
            yield Leftover(cause, f"*{escaped(ending)}")
        else:
            yield from (Leftover(cause, f"/{escaped(path)}") for path in alike)


def _holds_data(download: Download, path: str) -> bool:
    """False for a note, and for a list of the classes."""
    is_named = _is_named_as_data(download, path)
    if not (is_named or _lacks_labels(download)):
        return False
    data = download.head_of(path, _HEAD_BYTES)
    lines = [line.strip() for line in data.replace(b"\0", b"").decode(errors="ignore").splitlines()]
    lines = [line for line in lines if line]
    if len(lines) < _FEWEST_IMAGES_NAMED:
        return False
    has_boxes = any(map(ROW_OF_NUMBERS.fullmatch, lines))
    if not is_named:
        return has_boxes and not lines[0].isdecimal() and download.has_image(lines[0])
    with_digits = [line for line in lines if re.search(r"\d", line)]
    line_count = len(lines) * download.size_of(path) / len(data)
    is_long = line_count > max(len(download.image_folders), download.image_count / 2)
    return has_boxes or (is_long and len(with_digits) > len(lines) / 2)


def _binary_tables(download: Download) -> Iterator[Leftover]:
    if not download.wants_labels:
        return
    for_each_image = download.files_for_each_image()
    paths_by_extension = defaultdict[str, list[str]](list)
    for group in download.others:
        if group.extension not in _BINARY_TABLES or group in for_each_image or download.is_claimed(group):
            continue
        for path in map(group.path, group.names):
            is_named = words_in(path) & (_WORDS_OF_LABELS | _WORDS_OF_SPLITS)
            if (is_named or re.search("label|anno|train", path.lower())) and not download.is_claimed(path):
                paths_by_extension[group.extension].append(path)
    for extension, paths in paths_by_extension.items():
        cause = (
            f"{_first_of(download, paths)} may label the images, in a form that is not read (save it as CSV)"
        )
        yield Leftover(cause, extension if len(paths) > 1 else f"/{escaped(paths[0])}")


def _zips_of_labels(download: Download) -> Iterator[Leftover]:
    """Once anything else labels the images, such a zip has most likely been unpacked."""
    if not download.wants_labels or download.has_read("labels", "masks", "pairs", "table"):
        return
    if download.ignores("masks") or download.ignores("table") or download.given("table.path"):
        return
    for path in zips_of_labels(download):
        cause = f"{download.shown(path)} may hold the images' labels, and is not opened (unpack it)"
        yield Leftover(cause, f"/{escaped(path)}")


def _first_of(download: Download, paths: Sequence[str]) -> str:
    first = download.shown(min(paths))
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1:,} more"


def _note_names_of_mask_classes(download: Download) -> None:
    if not download.has_read("masks") or download.given("masks.map"):
        return
    paths = [
        path for path in download.single_files(".csv", ".txt") if _words_in_name(path) & _WORDS_OF_LEGENDS
    ]
    if paths:
        download.findings.choose(f"not read: the classes in {min(paths)}, so the masks keep their values")


# --- Archives ---


def _archives(download: Download, images_root: str) -> Iterator[Leftover]:
    archives = UnopenedArchives(download.listing, [download.listing])
    for group in download.others:
        if lies_in(group.folder, images_root):
            continue
        if not (is_archive(f"_{group.extension}") or group.extension in COMPRESSED_EXTENSIONS):
            continue
        for name in sorted(filter(is_archive, group.names)):
            path = group.path(name)
            if not (download.is_claimed(path) or archives.has_nothing_new(path)):
                cause = f"{download.shown(path)} may hold further images, and is not opened"
                yield Leftover(cause, ending_of(name))
                break
