"""Reads the text files of Ultralytics' `save_txt`, and YOLO labels, which only lack the confidence."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cropctl.core.types import Size
from cropctl.detections.reading.base import DetectionInput, without_doubles
from cropctl.detections.reading.row_shapes import BOX, RowShape, Unclear, is_track_id, shape_of
from cropctl.errors import InputError, PipelineError
from cropctl.images.geo import Geo
from cropctl.labels.box import Box, Ring
from cropctl.labels.model import Keypoint, Object
from cropctl.labels.reading.class_files import ClassFile, is_yaml, nearest_class_file
from cropctl.labels.reading.label_set import LabelEntry, LabelFile, LabelSet, ParsedLabels
from cropctl.labels.reading.recognising import recognise
from cropctl.labels.text import is_digits, lines, numbers, split_row, whole_number

_SAMPLE_ROWS = 2000  # from which the kind of row is told


def claimed(files: Sequence[LabelFile]) -> list[LabelFile]:
    with suppress(PipelineError, InputError):  # the readers of labels will say what is wrong
        format, own = recognise(list(files), "", None)
        return own if format == "yolo" else []
    return []


def read(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    by_name = {file.name.removeprefix(f"{source.found.base}/"): file for file in files}
    matches = source.match(by_name)
    matched = {tile: by_name[name] for tile, name in matches.names.items()}
    used, sample = _survey(list(matched.values()))
    declared = nearest_class_file(list(map(source.found.load, source.found.class_files)))
    try:
        shape = shape_of(sample, source.keys.read_as, source.keys.kpt_shape, list(_likely(source, declared)))
    except Unclear as doubt:
        raise PipelineError(
            f"{source.where}: all rows have the same length, and {doubt}",
            "say which with --read-as segment, or --read-as pose",
        ) from None
    places = source.classes.places_by_id(used, starts=(0,), names=_names(source, declared, shape))
    parser = _PredictionsParser(places, shape)
    entries = {tile: LabelEntry(tile, file, parser) for tile, file in matched.items()}
    unmatched = [by_name[name].short for name in matches.unmatched if by_name[name].data.strip()]
    return source.label_set(entries, unmatched, shape.task, shape.keypoints[0])


def _survey(files: Sequence[LabelFile]) -> tuple[dict[int, str], list[Ring]]:
    """Returns each class id with the first line that has it, and some rows from all over the set.

    A bad row is passed over here, and fails later with its tile.
    """
    firsts, sample, share = dict[str, str](), list[Ring](), _SAMPLE_ROWS // (len(files) or 1) + 1
    for file in files:
        with suppress(InputError):
            for position, (line_number, line) in enumerate(lines(file.data, file.where)):
                if (first := line.partition(" ")[0]) not in firsts:
                    first = first if first.isdecimal() else split_row(line)[0]
                    firsts.setdefault(first, f"{file.where}:{line_number}")
                if position < max(share, 8) and len(sample) < 8 * _SAMPLE_ROWS:
                    with suppress(ValueError):
                        sample.append(numbers(split_row(line)[1:]))
    used = dict[int, str]()
    for first, where in firsts.items():
        with suppress(ValueError):
            used.setdefault(_class_id(first), where)
    return used, sample


def _class_id(text: str) -> int:
    return int(text) if is_digits(text) else whole_number(text, "the class")


def _likely(source: DetectionInput, declared: ClassFile) -> Iterator[RowShape]:
    """The rows that a model would write, had it been trained on a data.yaml near them or on the tiles."""
    if declared.keypoint_shape:
        yield RowShape("pose", False, keypoints=declared.keypoint_shape)
    catalog = source.tiles.catalog
    if catalog and catalog.keypoint_count:
        yield from (RowShape("pose", False, keypoints=(catalog.keypoint_count, each)) for each in (3, 2))
    chosen = source.tiles.manifest["pipeline"]["output"].get("task")
    if (task := declared.task or chosen or (catalog and catalog.task)) in ("segment", "obb"):
        yield RowShape(task, False)


def _names(source: DetectionInput, declared: ClassFile, shape: RowShape) -> Sequence[str]:
    """The names in a class file, if it surely belongs to the detections: it lies among them, or was given."""
    found, own = source.found, source.tiles.catalog
    inside = (e for level in found.class_files for e in level if f"/{e.name}".startswith(f"/{found.name}/"))
    if is_yaml(found.name) or any(found.folder.describe(e.name) == declared.where for e in inside):
        return declared.names
    if shape.scored or source.classes.listed:  # a file further up may be any dataset's
        return ()
    if own and declared.names not in ((), own.names):
        raise PipelineError(
            f"{declared.where} has other classes than the tiles' labels, so the class ids in "
            f"{source.where} could mean either",
            "give their names in the order of the ids with --classes",
        )
    return declared.names


@dataclass(frozen=True)
class _PredictionsParser:
    places: Mapping[int, int]
    shape: RowShape

    def __call__(self, file: LabelFile, size: Size, geo: Geo | None) -> ParsedLabels:
        objects = []
        for line_number, line in lines(file.data, file.where):
            try:
                objects.append(self._object(split_row(line), *size))
            except ValueError as error:
                raise InputError(f"{file.where}:{line_number}: {error}", "correct or remove it") from None
        return without_doubles(objects)

    def _object(self, fields: list[str], height: int, width: int) -> Object:
        shape, first, values = self.shape, fields[0], list(numbers(fields[1:]))
        place = self.places[_class_id(first)]
        extra: dict[str, float] = {}
        if shape.tracked and values and is_track_id(values[-1]):
            extra["track_id"] = int(values.pop())
        if shape.scored and values:
            extra["score"] = values.pop()
        is_box = len(values) == BOX and shape.task != "pose" and (shape.task == "detect" or not shape.scored)
        is_polygon = shape.task == "segment" and len(values) % 2 == 0 and (shape.scored or len(values) > BOX)
        if not (is_box or is_polygon or (len(values) == shape.length and shape.task != "segment")):
            raise ValueError(f"this row has {len(fields)} values, but the others have {shape}")
        if not 0 <= extra.get("score", 0) <= 1:
            raise ValueError(f"its confidence is {extra['score']:g}, not from 0 to 1")
        placed = values[:BOX] if shape.task == "pose" else values
        if shape.task == "obb" and not is_box:  # Ultralytics does not cut these to the tile
            placed = [sum(values[::2]) / 4, sum(values[1::2]) / 4]
        if placed and (farthest := max(map(abs, placed))) >= 2:  # real files stray a little past 0 and 1
            raise ValueError(f"{farthest:g} is not a fraction of the tile's width or height")
        if is_box or shape.task == "pose":
            x, y, w, h = values[:BOX]
            box = Box((x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height)
            return Object(place, box, keypoints=self._keypoints(values[BOX:], height, width), extra=extra)
        values[::2], values[1::2] = [x * width for x in values[::2]], [y * height for y in values[1::2]]
        ring = tuple(values or (0.0, 0.0))  # older versions write a row for an empty mask too
        if shape.task == "obb":
            return Object(place, Box.around([ring]), corners=ring, extra=extra)
        return Object(place, Box.around([ring]), polygons=(ring,), extra=extra)

    def _keypoints(self, values: list[float], height: int, width: int) -> tuple[Keypoint, ...]:
        if not values:
            return ()
        each = self.shape.keypoints[1]
        points = (values[i : i + each] for i in range(0, len(values), each))
        # Older versions move a keypoint that they doubt to 0, 0, and keep its confidence.
        return tuple(
            Keypoint.of(x * width, y * height, (*rest, 2)[0] * bool(x or y)) for x, y, *rest in points
        )
