"""Paints objects into a mask. A pixel belongs to an object if its centre does, as in GDAL and pycocotools."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from cropctl.core.types import Array, DType, Size
from cropctl.labels.box import Box
from cropctl.labels.box_index import BoxIndex
from cropctl.labels.model import Annotation, Object
from cropctl.labels.rle import Rle

MASK_VALUE = "mask_value"  # the extra field that ties an object to its value in a mask of instances


def instance_values(objects: Sequence[Object]) -> list[int]:
    """The value of each object in a mask of instances: 1 to N, unless each has its own already."""
    own = [value for obj in objects if type(value := obj.extra.get(MASK_VALUE)) is int and 0 < value < 2**31]
    return own if len(set(own)) == len(objects) else list(range(1, len(objects) + 1))


def with_instance_values(annotation: Annotation) -> Annotation:
    """Notes each object's value in it, so that a trainer can find the class of each instance."""
    pairs = zip(annotation.objects, instance_values(annotation.objects), strict=True)
    return annotation._replace(objects=tuple(o._replace(extra={**o.extra, MASK_VALUE: v}) for o, v in pairs))


class PaintedMask:
    """A `Raster` that paints each window as it is read. Smaller objects lie on top of larger ones."""

    def __init__(self, objects: Sequence[Object], values: Sequence[int], size: Size, dtype: DType) -> None:
        self.shape, self.dtype = (*size, 1), dtype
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
        from cropctl.kernels.painting import paint

        window = Box(columns.start, rows.start, columns.stop, rows.stop)
        out = np.zeros((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        parts = np.array(self._index.meeting(window), np.int64)
        parts = parts[self._ranks[parts].argsort()]
        paint(self._edges, self._starts, self._bounds, self._values, parts, rows.start, columns.start, out)
        return out[..., None]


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
