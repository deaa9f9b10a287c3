"""Counts the pixels of each mask value, from which a trainer can weight its loss."""

import math

from cropctl.core.types import Array
from cropctl.geometry.placement import Placement
from cropctl.images.mask_values import ValueCounts
from cropctl.worker.opening import OpenSource
from cropctl.worker.worker import Worker


def count_mask_values(worker: Worker, opened: OpenSource) -> dict[str, int] | None:
    """The pixels of each value in a source's whole mask, after `map`. None if there are too many values.

    Raises an `InputError` if the mask cannot be read or mapped.
    """
    counts = ValueCounts()
    with worker.budget.claim(opened.mask_bytes, worker.pool.check):
        for band in opened.mask_bands():
            worker.pool.check()
            counts.add(band)
    return counts.to_record()


def count_real_pixels(counts: ValueCounts, placement: Placement, band: Array, top: int) -> None:
    """Counts the rows of a sample's mask from `top` on, without its padding."""
    # After a resize, padding may end inside a pixel. Its centre then decides, as it did for its value.
    (first, stop), columns = ([math.ceil(end - 0.5 - 1e-6) for end in (a.start, a.stop)] for a in placement)
    counts.add(band[max(first - top, 0) : max(stop - top, 0), slice(*columns)])
