"""Which samples `keep_empty` may thin."""

import math

import numpy as np

from cropctl.core.types import Array
from cropctl.geometry.placement import Placement
from cropctl.plan.nodata import is_valid


def real_part(pixels: Array, placement: Placement) -> Array:
    """The sample's pixels without their padding."""
    rows, columns = (slice(math.floor(axis.start + 1e-6), math.ceil(axis.stop - 1e-6)) for axis in placement)
    return pixels[rows, columns]


def is_blank(pixels: Array, nodata: float | None) -> bool:
    """Whether the pixels that hold data are all of one colour."""
    colours = pixels.reshape(-1, pixels.shape[2])
    gaps = colours != colours  # NaN is never data
    if nodata is not None:
        gaps |= ~is_valid(colours, nodata)
    if gaps.any():
        colours = np.where(gaps, 0, colours)[~gaps.all(axis=1)]
    return bool((colours == colours[:1]).all())
