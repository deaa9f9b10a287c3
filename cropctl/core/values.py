"""Parameter values as users give them, in Python or as text. A wrong value raises `ParameterError`."""

import math
import numbers
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeVar, cast

from cropctl.errors import ParameterError, suggest

T = TypeVar("T")


def named(name: str, parse: Callable[..., T], *arguments: Any) -> T:
    """Parses a function's argument, and puts the argument's name in any error."""
    try:
        return parse(*arguments)
    except ParameterError as error:
        raise ParameterError.from_error(error, prefix=f"{name}: ") from None


def _shown(value: Any) -> str:
    """Returns a value as an error shows it."""
    if value is None or (isinstance(value, str) and not value):
        return "an empty value"
    return f"`{value}`"


## Numbers

_YAML_WORDS = {".nan": "nan", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf", "true": "1", "false": "0"}


def number(value: Any) -> int | float:
    """Parses a number. Integers stay integers, so 64-bit values are exact. Text may be a ratio: 1/255."""
    if type(value) is int or type(value) is float:
        return value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, str):
        text = _YAML_WORDS.get(value.lower(), value)
        with suppress(ValueError):
            return int(text)
        with suppress(ValueError, ZeroDivisionError):
            numerator, slash, denominator = text.partition("/")
            if slash:
                return float(numerator) / float(denominator)
            return float(text)
        if re.fullmatch(r"-?\d+,\d+", text):
            raise ParameterError(f"`{text}` is not a number", "write decimals with a point, and lists in [ ]")
    raise ParameterError(f"{_shown(value)} is not a number")


def finite(value: Any) -> float:
    result = number(value)
    if not abs(result) < 1e300:  # NaN fails this too
        raise ParameterError(f"{result} is not a finite number")
    return float(result)


def whole(value: Any, least: float = -math.inf) -> int:
    result = number(value)
    is_boolean = str(value).lower() in ("true", "false")
    fits_64_bits = abs(result) < 2**63
    if is_boolean or not fits_64_bits or result != int(result):
        raise ParameterError(f"{_shown(value)} is not a whole number")
    if result < least:
        raise ParameterError(f"{int(result)} must be at least {least}")
    return int(result)


def positive(value: Any) -> int:
    return whole(value, 1)


def share(value: Any) -> float:
    """Parses a number from 0 to 1, or a percentage."""
    is_percentage = isinstance(value, str) and value.endswith("%")
    result = finite(value[:-1]) / 100 if is_percentage else finite(value)
    if not 0 <= result <= 1:
        raise ParameterError(f"{value} must be from 0 to 1")
    return result


## Lists and names


def is_list(value: Any) -> bool:
    """True for a sequence or an array, but not for text."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return getattr(value, "ndim", 0) > 0


def several(value: Any, parse: Callable[[Any], T]) -> tuple[T, ...]:
    """Parses a list, or a single value as a list of one."""
    if is_list(value):
        return tuple(map(parse, value))
    return (parse(value),)


def class_names(value: Any) -> tuple[str, ...]:
    if not is_list(value) or len(value) == 0 or not all(isinstance(name, str | int) for name in value):
        raise ParameterError("must be a list of names in id order, such as [cat, dog]")
    names = tuple(map(str, value))
    repeated = [name for name in set(names) if names.count(name) > 1]
    if repeated:
        raise ParameterError(f"lists `{min(repeated)}` twice", "each class has one id")
    return names


def names_in(choices: Any) -> list[str]:
    """Returns the names of a `Literal`, or the keys of a table."""
    return list(getattr(choices, "__args__", choices))


def choice(value: T, choices: Any) -> T:
    """Checks that the value is one of the names in `choices`."""
    names = names_in(choices)
    if not isinstance(value, str) or value not in names:
        raise ParameterError(f"{_shown(value)} is unknown", suggest(value, names))
    return cast(T, value)


## Sizes in pixels

_TIMES = re.compile(r"\s*[x\u00d7]\s*", re.IGNORECASE)
_TWO_NUMBERS = re.compile(r"\d\s*[,:*x ]\s*\d")


class SameOnEachAxis(tuple[T, ...]):
    """One value that was given for every axis. It has two items, until it is known to be for a volume."""


def per_axis(value: Any, parse: Callable[[Any], T], most_axes: int = 3) -> tuple[T, ...]:
    """Parses one value for every axis, `[height, width]`, or the text `WIDTHxHEIGHT`; also with a depth."""
    spellings = "[height, width] or WIDTHxHEIGHT"
    if most_axes == 3:
        spellings += ", or for volumes [depth, height, width] or WIDTHxHEIGHTxDEPTH"
    if isinstance(value, str):
        parts = _TIMES.split(value.strip())
        if 2 <= len(parts) <= most_axes and all(part.isdecimal() for part in parts):
            return tuple(map(parse, reversed(parts)))
        if _TWO_NUMBERS.search(value) and not value.endswith("%"):
            raise ParameterError(f"`{value}` is not a size", f"write 512, {spellings}")
    if not is_list(value):
        side = parse(value)
        return SameOnEachAxis((side, side))
    sides = tuple(map(parse, value))
    if not 2 <= len(sides) <= most_axes:
        raise ParameterError(f"{list(value)} must be one number, {spellings}")
    return sides


def size(value: Any) -> tuple[int, ...]:
    """Parses the size of an image or of a volume."""
    return per_axis(value, positive)


def flat_size(value: Any) -> tuple[int, ...]:
    return per_axis(value, positive, most_axes=2)


def pixels_or_percent(value: Any) -> int | str:
    """Parses whole pixels, or a percentage, which stays text such as "25%"."""
    if isinstance(value, str) and value.strip().endswith("%"):
        percent = finite(value.strip().removesuffix("%"))
        if percent < 0:
            raise ParameterError(f"{value} must be at least 0%")
        return f"{percent:.12g}%"
    if 0 < number(value) < 1:
        percent = finite(value) * 100
        raise ParameterError(f"{value} is not whole pixels", f"for a share, write {percent:.12g}%")
    return whole(value, 0)


def in_pixels(amount: int | str, length: float) -> Fraction:
    """Turns pixels, or a percentage of `length`, into pixels. It is exact: 29% of 100 is not 28.99..."""
    if isinstance(amount, str):
        return Fraction(amount.removesuffix("%")) * Fraction(length) / 100
    return Fraction(amount)


def before_and_after(value: Any, axes: int, least: float = -math.inf) -> tuple[tuple[int, int], ...]:
    """Parses one number for every side, or `[before, after]` for each axis."""
    if not is_list(value):
        amount = whole(value, least)
        return ((amount, amount),) * axes
    if len(value) != axes or not all(is_list(pair) and len(pair) == 2 for pair in value):
        raise ParameterError(f"{list(value)} must be one number, or [before, after] for each of {axes} axes")
    return tuple((whole(before, least), whole(after, least)) for before, after in value)


## Lengths on the ground or under a microscope. They are in metres, unless they are text.

LENGTH_PATTERN = r"\s*([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?) ?([kcmnuµμ]?m)\s*"
_METRES_IN_UNIT = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
_UNIT_BY_OTHER_NAME = {
    "\u00b5m": "um",  # with the micro sign
    "\u03bcm": "um",  # with the Greek mu
    "\\u00b5m": "um",
    "micron": "um",
    "microns": "um",
    "micrometer": "um",
    "meter": "m",
    "metre": "m",
}


def metres_in(unit: str) -> float | None:
    """Returns the length of a unit in any of its spellings, or None if the unit is unknown."""
    unit = unit.lower()
    return _METRES_IN_UNIT.get(_UNIT_BY_OTHER_NAME.get(unit, unit))


def length_text(value: Any) -> str:
    """Checks a length that a user gave, and returns it in one spelling."""
    match = re.fullmatch(LENGTH_PATTERN, str(value))
    if not match or float(match[1]) == 0:
        raise ParameterError(f"`{value}` is not a length above 0 with its unit, such as 0.5m, 30cm or 0.25um")
    amount, unit = match.groups()
    return f"{float(amount):.12g}{_UNIT_BY_OTHER_NAME.get(unit, unit)}"


def metres(text: str) -> float:
    """Returns the metres in a length that `length_text` has spelled."""
    amount = text.rstrip("kcmnu")
    unit = text.removeprefix(amount)
    return float(amount) * _METRES_IN_UNIT[unit]


def shown_length(length: float) -> str:
    """Returns a length in metres as a user would type it."""
    if length >= 1e4:
        unit = "km"
    elif length >= 0.01:
        unit = "m"
    elif length >= 1e-4:
        unit = "mm"
    else:
        unit = "um"
    return f"{length / _METRES_IN_UNIT[unit]:.4g}{unit}"
