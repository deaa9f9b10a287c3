"""The detections of one image: moved to its pixels, and held as arrays so that millions can be compared."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from cropctl.core.limits import most_box_pairs, most_outline_pairs
from cropctl.core.types import Array, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.arrays import as_array, extents_of
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Annotation, Object, score_of
from cropctl.labels.placer import Placer
from cropctl.labels.polygons import clip_each, outline_of, regions_of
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
    placer = Placer(Annotation(tuple(objects)), catalog, min_visible=0, always_rounds=True)
    moved = placer.place(back, image_size).annotation.objects
    window = Box(back.x.start, back.y.start, back.x.stop, back.y.stop)
    return TileDetections(moved, window, pixel=max(abs(axis.scale) for axis in placement))


class Detections:
    """The detections of all an image's tiles. Every array has a row for each of `objects`.

    A box is x0, y0, x1, y1. The methods take and return detections as indices.
    """

    def __init__(self, tiles: Iterable[TileDetections]) -> None:
        tiles = list(tiles)
        objects = [obj for tile in tiles for obj in tile.objects]
        self.objects = objects
        self.tiles = np.repeat(np.arange(len(tiles)), [len(tile.objects) for tile in tiles])
        self.windows = as_array(tile.window for tile in tiles)[self.tiles]
        self.pixels = np.array([tile.pixel for tile in tiles])[self.tiles]
        self.is_oriented = np.array([bool(obj.corners) for obj in objects], bool)
        has_polygons_or_mask = np.array([bool(obj.polygons or obj.rle) for obj in objects], bool)
        self.has_outline = self.is_oriented | has_polygons_or_mask
        self.boxes = np.concatenate([extents_of(objects[chunk]) for chunk in chunks(max(len(objects), 1))])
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
        regions = regions_of([obj.rings for obj in objects])
        for number, obj in enumerate(objects):
            if obj.rle:
                regions[number] = outline_of(obj)
        return regions[places.reshape(chosen.shape)]


def _clipped(regions: Array, boxes: Array) -> Array:
    bounds = shapely.bounds(regions)
    is_cut = np.hstack([bounds[:, :2] < boxes[:, :2], bounds[:, 2:] > boxes[:, 2:]]).any(axis=1)
    clipped = regions.copy()
    clipped[is_cut] = clip_each(regions[is_cut], boxes[is_cut])
    return clipped


def split_by(keys: Array) -> list[Array]:
    """Returns the indices that have each key, in ascending order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def chunks(count: int) -> Iterator[slice]:
    for start in range(0, count, CHUNK):
        yield slice(start, start + CHUNK)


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
