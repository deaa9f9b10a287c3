"""Stops for the files of a download that belong to its images, and that no reading has claimed.

It judges what `sources/leftovers.py` cannot: files outside the folder that the job reads, and files that only
a recogniser would have read.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cropctl.core.names import shared_start, stem_of
from cropctl.errors import Choice, NeedsChoice
from cropctl.sources.layouts.download import STRAY_SHARE, Download, FileGroup, Leftover
from cropctl.sources.layouts.unread_files import unread_files
from cropctl.sources.layouts.words import MASK_WORDS, joined, splits_in, words_in
from cropctl.sources.name_patterns import STEM, NamePattern
from cropctl.storage.globs import ANY_DEPTH, escaped, glob_of
from cropctl.storage.listing import IgnoredFiles

_MOST_ILLUSTRATIONS = 2  # such as the pictures of a README, beside the folders of a small set


def check_leftovers(download: Download, images_root: str, may_stop: bool) -> None:
    """Raises one error for all that is left over. `images_root` is the folder that the job lists."""
    leftovers = [
        *_other_pictures(download),
        *_pictures_of_other_names(download),
        *unread_files(download, images_root),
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


def _other_pictures(download: Download) -> Iterator[Leftover]:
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
            purpose = "to read all the splits, and no masks"
        else:
            cause = f"the pictures in {download.shown(root)} are neither the images nor their masks"
            if download.has_image(first.sample[0]) and download.has_read("masks"):
                roots = {_path_up_to(name, group.folder) for group in groups}
                keys = _keys_as_typed(download) | {"pairs.path": download.shown(glob_of(roots))}
        yield Leftover(cause, f"{escaped(name)}/", keys, purpose)


def _pictures_above_images(download: Download, group: FileGroup) -> Iterator[Leftover]:
    cause = f"pictures such as {download.shown(group.path(group.sample[0]))} have no masks, while others have"
    keys = {"images": download.shown(ANY_DEPTH), "ignore": []}
    for extension in sorted({name[name.rfind(".") :] for name in group.names}):
        word = f"/{joined(escaped(group.folder), '*')}{extension}"
        yield Leftover(cause, word, keys, "to take every picture for an image, and read no masks")


def _pictures_of_other_names(download: Download) -> Iterator[Leftover]:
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
        yield Leftover(cause, f"*{escaped(ending)}")
    else:
        yield from (Leftover(cause, f"/{escaped(path)}") for path in others)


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
