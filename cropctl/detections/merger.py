"""A whole merge: from the files of detections to the files of labels."""

import os
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from cropctl.core.progress import Advance
from cropctl.core.types import Record
from cropctl.core.warnings import WarningKind, Warnings
from cropctl.dataset.file_names import safe_keys
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import MANIFEST
from cropctl.detections.classes import ClassTable
from cropctl.detections.images import merge_image
from cropctl.detections.reading import read_detections
from cropctl.detections.reading.base import DetectionInput
from cropctl.detections.reading.label_files import read_stored
from cropctl.detections.tiles import TileSet
from cropctl.detections.writing import files_of, image_ids, results_writer, with_source_ids
from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.model import Annotation
from cropctl.labels.reading.finding import Found, find_labels
from cropctl.labels.reading.label_set import LabelSet
from cropctl.labels.tasks import with_task
from cropctl.labels.writing.writer import DatasetFiles
from cropctl.steps.untiles import Untile
from cropctl.storage import open_folder, path_within
from cropctl.storage.folder import Folder

DETECTIONS_WITHOUT_TILE = WarningKind(
    "detections_without_tile",
    "detections name a tile that is not there, and are left out; check that they were made on these tiles",
)
NO_DETECTIONS = WarningKind(
    "no_detections",
    "there is no detection at all, so every image is written as empty; "
    "check the path, and the detector's threshold",
)


class MergeRequest(NamedTuple):
    """What the pipeline asks for."""

    keys: Untile
    path: str  # of the detections
    format: str  # to write
    classes: tuple[str, ...] | None
    task: Task | None
    flat: bool
    output: Folder


def find_detections(path: str, tiles: Folder, manifest: Record, output: str) -> Found | None:
    """Lists the files of detections. Returns None for the tiles' own labels, where shards hold those."""
    path = path.removesuffix(f"/{MANIFEST}")
    if path_within(tiles.location, path) == "" and not writer_for(manifest["format"]).has_loose_files:
        return None
    if os.path.isdir(path) and not os.listdir(path):  # as Ultralytics leaves it, if it finds nothing
        return Found(open_folder(path), "", "", [], [], None)
    found = find_labels(path, None, output=output)
    if not found.labels:
        raise PipelineError(
            f"{found.folder.describe(found.name)} holds no detections that cropctl knows; give the text or "
            "JSON files that the detector wrote (for Ultralytics, predict with `save_txt save_conf`)"
        )
    return found


class Merger:
    """Reads the detections when it is made. After `run`, it has the counts and can give the files."""

    def __init__(self, tiles: TileSet, found: Found | None, request: MergeRequest) -> None:
        self._request, self.images = request, tiles.images
        by_position = LABEL_FORMATS[request.format].has_data_yaml
        classes = ClassTable(tiles, request.classes, request.keys.class_offset, by_position)
        found_set = (
            read_detections(DetectionInput(found, tiles, classes, request.keys))
            if found
            else read_stored(tiles)
        )
        self._found = replace(found_set, catalog=_with_fitting_keypoints(found_set.catalog))
        self.catalog = self._catalog_to_write(tiles)
        self.failed: list[Record] = []
        self.counts, self.no_room = Counter[str](), Counter[str]()
        self.ignored, self.warnings = _left_out(tiles, found_set)
        self.warnings.update(classes.warnings)
        self._ids = image_ids(tiles, self.warnings if request.format == "coco" else Warnings())
        self._merged: dict[str, Annotation] = {}
        named = self.images if results_writer(request.format, self.catalog).folder else {}
        self._file_keys = safe_keys(named.keys, request.output, request.flat, self.warnings)

    def _catalog_to_write(self, tiles: TileSet) -> Catalog:
        own = self._found.catalog
        catalog = replace(
            own,
            format=tiles.catalog.format if tiles.catalog else own.format or "yolo",
            categories=with_source_ids(own.categories),
        )
        return with_task(catalog, self._request.task, self._request.format)

    def run(self, advance: Advance) -> None:
        for key, image in self.images.items():
            try:
                objects, counts, warnings = merge_image(image, self._found, self._request.keys)
            except InputError as error:
                self.failed.append({"source": image.name, "error": str(error)})
            else:
                self._merged[key] = Annotation(tuple(objects), source_id=self._ids[key])
                self.counts.update(+counts)
                self.warnings.update(warnings)
            advance(1)
        if not (self.counts["read"] or self.failed):
            self.warnings.add(NO_DETECTIONS, os.path.basename(self._request.path))
        scored = any("score" in obj.extra for image in self._merged.values() for obj in image.objects)
        self.catalog = replace(self.catalog, scored=scored)
        self._count_what_the_format_loses()

    def _count_what_the_format_loses(self) -> None:
        writer = results_writer(self._request.format, self.catalog)
        self.no_room.update(writer.no_room_in_catalog())
        for key, annotation in self._merged.items():
            self.no_room.update(writer.no_room(annotation))
            for kind, count in writer.doubts(annotation).items():
                self.warnings.add(kind, self.images[key].name, count)

    def files(self) -> DatasetFiles:
        writer = results_writer(self._request.format, self.catalog)
        return files_of(writer, self.images, self._merged, self._file_keys, self._request.flat)


def _with_fitting_keypoints(catalog: Catalog) -> Catalog:
    """Drops the names of keypoints from the classes whose detections have others, or none."""
    categories = (
        c if len(c.keypoints or c.flip) in (0, catalog.keypoint_count) else replace(c, keypoints=(), flip=())
        for c in catalog.categories
    )
    return replace(catalog, categories=tuple(categories))


def _left_out(tiles: TileSet, found: LabelSet) -> tuple[Counter[str], Warnings]:
    warnings = Warnings.from_records(found.warnings.to_records())
    for name in found.unmatched:
        warnings.add(DETECTIONS_WITHOUT_TILE, name)
    of_other_splits = found.entries.keys() - {tile.name for tile in tiles.chosen}
    ignored = {
        "detections without a tile": len(found.unmatched),
        "tiles of other splits": len(of_other_splits),
    }
    return +Counter(ignored), warnings
