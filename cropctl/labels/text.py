"""Reads lines, numbers and names from label files.

A `ValueError` raised here does not say where the fault is. The caller adds the file and line.
"""

import codecs
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from math import hypot, isfinite
from typing import Any

from cropctl.errors import CropctlError, InputError

_LARGEST = 1e12  # far beyond any image, and far from where an area would overflow
_MOST_DIGITS = 600  # `int` refuses thousands, and can be set to refuse 641
_SEPARATOR = re.compile(r"[^\s,;]*\s*([,;]?)")
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # as a spreadsheet leaves one, which is no comment
_NUMERIC_LINE = re.compile(rb'^[ \t]*"?[-+.\d][^\r\n]*', re.MULTILINE)


class LabelFault(CropctlError, ValueError):
    """A fault in a row or an object that has a remedy of its own. The caller adds where the fault is."""


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def head_of(data: bytes) -> bytes:
    """Returns the start of a file's content, by which its format is recognised."""
    return data[:4096].removeprefix(codecs.BOM_UTF8).lstrip()


def first_numeric_row(data: bytes) -> list[str]:
    """Returns the fields of the first line that starts like a number. JSON and XML have none."""
    head = head_of(data)
    if head.startswith((b"{", b"[", b"<")):
        return []
    row = _NUMERIC_LINE.search(head)
    if not row:
        return []
    return split_row(row[0].decode(errors="replace").strip())


def decode(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{where}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


def numbered_lines(data: bytes, where: str) -> Iterator[tuple[int, str]]:
    """Yields the lines that are neither blank nor comments, with their numbers. A blank row may be `,,,`."""
    for line_number, line in enumerate(decode(data, where).splitlines(), 1):
        line = line.strip()
        if not line.strip(",;"):
            continue
        if line[0] != "#" or _CELL_ERROR.match(line):
            yield line_number, line


def split_row(line: str) -> list[str]:
    """Splits a row at the separator after its first field, so a decimal comma is never taken for one."""
    if "," not in line and ";" not in line:  # as in most rows, which this spares the regular expression
        return line.split()
    match = _SEPARATOR.match(line)
    if not match or not match[1]:
        return line.split()
    separator = match[1]
    return [field.strip().strip('"') for field in line.rstrip(separator).split(separator)]


def is_number(value: Any) -> bool:
    """True if the value is a finite number, or text that spells one."""
    try:
        return isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        return False


def is_digits(text: str) -> bool:
    """True if the text is only digits, and few enough for `int` to convert."""
    return text.isdecimal() and len(text) <= _MOST_DIGITS


def numbers(values: Sequence[Any]) -> tuple[float, ...]:
    """Converts coordinates to floats. The `ValueError` names the first that is not one."""
    try:
        result = tuple(map(float, values))
        if hypot(*result) < _LARGEST:  # a quick test of them all at once
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    return tuple(map(_coordinate, values))


def _coordinate(value: Any) -> float:
    if not is_number(value):
        if isinstance(value, str) and is_number(value.replace(",", ".")):
            raise LabelFault(f"`{value}` is not a number", "write decimals with a point")
        raise ValueError(f"{show(value)} is not a finite number")
    if abs(float(value)) >= _LARGEST:
        raise ValueError(f"{show(value)} is too large for a coordinate")
    return float(value)


def flat_points(points: Any) -> tuple[float, ...]:
    """Converts JSON's `[[x, y], ...]` to x, y, x, y and so on. A third number, the height, is left out."""
    is_list_of_lists = isinstance(points, list) and set(map(type, points)) <= {list}
    lengths = set(map(len, points)) if is_list_of_lists else set()
    if not is_list_of_lists or 0 in lengths or 1 in lengths:
        raise ValueError(f"it has {show(points)} in place of a list of points, [[x, y], [x, y], ...]")
    if lengths != {2}:
        points = [point[:2] for point in points]
    return numbers(list(chain.from_iterable(points)))


def whole_number(value: Any, what: str) -> int:
    """Converts a count or a flag, which files also spell as `1.0`, `"1"` or `true`."""
    if isinstance(value, str):
        value = {"false": 0, "true": 1}.get(value.lower(), value)
    if is_number(value) and float(value) >= 0 and float(value).is_integer():
        return int(float(value))
    raise ValueError(f"{what} is {show(value)}, not a whole number from 0")


def show(value: Any) -> str:
    """Quotes a value from a file for a message, shortened if it is long."""
    if value is None or value == "":
        return "an empty value"
    text = value if isinstance(value, str) and value.isprintable() else repr(value)
    if len(text) > 60:
        text = f"{text[:57]}..."
    return f"`{text}`"


def class_name(text: str) -> str:
    """Normalises a class name, so that two spellings that look alike are one class."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def one_word(name: str) -> str:
    """Returns a class name as DOTA spells it: `storage-tank`."""
    return "-".join(name.split())


def located_fault(where: str, error: ValueError) -> InputError:
    """Returns the error for a faulty row, record or shape. `where` names the file and the place in it."""
    return InputError(f"{where}: {error}", "correct or remove it")
