"""Masks, pairs and predictions: pictures that belong to an image or a tile by their name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from cropctl.config.keys import Config
from cropctl.core.caching import cached_attribute
from cropctl.core.findings import Findings, WarningKind
from cropctl.core.names import extension_of, stem_of
from cropctl.core.table import Table
from cropctl.core.types import ROLES, Role
from cropctl.errors import InputError, PipelineError
from cropctl.sources.band_names import pattern_of_companions, pattern_of_images
from cropctl.sources.file_index import FileIndex
from cropctl.sources.inputs import Inputs
from cropctl.sources.name_patterns import (
    STEM,
    NamePattern,
    Naming,
    PairingRule,
    advice_on_names,
    pairing_rules,
)
from cropctl.sources.picture_files import PictureFile
from cropctl.sources.source import BandFile, FileRef, Root, Source
from cropctl.storage.listing import Listing
from cropctl.storage.locations import path_within

COMPANION_ROLES = ROLES[1:]
ANY_TAG = ".*"  # after a stem, finds a prediction with a word before its extension: `KEY.png.npy`
_SCALE_TAG = re.compile(r"[_-]?x\d\Z")  # DIV2K and its kin pair 0001x4.png with 0001.png
_ANY_IMAGE = "*"  # the name of a file that belongs to every image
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

    def __init__(
        self, kind: str, pattern: NamePattern, inputs: Inputs, index: FileIndex, image_naming: Naming
    ) -> None:
        self.root = f"{kind}s"
        self.listing = inputs.listings[self.root]
        # Its path within the images' folder, if it lies there
        self.place = path_within(inputs.images.folder.location, self.listing.folder.location)
        self._kind = kind
        self._index = index
        self._images = inputs.images
        self._show = inputs.roots[self.root].show
        self._image_naming = image_naming
        self._naming = Naming(self.listing.glob, pattern)
        self._serves_all = kind != "prediction" and _is_one_map(inputs.roots[self.root], self.listing)
        self._choose_rule()

    def _choose_rule(self) -> None:
        """Files each picture under its image's name, by the first rule under which any image finds one."""
        image_names = self._images_among_them()
        rules = pairing_rules(self._image_naming, self._naming)
        for rule in rules:
            self._file_by(rule, image_names)
            if len(rules) == 1 or any(self._paired_images()):
                return
        self._file_by(rules[0], image_names)  # the listing of tars does not have their images' names

    def _file_by(self, rule: PairingRule, image_names: Table[bool]) -> None:
        self._rule = rule
        # A prediction is named by a program, and for a key, in which percent-encoding has a meaning.
        self.files = self._index.new_named_files(
            self.root, None if self._kind == "prediction" else self._wanted_names
        )
        self.misnamed = 0
        for row in self._index.pictures(self.root):
            if image_names.get(row[0]):
                continue
            stem = self._stem_to_file_under(row[0])
            if stem is None:
                self.misnamed += 1
            elif self._kind == "prediction" and stem_of(stem) != stem:
                self.files.add(row, stem, stem_of(stem) + ANY_TAG)
            else:
                self.files.add(row, stem)

    def _stem_to_file_under(self, name: str) -> str | None:
        if self._serves_all:
            return _ANY_IMAGE
        if self.listing.is_one_file and self._images.is_one_file:
            # Two files that are both named outright belong together, whatever they are called.
            return stem_of(next(iter(self._images)).name)
        return self._naming.pattern.stem_in(self._rule(self._naming, name))

    def _images_among_them(self) -> Table[bool]:
        """Returns the images' names, if they share this folder and would pass for files of this kind."""
        images = self._images
        names = Table[bool]()
        if self.place != "" or not self.listing.is_whole_folder:
            return names
        pattern = self._naming.pattern
        image_pattern = self._image_naming.pattern
        is_same_pattern = pattern.text == image_pattern.text
        if is_same_pattern and images.is_whole_folder:
            raise PipelineError(
                f"{images.where} holds both the images and their {self._kind}s",
                self._remedy_for_shared_folder(),
            )
        if images.is_one_file or is_same_pattern or image_pattern.strictness > pattern.strictness:
            for entry in images:
                names[entry.name] = image_pattern.fits(entry.name)
        return names

    def _remedy_for_shared_folder(self) -> str:
        if self._images.is_cropctl_output:
            return f"give the {self._kind}s a folder of their own"
        return self.advice() or f'tell them apart by a name pattern: "{STEM}_{self._kind}" or "{STEM}.png"'

    def _image_names(self) -> Iterator[str]:
        for name, _, _, _ in self._index.pictures("images"):
            if self._image_naming.pattern.fits(name) and not self.holds(name):
                yield name

    def _wanted_names(self) -> Iterator[str]:
        for name in self._image_names():
            yield from self.stems_for(name, stem_of(name))

    def _paired_images(self) -> Iterator[str]:
        for name in self._image_names():
            if self.files.find(self.stems_for(name, stem_of(name))):
                yield name

    def holds(self, name: str) -> bool:
        """True if a name in the listing of the images is really one of these files."""
        if self.place is None:
            return False
        if self.place == "":
            return self.files.holds(name)
        if not name.startswith(f"{self.place}/"):
            return False
        return not self.listing.is_one_file or self.files.holds(name.removeprefix(f"{self.place}/"))

    def stems_for(self, image: str, key: str) -> list[str]:
        """Returns the names under which an image's file may be, in the order in which they are tried."""
        if self._serves_all:
            return [_ANY_IMAGE]
        pattern = self._image_naming.pattern
        path = self._rule(self._image_naming, image)
        stems = []
        if not pattern.is_bare and (shared_stem := pattern.stem_in(path)):
            stems.append(shared_stem)
        if path == image:
            stems.append(key)
        stems += [path, stem_of(path)]
        if self._kind == "pair":
            stems.append(_SCALE_TAG.sub("", stem_of(path)))
        return stems

    def claim_for(self, source: Source) -> list[FileRef]:
        """Claims the files that fit an image. Of a.jpg and a.png, each prefers one with its own extension."""
        shares_its_stem = source.key != stem_of(source.name)
        extension = extension_of(source.name) if shares_its_stem else None
        stems = self.stems_for(_listed_name(source), source.key)
        return self.files.claim(stems, lambda file: extension_of(file.name) == extension)

    def claim_bands_for(self, source: Source, shown: str) -> tuple[BandFile, ...]:
        """Claims the files that are named as an image's bands are: one for each band, or none at all."""
        bands = []
        for band in source.bands:
            found = self.files.claim([stem_of(self._rule(self._image_naming, band.file.name))])
            if len(found) > 1:
                raise self.too_many(f"the band {band.name} of {shown}", found)
            bands += [BandFile(band.name, file) for file in found]
        missing = {band.name for band in source.bands} - {band.name for band in bands}
        if bands and missing:
            raise InputError(
                f"the {self._kind} of {shown} lacks the band {min(missing)}",
                "add it, or name the bands that both have with --bands",
            )
        return tuple(bands)

    def too_many(self, owner: str, files: Iterable[FileRef]) -> InputError:
        first, second, *_ = sorted(self._show(file.name) for file in files)
        return InputError(f"{owner} has two {self._kind}s, {first} and {second}", "remove one")

    def missing(self, owner: str, image: str) -> InputError:
        """Returns the error for an image that has no file here, with the name that was looked for."""
        if self._rule is Naming.whole_path:
            expected = self.expected_name(self._image_naming.pattern.stem_in(image) or stem_of(image))
        else:
            expected = f"among {self._show(self.listing.glob)}"
        remedy = f"add it, or correct the name pattern (--{self._kind}-name)"
        folder = _first_folder(image)
        paired = self._paired_folders
        first_wildcard, *below = self._images.glob.split("/")
        may_be_splits = folder and all(paired) and 1 < len(paired) <= _FEW_FOLDERS and first_wildcard != "**"
        if may_be_splits and folder not in paired:
            glob = "/".join([f"{{{','.join(paired)}}}", *below])
            remedy = f"nothing in {folder}/ has one, so add them, or end the images' path in '{glob}'"
        return InputError(f"{owner} has no {self._kind} {expected}", remedy)

    @cached_attribute
    def _paired_folders(self) -> list[str]:
        """The first folders in which any image has its file. A test split often has none."""
        return sorted(set(map(_first_folder, self._paired_images())))

    def expected_name(self, stem: str) -> str:
        return self._show(self._naming.pattern.name_for(stem))

    def warn_of_unclaimed(self, findings: Findings) -> None:
        # With one file as the images, or a glob that this path does not repeat, the user chose only some.
        is_same_glob = self._naming.glob.wildcards == self._image_naming.glob.wildcards
        if not (self._images.is_whole_folder or (is_same_glob and self._rule is not Naming.whole_path)):
            return
        warning = UNUSED_PREDICTIONS if self._kind == "prediction" else UNUSED_COMPANIONS
        for name in self.files.unclaimed():
            findings.warn(warning, self._show(name))

    def advice(self) -> str | None:
        """Returns the settings under which the images would find these files, if there are any."""
        patterns = self._image_naming.pattern.text, self._naming.pattern.text
        return advice_on_names(self._images, self.listing, self._kind, patterns)


class Companions(NamedTuple):
    """All the companion files of a job."""

    folders: dict[str, CompanionFolder]  # by kind
    images: Listing
    naming: Naming  # of the images

    def is_companion(self, name: str) -> bool:
        """True if a name in the listing of the images is a mask or a pair, and so no image."""
        if self.images.is_one_file:
            return False
        return any(folder.holds(name) for folder in self.folders.values())

    def check_has_all(self, source: Source, shown: str, roles: Collection[Role]) -> None:
        """Raises an `InputError` unless the source has a file for each of the job's `roles`."""
        if source.problem:
            return
        for role in roles:
            if role in source.files:
                continue
            folder = self.folders.get(role)
            if not folder:
                raise InputError(f"{shown} has no {role}, as other samples in the tars do", "add it")
            if files := folder.claim_for(source):
                raise folder.too_many(shown, files)
            raise folder.missing(shown, _listed_name(source))

    def check_any_is_used(self) -> None:
        """If no image has found its file, and other patterns would fix that, says so once for them all."""
        for role in COMPANION_ROLES:
            folder = self.folders.get(role)
            if folder and not folder.files.is_used and (advice := folder.advice()):
                raise PipelineError(
                    f"no image in {self.images.where} finds its {role} in {folder.listing.where}", advice
                )

    def roots_outside_images(self) -> list[str]:
        """Returns the listings whose files are not the images' too. Of two at one path, it has one."""
        by_path = {f.listing.where: f.root for f in self.folders.values() if f.place is None}
        return list(by_path.values())

    def count_unclaimed(self) -> Counter[str]:
        """Counts the pictures that no image took. Each is counted once, even where kinds share a folder."""
        readers = Counter([self.images.where, *(folder.listing.where for folder in self.folders.values())])
        counts = Counter[str]()
        for kind, folder in self.folders.items():
            owner = "a tile" if kind == "prediction" else "an image"
            counts[f"{kind}s without {owner}"] = folder.files.unclaimed_count
            if folder.place != "" and readers[folder.listing.where] == 1:
                counts[f"{kind}s that do not fit the name pattern"] = folder.misnamed
        return +counts


def _is_one_map(root: Root, listing: Listing) -> bool:
    """True for one file that is georeferenced, such as a country's land cover. Each scene gets its part."""
    if not listing.is_one_file:
        return False
    try:
        geo = PictureFile(root, FileRef("", *next(listing.rows()))).header.info.geo
    except InputError:
        return False  # it fails when its turn comes
    return bool(geo and geo.affine and geo.has_crs)


def _listed_name(source: Source) -> str:
    """Returns the name that `input.name` fits. Of an image in several files, that is its first band's."""
    return source.bands[0].file.name if source.bands else source.name


def _first_folder(name: str) -> str:
    return name[: max(name.find("/"), 0)]


def find_companions(config: Config, inputs: Inputs, index: FileIndex) -> Companions:
    naming = Naming(inputs.images.glob, pattern_of_images(config.input))
    patterns = {"mask": STEM, "pair": STEM, "prediction": STEM}
    if config.input.masks:
        patterns["mask"] = config.input.masks.name
    if config.input.pairs:
        patterns["pair"] = config.input.pairs.name
    folders = {}
    for kind, pattern in patterns.items():
        if f"{kind}s" in inputs.listings:
            folders[kind] = CompanionFolder(
                kind, pattern_of_companions(pattern, config.input), inputs, index, naming
            )
    return Companions(folders, inputs.images, naming)
