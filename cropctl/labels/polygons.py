"""Polygon geometry, by shapely. Import it inside functions, so that plain boxes never load shapely."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry as Region

from cropctl.core.types import Array
from cropctl.labels.box import Box, Ring
from cropctl.labels.rle import Patch

__all__ = [
    "Region",
    "are_simple",
    "clip",
    "cut_between_pixels",
    "hull",
    "join",
    "region_of",
    "rings_of",
    "trace",
]

_NEGLIGIBLE_AREA = 1e-6
_NUDGE = (2**0.5 * 1e-7, 1e-7)  # takes a point off a spike, where it would be neither inside nor outside
_MANY_PARTS = 1000  # above this, the plain way to unite or join parts costs far more than their number


def are_simple(rings: Sequence[Ring]) -> list[bool]:
    """Whether each ring has an area and neither crosses nor touches itself."""
    sizes = np.array([len(ring) // 2 for ring in rings])
    simple = sizes >= 3
    if simple.any():
        points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)[np.repeat(simple, sizes)]
        owners = np.repeat(np.arange(simple.sum()), sizes[simple])
        shapes = shapely.polygons(shapely.linearrings(points, indices=owners))
        simple[simple] = shapely.is_valid(shapes) & (shapely.area(shapes) > _NEGLIGIBLE_AREA)
    return list(simple.tolist())


def region_of(rings: Sequence[Ring]) -> Region:
    """The area that pycocotools paints for these rings, even if they cross themselves."""
    parts = [_inside(ring) for ring in rings if len(ring) >= 6]
    return parts[0] if len(parts) == 1 else _union(np.array(parts, object))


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


def rings_of(region: Region) -> tuple[Ring, ...]:
    """Turns a region into simple rings. No format has holes, so a part is split through each hole."""
    if not isinstance(region, shapely.Polygon):
        return tuple(ring for part in getattr(region, "geoms", ()) for ring in rings_of(part))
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


def cut_between_pixels(outside: Array, holes: Sequence[Array]) -> list[Ring]:
    """Like `rings_of`, for an outline that runs between pixels. So do the cuts, and no pixel is in doubt."""
    rings, pending = [], [shapely.Polygon(outside.astype(float), [hole.astype(float) for hole in holes])]
    while pending:
        piece = pending.pop()
        lefts = np.sort(shapely.bounds(shapely.get_rings(piece)[1:])[:, 0])
        if not len(lefts):
            rings.append(_ring_around(piece))
            continue
        (x0, y0, x1, y1), seam = piece.bounds, lefts[len(lefts) // 2]
        halves = shapely.intersection(piece, shapely.box([x0, seam], [y0], [seam, x1], [y1]))
        pending += [part for part in shapely.get_parts(halves) if isinstance(part, shapely.Polygon)]
    return rings


def _ring_around(outline: Region) -> Ring:
    return tuple(shapely.get_coordinates(outline)[:-1].ravel().tolist())


def hull(rings: Sequence[Ring]) -> Ring:
    """The ring of the convex hull. It is empty if all the points lie on one line."""
    points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)
    return next(iter(rings_of(shapely.MultiPoint(points).convex_hull)), ())


def trace(patch: Patch) -> Region:
    """A mask's outline, along the edges of its pixels."""
    columns, rows = np.nonzero(np.diff(patch.pixels.T, prepend=False, append=False))
    x, y = columns[::2] + patch.left, rows + patch.top
    return shapely.union_all(shapely.box(x, y[::2], x + 1, y[1::2])).simplify(0)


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
