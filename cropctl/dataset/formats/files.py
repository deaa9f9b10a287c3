"""`format: files`: one file a picture, in the folders `images/`, `masks/` and `pairs/`."""

import glob
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from cropctl import labels
from cropctl.core import quick_json
from cropctl.core.types import DatasetFiles, Record
from cropctl.dataset.columns import class_label_feature, dataset_card, feature_list, printable, split_folder
from cropctl.dataset.file_names import file_stem
from cropctl.dataset.formats.writer import (
    EncodedSample,
    Payload,
    PictureToStore,
    ShardSettings,
    ShardWriter,
    Staged,
    StagedFile,
    WholeOutput,
)
from cropctl.geometry.placement import Placement
from cropctl.images.names import Codec
from cropctl.images.writing import choose_codec

METADATA = "metadata.jsonl"


class FilesWriter(ShardWriter):
    """Writes each picture, caption and label file by itself. A shard is only the receipt that lists them."""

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
        if codec == "png" and picture.is_too_large_for_png:
            return "tiff"
        return codec

    @classmethod
    def folders(cls, settings: ShardSettings) -> list[str]:
        names = [_folder_of_role(role, settings) for role in settings.roles]
        if settings.extras:
            names.append("extras")
        if settings.label_writer and settings.label_writer.folder:
            names.append(settings.label_writer.folder)
        return names

    def write(self, sample: EncodedSample) -> dict[str, Record]:
        settings = self._settings
        key = sample.file_key or sample.key
        stem = file_stem(key, flat=settings.flat)
        slots = {}
        for role, picture in sample.pictures.items():
            name = f"{_folder_of_role(role, settings)}/{stem}{picture.extension}"
            slots[role] = self._add_file(name, picture.payload)
        if caption := sample.caption:  # kohya refuses an empty file
            self._add_file(f"{settings.image_folder}/{stem}.txt", caption)
        for extension, data in sample.extras.items():
            extension_bytes = len(extension.encode(errors="surrogateescape")) + 1
            name = f"extras/{file_stem(key, extension_bytes, flat=settings.flat)}.{extension}"
            slots[f"extras/{extension}"] = self._add_file(name, data)
        if settings.label_writer and settings.label_writer.folder:
            self._add_label_file(settings.label_writer, sample, stem)
        return slots

    def _add_label_file(self, writer: "labels.LabelWriter", sample: EncodedSample, stem: str) -> None:
        if "unlabelled" in sample.record:  # an empty file would mean background
            return
        annotation = labels.Annotation.from_record(sample.record)
        scale = self._settings.prediction_scale
        if scale and writer.suffix == ".geojson" and not sample.geo:
            annotation = _in_source_pixels(annotation, sample.record, scale, writer.catalog)
        image = sample.pictures["image"]
        text = writer.sample_file(stem + image.extension, image.shape, annotation, sample.geo)
        self._add_file(writer.sample_file_name(stem), text or b"")

    def _add_file(self, name_in_split: str, payload: Payload) -> Record:
        """Stages a file, and returns its slot."""
        name = self._folder + name_in_split
        if isinstance(payload, Path):
            self._staged[name] = Staged.of(payload)
        else:
            file = StagedFile(self._scratch_path())
            self._open[name] = file  # so that `abandon` closes it, if the disk is full
            file.write(payload)
            self._staged[name] = file.finish()
            del self._open[name]
        return {"file": name}

    def close(self) -> dict[str, Staged]:
        return self._staged

    @classmethod
    def dataset_files(cls, output: WholeOutput) -> DatasetFiles:
        settings = output.settings
        if settings.label_writer:
            yield from settings.label_writer.dataset_files(output.splits, partial(_labelled_samples, output))

        patterns = _image_patterns(settings)
        features = _features(settings)
        if len(features) == 1:  # the images alone need no metadata
            yield dataset_card(output.splits, patterns, drop_labels=True)  # or folders would pass for classes
            return
        for split in output.splits:
            yield split_folder(split) + METADATA, _metadata_lines(output, split)
        yield dataset_card(output.splits, [*patterns, METADATA], features=feature_list(features))


def _folder_of_role(role: str, settings: ShardSettings) -> str:
    return settings.image_folder if role == "image" else f"{role}s"


def _in_source_pixels(
    annotation: "labels.Annotation", record: Record, scale: int, catalog: "labels.Catalog"
) -> "labels.Annotation":
    """Returns a map's polygons on its source. GeoJSON records no image size, so QuPath cannot scale them."""
    from cropctl.labels.merge.detections import to_image_pixels

    height, width = record["source_size"]  # at the predictions' scale, as the placement is
    size = height // scale, width // scale
    placement = Placement.resized(size, (height, width)).then(Placement.from_record(record["placement"]))
    objects = to_image_pixels(annotation.objects, placement, size, catalog).objects
    return annotation._replace(objects=tuple(objects))


def _labelled_samples(output: WholeOutput, split: str | None) -> Iterator["labels.LabelledSample"]:
    image_folder = f"{split_folder(split)}{output.settings.image_folder}/"
    for line in output.samples(split):
        slot = line["slots"]["image"]
        name = slot["file"].removeprefix(image_folder)
        yield labels.LabelledSample(name, tuple(slot["shape"]), labels.Annotation.from_record(line))


## For Hugging Face `datasets`


def _image_patterns(settings: ShardSettings) -> list[str]:
    """Returns the globs that match the images within a split's folder."""
    patterns = [f"{glob.escape(settings.image_folder)}/**"]
    for _ in range(settings.underscored_folders):  # `datasets` skips each that a pattern does not name
        patterns.append(f"{patterns[-1]}/__*/**")
    if settings.columns.has_captions:  # with as many .txt files, `datasets` would load those
        return [f"{pattern}/*.*[!t]" for pattern in patterns]
    return patterns


def _features(settings: ShardSettings) -> dict[str, Record]:
    features: dict[str, Record] = {role: {"dtype": "image"} for role in settings.roles}
    if settings.classes:
        features["label"] = class_label_feature(settings.classes)
    for name, dtype in settings.columns.dtypes().items():
        features[name] = {"dtype": dtype}
    if settings.columns.has_caption_lists:
        features["captions"] = {"list": "string"}
    return features


def _metadata_lines(output: WholeOutput, split: str | None) -> Iterator[bytes]:
    """Yields the lines of metadata.jsonl, which the `imagefolder` loader of `datasets` reads."""
    settings = output.settings
    folder = split_folder(split)
    for line in output.samples(split):
        row: Record = {}
        for role in settings.roles:
            column = "file_name" if role == "image" else f"{role}_file_name"
            row[column] = printable(line["slots"][role]["file"].removeprefix(folder))
        if settings.classes:
            row["label"] = line.get("class")
        row |= settings.columns.cells(line)
        yield quick_json.encode(row) + b"\n"
