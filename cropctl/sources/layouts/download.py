"""`Download`: the files of a dataset's folder as recognisers see them, and the `Reading`s that they return.

A path here starts from that folder, whose own path is empty.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from posixpath import basename
from typing import Any, NamedTuple

from cropctl.config.keys import Config
from cropctl.core.caching import cached_attribute
from cropctl.core.findings import Findings
from cropctl.core.names import extension_of, normalised, stem_of
from cropctl.errors import InputError, PipelineError, machine_fault
from cropctl.images.names import EXTENSIONS
from cropctl.sources.band_names import BandPattern
from cropctl.sources.layouts.file_groups import FileGroup, NameSet, by_extension
from cropctl.sources.layouts.table_survey import TableSurvey, survey_table
from cropctl.sources.layouts.words import LABEL_WORDS, is_named_as_mask, joined, lies_in, parts_of, words_in
from cropctl.sources.name_patterns import BAND
from cropctl.storage.listing import Listing
from cropctl.storage.locations import path_within

STRAY_SHARE = 0.05  # of the images: fewer files of a kind than this are notes, and say nothing of the set
PATH_KEYS = ("images", "masks.path", "pairs.path", "labels.path", "table.path")

_EXCERPTS = 128
_EXCERPT_LETTERS = 256
_MOST_SINGLE_FILES = 50  # of one kind in one folder. More are a collection of something, and not tables
_HEAD_BYTES = 64 << 10
_HIDDEN_NAMES = ("\0.", "\0Thumbs.db\0", "\0desktop.ini\0")


_Groups = dict[tuple[str, str], FileGroup]  # by their folder and extension


class Reading(NamedTuple):
    """One way to read a part of a download."""

    kind: str  # its key in `input`, which is also the word that ignores it
    what: str  # for the summary, such as `masks in gtFine`
    keys: Mapping[str, Any]  # of `input`, spelled as `masks.path` is
    claims: Collection[FileGroup | str] = ()  # what it reads or accounts for: groups, and single paths
    image_roots: Sequence[str] = ()  # of masks or pairs: the folders of the images that have them
    patterns: Sequence[str] = ()  # likewise: what `input.ignore` needs, to leave its pictures out
    is_minor: bool = False  # it is left out if there is any other reading
    labels_images: bool = True  # so that their folders are not taken for classes

    @property
    def folders(self) -> list[str]:
        """The folders of the groups that it claims."""
        return [claim.folder for claim in self.claims if isinstance(claim, FileGroup)]


class Leftover(NamedTuple):
    """Files that belong to the images, and that no reading has claimed."""

    cause: str
    word: str  # that `--ignore` takes
    keys: Mapping[str, Any] = {}  # that would read it, if any would
    purpose: str = ""  # of those keys, unless it is just to read it


class Download:
    """What a folder holds, and how much of it has been read. `accept` settles a reading."""

    def __init__(self, config: Config, listing: Listing, attached_endings: Collection[str]) -> None:
        self.config = config
        self.attached_endings = attached_endings  # of the files beside images that attachments read
        self.listing = listing
        self.findings = Findings()
        self.pictures: dict[str, FileGroup] = {}  # by folder
        self.others: list[FileGroup] = []
        self.masks_among_bands: set[str] = set()  # what `{band}` stands for in the names of masks
        self._band_files: list[str] = []  # their stems, by which a table may name its images
        self._sort_files()
        self.image_folders = list(self.pictures)  # those that hold the images, and not only their masks
        self.accepted: list[Reading] = []
        self.keys: dict[str, Any] = {}
        self._claimed: set[FileGroup | str] = set()
        self._named_paths = list(self._paths_in_pipeline())
        self._tables: dict[str, TableSurvey | None] = {}

    def _sort_files(self) -> None:
        groups: _Groups = {}
        for folder, names in self.listing.names_by_folder():
            for extension, text in by_extension(self._without_ignored(folder, names)):
                kind = "" if extension in EXTENSIONS else extension or "/"
                if (folder, kind) not in groups:
                    groups[folder, kind] = FileGroup(folder, "" if kind == "/" else kind)
                groups[folder, kind].add(text)
        if BAND in self.config.input.name:
            groups = self._with_bands_joined(groups)
        for folder, kind in sorted(groups):
            if kind:
                self.others.append(groups[folder, kind])
            else:
                self.pictures[folder] = groups[folder, kind]

    def _with_bands_joined(self, groups: _Groups) -> _Groups:
        """Lists one picture for all the bands of an image, under the name that its masks and labels share."""
        pattern = BandPattern(self.config.input.name, self.config.input.bands)
        any_band = BandPattern(self.config.input.name, None)
        joined_groups = {}
        paths = set()
        for (folder, kind), group in groups.items():
            if kind:
                joined_groups[folder, kind] = group
                continue
            for path in map(group.path, group.names):
                stem = pattern.stem_in(path)
                other = any_band.parse(path)
                if stem and (self.config.input.bands or not is_named_as_mask(path)):
                    paths.add(f"{stem}.tif")
                    self._band_files.append(normalised(stem_of(basename(path))))
                elif other and is_named_as_mask(other.band):
                    self.masks_among_bands.add(other.band)
                elif not other or is_named_as_mask(path):
                    paths.add(path)
        for path in sorted(paths):
            folder, _, name = path.rpartition("/")
            joined_groups.setdefault((folder, ""), FileGroup(folder, "")).add(f"{name}\0")
        return joined_groups

    def _without_ignored(self, folder: str, text: str) -> str:
        """Takes the names in a folder between NULs, and returns those that are inputs, each before a NUL."""
        listing = self.listing
        if listing.is_one_file or listing.is_hidden(f"{folder}/"):
            return ""
        if not (listing.ignored or listing.set_aside or any(hidden in text for hidden in _HIDDEN_NAMES)):
            return text[1:]
        names = text.split("\0")[1:-1]
        return "".join(f"{name}\0" for name in names if not listing.why_ignored(joined(folder, name)))

    @cached_attribute
    def excerpt(self) -> str:
        """Pieces from all over the pictures' names. What a fair share of the names have is in it too."""
        text = "".join(group.text for group in self.pictures.values())
        if len(text) <= _EXCERPTS * _EXCERPT_LETTERS:
            return text
        starts = range(0, len(text), len(text) // _EXCERPTS)
        return "\0".join(text[start : start + _EXCERPT_LETTERS] for start in starts)

    # --- What the user has said ---

    def given(self, key: str) -> Any:
        """Returns what the pipeline has for a key such as `masks.path`, or None if that is the default."""
        value: Any = self._given_input
        for part in key.split("."):
            value = value.get(part) if value else None
        return value

    @cached_attribute
    def _given_input(self) -> dict[str, Any]:
        return self.config.input.settings()

    def ignores(self, word: str) -> bool:
        return word in self.config.input.ignore

    @property
    def has_given_annotations(self) -> bool:
        """True if the user has named the masks, pairs or labels to read."""
        return any(self.given(f"{kind}.path") for kind in ("masks", "pairs", "labels"))

    @property
    def wants_labels(self) -> bool:
        return not (self.has_given_annotations or self.ignores("labels"))

    @property
    def has_rule_for_classes(self) -> bool:
        """True if the user takes the classes from the paths, and does not only list their names."""
        return bool(self.given("classes")) and not self.config.input.class_names

    def location_of(self, path: str) -> str:
        top = self.listing.folder.location
        return f"{top.removesuffix('/')}/{path}" if path else top

    def shown(self, path: str) -> str:
        """Returns a path as the user would type it."""
        return self.listing.folder.describe(path)

    def _paths_in_pipeline(self) -> Iterator[str]:
        """Yields what else the pipeline reads in the download, such as a file of boxes."""
        for location in self.config.inputs_named().values():
            if path := path_within(self.listing.folder.location, location):
                yield path

    # --- Claims ---

    def accept(self, reading: Reading) -> None:
        self.accepted.append(reading)
        self.claim(reading.claims)
        for key, value in reading.keys.items():
            if isinstance(value, list):
                value = self.keys.get(key, []) + value
            self.keys[key] = value

    def leave_out(self, reading: Reading) -> None:
        """Accounts for files that the user has chosen not to read."""
        self.claim(reading.claims)
        self.findings.choose(f"not read: {reading.what}")

    def claim(self, files: Collection[FileGroup | str]) -> None:
        self._claimed.update(files)

    def is_claimed(self, files: FileGroup | str) -> bool:
        path = files if isinstance(files, str) else files.folder
        return files in self._claimed or any(lies_in(path, named) for named in self._named_paths)

    def has_read(self, *kinds: str) -> bool:
        return any(reading.kind in kinds for reading in self.accepted)

    # --- The images, and the files that belong to them. Ask only once `image_folders` is settled ---

    @cached_attribute
    def image_count(self) -> int:
        return sum(self.pictures[folder].count for folder in self.image_folders)

    @cached_attribute
    def folders_above_images(self) -> set[str]:
        """Every folder that holds images, at any depth."""
        folders = {""}
        for folder in self.image_folders:
            folders.update(accumulate(parts_of(folder), joined))
        return folders

    def first_own_folder(self, folder: str) -> str:
        """Returns the name of the first folder on the way to this one that has no images below it."""
        parts = folder.split("/")
        for depth, part in enumerate(parts, 1):
            if "/".join(parts[:depth]) not in self.folders_above_images:
                return part
        return parts[-1]

    @cached_attribute
    def _image_stems(self) -> NameSet:
        stems = [self.pictures[folder].stems for folder in self.image_folders]
        return NameSet.union([*stems, NameSet.of(self._band_files)])

    def has_image(self, name: str) -> bool:
        """True if some image has this name, whatever its folder and its extension."""
        base = normalised(basename(name.replace("\\", "/")).strip())
        if extension_of(base) in EXTENSIONS:
            base = stem_of(base)
        return base in self._image_stems

    @cached_attribute
    def _groups_for_each_image(self) -> list[FileGroup]:
        counts = Counter[str]()
        for group in self.others:
            counts[group.extension] += group.count
        fewest = STRAY_SHARE * self.image_count
        groups = []
        matched_counts = defaultdict[str, float](float)
        for group in self.others:
            if counts[group.extension] >= fewest and (share := self._share_for_images(group)):
                groups.append(group)
                matched_counts[group.extension] += share * group.count
        return [group for group in groups if matched_counts[group.extension] >= fewest]

    def _share_for_images(self, group: FileGroup) -> float:
        share = sum(self.has_image(stem_of(name)) for name in group.sample) / len(group.sample)
        is_in_label_folder = not LABEL_WORDS.isdisjoint(words_in(group.folder))
        if is_in_label_folder and group.count > max(self.image_count / 4, _MOST_SINGLE_FILES):
            return 1  # their names may differ from the images' by a pattern
        return share

    def files_for_each_image(self, *extensions: str) -> list[FileGroup]:
        """Returns the unclaimed groups of files that are named for images, with any of these extensions."""
        groups = [group for group in self._groups_for_each_image if not self.is_claimed(group)]
        return [group for group in groups if not extensions or group.extension in extensions]

    def single_files(self, *extensions: str) -> list[str]:
        """Returns the unclaimed files with these extensions that may each describe many images."""
        paths = []
        for_images = set(self._groups_for_each_image)
        for group in self.others:
            if group.extension in extensions and group.count <= _MOST_SINGLE_FILES:
                for name in sorted(group.names):
                    is_for_one_image = group in for_images and self.has_image(stem_of(name))
                    if not (is_for_one_image or self.is_claimed(group.path(name))):
                        paths.append(group.path(name))
        return paths

    # --- Content ---

    def head_of(self, path: str, size: int = _HEAD_BYTES) -> bytes:
        """Returns the start of a file, or nothing if it cannot be read. Its reader then says why."""
        try:
            return self.listing.folder.read_range(path, 0, size)
        except OSError as error:
            if fault := machine_fault(error):
                raise fault from None
            return b""

    def size_of(self, path: str) -> int:
        with suppress(OSError):
            if entry := self.listing.folder.stat(path):
                return entry.size
        return 0

    def table_at(self, path: str) -> TableSurvey | None:
        """Returns what a file is like, if it is a table whose cells name the images."""
        if path not in self._tables:
            self._tables[path] = None
            with suppress(InputError, PipelineError):
                self._tables[path] = survey_table(path, self.size_of(path), self.head_of, self.has_image)
        return self._tables[path]
