"""Writes merged detections: the files that `run` would write, and beside them those that scorers read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from urllib.parse import quote

from cropctl.core.names import stem_of
from cropctl.dataset.file_names import file_stem
from cropctl.detections.tiles import TiledImage
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.formats import writer_for
from cropctl.labels.model import Annotation, Object
from cropctl.labels.writing.coco import CocoWriter, bbox_of, json_list
from cropctl.labels.writing.coco_ids import ImageId, image_ids
from cropctl.labels.writing.dota import DotaWriter
from cropctl.labels.writing.writer import DatasetFiles, LabelledSample, LabelWriter, Samples, decimal
from cropctl.merging.detections import score_of


class CocoResultsWriter(CocoWriter):
    """Keeps each image's own id, and adds `results.json`, which pycocotools' `loadRes` takes."""

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        yield from super().dataset_files(splits, samples)
        labelled = (annotation for _, _, annotation in samples(None))
        yield "results.json", json_list(self._result(obj, a) for a in labelled for obj in a.objects)

    def _image_ids(self, split: str | None, samples: Samples) -> Iterator[ImageId]:
        return image_ids(annotation.source_id for _, _, annotation in samples(split))

    def _annotation(self, obj: Object) -> dict[str, object]:
        record = super()._annotation(obj)
        record["score"] = score_of(obj)
        return record

    def _result(self, obj: Object, image: Annotation) -> dict[str, object]:
        record: dict[str, object] = {
            "image_id": image.source_id,
            "category_id": self.catalog.categories[obj.category].id,
            "bbox": bbox_of(obj),
            "score": score_of(obj),
        }
        if segmentation := self._segmentation(obj):
            record["segmentation"] = segmentation
        if obj.keypoints:
            record["keypoints"] = [value for point in obj.keypoints for value in point]
        return record


class DotaResultsWriter(DotaWriter):
    """Adds a file `Task1_CLASS.txt` for each class, since only those have room for the scores."""

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        yield from super().dataset_files(splits, samples)
        rows: list[list[tuple[str, Object]]] = [[] for _ in self.words]
        for name, _, annotation in samples(None):
            for obj in annotation.objects:
                rows[obj.category].append((name, obj))
        by_word = sorted(zip(self.words, rows, strict=True), key=lambda item: item[0])
        for word, group in groupby(by_word, lambda item: item[0]):
            spelled = "".join(
                quote(letter, safe="") if letter in '/\\%:*?"<>|\0' else letter for letter in word
            )
            yield f"{file_stem(f'Task1_{spelled}')}.txt", [self._row(*row) for _, own in group for row in own]

    def _row(self, name: str, obj: Object) -> bytes:
        return f"{stem_of(name)} {decimal(score_of(obj), 6)} {self.corners_of(obj)}\n".encode(
            errors="replace"
        )

    def _lost(self, obj: Object) -> Iterable[str]:
        return super()._lost(obj._replace(extra={}) if obj.extra.keys() == {"score"} else obj)


_WITH_RESULTS = {"coco": CocoResultsWriter, "dota": DotaResultsWriter}


def results_writer(format: str, catalog: Catalog) -> LabelWriter:
    return _WITH_RESULTS[format](format, catalog) if format in _WITH_RESULTS else writer_for(format, catalog)


def with_source_ids(categories: Sequence[Category]) -> tuple[Category, ...]:
    """Gives back the ids that `labels.keep` has changed, unless two classes would then share one."""
    restored = tuple(c if c.source_id is None else replace(c, id=c.source_id) for c in categories)
    return restored if len({c.id for c in restored}) == len(restored) else tuple(categories)


def files_of(
    writer: LabelWriter,
    images: Mapping[str, TiledImage],
    merged: Mapping[str, Annotation],
    file_keys: Mapping[str, str],
    flat: bool,
) -> DatasetFiles:
    """Yields every file of the output. `merged` has the objects of each image that did not fail, by key."""
    samples = {
        key: LabelledSample(images[key].name, (*images[key].size, images[key].channels), merged[key])
        for key in merged
    }
    for key, sample in samples.items() if writer.folder else ():
        name = writer.sample_file_name(file_stem(file_keys.get(key, key), len(writer.suffix), flat=flat))
        yield name, [writer.sample_file(*sample, images[key].geo) or b""]
    yield from writer.dataset_files([None], lambda _: samples.values())
