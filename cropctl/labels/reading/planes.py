"""Finds the page of a stack that one of QuPath's objects lies on."""

from typing import Any, NamedTuple

from cropctl.images.stacks import Stack
from cropctl.labels.text import show

Plane = tuple[int, int]  # the slice and the time point, from 0
FIRST_PLANE = (0, 0)


class Page(NamedTuple):
    """One page of a stack. Without `stack`, it is the first, and the others are not read."""

    number: int = 0
    stack: Stack | None = None
    has_all_planes: bool = False  # as its channels

    def number_of(self, plane: Plane) -> int | None:
        """Returns the number of the page that shows a plane, or None if there is no such page."""
        if self.has_all_planes:
            return 0
        lengths = self.stack.page_lengths if self.stack else {}
        indices = dict(zip("ZT", plane, strict=True))
        if len(lengths) == 1 and not all(plane):  # readers differ on whether plain pages are depth or time
            indices = dict.fromkeys(lengths, max(plane))
        if any(index >= lengths.get(axis, 1) for axis, index in indices.items()):
            return None
        number = 0
        for axis, length in lengths.items():
            number = number * length + indices.get(axis, 0)
        return number


def plane_in(geometry: Any) -> Plane | None:
    """Reads the `plane` that QuPath gives a geometry. Its channel, `c`, makes no difference here."""
    if not isinstance(geometry, dict) or geometry.get("plane") is None:
        return None
    plane = geometry["plane"]
    if isinstance(plane, dict):
        z, t = plane.get("z", 0), plane.get("t", 0)
        if type(z) is int and type(t) is int and min(z, t) >= 0:
            return z, t
    raise ValueError(f"its `plane` is {show(plane)}, not whole numbers `z` and `t`")
