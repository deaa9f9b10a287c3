"""Writes YOLO, as Ultralytics reads it."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import yaml

from cropctl.core.types import Shape, Size
from cropctl.images.geo import Geo
from cropctl.labels.model import UNLABELLED, Annotation, Object
from cropctl.labels.tasks import fitted
from cropctl.labels.writing.writer import DatasetFiles, LabelWriter, Samples, decimal, four_corners_of, traits

_RGB = 3  # the channels that Ultralytics loads unless it is told otherwise
_ROOM = {
    "detect": set(),
    "segment": {"polygons", "oriented box", "mask"},
    "obb": {"oriented box"},
    "pose": {"keypoints"},
}


class YoloWriter(LabelWriter):
    """Writes a text file for each sample, and `data.yaml`. All rows are of the catalog's one task."""

    folder = "labels"
    holds_outlines = True
    marks_ignored = False

    def sample_file_name(self, stem: str) -> str:
        """Swaps the last `images` of the path for `labels`, as Ultralytics does, even inside the key."""
        above, _, below = f"/images/{stem}".rpartition("/images/")
        return f"{above}/labels/{below}{self.suffix}".removeprefix("/")

    def sample_file(
        self, image_name: str, shape: Shape, annotation: Annotation, geo: Geo | None = None
    ) -> bytes:
        height, width, _ = shape
        return "".join(f"{self._row(obj, width, height)}\n" for obj in annotation.objects).encode()

    def dataset_files(self, splits: Sequence[str | None], samples: Samples) -> DatasetFiles:
        lines = self._description(splits, _channels_of(splits, samples))
        yield "data.yaml", ["".join(f"{line}\n" for line in lines).encode()]

    def choices(self, splits: Sequence[str | None]) -> list[str]:
        if "val" in _roles(splits):
            return []
        return ["data.yaml has no `val`, which Ultralytics needs to train; add --split train=0.8,val=0.2"]

    def as_written(self, obj: Object, size: Size) -> Object:
        task = self.catalog.yolo_task
        rings = (fitted(obj, task, size),) if task in ("segment", "obb") else ()
        return Object(obj.category, obj.box, rings, keypoints=obj.keypoints if task == "pose" else ())

    def _lost(self, obj: Object) -> Iterable[str]:
        room = _ROOM[self.catalog.yolo_task]
        if self.catalog.yolo_task == "obb" and four_corners_of(obj):
            room = room | {"polygons"}
        if self.catalog.scored and obj.extra.keys() == {"score"}:
            room = room | {"extra fields"}
        return (trait for trait in traits(obj) if trait not in room)

    def _row(self, obj: Object, width: int, height: int) -> str:
        task = self.catalog.yolo_task
        points = fitted(obj, task, (height, width))
        values = [value / (height if i % 2 else width) for i, value in enumerate(points)]
        if task == "pose":
            missing = self.catalog.keypoint_count - len(obj.keypoints)
            for x, y, visibility in obj.keypoints + (UNLABELLED,) * missing:
                values += x / width, y / height, visibility
        if self.catalog.scored:  # last, where Ultralytics' `save_conf` puts it
            values.append(obj.extra.get("score", 1))
        places = 6 if max(width, height) <= 10_000 else 8  # to stay within a hundredth of a pixel
        return " ".join([str(obj.category), *(decimal(value, places) for value in values)])

    def _description(self, splits: Sequence[str | None], channels: int) -> Iterator[str]:
        """The lines of `data.yaml`. Without a `path`, Ultralytics starts from the file's own folder."""
        catalog = self.catalog
        for role, split in _roles(splits).items():
            yield f"{role}: {_quoted(f'{split}/images' if split else 'images')}"
        yield f"task: {catalog.yolo_task}"  # for cropctl: polygons of four points look like oriented boxes
        if catalog.scored:
            yield "scored: true"  # likewise: each row ends in a confidence
        if channels != _RGB:
            yield f"channels: {channels}"
        yield f"nc: {len(catalog.categories)}"
        yield "names:" if catalog.categories else "names: {}"
        yield from (f"  {i}: {_quoted(name)}" for i, name in enumerate(catalog.names))
        if catalog.yolo_task == "pose":
            yield from self._keypoint_description()

    def _keypoint_description(self) -> Iterator[str]:
        count, categories = self.catalog.keypoint_count, self.catalog.categories
        yield f"kpt_shape: [{count}, 3]"  # only the third number can say that a keypoint was cut away
        flips = {c.flip for c in categories if c.keypoints or c.flip}
        if len(flips) == 1 and len(flip := flips.pop()) == count:
            yield f"flip_idx: {list(flip)}"
        if named := {i: c.keypoints for i, c in enumerate(categories) if len(c.keypoints) == count}:
            yield "kpt_names:"
            yield from (f"  {i}: [{', '.join(map(_quoted, names))}]" for i, names in named.items())


def _channels_of(splits: Sequence[str | None], samples: Samples) -> int:
    """The number of channels that all the samples have. A mix, such as gray and RGB, is loaded as RGB."""
    counts = (_loaded_channels(name, shape) for split in splits for name, shape, _ in samples(split))
    first = next(counts, _RGB)
    return first if first != _RGB and all(count == first for count in counts) else _RGB


def _loaded_channels(image_name: str, shape: Shape) -> int:
    """OpenCV drops the alpha of a PNG or a WebP, and Ultralytics would then find too few channels."""
    has_alpha = shape[2] in (2, 4) and image_name.lower().endswith((".png", ".webp"))
    return _RGB if has_alpha else shape[2]


def _roles(splits: Sequence[str | None]) -> dict[str, str | None]:
    """Chooses the splits for `train`, `val` and `test`, which are all that Ultralytics knows.

    No split plays two roles: a score on the training images would pass for one on unseen images.
    """

    def named(*words: str) -> list[str | None]:
        return [split for split in splits if split and split.lower().startswith(words)]

    training, validation, test = named("train"), named("val", "dev"), named("test")
    others = [split for split in splits if split not in training + validation + test]
    if not training:
        training, others = others[:1], others[1:]
    candidates = {"train": training, "val": validation + others, "test": test}
    return {role: found[0] for role, found in candidates.items() if found}


def _quoted(text: str) -> str:
    """Quotes a string, since YAML's versions disagree on which bare words are text."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=sys.maxsize).rstrip("\n")
