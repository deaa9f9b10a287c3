"""Stops for the files of a download that belong to its images, and that no reading has claimed.

It judges what `sources/leftovers.py` cannot: files outside the folder that the job reads, and files that only
a recogniser would have read.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cropctl.core.names import extension_of, spelled_extension
from cropctl.errors import Choice, NeedsChoice
from cropctl.sources.layouts.download import STRAY_SHARE, Download, Leftover
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.unread_files import unread_files
from cropctl.sources.layouts.words import (
    MASK_WORDS,
    UNLABELLED_WORDS,
    joined,
    lies_in,
    parts_of,
    splits_in,
    words_in,
)
from cropctl.sources.name_patterns import BAND, STEM, NamePattern
from cropctl.sources.split_folders import SplitFolders
from cropctl.storage.globs import ANY_DEPTH, escaped, glob_of
from cropctl.storage.listing import IgnoredFiles

_MOST_ILLUSTRATIONS = 2  # such as the pictures of a README, beside the folders of a small set
_MOST_OFFERS = 3
_WITHOUT_MASKS = "to read all the images, and no masks"
_LAST_WORDS = re.compile(r"[-_ ][^\W\d_][^-_ /]*([-_ ]\d+)?(\.nii)?\.\w+\Z")  # `_GFP.tif`, `_mask_1.png`
_BAND_AT_END = re.compile(r"([-_ ])[^\W_]+")


def check_leftovers(download: Download, images_root: str, may_stop: bool) -> None:
    """Raises one error for all that is left over. `images_root` is the folder that the job lists."""
    leftovers = [
        *_other_pictures(download),
        *_folders_without_masks(download),
        *_folders_beside_splits(download),
        *_pictures_of_other_names(download),
        *_folded(download, list(unread_files(download, images_root))),
    ]
    words = sorted({leftover.word for leftover in leftovers})
    if not may_stop:
        for word in words:
            download.findings.choose(f"a run would stop without --ignore {word}")
    elif leftovers:
        choices: list[Choice] = []
        for leftover in leftovers:
            is_offered_already = any(leftover.purpose == choice.purpose for choice in choices)
            if leftover.keys and len(choices) < _MOST_OFFERS and not is_offered_already:
                others = sorted({other.word for other in leftovers if other.keys != leftover.keys})
                purpose = leftover.purpose or f"to read {leftover.word.strip('/')}"
                choices.append(Choice(purpose, {"ignore": others, **leftover.keys}))
        choices.append(Choice("to go on without", {"ignore": words}))
        causes = list(dict.fromkeys(leftover.cause for leftover in leftovers))
        raise NeedsChoice("; ".join(causes[:_MOST_OFFERS]), choices)


def _folded(download: Download, leftovers: Sequence[Leftover]) -> Iterator[Leftover]:
    """Makes one of the leftovers that together name all of a folder's files with one extension."""
    by_glob = defaultdict(list)
    for leftover in leftovers:
        if leftover.word.startswith("/") and not leftover.keys:
            by_glob[f"{leftover.word.rpartition('/')[0]}/*{extension_of(leftover.word)}"].append(leftover)
        else:
            yield leftover
    if not by_glob:
        return
    counts = {
        f"/{joined(escaped(group.folder), '*')}{group.extension}": group.count for group in download.others
    }
    for glob, alike in by_glob.items():
        if len(alike) > 1 and len(alike) == counts.get(glob):
            yield alike[0]._replace(word=glob)
        else:
            yield from alike


def _other_pictures(download: Download) -> Iterator[Leftover]:
    """Pictures that are neither images nor their masks, if the download has both of those."""
    images = set(download.image_folders)
    folders_by_name = defaultdict(list)
    for folder, group in download.pictures.items():
        if folder in images or download.is_claimed(group):
            continue
        is_above_images = folder in download.folders_above_images
        are_few = group.count <= max(_MOST_ILLUSTRATIONS, STRAY_SHARE * download.image_count)
        if download.has_given_annotations or (is_above_images and are_few):
            download.findings.leave_out("pictures outside the images' folders", group.count)
        elif is_above_images:
            yield from _pictures_above_images(download, group)
        else:
            folders_by_name[download.first_own_folder(folder)].append(group)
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
            purpose = _WITHOUT_MASKS
        else:
            cause = f"the pictures in {download.shown(root)} are neither the images nor their masks"
            if download.has_image(first.sample[0]) and download.has_read("masks"):
                roots = {_path_up_to(name, group.folder) for group in groups}
                keys = _keys_as_typed(download) | {"pairs.path": download.shown(glob_of(roots))}
        yield Leftover(cause, f"{escaped(name)}/", keys, purpose)


def _pictures_above_images(download: Download, group: FileGroup) -> Iterator[Leftover]:
    cause = f"pictures such as {download.shown(group.path(group.sample[0]))} have no masks, while others have"
    keys = {"images": download.shown(ANY_DEPTH), "ignore": []}
    for extension in sorted(set(map(spelled_extension, group.names))):
        word = f"/{joined(escaped(group.folder), '*')}{extension}"
        yield Leftover(cause, word, keys, "to take every picture for an image, and read no masks")


def _folders_without_masks(download: Download) -> Iterator[Leftover]:
    """Folders among the images' own that have no namesake among the masks', such as `test/good`."""
    readings = [reading for reading in download.accepted if reading.kind == "masks" and reading.folders]
    if not readings or download.given("masks.path"):
        return
    roots = set(readings[0].image_roots)
    known_names = {name for path in (*roots, *readings[0].folders) for name in parts_of(path)}
    ignored = IgnoredFiles(download.keys.get("ignore", ()))
    for folder in download.image_folders:
        name = next((name for name in parts_of(folder) if name not in known_names), None)
        if not name or ignored.matches(joined(folder, "image")):
            continue
        if any(lies_in(folder, root) for root in roots):
            known_names.add(name)
            cause = f"the images in {download.shown(folder)} have no masks, while others have"
            yield Leftover(cause, f"{escaped(name)}/", {"ignore": ["masks"]}, _WITHOUT_MASKS)


def _folders_beside_splits(download: Download) -> Iterator[Leftover]:
    """Folders that the splits would leave out, where `Train` and `test` may just be two albums among them."""
    config = download.config
    is_labelled = any(reading.kind != "classes" for reading in download.accepted)
    is_given = any(download.given(kind) for kind in ("masks", "pairs", "labels", "table"))
    if is_labelled or is_given or config.output.split == "given" or not config.keeps_declared_splits:
        return
    counts = {folder: download.pictures[folder].count for folder in download.image_folders}
    splits = SplitFolders(counts.items())
    if not splits.are_several:
        return
    others = Counter[str]()
    for folder in counts:
        other = splits.other_folder_of(folder)
        if other and not words_in(other) & UNLABELLED_WORDS:
            others[other] += counts[folder]
    # One such folder is usual in a dataset with classes: its images are to be predicted.
    has_classes = any(splits.lies_below_split(folder) for folder in counts)
    if others.total() <= STRAY_SHARE * download.image_count or (has_classes and len(others) < 2):
        return
    cause = f"the images in {download.shown(min(others))} are in no split, while other folders name one"
    for other in others:
        yield Leftover(cause, f"/{escaped(other)}/", {"ignore": ["splits"]}, "to read all, and no splits")


def _pictures_of_other_names(download: Download) -> Iterator[Leftover]:
    """Pictures among the images that a recognised `name` would pass over: a second mask, or other bands."""
    if "name" not in download.keys or download.given("name"):
        return
    pattern = NamePattern(download.keys["name"])
    companions = NamePattern(download.keys.get("masks.name") or download.keys.get("pairs.name") or STEM)
    ignored = IgnoredFiles(download.keys.get("ignore", ()))
    read = []
    others = []
    for folder in download.image_folders:
        group = download.pictures[folder]
        unnamed_count = group.count - group.count_named(pattern)
        if not unnamed_count or (not companions.is_bare and unnamed_count == group.count_named(companions)):
            continue
        for path in map(group.path, group.names):
            if pattern.fits(path) or (not companions.is_bare and companions.fits(path)):
                read.append(path)
            elif not ignored.matches(path):
                others.append(path)
    if not others:
        return

    example = download.shown(min(others))
    cause = f"{example} is named neither like the images ({pattern.text}) nor like their masks"
    keys = _keys_for_bands(pattern, read, others)
    for word in _words_that_ignore(others, read):
        yield Leftover(cause, word, keys, "to join the files of each image as its bands")


def _keys_for_bands(pattern: NamePattern, read: Iterable[str], others: Sequence[str]) -> dict[str, str]:
    """Returns the `name` that joins the other pictures to the images, if only their last words differ."""
    band = _BAND_AT_END.fullmatch(pattern.after)
    if pattern.before or not band:
        return {}
    stems = set(filter(None, map(pattern.stem_in, read)))
    other_stems = {path.rpartition(band[1])[0] for path in others}
    if other_stems != stems or len(others) % len(stems):
        return {}
    return {"name": STEM + band[1] + BAND}


def _words_that_ignore(paths: Iterable[str], kept: Sequence[str]) -> list[str]:
    """Returns a pattern for each ending that no kept file has, and the whole path of any other file."""
    paths_by_ending = defaultdict(list)
    for path in paths:
        last_words = _LAST_WORDS.search(path)
        paths_by_ending[last_words[0] if last_words else spelled_extension(path)].append(path)
    words = []
    for ending, alike in paths_by_ending.items():
        if len(alike) > 1 and not any(path.endswith(ending) for path in kept):
            words.append(f"*{escaped(ending)}")
        else:
            words += [f"/{escaped(path)}" for path in alike]
    return words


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
