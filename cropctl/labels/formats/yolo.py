"""YOLO datasets, as Ultralytics reads them: a text file for each image, and a row for each object.

`yolo_rows.py` parses the rows, `class_files.py` reads `data.yaml`, and `yolo_results.py` reads predictions.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import yaml

from cropctl.core.types import DatasetFiles, Shape, Size
from cropctl.errors import InputError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.catalog import MOST_CLASSES, Catalog, Category, ShapeCounts, Task, flip_by_names
from cropctl.labels.formats.class_files import ClassFile, nearest_class_file, reconcile_class_list
from cropctl.labels.formats.documents import refuse_unread_format
from cropctl.labels.formats.label_set import LabelFile, LabelInput, LabelSet
from cropctl.labels.formats.label_writer import (
    LabelWriter,
    Samples,
    decimal,
    four_corners_of,
    traits_except,
)
from cropctl.labels.formats.yolo_rows import (
    BOX,
    CORNERS,
    ENDS_LIKE_A_DETECTION,
    REMOVE_COLUMNS,
    RowShape,
    YoloLabelParser,
    is_like_keypoints,
    is_like_track,
    parse_class_id,
)
from cropctl.labels.model import UNLABELLED, Annotation, Object
from cropctl.labels.text import first_numeric_row, is_number, numbered_lines, split_row

_RGB = 3  # the channels that Ultralytics loads unless it is told otherwise
_TRAITS_HELD = {
    "detect": set(),
    "segment": {"polygons", "oriented box", "mask"},
    "obb": {"oriented box"},
    "pose": {"keypoints"},
}


def recognises(data: bytes) -> bool:
    fields = first_numeric_row(data)
    return len(fields) >= 2 and is_number(fields[0])


def read(source: LabelInput) -> LabelSet:
    declared = nearest_class_file(source.class_files)
    survey = _RowSurvey()
    for file in source.files:
        survey.add_file(file, declared.scored)
    if survey.lengths - {BOX} and not declared.scored:
        _refuse_other_text_format(source.files)
    matched = source.match_files()

    all_ids = set[int]().union(*survey.ids.values())
    declared = reconcile_class_list(declared, all_ids, source.classes)
    names_by_id = declared.names or source.classes
    if names_by_id is None:
        names_by_id = [str(class_id) for class_id in range(max(all_ids, default=-1) + 1)]
    used = {}
    for file in matched.values():
        for class_id in survey.ids[file.name]:
            if class_id < len(names_by_id):
                used[names_by_id[class_id]] = file.where
    categories, indices = _class_table(source.class_names(names_by_id, used), names_by_id, declared)

    shape = RowShape(_task(declared, survey), declared.scored, keypoints=declared.keypoint_shape or (0, 0))
    catalog = Catalog(source.format, categories, shape.task, keypoint_count=shape.keypoints[0])
    if not (declared.task or declared.keypoint_shape):
        catalog = replace(catalog, shape_counts=survey.shape_counts(names_by_id, long_rows=shape.task))
    parser = YoloLabelParser(shape, indices, _long_row_fault(declared, survey))
    labels = source.label_set(catalog, matched, parser, _settings_of(parser, declared))
    return replace(
        labels, channels=declared.channels, layout=declared.layout, missing_file_is_background=True
    )


def _refuse_other_text_format(files: Sequence[LabelFile]) -> None:
    for file in files:
        if file.data.strip():
            refuse_unread_format(file)
            return


def _class_table(
    names: Sequence[str], names_by_id: Sequence[str], declared: ClassFile
) -> tuple[tuple[Category, ...], tuple[int, ...]]:
    """Returns the class table with these `names`, and each class id's index in it."""
    if names is names_by_id:  # a name that comes twice keeps both of its ids
        indices = tuple(range(len(names)))
    else:  # the user's list puts the classes in a new order
        index_of = {name: index for index, name in enumerate(names)}
        indices = tuple(index_of.get(name, -1) for name in names_by_id)
    keypoint_names = dict(zip(indices, declared.keypoint_names, strict=False))
    categories = []
    for index, name in enumerate(names):
        keypoints = keypoint_names.get(index, ())
        categories.append(Category(name, index, keypoints, declared.flip or flip_by_names(keypoints)))
    return tuple(categories), indices


def _settings_of(parser: YoloLabelParser, declared: ClassFile) -> dict[str, object]:
    settings: dict[str, object] = {
        "indices": parser.indices,
        "task": parser.shape.task,
        "keypoint_shape": declared.keypoint_shape,
    }
    if parser.long_row_fault:
        settings["fault"] = "; ".join(parser.long_row_fault)
    if declared.scored:
        settings["scored"] = True
    return settings


@dataclass
class _RowSurvey:
    """What the rows of a whole set are like. A long row is one with more than a box."""

    ids: dict[str, set[int]] = field(default_factory=dict)  # the classes in each file
    lengths: set[int] = field(default_factory=set)  # not counting the class
    rows: Counter[tuple[str, bool]] = field(default_factory=Counter)  # by class as written, and if long
    all_like_keypoints: bool = True  # of the long rows
    all_like_tracks: bool = True  # of the long rows that could be outlines
    has_second_track: bool = False  # a track id of 1 could be a coordinate, and one of 2 could not

    def add_file(self, file: LabelFile, scored: bool) -> None:
        """Looks through a file's rows. A bad one is passed over here, and fails later with its image."""
        class_fields = set()
        with suppress(InputError):
            for _, line in numbered_lines(file.data, file.where):
                class_field, *fields = split_row(line)
                if scored:
                    fields = fields[:-1]
                is_long = len(fields) > BOX
                class_fields.add(class_field)
                self.lengths.add(len(fields))
                self.rows[class_field, is_long] += 1
                if is_long:
                    self._add_long_row(fields)
        self.ids[file.name] = set()
        for class_field in class_fields:
            with suppress(ValueError):
                class_id = parse_class_id(class_field)
                if class_id < MOST_CLASSES:
                    self.ids[file.name].add(class_id)

    def _add_long_row(self, fields: list[str]) -> None:
        if self.all_like_keypoints:
            self.all_like_keypoints = is_like_keypoints(fields)
        if self.all_like_tracks and len(fields) % 2 == 0:
            self.all_like_tracks = is_like_track(fields)
            if self.all_like_tracks and fields[-1] != "1":
                self.has_second_track = True

    @property
    def outline_lengths(self) -> set[int]:
        """The lengths of the long rows that could be outlines."""
        return {length for length in self.lengths if length > BOX and length % 2 == 0}

    def shape_counts(self, names_by_id: Sequence[str], long_rows: Task) -> ShapeCounts:
        counts = ShapeCounts()
        for (class_field, is_long), count in self.rows.items():
            with suppress(ValueError, IndexError):  # the row fails its own image, later
                name = names_by_id[parse_class_id(class_field)]
                counts[name, long_rows if is_long else "detect"] += count
        return counts


def _task(declared: ClassFile, survey: _RowSurvey) -> Task:
    """Works out the kind of row. Four points are oriented boxes, unless other rows have other lengths."""
    if declared.keypoint_shape:
        return "pose"
    if declared.task and declared.task != "pose":
        return declared.task
    if not survey.outline_lengths:
        return "detect"
    if survey.outline_lengths == {CORNERS}:
        return "obb"
    return "segment"


def _long_row_fault(declared: ClassFile, survey: _RowSurvey) -> tuple[str, str] | None:
    """Returns a cause and a remedy, if a set's long rows are not the outlines that they would pass for."""
    if declared.keypoint_shape or max(survey.lengths, default=0) <= BOX:
        return None
    may_be_outlines = declared.task in ("segment", "obb")
    if declared.task == "pose" or (survey.all_like_keypoints and not may_be_outlines):
        remedy = "give data.yaml a `kpt_shape` of [the number of keypoints, 2 or 3]"
        if not declared.task:
            remedy += ", or `task: segment` if it is a polygon"
        return "holds keypoints", remedy
    if survey.outline_lengths and survey.all_like_tracks:
        if survey.has_second_track:
            return ENDS_LIKE_A_DETECTION, REMOVE_COLUMNS
        if survey.outline_lengths <= {BOX + 2, CORNERS + 2} and not may_be_outlines:
            remedy = f"{REMOVE_COLUMNS}. If it is a polygon, give data.yaml `task: segment`"
            return ENDS_LIKE_A_DETECTION, remedy
    return None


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
        lines = self._data_yaml(splits, _channels_of(splits, samples))
        yield "data.yaml", ["".join(f"{line}\n" for line in lines).encode()]

    def choices(self, splits: Sequence[str | None]) -> list[str]:
        if "val" in _roles(splits):
            return []
        return ["data.yaml has no `val`, which Ultralytics needs to train; add --split train=0.8,val=0.2"]

    def as_written(self, obj: Object, size: Size) -> Object:
        task = self.catalog.yolo_task
        if task == "detect":
            return Object(obj.category, obj.box)
        if task == "pose":
            return Object(obj.category, obj.box, keypoints=obj.keypoints)
        return Object(obj.category, obj.box, polygons=(row_geometry(obj, task, size),))

    def _lost_traits(self, obj: Object) -> Iterable[str]:
        held = _TRAITS_HELD[self.catalog.yolo_task]
        if self.catalog.yolo_task == "obb" and four_corners_of(obj):
            held = held | {"polygons"}
        if self.catalog.scored and obj.extra.keys() == {"score"}:
            held = held | {"extra fields"}
        return traits_except(obj, held)

    def _row(self, obj: Object, width: int, height: int) -> str:
        task = self.catalog.yolo_task
        geometry = row_geometry(obj, task, (height, width))
        values = [value / (height if i % 2 else width) for i, value in enumerate(geometry)]
        if task == "pose":
            missing = self.catalog.keypoint_count - len(obj.keypoints)
            for x, y, visibility in obj.keypoints + (UNLABELLED,) * missing:
                values += x / width, y / height, visibility
        if self.catalog.scored:  # last, where Ultralytics' `save_conf` puts it
            values.append(obj.extra.get("score", 1))
        places = 6 if max(width, height) <= 10_000 else 8  # to stay within a hundredth of a pixel
        return " ".join([str(obj.category), *(decimal(value, places) for value in values)])

    def _data_yaml(self, splits: Sequence[str | None], channels: int) -> Iterator[str]:
        """Yields the lines of `data.yaml`. Without a `path`, Ultralytics starts from the file's folder."""
        catalog = self.catalog
        for role, split in _roles(splits).items():
            folder = f"{split}/images" if split else "images"
            yield f"{role}: {_quoted(folder)}"
        yield f"task: {catalog.yolo_task}"  # for cropctl: polygons of four points look like oriented boxes
        if catalog.scored:
            yield "scored: true"  # likewise: each row ends in a confidence
        if channels != _RGB:
            yield f"channels: {channels}"
        yield f"nc: {len(catalog.categories)}"
        yield "names:" if catalog.categories else "names: {}"
        for class_id, name in enumerate(catalog.names):
            yield f"  {class_id}: {_quoted(name)}"
        if catalog.yolo_task == "pose":
            yield from self._keypoint_lines()

    def _keypoint_lines(self) -> Iterator[str]:
        count = self.catalog.keypoint_count
        categories = self.catalog.categories
        yield f"kpt_shape: [{count}, 3]"  # only the third number can say that a keypoint was cut away
        flips = {category.flip for category in categories if category.keypoints or category.flip}
        if len(flips) == 1:
            (flip,) = flips
            if len(flip) == count:
                yield f"flip_idx: {list(flip)}"
        name_lines = []
        for class_id, category in enumerate(categories):
            if len(category.keypoints) == count:
                name_lines.append(f"  {class_id}: [{', '.join(map(_quoted, category.keypoints))}]")
        if name_lines:
            yield "kpt_names:"
            yield from name_lines


def row_geometry(obj: Object, task: Task, size: Size) -> Ring:
    """Returns the numbers that this task's row has for an object, in the pixels of its sample of `size`.

    They are an outline, four corners, or a box's centre, width and height. Keypoints are not among them.
    """
    if task == "segment":
        return _as_one_ring(obj)
    if task != "obb":
        x0, y0, x1, y1 = obj.box
        return (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
    if not (obj.polygons or obj.rle):
        return obj.corners or obj.box.corners
    from cropctl.labels.polygons import fitted_corners

    return fitted_corners(obj.polygons or [_as_one_ring(obj)], Box(0, 0, size[1], size[0]))


def _as_one_ring(obj: Object) -> Ring:
    """Returns the object as the one ring that a row can hold: a mask is traced, and parts are joined."""
    if not obj.rle and len(obj.rings) <= 1:
        return obj.rings[0] if obj.rings else obj.box.corners
    from cropctl.labels.polygons import join, outline_of, rings_of

    return join(rings_of(outline_of(obj)) or [obj.box.corners])


def _channels_of(splits: Sequence[str | None], samples: Samples) -> int:
    """Returns the number of channels that all samples have. A mix, such as gray and RGB, is loaded as RGB."""
    counts = set()
    for split in splits:
        for name, shape, _ in samples(split):
            counts.add(_loaded_channels(name, shape))
            if _RGB in counts or len(counts) > 1:
                return _RGB
    return counts.pop() if counts else _RGB


def _loaded_channels(image_name: str, shape: Shape) -> int:
    # OpenCV drops the alpha of a PNG or a WebP, and Ultralytics would then find too few channels.
    has_alpha = shape[2] in (2, 4) and image_name.lower().endswith((".png", ".webp"))
    return _RGB if has_alpha else shape[2]


def _roles(splits: Sequence[str | None]) -> dict[str, str | None]:
    """Chooses the splits for `train`, `val` and `test`, which are all that Ultralytics knows.

    No split plays two roles: a score on the training images would pass for one on unseen images.
    """

    def starting_with(*words: str) -> list[str | None]:
        return [split for split in splits if split and split.lower().startswith(words)]

    training = starting_with("train")
    validation = starting_with("val", "dev")
    test = starting_with("test")
    others = [split for split in splits if split not in training + validation + test]
    if others and not training:
        training = [others.pop(0)]
    candidates = {"train": training, "val": validation + others, "test": test}
    return {role: fitting[0] for role, fitting in candidates.items() if fitting}


def _quoted(text: str) -> str:
    """Quotes a string, since YAML's versions disagree on which bare words are text."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=sys.maxsize).rstrip("\n")
