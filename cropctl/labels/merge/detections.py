"""The detections of one image: moved to its pixels, and held as arrays so that millions can be compared."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import shapely

from cropctl.core.limits import most_box_pairs, most_outline_pairs
from cropctl.core.types import Array, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Object, score_of
from cropctl.labels.placer import Placer
from cropctl.labels.polygons import outline_of
from cropctl.labels.text import LabelFault

CHUNK = 20_000  # shapely's geometries are large, so only this many are alive at a time


class TileDetections(NamedTuple):
    """What was found in one tile, in the pixels of its image."""

    objects: Sequence[Object]
    window: Box  # what the tile shows
    pixel: float  # the side of one of the tile's pixels


def to_image_pixels(
    objects: Sequence[Object], placement: Placement, image_size: Size, catalog: Catalog
) -> TileDetections:
    """Takes a tile's objects back through the tile's `placement`. What lies in its padding is cut off."""
    back = placement.inverse(image_size)
    without_padding = _real_part(placement)
    plain = []
    others = []
    for obj in objects:
        if _is_plain(obj, placement) and without_padding.holds(obj.box, slack=0):
            plain.append(obj)
        else:
            others.append(obj)
    moved = _moved_together(plain, back)
    if others:
        placer = Placer(Annotation(tuple(others)), catalog, min_visible=0)
        moved += placer.place(back, image_size).annotation.objects
    return TileDetections(moved, _real_part(back), pixel=max(abs(axis.scale) for axis in placement))


def _real_part(placement: Placement) -> Box:
    return Box(placement.x.start, placement.y.start, placement.x.stop, placement.y.stop)


def _is_plain(obj: Object, placement: Placement) -> bool:
    """True if the object is just a box, upright or oriented, as nearly all are in the largest sets."""
    return not (obj.polygons or obj.rle or obj.keypoints or obj.area or (obj.corners and placement.mirrored))


def _moved_together(objects: Sequence[Object], back: Placement) -> list[Object]:
    """Does what a `Placer` does for plain objects, several times as fast."""
    ends = _moved_points([obj.box for obj in objects], back).reshape(-1, 2, 2)
    boxes = np.sort(ends, axis=1).reshape(-1, 4).tolist()
    all_corners = iter(_moved_points([obj.corners for obj in objects], back).reshape(-1, 8).tolist())
    moved = []
    for obj, box in zip(objects, boxes, strict=True):
        corners = tuple(next(all_corners)) if obj.corners else ()
        moved.append(Object(obj.category, Box(*box), (), corners, *obj[4:]))  # quicker than `_replace`
    return moved


def _moved_points(rings: Sequence[Sequence[float]], back: Placement) -> Array:
    points = np.fromiter(chain.from_iterable(rings), float).reshape(-1, 2)
    if back.transposed:
        points = points[:, ::-1]
    offset, scale, start, stop = np.array([back.x[1:], back.y[1:]]).T
    moved: Array = ((points - offset) / scale).clip(start, stop).round(6) + 0.0  # adding 0.0 clears a -0.0
    return moved


class Detections:
    """The detections of all an image's tiles. Every array has a row for each of `objects`.

    A box is x0, y0, x1, y1. The methods take and return detections as indices.
    """

    def __init__(self, tiles: Iterable[TileDetections]) -> None:
        tiles = list(tiles)
        objects = [obj for tile in tiles for obj in tile.objects]
        self.objects = objects
        self.tiles = np.repeat(np.arange(len(tiles)), [len(tile.objects) for tile in tiles])
        self.windows = _as_array(tile.window for tile in tiles)[self.tiles]
        self.pixels = np.array([tile.pixel for tile in tiles])[self.tiles]
        self.is_oriented = np.array([bool(obj.corners) for obj in objects], bool)
        has_polygons_or_mask = np.array([bool(obj.polygons or obj.rle) for obj in objects], bool)
        self.has_outline = self.is_oriented | has_polygons_or_mask
        self.boxes = _as_array(
            obj.extent if self.has_outline[i] else obj.box for i, obj in enumerate(objects)
        )
        self.scores = np.fromiter(map(score_of, objects), float)
        self._kinds = np.array([2 * obj.category + obj.crowd for obj in objects])

    def by_class(self) -> list[Array]:
        """Returns the detections of each class, in their order. Crowds are a class apart."""
        return split_by(self._kinds)

    def best_first(self, chosen: Array) -> Array:
        """Returns the order of these detections by falling score."""
        return np.lexsort((chosen, -self.scores[chosen]))

    def outline_ious(self, first: Array, second: Array, within: Array | None = None) -> Array:
        """Returns the IoU of each pair's outlines. Outside a pair's box in `within`, nothing counts."""
        ious = np.empty(len(first))
        for chunk in chunks(len(first)):
            a, b = self._outlines(np.stack([first[chunk], second[chunk]]))
            common = shapely.area(shapely.intersection(a, b))
            if within is not None:  # their common part lies in the box already
                a, b = _clipped(a, within[chunk]), _clipped(b, within[chunk])
            ious[chunk] = ratio(common, shapely.area(a) + shapely.area(b) - common)
        return ious

    def bounds_within(self, chosen: Array, boxes: Array) -> Array:
        """Returns the bounds of the part of each outline that lies in its box."""
        bounds = np.empty((len(chosen), 4))
        for chunk in chunks(len(chosen)):
            bounds[chunk] = shapely.bounds(_clipped(self._outlines(chosen[chunk]), boxes[chunk]))
        return bounds

    def _outlines(self, chosen: Array) -> Array:
        """Returns the outline of each of these detections, in an array of the same shape."""
        distinct, places = np.unique(chosen, return_inverse=True)
        objects = [self.objects[i] for i in distinct.tolist()]
        regions = np.full(len(objects), None)
        oriented = [i for i, obj in enumerate(objects) if obj.corners]
        if oriented:  # all at once, which is far quicker
            corners = np.reshape([objects[i].corners for i in oriented], (-1, 4, 2))
            regions[oriented] = shapely.polygons(corners)
        for i in np.flatnonzero(~shapely.is_valid(regions)):
            regions[i] = outline_of(objects[i])
        return regions[places.reshape(chosen.shape)]


def _as_array(boxes: Iterable[Box]) -> Array:
    return np.fromiter(chain.from_iterable(boxes), float).reshape(-1, 4)


def _clipped(regions: Array, boxes: Array) -> Array:
    bounds = shapely.bounds(regions)
    is_cut = np.hstack([bounds[:, :2] < boxes[:, :2], bounds[:, 2:] > boxes[:, 2:]]).any(axis=1)
    clipped = regions.copy()
    clipped[is_cut] = shapely.intersection(regions[is_cut], shapely.box(*boxes[is_cut].T))
    return clipped


def split_by(keys: Array) -> list[Array]:
    """Returns the indices that have each key, in ascending order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def chunks(count: int) -> Iterator[slice]:
    for start in range(0, count, CHUNK):
        yield slice(start, start + CHUNK)


def intersections(boxes: Array, others: Array) -> Array:
    """Returns the part that each pair of boxes shares. Where they do not meet, a side is negative."""
    return np.hstack([np.maximum(boxes[:, :2], others[:, :2]), np.minimum(boxes[:, 2:], others[:, 2:])])


def sides(boxes: Array) -> Array:
    """Returns the width and height of each box."""
    lengths: Array = boxes[:, 2:] - boxes[:, :2]
    return lengths


def ratio(parts: Array, wholes: Array) -> Array:
    """Divides, and gives 0 where there is nothing to divide by."""
    shares: Array = np.divide(parts, wholes, out=np.zeros_like(parts), where=wholes > 0)
    return shares


class TooManyPairs(LabelFault):
    """A merge is past the limit. The caller adds where its detections come from."""


class PairBudget:
    """Bounds the pairs that the merge of one image compares, since n detections on one spot make n²/2."""

    def __init__(self, detections: Detections, remedy: str) -> None:
        self._has_outline = detections.has_outline
        self._detection_count = len(detections.objects)
        self._remedy = remedy
        self._box_pairs = 0
        self._outline_pairs = 0

    def count_boxes(self, pairs: int) -> None:
        self._box_pairs += pairs
        self._check(self._box_pairs, most_box_pairs(self._detection_count), "boxes")

    def count_outlines(self, first: Array, second: Array) -> None:
        """Counts those of the pairs in which both detections have an outline."""
        self._outline_pairs += int(np.count_nonzero(self._has_outline[first] & self._has_outline[second]))
        self._check(self._outline_pairs, most_outline_pairs(self._detection_count), "outlines")

    def _check(self, pairs: int, limit: int, shapes: str) -> None:
        if pairs > limit:
            raise TooManyPairs(
                f"{self._detection_count:,} detections make more than {limit:,} pairs of overlapping "
                f"{shapes}, the limit for their number",
                f"drop the doubtful ones with `min_score` (--min-score), or {self._remedy}",
            )
