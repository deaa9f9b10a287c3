"""Works out what the numbers in YOLO's rows are, since nothing in the files says so.

After the class comes a box, a polygon, four corners, or a box with keypoints. Then may come a confidence, and
then a track id. The majority decides, so a damaged row is reported and does not change how the rest are read.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.catalog import Task

BOX, CORNERS = 4, 8
_NEARLY_ALL = 0.9
_FORMS = {
    "detect": "cx cy w h",
    "obb": "x y for each of four corners",
    "segment": "x y for each point",
    "pose": "cx cy w h, {} numbers for each of {} keypoints",
}

KeypointShape = tuple[int, int]  # how many, and the numbers in each
Rows = Sequence[Sequence[float]]  # the numbers after the class


class RowShape(NamedTuple):
    """What every row of a set holds."""

    task: Task
    scored: bool
    tracked: bool = False
    keypoints: KeypointShape = (0, 0)

    @property
    def length(self) -> int:
        """The numbers of the geometry, unless that is a polygon."""
        return CORNERS if self.task == "obb" else BOX + self.keypoints[0] * self.keypoints[1]

    def __str__(self) -> str:
        parts = ["a class", _FORMS[self.task].format(*self.keypoints[::-1])]
        return ", ".join(parts + ["a confidence"] * self.scored + ["a track id"] * self.tracked)


class Unclear(ValueError):
    """The rows could be of two kinds."""


def shape_of(
    rows: Rows, told: Task | None, keypoints: KeypointShape | None, likely: Sequence[RowShape]
) -> RowShape:
    """`told` and `keypoints` are the user's word. `likely` is what the tiles' own labels suggest."""
    rows = [row for row in rows if len(row) >= BOX] or [[0.5] * BOX]
    tracked = _are_tracked(rows, may_be_pose=bool(keypoints or any(s.task == "pose" for s in likely)))
    rows = [row[:-1] if tracked and is_track_id(row[-1]) else row for row in rows]
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    if keypoints or told in ("detect", "obb"):
        shape = RowShape(told or "pose", False, tracked, keypoints or (0, 0))
        return shape._replace(scored=usual > shape.length)
    if not told:
        for shape in likely:
            if shape.task != "segment" and usual - shape.length in (0, 1) and _are_alike(rows, usual):
                return shape._replace(scored=usual > shape.length, tracked=tracked)
        if shape_by_length := _by_length(rows, usual, any(s.task == "segment" for s in likely)):
            return shape_by_length._replace(tracked=tracked)
    return _by_geometry(np.array([row for row in rows if len(row) == usual]), told)._replace(tracked=tracked)


def is_track_id(value: float) -> bool:
    return value >= 1 and value.is_integer()


def _are_tracked(rows: Rows, may_be_pose: bool) -> bool:
    """A last value of 1 may also be a coordinate or a confidence, and 1 or 2 a keypoint's visibility."""
    ends = [row for row in rows if is_track_id(row[-1])]
    if 2 * len(ends) <= len(rows):
        return False
    after_a_score = all(len(row) in (BOX + 2, CORNERS + 2) and 0 < row[-2] < 1 for row in ends)
    return max(row[-1] for row in ends) > 2 or (after_a_score and not may_be_pose)


def _are_alike(rows: Rows, usual: int) -> bool:
    """Whether the rows have one length. Polygons differ by whole points, and damaged rows mostly by one."""
    lengths = [len(row) for row in rows if (len(row) - usual) % 2 == 0]
    return lengths.count(usual) >= _NEARLY_ALL * len(lengths)


def _by_length(rows: Rows, usual: int, likely_polygons: bool) -> RowShape | None:
    scored = usual % 2 == 1
    if usual == BOX and any(len(row) > BOX and len(row) % 2 == 0 for row in rows):
        return RowShape("segment", False)  # labels may mix boxes and polygons
    if usual - scored == BOX:
        return RowShape("detect", scored)
    if not _are_alike(rows, usual):
        return RowShape("segment", scored)
    return RowShape("segment" if likely_polygons else "obb", scored) if usual - scored == CORNERS else None


def _by_geometry(rows: Array, told: Task | None) -> RowShape:
    """Tells polygons from keypoints in rows of one length: polygons do not cross themselves."""
    from cropctl.labels.polygons import are_simple

    length = rows.shape[1]
    polygons = RowShape("segment", length % 2 == 1)
    if told == "segment":
        return polygons
    are_polygons = not told and np.mean(are_simple(rows[:, : length // 2 * 2].tolist())) >= _NEARLY_ALL
    fits = sorted(((_share_in_box(rows, pose), pose) for pose in _poses(length)), key=lambda fit: -fit[0])
    share, pose = fits[0] if fits else (0.0, polygons)
    if are_polygons and pose.keypoints[1] == 3 and share >= _NEARLY_ALL:
        raise Unclear(f"they could be polygons, or boxes with {pose.keypoints[0]} keypoints")
    return pose if not are_polygons and (told or share >= 0.5) else polygons


def _poses(length: int) -> Iterator[RowShape]:
    for each in (3, 2):
        count, scored = divmod(length - BOX, each)
        if count and scored <= 1:
            yield RowShape("pose", bool(scored), keypoints=(count, each))


def _share_in_box(rows: Array, pose: RowShape) -> float:
    """The share of the keypoints that would lie in their object's box, or near it."""
    points = rows[:, BOX : pose.length].reshape(len(rows), *pose.keypoints)[..., :2]
    near: Array = np.asarray(abs(points - rows[:, None, :2]) <= 0.6 * rows[:, None, 2:BOX] + 0.01)
    labelled = points.any(axis=2)
    return float(near[labelled].all(axis=1).mean()) if labelled.any() else 1.0
