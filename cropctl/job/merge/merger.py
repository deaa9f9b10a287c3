"""A whole merge, from the files of detections to the files of labels.

It stops where the result would be scored wrongly.
"""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cropctl.core.findings import Findings
from cropctl.core.progress import Advance
from cropctl.core.types import DatasetFiles
from cropctl.dataset.file_names import file_stem, safe_keys
from cropctl.errors import InputError, PipelineError
from cropctl.job.merge.tiled_output import TiledOutput
from cropctl.labels.catalog import Catalog, Category, Task, with_task
from cropctl.labels.formats import LABEL_FORMATS, results_writer_for
from cropctl.labels.formats.coco import ImageId, image_ids
from cropctl.labels.formats.detection_classes import DetectionClasses
from cropctl.labels.formats.detection_input import DetectionInput, read_detections
from cropctl.labels.formats.label_files import FoundLabels
from cropctl.labels.formats.label_set import LabelSet
from cropctl.labels.formats.label_writer import LabelledSample
from cropctl.labels.formats.tile_set import TileSet
from cropctl.labels.merge.tiled_image import DROPPED_AS_DOUBLED, merge_image
from cropctl.labels.model import Annotation
from cropctl.labels.repair import FEWEST_OUTSIDE, FRACTIONAL, MOSTLY_OUTSIDE
from cropctl.steps.untiles import Untile
from cropctl.storage.folder import Folder

# Two equal rows may be chance. A detector that has run twice doubles half of all rows.
_MOST_DOUBLED = 0.2
_FEWEST_DOUBLED = 3


class MergeRequest(NamedTuple):
    """What the pipeline asks for."""

    step: Untile
    path: str  # of the detections
    format: str  # to write
    classes: tuple[str, ...] | None
    task: Task | None
    flat: bool
    output: Folder
    ignores_shapes: bool


class Merger:
    """Reads the detections when it is made. After `run`, it has all its `findings` and can give the files.

    Without files of detections (`found`), it merges the labels in the tiles' receipts.
    """

    def __init__(
        self, stored: TiledOutput, tiles: TileSet, found: FoundLabels | None, request: MergeRequest
    ) -> None:
        self._tiles = tiles
        self._request = request
        self.findings = Findings()
        _check_none_is_thinned(tiles, request.step)
        detections = self._read_files(found) if found else stored.read_labels(tiles)
        self._detections = replace(detections, catalog=_with_fitting_keypoints(detections.catalog))
        self.catalog = self._catalog_to_write()
        self._note_other_tiles()
        # Each name that fits no tile counts as an input that has failed.
        self.input_count = len(tiles.images) + len(self.findings.failures)
        self._image_ids = self._choose_image_ids()
        self._file_keys: dict[str, str] = {}
        if results_writer_for(request.format, self.catalog).folder:
            self._file_keys = safe_keys(tiles.images.keys, request.output, request.flat, self.findings)
        self._merged: dict[str, Annotation] = {}  # by key, for each image that did not fail

    def _read_files(self, found: FoundLabels) -> LabelSet:
        request = self._request
        classes = DetectionClasses(
            self._tiles,
            self.findings,
            listed=request.classes,
            offset=request.step.class_offset,
            by_position=LABEL_FORMATS[request.format].has_data_yaml,
        )
        return read_detections(DetectionInput(found, self._tiles, classes, request.step))

    def _catalog_to_write(self) -> Catalog:
        catalog = self._detections.catalog
        format = catalog.format or "yolo"  # a detector's results name no format
        if self._tiles.catalog:
            format = self._tiles.catalog.format
        catalog = replace(catalog, format=format, categories=_with_source_ids(catalog.categories))
        return with_task(catalog, self._request.task, self._request.format)

    def _note_other_tiles(self) -> None:
        """Counts the tiles of splits that are not merged, and fails the names that fit no tile at all."""
        chosen = {tile.name for tile in self._tiles.chosen}
        self.findings.ignore("tiles of other splits", len(self._detections.entries.keys() - chosen))
        folder_name = self._tiles.where.rpartition("/")[2]
        for name in self._detections.unmatched:
            error = InputError(
                f"{name} names no tile of {folder_name}, so the detections may be of other tiles",
                "predict again on these, into an empty folder",
            )
            self.findings.failures[name] = str(error)

    def _choose_image_ids(self) -> dict[str, ImageId]:
        """Gives each image an id, by its key: the one that it has in its COCO dataset, or else a new one."""
        tiles = self._tiles
        source_ids = [image.coco_id for image in tiles.images.values()]
        ids = list(islice(image_ids(source_ids), len(source_ids)))
        if self._request.format == "coco":
            _check_splits_share_no_id(tiles, self._detections.entries.keys())
            has_kept_any = any(old == new for old, new in zip(source_ids, ids, strict=True))
            if tiles.catalog and tiles.catalog.format == "coco" and not has_kept_any:
                self.findings.choose("new image ids, since the tiles do not record distinct ones")
        return dict(zip(tiles.images, ids, strict=True))

    def run(self, advance: Advance) -> None:
        request = self._request
        for key, image in self._tiles.images.items():
            try:
                objects, counts = merge_image(image, self._detections, request.step, request.ignores_shapes)
            except InputError as error:
                self.findings.failures[image.name] = str(error)
            else:
                self._merged[key] = Annotation(tuple(objects), source_id=self._image_ids[key])
                self.findings.count_all("objects", counts)
            advance(1)

        totals = Counter(self.findings.of("objects"))
        detections_name = os.path.basename(request.path)
        if not request.ignores_shapes:
            _check_most_lie_on_tiles(totals, detections_name)
        if request.step.merge == "seams":
            _check_few_are_doubled(totals, detections_name)
        scored = any("score" in obj.extra for image in self._merged.values() for obj in image.objects)
        self.catalog = replace(self.catalog, scored=scored)
        self._count_what_the_format_loses()

    def _count_what_the_format_loses(self) -> None:
        writer = results_writer_for(self._request.format, self.catalog)
        for what in writer.no_room_in_catalog():
            self.findings.count("no_room", what)
        for annotation in self._merged.values():
            self.findings.count_all("no_room", writer.no_room(annotation))

    def files(self) -> DatasetFiles:
        """Yields the files that `run` would write for these labels, and then those that scorers read."""
        writer = results_writer_for(self._request.format, self.catalog)
        samples = []
        for key, annotation in self._merged.items():
            image = self._tiles.images[key]
            sample = LabelledSample(image.name, (*image.size, image.channels), annotation)
            samples.append(sample)
            if writer.folder:
                stem = file_stem(self._file_keys.get(key, key), len(writer.suffix), flat=self._request.flat)
                yield writer.sample_file_name(stem), [writer.sample_file(*sample, image.geo) or b""]
        yield from writer.dataset_files([None], lambda _: samples)
        for name, chunks in writer.results_files(lambda _: samples):
            stem, extension = posixpath.splitext(name)
            yield file_stem(stem) + extension, chunks  # a class's name may make a file's name too long


def _with_fitting_keypoints(catalog: Catalog) -> Catalog:
    """Drops the names of keypoints from the classes whose detections have others, or none."""
    categories = []
    for category in catalog.categories:
        if len(category.keypoints or category.flip) not in (0, catalog.keypoint_count):
            category = replace(category, keypoints=(), flip=())
        categories.append(category)
    return replace(catalog, categories=tuple(categories))


def _with_source_ids(categories: Sequence[Category]) -> tuple[Category, ...]:
    """Gives back the ids that `labels.keep` has changed, unless two classes would then share one."""
    restored = []
    for category in categories:
        if category.source_id is not None:
            category = replace(category, id=category.source_id)
        restored.append(category)
    if len({category.id for category in restored}) < len(restored):
        return tuple(categories)
    return tuple(restored)


def _check_none_is_thinned(tiles: TileSet, step: Untile) -> None:
    """Stops if `keep_empty` left tiles out. No detector has seen them, so false alarms would go uncounted."""
    thinned = [image.name for image in tiles.images.values() if image.thinned]
    if not thinned or step.missing == "fill":
        return
    whole_splits = [split for split in tiles.splits if split != "train"]
    remedy = "tile without `keep_empty`"
    if whole_splits:
        remedy = f"merge a whole split with --split {whole_splits[0]}"
    raise PipelineError(
        f"`keep_empty` has left tiles of {thinned[0]} out of {tiles.where}, so false alarms there would not "
        "be counted",
        f"{remedy}, or accept that with --missing fill",
    )


def _check_splits_share_no_id(tiles: TileSet, with_detections: Collection[str]) -> None:
    """Stops if two splits have one image id, as when each split's COCO file numbers its images from 1."""
    split_by_id: dict[object, str | None] = {}
    for tile in tiles.chosen:
        if tile.source_id is None:
            continue
        other_split = split_by_id.setdefault(tile.source_id, tile.split)
        if other_split == tile.split:
            continue
        tile_counts = Counter(tiles.by_name[name].split for name in with_detections)
        likeliest = max(tile_counts, key=lambda split: tile_counts[split], default=tile.split)
        raise PipelineError(
            f"the splits {other_split} and {tile.split} of {tiles.where} both have an image with the id "
            f"{tile.source_id}, so one file of results cannot be scored against them",
            f"merge one at a time, as with --split {likeliest}",
        )


def _check_most_lie_on_tiles(counts: Counter[str], path: str) -> None:
    """Stops at detections in other units than a tile's pixels, which would be misplaced or lost."""
    if 2 * counts[FRACTIONAL] > counts["read"]:
        raise PipelineError(
            f"the boxes in {path} look like fractions of their tiles, but this format counts pixels",
            "multiply them by the tile's width and height, or go on without them with --ignore shapes",
        )
    if 2 * counts[MOSTLY_OUTSIDE] > counts["read"] and counts[MOSTLY_OUTSIDE] >= FEWEST_OUTSIDE:
        raise PipelineError(
            f"most detections in {path} lie mostly outside their tiles",
            "give them in each tile's own pixels and by the format's convention, "
            "or keep only what fits with --ignore shapes",
        )


def _check_few_are_doubled(counts: Counter[str], path: str) -> None:
    """Stops at rows of an earlier run. They may be of another model, and only equal ones can be told."""
    doubled = counts[DROPPED_AS_DOUBLED]
    if doubled >= _FEWEST_DOUBLED and doubled > _MOST_DOUBLED * counts["read"]:
        raise PipelineError(
            f"{doubled:,} of the {counts['read']:,} detections in {path} come twice, as when a detector has "
            "appended to the files of an earlier run",
            "predict into an empty folder, or keep the best of each pile with --merge nms",
        )
