"""Repairs or drops the faulty objects of a file, so that later code can trust every object.

It also notices what cannot be repaired: outlines that cross too often, and boxes that were written in other
units than their format's, or for an image of another size.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import atan2

import numpy as np

from cropctl.core.limits import most_crossings
from cropctl.core.types import Array, Size
from cropctl.labels.arrays import are_empty, as_array, extents_of, intersections, lie_within, sides
from cropctl.labels.box import Box, Ring, points_of, ring_of
from cropctl.labels.cutter import Cutter
from cropctl.labels.model import Object
from cropctl.labels.text import LabelFault

# As the report's `objects` count them
FRACTIONAL = "dropped: fractions of the image"
MOSTLY_OUTSIDE = "mostly outside the image"

FEWEST_OUTSIDE = 3  # any set may have an object or two that hangs over an edge


class TooManyCrossings(LabelFault):
    """An object's outline crosses itself too often to be repaired or cut."""


def repair(objects: Sequence[Object], size: Size) -> tuple[tuple[Object, ...], Counter[str]]:
    """Returns the objects that have an area in the image, and counts of what was done to them.

    Each lies wholly inside the image, and none of its rings crosses itself. May raise `TooManyCrossings`.
    """
    image = Box(0.0, 0.0, float(size[1]), float(size[0]))
    counts = Counter(read=len(objects))
    results: list[Object | None] = list(objects)
    mended = {}  # by index, each faulty object that has an area
    are_simple = _have_simple_rings(objects)
    lie_inside = _lie_inside(objects, image).tolist()
    for index, (original, is_simple) in enumerate(zip(objects, are_simple, strict=True)):
        if not is_simple or len(original.polygons) > 1:  # simple rings can still cross each other
            check_crossings(original.polygons)
        if is_simple and lie_inside[index] and not original.keypoints:
            continue
        results[index] = None
        obj = original if is_simple else _untangled(original)
        if obj is not None:
            obj = _with_area(obj)
        if obj is None:
            counts["dropped: zero area"] += 1
        else:
            mended[index] = obj

    for index, obj in zip(mended, _cut_to(image, list(mended.values())), strict=True):
        if obj is None:
            counts["dropped: outside the image"] += 1
            continue
        if obj is not objects[index]:
            counts["repaired"] += 1
        results[index] = _snapped_to(image, obj)
    return tuple(filter(None, results)), +counts


def check_crossings(rings: Sequence[Ring]) -> None:
    """Raises `TooManyCrossings` if the rings of one object cross themselves or each other too often.

    Each crossing adds a piece to a repaired or cut outline, and n points can cross about n²/2 times.
    """
    points = sum(map(len, rings)) // 2
    limit = most_crossings(points)
    if points * (points - 1) // 2 <= limit:
        return
    from cropctl.labels.polygons import count_crossings

    rings = [ring for ring in rings if len(ring) >= 6]
    if rings and count_crossings(rings, stop_after=limit) > limit:
        x, y = rings[0][:2]
        raise TooManyCrossings(
            f"the polygon of {points:,} points that starts at x={x:g}, y={y:g} crosses itself more than "
            f"{limit:,} times, the limit for its size",
            "list its points in their order along the outline, or remove it",
        )


def _lie_inside(objects: Sequence[Object], image: Box) -> Array:
    """Tells for each object whether its box and its extent both have an area, and lie inside the image."""
    boxes = np.concatenate([as_array([obj.box for obj in objects]), extents_of(objects)])
    is_sound = lie_within(boxes, np.array(image), slack=0) & ~are_empty(boxes)
    return np.asarray(is_sound.reshape(2, -1).all(axis=0))


def _have_simple_rings(objects: Sequence[Object]) -> list[bool]:
    outlines = [obj.rings for obj in objects]
    simple = np.ones(len(objects), bool)
    if any(outlines):
        from cropctl.labels.polygons import are_simple

        owners = np.arange(len(objects)).repeat(list(map(len, outlines)))
        is_tangled = np.logical_not(are_simple([ring for rings in outlines for ring in rings]))
        simple[owners[is_tangled]] = False
    return list(simple.tolist())


def _untangled(obj: Object) -> Object | None:
    """Replaces rings that cross themselves. Returns None if nothing with an area is left."""
    from cropctl.labels.polygons import are_simple, region_of, rings_of

    if obj.corners:
        corners = _clockwise(obj.corners)
        if not are_simple([corners])[0]:
            return None
        return obj._replace(corners=corners)
    region = region_of(obj.polygons)
    rings = rings_of(region)
    if rings:
        return obj._replace(polygons=rings, box=Box.around(rings), area=region.area)
    if obj.box != obj.extent:  # the file gives a box apart from the outline, and that may have an area
        return obj._replace(polygons=(), area=None)
    return None


def _clockwise(corners: Ring) -> Ring:
    """Puts corners that were listed crosswise in clockwise order, from the same first one."""
    points = points_of(corners)
    x, y = sum(corners[::2]) / 4, sum(corners[1::2]) / 4
    ordered = sorted(points, key=lambda point: atan2(point[1] - y, point[0] - x))
    first = ordered.index(points[0])
    return ring_of(ordered[first:] + ordered[:first])


def _with_area(obj: Object) -> Object | None:
    """Keeps the box alone, or the outline alone, if only that has an area. Returns None if neither has."""
    if obj.box.width < 0 or obj.box.height < 0:
        obj = obj._replace(box=Box.around([obj.box]))
    extent = obj.extent
    if obj.box.empty and extent.empty:
        return None
    if obj.box.empty:
        return obj._replace(box=extent)
    if extent.empty:
        return obj._replace(polygons=(), corners=(), rle=None, area=None)
    return obj


def _cut_to(image: Box, objects: Sequence[Object]) -> list[Object | None]:
    """Returns what the image shows of each object, or None where that is nothing."""
    overhanging = [index for index, obj in enumerate(objects) if not image.holds(obj.extent)]
    pieces = {}
    if overhanging:
        cut = Cutter(objects).cut(overhanging, as_array([image] * len(overhanging)))
        pieces = dict(zip(overhanging, cut, strict=True))
    shown: list[Object | None] = []
    for index, obj in enumerate(objects):
        if index in pieces:
            piece = pieces[index]
            shown.append(_with_keypoints_in(image, piece.object) if piece else None)
            continue
        if not image.holds(obj.box):
            box = image.intersection(obj.box)
            obj = obj._replace(box=obj.extent if box.empty else box)
        shown.append(_with_keypoints_in(image, obj))
    return shown


def _with_keypoints_in(image: Box, obj: Object) -> Object:
    keypoints = obj.keypoints_within(image)
    return obj if keypoints == obj.keypoints else obj._replace(keypoints=keypoints)


def _snapped_to(image: Box, obj: Object) -> Object:
    """Removes the tiny overhang that a file's rounding leaves. This is not counted as a repair."""
    if image.holds(obj.box, slack=0) and (not obj.rings or image.holds(obj.extent, slack=0)):
        return obj
    polygons = tuple(map(image.clamp, obj.polygons))
    return obj._replace(box=Box(*image.clamp(obj.box)), polygons=polygons, corners=image.clamp(obj.corners))


def are_fractions(objects: Sequence[Object], size: Size) -> bool:
    """True if all of an image's boxes lie in its first pixels, as fractions of its size would."""
    if min(size) <= 2:
        return False
    has_decimals = False
    for obj in objects:
        x0, y0, x1, y1 = obj.box
        if max(x0, y0) > 1 or max(x1, y1) > 2:
            return False
        if any(edge % 1 for edge in obj.box):
            has_decimals = True
    return has_decimals


def count_mostly_outside(objects: Sequence[Object], size: Size) -> int:
    """Counts the objects that have less than half of their box in the image, if most are like that."""
    image = np.array([0, 0, size[1], size[0]])
    boxes = as_array([obj.box for obj in objects])
    boxes = boxes[~lie_within(boxes, image) & ~are_empty(boxes)]
    if 2 * len(boxes) <= len(objects):
        return 0
    insides = intersections(boxes, image)
    is_outside = are_empty(insides) | (2 * sides(insides).prod(axis=1) < sides(boxes).prod(axis=1))
    outside = int(np.count_nonzero(is_outside))
    if 2 * outside > len(objects):
        return outside
    return 0


def fault_of_most(surveyed: Iterable[tuple[str, Counter[str]]]) -> LabelFault | None:
    """Returns what is wrong with most images that have objects, given each one's name and counts."""
    with_objects = [(image, counts) for image, counts in surveyed if counts["read"]]
    fractional = [image for image, counts in with_objects if counts[FRACTIONAL]]
    if 2 * len(fractional) > len(with_objects):
        return LabelFault(
            f"the boxes look like fractions of the image, as on {fractional[0]}, but this format counts "
            "pixels",
            "multiply them by the image's width and height",
        )
    outside = [image for image, counts in with_objects if counts[MOSTLY_OUTSIDE]]
    objects_outside = sum(counts[MOSTLY_OUTSIDE] for _, counts in with_objects)
    if 2 * len(outside) > len(with_objects) and objects_outside >= FEWEST_OUTSIDE:
        return LabelFault(
            f"most objects lie mostly outside their image, as on {outside[0]}",
            "check that the boxes follow the format's convention, and were drawn at the images' size",
        )
    return None
