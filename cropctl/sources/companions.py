"""Masks, pairs and predictions: files that belong to an image or a tile by their name."""

import re
from collections import Counter
from collections.abc import Iterable

from cropctl.core.names import NameIndex, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.sources.job import Root
from cropctl.sources.source import FileRef
from cropctl.storage import path_within
from cropctl.storage.listing import Listing

ANY_TAG = ".*"  # after a stem, finds a prediction with a word before its extension: `KEY.png.npy`


class Companions:
    """The files of one listing, by the relative path of the image that each is for."""

    def __init__(self, kind: str, listing: Listing, root: Root, pattern: str, images: Listing) -> None:
        self._kind, self._root, self._pattern = kind, root, _Pattern(pattern)
        self._files = NameIndex[FileRef](may_move_to_disk=True)
        self._claimed: Table[bool] = Table()
        self.place = path_within(images.folder.location, listing.folder.location)  # among the images
        self.strays: Counter[str] = Counter()  # files that are no pictures, by reason
        self.misnamed = self.unclaimed = 0

        image_names = self._images_in(listing, images)
        # Two files that are both named outright belong together, whatever they are called.
        only_stem = listing.is_one_file and images.is_one_file and stem_of(next(iter(images)).name)
        for entry in listing:
            if reason := listing.why_ignored(entry.name, EXTENSIONS):
                self.strays[reason] += 1
            elif not image_names.get(entry.name):
                self._add(only_stem or self._pattern.stem_in(entry.name), FileRef(f"{kind}s", *entry))

    def _images_in(self, listing: Listing, images: Listing) -> Table[bool]:
        """The files of a shared folder that only the images' own path, a glob or a file, tells apart."""
        names: Table[bool] = Table()
        if self.place == "" and listing.is_whole_folder and (self._pattern.is_bare or images.is_one_file):
            if images.is_whole_folder:
                way_out = f'tell them apart by a name pattern: "{{stem}}_{self._kind}" or "{{stem}}.png"'
                if images.is_cropctl_output:
                    way_out = f"give the {self._kind}s a folder of their own"
                raise PipelineError(
                    f"{images.where} holds both the images and their {self._kind}s; {way_out}"
                )
            for entry in images:
                names[entry.name] = True
        return names

    def _add(self, stem: str | None, ref: FileRef) -> None:
        if stem is None:
            self.misnamed += 1
            return
        self._files.add(stem, ref)
        self.unclaimed += 1
        if self._kind == "prediction" and (untagged := stem_of(stem)) != stem:
            self._files.add(untagged + ANY_TAG, ref)

    def holds(self, name: str) -> bool:
        """Whether a name in the listing of the images is no image, but one of these."""
        if self.place != "":
            return self.place is not None and name.startswith(f"{self.place}/")
        stem = self._pattern.stem_in(name)
        return stem is not None and any(ref.name == name for ref in self._files.find([stem]))

    def find(self, owner: str, stems: Iterable[str], extension: str | None = None) -> FileRef | None:
        """The file for the first of `stems` that has one. Of several, one with `extension` is meant."""
        found = self._files.find(stems, lambda ref: extension_of(ref.name) == extension)
        if not found:
            return None
        for ref in found:
            if not self._claimed.get(ref.name):
                self._claimed[ref.name] = True
                self.unclaimed -= 1
        if len(found) > 1:
            first, second, *_ = sorted(self._root.show(ref.name) for ref in found)
            raise InputError(f"{owner} has two {self._kind}s, {first} and {second}; remove one")
        return found[0]

    def expected_name(self, stem: str) -> str:
        return self._root.show(self._pattern.name_for(stem))


class _Pattern:
    """A file name with `{stem}` in it. Unless it ends in an extension, any will do."""

    def __init__(self, text: str) -> None:
        self.is_bare = text == "{stem}"
        extension = extension_of(text)
        has_extension = extension in EXTENSIONS
        self._shown = text if has_extension else f"{text}.*"
        before, after = map(re.escape, (text[: -len(extension)] if has_extension else text).split("{stem}"))
        ending = f"(?i:{re.escape(extension)})" if has_extension else r"\.[^./]+"
        self._regex = re.compile(f"(.*/|){before}([^/]+){after}{ending}", re.DOTALL)

    def stem_in(self, name: str) -> str | None:
        match = self._regex.fullmatch(name)
        return match[1] + match[2] if match else None

    def name_for(self, stem: str) -> str:
        folder, slash, base = stem.rpartition("/")
        return folder + slash + self._shown.replace("{stem}", base)
