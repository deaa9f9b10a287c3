"""Paints objects into a mask, and traces objects from a mask.

A pixel belongs to an object if its centre does, as in GDAL and pycocotools. Tracing follows the edges of the
pixels, so that painting the traced objects gives the mask back. The kernels are imported late, since they
load Numba.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise

import numpy as np

from cropctl.core.types import Array, DType, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box, BoxIndex, Ring
from cropctl.labels.model import Annotation, Object
from cropctl.labels.rle import Rle
from cropctl.labels.text import LabelFault

MASK_VALUE = "mask_value"  # the extra field that ties an object to its value in a mask of instances
MAX_RUNS = 50_000_000  # some gigabytes of outlines
MAX_RINGS = 2_000_000


def instance_values(objects: Sequence[Object]) -> list[int]:
    """Returns the value of each object in a mask of instances: 1 to N, unless each has its own already."""
    values = []
    for obj in objects:
        value = obj.extra.get(MASK_VALUE)
        if type(value) is int and 0 < value < 2**31:
            values.append(value)
    if len(set(values)) == len(objects):
        return values
    return list(range(1, len(objects) + 1))


def with_instance_values(annotation: Annotation, for_crowds: bool = False) -> Annotation:
    """Notes in each object its value in the mask, so that a trainer can find the class of each instance."""
    objects = list(annotation.objects)
    painted = [index for index, obj in enumerate(objects) if for_crowds or not obj.is_crowd_or_ignored]
    values = instance_values([objects[index] for index in painted])
    for index, value in zip(painted, values, strict=True):
        objects[index] = objects[index]._replace(extra={**objects[index].extra, MASK_VALUE: value})
    return annotation._replace(objects=tuple(objects))


class PaintedMask:
    """A `Raster` that paints each window as it is read. Smaller objects lie on top of larger ones."""

    def __init__(
        self, objects: Sequence[Object], values: Sequence[int], size: Size, dtype: DType, background: int = 0
    ) -> None:
        self.shape = (*size, 1)
        self.dtype = dtype
        self._background = background
        # An object is the union of its parts, and a part is what lies inside some edges.
        self._edges, self._starts, owners = _parts_of(objects)
        self._values = np.array(values, dtype)[owners]
        x0, y0, x1, y1 = self._edges.T
        firsts = self._starts[:-1]
        part_areas = np.abs(np.add.reduceat((x0 + x1) * (y1 - y0) / 2, firsts))
        areas = np.bincount(owners, part_areas)[owners].round(6)
        self._ranks = np.lexsort((owners, -areas)).argsort()  # in the order of painting
        left = np.minimum.reduceat(np.minimum(x0, x1), firsts)
        top = np.minimum.reduceat(np.minimum(y0, y1), firsts)
        right = np.maximum.reduceat(np.maximum(x0, x1), firsts)
        bottom = np.maximum.reduceat(np.maximum(y0, y1), firsts)
        self._bounds = np.stack([left, top, right, bottom], axis=1)
        self._index = BoxIndex(self._bounds)

    def read(self, *region: slice) -> Array:
        from cropctl.kernels.polygons import paint

        rows, columns = region
        parts = self._parts_in(Box(columns.start, rows.start, columns.stop, rows.stop))
        out = self._blank(rows, columns)
        paint(self._edges, self._starts, self._bounds, self._values, parts, rows.start, columns.start, out)
        return out[..., None]

    def read_placed(self, placement: Placement, rows: slice, columns: slice) -> Array:
        """Paints a window of the sample that has this placement, on that sample's own pixels."""
        from cropctl.kernels.polygons import paint

        ys = [placement.y.to_source(end) for end in (rows.start, rows.stop)]
        xs = [placement.x.to_source(end) for end in (columns.start, columns.stop)]
        if placement.transposed:
            xs, ys = ys, xs
        # With a margin, since the index passes over slivers, which an enlargement can make wide.
        parts = self._parts_in(Box(min(xs) - 1, min(ys) - 1, max(xs) + 1, max(ys) + 1))
        counts = self._starts[parts + 1] - self._starts[parts]
        starts = np.concatenate([[0], counts.cumsum()])
        chosen = np.repeat(self._starts[parts] - starts[:-1], counts) + np.arange(starts[-1])
        edges = _in_sample(self._edges[chosen], placement)
        corners = _in_sample(self._bounds[parts], placement).reshape(-1, 2, 2)
        bounds = np.sort(corners, axis=1).reshape(-1, 4)
        out = self._blank(rows, columns)
        order = np.arange(len(parts), dtype=np.int64)
        paint(edges, starts, bounds, self._values[parts], order, rows.start, columns.start, out)
        return out[..., None]

    def _parts_in(self, window: Box) -> Array:
        """Returns the parts that meet a window of the source, in the order of painting."""
        parts = np.array(self._index.meeting(window), np.int64)
        return parts[self._ranks[parts].argsort()]

    def _blank(self, rows: slice, columns: slice) -> Array:
        return np.full((rows.stop - rows.start, columns.stop - columns.start), self._background, self.dtype)


def _in_sample(segments: Array, placement: Placement) -> Array:
    """Moves rows of x0, y0, x1, y1 from the source's pixels to the sample's."""
    points = segments.reshape(-1, 2)
    if placement.transposed:
        points = points[:, ::-1]
    y, x = placement
    moved = (points - (x.offset, y.offset)) / (x.scale, y.scale)
    # Rounded, so that an edge through pixel centres does so in every sample.
    return np.ascontiguousarray(moved.round(7).reshape(-1, 4))


def _parts_of(objects: Sequence[Object]) -> tuple[Array, Array, Array]:
    """Returns all edges, as x0, y0, x1, y1; where each part's edges start; and the object of each part."""
    rings = []
    ring_owners = []
    mask_edges = []
    mask_owners = []
    for index, obj in enumerate(objects):
        if not obj.rle:
            for ring in obj.rings or [obj.box.corners]:
                rings.append(ring)
                ring_owners.append(index)
        elif obj.rle.area:
            mask_edges.append(_edges_of(obj.rle))
            mask_owners.append(index)
    sizes = np.array([len(ring) // 2 for ring in rings], np.int64)
    points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)
    following = np.arange(1, len(points) + 1)
    following[sizes.cumsum() - 1] -= sizes  # a ring's last point joins its first
    edges = np.concatenate([np.hstack([points, points[following]]), *mask_edges])
    starts = np.cumsum([0, *sizes.tolist(), *map(len, mask_edges)], dtype=np.int64)
    return edges, starts, np.array(ring_owners + mask_owners, np.int64)


def _edges_of(rle: Rle) -> Array:
    """Returns the left and the right edge of each run, so that no mask need be decoded."""
    height = rle.size[0]
    ends = np.cumsum(rle.counts)
    first, stop = ends[:-1:2], ends[1::2]
    has_pixels = stop > first
    first, stop = first[has_pixels], stop[has_pixels]
    spans = (stop - 1) // height - first // height + 1  # a run may go on into further columns
    x = np.repeat(first // height - (spans.cumsum() - spans), spans) + np.arange(spans.sum())
    top = (np.repeat(first, spans) - x * height).clip(0, height)
    bottom = (np.repeat(stop, spans) - x * height).clip(0, height)
    return np.stack([x, bottom, x, top, x + 1, top, x + 1, bottom], axis=1).reshape(-1, 4).astype(float)


class Untraceable(LabelFault):
    """A mask cannot be traced. The message follows the name of the mask's file."""


def trace_objects(bands: Iterable[Array], background: Collection[float], classes: int | None) -> list[Object]:
    """Traces a mask that comes as bands of whole rows, from the top.

    With a number of `classes`, each region of touching pixels is an object of the class one below its value.
    With None, all the pixels of a value are one object.
    """
    from cropctl.kernels.polygons import connect, outlines

    runs, values = _runs_of(bands, background)
    if not len(runs):
        return []
    _check_values(values, classes)
    values = values.astype(np.int64)
    parts = connect(runs, values, diagonally=False)
    owners = values if classes is None else connect(runs, values, diagonally=True)
    order = np.lexsort((parts, owners))
    corners, starts, ring_parts = outlines(runs[order], parts[order])
    if len(ring_parts) > MAX_RINGS:
        raise _too_ragged(MAX_RINGS, "regions and holes")
    first_runs = np.flatnonzero(np.diff(owners[order], prepend=owners[order[0]] - 1))  # of each object
    object_values = values[order[first_runs]].tolist()
    areas = np.add.reduceat((runs[:, 2] - runs[:, 1])[order], first_runs, dtype=np.int64).tolist()

    # Rings share their Python floats, and so take a quarter of the memory.
    floats = np.arange(corners.max() + 1.0).astype(object)
    rings = (floats[corners[start:stop]] for start, stop in pairwise(starts.tolist()))
    by_object = groupby(_without_holes(ring_parts.tolist(), rings), lambda item: owners[item[0]])
    objects = []
    for (_, object_rings), value, area in zip(by_object, object_values, areas, strict=True):
        polygons = tuple(ring for _, ring in object_rings)
        box = Box.around(polygons)
        if classes is None:
            objects.append(Object(0, box, polygons, area=area, extra={MASK_VALUE: value}))
        else:
            objects.append(Object(value - 1, box, polygons, area=area))
    return objects


def _runs_of(bands: Iterable[Array], background: Collection[float]) -> tuple[Array, Array]:
    """Returns the y, x0 and x1 of each stretch of a row that has one value, and that value."""
    runs = []
    values = []
    top = 0
    run_count = 0
    for band in bands:
        height, width = band.shape[:2]
        ids = band[..., 0]
        begins = np.ones((height, width), bool)
        np.not_equal(ids[:, 1:], ids[:, :-1], out=begins[:, 1:])
        starts = np.flatnonzero(begins)
        y, x = np.divmod(starts, width)
        run_values = ids[y, x]
        wanted = ~np.isin(run_values, list(background))
        run_count += int(wanted.sum())
        if run_count > MAX_RUNS:
            raise _too_ragged(MAX_RUNS, "changes of value along its rows")
        lengths = np.diff(starts, append=begins.size)
        runs.append(np.stack([y + top, x, x + lengths], axis=1)[wanted].astype(np.int32))
        values.append(run_values[wanted])
        top += height
    return np.concatenate(runs), np.concatenate(values)


def _too_ragged(limit: int, what: str) -> Untraceable:
    return Untraceable(
        f"is too ragged to trace, with over {limit:,} {what}",
        "smooth it, or tile it first and trace the tiles",
    )


def _check_values(values: Array, classes: int | None) -> None:
    for value in np.unique(values).tolist():
        if value % 1 or abs(value) >= 2**63:
            raise Untraceable(
                f"has the value {value}, which is not an id", "give it one in `input.masks.map`"
            )
        if classes is not None and not 1 <= value <= classes:
            raise Untraceable(
                f"has the value {int(value)}, but `input.classes` names only the values 1 to {classes}",
                "add its name, give it an id in `input.masks.map`, or list it in `input.masks.background`",
            )


def _without_holes(parts: list[int], rings: Iterable[Array]) -> Iterator[tuple[int, Ring]]:
    """Yields each part's ring, with the part. No format has holes, so a part that has some is cut up."""
    for part, group in groupby(zip(parts, rings, strict=True), lambda item: item[0]):
        outside, *holes = (ring for _, ring in group)
        if not holes:
            yield part, tuple(outside.ravel().tolist())
            continue
        from cropctl.labels.polygons import cut_between_pixels

        for piece in cut_between_pixels(outside, holes):
            yield part, piece
