"""Tells which parts of a path a glob spelled out, and which its wildcards matched."""

import re

from cropctl.core.names import normalised, stem_of
from cropctl.storage.listing import BRACES, WILDCARD

_BRACKETS = r"\[[!^]?\]?(?:\[:\w+:\]|[^\]])*\]"
_WILDCARDS = re.compile(rf"(?:[*?]|{_BRACKETS}|{BRACES.pattern})+")  # neighbours count as one
_ANY_DEPTH = "**"


class Glob:
    """A listing's pattern. Its methods take the names in that listing, which are known to match it."""

    def __init__(self, pattern: str) -> None:
        pattern = normalised(pattern)
        self._parts = pattern.split("/") if pattern else []
        self.fixed_folders = {part for part in self._parts if not WILDCARD.search(part)}
        self.wildcards = _WILDCARDS.findall(pattern)
        levels = (
            "((?:[^/]+/)*?)" if part == _ANY_DEPTH else f"({'[^/]*'.join(_texts_in(part))}/)"
            for part in self._parts
        )
        self._levels = re.compile("".join(levels) + "(.*)", re.DOTALL)

    def without_fixed_folders(self, name: str) -> str:
        """For `*/images`, `north/images/1.png` gives `north/1.png`."""
        *folders, (_, file) = self._aligned(name)
        return "/".join([*(folder for part, folder in folders if part not in self.fixed_folders), file])

    def matched_in_folders(self, name: str) -> list[str]:
        """For `site_*/images`, `site_7/images/1.png` gives `7`."""
        return [text for part, folder in self._aligned(name)[:-1] for text in _matched(part, folder)]

    def matched_in_file_name(self, name: str) -> list[str]:
        """For `*_sat.jpg`, `12_sat.jpg` gives `12`. The extension never counts."""
        part, file = self._aligned(name)[-1]
        return _matched(stem_of(part), stem_of(file))

    def _aligned(self, name: str) -> list[tuple[str, str]]:
        """Each folder of the name and then its file, with the part of the pattern that it matched."""
        name = normalised(name)
        match = self._levels.fullmatch(f"{name}/")
        if not match:  # stars that meet across braces
            return [(_ANY_DEPTH, piece) for piece in name.split("/")]
        return [
            (part, piece)
            for part, pieces in zip([*self._parts, _ANY_DEPTH], match.groups(), strict=True)
            for piece in pieces.split("/")[:-1]
        ]


def _texts_in(part: str) -> list[str]:
    """What stands before, between and after the wildcards, as regular expressions."""
    return [re.escape(text) for text in _WILDCARDS.split(part)]


def _matched(part: str, name: str) -> list[str]:
    match = re.fullmatch("(.*)".join(_texts_in(part)), name, re.DOTALL)
    return list(filter(None, match.groups())) if match else [name]
