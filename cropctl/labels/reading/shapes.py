"""Turns the shapes that labelling tools draw into objects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import acos, ceil, cos, pi, sin

from cropctl.core.types import Array, Size
from cropctl.labels.box import Box, Ring, ring_of
from cropctl.labels.catalog import Task
from cropctl.labels.crossings import check_crossings
from cropctl.labels.model import Object
from cropctl.labels.rle import Patch, Rle

NO_CLASS = "object"  # the class of a shape that has none


_TASKS: tuple[Task, ...] = ("pose", "segment", "obb")  # the finest first
_ELLIPSE_ERROR = 0.05  # pixels, between a curve and its polygon
_MOST_VERTICES = 1024


@dataclass
class ShapeSurvey:
    """How many shapes of a set become objects and how many cannot, with examples for a message."""

    with_area: int = 0
    without_area: int = 0
    unread: int = 0
    first_without_area: str = ""
    first_unread: str = ""

    def add_without_area(self, where: str, count: int = 1) -> None:
        if count and not self.without_area:
            self.first_without_area = where
        self.without_area += count

    def add_unread(self, where: str, what: str) -> None:
        if not self.unread:
            self.first_unread = f"{where} has {what}"
        self.unread += 1


def finest_task(tasks: Collection[Task | None]) -> Task:
    return next((task for task in _TASKS if task in tasks), "detect")


def outlined(category: int, *rings: Ring) -> Object:
    return Object(category, Box.around(rings), rings)


def oriented(category: int, corners: Ring) -> Object:
    return Object(category, Box.around([corners]), corners=corners)


def ellipse(x: float, y: float, x_radius: float, y_radius: float, radians: float = 0) -> Ring:
    """The polygon of an ellipse, turned clockwise about its centre. The ends of its axes are vertices."""
    radius = max(abs(x_radius), abs(y_radius), 1)
    count = min(4 * ceil(pi / acos(1 - _ELLIPSE_ERROR / radius) / 4), _MOST_VERTICES)
    c, s = cos(radians), sin(radians)
    offsets = ((x_radius * cos(2 * pi * i / count), y_radius * sin(2 * pi * i / count)) for i in range(count))
    return ring_of((round(x + c * dx - s * dy, 6), round(y + s * dx + c * dy, 6)) for dx, dy in offsets)


def check_mask_size(height: int, width: int, image: Size) -> None:
    """Refuses a mask by its stated size, before memory is taken for it. Some overhang is allowed."""
    if height > 2 * image[0] or width > 2 * image[1]:
        raise ValueError(f"its mask is {width}x{height}, but the image is only {image[1]}x{image[0]}")


def masked(category: int, top: int, left: int, pixels: Array, size: Size) -> Object:
    """The object of a mask that covers a part of the image. What lies outside the image is cut off."""
    inside = pixels[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    rle = Rle.from_patch(Patch(max(top, 0), max(left, 0), inside), size, compressed=True)
    return Object(category, rle.box, rle=rle)


def merged(parts: Sequence[Object]) -> Object:
    """Makes one object of the shapes of a group. A plain box among them adds to its box, not its outline."""
    if len(parts) == 1:
        return parts[0]
    from cropctl.labels.polygons import region_of, rings_of, trace

    rings = [ring for p in parts for ring in (rings_of(trace(p.rle.decode())) if p.rle else p.rings)]
    check_crossings(rings)
    region = region_of(rings)
    if sum(region_of([ring]).area for ring in rings) > region.area + 1e-6:  # overlaps would count twice
        rings = list(rings_of(region))
    return parts[0]._replace(
        box=Box.around([part.box for part in parts if not part.box.empty] or [parts[0].box]),
        polygons=tuple(rings),
        corners=(),
        rle=None,
        keypoints=next((part.keypoints for part in parts if part.keypoints), ()),
        extra={key: value for part in reversed(parts) for key, value in part.extra.items()},
    )
