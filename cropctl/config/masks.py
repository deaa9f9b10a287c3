"""The keys of `input.masks`."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from cropctl.config.pairs import PairsConfig
from cropctl.core.models import (
    INTEGER,
    BadKey,
    FillValue,
    PathText,
    any_of,
    choice_of,
    one_or_list,
    parsed_by,
)
from cropctl.core.values import whole
from cropctl.errors import ParameterError
from cropctl.images.mask_values import MapEntries, colour_in

Paint = Literal["classes", "instances"]

_MAP = any_of({"type": "string"}, {"type": "object", "additionalProperties": INTEGER})
_PAIRS = re.compile(r"[^=,/]+=\s*-?\d+\s*(,[^=,/]+=\s*-?\d+\s*)*")  # as `labels.map` may be typed


def _map(value: Any) -> str | dict[str, int]:
    if isinstance(value, str) and _PAIRS.fullmatch(value):
        pairs = [part.split("=") for part in value.split(",")]
    elif isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fspath(value)
    elif isinstance(value, Mapping):
        pairs = list(map(list, value.items()))
    else:
        raise ParameterError('must be a file, or values with their ids: {7: 0, other: 255}, {"#0000ff": 1}')
    entries = MapEntries()
    for key, class_id in pairs:
        try:
            entries.add(key, class_id)
        except ParameterError as error:
            raise BadKey(str(key), str(error)) from None
    return entries.finished()


def _background(value: Any) -> int | str:
    if value is None:  # as after an unquoted #
        raise ParameterError("is empty", 'give ids, or a colour in quotes: "#ffffff"')
    return colour_in(value) or whole(value)


class MasksConfig(PairsConfig):
    """A mask for each image."""

    example = '{path: masks/, name: "{stem}_mask", fill: 255}'

    path: PathText = ""
    """A folder or a glob. Files are matched by relative path, or by what the wildcards matched."""
    paint: Annotated[Paint, choice_of(Paint)] | None = None
    """Instead of `path`: paints masks from the labels, with the ids of their `classes` or `instances`."""
    map: Annotated[str | dict[str, int], parsed_by(_map, _MAP)] | None = None
    """Class ids for the masks' values or colours, as `{7: 0, other: 255}`; or a CSV or YAML file of them."""
    background: Annotated[
        tuple[int | str, ...], one_or_list(_background, any_of(INTEGER, {"type": "string"}))
    ] = (0,)
    """The values, after `map`, that count as empty and are not traced."""
    fill: FillValue | None = None
    """The mask's value in padding. It is not mapped. By default 255 for class ids, else the background."""
    coarse: bool = False
    """Whether a mask may be smaller than its image by a whole factor. It is then enlarged by nearest."""

    def check(self) -> None:
        if self.path and self.paint:
            raise ParameterError("has both `path` and `paint`", "keep one")
        if self.name != "{stem}" and not self.path:
            raise BadKey("name", "`name` is for mask files; give their `path`, or leave it out")
        if self.map or self.paint:
            key = "map" if self.map else "paint"
            if any(isinstance(value, str) for value in self.background):
                raise BadKey("background", f"after `{key}` a mask holds ids; give `background` as ids too")
            if self.fill and (len(self.fill) > 1 or self.fill[0] % 1 or abs(self.fill[0]) >= 2**31):
                raise BadKey("fill", f"after `{key}` a mask holds ids; give `fill` as one id, such as 255")

    def paths(self) -> dict[str, str]:
        return super().paths() | ({"map": self.map} if isinstance(self.map, str) else {})
