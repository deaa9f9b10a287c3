"""Merges the objects that were found in the tiles of one image. It reads and writes no file.

    to_image_pixels (detections.py) -> seams.py (which are one object) -> fusion.py (what that object is)

`nms.py` is the other rule, in place of the last two. `tiled_image.py` does all this for one stored image.
"""

from collections.abc import Iterable

from cropctl.labels.merge import nms, seams
from cropctl.labels.merge.detections import Detections, TileDetections
from cropctl.labels.model import Object
from cropctl.steps.untiles import MergeRule

_RULES = {"seams": seams, "nms": nms}


def merge_tiles(
    tiles: Iterable[TileDetections], rule: MergeRule = "seams", iou: float | None = None
) -> list[Object]:
    """Returns each object once, those with the highest scores first. May raise `TooManyPairs`."""
    detections = Detections(tiles)
    if not detections.objects:
        return []
    if iou is None:
        iou = _RULES[rule].DEFAULT_IOU
    merged: list[Object] = _RULES[rule].merge(detections, iou)
    return merged
