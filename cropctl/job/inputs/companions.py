"""Masks, pairs and predictions: files that belong to an image or a tile by their name."""

import re
import unicodedata
from collections import Counter

from cropctl.errors import InputError, PipelineError
from cropctl.images import EXTENSIONS
from cropctl.job.context import Root
from cropctl.job.inputs.listing import Listing
from cropctl.job.sources import Ref, stem_of
from cropctl.job.table import Table
from cropctl.storage import path_within


class Companions:
    """The files of one folder, by the relative path of the image that each is for."""

    def __init__(self, kind: str, listing: Listing, root: Root, pattern: str, ignored: Counter[str]) -> None:
        self._kind, self._root, self._pattern = kind, root, pattern
        self._has_extension = pattern[pattern.rfind(".") :].lower() in EXTENSIONS
        before, after = map(re.escape, (stem_of(pattern) if self._has_extension else pattern).split("{stem}"))
        ending = f"(?i:{re.escape(pattern[pattern.rfind('.') :])})" if self._has_extension else r"\.[^./]+"
        self._regex = re.compile(f"(.*/|){before}([^/]+){after}{ending}", re.DOTALL)
        self._files: Table[list[Ref]] = Table()
        self._claimed: Table[bool] = Table()
        self.unclaimed = 0
        for entry in listing:
            if reason := listing.why_ignored(entry.name):
                ignored[reason] += 1
            elif match := self._regex.fullmatch(entry.name):
                stem = _normal(match[1] + match[2])
                self._files[stem] = [*(self._files.get(stem) or ()), Ref(f"{kind}s", *entry)]
                self.unclaimed += 1

    def place_among(self, images: Listing) -> str | None:
        """The prefix of these files' names in the listing of the images, if they are in it."""
        inside = path_within(images.folder.location, self._root.folder.location)
        if inside == "" and self._pattern == "{stem}" and not images.is_one_file:
            raise PipelineError(
                f"{images.where} holds both the images and their {self._kind}s; tell them apart with "
                f'a name pattern, such as "{{stem}}_{self._kind}" or "{{stem}}.png"'
            )
        return inside and f"{inside}/"

    def is_one(self, name: str) -> bool:
        return bool(self._regex.fullmatch(name))

    def find(self, owner: str, *stems: str) -> Ref | None:
        """The file for the first of `stems` that has one."""
        for stem in map(_normal, stems):
            if found := self._files.get(stem):
                if not self._claimed.get(stem):
                    self._claimed[stem] = True
                    self.unclaimed -= len(found)
                if len(found) > 1:
                    first, second, *_ = sorted(self._root.show(ref.name) for ref in found)
                    raise InputError(f"{owner} has two {self._kind}s, {first} and {second}; remove one")
                return found[0]
        return None

    def expected_name(self, stem: str) -> str:
        folder, slash, base = stem.rpartition("/")
        name = folder + slash + self._pattern.replace("{stem}", base)
        return self._root.show(name if self._has_extension else f"{name}.*")


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter
