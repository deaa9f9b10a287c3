"""Reads the text files of Ultralytics' `save_txt`, and YOLO labels, which only lack the confidence.

Nothing in the files says what a row's numbers are, so this module works that out. The majority decides, so a
damaged row is reported and does not change how the rest are read.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from cropctl.core.types import Array
from cropctl.errors import InputError, PipelineError
from cropctl.labels.catalog import Task
from cropctl.labels.formats.class_files import ClassFile, KeypointShape, is_yaml, nearest_class_file
from cropctl.labels.formats.detection_input import DetectionInput
from cropctl.labels.formats.label_set import LabelEntry, LabelFile, LabelSet
from cropctl.labels.formats.recognition import recognise
from cropctl.labels.formats.yolo_rows import (
    BOX,
    CORNERS,
    RowShape,
    YoloDetectionParser,
    is_track_id,
    parse_class_id,
)
from cropctl.labels.polygons import are_simple
from cropctl.labels.text import numbered_lines, numbers, split_row

_SAMPLE_ROWS = 2000  # from which the kind of row is told
_FEWEST_ROWS_A_FILE = 8
_MOST_SAMPLE_ROWS = _FEWEST_ROWS_A_FILE * _SAMPLE_ROWS
_NEARLY_ALL = 0.9

Rows = Sequence[Sequence[float]]  # the numbers after the class


def claim_results(files: Sequence[LabelFile]) -> list[LabelFile]:
    try:
        recognised = recognise(files, "", None)
    except (PipelineError, InputError):  # the readers of labels will say what is wrong
        return []
    return recognised.files if recognised.format == "yolo" else []


def read_results(source: DetectionInput, files: list[LabelFile]) -> LabelSet:
    by_name = {file.name.removeprefix(f"{source.found.base}/"): file for file in files}
    matches = source.match(by_name)
    matched = {tile: by_name[name] for tile, name in matches.names.items()}
    used_ids, sample = _survey(list(matched.values()))
    declared = nearest_class_file(source.found.load_class_files())
    likely = _likely_shapes(source, declared)
    try:
        shape = _shape_of(sample, source.step.read_as, source.step.kpt_shape, likely)
    except PipelineError as error:
        raise PipelineError.from_error(error, prefix=f"{source.where}: ") from None
    indices = source.classes.indices_by_id(used_ids, starts=(0,), names=_class_names(source, declared, shape))
    parser = YoloDetectionParser(shape, indices)
    entries = {tile: LabelEntry(tile, file, parser) for tile, file in matched.items()}
    unmatched = [by_name[name].short for name in matches.unmatched if by_name[name].data.strip()]
    return source.label_set(entries, unmatched, shape.task, shape.keypoints[0])


def _survey(files: Sequence[LabelFile]) -> tuple[dict[int, str], Rows]:
    """Returns each class id with the first line that has it, and some rows from all over the set.

    A bad row is passed over here, and fails later with its tile.
    """
    first_lines: dict[str, str] = {}  # by the class as it is written
    sample: list[Sequence[float]] = []
    rows_a_file = max(_SAMPLE_ROWS // max(len(files), 1) + 1, _FEWEST_ROWS_A_FILE)
    for file in files:
        with suppress(InputError):
            for position, (line_number, line) in enumerate(numbered_lines(file.data, file.where)):
                class_field = line.partition(" ")[0]  # far quicker than `split_row`, and mostly the same
                if class_field not in first_lines:
                    if not class_field.isdecimal():
                        class_field = split_row(line)[0]
                    first_lines.setdefault(class_field, f"{file.where}:{line_number}")
                if position < rows_a_file and len(sample) < _MOST_SAMPLE_ROWS:
                    with suppress(ValueError):
                        sample.append(numbers(split_row(line)[1:]))
    used_ids: dict[int, str] = {}
    for class_field, where in first_lines.items():
        with suppress(ValueError):
            used_ids.setdefault(parse_class_id(class_field), where)
    return used_ids, sample


def _class_names(source: DetectionInput, declared: ClassFile, shape: RowShape) -> Sequence[str]:
    """Returns the names in a class file, if that file belongs to the detections."""
    if _is_surely_for_detections(source, declared):
        return declared.names
    if shape.scored or source.classes.listed:  # a file further up may be any dataset's
        return ()
    catalog = source.tiles.catalog
    if catalog and declared.names and declared.names != catalog.names:
        raise PipelineError(
            f"{declared.where} has other classes than the tiles' labels, so the class ids in "
            f"{source.where} could mean either",
            "give their names in the order of the ids with --classes",
        )
    return declared.names


def _is_surely_for_detections(source: DetectionInput, declared: ClassFile) -> bool:
    """True if the user gave the class file as the detections' path, or if it lies among the detections."""
    found = source.found
    if is_yaml(found.name):
        return True
    for entry in chain.from_iterable(found.class_files):
        is_inside = f"/{entry.name}".startswith(f"/{found.name}/")
        if is_inside and found.folder.describe(entry.name) == declared.where:
            return True
    return False


def _likely_shapes(source: DetectionInput, declared: ClassFile) -> list[RowShape]:
    """Returns the rows that a model would write, had it learned from a data.yaml near them or the tiles."""
    shapes = []
    if declared.keypoint_shape:
        shapes.append(RowShape("pose", keypoints=declared.keypoint_shape))
    catalog = source.tiles.catalog
    if catalog and catalog.keypoint_count:
        shapes.append(RowShape("pose", keypoints=(catalog.keypoint_count, 3)))
        shapes.append(RowShape("pose", keypoints=(catalog.keypoint_count, 2)))
    task = declared.task or source.tiles.chosen_task
    if catalog and not task:
        task = catalog.task
    if task in ("segment", "obb"):
        shapes.append(RowShape(task))
    return shapes


def _shape_of(
    rows: Rows, read_as: Task | None, keypoints: KeypointShape | None, likely: Sequence[RowShape]
) -> RowShape:
    """Tells what the rows hold. `read_as` and `keypoints` are the user's word, and `likely` is a hint."""
    rows = [row for row in rows if len(row) >= BOX]
    if not rows:
        rows = [[0.5] * BOX]
    may_be_pose = bool(keypoints) or any(shape.task == "pose" for shape in likely)
    tracked = _are_tracked(rows, may_be_pose)
    if tracked:
        rows = [row[:-1] if is_track_id(row[-1]) else row for row in rows]
    return _shape_without_track(rows, read_as, keypoints, likely)._replace(tracked=tracked)


def _are_tracked(rows: Rows, may_be_pose: bool) -> bool:
    """True if most rows end in a track id.

    A last value of 1 may also be a coordinate or a confidence, and 1 or 2 a keypoint's visibility.
    """
    with_id = [row for row in rows if is_track_id(row[-1])]
    if 2 * len(with_id) <= len(rows):
        return False
    if max(row[-1] for row in with_id) > 2:
        return True
    follow_a_score = all(len(row) in (BOX + 2, CORNERS + 2) and 0 < row[-2] < 1 for row in with_id)
    return follow_a_score and not may_be_pose


def _shape_without_track(
    rows: Rows, read_as: Task | None, keypoints: KeypointShape | None, likely: Sequence[RowShape]
) -> RowShape:
    usual_length, _ = Counter(map(len, rows)).most_common(1)[0]
    if keypoints or read_as in ("detect", "obb"):
        shape = RowShape(read_as or "pose", keypoints=keypoints or (0, 0))
        return shape._replace(scored=usual_length > shape.length)
    if read_as == "segment":
        return RowShape("segment", scored=usual_length % 2 == 1)
    if not read_as:
        by_length = _shape_by_length(rows, usual_length, likely)
        if by_length:
            return by_length
    usual_rows = np.array([row for row in rows if len(row) == usual_length])
    return _shape_by_geometry(usual_rows, is_pose=read_as == "pose")


def _shape_by_length(rows: Rows, usual_length: int, likely: Sequence[RowShape]) -> RowShape | None:
    """Tells the shape from the lengths of the rows, or returns None if they fit polygons and keypoints."""
    are_alike = _are_of_one_length(rows, usual_length)
    for shape in likely:
        if are_alike and shape.task != "segment" and usual_length - shape.length in (0, 1):
            return shape._replace(scored=usual_length > shape.length)
    if usual_length == BOX and any(len(row) > BOX and len(row) % 2 == 0 for row in rows):
        return RowShape("segment")  # labels may mix boxes and polygons
    scored = usual_length % 2 == 1
    geometry_length = usual_length - 1 if scored else usual_length
    if geometry_length == BOX:
        return RowShape("detect", scored)
    if not are_alike:
        return RowShape("segment", scored)
    if geometry_length != CORNERS:
        return None
    if any(shape.task == "segment" for shape in likely):
        return RowShape("segment", scored)
    return RowShape("obb", scored)


def _are_of_one_length(rows: Rows, usual_length: int) -> bool:
    """True if the rows have one length. Polygons differ by whole points, and damaged rows mostly by one."""
    lengths = [len(row) for row in rows if (len(row) - usual_length) % 2 == 0]
    return lengths.count(usual_length) >= _NEARLY_ALL * len(lengths)


def _shape_by_geometry(rows: Array, is_pose: bool) -> RowShape:
    """Tells polygons from keypoints in rows of one length: polygons do not cross themselves."""
    length = rows.shape[1]
    polygons = RowShape("segment", scored=length % 2 == 1)
    pose = max(_poses_of_length(length), key=lambda pose: _share_in_box(rows, pose), default=None)
    if pose is None:
        return polygons
    if is_pose:
        return pose
    share = _share_in_box(rows, pose)
    rings = rows[:, : length // 2 * 2].tolist()
    if np.mean(are_simple(rings)) < _NEARLY_ALL:
        return pose if share >= 0.5 else polygons
    if pose.keypoints[1] == 3 and share >= _NEARLY_ALL:
        raise PipelineError(
            "all rows have the same length, and they could be polygons, or boxes with "
            f"{pose.keypoints[0]} keypoints",
            "say which with --read-as segment, or --read-as pose",
        )
    return polygons


def _poses_of_length(length: int) -> Iterator[RowShape]:
    for numbers_each in (3, 2):
        count, left_over = divmod(length - BOX, numbers_each)
        if count and left_over <= 1:
            yield RowShape("pose", scored=left_over == 1, keypoints=(count, numbers_each))


def _share_in_box(rows: Array, pose: RowShape) -> float:
    """Returns the share of the keypoints that would lie in their object's box, or near it."""
    points = rows[:, BOX : pose.length].reshape(len(rows), *pose.keypoints)[..., :2]
    near: Array = np.asarray(abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:BOX] + 0.01)
    labelled = points.any(axis=2)
    if not labelled.any():
        return 1.0
    return float(near[labelled].all(axis=1).mean())
