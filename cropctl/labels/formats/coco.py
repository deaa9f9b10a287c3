"""COCO datasets: read from one JSON file or several, and written as one `annotations.json` for each split.

`coco_records.py` parses the JSON, and `coco_results.py` has the lists of results that detectors write.
"""

import marshal
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from tempfile import SpooledTemporaryFile
from typing import IO

from cropctl.core.quick_json import encode
from cropctl.core.types import DatasetFiles, Record, Shape, Size
from cropctl.errors import PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.catalog import Catalog, Category, ShapeCounts, Task, finest_task, flip_by_names
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.formats.coco_records import (
    IMAGE_KEYS,
    OBJECT_KEYS,
    CocoClasses,
    CocoFile,
    CocoImage,
    NoObjects,
    key_of,
    object_of,
    read_coco_file,
    task_of,
    without_keys,
)
from cropctl.labels.formats.label_set import (
    LabelEntry,
    LabelFile,
    LabelInput,
    LabelSet,
    ListedImage,
    ParsedLabels,
)
from cropctl.labels.formats.label_writer import LabelWriter, Samples
from cropctl.labels.model import Annotation, Object
from cropctl.labels.text import head_of, is_digits, located_fault, whole_number

ImageId = int | str

_COCO_KEYS = re.compile(rb'"annotations"\s*:\s*\[|"images"\s*:\s*\[\s*\{')
_CHUNK_BYTES = 4 << 20


def recognises(data: bytes) -> bool:
    return head_of(data).startswith((b"{", b"[")) and bool(_COCO_KEYS.search(data))


def read(source: LabelInput) -> LabelSet:
    files, passed_over = _read_files(source.files)
    extra = _merge_extras(files)
    listed = []
    for file in files:
        for image in file.images:
            where = f"image {image.record['id']} of {file.where}"
            listed.append(ListedImage(file.name, image.file_name, where, (file, image)))
    matched, unmatched = source.match_listed(listed, "instances_*.json")

    class_names: Sequence[str] = ()
    if source.classes:
        class_names = source.class_names((), used=_used_classes(matched.values()))
    categories, classes_by_file = _merge_categories(files, class_names)
    entries = {}
    for name, (file, image) in matched.items():
        share = LabelFile(file.name, file.where, _pack(image, classes_by_file[file.name]), short=file.short)
        entries[name] = LabelEntry(name, share, _parse, shares_file=True)

    with_objects = {}
    for file, image in unmatched:
        if image.annotations:
            with_objects[f"{file.name}: {image.file_name}"] = f"{file.short}: {image.file_name}"
    matched_names = (f"{file.name}: {image.file_name}" for file, image in matched.values())
    annotated = {file.name for file in files if any(image.annotations for image in file.images)}
    return LabelSet(
        _catalog(source.format, files, categories, extra),
        entries,
        unmatched=[f"{file.where}: {image.file_name}" for file, image in unmatched],
        passed_over=passed_over,
        strays=source.strays(matched_names, with_objects),
        only_listed=frozenset(name for name, (file, _) in matched.items() if file.name not in annotated),
    )


def _read_files(files: list[LabelFile]) -> tuple[list[CocoFile], int]:
    """Parses the files, and counts the caption and panoptic ones, which COCO ships in the same folder."""
    parsed = []
    refusals = []
    for file in files:
        try:
            parsed.append(read_coco_file(file))
        except NoObjects as error:
            refusals.append(PipelineError.from_error(error))
    if not parsed:
        raise refusals[0]
    return parsed, len(refusals)


def _used_classes(images: Iterable[tuple[CocoFile, CocoImage]]) -> dict[str, str]:
    """Returns an example file for each class that these images have objects of."""
    used = {}
    for file, image in images:
        for annotation in image.annotations:
            category = file.categories.get(key_of(annotation.get("category_id")))
            if category:
                used[category.name] = file.where
    return used


def _catalog(format: str, files: list[CocoFile], categories: tuple[Category, ...], extra: Record) -> Catalog:
    tasks = set[Task]()
    keypoint_count = 0
    shape_counts = ShapeCounts()
    for file in files:
        for image in file.images:
            for annotation in image.annotations:
                task = task_of(annotation)
                tasks.add(task)
                if task == "pose":
                    keypoint_count = max(keypoint_count, len(annotation["keypoints"]) // 3)
                category = file.categories.get(key_of(annotation.get("category_id")))
                # A crowd has a mask even in a set of boxes, so it is not counted.
                if category and annotation.get("iscrowd") != 1:
                    shape_counts[category.name, task] += 1
    return Catalog(
        format, categories, finest_task(tasks), keypoint_count, extra=extra, shape_counts=shape_counts
    )


def _merge_categories(
    files: list[CocoFile], listed: Sequence[str]
) -> tuple[tuple[Category, ...], dict[str, CocoClasses]]:
    """Merges the files' categories by name. Returns the class table, and each file's ids in that table.

    In one file, two categories of the same name stay two, unless the user has `listed` the classes. So a
    class is known here by its name, and by how many of that name come before it.
    """
    merged: dict[tuple[str, int], Category] = {}
    keys_by_file: dict[str, dict[str, tuple[str, int]]] = {}
    for file in files:
        keys_by_file[file.name] = {}
        repeats = Counter[str]()
        for category_id, category in file.categories.items():
            key = category.name, repeats[category.name]
            if not listed:
                repeats[category.name] += 1
            keys_by_file[file.name][category_id] = key
            first = merged.setdefault(key, category)
            if category.keypoints and not first.keypoints:
                merged[key] = replace(category, id=first.id)
            elif category.keypoints not in ((), first.keypoints):
                raise PipelineError(
                    f"{file.where} gives `{category.name}` other keypoints than another file", "give only one"
                )
    if listed:
        merged = {(name, 0): merged.get((name, 0), Category(name, "")) for name in listed}

    classes = {}
    for index, (key, category) in enumerate(merged.items()):
        classes[key] = index, len(category.keypoints)
    classes_by_file: dict[str, CocoClasses] = {}
    for name, keys in keys_by_file.items():
        classes_by_file[name] = {coco_id: classes[key] for coco_id, key in keys.items() if key in classes}
    return _with_unique_ids(merged.values()), classes_by_file


def _with_unique_ids(categories: Collection[Category]) -> tuple[Category, ...]:
    highest = _highest_id(category.id for category in categories)
    taken = {""}  # the id of a listed class that no file has
    unique = []
    for category in categories:
        if key_of(category.id) in taken:
            highest += 1
            category = replace(category, id=highest)
        taken.add(key_of(category.id))
        unique.append(category)
    return tuple(unique)


def _highest_id(ids: Iterable[object]) -> int:
    return max((int(key) for key in map(key_of, ids) if is_digits(key)), default=0)


def _merge_extras(files: list[CocoFile]) -> Record:
    """Merges top-level fields. The first file's win, but all licences are kept, renumbered if need be."""
    extra: Record = {}
    for file in reversed(files):
        extra.update(file.extra)
    licences = _licences_of(files[0])
    for file in files[1:]:
        new_ids = {}
        for licence in _licences_of(file):
            new_ids[key_of(licence.get("id"))] = _add_licence(licence, licences)
        for image in file.images:
            if "license" in image.record:
                old_id = image.record["license"]
                image.record["license"] = new_ids.get(key_of(old_id), old_id)
    if licences:
        extra["licenses"] = licences
    return extra


def _licences_of(file: CocoFile) -> list[Record]:
    listed = file.extra.get("licenses")
    if not isinstance(listed, list):
        return []
    return [licence for licence in listed if isinstance(licence, dict)]


def _add_licence(licence: Record, licences: list[Record]) -> object:
    """Adds a licence to a list, unless the list has it under any id. Returns its id in the list."""
    for known in licences:
        if without_keys(known, {"id"}) == without_keys(licence, {"id"}):
            return known.get("id")
    taken_ids = [known.get("id") for known in licences]
    if licence.get("id") in taken_ids:
        licence = licence | {"id": _highest_id(taken_ids) + 1}
    licences.append(licence)
    return licence.get("id")


def _pack(image: CocoImage, classes: CocoClasses) -> bytes:
    """Packs one image's records into bytes for `_parse`.

    marshal is many times faster than JSON, and its version 2 gives the same bytes for the same values.
    """
    keys = (key_of(annotation.get("category_id")) for annotation in image.annotations)
    used = {key: classes[key] for key in keys if key in classes}
    return marshal.dumps((image.record, image.annotations, used), 2)


def _parse(file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
    """Turns the bytes from `_pack` into objects."""
    image, annotations, classes = marshal.loads(file.data)
    try:
        height = whole_number(image.get("height") or 0, "`height`")
        width = whole_number(image.get("width") or 0, "`width`")
    except ValueError as error:
        raise located_fault(f"{file.where}: image {image['id']}", error) from None
    objects = []
    for number, record in enumerate(annotations, 1):
        try:
            objects.append(object_of(record, classes))
        except ValueError as error:
            if "id" in record:
                raise located_fault(f"{file.where}: annotation {record['id']}", error) from None
            raise located_fault(f"{file.where}: object {number} of image {image['id']}", error) from None
    annotation = Annotation(tuple(objects), without_keys(image, IMAGE_KEYS), source_id=image["id"])
    return ParsedLabels(annotation, (height, width))


class CocoWriter(LabelWriter):
    """Streams each `annotations.json`. It is pure ASCII, because pycocotools decodes it by the locale."""

    holds_outlines = True

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        for split in splits:
            name = f"{split}/annotations.json" if split else "annotations.json"
            yield name, self._document(split, samples)

    def no_room_in_catalog(self) -> list[str]:
        return []

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        return () if OBJECT_KEYS.isdisjoint(obj.extra) else ["extra fields"]

    def _holds_image_fields(self, annotation: Annotation) -> bool:
        return not annotation.extra.keys() & IMAGE_KEYS

    def _document(self, split: str | None, samples: Samples) -> Iterator[bytes]:
        head = {"info": {}, "licenses": [], **self.catalog.extra}  # pycocotools' loadRes needs `info`
        yield encode(head).removesuffix(b"}")
        yield b',\n"categories":'
        yield from json_list(map(self._category, self.catalog.categories))
        # The objects wait in a file, so that they need no pass of their own.
        with SpooledTemporaryFile(_CHUNK_BYTES) as objects:
            yield b',\n"images":'
            yield from json_list(self._images(samples(split), self._image_ids(split, samples), objects))
            yield b',\n"annotations":['
            objects.seek(1)  # past the first comma
            yield from iter(partial(objects.read, _CHUNK_BYTES), b"")
        yield b"\n]}\n"

    def _images(
        self, samples: Iterable[tuple[str, Shape, Annotation]], ids: Iterator[ImageId], objects: IO[bytes]
    ) -> Iterator[Record]:
        """Yields each sample's entry in `images`, and writes its annotations to `objects`."""
        object_ids = count(1)  # COCOeval takes an id of 0 for no match
        for (name, (height, width, _), annotation), image_id in zip(samples, ids, strict=False):
            records = (self._annotation(obj, next(object_ids), image_id) for obj in annotation.objects)
            for lines in _in_lines(records):
                objects.write(b",\n" + lines)
            image = {"id": image_id, "file_name": name, "width": width, "height": height}
            yield image | without_keys(annotation.extra, IMAGE_KEYS)

    def _image_ids(self, split: str | None, samples: Samples) -> Iterator[ImageId]:
        if not self._keeps_source_ids():
            return count(1)
        return image_ids(annotation.source_id for _, _, annotation in samples(split))

    def _keeps_source_ids(self) -> bool:
        return self.catalog.format == "coco"

    def _category(self, category: Category) -> Record:
        record = {"id": category.id, "name": category.name, **category.extra}
        names = category.keypoints
        if not names and LABEL_FORMATS[self.catalog.format].has_data_yaml:
            names = tuple(map(str, range(self.catalog.keypoint_count)))
        if names:
            record["keypoints"] = names
            record.setdefault("skeleton", [])
        if category.flip != flip_by_names(names):
            record["flip_idx"] = category.flip
        return record

    def _annotation(self, obj: Object, object_id: int, image_id: ImageId) -> Record:
        record: Record = {
            "id": object_id,
            "image_id": image_id,
            "category_id": self.catalog.categories[obj.category].id,
            "bbox": bbox_of(obj),
            "area": obj.area or round(obj.measure_area(), 6),
            "iscrowd": int(obj.crowd),
            "segmentation": self._segmentation(obj),
        }
        if obj.keypoints:
            record["keypoints"] = flat_keypoints(obj)
            record["num_keypoints"] = obj.labelled_keypoint_count
        if OBJECT_KEYS.isdisjoint(obj.extra):  # as is usual, and then no copy is needed
            record.update(obj.extra)
        else:
            record.update(without_keys(obj.extra, OBJECT_KEYS))
        if obj.difficulty:
            record["difficulty"] = obj.difficulty
        return record

    def _segmentation(self, obj: Object) -> object:
        if obj.rle:
            return obj.rle.to_record()
        rings = obj.rings
        if not rings and self.catalog.task in ("segment", "obb"):  # pycocotools cannot paint an empty list
            return [obj.box.corners]
        return rings


def bbox_of(obj: Object) -> list[float]:
    x0, y0, x1, y1 = obj.box
    return [x0, y0, round((x1 - x0) * 1e9) / 1e9, round((y1 - y0) * 1e9) / 1e9]  # `round(x, 9)` is slow


def flat_keypoints(obj: Object) -> list[float]:
    return [value for point in obj.keypoints for value in point]


def image_ids(source_ids: Iterable[ImageId | None]) -> Iterator[ImageId]:
    """Yields an id for each sample of one `annotations.json`, given that of its source in a COCO dataset.

    The sources' ids are kept, so that results can be scored against the source's file. If two samples share
    one, as tiles do, all are numbered from 1.
    """
    in_order = []
    taken = set()
    for source_id in source_ids:
        if source_id in taken:
            return count(1)
        if source_id is not None:
            taken.add(source_id)
        in_order.append(source_id)
    highest = max((number for number in taken if isinstance(number, int)), default=0)
    unused = count(highest + 1)
    return (next(unused) if source_id is None else source_id for source_id in in_order)


def json_list(records: Iterator[Record]) -> Iterator[bytes]:
    """Yields a JSON array with one record a line, so that the file can be searched and compared."""
    yield b"["
    separator = b"\n"
    for lines in _in_lines(records):
        yield separator + lines
        separator = b",\n"
    yield b"\n]"


def _in_lines(records: Iterator[Record]) -> Iterator[bytes]:
    """Yields the records in batches, with a comma and a new line between any two of a batch."""
    while batch := list(islice(records, 256)):
        yield b",\n".join(map(encode, batch))
