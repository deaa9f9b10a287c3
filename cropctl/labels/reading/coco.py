"""Reads COCO: one JSON file, or several that make one set."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from cropctl.errors import PipelineError
from cropctl.labels.catalog import Catalog, Category, Task
from cropctl.labels.reading.coco_file import CocoFile, NoObjects, key_of, read_coco_file
from cropctl.labels.reading.coco_objects import ClassIndex, pack, parse, rotation_of
from cropctl.labels.reading.json_file import Record
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, LabelInput, LabelSet
from cropctl.labels.reading.listed_images import Listed, match_listed
from cropctl.labels.reading.shapes import finest_task
from cropctl.labels.text import head_of, is_digits

_COCO_KEYS = re.compile(rb'"annotations"\s*:\s*\[|"images"\s*:\s*\[\s*\{')


def recognises(data: bytes) -> bool:
    return head_of(data).startswith((b"{", b"[")) and bool(_COCO_KEYS.search(data))


def read(source: LabelInput) -> LabelSet:
    files, passed_over = _read_files(source.files)
    extra = _merge_extras(files)
    listed = [
        Listed(file.name, image.file_name, f"image {image.record['id']} of {file.where}", (file, image))
        for file in files
        for image in file.images
    ]
    matched, unmatched = match_listed(source, listed, "instances_*.json")
    used = {
        category.name: file.where
        for file, image in matched.values()
        for annotation in image.annotations
        if (category := file.categories.get(key_of(annotation.get("category_id"))))
    }
    categories, classes = _merge_categories(files, source.classes and source.class_table((), used))
    entries = {}
    for name, (file, image) in matched.items():
        data = pack(image, classes[file.name])
        entries[name] = LabelEntry(
            name, LabelFile(file.name, file.where, data, short=file.short), parse, shares_file=True
        )
    task, keypoint_count = _task([a for file in files for image in file.images for a in image.annotations])
    catalog = Catalog(
        source.format, categories, task, keypoint_count, extra=extra, shape_counts=_shape_counts(files)
    )
    strays = source.strays(
        (f"{file.name}: {image.file_name}" for file, image in matched.values()),
        {f"{f.name}: {i.file_name}": f"{f.short}: {i.file_name}" for f, i in unmatched if i.annotations},
    )
    annotated = {file.name for file in files if any(image.annotations for image in file.images)}
    return LabelSet(
        catalog,
        entries,
        [f"{file.where}: {image.file_name}" for file, image in unmatched],
        passed_over,
        strays=strays,
        only_listed=frozenset(name for name, (file, _) in matched.items() if file.name not in annotated),
    )


def _read_files(files: list[LabelFile]) -> tuple[list[CocoFile], int]:
    """Parses the files, and counts the caption and panoptic ones, which COCO ships in the same folder."""
    read, others = [], []
    for file in files:
        try:
            read.append(read_coco_file(file))
        except NoObjects as error:
            others.append(str(error))
    if not read:
        raise PipelineError(others[0])
    return read, len(others)


def _merge_categories(
    files: list[CocoFile], listed: Sequence[str] | None
) -> tuple[tuple[Category, ...], dict[str, dict[str, ClassIndex]]]:
    """Merges the files' categories by name. Returns the class table, and each file's ids in it."""
    merged: dict[tuple[str, int], Category] = {}
    keys: dict[str, dict[str, tuple[str, int]]] = {}
    for file in files:
        repeats: Counter[str] = Counter()  # in one file, two categories of the same name stay two
        keys[file.name] = {}
        for id, category in file.categories.items():
            key = keys[file.name][id] = category.name, 0 if listed else repeats[category.name]
            repeats[category.name] += 1
            first = merged.setdefault(key, category)
            if category.keypoints and not first.keypoints:
                merged[key] = replace(category, id=first.id)
            elif category.keypoints not in ((), first.keypoints):
                raise PipelineError(
                    f"{file.where} gives `{category.name}` other keypoints than another file", "give only one"
                )
    if listed:
        merged = {(name, 0): merged.get((name, 0), Category(name, "")) for name in listed}
    places = {key: ClassIndex(i, len(category.keypoints)) for i, (key, category) in enumerate(merged.items())}
    classes = {
        name: {id: places[key] for id, key in own.items() if key in places} for name, own in keys.items()
    }
    return _with_unique_ids(merged.values()), classes


def _with_unique_ids(categories: Collection[Category]) -> tuple[Category, ...]:
    highest = _highest(category.id for category in categories)
    taken, unique = {""}, []
    for category in categories:
        if key_of(category.id) in taken:
            highest += 1
            category = replace(category, id=highest)
        taken.add(key_of(category.id))
        unique.append(category)
    return tuple(unique)


def _highest(ids: Iterable[object]) -> int:
    return max((int(key) for key in map(key_of, ids) if is_digits(key)), default=0)


def _merge_extras(files: list[CocoFile]) -> Record:
    """Merges top-level fields. The first file's win, but all licences are kept, renumbered if need be."""
    extra = {key: value for file in reversed(files) for key, value in file.extra.items()}
    licences = _licences(files[0])
    for file in files[1:]:
        new_ids = {}
        for licence in _licences(file):
            id = licence.get("id")
            same = next((known for known in licences if {**known, "id": id} == {**licence, "id": id}), None)
            if same is None:
                ids = [known.get("id") for known in licences]
                licences.append(same := licence | {"id": _highest(ids) + 1} if id in ids else licence)
            new_ids[key_of(id)] = same.get("id")
        for image in file.images:
            if "license" in image.record:
                image.record["license"] = new_ids.get(
                    key_of(image.record["license"]), image.record["license"]
                )
    return extra | {"licenses": licences} if licences else extra


def _licences(file: CocoFile) -> list[Record]:
    listed = file.extra.get("licenses")
    return [licence for licence in listed if isinstance(licence, dict)] if isinstance(listed, list) else []


def _task(annotations: list[Record]) -> tuple[Task, int]:
    """The finest kind of geometry in the set, and the most keypoints that an object has."""
    keypoints = (annotation.get("keypoints") for annotation in annotations)
    if count := max((len(listed) // 3 for listed in keypoints if isinstance(listed, list)), default=0):
        return "pose", count
    return finest_task(set(map(_task_of, annotations))), 0


def _task_of(annotation: Record) -> Task:
    keypoints = annotation.get("keypoints")
    if isinstance(keypoints, list) and len(keypoints) >= 3:
        return "pose"
    if rotation_of(annotation):
        return "obb"
    return "detect" if annotation.get("segmentation") in (None, [], [[]], {}, "") else "segment"


def _shape_counts(files: list[CocoFile]) -> Counter[tuple[str, Task]]:
    """Counts the objects by class and task. A crowd has a mask even in a set of boxes, so it is left out."""
    counts = Counter[tuple[str, Task]]()
    for file in files:
        for image in file.images:
            for annotation in image.annotations:
                category = file.categories.get(key_of(annotation.get("category_id")))
                if category and annotation.get("iscrowd") != 1:
                    counts[category.name, _task_of(annotation)] += 1
    return counts
