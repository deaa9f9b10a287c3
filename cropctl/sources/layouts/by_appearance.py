"""Recognises masks and pairs under a word that says nothing, as `alpha/1.png` or `1_depth.png` for `1.jpg`.

The names must pair up, and the pixels of a few files decide: each image is a photo, and the picture of its
name has its size and is none. Classes whose files are numbered alike fail that, whether photos or drawings.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice, permutations
from typing import NamedTuple

from cropctl.core.names import extension_of, stem_of
from cropctl.sources.layouts.appearance import look_at
from cropctl.sources.layouts.companions import SAME_NAMES, companion_keys
from cropctl.sources.layouts.download import Download, Reading
from cropctl.sources.layouts.file_groups import FileGroup
from cropctl.sources.layouts.words import (
    IMAGE_WORDS,
    common_folder,
    is_held_out,
    joined,
    parts_of,
    splits_in,
    words_in,
)
from cropctl.sources.name_patterns import STEM
from cropctl.storage.globs import escaped, glob_of

_MOST_PICTURES_OF_AN_IMAGE = 4  # with the image itself. More are classes, or a series
_FILES_LOOKED_AT = 3
_SEPARATORS = "-_ ."
_SURE_IMAGE_WORDS = IMAGE_WORDS - {"photo", "photos"}  # which may be a class, beside `sketches`

_Folders = dict[tuple[str, str], FileGroup]  # by their paths above a name, and below it
_Files = tuple[str, str]  # the paths of an image, and of the picture that may be its mask or pair


class _Verdict(NamedTuple):
    kind: str  # masks or pairs
    is_sure: bool  # or else the pictures may also be bands, edits or classes


class _Judge:
    """Says what pictures are to their images. It reads no file twice."""

    def __init__(self, download: Download) -> None:
        self._look_at = cache(partial(look_at, download))

    def verdict_on(self, examples: Sequence[_Files]) -> _Verdict | None:
        """Returns None unless there are several examples, and all are masks or pairs."""
        if len(examples) < 2:
            return None
        verdicts = set()
        for image, other in examples:
            verdict = self._verdict_on_one(image, other)
            if not verdict:
                return None
            verdicts.add(verdict)
        return min(verdicts, key=lambda verdict: (verdict.is_sure, verdict.kind == "masks"))

    def _verdict_on_one(self, image_path: str, other_path: str) -> _Verdict | None:
        other = self._look_at(other_path)
        if not (other and (other.is_grey or other.has_few_values)):
            return None
        image = self._look_at(image_path)
        if not (image and image.is_photo and image.size == other.size):
            return None
        if not other.is_photo:
            return _Verdict("masks", is_sure=other.has_few_values or not image.is_grey)
        if image.is_grey:
            return None
        return _Verdict("pairs", is_sure=False)  # a depth map, or a copy in black and white


def find_companions(download: Download) -> list[Reading]:
    judge = _Judge(download)
    readings = _in_folders(download, judge)
    if readings or download.given("name"):
        return readings
    return _among_images(download, judge)


def _as_a_choice(download: Download, readings: list[Reading]) -> list[Reading]:
    """Adds the reading in which the pictures have nothing to do with each other."""
    kinds = sorted({reading.kind for reading in readings})
    if all(map(download.ignores, kinds)) or download.given("classes"):
        return []
    return [*readings, Reading("classes", "every picture as an image", {"ignore": kinds})]


def _first_names(group: FileGroup) -> list[str]:
    """Returns a few names in the order of the listing, which takes no pass over the others."""
    return [name[0] for name in islice(re.finditer(r"[^\0]+", group.text), _FILES_LOOKED_AT)]


def _names_with(stem: str, group: FileGroup) -> list[str]:
    """Returns the names that have `stem` as whole words, or nothing if they are too many for one image."""
    text = group.text
    words = re.escape(stem)
    matches = re.finditer(rf"{words}(?<![^{_SEPARATORS}\0]{words})(?=[{_SEPARATORS}])", text)
    names = []
    for match in islice(matches, _MOST_PICTURES_OF_AN_IMAGE + 1):
        names.append(text[text.rfind("\0", 0, match.start()) + 1 : text.index("\0", match.end())])
    return sorted(set(names)) if len(names) <= _MOST_PICTURES_OF_AN_IMAGE else []


# --- In folders ---


def _in_folders(download: Download, judge: _Judge) -> list[Reading]:
    """Finds `alpha/` beside `image/`. Unless the images' folder is named for images, they may be classes."""
    readings = []
    are_sure = True
    for siblings in _siblings(download):
        names = [name for name in siblings if words_in(name) & _SURE_IMAGE_WORDS]
        is_named_for_images = bool(names)
        for images in names or siblings:
            others = [name for name in siblings if name != images]
            found = {}
            for name in others:
                if verdict := judge.verdict_on(_of_one_name(siblings[images], siblings[name])):
                    found[name] = verdict
            if is_named_for_images or all(found.get(name) == ("masks", True) for name in others):
                for name, verdict in found.items():
                    readings.append(_reading_of_folders(verdict.kind, images, name, siblings[name]))
                    are_sure &= verdict.is_sure and is_named_for_images
    return readings if are_sure else _as_a_choice(download, readings)


def _siblings(download: Download) -> Iterator[dict[str, _Folders]]:
    """Yields, for each depth at which the folders have a few names, the pictures under each name."""
    paths = [(parts_of(folder), group) for folder, group in download.pictures.items()]
    for depth in range(max(len(parts) for parts, _ in paths)):
        names = {parts[depth] for parts, _ in paths if depth < len(parts)}
        if not 1 < len(names) <= _MOST_PICTURES_OF_AN_IMAGE or any(map(splits_in, names)):
            continue
        siblings: dict[str, _Folders] = {name: {} for name in sorted(names)}
        for parts, group in paths:
            if depth < len(parts):
                siblings[parts[depth]][joined(*parts[:depth]), joined(*parts[depth + 1 :])] = group
        yield siblings


def _reading_of_folders(kind: str, images: str, name: str, folders: _Folders) -> Reading:
    parents = sorted({parent for parent, _ in folders})
    image_roots = [joined(parent, images) for parent in parents]
    path = glob_of([joined(parent, name) for parent in parents])
    keys = companion_keys(kind, glob_of(image_roots), path, SAME_NAMES)
    return Reading(
        kind, f"{kind} in {path}", keys, list(folders.values()), image_roots, [f"{escaped(name)}/"]
    )


def _of_one_name(image_folders: _Folders, other_folders: _Folders) -> list[_Files]:
    """Returns a few of the other pictures, each after its namesake among the images, if most have one."""
    if not other_folders.keys() <= image_folders.keys():
        return []
    place = max(other_folders, key=lambda place: other_folders[place].count)
    images = image_folders[place]
    others = other_folders[place]
    if others.count * 2 < images.count:
        return []
    examples = []
    for other in _first_names(others):
        stem = stem_of(other)
        namesakes = [name for name in _names_with(stem, images) if stem_of(name) == stem]
        if namesakes:
            examples.append((images.path(namesakes[0]), others.path(other)))
    return examples


# --- Among the images ---


class _Affixes(NamedTuple):
    """What a name has around the stem that it shares with other pictures."""

    before: str
    after: str  # with the extension

    def name_for(self, stem: str) -> str:
        return self.before + stem + self.after

    def is_usual(self, group: FileGroup, form_count: int) -> bool:
        """True if about its share of a folder's names have this form, as one of `form_count` forms."""
        if self.before:
            count = f"\0{group.text}".count(f"\0{self.before}")
        else:
            count = group.text.count(f"{self.after}\0")
        return count * (form_count + 1) > group.count

    @property
    def pattern(self) -> str:
        return stem_of(self.name_for(STEM))


def _among_images(download: Download, judge: _Judge) -> list[Reading]:
    """Finds `1_1stHO.png` beside `1.jpg`, and `1_depth.png` beside `1_colors.png`."""
    groups = list(download.pictures.values())
    largest = max(groups, key=lambda group: group.count)
    families: dict[tuple[_Affixes, ...], tuple[FileGroup, list[str]]] = {}
    for group in dict.fromkeys([largest, groups[0], groups[-1]]):  # a test set may be named in its own way
        for forms, stems in _families(group).items():
            families.setdefault(forms, (group, stems[:_FILES_LOOKED_AT]))

    readings = []
    are_sure = True
    for forms, (group, stems) in families.items():
        usual = [form for form in forms if form.is_usual(group, len(forms))]
        found = _companions_in_family(judge, group, usual, stems)
        for other, (image, verdict) in found.items():
            # Beside further photos of the same name, a grey one is just another version.
            if verdict.is_sure or len(found) == len(usual) - 1:
                readings.append(_reading_of_names(download, verdict.kind, image, other, len(forms)))
                are_sure &= verdict.is_sure
    if not readings:
        return []
    picture_count = sum(group.count for group in groups if not is_held_out(group.folder))
    paired = {folder for reading in readings for folder in reading.image_roots}
    if sum(download.pictures[folder].count for folder in paired) * 2 < picture_count:
        return []  # one album among others
    return readings if are_sure else _as_a_choice(download, readings)


def _companions_in_family(
    judge: _Judge, group: FileGroup, forms: Sequence[_Affixes], stems: Sequence[str]
) -> dict[_Affixes, tuple[_Affixes, _Verdict]]:
    """Returns the forms of the masks and pairs, each with the shortest form that its images may have."""
    found = {}
    for image, other in permutations(sorted(forms, key=lambda form: len(form.pattern)), 2):
        if other in found or _are_a_series(image, other):
            continue
        examples = [(group.path(image.name_for(stem)), group.path(other.name_for(stem))) for stem in stems]
        if verdict := judge.verdict_on(examples):
            found[other] = image, verdict
    return found


def _are_a_series(first: _Affixes, second: _Affixes) -> bool:
    """True if the forms differ only in a number, as those of slices and frames do."""
    return re.sub(r"\d+", "0", first.name_for(STEM)) == re.sub(r"\d+", "0", second.name_for(STEM))


def _families(group: FileGroup) -> dict[tuple[_Affixes, ...], list[str]]:
    """Returns the ways in which a few pictures share a stem with others, each with those stems."""
    if not any(_relatives(name, group) for name in _first_names(group)):
        return {}
    stems_by_forms = defaultdict[tuple[_Affixes, ...], list[str]](list)
    for name in group.sample[: _FILES_LOOKED_AT * _MOST_PICTURES_OF_AN_IMAGE]:
        if relatives := _relatives(name, group):
            stem, forms = relatives
            if stem not in stems_by_forms[forms]:
                stems_by_forms[forms].append(stem)
    return stems_by_forms


def _relatives(name: str, group: FileGroup) -> tuple[str, tuple[_Affixes, ...]] | None:
    """Returns the stem that a picture shares with a few others, and the forms of all their names."""
    whole = stem_of(name)
    number = max(re.findall(r"\d+", whole), key=len, default="")
    if number and group.text.count(number) == 1:  # one quick search settles most folders of photos
        return None
    without_last_word = re.sub(rf"[{_SEPARATORS}](?!\d+\Z)[^{_SEPARATORS}]*\Z", "", whole)
    without_first_word = re.sub(rf"\A[^{_SEPARATORS}\d]*[{_SEPARATORS}]", "", whole)
    for stem in filter(None, dict.fromkeys([whole, without_last_word, without_first_word])):
        parts = [other.partition(stem) for other in _names_with(stem, group)]
        if len(parts) > 1:
            return stem, tuple(_Affixes(before, after) for before, _, after in parts)
    return None


def _reading_of_names(
    download: Download, kind: str, image: _Affixes, other: _Affixes, form_count: int
) -> Reading:
    pattern = other.pattern
    if pattern in (image.pattern, STEM):
        pattern += extension_of(other.name_for(STEM))
    folders = []
    for folder, group in download.pictures.items():
        if image.is_usual(group, form_count) and other.is_usual(group, form_count):
            folders.append(folder)
    root = common_folder(folders)
    keys = companion_keys(kind, root, root, (image.pattern, pattern))
    glob = f"{escaped(other.before)}*{escaped(other.after)}"
    return Reading(kind, f"{kind} named {pattern}", keys, image_roots=folders, patterns=[glob])
