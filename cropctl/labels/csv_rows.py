"""Splits a CSV file with a header into rows, as people and spreadsheets save one."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cropctl.errors import InputError, PipelineError
from cropctl.labels.text import decode

_TOP_LINES = 100  # the header lies within so many


class CsvHeader(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    is_spaced: bool  # as in `a, b`; if not, a space after a delimiter is a part of the cell


class CsvFile:
    """The header is the line, and its delimiter the one, that give the most of the `wanted` columns.

    So a title may stand above it. Faults raise a `PipelineError` that names the line.
    """

    def __init__(self, data: bytes, where: str, wanted: Collection[str], delimiters: str = ",;\t|") -> None:
        try:
            self._lines, self._where = io.StringIO(decode(data, where), newline="").readlines(), where
        except InputError as error:
            raise PipelineError.from_error(error) from None
        self.header = max(
            self._readings(delimiters),
            key=lambda header: (
                len({*map(column_key, header.names)} & {*map(column_key, wanted)}),
                _width(header),
            ),
            default=CsvHeader(1, ",", [], False),
        )

    def _readings(self, delimiters: str) -> Iterator[CsvHeader]:
        for number, line in enumerate(self._lines[:_TOP_LINES], 1):
            for delimiter in delimiters:
                cells = _cells_in(line, delimiter)
                is_spaced = delimiter == " " or f"{delimiter} " in line
                yield CsvHeader(number, delimiter, [cell.strip() for cell in cells], is_spaced)

    def rows(self, *, keep_spaces: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yields the rows with their lines, without empty ones and repeats of the header."""
        start, delimiter, names, is_spaced = self.header
        skips_spaces, header = is_spaced or not keep_spaces, list(map(str.lower, names))
        reader = csv.reader(
            self._lines[start:], delimiter=delimiter, skipinitialspace=skips_spaces, strict=True
        )
        line = start + 1
        try:
            for cells in reader:
                plain = [cell.strip().lower() for cell in cells]
                if any(plain) and plain != header:
                    yield line, cells
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise PipelineError(f"{self._where}:{line}: {error}", "check the quotes on this line") from None


def _cells_in(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell is too long, as a whole wide line is with the wrong delimiter
        start = line[: csv.field_size_limit()]
        return next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))


def repeated_column(names: Sequence[str]) -> str | None:
    """Returns the first name that a header has more than once. Empty names do not count."""
    for name, count in Counter(names).items():
        if name and count > 1:
            return name
    return None


def column_key(name: str) -> str:
    """What two spellings of a column's name share: `File name` is `file_name`."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def _width(header: CsvHeader) -> bool:
    return sum(map(bool, header.names)) > 1
