"""Parses one COCO file into its categories, and its annotations grouped by image."""

import json
import re
from typing import NamedTuple

from cropctl.errors import InputError
from cropctl.labels.catalog import Category
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.reading.json_file import Record, parse_json
from cropctl.labels.reading.label_set import LabelFile
from cropctl.labels.reading.other_tools import refuse_known_format
from cropctl.labels.text import class_name, show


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


def key_of(id: object) -> str:
    """Normalises an id, since one file may spell it as 1, 1.0 and "1"."""
    return str(int(id) if isinstance(id, float) and id.is_integer() else id)


def read_coco_file(file: LabelFile) -> CocoFile:
    document, where = _parse(file), file.where
    images = {
        key: CocoImage(_file_name(record, where), record, [])
        for key, record in _by_id(document, "images", where).items()
    }
    categories = {key: _category(r, where) for key, r in _by_id(document, "categories", where).items()}
    for position, annotation in enumerate(_records(document, "annotations", where)):
        if "segments_info" in annotation or ("caption" in annotation and "category_id" not in annotation):
            kind = "panoptic segments" if "segments_info" in annotation else "captions"
            raise NoObjects(f"{where} holds {kind}, not objects", "give a file in COCO's detection format")
        if (image := images.get(key_of(annotation.get("image_id")))) is None:
            raise InputError(
                f"{where}: annotation {annotation.get('id', f'number {position + 1}')} has the `image_id` "
                f"{show(annotation.get('image_id'))}, which `images` does not list",
                "add it or remove them",
            )
        image.annotations.append(annotation)
    extra = {k: v for k, v in document.items() if k not in ("images", "categories", "annotations")}
    return CocoFile(
        file.name, where, file.short, categories, list(images.values()), _without_infinities(extra)
    )


def _parse(file: LabelFile) -> Record:
    document = parse_json(file)
    if not isinstance(document, dict) or "images" not in document:
        refuse_known_format(file)
        raise InputError(
            f"{file.where} is not a COCO dataset, which has `images`, `annotations` and `categories`",
            "a list of results or a labelling tool's own file must be exported as one first",
        )
    return document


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
        if (id := key_of(record["id"])) in by_id and by_id[id] != record:
            raise InputError(f"{where}: two `{key}` have the id {id}", "give each one of its own")
        by_id[id] = record
    return by_id


def _file_name(record: Record, where: str) -> str:
    name = record.get("file_name") or record.get("coco_url")  # LVIS has only the address
    if not isinstance(name, str | int):
        raise InputError(f"{where}: image {record['id']} has no `file_name`", "add it")
    return str(name)


def _category(record: Record, where: str) -> Category:
    id, name, keypoints = record["id"], record.get("name"), record.get("keypoints") or []
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise InputError(f"{where}: category {id} has no `name`", "add it")
    if not isinstance(keypoints, list):
        raise InputError(f"{where}: the `keypoints` of category {id} must be a list of names")
    names = tuple(map(str, keypoints))
    flip = record.get("flip_idx")
    if flip is None:
        flip = flip_by_names(names)
    elif not (isinstance(flip, list) and sorted(map(repr, flip)) == sorted(map(repr, range(len(names))))):
        raise InputError(f"{where}: the `flip_idx` of category {id} must list each keypoint once, from 0")
    extra = {k: v for k, v in record.items() if k not in ("id", "name", "keypoints", "flip_idx")}
    key = key_of(id)
    id = int(key) if re.fullmatch("0|-?[1-9][0-9]{0,17}", key) else key
    return Category(class_name(str(name)), id, names, tuple(flip), _without_infinities(extra))


def _without_infinities(fields: Record) -> Record:
    """Makes null of a number such as 1e999, since the manifest holds these fields as strict JSON."""
    finite: Record = json.loads(json.dumps(fields), parse_constant=lambda _: None)
    return finite
