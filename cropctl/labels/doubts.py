"""Warnings about labels that could be read, but that are probably not what their author meant."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import starmap

from cropctl.core.types import Size
from cropctl.core.warnings import WarningKind, Warnings
from cropctl.labels.box import Box
from cropctl.labels.catalog import Catalog
from cropctl.labels.model import Object

SIMILAR_CLASSES = WarningKind(
    "similar_classes",
    "class names that differ only by case or punctuation are separate classes; "
    "spell them alike, merge those of objects with `input.labels.map`, or list all the classes in "
    "`input.classes` to keep them apart",
)
FRACTIONAL_BOXES = WarningKind(
    "fractional_boxes",
    "the boxes look like fractions of the image, but this format counts pixels, so they all lie in its "
    "corner; multiply them by the image's width and height",
)
OBJECTS_OFF_IMAGE = WarningKind(
    "objects_off_image",
    "most objects of an image lie mostly outside it, and are cut to it; "
    "check that the boxes follow the format's convention, and were drawn at this image's size",
)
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

# Spaces, stops and invisible characters, except between digits: `1.5` is not `15`
_MARK = r"[\s._,;:\-\0\u200b\ufeff\u3002]"
_PUNCTUATION = re.compile(rf"(?<!\d){_MARK}|{_MARK}(?!\d)")
_COORDINATES = re.compile(r"box|obb|poly|point|kpts|segment|cent(er|re)", re.IGNORECASE)


def similar_names(names: Iterable[str]) -> list[set[str]]:
    """The groups of names that differ only by case, width or punctuation."""
    groups = defaultdict(set)
    for name in names:
        groups[_PUNCTUATION.sub("", unicodedata.normalize("NFKC", name)).casefold() or name].add(name)
    return [group for group in groups.values() if len(group) > 1]


def warn_of_similar_classes(names: Sequence[str], file: str, warnings: Warnings) -> None:
    for group in similar_names(names):
        spellings = " and ".join(f"`{name}`" for name in sorted(group))
        warnings.add(SIMILAR_CLASSES, f"{file}: {spellings}", len(group))


def doubts_about_image(objects: Sequence[Object], size: Size) -> Counter[WarningKind]:
    """Counts the objects that each warning applies to, as they are before any repair."""
    boxes = [obj.box for obj in objects]
    if min(size) > 2 and all(max(box[:2]) <= 1 and max(box[2:]) <= 2 for box in boxes):
        return +Counter({FRACTIONAL_BOXES: len(boxes) * any(edge % 1 for box in boxes for edge in box)})
    image = Box(0, 0, size[1], size[0])
    parts = ((box, image.intersection(box)) for box in boxes if not image.holds(box))
    off = sum(not part.empty and 2 * part.area < box.area for box, part in parts)
    return Counter({OBJECTS_OFF_IMAGE: off} if 2 * off > len(boxes) else {})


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
