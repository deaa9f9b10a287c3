"""Reads `input.masks.map` from a CSV or YAML file."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cropctl.config import yaml_text
from cropctl.errors import InputError, ParameterError, PipelineError
from cropctl.images.mask_values import OTHER, TRANSPARENT, MapEntries
from cropctl.labels.text import decode, is_number, suffix_of

# The names of columns, in lower case and without spaces or underscores. An earlier one wins.
_CHANNELS = (("r", "g", "b"), ("red", "green", "blue"))
_VALUES = ("from", "value", "color", "colour", "hex", "rgb", "source", "old")
_IDS = ("to", "trainid", "classid", "target", "new", "class", "id", "index", "label")
_DELIMITERS = "\t;,| "
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{3,8}\b)")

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
        raise PipelineError(f"{place} {error}") from None


def _yaml_entries(data: bytes, where: str) -> Iterator[Entry]:
    tree, lines = yaml_text.parse(data, where)
    if not isinstance(tree, dict | None):
        raise PipelineError(f'{where} is not a map; write a line for each value, as `7: 0` or `"#0000ff": 1`')
    return ((lines.get((value,), 1), value, class_id) for value, class_id in (tree or {}).items())


def _csv_entries(data: bytes, where: str) -> Iterator[Entry]:
    try:
        text = decode(data, where)
    except InputError as error:
        raise PipelineError(str(error)) from None
    lines = {n: s for n, s in enumerate(re.split(r"\r\n?|\n", text), 1) if not _COMMENT.match(s.strip())}
    header, rows = _table(lines, where)
    if not rows:
        return
    names = [_column_name(cell) for cell in header.cells] if header else []
    value_columns, id_column = _columns(names, rows, f"{where}:{(header or rows[0]).line}")
    width = len(names) or len(rows[0].cells)
    for number, (line, cells) in enumerate(rows):
        if len(cells) > width:
            raise PipelineError(
                f"{where}:{line}: this row has {len(cells)} cells, for {width} columns; "
                "put a cell that holds a comma in quotes"
            )
        cells = cells + [""] * width
        value = ",".join(cells[column] for column in value_columns)
        if (word := value.strip(",")).lower() in (OTHER, TRANSPARENT):
            value = word
        yield line, value, number if id_column is None else cells[id_column]


def _table(lines: dict[int, str], where: str) -> tuple[_Row | None, list[_Row]]:
    """Splits the lines into the header, if there is one, and the rows. A title may stand above the header."""
    top = dict(list(lines.items())[:100])
    try:
        delimiter = max(_DELIMITERS, key=lambda d: _fitness(_split(top, d)))
        rows = _split(lines, delimiter)
    except csv.Error as error:
        raise PipelineError(f"{where} is not a table ({error}); save it as CSV") from None
    header = next(filter(_is_header, rows[:100]), None)
    if not header and rows and not any(map(_is_data, rows[0].cells)):
        header = rows[0]
    return header, [
        row for row in rows if not header or (row.line > header.line and row.cells != header.cells)
    ]


def _split(lines: dict[int, str], delimiter: str) -> list[_Row]:
    """The rows that are not empty, without the empty cells at their ends."""
    rows = []
    for line, text in lines.items():
        cells = [
            cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        ]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(line, cells))
    return rows


def _fitness(rows: Sequence[_Row]) -> tuple[bool, int]:
    return any(map(_is_header, rows)), sum(len(row.cells) > 1 for row in rows)


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell.lower())


def _is_header(row: _Row) -> bool:
    known = {*_VALUES, *_IDS, *_CHANNELS[0], *_CHANNELS[1], "name"}
    return len(known.intersection(map(_column_name, row.cells))) > 1


def _is_data(cell: str) -> bool:
    return is_number(cell) or cell.startswith("#") or cell.lower() in (OTHER, TRANSPARENT)


def _columns(names: list[str], rows: Sequence[_Row], where: str) -> tuple[list[int], int | None]:
    """Finds the columns of the values, and that of the ids. Colours without one take their rows' numbers."""
    for name in filter(None, names):
        if names.count(name) > 1:
            raise PipelineError(f"{where}: the column `{name}` comes twice; remove one")
    width = len(names) or len(rows[0].cells)
    numeric = {n for row in rows for n, cell in enumerate(row.cells[:width]) if is_number(cell)}
    value_names: tuple[str, ...] = next((group for group in _CHANNELS if {*group} <= {*names}), ())
    value_names = value_names or next(((name,) for name in (*_VALUES, "id") if name in names), ())
    values = [names.index(name) for name in value_names]
    named_ids = (names.index(name) for name in _IDS if name in names)
    class_id = next((n for n in named_ids if n in numeric and n not in values), None)
    if values and class_id is not None:
        return values, class_id
    if (len(values) == 3 or value_names in (("color",), ("colour",), ("hex",), ("rgb",))) and numeric <= {
        *values
    }:
        return values, None
    if width == 2 and values != [1] and (not names or 1 in numeric):
        return [0], 1
    raise PipelineError(
        f"{where}: it is not clear which columns hold the values and their ids; "
        "start the file with `value,id`, or with `r,g,b,id`"
    )
