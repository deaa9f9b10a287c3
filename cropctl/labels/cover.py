"""Measures how much of each sample a region covers, for all the samples of an image at once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import shapely

from cropctl.core.types import Array, Size
from cropctl.geometry.placement import Placement
from cropctl.labels.box import Box
from cropctl.labels.model import Object
from cropctl.labels.polygons import Region, clip, outline_of

_MOST_POINTS = 256  # in a piece of a region. The cost of clipping a piece to a sample grows with its points
_LEAST_SIDE = 1  # of a piece that is worth halving, in pixels


def union_of(objects: Iterable[Object]) -> Region:
    """Returns all that the objects cover. Cells mostly lie apart, and then need no uniting."""
    outlines = np.array([outline_of(obj) for obj in objects], object)
    return shapely.disjoint_subset_union_all(outlines)


def windows_of(placements: Sequence[Placement], size: Size, inset: float = 0) -> Array:
    """Returns x0, y0, x1, y1 of what each sample shows of an image of this size, without its padding.

    `inset` takes so much of a sample's pixel off each side.
    """
    axes_in_source_order = chain.from_iterable(map(sorted, placements))
    axes = np.fromiter(chain.from_iterable(axes_in_source_order), float).reshape(-1, 2, 5)
    _, offset, scale, start, stop = np.moveaxis(axes[:, ::-1], 2, 0)  # each has a column for x, and one for y
    inset_by_axis = np.minimum(inset, (stop - start) / 2)
    one_end = offset + scale * (start + inset_by_axis)
    other_end = offset + scale * (stop - inset_by_axis)
    windows = np.hstack([np.minimum(one_end, other_end), np.maximum(one_end, other_end)])
    height, width = size
    return windows.clip(0, [width, height, width, height])


class Windows:
    """The windows of an image's samples, as rows of x0, y0, x1, y1."""

    def __init__(self, windows: Array) -> None:
        x0, y0, x1, y1 = windows.T
        self._areas = (x1 - x0) * (y1 - y0)
        self._boxes = np.asarray(shapely.box(x0, y0, x1, y1))
        self._boxes[self._areas == 0] = None  # all padding
        self._tree = shapely.STRtree(self._boxes)

    def shares_covered_by(self, region: Region) -> Array:
        """Returns the share of each window that lies in the region. Only those on an edge are clipped."""
        count = len(self._areas)
        pieces = np.array(list(_small_pieces(region)), object)
        if not len(pieces):
            return np.zeros(count)
        piece_numbers, window_numbers = self._tree.query(pieces, "intersects")
        shapely.prepare(pieces)
        piece_of_pair = pieces[piece_numbers]
        box_of_pair = self._boxes[window_numbers]
        on_edge = ~shapely.contains(piece_of_pair, box_of_pair)
        covered = self._areas[window_numbers]
        covered[on_edge] = shapely.area(shapely.intersection(piece_of_pair[on_edge], box_of_pair[on_edge]))
        totals = np.bincount(window_numbers, covered, minlength=count)
        return np.asarray(np.divide(totals, self._areas, out=np.zeros(count), where=self._areas > 0))


def _small_pieces(region: Region) -> Iterator[Region]:
    """Cuts a region into polygons of few points, which do not overlap."""
    pending = list(shapely.get_parts(region))  # these are copies, so the caller may prepare them
    while pending:
        piece = pending.pop()
        if not piece.area:
            continue
        box = Box(*piece.bounds)
        if shapely.get_num_coordinates(piece) <= _MOST_POINTS or max(box.width, box.height) < _LEAST_SIDE:
            yield piece
            continue
        x, y = box.centre
        if box.width > box.height:
            halves = box._replace(x1=x), box._replace(x0=x)
        else:
            halves = box._replace(y1=y), box._replace(y0=y)
        for half in halves:
            pending += list(shapely.get_parts(clip(piece, half)))
