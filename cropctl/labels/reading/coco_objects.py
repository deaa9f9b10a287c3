"""Turns the COCO records of one image into objects."""

import marshal
from collections.abc import Mapping
from math import radians
from typing import Any, NamedTuple

from cropctl.core.types import Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring, points_of
from cropctl.labels.model import Annotation, Keypoint, Object
from cropctl.labels.oriented import rotated
from cropctl.labels.reading.coco_file import CocoImage, key_of
from cropctl.labels.reading.json_file import Record
from cropctl.labels.reading.label_set import LabelFile, ParsedLabels
from cropctl.labels.rle import Rle
from cropctl.labels.text import is_number, numbers, show, whole_number

IMAGE_KEYS = {"id", "file_name", "width", "height"}
OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "segmentation", "area", "iscrowd"}
OBJECT_KEYS |= {"keypoints", "num_keypoints"}


class ClassIndex(NamedTuple):
    """A category's index in the class table, and how many keypoints its objects must have."""

    place: int  # in the class table
    keypoint_count: int  # 0 where the category names none


def pack(image: CocoImage, classes: Mapping[str, ClassIndex]) -> bytes:
    """Packs one image's records into bytes for `parse`.

    marshal is many times faster than JSON, and its version 2 gives the same bytes for the same values.
    """
    keys = (key_of(annotation.get("category_id")) for annotation in image.annotations)
    used = {key: tuple(classes[key]) for key in keys if key in classes}
    return marshal.dumps((image.record, image.annotations, used), 2)


def parse(file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
    """Turns the bytes from `pack` into objects."""
    image, annotations, classes = marshal.loads(file.data)
    objects, at = [], f"image {image['id']}"
    try:
        height, width = (whole_number(image.get(key) or 0, f"`{key}`") for key in ("height", "width"))
        for number, record in enumerate(annotations, 1):
            at = f"annotation {record['id']}" if "id" in record else f"object {number} of image {image['id']}"
            objects.append(object_of(record, classes))
    except ValueError as error:
        raise InputError(f"{file.where}: {at}: {error}", "correct or remove it") from None
    extra = {key: value for key, value in image.items() if key not in IMAGE_KEYS}
    annotation = Annotation(tuple(objects), extra, image["id"])
    return ParsedLabels(annotation, (height, width) if height and width else None)


def rotation_of(record: Record) -> float:
    """The clockwise degrees by which CVAT says that an annotation's `bbox` is turned, or 0.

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
        is_box = not outline or outline == set(points_of(_box(record.get("bbox"), rings, None, ()).corners))
    except ValueError:  # an RLE, or a fault that `parse` reports
        return 0
    return float(attributes["rotation"]) % 360 if is_box else 0


def object_of(record: Record, classes: Mapping[str, tuple[int, int]]) -> Object:
    """Raises a `ValueError` that says what is wrong with the record."""
    if (key := key_of(record.get("category_id"))) not in classes:
        raise ValueError(f"its `category_id` is {show(record.get('category_id'))}, not one of `categories`")
    place, keypoint_count = classes[key]
    segmentation, area = record.get("segmentation"), record.get("area")
    rle = Rle.from_record(segmentation) if segmentation and isinstance(segmentation, dict) else None
    polygons = () if rle else _polygons(segmentation or [])
    keypoints = _keypoints(record.get("keypoints") or [], keypoint_count)
    extra = {key: value for key, value in record.items() if key not in OBJECT_KEYS}
    # This is where cropctl writes the difficulty of VOC and DOTA
    flagged = type(extra.get("difficulty")) is int and extra["difficulty"] > 0
    box, corners = _box(record.get("bbox"), polygons, rle, keypoints), tuple[float, ...]()
    if degrees := rotation_of(record):
        corners = rotated(box, radians(degrees))
        box, polygons = Box.around([corners]), ()
        # The corners now hold the rotation. Left here, it would be applied again by the next reader.
        extra["attributes"] = {key: value for key, value in extra["attributes"].items() if key != "rotation"}
    return Object(
        place,
        box,
        polygons,
        corners,
        rle=rle,
        keypoints=keypoints,
        area=float(area) if area and is_number(area) and float(area) > 0 else None,
        crowd=bool(whole_number(record.get("iscrowd") or 0, "`iscrowd`")),
        difficulty=extra.pop("difficulty") if flagged else 0,
        extra=extra,
    )


def _box(bbox: Any, polygons: tuple[Ring, ...], rle: Rle | None, keypoints: tuple[Keypoint, ...]) -> Box:
    if bbox:
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"its `bbox` is {show(bbox)}, not [x, y, width, height]")
        x, y, width, height = numbers(bbox)
        return Box(x, y, round(x + width, 10), round(y + height, 10))
    if rle:
        return rle.box
    if points := polygons or [point[:2] for point in keypoints if point.visibility]:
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
    if listed and count and len(listed) != 3 * count:
        raise ValueError(f"it has {len(listed) // 3} keypoints, but its category names {count}")
    values = numbers(listed)
    return tuple(map(Keypoint.of, values[::3], values[1::3], values[2::3]))
