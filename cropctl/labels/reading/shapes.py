"""Turns the shapes that labelling tools draw into objects."""

from cropctl.core.warnings import WarningKind

NO_CLASS = "object"  # the class of a shape that has none

SHAPES_WITHOUT_AREA = WarningKind(
    "shapes_without_area",
    "points and lines have no area, so they are left out; draw them as polygons, or remove them",
)
