"""Merges the objects that were found in the tiles of one image. It reads and writes no file.

returning (to the image's pixels) -> seams (which are one object) -> fusing (what that object is)
"""

from collections.abc import Iterable

from cropctl.labels.model import Object
from cropctl.merging import nms, seams
from cropctl.merging.detections import Detections, Seen
from cropctl.steps.untiles import MergeRule

_RULES = {"seams": seams, "nms": nms}


def merge(tiles: Iterable[Seen], rule: MergeRule = "seams", iou: float | None = None) -> list[Object]:
    """Returns each object once, those with the highest scores first. May raise `TooManyPairs`."""
    module, found = _RULES[rule], Detections(tiles)
    return module.merge(found, module.DEFAULT_IOU if iou is None else iou) if found.objects else []
