"""Notices boxes that were written in other units than their format's, or for an image of another size."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cropctl.core.types import Size
from cropctl.labels.box import Box
from cropctl.labels.model import Object

# As the report's `objects` count them
FRACTIONAL = "dropped: fractions of the image"
MOSTLY_OUTSIDE = "mostly outside the image"

FEWEST_OUTSIDE = 3  # any set may have an object or two that hangs over an edge


def are_fractions(objects: Sequence[Object], size: Size) -> bool:
    """True if all of an image's boxes lie in its first pixels, as fractions of its size would."""
    if min(size) <= 2 or not all(max(obj.box[:2]) <= 1 and max(obj.box[2:]) <= 2 for obj in objects):
        return False
    return any(edge % 1 for obj in objects for edge in obj.box)


def count_mostly_outside(objects: Sequence[Object], size: Size) -> int:
    """Counts the objects that have less than half of their box in the image, if most are like that."""
    image = Box(0, 0, size[1], size[0])
    outside = 0
    for obj in objects:
        if not image.holds(obj.box) and not obj.box.empty:
            inside = image.intersection(obj.box)
            if inside.empty or 2 * inside.area < obj.box.area:
                outside += 1
    if 2 * outside > len(objects):
        return outside
    return 0


def fault_of_most(surveyed: Iterable[tuple[str, Counter[str]]]) -> str | None:
    """Says what is wrong with most images that have objects, given each one's name and counts of objects."""
    with_objects = [(image, counts) for image, counts in surveyed if counts["read"]]
    fractional = [image for image, counts in with_objects if counts[FRACTIONAL]]
    if 2 * len(fractional) > len(with_objects):
        return (
            f"the boxes look like fractions of the image, as on {fractional[0]}, but this format counts "
            "pixels; multiply them by the image's width and height"
        )
    outside = {image: counts[MOSTLY_OUTSIDE] for image, counts in with_objects if counts[MOSTLY_OUTSIDE]}
    if 2 * len(outside) > len(with_objects) and sum(outside.values()) >= FEWEST_OUTSIDE:
        return (
            f"most objects lie mostly outside their image, as on {next(iter(outside))}; check that the boxes "
            "follow the format's convention, and were drawn at the images' size"
        )
    return None
