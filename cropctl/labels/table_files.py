"""Reads a table's file into records: CSV, a list without a header, JSON, JSON Lines or Parquet.

Tables of images and tables of objects both start here. A new format takes one function, and a line in
`_READERS`.
"""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cropctl.core import quick_json
from cropctl.core.limits import TOO_DEEP
from cropctl.core.names import extension_of
from cropctl.core.types import Record
from cropctl.errors import InputError, PipelineError
from cropctl.images.names import EXTENSIONS
from cropctl.labels.csv_rows import CsvFile, column_key, repeated_column
from cropctl.labels.text import decode, numbered_lines, show

FIRST_COLUMN = "column 1"  # to ask for it by this name says that it has no title, or the file no header

_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # of .xlsx and any other zip, and of .xls
_UNTITLED_START = re.compile(rb'(?:\xef\xbb\xbf)?(?:"")?([,;\t])([^\r\n]+)')  # as pandas and R write an index
_CAPTION_NUMBER = re.compile(r"#\d+\Z")  # Flickr8k calls a photo's third caption `a.jpg#2`


class TableFile(NamedTuple):
    """A table as its file has it."""

    columns: Sequence[str]
    records: Iterable[tuple[int, Record]]  # each with its line, or else its number from 1
    class_names: Mapping[str, Sequence[str]] = {}  # of the columns that hold ids
    before_number: str = ":"  # in a message, between the file's name and a record's number


def read_table(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Parses a table, or raises a `PipelineError` that names the line.

    `wanted` are the columns by which a CSV file's header is known.
    """
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise PipelineError(f"{where} is a workbook or an archive", "save the sheet as CSV, in UTF-8")
    read = _READERS.get(extension_of(where), _read_text)
    try:
        return read(data, where, wanted)
    except InputError as error:
        raise PipelineError.from_error(error) from None


def columns_named(names: Iterable[str], columns: Iterable[str]) -> list[str]:
    """Returns those of a table's columns that have one of the names in any spelling, in the names' order."""
    by_key = {column_key(column): column for column in columns}
    return [by_key[key] for key in map(column_key, names) if key in by_key]


# --- Text ---


def _read_text(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    if FIRST_COLUMN not in wanted:
        return _read_csv(data, where, wanted)
    header = _UNTITLED_START.match(data)
    if not header:
        return _read_list(data, where)
    titles = [title.decode(errors="replace").strip('"') for title in header[2].split(header[1])]
    return _read_csv(data, where, titles)


def _read_csv(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Keeps every cell as text, so that 007 is not 7."""
    file = CsvFile(data, where, wanted)
    header = file.header
    if repeated := repeated_column(header.names):
        raise PipelineError(
            f"{where}:{header.line}: the column `{repeated}` comes twice", "remove or rename one"
        )
    # A column may have no title, as pandas' index has none.
    names = [title or f"column {number}" for number, title in enumerate(header.names, 1)]

    def records() -> Iterator[tuple[int, Record]]:
        for line, cells in file.rows(keep_spaces=True):
            surplus_cells = cells[len(names) :]
            if any(map(str.strip, surplus_cells)):
                raise PipelineError(
                    f"{where}:{line}: the header has {len(names)} columns and this row has {len(cells)}",
                    f"put a cell that holds {header.delimiter!r} in quotes",
                )
            record = {}
            for name, title, cell in zip(names, header.names, cells, strict=False):
                if title or cell:
                    record[name] = cell
            yield line, record

    return TableFile(names, records())


def _read_list(data: bytes, where: str) -> TableFile:
    """Reads lines that each start with an image's name. The rest of a line is its second column."""
    lines = list(numbered_lines(data, where))
    delimiter = _delimiter_in(lines[0][1]) if lines else None
    columns = [FIRST_COLUMN, "column 2"] if delimiter else [FIRST_COLUMN]
    records = []
    for number, line in lines:
        cells = line.split(delimiter, 1) if delimiter else [line]
        cells = [cell.strip().removeprefix('"').removesuffix('"') for cell in cells]
        cells[0] = _CAPTION_NUMBER.sub("", cells[0])
        records.append((number, dict(zip(columns, cells, strict=False))))
    return TableFile(columns, records)


def _delimiter_in(line: str) -> str | None:
    """Returns what follows the image's name, or None if the line is only a name."""
    if "\t" in line:
        return "\t"
    if extension_of(line) in EXTENSIONS:
        return None
    after_extension = re.search(r"\.[A-Za-z]{3,4}([,; ])", line)
    if after_extension:  # so that the name itself may have spaces
        return after_extension[1]
    first = re.search("[,; ]", line)
    return first[0] if first else None


# --- JSON ---


def _read_json(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    """Reads an array of objects, or COCO's captions. Anything else is taken for JSON Lines."""
    document = _parsed(decode(data, where))
    if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
        document = _coco_captions(document, where)
    if not isinstance(document, list):
        return _read_json_lines(data, where, wanted)
    records = []
    for number, item in enumerate(document, 1):
        records.append((number, _checked_record(item, item, f"{where}: item {number}")))
    return TableFile(_columns_of(records), records, before_number=": item ")


def _coco_captions(document: Record, where: str) -> list[Record]:
    try:
        names = {image["id"]: image["file_name"] for image in document["images"]}
        return [
            {"file_name": names[annotation["image_id"]], "text": annotation["caption"]}
            for annotation in document["annotations"]
        ]
    except (KeyError, TypeError):
        raise PipelineError(
            f"{where} is a COCO file, but its annotations do not each have a `caption` and a listed image",
            "give a file of captions, or give objects as --labels",
        ) from None


def _read_json_lines(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    lines = io.StringIO(decode(data, where), newline="")  # `splitlines` would cut a caption at U+2028
    records = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            records.append((number, _checked_record(_parsed(line), line.strip(), f"{where}:{number}")))
    return TableFile(_columns_of(records), records)


def read_json_object(data: bytes, where: str) -> Record:
    """Parses a file that describes one image, as img2dataset's `KEY.json` does."""
    record = _parsed(decode(data, where))
    if not isinstance(record, dict):
        raise InputError(f"{where} is not a JSON object", "correct or remove it")
    if quick_json.nests_too_deep(record):
        raise InputError(f"{where} {TOO_DEEP}")
    return record


def _parsed(text: str) -> Any:
    """Returns None for text that is not JSON."""
    try:
        return quick_json.decode(text.encode())
    except (ValueError, RecursionError):
        return None


def _checked_record(value: Any, shown: Any, where: str) -> Record:
    if not isinstance(value, dict):
        raise PipelineError(
            f"{where}: {show(shown)} is not a JSON object",
            'write each image\'s on a line of its own, as {"file_name": "a.jpg", "text": "A cat"}',
        )
    return value


def _columns_of(records: Iterable[tuple[int, Record]]) -> list[str]:
    """Returns the records' keys, in the order in which they first occur."""
    columns: Record = {}
    for _, record in records:
        columns.update(record)
    return list(columns)


# --- Parquet ---


def _read_parquet(data: bytes, where: str, wanted: Collection[str]) -> TableFile:
    from cropctl.storage.parquet import ForeignParquet

    try:
        file = ForeignParquet(io.BytesIO(data), where)
        return TableFile(file.plain_columns, list(enumerate(file.records(), 1)), file.class_names)
    except InputError as error:
        raise InputError.from_error(error, prefix=f"{where} ") from None


_READERS: dict[str, Callable[[bytes, str, Collection[str]], TableFile]] = {
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".parquet": _read_parquet,
}
