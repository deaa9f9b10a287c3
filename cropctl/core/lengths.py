"""Lengths on the ground or under a microscope. They are in metres, unless they are text."""

import re
from typing import Any

from cropctl.errors import ParameterError

METRES_IN = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
LENGTH_PATTERN = r"\s*([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]{1,2})?) ?([kcmnuµμ]?m)\s*"
_OTHER_NAMES = {
    **dict.fromkeys(("\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns", "micrometer"), "um"),
    **dict.fromkeys(("meter", "metre"), "m"),
}


def metres_in(unit: str) -> float | None:
    return METRES_IN.get(_OTHER_NAMES.get(unit.lower(), unit.lower()))


def length_text(value: Any) -> str:
    """Checks a length that a user gave, and returns it in one spelling."""
    match = re.fullmatch(LENGTH_PATTERN, str(value))
    if not match or not float(match[1]):
        raise ParameterError(f"`{value}` is not a length above 0 with its unit, such as 0.5m, 30cm or 0.25um")
    return f"{float(match[1]):.12g}{_OTHER_NAMES.get(match[2], match[2])}"


def metres(text: str) -> float:
    """Takes what `length_text` returns."""
    number = text.rstrip("kcmnu")
    return float(number) * METRES_IN[text[len(number) :]]


def shown_length(length: float) -> str:
    """As a user would type it."""
    starts = {"km": 1e4, "m": 0.01, "mm": 1e-4}
    unit = next((unit for unit, start in starts.items() if length >= start), "um")
    return f"{length / METRES_IN[unit]:.4g}{unit}"
