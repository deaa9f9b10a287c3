"""Reads `input.masks.map` from a CSV or YAML file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cropctl.config import yaml_text
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.images.mask_values import OTHER, TRANSPARENT, MapEntries
from cropctl.labels.csv_rows import repeated_column
from cropctl.labels.text import decode, is_number, show, suffix_of

# The names of columns, in lower case and without spaces or underscores. An earlier one wins.
_CHANNELS = (("r", "g", "b"), ("red", "green", "blue"))
_COLOURS = ("color", "colour", "hex", "rgb")
_VALUES = ("from", "value", "source", "old", "id")
_IDS = ("to", "trainid", "classid", "target", "new", "class", "id", "index", "label")
_DELIMITERS = "\t;,| "
_COMMENT = re.compile(r"\s*#+(\s|$)")  # without the space, it may be a colour
_TOP_LINES = 100  # the header lies within so many

Entry = tuple[int, Any, Any]  # its line, a value and its id


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_map_file(data: bytes, where: str) -> dict[str, int]:
    """Returns the ids by value, as an inline map gives them."""
    is_yaml = suffix_of(where) in (".yaml", ".yml", ".json")
    entries, place = MapEntries(), where
    listed = list(_yaml_entries(data, where) if is_yaml else _csv_entries(data, where))
    try:
        for line, value, class_id in listed:
            place = f"{where}:{line}:"
            entries.add(value, class_id)
        place = where
        return entries.finished()
    except ParameterError as error:
        raise PipelineError.from_error(error, prefix=f"{place} ") from None


def _yaml_entries(data: bytes, where: str) -> Iterator[Entry]:
    tree, lines = yaml_text.parse(data, where)
    if not isinstance(tree, dict | None):
        raise PipelineError(
            f"{where} is not a map", 'write a line for each value, as `7: 0` or `"#0000ff": 1`'
        )
    return ((lines.get((value,), 1), value, class_id) for value, class_id in (tree or {}).items())


def _csv_entries(data: bytes, where: str) -> Iterator[Entry]:
    try:
        header, rows = _table(io.StringIO(decode(data, where), newline="").readlines())
    except InputError as error:
        raise PipelineError.from_error(error) from None
    except csv.Error as error:
        raise PipelineError(f"{where} is not a table ({error})", "check its quotes") from None
    if not rows:
        return
    names = [_column_name(cell) for cell in header.cells] if header else []
    value_columns, id_column = _columns(names, rows, f"{where}:{(header or rows[0]).line}")
    width = len(names) or len(rows[0].cells)
    for number, (line, cells) in enumerate(rows):
        if len(cells) > width:
            raise PipelineError(
                f"{where}:{line}: this row has {len(cells)} cells, for {width} columns",
                "put a cell that holds a comma in quotes",
            )
        if not (value := _value_in([_cell(cells, column) for column in value_columns])):
            raise PipelineError(
                f"{where}:{line}: the row {show(' '.join(cells).strip())} has no value or colour",
                "give it one, or remove it",
            )
        yield line, value, number if id_column is None else _cell(cells, id_column)


def _cell(cells: Sequence[str], column: int) -> str:
    """The row's cell in this column, which is empty if the row ends before it."""
    return cells[column] if column < len(cells) else ""


def _value_in(cells: Sequence[str]) -> str:
    """The value in one cell, or the colour in three. A spreadsheet may have written 255 as 255.0."""
    if len(cells) > 1 and all(map(is_number, cells)):
        return ",".join(f"{float(cell):g}" for cell in cells)
    return ",".join(cells).strip(",")


def _table(lines: Sequence[str]) -> tuple[_Row | None, list[_Row]]:
    """Splits the lines into the header, if there is one, and the rows. A title may stand above the header."""
    delimiter = max(_DELIMITERS, key=lambda d: _fitness(_split(lines[:_TOP_LINES], d, strict=False)))
    rows = _split(lines, delimiter, strict=True)
    header = next(filter(_is_header, rows[:_TOP_LINES]), None)
    if not header and rows and not any(map(_is_data, rows[0].cells)):
        header = rows[0]
    if not header:
        return None, rows
    return header, [row for row in rows if row.line > header.line and row.cells != header.cells]


def _split(lines: Sequence[str], delimiter: str, *, strict: bool) -> list[_Row]:
    """The rows that are neither empty nor comments, without the empty cells at their ends."""
    uncommented = ("" if _COMMENT.match(line) else line for line in lines)
    reader, rows = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True, strict=strict), []
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(reader.line_num, cells))
    return rows


def _fitness(rows: Sequence[_Row]) -> tuple[bool, int]:
    return any(map(_is_header, rows)), sum(len(row.cells) > 1 for row in rows)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell.lower())


def _is_header(row: _Row) -> bool:
    known = {*_COLOURS, *_VALUES, *_IDS, *_CHANNELS[0], *_CHANNELS[1], "name"}
    return len(known.intersection(map(_column_name, row.cells))) > 1


def _is_data(cell: str) -> bool:
    return is_number(cell) or cell.startswith("#") or cell.lower() in (OTHER, TRANSPARENT)


def _columns(names: list[str], rows: Sequence[_Row], where: str) -> tuple[list[int], int | None]:
    """Finds the columns of the values, and that of the ids. Colours without one take their rows' numbers."""
    if repeated := repeated_column(names):
        raise PipelineError(f"{where}: the column `{repeated}` comes twice", "remove one")
    width = len(names) or len(rows[0].cells)
    numeric = {n for row in rows for n, cell in enumerate(row.cells[:width]) if is_number(cell)}
    choices = (*_CHANNELS, *((name,) for name in (*_COLOURS, *_VALUES)))
    chosen: Sequence[str] = next((group for group in choices if {*group} <= {*names}), ())
    values = [names.index(name) for name in chosen]
    ids = [n for name in _IDS if name in names and (n := names.index(name)) in numeric - {*values}]
    # `id` may be either, so it holds the values only if it comes first, or beside Cityscapes' `trainId`.
    if values and ids and (chosen != ("id",) or values < ids or names[ids[0]] == "trainid"):
        return values, ids[0]
    if (chosen in _CHANNELS or {*chosen} & {*_COLOURS}) and numeric <= {*values}:
        return values, None
    if width == 2 and values != [1] and (not names or 1 in numeric):
        return [0], 1
    raise PipelineError(
        f"{where}: it is not clear which columns hold the values and their ids",
        "start the file with `value,id`, or with `r,g,b,id`",
    )
