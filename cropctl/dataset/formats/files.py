"""One file a picture, in the folders `images/`, `masks/` and `pairs/`."""

from collections.abc import Iterable, Iterator
from functools import partial
from glob import escape
from pathlib import Path
from typing import Literal

from cropctl import labels
from cropctl.core import quick_json
from cropctl.core.types import Record
from cropctl.dataset.file_names import file_stem
from cropctl.dataset.formats import card
from cropctl.dataset.formats.writer import (
    DatasetFiles,
    PictureToStore,
    ShardSettings,
    ShardWriter,
    Staged,
    StagedFile,
    WholeOutput,
    printable,
)
from cropctl.dataset.sample import EncodedSample, Payload
from cropctl.geometry.placement import Placement
from cropctl.images.names import Codec
from cropctl.images.writing import choose_codec

METADATA = "metadata.jsonl"


class FilesWriter(ShardWriter):
    has_loose_files = True
    top_names = ("images", "masks", "pairs", "labels", "labelTxt", "predictions", "extras")

    def __init__(self, scratch: Path, folder: str, number: int, settings: ShardSettings) -> None:
        super().__init__(scratch, folder, number, settings)
        self._staged: dict[str, Staged] = {}

    @classmethod
    def choose_codec(cls, requested: Codec | Literal["auto"], picture: PictureToStore) -> Codec:
        codec = choose_codec(
            requested,
            picture.shape,
            picture.dtype,
            in_shard=False,
            from_tiff=picture.is_tiff,
            is_mask=picture.is_mask,
        )
        return "tiff" if codec == "png" and picture.is_too_large_for_png else codec

    @classmethod
    def folders(cls, settings: ShardSettings) -> list[str]:
        names = [settings.image_folder if role == "image" else f"{role}s" for role in settings.roles]
        if settings.extras:
            names.append("extras")
        if settings.label_writer and settings.label_writer.folder:
            names.append(settings.label_writer.folder)
        return names

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        key, flat = sample.file_key or sample.key, self._settings.flat
        stem, slots = file_stem(key, flat=flat), {}
        for role, picture in sample.pictures.items():
            folder = self._settings.image_folder if role == "image" else f"{role}s"
            slots[role] = self._add(f"{folder}/{stem}{picture.extension}", picture.payload)
        if sample.caption:  # kohya refuses an empty file
            self._add(f"{self._settings.image_folder}/{stem}.txt", sample.caption)
        for extension, data in sample.extras.items():
            room = len(extension.encode(errors="surrogateescape")) + 1
            name = f"{file_stem(key, room, flat=flat)}.{extension}"
            slots[f"extras/{extension}"] = self._add(f"extras/{name}", data)
        writer = self._settings.label_writer
        if writer and writer.folder and "unlabelled" not in sample.record:  # an empty file means background
            image = sample.pictures["image"]
            annotation = labels.Annotation.from_record(sample.record)
            if self._settings.prediction_scale and writer.suffix == ".geojson" and not sample.geo:
                annotation = _in_source_pixels(sample.record, self._settings.prediction_scale, writer.catalog)
            text = writer.sample_file(stem + image.extension, image.shape, annotation, sample.geo)
            self._add(writer.sample_file_name(stem), text or b"")
        return slots

    def _add(self, name: str, payload: Payload) -> Record:
        name = self._folder + name
        if isinstance(payload, Path):
            self._staged[name] = Staged.of(payload)
        else:
            self._open[name] = file = StagedFile(self._scratch_path())
            file.write(payload)
            self._staged[name] = file.finish()
            del self._open[name]
        return {"file": name}

    def close(self) -> dict[str, Staged]:
        return self._staged

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        splits, samples, settings = output
        if settings.label_writer:
            yield from settings.label_writer.dataset_files(splits, partial(_labelled, output))
        patterns = [f"{escape(settings.image_folder)}/**"]
        for _ in range(settings.underscored_folders):  # `datasets` skips each that a pattern does not name
            patterns.append(f"{patterns[-1]}/__*/**")
        if settings.columns.has_captions:  # with as many .txt files, `datasets` would load those
            patterns = [f"{pattern}/*.*[!t]" for pattern in patterns]
        columns = {name: {"dtype": dtype} for name, dtype in settings.columns.dtypes().items()}
        if not (settings.classes or columns) and len(settings.roles) == 1:
            yield card.describe(splits, patterns, drop_labels=True)  # or folders would pass for classes
            return
        for split in splits:
            yield card.folder_of(split) + METADATA, _metadata(samples(split), split, settings)
        features = {role: {"dtype": "image"} for role in settings.roles} | card.label_feature(settings)
        yield card.describe(splits, [*patterns, METADATA], features=card.feature_list(features | columns))


def _in_source_pixels(record: Record, scale: int, catalog: "labels.Catalog") -> "labels.Annotation":
    """Returns a map's polygons on its source. GeoJSON records no image size, so QuPath cannot scale them."""
    from cropctl.labels.merge.detections import to_image_pixels

    height, width = record["source_size"]  # at the predictions' scale, as the placement is
    size = height // scale, width // scale
    placement = Placement.resized(size, (height, width)).then(Placement.from_record(record["placement"]))
    annotation = labels.Annotation.from_record(record)
    return annotation._replace(
        objects=tuple(to_image_pixels(annotation.objects, placement, size, catalog).objects)
    )


def _labelled(output: WholeOutput, split: str | None) -> Iterator["labels.LabelledSample"]:
    images = f"{card.folder_of(split)}{output.settings.image_folder}/"
    for line in output.samples(split):
        slot = line["slots"]["image"]
        name, shape = slot["file"].removeprefix(images), tuple(slot["shape"])
        yield labels.LabelledSample(name, shape, labels.Annotation.from_record(line))


def _metadata(lines: Iterable[Record], split: str | None, settings: ShardSettings) -> Iterator[bytes]:
    """Yields the lines of metadata.jsonl, which the `imagefolder` loader of `datasets` reads."""
    folder = card.folder_of(split)
    columns = {role: "file_name" if role == "image" else f"{role}_file_name" for role in settings.roles}
    for line in lines:
        row = {
            name: printable(line["slots"][role]["file"].removeprefix(folder))
            for role, name in columns.items()
        }
        label = {"label": line.get("class")} if settings.classes else {}
        yield quick_json.encode(row | label | settings.columns.cells(line)) + b"\n"
