"""Reads the CSV file of boxes that `box_crop` takes."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.labels.text import class_name, decode, numbers, show

_EDGES = ("y0", "x0", "y1", "x1")
_REQUIRED = ("image", *_EDGES)
_FARTHEST = 10  # a box may reach past its image, but a number beyond this is in pixels
_AS_PYTHON = str.maketrans(",\u2212", ".-")


class CsvBox(NamedTuple):
    """One row of the file."""

    box: tuple[float, float, float, float]  # y0, x0, y1, x1, normalised
    name: str | None  # its class


def read_box_csv(data: bytes, where: str) -> dict[str, list[CsvBox]]:
    """Returns each image's boxes in the file's order, keyed by the text of the `image` column."""
    try:
        lines = io.StringIO(decode(data, where), newline="").readlines()
    except InputError as error:
        raise PipelineError(str(error)) from None
    header_line, delimiter, columns = _find_header(lines, where)
    boxes: dict[str, list[CsvBox]] = {}
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and _as_columns(cells) != columns:
                image, box = _read_row(cells, columns, delimiter)
                boxes.setdefault(image, []).append(box)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise PipelineError(f"{where}:{line}: {error}; check the quotes on this line") from None
    except ValueError as error:
        raise PipelineError(f"{where}:{line}: {error}") from None
    if not boxes:
        raise PipelineError(f"{where} has a header but no box; add a row for each box")
    return boxes


def _as_columns(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _readings(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Splits each line at each possible delimiter."""
    for line_number, line in enumerate(lines, 1):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            yield line_number, delimiter, _as_columns(cells)


def _find_header(lines: list[str], where: str) -> tuple[int, str, list[str]]:
    """Finds the header's line, delimiter and columns. A title may stand above it."""
    line_number, delimiter, columns = max(
        _readings(lines[:100]), key=lambda reading: len({*reading[2]} & {*_REQUIRED}), default=(1, ",", [])
    )
    if missing := [column for column in _REQUIRED if column not in columns]:
        raise PipelineError(
            f"{where}:{line_number}: the header has no column {', '.join(missing)}; "
            f"start the file with `{','.join(_REQUIRED)}`, and `class` if the boxes have one"
        )
    for column in (*_REQUIRED, "class"):
        if columns.count(column) > 1:
            raise PipelineError(f"{where}:{line_number}: the column `{column}` comes twice; remove one")
    return line_number, delimiter, columns


def _read_row(cells: list[str], columns: list[str], delimiter: str) -> tuple[str, CsvBox]:
    row = {column: cell.strip() for column, cell in zip(columns, cells, strict=False)}
    if any(cell.strip() for cell in cells[len(columns) :]) or not row.keys() >= {*_REQUIRED}:
        raise ValueError(
            f"the header has {len(columns)} columns and this row has {len(cells)}; "
            f"give each a value, in quotes if it holds {delimiter!r}"
        )
    if empty := [column for column in _REQUIRED if not row[column]]:
        raise ValueError(f"`{empty[0]}` is empty; fill it in or remove the row")
    # No normalised number has thousands, so a comma in one can only be a spreadsheet's decimal comma
    y0, x0, y1, x1 = box = numbers([row[edge].translate(_AS_PYTHON) for edge in _EDGES])
    for edge, value in zip(_EDGES, box, strict=True):
        if abs(value) > _FARTHEST:
            raise ValueError(
                f"`{edge}` is {show(row[edge])}, which looks like pixels; give fractions, 0 to 1"
            )
    return row["image"], CsvBox((y0, x0, y1, x1), class_name(row.get("class", "")) or None)
