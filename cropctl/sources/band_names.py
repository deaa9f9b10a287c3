"""`{band}` in `input.name`: which files are the channels of one image, and in which order."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cropctl.config.keys import InputConfig
from cropctl.core.names import normalised
from cropctl.sources.name_patterns import BAND, STEM, NamePattern

_WILDCARDS = re.compile(r"(\{stem\}|\{band\}|\*)")
_NUMBER = re.compile(r"(\d+)")


class BandName(NamedTuple):
    """What the name of a band's file says."""

    stem: str  # with the folders that lie above the pattern
    band: str


class BandPattern(NamePattern):
    """A name pattern with `{band}`. It may span folders, as `{band}/{stem}` does, and have `*` for any text.

    `{band}` is one of `bands`, or without those as few letters as can be. The pattern of such images' masks
    is written alike, with a fixed word for it.
    """

    def __init__(self, text: str, bands: Sequence[str] | None) -> None:
        self.text = text
        self.is_bare = False
        # Without a list of bands it fits nearly any name, so a mask's pattern must win over it.
        self.strictness = (len(text) if bands or BAND not in text else 0, False)
        self._shown = text
        band = "[^/]+?"
        if bands:
            band = "|".join(re.escape(normalised(name)) for name in sorted(bands, key=len, reverse=True))
        expressions = {STEM: "([^/]+)", BAND: f"(?P<band>{band})", "*": "[^/]*"}
        without_extension, ending = self._split_off_extension(text)
        parts = [expressions.get(part) or re.escape(part) for part in _WILDCARDS.split(without_extension)]
        self._regex = re.compile(f"(.*/|){''.join(parts)}{ending}", re.DOTALL)

    def parse(self, name: str) -> BandName | None:
        """Returns None if the name does not fit. The parts of a stem that the band divides are joined."""
        match = self._regex.fullmatch(normalised(name))
        if not match:
            return None
        folders, *stems = match.groups()
        band = ""
        if BAND in self.text:
            first_stem_group = 2  # groups count from 1, and the first holds the folders
            band = stems.pop(self._regex.groupindex["band"] - first_stem_group)
        return BandName(folders + "_".join(stems), band)

    def stem_in(self, name: str) -> str | None:
        parsed = self.parse(name)
        return parsed.stem if parsed else None


def pattern_of_images(config: InputConfig) -> NamePattern:
    if BAND in config.name:
        return BandPattern(config.name, config.bands)
    return NamePattern(config.name)


def pattern_of_companions(text: str, config: InputConfig) -> NamePattern:
    if BAND in config.name and text != STEM:
        return BandPattern(text, None)
    return NamePattern(text)


def in_natural_order(bands: Iterable[str]) -> list[str]:
    """Sorts numbers by their value: B2 comes before B10, and B8A between B08 and B09."""
    return sorted(bands, key=_natural_key)


def _natural_key(band: str) -> tuple[list[str | int], str]:
    parts: list[str | int] = []
    for position, part in enumerate(_NUMBER.split(band)):
        parts.append(int(part) if position % 2 else part.lower())
    return parts, band
