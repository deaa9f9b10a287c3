"""The kinds of parameter that several steps take: how each is parsed, and its schema for editors."""

import math
from functools import partial
from typing import Annotated, Any, Literal

from cropctl.core import values
from cropctl.core.models import (
    INTEGER,
    PERCENT,
    WIDTH_BY_HEIGHT,
    WIDTH_BY_HEIGHT_BY_DEPTH,
    Model,
    any_of,
    choice_of,
    list_of,
    parsed_by,
)
from cropctl.errors import ParameterError
from cropctl.geometry.filters import Filter
from cropctl.geometry.window import PadMode

DEFAULT_MIN_VISIBLE = 0.3  # the share of an object that a sample must show to keep the object's label

# Names from a fixed list
_DTypes = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]
DTypeName = Annotated[_DTypes, choice_of(_DTypes)]
PadModeValue = Annotated[PadMode, choice_of(PadMode)]
FilterName = Annotated[Filter, choice_of(Filter)]

# Pixels, or a percentage
_AMOUNT_SCHEMA = any_of(INTEGER, PERCENT)
_AMOUNTS_SCHEMA = any_of(
    INTEGER,
    PERCENT,
    WIDTH_BY_HEIGHT,
    list_of(_AMOUNT_SCHEMA, 2),
    WIDTH_BY_HEIGHT_BY_DEPTH,
    list_of(_AMOUNT_SCHEMA, 3),
)
_parse_amounts = partial(values.per_axis, parse=values.pixels_or_percent)
Amount = Annotated[int | str, parsed_by(values.pixels_or_percent, _AMOUNT_SCHEMA)]
AmountPerAxis = Annotated[tuple[int | str, ...], parsed_by(_parse_amounts, _AMOUNTS_SCHEMA)]


def _parse_sides(value: Any, least: float = -math.inf) -> tuple[tuple[int, int], ...]:
    if not values.is_list(value):
        return values.SameOnEachAxis(values.before_and_after(value, 2, least))
    return values.before_and_after(value, 3 if len(value) == 3 else 2, least)


# Pixels before and after each axis. `Sides` may be negative, and `Paddings` may not.
_SIDES_SCHEMA = any_of(INTEGER, list_of(list_of(INTEGER, 2), 2), list_of(list_of(INTEGER, 2), 3))
_parse_paddings = partial(_parse_sides, least=0)
Sides = Annotated[tuple[tuple[int, int], ...], parsed_by(_parse_sides, _SIDES_SCHEMA)]
Paddings = Annotated[tuple[tuple[int, int], ...], parsed_by(_parse_paddings, _SIDES_SCHEMA)]


def require_any_parameter(step: Model) -> None:
    """Raises if every parameter has its default, for a step that would then do nothing."""
    if not step.settings():
        names = ", ".join(f"`{name}`" for name in type(step).model_fields)
        raise ParameterError(f"needs one of {names}")
