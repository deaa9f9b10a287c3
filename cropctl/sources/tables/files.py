"""Reads a table's file. A new format takes one function, and a line in `_READERS`."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cropctl.core import quick_json
from cropctl.core.names import extension_of
from cropctl.core.types import Record
from cropctl.errors import InputError, PipelineError
from cropctl.labels.csv_rows import CsvFile, repeated_column
from cropctl.labels.text import decode, show


class TableFile(NamedTuple):
    columns: Sequence[str]
    records: Iterable[tuple[int, Record]]  # each with its line, or in Parquet its row from 1
    class_names: Mapping[str, Sequence[str]] = {}  # of the columns that hold ids


def read_table(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """`wanted` are the columns by which a header is known. Raises a `PipelineError` that names the line."""
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise PipelineError(f"{where} is a workbook or an archive", "save the sheet as CSV, in UTF-8")
    return _READERS.get(extension_of(where), _read_csv)(data, where, wanted)


def _read_csv(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Every cell stays text, so that 007 is not 7."""
    file = CsvFile(data, where, wanted)
    line, delimiter, names, _ = file.header
    if repeated := repeated_column(names):
        raise PipelineError(f"{where}:{line}: the column `{repeated}` comes twice", "remove or rename one")
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]  # such as pandas' index

    def records() -> Iterator[tuple[int, Record]]:
        for line, cells in file.rows(keep_spaces=True):
            if any(cell.strip() for cell in cells[len(names) :]):
                raise PipelineError(
                    f"{where}:{line}: the header has {len(names)} columns and this row has {len(cells)}",
                    f"put a cell that holds {delimiter!r} in quotes",
                )
            named = zip(names, cells, file.header.names, strict=False)
            yield line, {name: cell for name, cell, title in named if title or cell}

    return TableFile(names, records())


def _read_json_lines(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    try:
        lines = io.StringIO(decode(data, where), newline="")  # `splitlines` would cut a caption at U+2028
    except InputError as error:
        raise PipelineError.from_error(error) from None
    records = [(n, _json_record(line, f"{where}:{n}")) for n, line in enumerate(lines, 1) if line.strip()]
    return TableFile(list({name: None for _, record in records for name in record}), records)


def _json_record(line: str, where: str) -> Record:
    try:
        if isinstance(record := quick_json.decode(line.encode()), dict):
            return record
    except (ValueError, RecursionError):
        pass
    raise PipelineError(
        f"{where}: {show(line.strip())} is not a JSON object",
        'write each image\'s on a line of its own, as {"file_name": "a.jpg", "text": "A cat"}',
    )


def _read_parquet(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    from cropctl.dataset.formats.foreign_parquet import ForeignParquet

    try:
        file = ForeignParquet(io.BytesIO(data), where)
        return TableFile(file.plain_columns, list(enumerate(file.records(), 1)), file.class_names)
    except InputError as error:
        raise PipelineError.from_error(error, prefix=f"{where} ") from None


_READERS: dict[str, Callable[[bytes, str, Collection[str]], TableFile]] = {
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json_lines,
    ".parquet": _read_parquet,
}
