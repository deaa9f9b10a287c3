"""Recognises two dates of the same places, as in change detection: `A/` and `B/`, or `before/` and `after/`.

The earlier date is the image, and the later one its pair. Such folders could also be two classes whose files
are numbered alike, so only a third folder with masks of those names settles it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cropctl.sources.layouts.appearance import is_photo
from cropctl.sources.layouts.companions import SAME_NAMES, pair_up
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.words import (
    CHANGE_WORDS,
    LATER_DATES,
    MASK_WORDS,
    TARGET_WORDS,
    joined,
    parts_of,
    words_in,
)
from cropctl.storage.globs import escaped, glob_of

_SEPARATORS = re.compile(r"[ _-]")


class LaterDate(Reading):
    """Pairs that go with the masks beside them, and are no other way to read the download."""

    __slots__ = ()


class _Place(NamedTuple):
    """Folders of pictures whose paths differ in one name, as `train/A`, `train/B` and `train/label` do."""

    parent: str
    folders: dict[str, FileGroup]  # by that name
    earlier: str
    later: str

    def root(self, name: str) -> str:
        return joined(self.parent, name)


def with_masks(download: Download) -> list[Reading]:
    """Finds `A/` and `B/` beside `label/`, and the like. Each folder of masks is a reading."""
    places = list(_places(download))
    places_by_masks = _places_by_masks(download, places)
    if not places_by_masks:
        return []

    readings = []
    for name, masked in places_by_masks.items():
        readings.append(_reading("masks", masked, [name] * len(masked)))
    read_places = places
    if not download.ignores("masks"):  # a test split may have none, and is then left out
        read_places = [place for place in places if place.folders.keys() & places_by_masks.keys()]
    pairs = _reading("pairs", read_places, [place.later for place in read_places])
    all_later = [place.folders[place.later] for place in places]
    return [*readings, LaterDate(*pairs._replace(claims=all_later))]


def without_masks(download: Download) -> list[Reading]:
    """Finds `before/` and `after/` with no other pictures. The user must say whether they are pairs."""
    has_other_plans = any(download.given(key) for key in ("classes", "masks", "labels", "table"))
    if has_other_plans or download.ignores("pairs") or download.config.output.split == "folders":
        return []
    places = list(_places(download))
    if len(places) * 2 < len(download.pictures):
        return []
    pairs = _reading("pairs", places, [place.later for place in places])
    if download.given("pairs.path") not in (None, download.location_of(pairs.keys["pairs.path"])):
        return []
    return [pairs, Reading("classes", "every picture as an image", {"ignore": ["pairs"]})]


def _places(download: Download) -> Iterator[_Place]:
    """Yields the folders of two dates whose files have the same names."""
    for (parent, _), folders in _folders_beside_earlier_dates(download).items():
        names = {_plain(name): name for name in folders}
        dates = []
        for earlier, later in LATER_DATES.items():
            if earlier in names and later in names:
                dates.append((names[earlier], names[later]))
        if len(dates) != 1:  # t0, t1 and t2 are a series
            continue
        ((earlier, later),) = dates
        if pair_up(SAME_NAMES, folders[earlier], folders[later]):
            yield _Place(parent, folders, earlier, later)


def _folders_beside_earlier_dates(download: Download) -> dict[tuple[str, str], dict[str, FileGroup]]:
    """Groups the folders whose paths differ from an earlier date's only in that name, by their two ends."""
    groups: dict[tuple[str, str], dict[str, FileGroup]] = {}
    for folder in download.pictures:
        for ends, name in _names_on_path(folder):
            if _plain(name) in LATER_DATES:
                groups[ends] = {}
    if not groups:
        return groups
    for folder, files in download.pictures.items():
        for ends, name in _names_on_path(folder):
            if ends in groups:
                groups[ends][name] = files
    return groups


def _names_on_path(folder: str) -> Iterator[tuple[tuple[str, str], str]]:
    """Yields each folder's name on a path, after what lies above it and below it."""
    parts = parts_of(folder)
    for depth, name in enumerate(parts):
        yield (joined(*parts[:depth]), joined(*parts[depth + 1 :])), name


def _plain(name: str) -> str:
    return _SEPARATORS.sub("", name.lower())


def _places_by_masks(download: Download, places: Sequence[_Place]) -> dict[str, list[_Place]]:
    """Returns the names of the folders that hold a mask for each image, with the places that have them."""
    proposed = defaultdict(list)
    for place in places:
        for name, files in place.folders.items():
            is_named_for_masks = words_in(name) & (MASK_WORDS | TARGET_WORDS | CHANGE_WORDS)
            if is_named_for_masks and pair_up(SAME_NAMES, place.folders[place.earlier], files):
                proposed[name].append(place)
    places_by_masks = {}
    for name in sorted(proposed):
        files = proposed[name][0].folders[name]
        if not is_photo(download, files.path(files.sample[0])):
            places_by_masks[name] = proposed[name]
    return places_by_masks


def _reading(kind: str, places: Sequence[_Place], names: Sequence[str]) -> Reading:
    """Returns the reading of masks or pairs that lie, in each place, in the folder of its name."""
    image_roots = [place.root(place.earlier) for place in places]
    roots = [place.root(name) for place, name in zip(places, names, strict=True)]
    return Reading(
        kind,
        f"{kind} in {glob_of(roots)}",
        {"images": glob_of(image_roots), f"{kind}.path": glob_of(roots)},
        claims=[place.folders[name] for place, name in zip(places, names, strict=True)],
        image_roots=image_roots,
        patterns=sorted({f"{escaped(name)}/" for name in names}),
    )
