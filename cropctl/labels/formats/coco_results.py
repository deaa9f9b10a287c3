"""Lists of results in JSON. It reads COCO's, SAHI's and Ultralytics' `predictions.json`; it writes COCO's."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count

from cropctl.core.names import stem_of
from cropctl.core.types import DatasetFiles, Record, Size
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Task
from cropctl.labels.formats.class_files import KeypointShape
from cropctl.labels.formats.coco import CocoWriter, ImageId, bbox_of, flat_keypoints, image_ids, json_list
from cropctl.labels.formats.coco_records import key_of, object_of, without_keys
from cropctl.labels.formats.detection_input import DetectionInput, parse_score, without_doubles
from cropctl.labels.formats.documents import parse_json
from cropctl.labels.formats.label_set import LabelEntry, LabelFile, LabelSet, ParsedLabels
from cropctl.labels.formats.label_writer import Samples
from cropctl.labels.formats.tile_set import TileSet
from cropctl.labels.model import Object, score_of
from cropctl.labels.text import head_of, is_digits, located_fault, numbers, show, whole_number

_RESULTS = re.compile(rb'\[\s*(\]|\{.*"(image_id|category_id)")', re.DOTALL)
_REDUNDANT_KEYS = {"file_name", "category_name", "poly", "rbox"}  # they say again what the object holds
_PLAIN_BOX_KEYS = {"image_id", "category_id", "bbox", "score", "file_name"}

Result = tuple[LabelFile, int, Record]  # with its file, and its number there


def claim_results(files: Sequence[LabelFile]) -> list[LabelFile]:
    return [file for file in files if _RESULTS.match(head_of(file.data))]


def read_results(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    by_name, used_ids, used_keys = _group_by_tile_name(files)
    indices = source.classes.indices_by_id(used_ids, starts=_first_class_ids(files, used_ids, used_keys))
    keypoint_count, keypoint_numbers = 0, 3
    if "keypoints" in used_keys:
        keypoint_count, keypoint_numbers = _keypoint_shape(source, chain.from_iterable(by_name.values()))
    names_by_tile, unmatched = _match_tiles(source, list(by_name))
    entries = {}
    for tile, names in names_by_tile.items():
        results = []
        for name in names:
            results += by_name.pop(name)
        first_file = results[0][0]
        parser = _CocoResultsParser(results, indices, keypoint_numbers)
        entries[tile] = LabelEntry(tile, first_file, parser, shares_file=True)
    return source.label_set(entries, unmatched, _task(used_keys, keypoint_count), keypoint_count)


def _group_by_tile_name(files: list[LabelFile]) -> tuple[dict[str, list[Result]], dict[int, str], set[str]]:
    """Returns the results by what they call their tile, each class id with its first use, and their keys."""
    by_name: dict[str, list[Result]] = defaultdict(list)
    used_ids: dict[int, str] = {}
    used_keys: set[str] = set()
    for file in files:
        without_data = file._replace(data=b"")
        for number, record in enumerate(parse_json(file), 1):
            if not isinstance(record, dict):
                raise InputError(
                    f"{file.where}: result {number} is {show(record)}, not a JSON object", "remove it"
                )
            try:
                if type(record.get("category_id")) is not int:
                    record["category_id"] = whole_number(record.get("category_id"), "its `category_id`")
                by_name[_tile_name_of(record)].append((without_data, number, record))
            except ValueError as error:
                raise located_fault(f"{file.where}: result {number}", error) from None
            if record["category_id"] not in used_ids:
                used_ids[record["category_id"]] = f"{file.where}: result {number}"
            if record.keys() <= _PLAIN_BOX_KEYS:
                used_keys.update(record)
            else:
                used_keys.update(key for key in record if record[key])
    return by_name, used_ids, used_keys


def _tile_name_of(record: Record) -> str:
    name = record.get("file_name") or record.get("image_id")
    if not isinstance(name, str | int | float) or name == "":
        raise ValueError(f"its `image_id` is {show(name)}, not an id or the name of a tile")
    return key_of(name)


def _first_class_ids(files: list[LabelFile], used_ids: Mapping[int, str], used_keys: set[str]) -> list[int]:
    """Returns the numbers from which the detector may count its classes. COCO's ids are not counted."""
    has_ultralytics_name = any(posixpath.basename(file.name) == "predictions.json" for file in files)
    if not (has_ultralytics_name or "rbox" in used_keys):
        return []
    # Ultralytics counted from 0 until December 2024, and began to write `file_name` only after that.
    if "file_name" in used_keys and 0 not in used_ids:
        return [1]
    return [0, 1]


def _task(used_keys: set[str], keypoint_count: int) -> Task:
    if keypoint_count:
        return "pose"
    if "segmentation" in used_keys:
        return "segment"
    if "poly" in used_keys:
        return "obb"
    return "detect"


def _keypoint_shape(source: DetectionInput, results: Iterable[Result]) -> KeypointShape:
    """Returns how many keypoints an object has, and whether each is x and y alone or has a third number."""
    if source.step.kpt_shape:
        return source.step.kpt_shape
    length = 0
    for _, _, record in results:
        if isinstance(record.get("keypoints"), list):
            length = max(length, len(record["keypoints"]))
    tiles_count = source.tiles.catalog.keypoint_count if source.tiles.catalog else 0
    if length == 2 * tiles_count or (length % 3 and length % 2 == 0):
        return length // 2, 2
    return length // 3, 3


def _match_tiles(source: DetectionInput, names: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the names that stand for each tile, and those that stand for none."""
    by_number = defaultdict(list)
    by_text_id = {}
    tile_ids = _tile_ids(source.tiles)
    for tile in source.tiles.chosen:
        image_id = str(tile_ids.get(tile.name, ""))
        if is_digits(image_id):
            by_number[int(image_id)].append(tile.name)
        elif image_id:
            by_text_id[image_id] = tile.name
        # Ultralytics makes a number of a stem such as 000123.
        stem = stem_of(posixpath.basename(tile.name))
        if is_digits(stem):
            by_number[int(stem)].append(tile.name)

    matches = source.match(name for name in names if not (is_digits(name) or name in by_text_id))
    names_by_tile = {tile: [name] for tile, name in matches.names.items()}
    unmatched = matches.unmatched
    for name in by_text_id.keys() & names:
        names_by_tile.setdefault(by_text_id[name], []).append(name)
    for name in filter(is_digits, names):
        fitting = list(dict.fromkeys(by_number[int(name)]))
        if len(fitting) > 1:
            raise _id_fits_several_tiles(source, name, fitting)
        if fitting:
            names_by_tile.setdefault(fitting[0], []).append(name)
        else:
            unmatched.append(name)
    return names_by_tile, unmatched


def _tile_ids(tiles: TileSet) -> dict[str, ImageId]:
    """Returns each tile's id in its split's `annotations.json`, by the tile's name."""
    if not tiles.has_file("annotations.json"):
        return {}
    ids = {}
    splits: Sequence[str | None] = tiles.splits or [None]
    for split in splits:
        members = [tile for tile in tiles.by_name.values() if tile.split == split]
        in_order = image_ids(tile.source_id for tile in members) if tiles.keeps_source_ids else count(1)
        for tile, image_id in zip(members, in_order, strict=False):
            ids[tile.name] = image_id
    return ids


def _id_fits_several_tiles(source: DetectionInput, image_id: str, tiles: list[str]) -> PipelineError:
    splits = {source.tiles.by_name[tile].split for tile in tiles}
    if len(splits) > 1:
        remedy = "say which split they are for with --split"
    else:
        remedy = "give each result the `file_name` of its tile"
    return PipelineError(
        f"{source.where}: the `image_id` {image_id} fits both {tiles[0]} and {tiles[1]}", remedy
    )


@dataclass(frozen=True)
class _CocoResultsParser:
    """Turns one tile's results into objects, as COCO's annotations are turned."""

    results: list[Result]
    indices: Mapping[int, int]  # in the class table, by class id
    keypoint_numbers: int  # for each keypoint: 2 or 3

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for result_file, number, record in self.results:
            try:
                objects.append(self._object(record))
            except ValueError as error:
                raise located_fault(f"{result_file.where}: result {number}", error) from None
        self.results.clear()  # a tile is read once, and a million records take much memory
        return without_doubles(objects)

    def _object(self, record: Record) -> Object:
        category = self.indices[record["category_id"]]
        score = {"score": parse_score(record["score"])} if "score" in record else {}
        bbox = record.get("bbox")
        if isinstance(bbox, list) and len(bbox) == 4:
            x, y, width, height = numbers(bbox)
            if width < 0 or height < 0:
                raise ValueError(f"its `bbox` is {show(bbox)}, but a width and a height cannot be negative")
            if record.keys() <= _PLAIN_BOX_KEYS:  # a shortcut for nearly all results of the largest sets
                return Object(category, Box(x, y, x + width, y + height), extra=score)
        obj = object_of(self._as_annotation(record) | score, {str(record["category_id"]): (category, 0)})
        if record.get("poly"):
            return obj._replace(box=obj.extent, corners=obj.polygons[0], polygons=())
        return obj

    def _as_annotation(self, record: Record) -> Record:
        """Respells what Ultralytics writes its own way: keypoints without a visibility, and four corners."""
        annotation = without_keys(record, _REDUNDANT_KEYS)
        points = record.get("keypoints")
        if self.keypoint_numbers == 2 and isinstance(points, list):
            annotation["keypoints"] = []
            for x, y in zip(points[::2], points[1::2], strict=False):
                annotation["keypoints"] += [x, y, 2]
        corners = record.get("poly")
        if corners is not None:
            if not isinstance(corners, list) or len(corners) != 8:
                raise ValueError(f"its `poly` is {show(corners)}, not the x and y of four corners")
            annotation["segmentation"] = [corners]
        return annotation


class CocoResultsWriter(CocoWriter):
    """Keeps each image's own id, and adds `results.json`, which pycocotools' `loadRes` takes."""

    def results_files(self, samples: Samples) -> DatasetFiles:
        yield "results.json", json_list(self._results(samples))

    def _keeps_source_ids(self) -> bool:
        return True

    def _annotation(self, obj: Object, object_id: int, image_id: ImageId) -> Record:
        record = super()._annotation(obj, object_id, image_id)
        record["score"] = score_of(obj)
        return record

    def _results(self, samples: Samples) -> Iterator[Record]:
        for _, _, annotation in samples(None):
            for obj in annotation.objects:
                record: Record = {
                    "image_id": annotation.source_id,
                    "category_id": self.catalog.categories[obj.category].id,
                    "bbox": bbox_of(obj),
                    "score": score_of(obj),
                }
                segmentation = self._segmentation(obj)
                if segmentation:
                    record["segmentation"] = segmentation
                if obj.keypoints:
                    record["keypoints"] = flat_keypoints(obj)
                yield record
