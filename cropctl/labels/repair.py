"""Repairs or drops the faulty objects of a file, so that later code can trust every object."""

from collections import Counter
from collections.abc import Sequence
from math import atan2

from cropctl.core.types import Size
from cropctl.labels.box import Box, Ring, points_of, ring_of
from cropctl.labels.crossings import check_crossings
from cropctl.labels.cutting import Cutter
from cropctl.labels.keypoints import keypoints_within
from cropctl.labels.model import Object


def repair(objects: Sequence[Object], size: Size) -> tuple[tuple[Object, ...], Counter[str]]:
    """Returns the objects that have an area in the image, and counts of what was done to them.

    Each lies wholly inside the image, and none of its rings crosses itself. Raises `TooManyCrossings`
    for an object past the limit.
    """
    image = Box(0.0, 0.0, float(size[1]), float(size[0]))
    counts = Counter(read=len(objects))
    sound = []
    for original, simple in zip(objects, _have_simple_rings(objects), strict=True):
        if not simple or len(original.polygons) > 1:  # simple rings can still cross each other
            check_crossings(original.polygons)
        if simple and _is_plainly_inside(image, original):
            sound.append(original)
            continue
        obj = original if simple else _untangled(original)
        obj = obj and _with_area(obj)
        if obj is None:
            counts["dropped: zero area"] += 1
        elif (obj := _cut_to(image, obj)) is None:
            counts["dropped: outside the image"] += 1
        else:
            counts["repaired"] += obj is not original
            sound.append(_snapped_to(image, obj))
    return tuple(sound), +counts


def _is_plainly_inside(image: Box, obj: Object) -> bool:
    """Whether an object needs no repair, as most do not."""
    if obj.keypoints or obj.box.empty or not image.holds(obj.box, slack=0):
        return False
    extent = obj.extent
    return not extent.empty and image.holds(extent, slack=0)


def _have_simple_rings(objects: Sequence[Object]) -> list[bool]:
    rings = [ring for obj in objects for ring in obj.rings]
    if not rings:
        return [True] * len(objects)
    from cropctl.labels.polygons import are_simple

    verdicts = iter(are_simple(rings))
    return [sum(next(verdicts) for _ in obj.rings) == len(obj.rings) for obj in objects]


def _untangled(obj: Object) -> Object | None:
    """Replaces rings that cross themselves. Returns None if nothing with an area is left."""
    from cropctl.labels.polygons import are_simple, region_of, rings_of

    if obj.corners:
        corners = _clockwise(obj.corners)
        return obj._replace(corners=corners) if are_simple([corners])[0] else None
    region = region_of(obj.polygons)
    boxed_apart = obj.box != obj.extent
    if rings := rings_of(region):
        return obj._replace(polygons=rings, box=Box.around(rings), area=region.area)
    return obj._replace(polygons=(), area=None) if boxed_apart else None


def _clockwise(corners: Ring) -> Ring:
    """Puts corners that were listed crosswise in clockwise order, from the same first one."""
    points = points_of(corners)
    x, y = sum(corners[::2]) / 4, sum(corners[1::2]) / 4
    ordered = sorted(points, key=lambda point: atan2(point[1] - y, point[0] - x))
    first = ordered.index(points[0])
    return ring_of(ordered[first:] + ordered[:first])


def _with_area(obj: Object) -> Object | None:
    """If only the box or only the outline has an area, keeps that one. If neither has, returns None."""
    if obj.box.width < 0 or obj.box.height < 0:
        obj = obj._replace(box=Box.around([obj.box]))
    extent = obj.extent
    if obj.box.empty:
        return None if extent.empty else obj._replace(box=extent)
    return obj._replace(polygons=(), corners=(), rle=None, area=None) if extent.empty else obj


def _cut_to(image: Box, obj: Object) -> Object | None:
    if not image.holds(extent := obj.extent):
        piece = Cutter(obj).cut(image)
        if piece is None:
            return None
        obj = piece.object
    elif not image.holds(obj.box):
        box = image.intersection(obj.box)
        obj = obj._replace(box=extent if box.empty else box)
    if obj.keypoints and (keypoints := keypoints_within(image, obj.keypoints, obj.box)) != obj.keypoints:
        obj = obj._replace(keypoints=keypoints)
    return obj


def _snapped_to(image: Box, obj: Object) -> Object:
    """Removes the tiny overhang that a file's rounding leaves. This is not counted as a repair."""
    if image.holds(obj.box, slack=0) and (not obj.rings or image.holds(obj.extent, slack=0)):
        return obj
    polygons = tuple(map(image.clamp, obj.polygons))
    return obj._replace(box=Box(*image.clamp(obj.box)), polygons=polygons, corners=image.clamp(obj.corners))
