"""Traces objects from a mask, along the edges of its pixels, so that painting them gives the mask back."""

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, pairwise

import numpy as np

from cropctl.core.types import Array
from cropctl.labels.box import Box, Ring
from cropctl.labels.model import Object
from cropctl.labels.painting import MASK_VALUE

MAX_RUNS = 50_000_000  # some gigabytes of outlines
MAX_RINGS = 2_000_000
_TOO_RAGGED = "is too ragged to trace, with over {:,} {}; smooth it, or tile it first and trace the tiles"


class Untraceable(ValueError):
    """A mask that cannot be traced. The message follows its file's name."""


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
        raise Untraceable(_TOO_RAGGED.format(MAX_RINGS, "regions and holes"))
    firsts = np.flatnonzero(np.diff(owners[order], prepend=owners[order[0]] - 1))  # of each object's runs
    areas = np.add.reduceat((runs[:, 2] - runs[:, 1])[order], firsts, dtype=np.int64)
    # Rings share their Python floats, and so take a quarter of the memory.
    floats = np.arange(corners.max() + 1.0).astype(object)
    rings = (floats[corners[start:stop]] for start, stop in pairwise(starts.tolist()))
    by_object = groupby(_without_holes(ring_parts.tolist(), rings), lambda item: owners[item[0]])
    objects = []
    for (_, own), value, area in zip(by_object, values[order[firsts]].tolist(), areas.tolist(), strict=True):
        polygons = tuple(ring for _, ring in own)
        category, extra = (0, {MASK_VALUE: value}) if classes is None else (value - 1, {})
        objects.append(Object(category, Box.around(polygons), polygons, area=area, extra=extra))
    return objects


def _runs_of(bands: Iterable[Array], background: Collection[float]) -> tuple[Array, Array]:
    """Returns the y, x0 and x1 of each stretch of a row that has one value, and that value."""
    runs, values, top, count = [], [], 0, 0
    for band in bands:
        height, width = band.shape[:2]
        ids, begins = band[..., 0], np.ones((height, width), bool)
        np.not_equal(ids[:, 1:], ids[:, :-1], out=begins[:, 1:])
        starts = np.flatnonzero(begins)
        y, x = np.divmod(starts, width)
        own = ids[y, x]
        wanted = ~np.isin(own, list(background))
        if (count := count + int(wanted.sum())) > MAX_RUNS:
            raise Untraceable(_TOO_RAGGED.format(MAX_RUNS, "changes of value along its rows"))
        lengths = np.diff(starts, append=begins.size)
        runs.append(np.stack([y + top, x, x + lengths], axis=1)[wanted].astype(np.int32))
        values.append(own[wanted])
        top += height
    return np.concatenate(runs), np.concatenate(values)


def _check_values(values: Array, classes: int | None) -> None:
    for value in np.unique(values).tolist():
        if value % 1 or abs(value) >= 2**63:
            raise Untraceable(f"has the value {value}, which is not an id; give it one in `input.masks.map`")
        if classes is not None and not 1 <= value <= classes:
            raise Untraceable(
                f"has the value {int(value)}, but `input.classes` names only the values 1 to {classes}; "
                "add its name, give it an id in `input.masks.map`, or list it in `input.masks.background`"
            )


def _without_holes(parts: list[int], rings: Iterable[Array]) -> Iterator[tuple[int, Ring]]:
    """Yields each part's ring, with the part. No format has holes, so a part that has some is cut up."""
    for part, group in groupby(zip(parts, rings, strict=True), lambda item: item[0]):
        outside, *holes = (ring for _, ring in group)
        if holes:
            from cropctl.labels.polygons import cut_between_pixels

            yield from ((part, piece) for piece in cut_between_pixels(outside, holes))
        else:
            yield part, tuple(outside.ravel().tolist())
