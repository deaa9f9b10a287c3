"""Finds the detections that meet a detection of another tile."""

from collections.abc import Iterator

import numpy as np
import shapely

from cropctl.core.types import Array
from cropctl.labels.box_pairs import diagonals, meeting_pairs
from cropctl.merging.budget import PairBudget
from cropctl.merging.detections import Detections, split_by

_INDEX = np.int32  # halves the memory of the pairs


def pairs_across_tiles(found: Detections, reach: Array) -> tuple[Array, Array]:
    """Returns, once, each pair of one class and two tiles whose boxes meet if widened by their `reach`.

    The order of the pairs breaks the merge's ties. Raises `TooManyPairs` before any pair is compared.
    """
    budget = PairBudget(found, way_out="let the detector suppress its duplicates (NMS), or use `merge: nms`")
    widened = found.boxes + np.multiply.outer(reach, [-1, -1, 1, 1])
    firsts, seconds = [np.empty(0, _INDEX)], [np.empty(0, _INDEX)]
    for members in found.by_class():
        members = members[widened[members, 1].argsort(kind="stable")].astype(_INDEX)
        boxes, batches = widened[members], []
        for batch in _pairs_by_tile(boxes, found.tiles[members]):
            budget.count_boxes(batch.shape[1])
            budget.count_outlines(*members[batch])
            batches.append(np.sort(batch, axis=0).astype(_INDEX))
        if batches:
            upper, lower = np.hstack(batches)
            order = np.lexsort((_places_in_tree(boxes).astype(_INDEX)[lower], upper))
            firsts.append(members[upper[order]])
            seconds.append(members[lower[order]])
    return np.concatenate(firsts), np.concatenate(seconds)


def _pairs_by_tile(boxes: Array, tiles: Array) -> Iterator[Array]:
    """Yields batches of pairs, as two rows of indices. The pairs within one tile are never even listed."""
    residents = split_by(tiles)
    if len(residents) == 1:
        return
    tile_numbers = np.array([tiles[indices[0]] for indices in residents])
    spans = np.array([_span(boxes[indices]) for indices in residents])
    for near_tiles, near_boxes in meeting_pairs(spans, boxes):
        is_later = tiles[near_boxes] > tile_numbers[near_tiles]
        if not is_later.any():
            continue
        near_tiles, near_boxes = near_tiles[is_later], near_boxes[is_later]
        for of_tile in split_by(near_tiles):
            inside, visitors = residents[near_tiles[of_tile[0]]], near_boxes[of_tile]
            for first, second in meeting_pairs(boxes[visitors], boxes[inside]):
                yield np.stack([visitors[first], inside[second]])


def _span(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _places_in_tree(boxes: Array) -> Array:
    """The place of each box in the order in which one tree of them all gives its results."""
    return shapely.STRtree(diagonals(boxes)).query(shapely.box(*_span(boxes))).argsort()
