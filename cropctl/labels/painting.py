"""Paints objects into a mask. A pixel belongs to an object if its centre does, as in GDAL and pycocotools."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from cropctl.core.types import Array, DType, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.box_index import BoxIndex
from cropctl.labels.model import Annotation, Object
from cropctl.labels.rle import Rle

MASK_VALUE = "mask_value"  # the extra field that ties an object to its value in a mask of instances


def instance_values(objects: Sequence[Object]) -> list[int]:
    """The value of each object in a mask of instances: 1 to N, unless each has its own already."""
    own = [value for obj in objects if type(value := obj.extra.get(MASK_VALUE)) is int and 0 < value < 2**31]
    return own if len(set(own)) == len(objects) else list(range(1, len(objects) + 1))


def with_instance_values(annotation: Annotation, for_crowds: bool = False) -> Annotation:
    """Notes each object's value in it, so that a trainer can find the class of each instance."""
    objects = list(annotation.objects)
    places = [n for n, obj in enumerate(objects) if for_crowds or not obj.is_crowd_or_ignored]
    for n, value in zip(places, instance_values([objects[n] for n in places]), strict=True):
        objects[n] = objects[n]._replace(extra={**objects[n].extra, MASK_VALUE: value})
    return annotation._replace(objects=tuple(objects))


class PaintedMask:
    """A `Raster` that paints each window as it is read. Smaller objects lie on top of larger ones."""

    def __init__(
        self, objects: Sequence[Object], values: Sequence[int], size: Size, dtype: DType, background: int = 0
    ) -> None:
        self.shape, self.dtype = (*size, 1), dtype
        self._background = background
        # An object is the union of its parts, and a part is what lies inside some edges.
        self._edges, self._starts, owners = _parts_of(objects)
        self._values = np.array(values, dtype)[owners]
        x0, y0, x1, y1 = self._edges.T
        firsts = self._starts[:-1]
        part_areas = np.abs(np.add.reduceat((x0 + x1) * (y1 - y0) / 2, firsts))
        areas = np.bincount(owners, part_areas)[owners].round(6)
        self._ranks = np.lexsort((owners, -areas)).argsort()  # in the order of painting
        lows = [np.minimum.reduceat(np.minimum(*ends), firsts) for ends in ((x0, x1), (y0, y1))]
        highs = [np.maximum.reduceat(np.maximum(*ends), firsts) for ends in ((x0, x1), (y0, y1))]
        self._bounds = np.stack(lows + highs, axis=1)
        self._index = BoxIndex(self._bounds)

    def read(self, rows: slice, columns: slice) -> Array:
        from cropctl.kernels.polygons import paint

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
        """The parts that meet a window of the source, in the order of painting."""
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
    outlined = [
        (number, ring)
        for number, obj in enumerate(objects)
        if not obj.rle
        for ring in obj.rings or [obj.box.corners]
    ]
    sizes = np.array([len(ring) // 2 for _, ring in outlined], np.int64)
    points = np.fromiter(chain.from_iterable(ring for _, ring in outlined), float).reshape(-1, 2)
    following = np.arange(1, len(points) + 1)
    following[sizes.cumsum() - 1] -= sizes  # a ring's last point joins its first
    masks = {number: _edges_of(obj.rle) for number, obj in enumerate(objects) if obj.rle and obj.rle.area}
    edges = np.concatenate([np.hstack([points, points[following]]), *masks.values()])
    starts = np.cumsum([0, *sizes.tolist(), *map(len, masks.values())], dtype=np.int64)
    return edges, starts, np.array([*(number for number, _ in outlined), *masks], np.int64)


def _edges_of(rle: Rle) -> Array:
    """The left and the right edge of each run, so that no mask need be decoded."""
    height, ends = rle.size[0], np.cumsum(rle.counts)
    first, stop = ends[:-1:2], ends[1::2]
    first, stop = first[stop > first], stop[stop > first]
    spans = (stop - 1) // height - first // height + 1  # a run may go on into further columns
    x = np.repeat(first // height - (spans.cumsum() - spans), spans) + np.arange(spans.sum())
    top, bottom = ((np.repeat(end, spans) - x * height).clip(0, height) for end in (first, stop))
    return np.stack([x, bottom, x, top, x + 1, top, x + 1, bottom], axis=1).reshape(-1, 4).astype(float)
