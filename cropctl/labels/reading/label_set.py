"""The types that every format's reader takes (`LabelInput`) and returns (`LabelSet`)."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from cropctl.core.types import Size
from cropctl.errors import InputError, PipelineError, suggest
from cropctl.labels.catalog import Catalog
from cropctl.labels.matching import Matches, match_images
from cropctl.labels.model import Annotation
from cropctl.labels.repair import repair


class LabelFile(NamedTuple):
    """A label file's content, or one image's share of it."""

    name: str
    where: str  # as a message shows it
    data: bytes
    fault: str = ""  # why it could not be read


class ParsedLabels(NamedTuple):
    """One image's labels as they were parsed, before any repair."""

    annotation: Annotation
    size: Size | None = None  # the image's, where the file records it
    ignored: Sequence[str] = ()  # what was left out, once for each time


Parser = Callable[[LabelFile, Size], ParsedLabels]


@dataclass(frozen=True, slots=True)
class LabelEntry:
    """One image's labels, not yet parsed, so that they are cheap to hold and to send to a worker."""

    image: str
    file: LabelFile = field(repr=False)
    parser: Parser = field(repr=False, hash=False)

    def resolve(self, size: Size) -> tuple[Annotation, Counter[str]]:
        """Parses and repairs the labels of an image of this upright size, and counts the repairs."""
        if len(self.file.data) < _SHARED_BYTES:
            return self._resolve(size)
        with _SHARING:
            annotation, counts = _resolve_shared(self, size)
        return annotation, counts.copy()

    def _resolve(self, size: Size) -> tuple[Annotation, Counter[str]]:
        if self.file.fault:
            raise InputError(self.file.fault)
        annotation, recorded, ignored = self.parser(self.file, size)
        for stated in (recorded, *(obj.rle.size for obj in annotation.objects if obj.rle)):
            if stated and stated != size:
                raise InputError(self._describe_mismatch(size, stated))
        objects, counts = repair(annotation.objects, size)
        counts.update(f"ignored: {what}" for what in ignored)
        return annotation._replace(objects=objects), counts

    def _describe_mismatch(self, size: Size, stated: Size) -> str:
        way_out = "correct the labels, or use the image that they were drawn on"
        if stated == size[::-1]:
            way_out = "if they were drawn without regard to its EXIF orientation, set `input.exif: ignore`"
        return (
            f"{self.image} is {size[1]}x{size[0]} but its labels in {self.file.where} "
            f"are for {stated[1]}x{stated[0]}; {way_out}"
        )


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

    def match(self, named: Iterable[str]) -> Matches:
        """Pairs names with images. It is an error if no name fits any image."""
        try:
            matches = match_images(named, self.images, self.images_in)
        except PipelineError as error:
            raise PipelineError(f"{self.where}: {error}") from None
        if self.images and not matches.names:
            example = f"they are named like {matches.unmatched[0]}" if matches.unmatched else "they list none"
            raise PipelineError(
                f"{self.where}: the labels belong to none of the images: {example}, and the images are "
                f"named like {min(self.images)}; check that both paths are of the same dataset"
            )
        return matches

    def match_files(self) -> dict[str, LabelFile]:
        """Returns each image's label file, in a format that has one file for each image."""
        by_name = {file.name: file for file in self.files}
        return {image: by_name[name] for image, name in self.match(by_name).names.items()}

    def label_set(
        self, catalog: Catalog, matched: dict[str, LabelFile], parser: Parser, **meaning: object
    ) -> LabelSet:
        """Builds the result of such a format. `meaning` is whatever the parser was set up with."""
        entries = {image: LabelEntry(image, file, parser) for image, file in matched.items()}
        used = {file.name for file in matched.values()}
        unmatched = [file.where for file in self.files if file.name not in used]
        return LabelSet(catalog, entries, unmatched, meaning=meaning)

    def class_table(self, own: Sequence[str], used: Mapping[str, str]) -> Sequence[str]:
        """Returns the user's class list, or else the set's `own`.

        `used` has an example file for each class that has objects. The user's list must cover those.
        """
        if self.classes is None:
            return own
        for name in sorted(used.keys() - set(self.classes)):
            raise PipelineError(
                f"{used[name]} has objects of the class `{name}`, which `input.classes` does not list; "
                f"add it, or {suggest(name, self.classes)}"
            )
        return self.classes
