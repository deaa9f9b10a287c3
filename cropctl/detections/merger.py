"""A whole merge: from the files of detections to the files of labels."""

import os
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.progress import Advance
from cropctl.core.types import Record
from cropctl.dataset.file_names import safe_keys
from cropctl.dataset.formats import writer_for
from cropctl.dataset.receipts import MANIFEST
from cropctl.detections.checks import (
    check_few_are_doubled,
    check_most_lie_on_tiles,
    check_none_is_thinned,
    check_splits_share_no_id,
)
from cropctl.detections.classes import ClassTable
from cropctl.detections.images import merge_image
from cropctl.detections.reading import read_detections
from cropctl.detections.reading.base import DetectionInput
from cropctl.detections.reading.label_files import read_stored
from cropctl.detections.tiles import TileSet
from cropctl.detections.writing import files_of, results_writer, with_source_ids
from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import Catalog, Task
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.model import Annotation
from cropctl.labels.reading.finding import Found, find_labels
from cropctl.labels.tasks import with_task
from cropctl.labels.writing.coco_ids import ImageId, image_ids
from cropctl.labels.writing.writer import DatasetFiles
from cropctl.steps.untiles import Untile
from cropctl.storage import open_folder
from cropctl.storage.folder import Folder
from cropctl.storage.locations import path_within


class MergeRequest(NamedTuple):
    """What the pipeline asks for."""

    keys: Untile
    path: str  # of the detections
    format: str  # to write
    classes: tuple[str, ...] | None
    task: Task | None
    flat: bool
    output: Folder
    ignores_shapes: bool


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
            f"{found.folder.describe(found.name)} holds no detections that cropctl knows",
            "give the text or "
            "JSON files that the detector wrote (for Ultralytics, predict with `save_txt save_conf`)",
        )
    return found


class Merger:
    """Reads the detections when it is made. After `run`, it has the counts and can give the files."""

    def __init__(self, tiles: TileSet, found: Found | None, request: MergeRequest) -> None:
        self._request, self.images = request, tiles.images
        check_none_is_thinned(tiles, request.keys)
        by_position = LABEL_FORMATS[request.format].has_data_yaml
        classes = ClassTable(tiles, request.classes, request.keys.class_offset, by_position)
        found_set = (
            read_detections(DetectionInput(found, tiles, classes, request.keys))
            if found
            else read_stored(tiles)
        )
        self._found = replace(found_set, catalog=_with_fitting_keypoints(found_set.catalog))
        self.catalog = self._catalog_to_write(tiles)
        self.failed = [_without_tile(name, tiles) for name in found_set.unmatched]
        self.inputs = len(self.images) + len(self.failed)
        self.findings = Findings()
        self.counts, self.no_room = Counter[str](), Counter[str]()
        of_other_splits = found_set.entries.keys() - {tile.name for tile in tiles.chosen}
        self.findings.ignore("tiles of other splits", len(of_other_splits))
        self.findings.update(classes.findings)
        self._ids = self._image_ids(tiles)
        self._merged: dict[str, Annotation] = {}
        named = self.images if results_writer(request.format, self.catalog).folder else {}
        self._file_keys = safe_keys(named.keys, request.output, request.flat, self.findings)

    def _catalog_to_write(self, tiles: TileSet) -> Catalog:
        own = self._found.catalog
        catalog = replace(
            own,
            format=tiles.catalog.format if tiles.catalog else own.format or "yolo",
            categories=with_source_ids(own.categories),
        )
        return with_task(catalog, self._request.task, self._request.format)

    def _image_ids(self, tiles: TileSet) -> dict[str, ImageId]:
        """An id for each image, by its key: the one that it has in its COCO dataset, or else a new one."""
        source_ids = [image.coco_id for image in self.images.values()]
        ids = list(islice(image_ids(source_ids), len(source_ids)))
        if self._request.format == "coco":
            check_splits_share_no_id(tiles, self._found.entries.keys())
            has_kept_any = any(old == new for old, new in zip(source_ids, ids, strict=True))
            if tiles.catalog and tiles.catalog.format == "coco" and not has_kept_any:
                self.findings.choose("new image ids, since the tiles do not record distinct ones")
        return dict(zip(self.images, ids, strict=True))

    def run(self, advance: Advance) -> None:
        for key, image in self.images.items():
            try:
                objects, counts = merge_image(
                    image, self._found, self._request.keys, self._request.ignores_shapes
                )
            except InputError as error:
                self.failed.append({"source": image.name, "error": str(error)})
            else:
                self._merged[key] = Annotation(tuple(objects), source_id=self._ids[key])
                self.counts.update(+counts)
            advance(1)
        if not self._request.ignores_shapes:
            check_most_lie_on_tiles(self.counts, os.path.basename(self._request.path))
        check_few_are_doubled(self.counts, os.path.basename(self._request.path), self._request.keys)
        scored = any("score" in obj.extra for image in self._merged.values() for obj in image.objects)
        self.catalog = replace(self.catalog, scored=scored)
        self._count_what_the_format_loses()

    def _count_what_the_format_loses(self) -> None:
        writer = results_writer(self._request.format, self.catalog)
        self.no_room.update(writer.no_room_in_catalog())
        for annotation in self._merged.values():
            self.no_room.update(writer.no_room(annotation))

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


def _without_tile(name: str, tiles: TileSet) -> Record:
    error = (
        f"{name} names no tile of {tiles.where.rpartition('/')[2]}, so the detections may be of other tiles; "
        "predict again on these, into an empty folder"
    )
    return {"source": name, "error": error}
