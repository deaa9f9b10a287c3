"""Reads CSV files as people and spreadsheets save them: any table, and the boxes that `box_crop` takes."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.labels.text import LabelFault, class_name, decode, numbers, show

_TOP_LINES = 100  # the header lies within so many

_LONGEST_CELL = 1 << 24  # a mask's run lengths pass the limit that `csv` starts with
_EDGES = ("y0", "x0", "y1", "x1")
_BOX_COLUMNS = ("image", *_EDGES)
_FARTHEST_EDGE = 10  # a box may reach past its image, but a number beyond this is in pixels
# No normalised number has thousands, so a comma in one can only be a spreadsheet's decimal comma
_AS_PYTHON = str.maketrans(",\u2212", ".-")


class CsvHeader(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    is_spaced: bool  # as in `a, b`; if not, a space after a delimiter is a part of the cell


class CsvFile:
    """A CSV file with a header. Faults raise a `PipelineError` that names the line.

    The header is the line, and the delimiter the one, that give the most of the `wanted` columns. So a title
    may stand above the header.
    """

    def __init__(self, data: bytes, where: str, wanted: Collection[str], delimiters: str = ",;\t|") -> None:
        self._where = where
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        try:
            self._lines = io.StringIO(decode(data, where), newline="").readlines()
        except InputError as error:
            raise PipelineError.from_error(error) from None
        wanted_keys = set(map(column_key, wanted))
        self.header = max(
            self._possible_headers(delimiters),
            key=lambda header: _likelihood(header, wanted_keys),
            default=CsvHeader(1, ",", [], False),
        )

    def _possible_headers(self, delimiters: str) -> Iterator[CsvHeader]:
        for number, line in enumerate(self._lines[:_TOP_LINES], 1):
            for delimiter in delimiters:
                names = [cell.strip() for cell in _cells_in(line, delimiter)]
                is_spaced = delimiter == " " or f"{delimiter} " in line
                yield CsvHeader(number, delimiter, names, is_spaced)

    def rows(self, *, keep_spaces: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yields the rows with their lines, without empty ones and repeats of the header."""
        header = self.header
        plain_header = [name.lower() for name in header.names]
        reader = csv.reader(
            self._lines[header.line :],
            delimiter=header.delimiter,
            skipinitialspace=header.is_spaced or not keep_spaces,
            strict=True,
        )
        line = header.line + 1
        try:
            for cells in reader:
                plain_cells = [cell.strip().lower() for cell in cells]
                if any(plain_cells) and plain_cells != plain_header:
                    yield line, cells
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise PipelineError(f"{self._where}:{line}: {error}", "check the quotes on this line") from None


def _cells_in(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell is too long, as a whole wide line is with the wrong delimiter
        start = line[: csv.field_size_limit()]
        return next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))


def _likelihood(header: CsvHeader, wanted_keys: set[str]) -> tuple[int, bool]:
    """Ranks a possible header: by its wanted columns, and then by having several columns at all."""
    wanted_count = len(wanted_keys.intersection(map(column_key, header.names)))
    named_count = sum(1 for name in header.names if name)
    return wanted_count, named_count > 1


def repeated_column(names: Sequence[str]) -> str | None:
    """Returns the first name that a header has more than once. Empty names do not count."""
    for name, count in Counter(names).items():
        if name and count > 1:
            return name
    return None


def column_key(name: str) -> str:
    """Returns what all spellings of a column's name share: `File name` is `file_name`."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


class CsvBox(NamedTuple):
    """One row of a file of boxes."""

    box: tuple[float, float, float, float]  # y0, x0, y1, x1, normalised
    name: str | None  # of its class


def read_box_csv(data: bytes, where: str) -> dict[str, list[CsvBox]]:
    """Returns each image's boxes in the file's order, keyed by the text of the `image` column."""
    file = CsvFile(data, where, _BOX_COLUMNS, delimiters=",;\t| ")
    columns = _box_columns(file.header, where)
    boxes: dict[str, list[CsvBox]] = {}
    for line, cells in file.rows():
        try:
            image, box = _read_box_row(cells, columns, file.header.delimiter)
        except ValueError as error:
            raise PipelineError.from_error(error, prefix=f"{where}:{line}: ") from None
        boxes.setdefault(image, []).append(box)
    if not boxes:
        raise PipelineError(f"{where} has a header but no box", "add a row for each box")
    return boxes


def _box_columns(header: CsvHeader, where: str) -> list[str]:
    columns = [name.lower() for name in header.names]
    missing = [column for column in _BOX_COLUMNS if column not in columns]
    if missing:
        raise PipelineError(
            f"{where}:{header.line}: the header has no column {', '.join(missing)}",
            f"start the file with `{','.join(_BOX_COLUMNS)}`, and `class` if the boxes have one",
        )
    for column in (*_BOX_COLUMNS, "class"):
        if columns.count(column) > 1:
            raise PipelineError(f"{where}:{header.line}: the column `{column}` comes twice", "remove one")
    return columns


def _read_box_row(cells: list[str], columns: list[str], delimiter: str) -> tuple[str, CsvBox]:
    row = {column: cell.strip() for column, cell in zip(columns, cells, strict=False)}
    has_surplus = any(cell.strip() for cell in cells[len(columns) :])
    if has_surplus or not row.keys() >= set(_BOX_COLUMNS):
        raise LabelFault(
            f"the header has {len(columns)} columns and this row has {len(cells)}",
            f"give each a value, in quotes if it holds {delimiter!r}",
        )
    for column in _BOX_COLUMNS:
        if not row[column]:
            raise LabelFault(f"`{column}` is empty", "fill it in or remove the row")
    values = numbers([row[edge].translate(_AS_PYTHON) for edge in _EDGES])
    for edge, value in zip(_EDGES, values, strict=True):
        if abs(value) > _FARTHEST_EDGE:
            raise LabelFault(
                f"`{edge}` is {show(row[edge])}, which looks like pixels", "give fractions, 0 to 1"
            )
    y0, x0, y1, x1 = values
    return row["image"], CsvBox((y0, x0, y1, x1), class_name(row.get("class", "")) or None)
