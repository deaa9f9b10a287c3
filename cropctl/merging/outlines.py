"""Measures the real outlines of detections: oriented boxes, polygons and masks."""

import numpy as np
import shapely

from cropctl.core.types import Array
from cropctl.labels.model import Object
from cropctl.labels.polygons import Region, region_of, trace
from cropctl.merging.detections import Detections, chunks, ratio


def outline_of(obj: Object) -> Region:
    return trace(obj.rle.decode()) if obj.rle else region_of(obj.rings or [obj.box.corners])


def outline_ious(found: Detections, first: Array, second: Array, within: Array | None = None) -> Array:
    """The IoU of each pair's outlines. `within` is a box for each pair, outside which nothing counts."""
    ious = np.empty(len(first))
    for chunk in chunks(len(first)):
        a, b = _regions(found, np.stack([first[chunk], second[chunk]]))
        common = shapely.area(shapely.intersection(a, b))
        if within is not None:  # their common part lies in it already
            a, b = _clipped(a, within[chunk]), _clipped(b, within[chunk])
        ious[chunk] = ratio(common, shapely.area(a) + shapely.area(b) - common)
    return ious


def bounds_within(found: Detections, chosen: Array, boxes: Array) -> Array:
    """The bounds of the part of each outline that lies in its box."""
    bounds = np.empty((len(chosen), 4))
    for chunk in chunks(len(chosen)):
        bounds[chunk] = shapely.bounds(_clipped(_regions(found, chosen[chunk]), boxes[chunk]))
    return bounds


def _regions(found: Detections, chosen: Array) -> Array:
    """The outline of each of these detections, in an array of the same shape."""
    distinct, places = np.unique(chosen, return_inverse=True)
    objects = [found.objects[i] for i in distinct.tolist()]
    regions = np.full(len(objects), None)
    if oriented := [i for i, obj in enumerate(objects) if obj.corners]:  # all at once, which is far quicker
        regions[oriented] = shapely.polygons(np.reshape([objects[i].corners for i in oriented], (-1, 4, 2)))
    for i in np.flatnonzero(~shapely.is_valid(regions)):
        regions[i] = outline_of(objects[i])
    return regions[places.reshape(chosen.shape)]


def _clipped(regions: Array, boxes: Array) -> Array:
    bounds, clipped = shapely.bounds(regions), regions.copy()
    cut = np.hstack([bounds[:, :2] < boxes[:, :2], bounds[:, 2:] > boxes[:, 2:]]).any(axis=1)
    clipped[cut] = shapely.intersection(regions[cut], shapely.box(*boxes[cut].T))
    return clipped
