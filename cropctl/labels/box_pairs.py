"""Finds the boxes that meet each other, in batches, since the pairs can far outnumber the boxes."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely

from cropctl.core.types import Array

_BATCH_PAIRS = 250_000


def diagonals(boxes: Array) -> Array:
    """A line across each box. A tree needs only the bounds, and a line is quicker to make than a polygon."""
    return np.asarray(shapely.linestrings(boxes.reshape(-1, 2, 2)))


def meeting_pairs(boxes: Array, others: Array) -> Iterator[tuple[Array, Array]]:
    """Yields indices into `boxes` and `others`, for each pair that overlaps or touches.

    A box is x0, y0, x1, y1. The indices into `boxes` ascend, and all the pairs of a box are in one batch.
    """
    tree = shapely.STRtree(diagonals(others))
    for start, stop in pairwise(_batch_edges(boxes, others)):
        first, second = tree.query(diagonals(boxes[start:stop]))
        yield first + start, second


def _batch_edges(boxes: Array, others: Array) -> list[int]:
    """Where each batch of `boxes` starts, and where the last ends."""
    if len(boxes) * len(others) <= _BATCH_PAIRS:
        return [0, len(boxes)]
    # A box meets no more boxes than share its rows, and those can be counted without being listed.
    begun = np.searchsorted(np.sort(others[:, 1]), boxes[:, 3], side="right")
    ended = np.searchsorted(np.sort(others[:, 3]), boxes[:, 1], side="left")
    batch_numbers = np.cumsum(begun - ended) // _BATCH_PAIRS
    starts = np.flatnonzero(np.diff(batch_numbers)) + 1
    return [0, *starts.tolist(), len(boxes)]
