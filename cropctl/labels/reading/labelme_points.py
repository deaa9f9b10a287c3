"""Makes keypoints of the points in LabelMe that share a `group_id` with a box or an outline."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cropctl.labels.model import UNLABELLED, Keypoint


class Shape(NamedTuple):
    """What it takes to tell which object a point belongs to."""

    name: str
    group: str | None
    is_point: bool
    has_area: bool


def points_by_owner(shapes: Sequence[Shape]) -> dict[int, dict[str, int]]:
    """Returns the position of each keypoint by its name, for the position of the shape that it belongs to.

    That is the first shape with an area in its group. A second point labelled `eye` is named `eye 2`.
    """
    owners: dict[str, int] = {}
    for position, shape in enumerate(shapes):
        if shape.has_area and shape.group is not None:
            owners.setdefault(shape.group, position)
    points: dict[int, dict[str, int]] = defaultdict(dict)
    seen: Counter[tuple[str, str]] = Counter()
    for position, shape in enumerate(shapes):
        if shape.is_point and shape.group in owners:
            seen[shape.group, shape.name] += 1
            name = shape.name
            if seen[shape.group, shape.name] > 1:
                name = f"{name} {seen[shape.group, shape.name]}"
            points[owners[shape.group]][name] = position
    return points


def in_keypoint_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorts by name, with `2` before `10`. The order of drawing differs from file to file."""

    def with_numbers_padded(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name

    return tuple(sorted(names, key=with_numbers_padded))


def keypoints_of(names: Sequence[str], places: Mapping[str, tuple[float, ...]]) -> tuple[Keypoint, ...]:
    keypoints = []
    for name in names:
        if name in places:
            keypoints.append(Keypoint(places[name][0], places[name][1], 2))
        else:
            keypoints.append(UNLABELLED)
    return tuple(keypoints)
