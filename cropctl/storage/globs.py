"""Globs: finding one in a location, matching names with it, and writing one for some paths."""

import os
import re
from collections.abc import Callable, Collection
from itertools import product
from typing import NamedTuple

from cropctl.core.names import normalised, shared_start, stem_of
from cropctl.core.system import native
from cropctl.storage.locations import is_url, split_location

_MOST_CHOICES = 8  # in the braces of a glob that is written
_WORD_START = re.compile(r"(?<![^\W_])|(?<=[a-z])(?=[A-Z])")  # as in `masks_val` and `labelsTr`

ANY_DEPTH = "**"
_BRACES = re.compile(r"\{[^{}/,]*(?:,[^{}/,]*)+\}")  # a choice of names: {train,val}
_BRACKETS = r"\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]"
WILDCARD = re.compile(rf"[*?\[]|{_BRACES.pattern}")
_RUN_OF_WILDCARDS = re.compile(rf"(?:[*?]|{_BRACKETS}|{_BRACES.pattern})+")  # neighbours count as one


def split_glob(location: str) -> tuple[str, str]:
    """Splits a location into the folder before the first wildcard, and the pattern after that folder.

    Brackets in the name of a folder that exists are not taken for a wildcard.
    """
    base = location
    parts: list[str] = []
    while WILDCARD.search(base) and (is_url(base) or not os.path.exists(native(base))):
        base, part = split_location(base)
        if not part:
            break
        parts.insert(0, part)
    while parts and not WILDCARD.search(parts[0]):  # a folder in an archive whose own name has brackets
        base = f"{base}/{parts.pop(0)}"
    return base, "/".join(parts)


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    """Returns a test for whether a path matches the pattern, or lies in a folder that does."""
    from wcmatch import glob  # slow to import, and most paths have no wildcard

    pattern = normalised(pattern).replace("\\", "\\\\")  # a letter of the name, not an escape
    patterns = []
    for spelling in _spellings(pattern):
        patterns += [spelling, f"{spelling}/**"]
    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
    matches = glob.compile(patterns, flags=flags, limit=0).match
    return lambda path: matches(normalised(path))


def _spellings(pattern: str) -> set[str]:
    """Returns the pattern with each choice in its braces, and as it stands, since a name may have braces."""
    first_text, *later_texts = _BRACES.split(pattern)
    options = [braces[1:-1].split(",") for braces in _BRACES.findall(pattern)]
    spellings = {pattern}
    for choices in product(*options):
        spelling = first_text
        for choice, text in zip(choices, later_texts, strict=True):
            spelling += choice + text
        spellings.add(spelling)
    return spellings


class _MatchedName(NamedTuple):
    """A folder's or a file's name in a path, with the part of a glob that matched it."""

    name: str
    pattern: str


class Glob:
    """Tells which parts of a path a listing's pattern spelled out, and which its wildcards matched.

    The methods take the names in that listing, which are known to match the pattern.
    """

    def __init__(self, pattern: str) -> None:
        pattern = normalised(pattern)
        self._parts = pattern.split("/") if pattern else []
        self.fixed_folders = {part for part in self._parts if not WILDCARD.search(part)}
        self.wildcards = _RUN_OF_WILDCARDS.findall(pattern)
        groups = []
        for part in self._parts:
            if part == ANY_DEPTH:
                groups.append("((?:[^/]+/)*?)")
            else:
                groups.append(f"({_as_regex(part, wildcard='[^/]*')}/)")
        # It has a group for each part, and one for what lies below a folder that matches the whole pattern.
        self._regex = re.compile("".join(groups) + "(.*)", re.DOTALL)

    def without_fixed_folders(self, name: str) -> str:
        """Drops the spelled-out folders: for `*/images`, `north/images/1.png` gives `north/1.png`."""
        *folders, file = self._split(name)
        kept = [folder.name for folder in folders if folder.pattern not in self.fixed_folders]
        return "/".join([*kept, file.name])

    def matched_in_folders(self, name: str) -> list[str]:
        """Returns what wildcards matched in folders: for `site_*/img`, `site_7/img/1.png` gives `7`."""
        texts = []
        for folder in self._split(name)[:-1]:
            texts += _matched_by_wildcards(folder.pattern, folder.name)
        return texts

    def matched_in_file_name(self, name: str) -> list[str]:
        """Returns what wildcards matched in the file's stem: for `*_sat.jpg`, `12_sat.jpg` gives `12`."""
        file = self._split(name)[-1]
        return _matched_by_wildcards(stem_of(file.pattern), stem_of(file.name))

    def _split(self, path: str) -> list[_MatchedName]:
        """Splits a path into its folders and then its file."""
        path = normalised(path)
        match = self._regex.fullmatch(f"{path}/")
        if not match:  # stars that meet across braces
            return [_MatchedName(name, ANY_DEPTH) for name in path.split("/")]
        names = []
        for part, matched in zip([*self._parts, ANY_DEPTH], match.groups(), strict=True):
            for name in matched.split("/")[:-1]:
                names.append(_MatchedName(name, part))
        return names


def _as_regex(part: str, wildcard: str) -> str:
    """Returns a regular expression for one part of a glob, with `wildcard` for each run of wildcards."""
    return wildcard.join([re.escape(text) for text in _RUN_OF_WILDCARDS.split(part)])


def _matched_by_wildcards(part: str, name: str) -> list[str]:
    match = re.fullmatch(_as_regex(part, wildcard="(.*)"), name, re.DOTALL)
    if not match:
        return [name]
    return [text for text in match.groups() if text]


# --- Writing a glob ---


def glob_of(paths: Collection[str]) -> str:
    """Returns a glob that matches these paths, and few others: `a/x` and `b/x` give `{a,b}/x`."""
    split_paths = [path.split("/") for path in sorted(set(paths))]
    if len(split_paths) == 1:
        return "/".join(split_paths[0])
    if len(set(map(len, split_paths))) > 1:
        shared_folders = shared_start([parts[:-1] for parts in split_paths])
        last_names = {parts[-1] for parts in split_paths}
        return "/".join([*shared_folders, ANY_DEPTH, _glob_of_names(last_names)])
    globs: list[str] = []
    for names in map(set, zip(*split_paths, strict=True)):
        has_wildcard = any(map(WILDCARD.search, globs))
        if len(names) == 1 and not has_wildcard:
            globs += names  # up to the first wildcard, a folder that exists is taken as it is spelled
        else:
            globs.append(_glob_of_names(names))
    return "/".join(globs)


def _glob_of_names(names: Collection[str]) -> str:
    """Puts in braces only the words in which the names differ, since those pair the files of two globs."""
    ordered = sorted(names)
    if len(ordered) == 1:
        return escaped(ordered[0])
    start = shared_start(ordered)
    while not all(_WORD_START.match(name, len(start)) for name in ordered):
        start = start[:-1]
    rests = [name[len(start) :] for name in ordered]
    end = shared_start([rest[::-1] for rest in rests])[::-1]
    end = re.sub(r"\A[^\W_]{1,3}(?![^\W_])", "", end)  # `train` and `validation` end alike by chance
    choices = [rest.removesuffix(end) for rest in rests]
    if len(choices) > _MOST_CHOICES or re.search(r"[,{}*?\[]", "".join(choices)):
        return f"{escaped(start)}*{escaped(end)}"
    return f"{escaped(start)}{{{','.join(choices)}}}{escaped(end)}"


def escaped(name: str) -> str:
    """Returns a glob that matches this name. A comma becomes `?`, since flags take lists with commas."""
    return re.sub(r"[*?\[]", r"[\g<0>]", name).replace(",", "?")
