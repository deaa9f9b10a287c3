"""What cannot follow the pixels, and is left out so that it does not end up in the wrong place."""

import re
from collections import Counter

from cropctl.geometry.placement import Placement
from cropctl.labels.catalog import Catalog, Category
from cropctl.labels.model import UNLABELLED, Annotation, Object

UNSWAPPABLE = "keypoints that a mirror cannot swap"

_COORDINATES = re.compile(r"box|obb|poly|point|kpts|segment|cent(er|re)", re.IGNORECASE)
_OTHER_NUMBERS = re.compile(r"score|conf|viewpoint|visibility|_ids?$", re.IGNORECASE)


def without_unmovable(
    annotation: Annotation, placement: Placement, catalog: Catalog
) -> tuple[Annotation, Counter[str]]:
    """Returns the labels of a sample whose pixels have moved, and counts what they lose."""
    objects = []
    left_out = Counter[str]()
    is_mirrored = placement.mirrored
    for obj in annotation.objects:
        if obj.extra:
            obj = _without_coordinate_fields(obj, left_out)
        if is_mirrored and cannot_be_mirrored(obj, catalog):
            left_out[UNSWAPPABLE] += sum(point.visibility > 0 for point in obj.keypoints)
            obj = without_keypoints(obj)
        objects.append(obj)
    return annotation._replace(objects=tuple(objects)), left_out


def cannot_be_mirrored(obj: Object, catalog: Catalog) -> bool:
    return len(obj.keypoints) > 1 and has_unknown_sides(catalog.categories[obj.category])


def without_keypoints(obj: Object) -> Object:
    return obj._replace(keypoints=(UNLABELLED,) * len(obj.keypoints))


def has_unknown_sides(category: Category) -> bool:
    """True if a class's keypoints are only numbered, so that nothing tells a left one from a right one."""
    return not category.flip and all(name[-1:].isdigit() for name in category.keypoints)


def _without_coordinate_fields(obj: Object, left_out: Counter[str]) -> Object:
    names = [name for name, value in obj.extra.items() if _holds_coordinates(name, value)]
    if not names:
        return obj
    left_out.update(f"`{name}` fields, whose coordinates cannot be moved" for name in names)
    return obj._replace(extra={name: value for name, value in obj.extra.items() if name not in names})


def _holds_coordinates(name: str, value: object) -> bool:
    if not isinstance(value, list) or not value or isinstance(value[0], str):
        return False
    return bool(_COORDINATES.search(name)) and not _OTHER_NUMBERS.search(name)
