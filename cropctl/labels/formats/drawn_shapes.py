"""Turns the shapes that labelling tools draw into objects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import acos, ceil, cos, pi, sin
from typing import Any

from cropctl.core.types import Array, Size
from cropctl.labels.box import Box, Ring, turned_ring
from cropctl.labels.buffers import Line, Radius, widened
from cropctl.labels.model import Object
from cropctl.labels.repair import check_crossings
from cropctl.labels.rle import Patch, Rle

NO_CLASS = "object"  # the class of a shape that has none

_ELLIPSE_ERROR = 0.05  # pixels, between a curve and its polygon
_MOST_VERTICES = 1024


@dataclass
class ShapeSurvey:
    """How many shapes of a set become objects and how many cannot, with examples for a message."""

    areas: Counter[str] = field(default_factory=Counter)  # by class
    lines: Counter[str] = field(default_factory=Counter)  # and points, unless they are widened. By class
    empty: int = 0  # no geometry at all, or an outline of too few points
    unread: int = 0
    first_lines: dict[str, str] = field(default_factory=dict)  # by class
    first_empty: str = ""
    first_unread: str = ""

    @property
    def with_area(self) -> int:
        return self.areas.total()

    @property
    def without_area(self) -> int:
        return self.lines.total() + self.empty

    def add_line(self, where: str, name: str) -> None:
        """Counts a line or a point of the class `name`."""
        self.first_lines.setdefault(name, where)
        self.lines[name] += 1

    def add_empty(self, where: str, count: int) -> None:
        if not self.empty:
            self.first_empty = where
        self.empty += count

    def add_unread(self, where: str, what: str) -> None:
        if not self.unread:
            self.first_unread = f"{where} has {what}"
        self.unread += 1


def polygon_object(category: int, ring: Ring) -> Object:
    return Object(category, Box.around([ring]), polygons=(ring,))


def widened_object(category: int, lines: Sequence[Line], radius: Radius) -> Object:
    """Makes a polygon of lines or points."""
    from cropctl.labels.polygons import rings_of

    check_crossings(lines)
    rings = rings_of(widened(lines, radius))
    return Object(category, Box.around(rings or lines), polygons=rings)


def oriented_object(category: int, corners: Ring) -> Object:
    return Object(category, Box.around([corners]), corners=corners)


def ellipse_object(
    category: int, x: float, y: float, x_radius: float, y_radius: float, radians: float = 0
) -> Object:
    """Makes a polygon of an ellipse, turned clockwise about its centre. The ends of its axes are vertices."""
    radius = max(abs(x_radius), abs(y_radius), 1)
    count = min(4 * ceil(pi / acos(1 - _ELLIPSE_ERROR / radius) / 4), _MOST_VERTICES)
    offsets = []
    for i in range(count):
        angle = 2 * pi * i / count
        offsets.append((x_radius * cos(angle), y_radius * sin(angle)))
    return polygon_object(category, turned_ring((x, y), offsets, radians))


def check_mask_size(height: int, width: int, image: Size) -> None:
    """Refuses a mask by its stated size, before memory is taken for it. Some overhang is allowed."""
    if height > 2 * image[0] or width > 2 * image[1]:
        raise ValueError(f"its mask is {width}x{height}, but the image is only {image[1]}x{image[0]}")


def mask_object(category: int, top: int, left: int, pixels: Array, size: Size) -> Object:
    """Makes an object of a mask that covers a part of the image. What lies outside the image is cut off."""
    inside = pixels[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    rle = Rle.from_patch(Patch(max(top, 0), max(left, 0), inside), size, compressed=True)
    return Object(category, rle.box, rle=rle)


def grouped_object(parts: Sequence[Object]) -> Object:
    """Makes one object of the shapes of a group. A plain box among them adds to the box, not the outline."""
    if len(parts) == 1:
        return parts[0]
    from cropctl.labels.polygons import region_of, rings_of, trace

    rings: list[Ring] = []
    for part in parts:
        rings += rings_of(trace(part.rle.decode())) if part.rle else part.rings
    check_crossings(rings)
    region = region_of(rings)
    if sum(region_of([ring]).area for ring in rings) > region.area + 1e-6:  # overlaps would count twice
        rings = list(rings_of(region))

    keypoints = parts[0].keypoints
    extra: dict[str, Any] = {}
    for part in reversed(parts):  # so that the first part wins
        extra.update(part.extra)
        if part.keypoints:
            keypoints = part.keypoints
    boxes = [part.box for part in parts if not part.box.empty]
    box = Box.around(boxes or [parts[0].box])
    return parts[0]._replace(
        box=box, polygons=tuple(rings), corners=(), rle=None, keypoints=keypoints, extra=extra
    )
