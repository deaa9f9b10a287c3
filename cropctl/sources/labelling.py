"""Gives each source its labels, and its boxes from a CSV file."""

from collections import Counter
from typing import TYPE_CHECKING

from cropctl.config.keys import Config
from cropctl.core.table import Table
from cropctl.core.types import Record
from cropctl.errors import PipelineError, suggest
from cropctl.sources.inputs import Listings
from cropctl.sources.source import Source
from cropctl.sources.stamps import catalog_stamp, labels_stamp, meaning_stamp
from cropctl.steps.base import CropBox
from cropctl.storage.folder import Entry

if TYPE_CHECKING:
    from cropctl.labels import Catalog, LabelSet


class Annotator:
    """`inherited` is the manifest of a stored input. `classes` are those that chips will have."""

    def __init__(
        self,
        config: Config,
        listings: Listings,
        found: Table[Source],
        inherited: Record,
        ignored: Counter[str],
    ) -> None:
        self._config, self._listings, self._found, self._ignored = config, listings, found, ignored
        self._labels: LabelSet | None = None
        self._files: dict[str, Entry] = {}
        self._meaning = b""
        self._boxes: dict[str, tuple[CropBox, ...]] = {}
        self._shared_files: list[Entry] = []
        self.catalog: Catalog | None = None
        self.classes: list[str] | None = None
        listed = config.input.classes
        self._listed = listed if isinstance(listed, tuple) else None

        if listings.labels:
            self._read_labels()
        elif inherited.get("catalog") and not config.stored_join:
            from cropctl import labels

            self.catalog = labels.Catalog.from_record(inherited["catalog"])
            if config.makes_chips and self._listed not in (None, tuple(self.catalog.names)):
                raise PipelineError(
                    f"the labels in {listings.of['images'].where} have their class ids already; "
                    "move `input.classes` to the pipeline that made it"
                )
        elif inherited.get("catalog"):
            ignored["objects in the tiles"] += inherited["objects"]["written"]
        if listings.box_file:
            self._read_boxes()
        if config.makes_chips and self.catalog:
            self.classes = list(self.catalog.names)
        elif not self.catalog and (config.makes_chips or config.output.labels):
            key = "boxes: labels" if config.makes_chips else "output.labels"
            raise PipelineError(f"`{key}` needs labels to read; give their path as `input.labels` (--labels)")

    @property
    def stamp(self) -> str:
        return catalog_stamp(self.catalog, self._shared_files)

    def annotated(self, source: Source) -> Source:
        if not (self._labels or self._boxes):
            return source
        return source._replace(
            labels=self._labels.entry(source.name) if self._labels else None,
            boxes=self._boxes.get(source.name, ()),
        )

    def stamp_for(self, source: Source) -> object:
        return source.labels and labels_stamp(
            source.labels, self._meaning, self._files.get(source.labels.file.name)
        )

    def _names(self) -> list[str]:
        return [source.name for source in self._found.values()]

    def _read_labels(self) -> None:
        from cropctl.labels import open_labels

        assert self._listings.labels and self._config.input.labels
        folder, name, files = self._listings.labels
        self._labels = open_labels(
            folder,
            name,
            format=self._config.input.labels.format,
            classes=self._listed,
            images=self._names(),
            images_in=self._listings.of["images"].folder.location,
        )
        self.catalog = self._labels.catalog
        self._meaning = meaning_stamp(self._labels.meaning)
        self._files = {entry.name: entry for entry in files.labels}
        self._shared_files += (entry for level in files.class_files for entry in level)
        self._ignored["labels without an image"] += len(self._labels.unmatched)
        self._ignored["label files without objects"] += self._labels.passed_over

    def _read_boxes(self) -> None:
        from cropctl.labels import match_images, read_box_csv

        assert self._listings.box_file
        folder, entry = self._listings.box_file
        where = folder.describe(entry.name)
        self._shared_files.append(entry)
        try:
            rows = read_box_csv(folder.read(entry.name), where)
        except OSError as error:
            raise PipelineError(f"{where} cannot be read: {error.strerror or error}") from None
        names = self._names()
        matches = match_images(rows, names, self._listings.of["images"].folder.location)
        if not matches.names:
            raise PipelineError(
                f"{where} has boxes for none of the images: it names {matches.unmatched[0]}, and the images "
                f"are named like {names[0]}; check that both are of the same dataset"
            )
        self._ignored["boxes without an image"] += sum(len(rows[name]) for name in matches.unmatched)
        ids = self._class_ids({box.name: image for image, boxes in rows.items() for box in boxes}, where)
        self._boxes = {
            image: tuple(CropBox(corners, ids.get(name or "")) for corners, name in rows[named])
            for image, named in matches.names.items()
        }

    def _class_ids(self, used: dict[str | None, str], where: str) -> dict[str, int]:
        """`used` has an image for each class."""
        from cropctl.labels.text import class_name

        listed = [class_name(name) for name in self._listed or ()]
        names = sorted(filter(None, used))
        if names and None in used:
            raise PipelineError(
                f"{where} gives no class to a box of `{used[None]}`; give every box one, or none"
            )
        for name in names if listed else ():
            if name not in listed:
                raise PipelineError(
                    f"{where} has the class `{name}`, which `input.classes` does not list; "
                    f"add it, or {suggest(name, listed)}"
                )
        self.classes = (listed or names) if names else None
        return {name: number for number, name in enumerate(self.classes or ())}
