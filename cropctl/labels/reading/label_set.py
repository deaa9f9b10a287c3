"""The types that every format's reader takes (`LabelInput`) and returns (`LabelSet`)."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from cropctl.core.system import gc_paused
from cropctl.core.types import Size
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog
from cropctl.labels.crossings import TooManyCrossings
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.matching import Matcher, Matches, match_images, own_folder_name
from cropctl.labels.misplaced import FRACTIONAL, MOSTLY_OUTSIDE, are_fractions, count_mostly_outside
from cropctl.labels.model import Annotation
from cropctl.labels.reading.planes import Page
from cropctl.labels.reading.shapes import ShapeSurvey
from cropctl.labels.repair import repair
from cropctl.labels.wanted import EVERYTHING, Wanted


class LabelFile(NamedTuple):
    """A label file's content, or one image's share of it."""

    name: str
    where: str  # as a message shows it
    data: bytes
    fault: str = ""  # why it could not be read
    short: str = ""  # as the output records it: this path does not depend on the working directory


class DatasetLayout(NamedTuple):
    """Where a `data.yaml` says that its images are."""

    file: str
    path: str
    splits: Mapping[str, Sequence[str]]  # each split's folders, or lists of images


class ParsedLabels(NamedTuple):
    """One image's labels as they were parsed, before any repair."""

    annotation: Annotation
    size: Size | None = None  # the image's, where the file records it
    ignored: Sequence[str] = ()  # what was left out, once for each time


class ResolvedLabels(NamedTuple):
    """One image's labels, ready to be placed in its samples."""

    annotation: Annotation
    counts: Counter[str]  # of objects: read, repaired, dropped and so on


Parser = Callable[[LabelFile, Size, Geo | None], ParsedLabels]


class SceneHeader(NamedTuple):
    """An image's size and georeference, from which labels on the ground can tell that they lie on it."""

    size: Size
    geo: Geo | None
    fault: str = ""  # why its header could not be read
    is_transposed: bool = False  # whether its EXIF orientation swaps the two lengths of `size`


SceneReader = Callable[[Sequence[str]], Iterable[SceneHeader]]  # opens the images of these names


@dataclass(frozen=True, slots=True)
class LabelEntry:
    """One image's labels, not yet parsed, so that they are cheap to hold and to send to a worker."""

    image: str
    file: LabelFile = field(repr=False)
    parser: Parser = field(repr=False, hash=False)
    shares_file: bool = False  # whether its file holds the labels of other images too
    is_unlabelled: bool = False  # if the image is written though nobody has labelled it

    def shown_as(self, path: str) -> "LabelEntry":
        """The same labels, with errors that call their file by this path."""
        fault = self.file.fault.replace(self.file.where, path)
        return replace(self, file=self.file._replace(where=path, fault=fault))

    def resolve(self, size: Size, geo: Geo | None = None, wanted: Wanted = EVERYTHING) -> ResolvedLabels:
        """Parses and repairs the labels of an image of this upright size, and counts the repairs.

        All the objects are returned, but only those that are `wanted` are warned of.
        """
        if len(self.file.data) < _SHARED_BYTES:
            return self._resolve(size, geo, wanted)
        with _SHARING, gc_paused():
            shared = _resolve_shared(self, size, geo, wanted)
        return shared._replace(counts=shared.counts.copy())

    def _resolve(self, size: Size, geo: Geo | None, wanted: Wanted) -> ResolvedLabels:
        if self.file.fault:
            raise InputError(self.file.fault)
        try:
            annotation, recorded, ignored = self.parser(self.file, size, geo)
            for stated in (recorded, *(obj.rle.size for obj in annotation.objects if obj.rle)):
                if stated and stated != size:
                    raise InputError(self._describe_mismatch(size, stated))
            is_fractional = are_fractions(annotation.objects, size)
            objects, counts = repair(() if is_fractional else annotation.objects, size)
        except TooManyCrossings as error:
            raise InputError.from_error(error, prefix=f"{self.file.where}: on {self.image}, ") from None
        counts.update(f"ignored: {what}" for what in ignored)
        given = wanted.among(annotation.objects)
        if is_fractional:
            counts["read"] = counts[FRACTIONAL] = len(annotation.objects)
        if outside := count_mostly_outside(given, size):
            counts[MOSTLY_OUTSIDE] = outside
        if self.is_unlabelled:
            annotation = annotation._replace(is_unlabelled=True)
            counts["images without labels"] = 1
        return ResolvedLabels(annotation._replace(objects=objects), counts)

    def _describe_mismatch(self, size: Size, stated: Size) -> str:
        way_out = "correct the labels, or use the image that they were drawn on"
        if stated == size[::-1]:
            way_out = "if they were drawn without regard to its EXIF orientation, set `input.exif: ignore`"
        return (
            f"{self.image} is {size[1]}x{size[0]} but its labels in {self.file.where} "
            f"are for {stated[1]}x{stated[0]}; {way_out}"
        )


def _parse_nothing(file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
    return ParsedLabels(Annotation())


UNLABELLED = LabelEntry("", LabelFile("", "", b""), _parse_nothing, is_unlabelled=True)

# An image that fills many shards is opened for each, and its labels must not be parsed that often.
_SHARED_BYTES = 1 << 18
_SHARING = threading.Lock()
_resolve_shared = lru_cache(maxsize=2)(LabelEntry._resolve)


@dataclass(frozen=True)
class LabelSet:
    """The labels of a dataset: its class table, and an entry for each image that has labels."""

    catalog: Catalog
    entries: Mapping[str, LabelEntry] = field(repr=False)
    unmatched: list[str]  # the labels that belong to no image
    passed_over: int = 0  # files that hold something other than objects
    meaning: Mapping[str, object] = field(default_factory=dict)  # parser settings, for the stamps
    channels: int | None = None  # how many the images have, where a `data.yaml` says
    layout: DatasetLayout | None = None
    subsets: Mapping[str, str] = field(default_factory=dict)  # by image, where its labels name its split
    strays: Sequence[str] = ()  # those of `unmatched` that have objects, and are not the rest of a larger set
    only_listed: frozenset[str] = frozenset()  # the images whose file has no objects for any image
    missing_file_is_background: bool = False  # by the format's convention
    shapes: ShapeSurvey = field(default_factory=ShapeSurvey)
    left_out: Mapping[str, int] = field(default_factory=dict)  # for the summary
    choices: Sequence[str] = ()  # likewise
    on_page: Callable[[LabelEntry, Page], LabelEntry] | None = None  # if objects can lie on a stack's planes

    def entry(self, image: str) -> LabelEntry | None:
        return self.entries.get(image)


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

    def try_match(self, named: Iterable[str]) -> Matches:
        """Pairs names with images, even if that gives no pair."""
        try:
            return self.matcher(named, self.images, self.images_in)
        except PipelineError as error:
            raise PipelineError.from_error(error, prefix=f"{self.where}: ") from None

    def match(self, named: Iterable[str], shown: Callable[[str], str] = str) -> Matches:
        """Pairs names with images. It is an error if no name fits any image."""
        matches = self.try_match(named)
        if self.images and not matches.names:
            example = (
                f"they are named like {shown(matches.unmatched[0])}"
                if matches.unmatched
                else "they list none"
            )
            raise PipelineError(
                f"{self.where}: the labels belong to none of the images: {example}, and the images are "
                f"named like {min(self.images)}",
                "check that both paths are of the same dataset",
            )
        return matches

    def match_files(self) -> dict[str, LabelFile]:
        """Returns each image's label file, in a format that has one file for each image."""
        by_name = {file.name: file for file in self.files}
        matches = self.match(by_name, lambda name: by_name[name].where)
        return {image: by_name[name] for image, name in matches.names.items()}

    def label_set(
        self,
        catalog: Catalog,
        matched: dict[str, LabelFile],
        parser: Parser,
        *,
        shapes: ShapeSurvey | None = None,
        **meaning: object,
    ) -> LabelSet:
        """Builds the result of such a format. `meaning` is whatever the parser was set up with."""
        entries = {image: LabelEntry(image, file, parser) for image, file in matched.items()}
        used = {file.name for file in matched.values()}
        unmatched = [file for file in self.files if file.name not in used]
        recognises = LABEL_FORMATS[self.format].reader.recognises  # an empty file or a note loses nothing
        strays = self.strays(
            (file.name for file in matched.values()),
            {file.name: file.short for file in unmatched if recognises(file.data)},
        )
        labels = LabelSet(catalog, entries, [file.where for file in unmatched])
        return replace(labels, meaning=meaning, strays=strays, shapes=shapes or ShapeSurvey())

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

    def class_table(self, own: Sequence[str], used: Mapping[str, str]) -> Sequence[str]:
        """Returns the user's class list, or else the set's `own`.

        `used` has an example file for each class that has objects. The user's list must cover those.
        """
        if self.classes is None:
            return own
        for name in sorted(used.keys() - set(self.classes)):
            raise PipelineError(
                f"{used[name]} has objects of the class `{name}`, which `input.classes` does not list",
                f"add it, or {suggest(name, self.classes)}",
            )
        return self.classes
