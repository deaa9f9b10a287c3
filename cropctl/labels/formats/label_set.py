"""What every format's reader takes (`LabelInput`) and returns (`LabelSet`, with an entry for each image)."""

import posixpath
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from cropctl.core.names import plain_spelling
from cropctl.core.system import gc_paused
from cropctl.core.types import Size
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.geo import Geo
from cropctl.labels.buffers import Radius
from cropctl.labels.catalog import Catalog, Category, numbered_categories
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.formats.drawn_shapes import ShapeSurvey
from cropctl.labels.formats.matching import Matcher, Matches, match_images, own_folder_name
from cropctl.labels.model import EVERYTHING, Annotation, Object, Wanted
from cropctl.labels.repair import (
    FRACTIONAL,
    MOSTLY_OUTSIDE,
    TooManyCrossings,
    are_fractions,
    count_mostly_outside,
    repair,
)
from cropctl.labels.text import located_fault, numbered_lines

if TYPE_CHECKING:
    from cropctl.labels.formats.vector_features import Page

T = TypeVar("T")


class LabelFile(NamedTuple):
    """A label file's content, or one image's share of it."""

    name: str
    where: str  # as a message shows the file
    data: bytes
    fault: str = ""  # why the file could not be read
    short: str = ""  # as the output records the file: this path does not depend on the working directory

    def check_was_read(self) -> None:
        if self.fault:
            raise InputError(self.fault)

    def parse_rows(self, parse_row: Callable[[str], T], *, adds_remedy: bool = False) -> list[T]:
        """Parses each row of a text file. A `ValueError` becomes an `InputError` that names the line."""
        rows = []
        for line_number, line in numbered_lines(self.data, self.where):
            try:
                rows.append(parse_row(line))
            except ValueError as error:
                if adds_remedy:
                    raise located_fault(f"{self.where}:{line_number}", error) from None
                raise InputError.from_error(error, prefix=f"{self.where}:{line_number}: ") from None
        return rows


class DatasetLayout(NamedTuple):
    """Where a `data.yaml` says that its images are."""

    file: str
    path: str
    splits: Mapping[str, Sequence[str]]  # each split's folders, or lists of images


class ParsedLabels(NamedTuple):
    """One image's labels as they were parsed, before any repair."""

    annotation: Annotation
    size: Size = (0, 0)  # the image's, as the file records it. labelImg writes 0 when it does not know
    ignored: Sequence[str] = ()  # what was left out, once for each time


class ResolvedLabels(NamedTuple):
    """One image's labels, ready to be placed in its samples."""

    annotation: Annotation
    counts: Counter[str]  # of objects: read, repaired, dropped and so on


Parser = Callable[[LabelFile, Size, Geo | None], ParsedLabels]  # takes the image's size and georeference


class SceneHeader(NamedTuple):
    """An image's size and georeference, which tell whether labels on the ground lie on the image."""

    size: Size
    geo: Geo | None
    fault: str = ""  # why the image's header could not be read
    is_transposed: bool = False  # whether its EXIF orientation swaps the two lengths of `size`
    radius: Radius | None = None  # of `buffer`, by which a road just off the image may still reach it


SceneReader = Callable[[Sequence[str]], Iterable[SceneHeader]]  # opens the images of these names


@dataclass(frozen=True, slots=True)
class LabelEntry:
    """One image's labels, not yet parsed, so that they are cheap to hold and to send to a worker."""

    image: str
    file: LabelFile = field(repr=False)
    parser: Parser = field(repr=False, hash=False)  # its format's `read` sets it; it runs in a worker
    shares_file: bool = False  # whether the file holds the labels of other images too
    is_unlabelled: bool = False  # if the image is written though nobody has labelled it

    def shown_as(self, path: str) -> "LabelEntry":
        """Returns the same labels, with errors that call their file by this path."""
        fault = self.file.fault.replace(self.file.where, path)
        return replace(self, file=self.file._replace(where=path, fault=fault))

    def shown_in(self, folder: str) -> "LabelEntry":
        """As `shown_as`, with the file's short name in this folder."""
        return self.shown_as(posixpath.join(folder, self.file.short))

    def widened(self, radius: Radius) -> "LabelEntry":
        """Returns the same labels, whose lines and points will be polygons of this radius."""
        if self.parser is _parse_nothing:
            return self
        parser: Any = self.parser  # of a format that `has_lines`
        return replace(self, parser=replace(parser, radius=radius))

    def resolve(self, size: Size, geo: Geo | None = None, wanted: Wanted = EVERYTHING) -> ResolvedLabels:
        """Parses and repairs the labels of an image of this upright size, and counts the repairs.

        All the objects are returned, but only those that are `wanted` are warned of.
        """
        if len(self.file.data) < _CACHED_BYTES:
            return self._resolve(size, geo, wanted)
        with _CACHE_LOCK, gc_paused():
            cached = _resolve_cached(self, size, geo, wanted)
        return cached._replace(counts=cached.counts.copy())

    def _resolve(self, size: Size, geo: Geo | None, wanted: Wanted) -> ResolvedLabels:
        self.file.check_was_read()
        try:
            annotation, recorded_size, ignored = self.parser(self.file, size, geo)
            if all(recorded_size):
                self._check_size(recorded_size, size)
            for obj in annotation.objects:
                if obj.rle:
                    self._check_size(obj.rle.size, size)
            objects: tuple[Object, ...] = ()
            if are_fractions(annotation.objects, size):
                counts = Counter(dict.fromkeys(("read", FRACTIONAL), len(annotation.objects)))
            else:
                objects, counts = repair(annotation.objects, size)
        except TooManyCrossings as error:
            raise InputError.from_error(error, prefix=f"{self.file.where}: on {self.image}, ") from None
        counts.update(f"ignored: {what}" for what in ignored)
        outside = count_mostly_outside(wanted.among(annotation.objects), size)
        if outside:
            counts[MOSTLY_OUTSIDE] = outside
        if self.is_unlabelled:
            annotation = annotation._replace(is_unlabelled=True)
            counts["images without labels"] = 1
        return ResolvedLabels(annotation._replace(objects=objects), counts)

    def _check_size(self, recorded_size: Size, size: Size) -> None:
        if recorded_size == size:
            return
        remedy = "correct the labels, or use the image that they were drawn on"
        if recorded_size == size[::-1]:
            remedy = "if they were drawn without regard to its EXIF orientation, set `input.exif: ignore`"
        raise InputError(
            f"{self.image} is {size[1]}x{size[0]} but its labels in {self.file.where} "
            f"are for {recorded_size[1]}x{recorded_size[0]}",
            remedy,
        )


# An image that fills many shards is opened for each, and its labels must not be parsed that often.
_CACHED_BYTES = 1 << 18
_CACHE_LOCK = threading.Lock()
_resolve_cached = lru_cache(maxsize=2)(LabelEntry._resolve)


def _parse_nothing(file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
    return ParsedLabels(Annotation())


UNLABELLED_IMAGE = LabelEntry("", LabelFile("", "", b""), _parse_nothing, is_unlabelled=True)


@dataclass(frozen=True)
class LabelSet:
    """The labels of a dataset: its class table, and an entry for each image that has labels."""

    catalog: Catalog
    entries: Mapping[str, LabelEntry] = field(repr=False)
    unmatched: list[str]  # the labels that belong to no image
    passed_over: int = 0  # files that hold something other than objects
    meaning: Mapping[str, object] = field(default_factory=dict)  # the parser's settings, for the stamps
    channels: int | None = None  # how many the images have, where a `data.yaml` says
    layout: DatasetLayout | None = None
    subsets: Mapping[str, str] = field(default_factory=dict)  # by image, where its labels name its split
    strays: Sequence[str] = ()  # those of `unmatched` that have objects, and are not the rest of a larger set
    only_listed: frozenset[str] = frozenset()  # the images whose file has no objects for any image
    beyond_features: frozenset[str] = frozenset()  # the scenes that lie past all the features of a map
    missing_file_is_background: bool = False  # by the format's convention
    shapes: ShapeSurvey = field(default_factory=ShapeSurvey)
    left_out: Mapping[str, int] = field(default_factory=dict)  # for the summary
    choices: Sequence[str] = ()  # likewise
    on_page: Callable[[LabelEntry, "Page"], LabelEntry] | None = None  # if objects can lie on planes

    def entry(self, image: str) -> LabelEntry | None:
        return self.entries.get(image)


class ListedImage(NamedTuple, Generic[T]):
    """An image as a label file lists it."""

    file: str  # the label file's name
    name: str  # what that file calls the image
    where: str  # the record, as a message shows it
    record: T
    folder: str = ""  # of the image, if the file gives one apart from the name


@dataclass(frozen=True)
class LabelInput:
    """What a reader is given: the files, the images to match them with, and the user's class list."""

    format: str
    where: str
    files: list[LabelFile]
    class_files: list[list[LabelFile]]  # by folder, the nearest first
    classes: Sequence[str] | None
    images: list[str]
    images_in: str
    class_field: str | None = None  # the property that names a vector feature's class
    read_scenes: SceneReader | None = None
    matcher: Matcher = match_images
    named_classes: Collection[str] = ()  # those that the user lists, renames or keeps
    widens_lines: bool = False  # lines and points are objects too, and each entry must be `widened`
    is_area: bool = False  # only the union of the shapes counts, and not their classes

    def try_match(self, named: Iterable[str]) -> Matches:
        """Pairs names with images, even if that gives no pair."""
        try:
            return self.matcher(named, self.images, self.images_in)
        except PipelineError as error:
            raise PipelineError.from_error(error, prefix=f"{self.where}: ") from None

    def match(self, named: Iterable[str], shown: Callable[[str], str] = str) -> Matches:
        """Pairs names with images. It is an error if no name fits any image."""
        matches = self.try_match(named)
        if matches.names or not self.images:
            return matches
        example = "they list none"
        if matches.unmatched:
            example = f"they are named like {shown(matches.unmatched[0])}"
        raise PipelineError(
            f"{self.where}: the labels belong to none of the images: {example}, and the images are "
            f"named like {min(self.images)}",
            "check that both paths are of the same dataset",
        )

    def match_files(self) -> dict[str, LabelFile]:
        """Returns each image's label file, in a format that has one file for each image."""
        by_name = {file.name: file for file in self.files}
        matches = self.match(by_name, lambda name: by_name[name].where)
        return {image: by_name[name] for image, name in matches.names.items()}

    def match_listed(self, listed: Sequence[ListedImage[T]], pattern: str) -> tuple[dict[str, T], list[T]]:
        """Returns each image's record, and the records without an image, where a file lists many images.

        `pattern` is an example of a path that chooses some of the format's files.
        """
        by_name = self._by_distinct_name(listed)
        matches = self.match(by_name)
        records = {}
        for image, name in matches.names.items():
            first, *others = by_name[name]
            if others:
                raise PipelineError(
                    f"{image} has labels twice, as {first.where} and {others[0].where}",
                    f"give one file that lists each image once, or a pattern such as '{pattern}'",
                )
            records[image] = first.record
        unmatched = [image.record for name in matches.unmatched for image in by_name[name]]
        return records, unmatched

    def _by_distinct_name(self, listed: Sequence[ListedImage[T]]) -> dict[str, list[ListedImage[T]]]:
        """Groups listed images by name, with a folder before each name that several images share."""
        folders = {part for image in self.images for part in image.split("/")[:-1]}
        folders.add(posixpath.basename(self.images_in.rstrip("/")))
        folder_of_file = {file: _image_folder_of(file, folders) for file in {image.file for image in listed}}
        times_listed = Counter(_base_name(image.name) for image in listed)
        times_present = Counter(map(_base_name, self.images))
        by_name = defaultdict(list)
        for image in listed:
            name = image.name
            base_name = _base_name(name)
            if times_listed[base_name] > 1 or times_present[base_name] > 1:
                name = posixpath.join(image.folder or folder_of_file[image.file], name)
            by_name[name].append(image)
        return by_name

    def class_names(self, own_names: Sequence[str], used: Mapping[str, str]) -> Sequence[str]:
        """Returns the user's class list, or else the set's own names.

        `used` has an example file for each class that has objects. The user's list must cover those.
        """
        if self.classes is None:
            return own_names
        unlisted = used.keys() - set(self.classes)
        if unlisted:
            name = min(unlisted)
            raise PipelineError(
                f"{used[name]} has objects of the class `{name}`, which `input.classes` does not list",
                f"add it, or {suggest(name, self.classes)}",
            )
        return self.classes

    def named_categories(
        self,
        names_by_file: Mapping[str, set[str]],
        matched: Mapping[str, LabelFile],
        fixed_names: Sequence[str] = (),
    ) -> tuple[Category, ...]:
        """Makes the class table of a format with a file for each image, from the names that each file uses.

        The names are sorted, unless the format has `fixed_names`. Files without an image count too, so that
        a run on part of a set gives the same ids.
        """
        used = {}
        for file in matched.values():
            for name in names_by_file.get(file.name, ()):
                used[name] = file.where
        own_names = fixed_names or sorted(set[str]().union(*names_by_file.values()))
        return numbered_categories(self.class_names(own_names, used))

    def label_set(
        self,
        catalog: Catalog,
        matched: Mapping[str, LabelFile],
        parser: Parser,
        settings: Mapping[str, object],
        shapes: ShapeSurvey | None = None,
    ) -> LabelSet:
        """Builds the result of a format with a file for each image. `settings` are those of the parser."""
        matched_names = {file.name for file in matched.values()}
        unmatched = [file for file in self.files if file.name not in matched_names]
        recognises = LABEL_FORMATS[self.format].reader.recognises  # an empty file or a note loses nothing
        with_labels = {file.name: file.short for file in unmatched if recognises(file.data)}
        return LabelSet(
            catalog,
            entries={image: LabelEntry(image, file, parser) for image, file in matched.items()},
            unmatched=[file.where for file in unmatched],
            meaning=settings,
            strays=self.strays(matched_names, with_labels),
            shapes=shapes or ShapeSurvey(),
        )

    def strays(self, matched: Iterable[str], unmatched: Mapping[str, str]) -> list[str]:
        """Returns the labels that should have had an image, as a message shows them.

        `matched` are the names of the labels that have one. `unmatched` has the other names, each with the
        way in which it is shown.
        """
        # Whoever gives `images/train` with the labels of the whole set has chosen to leave the rest out
        folder = own_folder_name(self.images_in)
        in_folder = re.compile(rf"(?<![^\W_]){re.escape(folder)}(?![^\W_])")
        if folder and unmatched and all(map(in_folder.search, matched)):
            return [shown for name, shown in unmatched.items() if in_folder.search(name)]
        return list(unmatched.values())


def _base_name(name: str) -> str:
    return plain_spelling(name).replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0]


def _image_folder_of(file_name: str, folders: Collection[str]) -> str:
    """Guesses which folder of images a file labels: `val` for `val/a.json` or `instances_val.json`."""
    path, _ = posixpath.splitext(file_name)
    parent, stem = posixpath.split(path)
    for word in [stem, *reversed(re.split(r"[_.-]", stem)), *reversed(parent.split("/")[-2:])]:
        if word and word in folders:
            return word
    return ""
