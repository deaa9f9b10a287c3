"""Finds the files of a download that are no pictures, belong to its images, and are not read."""

import re
from collections import defaultdict
from collections.abc import Iterator

from cropctl.core.names import COMPRESSED_EXTENSIONS, ending_of, extension_of, stem_of
from cropctl.errors import CropctlError
from cropctl.images.names import UNREAD_FORMATS
from cropctl.sources.layouts.captions import CAPTION_EXTENSIONS
from cropctl.sources.layouts.download import Download, FileGroup, Leftover
from cropctl.sources.layouts.labels import VECTOR_EXTENSIONS
from cropctl.sources.layouts.tables import is_list, surveyed_tables, unread_format_of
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
_QUOTED_TEXT = re.compile(r'"([^"\n]+)"')
_FEWEST_IMAGES_NAMED = 3


def unread_files(download: Download, images_root: str) -> Iterator[Leftover]:
    """`images_root` is the folder that the job lists."""
    yield from _files_for_each_image(download)
    yield from _single_files(download)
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
        error = unread_format_of(example, download.head_of(first.path(name)))
        count = sum(group.count for group in groups)
        cause = f"files such as {example} are named for images, but are not read ({count:,} in all)"
        word = extension or f"{escaped(download.first_own_folder(first.folder))}/"
        yield Leftover(_with_remedy(error) or cause, word)


def _with_remedy(error: Exception | None) -> str | None:
    return f"{error.cause} ({error.remedy})" if isinstance(error, CropctlError) else None


def _single_files(download: Download) -> Iterator[Leftover]:
    if not (download.ignores("table") or download.given("table.path")):
        yield from _lists(download)
    if not download.wants_labels:
        return
    for path in download.single_files(".json", *_BINARY_TABLES, *VECTOR_EXTENSIONS):
        shown = download.shown(path)
        word = f"/{escaped(path)}"
        words = words_in(stem_of(path.rpartition("/")[2]))
        extension = extension_of(path)
        if extension in VECTOR_EXTENSIONS and not words & _OUTLINE_WORDS and not download.has_read("labels"):
            yield Leftover(f"{shown} may be the images' labels", word, {"labels.path": shown})
        elif extension in _BINARY_TABLES and re.search("label|anno|train", path.lower()):
            yield Leftover(f"{shown} may label the images, but is not read (save it as CSV)", word)
        elif extension == ".json" and not download.accepted:
            data = download.head_of(path)
            error = unread_format_of(shown, data)
            named = set(filter(download.has_image, _QUOTED_TEXT.findall(data.decode(errors="replace"))))
            named = {name for name in named if not name.isdecimal()}
            if error and named:
                yield Leftover(_with_remedy(error) or "", word)
            elif len(named) >= max(_FEWEST_IMAGES_NAMED, min(download.image_count / 2, 100)):
                yield Leftover(f"{shown} names the images, but is not read (save it as JSON Lines)", word)


def _lists(download: Download) -> Iterator[Leftover]:
    """Lists without a header, which say something of most of the images."""
    for table in surveyed_tables(download):
        is_long = table.image_count >= max(_FEWEST_IMAGES_NAMED, download.image_count / 10)
        if not (is_list(table) and is_long and len(table.columns) == 2):
            continue
        shown = download.shown(table.path)
        second_cell = str(table.rows[0].get("column 2"))
        keys = {"table.path": shown, "table.image": "column 1"}
        if len(re.findall(r"\d+", second_cell)) >= 4:  # a box, which would not follow the steps
            keys = {}
        elif len(second_cell.split()) > 2:
            keys["table.caption"] = "column 2"
        else:
            keys["table.class"] = "column 2"
        yield Leftover(f"{shown} lists the images, but has no header", f"/{escaped(table.path)}", keys)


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
