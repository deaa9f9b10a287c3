"""Takes a tile's objects back to the pixels of its image."""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from cropctl.core.types import Array, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Object
from cropctl.labels.placer import Placer
from cropctl.merging.detections import Seen


def returned(objects: Sequence[Object], placement: Placement, image_size: Size, catalog: Catalog) -> Seen:
    """Undoes the tile's `placement`. What lies in its padding is cut off."""
    back = placement.inverse(image_size)
    real = Box(placement.x.start, placement.y.start, placement.x.stop, placement.y.stop)
    is_plain = [_is_plain(obj, placement) and real.holds(obj.box, slack=0) for obj in objects]
    moved = _moved_together(list(compress(objects, is_plain)), back)
    if others := tuple(obj for obj, plain in zip(objects, is_plain, strict=True) if not plain):
        moved += Placer(Annotation(others), catalog, min_visible=0).place(back, image_size).annotation.objects
    window = Box(back.x.start, back.y.start, back.x.stop, back.y.stop)
    return Seen(moved, window, max(abs(axis.scale) for axis in placement))


def _is_plain(obj: Object, placement: Placement) -> bool:
    """Whether it is just a box, upright or oriented, as nearly all are in the largest sets."""
    return not (obj.polygons or obj.rle or obj.keypoints or obj.area or (obj.corners and placement.mirrored))


def _moved_together(objects: Sequence[Object], back: Placement) -> list[Object]:
    """Does what a `Placer` does for plain objects, several times as fast."""
    ends = np.sort(_points([obj.box for obj in objects], back).reshape(-1, 2, 2), axis=1)
    corners = map(tuple, _points([obj.corners for obj in objects], back).reshape(-1, 8).tolist())
    return [
        Object(obj.category, Box(*box), (), obj.corners and next(corners), *obj[4:])
        for obj, box in zip(objects, ends.reshape(-1, 4).tolist(), strict=True)
    ]


def _points(rings: Sequence[Sequence[float]], back: Placement) -> Array:
    points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)[:, :: -1 if back.transposed else 1]
    offset, scale, start, stop = np.array([back.x[1:], back.y[1:]]).T
    moved: Array = ((points - offset) / scale).clip(start, stop).round(6) + 0.0  # adding 0.0 clears a -0.0
    return moved
