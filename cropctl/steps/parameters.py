"""The kinds of parameter that steps take: how each is parsed, and its schema for editors."""

from functools import partial
from typing import Annotated, Literal

from cropctl.core import values
from cropctl.core.models import INTEGER, PERCENT, WIDTH_BY_HEIGHT, any_of, choice_of, list_of, parsed_by
from cropctl.geometry.filters import Filter
from cropctl.geometry.window import PadMode

_DTypes = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]
DTypeName = Annotated[_DTypes, choice_of(_DTypes)]
PadModeValue = Annotated[PadMode, choice_of(PadMode)]
FilterName = Annotated[Filter, choice_of(Filter)]

DEFAULT_MIN_VISIBLE = 0.3  # of an object, for a sample to keep its label

_AMOUNT = any_of(INTEGER, PERCENT)
_AMOUNTS = any_of(INTEGER, PERCENT, WIDTH_BY_HEIGHT, list_of(_AMOUNT, 2))
Amount = Annotated[int | str, parsed_by(values.pixels_or_percent, _AMOUNT)]  # pixels, or a percentage
AmountPerAxis = Annotated[
    tuple[int | str, int | str], parsed_by(partial(values.per_axis, parse=values.pixels_or_percent), _AMOUNTS)
]

_SIDES = any_of(INTEGER, list_of(list_of(INTEGER, 2), 2))
Sides = Annotated[tuple[tuple[int, int], ...], parsed_by(partial(values.before_and_after, axes=2), _SIDES)]
Paddings = Annotated[
    tuple[tuple[int, int], ...], parsed_by(partial(values.before_and_after, axes=2, least=0), _SIDES)
]
