"""Masks, pairs and predictions: files that belong to an image or a tile by their name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core.caching import cached_attribute
from cropctl.core.findings import Findings, WarningKind
from cropctl.core.names import NameIndex, extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Role
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS, NEWER_EXTENSIONS
from cropctl.sources.inputs import Inputs
from cropctl.sources.name_advice import advice_on_names
from cropctl.sources.naming import STEM, Naming, PairingRule, pairing_rules
from cropctl.sources.source import FileRef, Source
from cropctl.storage import path_within
from cropctl.storage.listing import Listing

ANY_TAG = ".*"  # after a stem, finds a prediction with a word before its extension: `KEY.png.npy`
_SCALE_TAG = re.compile(r"[_-]?x\d\Z")  # DIV2K and its kin pair 0001x4.png with 0001.png
_FEW_FOLDERS = 4  # as many as a dataset's splits might be

UNUSED_COMPANIONS = WarningKind(
    "masks_without_image",
    "masks or pairs belong to no image, which may be missing or misnamed",
    "add the images, or move these away",
)
UNUSED_PREDICTIONS = WarningKind(
    "predictions_without_tile",
    "predictions name no tile, and are not used",
    "predict again on these tiles, into an empty folder",
)


class CompanionFolder:
    """The files of one kind (mask, pair or prediction), by the name of the image that each is for."""

    def __init__(self, kind: str, pattern: str, inputs: Inputs, image_naming: Naming) -> None:
        self._kind, self._images, self._image_naming = kind, inputs.images, image_naming
        self.listing, self._root = inputs.listings[f"{kind}s"], inputs.roots[f"{kind}s"]
        self._naming = Naming(self.listing.glob, pattern)
        # Its path within the images' folder, if it lies there
        self.place = path_within(self._images.folder.location, self.listing.folder.location)

    def index(self) -> None:
        """Files each picture under its image's name, by the first rule under which any image finds one."""
        image_names = self._images_among_them()
        rules = pairing_rules(self._image_naming, self._naming)
        for rule in rules:
            self._index_by(rule, image_names)
            if len(rules) == 1 or any(self._paired_images()):
                return
        self._index_by(rules[0], image_names)  # the listing of tars does not have their images' names

    def _index_by(self, rule: PairingRule, image_names: Table[bool]) -> None:
        self._rule, self._files = rule, NameIndex[FileRef](may_move_to_disk=True)
        self._claimed: Table[bool] = Table()  # by the name of each file
        self.strays: Counter[str] = Counter()  # files that are no pictures, by reason
        self.misnamed = self.unclaimed = 0
        self.is_used = False
        # Two files that are both named outright belong together, whatever they are called.
        are_two_files = self.listing.is_one_file and self._images.is_one_file
        only_stem = are_two_files and stem_of(next(iter(self._images)).name)
        for entry in self.listing:
            if reason := self.listing.why_ignored(entry.name, EXTENSIONS):
                self.strays[reason] += 1
            elif not image_names.get(entry.name):
                stem = only_stem or self._naming.pattern.stem_in(rule(self._naming, entry.name))
                self._add(stem, FileRef(f"{self._kind}s", *entry))

    def _paired_images(self) -> Iterator[str]:
        names = (entry.name for entry in self._images if not self._images.why_ignored(entry.name, EXTENSIONS))
        images = (name for name in names if self._image_naming.pattern.fits(name) and not self.holds(name))
        return (name for name in images if self._files.find(self.stems_for(name, stem_of(name))))

    def _images_among_them(self) -> Table[bool]:
        """The names of the images, if they share this folder and would pass for files of this kind."""
        images, names = self._images, Table[bool]()
        if self.place != "" or not self.listing.is_whole_folder:
            return names
        ours, theirs = self._naming.pattern, self._image_naming.pattern
        if ours.text == theirs.text and images.is_whole_folder:
            way_out = self.advice() or (
                f'tell them apart by a name pattern: "{STEM}_{self._kind}" or "{STEM}.png"'
            )
            if images.is_cropctl_output:
                way_out = f"give the {self._kind}s a folder of their own"
            raise PipelineError(f"{images.where} holds both the images and their {self._kind}s", f"{way_out}")
        if images.is_one_file or ours.text == theirs.text or theirs.strictness > ours.strictness:
            for entry in images:
                names[entry.name] = theirs.fits(entry.name)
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
        return self._claimed.get(name) is not None

    def stems_for(self, image: str, key: str) -> list[str]:
        """The names under which an image's file may be, in the order in which they are tried."""
        pattern, path = self._image_naming.pattern, self._rule(self._image_naming, image)
        stems = [key] if path == image else []
        stems += path, stem_of(path)
        if not pattern.is_bare and (shared := pattern.stem_in(path)):
            stems.insert(0, shared)
        if self._kind == "pair":
            stems.append(_SCALE_TAG.sub("", stem_of(path)))
        return stems

    def claim(self, owner: str, stems: Iterable[str], extension: str | None = None) -> FileRef | None:
        """Takes the file for the first of `stems` that has one. Of several, one with `extension` wins."""
        found = self._files.find(stems, lambda ref: extension_of(ref.name) == extension, _is_common)
        for ref in found:
            if not self._claimed.get(ref.name):
                self._claimed[ref.name] = True
                self.unclaimed -= 1
                self.is_used = True
        if len(found) > 1:
            first, second, *_ = sorted(self._root.show(ref.name) for ref in found)
            raise InputError(f"{owner} has two {self._kind}s, {first} and {second}", "remove one")
        return found[0] if found else None

    def unclaimed_files(self) -> Iterator[str]:
        names = self._claimed.items() if self.unclaimed else ()
        return (self._root.show(name) for name, is_claimed in names if not is_claimed)

    @property
    def are_all_wanted(self) -> bool:
        """With one file as the images, or a glob that this path does not repeat, the user chose only some."""
        is_same_glob = self._naming.glob.wildcards == self._image_naming.glob.wildcards
        return self._images.is_whole_folder or (is_same_glob and self._rule is not Naming.whole_path)

    def expected_name(self, stem: str) -> str:
        return self._root.show(self._naming.pattern.name_for(stem))

    def why_missing(self, image: str) -> str:
        """What follows `IMAGE has no`: the file that was looked for, and the way out."""
        kind, folder = self._kind, _first_folder(image)
        expected = f"among {self._root.show(self.listing.glob)}"
        if self._rule is Naming.whole_path:
            expected = self.expected_name(self._image_naming.pattern.stem_in(image) or stem_of(image))
        others, (first, *below) = self._paired_folders, self._images.glob.split("/")
        may_be_splits = folder and all(others) and 1 < len(others) <= _FEW_FOLDERS and first != "**"
        if may_be_splits and folder not in others:
            glob = "/".join([f"{{{','.join(others)}}}", *below])
            way_out = f"nothing in {folder}/ has one, so add them, or end the images' path in '{glob}'"
            return f"{kind} {expected}; {way_out}"
        return f"{kind} {expected}; add it, or correct the name pattern (--{kind}-name)"

    @cached_attribute
    def _paired_folders(self) -> list[str]:
        """The first folders in which any image has its file. A test split often has none."""
        return sorted(set(map(_first_folder, self._paired_images())))

    def advice(self) -> str | None:
        """The settings under which the images would find these files, if there are any."""
        given = self._image_naming.pattern.text, self._naming.pattern.text
        return advice_on_names(self._images, self.listing, self._kind, given)


class Companions(NamedTuple):
    """All the companion files of a job."""

    folders: dict[str, CompanionFolder]  # by kind
    images: Listing
    naming: Naming  # of the images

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
                missing.append(self.folders[role].why_missing(source.name))
        if missing:
            raise InputError(f"{shown} has no {missing[0]}")
        metas = {role: meta for role, meta in source.metas.items() if role not in self.folders}
        return source._replace(files={role: files[role] for role in ROLES if role in files}, metas=metas)

    def _claim(self, role: Role, source: Source, shown: str) -> FileRef | None:
        folder, shares_its_stem = self.folders[role], source.key != stem_of(source.name)
        extension = extension_of(source.name) if shares_its_stem else None
        return folder.claim(shown, folder.stems_for(source.name, source.key), extension)

    def check_any_is_used(self) -> None:
        """If no image has found its file, and other patterns would mend that, says so once for them all."""
        for role in ROLES[1:]:
            if (folder := self.folders.get(role)) and not folder.is_used and (advice := folder.advice()):
                raise PipelineError(
                    f"no image in {self.images.where} finds its {role} in {folder.listing.where}", f"{advice}"
                )

    def warn_of_unclaimed(self, findings: Findings) -> None:
        for kind, folder in self.folders.items():
            for name in folder.unclaimed_files() if folder.are_all_wanted else ():
                findings.warn(UNUSED_PREDICTIONS if kind == "prediction" else UNUSED_COMPANIONS, name)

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


def _first_folder(name: str) -> str:
    return name[: max(name.find("/"), 0)]


def find_companions(config: Config, inputs: Inputs) -> Companions:
    folders, naming = {}, Naming(inputs.images.glob, config.input.name)
    for kind, given in {"mask": config.input.masks, "pair": config.input.pairs, "prediction": None}.items():
        if f"{kind}s" in inputs.listings:
            folders[kind] = CompanionFolder(kind, given.name if given else STEM, inputs, naming)
            folders[kind].index()
    return Companions(folders, inputs.images, naming)
