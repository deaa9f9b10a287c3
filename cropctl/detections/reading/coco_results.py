"""Reads a list of results in JSON: COCO's, SAHI's, or Ultralytics' `predictions.json`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cropctl.core.names import stem_of
from cropctl.core.types import Record, Size
from cropctl.detections.reading.base import DetectionInput, score_from, without_doubles
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box
from cropctl.labels.catalog import Task
from cropctl.labels.model import Object
from cropctl.labels.reading.coco_file import key_of
from cropctl.labels.reading.coco_objects import object_of
from cropctl.labels.reading.json_file import parse_json
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, LabelSet, ParsedLabels
from cropctl.labels.text import head_of, is_digits, numbers, show, whole_number

_RESULTS = re.compile(rb'\[\s*(\]|\{.*"(image_id|category_id)")', re.DOTALL)
_TAKEN = ("file_name", "category_name", "poly", "rbox")  # they say again what the object holds
_PLAIN = {"image_id", "category_id", "bbox", "score", "file_name"}

Result = tuple[LabelFile, int, Record]  # with its file, and its number there


def claimed(files: Sequence[LabelFile]) -> list[LabelFile]:
    return [file for file in files if _RESULTS.match(head_of(file.data))]


def read(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    by_name: dict[str, list[Result]] = defaultdict(list)
    used: dict[int, str] = {}
    keys: set[str] = set()
    for file in files:
        bare = file._replace(data=b"")
        for number, record in _records(file):
            try:
                class_id = record["category_id"] = _class_id(record)
                by_name[_name_of(record)].append((bare, number, record))
            except ValueError as error:
                raise InputError(f"{file.where}: result {number}: {error}", "correct or remove it") from None
            if class_id not in used:
                used[class_id] = f"{file.where}: result {number}"
            keys.update(record if record.keys() <= _PLAIN else (key for key in record if record[key]))
    is_ultralytics = "rbox" in keys or any(posixpath.basename(f.name) == "predictions.json" for f in files)
    # Ultralytics counted from 0 until December 2024, and began to write `file_name` only after that.
    starts = () if not is_ultralytics else (1,) if "file_name" in keys and 0 not in used else (0, 1)
    places = source.classes.places_by_id(used, starts=starts)
    count, each = _keypoint_shape(source, by_name) if "keypoints" in keys else (0, 3)
    tiles, unmatched = _tiles_of(source, list(by_name))
    entries = {}
    for tile, names in tiles.items():
        results = [result for name in names for result in by_name.pop(name)]
        file = results[0][0]
        entries[tile] = LabelEntry(tile, file, _ResultsParser(results, places, each), shares_file=True)
    task: Task = (
        "pose" if count else "segment" if "segmentation" in keys else "obb" if "poly" in keys else "detect"
    )
    return source.label_set(entries, unmatched, task, count)


def _records(file: LabelFile) -> Iterator[tuple[int, Record]]:
    for number, record in enumerate(parse_json(file), 1):
        if not isinstance(record, dict):
            raise InputError(
                f"{file.where}: result {number} is {show(record)}, not a JSON object", "remove it"
            )
        yield number, record


def _class_id(record: Record) -> int:
    id = record.get("category_id")
    return id if type(id) is int else whole_number(id, "its `category_id`")


def _name_of(record: Record) -> str:
    name = record.get("file_name") or record.get("image_id")
    if not isinstance(name, str | int | float) or name == "":
        raise ValueError(f"its `image_id` is {show(name)}, not an id or the name of a tile")
    return key_of(name)


def _tiles_of(source: DetectionInput, names: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the names that stand for each tile, and those that stand for none."""
    by_number = defaultdict(list)
    by_text_id = {}
    ids = source.tiles.coco_ids()
    for tile in source.tiles.chosen:
        image_id = str(ids.get(tile.name, ""))
        if is_digits(image_id):
            by_number[int(image_id)].append(tile.name)
        elif image_id:
            by_text_id[image_id] = tile.name
        # Ultralytics makes a number of a stem such as 000123.
        stem = stem_of(posixpath.basename(tile.name))
        if is_digits(stem):
            by_number[int(stem)].append(tile.name)
    matches = source.match(name for name in names if not (is_digits(name) or name in by_text_id))
    tiles, unmatched = {tile: [name] for tile, name in matches.names.items()}, matches.unmatched
    for name in by_text_id.keys() & names:
        tiles.setdefault(by_text_id[name], []).append(name)
    for name in filter(is_digits, names):
        fitting = list(dict.fromkeys(by_number[int(name)]))
        if len(fitting) > 1:
            splits = {source.tiles.by_name[tile].split for tile in fitting}
            way_out = "say which split they are for with --split" if splits - {None} else ""
            raise PipelineError(
                f"{source.where}: the `image_id` {name} fits both {fitting[0]} and {fitting[1]}",
                f"{way_out if len(splits) > 1 else 'give each result the `file_name` of its tile'}",
            )
        (tiles.setdefault(fitting[0], []) if fitting else unmatched).append(name)
    return tiles, unmatched


def _keypoint_shape(source: DetectionInput, by_name: Mapping[str, Sequence[Result]]) -> tuple[int, int]:
    """How many keypoints an object has, and whether each is x and y alone or has a third number."""
    if source.keys.kpt_shape:
        return source.keys.kpt_shape
    lists = (record.get("keypoints") for results in by_name.values() for _, _, record in results)
    length = max((len(listed) for listed in lists if isinstance(listed, list)), default=0)
    known = source.tiles.catalog.keypoint_count if source.tiles.catalog else 0
    each = 2 if length == 2 * known or (length % 3 and length % 2 == 0) else 3
    return length // each, each


@dataclass(frozen=True)
class _ResultsParser:
    results: list[Result]
    places: Mapping[int, int]
    each: int  # the numbers of a keypoint

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for own_file, number, record in self.results:
            try:
                objects.append(self._object(record))
            except ValueError as error:
                raise InputError(
                    f"{own_file.where}: result {number}: {error}", "correct or remove it"
                ) from None
        self.results.clear()  # a tile is read once, and a million records take much memory
        return without_doubles(objects)

    def _object(self, record: Record) -> Object:
        place, bbox = self.places[record["category_id"]], record.get("bbox")
        score = {"score": score_from(record["score"])} if "score" in record else {}
        if isinstance(bbox, list) and len(bbox) == 4:
            x, y, width, height = numbers(bbox)
            if width < 0 or height < 0:
                raise ValueError(f"its `bbox` is {show(bbox)}, but a width and a height cannot be negative")
            if record.keys() <= _PLAIN:
                return Object(place, Box(x, y, x + width, y + height), extra=score)
        own = {key: value for key, value in record.items() if key not in _TAKEN} | score
        if self.each == 2 and isinstance(points := own.get("keypoints"), list):
            own["keypoints"] = [n for x, y in zip(points[::2], points[1::2], strict=False) for n in (x, y, 2)]
        corners = record.get("poly")
        if corners is not None and not (isinstance(corners, list) and len(corners) == 8):
            raise ValueError(f"its `poly` is {show(corners)}, not the x and y of four corners")
        obj = object_of(
            own | {"segmentation": [corners]} if corners else own, {str(own["category_id"]): (place, 0)}
        )
        return obj._replace(box=obj.extent, corners=obj.polygons[0], polygons=()) if corners else obj
