"""Reads `input.masks.map` from a CSV or YAML file."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from cropctl.config.yaml_text import parse_yaml
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.images.mask_values import OTHER, TRANSPARENT, MapEntries
from cropctl.labels.csv_rows import column_key, repeated_column
from cropctl.labels.text import decode, is_number, show, suffix_of

# The names of columns, as `column_key` spells them. An earlier one wins.
_CHANNEL_COLUMNS = (("r", "g", "b"), ("red", "green", "blue"))
_COLOUR_COLUMNS = ("color", "colour", "hex", "rgb")
_VALUE_COLUMNS = ("from", "value", "source", "old", "id")
_ID_COLUMNS = ("to", "trainid", "classid", "target", "new", "class", "id", "index", "label")
_KNOWN_COLUMNS = {"name"}.union(*_CHANNEL_COLUMNS, _COLOUR_COLUMNS, _VALUE_COLUMNS, _ID_COLUMNS)

_DELIMITERS = "\t;,| "
_COMMENT = re.compile(r"\s*#+(\s|$)")  # without the space, it may be a colour
_TOP_LINES = 100  # the header lies within so many


class _Entry(NamedTuple):
    line: int
    mask_value: Any
    class_id: Any


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        """Returns the cell in this column, which is empty if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


def read_map_file(data: bytes, where: str) -> dict[str, int]:
    """Returns the class ids by mask value, as an inline map gives them."""
    if suffix_of(where) in (".yaml", ".yml", ".json"):
        entries = _yaml_entries(data, where)
    else:
        entries = _csv_entries(data, where)

    mask_map = MapEntries()
    for entry in entries:
        try:
            mask_map.add(entry.mask_value, entry.class_id)
        except ParameterError as error:
            raise PipelineError.from_error(error, prefix=f"{where}:{entry.line}: ") from None
    try:
        return mask_map.finished()
    except ParameterError as error:
        raise PipelineError.from_error(error, prefix=f"{where} ") from None


def _yaml_entries(data: bytes, where: str) -> list[_Entry]:
    tree, lines = parse_yaml(data, where)
    if tree is None:
        return []
    if not isinstance(tree, dict):
        raise PipelineError(
            f"{where} is not a map", 'write a line for each value, as `7: 0` or `"#0000ff": 1`'
        )
    return [_Entry(lines.get((value,), 1), value, class_id) for value, class_id in tree.items()]


def _csv_entries(data: bytes, where: str) -> list[_Entry]:
    header, rows = _read_table(data, where)
    if not rows:
        return []
    names = [column_key(cell) for cell in header.cells] if header else []
    first_row = header or rows[0]
    width = len(first_row.cells)
    value_columns, id_column = _find_columns(names, rows, width, f"{where}:{first_row.line}")

    entries = []
    for number, row in enumerate(rows):
        if len(row.cells) > width:
            raise PipelineError(
                f"{where}:{row.line}: this row has {len(row.cells)} cells, for {width} columns",
                "put a cell that holds a comma in quotes",
            )
        mask_value = _mask_value([row.cell(column) for column in value_columns])
        if not mask_value:
            raise PipelineError(
                f"{where}:{row.line}: the row {show(' '.join(row.cells).strip())} has no value or colour",
                "give it one, or remove it",
            )
        class_id = number if id_column is None else row.cell(id_column)
        entries.append(_Entry(row.line, mask_value, class_id))
    return entries


def _mask_value(cells: Sequence[str]) -> str:
    """Returns the value in one cell, or the colour in three. A spreadsheet may have written 255 as 255.0."""
    if len(cells) > 1 and all(is_number(cell) for cell in cells):
        return ",".join(f"{float(cell):g}" for cell in cells)
    return ",".join(cells).strip(",")


# Splitting the file into rows. `CsvFile` cannot do that, since a map may have comments and need no header.


def _read_table(data: bytes, where: str) -> tuple[_Row | None, list[_Row]]:
    """Returns the header, if there is one, and the rows below it. A title may stand above the header."""
    try:
        lines = io.StringIO(decode(data, where), newline="").readlines()
        rows = _split_rows(lines, _find_delimiter(lines), strict=True)
    except InputError as error:
        raise PipelineError.from_error(error) from None
    except csv.Error as error:
        raise PipelineError(f"{where} is not a table ({error})", "check its quotes") from None
    header = _find_header(rows)
    if header:
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
    return header, rows


def _find_delimiter(lines: Sequence[str]) -> str:
    """Returns a delimiter that gives a known header, if any does, and which splits the most rows."""

    def score(delimiter: str) -> tuple[bool, int]:
        rows = _split_rows(lines[:_TOP_LINES], delimiter, strict=False)
        has_header = any(_has_known_columns(row) for row in rows)
        return has_header, sum(len(row.cells) > 1 for row in rows)

    return max(_DELIMITERS, key=score)


def _split_rows(lines: Sequence[str], delimiter: str, *, strict: bool) -> list[_Row]:
    """Returns the rows that are neither empty nor comments, without the empty cells at their ends."""
    uncommented = ("" if _COMMENT.match(line) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = []
    for raw_cells in reader:
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(reader.line_num, cells))
    return rows


def _find_header(rows: Sequence[_Row]) -> _Row | None:
    for row in rows[:_TOP_LINES]:
        if _has_known_columns(row):
            return row
    if rows and not any(_is_data(cell) for cell in rows[0].cells):
        return rows[0]
    return None


def _has_known_columns(row: _Row) -> bool:
    names = {column_key(cell) for cell in row.cells}
    return len(names & _KNOWN_COLUMNS) > 1


def _is_data(cell: str) -> bool:
    return is_number(cell) or cell.startswith("#") or cell.lower() in (OTHER, TRANSPARENT)


# Choosing the columns


def _find_columns(
    names: list[str], rows: Sequence[_Row], width: int, where: str
) -> tuple[list[int], int | None]:
    """Returns the columns of the mask values, and the column of the class ids.

    `names` is empty if there is no header. A list of colours needs no ids: each takes its row's number.
    """
    repeated = repeated_column(names)
    if repeated:
        raise PipelineError(f"{where}: the column `{repeated}` comes twice", "remove one")
    value_names = _value_column_names(names)
    value_columns = [names.index(name) for name in value_names]
    id_candidates = _numeric_columns(rows, width) - set(value_columns)
    id_column = _named_id_column(names, id_candidates)

    if value_columns and id_column is not None:
        # `id` may be either, so it holds the values only if it comes first, or beside Cityscapes' `trainId`.
        is_clear = value_names != ("id",) or value_columns[0] < id_column or names[id_column] == "trainid"
        if is_clear:
            return value_columns, id_column

    are_colours = value_names in _CHANNEL_COLUMNS or any(name in _COLOUR_COLUMNS for name in value_names)
    if are_colours and not id_candidates:
        return value_columns, None
    if width == 2 and value_columns != [1] and (not names or 1 in id_candidates):
        return [0], 1
    raise PipelineError(
        f"{where}: it is not clear which columns hold the values and their ids",
        "start the file with `value,id`, or with `r,g,b,id`",
    )


def _value_column_names(names: list[str]) -> tuple[str, ...]:
    """Returns the names of the three channels' columns, or the name of the one column of values."""
    for channels in _CHANNEL_COLUMNS:
        if all(channel in names for channel in channels):
            return channels
    for name in (*_COLOUR_COLUMNS, *_VALUE_COLUMNS):
        if name in names:
            return (name,)
    return ()


def _numeric_columns(rows: Sequence[_Row], width: int) -> set[int]:
    """Returns the columns in which any row has a number."""
    columns = set()
    for row in rows:
        for column, cell in enumerate(row.cells[:width]):
            if is_number(cell):
                columns.add(column)
    return columns


def _named_id_column(names: list[str], candidates: set[int]) -> int | None:
    for name in _ID_COLUMNS:
        if name in names and names.index(name) in candidates:
            return names.index(name)
    return None
