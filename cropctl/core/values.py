"""Parameter values as users give them, in Python or as text. Each function raises `ParameterError`."""

import math
import numbers
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeVar, cast

from cropctl.errors import ParameterError, suggest

T = TypeVar("T")
_WIDTH_BY_HEIGHT = re.compile(r"\s*(\d+)\s*[x\u00d7]\s*(\d+)\s*", re.IGNORECASE)
_YAML_WORDS = {".nan": "nan", ".inf": "inf", "+.inf": "inf", "-.inf": "-inf", "true": "1", "false": "0"}


def is_list(value: Any) -> bool:
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return getattr(value, "ndim", 0) > 0


def number(value: Any) -> int | float:
    """Parses a number. Integers stay integers, so 64-bit values are exact. Text may be a ratio: 1/255."""
    if type(value) is int or type(value) is float:
        return value
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, str):
        text = _YAML_WORDS.get(value.lower(), value)
        with suppress(ValueError):
            return int(text)
        with suppress(ValueError, ZeroDivisionError):
            top, slash, bottom = text.partition("/")
            return float(top) / float(bottom) if slash else float(top)
        if re.fullmatch(r"-?\d+,\d+", text):
            raise ParameterError(f"`{text}` is not a number", "write decimals with a point, and lists in [ ]")
    raise ParameterError(f"{_shown(value)} is not a number")


def finite(value: Any) -> float:
    result = number(value)
    if not abs(result) < 1e300:
        raise ParameterError(f"{result} is not a finite number")
    return float(result)


def whole(value: Any, least: float = -math.inf) -> int:
    result = number(value)
    if str(value).lower() in ("true", "false") or not abs(result) < 2**63 or result != int(result):
        raise ParameterError(f"{_shown(value)} is not a whole number")
    if result < least:
        raise ParameterError(f"{int(result)} must be at least {least}")
    return int(result)


def positive(value: Any) -> int:
    return whole(value, 1)


def share(value: Any) -> float:
    """Parses a number from 0 to 1, or a percentage."""
    result = finite(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else finite(value)
    if not 0 <= result <= 1:
        raise ParameterError(f"{value} must be from 0 to 1")
    return result


def several(value: Any, parse: Callable[[Any], T]) -> tuple[T, ...]:
    """A list, or a single value as a list of one."""
    return tuple(map(parse, value)) if is_list(value) else (parse(value),)


def per_axis(value: Any, parse: Callable[[Any], T]) -> tuple[T, T]:
    """One value for both axes, `[height, width]`, or the text `WIDTHxHEIGHT`."""
    if isinstance(value, str) and (match := _WIDTH_BY_HEIGHT.fullmatch(value)):
        return parse(match[2]), parse(match[1])
    if isinstance(value, str) and re.search(r"\d\s*[,:*x ]\s*\d", value) and not value.endswith("%"):
        raise ParameterError(f"`{value}` is not a size", "write 512, [height, width] or WIDTHxHEIGHT")
    both = several(value, parse)
    if is_list(value) and len(both) != 2:
        raise ParameterError(f"{list(value)} must be one number, [height, width] or WIDTHxHEIGHT")
    return both[0], both[-1]


def size(value: Any) -> tuple[int, int]:
    return per_axis(value, positive)


def pixels_or_percent(value: Any) -> int | str:
    """Parses whole pixels, or a percentage, which stays text such as "25%"."""
    if isinstance(value, str) and value.strip().endswith("%"):
        percent = finite(value.strip()[:-1])
        if percent < 0:
            raise ParameterError(f"{value} must be at least 0%")
        return f"{percent:.12g}%"
    if 0 < number(value) < 1:
        raise ParameterError(
            f"{value} is not whole pixels", f"for a share, write {finite(value) * 100:.12g}%"
        )
    return whole(value, 0)


def in_pixels(amount: int | str, length: float) -> Fraction:
    """Turns pixels, or a percentage of `length`, into pixels. It is exact: 29% of 100 is not 28.99..."""
    return Fraction(amount[:-1]) * Fraction(length) / 100 if isinstance(amount, str) else Fraction(amount)


def before_and_after(value: Any, axes: int, least: float = -math.inf) -> tuple[tuple[int, int], ...]:
    """One number for every side, or `[before, after]` for each axis."""
    if not is_list(value):
        return ((whole(value, least),) * 2,) * axes
    if len(value) != axes or not all(is_list(pair) and len(pair) == 2 for pair in value):
        raise ParameterError(f"{list(value)} must be one number, or [before, after] for each of {axes} axes")
    return tuple((whole(before, least), whole(after, least)) for before, after in value)


def class_names(value: Any) -> tuple[str, ...]:
    if not is_list(value) or not len(value) or not all(isinstance(name, str | int) for name in value):
        raise ParameterError("must be a list of names in id order, such as [cat, dog]")
    names = tuple(map(str, value))
    if repeated := [name for name in set(names) if names.count(name) > 1]:
        raise ParameterError(f"lists `{min(repeated)}` twice", "each class has one id")
    return names


def names_in(choices: Any) -> list[str]:
    """The names of a `Literal`, or the keys of a table."""
    return list(getattr(choices, "__args__", choices))


def choice(value: T, choices: Any) -> T:
    """Checks that the value is one of the names in `choices`."""
    if not isinstance(value, str) or value not in names_in(choices):
        raise ParameterError(f"{_shown(value)} is unknown", f"{suggest(value, names_in(choices))}")
    return cast(T, value)


def named(name: str, parse: Callable[..., T], *arguments: Any) -> T:
    """Parses a function's argument, and puts its name in any error."""
    try:
        return parse(*arguments)
    except ParameterError as error:
        raise ParameterError.from_error(error, prefix=f"{name}: ") from None


def _shown(value: Any) -> str:
    return "an empty value" if value is None or (isinstance(value, str) and not value) else f"`{value}`"
