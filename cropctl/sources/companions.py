"""Masks, pairs and predictions: files that belong to an image or a tile by their name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core.names import NameIndex, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Role
from cropctl.core.warnings import WarningKind, Warnings
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS, NEWER_EXTENSIONS
from cropctl.sources.inputs import Inputs
from cropctl.sources.source import FileRef, Source
from cropctl.storage import path_within
from cropctl.storage.listing import Listing

ANY_TAG = ".*"  # after a stem, finds a prediction with a word before its extension: `KEY.png.npy`
_SCALE_TAG = re.compile(r"[_-]?x\d\Z")  # DIV2K and its kin pair 0001x4.png with 0001.png

UNUSED_COMPANIONS = WarningKind(
    "masks_without_image",
    "masks or pairs belong to no image, which may be missing or misnamed; add the images, or move these away",
)
UNUSED_PREDICTIONS = WarningKind(
    "predictions_without_tile",
    "predictions name no tile, and are not used; predict again on these tiles, into an empty folder",
)


class CompanionFolder:
    """The files of one kind (mask, pair or prediction), by the name of the image that each is for."""

    def __init__(self, kind: str, pattern: str, inputs: Inputs) -> None:
        self._kind, self._pattern = kind, _NamePattern(pattern)
        self.listing, self._root = inputs.listings[f"{kind}s"], inputs.roots[f"{kind}s"]
        self._files = NameIndex[FileRef](may_move_to_disk=True)
        self._claimed: Table[bool] = Table()  # by the name of each file
        self.place: str | None = None  # its path within the images' folder, if it lies there
        self.strays: Counter[str] = Counter()  # files that are no pictures, by reason
        self.misnamed = self.unclaimed = 0

    def index(self, images: Listing) -> None:
        """Goes through the listing, and files each picture under its image's name."""
        self.place = path_within(images.folder.location, self.listing.folder.location)
        image_names = self._images_among_them(images)
        # Two files that are both named outright belong together, whatever they are called.
        only_stem = self.listing.is_one_file and images.is_one_file and stem_of(next(iter(images)).name)
        for entry in self.listing:
            if reason := self.listing.why_ignored(entry.name, EXTENSIONS):
                self.strays[reason] += 1
            elif not image_names.get(entry.name):
                self._add(only_stem or self._pattern.stem_in(entry.name), FileRef(f"{self._kind}s", *entry))

    def _images_among_them(self, images: Listing) -> Table[bool]:
        """The names of the images, if they share this folder and only their own path tells them apart."""
        names: Table[bool] = Table()
        if (
            self.place == ""
            and self.listing.is_whole_folder
            and (self._pattern.is_bare or images.is_one_file)
        ):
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
        self._claimed[ref.name] = False
        self.unclaimed += 1
        if self._kind == "prediction" and (untagged := stem_of(stem)) != stem:
            self._files.add(untagged + ANY_TAG, ref)

    def holds(self, name: str) -> bool:
        """Whether a name in the listing of the images is really one of these files."""
        if self.place != "":
            return self.place is not None and name.startswith(f"{self.place}/")
        stem = self._pattern.stem_in(name)
        return stem is not None and any(ref.name == name for ref in self._files.find([stem]))

    def claim(self, owner: str, stems: Iterable[str], extension: str | None = None) -> FileRef | None:
        """Takes the file for the first of `stems` that has one. Of several, one with `extension` wins."""
        found = self._files.find(stems, lambda ref: extension_of(ref.name) == extension, _is_common)
        for ref in found:
            if not self._claimed.get(ref.name):
                self._claimed[ref.name] = True
                self.unclaimed -= 1
        if len(found) > 1:
            first, second, *_ = sorted(self._root.show(ref.name) for ref in found)
            raise InputError(f"{owner} has two {self._kind}s, {first} and {second}; remove one")
        return found[0] if found else None

    def unclaimed_files(self) -> Iterator[str]:
        names = self._claimed.items() if self.unclaimed else ()
        return (self._root.show(name) for name, is_claimed in names if not is_claimed)

    def expected_name(self, stem: str) -> str:
        return self._root.show(self._pattern.name_for(stem))


class Companions(NamedTuple):
    """All the companion files of a job."""

    folders: dict[str, CompanionFolder]  # by kind
    images: Listing

    def is_companion(self, name: str) -> bool:
        """Whether a name in the listing of the images is a mask or a pair, and so no image."""
        return not self.images.is_one_file and any(folder.holds(name) for folder in self.folders.values())

    def attached(self, source: Source, shown: str, roles: Collection[Role]) -> Source:
        """Returns the source with a file for each of the job's `roles`, or raises an `InputError`."""
        files, missing = dict(source.files), []
        for role in ROLES[1:]:
            if role not in self.folders:
                if role in roles and role not in files:
                    missing.append(f"{role}, as other samples in the tars do; add it")
            elif ref := self._claim(role, source, shown):
                files[role] = ref
            else:
                expected = self.folders[role].expected_name(stem_of(source.name))
                missing.append(f"{role} {expected}; add it, or correct the name pattern (--{role}-name)")
        if missing:
            raise InputError(f"{shown} has no {missing[0]}")
        metas = {role: meta for role, meta in source.metas.items() if role not in self.folders}
        return source._replace(files={role: files[role] for role in ROLES if role in files}, metas=metas)

    def _claim(self, role: Role, source: Source, shown: str) -> FileRef | None:
        stem = stem_of(source.name)
        stems = [source.key, source.name, stem]
        if role == "pair":
            stems.append(_SCALE_TAG.sub("", stem))
        shares_its_stem = source.key != stem
        return self.folders[role].claim(shown, stems, extension_of(source.name) if shares_its_stem else None)

    def warn_of_unclaimed(self, warnings: Warnings) -> None:
        """With a glob or one file as the images, the user has chosen to use only some of the masks."""
        for kind, folder in self.folders.items() if self.images.is_whole_folder else ():
            for name in folder.unclaimed_files():
                warnings.add(UNUSED_PREDICTIONS if kind == "prediction" else UNUSED_COMPANIONS, name)

    def ignored(self) -> Counter[str]:
        """Counts the files that no image took. Each is counted once, even where kinds share a folder."""
        users = Counter([self.images.where, *(folder.listing.where for folder in self.folders.values())])
        ignored: Counter[str] = Counter()
        strays: dict[str, Counter[str]] = {}
        for kind, folder in self.folders.items():
            ignored[f"{kind}s without {'a tile' if kind == 'prediction' else 'an image'}"] = folder.unclaimed
            if folder.place is None:
                strays[folder.listing.where] = folder.strays
            if folder.place != "" and users[folder.listing.where] == 1:
                ignored[f"{kind}s that do not fit the name pattern"] = folder.misnamed
        return sum(strays.values(), +ignored)


def _is_common(ref: FileRef) -> bool:
    return extension_of(ref.name) not in NEWER_EXTENSIONS


def find_companions(config: Config, inputs: Inputs) -> Companions:
    folders = {}
    for kind, given in {"mask": config.input.masks, "pair": config.input.pairs, "prediction": None}.items():
        if f"{kind}s" in inputs.listings:
            folders[kind] = CompanionFolder(kind, given.name if given else "{stem}", inputs)
            folders[kind].index(inputs.images)
    return Companions(folders, inputs.images)


class _NamePattern:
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
