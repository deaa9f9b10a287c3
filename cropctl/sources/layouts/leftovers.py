"""Stops for the files of a download that belong to its images, and that no reading has claimed.

It judges what `sources/leftovers.py` cannot: files outside the folder that the job reads, and files that only
a recogniser would have read.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cropctl.core.names import COMPRESSED_EXTENSIONS, ending_of, extension_of, shared_start, stem_of
from cropctl.errors import Choice, CropctlError, NeedsChoice
from cropctl.images.names import UNREAD_FORMATS
from cropctl.sources.layouts.captions import CAPTION_EXTENSIONS
from cropctl.sources.layouts.download import STRAY_SHARE, Download, FileGroup
from cropctl.sources.layouts.labels import VECTOR_EXTENSIONS
from cropctl.sources.layouts.tables import is_list, surveyed_tables, unread_format_of
from cropctl.sources.layouts.words import LABEL_WORDS, MASK_WORDS, joined, lies_in, splits_in, words_in
from cropctl.sources.name_patterns import STEM, NamePattern
from cropctl.sources.unopened_archives import UnopenedArchives, is_archive
from cropctl.storage.globs import ANY_DEPTH, escaped, glob_of
from cropctl.storage.listing import IgnoredFiles

# What programs leave beside an image: edits, the film of a live photo, checksums, overviews and georeferences
_HARMLESS_EXTENSIONS = re.compile(
    r"\.(xmp|aae|pp3|dop|thm|lrv|mov|mp4|m4v|avi|mkv|webm|wav|md5|sha\d*|bak|lock|tmp|log|cache|ovr|aux|rrd"
    r"|wld|\w\w\w?\w?w|prj|tab|rpb|imd|msk|dbf|shx|cpg|qix|qmd|sbn|sbx)"
)
_BINARY_TABLES = (".mat", ".xlsx", ".xls", ".ods", ".pkl", ".pickle")
_OUTLINE_WORDS = {"aoi", "index", "tileindex", "bounds", "boundary", "extent", "grid", "tiles", "footprint"}
_QUOTED_TEXT = re.compile(r'"([^"\n]+)"')
_FEWEST_IMAGES_NAMED = 3
_MOST_ILLUSTRATIONS = 2  # such as the pictures of a README, beside the folders of a small set


class _Leftover(NamedTuple):
    cause: str
    word: str  # that `--ignore` takes
    keys: Mapping[str, Any] = {}  # that would read it, if any would
    purpose: str = ""  # of those keys, unless it is just to read it


def check_leftovers(download: Download, images_root: str, may_stop: bool) -> None:
    """Raises one error for all that is left over. `images_root` is the folder that the job lists."""
    leftovers = [
        *_other_pictures(download),
        *_pictures_of_other_names(download),
        *_files_for_each_image(download),
        *_single_files(download),
        *_archives(download, images_root),
    ]
    words = sorted({leftover.word for leftover in leftovers})
    if not may_stop:
        for word in words:
            download.findings.choose(f"a run would stop without --ignore {word}")
    elif leftovers:
        choices: list[Choice] = []
        for leftover in leftovers:
            if leftover.keys and len(choices) < 3 and all(leftover.purpose != c.purpose for c in choices):
                others = [word for word in words if word != leftover.word]
                purpose = leftover.purpose or f"to read {leftover.word.strip('/')}"
                choices.append(Choice(purpose, {"ignore": others, **leftover.keys}))
        choices.append(Choice("to go on without", {"ignore": words}))
        causes = list(dict.fromkeys(leftover.cause for leftover in leftovers))
        raise NeedsChoice("; ".join(causes[:3]), choices)


def _other_pictures(download: Download) -> Iterator[_Leftover]:
    """Pictures that are neither images nor their masks, if the download has both of those."""
    images = set(download.image_folders)
    folders_by_name = defaultdict(list)
    for folder, group in download.pictures.items():
        if folder in images or download.is_claimed(group):
            continue
        is_above_images = folder in download.folders_above_images
        has_chosen = any(download.given(f"{kind}.path") for kind in ("masks", "pairs", "labels"))
        are_few = group.count <= max(_MOST_ILLUSTRATIONS, STRAY_SHARE * download.image_count)
        if has_chosen or (is_above_images and are_few):
            download.findings.leave_out("pictures outside the images' folders", group.count)
        elif is_above_images:
            yield from _pictures_above_images(download, group)
        else:
            folders_by_name[_first_own_folder(download, folder)].append(group)
    for name, groups in folders_by_name.items():
        first = groups[0]
        root = _path_up_to(name, first.folder)
        keys: dict[str, Any] = {}
        purpose = ""
        if words_in(name) & MASK_WORDS:
            cause = f"the masks in {download.shown(root)} fit no image by their names"
        elif splits_in(name) and download.has_read("masks"):
            cause = f"the images in {download.shown(root)} have no masks, while others have"
            keys = {"ignore": ["masks"]}
            purpose = "to read all the splits, and no masks"
        else:
            cause = f"the pictures in {download.shown(root)} are neither the images nor their masks"
            if download.has_image(first.sample[0]) and download.has_read("masks"):
                roots = {_path_up_to(name, group.folder) for group in groups}
                keys = _keys_as_typed(download) | {"pairs.path": download.shown(glob_of(roots))}
        yield _Leftover(cause, f"{escaped(name)}/", keys, purpose)


def _pictures_above_images(download: Download, group: FileGroup) -> Iterator[_Leftover]:
    cause = f"pictures such as {download.shown(group.path(group.sample[0]))} have no masks, while others have"
    keys = {"images": download.shown(ANY_DEPTH), "ignore": []}
    for extension in sorted({name[name.rfind(".") :] for name in group.names}):
        word = f"/{joined(escaped(group.folder), '*')}{extension}"
        yield _Leftover(cause, word, keys, "to take every picture for an image, and read no masks")


def _pictures_of_other_names(download: Download) -> Iterator[_Leftover]:
    """Pictures among the images that a recognised `name` would pass over, such as a second mask."""
    if "name" not in download.keys or download.given("name"):
        return
    pattern = NamePattern(download.keys["name"])
    companions = NamePattern(download.keys.get("masks.name") or download.keys.get("pairs.name") or STEM)
    ignored = IgnoredFiles(download.keys.get("ignore", ()))
    images = []
    others = []
    for folder in download.image_folders:
        group = download.pictures[folder]
        if group.count - group.count_named(pattern) in (0, group.count_named(companions)):
            continue
        for name in group.names:
            path = joined(folder, name)
            if pattern.fits(name):
                images.append(path)
            elif not (companions.fits(name) or ignored.matches(path)):
                others.append(path)
    if not others:
        return

    cause = f"{download.shown(min(others))} is named neither like the images nor like their masks"
    ending = shared_start([path[::-1] for path in others])[::-1].rpartition("/")[2]
    is_theirs_alone = stem_of(f"_{ending}") != "_" and not any(path.endswith(ending) for path in images)
    if "." in ending and is_theirs_alone:
        yield _Leftover(cause, f"*{escaped(ending)}")
    else:
        yield from (_Leftover(cause, f"/{escaped(path)}") for path in others)


def _keys_as_typed(download: Download) -> dict[str, Any]:
    """Returns the keys of the images and their masks, for a command that must name them all."""
    keys = {}
    for key, value in download.keys.items():
        if key in ("images", "masks.path"):
            keys[key] = download.shown(value)
        elif key in ("name", "masks.name"):
            keys[key] = value
    return keys


def _path_up_to(name: str, path: str) -> str:
    parts = path.split("/")
    return "/".join(parts[: parts.index(name) + 1])


def _first_own_folder(download: Download, folder: str) -> str:
    """Returns the name of the first folder on the way to this one that has no images below it."""
    parts = folder.split("/")
    for depth, part in enumerate(parts, 1):
        if "/".join(parts[:depth]) not in download.folders_above_images:
            return part
    return parts[-1]


def _files_for_each_image(download: Download) -> Iterator[_Leftover]:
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
        word = extension or f"{escaped(_first_own_folder(download, first.folder))}/"
        yield _Leftover(_with_remedy(error) or cause, word)


def _with_remedy(error: Exception | None) -> str | None:
    return f"{error.cause} ({error.remedy})" if isinstance(error, CropctlError) else None


def _single_files(download: Download) -> Iterator[_Leftover]:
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
            yield _Leftover(f"{shown} may be the images' labels", word, {"labels.path": shown})
        elif extension in _BINARY_TABLES and re.search("label|anno|train", path.lower()):
            yield _Leftover(f"{shown} may label the images, but is not read (save it as CSV)", word)
        elif extension == ".json" and not download.accepted:
            data = download.head_of(path)
            error = unread_format_of(shown, data)
            named = set(filter(download.has_image, _QUOTED_TEXT.findall(data.decode(errors="replace"))))
            named = {name for name in named if not name.isdecimal()}
            if error and named:
                yield _Leftover(_with_remedy(error) or "", word)
            elif len(named) >= max(_FEWEST_IMAGES_NAMED, min(download.image_count / 2, 100)):
                yield _Leftover(f"{shown} names the images, but is not read (save it as JSON Lines)", word)


def _lists(download: Download) -> Iterator[_Leftover]:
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
        yield _Leftover(f"{shown} lists the images, but has no header", f"/{escaped(table.path)}", keys)


def _archives(download: Download, images_root: str) -> Iterator[_Leftover]:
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
                yield _Leftover(cause, ending_of(name))
                break
