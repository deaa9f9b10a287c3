"""Writes COCO, as one `annotations.json` for each split."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from cropctl.core.quick_json import encode
from cropctl.core.types import Shape
from cropctl.labels.catalog import Category
from cropctl.labels.formats import LABEL_FORMATS
from cropctl.labels.keypoints import flip_by_names
from cropctl.labels.model import Annotation, Fields, Object
from cropctl.labels.reading.coco_objects import IMAGE_KEYS, OBJECT_KEYS
from cropctl.labels.writing.coco_ids import ImageId, image_ids
from cropctl.labels.writing.writer import DatasetFiles, LabelWriter, Samples

_CHUNK_BYTES = 4 << 20


class CocoWriter(LabelWriter):
    """Streams each file. It is pure ASCII, because pycocotools decodes it by the locale."""

    holds_outlines = True

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        for split in splits:
            yield f"{split}/annotations.json" if split else "annotations.json", self._document(split, samples)

    def no_room_in_catalog(self) -> list[str]:
        return []

    def _lost(self, obj: Object) -> Iterable[str]:
        return ["extra fields"] if obj.extra.keys() & OBJECT_KEYS else []

    def _holds_image_fields(self, annotation: Annotation) -> bool:
        return not annotation.extra.keys() & IMAGE_KEYS

    def _document(self, split: str | None, samples: Samples) -> Iterator[bytes]:
        head = {"info": {}, "licenses": [], **self.catalog.extra}  # pycocotools' loadRes needs `info`
        yield encode(head).removesuffix(b"}")
        yield from _array("categories", map(self._category, self.catalog.categories))
        # The objects wait in a file, so that they need no pass of their own.
        with SpooledTemporaryFile(_CHUNK_BYTES) as objects:
            yield from _array(
                "images", self._images(samples(split), self._image_ids(split, samples), objects)
            )
            yield b',\n"annotations":['
            objects.seek(1)  # past the first comma
            yield from iter(partial(objects.read, _CHUNK_BYTES), b"")
        yield b"\n]}\n"

    def _images(
        self, samples: Iterable[tuple[str, Shape, Annotation]], ids: Iterator[ImageId], objects: IO[bytes]
    ) -> Iterator[dict[str, Any]]:
        object_ids = count(1)  # COCOeval takes an id of 0 for no match
        for (name, (height, width, _), annotation), id in zip(samples, ids, strict=False):
            records = (
                {"id": next(object_ids), "image_id": id} | self._annotation(obj) for obj in annotation.objects
            )
            for record in records:
                objects.write(b",\n" + encode(record))
            image = {"id": id, "file_name": name, "width": width, "height": height}
            yield image | _without(IMAGE_KEYS, annotation.extra)

    def _image_ids(self, split: str | None, samples: Samples) -> Iterator[ImageId]:
        if self.catalog.format != "coco":
            return count(1)
        return image_ids(annotation.source_id for _, _, annotation in samples(split))

    def _category(self, category: Category) -> dict[str, Any]:
        record = {"id": category.id, "name": category.name, **category.extra}
        names = category.keypoints
        if not names and LABEL_FORMATS[self.catalog.format].has_data_yaml:
            names = tuple(map(str, range(self.catalog.keypoint_count)))
        if names:
            record |= {"keypoints": names, "skeleton": category.extra.get("skeleton", [])}
        if category.flip != flip_by_names(names):
            record["flip_idx"] = category.flip
        return record

    def _annotation(self, obj: Object) -> dict[str, Any]:
        record: dict[str, Any] = {
            "category_id": self.catalog.categories[obj.category].id,
            "bbox": bbox_of(obj),
            "area": obj.area or round(obj.measure_area(), 6),
            "iscrowd": int(obj.crowd),
            "segmentation": self._segmentation(obj),
        }
        if obj.keypoints:
            record["keypoints"] = [value for point in obj.keypoints for value in point]
            record["num_keypoints"] = sum(point.visibility > 0 for point in obj.keypoints)
        record |= obj.extra if OBJECT_KEYS.isdisjoint(obj.extra) else _without(OBJECT_KEYS, obj.extra)
        return record | {"difficulty": obj.difficulty} if obj.difficulty else record

    def _segmentation(self, obj: Object) -> object:
        if obj.rle:
            return obj.rle.to_record()
        needs_outline = self.catalog.task in ("segment", "obb")  # pycocotools cannot paint an empty list
        return obj.rings or ([obj.box.corners] if needs_outline else ())


def bbox_of(obj: Object) -> list[float]:
    x0, y0, x1, y1 = obj.box
    return [x0, y0, round(x1 - x0, 9), round(y1 - y0, 9)]


def _without(keys: set[str], fields: Fields) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}


def _array(key: str, records: Iterator[dict[str, Any]]) -> Iterator[bytes]:
    yield f',\n"{key}":'.encode()
    yield from json_list(records)


def json_list(records: Iterator[dict[str, Any]]) -> Iterator[bytes]:
    """Yields a JSON array with one record a line, so that the file can be searched and compared."""
    yield b"["
    separator = b"\n"
    while batch := list(islice(records, 256)):
        yield separator + b",\n".join(map(encode, batch))
        separator = b",\n"
    yield b"\n]"
