"""Recognises masks and pairs: in folders beside the images' own, or among the images under other names.

Words such as `masks` propose them. The files' names must then pair up, and where a word could also be a
class or mean a photo, one file's pixels decide.
"""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cropctl.core.names import shared_start, stem_of
from cropctl.sources.layouts.appearance import is_photo
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.words import (
    IMAGE_WORDS,
    MASK_WORDS,
    SURE_MASK_WORDS,
    TARGET_WORDS,
    common_folder,
    is_held_out,
    joined,
    parts_of,
    splits_in,
    without_splits,
    words_in,
)
from cropctl.sources.name_patterns import BAND, STEM, NamePattern, patterns_that_pair
from cropctl.storage.globs import escaped, glob_of

SAME_NAMES = STEM, STEM
# The words of a pair's target, each with those of its image. All but the first could also be two classes.
_PAIR_WORDS = {"hr": {"lr", "lq"}, "sharp": {"blur", "blurry"}, "clean": {"noisy"}, "high": {"low"}}
_COMPANION_WORDS = MASK_WORDS | TARGET_WORDS | _PAIR_WORDS.keys()
_MINOR_WORDS = {"panoptic", "pixelmaps"}  # COCO's, which spell out what its JSON files say
_SIGNS_IN_NAMES = ("mask", "label", "seg", "annot", "_gt", "-gt", "gt_", "_hr")  # quick to search for
_CITYSCAPES_CLASSES = re.compile(r"_label(Train)?Ids\Z")  # its other masks are instances, and colours
_MOST_PARTNERS_TRIED = 12
_IMAGES_TO_GUESS_FROM = 40
_FEWEST_DIGITS_OF_AN_ID = 4
_PAIRS_OR_CLASSES = "pairs or classes"  # as `low` and `high` may be

Patterns = tuple[str, str]  # of the images' names, and of their companions'


class _Pairing(NamedTuple):
    """A folder of masks or pairs, and the folder of their images. What lies below the two is alike."""

    kind: str  # masks, pairs, or `_PAIRS_OR_CLASSES`
    parent: str  # that holds both
    images: str  # from the parent on
    companions: str  # likewise
    patterns: Patterns


def in_folders(download: Download) -> list[Reading]:
    """Finds `masks/` beside `images/`, and the like, at any depth."""
    proposed = [folder for folder in download.pictures if words_in(folder) & _COMPANION_WORDS]
    if not proposed:
        return []
    finder = _PairingFinder(download)
    for folder in proposed:
        finder.add_pairings_of(folder)
    variants = defaultdict(list)
    for pairing in finder.pairings:
        variant = without_splits(pairing.images), without_splits(pairing.companions)
        variants[pairing.kind, variant, pairing.patterns].append(pairing)
    readings = [_reading_of_folders(download, pairings, finder) for pairings in variants.values()]
    may_be_classes = [pairing for pairing in finder.pairings if pairing.kind == _PAIRS_OR_CLASSES]
    if may_be_classes:
        if download.given("classes"):
            return []
        readings.append(_as_classes(may_be_classes))
    return readings


def _as_classes(pairings: Sequence[_Pairing]) -> Reading:
    """Returns the reading in which folders such as `low` and `high` are the classes."""
    if len({without_splits(pairing.parent) for pairing in pairings}) == 1:
        return Reading("classes", "a class for each folder", {"classes": "folders"})
    # `folders` would take the folders above them.
    paths = [pairing.images for pairing in pairings] + [pairing.companions for pairing in pairings]
    names = sorted({parts_of(path)[0] for path in paths if path})
    pattern = f"(?:^|/)({'|'.join(map(re.escape, names))})/"
    return Reading("classes", f"the classes {' and '.join(names)}", {"classes": f"pattern={pattern}"})


class _PairingFinder:
    def __init__(self, download: Download) -> None:
        self.pairings: list[_Pairing] = []
        self.folders_below = defaultdict[str, list[str]](list)  # those with pictures, by each folder above
        for folder in download.pictures:
            parts = parts_of(folder)
            for depth in range(len(parts) + 1):
                self.folders_below["/".join(parts[:depth])].append(folder)
        self._download = download
        self._paired: set[str] = set()
        self._patterns: list[Patterns] = []  # the last that were found, which the next folders may share

    def add_pairings_of(self, folder: str) -> None:
        """Tries each folder on the way to this one that has a companion's word, from the top down."""
        parts = parts_of(folder)
        for depth, part in enumerate(parts):
            if folder in self._paired:
                return
            if words_in(part) & _COMPANION_WORDS:
                for pairing in self._pairings(folder, depth):
                    self.pairings.append(pairing)
                    self._paired.update(self.folders_below[joined(pairing.parent, pairing.companions)])

    def _pairings(self, folder: str, depth: int) -> Iterator[_Pairing]:
        parts = parts_of(folder)
        parent = "/".join(parts[:depth])
        companions = self._download.pictures[folder]
        example = companions.path(companions.sample[0])
        for partner, shared_depth in self._partners(parts, depth):
            partner_parts = parts_of(partner)
            images_part = "/".join(partner_parts[depth : len(partner_parts) - shared_depth])
            companions_part = "/".join(parts[depth : len(parts) - shared_depth])
            kind = _kind_of(self._download, images_part, companions_part, example)
            if kind:
                for patterns in self._patterns_between(self._download.pictures[partner], companions):
                    yield _Pairing(kind, parent, images_part, companions_part, patterns)

    def _partners(self, parts: list[str], depth: int) -> list[tuple[str, int]]:
        """Returns the folders that may hold the images, each with how many last parts the paths share."""
        own_splits = splits_in("/".join(parts[depth:]))
        own_ending = parts[:depth:-1]
        partners = []
        for folder in self.folders_below["/".join(parts[:depth])]:
            other_parts = parts_of(folder)[depth:]
            if other_parts and words_in(other_parts[0]) & _COMPANION_WORDS:
                continue
            splits = splits_in("/".join(other_parts))
            if not (own_splits and splits) or own_splits == splits:
                partners.append((folder, len(shared_start([own_ending, other_parts[::-1]]))))
        most_shared = max((shared for _, shared in partners), default=0)
        partners = [(folder, shared) for folder, shared in partners if shared == most_shared]
        named_for_images = []
        for folder, shared in partners:
            if words_in("/".join(parts_of(folder)[depth:])) & IMAGE_WORDS:
                named_for_images.append((folder, shared))
        return (named_for_images or partners)[:_MOST_PARTNERS_TRIED]

    def _patterns_between(self, images: FileGroup, companions: FileGroup) -> list[Patterns]:
        if pair_up(SAME_NAMES, images, companions):
            return [SAME_NAMES]
        if not (self._patterns and all(pair_up(each, images, companions) for each in self._patterns)):
            found = _guessed_patterns(images.sample, companions.large_sample)
            if not found:
                return []
            self._patterns = found
        return self._patterns


def pair_up(patterns: Patterns, images: FileGroup, companions: FileGroup) -> bool:
    """True if, under these patterns, a fair share of the companions have an image."""
    image_pattern, companion_pattern = patterns
    stems = map(NamePattern(companion_pattern).stem_in, companions.sample)
    paired = sum(image_pattern.replace(STEM, stem) in images.stems for stem in stems if stem)
    return paired * 5 >= len(companions.sample)


def _guessed_patterns(images: Sequence[str], companions: Sequence[str]) -> list[Patterns]:
    found = []
    for patterns in patterns_that_pair(images, companions):
        if not (_spells_one_id(patterns[0], images) or _spells_one_id(patterns[1], companions)):
            found.append(patterns)
    return [patterns for patterns in found if _CITYSCAPES_CLASSES.search(patterns[1])] or found


def _spells_one_id(pattern: str, names: Sequence[str]) -> bool:
    """True if a pattern holds the number or the hash of a single file. Its stem then pairs up by chance."""
    has_id = sum(map(str.isdigit, pattern)) >= _FEWEST_DIGITS_OF_AN_ID
    return has_id and sum(map(NamePattern(pattern).fits, names)) < 2


def _kind_of(download: Download, images_name: str, companions_name: str, example: str) -> str | None:
    """Says what the pictures are, from what sets their names apart. `example` is one of the companions."""
    image_words = words_in(images_name)
    words = words_in(companions_name)
    for word in sorted(words & _PAIR_WORDS.keys()):
        if image_words & _PAIR_WORDS[word]:
            return "pairs" if word == "hr" else _PAIRS_OR_CLASSES
    if not words & (MASK_WORDS | TARGET_WORDS):
        return None
    are_surely_images = image_words & IMAGE_WORDS or not words_in(without_splits(images_name))
    if words & SURE_MASK_WORDS and are_surely_images:
        return "masks"
    if {"gt", "fine"} <= words or not is_photo(download, example):
        return "masks"
    if words & TARGET_WORDS or "input" in image_words:
        return "pairs"
    return None


def _reading_of_folders(download: Download, pairings: Sequence[_Pairing], finder: _PairingFinder) -> Reading:
    first = pairings[0]
    image_roots = [joined(pairing.parent, pairing.images) for pairing in pairings]
    roots = [joined(pairing.parent, pairing.companions) for pairing in pairings]
    kind = "pairs" if first.kind == _PAIRS_OR_CLASSES else first.kind
    return Reading(
        kind,
        f"{kind} in {glob_of(roots)}{_named(first.patterns[1])}",
        companion_keys(kind, glob_of(image_roots), glob_of(roots), first.patterns),
        claims=[download.pictures[folder] for root in roots for folder in finder.folders_below[root]],
        image_roots=image_roots,
        patterns=sorted({f"{escaped(parts_of(pairing.companions)[0])}/" for pairing in pairings}),
        is_minor=bool(words_in(first.companions) & _MINOR_WORDS),
    )


def _named(pattern: str) -> str:
    return "" if pattern == STEM else f", named {pattern}"


def companion_keys(kind: str, images: str, companions: str, patterns: Patterns) -> dict[str, Any]:
    keys = {"images": images, "name": patterns[0], f"{kind}.path": companions, f"{kind}.name": patterns[1]}
    return {key: value for key, value in keys.items() if value != STEM}


# --- Among the images ---


def by_names(download: Download) -> list[Reading]:
    """Finds `a_mask.png` beside `a.jpg`, and the like."""
    if not _has_sign(download.excerpt):
        return []
    groups = [group for group in download.pictures.values() if _has_sign(group.text)]
    if not groups:
        return []
    largest = max(groups, key=lambda group: group.count)
    images = []
    companions = []
    for name in largest.large_sample:
        if _has_companion_word(name):
            companions.append(name)
        else:
            images.append(name)
    if len(companions) == 1 and len(images) == 1 and not _guessed_patterns(images, companions):
        return _with_fixed_names(download, images[0], companions[0])
    if not images:  # they may all sort after their masks
        images = [name for name in largest.names if not _has_companion_word(name)]
    readings = []
    for patterns in _guessed_patterns(heapq.nsmallest(_IMAGES_TO_GUESS_FROM, images), companions):
        example = next(filter(NamePattern(patterns[1]).fits, companions))
        images_name, companions_name = (pattern.replace(STEM, "") for pattern in patterns)
        kind = _kind_of(download, images_name, companions_name, largest.path(example))
        if kind in ("masks", "pairs"):
            readings += _reading_of_names(download, kind, groups, patterns)
    return readings


def _has_sign(names: str) -> bool:
    names = names.lower()
    return any(sign in names for sign in _SIGNS_IN_NAMES)


def _has_companion_word(name: str) -> bool:
    return bool(words_in(stem_of(name)) & _COMPANION_WORDS)


def _reading_of_names(
    download: Download, kind: str, groups: Sequence[FileGroup], patterns: Patterns
) -> list[Reading]:
    """Returns the reading, unless only a few images have such a file."""
    given = download.given("name")
    if given not in (None, patterns[0]) and BAND not in given:
        return []
    pattern = NamePattern(patterns[1])
    counts = {}
    for group in groups:
        if count := group.count_named(pattern):
            counts[group.folder] = count
    pictures = 0
    for folder, group in download.pictures.items():
        if folder in counts or not is_held_out(folder):
            pictures += group.count
    if sum(counts.values()) * 6 < pictures:
        return []
    root = common_folder(counts)
    glob = f"{escaped(pattern.before)}*{escaped(pattern.after)}.*"
    keys = companion_keys(kind, root, root, patterns)
    return [Reading(kind, f"{kind} named {patterns[1]}", keys, image_roots=list(counts), patterns=[glob])]


def _with_fixed_names(download: Download, image: str, mask: str) -> list[Reading]:
    """Finds `CASE/image.png` with `CASE/mask.png`."""
    folders = [folder for folder, group in download.pictures.items() if f"\0{mask}\0" in f"\0{group.text}"]
    if len(folders) * 2 < len(download.pictures) or len(folders) < 2:
        return []
    kind = _kind_of(download, stem_of(image), stem_of(mask), joined(folders[0], mask))
    if kind not in ("masks", "pairs"):
        return []
    images = glob_of([joined(folder, image) for folder in folders])
    keys = companion_keys(kind, images, glob_of([joined(folder, mask) for folder in folders]), SAME_NAMES)
    patterns = [f"**/{escaped(mask)}"]
    return [Reading(kind, f"{kind} named {mask}", keys, image_roots=folders, patterns=patterns)]


def by_extensions(download: Download) -> list[Reading]:
    """Finds `a.png` beside each `a.jpg`, if the first is no photo and the second is one."""
    groups = [group for group in download.pictures.values() if ".png\0" in group.text]
    groups = [group for group in groups if group.text.count(".png\0") == group.text.count(".jpg\0")]
    if sum(group.count for group in groups) * 2 < sum(group.count for group in download.pictures.values()):
        return []
    if download.given("name") or not all(len(group.stems) * 2 == group.count for group in groups):
        return []
    stem = groups[0].path(stem_of(groups[0].sample[0]))
    if is_photo(download, f"{stem}.png") or not is_photo(download, f"{stem}.jpg"):
        return []
    folders = [group.folder for group in groups]
    keys = companion_keys("masks", common_folder(folders), common_folder(folders), (STEM, f"{STEM}.png"))
    return [Reading("masks", f"masks named {STEM}.png", keys, image_roots=folders, patterns=["*.png"])]


def unpaired_masks(download: Download) -> list[str]:
    """Returns the folders named for masks that lie beside the images, though no names pair up."""
    beside_images = set()
    for folder in download.pictures:
        parent, _, name = folder.rpartition("/")
        if name.lower() in ("images", "imgs", "img"):
            beside_images.add(parent)
    folders = []
    for folder in download.pictures:
        parent, _, name = folder.rpartition("/")
        has_a_file_for_each_organ = parent in download.pictures and name.lower() == "segmentations"
        if has_a_file_for_each_organ or (parent in beside_images and words_in(name) & MASK_WORDS):
            folders.append(folder)
    return folders


def images_of(download: Download, readings: Sequence[Reading]) -> list[str]:
    """Returns the folders that hold images, where these readings have found masks or pairs."""
    claimed = set()
    roots: set[str] = set()
    for reading in readings:
        claimed.update(reading.folders)
        roots.update(reading.image_roots)
    are_ignored = all(download.ignores(reading.kind) for reading in readings)
    folders = []
    for folder in download.pictures:
        parts = parts_of(folder)
        lies_in_root = any("/".join(parts[:depth]) in roots for depth in range(len(parts) + 1))
        may_lack_companions = is_held_out(folder) or (are_ignored and splits_in(folder))
        is_other_split = may_lack_companions and not words_in(folder) & _COMPANION_WORDS
        if folder not in claimed and (lies_in_root or is_other_split):
            folders.append(folder)
    return folders
