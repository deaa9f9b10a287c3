"""The geometry that needs shapely: polygons, their crossings, and pairs of boxes that meet.

Code that also serves plain boxes imports this module inside functions, so that those never load shapely.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from cropctl.core.types import Array
from cropctl.labels.arrays import Rings
from cropctl.labels.box import Box, Ring, four_corners, ordered_corners
from cropctl.labels.model import Object
from cropctl.labels.rle import Patch

Region = BaseGeometry

_NEGLIGIBLE_AREA = 1e-6
_NUDGE = (2**0.5 * 1e-7, 1e-7)  # takes a point off a spike, where it would be neither inside nor outside
_MANY_PARTS = 1000  # above this, the plain way to unite or join parts costs far more than their number
_BATCH_PAIRS = 250_000


def are_simple(rings: Sequence[Ring]) -> list[bool]:
    """Tells for each ring whether it has an area, and neither crosses nor touches itself."""
    all_rings = Rings.of(rings)
    simple = all_rings.sizes >= 3
    if simple.any():
        shapes = _polygons(all_rings.only(simple))
        simple[simple] = shapely.is_valid(shapes) & (shapely.area(shapes) > _NEGLIGIBLE_AREA)
    return list(simple.tolist())


def outline_of(obj: Object) -> Region:
    """Returns the area that an object covers: its mask, its rings, or else its box."""
    if obj.rle:
        return trace(obj.rle.decode())
    return region_of(obj.rings or [obj.box.corners])


def trace(patch: Patch) -> Region:
    """Returns a mask's outline, along the edges of its pixels."""
    columns, rows = np.nonzero(np.diff(patch.pixels.T, prepend=False, append=False))
    x, y = columns[::2] + patch.left, rows + patch.top
    return shapely.union_all(shapely.box(x, y[::2], x + 1, y[1::2])).simplify(0)


def region_of(rings: Sequence[Ring]) -> Region:
    """Returns the area that pycocotools paints for these rings, even if they cross themselves."""
    parts = [_inside(ring) for ring in rings if len(ring) >= 6]
    if len(parts) == 1:
        return parts[0]
    return _union(np.array(parts, object))


def regions_of(outlines: Sequence[Sequence[Ring]]) -> Array:
    """As `region_of`, for many outlines. Most are one simple ring, which is a region already."""
    regions = np.full(len(outlines), None)
    single = [number for number, rings in enumerate(outlines) if len(rings) == 1 and len(rings[0]) >= 6]
    if single:
        regions[single] = _polygons(Rings.of([outlines[number][0] for number in single]))
    for number in np.flatnonzero(~shapely.is_valid(regions)).tolist():
        regions[number] = region_of(outlines[number])
    return regions


def _polygons(rings: Rings) -> Array:
    return np.asarray(shapely.polygons(shapely.linearrings(rings.points, indices=rings.owners)))


def _inside(ring: Ring) -> Region:
    polygon = shapely.Polygon(np.reshape(ring, (-1, 2)))
    if polygon.is_valid:
        return polygon
    # Not make_valid: it counts an edge that is drawn twice as one, and so can fill what a painter leaves out
    faces = shapely.get_parts(shapely.polygonize([shapely.union_all([polygon.boundary])]))
    probes = shapely.get_coordinates(shapely.point_on_surface(faces)) + _NUDGE
    return _union(faces[shapely.contains_xy(polygon, probes[:, 0], probes[:, 1])])


def _union(parts: Array) -> Region:
    if len(parts) > _MANY_PARTS:
        # The pieces of a polygon that crosses itself mostly share only corners, and so are a union already.
        collected = shapely.MultiPolygon(list(shapely.get_parts(parts)))
        if collected.is_valid:
            return collected
    return shapely.union_all(parts)


def clip(region: Region, window: Box) -> Region:
    return region.intersection(shapely.box(*window))


def clip_each(regions: Array, windows: Array) -> Array:
    return np.asarray(shapely.intersection(regions, shapely.box(*windows.T)))


def areas_of(regions: Array) -> list[float]:
    return list(shapely.area(regions).tolist())


def rings_of_each(regions: Array) -> list[tuple[Ring, ...]]:
    """As `rings_of`, for many regions. Most are one polygon with no hole, which is a ring already."""
    is_one_ring = shapely.get_type_id(regions) == shapely.GeometryType.POLYGON
    is_one_ring &= shapely.get_num_interior_rings(regions) == 0
    is_one_ring &= shapely.area(regions) > _NEGLIGIBLE_AREA
    plain = regions[is_one_ring]
    closed_rings = iter(Rings(shapely.get_coordinates(plain), shapely.get_num_coordinates(plain)).to_tuples())
    outlines: list[tuple[Ring, ...]] = []
    for region, is_plain in zip(regions, is_one_ring.tolist(), strict=True):
        outlines.append((next(closed_rings)[:-2],) if is_plain else rings_of(region))
    return outlines


def rings_of(region: Region) -> tuple[Ring, ...]:
    """Turns a region into simple rings. No format has holes, so a part is split through each hole."""
    if not isinstance(region, shapely.Polygon):
        rings: list[Ring] = []
        for part in getattr(region, "geoms", ()):
            rings += rings_of(part)
        return tuple(rings)
    if region.area <= _NEGLIGIBLE_AREA:
        return ()
    if not shapely.get_num_interior_rings(region):
        return (_ring_around(region),)
    holes = [shapely.Polygon(hole) for hole in region.interiors]
    seams = sorted(hole.centroid.x for hole in holes if hole.area > _NEGLIGIBLE_AREA)
    if not seams:
        return (_ring_around(region.exterior),)
    x0, y0, x1, y1 = region.bounds
    seam = seams[len(seams) // 2]
    return rings_of(clip(region, Box(x0, y0, seam, y1))) + rings_of(clip(region, Box(seam, y0, x1, y1)))


def rings_with_holes(region: Region) -> list[list[Ring]]:
    """Returns each part of a region as its outline, and then its holes."""
    parts = []
    for part in shapely.get_parts(region):
        if part.area:
            parts.append([_ring_around(ring) for ring in shapely.get_rings(part)])
    return parts


def cut_between_pixels(outside: Array, holes: Sequence[Array]) -> list[Ring]:
    """Does what `rings_of` does, for an outline that runs between pixels.

    The cuts run between pixels too, so that no pixel is in doubt.
    """
    rings = []
    pending = [shapely.Polygon(outside.astype(float), [hole.astype(float) for hole in holes])]
    while pending:
        piece = pending.pop()
        hole_lefts = np.sort(shapely.bounds(shapely.get_rings(piece)[1:])[:, 0])
        if not len(hole_lefts):
            rings.append(_ring_around(piece))
            continue
        x0, y0, x1, y1 = piece.bounds
        seam = hole_lefts[len(hole_lefts) // 2]
        halves = shapely.intersection(piece, shapely.box([x0, seam], [y0], [seam, x1], [y1]))
        pending += [part for part in shapely.get_parts(halves) if isinstance(part, shapely.Polygon)]
    return rings


def _ring_around(outline: Region) -> Ring:
    return tuple(shapely.get_coordinates(outline)[:-1].ravel().tolist())


def hulls_of(outlines: Sequence[Sequence[Ring]]) -> list[Ring]:
    """Returns the convex hull of each group of rings. It is empty if all their points lie on one line."""
    if not outlines:
        return []
    points = Rings.of([list(chain.from_iterable(rings)) for rings in outlines])
    lines = np.full(len(outlines), None)  # quicker to make than sets of points, and with the same hull
    shapely.linestrings(points.points, indices=points.owners, out=lines)
    return [rings[0] if rings else () for rings in rings_of_each(shapely.convex_hull(lines))]


def fitted_corners(rings: Sequence[Ring], sample: Box) -> Ring:
    """Returns the corners of the smallest rectangle around the rings, cut like any oriented box."""
    rectangle = shapely.LineString(np.concatenate(rings).reshape(-1, 2)).oriented_envelope
    outlines = rings_of(rectangle)
    if not outlines:  # a resize can shrink an outline to nothing
        return Box.around(rings).corners
    corners = ordered_corners(outlines[0], like=rings[0])
    if not sample.holds(Box.around([corners])):
        corners = four_corners(hulls_of([rings_of(clip(rectangle, sample))])[0], like=corners)
    return sample.clamp(corners)


def join(rings: Sequence[Ring]) -> Ring:
    """Joins rings that do not overlap into one, which goes to each part and back along a single line."""
    parts = [np.reshape(ring, (-1, 2)) for ring in rings]
    if len(parts) > _MANY_PARTS:
        whole = _joined_by_halves(parts)
    else:
        whole = parts[0]
        for part in parts[1:]:
            whole = _bridged(whole, part, towards=part.mean(axis=0))
    return tuple(whole.ravel().tolist())


def _joined_by_halves(parts: Sequence[Array]) -> Array:
    """Joins the parts on each side of the middle first, so that no part searches all the others."""
    if len(parts) == 1:
        return parts[0]
    places = np.array([part[0] for part in parts])
    longer_axis = np.ptp(places, axis=0).argmax()
    order = places[:, longer_axis].argsort(kind="stable").tolist()
    middle = len(order) // 2
    before = _joined_by_halves([parts[i] for i in order[:middle]])
    after = _joined_by_halves([parts[i] for i in order[middle:]])
    return _bridged(before, after, towards=places[order[middle]])


def _bridged(whole: Array, part: Array, towards: Array) -> Array:
    """Adds a part to a ring, which leaves for the part at its point nearest to `towards`."""
    leave = np.square(whole - towards).sum(axis=1).argmin()
    enter = np.square(part - whole[leave]).sum(axis=1).argmin()
    return np.concatenate([whole[: leave + 1], part[enter:], part[: enter + 1], whole[leave:]])


def meeting_pairs(boxes: Array, others: Array) -> Iterator[tuple[Array, Array]]:
    """Yields indices into `boxes` and `others`, for each pair that overlaps or touches.

    A box is x0, y0, x1, y1. The pairs come in batches, since they can far outnumber the boxes. The indices
    into `boxes` ascend, and all the pairs of a box are in one batch.
    """
    tree = shapely.STRtree(diagonals(others))
    for start, stop in pairwise(_batch_edges(boxes, others)):
        first, second = tree.query(diagonals(boxes[start:stop]))
        yield first + start, second


def diagonals(boxes: Array) -> Array:
    """Returns a line across each box. A tree needs only the bounds, and a polygon is slower to make."""
    return np.asarray(shapely.linestrings(boxes.reshape(-1, 2, 2)))


def _batch_edges(boxes: Array, others: Array) -> list[int]:
    """Returns where each batch of `boxes` starts, and where the last ends."""
    if len(boxes) * len(others) <= _BATCH_PAIRS:
        return [0, len(boxes)]
    # A box meets no more boxes than share its rows, and those can be counted without being listed.
    begun = np.searchsorted(np.sort(others[:, 1]), boxes[:, 3], side="right")
    ended = np.searchsorted(np.sort(others[:, 3]), boxes[:, 1], side="left")
    batch_numbers = np.cumsum(begun - ended) // _BATCH_PAIRS
    starts = np.flatnonzero(np.diff(batch_numbers)) + 1
    return [0, *starts.tolist(), len(boxes)]


def count_crossings(rings: Sequence[Ring], stop_after: int) -> int:
    """Counts the pairs of edges that cross or touch, except neighbours in a ring.

    The count is complete only up to `stop_after`.
    """
    sizes = [len(ring) // 2 for ring in rings]
    owners = np.repeat(np.arange(len(rings)), sizes)
    points = np.concatenate(rings).reshape(-1, 2)
    outlines = np.asarray(shapely.linearrings(points, indices=owners))
    if shapely.is_simple(shapely.multilinestrings(outlines)):
        return 0
    starts, ends, following = _edges(points, owners)
    boxes = np.hstack([np.minimum(starts, ends), np.maximum(starts, ends)])
    count = 0
    for first, second in meeting_pairs(boxes, boxes):
        counted = (first < second) & (following[first] != second) & (following[second] != first)
        first, second = first[counted], second[counted]
        a, b = starts[first], ends[first]
        c, d = starts[second], ends[second]
        # In NumPy: a spiky outline has many pairs whose boxes meet, and shapely is slow to rule each out.
        count += int(np.count_nonzero(_straddles(a, b, c, d) & _straddles(c, d, a, b)))
        if count > stop_after:
            break
    return count


def _edges(points: Array, owners: Array) -> tuple[Array, Array, Array]:
    """Returns the start and end of each edge that has a length, and the index of the next in its ring."""
    has_length = (points != points[_following(owners)]).any(axis=1)
    starts = points[has_length]
    following = _following(owners[has_length])
    return starts, starts[following], following


def _following(owners: Array) -> Array:
    """Returns the index of the next point in each point's ring. `owners` are the points' rings, in order."""
    _, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
    following = np.arange(1, len(owners) + 1)
    following[firsts + sizes - 1] = firsts
    return following


@np.errstate(over="ignore", invalid="ignore")  # a damaged file may hold any number
def _straddles(start: Array, end: Array, a: Array, b: Array) -> Array:
    """True unless `a` and `b` lie on the same side of the line through an edge."""
    dx, dy = (end - start).T
    side_of_a = dx * (a[:, 1] - start[:, 1]) - dy * (a[:, 0] - start[:, 0])
    side_of_b = dx * (b[:, 1] - start[:, 1]) - dy * (b[:, 0] - start[:, 0])
    straddles: Array = np.sign(side_of_a) * np.sign(side_of_b) <= 0
    return straddles
