"""Warnings about labels that could be read, but that are probably not what their author meant."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import starmap

from cropctl.core.warnings import WarningKind
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Object

UNSWAPPED_KEYPOINTS = WarningKind(
    "unswapped_keypoints",
    "objects are mirrored, but nothing says which of their keypoints are left and right, so none are "
    "swapped; give the labels a `flip_idx`",
)
UNMOVED_FIELDS = WarningKind(
    "unmoved_fields",
    "objects have extra fields that look like coordinates, which are copied and no longer fit the pixels; "
    "give them as `segmentation` or `keypoints`, or remove them",
)

_COORDINATES = re.compile(r"box|obb|poly|point|kpts|segment|cent(er|re)", re.IGNORECASE)


def doubts_if_mirrored(objects: Sequence[Object], catalog: Catalog) -> Counter[WarningKind]:
    """Counts the objects whose keypoints may have a left and a right that nothing names."""
    categories = [catalog.categories[obj.category] for obj in objects if len(obj.keypoints) > 1]
    unknown = sum(not c.flip and all(map(str.isdigit, c.keypoints)) for c in categories)
    return +Counter({UNSWAPPED_KEYPOINTS: unknown})


def doubts_if_moved(objects: Sequence[Object]) -> Counter[WarningKind]:
    """Counts the objects with an extra field that looks like coordinates."""
    unmoved = sum(any(starmap(_is_coordinates, obj.extra.items())) for obj in objects if obj.extra)
    return +Counter({UNMOVED_FIELDS: unmoved})


def _is_coordinates(key: str, value: object) -> bool:
    is_list = isinstance(value, list) and len(value) > 0 and not isinstance(value[0], str)
    return is_list and bool(_COORDINATES.search(key))
