"""Parses COCO's JSON: one file into its images and categories, and one annotation or result to an object."""

import json
import re
from collections.abc import Mapping
from math import radians
from typing import Any, NamedTuple

from cropctl.core.types import Record
from cropctl.errors import InputError
from cropctl.labels.box import Box, Ring, points_of, rotated_corners
from cropctl.labels.catalog import Category, Task, flip_by_names
from cropctl.labels.formats.documents import parse_json, refuse_unread_format
from cropctl.labels.formats.label_set import LabelFile
from cropctl.labels.model import Fields, Keypoint, Object
from cropctl.labels.rle import Rle
from cropctl.labels.text import class_name, is_number, numbers, show, whole_number

# The keys that cropctl reads and writes itself. Any others are extra fields.
IMAGE_KEYS = {"id", "file_name", "width", "height"}
OBJECT_KEYS = {
    "id", "image_id", "category_id", "bbox", "segmentation", "area", "iscrowd", "keypoints", "num_keypoints",
}  # fmt: skip
_CATEGORY_KEYS = {"id", "name", "keypoints", "flip_idx"}
_DATASET_KEYS = {"images", "categories", "annotations"}

# By `key_of` a category's id: its index in the class table, and how many keypoints it names
CocoClasses = Mapping[str, tuple[int, int]]


class NoObjects(InputError):
    """The file is valid COCO, but holds captions or panoptic segments."""


class CocoImage(NamedTuple):
    """An entry of `images`, with its annotations."""

    file_name: str
    record: Record
    annotations: list[Record]


class CocoFile(NamedTuple):
    """A parsed COCO file."""

    name: str
    where: str
    short: str
    categories: dict[str, Category]  # by `key_of` their ids
    images: list[CocoImage]
    extra: Record


def key_of(coco_id: object) -> str:
    """Normalises an id, since one file may spell it as 1, 1.0 and "1"."""
    if isinstance(coco_id, float) and coco_id.is_integer():
        return str(int(coco_id))
    return str(coco_id)


def without_keys(fields: Fields, keys: set[str]) -> Record:
    return {key: value for key, value in fields.items() if key not in keys}


def read_coco_file(file: LabelFile) -> CocoFile:
    where = file.where
    document = parse_json(file)
    if not isinstance(document, dict) or "images" not in document:
        refuse_unread_format(file)
        raise InputError(
            f"{where} is not a COCO dataset, which has `images`, `annotations` and `categories`",
            "a list of results or a labelling tool's own file must be exported as one first",
        )
    images = {}
    for key, record in _by_id(document, "images", where).items():
        images[key] = CocoImage(_file_name(record, where), record, [])
    categories = {}
    for key, record in _by_id(document, "categories", where).items():
        categories[key] = _category(record, where)
    for position, annotation in enumerate(_records(document, "annotations", where)):
        if "segments_info" in annotation or ("caption" in annotation and "category_id" not in annotation):
            kind = "panoptic segments" if "segments_info" in annotation else "captions"
            raise NoObjects(f"{where} holds {kind}, not objects", "give a file in COCO's detection format")
        image = images.get(key_of(annotation.get("image_id")))
        if image is None:
            raise InputError(
                f"{where}: annotation {annotation.get('id', f'number {position + 1}')} has the `image_id` "
                f"{show(annotation.get('image_id'))}, which `images` does not list",
                "add it or remove them",
            )
        image.annotations.append(annotation)
    extra = _without_infinities(without_keys(document, _DATASET_KEYS))
    return CocoFile(file.name, where, file.short, categories, list(images.values()), extra)


def _records(document: Record, key: str, where: str) -> list[Record]:
    records = document.get(key) or []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{where}: `{key}` must be a list of JSON objects")
    return records


def _by_id(document: Record, key: str, where: str) -> dict[str, Record]:
    by_id: dict[str, Record] = {}
    for position, record in enumerate(_records(document, key, where)):
        if not isinstance(record.get("id"), int | float | str):
            raise InputError(f"{where}: {key}[{position}] has no `id`", "give each one of its own")
        record_id = key_of(record["id"])
        if record_id in by_id and by_id[record_id] != record:
            raise InputError(f"{where}: two `{key}` have the id {record_id}", "give each one of its own")
        by_id[record_id] = record
    return by_id


def _file_name(record: Record, where: str) -> str:
    name = record.get("file_name") or record.get("coco_url")  # LVIS has only the address
    if not isinstance(name, str | int):
        raise InputError(f"{where}: image {record['id']} has no `file_name`", "add it")
    return str(name)


def _category(record: Record, where: str) -> Category:
    shown_id = record["id"]
    name = record.get("name")
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise InputError(f"{where}: category {shown_id} has no `name`", "add it")
    keypoints = record.get("keypoints") or []
    if not isinstance(keypoints, list):
        raise InputError(f"{where}: the `keypoints` of category {shown_id} must be a list of names")
    keypoint_names = tuple(map(str, keypoints))
    flip = record.get("flip_idx")
    if flip is None:
        flip = flip_by_names(keypoint_names)
    elif not _is_permutation(flip, len(keypoint_names)):
        raise InputError(
            f"{where}: the `flip_idx` of category {shown_id} must list each keypoint once, from 0"
        )
    key = key_of(record["id"])
    category_id = int(key) if re.fullmatch("0|-?[1-9][0-9]{0,17}", key) else key
    extra = _without_infinities(without_keys(record, _CATEGORY_KEYS))
    return Category(class_name(str(name)), category_id, keypoint_names, tuple(flip), extra)


def _is_permutation(value: object, length: int) -> bool:
    if not isinstance(value, list) or not all(type(item) is int for item in value):
        return False
    return sorted(value) == list(range(length))


def _without_infinities(fields: Record) -> Record:
    """Makes null of a number such as 1e999, since the manifest holds these fields as strict JSON."""
    finite: Record = json.loads(json.dumps(fields), parse_constant=lambda _: None)
    return finite


def task_of(annotation: Record) -> Task:
    """Returns the kind of geometry that an annotation has."""
    keypoints = annotation.get("keypoints")
    if isinstance(keypoints, list) and len(keypoints) >= 3:
        return "pose"
    if _rotation_of(annotation):
        return "obb"
    if annotation.get("segmentation") in (None, [], [[]], {}, ""):
        return "detect"
    return "segment"


def object_of(record: Record, classes: CocoClasses) -> Object:
    """Turns an annotation or a result into an object, or raises a `ValueError` that says what is wrong."""
    key = key_of(record.get("category_id"))
    if key not in classes:
        raise ValueError(f"its `category_id` is {show(record.get('category_id'))}, not one of `categories`")
    category, keypoint_count = classes[key]

    rle = None
    polygons: tuple[Ring, ...] = ()
    segmentation = record.get("segmentation")
    if segmentation and isinstance(segmentation, dict):
        rle = Rle.from_record(segmentation)
    elif segmentation:
        polygons = _polygons(segmentation)
    keypoints = _keypoints(record["keypoints"], keypoint_count) if record.get("keypoints") else ()
    box = _box(record.get("bbox"), polygons, rle, keypoints)
    extra = without_keys(record, OBJECT_KEYS)

    corners: Ring = ()
    degrees = _rotation_of(record)
    if degrees:
        corners = rotated_corners(box, radians(degrees))
        box = Box.around([corners])
        polygons = ()
        # The corners now hold the rotation. Left here, it would be applied again by the next reader.
        extra["attributes"] = without_keys(extra["attributes"], {"rotation"})

    difficulty = 0
    if type(extra.get("difficulty")) is int and extra["difficulty"] > 0:
        difficulty = extra.pop("difficulty")  # this is where cropctl writes the difficulty of VOC and DOTA
    area = record.get("area")
    return Object(
        category,
        box,
        polygons,
        corners,
        rle=rle,
        keypoints=keypoints,
        area=float(area) if area and is_number(area) and float(area) > 0 else None,
        crowd=bool(whole_number(record.get("iscrowd") or 0, "`iscrowd`")),
        difficulty=difficulty,
        extra=extra,
    )


def _rotation_of(record: Record) -> float:
    """Returns the clockwise degrees by which CVAT says that an annotation's `bbox` is turned, or 0.

    A mask, a polygon or keypoints are exported where they really are, so the angle does not apply to them.
    """
    attributes = record.get("attributes")
    if not isinstance(attributes, dict) or not is_number(attributes.get("rotation")):
        return 0
    if record.get("keypoints"):
        return 0
    try:
        rings = _polygons(record.get("segmentation") or [])
        outline = {point for ring in rings for point in points_of(ring)}
        if outline and outline != set(points_of(_box(record.get("bbox"), rings, None, ()).corners)):
            return 0
    except ValueError:  # an RLE, or a fault that `object_of` reports
        return 0
    return float(attributes["rotation"]) % 360


def _box(bbox: Any, polygons: tuple[Ring, ...], rle: Rle | None, keypoints: tuple[Keypoint, ...]) -> Box:
    if bbox:
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"its `bbox` is {show(bbox)}, not [x, y, width, height]")
        x, y, width, height = numbers(bbox)
        return Box(x, y, round(x + width, 10), round(y + height, 10))
    if rle:
        return rle.box
    if polygons:
        return Box.around(polygons)
    points = [(point.x, point.y) for point in keypoints if point.visibility]
    if points:
        return Box.around(points)
    raise ValueError("it has no `bbox`, `segmentation` or `keypoints`")


def _polygons(segmentation: Any) -> tuple[Ring, ...]:
    if not isinstance(segmentation, list):
        raise ValueError(f"its `segmentation` is {show(segmentation)}, not a list of polygons or an RLE")
    parts = segmentation if all(isinstance(part, list) for part in segmentation) else [segmentation]
    if len(parts) > 2 and all(len(part) == 2 for part in parts):
        raise ValueError("its `segmentation` is a list of points, not of polygons: [[x, y, x, y, ...]]")
    for part in parts:
        if len(part) % 2:
            raise ValueError(f"its polygon has {len(part)} numbers, which are not x, y pairs")
    return tuple(numbers(part) for part in parts if part)


def _keypoints(listed: Any, count: int) -> tuple[Keypoint, ...]:
    if not isinstance(listed, list) or len(listed) % 3:
        raise ValueError("its `keypoints` are not a list of x, y and visibility for each")
    if count and len(listed) != 3 * count:
        raise ValueError(f"it has {len(listed) // 3} keypoints, but its category names {count}")
    values = numbers(listed)
    return tuple(map(Keypoint.of, values[::3], values[1::3], values[2::3]))
