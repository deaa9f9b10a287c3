"""Plain non-maximum suppression, class by class. It is blind to the tiles, and changes no detection."""

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.model import Object
from cropctl.merging.detections import Detections, intersections, ratio, sides
from cropctl.merging.outlines import outline_ious

DEFAULT_IOU = 0.5


def merge(found: Detections, iou: float) -> list[Object]:
    order = found.best_first(np.arange(len(found.objects)))
    ranks = np.argsort(order)
    rivals = np.hstack([ranks[np.stack(pair)[:, _ious(found, *pair) > iou]] for pair in found.pairs()])
    rivals.sort(axis=0)
    kept = [True] * len(order)
    for better, worse in zip(*rivals[:, np.argsort(rivals[0])].tolist(), strict=True):
        kept[worse] &= not kept[better]
    return [found.objects[i] for i in order[kept].tolist()]


def _ious(found: Detections, first: Array, second: Array) -> Array:
    a, b = found.boxes[first], found.boxes[second]
    common = sides(intersections(a, b)).prod(axis=1)
    ious = ratio(common, sides(a).prod(axis=1) + sides(b).prod(axis=1) - common)
    outlined = found.has_outline[first] & found.has_outline[second]
    ious[outlined] = outline_ious(found, first[outlined], second[outlined])
    return ious
