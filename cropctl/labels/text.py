"""Reads lines, numbers and names from label files.

A `ValueError` raised here gives only the cause. The caller adds the file and line.
"""

import codecs
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from math import hypot, isfinite
from typing import Any

from cropctl.errors import InputError

_LARGEST = 1e12  # far beyond any image, and far from where an area would overflow
_MOST_DIGITS = 600  # `int` refuses thousands, and can be set to refuse 641
_SEPARATOR = re.compile(r"[^\s,;]*\s*([,;]?)")
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # as a spreadsheet leaves one, which is no comment
_NUMERIC_LINE = re.compile(rb'^[ \t]*"?[-+.\d][^\r\n]*', re.MULTILINE)


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def head_of(data: bytes) -> bytes:
    """The start of a file's content, by which its format is recognised."""
    return data[:4096].removeprefix(codecs.BOM_UTF8).lstrip()


def first_numeric_row(data: bytes) -> list[str]:
    """The fields of the first line that starts like a number. JSON and XML have none."""
    head = head_of(data)
    row = None if head.startswith((b"{", b"[", b"<")) else _NUMERIC_LINE.search(head)
    return split_row(row[0].decode(errors="replace").strip()) if row else []


def decode(data: bytes, where: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{where}:{line}: this is not UTF-8 text", "save the file as UTF-8") from None


def lines(data: bytes, where: str) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers. A blank row may be `,,,`."""
    for line_number, line in enumerate(decode(data, where).splitlines(), 1):
        if (line := line.strip()).strip(",;") and (line[0] != "#" or _CELL_ERROR.match(line)):
            yield line_number, line


def split_row(line: str) -> list[str]:
    """Splits a row at the separator after its first field, so a decimal comma is never taken for one."""
    match = _SEPARATOR.match(line)
    if match and (separator := match[1]):
        return [field.strip().strip('"') for field in line.rstrip(separator).split(separator)]
    return line.split()


def is_number(value: Any) -> bool:
    """Whether the value is a finite number, or text that spells one."""
    try:
        return isfinite(float(value))
    except (TypeError, ValueError, OverflowError):
        return False


def is_digits(text: str) -> bool:
    """Whether the text is only digits, and few enough for `int` to convert."""
    return text.isdecimal() and len(text) <= _MOST_DIGITS


def numbers(values: Sequence[Any]) -> tuple[float, ...]:
    """Converts coordinates to floats. The `ValueError` names the first that is not one."""
    try:
        result = tuple(map(float, values))
        if hypot(*result) < _LARGEST or all(abs(value) < _LARGEST for value in result):  # the first is quick
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    wrong = next(value for value in values if not is_number(value) or abs(float(value)) >= _LARGEST)
    if is_number(wrong):
        raise ValueError(f"{show(wrong)} is too large for a coordinate")
    if isinstance(wrong, str) and is_number(wrong.replace(",", ".")):
        raise ValueError(f"`{wrong}` is not a number; write decimals with a point")
    raise ValueError(f"{show(wrong)} is not a finite number")


def flat_points(points: Any) -> tuple[float, ...]:
    """Converts JSON's `[[x, y], ...]` to x, y, x, y and so on. A third number, the height, is left out."""
    if not (isinstance(points, list) and all(isinstance(point, list) and len(point) > 1 for point in points)):
        raise ValueError(f"it has {show(points)} in place of a list of points, [[x, y], [x, y], ...]")
    return numbers([value for point in points for value in point[:2]])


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
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57]}...`"


def class_name(text: str) -> str:
    """Normalises a class name, so that two spellings that look alike are one class."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def one_word(name: str) -> str:
    """A class name as DOTA spells it: `storage-tank`."""
    return "-".join(name.split())
