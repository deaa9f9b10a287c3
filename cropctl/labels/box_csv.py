"""Reads the CSV file of boxes that `box_crop` takes."""

from typing import NamedTuple

from cropctl.errors import PipelineError
from cropctl.labels.csv_rows import CsvFile, CsvHeader
from cropctl.labels.text import class_name, numbers, show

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
    file, boxes = CsvFile(data, where, _REQUIRED, ",;\t| "), dict[str, list[CsvBox]]()
    columns = _columns_in(file.header, where)
    for line, cells in file.rows():
        try:
            image, box = _read_row(cells, columns, file.header.delimiter)
        except ValueError as error:
            raise PipelineError.from_error(error, prefix=f"{where}:{line}: ") from None
        boxes.setdefault(image, []).append(box)
    if not boxes:
        raise PipelineError(f"{where} has a header but no box", "add a row for each box")
    return boxes


def _columns_in(header: CsvHeader, where: str) -> list[str]:
    columns = list(map(str.lower, header.names))
    if missing := [column for column in _REQUIRED if column not in columns]:
        raise PipelineError(
            f"{where}:{header.line}: the header has no column {', '.join(missing)}",
            f"start the file with `{','.join(_REQUIRED)}`, and `class` if the boxes have one",
        )
    for column in (*_REQUIRED, "class"):
        if columns.count(column) > 1:
            raise PipelineError(f"{where}:{header.line}: the column `{column}` comes twice", "remove one")
    return columns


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
