"""Tells which columns of a table hold places in the image, which a step that moves pixels would falsify."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from cropctl.labels.text import is_number

TO_READ_COORDINATES = (
    "give boxes as --labels, in the columns xmin, ymin, xmax and ymax, or export the objects as COCO"
)

_COORDINATE_NAMES = frozenset(
    {"objects", "bbox", "bboxes", "boxes", "keypoints", "landmarks", "polygons", "encodedpixels", "rle"}
    | {"rle_mask", "xmin", "xmax", "ymin", "ymax", "x_min", "x_max", "y_min", "y_max"}
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_AXIS = re.compile(r"(c|p|pos|loc|min|max|center|centre)?([xy])(c|min|max|pos|coord|center|centre|tl|br)?")
# An x and a y with one of these words measure something else than a place in the image.
_OTHER_MEASURES = frozenset(
    {"lon", "long", "longitude", "lat", "latitude", "geo", "gps", "utm", "wgs", "world", "stage", "acc"}
    | {"resolution", "res", "dpi", "density", "spacing", "mpp", "scale", "size", "dim", "dimension"}
    | {"accel", "gyro", "velocity", "rotation"}
)
_SIZES = frozenset({"width", "height", "w", "h"})
_TABLE_OF_POINTS = re.compile("keypoint|landmark|points|box", re.IGNORECASE)
_MOST_COLUMNS_SHOWN = 4
_FARTHEST_PIXEL = 300_000  # across a whole slide. Most eastings and northings lie beyond it


class CoordinateColumns:
    """The columns whose names say that they may hold coordinates. A row tells whether they do."""

    def __init__(self, columns: Collection[str], table_names: Iterable[str]) -> None:
        self._named = [column for column in columns if column.lower() in _COORDINATE_NAMES]
        self._twins = _x_and_y_twins(columns)
        if len(self._twins) == 1:  # beside one corner, a width and a height are those of the box
            self._twins[0] += [column for column in columns if column.lower() in _SIZES]
        numbered = [column for column in columns if column.isdecimal()]  # as pandas titles an array
        if numbered and any(_TABLE_OF_POINTS.search(name.rpartition("/")[2]) for name in table_names):
            self._twins.append(numbered)

    def __bool__(self) -> bool:
        return bool(self._named or self._twins)

    def filled_in(self, row: Mapping[str, object]) -> set[str]:
        """Returns the columns in which this row has coordinates."""
        filled = {column for column in self._named if _holds_coordinates(column, row.get(column))}
        for twins in self._twins:
            present = [column for column in twins if column in row]
            if present and all(_may_be_in_pixels(row[column]) for column in present[:2]):
                filled.update(present)
        return filled


def stale_coordinates(columns: Sequence[str]) -> str:
    """Returns the cause of a stop for these columns."""
    shown = ", ".join(f"`{column}`" for column in columns[:_MOST_COLUMNS_SHOWN])
    if len(columns) > _MOST_COLUMNS_SHOWN:
        shown += f" and {len(columns) - _MOST_COLUMNS_SHOWN} more"
    subject = f"the column {shown} holds" if len(columns) == 1 else f"the columns {shown} hold"
    return f"{subject} coordinates, which would not follow the steps"


def _x_and_y_twins(columns: Iterable[str]) -> list[list[str]]:
    """Returns the pairs of columns whose names differ only in the axis, as `nose_x` and `nose_y` do."""
    by_name: dict[tuple[str, ...], dict[str, str]] = {}
    for column in columns:
        words = [word.lower() for word in _WORD.findall(column)]
        if _OTHER_MEASURES.intersection(words):
            continue
        for place, word in enumerate(words):
            if axis := _AXIS.fullmatch(word):
                name = (*words[:place], f"{axis[1]}*{axis[3]}", *words[place + 1 :])
                by_name.setdefault(name, {})[axis[2]] = column
    return [[axes["x"], axes["y"]] for axes in by_name.values() if len(axes) == 2]


def _may_be_in_pixels(cell: object) -> bool:
    if isinstance(cell, list):
        return any(map(_may_be_in_pixels, cell))
    text = str(cell).strip().replace(",", ".")
    return is_number(text) and 0 <= float(text) < _FARTHEST_PIXEL


def _holds_coordinates(column: str, value: object) -> bool:
    if column.lower() != "objects":
        return value not in (None, "", [])
    # `objects` may also be their number, or their names.
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return isinstance(value, dict) or "bbox" in str(value)
